"""Print the table by which the default prior of ``alpha`` was chosen; see docs/priors.md.

Each posterior of (log mean, log alpha) is computed on a grid, with SciPy's densities.
"""

import itertools

import numpy as np
import pandas as pd
from scipy import special, stats

PRIORS = {
    "Exponential(1)": stats.expon(),
    "Gamma(0.01, 0.01)": stats.gamma(0.01, scale=100),
    "InverseGamma(0.4, 0.3)": stats.invgamma(0.4, scale=0.3),
    "LogNormal(2, 2)": stats.lognorm(2, scale=np.exp(2)),
    "LogNormal(2, 3)": stats.lognorm(3, scale=np.exp(2)),
    "LogNormal(2, 4)": stats.lognorm(4, scale=np.exp(2)),
}
SHAPES, ROWS, RUNS = (0.1, 1, 10, 100, 1000, 10_000), (20, 100, 500), 200
# The gamma family, and counts with a small and a large mean.
MEANS = {"gamma": 1.0, "small counts": 5.0, "large counts": 1e5}
LOG_ALPHA = np.linspace(-7, 20, 676)


def _log_likelihood(kind: str, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    alpha, n = np.exp(LOG_ALPHA), len(y)
    if kind == "gamma":
        pull = np.log(y).sum() - n * eta - y.sum() * np.exp(-eta)
        return alpha * pull + n * (alpha * LOG_ALPHA - special.gammaln(alpha))
    values, counts = np.unique(y[:, None], return_counts=True)
    ways = -special.betaln(values[:, None] + 1, alpha) - np.log(values[:, None] + alpha)
    odds = eta - LOG_ALPHA
    return counts @ ways + y.sum() * special.log_expit(odds) + n * alpha * special.log_expit(-odds)


def _one(kind: str, shape: float, n: int, rng: np.random.Generator) -> list[dict[str, object]]:
    mean = MEANS[kind]
    y = rng.gamma(shape, mean / shape, n)
    y = y if kind == "gamma" else rng.poisson(y)
    se = np.sqrt((1 / shape + (kind != "gamma") / mean) / n)
    centre = np.log(max(y.mean(), 0.5 / n * (kind != "gamma")))
    eta = centre + se * np.sinh(np.linspace(-5, 5, 81))[:, None]
    joint = _log_likelihood(kind, y, eta) + stats.norm(centre, 2.5).logpdf(eta) + LOG_ALPHA
    joint += np.log(np.gradient(eta, axis=0))
    found = []
    for name, prior in PRIORS.items():
        mass = special.softmax(joint + prior.logpdf(np.exp(LOG_ALPHA)))
        level = mass.sum(axis=1)
        sd = np.sqrt(level @ (eta[:, 0] - level @ eta[:, 0]) ** 2)
        rank = np.interp(np.log(shape), LOG_ALPHA + 0.02, mass.sum(axis=0).cumsum())
        cell = {"prior": name, "kind": kind, "shape": shape, "rows": n}
        found.append(cell | {"sd": sd / se, "covered": 0.05 < rank < 0.95})
    return found


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    cases = itertools.product(MEANS, SHAPES, ROWS, range(RUNS))
    runs = pd.DataFrame([row for *case, _ in cases for row in _one(*case, rng)])
    cells = runs.groupby(["prior", "kind", "shape", "rows"]).agg(
        {"sd": "median", "covered": "mean"}
    )
    print(cells.groupby(["kind", "prior"]).agg(["min", "max"]).round(2).to_string())
