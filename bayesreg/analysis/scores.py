"""Log predictive scores under the posterior, or with a point plugged in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.analysis import points
from bayesreg.base.errors import BayesRegError, EstimateWarning, check_choice, warn
from bayesreg.base.results import Score
from bayesreg.data.formulas.transforms import Spread
from bayesreg.data.rows import Rows
from bayesreg.data.survey import kish
from bayesreg.inference import convergence
from bayesreg.inference.posterior import Posterior
from bayesreg.inference.predictive import Draws, LogDensity
from bayesreg.model.sources.base import RowSource

USING = ("posterior", "map", "mean", "median", "mle")
OPTIMISTIC = "Optimistic: these are the training rows. Use loo() or test_log_likelihood()."
_NEW_GROUPS = 4000


class _Totals(NamedTuple):
    """The scores of some rows: their spread, their sum, and the sums in a `LogDensity`."""

    spread: Spread
    total: float
    influence: np.ndarray
    thin: int


def _series(values: Any = None, index: pd.Index | None = None) -> pd.Series:
    return pd.Series(values, index, dtype=float, name="log_likelihood")


def _score(density: Callable[[Rows], LogDensity], rows: Rows) -> tuple[pd.Series, _Totals]:
    values, influence, thin = density(rows)
    with np.errstate(invalid="ignore"):
        totals = _Totals(Spread.of(values, rows.counts), rows.counts @ values, influence, thin)
    return _series(values, rows.index), totals


def _merge(parts: list[_Totals]) -> _Totals:
    spreads, total, influence, thin = zip(*parts, strict=True)
    return _Totals(
        Spread.merge(spreads), sum(total), np.sum(np.broadcast_arrays(*influence), 0), sum(thin)
    )


def _caution(thin: int, count: int, origin: str) -> str:
    """Warn of rows whose average rests on very few draws."""
    if not thin:
        return ""
    note = (
        f"{thin:,} of {count:,} rows lie so far out that one {origin} draw gives most of their "
        f"density, so their scores are noisy and too low. Use more draws, and look at those rows "
        f"in .pointwise."
    )
    warn(note, EstimateWarning)
    return note


def under(
    density: Callable[[Rows], LogDensity], source: RowSource, method: str, origin: str = ""
) -> Score:
    """Score any source in one pass. ``origin`` says what the draws are of, if there are any."""
    each = partial(_score, density)
    pointwise, totals, count = source.map_reduce("Scoring the rows", each, _merge, _series)
    n, total, squares = float(totals.spread.n), float(totals.total), totals.spread.squares
    if not n > 0:
        raise BayesRegError("Every weight is zero, so there are no rows to score.")
    se = float(np.sqrt(n * squares / (n - 1))) if n >= 2 and np.isfinite(total) else float("nan")
    se *= 1.0 if source.rows is None else kish(source.rows.counts)
    note = _caution(totals.thin, count, origin)
    return Score(
        total, total / n, se, convergence.mcse(totals.influence), pointwise, n, method, note
    )


def plug_in(posterior: Posterior, using: str) -> np.ndarray:
    """The point to plug in, as one row."""
    point = points.point(posterior, using)
    if point.reason:
        raise BayesRegError(
            f"using={using!r} is not possible: the {using.upper()} does not exist, because "
            f"{point.reason}. Use using='posterior' or 'mean'."
        )
    return point.theta[None]


def _at_point(point: Draws, repeated: Draws, rows: Rows) -> LogDensity:
    if any(group.new for group in rows.groups):
        # A new level's effect is still unknown, so it is averaged over.
        return repeated.log_density(rows)
    return LogDensity.exact(point.log_density(rows).pointwise)


def of_source(posterior: Posterior, source: RowSource, using: str = "posterior") -> Score:
    """Score rows under the posterior, or with a point plugged in."""
    check_choice("value of using=", using, USING)
    if using == "posterior":
        predictive = posterior.predictive()
        return under(predictive.log_density, source, predictive.method, "posterior")
    spec, theta = posterior.spec, plug_in(posterior, using)[None]
    repeats = np.broadcast_to(theta, (1, _NEW_GROUPS, theta.shape[-1]))
    density = partial(_at_point, Draws(spec, theta), Draws(spec, repeats))
    return under(density, source, f"plug-in at the {using}", "new-group")


def score(posterior: Posterior, data: Any, using: str = "posterior") -> Score:
    """Score a table; None stands for the training rows."""
    scored = of_source(posterior, posterior.spec.open(data), using)
    if data is None:
        return replace(scored, note=f"{OPTIMISTIC} {scored.note}".strip())
    return scored
