"""The numbers of a run, for metrics.json. What does not apply is null, with its reason."""

from __future__ import annotations

from typing import Any

import pandas as pd

import bayesreg as br
from bayesreg.report import sections
from bayesreg.report.document import Chapter, Report
from bayesreg.report.findings import Outcome
from bayesreg.report.verdict import Answer

type Entries = dict[str, Any]  # An object of metrics.json.

FORMAT_VERSION = 1


def of_fit(fit: br.Fit, summary: pd.DataFrame) -> Entries:
    """A fit's model, method, diagnostics and summary table, as entries of metrics.json."""
    model = fit.model
    checks = fit.diagnostics()
    return {
        "formula": model.formula,
        "family": model.family,
        "link": model.link,
        "rows": model.n_rows,
        "design_based": model.design_based,
        "priors": model.priors,
        "method": fit.method,
        "options": fit.options,
        "diagnostics": {"ok": checks.ok, "problems": checks.problems, **checks.values},
        "summary": summary,
    }


def _scalars(value: Any) -> Any:
    """A score, an estimate or a LOO result as a dict of its scalars. Other values pass as is."""
    if isinstance(value, br.Score | br.Estimate):
        bulky = ("pointwise", "history")
        return {name: field for name, field in vars(value).items() if name not in bulky}
    if not isinstance(value, pd.DataFrame) and hasattr(value, "elpd"):
        names = ("elpd", "se", "mcse", "p", "units", "df", "max_pareto_k")
        return {name: getattr(value, name) for name in names}
    return value


def _results(outcomes: dict[str, Outcome]) -> Entries:
    """Turn the analyses of a report into entries of metrics.json, keyed by their names.

    The entry "not_available" says why any has no result, and "notes" holds their warnings.
    """
    absent = {key: o.reason or "It does not apply." for key, o in outcomes.items() if not o}
    notes = {key: o.notes for key, o in outcomes.items() if o.notes}
    values = {key: _scalars(o.value) for key, o in outcomes.items()}
    return values | {"not_available": absent, "notes": notes}


def _verdict(answers: list[Answer]) -> Entries:
    """The grade, reply and details of each answer in the report's verdict, by its key."""
    return {a.key: {"grade": a.grade, "reply": a.reply, "details": a.details} for a in answers}


def _of_model(chapter: Chapter, file: str) -> Entries:
    """The entry of metrics.json for one model, whose saved fit is named ``file``."""
    findings = chapter.findings
    outcomes = {
        "point_estimates": findings.points,
        "typicality": findings.typicality,
        "smooths": findings.smooths,
        "effects": findings.effects,
        "odds_ratios": findings.odds_ratios,
        "rate_ratios": findings.rate_ratios,
        "time_ratios": findings.time_ratios,
        "hazard_ratios": findings.hazard_ratios,
        "training_misfit": findings.training_misfit,
        "test_misfit": findings.test_misfit,
        "training_checks": findings.training_checks,
        "test_checks": findings.test_checks,
        "test_log_likelihood": findings.test_score,
        **{f"test_log_likelihood_at_{point}": o for point, o in findings.plug_ins.items()},
        "training_log_likelihood": findings.training_score,
        "test_metrics": findings.metrics,
        "r2": findings.r2,
        "loo": findings.loo,
        "log_evidence": findings.evidence,
        "elbo": findings.elbo,
        "sensitivity": findings.sensitivity,
        "suggestions": findings.suggestions,
    }
    head = {"file": file, "passed": chapter.passed, "verdict": _verdict(chapter.verdict)}
    return head | of_fit(findings.fit, findings.summary) | _results(outcomes)


def of_run(report: Report, files: dict[str, str], plots: list[str]) -> Entries:
    """The whole of metrics.json: every model of a run, their comparison and the verdict."""
    return {
        "format_version": FORMAT_VERSION,
        "title": report.title,
        "prob": report.chapters[0].findings.prob,
        "passed": all(chapter.passed for chapter in report.chapters),
        "verdict": _verdict(report.verdict),
        "models": {c.name: _of_model(c, files[c.name]) for c in report.chapters},
        "comparison": _results(report.rankings) if report.comparison else None,
        "plots": plots,
        "versions": sections.versions(),
    }
