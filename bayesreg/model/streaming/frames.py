"""One partition's usable rows, and small frames of rows from several partitions."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data import table
from bayesreg.data.labels import agreed_order
from bayesreg.model.recipe import PerRow

SAMPLE_ROWS = 10_000
# Cells of design in one piece of a partition, which a factor can make far wider than its table.
_PIECE_CELLS = 1 << 21


class Tally(NamedTuple):
    """The rows seen, those without gaps, the gaps by column, and the first rows with one."""

    rows: int
    complete: int
    gaps: np.ndarray
    first: list[Any]

    @classmethod
    def merge(cls, parts: Sequence[Tally]) -> Tally:
        """Add up tallies, which come in the order of the rows."""
        rows, complete, gaps, first = zip(*parts, strict=True)
        labels = [label for part in first for label in part][:5]
        return cls(sum(rows), sum(complete), np.sum(gaps, axis=0), labels)

    def _counts(self, names: Sequence[str]) -> str:
        pairs = zip(names, self.gaps, strict=True)
        return ", ".join(f"{name!r} ({count:,})" for name, count in pairs if count)

    def check(self, names: Sequence[str], missing: str, *, left: bool, new: bool = False) -> None:
        """Refuse what `learning.usable` would on the whole table; ``left`` says if rows remain."""
        counts = self._counts(names)
        if counts and missing == "raise":
            remedy = "Fill or drop those rows first" if new else 'Fill them, or pass missing="drop"'
            raise BayesRegError(
                f"Missing values in {counts}, first at rows {listing(self.first)}. {remedy}."
            )
        if not self.complete:
            raise BayesRegError(f"No rows are left after dropping those with gaps in {counts}.")
        if not left:
            raise BayesRegError("Every weight is zero, so no rows are left.")

    def announce(self, names: Sequence[str]) -> None:
        """Say how many rows were dropped."""
        if gone := self.rows - self.complete:
            counts = self._counts(names)
            warn(f"Dropped {gone:,} of {self.rows:,} rows with gaps in {counts}.", DataWarning)


def usable(
    part: pd.DataFrame, names: Sequence[str], weights: PerRow | None, labels: Collection[str]
) -> tuple[pd.DataFrame, Tally]:
    """The rows that have no gap and some weight. The tally is judged once it is merged.

    The columns ``labels`` may hold dates.
    """
    part = table.dates_as_text(part, labels)
    # Columns that are plain already are not copied: a partition is read once and never changed.
    others = table.select(part, [name for name in names if part[name].dtype != np.float64])
    columns = {name: (others if name in others else part)[name].array for name in names}
    frame = pd.DataFrame(columns, index=part.index, copy=False)
    tally = Tally(len(frame), len(frame), np.zeros(len(names), dtype=int), [])
    if any(column.isna().any() for column in columns.values()):
        gaps = frame.isna().to_numpy()
        bad = gaps.any(axis=1)
        tally = Tally(len(frame), int((~bad).sum()), gaps.sum(axis=0), list(frame.index[bad][:5]))
        frame = frame[~bad]
    if len(frame) and weights and (weights.column is None or weights.column in frame):
        kept = weights.read(frame) > 0
        frame = frame if kept.all() else frame[kept]
    return frame, tally


def pieces(frame: pd.DataFrame, width: int) -> Iterator[pd.DataFrame]:
    """Split rows so that no design of ``width`` columns is large."""
    size = max(1, _PIECE_CELLS // width)
    for start in range(0, len(frame), size):
        yield frame.iloc[start : start + size]


def take(frame: pd.DataFrame, at: np.ndarray) -> pd.DataFrame:
    """Some rows, without the text labels that only the other rows use."""
    found = frame.iloc[at].copy()
    for name in found.columns:
        if table.is_labels(found[name]) and not found[name].cat.ordered:
            found[name] = found[name].cat.remove_unused_categories()
    return found


def concat(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Stack frames from ``table.select``, whose partitions may know different categories."""
    frames = [frame.copy(deep=False) for frame in frames]
    for name in frames[0].columns:
        labelled = [frame[name] for frame in frames if table.is_labels(frame[name])]
        if not labelled:
            continue
        if len(labelled) < len(frames):
            raise BayesRegError(
                f"Column {name!r} holds numbers in some partitions and labels in others, such as "
                f"{listing(labelled[0].cat.categories, 5)}. Convert it to one type."
            )
        ordered = all(column.cat.ordered for column in labelled)
        categories = agreed_order([list(column.cat.categories) for column in labelled], ordered)
        for frame in frames:
            frame[name] = frame[name].cat.set_categories(categories, ordered=ordered)
    return pd.concat(frames)


class Least(NamedTuple):
    """The rows with the smallest keys, in the table's order. Random keys give a fair sample."""

    keys: np.ndarray
    frame: pd.DataFrame

    @classmethod
    def of(cls, keys: np.ndarray, frame: pd.DataFrame) -> Least:
        """Keep at most `SAMPLE_ROWS` rows."""
        at = np.arange(len(keys))
        if len(keys) > SAMPLE_ROWS:
            at = np.sort(np.argpartition(keys, SAMPLE_ROWS)[:SAMPLE_ROWS])
        return cls(keys[at], take(frame, at))

    @classmethod
    def at_random(cls, frame: pd.DataFrame, partition: int) -> Least:
        """One partition's share of a simple random sample."""
        return cls.of(np.random.default_rng([partition, 9]).random(len(frame)), frame)

    @classmethod
    def merge(cls, parts: Sequence[Least]) -> Least:
        """The least of the union."""
        keys, frames = zip(*parts, strict=True)
        return cls.of(np.concatenate(keys), concat(frames))
