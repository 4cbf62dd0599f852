"""The cubic Taylor expansion of a log-likelihood, from the derivatives of its family."""

from __future__ import annotations

import numpy as np

from bayesreg.accelerate.taylor.polynomial import Polynomial, paths
from bayesreg.accelerate.taylor.whitening_basis import WhiteningBasis
from bayesreg.data.rows import Rows
from bayesreg.model.families.base import ETA, Values, unlinked

# A row's remainder is measured this many posterior sds from the centre.
_REACH = 2.5
_BLOCK_CELLS = 1 << 16


def expand(axes: WhiteningBasis, rows: Rows) -> tuple[Polynomial, np.ndarray]:
    """The cubic Taylor expansion of the rows' log-likelihood, and each row's error 2.5 sds out."""
    names = (ETA, *axes.family.parameters)
    size = len(axes.indices)
    every = paths(len(names), 3)
    scales = tuple(axes.links.items())

    def logpdf(y: np.ndarray, values: Values) -> np.ndarray:
        """Each row's log density, from parameter values on the scales of their links."""
        return axes.family.logpdf(y, unlinked(values, scales))

    values = dict(zip(names, axes.predictors(rows), strict=True)) | rows.known
    wanted = tuple(tuple(names[k] for k in path) for path in every)
    derivatives = axes.family.linked_partials(rows.response, values, wanted, scales)
    slopes = {path: rows.counts * each for path, each in zip(every, derivatives, strict=True)}
    here = rows.counts * logpdf(rows.response, values)
    misses = np.zeros(len(rows))
    polynomial = Polynomial.constant(size, float(here.sum()))
    sds = np.empty((len(names), len(rows)))
    step = max(_BLOCK_CELLS // size, 1024)
    for at in (slice(start, start + step) for start in range(0, len(rows), step)):
        units, sds[:, at] = axes.directions(rows.take(at))
        standard = {path: slope[at] * sds[path, at].prod(axis=0) for path, slope in slopes.items()}
        polynomial.add(axes.parts, units, standard)
    for k, name in enumerate(names):
        for move in (_REACH * sds[k], -_REACH * sds[k]) * (name not in axes.layout.scalars):
            there = rows.counts * logpdf(rows.response, values | {name: values[name] + move})
            quadratic = slopes[k, k] / 2 + move * slopes[k, k, k] / 6
            misses += np.abs(there - here - move * (slopes[k,] + move * quadratic))
    return polynomial, np.nan_to_num(misses, nan=np.inf)
