"""Passes over a Dask table: a function of each partition, merged in a fixed tree.

The tree depends only on the partitions, so neither the number of workers nor the loss of one
changes a result.
"""

from __future__ import annotations

import importlib
import pickle
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.base.progress import stage
from bayesreg.base.threads import single_threaded
from bayesreg.data.missing_values import MissingCounts, Tallied
from bayesreg.data.table import as_frame, column_named, library

SAMPLE_ADVICE = "table.sample(frac=0.01, random_state=0).compute()"
_FAN_IN = 8
_BRICK = 100_000
_BRICKS = 80
# The summary of some partitions, in a list that is empty if no row was usable, and their tally.
type _Summary = tuple[list[Any], MissingCounts]


def is_dask(data: Any) -> bool:
    """Whether ``data``, or a part of ``(X, y)``, is a Dask collection. Nothing is imported."""
    if isinstance(data, tuple) and len(data) == 2:
        return any(map(is_dask, data))
    return library(data) == "dask"


def _import_dask(module: str = "dask") -> Any:
    """Import a module of Dask, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BayesRegError(
            f"A Dask table needs {module}, which cannot be imported ({error}). "
            f"Run: pip install 'bayesreg[dask]'"
        ) from None


def header(table: Any) -> pd.DataFrame:
    """An empty pandas table with the columns of a Dask DataFrame. Anything else is refused."""
    if not isinstance(table, _import_dask("dask.dataframe").DataFrame):
        kind = "(X, y)" if isinstance(table, tuple) else f"a Dask {type(table).__name__}"
        raise BayesRegError(
            f"Expected one Dask DataFrame that holds every column, the response included; got "
            f"{kind}. Join the parts with X.assign(y=y), and use a formula such as 'y ~ .'."
        )
    return as_frame(_import_dask("dask.dataframe.utils").make_meta(table))


@contextmanager
def _heap_reserve() -> Iterator[None]:
    """Keep 8 MB of freed heap ready during the block, to speed up NumPy on Dask's workers.

    Dask starts its workers with MALLOC_TRIM_THRESHOLD_ set. glibc then maps each array above 128 KB
    afresh, and the page faults take as long as the arithmetic. It does reuse a hole in its heap.
    """
    bricks = [np.empty(_BRICK, dtype=np.uint8) for _ in range(_BRICKS)]
    # The last one stays, so that the others merge into a hole instead of going back.
    del bricks[:-1]
    yield


class _Refusal(NamedTuple):
    """An error in one partition, passed on as a value; ``others`` counts later ones.

    Raising it instead would report whichever partition happened to finish first.
    """

    message: str
    partition: int | None
    others: int = 0


@dataclass(frozen=True, eq=False)
class _Job:
    """Functions for the workers. Dask neither looks inside it nor hashes what it holds.

    It is pickled once. A worker passes it on while a task fills the caches of what it holds, and
    pickling that can fail, after which Dask waits for ever.
    """

    each: Callable[..., Any]
    merge: Callable[[list[Any]], Any] | None = None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        """The job's random token, which Dask uses as its key in place of hashing its functions."""
        return self.token

    @cached_property
    def pickled(self) -> bytes:
        """The functions to run on Dask's workers, and their key, pickled once and cached."""
        import cloudpickle

        return cloudpickle.dumps((self.each, self.merge, self.token))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the job from bytes that are made only once, since pickling it again can fail."""
        return _unpickled, (self.pickled,)


def _unpickled(pickled: bytes) -> _Job:
    """Rebuild the functions sent to a Dask worker, keeping the bytes to avoid pickling again."""
    job = _Job(*pickle.loads(pickled))
    vars(job)["pickled"] = pickled
    return job


@single_threaded
def _summarise(part: pd.DataFrame, job: _Job, partition_info: Any = None) -> Any:
    """Run the job's summary function on one Dask partition; None if the partition is empty.

    An error about the data is returned as a `_Refusal`, not raised, so that the one reported does
    not depend on which partition finishes first.
    """
    number = partition_info["number"]
    try:
        with _heap_reserve():
            return job.each(as_frame(part), number) if len(part) else None
    except BayesRegError as error:
        return _Refusal(str(error), number)


@single_threaded
def _merge(job: _Job, *parts: Any) -> Any:
    """Combine the summaries of several Dask partitions with the job's merge function.

    If any partition gave an error in place of a summary, the first such error is returned.
    """
    filled = [part for part in parts if part is not None]
    if refusals := [part for part in filled if isinstance(part, _Refusal)]:
        return refusals[0]._replace(others=sum(1 + r.others for r in refusals) - 1)
    assert job.merge is not None
    try:
        return job.merge(filled) if len(filled) > 1 else next(iter(filled), None)
    except BayesRegError as error:
        return _Refusal(str(error), None)


@single_threaded
def _transform(part: pd.DataFrame, job: _Job, empty: Any) -> Any:
    """Run the job's function on one Dask partition, and return the table that it makes.

    If the partition has no rows or gives no result, the zero-row template ``empty`` is returned.
    """
    with _heap_reserve():
        table = job.each(as_frame(part)) if len(part) else None
    if table is None and empty.index.nlevels == 1:
        return empty.set_axis(part.index[:0])
    return empty if table is None else table


def _client() -> Any:
    """The distributed client that ``compute`` would use, if any."""
    distributed = sys.modules.get("distributed")
    owner = getattr(_import_dask("dask.base").get_scheduler(), "__self__", None)
    return owner if distributed and isinstance(owner, distributed.Client) else None


def _compute(root: Any, leaves: list[Any], label: str) -> Any:
    """Compute the Dask task ``root``, in a stage that counts the finished ``leaves``."""
    counting = stage(label, len(leaves))

    def tick() -> None:
        """Count one finished partition."""
        done = min(counting.done + 1, len(leaves))
        counting.update(done, f"{done:,.0f} of {len(leaves):,} partitions")

    with counting:
        if not counting.shown:
            return root.compute()
        if (client := _client()) is None:
            keys = {leaf.key for leaf in leaves}
            hooks = (None, None, None, lambda key, *_: tick() if key in keys else None, None)
            return root.compute(callbacks=[hooks], optimize_graph=False)
        result, *futures = client.compute([root, *leaves], optimize_graph=False)
        finished = _import_dask("distributed").as_completed(futures)
        del futures  # A summary stays on its worker for as long as its future lives.
        for _ in finished:
            tick()
        return result.result()


@dataclass(frozen=True, eq=False)
class Partitions:
    """Some columns of a Dask DataFrame. Only those are read."""

    table: Any

    @classmethod
    def of(cls, table: Any, names: Iterable[str]) -> Partitions:
        """Select the columns ``names`` of a Dask DataFrame. Each must occur exactly once."""
        empty = header(table)
        kept = {column_named(empty, name).name for name in names}
        at = [k for k, name in enumerate(empty) if name in kept]
        # A model with no predictor still needs to know how many rows there are.
        return cls(table[list(table.columns[at or [0]])])

    def _summary_tasks(self, job: _Job) -> list[Any]:
        """One lazy Dask task per partition, which reads it and applies the job's summary to it.

        Doing both in one task means that no partition is moved between workers.
        """
        # Untuned, Dask keeps the partitions as they are, whichever columns are read.
        with _import_dask().config.set({"optimization.tune.active": False}):
            options = {"meta": pd.Series(dtype=object), "enforce_metadata": False}
            return self.table.map_partitions(_summarise, job=job, **options).to_delayed()

    def scan[T](
        self,
        label: str,
        usable: Callable[[pd.DataFrame], Tallied],
        each: Callable[[pd.DataFrame, int], T],
        merge: Callable[[list[T]], T],
        *,
        missing: str = "raise",
        new: bool = False,
        first_only: bool = False,
    ) -> tuple[T, MissingCounts]:
        """Map and reduce in one pass over the table; also returns the tally of missing values.

        ``each(rows, number)`` summarises what ``usable`` keeps of a partition, if anything, and
        ``merge`` combines summaries in the order of the rows. ``first_only`` reads the first
        partition alone. Missing values are refused after the pass, so that the error counts all.
        """

        def counted(part: pd.DataFrame, number: int) -> _Summary:
            """Summarise one partition's usable rows; also return its counts of missing values."""
            frame, counts = usable(part)
            return [each(frame, number)] if len(frame) else [], counts

        def joined(parts: list[_Summary]) -> _Summary:
            """Merge the summaries and the tallies of several partitions."""
            some, counts = zip(*parts, strict=True)
            values = list(chain(*some))
            return values and [merge(values)], MissingCounts.merge(counts)

        delayed = _import_dask().delayed
        job = _Job(counted, joined)
        shared = delayed(job, name=f"bayesreg-job-{job.token}", traverse=False)
        level = leaves = self._summary_tasks(job)[: 1 if first_only else None]
        while level is leaves or len(level) > 1:
            level = [delayed(_merge)(shared, *batch) for batch in batched(level, _FAN_IN)]
        (root,) = level
        merged = _compute(root, leaves, label)
        if merged is None:
            raise BayesRegError("The table has no rows; expected at least one.")
        if isinstance(merged, _Refusal):
            message, partition, others = merged
            if partition is not None and len(leaves) > 1:
                more = f"; {others:,} more had errors too" if others else ""
                message += f" (This is from partition {partition}{more}.)"
            raise BayesRegError(message)
        values, counts = merged
        counts.check(missing, new=new)
        return values[0], counts


def transform(table: Any, each: Callable[[pd.DataFrame], Any], empty: Any) -> Any:
    """Lazily apply ``each`` to every partition of a Dask table, giving a new Dask table.

    ``empty`` is a result with no rows, which tells Dask the columns and their types.

    No columns are picked first. Dask merges the files of a narrow read into fewer partitions, and
    the result would then no longer line up with ``table``.
    """
    meta = empty if empty.index.nlevels > 1 else empty.set_axis(header(table).index)
    lazy = table.map_partitions(_transform, job=_Job(each), empty=meta, meta=meta)
    return lazy.clear_divisions() if empty.index.nlevels > 1 else lazy
