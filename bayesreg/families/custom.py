"""A family made from any PyMC likelihood."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.table import require
from bayesreg.errors import BayesRegError, check_choice
from bayesreg.families import links
from bayesreg.families.base import Aux, Derivatives, Likelihood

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
        are passed on under their own names.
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
    free_parameters = True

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

        check_choice("link", link, links.NAMES)
        kinds = {n: c for n, c in vars(pm).items() if isinstance(c, type) and hasattr(c, "dist")}
        check_choice("PyMC distribution", dist, sorted(kinds))
        priors = dict(priors or {})
        if taken := {"mu", "y", "coef", "Intercept"} & set(priors):
            raise BayesRegError(f"A family's parameter cannot be named {taken.pop()!r}; rename it.")
        discrete = issubclass(kinds[dist], pm.Discrete)
        vars(self).update(
            link=link,
            name=name,
            links=(link,),
            parameters=tuple(priors),
            equation=f"{dist}({', '.join(['mu', *priors])})",
            discrete=discrete,
            statistics=("mean", "sd", "zeros", "max") if discrete else Likelihood.statistics,
            _dist=dist,
            _arguments=arguments,
            _priors=priors,
            _functions={},
        )
        try:
            self._function("logpdf")
        except Exception as error:  # The user's function, or PyMC, may raise anything.
            raise BayesRegError(
                f"The family {name!r} does not give a valid pm.{dist}: {error}. arguments must "
                f"take {('mu', *priors)} and return that distribution's keyword arguments."
            ) from error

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

    def default_priors(self, scale: float) -> dict[str, Any]:
        return dict(self._priors)

    def start(self, residual_sd: float) -> list[float]:
        return [residual_sd if self.link == "identity" else 1.0] * len(self.parameters)

    def distribution(self, eta: Any, aux: Aux, given: Any) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        mu = links.symbolic_inverse(self.link, eta)
        found = self._arguments(mu, **aux) if self._arguments else {"mu": mu, **aux}
        return getattr(pm, self._dist), dict(found)

    def _function(self, kind: str) -> Any:
        import pymc as pm
        import pytensor
        import pytensor.tensor as pt
        from pymc.logprob.utils import local_check_parameter_to_ninf_switch
        from pytensor.graph.rewriting.basic import in2out
        from pytensor.graph.rewriting.utils import rewrite_graph

        if kind in self._functions:
            return self._functions[kind]
        y, eta = pt.dvector("y"), pt.dvector("eta")
        aux = {name: pt.dvector(name) for name in self.parameters}
        inputs = [eta, *aux.values()]
        dist, arguments = self.distribution(eta, aux, None)
        rng = pt.random.type.random_generator_type("rng")
        rv = dist.dist(**arguments, shape=eta.shape, rng=rng if kind == "simulate" else None)
        if kind == "simulate":
            first, outputs = rng, [rv]
        else:
            invalid = in2out(local_check_parameter_to_ninf_switch)
            logp = rewrite_graph(pm.logp(rv, y), include=(), custom_rewrite=invalid, clone=False)
            loose = {"disconnected_inputs": "ignore"}
            first, outputs = y, [logp]
            if kind != "logpdf":
                outputs += (slopes := pt.grad(logp.sum(), inputs, **loose))
            if kind == "second":
                for k, slope in enumerate(slopes):
                    outputs += pt.grad(slope.sum(), inputs[: k + 1], **loose)
        # Only the sampler's inner loop is worth compiling.
        mode = "NUMBA" if kind == "first" else pytensor.compile.mode.Mode("py", "minimum_compile")
        function = pytensor.function([first, *inputs], outputs, mode=mode, on_unused_input="ignore")
        return self._functions.setdefault(kind, function)

    def _call(self, kind: str, first: Any, eta: Any, aux: Aux) -> list[np.ndarray]:
        drawing = kind == "simulate"
        arrays = np.broadcast_arrays(
            0.0 if drawing else first, eta, *(aux[p] for p in self.parameters)
        )
        flat = [np.array(array, dtype=float).ravel() for array in arrays]
        with _LOCK, np.errstate(all="ignore"):
            found = self._function(kind)(first if drawing else flat[0], *flat[1:])
        return [np.asarray(value, dtype=float).reshape(arrays[0].shape) for value in found]

    def check(self, y: np.ndarray, given: Any, index: pd.Index, name: str) -> None:
        if self.discrete:
            claim = f"The {self.name} response {name!r} must be whole numbers"
            require(y == np.floor(y), y, index, claim, "Choose a continuous family otherwise.")
        # A row is outside the support if no plausible parameter value gives it any density.
        eta, other = (grid.ravel() for grid in np.meshgrid([-3, 0.1, 3], [0.3, 0.9, 5]))
        if self.link in ("identity", "log"):
            eta = eta + (y if self.link == "identity" else np.log(np.abs(y) + 0.5))[:, None]
        logp = self.logpdf(y[:, None], eta, dict.fromkeys(self.parameters, other), None)
        claim = f"The response {name!r} must be inside the support of {self._dist}"
        require(np.isfinite(logp).any(axis=1), y, index, claim, "Choose another family.")

    def logpdf(self, y: Any, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        return self._call("logpdf", y, eta, aux)[0]

    def value_and_slopes(self, y: Any, eta: Any, aux: Aux, given: Any) -> list[np.ndarray]:
        return self._call("first", y, eta, aux)

    def derivatives(self, y: Any, eta: Any, aux: Aux, given: Any) -> Derivatives:
        size = 1 + len(self.parameters)
        found = iter(self._call("second", y, eta, aux)[1:])
        first = [next(found) for _ in range(size)]
        return first, [[next(found) for _ in range(k + 1)] for k in range(size)]

    def simulate(self, rng: np.random.Generator, eta: Any, aux: Aux, given: Any) -> np.ndarray:
        # PyTensor copies the generator instead of advancing it.
        return self._call("simulate", np.random.default_rng(rng.integers(2**63)), eta, aux)[0]


def _rebuild(name: str, options: bytes) -> Family:
    import cloudpickle

    return Family(name, **cloudpickle.loads(options))
