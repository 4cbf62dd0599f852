"""What a smooth or a monotone term cannot follow: a larger basis, or a turn."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesreg.data import limits
from bayesreg.data.formulas import syntax
from bayesreg.data.formulas.evaluation import Evaluator
from bayesreg.data.formulas.specials import Special, spelling
from bayesreg.model.terms import Monotone, Smooth, splines
from bayesreg.model.terms.base import one_column
from bayesreg.numerics.orthonormal import whitening

_GROWTH = (2, 4)
# No check builds more columns than this, or more cells.
_MOST_COLUMNS = 2 * limits.SMOOTH_COLUMNS
_MOST_CELLS = 20_000_000


class Addition(NamedTuple):
    """``columns`` to add to a model, and for a curve the formula ``term`` that gives them."""

    columns: np.ndarray
    term: Special | str = ""


@dataclass(frozen=True, eq=False)
class LargerSmooth:
    """A smooth term, with the larger bases (values of k) to test it against on the rows checked."""

    term: Smooth
    evaluate: Evaluator

    @cached_property
    def _x(self) -> np.ndarray:
        """The smooth's arguments, as rows by arguments."""
        return self.term.values(self.evaluate)

    @property
    def covers(self) -> bool:
        """Whether, with a large enough k, the smooth could follow any curve in its columns."""
        spline = self.term.spline
        wraps = spline.period is not None and spline.high[0] - spline.low[0] > spline.period
        own = frozenset(self.evaluate.functions)
        mixed = any(syntax.parse(x.code, own).columns[1:] for x in self.term.call.arguments)
        return not (wraps or mixed or self.term.state["unit"])

    @property
    def words(self) -> str:
        """The message for a failed check: the smooth's basis size k is too small for the data."""
        return f"{self.term.label} cannot follow the response, since k={self.term.k} is too small"

    def _times_by(self, basis: np.ndarray) -> np.ndarray:
        """Multiply a constant and a spline ``basis`` by the smooth's ``by=`` variable, if any.

        A factor gives a copy of the columns for each level, which is zero in the other rows.
        """
        term = self.term
        basis = np.column_stack([np.ones(len(basis)), basis])
        if term.by_levels is not None:
            level = term.by_levels.values(self.evaluate)
            return np.hstack([basis * (level == k)[:, None] for k in np.unique(level)])
        by = term.call.by
        return basis if by is None else basis * one_column(by, self.evaluate)[:, None]

    @cached_property
    def _larger_bases(self) -> dict[int, np.ndarray]:
        """The spline bases with two and four times the k, by their k, as far as the rows allow."""
        term = self.term
        x = self._x
        room = min(_MOST_COLUMNS, _MOST_CELLS // len(x)) // len(term.curves)
        most = min(len(splines.distinct(x, term.spline.period)), limits.SMOOTH_K, room, len(x) // 3)
        sizes = dict.fromkeys(min(growth * term.k, most) for growth in _GROWTH)
        if np.linalg.matrix_rank(x - x[0]) < x.shape[1]:  # These rows span no surface.
            return {}
        learn = splines.Spline.learn
        period = term.spline.period
        return {k: learn(x, None, k, period)(x) for k in sizes if k > term.k}

    def bases(self) -> Iterator[tuple[float, np.ndarray]]:
        """Yield (share of the significance level, new design columns) for each larger basis.

        The columns span what that basis can fit and the present smooth cannot.
        """
        own = np.column_stack([np.ones(len(self._x)), self.term.spline(self._x)])
        own = np.linalg.qr(own)[0]
        for basis in self._larger_bases.values():
            basis = basis / np.linalg.norm(basis, axis=0)
            basis = basis @ whitening(basis.T @ basis)
            rest = basis - own @ (own.T @ basis)
            new = rest @ whitening(rest.T @ rest, 0.5, relative=False)
            if new.size:
                yield 1 / len(self._larger_bases), self._times_by(new)

    def curves(self) -> Iterator[Addition]:
        """The columns and the formula term of each larger smooth, the simplest first."""
        for k, basis in self._larger_bases.items():
            columns = self._times_by(basis / basis.std(axis=0))
            yield Addition(columns, self.term.call.with_options(k=k))


@dataclass(frozen=True, eq=False)
class FreeLevels:
    """A monotone term, to be tested against an effect for each level that may rise and fall."""

    term: Monotone
    evaluate: Evaluator
    covers = True

    @property
    def words(self) -> str:
        """The sentence that says that the effect is not monotone."""
        return f"The response both rises and falls, which {self.term.label} cannot follow"

    def bases(self) -> Iterator[tuple[float, np.ndarray]]:
        """Yield (1.0, the design columns that free each level from the monotone constraint).

        The 1.0 is this test's share of the significance level, as it is the only test.
        """
        yield 1.0, self.term.encode(self.evaluate, 0).values

    def curves(self) -> Iterator[Addition]:
        """Yield the remedy: a plain factor C(x) in place of the monotone term, with its columns."""
        code = spelling(self.term.source)
        yield Addition(next(self.bases())[1], code if code.startswith("C(") else f"C({code})")


type Basis = LargerSmooth | FreeLevels
