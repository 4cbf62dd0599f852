"""Lay data out for the fused loops."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesreg.data.moments import Moments
from bayesreg.data.rows import MU, Rows
from bayesreg.inference.engine import blocks, loops
from bayesreg.inference.engine.native import BLOCK, KERNEL, compiled
from bayesreg.model import predictors
from bayesreg.model.families import Likelihood, links
from bayesreg.model.priors.block import HALF_LOG_2PI
from bayesreg.model.priors.layout import Layout

_C_KERNEL = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 3)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A log-likelihood as a table of sizes and addresses; ``owned`` keeps those alive.

    One that calls back into Python has ``failures``. An exception cannot pass through the C code
    in between, so it waits there, and every later call gives NaN at once.
    """

    table: np.ndarray
    owned: tuple[Any, ...]
    failures: list[BaseException] | None = None

    @classmethod
    def of(cls, *entries: Any) -> Kernel:
        """Build the table from integers and contiguous arrays."""
        words = [e.ctypes.data if isinstance(e, np.ndarray) else e for e in entries]
        return cls(np.array(words, dtype=np.int64), entries)

    def __call__(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The log-likelihood and its gradient."""
        return self.guard(lambda: call(self.table, theta))

    def check(self) -> None:
        """Raise what went wrong inside a call, if anything did."""
        if self.failures:
            raise self.failures[0]

    def guard[T](self, work: Callable[[], T]) -> T:
        """Run ``work``, which calls this kernel, so that no exception is lost."""
        if self.failures is None:
            return work()
        # Ctrl-C goes to the main thread, and could land in a callback before its first line.
        with ThreadPoolExecutor(1) as pool:
            try:
                future = pool.submit(work)
                while not wait([future], timeout=0.05).done:
                    pass  # A signal that another thread caught would not end an untimed wait.
                found = future.result()
            except BaseException as error:
                self.failures.append(error)
                raise
        self.check()
        return found


def call(table: np.ndarray, theta: np.ndarray) -> tuple[float, np.ndarray]:
    """Call a table's function from Python."""
    theta, gradient = np.ascontiguousarray(theta, dtype=float), np.zeros(len(theta))
    function = _C_KERNEL(int(table[0]))
    return function(table.ctypes.data, theta.ctypes.data, gradient.ctypes.data), gradient


def linear(gradient: np.ndarray) -> Kernel:
    """No likelihood, only the given gradient; an empty one gives the prior alone."""
    return Kernel.of(compiled(loops.linear, KERNEL).address, len(gradient), gradient)


def sufficient(moments: Moments, unknown_sigma: bool) -> Kernel:
    """The linear model's likelihood, from its summary."""
    known = np.array([moments.n, -moments.n * HALF_LOG_2PI - moments.log_sigma])
    address, r = compiled(loops.sufficient, KERNEL).address, np.ascontiguousarray(moments.r)
    return Kernel.of(address, len(r) - 1, int(unknown_sigma), r, known)


def collapse(rows: Rows) -> Rows:
    """Merge identical rows into weights, where that at least halves their number."""
    extras = [rows.y, *rows.known.values(), *(c.level for c in rows.groups)]
    arrays = [columns.values for columns in rows.terms] + extras
    parts = [p.reshape(len(rows), -1) for p in arrays if p is not None]
    if len(rows) < 4 * blocks.SIZE:
        return rows
    for count in (20_000, len(rows)):
        rng, key = np.random.default_rng(0), np.zeros(min(count, len(rows)))
        for column in (column for part in parts for column in part[:count].T):
            key += rng.uniform(1, 2) * column
        _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
        if len(first) > (0.5 if len(key) == len(rows) else 0.95) * len(key):
            return rows
    if not all(np.array_equal(part[first][inverse], part) for part in parts):
        return rows
    return replace(rows.take(first), weights=np.bincount(inverse, rows.counts))


def _tile(values: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """Rows by columns as (block, column, row), aligned to a cache line and padded."""
    values = values.reshape(len(values), -1)
    (n, width), size = values.shape, blocks.SIZE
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


def _columns(layout: Layout, rows: Rows, parameter: str) -> list[tuple[Any, Any]]:
    """For each column of a parameter's terms, every row's slot in theta and its multiplier."""
    return [
        (np.full(len(rows), start + k) if c.level is None else start + k * count + c.level, z)
        for c in rows.terms[1:]
        if c.term is not None and c.parameter == parameter
        for start, count in [layout.places[c.term]]
        for k, z in enumerate(c.values.T)
    ]


def over_rows(family: Likelihood, layout: Layout, rows: Rows) -> Kernel:
    """The likelihood of ``rows``."""
    rows, name, size = collapse(rows), family.kernel, len(layout.labels)
    if name is None or layout.links:
        return _through_numpy(family, layout, rows)
    if name == "bernoulli_logit" and rows.weights is not None:
        name = "binomial_logit"
    if name == "negativebinomial":
        rows = rows.take(np.argsort(rows.response, kind="stable"))
    elif rows.groups:
        # Neighbours in one level would wait on each other's addition to its gradient.
        rows = rows.take(np.random.default_rng(0).permutation(len(rows)))
    y, n = rows.response, len(rows)
    given = blocks.given(name, y, next(iter(rows.known.values()), None))
    offset = np.zeros(n) if rows.offset is None else rows.offset
    vectors = _tile(np.column_stack([y, rows.counts, given, offset]))
    vectors[-1, 1, n - (len(vectors) - 1) * blocks.SIZE :] = 0
    constant = np.array([rows.counts @ family.constant(y, rows.known)])
    columns = _columns(layout, rows, MU)
    return Kernel.of(
        compiled(loops.rows, KERNEL).address,
        compiled(getattr(blocks, name), BLOCK).address,
        *(len(vectors), rows.x.shape[1], size, _tile(rows.x), vectors, constant, len(columns)),
        *(tiles for slots, z in columns for tiles in (_tile(slots, np.uint32), _tile(z))),
    )


def _through_numpy(family: Likelihood, layout: Layout, rows: Rows) -> Kernel:
    width, w, size = rows.x.shape[1], rows.counts, len(layout.labels)
    columns = {name: _columns(layout, rows, name) for name in (MU, *family.parameters)}
    vector, failures = ctypes.c_double * size, list[BaseException]()

    def evaluate(table: int, source: int, target: int) -> float:
        if failures:
            return np.nan
        try:
            theta, gradient = (np.frombuffer(vector.from_address(at)) for at in (source, target))
            with np.errstate(all="ignore"):
                values = predictors.values(layout, rows, theta)
                value, *slopes = family.value_and_slopes(rows.y, values)
                gradient[:width] = (w * slopes[0]) @ rows.x
                for name, slope in zip(columns, slopes, strict=True):
                    if name in layout.scalars:
                        gradient[layout.scalars[name]] = w @ slope
                    elif name != MU:
                        slope = slope * links.slopes(layout.links[name], values[name])[0]
                    for slots, z in columns[name]:
                        gradient += np.bincount(slots, w * slope * z, size)
                return float(w @ value)
        except (ArithmeticError, ValueError):
            return np.nan  # The caller is C code, which counts this point as invalid.
        except BaseException as error:
            failures.append(error)
            return np.nan

    callback = _C_KERNEL(evaluate)
    return Kernel(np.array([ctypes.cast(callback, ctypes.c_void_p).value]), (callback,), failures)
