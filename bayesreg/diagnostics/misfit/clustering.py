"""Allow for a survey's clusters, in checks that take the rows to be independent."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bayesreg.data.missing_values import complete_rows
from bayesreg.diagnostics.misfit.finding import Finding
from bayesreg.diagnostics.misfit.sample import Sample
from bayesreg.diagnostics.misfit.variance_test import Component
from bayesreg.posterior.penalised_fit import PenalisedFit


def design_effect(drawn: Sample, model: PenalisedFit) -> float:
    """How many times a survey's clusters raise the variance of a coefficient's score, at most."""
    survey = drawn.spec.recipe.survey
    if survey is None or survey.clusters not in drawn.table:
        return 1.0
    survey = survey if survey.strata in drawn.table else replace(survey, strata=None)
    labels = complete_rows(drawn.table[survey.columns], "raise", new=True)
    if (cluster := survey.units(labels, model.rows.counts).cluster) is None:
        return 1.0
    terms = model.scores[:, None] * np.column_stack([np.ones(len(cluster)), model.dense])
    totals = Component(cluster).matrix().T @ terms
    return float(np.max((totals**2).sum(axis=0) / ((terms**2).sum(axis=0) + 1e-300), initial=1.0))


def discounted(findings: list[Finding], effect: float) -> list[Finding]:
    """Weaken the checks' p-values to allow for a survey's design ``effect``.

    Each p becomes p ** (1 / effect), as if a chi-square on 2 degrees of freedom were divided by it.
    The test for larger clusters already takes the survey's as its units, and is left alone.
    """
    return [
        f if f.kind == "clusters" else replace(f, p_value=f.p_value ** (1 / effect))
        for f in findings
    ]
