"""Link functions, and the log probabilities that binary links give."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.families.autodiff import RULES, primitive
from bayesreg.model.families.tracing import Node

# The key of the first formula's linear predictor. No parameter of a user's family can have it.
ETA = "link(mu)"
# That predictor, and each auxiliary parameter or known quantity, by name; see `core`.
type Values = Mapping[str, Any]


def inverse(link: str, eta: np.ndarray) -> np.ndarray:
    """The inverse link: it maps the linear predictor to mu."""
    with np.errstate(over="ignore"):
        if link == "logit" and isinstance(eta, np.ndarray) and eta.ndim:
            odds = eta * -1.0  # Three times as quick as SciPy's.
            return np.reciprocal(np.add(np.exp(odds, odds), 1, odds), odds)
        return _INVERSES[link](eta)


def symbolic_inverse(link: str, eta: Any) -> Any:
    """The inverse link of a PyTensor variable."""
    import pytensor.tensor as pt

    if link == "cloglog":
        return -pt.expm1(-pt.exp(eta))
    if link == "probit":
        return pt.erfc(-eta / np.sqrt(2)) / 2
    return {"identity": lambda x: x, "log": pt.exp, "logit": pt.sigmoid}[link](eta)


_INVERSES: dict[str, Any] = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}
NAMES = tuple(_INVERSES)


def forward(link: str, value: Any) -> np.ndarray:
    """The link function: it maps mu to the linear predictor."""
    if link == "cloglog":
        return np.log(-np.log1p(-value))
    links = {"identity": np.asarray, "log": np.log, "logit": special.logit, "probit": special.ndtri}
    return links[link](value)


def parameter(name: str, link: str, predictor: Any) -> dict[str, Any]:
    """``{name: inverse link of predictor}``, for an auxiliary parameter that has a formula.

    Under the logit link the dict also keeps the predictor itself, as ``link(name)``.
    """
    value = inverse(link, predictor)
    if link != "logit" or isinstance(value, Node):
        return {name: value}
    # A share that rounds to 0 or 1 has no slopes, and its predictor keeps the lost digits.
    return {name: np.clip(value, 1e-100, 1 - 2.0**-53), f"link({name})": predictor}


def log_odds(values: Values, name: str) -> Any:
    """The logit of the probability ``values[name]``, read from its predictor if that is there."""
    if isinstance(values[name], Node) or f"link({name})" not in values:
        return special.logit(values[name])
    return values[f"link({name})"]


def slope(link: str, eta: np.ndarray) -> np.ndarray:
    """The derivative of the inverse link at eta, which keeps its digits in both tails."""
    with np.errstate(over="ignore"):
        if link == "logit":
            odds = np.exp(-np.abs(eta))
            return odds / (1 + odds) ** 2
        if link == "probit":
            return np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
        if link == "cloglog":
            return np.exp(eta - np.exp(eta))
        return np.exp(eta) if link == "log" else np.ones_like(eta)


def slopes(link: str, value: Any) -> tuple[Any, Any]:
    """The first and second derivatives of the inverse link, where it equals ``value``."""
    if link == "logit":
        return value * (1 - value), value * (1 - value) * (1 - 2 * value)
    return (value, value) if link == "log" else (1.0, 0.0)


def capped_exp(t: Any) -> Any:
    """exp(t), with t capped where that would overflow."""
    return np.exp(np.minimum(t, 700.0))


@primitive(*RULES[special.log_expit])
def log_expit(x: Any) -> Any:
    """The log of the logistic function, as in SciPy but quicker on arrays."""
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))


def log_outcome(link: str, eta: np.ndarray, event: Any) -> np.ndarray:
    """Log probability of the event, or of its complement where ``event`` is false."""
    if link == "cloglog":
        if event is False:
            return -capped_exp(eta)
        own = np.where(eta < -40, eta, np.log(-np.expm1(-np.exp(np.clip(eta, -40, 700)))))
        return own if event is True else np.where(event, own, log_outcome(link, eta, False))
    signed = eta * np.where(event, 1.0, -1.0)
    return special.log_ndtr(signed) if link == "probit" else log_expit(signed)
