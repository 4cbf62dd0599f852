"""The rows that the checks read: a bounded number, with each weight written out as repeats."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, listing, unknown
from bayesreg.data import survey
from bayesreg.data.rows import LEAST, MOST, Rows
from bayesreg.data.table import as_column
from bayesreg.model.sources.base import InMemory
from bayesreg.model.spec import Spec

# The least misfit that matters shows on 5,000 rows, unless the events are rare.
_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 5_000, 50_000, 250_000
# A large table is sampled in runs of neighbours, so that serial correlation still shows.
_RUN = 4


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that are checked, with their weights written out as repeats.

    ``rows`` are the units at the positions ``at`` of the table, and ``frame`` their columns.
    ``table`` has every column that is known of those units, and ``time`` ranks them by ``order=``.
    ``responses`` are the columns of numbers on the formula's left. ``why_unordered`` says why the
    table's order is no guide, if so. Units are neighbours only within one ``run``. ``source`` holds
    the rows that the units were drawn from.
    """

    rows: Rows
    at: np.ndarray
    run: np.ndarray
    frame: pd.DataFrame
    table: pd.DataFrame
    responses: list[np.ndarray]
    time: np.ndarray | None
    held_out: bool
    why_unordered: str
    note: str
    source: InMemory

    def where(self, kept: np.ndarray) -> Sample:
        """The sample with only the units that are ``kept``."""
        time = None if self.time is None else self.time[kept]
        tables = {"frame": self.frame[kept], "table": self.table[kept], "time": time}
        responses = [values[kept] for values in self.responses]
        rows = self.rows.take(kept)
        return replace(
            self, rows=rows, at=self.at[kept], run=self.run[kept], responses=responses, **tables
        )


def column(table: pd.DataFrame, values: Any, option: str) -> pd.Series:
    """The column that an ``option`` names or gives as an array; an error if a value is missing."""
    if not isinstance(values, str):
        if np.ndim(values) == 0:
            raise BayesRegError(f"{option}= must name a column, or be an array; got {values!r}.")
        series = as_column(values, f"{option}=", table)
    elif values not in table:
        error = unknown(f"column in {option}=,", values, table.columns)
        raise BayesRegError(f"{error} A loaded fit has only the model's columns; pass an array.")
    elif isinstance(series := table[values], pd.DataFrame):
        raise BayesRegError(
            f"The table has {series.shape[1]} columns named {values!r}; rename one."
        )
    if (missing := series.isna().to_numpy()).any():
        raise BayesRegError(
            f"The column in {option}= has {missing.sum():,} gaps, first at rows "
            f"{listing(table.index[missing][:5])}. Fill them, or fit without those rows."
        )
    return series


def _ranks(times: pd.Series) -> np.ndarray:
    """The rank of each time, from numbers, dates, ISO text or an ordered categorical."""
    ordered = isinstance(times.dtype, pd.CategoricalDtype) and times.cat.ordered
    if not ordered and pd.api.types.infer_dtype(times) in ("string", "categorical", "mixed"):
        text = times.astype(str)
        times = pd.to_numeric(text, errors="coerce")
        if times.isna().any():
            times = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        if times.isna().any():
            raise BayesRegError(
                f"order= must hold numbers, dates or an ordered categorical; got text such as "
                f"{text[times.isna().to_numpy()].iloc[0]!r}. Convert it with pandas.to_datetime."
            )
    return pd.factorize(times, sort=True)[0]


def _sample_size(rows: Rows) -> int:
    """How many rows to check: fewer of a wide model, but enough to hold many of a rare event."""
    zeros = np.average(rows.response == 0, weights=rows.counts)
    rare = min(zeros, 1 - zeros) if np.isin(rows.response, (0, 1)).all() else 1 - zeros
    if LEAST in rows.known:  # A row that is open on one side tells little.
        closed = np.isfinite(rows.known[MOST] - rows.known[LEAST])
        rare = min(rare, np.average(closed, weights=rows.counts))
    wanted = max(_MOST_CELLS / max(rows.width, 1), 2_000 / max(rare, 1e-9))
    return int(np.clip(wanted, _FEWEST_ROWS, _MOST_ROWS))


def _positions(
    rows: Rows, time: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample the units. Gives their positions in the table, and the run of neighbours of each."""
    counts, most = survey.subsampled(rows.counts, rng), _sample_size(rows)
    if counts.sum() <= most or counts.max() > 1:
        taken = counts if counts.sum() <= most else rng.multinomial(most, counts / counts.sum())
        at = np.repeat(np.arange(len(rows)), taken.astype(np.int64))
        return at, np.zeros(len(at), int)
    sequence, length = np.flatnonzero(counts), _RUN
    if time is not None:
        sequence = sequence[np.argsort(time[sequence], kind="stable")]
        ties = len(time) // (time.max() + 1)
        if rows.groups and ties > 1:  # A panel's neighbours are in one group.
            level = max((group.codes for group in rows.groups), key=np.max)
            sequence = sequence[np.argsort(level[sequence], kind="stable")]
        else:
            length *= min(ties, 100)
    # One run from each stretch of the table, so that a sorted table is covered evenly.
    edges = np.linspace(0, len(sequence), most // length + 1).astype(int)
    starts = rng.integers(edges[:-1], edges[1:] - length + 1)
    at = sequence[(starts[:, None] + np.arange(length)).ravel()]
    return np.sort(at), np.argsort(at) // length


def draw(spec: Spec, data: Any, order: Any, rng: np.random.Generator) -> Sample:
    """Draw the sample to check, from the training rows or from the held-out ``data``."""
    source = spec.open(data)
    sample = source.sample(order, option="order")
    frame, rows, table = sample.frame, sample.rows, sample.table
    if not (total := rows.counts.sum()):
        raise BayesRegError("There is nothing to check: every row has zero weight.")
    time = None if order is None else _ranks(column(table, order, "order"))
    at, run = _positions(rows, time, rng)
    note = f"The checks use a random {len(at):,} of the {total:,.0f} observations."
    if survey.unequal(rows.counts):
        note += " They are drawn by their survey weights."
    responses = list(
        frame[list(spec.recipe.response_columns)].select_dtypes(float).to_numpy()[at].T
    )
    if LEAST in rows.known:  # A table may be sorted by its censoring.
        responses.append(1.0 * (rows.known[LEAST] < rows.known[MOST])[at])
    return Sample(
        replace(rows.take(at), weights=None),
        at,
        run,
        frame.iloc[at],
        table.iloc[at],
        responses,
        None if time is None else time[at],
        data is not None,
        "A sample of a Dask table has no order" if source.rows is None else "",
        note if len(at) < total else "",
        sample,
    )
