"""A family made from any PyMC likelihood."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, EstimateWarning, check_choice, warn
from bayesreg.data.table import require
from bayesreg.model.families import laws, links
from bayesreg.model.families.base import ETA, Derivatives, Likelihood, Parameter, Values

# A PyTensor function keeps its inputs inside itself, so chains must take turns.
_LOCK = threading.RLock()


class Family(Likelihood):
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
    priors : mapping, optional
        The default prior of each further parameter. Its support is the parameter's range.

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
    _functions: dict[str, Any]
    _law: laws.Law
    free_parameters = True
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
            further=tuple(Parameter(key, partial(_own, p), link=None) for key, p in priors.items()),
            equation=f"{dist}({', '.join(['mu', *priors])})",
            _dist=dist,
            _arguments=arguments,
            _priors=priors,
            _functions={},
        )
        try:
            inputs = [pt.dvector(key) for key in (ETA, *priors)]
            kind, keywords = self.distribution(dict(zip((ETA, *priors), inputs, strict=True)))
            rv = kind.dist(**keywords)
            if rv.type.shape != (None,) or rv.owner.op.ndim_supp:
                raise TypeError("it is not one number for each row, set by that row's mu")
            vars(self).update(_law=laws.law_of(rv, inputs))
            self._function("logpdf")
        except Exception as error:  # The user's function, or PyMC, may raise anything.
            raise BayesRegError(
                f"The family {name!r} does not give a valid pm.{dist}: {error}. arguments must "
                f"take {('mu', *priors)} and return that distribution's keyword arguments."
            ) from error
        if self._law.discrete:
            vars(self).update(discrete=True, statistics=("mean", "sd", "zeros", "max"))
        # PyMC's names for the tails of a Student-t, and for the shape of a negative binomial.
        limited = ("nu", "alpha") if self.discrete else ("nu",)
        vars(self).update(
            further=tuple(p._replace(levels_off=p.name in limited) for p in self.further)
        )

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Family is immutable.")

    def __repr__(self) -> str:
        return f"Family({self.name!r}, dist={self._dist!r}, link={self.link!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        # PyMC brings cloudpickle, which, unlike pickle, can carry a lambda.
        import cloudpickle

        options = {"dist": self._dist, "arguments": self._arguments, "link": self.link}
        return _rebuild, (self.name, cloudpickle.dumps(options | {"priors": self._priors}))

    def start(self, residual_sd: float) -> list[float]:
        return [residual_sd if self.additive else 1.0] * len(self.parameters)

    @property
    def dispersion(self) -> str | None:
        return self.noise

    def separable(self) -> None:
        return None

    def distribution(self, values: Values) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        mu = links.symbolic_inverse(self.link, values[ETA])
        further = {name: values[name] for name in self.parameters}
        keywords = self._arguments(mu, **further) if self._arguments else {"mu": mu, **further}
        return getattr(pm, self._dist), dict(keywords)

    def _function(self, kind: str) -> Any:
        """The log density; with ``"first"`` its slopes too, and with ``"second"`` theirs."""
        import pymc as pm
        import pytensor
        import pytensor.tensor as pt
        from pytensor.graph.utils import MethodNotDefined

        if kind in self._functions:
            return self._functions[kind]
        y, inputs, loose = pt.dvector("y"), self._law.inputs, {"disconnected_inputs": "ignore"}
        outputs = [logp := laws.guarded(pm.logp(self._law.rv, y))]
        if kind != "logpdf":
            outputs += (slopes := pt.grad(logp.sum(), inputs, **loose))
        if kind == "second":
            try:
                for k, slope in enumerate(slopes):
                    outputs += pt.grad(slope.sum(), inputs[: k + 1], **loose)
            except (NotImplementedError, MethodNotDefined, pytensor.gradient.NullTypeGradError):
                return self._functions.setdefault(kind, None)
        if kind == "first":  # Only the sampler's inner loop is worth compiling.
            found = pytensor.function([y, *inputs], outputs, mode="NUMBA", on_unused_input="ignore")
        else:
            found = laws.interpret([y, *inputs], outputs)
        return self._functions.setdefault(kind, found)

    def _each(self, work: Callable[..., Any], values: Values, *more: Any) -> Any:
        """Broadcast, call ``work(given, *more)`` on vectors, and shape what it returns."""
        arrays = np.broadcast_arrays(*more, *(values[p] for p in (ETA, *self.parameters)))
        flat = np.array(arrays, dtype=float).reshape(len(arrays), -1)
        with _LOCK, np.errstate(all="ignore"):
            found = work(flat[len(more) :], *flat[: len(more)])
        return np.reshape(found, np.shape(found)[:-1] + arrays[0].shape)

    def _call(self, kind: str, y: Any, values: Values) -> list[np.ndarray]:
        return list(self._each(lambda given, y: self._function(kind)(y, *given), values, y))

    def check(self, y: np.ndarray, known: Values, index: pd.Index, name: str) -> None:
        if self.discrete:
            claim = f"The {self.name} response {name!r} must be whole numbers"
            require(y == np.floor(y), y, index, claim, "Choose a continuous family otherwise.")
        # A row is outside the support if no plausible parameter value gives it any density.
        left, first = np.arange(len(y)), np.zeros(len(y))
        if self.link in ("identity", "log"):
            first = y if self.link == "identity" else np.log(np.abs(y) + 0.5)
        size = len(self.parameters)
        mixed = np.random.default_rng(0).choice([0.3, 0.9, 5, 100], (60, size))
        for further in (np.full(size, 0.9), *np.unique(mixed, axis=0)):
            eta = np.column_stack([first[left, None] + [-3, 0.1, 3], np.full(len(left), 0.5)])
            values = dict(zip((ETA, *self.parameters), (eta, *further), strict=True))
            left = left[~np.isfinite(self.logpdf(y[left, None], values)).any(axis=1)]
            if not len(left):
                return
        claim = f"The response {name!r} must be inside the support of {self._dist}"
        require(~np.isin(np.arange(len(y)), left), y, index, claim, "Choose another family.")

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        return self._call("logpdf", y, values)[0]

    def value_and_slopes(self, y: Any, values: Values) -> list[np.ndarray]:
        value, *slopes = self._call("first", y, values)
        for k, name in enumerate((ETA, *self.parameters)):
            # A NaN in the branch of a switch that is not taken still reaches PyTensor's gradient.
            if (lost := np.isfinite(value) & ~np.isfinite(slopes[k])).any():
                at, size = values[name], np.abs(values[name]) if k else 1.0
                if not k and self.additive:
                    size = np.mean(np.abs(y - at))
                step = 1e-5 * np.where(size, size, 1.0)
                below, above = (
                    self._call("first", y, {**values, name: to})[0] for to in (at - step, at + step)
                )
                slopes[k] = np.where(lost, (above - below) / (2 * step), slopes[k])
        return [value, *slopes]

    def score(self, y: Any, values: Values) -> np.ndarray:
        return self.value_and_slopes(y, values)[1]

    def derivatives(self, y: Any, values: Values) -> Derivatives:
        size = 1 + len(self.parameters)
        with _LOCK:
            if self._function("second") is None:
                return self._by_differences(y, values)
        value, *rest = self._call("second", y, values)
        if (np.isfinite(value) & ~np.isfinite(rest)).any():
            return self._by_differences(y, values)
        found = iter(rest)
        first = [next(found) for _ in range(size)]
        return first, [[next(found) for _ in range(k + 1)] for k in range(size)]

    def _by_differences(self, y: Any, values: Values) -> Derivatives:
        """For where PyTensor has no second derivative, as of an incomplete gamma function."""
        slopes = partial(self.value_and_slopes, y)
        first, second = slopes(values)[1:], []
        for k, name in enumerate((ETA, *self.parameters)):
            value, steep = values[name], np.sqrt(np.mean(first[k] ** 2))
            step = np.maximum(1e-5 / (steep or 1.0), 1e-9 * np.abs(value))
            if k or self.link != "identity":
                step = np.minimum(step, 1e-5 * np.where(k and value, np.abs(value), 1.0))
            below, above = (slopes({**values, name: at})[1:] for at in (value - step, value + step))
            second.append([(above[j] - below[j]) / (2 * step) for j in range(k + 1)])
        return first, second

    def cdf(self, y: Any, values: Values) -> np.ndarray:
        return self._each(partial(self._law.tail, upper=False), values, y)

    def sf(self, y: Any, values: Values) -> np.ndarray:
        return self._each(partial(self._law.tail, upper=True), values, y)

    def atoms(self, y: np.ndarray) -> np.ndarray:
        return self._each(self._law.atoms, dict.fromkeys((ETA, *self.parameters), 0.5), y)

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        return self._each(lambda given: self._law.draw(given, rng), values)

    def has_mean(self, values: Values) -> np.ndarray:
        found = self._each(lambda given: self._law.bounded(given, -np.inf, np.inf), values)
        if not found.all():
            warn(
                f"In the family {self.name!r}, the tails of {self._dist} are too heavy for y to "
                f"have a mean, under some or all of the draws, so what rests on it is NaN. Use "
                f"the interval of predict(kind='response'), or predict(kind='link').",
                EstimateWarning,
            )
        return found

    def expectation(self, values: Values) -> np.ndarray:
        return np.where(self.has_mean(values), self._each(self._law.mean, values), np.nan)


def _own(prior: Any, spread: float) -> Any:
    return prior


def _rebuild(name: str, options: bytes) -> Family:
    import cloudpickle

    return Family(name, **cloudpickle.loads(options))
