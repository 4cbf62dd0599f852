"""Censor simulated responses as the observed ones were, and impute the censored ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bayesreg.data.rows import LEAST, MOST, Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.model import predictors, responses
from bayesreg.model.families import BaseFamily, inversion
from bayesreg.model.responses.records import RecordedResponses, truncation
from bayesreg.posterior.censoring.follow_up import draw_limits


def _below_detection(y: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """A mask of the interval-censored rows that are really below a detection limit.

    Those are intervals that all start at one value which only zeros lie below, in a table with some
    exact values. Such rows are left-censored, but for being known to be above zero.
    """
    between = (least < most) & np.isfinite(most - least)
    starts = np.unique(y[between])
    exact = y[(least == most) & (y != 0)]
    return between & (len(starts) == 1 and len(exact) > 0 and starts[0] <= y[y != 0].min())


class CensoringScheme:
    """The censoring scheme of some unweighted rows: how each would be recorded, whatever its y.

    A row is left-censored from ``above`` up to its limit ``low``, and right-censored from its limit
    ``high``; limits that the table does not show are drawn. Between them, it may be rounded to an
    interval of its own ``width``, or to one of the shared ``bands``. ``active`` is False if no row
    is censored, and ``step`` is 1 for counts.
    """

    def __init__(self, family: BaseFamily, rows: Rows, rng: np.random.Generator) -> None:
        """Infer each row's censoring limits and interval width, drawing those not observed."""
        y, least, most = RecordedResponses.of(rows)
        right = np.isinf(most)
        left = np.isinf(least)
        self.active = bool((least < most).any())
        self.step = float(family.discrete)
        self.bands: np.ndarray | None = None
        self.floor = family.support(rows.known)[0]
        if not self.active:
            return
        self.above = -np.inf
        zeros = np.zeros(len(y), bool)
        if not left.any() and (small := _below_detection(y, least, most)).any():
            left = small
            self.above = y[small][0]
            zeros = y < y[small][0]
        if not len(closed := np.flatnonzero(~right & ~left)):  # Each row was looked at once.
            self.low = self.high = y
            self.start = self.width = np.zeros(len(y))
            return
        dense = [columns.values for columns in rows.terms if columns.level is None]
        levels = np.array([group.codes for group in rows.groups], int).reshape(-1, len(y)).T
        by = np.hstack(dense), levels
        entry = truncation(family, rows)[0]
        self.high = draw_limits(y, right, entry, *by, rng)
        # A true zero says nothing of its row's detection limit.
        lowest = np.where(zeros, np.finfo(float).max, np.where(right, y, most))
        self.low = -draw_limits(-lowest, left, None, *by, rng)
        # A row that is open on one side is taken to have been watched as closely as some other.
        like = np.where(right | left, rng.choice(closed, len(y)), np.arange(len(y)))
        self.start, self.width = y, np.where(least < most, most - least + self.step, 0.0)[like]
        starts, stops = np.unique([y[closed], most[closed]], axis=1)
        # Bands, such as those of an income, are the same for all rows.
        banded = (starts < stops + self.step).all() and (stops[:-1] <= starts[1:]).all()
        self.bands = np.unique([starts, stops + self.step]) if banded and self.width.all() else None

    def record(self, y: np.ndarray) -> RecordedResponses:
        """Censor simulated responses, given as replicates by rows, as the observed ones were."""
        if not self.active:
            return RecordedResponses(y, y, y)
        least = most = y
        if (wide := self.width > 0).any():
            width = np.where(wide, self.width, 1.0)
            edge = self.start + width * np.floor((y - self.start) / width)
            least = np.where(wide, edge, y)
            most = np.where(wide, edge + width - self.step, y)
        if self.bands is not None:
            at = np.searchsorted(self.bands, y, side="right")
            inside = (at > 0) & (at < len(self.bands))
            at = at.clip(1, len(self.bands) - 1)
            least = np.where(inside, self.bands[at - 1], least)
            most = np.where(inside, self.bands[at] - self.step, most)
        right = y >= self.high
        left = (y <= self.low) & (y >= self.above) & ~right
        # An interval ends where a row would have been censored instead.
        least = np.minimum(np.maximum(least, np.maximum(self.floor, self.low + self.step)), y)
        most = np.minimum(most, self.high - self.step)
        at_left = self.low if np.isinf(self.above) else self.above
        recorded = np.where(right, self.high, np.where(left, at_left, least))
        return RecordedResponses(
            recorded,
            np.where(left, self.above, recorded),
            np.where(right, np.inf, np.where(left, self.low, most)),
        )


def sorted_by_status(rows: Rows) -> bool:
    """Whether censored rows lie together, far more than any serial correlation would put them."""
    _, least, most = RecordedResponses.of(rows)
    for status in (np.isinf(most), np.isinf(least)):
        expected = 2 * len(status) * status.var()
        if np.diff(status).sum() < min(0.25 * expected, expected - 3 * np.sqrt(expected)):
            return True
    return False


def positive_family(family: BaseFamily, rows: Rows) -> BaseFamily | None:
    """The family of a hurdle's positive rows, unless censoring hides which rows those are."""
    return responses.of(family).recording.family_of_positives(rows)


def in_logs(rows: Rows) -> Rows:
    """The rows with a positive response and its ranges in logs; none may be an interval.

    The logs are scaled by the geometric mean of the uncensored values. So the Jacobian is 1, and
    the likelihoods on the two scales can be compared.
    """
    y, least, most = RecordedResponses.of(rows)
    logs = np.log(y)
    exact = least == most
    logs = logs * np.exp(logs[exact if exact.any() else ...].mean())
    logs += y.mean() - logs.mean()
    if LEAST not in rows.known:
        return replace(rows, y=logs)
    ends = {LEAST: np.where(least < y, -np.inf, logs), MOST: np.where(most > y, np.inf, logs)}
    return replace(rows, y=logs, known=rows.known | ends)


def impute_censored(posterior: Posterior, rows: Rows) -> tuple[Posterior, Rows]:
    """Impute the censored responses under one draw; returns an uncensored posterior, and the rows.

    That posterior has only this draw, since under a right model the completed rows follow it, and
    no other.
    """
    spec = posterior.spec
    theta = posterior.theta[:1, -1:]
    y, least, most = RecordedResponses.of(rows)
    family = spec.family
    y = y.copy()
    at = least < most
    if at.any():
        values = predictors.values(spec.layout, rows.take(at), theta[0])
        u = np.random.default_rng(0).random((at.sum(), 1))
        # A range that starts at zero holds the atom there.
        start = np.where((least > 0) | ~family.atoms(least), least, -np.inf)
        ends = family.ends(start[at, None], most[at, None])
        drawn = inversion.within(family, *ends, np.log1p(-u), np.log(u), values)
        y[at] = np.clip(drawn[:, 0], least[at], most[at])
    known = {name: v for name, v in rows.known.items() if name not in (LEAST, MOST)}
    whole = replace(posterior, spec=replace(spec, family=family.uncensored), theta=theta, stats={})
    return whole, replace(rows, y=y, known=known)
