"""The section on scores: how well a fit predicts."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from bayesreg.report.blocks import Block, Pairs, Section, Table, Text, cautions, number, percent
from bayesreg.report.findings import POINTS, Findings, Outcome

_METRICS = {
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
    "crps": "CRPS",
    "log_loss": "log loss",
    "brier": "Brier score",
    "auc": "AUC",
    "rps": "ranked probability score",
    "concordance": "concordance (Harrell's C)",
}


def _remarks(outcomes: dict[str, Outcome]) -> Iterator[Block]:
    """Paragraphs for a report: the warnings of these analyses, then why any has no result."""
    yield from cautions(dict.fromkeys(note for one in outcomes.values() for note in one.notes))
    absent: dict[str, list[str]] = {}
    for name, outcome in outcomes.items():
        if outcome.reason:
            absent.setdefault(outcome.reason, []).append(name)
    for reason, names in absent.items():
        yield Text(f"Not available: {'; '.join(names)}. {reason}", "absent")


def _log_scores(findings: Findings) -> Iterator[Block]:
    """The table of test, leave-one-out and training log scores, with its remarks."""
    outcomes = {"test log-likelihood": findings.test_score}
    for point, name in POINTS.items():
        # A point that does not exist was explained under "MAP against mean".
        if findings.test_score and point not in findings.missing_points:
            outcomes[f"test, at the {name} alone"] = findings.plug_ins[point]
    outcomes["leave-one-out"] = findings.loo
    outcomes["training rows (optimistic)"] = findings.training_score
    rows = {}
    for name, outcome in outcomes.items():
        if (score := outcome.value) is None:
            continue
        if outcome is findings.loo:
            n = score.n_data_points
            rows[name] = [score.elpd, score.se, score.elpd / n, n, score.mcse]
        else:
            rows[name] = [score.total, score.se, score.mean, score.n, score.mcse]
    digits = {"total": 2, "se": 2, "per row": 4, "rows": 0, "MC error": 3}
    frame = pd.DataFrame(list(rows.values()), list(rows), list(digits), dtype=float)
    if rows:
        yield Table.of("Log predictive scores", frame, digits=digits)
    scored = {"held-out": findings.test_score, "training": findings.training_score}
    if units := ", ".join(f"{one.value.units} ({name})" for name, one in scored.items() if one):
        yield Text(f"Independent units of the standard errors: {units}.")
    yield from _remarks(outcomes)


def _accuracy(findings: Findings) -> Iterator[Block]:
    """The table of errors on the held-out rows, such as the RMSE, with its remarks."""
    if findings.metrics:
        values = findings.metrics.value
        frame = pd.DataFrame({"value": values, "se": pd.Series(values.attrs["se"])})
        names = _METRICS | {"coverage": f"coverage of the {percent(findings.prob)} interval"}
        yield Table.of("Accuracy on the held-out rows", frame.rename(index=names), by="se")
    if findings.test is not None:
        yield from _remarks({"accuracy": findings.metrics})


def _whole_model(findings: Findings) -> Iterator[Block]:
    """R², the effective number of parameters, the log evidence and the ELBO, with remarks."""
    lines = []
    if findings.r2:
        r2 = findings.r2.value
        interval = f"{percent(findings.prob)} interval {r2['lower']:.3f} to {r2['upper']:.3f}"
        lines.append(("Bayesian R²", f"{r2['mean']:.3f} of {r2.attrs['of']} ({interval})"))
    if findings.loo:
        lines.append(("effective parameters", f"{findings.loo.value.p:.1f}"))
    estimates = {"log evidence": findings.evidence, "ELBO": findings.elbo}
    for name, outcome in estimates.items():
        if outcome:
            one = outcome.value
            error = f"MC error {number(float(f'{one.mcse:.2g}'))}; " if one.mcse else ""
            lines.append((name, f"{one.value:,.2f} ({error}{one.method})"))
    if lines:
        yield Pairs("The model as a whole", lines)
    yield from _remarks({"Bayesian R²": findings.r2} | estimates)


def section(findings: Findings) -> Section:
    """The section on scores: log scores, accuracy on held-out rows, R² and the evidence."""
    guide = (
        "The test log-likelihood sums, over held-out rows, the log of each row's probability "
        "averaged over the posterior. Higher is better, but only between models scored on the "
        "same rows. Leave-one-out estimates the same for the training rows."
    )
    blocks = [*_log_scores(findings), *_accuracy(findings), *_whole_model(findings)]
    return Section("scores", "Scores", guide, blocks)
