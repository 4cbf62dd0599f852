"""The calls that remember the training rows: scalings, polynomials and splines.

formulaic evaluates them. What they learn is worked out here wherever weights matter, so that a
weight counts as that many rows without the rows being written out.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data import limits
from bayesreg.data.table import require_squarable

type State = dict[str, Any]  # What a call has learned, under formulaic's keys.

_BOUNDS = ("lower_bound", "upper_bound")
_CUBIC = ("df", "knots", *_BOUNDS, "constraints", "cyclic", "extrapolation")
# The arguments after the column, in formulaic's order.
_ARGUMENTS = {
    "center": (),
    "scale": ("center", "scale", "ddof"),
    "standardize": ("center", "rescale", "ddof"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "include_intercept", *_BOUNDS, "extrapolation"),
    **dict.fromkeys(("cr", "cs", "cc"), _CUBIC),
    "ns": ("df", "knots", *_BOUNDS),
}
STATEFUL = tuple(_ARGUMENTS)
SCALINGS = ("center", "scale", "standardize")


def adds_up_to_one(call: str) -> bool:
    """Whether the basis columns of a spline ``call``, such as "cr(x, df=4)", sum to 1 in each row.

    Such a basis is collinear with an intercept.
    """
    if call.startswith("bs("):
        return "include_intercept=True" in call
    return not call.startswith("ns(") and "constraints='center'" not in call


class ColumnSummary(NamedTuple):
    """The weighted count, mean and sum of squared deviations of one column."""

    n: float
    mean: float
    squares: float

    @classmethod
    def of(cls, x: np.ndarray, weights: np.ndarray) -> ColumnSummary:
        """The weighted count, mean and sum of squared deviations of ``x``."""
        mean = weights @ x / weights.sum()
        return cls(weights.sum(), mean, weights @ (x - mean) ** 2)

    @classmethod
    def merge(cls, parts: Sequence[ColumnSummary]) -> ColumnSummary:
        """Combine the summaries of several sets of rows into that of their union."""
        n, means, squares = np.array(parts).T
        between = cls.of(means, n)
        return between._replace(squares=between.squares + squares.sum())

    def correct(self, state: State) -> None:
        """Overwrite the mean and sd that ``scale(x)`` or ``center(x)`` learned with this summary's.

        ``state`` is formulaic's record of them, which ignores weights. It is changed in place, and
        a centre or scale that the formula gave as a number is kept.
        """
        # formulaic stores a number that the formula gave as an array, and a learned one bare.
        if isinstance(state["center"], np.floating):
            state["center"] = np.float64(self.mean)
        if isinstance(state["scale"], np.floating):
            shift = self.mean - (0.0 if state["center"] is None else state["center"])
            state["scale"] = np.sqrt((self.squares + self.n * shift**2) / (self.n - state["ddof"]))


def _inner_quantiles(x: np.ndarray, weights: np.ndarray | None, count: int) -> list[float]:
    """``count`` equally spaced quantiles of ``x``, without the extremes, as knots for a spline.

    ``weights`` count repeats of a row. The interpolation is NumPy's and R's default.
    """
    shares = np.linspace(0, 1, count + 2)[1:-1]
    if weights is None:
        return np.quantile(x, shares).tolist()
    order = np.argsort(x)
    ends = np.cumsum(weights[order])
    rank, fraction = np.divmod(shares * (ends[-1] - 1), 1)
    at = np.searchsorted(ends, [rank, rank + 1], side="right")
    below, above = x[order][np.minimum(at, len(x) - 1)]
    return (below + fraction * (above - below)).tolist()


def _polynomial_recurrence(x: np.ndarray, weights: np.ndarray, degree: int) -> State:
    """The coefficients of the polynomials in ``x`` that are orthogonal under ``weights``.

    They follow p[k+1] = (x - alpha[k]) p[k] - (norms2[k] / norms2[k-1]) p[k-1], where norms2[k] is
    the weighted sum of p[k]^2. The result is the state of formulaic's ``poly``.
    """
    alpha = {}
    norms = {0: weights.sum()}
    previous = np.zeros(len(x))
    current = np.ones(len(x))
    for k in range(degree):
        alpha[k] = (weights * x) @ current**2 / norms[k]
        beta = norms[k] / norms[k - 1] if k else 0.0
        previous, current = current, (x - alpha[k]) * current - beta * previous
        norms[k + 1] = weights @ current**2
    return {"alpha": alpha, "norms2": norms}


class Call(NamedTuple):
    """One call of a transform, with its ``options`` by name."""

    name: str
    text: str
    options: dict[str, Any]

    @classmethod
    def of(cls, name: str, text: str, args: list[Any], named: dict[str, Any], rows: int) -> Call:
        """Check the arguments of a transform in a formula, such as ``bs(x, 5)``, and name them all.

        An unknown argument is an error, and so is a basis that is too large for ``rows`` rows.
        """
        valid = _ARGUMENTS[name]
        options = dict(zip(valid, args, strict=False)) | named
        if len(options) < len(args) + len(named) or not set(named) <= set(valid):
            raise BayesRegError(
                f"{text} has an argument that is unknown or given twice. After the column, {name} "
                f"takes {listing(valid) or 'nothing'}."
            )
        if isinstance(options.get("knots"), int | float | np.floating):
            options["knots"] = [options["knots"]]
        for size in (options.get("df"), options.get("degree"), len(options.get("knots") or ())):
            if isinstance(size, int | float | np.floating):
                what = f"The number of columns of {text}"
                limits.enforce(float(size), limits.BASIS_COLUMNS, what, "Ask for fewer.")
                limits.enforce_design(rows, int(size))
        return cls(name, text, options)

    def _run(self, x: np.ndarray, state: State, **changes: Any) -> Any:
        """Apply formulaic's scaling, polynomial or spline to ``x``, with any options changed.

        ``state`` holds what was learned, such as the knots; formulaic fills in whatever it lacks.
        """
        from formulaic.transforms import TRANSFORMS

        transform = TRANSFORMS["cr" if self.name == "ns" else self.name]
        return transform(x, **(self.options | changes), _state=state)

    def learn(self, x: np.ndarray, weights: np.ndarray | None, spanned: bool) -> State:
        """Learn what a transform must remember of the training column, such as a mean or knots.

        ``spanned`` says that another term, such as the intercept, already provides a constant. A
        spline's basis then leaves it out.
        """
        state: State = {}
        if self.name not in ("bs", "center", "poly"):
            require_squarable(x, self.text)
        if self.name == "bs":
            state = self._learn_b_spline(x, weights, spanned)
        elif self.name in ("cr", "cs", "cc", "ns"):
            state = self._learn_cubic_spline(x, weights, spanned)
        else:
            self._run(x, state)
            if weights is not None and self.name in SCALINGS:
                ColumnSummary.of(x, weights).correct(state)
            elif weights is not None and state:
                state = _polynomial_recurrence(x, weights, len(state["alpha"]))
        self._require_distinct_values(x, state)
        if not all(0 < norm < np.inf for norm in state.get("norms2", {}).values()):
            raise BayesRegError(
                f"The powers in {self.text} are too large or too small for float64. Lower the "
                f"degree, or put scale(...) around the column."
            )
        return state

    def _within_bounds(self, x: np.ndarray) -> np.ndarray:
        """A mask of the values between the spline's stated lower and upper bounds."""
        low, high = map(self.options.get, _BOUNDS)
        return (x >= (-np.inf if low is None else low)) & (x <= (np.inf if high is None else high))

    def _learn_b_spline(self, x: np.ndarray, weights: np.ndarray | None, spanned: bool) -> State:
        """Learn the knots and bounds of a B-spline ``bs(x)`` from the training column.

        Unless given, the knots are weighted quantiles. If another term has ``spanned`` the
        constant, the basis is marked to drop its first column.
        """
        degree = self.options.get("degree", 3)
        remedy = "Keep the cubic default, and raise df= for more detail."
        limits.enforce(degree, limits.SPLINE_DEGREE, f"The degree of {self.text}", remedy)
        state: State = {}
        self._run(x, state)
        if weights is not None and self.options.get("df"):
            used = self._within_bounds(x) | (self.options.get("extrapolation") == "extend")
            inner = slice(degree + 1, -degree - 1)
            count = len(state["knots"][inner])
            state["knots"][inner] = _inner_quantiles(x[used], weights[used], count)
        if spanned and self.options.get("include_intercept"):
            state["without_first"] = True
        return state

    def _learn_cubic_spline(
        self, x: np.ndarray, weights: np.ndarray | None, spanned: bool
    ) -> State:
        """Learn the knots of a natural or cyclic cubic spline (``cr``, ``cs``, ``cc``, ``ns``).

        If another term has ``spanned`` the constant, the result also holds a linear constraint that
        removes it from the basis.
        """
        df = self.options.get("df")
        changes: dict[str, Any] = {}
        if self.name == "ns" and self.options.get("knots") is None:
            # R places the knots by the rows, where cr goes by the distinct values.
            used = self._within_bounds(x)
            counts = None if weights is None else weights[used]
            knots = _inner_quantiles(x[used], counts, (df or 1) - 1)
            if len({*knots, x.min(), x.max()}) < len(knots) + 2:
                raise BayesRegError(
                    f"{self.text} would have equal knots, since its column has many ties. Lower "
                    f"df, give knots=, or use cr, which places them by the distinct values."
                )
            changes = {"df": None, "knots": knots}
        implied = (spanned or self.name == "ns") and "constraints" not in self.options
        if implied and spanned and df is not None:
            changes["constraints"] = "center"
        state: State = {}
        self._run(x, state, **changes)
        if implied and state["constraints"] is None:
            # Zero at the first knot takes no pass over the rows, so it suits a Dask table too.
            state["constraints"] = np.eye(1, len(state["knots"]) - state["cyclic"])
        elif weights is not None and (self.options | changes).get("constraints") == "center":
            # As for formulaic's own constraint, rows outside the bounds are not yet set to zero.
            how = self.options.get("extrapolation", "extend").replace("zero", "extend")
            options = {} if self.name == "ns" else {"extrapolation": how}
            free = self._run(x, state | {"constraints": None}, **options)
            state["constraints"] = np.array([[weights @ c / weights.sum() for c in free.values()]])
        return state

    def _require_distinct_values(self, x: np.ndarray, state: State) -> None:
        """Refuse a column with too few distinct values for the transform."""
        if state.get("scale") is not None or "knots" in state or "alpha" in state:
            needed = len(state.get("alpha", "-")) + 1
            if (distinct := len(pd.unique(x))) < needed:
                what = "is constant" if distinct == 1 else f"has only {distinct}"
                raise BayesRegError(
                    f"{self.text} needs at least {needed} different values, but its column {what}. "
                    f"Remove the term, or lower its degree."
                )

    def apply(self, x: np.ndarray, state: State, *, new: bool) -> Any:
        """Transform ``x`` by the learned ``state``, into an array or a dict of columns.

        ``new`` rows may lie outside the training range.
        """
        changes = {}
        if self.name == "bs" and new and "extrapolation" not in self.options:
            # Held-out rows often lie just past the ends, where formulaic would refuse them all.
            low = state["lower_bound"]
            high = state["upper_bound"]
            if count := ((x < low) | (x > high)).sum():
                changes["extrapolation"] = "extend"
                warn(
                    f"{count:,} of {len(x):,} rows lie outside the training range of {self.text}, "
                    f"{low:.6g} to {high:.6g}. Its end pieces are extended, which is unreliable "
                    f"far out. To choose, add extrapolation='extend', 'clip' or 'raise' to the "
                    f"call.",
                    DataWarning,
                )
        basis = self._run(x, copy.deepcopy(state), **changes)
        labels = getattr(getattr(basis, "__formulaic_metadata__", None), "column_names", None)
        basis = getattr(basis, "__wrapped__", basis)
        if state.get("without_first"):
            del basis[0]
        return dict(zip(labels, basis.T, strict=True)) if labels and np.ndim(basis) == 2 else basis
