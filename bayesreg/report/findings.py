"""Run every analysis of one fit, once, and keep each result or the reason why there is none."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesreg.base import threads
from bayesreg.base.errors import BayesRegError, collecting, listing
from bayesreg.model.spec import Spec
from bayesreg.posterior.scores import loo
from bayesreg.report import importance

if TYPE_CHECKING:
    from bayesreg import Fit

# Beyond this, leaving each row out would take far longer than all the rest.
MOST_LOO_ROWS = 20_000
MOST_EFFECTS = 12
MOST_EFFECT_CELLS = 500_000
# Bridge sampling seldom succeeds beyond this, and takes long to fail.
MOST_EVIDENCE_PARAMETERS = 300
NO_TEST = "No held-out rows were given."
_FULL_PASS = "It takes a slow pass over the Dask table; call fit.log_likelihood() if you need it."
POINTS = {"map": "MAP", "mean": "mean", "mle": "MLE"}
# The methods of a fit that give ratios, with their captions.
RATIOS = {
    "odds_ratios": "Odds ratios",
    "rate_ratios": "Rate ratios",
    "time_ratios": "Time ratios",
    "hazard_ratios": "Hazard ratios",
}


@dataclass(frozen=True)
class Outcome:
    """A result, or the ``reason`` why there is none. ``notes`` are the warnings that it raised."""

    value: Any = None
    reason: str = ""
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        """Whether the analysis gave a result."""
        return self.value is not None


def attempt(call: Callable[..., Any], *args: Any, **options: Any) -> Outcome:
    """Call an analysis, and keep its result or its refusal, with the warnings that it raised.

    Only a `BayesRegError` counts as a refusal; any other exception is raised.
    """
    with collecting() as cautions:
        try:
            value = call(*args, **options)
            reason = ""
        except BayesRegError as refusal:
            value = None
            reason = str(refusal)
    return Outcome(value, reason, tuple(dict.fromkeys(map(str, cautions))))


@dataclass(frozen=True, eq=False)
class Findings:
    """All that a report, the terminal and metrics.json say about one fit.

    The two ``misfit`` tables come from ``fit.checks``, and the two ``checks`` from ``fit.ppc``;
    ``asked`` says whether the user chose the statistics of those. The ``predictors`` start with
    the most important, if they could be ``ranked``.
    """

    fit: Fit
    test: Any
    prob: float
    predictors: list[str]
    ranked: bool
    summary: pd.DataFrame
    points: Outcome
    typicality: Outcome
    smooths: Outcome
    effects: Outcome
    odds_ratios: Outcome
    rate_ratios: Outcome
    time_ratios: Outcome
    hazard_ratios: Outcome
    training_misfit: Outcome
    test_misfit: Outcome
    asked: bool
    training_checks: Outcome
    test_checks: Outcome
    training_score: Outcome
    test_score: Outcome
    plug_ins: dict[str, Outcome]
    metrics: Outcome
    r2: Outcome
    loo: Outcome
    evidence: Outcome
    elbo: Outcome
    sensitivity: Outcome
    influence: Outcome
    suggestions: Outcome

    @property
    def spec(self) -> Spec:
        """The specification of the fitted model."""
        return self.fit._posterior.spec

    @property
    def missing_points(self) -> dict[str, str]:
        """Why the "map" or the "mle" does not exist, for each that does not."""
        return self.points.value.attrs.get("notes", {}) if self.points else {}

    @cached_property
    def overall(self) -> pd.DataFrame:
        """The rows of ``summary`` that are not the effects of single groups."""
        return self.summary.drop(self.fit.model.group_effects)


def _effects(fit: Fit, names: list[str], prob: float) -> Outcome:
    """The average marginal effects of the predictors ``names``, as one table for the report.

    At most 12 are computed, and fewer on a large table. ``attrs["left_out"]`` names the others.
    """
    spec = fit.model._spec
    most = MOST_EFFECTS
    # The predictions that an effect takes in each row; a short cut needs none for a single mean.
    cells = len(fit.model.levels or ()) or int(not fit._posterior.shortcuts)
    if fit.model.in_memory and cells:
        most = min(most, MOST_EFFECT_CELLS // ((fit.model.n_rows or 1) * cells))
    reads = {part.parameter: part.predictors for part in spec.recipe.fitted.parts}
    of_mean = (*(spec.of_mean or ()), *spec.layout.inner)
    wanted = {None: of_mean} | {name: (name,) for name in spec.recipe.auxiliary}

    def effect(names: list[str], parameter: str | None) -> pd.DataFrame:
        """The effects of these columns on the mean, or on an auxiliary ``parameter``."""
        table = fit.effects(names, prob=prob, parameter=parameter)
        return table.rename(lambda label: f"{label}, on {parameter}") if parameter else table

    outcomes = []
    for parameter, formulas in wanted.items():
        own = [name for name in names[:most] if any(name in reads.get(f, ()) for f in formulas)]
        # One pass serves all, unless a column is refused.
        if own and (together := attempt(effect, own, parameter)):
            outcomes.append(together)
        else:
            outcomes += [attempt(effect, [name], parameter) for name in own]
    notes = [text for one in outcomes for text in (one.reason, *one.notes) if text]
    left_out = f"For {listing(names[most:], 5)}, call fit.effects(name)." if names[most:] else ""
    notes = list(dict.fromkeys(notes))
    if tables := [one.value for one in outcomes if one]:
        table = pd.concat(tables)
        table.attrs["estimand"] = " ".join(dict.fromkeys(t.attrs["estimand"] for t in tables))
        table.attrs["left_out"] = left_out
        return Outcome(table, notes=tuple(notes))
    return Outcome(reason=" ".join([*notes, left_out]).strip())


def _evidence(fit: Fit) -> Outcome:
    """The log evidence, or the reason why it would take too long for a report."""
    if fit.method != "nuts" and not fit._posterior.diagnostics.computed:
        reason = "The approximation failed its check, so the evidence would take a NUTS run"
    elif (
        fit.method == "nuts"
        and len(fit.model._spec.layout.indices("basis")) + len(fit.model.parameters)
        > MOST_EVIDENCE_PARAMETERS
    ):
        reason = f"With more than {MOST_EVIDENCE_PARAMETERS} parameters this is slow"
    elif fit.method == "nuts" and fit.model._spec.needs_passes:
        reason = "It takes a slow pass over the Dask table"
    else:
        return attempt(fit.log_evidence)
    return Outcome(reason=f"{reason}; call fit.log_evidence() if you need it.")


@threads.single_threaded
def gather(
    fit: Fit,
    test: Any,
    prob: float = 0.9,
    checks: Mapping[str, Any] | None = None,
    suggest: bool = False,
) -> Findings:
    """Run every analysis that a report shows on one fit: estimates, effects, checks and scores.

    Each result is kept with its warnings, or the reason why there is none. ``test`` holds any
    held-out rows, and ``checks`` keywords of ``fit.ppc``. ``suggest`` also fits candidate better
    models.
    """
    model = fit.model
    summary = fit.summary(prob=prob)
    asked = checks or {}

    def held_out(call: Callable[..., Any], **options: Any) -> Outcome:
        """Attempt an analysis of the test rows, if there are any."""
        return Outcome(reason=NO_TEST) if test is None else attempt(call, test, **options)

    def row_by_row(name: str, call: Callable[[], Any], quick: bool = False) -> Outcome:
        """Run a leave-one-out analysis, or record that it is too slow beyond 20,000 rows.

        ``name`` is the fit's method for it. ``quick`` says that it is cheap, and lifts the limit.
        """
        if quick or model.n_rows is None or model.n_rows <= MOST_LOO_ROWS or not model.in_memory:
            return attempt(call)
        return Outcome(
            reason=f"With more than {MOST_LOO_ROWS:,} rows this is slow; call "
            f"fit.{name}() if you need it."
        )

    test_score = held_out(fit.test_log_likelihood)
    # If either of these is refused, the caller's own input is at fault.
    if test is not None and not test_score:
        raise BayesRegError(f"The test rows cannot be scored: {test_score.reason}")
    training_checks = attempt(fit.ppc, prob=prob, **asked)
    if asked and not training_checks:
        raise BayesRegError(
            f"The predictive checks cannot be made as asked: {training_checks.reason}"
        )
    predictors = [name for name in model.predictors if name not in model.groups]
    sizes = Outcome()
    if len(predictors) > 1:
        sizes = attempt(
            importance.of_columns, fit._posterior, test if model.n_rows is None else None
        )
    if sizes:
        predictors.sort(key=lambda name: -sizes.value.get(name, -1))
    on_dask = model.n_rows is not None and not model.in_memory
    # The ELBO's gap needs the evidence, and would compute it after all.
    bounded = fit.method in ("laplace", "vi") and fit._posterior.diagnostics.computed
    unsmoothed = loo.mostly_unsmoothed(fit._posterior)
    optional = dict.fromkeys(("r2", *RATIOS), Outcome())
    for name in model._spec.response.report_tables():
        optional[name] = attempt(getattr(fit, name), prob=prob)
    return Findings(
        fit=fit,
        test=test,
        prob=prob,
        predictors=predictors,
        ranked=bool(sizes),
        summary=summary,
        points=attempt(fit.point_estimates),
        typicality=attempt(fit.typicality),
        smooths=attempt(fit.smooths) if model._spec.spline_priors else Outcome(),
        effects=_effects(fit, predictors, prob),
        training_misfit=attempt(fit.checks),
        test_misfit=held_out(fit.checks),
        asked=bool(asked),
        training_checks=training_checks,
        test_checks=held_out(lambda rows: fit.ppc(data=rows, prob=prob, **asked)),
        training_score=Outcome(reason=_FULL_PASS) if on_dask else attempt(fit.log_likelihood),
        test_score=test_score,
        plug_ins={point: held_out(fit.test_log_likelihood, using=point) for point in POINTS},
        metrics=held_out(fit.metrics, prob=prob),
        loo=row_by_row("loo", partial(loo.total, fit._posterior), unsmoothed),
        evidence=_evidence(fit),
        elbo=attempt(fit.elbo) if bounded else Outcome(),
        sensitivity=row_by_row("sensitivity", fit.sensitivity),
        influence=row_by_row("influence", partial(fit.influence, n=5), unsmoothed),
        suggestions=attempt(fit.suggest) if suggest else Outcome(),
        **optional,
    )
