"""What every family provides.

Arrays broadcast as rows by draws: ``y`` and ``given`` are (rows, 1), ``eta`` is (rows, draws) and
each entry of ``aux`` is (draws,). ``given`` is the family's known quantity per row: the trials,
or a known noise sd.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.table import require
from bayesreg.model.families import links

type Aux = Mapping[str, Any]
# First derivatives in (eta, *parameters), and the second ones as a lower triangle.
type Derivatives = tuple[list[Any], list[list[Any]]]


@dataclass(frozen=True)
class Likelihood:
    """A distribution of y given the linear predictor ``eta`` and positive ``parameters``."""

    link: str
    # Unannotated on purpose: these describe a family, and are not dataclass fields.
    name = ""
    links = ("identity",)  # type: tuple[str, ...]
    parameters = ()  # type: tuple[str, ...]
    given = None  # type: str | None
    equation = ""
    statistics = ("mean", "sd", "min", "max", "skewness")  # type: tuple[str, ...]
    discrete = False
    most_events = float("inf")  # the largest total of y that float64 can fit
    labelled = False  # y is one of two labels
    normal = False  # Gaussian with an identity link, so sufficient statistics exist
    log_concave = False  # in eta, with no other parameter
    free_parameters = False  # the parameters' priors set their range; otherwise it is positive
    mu_is_mean = True  # the inverse link is the mean of y, for each trial

    @property
    def kernel(self) -> str | None:
        """Name of a fused loop in ``kernels.blocks``; without one, NumPy is used."""
        return None

    def with_given(self) -> Likelihood | None:
        """The variant whose noise sd is known, if there is one."""
        return None

    def default_priors(self, scale: float) -> dict[str, Any]:
        """Priors of ``parameters``, in mapping form."""
        return {}

    def start(self, residual_sd: float) -> list[float]:
        """Starting values of ``parameters``."""
        return [1.0] * len(self.parameters)

    def check(self, y: np.ndarray, given: Any, index: pd.Index, name: str) -> None:
        """Refuse a response outside the support."""

    def distribution(self, eta: Any, aux: Aux, given: Any) -> tuple[Any, dict[str, Any]]:
        """The PyMC class and its arguments."""
        raise NotImplementedError

    def logpdf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        """Log density with every constant."""
        raise NotImplementedError

    def constant(self, y: Any, given: Any) -> Any:
        """The part of `logpdf` that the fused loop leaves out, since no parameter enters it."""
        return np.zeros_like(y)

    def derivatives(self, y: Any, eta: Any, aux: Aux, given: Any) -> Derivatives:
        """Exact derivatives of `logpdf`."""
        raise NotImplementedError

    def value_and_slopes(self, y: Any, eta: Any, aux: Aux, given: Any) -> list[np.ndarray]:
        """`logpdf` and its first derivatives: what the sampler calls without a fused loop."""
        return [self.logpdf(y, eta, aux, given), *self.derivatives(y, eta, aux, given)[0]]

    def cdf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray | None:
        """P(Y <= y), where it has a closed form."""
        return None

    def sf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray | None:
        """P(Y > y), which keeps its digits in the upper tail."""
        below = self.cdf(y, eta, aux, given)
        return None if below is None else 1 - below

    def simulate(self, rng: np.random.Generator, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        """Draw y, in the shape of ``eta``."""
        raise NotImplementedError

    def mean(self, eta: Any) -> np.ndarray:
        """The inverse link, mu. For the mean of y in any family, use `expectation`."""
        return links.inverse(self.link, eta)

    def expectation(self, eta: Any, aux: Aux) -> np.ndarray:
        """E[y], for each trial if there are trials. NaN, with a warning, where there is none."""
        return self.mean(eta)

    def has_mean(self, eta: Any, aux: Aux) -> np.ndarray:
        """Where `expectation` exists, with its warning."""
        return np.ones(np.shape(eta), dtype=bool)

    def atoms(self, y: np.ndarray) -> np.ndarray:
        """Which values of y are scored by a probability, and not by a density."""
        return np.full(len(y), self.discrete)

    def moments(self, eta: Any, aux: Aux, given: Any) -> tuple[Any, Any] | None:
        """Mean and variance of y, where they have a closed form."""
        return None

    def quantile(self, u: np.ndarray, eta: Any, aux: Aux, given: Any) -> np.ndarray | None:
        """Quantiles of y at one probability per draw, where they are cheap."""
        return None


def require_counts(y: np.ndarray, index: pd.Index, name: str, family: str) -> None:
    """Refuse anything but whole numbers from zero up."""
    require(
        (y >= 0) & (y == np.floor(y)),
        y,
        index,
        f"The {family} response {name!r} must be a count (0, 1, 2, ...)",
        "For a rate, give the count with offset(log(exposure)); otherwise choose another family.",
    )
