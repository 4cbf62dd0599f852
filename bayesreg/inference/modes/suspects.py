"""What in the data is the likely cause, once a fit has failed a check."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.base.problems import Problem
from bayesreg.inference.modes import leverage
from bayesreg.model import predictors
from bayesreg.model.families import likelihood_shape
from bayesreg.model.spec import Spec


def _outlying_predictor(spec: Spec) -> Problem | None:
    """A clause that names the row with the most extreme predictor, if one is far out."""
    if not (measured := leverage.distances(spec)) or measured[1].max() < leverage.FAR:
        return None
    rows, away = measured
    row, index = np.unravel_index(away.argmax(), away.shape)
    return Problem(
        "draws",
        "row {row}, where {name!r} is {value:.4g}, {sds:.2g} sds from the bulk of its values. "
        "Check that row, or transform the column.",
        {
            "row": listing(rows.index[[row]]),
            "name": spec.layout.labels[index],
            "value": rows.x[row, index],
            "sds": away.max(),
        },
    )


def collapse(spec: Spec, theta: np.ndarray, below: float) -> Problem | None:
    """A clause on rows that are fitted exactly, if sigma has collapsed in a draw of ``theta``.

    It has if it is ``below`` that share of the response's scale. With heavy tails, a fit can pass
    exactly through tied rows and call the rest outliers.
    """
    rows = spec.rows
    n = spec.moments.n
    layout = spec.layout
    scale = likelihood_shape.collapsible_scale(spec.family)
    if rows is None or scale not in layout.scalars:
        return None
    width = layout.width
    at = layout.scalars[scale]
    point = theta[theta[:, at].argmin()]
    if not point[at] < below * spec.scales.spread:
        return None
    errors = rows.response - predictors.linear_predictor(layout, rows.fixed(), point)
    exact = rows.counts @ (np.abs(errors) < 100 * point[at] + 1e-9 * spec.scales.spread)
    if not 2 * width < exact < n:
        return None
    # Sigma is held off zero once nu exceeds the odds of a row being fitted exactly.
    least = max(3, np.ceil(2 * exact / (n - exact)))
    bounded = {"dist": "TruncatedNormal", "mu": 10, "sigma": 20, "lower": least}
    return Problem(
        "draws",
        "that {exact:,.0f} of {n:,.0f} rows can be fitted exactly, as happens with ties or a "
        "ceiling, so sigma collapses to zero and the rest count as outliers. Use another family, "
        "or bound the tails with "
        "priors={{'nu': br.Prior('TruncatedNormal', mu=10, sigma=20, lower={least:.0f})}}.",
        {"exact": exact, "n": n, "least": least},
        {"priors": {"nu": bounded}},
    )


def refuse_pole(spec: Spec, theta: np.ndarray) -> None:
    """Raise that the posterior is improper, if sigma is mere rounding error at ``theta``."""
    if reason := collapse(spec, theta[None], 1e-11):
        raise BayesRegError(f"The posterior is improper. The cause is {reason}")


def causes(spec: Spec, draws: np.ndarray) -> list[Problem]:
    """Likely causes in the data of a fit's failed checks: an outlying predictor, or tied rows."""
    suspects = _outlying_predictor(spec), collapse(spec, draws, 1e-4)
    opening = "A likely cause of the failed checks is "
    return [replace(cause, wording=opening + cause.wording) for cause in suspects if cause]
