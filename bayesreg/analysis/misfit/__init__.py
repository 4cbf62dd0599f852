"""Checks of a model's assumptions, as one table. Each kind of check has its own module."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis.misfit import bias, mean, sample, variables
from bayesreg.analysis.misfit.battery import Battery
from bayesreg.analysis.misfit.finding import FALSE_ALARMS, FEWEST_SPARE, Finding
from bayesreg.analysis.misfit.remedies import Adviser
from bayesreg.analysis.working import Working
from bayesreg.base.threads import single_threaded
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior

_MOST_INTERACTIONS = 15


def _remark(finding: Finding) -> str:
    """Why a check passes although its p-value is small, or what limits it."""
    if not finding.significant or finding.failed:
        return finding.note
    if finding.large:
        return f"It follows from the misfit in {finding.follows!r}."
    return f"Real, but too small to matter. {finding.words}"


def _table(findings: list[Finding], notes: list[str]) -> pd.DataFrame:
    failed, kinds = [f for f in findings if f.failed], list(FALSE_ALARMS)
    passed = sorted((f for f in findings if not f.failed), key=lambda f: kinds.index(f.kind))
    pairs = sorted((f for f in passed if f.kind == "interaction"), key=lambda f: f.p_value)
    if hidden := pairs[_MOST_INTERACTIONS:]:
        notes = [*notes, f"{len(hidden):,} more interactions passed, and are not listed."]
    shown = failed + [f for f in passed if f not in hidden]
    table = pd.DataFrame(
        {
            "statistic": np.array([f.statistic for f in shown], dtype=float),
            "p_value": np.array([f.p_value for f in shown], dtype=float),
            "ok": np.array([not f.failed for f in shown], dtype=bool),
            "advice": [f"{f.words} {f.remedy}" * f.failed for f in shown],
        },
        index=pd.Index([f.label for f in shown], name="check"),
    )
    table.attrs = {
        "findings": {f.label: f.words for f in failed},
        "remedies": {f.label: f.remedy for f in failed},
        "remarks": {f.label: remark for f in shown if (remark := _remark(f))},
        "notes": [note for note in notes if note],
    }
    return table


@single_threaded
def checks(posterior: Posterior, data: Any, order: Any, seed: int) -> pd.DataFrame:
    """See ``Fit.checks``."""
    spec, seed = posterior.spec, check_seed(seed)
    drawn = sample.draw(spec, data, order, np.random.default_rng([seed, 6]))
    start = Working.of(posterior, drawn.rows, priors=False)
    first, notes = bias.check(posterior, start, drawn.held_out, seed), [drawn.note]
    enough = start.spare >= FEWEST_SPARE
    base = start.settled() if enough else start
    draws = 2 * int(np.clip(50_000 // len(drawn.rows), 3, 8))
    levels = np.random.default_rng([seed, 8]).permuted(
        np.tile((np.arange(draws) + 0.5) / draws, (len(start.aux), 1)), axis=1
    )
    aux = spec.layout.aux(posterior.flat)
    aux = {name: np.quantile(v, q) for (name, v), q in zip(aux.items(), levels, strict=True)}
    battery = Battery(drawn, variables.of(spec.recipe, drawn.frame), aux, draws, seed)
    suspects, note = mean.suspects(base, battery.variables) if enough else ([], "")
    outcome = battery.run(base, suspects, first.failed)
    if not enough:
        note = "There are too few rows, beyond the coefficients, for any check but that of bias."
    elif drawn.shuffled and order is None:
        notes.append(
            "A sample of a Dask table has no order; pass order= to check for serial correlation."
        )
    adviser = Adviser(spec.recipe, battery, base, outcome)
    findings = [first, *outcome.findings]
    findings = [replace(f, remedy=adviser.remedy(f)) if f.failed else f for f in findings]
    return _table(findings, [*notes, note])
