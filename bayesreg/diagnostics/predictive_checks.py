"""Posterior predictive checks: a statistic of the data against its replicates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base import threads
from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.data.rows import BLOCK_CELLS, Rows, repeated
from bayesreg.data.survey import unequal
from bayesreg.data.table import as_column
from bayesreg.diagnostics.statistics import (
    BY_FITTED,
    STATISTICS,
    CheckedRows,
    Replicates,
    Statistic,
)
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.families.base import ETA
from bayesreg.model.responses import Response
from bayesreg.model.responses.records import RecordedResponses
from bayesreg.posterior.censoring.simulate_censoring import CensoringScheme
from bayesreg.posterior.prediction.predictor import Predictor

# Draws that share one reading of the design.
_TOGETHER = 40
_FEWEST_COUNTED = 1000


def _apply_function(name: str, function: Callable[..., Any], replicates: Replicates) -> np.ndarray:
    """Apply a user's test statistic to each simulated data set; it must return one number."""
    values = [function(row.copy()) for row in replicates.y]
    if np.ndim(values[0]) or np.asarray(values[0]).dtype.kind not in "biuf":
        raise BayesRegError(f"The statistic {name!r} must return one number; got {values[0]!r}.")
    return np.array(values, dtype=float)


def _chosen_statistics(statistics: Any, response: Response) -> tuple[dict[str, Statistic], bool]:
    """The statistics that the user's option asks for, by label; and whether all are built in."""
    statistics = response.family.statistics if statistics is None else statistics
    if isinstance(statistics, str) or not hasattr(statistics, "__iter__"):
        statistics = [statistics]
    pairs = (
        statistics.items() if isinstance(statistics, Mapping) else ((None, s) for s in statistics)
    )
    known = STATISTICS | response.recording.ppc_statistics()
    built_in = True
    chosen: dict[str, Statistic] = {}
    for name, item in pairs:
        name = name or (item if isinstance(item, str) else getattr(item, "__name__", "statistic"))
        name = f"{name}_{len(chosen)}" if name in chosen else name
        if callable(item):
            chosen[name] = partial(_apply_function, name, item)
            built_in = False
        else:
            chosen |= response.ppc_statistics(item, name, known)
    if not chosen:
        raise BayesRegError("statistics is empty; give names or functions, or leave it out.")
    return chosen, built_in


def _measure_replicates(
    posterior: Posterior, rows: Rows, seed: int, measure: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Simulate the responses under each draw, and return ``measure`` of them, with draws last.

    ``measure`` gets a few replicates at a time, as draws by rows.
    """
    step = max(1, BLOCK_CELLS // len(rows))
    size = step * -(-min(_TOGETHER, max(1, 64 * BLOCK_CELLS // len(rows))) // step)

    def each(start: int) -> np.ndarray:
        """Simulate and measure under one batch of draws, from ``start`` on."""
        predictor = Predictor(posterior.spec, posterior.flat[start : start + size], seed + start)
        rng = np.random.Generator(np.random.SFC64([seed, 1, start]))
        values = {
            name: v.T if np.ndim(v) == 2 else np.reshape(v, (-1, 1))
            for name, v in predictor.values(rows).items()
        }
        some = (
            {name: v[at : at + step] if len(v) > 1 else v for name, v in values.items()}
            for at in range(0, len(predictor.theta), step)
        )
        return np.hstack([measure(predictor.family.simulate(rng, part)) for part in some])

    return np.hstack(threads.parallel_map(each, range(0, len(posterior.flat), size)))


def _event_rates(
    posterior: Posterior, rows: Rows, checked: CheckedRows, chosen: list[Statistic], seed: int
) -> np.ndarray | None:
    """The ``chosen`` statistics of all the rows by replicate, if a short cut can count them.

    That is so for many binary responses, whose default statistics are all shares of events.
    """
    means = [*BY_FITTED.values(), STATISTICS["mean"]]
    if len(rows) < _FEWEST_COUNTED or not {*chosen} <= {*means} or not posterior.shortcuts:
        return None
    cells = np.full(len(rows), len(checked.fifths))
    for k, fifth in enumerate(checked.fifths):
        cells[fifth] = k
    if (counts := posterior.shortcuts.event_counts(rows, cells, seed)) is None:
        return None
    rates = [*counts[:-1] / len(checked.fifths[0]), counts.sum(axis=0) / len(rows)]
    return np.array([rates[means.index(statistic)] for statistic in chosen])


def _repeat_by_weight(at: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Repeat the row positions ``at`` in proportion to their survey ``weights``.

    An unweighted statistic of the repeated rows then approximates the weighted one.
    """
    ends = np.cumsum(weights / (weights.sum() or 1.0)) * np.clip(20 * len(at), 0, len(at) + 4000)
    return at.repeat(np.diff(np.round(ends), prepend=0).astype(np.intp)) if weights.any() else at


def ppc(
    posterior: Posterior, statistics: Any, data: Any, by: Any, prob: float, seed: int
) -> pd.DataFrame:
    """Tabulate each statistic's observed value against its replicates. See `Fit.ppc`."""
    spec = posterior.spec
    tail = (1 - check_fraction("prob", prob)) / 2
    chosen, built_in = _chosen_statistics(statistics, spec.response)
    sample = spec.open(data).sample(by)
    rows = sample.rows
    surveyed = unequal(rows.counts)
    at = repeated(np.arange(len(rows)), None if surveyed else rows.weights)
    parts: dict[Any, Any] = {None: slice(None)}
    if by is not None:
        index = pd.DataFrame(index=rows.index)
        column = sample.column(by) if isinstance(by, str) else as_column(by, "by", index)
        codes, labels = pd.factorize(column.iloc[at], sort=True, use_na_sentinel=False)
        labels = [int(x) if isinstance(x, float) and x.is_integer() else x for x in labels.tolist()]
        parts = {label: np.flatnonzero(codes == k) for k, label in enumerate(labels)}
    if surveyed:
        parts = {
            label: _repeat_by_weight(at[part], rows.counts[part]) for label, part in parts.items()
        }
    rows = rows if rows.weights is None else replace(rows.take(at), weights=None)
    fitted = Predictor(spec, posterior.flat.mean(axis=0, keepdims=True)).values(rows)[ETA][:, 0]
    # Ties are broken at random, since a table is often sorted by its outcome.
    luck = np.random.default_rng([check_seed(seed), 4]).random(len(rows))
    subsets = [CheckedRows.of(p, np.lexsort((luck[p], fitted[p]))) for p in parts.values()]
    scheme = CensoringScheme(spec.family, rows, np.random.default_rng([seed, 10]))

    def of_record(record: RecordedResponses) -> np.ndarray:
        """Each statistic of each subset of rows, with a column for each replicate."""
        with np.errstate(all="ignore"):
            each = (Replicates(record, subset) for subset in subsets)
            return np.array([statistic(own) for own in each for statistic in chosen.values()])

    observed = of_record(RecordedResponses._make(v[None] for v in RecordedResponses.of(rows)))
    simulate = posterior, rows, check_seed(seed), lambda y: of_record(scheme.record(y))
    values = None
    if by is None and not surveyed:
        values = _event_rates(posterior, rows, subsets[0], [*chosen.values()], seed)
    if values is None and built_in:
        values = _measure_replicates(*simulate)
    elif values is None:  # A user's function may not bear being called from two threads.
        values = threads.on_one_core(_measure_replicates, *simulate)
    # Ties count half, or a discrete statistic that the model reproduces would look extreme.
    tied = np.isclose(values, observed, rtol=1e-12, atol=0)
    p_value = ((values > observed) & ~tied).mean(axis=1) + tied.mean(axis=1) / 2
    lower, upper = np.quantile(values, [tail, 1 - tail], axis=1)
    index = pd.Index(list(chosen), name="statistic")
    if by is not None:
        name = by if isinstance(by, str) else "group"
        index = pd.MultiIndex.from_product([list(parts), index], names=[name, "statistic"])
    p_value = np.where(np.isnan(observed[:, 0]), np.nan, p_value)
    table = pd.DataFrame(
        {"observed": observed[:, 0], "lower": lower, "upper": upper, "p_value": p_value},
        index=index,
    )
    # A limit that all rows share fixes the largest value, which is then no check.
    fixed = tied.all(axis=1) & (statistics is None and by is None and scheme.active)
    return table[~fixed] if 0 < fixed.sum() < len(table) else table
