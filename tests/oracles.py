"""Each family's distribution, built from SciPy's and owing nothing to the code under test."""

import numpy as np
import pytest
from scipy import special, stats

from bayesreg.model.families.base import ETA

INVERSE = {
    "identity": lambda x: x,
    "log": np.exp,
    "logit": special.expit,
    "probit": stats.norm.cdf,
    "cloglog": stats.gumbel_l.cdf,
}


def log_density(frozen, y):
    counts = isinstance(getattr(frozen, "dist", None), stats.rv_discrete)
    return frozen.logpmf(y) if counts else frozen.logpdf(y)


class Zeros:
    """Zero with probability ``zero``, and otherwise ``base``, kept above zero for a ``hurdle``."""

    def __init__(self, base, zero, hurdle):
        self.base, self.weight = base, (1 - zero) / (base.sf(0) if hurdle else 1)
        self.at_zero = zero if hurdle else zero + (1 - zero) * base.cdf(0)

    def logpdf(self, y):
        positive = np.log(self.weight) + log_density(self.base, np.where(y == 0, 1, y))
        return np.where(y == 0, np.log(self.at_zero), positive)

    def cdf(self, y):
        return (y >= 0) * (self.at_zero + self.weight * (self.base.cdf(y) - self.base.cdf(0)))

    def sf(self, y):
        return np.where(y < 0, 1, self.weight * self.base.sf(y))

    def ppf(self, u):
        return np.where(u <= self.at_zero, 0, self.base.isf((1 - np.asarray(u)) / self.weight))

    def mean(self):
        return self.weight * self.base.mean()

    def var(self):
        return self.weight * (self.base.var() + self.base.mean() ** 2) - self.mean() ** 2


class Levels:
    """The positions 0, 1, ..., with one probability each."""

    def __init__(self, probabilities):
        self.p = probabilities

    def expect(self, function):
        return sum(function(k) * p for k, p in enumerate(self.p))

    def logpdf(self, y):
        return np.log(self.expect(lambda k: k == y))

    def cdf(self, y):
        return self.expect(lambda k: k <= y)

    def sf(self, y):
        return self.expect(lambda k: k > y)

    def ppf(self, u):
        return np.searchsorted(np.cumsum(self.p), u)

    def mean(self):
        return self.expect(float)

    def var(self):
        return self.expect(np.square) - self.mean() ** 2


def _ordinal(link, eta, cuts):
    latent = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}[link](eta)
    return Levels(-np.diff([latent.sf(cut) for cut in (-np.inf, *cuts, np.inf)], axis=0))


SCIPY = {
    "gaussian": lambda mu, sigma: stats.norm(mu, sigma),
    "studentt": lambda mu, sigma, nu: stats.t(nu, mu, sigma),
    "bernoulli": lambda mu: stats.bernoulli(mu),
    "binomial": lambda mu, trials: stats.binom(trials, mu),
    "poisson": lambda mu: stats.poisson(mu),
    "negativebinomial": lambda mu, alpha: stats.nbinom(alpha, alpha / (alpha + mu)),
    "gamma": lambda mu, alpha: stats.gamma(alpha, scale=mu / alpha),
    "lognormal": lambda mu, sigma: stats.lognorm(sigma, scale=mu),
    "weibull": lambda mu, alpha: stats.weibull_min(alpha, scale=mu),
    "beta": lambda mu, phi: stats.beta(mu * phi, (1 - mu) * phi),
    "betabinomial": lambda mu, phi, trials: stats.betabinom(trials, mu * phi, (1 - mu) * phi),
}


def of(name, link, values):
    """The distribution of y, from the ``values`` that a family takes."""
    rest = dict(values)
    eta, (prefix, _, base) = rest.pop(ETA), name.rpartition("_")
    if name == "ordinal":
        return _ordinal(link, eta, [v for key, v in rest.items() if key.startswith("cut")])
    if name == "categorical":
        return Levels(special.softmax(np.broadcast_arrays(0, eta, *rest.values()), axis=0))
    if base not in SCIPY:
        pytest.fail(f"The family {name!r} has no oracle. Add it to SCIPY in {__file__}.")
    zero = rest.pop("zero", None)
    frozen = SCIPY[base](INVERSE[link](eta), **rest)
    return Zeros(frozen, zero, prefix == "hurdle") if prefix else frozen
