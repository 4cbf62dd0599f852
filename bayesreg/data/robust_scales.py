"""Means and sds of columns that a few outlying values would otherwise dominate."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bayesreg.data.moments import Moments
from bayesreg.data.rows import Rows

# An outlier lies this many times further from the median than four in five of the other values.
_OUTLYING = 50
# Outliers are left out only where they raise a column's sd by this factor.
_INFLATED = 5
_GLANCE = 1000


def _summary(values: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """The weighted mean and sd of ``values`` without outliers, and the cut-off that was used.

    The cut-off is a distance from the median: 50 times the 80th percentile of the distances that
    are not zero.
    """
    away = np.abs(values - np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
    # A column may be zero in most rows, as in an interaction.
    varied = weights * (away > 0)
    if not varied.any():
        return values[0], 0.0, np.inf
    reach = _OUTLYING * np.quantile(away, 0.8, weights=varied, method="inverted_cdf")
    kept = weights * (away <= reach)
    mean = kept @ values / kept.sum()
    return mean, np.sqrt(kept @ (values - mean) ** 2 / max(kept.sum() - 1, 1)), reach


def _without_outliers(moments: Moments, rows: Rows) -> Iterator[tuple[int, float, float]]:
    """Yield (position, mean, sd), without outliers, for each design column that they distort.

    A column qualifies if outliers raise its sd more than fivefold. ``moments`` summarises the
    columns over the whole table, and ``rows`` may be a sample of it.
    """
    span = moments.high - moments.low
    sd = moments.sd
    if not rows.x.size:
        return
    glance = rows.x[:: -(-len(rows) // _GLANCE)]
    usual = np.quantile(np.abs(glance - np.median(glance, axis=0)), 0.7, axis=0)
    two_valued = ((glance == moments.low[:-1]) | (glance == moments.high[:-1])).all(axis=0)
    # A glance at a few rows spares most columns the sort.
    suspect = (span[:-1] > _OUTLYING / 4 * usual) & ~two_valued if rows.weights is None else sd[:-1]
    for k in np.flatnonzero(suspect):
        mean, robust_sd, reach = _summary(rows.x[:, k], rows.counts)
        if span[k] > reach and sd[k] > _INFLATED * robust_sd > 0:
            yield int(k), mean, robust_sd


def column_scales(
    moments: Moments, intercept: bool, rows: Rows | None
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and the scale of each design column and of the response, as two tuples.

    The scale is the sd if the model has an ``intercept``, and otherwise the root mean square. If
    ``rows`` are given, a design column that is dominated by outliers is measured without them.
    """
    means = moments.mean.copy()
    scales = moments.sd if intercept else moments.rms
    for k, mean, sd in () if rows is None else _without_outliers(moments, rows):
        means[k] = mean
        scales[k] = sd if intercept else np.hypot(mean, sd)
    return tuple(means.tolist()), tuple(scales.tolist())
