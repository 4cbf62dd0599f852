"""The opening of a report: whether it converged, whether it fits, and what to do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bayesreg.base.errors import listing
from bayesreg.base.problems import Kind
from bayesreg.base.results import HIGH_PARETO_K
from bayesreg.report import misfit, naming
from bayesreg.report.blocks import number, percent, wrap
from bayesreg.report.findings import Findings
from bayesreg.report.prose import Code, Prose

QUESTIONS = {
    "converged": "Did it converge?",
    "fits": "Does it fit?",
    "best": "Which predicts best?",
    "agree": "Do the methods agree?",
    "next": "What should be done?",
}
_MOST_LISTED = 5
# A row that moves a parameter by this many sds puts its estimate in doubt.
_LARGE_SHIFT = 1.0
# In a small table, a right model's largest residual often moves a scale such as sigma by that much.
_LARGE_SHIFT_OF_SCALE = 2.0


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
        """The question and its reply, then the details as a bulleted list, for a terminal."""
        lines = [wrap(line, "      ", "    - ") for line in self.details]
        return "\n".join([wrap(f"{self.question} {self.reply}"), *lines])


def _problems(findings: Findings, *kinds: Kind) -> list[str]:
    """The messages of the checks that failed in fitting, of these ``kinds``, such as "draws"."""
    return [str(problem) for problem in findings.fit._posterior.diagnostics.of_kind(*kinds)]


def converged(findings: Findings) -> Answer:
    """The report's answer to "Did it converge?": whether the draws represent the posterior."""
    fit = findings.fit
    modes = _problems(findings, "modes")
    if draws := _problems(findings, "draws"):
        reply = "No. The numbers below may be wrong, whatever the quality of the model."
        return Answer("converged", "bad", reply, draws + modes)
    if modes:
        reply = "Not to one answer. The model and the data allow several, however long it runs."
        return Answer("converged", "bad", reply, modes)
    if fit.method == "exact":
        what = "pseudo-posterior" if fit.model.design_based else "posterior"
        return Answer("converged", "good", f"Yes. The {what} is exact, with nothing to converge.")
    if fit.method == "nuts":
        chains = fit.options["chains"]
        who = f"The {chains} chains" if chains > 1 else "The two halves of the one chain"
        return Answer("converged", "good", f"Yes. {who} agree.")
    reply = f"Yes. The draws from {naming.method(fit)} passed their check against the posterior."
    harmless = "Pareto k is high, but harmless here, since the weights are nearly equal."
    high = (fit.diagnostics().pareto_k or 0) > HIGH_PARETO_K
    return Answer("converged", "good", reply, [harmless] if high else [])


def _accuracy(findings: Findings) -> Iterator[str]:
    """Sentences on how much the model explains, and on how well it predicts held-out rows."""
    if r2 := findings.r2:
        share = r2.value["mean"]
        of = r2.value.attrs["of"]
        sentence = f"The model explains about {share:.0%} of {of} (Bayesian R²)."
        yield from findings.spec.response.recording.r2_headline(sentence, r2.notes)
    if (values := findings.metrics.value) is None:
        return
    if "coverage" in values:
        yield (
            f"Its predictions miss the held-out rows by {number(values['mae'])} on average, "
            f"and its {percent(findings.prob)} intervals hold {values['coverage']:.0%} of them."
        )
    elif "concordance" in values:
        yield (
            f"Of the pairs of held-out rows whose order is known, it puts "
            f"{values['concordance']:.0%} in that order."
        )
    else:
        auc = f", with an AUC of {values['auc']:.2f}" if "auc" in values.dropna() else ""
        yield f"It labels {values['accuracy']:.0%} of the held-out rows rightly{auc}."


def _unjudged(findings: Findings) -> tuple[str, str] | None:
    """Why the goodness-of-fit checks cannot give a verdict, and what to do; None if they can.

    The reason is that there are no checks, too few draws or too few rows.
    """
    if not misfit.count(findings):
        return "Not checked.", "on held-out rows, passed as test="
    if naming.draws(findings.fit) < misfit.LEAST_DRAWS:
        return (
            f"Not judged: the checks need at least {misfit.LEAST_DRAWS} draws.",
            "with more draws",
        )
    tables = misfit.tables(findings)
    # A model that reproduces a table of large counts leaves nothing to check.
    saturated = "training" in tables and tables["training"].attrs["saturated"]
    if all(len(table) < 2 for table in tables.values()) and not saturated:
        return "Not judged: there are too few rows to see a misfit.", "on more rows"
    return None


def fits(findings: Findings) -> Answer:
    """The report's answer to "Does it fit?", from the goodness-of-fit and predictive checks."""
    total = misfit.count(findings)
    bad = misfit.failures(findings)
    extra = [
        *_accuracy(findings),
        *(f"Training rows: {note}" for note in findings.training_misfit.notes),
        *(f"Held-out rows: {note}" for note in findings.test_misfit.notes),
    ]
    if bad:
        lines = [one.words for one in bad[:_MOST_LISTED]]
        if more := len(bad) - len(lines):
            lines.append(f"{more} more are marked below.")
        reply = f"Not in every respect. {len(bad)} of the {total} checks failed."
        return Answer("fits", "bad", reply, [*lines, *misfit.limits(findings), *extra])
    if unjudged := _unjudged(findings):
        details = extra if total else [findings.training_misfit.reason, *extra]
        return Answer("fits", "unknown", unjudged[0], details)
    lines = [f"None of the {total} checks failed."]
    if slight := misfit.slight(findings):
        lines.append(f"There is a real misfit in {listing(slight, 5)}, but too small to matter.")
    if clusters := misfit.gathered(findings, "clusters"):
        lines.append(f"Clustering was sought by {listing(clusters, _MOST_LISTED)}.")
    rows = " and ".join(misfit.tables(findings))
    reply = f"Yes, as far as checked. The {rows} rows show no misfit that matters."
    return Answer("fits", "good", reply, [*lines, *misfit.limits(findings), *extra])


def _about_priors(findings: Findings) -> list[str]:
    """Advice to check the priors, if there are signs that they decide part of the answer."""
    signs = []
    spec = findings.spec
    if (reason := findings.missing_points.get("mle")) and not spec.layout.penalised:
        sentence = f"The data alone do not settle every parameter: {reason}."
        signs += spec.response.missing_mle_caution(sentence, findings.points.value["mle"].isna())
    if findings.sensitivity:
        table = findings.sensitivity.value
        chosen = spec.priors if isinstance(spec.priors, dict) else spec.family.parameters
        defaults = [name for name in spec.layout.scalars if name not in chosen]
        table = table.drop(index=spec.response.unquestioned_priors(defaults))
        # A smooth's sd can move far while its curve stays put.
        table = table.drop(index=[spec.layout.labels[index] for index in spec.default_smoothness])
        if len(names := table.index[table["diagnosis"] != "ok"]):
            moved = listing(names, _MOST_LISTED)
            signs.append(f"A small change in the priors moves the estimates of {moved}.")
    return [" ".join(["Check that you believe the priors.", *signs])] if signs else []


def _about_influence(findings: Findings) -> list[str]:
    """Advice to check the row that moves an estimate most, if it moves it far."""
    if (rows := findings.influence.value) is None:
        return []
    scales = findings.spec.layout.scalars
    large = [
        (abs(shift), at, name)
        for name, (at, shift) in rows.attrs["largest"].items()
        if abs(shift) >= (_LARGE_SHIFT_OF_SCALE if name in scales else _LARGE_SHIFT)
    ]
    if not large:
        return []
    shift, at, name = max(large)
    return [
        f"Leaving out row {listing(rows.index[[at]])} would move {name!r} by about {shift:.1f} sd. "
        f"Check that row, and see Diagnostics."
    ]


def _steps(findings: Findings) -> Iterator[str]:
    """Yield the report's advice: doubts about a design, remedies, and any row that counts much."""
    yield from _problems(findings, "design")
    if findings.suggestions and not findings.suggestions.value.empty:
        best = findings.suggestions.value.iloc[0]
        yield Prose(
            "Of the remedies that were fitted, the best is ",
            Code(best.formula),
            f" with the {best.family} family, which gains {best.elpd_diff:,.1f} nats (se "
            f"{best.se:,.1f}). See What to try.",
        )
    yield from misfit.remedies(findings)
    yield from _about_influence(findings)


def _about_scores(findings: Findings) -> Iterator[str]:
    """Yield the cautions that concern only a predictive score, and leave the estimates standing."""
    if findings.loo and findings.loo.value.warning:
        yield (
            "The leave-one-out score is unreliable, since its approximation fails for some rows. "
            "The estimates and their intervals do not use that approximation. To compare models, "
            "use fit.loo(refit=True) or fit.kfold()."
        )
        rows = findings.influence.value
        if rows is not None and len(lone := rows.index[~rows["reliable"]]):
            yield (
                f"It fails where the other rows cannot confirm what one row says, as for row "
                f"{listing(lone[:1])}. Diagnostics lists such rows."
            )
    yield from findings.test_score.notes


def of(findings: Findings) -> list[Answer]:
    """Answer the three questions for one fit: whether it converged, whether it fits, what to do."""
    first = converged(findings)
    second = fits(findings)
    priors = _problems(findings, "prior", "undetermined")
    if _problems(findings, "draws"):
        # Misfit and influence are measured on the draws, so they must wait for good ones.
        reply = "Not known yet. This rests on draws that failed their checks."
        second = Answer("fits", "unknown", reply, second.details)
        reply = "Do not use these estimates yet. Fit again, with the remedy given above."
        return [first, second, Answer("next", "bad", reply, priors)]
    # The priors come first, since one that is too tight also causes misfit.
    steps = [*(priors or _about_priors(findings)), *_steps(findings)]
    scores = list(_about_scores(findings))
    grade = "bad"
    if _problems(findings, "modes"):
        reply = "Settle which mode to believe, as advised above."
    elif priors:
        reply = "Do not use these estimates yet. A default prior, not the data, is setting them."
    elif second.grade == "bad":
        reply = "Improve the model before relying on it."
    elif unjudged := _unjudged(findings):
        grade = "caution"
        reply = f"Check the fit {unjudged[1]}."
    elif steps:
        grade = "caution"
        reply = "Look into the following before relying on it."
    elif scores:
        grade = "good"
        reply = "Nothing, for the estimates. Only a predictive score needs care."
    else:
        grade = "good"
        reply = "Nothing. These checks found no reason to change it."
        if findings.test is None and not findings.loo:
            steps = ["It has not been scored out of sample; pass held-out rows for that."]
    return [first, second, Answer("next", grade, reply, [*steps, *scores])]
