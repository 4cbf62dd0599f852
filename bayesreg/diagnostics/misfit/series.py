"""What to do about serial correlation, given that no term models it.

Each remedy leaves the slopes their meaning, which a lagged response would not. It is advised only
if it removes the correlation from the residuals at hand.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import count

import numpy as np

from bayesreg.diagnostics.misfit.finding import NARROW
from bayesreg.diagnostics.misfit.formulas import Draft
from bayesreg.diagnostics.misfit.sample import Sample
from bayesreg.diagnostics.misfit.serial import Serial
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.numerics.orthonormal import orthonormal
from bayesreg.posterior.penalised_fit import PenalisedFit

_SPLINES = (9, 19)
# A smooth of time that can mimic this share of a predictor's variance would take over its effect.
_MIMICKED = 0.5
_NEGLIGIBLE, _MOST_STEP, _FEWEST_KEPT, _MOST_NAMED = 0.05, 100, 30, 3
_ALTERNATING = (
    "Neighbours tend to err in opposite directions. If the rows alternate between two kinds, such "
    "as before and after, add the column that tells those apart. If they are differences of a "
    "series, the intervals of the mean and of slow trends are only wider than they need be."
)


def _smooth_size(serial: Serial, model: PenalisedFit, predictors: list[Variable]) -> int | None:
    """The basis size k of a smooth of time that removes the residuals' autocorrelation.

    None if none does, or if it would take over the effect of one of the ``predictors``.
    """
    sequence = serial.sequence
    if len(sequence) < len(model.eta) or len(model.effects):
        return None
    time = Variable("", np.argsort(sequence).astype(float))
    for df in (df for df in _SPLINES if 10 * df <= len(sequence)):
        columns = time.spline(df).columns
        basis = columns @ orthonormal(columns)
        for x in predictors:
            own = x.columns - x.columns.mean(axis=0)
            if (((basis.T @ own) ** 2).sum(axis=0) > _MIMICKED * (own**2).sum(axis=0)).any():
                return None
        wider = model.extended(columns)
        e = (wider.scores / np.sqrt(wider.weights + wider.weights.mean()))[sequence]
        # Fitting the curve leaves a correlation of about -df / rows by itself.
        if abs(e[1:] @ e[:-1] / (e @ e) + df / len(e)) < 1.5 / np.sqrt(len(e)):
            return 2 * (df + 1)
    return None


def _thinning_step(serial: Serial, model: PenalisedFit, total: int) -> int | None:
    """The least k for which every k-th row is nearly independent, if enough rows are then left."""
    size = len(serial.sequence)
    most = min(_MOST_STEP, total // max(_FEWEST_KEPT, 3 * model.dense.shape[1]))
    found = [1.0, *serial.correlations(serial.residuals[:, :2], 2 * most)]
    limit = max(_NEGLIGIBLE, 1.5 / np.sqrt(size))
    for step in range(2, min(most, len(found) - 1) + 1):
        # A panel's group effects leave the distant rows of one series slightly opposed.
        beyond = found[step : 2 * step + 1 : step]
        if found[step] < limit and (len(model.effects) or max(map(abs, beyond)) < 2 * limit):
            # The rows of a large table were sampled in short runs, so long lags are longer there.
            return step if step < 4 else int(np.ceil(step * total / size))
    return None


def _slopes_sentence(serial: Serial, predictors: list[Variable]) -> str:
    """A sentence on how many times too narrow serial correlation makes each slope's interval."""
    single = [x for x in predictors if x.df == 1]
    if not single:
        return ""
    factors = {x.name: serial.narrowness(x.standard) for x in single[:20]}
    worst = sorted(factors, key=factors.__getitem__, reverse=True)[:_MOST_NAMED]
    if not (named := [f"{factors[x]:.1f} for {x}" for x in worst if factors[x] >= NARROW]):
        return "The correlation hardly affects the slopes' intervals, so those can stand. "
    return f"The correlation narrows the slopes' intervals, and the factor is {', '.join(named)}. "


def advice(
    serial: Serial, model: PenalisedFit, sample: Sample, draft: Draft
) -> tuple[str, Draft | None]:
    """What to do about serial correlation in a ``model`` whose formula is ``draft``.

    Returns the words, and the formula that they lead up to, if any.
    """
    if serial.finding.statistic < 0:
        return _ALTERNATING, None
    start = _slopes_sentence(serial, sample.fixed)
    if sample.time is None:
        start += "If the rows come in batches, add a column that labels those, and check again. "
    none = "No term models correlated noise"
    last = "so widen the intervals by as much yourself"
    # Times that were passed as an array, or that many rows of one series share, give no recipe.
    tied = sample.time is not None and len(np.unique(sample.time)) < len(serial.sequence)
    if (sample.time is not None and sample.order is None) or (tied and not serial.within):
        return f"{start}{none}, {last}.", None
    keys = [name for name in (serial.within, sample.order) if name]
    data = f"data.sort_values({keys!r})" if keys else "data"
    if not serial.within and (k := _smooth_size(serial, model, sample.fixed)):
        name = next(n for n in (f"step{'_' * k}" for k in count()) if n not in sample.table)
        draft = replace(draft, others=(*draft.others, f"s({name}, k={k})"), typed=None)
        return (
            f"{start}A smooth of time follows this drift: set data = "
            f"{data}.assign({name}=range(len(data))) and try"
        ), draft
    if step := _thinning_step(serial, model, len(sample.source.frame)):
        return (
            f"{start}{none}, but rows that are {step} apart are nearly independent. For intervals "
            f"that hold, at the cost of the other rows, set data = {data}.iloc[::{step}] and try"
        ), draft
    return f"{start}{none}, {last}.", None
