"""The rows that the checks read: a bounded number, with each weight written out as repeats."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, listing, unknown
from bayesreg.data import survey
from bayesreg.data.rows import LEAST, MOST, Rows
from bayesreg.data.table import as_column
from bayesreg.diagnostics.misfit import variables
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.model.sources.base import InMemory
from bayesreg.model.spec import Spec
from bayesreg.posterior.censoring.simulate_censoring import sorted_by_status

# The least misfit that matters shows on 5,000 rows, unless the events are rare.
_FEWEST_ROWS = 5_000
_MOST_ROWS = 50_000
_MOST_CELLS = 250_000
# A large table is sampled in runs of neighbours, so that serial correlation still shows.
_RUN = 4


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that are checked, with their weights written out as repeats.

    Attributes
    ----------
    source, at : InMemory, ndarray
        The table's rows, and the ascending positions among them of the units to check.
    run : ndarray
        Each unit's run of rows that were sampled together. Only within one are units neighbours.
    time, order : ndarray or None, str or None
        Each unit's rank by ``order=``, and the column of those times if the user named one.
    why_unordered : str
        Why the units have no order in which to look for serial correlation, if so.
    seed : int
        The seed of every random step of the checks.
    """

    spec: Spec
    source: InMemory
    at: np.ndarray
    run: np.ndarray
    time: np.ndarray | None
    order: str | None
    held_out: bool
    why_unordered: str
    seed: int

    @cached_property
    def rows(self) -> Rows:
        """The sampled observations, encoded as design columns and responses, each of weight 1."""
        return replace(self.source.rows.take(self.at), weights=None)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The sampled observations as a DataFrame of the columns that the model uses."""
        return self.source.frame.iloc[self.at]

    @cached_property
    def table(self) -> pd.DataFrame:
        """The sampled observations as a DataFrame, with the columns outside the model too."""
        return self.source.table.iloc[self.at]

    @cached_property
    def variables(self) -> list[Variable]:
        """The columns on the formula's right side that vary among the sampled observations."""
        return variables.of(self.spec, self.frame)

    @property
    def fixed(self) -> list[Variable]:
        """The predictors that have fixed effects in the formula of the mean."""
        return [x for x in self.variables if x.role == "fixed"]

    @property
    def firsts(self) -> np.ndarray:
        """The position of the first copy of each table row, as a weighted row is repeated."""
        return np.flatnonzero(np.diff(self.at, prepend=-1))

    @cached_property
    def tabulated(self) -> bool:
        """Whether the weights count the outcomes of each kind of row, as value_counts() does."""
        first = self.firsts
        if len(first) == len(self.at) or 2 * len(np.unique(self.rows.response)) > len(first):
            return False
        cells = self.frame.iloc[first][list(self.spec.recipe.kinds)]
        if not cells.shape[1]:
            return True
        counts = np.diff(first, append=len(self.at))
        return bool(np.average(cells.duplicated(keep=False), weights=counts - 1) > 0.25)

    def where(self, kept: np.ndarray) -> Sample:
        """The sample with only the observations that the mask ``kept`` selects."""
        time = None if self.time is None else self.time[kept]
        return replace(self, at=self.at[kept], run=self.run[kept], time=time)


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
    """Subsample the rows to check, in short runs so that serial correlation still shows.

    Returns each observation's position in the table, and the number of its run.
    """
    counts = survey.subsampled(rows.counts, rng)
    most = _sample_size(rows)
    if counts.sum() <= most or counts.max() > 1:
        taken = counts if counts.sum() <= most else rng.multinomial(most, counts / counts.sum())
        at = np.repeat(np.arange(len(rows)), taken.astype(np.int64))
        return at, np.zeros(len(at), int)
    sequence = np.flatnonzero(counts)
    length = _RUN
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


def draw(spec: Spec, data: Any, order: Any, seed: int) -> tuple[Sample, list[str]]:
    """Sample the training rows or the held-out ``data``. Also gives a note if some are left out."""
    whole = spec.open(data)
    source = whole.sample(order, option="order")
    rows = source.rows
    design = spec.recipe.survey
    if not (total := rows.counts.sum()):
        raise BayesRegError("There is nothing to check: every row has zero weight.")
    time = None if order is None else _ranks(column(source.table, order, "order"))
    at, run = _positions(rows, time, np.random.default_rng([seed, 6]))
    why = ""
    if time is not None:
        time = time[at]
    elif design and design.columns:
        why = f"Rows of one {'cluster' if design.clusters else 'stratum'} may be alike"
    elif whole.rows is None:
        why = "A sample of a Dask table has no order"
    elif sorted_by_status(rows.take(at)):
        why = "The rows are sorted by censoring"
    note = f"The checks use a random {len(at):,} of the {total:,.0f} observations."
    if survey.unequal(rows.counts):
        note += " They are drawn by their survey weights."
    named = order if isinstance(order, str) else None
    sample = Sample(spec, source, at, run, time, named, data is not None, why, seed)
    return sample, [note] if len(at) < total else []
