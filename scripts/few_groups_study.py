"""Print how often the 90% interval of a small meta-analysis covers; see docs/priors.md.

The priors are the model's own defaults. Each posterior is computed on a grid of the studies' sd,
with the pooled effect and the studies' effects integrated out.
"""

import numpy as np
import pandas as pd
from scipy import special

import bayesreg as br

STUDIES, SDS, RUNS = (2, 3, 5, 8), (0, 1, 3, 30), 500


def _below_zero(y: np.ndarray, se: np.ndarray) -> float:
    """The posterior probability that the pooled effect is negative."""
    table = pd.DataFrame({"y": y, "se": se, "study": range(len(y))})
    intercept, scale, _ = br.linear("y ~ (1 | study)", table, sigma="se")._spec.blocks
    mean, sd = (intercept.arguments[name][0] for name in ("mu", "sigma"))
    rate = scale.arguments["lam"][0]
    tau = np.geomspace(1e-4, 30, 200) / rate
    weights = 1 / (se**2 + tau[:, None] ** 2)
    precision = weights.sum(axis=1) + sd**-2
    move = weights @ (y - mean) / precision
    squares = weights @ (y - mean) ** 2 - precision * move**2
    likelihood = (np.log(weights).sum(axis=1) - np.log(precision) - squares) / 2
    posterior = special.softmax(likelihood + np.log(tau) - rate * tau)
    return float(posterior @ special.ndtr(-(mean + move) * np.sqrt(precision)))


def _coverage(studies: int, sd: float) -> float:
    rng = np.random.default_rng([studies, sd])
    errors = rng.uniform(0.5, 1.5, (RUNS, studies))
    shares = np.array([_below_zero(rng.normal(0, np.hypot(se, sd)), se) for se in errors])
    return float(np.mean(np.abs(shares - 0.5) < 0.45))


if __name__ == "__main__":
    cells = [[f"{_coverage(studies, sd):.0%}" for sd in SDS] for studies in STUDIES]
    print(pd.DataFrame(cells, pd.Index(STUDIES, name="studies"), pd.Index(SDS, name="true sd")))
