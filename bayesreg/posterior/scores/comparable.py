"""Whether the scores of several fits are of the same observations."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, EstimateWarning, warn
from bayesreg.data.rows import Rows
from bayesreg.model.spec import Spec

_SAME_ROWS = (
    "Scores can be compared only on the same rows, in the same order and with the same weights. "
    "Drop incomplete rows before building either model."
)
_SAME_RESPONSE = (
    "Densities of different quantities, such as y and log(y), cannot be compared. Give every model "
    "the same response; for a positive one, try family='gamma' in place of a logarithm."
)
_OTHER_EVENT = "count different labels as 1. Give both the same event=."


def _same_index(a: Spec, b: Spec) -> bool:
    """Whether the training rows of two models have the same labels, in the same order."""
    first = a.table
    second = b.table
    if first.index.equals(second.index):
        return True
    # Arrays and polars tables have only positions; then the columns in common must vouch.
    unlabelled = any(f.index.equals(pd.RangeIndex(len(f))) for f in (first, second))
    shared = first.columns.intersection(second.columns)
    return unlabelled and all(np.array_equal(first[c], second[c]) for c in shared)


def _check_same_expression(names: str, a: Spec, b: Spec) -> None:
    """Refuse two models whose formulas have different left sides, such as y and log(y)."""
    one = a.recipe.response.text
    other = b.recipe.response.text
    if one != other:
        raise BayesRegError(
            f"{names} have different responses, {one!r} and {other!r}. {_SAME_RESPONSE}"
        )


def _check_same_rows(names: str, a: Spec, b: Spec, first: Rows, second: Rows) -> None:
    """Refuse two models whose rows differ in number, responses, weights or labels."""
    if len(first) != len(second):
        raise BayesRegError(f"{names} have {len(first):,} and {len(second):,} rows. {_SAME_ROWS}")
    one = a.response.labelled_responses(first.response, a.recipe)
    other = b.response.labelled_responses(second.response, b.recipe)
    if object in (one.dtype, other.dtype):
        differ = not (np.array_equal(one, other) or np.array_equal(first.response, second.response))
    else:
        differ = np.abs(one - other).max() > 1e-9 * (np.ptp(one) or np.abs(one).max())
    if differ:
        _check_same_expression(names, a, b)
        if a.recipe.coding and np.array_equal(first.response, 1 - second.response):
            raise BayesRegError(f"{names} {_OTHER_EVENT}")
        raise BayesRegError(
            f"{names} have different values of the response {a.recipe.response.text!r}, so their "
            f"rows differ, or it was rescaled. {_SAME_ROWS}"
        )
    a.response.recording.check_same_ranges(first, second, names)
    if not np.array_equal(first.counts, second.counts):
        raise BayesRegError(f"{names} weight their rows differently. {_SAME_ROWS}")
    if first is a.rows:
        if not _same_index(a, b):
            raise BayesRegError(f"{names} were fitted to rows with different labels. {_SAME_ROWS}")
        _check_same_predictors(names, a, b)


def _check_same_predictors(names: str, a: Spec, b: Spec) -> None:
    """Refuse, or warn, if the other columns show that two models were fitted to different rows.

    Where responses tie, as sorted labels do, other rows can give the same column of them.
    """
    y = a.training.response
    if (distinct := len(np.unique(y))) == len(y):
        return
    shared = a.table.columns.intersection(b.table.columns)
    changed = [c for c in shared if not np.array_equal(a.table[c], b.table[c])]
    if not changed:
        return
    tables = (spec.table[shared].reset_index(drop=True) for spec in (a, b))
    mine, theirs = (np.sort(pd.util.hash_pandas_object(t, index=False)) for t in tables)
    if np.array_equal(mine, theirs):
        raise BayesRegError(f"{names} have their rows in different orders. {_SAME_ROWS}")
    if np.count_nonzero(np.diff(y)) < distinct:
        # A column in other units, or under other labels, still ranks or groups the rows alike.
        codes = [[pd.factorize(s.table[c], sort=True)[0] for s in (a, b)] for c in changed]
        for name, (one, other) in zip(changed, codes, strict=True):
            with np.errstate(all="ignore"):
                alike = abs(np.corrcoef(one, other)[0, 1]) > 0.9
            if not alike and 2 * one.max() < len(y):
                alike = np.array_equal(pd.factorize(one)[0], pd.factorize(other)[0])
            if not alike:
                warn(
                    f"{names} have the same sorted response but different values of {name!r}, so "
                    f"they may be of different rows. {_SAME_ROWS}",
                    DataWarning,
                )
                return


def _check_summaries(names: str, a: Spec, b: Spec) -> None:
    """Refuse two models whose responses differ in their summaries, where rows are not at hand."""
    _check_same_expression(names, a, b)
    if a.recipe.coding and b.recipe.coding and a.recipe.coding.event == b.recipe.coding.other:
        raise BayesRegError(f"{names} {_OTHER_EVENT}")
    if a.scales.n != b.scales.n:
        raise BayesRegError(
            f"{names} have {a.scales.n:,.0f} and {b.scales.n:,.0f} rows, counted by their "
            f"weights. {_SAME_ROWS}"
        )
    a.response.recording.check_same_recording(b.response.recording, names)
    first = a.source.moments
    second = b.source.moments
    if first is None or second is None:
        warn(
            f"{names} cannot be checked for having the same rows, since a fit was saved without "
            f"them. The comparison is meaningless unless they do.",
            DataWarning,
        )
        return
    summaries = np.transpose(
        [[m.mean[-1], m.sd[-1], m.low[-1], m.high[-1]] for m in (first, second)]
    )
    one, other = a.response.comparable_summaries(b.response, summaries).T
    if not np.allclose(one, other, rtol=1e-12, atol=1e-7 * first.sd[-1]):
        raise BayesRegError(
            f"{names} differ in the mean, sd or range of the response. {_SAME_ROWS}"
        )


def _check_bounds(names: str, a: Spec, b: Spec) -> None:
    """Warn if two models truncate their rows at different columns.

    A bound for each row, such as a late entry, is information that the other model lacks.
    """
    if a.recipe.observation.bounds != b.recipe.observation.bounds:
        warn(
            f"{names} truncate their rows at different columns, so one is told more about each "
            f"response than the other. Give both the same truncated=.",
            EstimateWarning,
        )


def check(specs: Mapping[Any, Spec], rows: Mapping[Any, Rows | None]) -> None:
    """Refuse, or warn of, a comparison of models whose scores are not of the same observations.

    ``rows`` has the rows that each model scores, or None where they are not at hand.
    """
    base = next((name for name in specs if rows[name] is not None), next(iter(specs)))
    for one, other in itertools.combinations(specs, 2):
        a, b, first, second = specs[one], specs[other], rows[one], rows[other]
        names = f"The models {one!r} and {other!r}"
        if base in (one, other):
            if first is None or second is None:
                _check_summaries(names, a, b)
            else:
                _check_same_rows(names, a, b, first, second)
            a.response.check_same_measure(b.response, names, rows[base])
            _check_bounds(names, a, b)
        # The base model may have no trials, so those are checked for every pair.
        same_source = a.recipe.known == b.recipe.known
        a.response.check_same_trials(b.response, names, first, second, same_source)
