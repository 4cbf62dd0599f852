"""Checks of a model's assumptions, as one table. Each kind of check has its own module."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis import working
from bayesreg.analysis.misfit import bias, mean, sample, variables
from bayesreg.analysis.misfit.battery import Battery
from bayesreg.analysis.misfit.finding import FALSE_ALARMS, FEWEST_SPARE, Finding
from bayesreg.analysis.misfit.remedies import Adviser
from bayesreg.analysis.working import Working
from bayesreg.base.threads import single_threaded
from bayesreg.data.rows import MU, Rows
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.inference.prediction import Predictor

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
    unlisted = set(map(id, hidden))
    shown = failed + [f for f in passed if id(f) not in unlisted]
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


def _further(posterior: Posterior, rows: Rows, draws: int, seed: int) -> dict[str, np.ndarray]:
    """A few draws of each further parameter; those of a scalar are evenly spaced quantiles."""
    spec = posterior.spec
    even = np.tile((np.arange(draws) + 0.5) / draws, (len(spec.layout.scalars), 1))
    levels = np.random.default_rng([seed, 8]).permuted(even, axis=1)
    theta = np.resize(working.thinned(posterior.flat, draws), (draws, len(spec.layout.labels)))
    for slot, level in zip(spec.layout.scalars.values(), levels, strict=True):
        theta[:, slot] = np.quantile(posterior.flat[:, slot], level)
    values = Predictor(spec, theta, seed).values(rows)
    return {name: values[name] for name in spec.family.parameters}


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
    further = _further(posterior, drawn.rows, draws, seed)
    battery = Battery(drawn, variables.of(spec.recipe, drawn.frame), further, draws, seed)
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
    if new := [c.parameter for c in drawn.rows.groups if c.new and c.parameter != MU]:
        findings = [f for f in findings if f.kind in ("bias", "bend", "interaction")]
        notes.append(
            f"The noise is not checked, since {new[0]} is unknown at levels new to the fit."
        )
    findings = [replace(f, remedy=adviser.remedy(f)) if f.failed else f for f in findings]
    return _table(findings, [*notes, note])
