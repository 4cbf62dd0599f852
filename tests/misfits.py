"""Simulated tables with one known misfit, or none, for the tests of `Fit.checks`."""

import warnings

import numpy as np
import pandas as pd
import simulated
from scipy import signal

import bayesreg as br
from bayesreg.model.families.base import ETA

# For each variant: the family, its link, the intercept, and the size of a clear change of eta.
VARIANTS = {
    "gaussian": ("gaussian", None, 1.0, 0.4),
    "known sigma": ("gaussian", None, 1.0, 0.4),
    "studentt": ("studentt", None, 1.0, 0.5),
    "logit": ("bernoulli", "logit", 0.0, 1.0),
    "probit": ("bernoulli", "probit", 0.0, 0.6),
    "cloglog": ("bernoulli", "cloglog", -0.4, 0.7),
    "binomial": ("binomial", "logit", 0.0, 0.35),
    "poisson": ("poisson", None, 1.3, 0.2),
    "negativebinomial": ("negativebinomial", None, 1.6, 0.3),
    "gamma": ("gamma", None, 1.0, 0.25),
}
GLMS = list(VARIANTS)
VARIANTS |= {
    "beta": ("beta", None, 0.0, 0.3),
    "betabinomial": ("betabinomial", None, 0.0, 0.45),
    "ordinal": ("ordinal", None, 0.3, 0.8),
    "categorical": ("categorical", None, 0.0, 1.0),
    "zero-inflated": ("zeroinflated_poisson", None, 1.3, 0.25),
    "hurdle": ("hurdle_lognormal", None, 1.0, 0.45),
    "censored weibull": ("weibull", None, 1.0, 0.2),
    "tobit": ("gaussian", None, 1.0, 0.5),
}
CONTINUOUS = ["gaussian", "known sigma", "studentt", "gamma"]
# Each misfit, the check that should lead, and the variants in which it makes sense.
MISFITS = {
    "bend": ("bend: x", list(VARIANTS)),
    "wave": ("bend: x", list(VARIANTS)),
    "interaction": ("interaction: x:z", list(VARIANTS)),
    "fan": ("spread: z", [*CONTINUOUS, "negativebinomial"]),
    "spread by level": ("spread: g", [*CONTINUOUS, "negativebinomial"]),
    "tails": ("tails", ["gaussian", "known sigma", "gamma"]),
    "skew": ("skew", ["gaussian", "known sigma", "studentt"]),
    "dispersion": ("dispersion", ["known sigma", "binomial", "poisson"]),
    "zeros": ("zeros", ["binomial", "poisson", "negativebinomial"]),
    "serial": ("serial", GLMS),
}


def table(variant="gaussian", misfit=None, seed=0, n=300, size=1.0, groups=30):
    """Columns x, z, g, t (trials), u0 to u11 (with no effect), id (of the groups) and y."""
    name, link, level, clear = VARIANTS[variant]
    rng, clear = np.random.default_rng([seed, *f"{variant} {misfit}".encode()]), clear * size
    x, z, *others = rng.normal(size=(14, n))
    data = pd.DataFrame({"x": x, "z": z, "g": rng.choice(list("abc"), n)})
    data = data.assign(t=rng.integers(5, 16, n), id=np.arange(n) * groups // n)
    data = data.assign(**{f"u{k}": values for k, values in enumerate(others)})
    eta = level + (0.5 * x - 0.3 * z + 0.3 * (data.g == "b")).to_numpy()
    wander = signal.lfilter([np.sqrt(1 - 0.8**2)], [1, -0.8], rng.normal(size=n + 50))[50:]
    eta = eta + clear * {
        "bend": x**2 - 1,
        "wave": 2 * np.sin(2.5 * x),
        "interaction": 1.4 * x * z,
        "serial": 2.8 * wander,
        "groups": 1.5 * rng.normal(size=groups)[data.id],
        "dispersion": 2.4 * rng.normal(size=n),
    }.get(misfit, 0)
    if misfit in ("slopes", "slopes by level"):
        level, slope = pd.factorize(data.g)[0], 2 * rng.normal(size=(groups, 3))
        varying = slope[data.id, 0] * x if misfit == "slopes" else slope[data.id, level]
        eta = eta + clear * (varying + rng.normal(size=groups)[data.id])
    sd = np.exp(
        size * {"fan": 0.4 * z, "spread by level": 0.8 * (data.g == "c").to_numpy()}.get(misfit, 0)
    )
    # Most of a count's variance is not set by alpha, so that has to change more.
    aux = {"sigma": sd, "nu": 5.0, "alpha": 4 / sd ** (4 if name == "negativebinomial" else 2)}
    values = simulated.TRUTH | aux | {ETA: eta, "trials": data.t.to_numpy()}
    y = simulated.likelihood(name, link).simulate(rng, values)
    if misfit == "tails":
        noise = rng.standard_t(3, n) / np.sqrt(3)
        y = np.exp(eta + 0.3 * noise) if name == "gamma" else eta + noise
    elif misfit == "skew":
        y = eta + (rng.standard_gamma(3, n) - 3) / np.sqrt(3)
    elif misfit == "zeros":
        y = y * (rng.random(n) > 0.25)
    if variant == "tobit":
        return data.assign(y=y.clip(0.5), c=np.where(y < 0.5, "left", "none"))
    if variant == "censored weibull":
        end = rng.exponential(6, n)
        return data.assign(y=np.minimum(y, end), c=y > end)
    return data.assign(y=y)


def labelled(data, seed=0, columns=20):
    """Shuffled, with columns of text, categories and integers that label nothing but chance."""
    rng, n = np.random.default_rng([seed, 1]), len(data)
    labels = {}
    for k, count in enumerate(np.geomspace(2, n / 2, columns).astype(int)):
        codes = pd.Series(rng.integers(count, size=n), data.index)
        labels[f"label{k}"] = (codes, "L" + codes.astype(str), codes.astype("category"))[k % 3]
    return data.assign(**labels).sample(frac=1, random_state=seed, ignore_index=True)


def model(variant, data, formula="y ~ x + z + g", **options):
    name, link, *_ = VARIANTS[variant]
    options |= {"sigma": 1.0} if variant == "known sigma" else {}
    options |= {"censored": "c"} if variant in ("tobit", "censored weibull") else {}
    return br.glm(formula, data, **simulated.options(name, link) | options)


def fit(model, **options):
    """The cheapest method; how well it did is not what these tests are about."""
    with warnings.catch_warnings():
        for kind in (br.ConvergenceWarning, br.ApproximationWarning):
            warnings.simplefilter("ignore", kind)
        if model._spec.hierarchical:
            return model.fit(**{"draws": 200, "chains": 1, "tune": 200} | options)
        method = "exact" if model._spec.family.normal and ";" not in model.formula else "laplace"
        return model.fit(method, **{"draws": 400, "chains": 1} | options)


def failed(checks):
    return list(checks.index[~checks.ok])
