"""Lay data out for the fused loops."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.accelerate.compiler import library
from bayesreg.accelerate.kernels import derived, stretches
from bayesreg.accelerate.kernels.matrices import in_runs
from bayesreg.accelerate.routines import records
from bayesreg.accelerate.routines.records import SIZE, Record
from bayesreg.accelerate.taylor.polynomial import Polynomial
from bayesreg.accelerate.taylor.whitening_basis import WhiteningBasis
from bayesreg.data.moments import Moments
from bayesreg.data.rows import Columns, Rows
from bayesreg.model.families import BaseFamily
from bayesreg.model.families.binomial import Bernoulli
from bayesreg.model.families.categorical import Categorical
from bayesreg.model.priors.block import HALF_LOG_2PI
from bayesreg.model.priors.layout import Layout

_C_KERNEL = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 3)
# Each stretch of rows calls the next, so this limits the depth of the stack.
_MOST_STRETCHES = 512


class Kernel(Record):
    """A compiled log-likelihood with its data: a record whose first word is its C function."""

    def __call__(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The log-likelihood and its gradient."""
        theta, gradient = np.ascontiguousarray(theta, dtype=float), np.zeros(len(theta))
        function = _C_KERNEL(int(self.table[0]))
        return function(self.table.ctypes.data, theta.ctypes.data, gradient.ctypes.data), gradient


def kernel_of(routine: str, kind: type[records.Likelihood], **fields: Any) -> Kernel:
    """Bind the log-likelihood of this name to a record of this ``kind`` with these fields."""
    return Kernel.of(kind, function=library.routine(routine), **fields)


def linear(gradient: np.ndarray) -> Kernel:
    """No likelihood, only the given gradient; an empty one gives the prior alone."""
    return kernel_of("linear", records.Linear, size=len(gradient), gradient=gradient)


def sufficient(indices: np.ndarray, moments: Moments, sigma: int) -> Kernel:
    """The linear model's compiled likelihood, from the R factor of [X y]."""
    r = in_runs(moments.r)
    starts = np.append(np.unique(r.owned["runs"][:, 0], return_index=True)[1], r.owned["count"])
    constant = -moments.n * HALF_LOG_2PI - moments.log_sigma
    fields = {"width": len(indices), "rows": len(starts) - 1, "starts": starts, "r": r.table}
    fields |= {"n": moments.n, "constant": constant, "owner": r}
    return kernel_of("sufficient", records.Sufficient, indices=indices, sigma=sigma, **fields)


def collapse(rows: Rows) -> Rows:
    """Merge identical rows into weights, where that at least halves their number."""
    extras = [rows.y, *rows.known.values(), *(c.level for c in rows.groups)]
    arrays = [columns.values for columns in rows.terms] + extras
    parts = [p.reshape(len(rows), -1) for p in arrays if p is not None and p.size]
    if len(rows) < 4 * SIZE:
        return rows
    for count in (20_000, len(rows)):
        rng, key = np.random.default_rng(0), np.zeros(min(count, len(rows)))
        for column in (column for part in parts for column in part[:count].T):
            key += rng.uniform(1, 2) * np.nan_to_num(column, posinf=0, neginf=0)
        _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
        if len(first) > (0.5 if len(key) == len(rows) else 0.95) * len(key):
            return rows
    if not all(np.array_equal(part[first][inverse], part) for part in parts):
        return rows
    return replace(rows.take(first), weights=np.bincount(inverse, rows.counts))


def _tile(values: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """Rows by columns as (block, column, row), aligned to a cache line and padded."""
    values = values if values.ndim == 2 else values[:, None]
    (n, width), size = values.shape, SIZE
    full, count = n // size, -(-n // size)
    raw = np.empty(count * width * size + 16, dtype=dtype)
    skip = -raw.ctypes.data % 64 // raw.itemsize
    tiles = raw[skip : skip + count * width * size].reshape(count, width, size)
    for k in range(width):
        tiles[:full, k] = values[: full * size, k].reshape(full, size)
    if full < count:
        tiles[full] = values[-1][:, None]
        tiles[full, :, : n - full * size] = values[full * size :].T
    return tiles


def _term(layout: Layout, columns: Columns, predictor: int, tiles: np.ndarray) -> Record:
    """The C record of one term: its columns' ``tiles``, and where its coefficients are in theta."""
    fields = {"predictor": predictor, "width": columns.values.shape[1], "start": 0, "indices": 0}
    kind = records.OFFSET
    if columns.term is not None:
        kind, (start, count) = records.DENSE, layout.places[columns.term]
        fields["start"] = start + (0 if columns.which is None else columns.which[0])
        if columns.level is not None:
            indices = start + count * np.arange(fields["width"]) + columns.level[:, None]
            kind, fields["indices"] = records.INDEXED, _tile(indices, np.uint32)
    return Record.of(records.Term, kind=kind, values=tiles, **fields)


def _terms(layout: Layout, terms: Sequence[Columns], names: list[str]) -> dict[str, Any]:
    """The fields of `records.Rows` for ``terms``, which go into the predictors of these ``names``.

    Equal columns are stored once, so that those of every level of a response stay in the cache.
    """
    each = []
    last: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}
    for columns in terms:
        shape = columns.values.shape
        if shape not in last or not np.array_equal(last[shape][0], columns.values):
            last[shape] = columns.values, _tile(columns.values)
        each.append(_term(layout, columns, names.index(columns.parameter), last[shape][1]))
    tables = np.array([term.table for term in each])
    return {"predictors": len(names), "term_count": len(each), "terms": tables, "each": each}


def _pool(loop: derived.Loop, weights: np.ndarray) -> tuple[derived.Loop, np.ndarray]:
    """The loop on only its distinct rows of data, and the summed weight of each."""
    data = np.array([np.zeros(len(weights)), *loop.data])
    order = np.lexsort(data)
    starts = np.flatnonzero(np.append(True, np.diff(data[:, order]).any(axis=0)))
    distinct = loop._replace(data=list(data[1:, order[starts]]))
    return distinct, np.add.reduceat(weights[order], starts)


def _over_blocks(
    layout: Layout, loop: derived.Loop, weights: np.ndarray, rest: Kernel | None, **fields: Any
) -> Kernel:
    """The likelihood that runs ``loop`` on each block of weighted rows, and adds ``rest``."""
    data = _tile(np.column_stack([weights, *loop.data]))
    fields["last"] = len(weights) - (len(data) - 1) * SIZE
    data[-1, 0, fields["last"] :] = 0
    scalars = np.array(loop.indices, dtype=np.int64)
    empty: dict[str, Any] = dict.fromkeys(("predictors", "term_count", "terms", "constant"), 0)
    empty |= {"rest": rest.table if rest else 0, "further": rest}
    fields = empty | fields | {"data": data, "blocks": len(data), "columns": data.shape[1]}
    fields |= {"scalars": scalars, "scalar_count": len(scalars), "size": len(layout.labels)}
    return kernel_of("rows", records.Rows, loop=loop.address, owner=loop, **fields)


def by_hand(family: BaseFamily, rows: Rows, slopes: bool) -> derived.Loop | None:
    """The hand-written loop that serves this family and these rows, if there is one."""
    if type(family) is Categorical:
        count = np.full(len(rows), len(rows.parameters))
        return derived.Loop(library.routine("softmax"), [rows.response, count])
    if family != Bernoulli("logit"):
        return None
    form = "_weighted" if rows.weights is not None else "" if slopes else "_value"
    return derived.Loop(library.routine(f"bernoulli_logit{form}"), [rows.response])


def of_case(
    family: BaseFamily,
    layout: Layout,
    rows: Rows,
    slopes: bool,
    rest: Kernel | None = None,
    most: int = 1,
) -> Kernel:
    """The likelihood of rows that are all of one case, in at ``most`` stretches, plus ``rest``."""
    rows = collapse(rows)
    if rows.groups:
        # Neighbours in one level would wait on each other's addition to its gradient.
        rows = rows.take(np.random.default_rng(0).permutation(len(rows)))
    rows, parts = stretches.by_level(rows, most)
    constant = 0.0
    if (loop := by_hand(family, rows, slopes)) is None:
        loop, shared, constant = derived.loops(family, layout, rows, slopes)
        if shared:
            rest = _over_blocks(layout, *_pool(shared, rows.counts), rest)
    for at in parts:
        terms = (own := rows.take(at)).terms
        if len(parts) > 1:
            terms = tuple(run for columns in terms for run in stretches.filled(columns))
        fields = _terms(layout, terms, rows.parameters) | {"constant": constant}
        part = loop._replace(data=[column[at] for column in loop.data])
        rest, constant = _over_blocks(layout, part, own.counts, rest, **fields), 0.0
    assert rest is not None
    return rest


def cases(family: BaseFamily, rows: Rows) -> list[tuple[BaseFamily, Rows]]:
    """Split rows by the form of their density, such as censored or not; each with its family."""
    each = family.cases(rows.response, rows.known)
    return [(case, rows if len(each) == 1 else rows.take(own)) for case, own in each]


def over_rows(family: BaseFamily, layout: Layout, rows: Rows) -> Kernel:
    """The compiled log-likelihood of ``rows``, with its gradient."""
    kernel = None
    for case, own in (each := cases(family, rows)):
        kernel = of_case(case, layout, own, True, kernel, _MOST_STRETCHES // len(each))
    assert kernel is not None
    return kernel


def cubic(axes: WhiteningBasis, polynomial: Polynomial, exact: Kernel | None) -> Kernel:
    """The compiled likelihood that is a cubic polynomial, plus that of the ``exact`` rows."""
    count = len(polynomial.gradient)
    j, k = np.tril_indices(count)
    # Padded to whole vector registers. The cubic term is so small that float32 holds it.
    tensor = np.zeros((count, -(-len(j) // 32) * 32), dtype=np.float32)
    tensor[:, : len(j)] = polynomial.third[:, j, k] * np.where(j == k, 0.5, 1.0)
    fields = {
        "count": count,
        "indices": axes.indices,
        "logged": axes.logged.astype(np.int64),
        "centre": axes.centre,
        "inverse": np.ascontiguousarray(axes.inverse),
        "gradient": polynomial.gradient,
        "curvature": -polynomial.second,
        "pairs": tensor.shape[1],
        "tensor": tensor,
        "exact": exact.table if exact else 0,
    }
    return kernel_of("cubic", records.Cubic, constant=polynomial.value, owner=exact, **fields)
