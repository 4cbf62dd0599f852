"""A table with few rows beyond the coefficients, though each may hold many trials or events."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from bayesreg.diagnostics.misfit import shape
from bayesreg.diagnostics.misfit.finding import Finding
from bayesreg.posterior.penalised_fit import PenalisedFit


def _are_large_counts(model: PenalisedFit) -> bool:
    """Whether the rows are large counts, whose variance follows from their mean."""
    return bool(np.median(model.weights) >= model.response.pearson_threshold())


def saturated(model: PenalisedFit) -> bool:
    """Whether each row is a large count with a coefficient of its own, so nothing can misfit."""
    return model.spare <= 0 and _are_large_counts(model)


def check(model: PenalisedFit) -> list[Finding]:
    """Pearson's test of the fit of a few large counts."""
    if model.spare <= 0 or not _are_large_counts(model) or model.penalty:
        return []
    model = model.maximised()
    # The floor keeps one event in a row that expects almost none from deciding the test.
    statistic = float((model.scores**2 / model.weights.clip(0.5)).sum())
    ratio = statistic / model.spare
    p_value = float(special.chdtrc(model.spare, statistic))
    return [replace(shape.dispersion_finding(ratio, p_value), large=ratio >= shape.WIDE)]


def note(model: PenalisedFit) -> str:
    """A sentence on which checks were left out for want of rows."""
    if saturated(model):
        return (
            "The model has a coefficient for each row, so it reproduces the table. It assumes only "
            "that the trials or events are independent, which their totals cannot show."
        )
    made = "those of bias and dispersion" if check(model) else "that of bias"
    return f"There are too few rows, beyond the coefficients, for any check but {made}."
