"""PyMC's continuous distributions as priors: their supports, and their densities on arrays."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families.pymc_moments import guarded

# (lower, upper): None is unbounded, and a string names the argument that holds the bound.
SUPPORTS: dict[str, tuple[Any, Any]] = {
    **dict.fromkeys(
        ("AsymmetricLaplace", "Cauchy", "ExGaussian", "Flat", "Gumbel", "Laplace", "Logistic"),
        (None, None),
    ),
    **dict.fromkeys(("Moyal", "Normal", "SkewNormal", "SkewStudentT", "StudentT"), (None, None)),
    **dict.fromkeys(
        ("ChiSquared", "Exponential", "Gamma", "HalfCauchy", "HalfFlat", "HalfNormal"), (0.0, None)
    ),
    **dict.fromkeys(
        ("HalfStudentT", "InverseGamma", "LogNormal", "PolyaGamma", "Rice", "Weibull"), (0.0, None)
    ),
    **dict.fromkeys(("Beta", "Kumaraswamy", "LogitNormal"), (0.0, 1.0)),
    **dict.fromkeys(("Triangular", "TruncatedNormal", "Uniform"), ("lower", "upper")),
    "Interpolated": ("x_points", "x_points"),
    "Pareto": ("m", None),
    "VonMises": (-np.pi, np.pi),
    "Wald": ("alpha", None),
}
IMPROPER = ("Flat", "HalfFlat")
# Their arguments describe a curve, so they are not one value per parameter.
TABULATED = ("Interpolated",)
_LOCK = threading.Lock()


def bounds(name: str, arguments: Mapping[str, Any]) -> tuple[Any, Any]:
    """The (lower, upper) ends of a distribution's support; None for an infinite one."""
    if name in TABULATED:
        return arguments["x_points"][0], arguments["x_points"][-1]
    defaults = (None, None) if name == "TruncatedNormal" else (0.0, 1.0)
    low, high = (
        arguments.get(end, default) if isinstance(end, str) else end
        for end, default in zip(SUPPORTS[name], defaults, strict=True)
    )
    return low, high


def valid_range(name: str, arguments: Mapping[str, Any], learned: str) -> tuple[Any, Any] | None:
    """The range left to a ``learned`` bound or mode by the other arguments, such as ``upper``.

    None unless that is narrower than the support of the learned argument's own prior.
    """
    order = ("lower", "c", "upper")
    inner = arguments[learned]
    if SUPPORTS[name] != ("lower", "upper") or learned not in order:
        return None
    own = bounds(inner.name, inner.arguments)
    if any(hasattr(end, "arguments") for end in own):
        return None
    fixed = {k: v for k, v in arguments.items() if isinstance(v, np.ndarray)}
    at = order.index(learned)
    lows = [np.max(end) for end in (own[0], *map(fixed.get, order[:at])) if end is not None]
    highs = [np.min(end) for end in (own[1], *map(fixed.get, order[at + 1 :])) if end is not None]
    narrowed = max(lows, default=None), min(highs, default=None)
    return None if narrowed == own else narrowed


def constrain(u: Any, low: Any, high: Any, xp: Any = np) -> tuple[Any, Any]:
    """Map the real line onto (low, high), and return the value and the log Jacobian.

    An end that is None is infinite. ``xp`` is NumPy or ``pytensor.tensor``.
    """
    if low is None and high is None:
        return u, xp.zeros_like(u)
    if low is None or high is None:
        return (high - xp.exp(u) if low is None else low + xp.exp(u)), u
    sigmoid = special.expit if xp is np else xp.sigmoid
    softplus = special.softplus if xp is np else xp.softplus
    return low + (high - low) * sigmoid(u), xp.log(high - low) - softplus(u) - softplus(-u)


def unconstrain(value: np.ndarray, low: Any, high: Any) -> np.ndarray:
    """Map values in (low, high) onto the real line, by a log or a logit; `constrain` undoes it."""
    if low is None and high is None:
        return value
    with np.errstate(divide="ignore", invalid="ignore"):
        above = 0.0 if low is None else np.log(value - low)
        below = 0.0 if high is None else np.log(high - value)
    return np.asarray(below if low is None else above - below)


def symbolic_logp(name: str, arguments: Mapping[str, Any], value: Any, guard: bool = False) -> Any:
    """A PyMC distribution's log density at ``value``, as a PyTensor graph.

    With ``guard``, invalid arguments give -inf and not an error.
    """
    import pymc as pm
    from pytensor.graph import Variable, graph_replace

    # For a derived distribution, such as LogitNormal, PyMC would clone the model's own variables.
    blank = {v: v.type() for v in (value, *arguments.values()) if isinstance(v, Variable)}
    detached = {k: blank[v] if isinstance(v, Variable) else v for k, v in arguments.items()}
    logp = pm.logp(getattr(pm, name).dist(**detached), blank[value])
    if guard:
        logp = guarded(logp)
    return graph_replace(logp, {stand_in: v for v, stand_in in blank.items()}, strict=False)


def interpreted() -> Any:
    """A PyTensor mode that runs a graph through NumPy, with no compilation."""
    from pytensor.compile.mode import Mode

    return Mode("py", "minimum_compile")


@lru_cache(maxsize=256)
def _density(name: str, free: tuple[str, ...], fixed: tuple[tuple[str, Any], ...]) -> Any:
    """A cached NumPy function for a log density, of the value and the ``free`` arguments."""
    import pytensor
    import pytensor.tensor as pt

    value = pt.dvector()
    inputs = {key: pt.dvector() for key in free}
    logp = symbolic_logp(name, inputs | {key: np.array(v) for key, v in fixed}, value)
    return pytensor.function(
        [value, *inputs.values()], logp, mode=interpreted(), on_unused_input="ignore"
    )


def log_density(name: str, arguments: Mapping[str, Any], value: np.ndarray) -> np.ndarray:
    """Evaluate PyMC's log density on an array. Invalid arguments raise."""
    if name == "Exponential" and set(arguments) == {"lam"} and np.all(arguments["lam"] > 0):
        # The default prior of sigma, so that an exact fit need not import PyMC.
        return np.log(arguments["lam"]) - arguments["lam"] * value
    fixed = tuple((k, tuple(v)) for k, v in arguments.items()) if name in TABULATED else ()
    free = () if fixed else tuple(sorted(arguments))
    arrays = np.broadcast_arrays(value, *(arguments[key] for key in free))
    with _LOCK, np.errstate(all="ignore"):
        return _density(name, free, fixed)(*(a.astype(float).ravel() for a in arrays)).reshape(
            arrays[0].shape
        )
