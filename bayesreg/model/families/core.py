"""What defines a family: its parameters, links, density, distribution function, mean and draws.

A family receives ``values``: the first formula's linear predictor under ``ETA``, and each auxiliary
parameter or known quantity under its name, on its own scale. Arrays broadcast as rows by draws:
``y`` and what is known are (rows, 1), a predictor is (rows, draws), and a scalar is (draws,).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.model.families import domains, links, pymc_moments
from bayesreg.model.families.links import ETA, Values

# The class of a PyMC distribution, and its keyword arguments.
type PyMCForm = tuple[Any, dict[str, Any]]
# The lower and the upper end of a range of y, each for all rows or for every one.
type Bounds = tuple[Any, Any]
type MeanAndVariance = tuple[Any, Any]


class Parameter(NamedTuple):
    """An auxiliary parameter of a family, such as a noise sd or a shape: any parameter but mu.

    As a scalar it has the default ``prior``, a function of the response's sd. With a formula it has
    a ``link``, on whose scale the intercept's prior has this ``centre`` and ``width``, and a large
    effect is about ``spread``; without a link, all four follow from the scalar's prior. One that is
    ``in_units`` of the response, such as a noise sd, has its ``start`` and its centre relative to
    those. The likelihood ``levels_off`` if it tends to a limit at one end of the range.
    """

    name: str
    prior: Callable[[float], Any]
    start: float = 1.0
    link: str | None = "log"
    centre: float = 0.0
    width: float = 2.5
    spread: float = 1.0
    in_units: bool = False
    levels_off: bool = False

    @property
    def scale(self) -> str:
        """The link on whose scale an optimiser moves this parameter when it is a scalar."""
        return self.link or "log"


@dataclass(frozen=True)
class CoreFamily:
    """The distribution of y given a linear predictor, eta, and any auxiliary parameters.

    A family must define `distribution` and `logpdf`. Its distribution function and its draws come
    from PyMC unless it gives quicker ones. ``known`` names a quantity, such as the trials, that the
    user supplies for each row.
    """

    link: str
    known: str | None = None

    # Unannotated on purpose: these describe a family, and are not dataclass fields.
    name = ""
    equation = ""  # how a printed model shows the distribution
    domain = domains.REAL
    links = ("identity",)  # type: tuple[str, ...]  # the first is the default
    auxiliary = ()  # type: tuple[Parameter, ...]
    requires = None  # type: str | None  # a known quantity that it cannot do without
    mu_is_mean = True  # the inverse link is the mean of y, for each trial

    @property
    def free(self) -> dict[str, Parameter]:
        """The auxiliary parameters that are estimated, and not known, by name."""
        return {each.name: each for each in self.auxiliary if each.name != self.known}

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the auxiliary parameters that are estimated."""
        return tuple(self.free)

    def default_priors(self, spread: float, centre: float) -> dict[str, Any]:
        """The default prior of each estimated auxiliary parameter, such as sigma, by name.

        ``spread`` and ``centre`` are the sd and the mean that are expected of the linear predictor.
        """
        return {name: each.prior(spread) for name, each in self.free.items()}

    def support(self, values: Values) -> Bounds:
        """The least and the greatest value that y can take."""
        return self.domain.low, self.domain.high

    def check(self, y: np.ndarray, known: Values, index: pd.Index, name: str) -> None:
        """Raise if the response ``name`` is outside the support; ``index`` labels its rows."""

    def distribution(self, values: Values) -> PyMCForm:
        """The PyMC distribution's class and its keyword arguments, from PyTensor ``values``."""
        raise NotImplementedError

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """The log density or log probability of y in NumPy, with every constant.

        It is differentiated exactly, and compiled, if the parameters meet only arithmetic,
        ``np.where`` and the functions in `autodiff.RULES`. Other code is differentiated
        numerically.
        """
        raise NotImplementedError

    def cdf(self, y: Any, values: Values) -> np.ndarray:
        """The distribution function, P(Y <= y)."""
        return pymc_moments.evaluate(self, "tail", values, y, upper=False)

    def sf(self, y: Any, values: Values) -> np.ndarray:
        """The survival function, P(Y > y)."""
        return 1 - self.cdf(y, values)

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Random draws of y, in the shape of eta."""
        return pymc_moments.evaluate(self, "draw", values, rng=rng)

    def mu(self, values: Values) -> np.ndarray:
        """The inverse link of eta. For the mean of y in any family, use `expectation`."""
        return links.inverse(self.link, values[ETA])

    def expectation(self, values: Values) -> np.ndarray:
        """E[y], for each trial if there are trials; NaN where there is no mean."""
        if self.mu_is_mean:
            return self.mu(values)
        return pymc_moments.evaluate(self, "mean", values) / values.get("trials", 1)

    def moments(self, values: Values) -> MeanAndVariance | None:
        """The mean and the variance of y; None if they have no closed form."""
        return None
