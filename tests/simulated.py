"""Simulated tables that several test modules share."""

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

from bayesreg.model import families
from bayesreg.model.families.base import ETA

VARIANTS = [(name, link) for name, kind in families.REGISTRY.items() for link in kind.links]
GLMS = ("gaussian", "bernoulli", "binomial", "poisson", "negativebinomial", "gamma")
LEVELS = ("0", "1", "2", "3")
TRUTH = {"sigma": 0.8, "nu": 5.0, "alpha": 3.0, "phi": 8.0, "zero": 0.25}
TRUTH |= {"cut[0|1]": -0.6, "cut[1|2]": 0.3, "cut[2|3]": 1.0, "mu[2]": 0.2, "mu[3]": -0.3}
# One of each way in which a family is built. The rest differ from one of these only in a density,
# which the conformance suite covers.
TYPICAL = {
    *[(name, link) for name in ("gaussian", "bernoulli") for link in families.REGISTRY[name].links],
    *[("binomial", "logit"), ("studentt", "identity"), ("poisson", "log"), ("gamma", "log")],
    *[("negativebinomial", "log"), ("zeroinflated_poisson", "log")],
    *[("ordinal", "logit"), ("categorical", "logit")],
}


def tiered(*values, quick):
    return pytest.param(*values, marks=[] if quick else pytest.mark.slow)


EVERY_LINK = [tiered(*variant, quick=variant in TYPICAL) for variant in VARIANTS]
EVERY_FAMILY = [tiered(name, quick=name in dict(TYPICAL)) for name in families.REGISTRY]


def likelihood(family, link=None):
    found = families.get(family, link)
    return found.with_levels(LEVELS) if found.categorical else found


def table(family="gaussian", link=None, n=150, seed=0):
    """Columns x, z, g, o (an offset), w (weights), t (trials) and a response y of the family."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(2, 1.5, n),
            "z": rng.normal(size=n),
            "g": np.array(list("abcdef"))[np.arange(n) % 6],
            "o": rng.normal(0, 0.2, n),
            "w": rng.integers(1, 4, n),
            "t": rng.integers(1, 9, n),
        }
    )
    eta = (-0.3 + 0.3 * data.x - 0.4 * data.z + data.o).to_numpy()
    values = {ETA: eta, "trials": data.t.to_numpy(), **TRUTH}
    return data.assign(y=likelihood(family, link).simulate(rng, values))


def options(family, link=None):
    trials = {"trials": "t"} if families.get(family).requires else {}
    return {"family": family, "link": link} | trials


def censor(data, discrete, seed=0):
    """Hide y as a study would, by limits that do not depend on it: columns c and up say how."""
    rng, y = np.random.default_rng(seed), data.y.to_numpy(float)
    # Visits fall at some of the table's quantiles, and y is known to lie between two of them.
    visits = np.unique(np.quantile(y, [0.2, 0.4, 0.6, 0.8], method="lower"))
    visits = visits if discrete else visits[visits != 0]  # An interval from 0 would hold a zero.
    return censor_at(data, visits, discrete, rng.random(len(y)) < 0.5)


def censor_at(data, visits, discrete, hidden):
    y = data.y.to_numpy(float)
    k = np.searchsorted(visits, y)
    kind = np.where(k == 0, "left", np.where(k == len(visits), "right", "interval"))
    lower = np.where(k == 0, visits[0], visits[k - 1] + discrete)
    upper = np.where(hidden & (kind == "interval"), visits[k % len(visits)], np.nan)
    return data.assign(y=np.where(hidden, lower, y), c=np.where(hidden, kind, "none"), up=upper)


def design(model, new=None):
    return model._spec.rows_of(new, response=False).x


def sparse(n, seed, width=100):
    """Five of the columns matter, and the columns' scales differ widely."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, width))
    y = x[:, :5] @ [2, -1.5, 1, -1, 0.7] + rng.normal(size=n)
    return x * np.logspace(-2, 2, width), y


def grid_posterior(log_density, *axes):
    """Log integral, means and sds of a density on a regular grid."""
    mesh = np.meshgrid(*axes, indexing="ij")
    values = log_density(*mesh)
    weights = special.softmax(values)
    means = np.array([(weights * m).sum() for m in mesh])
    sds = np.sqrt([(weights * (m - c) ** 2).sum() for m, c in zip(mesh, means, strict=True)])
    cell = np.prod([axis[1] - axis[0] for axis in axes])
    return special.logsumexp(values) + np.log(cell), means, sds


def assert_same_posterior(fit, other):
    """Means and the ends of intervals agree within Monte Carlo error, however many there are."""
    ours, theirs = (each.to_arviz()["posterior"].dataset for each in (fit, other))
    limit = stats.norm.isf(1e-4 / (6 * len(fit.summary())))
    for method, prob in (("mean", None), ("quantile", 0.05), ("quantile", 0.95)):
        for name in ours.data_vars:
            pair = [np.moveaxis(each[name].values, (0, 1), (-2, -1)) for each in (ours, theirs)]
            a, b = (np.quantile(x, prob, (-2, -1)) if prob else x.mean((-2, -1)) for x in pair)
            errors = (array_stats.mcse(x, method=method, prob=prob) for x in pair)
            assert (np.abs(a - b) < limit * np.hypot(*errors)).all(), (name, prob, a, b)


def assert_moments(fit, means, sds, names=None):
    """Means within 4 Monte Carlo errors; sds within 4 of theirs, allowing for heavy tails."""
    summary, draws = fit.summary(), fit.draws()
    names = names or list(summary.index)
    summary, draws = summary.loc[names], draws[names]
    assert (np.abs(summary["mean"] - means) < 4 * summary["mcse_mean"]).all(), summary
    relative = np.sqrt((draws.kurt() + 2) / (4 * summary[["ess_bulk", "ess_tail"]].min(axis=1)))
    assert (np.abs(summary["sd"] / sds - 1) < 5 * relative).all(), summary
