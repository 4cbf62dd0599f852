"""Whether the scores of several fits are of the same observations."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, EstimateWarning, listing, warn
from bayesreg.data.rows import Rows
from bayesreg.model.spec import Spec
from bayesreg.posterior.censoring.simulate_censoring import Record

_SAME_ROWS = (
    "Scores can be compared only on the same rows, in the same order and with the same weights. "
    "Drop incomplete rows before building either model."
)
_SAME_RESPONSE = (
    "Densities of different quantities, such as y and log(y), cannot be compared. Give every model "
    "the same response; for a positive one, try family='gamma' in place of a logarithm."
)


def _same_index(a: Spec, b: Spec) -> bool:
    first, second = a.table, b.table
    if first.index.equals(second.index):
        return True
    # Arrays and polars tables have only positions; then the columns in common must vouch.
    unlabelled = any(f.index.equals(pd.RangeIndex(len(f))) for f in (first, second))
    shared = first.columns.intersection(second.columns)
    return unlabelled and all(np.array_equal(first[c], second[c]) for c in shared)


def _outcomes(spec: Spec, rows: Rows) -> np.ndarray:
    """The responses, whatever the order in which a model lists their levels."""
    categories = spec.recipe.categories
    return categories.values[rows.response.astype(int)] if categories else rows.response


def _check_pair(names: str, a: Spec, b: Spec, first: Rows, second: Rows) -> None:
    texts = a.recipe.response.text, b.recipe.response.text
    if len(first) != len(second):
        raise BayesRegError(f"{names} have {len(first):,} and {len(second):,} rows. {_SAME_ROWS}")
    one, other = _outcomes(a, first), _outcomes(b, second)
    if one.dtype == object or other.dtype == object:
        differ = not np.array_equal(one, other) and not np.array_equal(
            first.response, second.response
        )
    else:
        differ = np.abs(one - other).max() > 1e-9 * (np.ptp(one) or np.abs(one).max())
    if differ:
        if texts[0] != texts[1]:
            raise BayesRegError(
                f"{names} have different responses, {texts[0]!r} and {texts[1]!r}. {_SAME_RESPONSE}"
            )
        if a.recipe.coding and np.array_equal(first.response, 1 - second.response):
            raise BayesRegError(f"{names} count different labels as 1. Give both the same event=.")
        raise BayesRegError(
            f"{names} have different values of the response {texts[0]!r}, so their rows differ, or "
            f"it was rescaled. {_SAME_ROWS}"
        )
    _, *ranges = zip(Record.of(first), Record.of(second), strict=True)
    if any(
        not np.array_equal(
            *(v - rows.response for v, rows in zip(pair, (first, second), strict=True))
        )
        for pair in ranges
    ):
        raise BayesRegError(
            f"{names} censor their rows differently, so one sets a probability against a "
            f"density. Give both the same censored= and upper=."
        )
    if not np.array_equal(first.counts, second.counts):
        raise BayesRegError(f"{names} weight their rows differently. {_SAME_ROWS}")
    if first is a.rows and not _same_index(a, b):
        raise BayesRegError(f"{names} were fitted to rows with different labels. {_SAME_ROWS}")
    if first is a.rows:
        _check_ties(names, a, b)


def _check_ties(names: str, a: Spec, b: Spec) -> None:
    """Where responses tie, as sorted labels do, other rows can give the same column of them."""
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
    """Check what can be checked where the rows are not at hand."""
    texts = a.recipe.response.text, b.recipe.response.text
    if texts[0] != texts[1]:
        raise BayesRegError(
            f"{names} have different responses, {texts[0]!r} and {texts[1]!r}. {_SAME_RESPONSE}"
        )
    if a.recipe.coding and b.recipe.coding and a.recipe.coding.event == b.recipe.coding.other:
        raise BayesRegError(f"{names} count different labels as 1. Give both the same event=.")
    if a.scales.n != b.scales.n:
        raise BayesRegError(
            f"{names} have {a.scales.n:,.0f} and {b.scales.n:,.0f} rows, counted by their "
            f"weights. {_SAME_ROWS}"
        )
    if a.family.censored != b.family.censored:
        raise BayesRegError(
            f"Only one of {names[0].lower()}{names[1:]} is censored. Give both the same censored=."
        )
    first, second = a.source.moments, b.source.moments
    if first is None or second is None:
        warn(
            f"{names} cannot be checked for having the same rows, since a fit was saved without "
            f"them. The comparison is meaningless unless they do.",
            DataWarning,
        )
        return
    if a.family.levels != b.family.levels and set(a.family.levels) == set(b.family.levels):
        return  # The summaries are of positions among the levels.
    statistics = [[m.mean[-1], m.sd[-1], m.low[-1], m.high[-1]] for m in (first, second)]
    if not np.allclose(statistics[0], statistics[1], rtol=1e-12, atol=1e-7 * first.sd[-1]):
        raise BayesRegError(
            f"{names} differ in the mean, sd or range of the response. {_SAME_ROWS}"
        )


def _check_trials(names: str, a: Spec, b: Spec, first: Rows | None, second: Rows | None) -> None:
    """A count of events means nothing without its trials. A label is one trial."""
    if not (a.family.events and b.family.events):
        return
    advice = "Events out of other trials are other observations; give both the same trials=."
    if first is not None and second is not None:
        if np.any(first.trials != second.trials):
            raise BayesRegError(f"{names} have different numbers of trials. {advice}")
    elif a.recipe.known != b.recipe.known:
        warn(f"{names} take their trials from different places. {advice}", DataWarning)


def _check_bounds(names: str, a: Spec, b: Spec) -> None:
    """A bound for each row, such as a late entry, is information that the other model lacks."""
    if a.recipe.observation.bounds != b.recipe.observation.bounds:
        warn(
            f"{names} truncate their rows at different columns, so one is told more about each "
            f"response than the other. Give both the same truncated=.",
            EstimateWarning,
        )


def _check_measure(names: str, a: Spec, b: Spec, rows: Rows | None) -> None:
    """A density depends on the units of y, and a probability does not."""
    mixed = f"{names} set a probability against a density ({a.family.name}, {b.family.name})"
    if a.family.discrete != b.family.discrete:
        if a.family.qualitative or b.family.qualitative:
            kind = "binary models" if a.family.labelled or b.family.labelled else "models of labels"
            raise BayesRegError(f"{mixed}. Compare {kind} with each other.")
        warn(
            f"{mixed}. That is fair only if the density barely changes from one count to the "
            f"next, as for large counts. Otherwise compare the CRPS from metrics().",
            EstimateWarning,
        )
    elif rows is not None:
        y, least, most = Record.of(rows)
        if (odd := (a.family.atoms(y) != b.family.atoms(y)) & (least == most)).any():
            raise BayesRegError(
                f"{mixed} on the {odd.sum():,} rows where the response is "
                f"{listing(np.unique(y[odd]), 3)}, so the units of y would pick the winner. Give "
                f"both the same hurdle or censoring, or compare the CRPS from metrics()."
            )


def check(specs: Mapping[Any, Spec], rows: Mapping[Any, Rows | None]) -> None:
    """Refuse, or warn of, scores that are not of the same thing. None is rows not at hand."""
    base = next((name for name in specs if rows[name] is not None), next(iter(specs)))
    for one, other in itertools.combinations(specs, 2):
        a, b, first, second = specs[one], specs[other], rows[one], rows[other]
        names = f"The models {one!r} and {other!r}"
        if base in (one, other):
            if first is None or second is None:
                _check_summaries(names, a, b)
            else:
                _check_pair(names, a, b, first, second)
            _check_measure(names, a, b, rows[base])
            _check_bounds(names, a, b)
    for one, other in itertools.combinations(specs, 2):  # The first model may have no trials.
        names = f"The models {one!r} and {other!r}"
        _check_trials(names, specs[one], specs[other], rows[one], rows[other])
