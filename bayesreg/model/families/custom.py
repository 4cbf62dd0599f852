"""A family made from any PyMC likelihood."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, EstimateWarning, check_choice, warn
from bayesreg.data.table import require
from bayesreg.model.families import autodiff, domains, links, opaque, pymc_moments
from bayesreg.model.families.base import ETA, BaseFamily, Parameter, Values
from bayesreg.model.families.core import PyMCForm
from bayesreg.model.families.tracing import Node
from bayesreg.model.families.translation import in_numpy, mixes_rows


class Family(BaseFamily):
    """Any PyMC likelihood as a family for `glm`.

    Parameters
    ----------
    name : str
        Shown in printouts, and stored with a saved fit.
    dist : str
        Name of a univariate PyMC distribution, such as ``"Beta"``.
    arguments : callable, optional
        ``arguments(mu, **parameters)`` returns that distribution's keyword arguments, where
        ``mu`` is the inverse link of the linear predictor. By default ``mu`` and the parameters
        are passed on under their own names. ``mu`` need not be the mean: predictions and
        effects use the distribution's own E[y].
    link : {"identity", "log", "logit", "probit", "cloglog"}
        The function of ``mu`` that is linear in the predictors.
    priors : mapping, optional
        The default prior of each auxiliary parameter. Its support is the parameter's range.

    Examples
    --------
    >>> import bayesreg as br
    >>> beta = br.Family(
    ...     "beta",
    ...     dist="Beta",
    ...     arguments=lambda mu, kappa: {"mu": mu, "nu": kappa},
    ...     link="logit",
    ...     priors={"kappa": br.Prior("Gamma", alpha=2, beta=0.1)},
    ... )
    """

    _dist: str
    _arguments: Callable[..., Mapping[str, Any]] | None
    _priors: dict[str, Any]
    _logpdf: Callable[..., Any]
    free_parameters = True
    smooth = False
    mu_is_mean = False

    def __init__(
        self,
        name: str,
        *,
        dist: str,
        arguments: Callable[..., Mapping[str, Any]] | None = None,
        link: str = "identity",
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        """Check the arguments, and turn PyMC's log density into a differentiable NumPy one."""
        import pymc as pm
        import pytensor.tensor as pt

        check_choice("link", link, links.NAMES)
        kinds = {n: c for n, c in vars(pm).items() if isinstance(c, type) and hasattr(c, "dist")}
        check_choice("PyMC distribution", dist, sorted(kinds))
        priors = dict(priors or {})
        if taken := {"mu", "y", "coef", "Intercept"} & set(priors):
            raise BayesRegError(f"A family's parameter cannot be named {taken.pop()!r}; rename it.")
        vars(self).update(
            link=link,
            name=name,
            links=(link,),
            auxiliary=tuple(
                Parameter(key, partial(_fixed_prior, p), link=None) for key, p in priors.items()
            ),
            equation=f"{dist}({', '.join(['mu', *priors])})",
            _dist=dist,
            _arguments=arguments,
            _priors=priors,
        )
        try:
            own = pymc_moments.distribution_of(self)
            logp = pm.logp(own.rv, y := pt.dvector("y"))
            inputs = [y, *own.inputs]
            try:
                mixed = mixes_rows(logp, inputs)
                vars(self).update(_logpdf=in_numpy(logp, inputs))
                for variable in (traced := [Node() for _ in own.inputs]):
                    autodiff.differentiate(self._logpdf(np.ones(1), *traced), variable)
            except BayesRegError:  # It has an op that cannot be traced, such as the user's own.
                vars(self).update(_logpdf=opaque.as_primitive(logp, inputs))
                mixed = opaque.mixes_rows(self._logpdf, len(own.inputs))
            if mixed:
                raise TypeError("one row's density depends on the other rows")
        except Exception as error:  # The user's function, or PyMC, may raise anything.
            raise BayesRegError(
                f"The family {name!r} does not give a valid pm.{dist}: {error}. arguments must "
                f"take {('mu', *priors)} and return that distribution's keyword arguments."
            ) from error
        if own.discrete:
            vars(self).update(domain=domains.INTEGERS, statistics=("mean", "sd", "zeros", "max"))
        # PyMC's names for the tails of a Student-t, and for the shape of a negative binomial.
        limited = ("nu", "alpha") if self.discrete else ("nu",)
        vars(self).update(
            auxiliary=tuple(p._replace(levels_off=p.name in limited) for p in self.auxiliary)
        )

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuse any assignment, since a family is immutable."""
        raise AttributeError("A Family is immutable.")

    def __repr__(self) -> str:
        """The family's name, PyMC distribution and link, written as a call."""
        return f"Family({self.name!r}, dist={self._dist!r}, link={self.link!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the arguments that built the family, and not its PyTensor graphs."""
        # PyMC brings cloudpickle, which, unlike pickle, can carry a lambda.
        import cloudpickle

        options = {"dist": self._dist, "arguments": self._arguments, "link": self.link}
        return _unpickle, (self.name, cloudpickle.dumps(options | {"priors": self._priors}))

    def start(self, residual_sd: float) -> list[float]:
        """The auxiliary parameters' starting values: ``residual_sd`` for identity links, else 1."""
        return [residual_sd if self.additive else 1.0] * len(self.parameters)

    @property
    def dispersion(self) -> str | None:
        """The name of the parameter for the spread of y: "sigma" if there is one, else None."""
        return self.noise

    def distribution(self, values: Values) -> PyMCForm:
        """The user's PyMC class, and its keyword arguments at the PyTensor ``values``."""
        import pymc as pm

        mu = links.symbolic_inverse(self.link, values[ETA])
        auxiliary = {name: values[name] for name in self.parameters}
        keywords = self._arguments(mu, **auxiliary) if self._arguments else {"mu": mu, **auxiliary}
        return getattr(pm, self._dist), dict(keywords)

    def check(self, y: np.ndarray, known: Values, index: pd.Index, name: str) -> None:
        """Raise for a y that has no density under any of a spread of trial parameter values."""
        if self.discrete:
            claim = f"The {self.name} response {name!r} must be whole numbers"
            require(y == np.floor(y), y, index, claim, "Choose a continuous family otherwise.")
        # A row is outside the support if no plausible parameter value gives it any density.
        left = np.arange(len(y))
        first = np.zeros(len(y))
        if self.link in ("identity", "log"):
            first = y if self.link == "identity" else np.log(np.abs(y) + 0.5)
        size = len(self.parameters)
        mixed = np.random.default_rng(0).choice([0.3, 0.9, 5, 100], (60, size))
        for auxiliary in (np.full(size, 0.9), *np.unique(mixed, axis=0)):
            eta = np.column_stack([first[left, None] + [-3, 0.1, 3], np.full(len(left), 0.5)])
            values = dict(zip((ETA, *self.parameters), (eta, *auxiliary), strict=True))
            left = left[~np.isfinite(self.logpdf(y[left, None], values)).any(axis=1)]
            if not len(left):
                return
        claim = f"The response {name!r} must be inside the support of {self._dist}"
        require(~np.isin(np.arange(len(y)), left), y, index, claim, "Choose another family.")

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """PyMC's log density of y, evaluated on NumPy arrays."""
        return self._logpdf(y, *(values[name] for name in (ETA, *self.parameters)))

    def sf(self, y: Any, values: Values) -> np.ndarray:
        """The survival function P(Y > y), by PyMC's formula or else by integrating the density."""
        return pymc_moments.evaluate(self, "tail", values, y, upper=True)

    def atoms(self, y: np.ndarray) -> np.ndarray:
        """A mask of the values of y that are point masses, such as a hurdle's zeros."""
        return pymc_moments.evaluate(self, "atoms", dict.fromkeys((ETA, *self.parameters), 0.5), y)

    def has_mean(self, values: Values) -> np.ndarray:
        """A mask, in the shape of eta, of where y has a finite mean. It warns if y may not."""
        exists = pymc_moments.evaluate(self, "has_mean_between", values, low=-np.inf, high=np.inf)
        if not exists.all():
            warn(
                f"In the family {self.name!r}, the tails of {self._dist} are too heavy for y to "
                f"have a mean, under some or all of the draws, so what rests on it is NaN. Use "
                f"the interval of predict(kind='response'), or predict(kind='link').",
                EstimateWarning,
            )
        return exists

    def expectation(self, values: Values) -> np.ndarray:
        """E[y] under the user's distribution; NaN, with a warning, where it has no mean."""
        return np.where(self.has_mean(values), super().expectation(values), np.nan)


def _fixed_prior(prior: Any, spread: float) -> Any:
    """The user's ``prior``, whatever the response's sd: the `Parameter.prior` of a `Family`."""
    return prior


def _unpickle(name: str, options: bytes) -> Family:
    """Build a `Family` again from its name and its pickled keyword arguments."""
    import cloudpickle

    return Family(name, **cloudpickle.loads(options))
