"""Decide which predictive checks have failed, and say what each failure means."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.report import naming
from bayesreg.report.blocks import number, percent
from bayesreg.report.findings import FIFTHS, Findings

FALSE_ALARMS = 0.05
# With fewer, a right model too often has no simulation beyond the observed value.
LEAST_DRAWS = 400

_WORDS = {
    "sd": "standard deviation",
    "min": "smallest value",
    "max": "largest value",
    "q05": "5th percentile",
    "q95": "95th percentile",
    "iqr": "interquartile range",
    "zeros": "share of zeros",
    "dispersion": "ratio of variance to mean",
    "mean_lowest_fifth": "mean in the lowest-predicted fifth",
    "mean_middle_fifth": "mean in the middle fifth of predictions",
    "mean_highest_fifth": "mean in the highest-predicted fifth",
}
_CENTRE = ("mean", "median")
_SHAPE = "Let the predictors bend or interact, as with bs(x, df=4) or x:z, or add a missing one."
_SPREAD = {
    "gaussian": "Try family='studentt' for outliers, or for a skewed positive response its log "
    "or family='gamma'.",
    "studentt": "For a skewed positive response, try its log or family='gamma'.",
    "poisson": "If the counts vary more than the model allows, try family='negativebinomial'.",
    "negativebinomial": "Add a group term or a missing predictor; excess zeros may need a model "
    "of their own.",
    "binomial": "If the counts vary more than the model allows, add a group term.",
    "gamma": "Try a linear or Student-t model of the log of the response.",
}


class Failure(NamedTuple):
    """One failed check: its ``rows`` are "training" or "held-out"."""

    rows: str
    statistic: str
    words: str


def tables(found: Findings) -> dict[str, pd.DataFrame]:
    """The checks that could be made, by the rows that they used."""
    both = {"training": found.training_checks, "held-out": found.test_checks}
    return {rows: outcome.value for rows, outcome in both.items() if outcome}


def count(found: Findings) -> int:
    """The number of checks that have a result."""
    return int(sum(table["p_value"].notna().sum() for table in tables(found).values()))


def limit(found: Findings) -> float:
    """The tail probability below which a check fails: Bonferroni's, over both tails."""
    return FALSE_ALARMS / (2 * max(count(found), 1))


def failed(found: Findings, table: pd.DataFrame) -> np.ndarray:
    """Which rows of one of the `tables` fail."""
    p = table["p_value"].to_numpy()
    return (np.minimum(p, 1 - p) < limit(found)) & (naming.draws(found.fit) >= LEAST_DRAWS)


def _describe(rows: str, key: Any, check: pd.Series, by: Any, prob: float) -> Failure:
    statistic, where = (key[1], f" with {by} = {key[0]}") if isinstance(key, tuple) else (key, "")
    words = (
        f"In the {rows} rows{where}, the {_WORDS.get(statistic, statistic)} is "
        f"{number(check['observed'])}; {percent(prob)} of the simulations give "
        f"{number(check['lower'])} to {number(check['upper'])}."
    )
    return Failure(rows, statistic, words)


def failures(found: Findings) -> list[Failure]:
    """Every failed check, in words."""
    return [
        _describe(rows, key, check, table.index.names[0], found.prob)
        for rows, table in tables(found).items()
        for key, check in table[failed(found, table)].iterrows()
    ]


def remedies(found: Findings) -> list[str]:
    """What to try, given which checks failed."""
    bad, advice = failures(found), []
    if bad and found.training_checks and all(one.rows == "held-out" for one in bad):
        return [
            "Only the held-out rows misfit. Look for outliers among them, check that they come "
            "from the same population, and otherwise simplify the model or tighten its priors."
        ]
    # A bend also distorts the spread, so its remedy comes first.
    for one in sorted(bad, key=lambda one: one.statistic not in FIFTHS):
        if one.statistic in _CENTRE:
            advice.append("Check for a prior that is too tight, or a missing intercept or term.")
        elif one.statistic in FIFTHS:
            advice.append(_SHAPE)
        else:
            advice.append(_SPREAD.get(found.fit.model.family, _SHAPE))
    return list(dict.fromkeys(advice))
