"""Several fits in one report: which predicts best, or whether the methods agree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pandas as pd

from bayesreg.base.errors import listing
from bayesreg.plots import forest_axes, forest_of_parameters
from bayesreg.report import naming, rendering
from bayesreg.report.blocks import ABSENT, Block, Pairs, Section, Table, Text, cautions, number
from bayesreg.report.findings import Findings, Outcome, attempt
from bayesreg.report.prose import Code, spaced
from bayesreg.report.verdict import Answer

type Rankings = dict[str, Outcome]

# Methods agree if each mean is within this many sds, and each sd within this share.
AGREEMENT = 0.2
_BY = {"test": "test log-likelihood", "loo": "leave-one-out score", "evidence": "evidence"}
_HEADINGS = {
    "elpd": "score",
    "elpd_diff": "less the best",
    "dse": "se of that",
    "weight": "stacking weight",
    "p": "effective parameters",
    "high_k": "unreliable rows",
    "mcse": "MC error",
    "log_evidence": "log evidence",
    "log_bayes_factor": "log Bayes factor",
}
_GRADES = ("good", "unknown", "caution", "bad")


def _one_model(findings: Mapping[str, Findings]) -> bool:
    """Whether all the fits are of the same model and priors, and differ only in their method."""
    first, *others = (one.fit.model for one in findings.values())
    return all(str(m) == str(first) and m.priors == first.priors for m in others)


def rank(findings: Mapping[str, Findings], compare: Callable[..., pd.DataFrame]) -> Rankings:
    """Rank the fits by test score, leave-one-out score and evidence, or say why one is lacking."""
    fits = {name: one.fit for name, one in findings.items()}
    rankings = {}
    for by, field in (("test", "test_score"), ("loo", "loo"), ("evidence", "evidence")):
        if by != "test" and _one_model(findings):
            rankings[by] = Outcome(reason="These are fits of one and the same model.")
        elif lacking := [o for one in findings.values() if not (o := getattr(one, field))]:
            rankings[by] = Outcome(reason=lacking[0].reason)
        else:
            data = next(iter(findings.values())).test if by == "test" else None
            rankings[by] = attempt(compare, fits, by=by, data=data)
    return rankings


def _agreement(findings: Mapping[str, Findings]) -> Answer:
    """Judge whether fits of one model by different methods agree in their means and sds.

    The reference is the exact fit, or else that by NUTS. Means must be within 0.2 of its sds, and
    sds within 20%.
    """
    order = {"exact": 0, "nuts": 1}
    base = min(findings, key=lambda name: order.get(findings[name].fit.method, 2))
    reference = findings[base].summary
    lines = []
    close = True
    for name, one in findings.items():
        if name != base:
            shift = ((one.summary["mean"] - reference["mean"]) / reference["sd"]).abs().max()
            change = (one.summary["sd"] / reference["sd"] - 1).abs().max()
            close = close and max(shift, change) <= AGREEMENT
            lines.append(
                f"Against {base!r}, the means of {name!r} differ by up to {shift:.2f} sd, and its "
                f"sds by up to {change:.0%}."
            )
    reply = f"Yes, to within {AGREEMENT} sd." if close else f"Not closely. Prefer {base!r}."
    return Answer("agree", "good" if close else "caution", reply, lines)


def _best(rankings: Rankings, doubtful: list[str]) -> Answer:
    """The report's answer to "Which predicts best?", from the rankings of the models.

    ``doubtful`` names the fits whose draws failed their checks, which adds a caution.
    """
    usable = {by: outcome for by, outcome in rankings.items() if outcome}
    if not usable:
        reasons = list(dict.fromkeys(outcome.reason for outcome in rankings.values()))
        return Answer("best", "unknown", "The models cannot be compared.", reasons)
    first, *rest = (f"By {_BY[by]}: {outcome.value.verdict}" for by, outcome in usable.items())
    notes = list(dict.fromkeys(note for outcome in usable.values() for note in outcome.notes))
    if doubtful:
        notes.append(f"The scores of {listing(doubtful)} rest on draws that failed their checks.")
    return Answer("best", "caution" if notes else "unknown", first, [*rest, *notes])


def _merged_answer(key: str, verdicts: Mapping[str, list[Answer]], fine: str) -> Answer:
    """Combine the models' answers to one of the report's questions, such as "Did it converge?".

    ``key`` names the question. The result has the worst of their grades, and a line for each model
    that is not good. ``fine`` is the reply if all are good.
    """
    grade = "good"
    lines = []
    for name, answers in verdicts.items():
        answer = next(each for each in answers if each.key == key)
        grade = max(grade, answer.grade, key=_GRADES.index)
        details = answer.details
        if key == "fits":  # Of a misfit, the opening repeats only the likeliest cause.
            details = details[:1] if answer.grade == "bad" else ()
        if answer.grade != "good":
            lines.append(spaced(f"{name}: {answer.reply}", *details))
    reply = f"Not for all. {len(verdicts) - len(lines)} of the {len(verdicts)} models passed."
    if key == "next":
        reply = "That depends on the model."
    return Answer(key, grade, reply if lines else fine, lines)


def answers(
    verdicts: Mapping[str, list[Answer]], findings: Mapping[str, Findings], rankings: Rankings
) -> list[Answer]:
    """The verdict on all fits together: convergence, fit, which is best, and what to do."""
    doubtful = [
        name for name, one in findings.items() if not one.fit._posterior.diagnostics.computed
    ]
    return [
        _merged_answer("converged", verdicts, "Yes, for every model."),
        _merged_answer("fits", verdicts, "Yes for every model, as far as checked."),
        _agreement(findings) if _one_model(findings) else _best(rankings, doubtful),
        _merged_answer(
            "next", verdicts, "Nothing. These checks found no reason to change a model."
        ),
    ]


def _side_by_side(findings: Mapping[str, Findings]) -> Table:
    """A table of each parameter's posterior mean ± sd, with a column for each fit."""
    columns = {
        name: {
            parameter: f"{number(row['mean'], row['sd'])} ± {number(row['sd'], row['sd'])}"
            for parameter, row in one.overall.iterrows()
        }
        for name, one in findings.items()
    }
    frame = pd.DataFrame(columns).rename_axis("parameter").fillna(ABSENT)
    return Table.of("Posterior mean ± sd", frame, wordy=False)


def _blocks(findings: Mapping[str, Findings], rankings: Rankings, plots: bool) -> Iterator[Block]:
    """Yield the comparison section's content: the models, rankings, estimates and any plots."""
    fits = [one.fit for one in findings.values()]
    rows = [(fit.model.formula, fit.model.family, naming.method(fit)) for fit in fits]
    frame = pd.DataFrame(rows, list(findings), ["formula", "family", "method"]).rename_axis("model")
    alike = frame.nunique() == 1
    if alike.any():
        common = frame.iloc[0][alike].items()
        yield Pairs("In common", [(str(k), Code(v) if k == "formula" else v) for k, v in common])
    if not alike.all():
        yield Table.of("The models", frame.loc[:, ~alike], code=["formula"])
    for by, outcome in rankings.items():
        if outcome:
            table = outcome.value.drop(columns="method", errors="ignore")
            digits = dict.fromkeys(table.select_dtypes(np.floating), 2)
            yield Table.of(f"By {_BY[by]}", table, names=_HEADINGS, digits=digits)
            if units := outcome.value.attrs.get("units"):
                yield Text(f"Independent units of the standard errors: {units}.")
            yield from cautions(outcome.notes)
        elif not _one_model(findings):
            yield Text(f"No ranking by {_BY[by]}. {outcome.reason}", "absent")
    yield _side_by_side(findings)
    if not plots:
        return
    first = next((by for by, outcome in rankings.items() if outcome), None)
    if first and not _one_model(findings):
        yield rendering.draw(
            "comparison", f"The models by {_BY[first]}.", rankings[first].value.plot
        )
    if any(forest_axes.slopes(one.spec) for one in findings.values()):
        posteriors = {name: one.fit._posterior for name, one in findings.items()}
        caption = "The slopes of each model."
        prob = next(iter(findings.values())).prob
        yield rendering.draw(
            "forest", caption, forest_of_parameters.coefficients, posteriors, None, prob
        )


def section(findings: Mapping[str, Findings], rankings: Rankings, plots: bool) -> Section:
    """The section that compares the fits."""
    guide = (
        "Higher scores are better. A difference is clear only if it is above about 4 and twice its "
        "standard error, or more with few groups. The evidence also depends on how wide the "
        "priors are."
    )
    return Section("comparison", "Comparison", guide, list(_blocks(findings, rankings, plots)))
