"""Each family's true distribution, given its linear predictor and its other parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import special, stats
from scipy.special import expit

CUTS = (-1.0, 0.2, 1.3)


@dataclass(frozen=True)
class Response:
    """The callables take eta and a dict of the other parameters.

    ``size`` scales every effect, so that each family has a like signal. ``slopes`` has a factor
    for each linear predictor: a categorical response has several, along eta's last axis.
    """

    quantile: Callable
    mean: Callable
    intercept: float
    size: float
    parameters: dict = field(default_factory=dict)
    kinds: frozenset = frozenset()
    cdf: Callable | None = None
    mean_above: Callable | None = None
    slopes: tuple = (1.0,)


def _from_scipy(distribution, mean, intercept, size, parameters=(), kinds="", mean_above=None):
    return Response(
        quantile=lambda u, eta, p: distribution(eta, p).ppf(u),
        cdf=lambda y, eta, p: distribution(eta, p).cdf(y),
        mean=mean,
        mean_above=mean_above,
        intercept=intercept,
        size=size,
        parameters=dict(parameters),
        kinds=frozenset(kinds.split()),
    )


def _with_zeros(plain, hurdle):
    def own_zeros(eta, p):
        return plain.cdf(0, eta, p) if hurdle else 0.0

    def quantile(u, eta, p):
        rest, low = ((u - p["zero"]) / (1 - p["zero"])).clip(1e-9), own_zeros(eta, p)
        return np.where(u < p["zero"], 0.0, plain.quantile(low + rest * (1 - low), eta, p))

    def mean(eta, p):
        return (1 - p["zero"]) * plain.mean(eta, p) / (1 - own_zeros(eta, p))

    parameters = {"zero": 0.3} | plain.parameters
    intercept = max(plain.intercept, 1.5)
    return Response(quantile, mean, intercept, plain.size, parameters, frozenset({"censorable"}))


def _levels(shares, kind, **more):
    def quantile(u, eta, p):
        return (u[:, None] > shares(eta, p).cumsum(axis=-1)[:, :-1]).sum(axis=-1)

    return Response(quantile, shares, 0.0, 1.2, kinds=frozenset({"levels", kind}), **more)


def _ordinal_shares(eta, p):
    return np.diff(expit(np.array([-np.inf, *CUTS, np.inf]) - eta[..., None]))


def _categorical_shares(eta, p):
    return special.softmax(np.concatenate([0 * eta[..., :1], eta], axis=-1), axis=-1)


def _gaussian_above(low, eta, p):
    z = (low - eta) / p["sigma"]
    return eta + p["sigma"] * np.exp(stats.norm.logpdf(z) - special.log_ndtr(-z))


def _lognormal_mean(eta, p):
    return np.exp(eta + p["sigma"] ** 2 / 2)


def _lognormal_above(low, eta, p):
    z = (np.log(low) - eta) / p["sigma"]
    return _lognormal_mean(eta, p) * np.exp(special.log_ndtr(p["sigma"] - z) - special.log_ndtr(-z))


def _weibull_mean(eta, p):
    return np.exp(eta) * special.gamma(1 + 1 / p["alpha"])


def _weibull_above(low, eta, p):
    hazard = np.minimum((low / np.exp(eta)) ** p["alpha"], 600)
    tail = special.gammaincc(1 + 1 / p["alpha"], hazard) * np.exp(hazard)
    return np.maximum(_weibull_mean(eta, p) * tail, low)


def _gamma_above(low, eta, p):
    z = np.minimum(low * p["alpha"] / np.exp(eta), 600)
    tail = special.gammaincc(p["alpha"] + 1, z) / special.gammaincc(p["alpha"], z)
    return np.maximum(np.exp(eta) * tail, low)


def _identity(eta, p):
    return eta


def _exp(eta, p):
    return np.exp(eta)


def _expit(eta, p):
    return expit(eta)


def _beta_shapes(eta, p):
    return p["phi"] * expit(eta), p["phi"] * expit(-eta)


# fmt: off
RESPONSES = {
    "gaussian": _from_scipy(
        lambda eta, p: stats.norm(eta, p["sigma"]),
        _identity, 2.0, 1.0, {"sigma": 1.0}, "censorable", _gaussian_above),
    "studentt": _from_scipy(
        lambda eta, p: stats.t(p["nu"], eta, p["sigma"]),
        _identity, 2.0, 1.0, {"sigma": 0.8, "nu": 8.0}, "censorable"),
    "gamma": _from_scipy(
        lambda eta, p: stats.gamma(p["alpha"], scale=np.exp(eta) / p["alpha"]),
        _exp, 1.0, 0.6, {"alpha": 3.0}, "censorable", _gamma_above),
    "lognormal": _from_scipy(
        lambda eta, p: stats.lognorm(p["sigma"], scale=np.exp(eta)),
        _lognormal_mean, 1.0, 0.6, {"sigma": 0.6}, "censorable time", _lognormal_above),
    "weibull": _from_scipy(
        lambda eta, p: stats.weibull_min(p["alpha"], scale=np.exp(eta)),
        _weibull_mean, 1.0, 0.6, {"alpha": 1.6}, "censorable time", _weibull_above),
    "beta": _from_scipy(
        lambda eta, p: stats.beta(*_beta_shapes(eta, p)),
        _expit, -0.2, 0.6, {"phi": 15.0}, "censorable"),
    "bernoulli": _from_scipy(lambda eta, p: stats.bernoulli(expit(eta)), _expit, -0.4, 1.2),
    "binomial": _from_scipy(
        lambda eta, p: stats.binom(p["trials"], expit(eta)),
        _expit, -0.4, 0.8, {}, "censorable trials"),
    "betabinomial": _from_scipy(
        lambda eta, p: stats.betabinom(p["trials"], *_beta_shapes(eta, p)),
        _expit, -0.4, 0.8, {"phi": 5.0}, "trials"),
    "poisson": _from_scipy(
        lambda eta, p: stats.poisson(np.exp(eta)), _exp, 1.0, 0.6, {}, "censorable"),
    "negativebinomial": _from_scipy(
        lambda eta, p: stats.nbinom(p["alpha"], 1 / (1 + np.exp(eta) / p["alpha"])),
        _exp, 1.5, 0.6, {"alpha": 2.5}, "censorable"),
    "ordinal": _levels(_ordinal_shares, "ordinal"),
    "categorical": _levels(_categorical_shares, "categorical", slopes=(1.0, -0.7)),
}
# fmt: on
for _name in ("poisson", "negativebinomial"):
    RESPONSES[f"zeroinflated_{_name}"] = _with_zeros(RESPONSES[_name], hurdle=False)
for _name in ("poisson", "negativebinomial", "gamma", "lognormal"):
    RESPONSES[f"hurdle_{_name}"] = _with_zeros(RESPONSES[_name], hurdle=True)
