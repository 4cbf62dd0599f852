"""The log densities of the default priors and other common ones, in NumPy.

Any other is translated from PyMC's own formula. These are written out so that an everyday fit need
not import PyMC, which takes longer than the fit. Tests hold each to PyMC.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from scipy import special

from bayesreg.model.priors.block import standard_normal

_LOG_2, _LOG_PI = np.log(2), np.log(np.pi)


def _normal(x: Any, mu: Any, sigma: Any) -> Any:
    """The normal log density."""
    return standard_normal((x - mu) / sigma) - np.log(sigma)


def _cauchy(x: Any, alpha: Any, beta: Any) -> Any:
    """The Cauchy log density, with the location ``alpha`` and the scale ``beta``."""
    return -(np.log(beta) + _LOG_PI) - np.log1p(((x - alpha) / beta) ** 2)


def _student(x: Any, nu: Any, mu: Any, sigma: Any) -> Any:
    """The log density of Student's t."""
    constant = -special.betaln(nu / 2, 0.5) - np.log(nu) / 2 - np.log(sigma)
    return constant - (nu + 1) / 2 * np.log1p(((x - mu) / sigma) ** 2 / nu)


def _gamma(x: Any, alpha: Any, beta: Any) -> Any:
    """The gamma log density, with the shape ``alpha`` and the rate ``beta``."""
    return alpha * np.log(beta) - special.gammaln(alpha) + special.xlogy(alpha - 1, x) - beta * x


def _inverse_gamma(x: Any, alpha: Any, beta: Any) -> Any:
    """The inverse gamma log density, with the shape ``alpha`` and the scale ``beta``."""
    inside = alpha * np.log(beta) - special.gammaln(alpha) - (alpha + 1) * np.log(x) - beta / x
    return np.where(x == 0, -np.inf, inside)


def _lognormal(x: Any, mu: Any, sigma: Any) -> Any:
    """The log density of exp(Normal(mu, sigma))."""
    return np.where(x == 0, -np.inf, _normal(np.log(x), mu, sigma) - np.log(x))


def _weibull(x: Any, alpha: Any, beta: Any) -> Any:
    """The Weibull log density, with the shape ``alpha`` and the scale ``beta``."""
    return np.log(alpha / beta) + special.xlogy(alpha - 1, x / beta) - (x / beta) ** alpha


def _beta(x: Any, alpha: Any, beta: Any) -> Any:
    """The beta log density."""
    return special.xlogy(alpha - 1, x) + special.xlog1py(beta - 1, -x) - special.betaln(alpha, beta)


# By PyMC's name, and the sorted names of the arguments that are given.
FORMS: dict[tuple[str, ...], Callable[..., Any]] = {
    ("Flat",): np.zeros_like,
    ("HalfFlat",): np.zeros_like,
    ("Normal", "mu", "sigma"): _normal,
    ("HalfNormal", "sigma"): lambda x, sigma: _normal(x, 0.0, sigma) + _LOG_2,
    ("LogNormal", "mu", "sigma"): _lognormal,
    ("Exponential", "lam"): lambda x, lam: np.log(lam) - lam * x,
    ("Gamma", "alpha", "beta"): _gamma,
    ("InverseGamma", "alpha", "beta"): _inverse_gamma,
    ("Weibull", "alpha", "beta"): _weibull,
    ("Beta", "alpha", "beta"): _beta,
    ("Cauchy", "alpha", "beta"): _cauchy,
    ("HalfCauchy", "beta"): lambda x, beta: _cauchy(x, 0.0, beta) + _LOG_2,
    ("StudentT", "mu", "nu", "sigma"): _student,
    ("HalfStudentT", "nu", "sigma"): lambda x, nu, sigma: _student(x, nu, 0.0, sigma) + _LOG_2,
}


def form(name: str, arguments: Collection[str]) -> Callable[..., Any] | None:
    """The log density of a distribution with the arguments of these names, if it is here."""
    return FORMS.get((name, *sorted(arguments)))


def valid(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether the arguments of one of the `FORMS` are in range: all but a location above zero."""
    location = "alpha" if name == "Cauchy" else "mu"
    return all(np.all(value > 0) for key, value in arguments.items() if key != location)
