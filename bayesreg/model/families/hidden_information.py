"""How fast the slopes must grow with the noise to fit censored or truncated rows equally well.

A flat prior gives the noise an unbiased posterior if it is flat in parameters that are orthogonal
to the noise (Cox and Reid, 1987). Keeping those fixed moves eta by a = -I(eta, s) / I(eta, eta) for
each unit of s, the log of the noise, where I is the Fisher information. So slopes grow as the power
da / d eta of the noise. That is 0 if nothing is hidden, and about 1 if only rare events are seen.
It is worked out here for the model that has only an intercept.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

from bayesreg.data.rows import LEAST, MOST, Rows
from bayesreg.model.families.base import ETA, BaseFamily, Values
from bayesreg.model.families.boundable import Boundable
from bayesreg.model.families.variation import Table
from bayesreg.model.families.wrapper import Wrapper

# The columns of a `_ranges` table: `_ENDS`, and a weight.
type Ranges = dict[str, np.ndarray]

_ENDS = ["y", "least", "most", "low", "high"]
_MOST_ROWS = 1000
# The cells into which a distribution is cut, as logits of the mass below their edges.
_EDGES = np.linspace(-50, 50, 2501)
# A normal's mean over its variance is what a window far out in its tail pins down.
_MOST_POWER = 2.0
_LEAST_POWER = 0.02
_MOST_GROWTH = 2.0


def _thinned(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate tables of responses, and thin each kind to at most 1,000 weighted rows.

    The kinds are exact, right-censored and otherwise censored, so rare events are all kept. The
    rows kept are evenly spaced quantiles of y.
    """
    table = pd.concat(parts)
    kept = []
    for _, kind in table.groupby([table.least < table.most, np.isinf(table.most)]):
        if len(kind) > _MOST_ROWS:
            kind = kind.sort_values("y")
            each = kind.weight.sum() / _MOST_ROWS
            at = np.searchsorted(kind.weight.cumsum(), each * (np.arange(_MOST_ROWS) + 0.5))
            kind = kind.iloc[at].assign(weight=each)
        kept.append(kind)
    return pd.concat(kept or [table])


def _ranges(family: BaseFamily, rows: Rows) -> pd.DataFrame:
    """A table of each response's censoring interval and truncation bounds, net of any offset."""
    (low, high) = family.support(rows.known)
    y = rows.response
    least = np.maximum(rows.known.get(LEAST, y), low)
    most = rows.known.get(MOST, y)
    most = np.minimum(most, high)
    y = np.where(np.isinf(most), least, most)
    table = pd.DataFrame(dict(zip(_ENDS, (y, least, most, low, high), strict=True)), dtype=float)
    if (offset := rows.offset) is not None:
        table = table.sub(offset, axis=0) if family.additive else table.div(np.exp(offset), axis=0)
    # A hurdle's zeros, and rows that could be anywhere, say nothing of the noise.
    telling = np.isfinite(y) & (family.additive | (y > 0)) & (rows.counts > 0)
    return _thinned([table.assign(weight=rows.counts)[telling]])


class _Distribution(NamedTuple):
    """A response's distribution before any bounds or hurdle, at one ``eta`` and ``log_noise``."""

    family: Boundable
    eta: float
    log_noise: float

    @property
    def values(self) -> Values:
        """The family's parameter values; those besides the noise are at their starting values."""
        assert self.family.noise_parameter is not None
        name, exponent = self.family.noise_parameter
        others = {each.name: each.start for each in self.family.auxiliary}
        return others | {ETA: np.array(self.eta), name: np.exp(exponent * self.log_noise)}

    def moved(self, eta: float, log_noise: float = 0.0) -> _Distribution:
        """The same family, with these steps added to eta and to the log noise."""
        return _Distribution(self.family, self.eta + eta, self.log_noise + log_noise)

    def log_likelihood(self, table: Ranges) -> np.ndarray:
        """Each row's log-likelihood, given ``table``'s censoring ranges and truncation bounds."""
        family = self.family
        values = self.values
        exact = table["least"] == table["most"]
        own = np.empty(len(exact))
        own[exact] = family.logpdf(table["y"][exact], values)
        own[~exact] = family.log_mass(table["least"][~exact], table["most"][~exact], values)
        return own - family.log_mass(table["low"], table["high"], values)

    def covariances(self, first: np.ndarray, last: np.ndarray, unit: float) -> np.ndarray:
        """The variance of the score for eta, and its covariance with that for the log noise.

        Both are given that y lies between ``first`` and ``last``, as (2, ranges). ``unit`` is the
        scale of eta.
        """
        family = self.family
        values = self.values
        step = 1e-5
        middles = (_EDGES[1:] + _EDGES[:-1]) / 2
        y = family.invert(special.log_expit(middles), special.log_expit(-middles), values)
        of_eta, of_noise = (
            (
                family.logpdf(y, self.moved(*move).values)
                - family.logpdf(y, self.moved(*-move).values)
            )
            / (2 * move.sum())
            for move in np.diag([step * unit, step])
        )
        terms = np.nan_to_num([1 + 0 * middles, of_eta, of_noise, of_eta**2, of_eta * of_noise])
        # Each range is summed from the nearer end, which keeps the digits of a far tail.
        edges = special.expit(_EDGES)
        sums = []
        masses = np.diff(edges)[: len(middles) // 2]
        masses = np.append(masses, masses[::-1])
        for upper, sign in ((False, 1), (True, -1)):
            running = np.pad(np.cumsum((terms * masses)[:, ::sign], axis=1), ((0, 0), (1, 0)))
            ends = np.exp([family.log_beyond(end, values, upper) for end in (first, last)])
            sums.append([sign * np.diff(np.interp(ends, edges, r), axis=0)[0] for r in running])
        mass, *sums = np.where(family.log_beyond(first, values, True) < -1, sums[1], sums[0])
        eta, noise, square, product = np.array(sums) / mass
        return np.where(mass > 0, [square - eta**2, product - eta * noise], 0.0)


def _power(model: _Distribution, table: Ranges, unit: float) -> float:
    """The exponent k such that slopes must grow as noise^k to fit censored rows equally well.

    It is da / d eta in the module's notation. A row's information is what its truncation bounds
    allow, less what its censoring takes away. At another eta the censored rows would be more or
    fewer, so they are reweighted.
    """
    step = 0.05 * unit
    weight = table["weight"]
    drifts = []
    for other in (model.moved(-step), model.moved(step)):
        ratio = np.exp(other.log_likelihood(table) - model.log_likelihood(table))
        lost = other.covariances(table["least"], table["most"], unit) * ratio
        own, shared = (other.covariances(table["low"], table["high"], unit) - lost) @ weight
        drifts.append(-shared / own)
    return float((drifts[1] - drifts[0]) / (2 * step))


def noise_growth(rows: Table, family: BaseFamily) -> tuple[float, float] | None:
    """How the slopes' default priors should widen with the noise, under censoring or truncation.

    Returns the noise above which they widen, and the power of the noise to widen by; or None if
    next to nothing is hidden. The family must have a `noise_parameter`.
    """
    if not (family.censored or family.truncated):
        return None
    base: Any = family
    while isinstance(base, Wrapper):
        base = base.base
    ranges = rows.reduce("Measuring what is hidden", partial(_ranges, family), _thinned)
    if ranges.y.nunique() < 2:
        return None
    table = {name: column.to_numpy() for name, column in ranges.items()}
    on_link = table["y"] if base.additive else np.log(table["y"])
    weight = table["weight"]
    centre = np.average(on_link, weights=weight)
    sd = np.sqrt(np.average((on_link - centre) ** 2, weights=weight))
    # The noise that gives eta this sd: a gamma's 1 / alpha is a variance.
    order = 2 / (base.sharpening or 2)
    start = _Distribution(base, centre, order * np.log(sd))

    def loss(u: np.ndarray) -> float:
        """The penalised negative log-likelihood of a standardised intercept and log noise."""
        model = start.moved(sd * u[0] * np.exp(u[1]), order * u[1])
        # The penalty settles the noise where the rows cannot, as with a single event.
        return float(
            np.nan_to_num(u[1] ** 2 / 2 - model.log_likelihood(table) @ weight, nan=np.inf)
        )

    # Without the predictors, truncated rows often look like the far tail of an endlessly wide one.
    cut = (ranges[["low", "high"]] != np.array(base.support({}))).any(axis=None)
    bounds = [(None, None), (None, np.log(_MOST_GROWTH) if cut else None)]
    options = {"initial_simplex": [[0, 0], [0.5, 0], [0, 0.5]], "xatol": 1e-3, "fatol": np.inf}
    with np.errstate(all="ignore"):
        best = optimize.minimize(loss, [0, 0], method="Nelder-Mead", bounds=bounds, options=options)
        shift, growth = best.x
        unit = sd * np.exp(growth)
        model = start.moved(unit * shift, order * growth)
        power = min(_power(model, table, unit), _MOST_POWER)
    if not power > _LEAST_POWER:
        return None
    # The factor levels off below half this noise, where the predictors explain enough to pin the
    # slopes down. At this noise itself it then grows at 0.8 of its power.
    return float(np.exp(model.log_noise)) / 2, power / 0.8
