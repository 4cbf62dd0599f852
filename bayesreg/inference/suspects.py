"""What in the data is the likely cause, once a fit has failed a check."""

from __future__ import annotations

import numpy as np

from bayesreg.errors import listing
from bayesreg.inference import strays
from bayesreg.posterior import Posterior


def _stray(posterior: Posterior) -> str | None:
    spec = posterior.spec
    if not (found := strays.distances(spec)) or found[1].max() < strays.FAR:
        return None
    rows, away = found
    row, slot = np.unravel_index(away.argmax(), away.shape)
    return (
        f"row {listing(rows.index[[row]])}, where {spec.layout.labels[slot]!r} is "
        f"{rows.x[row, slot]:.4g}, {away.max():.2g} sds from the bulk of its values. Check that "
        f"row, or transform the column."
    )


def _collapse(posterior: Posterior) -> str | None:
    """With heavy tails, a fit can pass exactly through tied rows and call the rest outliers."""
    spec, flat = posterior.spec, posterior.flat
    if spec.rows is None or not {"sigma", "nu"} <= set(spec.family.parameters):
        return None
    sigma, rows = flat[:, spec.layout.labels.index("sigma")], spec.rows
    if spec.family.link != "identity" or sigma.min() > 1e-4 * spec.scales.spread:
        return None
    fitted = rows.x @ flat[sigma.argmin(), : spec.layout.width]
    errors = rows.response - fitted - (0.0 if rows.offset is None else rows.offset)
    exact = rows.counts @ (np.abs(errors) < 100 * sigma.min() + 1e-9 * np.abs(fitted))
    if not 2 * spec.layout.width < exact < spec.summary.n:
        return None
    return (
        f"that {exact:,.0f} of {spec.summary.n:,.0f} rows can be fitted exactly, as happens with "
        f"ties or a ceiling, so sigma collapses to zero and the rest count as outliers. Use "
        f"another family, or bound the tails with "
        f"priors={{'nu': br.Prior('TruncatedNormal', mu=10, sigma=20, lower=3)}}."
    )


def causes(posterior: Posterior) -> tuple[str, ...]:
    """One sentence, with a remedy, for each suspect."""
    found = (find(posterior) for find in (_stray, _collapse))
    return tuple(f"A likely cause of the failed checks is {text}" for text in found if text)
