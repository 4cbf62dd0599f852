"""PyMC's continuous distributions as priors: their supports, and their densities on arrays."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from bayesreg.base.errors import BayesRegError
from bayesreg.model.families import translation
from bayesreg.model.priors import common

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


def constrain(u: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """Map the real line onto (low, high), and return the value and the log Jacobian.

    An end that is None is infinite.
    """
    if low is None and high is None:
        return u, np.zeros_like(u)
    if low is None or high is None:
        return (high - np.exp(u) if low is None else low + np.exp(u)), u
    jacobian = np.log(high - low) + special.log_expit(u) + special.log_expit(-u)
    return low + (high - low) * special.expit(u), jacobian


def unconstrain(value: np.ndarray, low: Any, high: Any) -> np.ndarray:
    """Map values in (low, high) onto the real line, by a log or a logit; `constrain` undoes it."""
    if low is None and high is None:
        return value
    with np.errstate(divide="ignore", invalid="ignore"):
        above = 0.0 if low is None else np.log(value - low)
        below = 0.0 if high is None else np.log(high - value)
    return np.asarray(below if low is None else above - below)


def _pymc_logp(name: str, free: tuple[str, ...], **fixed: Any) -> tuple[Any, list[Any]]:
    """PyMC's log density as a PyTensor graph, and its inputs: the value, then those ``free``."""
    import pymc as pm
    import pytensor.tensor as pt

    value = pt.dvector()
    inputs = {key: pt.dvector() for key in free}
    return pm.logp(getattr(pm, name).dist(**inputs, **fixed), value), [value, *inputs.values()]


@lru_cache(maxsize=256)
def _translated(name: str, free: tuple[str, ...]) -> Callable[..., Any] | None:
    """PyMC's log density as a NumPy function that can be traced; None if it has no such form."""
    try:
        with _LOCK:
            return translation.in_numpy(*_pymc_logp(name, free))
    except BayesRegError:
        return None


def traceable(name: str, arguments: Collection[str]) -> bool:
    """Whether `traced_logp` serves a distribution with the arguments of these names."""
    if name in TABULATED or common.form(name, arguments):
        return True
    return _translated(name, tuple(sorted(arguments))) is not None


def _tabulated_logp(value: Any, x_points: Any, pdf_points: Any) -> Any:
    """The log of the density that joins the points by straight lines, scaled to integrate to 1."""
    starts, ends = x_points[:-1], x_points[1:]
    left, right = pdf_points[:-1], pdf_points[1:]
    area = ((ends - starts) * (left + right)).sum() / 2
    # The outer segments go on for ever, since a value may be rounded to just past a bound.
    first, last = starts == x_points[0], ends == x_points[-1]
    heights = []
    for x in value:
        line = (left * (ends - x) + right * (x - starts)) / (ends - starts)
        inside = ((x >= starts) | first) & ((x < ends) | last)
        heights.append(np.where(inside, line, 0.0).sum())
    return np.log(np.hstack(heights) / area)


def traced_logp(name: str, arguments: Mapping[str, Any], value: Any) -> Any:
    """The log density at a ``value`` in the support, for arrays or traced vectors.

    Where an argument is outside its range, the result is not finite.
    """
    if name in TABULATED:
        return _tabulated_logp(value, **arguments)
    if form := common.form(name, arguments):
        return form(value, **arguments)
    function = _translated(name, free := tuple(sorted(arguments)))
    assert function is not None
    # A density that is constant comes back as one number.
    return function(value, *(arguments[key] for key in free)) + np.zeros(len(value))


def interpreted() -> Any:
    """A PyTensor mode that runs a graph through NumPy, with no compilation."""
    from pytensor.compile.mode import Mode

    return Mode("py", "minimum_compile")


@lru_cache(maxsize=256)
def _density(name: str, free: tuple[str, ...], fixed: tuple[tuple[str, Any], ...]) -> Any:
    """A cached NumPy function for a log density, of the value and the ``free`` arguments."""
    import pytensor

    logp, inputs = _pymc_logp(name, free, **{key: np.array(v) for key, v in fixed})
    return pytensor.function(inputs, logp, mode=interpreted(), on_unused_input="ignore")


def log_density(name: str, arguments: Mapping[str, Any], value: np.ndarray) -> np.ndarray:
    """Evaluate PyMC's log density on an array. Invalid arguments raise."""
    if (form := common.form(name, arguments)) and common.valid(name, arguments):
        low, high = SUPPORTS[name]
        outside = (value < (-np.inf if low is None else low)) | (value > (high or np.inf))
        with np.errstate(all="ignore"):
            return np.where(outside, -np.inf, form(value, **arguments))
    fixed = tuple((k, tuple(v)) for k, v in arguments.items()) if name in TABULATED else ()
    free = () if fixed else tuple(sorted(arguments))
    arrays = np.broadcast_arrays(value, *(arguments[key] for key in free))
    with _LOCK, np.errstate(all="ignore"):
        return _density(name, free, fixed)(*(a.astype(float).ravel() for a in arrays)).reshape(
            arrays[0].shape
        )
