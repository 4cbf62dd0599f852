"""Rows with a predictor so far out that their curvature hides that of all the others."""

from __future__ import annotations

import numpy as np

from bayesreg.data.moments import Moments
from bayesreg.data.rows import Rows
from bayesreg.model.spec import Spec

FAR = 30


def inflation(spec: Spec) -> np.ndarray:
    """The factor by which outliers raise each column's sd over its robust sd; 1 without any."""
    moments = spec.moments
    bulk = np.array(spec.scales.spreads)
    whole = (moments.sd if spec.centred else moments.rms)[:-1]
    return np.where((whole > 4 * bulk) & (bulk > 0), whole / np.where(bulk > 0, bulk, 1), 1.0)


def distances(spec: Spec) -> tuple[Rows, np.ndarray] | None:
    """The rows at hand, and their distances in robust sds, in each column that has outliers.

    None if there is no such column, or the model is linear and Gaussian.
    """
    wild = inflation(spec) > 1
    if spec.linear_gaussian or not wild.any():
        return None
    rows = spec.source.sample_rows()
    return rows, np.abs(rows.x - spec.scales.means) / np.where(wild, spec.scales.spreads, np.inf)


def left_out(spec: Spec) -> Spec | None:
    """The model without the rows that have a far outlying predictor; None if there are none."""
    if not (measured := distances(spec)):
        return None
    rows, away = measured
    bulk = rows.take(away.max(axis=1) < FAR)
    return spec.on_rows(bulk, Moments.of(bulk)) if len(bulk) else None
