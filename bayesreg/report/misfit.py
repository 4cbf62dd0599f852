"""Collect the failed checks of a fit, in words, with what to try."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.report import naming
from bayesreg.report.blocks import number, percent
from bayesreg.report.findings import Findings
from bayesreg.report.prose import with_code

# Of the statistics that the user asked for, all together.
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
    "censored": "share of censored rows",
    "dispersion": "ratio of variance to mean",
    "mean_lowest_fifth": "mean in the lowest-predicted fifth",
    "mean_middle_fifth": "mean in the middle fifth of predictions",
    "mean_highest_fifth": "mean in the highest-predicted fifth",
}


class Failure(NamedTuple):
    """One failed check of the "training" or "held-out" ``rows``, and what to try.

    A remedy that ``blames_rows`` doubts the held-out rows, and not the model.
    """

    rows: str
    label: str
    words: str
    remedy: str
    blames_rows: bool = False


def tables(findings: Findings) -> dict[str, pd.DataFrame]:
    """The tables of goodness-of-fit checks (``fit.checks``), keyed by "training" or "held-out"."""
    both = {"training": findings.training_misfit, "held-out": findings.test_misfit}
    return {rows: outcome.value for rows, outcome in both.items() if outcome}


def simulations(findings: Findings) -> dict[str, pd.DataFrame]:
    """The tables of posterior predictive checks (``fit.ppc``), by "training" or "held-out"."""
    both = {"training": findings.training_checks, "held-out": findings.test_checks}
    return {rows: outcome.value for rows, outcome in both.items() if outcome}


def _statistics(findings: Findings) -> int:
    """The number of predictive checks that the user asked for and that have a p-value."""
    asked = simulations(findings).values() if findings.asked else ()
    return sum(table["p_value"].count() for table in asked)


def count(findings: Findings) -> int:
    """The number of goodness-of-fit checks that the report's verdict rests on."""
    return sum(map(len, tables(findings).values())) + _statistics(findings)


def limit(findings: Findings) -> float:
    """The tail probability below which a posterior predictive check that the user chose fails.

    It is 0.05, with Bonferroni's correction for both tails of every such check.
    """
    return FALSE_ALARMS / (2 * max(_statistics(findings), 1))


def failed(findings: Findings, table: pd.DataFrame) -> np.ndarray:
    """A mask of the posterior predictive checks in ``table`` whose p-value is too near 0 or 1.

    None fails unless the user chose the statistics, and the fit has at least 400 draws.
    """
    p = table["p_value"].to_numpy()
    judged = findings.asked and naming.draws(findings.fit) >= LEAST_DRAWS
    return (np.minimum(p, 1 - p) < limit(findings)) & judged


def failures(findings: Findings) -> list[Failure]:
    """Every failed goodness-of-fit check, in words and with a remedy; likeliest cause first."""
    found = []
    for rows, table in tables(findings).items():
        start = "" if rows == "training" else "In the held-out rows: "
        attrs = table.attrs
        for label, check in zip(table.index, attrs["failed"], strict=False):
            words = start + attrs["findings"][label]
            remedy: str = with_code(attrs["remedies"][label], attrs["formulas"][label])
            found.append(Failure(rows, label, words, remedy, check["blames_rows"]))
    for rows, table in simulations(findings).items():
        for key, check in table[failed(findings, table)].iterrows():
            statistic = str(key)
            where = ""
            remedy = "Try another family or predictor."
            if isinstance(key, tuple):
                by = table.index.names[0]
                statistic = key[1]
                where = f" with {by} = {key[0]}"
                remedy = (
                    f"Let the model differ by {by}, with a term, an interaction or a group term."
                )
            words = (
                f"In the {rows} rows{where}, the {_WORDS.get(statistic, statistic)} is "
                f"{number(check['observed'])}; {percent(findings.prob)} of the simulations give "
                f"{number(check['lower'])} to {number(check['upper'])}."
            )
            found.append(Failure(rows, statistic, words, remedy))
    return found


def remedies(findings: Findings) -> list[str]:
    """Sentences of advice for the failed goodness-of-fit checks, without duplicates."""
    bad = failures(findings)
    if bad and findings.training_misfit and all(one.rows == "held-out" for one in bad):
        return [
            "Only the held-out rows misfit. Look for outliers among them, and check that they come "
            "from the same population.",
            *dict.fromkeys(one.remedy for one in bad if not one.blames_rows),
        ]
    # The held-out rows are fewer, so their advice would only be a rougher version of the same.
    said = {one.label for one in bad if one.rows == "training"}
    return list(dict.fromkeys(f.remedy for f in bad if f.rows == "training" or f.label not in said))


def gathered(findings: Findings, key: str) -> list[str]:
    """Collect the list ``attrs[key]`` from the training and held-out tables of ``fit.checks``.

    Duplicates are dropped. ``key`` is such as "clusters", the columns tested for clustering.
    """
    return list(dict.fromkeys(x for table in tables(findings).values() for x in table.attrs[key]))


def limits(findings: Findings) -> list[str]:
    """Sentences for the report on what the goodness-of-fit checks were unable to test."""
    lines = []
    for table in tables(findings).values():
        lines += table.attrs["untested"]
        lines += [table.attrs["remarks"][label] for label in table.attrs["blind"]]
    return list(dict.fromkeys(lines))


def slight(findings: Findings) -> list[str]:
    """The names of the checks whose misfit is beyond chance, but too small to matter."""
    return gathered(findings, "slight")
