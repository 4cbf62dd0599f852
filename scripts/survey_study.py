"""How often a survey fit's 90% intervals hold the population's values.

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
SUBGROUP_CLUSTERS = 6


def true_values(people: pd.DataFrame, family: str) -> pd.Series:
    """The subgroup is picked at random, so it is like everyone else."""
    census = smf.glm(surveys.FORMULA, people, family=FAMILIES[family]()).fit()
    slopes = census.family.link.inverse_deriv(census.predict(which="linear")) * census.params.x
    averages = dict.fromkeys(["average", "subgroup's average"], people.y.mean())
    return pd.Series({**census.params, "subgroup": 0.0, **averages, "effect of x": slopes.mean()})


def answers(data: pd.DataFrame, family: str, design: dict[str, str]) -> pd.DataFrame:
    """Draws of everything in `true_values`."""
    with warnings.catch_warnings(action="ignore"):
        model = br.glm(f"{surveys.FORMULA} + subgroup", data, family=family, **design)
        fit = model.fit(chains=1)
        draws = fit.draws()
        draws["average"] = fit.average_draws().to_numpy()
        draws["subgroup's average"] = fit.average_draws(by="subgroup")[1].to_numpy()
        draws["effect of x"] = fit.effect_draws("x").to_numpy()
    return draws


def coverage(family: str, clusters: int, samples: int) -> pd.Series:
    """Percentages for each value, and for all of them without the design."""
    people = surveys.population(family)
    truth, rows = true_values(people, family), []

    def held(draws: pd.DataFrame) -> pd.Series:
        return truth.between(*draws[truth.index].quantile([0.05, 0.95]).to_numpy())

    for seed in range(samples):
        data = surveys.sample(people, clusters, seed)
        picked = np.random.default_rng([seed, 1]).choice(clusters, SUBGROUP_CLUSTERS, replace=False)
        data["subgroup"] = data.cluster.isin(picked).astype(int)
        ignored = held(answers(data, family, {})).mean() if seed < samples // 10 else np.nan
        rows.append({**held(answers(data, family, DESIGN)), "ignoring the design": ignored})
    return 100 * pd.DataFrame(rows).mean()


if __name__ == "__main__":
    samples, *sizes = map(int, sys.argv[1:] or ["600"])
    for family in FAMILIES:
        for clusters in sizes or (15, 30, 60):
            print(
                family, clusters, coverage(family, clusters, samples).round(1).to_dict(), flush=True
            )
