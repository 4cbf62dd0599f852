"""Measure how often `Fit.checks` finds ignored dependence, and how often it objects without any.

    python scripts/dependence_study.py TABLES

It prints the figures on dependence of docs/checks.md. Every table is shuffled, and has 20
columns of labels that mean nothing.
"""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import misfits

GROUPED = "y ~ x + z + g + (1 | id)"


def plain(
    variant: str, misfit: str | None = None, formula: str = "y ~ x + z + g", **sizes: float
) -> Callable[[int], br.Model]:
    """A maker of models, from a seed."""

    def model(seed: int) -> br.Model:
        data = misfits.labelled(misfits.table(variant, misfit, seed, **sizes), seed)
        return misfits.model(variant, data, formula)

    return model


def counted(seed: int) -> br.Model:
    """The counts of each outcome, in the order of value_counts()."""
    data = misfits.table("logit", seed=seed, n=3000)
    data = data.assign(high=data.x > 0, half=data.id % 2)[["high", "g", "id", "half", "y"]]
    counts = data.value_counts().reset_index()
    return br.logistic("y ~ high * g", counts, weights="count")


def surveyed(seed: int) -> br.Model:
    """Clusters with effects of their own, which the design names."""
    data = misfits.labelled(misfits.table("gaussian", "groups", seed, n=900, groups=60), seed)
    data = data.assign(w=np.exp(data.u1 / 3), district=data.id // 3)
    return br.linear("y ~ x + z + g", data, survey_weights="w", clusters="id")


def omitted(seed: int) -> br.Model:
    """Independent rows, with whole-numbered predictors that the model leaves out."""
    data = misfits.labelled(misfits.table(seed=seed), seed)
    age, rating = (40 + 10 * data.u1).round(), (3 + data.u2).round().clip(0, 6)
    y = data.y + 0.05 * age + 0.4 * rating
    return br.linear("y ~ x + z + g", data.assign(age=age, rating=rating, y=y, grade=pd.qcut(y, 6)))


RIGHT: dict[str, Callable[[int], br.Model]] = {
    "Gaussian": plain("gaussian"),
    "Logistic": plain("logit"),
    "Binomial": plain("binomial"),
    "Negative binomial": plain("negativebinomial"),
    "Ordinal": plain("ordinal"),
    "Categorical": plain("categorical"),
    "Hurdle": plain("hurdle"),
    "Censored Weibull": plain("censored weibull"),
    "Frequency weights": counted,
    "Survey with clusters": surveyed,
    "Predictors left out": omitted,
    "Smooth": plain("gaussian", "wave", "y ~ s(x, k=20) + z + g"),
    "Gaussian with groups": plain("gaussian", "groups", GROUPED),
    "Logistic with groups": plain("logit", "groups", GROUPED, groups=75),
}
WRONG: dict[str, tuple[str, Callable[[int], br.Model]]] = {
    "5 clusters": ("clusters: id", plain("gaussian", "groups", groups=5)),
    "30 clusters": ("clusters: id", plain("gaussian", "groups")),
    "1,000 pairs": ("clusters: id", plain("gaussian", "groups", n=2000, groups=1000)),
    "30 clusters, logistic": ("clusters: id", plain("logit", "groups")),
    "30 clusters, censored": ("clusters: id", plain("censored weibull", "groups", size=1.5)),
    "A slope in 5 groups": ("interaction: x:id", plain("gaussian", "slopes", GROUPED, groups=5)),
    "A slope in 1,000 groups": (
        "interaction: x:id",
        plain("gaussian", "slopes", GROUPED, n=4000, groups=1000, size=0.5),
    ),
    "A factor in 30 groups": ("interaction: g:id", plain("gaussian", "slopes by level", GROUPED)),
    "A slope in 30 groups, logistic": ("interaction: x:id", plain("logit", "slopes", GROUPED)),
}


def failures(make: Callable[[int], br.Model], tables: int) -> list[list[str]]:
    """The checks that fail on each table."""
    return [misfits.failed(misfits.fit(make(seed)).checks()) for seed in range(tables)]


def main(tables: int) -> None:
    """Run the study; a misfit is planted in a quarter as many tables."""
    warnings.simplefilter("ignore", br.BayesRegWarning)
    print("| Right model | Any check objects | Which |\n| --- | --- | --- |")
    for name, make in RIGHT.items():
        found = [failed[0] for failed in failures(make, tables) if failed]
        print(f"| {name} | {len(found)}/{tables} | {', '.join(found)} |", flush=True)
    print("\n| Ignored | Named | Other checks that fail |\n| --- | --- | --- |")
    for name, (label, make) in WRONG.items():
        each = failures(make, tables // 4)
        others = [other for failed in each for other in failed if other != label]
        named = sum(label in failed for failed in each)
        print(f"| {name} | {named}/{len(each)} | {', '.join(others)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
