"""How often a survey fit's 90% intervals hold the population's coefficients.

python scripts/survey_study.py [samples] [clusters ...]
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import bayesreg as br

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import surveys

FAMILIES = {
    "gaussian": sm.families.Gaussian,
    "bernoulli": sm.families.Binomial,
    "poisson": sm.families.Poisson,
}
DESIGN = {"survey_weights": "w", "clusters": "cluster", "strata": "stratum"}


def coverage(family: str, clusters: int, samples: int) -> pd.Series:
    """Percentages for each coefficient, and for all of them without the design."""
    people = surveys.population(family)
    truth = smf.glm(surveys.FORMULA, people, family=FAMILIES[family]()).fit().params
    rows = []
    for seed in range(samples):
        data, held = surveys.sample(people, clusters, seed), []
        for design in (DESIGN, {})[: 1 + (seed < 100)]:
            with warnings.catch_warnings(action="ignore"):
                fit = br.glm(surveys.FORMULA, data, family=family, **design).fit(seed=seed)
            ends = fit.draws()[truth.index].quantile([0.05, 0.95])
            held.append((truth.between(*ends.to_numpy()), not fit.diagnostics().ok))
        ignored = held[1][0].mean() if held[1:] else np.nan
        rows.append({**held[0][0], "warned": held[0][1], "ignoring the design": ignored})
    return 100 * pd.DataFrame(rows).mean()


if __name__ == "__main__":
    samples, *sizes = map(int, sys.argv[1:] or ["600"])
    for family in FAMILIES:
        for clusters in sizes or (15, 30, 60):
            print(
                family, clusters, coverage(family, clusters, samples).round(1).to_dict(), flush=True
            )
