"""A finite population, and informative samples from it in strata and two stages."""

import numpy as np
import pandas as pd
from scipy import special

FORMULA = "y ~ x + z"
_PEOPLE, _STRATA, _TAKEN = 60, 2, 12


def population(family, clusters=4000, seed=0):
    """z belongs to a cluster, and each cluster has its own level and slope."""
    rng = np.random.default_rng(seed)
    cluster = np.arange(clusters).repeat(_PEOPLE)
    z, level, tilt = rng.normal(size=(3, clusters))[:, cluster]
    x, stratum = rng.normal(size=len(cluster)), cluster % _STRATA
    eta = 0.4 * stratum - 0.2 + (0.5 + 0.25 * tilt) * x - 0.3 * z + 0.6 * level
    y = {
        "gaussian": lambda: rng.normal(eta),
        "bernoulli": lambda: 1.0 * (rng.random(len(eta)) < special.expit(eta)),
        "poisson": lambda: 1.0 * rng.poisson(np.exp(eta)),
    }[family]()
    # Clusters with a high level are likelier to be drawn, and within them people with a high y.
    chances = {"size": 0.5 + special.expit(2 * level), "chance": 1 + (y > y.mean())}
    return pd.DataFrame({"y": y, "x": x, "z": z, "cluster": cluster, "stratum": stratum, **chances})


def sample(people, clusters, seed):
    """Both stages draw with replacement, by unequal chances; the second stratum is oversampled."""
    rng, parts = np.random.default_rng(seed), []
    size, chance = people["size"].to_numpy()[::_PEOPLE], people.chance.to_numpy(float)
    for stratum, count in enumerate((round(0.4 * clusters), clusters - round(0.4 * clusters))):
        own = np.arange(stratum, len(size), _STRATA)
        first = size[own] / size[own].sum()
        for k in rng.choice(len(own), count, p=first):
            rows = own[k] * _PEOPLE + np.arange(_PEOPLE)
            second = chance[rows] / chance[rows].sum()
            at = rng.choice(_PEOPLE, _TAKEN, p=second)
            weights = 1 / (count * first[k] * _TAKEN * second[at])
            parts.append(np.c_[rows[at], weights, np.full(_TAKEN, len(parts))])
    rows, weights, drawn = np.vstack(parts).T
    return people.iloc[rows.astype(int)].assign(w=weights, cluster=drawn).reset_index(drop=True)
