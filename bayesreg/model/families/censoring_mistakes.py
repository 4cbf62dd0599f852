"""Checks for a mislabelled censoring column, which would otherwise give a wrong fit in silence."""

from __future__ import annotations

import numpy as np

from bayesreg.base.errors import BayesRegError
from bayesreg.data.rows import LEAST, LOW, MOST, Rows
from bayesreg.model.families.base import BaseFamily

# A heap has this many rows, this share of their kind, and this many times as many rows as any of
# the nearest few values.
_FEWEST, _LEAST_SHARE, _TALLER, _NEAREST = 6, 0.03, 5, 5
# Positive values below a limit are no stray ones if they number this share of the rows at it.
_FINER = 0.15


def _events_at_the_end(y: np.ndarray, exact: np.ndarray, counts: np.ndarray) -> float:
    """The number of uncensored rows at the largest y, if they form a suspicious heap; or else 0.

    Where follow-up ends for many rows at once, it is the censored rows that should heap there.
    """
    place = np.unique(-y, return_inverse=True)[1]
    seen, hidden = (np.bincount(place, counts * kind) for kind in (exact, ~exact))
    if not hidden[1:].any():
        return 0.0
    alone = not seen[1:].any() and seen[0] >= 3 and seen[0] > hidden[0]
    nearest = (seen + hidden)[1 : 1 + _NEAREST].max()
    tall = seen[0] >= max(_FEWEST, _LEAST_SHARE * seen.sum(), _TALLER * max(nearest, hidden[0]))
    return float(seen[0]) if alone or tall else 0.0


def _check_swapped(family: BaseFamily, rows: Rows, name: str) -> None:
    """Refuse a column that marks the events, where it should mark the censored rows."""
    y = rows.response
    least = rows.known[LEAST]
    most = rows.known[MOST]
    exact = least == most
    (low, high) = family.untruncated.support(rows.known)
    # Each is a scale on which the limits may be shared, and words for its end.
    scales = []
    if (exact | np.isinf(most)).all() and (y < high)[y == y.max()].all():
        scales.append((y, f"at the largest value, {y.max():g}"))
        if LOW in rows.known and np.isfinite(since := y - rows.known[LOW]).all():
            since = since.round(10 - int(np.log10(np.abs(y).max() + 1e-300)))
            scales.append((since, f"{since.max():g} after their entry, the longest follow-up"))
    if (exact | np.isinf(least)).all() and y.min() > low:
        scales.append((-y, f"at the smallest value, {y.min():g}"))
    for values, where in scales:
        if count := _events_at_the_end(values, exact, rows.counts):
            raise BayesRegError(
                f"censored= seems to mark the events of {name!r}, and not the censored rows: "
                f"{count:,.0f} rows that it calls uncensored lie {where}, as rows do that reach "
                f"a limit. True must mean that the event was not seen, so pass the negation of an "
                f"event column. If those values were cut off at that limit, mark them censored too."
            )


def _check_side(rows: Rows, name: str) -> None:
    """Raise if the right-censored rows are exactly those at the smallest response.

    That pattern is a floor, such as a detection limit, which should be marked left-censored.
    """
    y = rows.response
    right = np.isinf(rows.known[MOST])
    count = rows.counts @ right
    if count >= max(_FEWEST, _LEAST_SHARE * rows.counts.sum()) and (right == (y == y.min())).all():
        raise BayesRegError(
            f"The {count:,.0f} right-censored rows of {name!r} are just those at its smallest "
            f"value, {y.min():g}, so all that they would say is that they are at least that. "
            f"True in censored= means right-censored. For a floor or a detection limit, pass "
            f"np.where(at_the_limit, 'left', 'none'). Rows that were never followed can be dropped."
        )


def _check_zeros(family: BaseFamily, rows: Rows, name: str) -> None:
    """Raise if censored ranges include zero, though the table records its zeros separately."""
    y = rows.response
    least = rows.known[LEAST]
    most = rows.known[MOST]
    exact = least == most
    low = (least <= 0) & (most > 0) & np.isfinite(most)
    if not (low.any() and (most == 0).any()):
        return
    # Rows that were measured with no such limit give true zeros, but small positive values too.
    limit = most[low].min()
    finer = exact & (y > 0) & (y < limit + family.discrete)
    if rows.counts @ finer >= _FINER * (rows.counts @ (low & (most == limit))):
        return
    start = "1" if family.discrete else f"a tiny positive number, such as {limit / 1e6:.1g}"
    raise BayesRegError(
        f"{name!r} has true zeros, and {rows.counts @ low:,.0f} censored rows whose range holds "
        f"zero too, so the {family.name} model would count many of those as zeros. If they are "
        f"known to be above zero, make each an interval: 'interval' in censored=, {start} as the "
        f"response, and the limit in upper=. If they may be zero, so that zeros were not told "
        f"from small values, mark the zeros as left-censored at their limit too."
    )


def check(family: BaseFamily, rows: Rows, name: str) -> None:
    """Refuse training rows whose censoring is mislabelled."""
    if "zero" in family.parameters:
        _check_zeros(family, rows, name)
    _check_swapped(family, rows, name)
    _check_side(rows, name)
