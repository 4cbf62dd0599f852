"""``bayesreg summary``: print a saved fit."""

from __future__ import annotations

import argparse

from bayesreg.cli import console, metrics, sources, writing
from bayesreg.report import naming, sections
from bayesreg.report.blocks import Section


def execute(options: argparse.Namespace) -> int:
    """Print the model, every estimate and the checks. Nothing is compiled."""
    fit = sources.regression(options.fit)
    summary = fit.summary(prob=options.prob)
    if options.format == "csv":
        writing.csv([summary.reset_index()])
        for problem in fit.diagnostics().problems:
            console.tell(f"warning: {problem}")
    elif options.format == "json":
        console.show(writing.strict_json({"prob": options.prob} | metrics.of_fit(fit, summary)))
    else:
        estimates = [sections.summary_table(summary, options.prob, most=len(summary))]
        parts = (
            f"{naming.title(fit.model)}\n{naming.origin(fit)}",
            sections.model(fit),
            Section("estimates", "Estimates", "", estimates),
            Section("diagnostics", "Diagnostics", "", sections.computation(fit)),
        )
        console.show("\n\n".join(map(str, parts)))
    return 0
