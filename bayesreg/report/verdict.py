"""The opening of a report: whether it converged, whether it fits, and what to do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bayesreg.base.errors import listing
from bayesreg.report import misfit, naming, problems
from bayesreg.report.blocks import number, percent, wrap
from bayesreg.report.findings import Findings

QUESTIONS = {
    "converged": "Did it converge?",
    "fits": "Does it fit?",
    "best": "Which predicts best?",
    "agree": "Do the methods agree?",
    "next": "What should be done?",
}
_MOST_LISTED = 5


@dataclass(frozen=True)
class Answer:
    """A reply to one of `QUESTIONS`. Its ``grade`` is "good", "caution", "bad" or "unknown"."""

    key: str
    grade: str
    reply: str
    details: Sequence[str] = ()

    @property
    def question(self) -> str:
        """The question in words."""
        return QUESTIONS[self.key]

    def __str__(self) -> str:
        lines = [wrap(line, "      ", "    - ") for line in self.details]
        return "\n".join([wrap(f"{self.question} {self.reply}"), *lines])


def converged(findings: Findings) -> Answer:
    """Whether the draws can be taken for the posterior."""
    fit, checks, wrong = findings.fit, findings.fit.diagnostics(), problems.of(findings.fit)
    if wrong.draws:
        reply = "No. The numbers below may be wrong, whatever the quality of the model."
        return Answer("converged", "bad", reply, wrong.draws + wrong.modes)
    if wrong.modes:
        reply = "Not to one answer. The model and the data allow several, however long it runs."
        return Answer("converged", "bad", reply, wrong.modes)
    if fit.method == "exact":
        what = "pseudo-posterior" if fit.model.design_based else "posterior"
        return Answer("converged", "good", f"Yes. The {what} is exact, with nothing to converge.")
    if fit.method == "nuts":
        chains = fit.options["chains"]
        who = f"The {chains} chains" if chains > 1 else "The two halves of the one chain"
        return Answer("converged", "good", f"Yes. {who} agree.")
    reply = f"Yes. The draws from {naming.method(fit)} passed their check against the posterior."
    harmless = "Pareto k is high, but harmless here, since the weights are nearly equal."
    return Answer("converged", "good", reply, [harmless] * ((checks.pareto_k or 0) > 0.7))


def _accuracy(findings: Findings) -> list[str]:
    """How much the model explains, and how well it predicts."""
    lines = []
    # An R2 that rests on the unseen tail of a censored time is no headline.
    if findings.r2 and not (findings.r2.notes and findings.fit.model._spec.family.censored):
        share, of = float(findings.r2.value["mean"]), findings.r2.value.attrs["of"]
        lines.append(f"The model explains about {share:.0%} of {of} (Bayesian R²).")
    if findings.metrics:
        values = findings.metrics.value
        if "coverage" in values:
            lines.append(
                f"Its predictions miss the held-out rows by {number(values['mae'])} on average, "
                f"and its {percent(findings.prob)} intervals hold {values['coverage']:.0%} of them."
            )
        elif "concordance" in values:
            lines.append(
                f"Of the pairs of held-out rows whose order is known, it puts "
                f"{values['concordance']:.0%} in that order."
            )
        else:
            auc = values.get("auc", math.nan)
            auc = f", with an AUC of {auc:.2f}" * (not math.isnan(auc))
            lines.append(f"It labels {values['accuracy']:.0%} of the held-out rows rightly{auc}.")
    return lines


def _unjudged(findings: Findings) -> tuple[str, str] | None:
    """Why passing the checks means little, and how to check the fit instead."""
    if not misfit.count(findings):
        return "Not checked.", "on held-out rows, passed as test="
    if naming.draws(findings.fit) < misfit.LEAST_DRAWS:
        return (
            f"Not judged: the checks need at least {misfit.LEAST_DRAWS} draws.",
            "with more draws",
        )
    few = all(len(table) < 2 for table in misfit.tables(findings).values())
    if few and not misfit.saturated(findings):
        return "Not judged: there are too few rows to see a misfit.", "on more rows"
    return None


def fits(findings: Findings) -> Answer:
    """Whether the checks of ``fit.checks``, and any that the user asked for, found a misfit."""
    total, bad, extra = misfit.count(findings), misfit.failures(findings), _accuracy(findings)
    for rows, outcome in (
        ("Training", findings.training_misfit),
        ("Held-out", findings.test_misfit),
    ):
        extra += [f"{rows} rows: {note}" for note in outcome.notes]
    if bad:
        lines = [one.words for one in bad[:_MOST_LISTED]]
        lines += [f"{len(bad) - _MOST_LISTED} more are marked below."] * (len(bad) > _MOST_LISTED)
        reply = f"Not in every respect. {len(bad)} of the {total} checks failed."
        return Answer("fits", "bad", reply, [*lines, *misfit.limits(findings), *extra])
    if unjudged := _unjudged(findings):
        reason = findings.training_misfit.reason
        return Answer("fits", "unknown", unjudged[0], [reason] * (not total) + extra)
    lines = [f"None of the {total} checks failed."]
    if slight := misfit.slight(findings):
        lines.append(f"There is a real misfit in {listing(slight, 5)}, but too small to matter.")
    if clusters := misfit.clusters(findings):
        lines.append(f"Clustering was sought by {listing(clusters, _MOST_LISTED)}.")
    lines += misfit.limits(findings)
    rows = " and ".join(misfit.tables(findings))
    reply = f"Yes, as far as checked. The {rows} rows show no misfit that matters."
    return Answer("fits", "good", reply, [*lines, *extra])


def _about_priors(findings: Findings) -> list[str]:
    """Signs that the priors, not the data, decide part of the answer."""
    signs, spec = [], findings.fit.model._spec
    reason = findings.points.value.attrs.get("notes", {}).get("mle") if findings.points else None
    # A Student-t that is as good as normal has no best nu, which does no harm.
    if reason and not spec.layout.penalised and not reason.endswith("runs to its limit"):
        signs.append(f"The data alone do not settle every parameter: {reason}.")
    if findings.sensitivity:
        table = findings.sensitivity.value
        # Data seldom pin down a shape such as nu. If its default prior matters, the fit says so.
        chosen = spec.priors if isinstance(spec.priors, dict) else spec.family.parameters
        shapes = [name for name in spec.layout.scalars if name not in chosen]
        # The noise is excused only along with a shape: Student's sigma moves whenever nu does.
        if shapes != [spec.family.noise] and not spec.family.free_parameters:
            table = table.drop(index=shapes)
        # Nor a smooth's sd, which can move far while its curve stays put.
        table = table.drop(index=[spec.layout.labels[index] for index in spec.default_smoothness])
        if len(names := table.index[table["diagnosis"] != "ok"]):
            moved = listing(names, _MOST_LISTED)
            signs.append(f"A small change in the priors moves the estimates of {moved}.")
    return [" ".join(["Check that you believe the priors.", *signs])] if signs else []


def _about_rows(findings: Findings) -> list[str]:
    """Signs that single rows decide a score."""
    lines = []
    if findings.loo and findings.loo.value.warning:
        lines.append(
            "Look at the most influential rows, under Diagnostics. Single rows move this fit so "
            "much that its leave-one-out score is unreliable."
        )
    if findings.test_score and findings.test_score.notes:
        lines += findings.test_score.notes
    return lines


def _about_suggestions(findings: Findings) -> list[str]:
    """The best of the models that were tried."""
    if not findings.suggestions or (table := findings.suggestions.value).empty:
        return []
    best = table.iloc[0]
    return [
        f"Of the remedies that were fitted, the best is {best.formula} with the {best.family} "
        f"family, which gains {best.elpd_diff:,.1f} nats (se {best.se:,.1f}). See What to try."
    ]


def of(findings: Findings) -> list[Answer]:
    """The three answers for one fit."""
    first, second, wrong = converged(findings), fits(findings), problems.of(findings.fit)
    if wrong.draws:
        # Misfit and influence are measured on the draws, so they must wait for good ones.
        doubt = "This rests on draws that failed their checks."
        second = Answer("fits", "unknown", f"Not known yet. {doubt}", second.details)
        reply = "Do not use these estimates yet. Fit again, with the remedy given above."
        return [first, second, Answer("next", "bad", reply, wrong.priors)]
    # The priors come first, since one that is too tight also causes misfit.
    steps = [
        *(wrong.priors or _about_priors(findings)),
        *wrong.design,
        *_about_suggestions(findings),
        *misfit.remedies(findings),
        *_about_rows(findings),
    ]
    if wrong.modes:
        last = Answer("next", "bad", "Settle which mode to believe, as advised above.", steps)
    elif wrong.priors:
        reply = "Do not use these estimates yet. A default prior, not the data, is setting them."
        last = Answer("next", "bad", reply, steps)
    elif second.grade == "bad":
        last = Answer("next", "bad", "Improve the model before relying on it.", steps)
    elif unjudged := _unjudged(findings):
        last = Answer("next", "caution", f"Check the fit {unjudged[1]}.", steps)
    elif steps:
        last = Answer("next", "caution", "Look into the following before relying on it.", steps)
    else:
        tip = "It has not been scored out of sample; pass held-out rows for that."
        tips = [tip] * (findings.test is None and not findings.loo)
        last = Answer("next", "good", "Nothing. These checks found no reason to change it.", tips)
    return [first, second, last]
