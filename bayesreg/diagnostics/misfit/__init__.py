"""Checks of a model's assumptions, as one table. Each kind of check has its own module."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import printable
from bayesreg.base.threads import single_threaded
from bayesreg.data.partitions import is_dask
from bayesreg.data.rows import Rows
from bayesreg.diagnostics.misfit import (
    bias,
    clustering,
    dependence,
    few_rows,
    groupings,
    mean,
    sample,
    shares,
    variables,
)
from bayesreg.diagnostics.misfit.battery import Battery, Outcome
from bayesreg.diagnostics.misfit.dependence import Dependence
from bayesreg.diagnostics.misfit.finding import FALSE_ALARMS, FEWEST_SPARE, Finding
from bayesreg.diagnostics.misfit.remedies import Adviser
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.families import BaseFamily
from bayesreg.posterior import penalised_fit
from bayesreg.posterior.censoring import simulate_censoring
from bayesreg.posterior.penalised_fit import PenalisedFit
from bayesreg.posterior.prediction.predictor import Predictor

_MOST_INTERACTIONS, _MOST_LEVELS = 15, 10


def _remark(finding: Finding) -> str:
    """Why a check passes although its p-value is small, or what limits it."""
    if not finding.significant or finding.failed:
        return finding.note
    if finding.large:
        return f"It follows from the misfit in {finding.follows!r}."
    return f"Real, but too small to matter. {finding.words}"


def _table(findings: list[Finding], notes: list[str], saturated: bool) -> pd.DataFrame:
    failed, kinds = [f for f in findings if f.failed], list(FALSE_ALARMS)
    passed = [f for f in findings if f.listed and not f.failed]
    passed.sort(key=lambda f: kinds.index(f.kind))
    pairs = [f for f in passed if f.kind in ("interaction", "slope")]
    pairs.sort(key=lambda f: f.p_value)
    if hidden := pairs[_MOST_INTERACTIONS:]:
        notes = [*notes, f"{len(hidden):,} more interactions passed, and are not listed."]
    unlisted = set(map(id, hidden))
    shown = failed + [f for f in passed if id(f) not in unlisted]
    # Labels and words quote the user's names, which may hold characters that drive a terminal.
    table = pd.DataFrame(
        {
            "statistic": np.array([f.statistic for f in shown], dtype=float),
            "p_value": np.array([f.p_value for f in shown], dtype=float),
            "ok": np.array([not f.failed for f in shown], dtype=bool),
            "advice": [printable(f"{f.words} {f.remedy}") if f.failed else "" for f in shown],
        },
        index=pd.Index([printable(f.label) for f in shown], name="check"),
    )
    clusters = (printable(f.about) for f in findings if f.kind == "clusters")
    table.attrs = {
        "failed": [{"kind": f.kind, "about": f.about} for f in failed],
        "findings": {printable(f.label): printable(f.words) for f in failed},
        "remedies": {printable(f.label): printable(f.remedy) for f in failed},
        "remarks": {printable(f.label): printable(text) for f in shown if (text := _remark(f))},
        "notes": [printable(note) for note in notes],
        "clusters": list(clusters),
        "saturated": saturated,
    }
    return table


def _further(posterior: Posterior, rows: Rows, draws: int, seed: int) -> dict[str, np.ndarray]:
    """A few draws of each further parameter; those of a scalar are evenly spaced quantiles."""
    spec = posterior.spec
    even = np.tile((np.arange(draws) + 0.5) / draws, (len(spec.layout.scalars), 1))
    levels = np.random.default_rng([seed, 8]).permuted(even, axis=1)
    theta = np.resize(
        penalised_fit.thinned(posterior.flat, draws), (draws, len(spec.layout.labels))
    )
    for index, level in zip(spec.layout.scalars.values(), levels, strict=True):
        theta[:, index] = np.quantile(posterior.flat[:, index], level)
    if spec.family.cuts:  # They move with eta, whose draws are the working model's own.
        cuts = spec.layout.indices("family")
        gaps = penalised_fit.thinned(posterior.flat, draws)[:, cuts]
        centred = gaps - gaps.mean(axis=1, keepdims=True) + posterior.flat[:, cuts].mean()
        theta[:, cuts] = np.resize(centred, (draws, len(cuts)))
    values = Predictor(spec, theta, seed).values(rows)
    return {name: values[name] for name in spec.family.parameters}


def _merged(outcome: Outcome, found: Dependence, kinds: tuple[str, ...]) -> Outcome:
    """With what another part of the model lacks, which may be the cause of misfits of ``kinds``."""
    own, findings = outcome.dependence, outcome.findings
    if cause := next((f.label for f in found.findings if f.failed), ""):
        findings = [replace(f, follows=cause) if f.kind in kinds else f for f in findings]
    both = Dependence(
        own.findings + found.findings, own.terms | found.terms, own.notes + found.notes
    )
    return replace(outcome, findings=found.findings + findings, dependence=both)


def _of_categories(posterior: Posterior, battery: Battery, outcome: Outcome) -> tuple[Outcome, str]:
    """Add the checks of each level's log odds to the ``outcome`` of a categorical model."""
    rows, base = battery.sample.rows, outcome.search.model
    own, mends, note = shares.categories(posterior, rows, battery.variables)
    columns = [mend.columns for mend in mends]
    views = [
        PenalisedFit.of_event(posterior, rows, name)
        for name in PenalisedFit.events(posterior, rows)
    ]
    if len(views) > _MOST_LEVELS:
        views = sorted(views, key=lambda view: -view.rows.response.sum())[:_MOST_LEVELS]
        note += f" Clusters and varying slopes were sought in the {_MOST_LEVELS} commonest levels."
    views = [view.extended(np.hstack(columns)) if mends else view.maximised() for view in views]
    found = dependence.in_any(views, battery.groupings, battery.seed)
    search = mean.Search(own, base, [] if found.terms else mends)
    outcome = replace(outcome, findings=own + outcome.findings, search=search)
    return _merged(outcome, found, ("bend", "interaction", "serial")), note.strip()


def _of_zeros(
    posterior: Posterior, drawn: sample.Sample, predictors: list[Variable], seed: int
) -> Dependence:
    """Clustering in the zeros, beyond all that the predictors could account for."""
    view = PenalisedFit.of_event(posterior, drawn.rows, "zero")
    if view.spare < FEWEST_SPARE or not np.ptp(view.rows.response):
        return Dependence()
    fixed = (x for x in predictors if x.role in ("fixed", "further"))
    columns = [x.columns if x.levels else x.polynomials(3) for x in fixed]
    view = view.extended(np.hstack(columns)) if columns else view.maximised()
    candidates = groupings.of(posterior.spec.recipe, drawn, predictors, "zero")
    return dependence.search(view, candidates, seed, parameter="zero")


def _unseen(posterior: Posterior, drawn: sample.Sample, data: Any) -> str:
    """Why the columns outside the model could not be searched for clusters, if so."""
    source, start = drawn.source, "Clustering by columns outside the model was not checked"
    if is_dask(data) or (data is None and posterior.spec.source.out_of_core):
        return f"{start}: they are not read from a Dask table. Pass a sample in memory to checks()."
    if source.original is None:
        return f"{start}: a saved fit holds only the model's columns. Pass the table to checks()."
    if source.table is source.frame and source.original.shape[1] > source.frame.shape[1]:
        return f"{start}: rows were dropped, and the table's index has duplicates. Reset it."
    return ""


def _of_response(
    posterior: Posterior, family: BaseFamily, drawn: sample.Sample, order: Any, seed: int
) -> tuple[list[Finding], Adviser, list[str]]:
    """The findings on rows that follow ``family``, what advises on them, and notes."""
    spec, rows, notes = posterior.spec, drawn.rows, []
    start = PenalisedFit.of(posterior, rows, priors=False, family=family)
    first, enough = bias.check(posterior, start, drawn.held_out, seed), start.spare >= FEWEST_SPARE
    base = start.settled() if enough else start
    draws = 2 * int(np.clip(50_000 // len(rows), 3, 8))
    auxiliary = {
        k: v for k, v in _further(posterior, rows, draws, seed).items() if k in family.free
    }
    predictors = variables.of(spec, drawn.frame)
    candidates = groupings.of(spec.recipe, drawn, predictors)
    tabulated = groupings.tabulated(spec.recipe, drawn)
    battery = Battery(drawn, predictors, auxiliary, draws, seed, candidates, tabulated)
    searched = enough and not family.by_level
    suspects, note = mean.suspects(base, battery.variables) if searched else ([], "")
    outcome = battery.run(base, suspects, first.failed)
    if enough and family.by_level:
        outcome, note = _of_categories(posterior, battery, outcome)
    if not enough:
        note = few_rows.note(base)
    elif drawn.shuffled and order is None:
        notes.append(f"{drawn.why_shuffled}; pass order= to check for serial correlation.")
    findings = [first, *outcome.findings]
    if new := [c.parameter for c in rows.groups if c.new and c.parameter in spec.recipe.auxiliary]:
        findings = [
            f for f in findings if f.kind in ("bias", "bend", "interaction", "clusters", "slope")
        ]
        notes.append(
            f"The noise is not checked, since {new[0]} is unknown at levels new to the fit."
        )
    named = order if isinstance(order, str) else None
    adviser = Adviser(spec.recipe, spec.family, battery, base, outcome, order=named)
    return findings, adviser, [*notes, note, *candidates.notes]


@single_threaded
def examine(
    posterior: Posterior, data: Any, order: Any, seed: int
) -> tuple[list[Finding], Adviser, list[str]]:
    """Every finding, led by the likeliest cause; what advises on them; and notes."""
    spec, seed = posterior.spec, check_seed(seed)
    rng, family = np.random.default_rng([seed, 6]), spec.family
    drawn = sample.draw(spec, data, order, rng)
    notes, zeros, lacking = [drawn.note], list[Finding](), dict[Variable, bool]()
    if (survey := spec.recipe.survey) and survey.columns:
        why = f"Rows of one {'cluster' if survey.clusters else 'stratum'} may be alike"
        drawn = replace(drawn, shuffled=True, why_shuffled=why)
    unordered = family.censored and order is None and not drawn.shuffled
    if unordered and simulate_censoring.sorted_by_status(drawn.rows):
        drawn = replace(drawn, shuffled=True, why_shuffled="The rows are sorted by censoring")
    if has_zeros := "zero" in family.parameters and not family.free_parameters:
        zeros, lacking = shares.zeros(posterior, drawn.rows, variables.of(spec, drawn.frame))
    part, of_zeros = simulate_censoring.positive_family(family, drawn.rows), Dependence()
    if part and (positive := drawn.rows.response > 0).any():
        of_zeros = _of_zeros(posterior, drawn, variables.of(spec, drawn.frame), seed)
        drawn, family = drawn.where(positive), part
    findings, adviser, more = _of_response(posterior, family, drawn, order, seed)
    # Clusters in the counts show in their zeros too, so those are mended first.
    if has_zeros and not part and not adviser.outcome.dependence.terms:
        of_zeros = _of_zeros(posterior, drawn, variables.of(spec, drawn.frame), seed)
    if lacking and not part:
        zeros, findings = shares.blame(zeros, findings)
    findings = zeros + of_zeros.findings + findings
    adviser = replace(adviser, zeros=lacking, outcome=_merged(adviser.outcome, of_zeros, ()))
    if (effect := clustering.design_effect(spec, drawn, adviser.base)) > 1:
        findings = clustering.discounted(findings, effect)
        more.append(f"The p-values allow for the clusters, by a design effect of {effect:.1f}.")
    more += adviser.outcome.dependence.notes
    if adviser.base.spare >= FEWEST_SPARE:
        more.append(_unseen(posterior, drawn, data))
    return findings, adviser, [note for note in notes + more if note]


@single_threaded
def checks(posterior: Posterior, data: Any, order: Any, seed: int) -> pd.DataFrame:
    """See ``Fit.checks``."""
    findings, adviser, notes = examine(posterior, data, order, seed)
    advised = [replace(f, remedy=adviser.remedy(f)) if f.failed else f for f in findings]
    return _table(advised, notes, few_rows.saturated(adviser.base))
