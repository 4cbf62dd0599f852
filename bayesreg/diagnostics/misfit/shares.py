"""Checks of the chance of one outcome, such as a zero or a category, as a logistic regression."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from bayesreg.diagnostics.misfit import directions, mean
from bayesreg.diagnostics.misfit.bases import Addition
from bayesreg.diagnostics.misfit.directions import Trial
from bayesreg.diagnostics.misfit.finding import (
    FALSE_ALARMS,
    FEWEST_SPARE,
    OF_MEAN,
    Finding,
    following,
    worst_of_each,
)
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.posterior.penalised_fit import PenalisedFit

_MOST_LEVELS = 60
_MOST_VARIABLES = 200


def _test_along(model: PenalisedFit, x: Variable) -> tuple[Trial, bool] | None:
    """Test whether the log odds miss an effect of ``x``; and say if a straight line would do."""
    if x.levels:
        trial = directions.trial(model, x.columns) if x.distinct <= _MOST_LEVELS else None
        return trial and (trial, True)
    bend = mean.Suspect((x,)).test(model, None)
    if not (line := directions.trial(model, x.columns)):
        return bend and (bend, False)
    straight = not bend or bend.gain < line.gain + 4
    p_value = min(2 * line.p_value, 2 * bend.p_value if bend else 1.0, 1.0)
    return (line if straight or not bend else bend)._replace(p_value=p_value), straight


def zeros(
    model: PenalisedFit, predictors: list[Variable]
) -> tuple[list[Finding], dict[Variable, bool]]:
    """Test whether the share of zeros follows each column, given its logistic ``model``.

    Also gives the columns that its formula lacks, and whether a straight line in each would do.
    """
    model = model.maximised()
    lacking = dict[Variable, bool]()
    wanted = [x for x in predictors[-_MOST_VARIABLES:] if x.role != "group"]
    done = list[Finding]()
    among = 0
    while True:
        tests = {x: test for x in wanted if x not in lacking and (test := _test_along(model, x))}
        among = among or len(tests)
        rest = {}
        for x, (trial, _) in tests.items():
            words = f"The model misses how the share of zeros varies with {x.name}: {trial.words}."
            rest[x] = Finding("zeros", x.name, trial.size, trial.p_value, trial.large, words, among)
        failed = [x for x, finding in rest.items() if finding.failed]
        if not failed:
            return [*done, *rest.values()], lacking
        worst = max(failed, key=lambda x: tests[x][0].gain)
        lacking[worst] = tests[worst][1]
        done = [*done, rest[worst]]
        curve = [] if lacking[worst] else [worst.polynomials(4)]
        model = model.extended(worst.columns, *curve)


def blame(zeros: list[Finding], counts: list[Finding]) -> tuple[list[Finding], list[Finding]]:
    """Decide whether the model of the zeros or that of the counts' mean causes the misfit.

    Each mimics the other, so the failed check with the least p-value is blamed. Returns both lists
    of check results, with those of the other side marked as its side effects.
    """
    means = (f for f in counts if f.kind in OF_MEAN)
    lead = min((f for f in (*zeros, *means) if f.failed), key=lambda f: f.p_value)
    if lead.kind == "zeros":
        return zeros, following(counts, [lead], FALSE_ALARMS.keys() - {"bias", "serial"})
    return following(zeros, [lead]), counts


def categories(
    levels: list[PenalisedFit], predictors: list[Variable]
) -> tuple[list[Finding], mean.Corrections, str]:
    """Search the logistic model of each of the ``levels`` for curves and interactions.

    Gives each check's worst finding, the corrections of the shared formula, and a note of any
    limits.
    """
    every: list[Finding] = []
    found = list[tuple[mean.Suspect, Addition]]()
    note = ""
    for model in (level.maximised() for level in levels if level.spare >= FEWEST_SPARE):
        suspects, note = mean.suspects(model, predictors)
        findings, corrections = mean.search(model, [s for s in suspects if not s.vague])
        every += findings
        found += corrections.items()
    tries = Counter(finding.key for finding in every)
    worst = [replace(f, p_value=min(f.p_value * tries[f.key], 1.0)) for f in worst_of_each(every)]
    failed = {finding.key for finding in worst if finding.failed}
    found.sort(key=lambda pair: pair[1].columns.shape[1])  # Of each suspect, the widest is kept.
    return worst, {suspect: added for suspect, added in found if suspect.key in failed}, note
