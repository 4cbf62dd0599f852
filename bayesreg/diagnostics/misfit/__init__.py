"""Checks of a model's assumptions, as one table. Each kind of check has its own module."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import printable
from bayesreg.base.threads import single_threaded
from bayesreg.data.partitions import is_dask
from bayesreg.diagnostics.misfit import (
    bias,
    clustering,
    dependence,
    few_rows,
    sample,
    shares,
)
from bayesreg.diagnostics.misfit.battery import Battery, Outcome
from bayesreg.diagnostics.misfit.dependence import Dependence
from bayesreg.diagnostics.misfit.finding import (
    FALSE_ALARMS,
    FEWEST_SPARE,
    OF_GROUPS,
    OF_MEAN,
    Finding,
    following,
)
from bayesreg.diagnostics.misfit.groupings import Groupings
from bayesreg.diagnostics.misfit.remedies import Adviser
from bayesreg.diagnostics.misfit.sample import Sample
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.families import BaseFamily
from bayesreg.numerics.thinning import thinned
from bayesreg.posterior.censoring import simulate_censoring
from bayesreg.posterior.penalised_fit import PenalisedFit
from bayesreg.posterior.prediction.predictor import Predictor

_MOST_INTERACTIONS = 15
_MOST_LEVELS = 10


def _remark(finding: Finding) -> str:
    """Why a check passes although its p-value is small, or what limits it."""
    if not finding.significant or finding.failed:
        return finding.note
    if finding.large:
        return f"It follows from the misfit in {finding.follows!r}."
    return f"Real, but too small to matter. {finding.words}"


def _table(adviser: Adviser) -> pd.DataFrame:
    """The table of `Fit.checks`: the failed checks with their advice, then those that pass."""
    findings = adviser.findings
    failed = adviser.failed
    notes = adviser.untested
    remedies = [adviser.remedy(f) for f in failed]
    kinds = list(FALSE_ALARMS)
    passed = [f for f in findings if f.listed and not f.failed]
    passed.sort(key=lambda f: kinds.index(f.kind))
    pairs = (f for f in passed if f.kind in ("interaction", "slope"))
    if hidden := {f.key for f in sorted(pairs, key=lambda f: f.p_value)[_MOST_INTERACTIONS:]}:
        notes = [*notes, f"{len(hidden):,} more interactions passed, and are not listed."]
    passed = [f for f in passed if f.key not in hidden]
    shown = failed + passed
    # Labels and words quote the user's names, which may hold characters that drive a terminal.
    labels = [printable(f.label) for f in shown]
    words = [printable(f.words) for f in failed]
    advice = [printable(str(r)) for r in remedies]
    table = pd.DataFrame(
        {
            "statistic": [f.statistic for f in shown],
            "p_value": [f.p_value for f in shown],
            "ok": [not f.failed for f in shown],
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
        "formulas": {
            label: printable(str(remedy.formula or ""))
            for label, remedy in zip(labels, remedies, strict=False)
        },
        "remarks": {printable(f.label): printable(text) for f in shown if (text := _remark(f))},
        "slight": [printable(f.label) for f in passed if f.significant and not f.large],
        "blind": [f.label for f in shown if f.blind and (f.failed or not f.significant)],
        "notes": [printable(note) for note in notes],
        "untested": [printable(note) for note in adviser.untested],
        "clusters": [printable(f.about) for f in findings if f.kind == "clusters"],
        "saturated": few_rows.saturated(adviser.base),
    }
    return table


def _battery(posterior: Posterior, family: BaseFamily, drawn: Sample) -> Battery:
    """Set up the model checks for the sampled rows ``drawn``, with 6 to 16 posterior draws.

    Each scalar parameter takes evenly spaced posterior quantiles, so that so few draws still
    represent it.
    """
    spec = posterior.spec
    layout = posterior.spec.layout
    seed = drawn.seed
    draws = 2 * int(np.clip(50_000 // len(drawn.rows), 3, 8))
    even = np.tile((np.arange(draws) + 0.5) / draws, (len(layout.scalars), 1))
    levels = np.random.default_rng([seed, 8]).permuted(even, axis=1)
    theta = np.resize(thinned(posterior.flat, draws), (draws, len(layout.labels)))
    for index, level in zip(layout.scalars.values(), levels, strict=True):
        theta[:, index] = np.quantile(posterior.flat[:, index], level)
    own = layout.indices("family")
    theta[:, own] = spec.response.check_draws(theta, posterior.flat, own)
    values = Predictor(spec, theta, seed).values(drawn.rows)
    auxiliary = {name: values[name] for name in family.parameters}
    return Battery(drawn, auxiliary, draws, Groupings(drawn))


def _check_each_level(
    battery: Battery, base: PenalisedFit, levels: list[PenalisedFit], refitted: bool
) -> Outcome:
    """Check a categorical model through a logistic regression for each level of the response."""
    outcome = battery.run_without_groups(base, [], refitted)
    own, corrections, note = shares.categories(levels, battery.sample.variables)
    if len(levels) > _MOST_LEVELS:
        levels = sorted(levels, key=lambda fit: -fit.rows.response.sum())[:_MOST_LEVELS]
        note += f" Clusters and varying slopes were sought in the {_MOST_LEVELS} commonest levels."
    columns = [added.columns for added in corrections.values()]
    found = dependence.in_any([fit.extended(*columns) for fit in levels], battery.groupings)
    rest = following(own + outcome.findings, found.findings, {*OF_MEAN, "serial"})
    return replace(
        outcome,
        findings=found.findings + rest,
        corrections={} if found.terms else corrections,
        terms=found.terms,
        notes=found.notes,
        limits=note.strip(),
        by_level=True,
    )


def _clustered_zeros(fit: PenalisedFit, drawn: Sample) -> Dependence:
    """Test a logistic model of whether y is zero for random effects that it lacks.

    Every predictor is added to the ``fit`` first, so that its effect is not taken for clustering.
    """
    fixed = (x for x in drawn.variables if x.role in ("fixed", "auxiliary"))
    fit = fit.extended(*(x.columns if x.levels else x.polynomials(3) for x in fixed))
    return dependence.search(fit, Groupings(drawn, "zero"))


def _unsearched_columns(drawn: Sample, data: Any) -> str:
    """A note on why the table's unused columns could not be tested for clustering, or ""."""
    source = drawn.source
    start = "Clustering by columns outside the model was not checked"
    if is_dask(data) or (data is None and drawn.spec.source.out_of_core):
        return f"{start}: they are not read from a Dask table. Pass a sample in memory to checks()."
    if source.original is None:
        return f"{start}: a saved fit holds only the model's columns. Pass the table to checks()."
    if source.table is source.frame and source.original.shape[1] > source.frame.shape[1]:
        return f"{start}: rows were dropped, and the table's index has duplicates. Reset it."
    return ""


@single_threaded
def examine(posterior: Posterior, data: Any, order: Any, seed: int) -> Adviser:
    """Run every check on the training rows or on ``data``, and give the findings and remedies."""
    spec = posterior.spec
    family = posterior.spec.family
    drawn, notes = sample.draw(spec, data, order, check_seed(seed))
    events = PenalisedFit.of_events(posterior, drawn.rows)

    # A share of zeros is checked apart. The rest of a hurdle is then a model of the positive rows.
    zeros = list[Finding]()
    lacking = dict[Variable, bool]()
    of_zeros = Dependence([], {}, [])
    logistic = events.get("zero")
    if logistic and logistic.spare >= FEWEST_SPARE and np.ptp(logistic.rows.response):
        zeros, lacking = shares.zeros(logistic, drawn.variables)
    else:
        logistic = None
    part = simulate_censoring.positive_family(family, drawn.rows)
    if part and (positive := drawn.rows.response > 0).any():
        if logistic:
            of_zeros = _clustered_zeros(logistic, drawn)
        drawn = drawn.where(positive)
        family = part

    base = PenalisedFit.of(posterior, drawn.rows, priors=False, family=family)
    first = bias.check(posterior, base, drawn)
    battery = _battery(posterior, family, drawn)
    if enough := base.spare >= FEWEST_SPARE:
        base = base.settled()
        outcome = spec.response.check_predictors(
            partial(battery.run, base, first.failed),
            partial(_check_each_level, battery, base, list(events.values()), first.failed),
        )
        if drawn.why_unordered:
            notes.append(f"{drawn.why_unordered}; pass order= to check for serial correlation.")
    else:
        outcome = battery.run(base, first.failed)
    findings = [first, *outcome.findings]
    groups = drawn.rows.groups
    if new := [c.parameter for c in groups if c.new and c.parameter in spec.recipe.auxiliary]:
        findings = [f for f in findings if f.kind in {"bias", *OF_MEAN, *OF_GROUPS}]
        notes.append(
            f"The noise is not checked, since {new[0]} is unknown at levels new to the fit."
        )
    notes += [outcome.limits, *battery.groupings.notes]

    # Clusters in the counts show in their zeros too, so those are added first.
    if logistic and not part and not outcome.terms:
        of_zeros = _clustered_zeros(logistic, drawn)
    if lacking and not part:
        zeros, findings = shares.blame(zeros, findings)
    findings = zeros + of_zeros.findings + findings
    outcome = replace(outcome, terms=outcome.terms | of_zeros.terms)

    if (effect := clustering.design_effect(drawn, base)) > 1:
        findings = clustering.discounted(findings, effect)
        notes.append(f"The p-values allow for the clusters, by a design effect of {effect:.1f}.")
    notes += outcome.notes + of_zeros.notes
    if enough:
        notes.append(_unsearched_columns(drawn, data))
    return Adviser(spec, drawn, battery, base, outcome, findings, [*filter(None, notes)], lacking)


@single_threaded
def checks(posterior: Posterior, data: Any, order: Any, seed: int) -> pd.DataFrame:
    """The table of `Fit.checks`, for the training rows or for ``data``."""
    return _table(examine(posterior, data, order, seed))
