"""Checks of a model's assumptions, as one table. Each kind of check has its own module."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis import recording, working
from bayesreg.analysis.misfit import bias, clustering, mean, sample, shares, variables
from bayesreg.analysis.misfit.battery import Battery
from bayesreg.analysis.misfit.finding import FALSE_ALARMS, FEWEST_SPARE, Finding
from bayesreg.analysis.misfit.remedies import Adviser
from bayesreg.analysis.misfit.variables import Variable
from bayesreg.analysis.working import Working
from bayesreg.base.threads import single_threaded
from bayesreg.data.rows import Rows
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.inference.prediction import Predictor
from bayesreg.model.families import Likelihood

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
    if spec.family.cuts:  # They move with eta, whose draws are the working model's own.
        cuts = spec.layout.slots("family")
        gaps = working.thinned(posterior.flat, draws)[:, cuts]
        centred = gaps - gaps.mean(axis=1, keepdims=True) + posterior.flat[:, cuts].mean()
        theta[:, cuts] = np.resize(centred, (draws, len(cuts)))
    values = Predictor(spec, theta, seed).values(rows)
    return {name: values[name] for name in spec.family.parameters}


def _of_response(
    posterior: Posterior, family: Likelihood, drawn: sample.Sample, order: Any, seed: int
) -> tuple[list[Finding], Adviser, list[str]]:
    """The findings on rows that follow ``family``, what advises on them, and notes."""
    spec, rows, notes = posterior.spec, drawn.rows, []
    start = Working.of(posterior, rows, priors=False, family=family)
    first, enough = bias.check(posterior, start, drawn.held_out, seed), start.spare >= FEWEST_SPARE
    base = start.settled() if enough else start
    draws = 2 * int(np.clip(50_000 // len(rows), 3, 8))
    further = {k: v for k, v in _further(posterior, rows, draws, seed).items() if k in family.free}
    battery = Battery(drawn, variables.of(spec, drawn.frame), further, draws, seed)
    searched = enough and not family.by_level
    suspects, note = mean.suspects(base, battery.variables) if searched else ([], "")
    outcome = battery.run(base, suspects, first.failed)
    if enough and family.by_level:
        own, mends, note = shares.categories(posterior, rows, battery.variables)
        search = mean.Search(own, base, mends)
        outcome = replace(outcome, findings=own + outcome.findings, search=search)
    if not enough:
        note = "There are too few rows, beyond the coefficients, for any check but that of bias."
    elif drawn.shuffled and order is None:
        notes.append(f"{drawn.why_shuffled}; pass order= to check for serial correlation.")
    findings = [first, *outcome.findings]
    if new := [c.parameter for c in rows.groups if c.new and c.parameter in spec.recipe.further]:
        findings = [f for f in findings if f.kind in ("bias", "bend", "interaction")]
        notes.append(
            f"The noise is not checked, since {new[0]} is unknown at levels new to the fit."
        )
    return findings, Adviser(spec.recipe, spec.family, battery, base, outcome), [*notes, note]


@single_threaded
def examine(
    posterior: Posterior, data: Any, order: Any, seed: int
) -> tuple[list[Finding], Adviser, list[str]]:
    """Every finding, led by the likeliest cause; what advises on them; and notes."""
    spec, seed = posterior.spec, check_seed(seed)
    rng, family = np.random.default_rng([seed, 6]), spec.family
    drawn = sample.draw(spec, data, order, rng)
    notes, zeros, lacking = [drawn.note], list[Finding](), dict[Variable, bool]()
    if spec.recipe.survey and spec.recipe.survey.clusters:
        drawn = replace(drawn, shuffled=True, why_shuffled="Rows of one cluster may be alike")
    if family.censored:
        if order is None and not drawn.shuffled and recording.sorted_by_status(drawn.rows):
            drawn = replace(drawn, shuffled=True, why_shuffled="The rows are sorted by censoring")
    if "zero" in family.parameters and not family.free_parameters:
        zeros, lacking = shares.zeros(posterior, drawn.rows, variables.of(spec, drawn.frame))
    part = recording.positive_family(family, drawn.rows)
    if part and (positive := drawn.rows.response > 0).any():
        drawn, family = drawn.where(positive), part
    findings, adviser, more = _of_response(posterior, family, drawn, order, seed)
    if lacking and not part:
        zeros, findings = shares.blame(zeros, findings)
    findings = zeros + findings
    if (effect := clustering.design_effect(spec, drawn, adviser.base)) > 1:
        findings = clustering.discounted(findings, effect)
        more.append(f"The p-values allow for the clusters, by a design effect of {effect:.1f}.")
    return findings, replace(adviser, zeros=lacking), notes + more


@single_threaded
def checks(posterior: Posterior, data: Any, order: Any, seed: int) -> pd.DataFrame:
    """See ``Fit.checks``."""
    findings, adviser, notes = examine(posterior, data, order, seed)
    return _table(
        [replace(f, remedy=adviser.remedy(f)) if f.failed else f for f in findings], notes
    )
