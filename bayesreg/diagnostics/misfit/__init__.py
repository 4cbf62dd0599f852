"""Checks of a model's assumptions, as one table. Each kind of check has its own module."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial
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
from bayesreg.diagnostics.misfit.finding import (
    FALSE_ALARMS,
    FEWEST_SPARE,
    OF_GROUPS,
    OF_MEAN,
    Finding,
)
from bayesreg.diagnostics.misfit.remedies import Adviser
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.families import BaseFamily
from bayesreg.model.families.base import Values
from bayesreg.numerics.thinning import thinned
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


def _table(adviser: Adviser) -> pd.DataFrame:
    """The table of `Fit.checks`: the failed checks with their advice, then those that pass."""
    findings, failed, notes = adviser.findings, adviser.failed, adviser.untested
    remedies, kinds = [adviser.remedy(f) for f in failed], list(FALSE_ALARMS)
    passed = [f for f in findings if f.listed and not f.failed]
    passed.sort(key=lambda f: kinds.index(f.kind))
    pairs = [f for f in passed if f.kind in ("interaction", "slope")]
    pairs.sort(key=lambda f: f.p_value)
    if hidden := pairs[_MOST_INTERACTIONS:]:
        notes = [*notes, f"{len(hidden):,} more interactions passed, and are not listed."]
    unlisted = set(map(id, hidden))
    passed = [f for f in passed if id(f) not in unlisted]
    shown = failed + passed
    # Labels and words quote the user's names, which may hold characters that drive a terminal.
    labels = [printable(f.label) for f in shown]
    words, advice = [printable(f.words) for f in failed], [printable(str(r)) for r in remedies]
    table = pd.DataFrame(
        {
            "statistic": np.array([f.statistic for f in shown], dtype=float),
            "p_value": np.array([f.p_value for f in shown], dtype=float),
            "ok": np.arange(len(shown)) >= len(failed),
            "advice": [*map(" ".join, zip(words, advice, strict=True)), *("" for _ in passed)],
        },
        index=pd.Index(labels, name="check"),
    )
    table.attrs = {
        "failed": [
            {"kind": f.kind, "about": f.about, "blames_rows": remedy.blames_rows}
            for f, remedy in zip(failed, remedies, strict=True)
        ],
        "findings": dict(zip(labels, words, strict=False)),
        "remedies": dict(zip(labels, advice, strict=False)),
        "remarks": {printable(f.label): printable(text) for f in shown if (text := _remark(f))},
        "slight": [printable(f.label) for f in passed if f.significant and not f.large],
        "blind": [f.label for f in shown if f.blind and (f.failed or not f.significant)],
        "notes": [printable(note) for note in notes],
        "clusters": [printable(f.about) for f in findings if f.kind == "clusters"],
        "saturated": few_rows.saturated(adviser.base),
    }
    return table


def _auxiliary_draws(posterior: Posterior, rows: Rows, draws: int, seed: int) -> Values:
    """The family's values under a few draws, in which each scalar has evenly spaced quantiles."""
    spec, layout = posterior.spec, posterior.spec.layout
    even = np.tile((np.arange(draws) + 0.5) / draws, (len(layout.scalars), 1))
    levels = np.random.default_rng([seed, 8]).permuted(even, axis=1)
    theta = np.resize(thinned(posterior.flat, draws), (draws, len(layout.labels)))
    for index, level in zip(layout.scalars.values(), levels, strict=True):
        theta[:, index] = np.quantile(posterior.flat[:, index], level)
    own = layout.indices("family")
    theta[:, own] = spec.response.check_draws(theta, posterior.flat, own)
    return Predictor(spec, theta, seed).values(rows)


def _with_group_findings(outcome: Outcome, found: Dependence, kinds: Collection[str]) -> Outcome:
    """Add the group terms that another formula lacks, which may explain misfits of ``kinds``."""
    own, findings = outcome.dependence, outcome.findings
    if cause := next((f.label for f in found.findings if f.failed), ""):
        findings = [replace(f, follows=cause) if f.kind in kinds else f for f in findings]
    both = Dependence(
        own.findings + found.findings, own.terms | found.terms, own.notes + found.notes
    )
    return replace(outcome, findings=found.findings + findings, dependence=both)


def _check_each_level(
    posterior: Posterior, battery: Battery, base: PenalisedFit, refitted: bool
) -> tuple[Outcome, str]:
    """Check a categorical model, each level's log odds in turn. Also gives a note of any limits."""
    rows, outcome = battery.sample.rows, battery.run_without_groups(base, [], refitted)
    own, corrections, note = shares.categories(posterior, rows, battery.variables)
    columns = [correction.columns for correction in corrections]
    names = PenalisedFit.events(posterior, rows)
    fits = [PenalisedFit.of_event(posterior, rows, name) for name in names]
    if len(fits) > _MOST_LEVELS:
        fits = sorted(fits, key=lambda fit: -fit.rows.response.sum())[:_MOST_LEVELS]
        note += f" Clusters and varying slopes were sought in the {_MOST_LEVELS} commonest levels."
    fits = [fit.extended(np.hstack(columns)) if corrections else fit.maximised() for fit in fits]
    found = dependence.in_any(fits, battery.groupings, battery.seed)
    search = mean.Search(own, base, [] if found.terms else corrections, by_level=True)
    outcome = replace(outcome, findings=own + outcome.findings, search=search)
    return _with_group_findings(outcome, found, {*OF_MEAN, "serial"}), note.strip()


def _clustered_zeros(
    posterior: Posterior, drawn: sample.Sample, predictors: list[Variable], seed: int
) -> Dependence:
    """Test for clustering in which rows are zero, beyond all that the predictors could explain."""
    fit = PenalisedFit.of_event(posterior, drawn.rows, "zero")
    if fit.spare < FEWEST_SPARE or not np.ptp(fit.rows.response):
        return Dependence()
    fixed = (x for x in predictors if x.role in ("fixed", "auxiliary"))
    columns = [x.columns if x.levels else x.polynomials(3) for x in fixed]
    fit = fit.extended(np.hstack(columns)) if columns else fit.maximised()
    candidates = groupings.of(posterior.spec.recipe, drawn, predictors, "zero")
    return dependence.search(fit, candidates, seed, parameter="zero")


def _unsearched_columns(posterior: Posterior, drawn: sample.Sample, data: Any) -> str:
    """Why the columns outside the model could not be searched for clusters, if so."""
    source, start = drawn.source, "Clustering by columns outside the model was not checked"
    if is_dask(data) or (data is None and posterior.spec.source.out_of_core):
        return f"{start}: they are not read from a Dask table. Pass a sample in memory to checks()."
    if source.original is None:
        return f"{start}: a saved fit holds only the model's columns. Pass the table to checks()."
    if source.table is source.frame and source.original.shape[1] > source.frame.shape[1]:
        return f"{start}: rows were dropped, and the table's index has duplicates. Reset it."
    return ""


def _check_rows(
    posterior: Posterior, family: BaseFamily, drawn: sample.Sample, order: Any, seed: int
) -> Adviser:
    """Run the checks on rows that follow ``family``: the model's own, or its positive part."""
    spec, rows, notes = posterior.spec, drawn.rows, []
    start = PenalisedFit.of(posterior, rows, priors=False, family=family)
    first, enough = bias.check(posterior, start, drawn.held_out, seed), start.spare >= FEWEST_SPARE
    base = start.settled() if enough else start
    draws = 2 * int(np.clip(50_000 // len(rows), 3, 8))
    values = _auxiliary_draws(posterior, rows, draws, seed)
    auxiliary = {name: values[name] for name in family.parameters}
    predictors = variables.of(spec, drawn.frame)
    candidates = groupings.of(spec.recipe, drawn, predictors)
    tabulated = groupings.tabulated(spec.recipe, drawn)
    battery = Battery(drawn, predictors, auxiliary, draws, seed, candidates, tabulated)

    def check_one_predictor() -> tuple[Outcome, str]:
        """Check a model with one linear predictor. Also gives a note of any limits."""
        suspects, note = mean.suspects(base, predictors)
        return battery.run(base, suspects, first.failed), note

    if enough:
        each_level = partial(_check_each_level, posterior, battery, base, first.failed)
        outcome, note = spec.response.check_predictors(check_one_predictor, each_level)
        if drawn.why_unordered and order is None:
            notes.append(f"{drawn.why_unordered}; pass order= to check for serial correlation.")
    else:
        outcome, note = battery.run(base, [], first.failed), few_rows.note(base)
    findings = [first, *outcome.findings]
    if new := [c.parameter for c in rows.groups if c.new and c.parameter in spec.recipe.auxiliary]:
        findings = [f for f in findings if f.kind in {"bias", *OF_MEAN, *OF_GROUPS}]
        notes.append(
            f"The noise is not checked, since {new[0]} is unknown at levels new to the fit."
        )
    notes += [note, *candidates.notes]
    named = order if isinstance(order, str) else None
    return Adviser(spec, battery, base, outcome, findings, notes, {}, named)


@single_threaded
def examine(posterior: Posterior, data: Any, order: Any, seed: int) -> Adviser:
    """Run every check on the training rows or on ``data``, and give the findings and remedies."""
    spec, seed = posterior.spec, check_seed(seed)
    drawn = sample.draw(spec, data, order, np.random.default_rng([seed, 6]))
    if (survey := spec.recipe.survey) and survey.columns:
        why = f"Rows of one {'cluster' if survey.clusters else 'stratum'} may be alike"
        drawn = replace(drawn, why_unordered=why)
    if (
        order is None
        and not drawn.why_unordered
        and simulate_censoring.sorted_by_status(drawn.rows)
    ):
        drawn = replace(drawn, why_unordered="The rows are sorted by censoring")
    zeros, lacking, of_zeros = list[Finding](), dict[Variable, bool](), Dependence()
    if has_zeros := "zero" in PenalisedFit.events(posterior, drawn.rows):
        predictors = variables.of(spec, drawn.frame)
        zeros, lacking = shares.zeros(posterior, drawn.rows, predictors)
    family, part = spec.family, simulate_censoring.positive_family(spec.family, drawn.rows)
    if part and (positive := drawn.rows.response > 0).any():
        of_zeros = _clustered_zeros(posterior, drawn, predictors, seed)
        drawn, family = drawn.where(positive), part
    adviser = _check_rows(posterior, family, drawn, order, seed)
    findings, notes = adviser.findings, [drawn.note, *adviser.untested]
    # Clusters in the counts show in their zeros too, so those are added first.
    if has_zeros and not part and not adviser.outcome.dependence.terms:
        of_zeros = _clustered_zeros(posterior, drawn, predictors, seed)
    if lacking and not part:
        zeros, findings = shares.blame(zeros, findings)
    findings = zeros + of_zeros.findings + findings
    outcome = _with_group_findings(adviser.outcome, of_zeros, ())
    if (effect := clustering.design_effect(spec, drawn, adviser.base)) > 1:
        findings = clustering.discounted(findings, effect)
        notes.append(f"The p-values allow for the clusters, by a design effect of {effect:.1f}.")
    notes += outcome.dependence.notes
    if adviser.base.spare >= FEWEST_SPARE:
        notes.append(_unsearched_columns(posterior, drawn, data))
    notes = list(filter(None, notes))
    return replace(adviser, outcome=outcome, findings=findings, untested=notes, zeros=lacking)


@single_threaded
def checks(posterior: Posterior, data: Any, order: Any, seed: int) -> pd.DataFrame:
    """The table of `Fit.checks`, for the training rows or for ``data``."""
    return _table(examine(posterior, data, order, seed))
