"""What in the data is the likely cause, once a fit has failed a check."""

from __future__ import annotations

import numpy as np

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.base.problems import Problem
from bayesreg.inference.modes import leverage
from bayesreg.model import predictors
from bayesreg.model.spec import Spec


def _stray(spec: Spec) -> str | None:
    if not (measured := leverage.distances(spec)) or measured[1].max() < leverage.FAR:
        return None
    rows, away = measured
    row, index = np.unravel_index(away.argmax(), away.shape)
    return (
        f"row {listing(rows.index[[row]])}, where {spec.layout.labels[index]!r} is "
        f"{rows.x[row, index]:.4g}, {away.max():.2g} sds from the bulk of its values. Check that "
        f"row, or transform the column."
    )


def collapse(spec: Spec, theta: np.ndarray, below: float) -> str | None:
    """Describe a point among ``theta`` whose sigma is ``below`` that share of the spread of y.

    With heavy tails, a fit can pass exactly through tied rows and call the rest outliers.
    """
    rows, n, family, layout = spec.rows, spec.moments.n, spec.family, spec.layout
    tails = [name for name, parameter in family.free.items() if parameter.levels_off]
    if rows is None or not (family.additive and tails and family.noise in layout.scalars):
        return None
    width, at = layout.width, layout.scalars[str(family.noise)]
    point = theta[theta[:, at].argmin()]
    if not point[at] < below * spec.scales.spread:
        return None
    errors = rows.response - predictors.linear_predictor(layout, rows.fixed(), point)
    exact = rows.counts @ (np.abs(errors) < 100 * point[at] + 1e-9 * spec.scales.spread)
    if not 2 * width < exact < n:
        return None
    # Sigma is held off zero once nu exceeds the odds of a row being fitted exactly.
    least = max(3, np.ceil(2 * exact / (n - exact)))
    return (
        f"that {exact:,.0f} of {n:,.0f} rows can be fitted exactly, as happens with ties or a "
        f"ceiling, so sigma collapses to zero and the rest count as outliers. Use another family, "
        f"or bound the tails with "
        f"priors={{'nu': br.Prior('TruncatedNormal', mu=10, sigma=20, lower={least:.0f})}}."
    )


def refuse_pole(spec: Spec, theta: np.ndarray) -> None:
    """Refuse a posterior whose search ended where sigma is mere rounding error."""
    if reason := collapse(spec, theta[None], 1e-11):
        raise BayesRegError(f"The posterior is improper. The cause is {reason}")


def causes(spec: Spec, draws: np.ndarray) -> list[Problem]:
    """One sentence, with a remedy, for each suspect."""
    suspects = _stray(spec), collapse(spec, draws, 1e-4)
    wording = "A likely cause of the failed checks is {cause}"
    return [Problem("draws", wording, {"cause": cause}) for cause in suspects if cause]
