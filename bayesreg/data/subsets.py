"""Small frames of rows: the pieces of a partition, and samples from several partitions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data import table
from bayesreg.data.labels import agreed_order

SAMPLE_ROWS = 10_000
# Cells of design in one piece of a partition, which a factor can make far wider than its table.
_PIECE_CELLS = 1 << 21


def pieces(frame: pd.DataFrame, width: int) -> Iterator[pd.DataFrame]:
    """Yield a table in slices of rows, so that no slice's design matrix takes much memory.

    ``width`` is the number of design columns. A slice's design has about two million cells at most.
    """
    size = max(1, _PIECE_CELLS // width)
    for start in range(0, len(frame), size):
        yield frame.iloc[start : start + size]


def take(frame: pd.DataFrame, at: np.ndarray) -> pd.DataFrame:
    """Copy the rows at the positions ``at``, and drop the unordered levels that they do not use."""
    taken = frame.iloc[at].copy()
    for name, column in taken.select_dtypes("category").items():
        if not column.cat.ordered:
            taken[name] = column.cat.remove_unused_categories()
    return taken


def concat(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Stack the rows of several partitions, first giving each categorical the same levels."""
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


class Reservoir(NamedTuple):
    """The rows with the smallest keys, in the table's order. Random keys give a fair sample."""

    keys: np.ndarray
    frame: pd.DataFrame

    @classmethod
    def of(cls, keys: np.ndarray, frame: pd.DataFrame) -> Reservoir:
        """Sample a table by keeping the 10,000 rows that have the smallest random ``keys``."""
        at = np.arange(len(keys))
        if len(keys) > SAMPLE_ROWS:
            at = np.sort(np.argpartition(keys, SAMPLE_ROWS)[:SAMPLE_ROWS])
        return cls(keys[at], take(frame, at))

    @classmethod
    def at_random(cls, frame: pd.DataFrame, partition: int) -> Reservoir:
        """Sample up to 10,000 rows of one partition, by giving each row a random key.

        The ``partition``'s number is the seed. Merging such samples by their smallest keys gives a
        simple random sample of the whole table.
        """
        return cls.of(np.random.default_rng([partition, 9]).random(len(frame)), frame)

    @classmethod
    def merge(cls, parts: Sequence[Reservoir]) -> Reservoir:
        """Combine several samples, keeping the rows with the smallest keys of all."""
        keys, frames = zip(*parts, strict=True)
        return cls.of(np.concatenate(keys), concat(frames))
