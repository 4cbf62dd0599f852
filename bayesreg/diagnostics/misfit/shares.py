"""Checks of the chance of one outcome, such as a zero or a category, as a logistic regression."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.diagnostics.misfit import directions, mean
from bayesreg.diagnostics.misfit.directions import Trial
from bayesreg.diagnostics.misfit.finding import (
    FEWEST_SPARE,
    OF_MEAN,
    Finding,
    worst_of_each,
)
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.inference.posterior import Posterior
from bayesreg.posterior.penalised_fit import PenalisedFit

_MOST_LEVELS, _MOST_VARIABLES = 60, 200


def _event_models(posterior: Posterior, rows: Rows) -> Iterator[PenalisedFit]:
    """The logistic regression of each outcome, such as a zero or a level, if the rows suffice."""
    for parameter in PenalisedFit.events(posterior, rows):
        if (model := PenalisedFit.of_event(posterior, rows, parameter)).spare >= FEWEST_SPARE:
            yield model.maximised()


def _test_along(model: PenalisedFit, x: Variable) -> tuple[Trial, bool] | None:
    """Test whether the log odds miss an effect of ``x``; and say if a straight line would do."""
    if x.levels is not None:
        trial = directions.trial(model, x.columns) if x.distinct <= _MOST_LEVELS else None
        return trial and (trial, True)
    bend = mean.Suspect((x,)).test(model, None)
    if not (line := directions.trial(model, x.columns)):
        return bend and (bend, False)
    straight = not bend or bend.gain < line.gain + 4
    p_value = min(2 * line.p_value, 2 * bend.p_value if bend else 1.0, 1.0)
    return (line if straight or not bend else bend)._replace(p_value=p_value), straight


def zeros(
    posterior: Posterior, rows: Rows, predictors: list[Variable]
) -> tuple[list[Finding], dict[Variable, bool]]:
    """Test whether the share of zeros follows each column.

    Also gives the columns that its formula lacks, and whether a straight line in each would do.
    """
    model, lacking = next(_event_models(posterior, rows), None), dict[Variable, bool]()
    if model is None or not np.ptp(model.rows.response):
        return [], lacking
    wanted = [x for x in predictors[-_MOST_VARIABLES:] if x.role != "group"]
    done, among = list[Finding](), 0
    while True:
        tests = {x: test for x in wanted if x not in lacking and (test := _test_along(model, x))}
        among, rest = among or len(tests), {}
        for x, (trial, _) in tests.items():
            missed = model.response.describe_misfit(trial.size, trial.on_link)
            words = f"The model misses how the share of zeros varies with {x.name}: {missed}."
            rest[x] = Finding(
                "zeros", x.name, trial.size, trial.p_value, trial.large, words, among=among
            )
        failed = [x for x, finding in rest.items() if finding.failed]
        if not failed:
            return [*done, *rest.values()], lacking
        worst = max(failed, key=lambda x: tests[x][0].gain)
        lacking[worst], done = tests[worst][1], [*done, rest[worst]]
        curve = (
            worst.columns if lacking[worst] else np.hstack([worst.columns, worst.polynomials(4)])
        )
        model = model.extended(curve)


def blame(zeros: list[Finding], counts: list[Finding]) -> tuple[list[Finding], list[Finding]]:
    """Decide between misplaced zeros and a wrong mean, which mimic each other: the clearer leads.

    Gives both lists of findings, with those of the loser marked as following from it.
    """

    def after(findings: list[Finding], cause: Finding) -> list[Finding]:
        """The findings, put down to ``cause``, except those that it cannot explain."""
        own = ("bias", "serial")
        return [
            f if f.kind in own else replace(f, follows=f.follows or cause.label) for f in findings
        ]

    means = (f for f in counts if f.kind in OF_MEAN)
    lead = min((f for f in (*zeros, *means) if f.failed), key=lambda f: f.p_value)
    return (zeros, after(counts, lead)) if lead.kind == "zeros" else (after(zeros, lead), counts)


def categories(
    posterior: Posterior, rows: Rows, predictors: list[Variable]
) -> tuple[list[Finding], list[mean.Correction], str]:
    """Search each level's log odds for curves and interactions.

    Gives each check's worst finding, the corrections of the shared formula, and a note of any
    limits.
    """
    searches, note = [], ""
    for model in _event_models(posterior, rows):
        suspects, note = mean.suspects(model, predictors)
        searches.append(mean.search(model, [s for s in suspects if not s.vague]))
    every = [finding for search in searches for finding in search.findings]
    tries = Counter(finding.key for finding in every)
    worst = [replace(f, p_value=min(f.p_value * tries[f.key], 1.0)) for f in worst_of_each(every)]
    failed = {finding.key for finding in worst if finding.failed}
    found = sorted((m for s in searches for m in s.corrections), key=lambda m: m.columns.shape[1])
    widest = {
        correction.suspect.key: correction
        for correction in found
        if correction.suspect.key in failed
    }
    return worst, list(widest.values()), note
