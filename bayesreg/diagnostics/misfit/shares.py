"""Checks of the chance of one outcome, such as a zero or a category, as a logistic regression."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.diagnostics.misfit import directions, mean
from bayesreg.diagnostics.misfit.directions import Trial
from bayesreg.diagnostics.misfit.finding import FEWEST_SPARE, Finding
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.inference.posterior import Posterior
from bayesreg.posterior.penalised_fit import PenalisedFit

_MOST_LEVELS, _MOST_VARIABLES = 60, 200


def _views(posterior: Posterior, rows: Rows) -> Iterator[PenalisedFit]:
    for parameter in PenalisedFit.events(posterior, rows):
        if (model := PenalisedFit.of_event(posterior, rows, parameter)).spare >= FEWEST_SPARE:
            yield model.maximised()


def _along(model: PenalisedFit, x: Variable) -> tuple[Trial, bool] | None:
    """The test, and whether a straight line or a factor's levels are all that is missing."""
    if x.levels is not None:
        trial = directions.trial(model, x.columns) if x.distinct <= _MOST_LEVELS else None
        return trial and (trial, True)
    bend = mean.Candidate((x,)).test(model, None)
    if not (line := directions.trial(model, x.columns)):
        return bend and (bend, False)
    straight = not bend or bend.gain < line.gain + 4
    p_value = min(2 * line.p_value, 2 * bend.p_value if bend else 1.0, 1.0)
    return (line if straight or not bend else bend)._replace(p_value=p_value), straight


def zeros(
    posterior: Posterior, rows: Rows, predictors: list[Variable]
) -> tuple[list[Finding], dict[Variable, bool]]:
    """Whether the share of zeros follows each column; and the columns that its formula lacks."""
    model, lacking = next(_views(posterior, rows), None), dict[Variable, bool]()
    if model is None or not np.ptp(model.rows.response):
        return [], lacking
    wanted = [x for x in predictors[-_MOST_VARIABLES:] if x.role != "group"]
    done, among = list[Finding](), 0
    while True:
        tests = {x: test for x in wanted if x not in lacking and (test := _along(model, x))}
        among, rest = among or len(tests), {}
        for x, (trial, _) in tests.items():
            missed = mean.missed_by(trial, model.family)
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
    """Misplaced zeros distort the counts, and a wrong mean the zeros. The clearer misfit leads."""

    def after(findings: list[Finding], cause: Finding) -> list[Finding]:
        own = ("bias", "serial")
        return [
            f if f.kind in own else replace(f, follows=f.follows or cause.label) for f in findings
        ]

    means = (f for f in counts if f.kind in ("bend", "interaction"))
    lead = min((f for f in (*zeros, *means) if f.failed), key=lambda f: f.p_value)
    return (zeros, after(counts, lead)) if lead.kind == "zeros" else (after(zeros, lead), counts)


def categories(
    posterior: Posterior, rows: Rows, predictors: list[Variable]
) -> tuple[list[Finding], list[mean.Correction], str]:
    """Bends and interactions in any level's predictor, with the mends of the shared formula."""
    searches, note = [], ""
    for model in _views(posterior, rows):
        suspects, note = mean.suspects(model, predictors)
        searches.append(mean.search(model, [s for s in suspects if not s.vague]))
    worst: dict[str, Finding] = {}
    every = [finding for search in searches for finding in search.findings]
    tries = Counter(finding.label for finding in every)
    for finding in sorted(every, key=lambda finding: (not finding.failed, finding.p_value)):
        corrected = min(finding.p_value * tries[finding.label], 1.0)
        worst.setdefault(finding.label, replace(finding, p_value=corrected))
    mends = {}
    for mend in sorted((m for s in searches for m in s.mends), key=lambda m: m.columns.shape[1]):
        label = f"{mend.suspect.kind}: {mend.suspect.about}"
        if label in worst and worst[label].failed:
            mends[label] = mend
    return list(worst.values()), list(mends.values()), note
