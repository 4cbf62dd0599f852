"""Several fits in one report: which predicts best, or whether the methods agree."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from bayesreg.base.errors import listing
from bayesreg.model.spec import Spec
from bayesreg.plots import forests
from bayesreg.report import naming, pictures
from bayesreg.report.blocks import ABSENT, Block, Pairs, Section, Table, Text, number
from bayesreg.report.findings import Findings, Outcome, attempt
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
    """Whether the fits differ only in how they were computed."""
    first, *others = (one.fit.model for one in findings.values())
    return all(str(m) == str(first) and m.priors == first.priors for m in others)


def rank(findings: Mapping[str, Findings], compare: Callable[..., pd.DataFrame]) -> Rankings:
    """Rank the fits by test score, leave-one-out score and evidence, or say why one is lacking."""
    fits, rankings = {name: one.fit for name, one in findings.items()}, {}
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
    """Answer whether several fits of one model have the means and sds of the most exact one."""
    order = {"exact": 0, "nuts": 1}
    base = min(findings, key=lambda name: order.get(findings[name].fit.method, 2))
    reference, lines, close = findings[base].summary, [], True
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
    """Answer which model predicts best, with a caution if some fits' draws are ``doubtful``."""
    usable = {by: outcome for by, outcome in rankings.items() if outcome}
    if not usable:
        reasons = list(dict.fromkeys(outcome.reason for outcome in rankings.values()))
        return Answer("best", "unknown", "The models cannot be compared.", reasons)
    first, *rest = (f"By {_BY[by]}: {outcome.value.verdict}" for by, outcome in usable.items())
    notes = list(dict.fromkeys(note for outcome in usable.values() for note in outcome.notes))
    if doubtful:
        notes.append(f"The scores of {listing(doubtful)} rest on draws that failed their checks.")
    return Answer("best", "caution" if notes else "unknown", first, [*rest, *notes])


def _leading(answer: Answer) -> Sequence[str]:
    """The details of an answer that the opening repeats; of a misfit, only the likeliest cause."""
    return answer.details[: answer.grade == "bad"] if answer.key == "fits" else answer.details


def _merged_answer(key: str, verdicts: Mapping[str, list[Answer]], fine: str) -> Answer:
    """Merge each model's answer to the question ``key``; ``fine`` is the reply if all are good."""
    own = {name: next(a for a in answers if a.key == key) for name, answers in verdicts.items()}
    grade = max((answer.grade for answer in own.values()), key=_GRADES.index)
    lines = [
        " ".join([f"{name}: {answer.reply}", *_leading(answer)])
        for name, answer in own.items()
        if answer.grade != "good"
    ]
    if not lines:
        return Answer(key, grade, fine)
    good = len(own) - len(lines)
    if key == "next":
        return Answer(key, grade, "That depends on the model.", lines)
    return Answer(key, grade, f"Not for all. {good} of the {len(own)} models passed.", lines)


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
            for parameter, row in one.summary[~one.is_effect].iterrows()
        }
        for name, one in findings.items()
    }
    names = list(dict.fromkeys(parameter for cells in columns.values() for parameter in cells))
    frame = pd.DataFrame(columns, pd.Index(names, name="parameter")).fillna(ABSENT)
    return Table.of("Posterior mean ± sd", frame, wordy=False)


def _slopes(spec: Spec) -> list[str]:
    """The first formula's coefficients but its intercept, or the other formulas' if it has none."""
    layout = spec.layout
    if len(layout.indices("coef")):
        return [name for name in spec.recipe.design.names if name != "Intercept"]
    return [layout.labels[index] for index in layout.indices("further")]


def section(findings: Mapping[str, Findings], rankings: Rankings, plots: bool) -> Section:
    """The section that compares the fits: their rankings, and their estimates side by side."""
    fits = [one.fit for one in findings.values()]
    rows = [(fit.model.formula, fit.model.family, naming.method(fit)) for fit in fits]
    frame = pd.DataFrame(rows, list(findings), ["formula", "family", "method"]).rename_axis("model")
    alike = frame.nunique() == 1
    blocks: list[Block] = []
    if alike.any():
        blocks.append(Pairs("In common", [(str(k), v) for k, v in frame.iloc[0][alike].items()]))
    if not alike.all():
        blocks.append(Table.of("The models", frame.loc[:, ~alike]))
    for by, outcome in rankings.items():
        if not outcome:
            if not _one_model(findings):
                blocks.append(Text(f"No ranking by {_BY[by]}. {outcome.reason}", "absent"))
            continue
        table = outcome.value.drop(columns="method", errors="ignore")
        digits = dict.fromkeys(table.select_dtypes(np.floating), 2)
        blocks.append(Table.of(f"By {_BY[by]}", table, names=_HEADINGS, digits=digits))
        if units := outcome.value.attrs.get("units"):
            blocks.append(Text(f"Independent units of the standard errors: {units}."))
        blocks += [Text(note, "caution") for note in outcome.notes]
    blocks.append(_side_by_side(findings))
    first = next((by for by, outcome in rankings.items() if outcome), None)
    if plots and first and not _one_model(findings):
        caption = f"The models by {_BY[first]}."
        blocks.append(pictures.draw("comparison", caption, rankings[first].value.plot))
    if plots:
        posteriors = {name: one.fit._posterior for name, one in findings.items()}
        names = [name for fit in fits for name in _slopes(fit.model._spec)]
        caption, prob = "The slopes of each model.", next(iter(findings.values())).prob
        if names:
            plot = forests.coefficients
            blocks.append(pictures.draw("forest", caption, plot, posteriors, names, prob))
    guide = (
        "Higher scores are better. A difference is clear only if it is above about 4 and twice its "
        "standard error, or more with few groups. The evidence also depends on how wide the "
        "priors are."
    )
    return Section("comparison", "Comparison", guide, blocks)
