"""Score tests of the noise that read only what was recorded of each censored row.

A departure from the family tilts its density by 1 + g h(z), where z is the normal score of the
response. A row's score for g is then the mean of h over the row's range, less its mean over the
row's truncation. With h a Hermite polynomial this is Neyman's smooth test; nothing is imputed.

The scores' variances depend on when each row would have been censored, so they come from data that
are simulated from the model and censored alike.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import integrate, special

from bayesreg.data.rows import LEAST, MOST
from bayesreg.diagnostics.misfit.noise import Noise
from bayesreg.model.families import links
from bayesreg.model.families.base import ETA, Values
from bayesreg.numerics.orthonormal import scaled_whitening, whitening
from bayesreg.posterior.censoring.simulate_censoring import CensoringScheme
from bayesreg.posterior.penalised_fit import PenalisedFit

# The departures. To first order, g is the change of the log sd, a sixth of the skewness, and a
# 24th of the excess kurtosis. The last is a change of the share of zeros.
WIDTH, SKEW, TAILS, ZEROS = "(width)", "(skew)", "(tails)", "(zeros)"
_DEGREES = {WIDTH: 2, SKEW: 3, TAILS: 4}
# The polynomials are constant beyond this z, so that the simulations show all of their range.
_BOUND = 3.5
_SIMULATED_CELLS = 100_000
_FEWEST_REPLICATES = 4
# A direction is tested if the fitted parameters leave this share of its variance.
_LEAST_LEFT = 1e-4
_PROMISING = 0.05


# Each row's score in each parameter and departure, by its name.
type Scores = dict[str, np.ndarray]


class Direction(NamedTuple):
    """A parameter or a departure, named ``score``, that varies along rows-by-k ``columns``."""

    score: str
    columns: np.ndarray


class ScoreTest(NamedTuple):
    """A chi-square ``statistic`` on ``df`` degrees, and the ``estimate`` of g in each row.

    ``excess`` is the sum of the rows' scores, for a direction of one constant column.
    """

    statistic: float
    df: int
    estimate: np.ndarray
    excess: float

    @property
    def p_value(self) -> float:
        """The upper tail of the chi-square distribution at the statistic."""
        return float(special.chdtrc(self.df, self.statistic))


@cache
def _tabulated(degree: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Probabilities u, the bounded Hermite polynomial at their normal scores, and its integral."""
    z = np.concatenate([[-np.inf], np.linspace(-_BOUND, _BOUND, 701), [np.inf]])
    u = special.ndtr(z)
    h = special.eval_hermitenorm(degree, z.clip(-_BOUND, _BOUND))
    return u, h, integrate.cumulative_trapezoid(h, u, initial=0)


def _mean_between(degree: int, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The mean of a Hermite polynomial of the normal score, between two values of the cdf."""
    u, h, integral = _tabulated(degree)
    mean = np.interp(upper, u, h)
    wide = upper - lower > 1e-9
    lower = lower[wide]
    upper = upper[wide]
    mean[wide] = (np.interp(upper, u, integral) - np.interp(lower, u, integral)) / (upper - lower)
    return mean


def _departure_scores(model: PenalisedFit, values: Values) -> Scores:
    """Each censored row's score for a change in the family's variance, skew, tails or zeros.

    ``values`` holds the parameters and the range in which each response is known to lie. Returns an
    array of the linear predictor's shape for each such change, by name.
    """
    family = model.family
    whole = family.untruncated
    (low, high) = family.support(values)
    floor = whole.support(values)[0]

    def probabilities(least: np.ndarray, most: np.ndarray) -> list[np.ndarray]:
        """The cdf at both ends of each range from ``least`` to ``most``."""
        first, last = whole.ends(least, most)
        # A range that starts at the floor holds any atom there, such as a hurdle's zeros.
        ends = np.where(least <= floor, -np.inf, first), np.asarray(last)
        return [np.exp(whole.log_beyond(end, values, False)) for end in ends]

    least = np.maximum(values[LEAST], low)
    most = np.minimum(values[MOST], high)
    recorded = probabilities(least, most)
    kept = probabilities(low, high)
    scores = {
        name: _mean_between(degree, *recorded) - _mean_between(degree, *kept)
        for name, degree in _DEGREES.items()
    }
    if "zeros" in model.response.censored_checks():
        zero = np.exp(whole.log_beyond(np.zeros(()), values, False))
        scores[ZEROS] = (least <= 0) * zero / recorded[1] - (low <= 0) * zero / kept[1]
    return scores


def _signed_root(total: float, cells: np.ndarray) -> float:
    """How many normal sds out a positive ``total`` of rows lies, by the saddlepoint approximation.

    ``cells`` are simulated terms, as rows by replicates, whose total has variance 1. With few
    events that total is far from normal.
    """
    terms = (cells - cells.mean()).ravel()
    tilts = total * 2 ** np.linspace(-6, 1, 22)
    cumulants = [len(cells) * special.logsumexp(t * terms, b=1 / terms.size) for t in tilts]
    return float(np.sqrt(2 * max(np.max(tilts * total - cumulants), 0.0)))


def columns_of(model: PenalisedFit, parameter: str | None) -> np.ndarray:
    """A constant, and the columns of an auxiliary parameter's formula, without its group terms."""
    own = (c for c in model.rows.terms if c.parameter == parameter)
    dense = (
        c.values - c.values.mean(axis=0) for c in own if c.term is not None and c.level is None
    )
    return np.column_stack([np.ones(len(model.eta)), *dense])


class ScoreTests:
    """Score tests of departures from the family, for a model of censored rows at its mode.

    ``estimated`` are the directions of the model's own parameters.
    """

    def __init__(self, noise: Noise) -> None:
        """Score the observed rows, and simulated censored ones for the null covariances."""
        self.noise = noise
        self.model = noise.model
        model = noise.model
        rows = noise.model.rows
        family = noise.model.family
        count = max(_SIMULATED_CELLS // len(rows), _FEWEST_REPLICATES)
        values = model.values(np.repeat(model.eta[:, None], count, axis=1))
        drawn = family.simulate(noise.rng, values)
        y, least, most = CensoringScheme(family, rows, noise.rng).record(drawn.T)
        self.simulated = simulated = self._scores(y.T, {**values, LEAST: least.T, MOST: most.T})
        self._at_mode = self._scores(rows.response[:, None], model.values())
        # Each row's covariance between two scores, given their names.
        self._between = cache(lambda a, b: (simulated[a] * simulated[b]).mean(axis=1))
        # The means of group effects have followed the noise, which their draws make up for.
        grouped = {columns.parameter for columns in rows.groups}
        draws = {name: v for name, v in noise.auxiliary.items() if name in grouped}
        self._observed = self.observed(model.auxiliary | draws)
        self.estimated = [Direction(ETA, model.dense)]
        self.estimated += [Direction(name, columns_of(model, name)) for name in family.parameters]
        self._fitted = self.whitened(self.estimated)

    def _scores(self, y: np.ndarray, values: Values) -> Scores:
        """Each row's score in eta, in each auxiliary parameter and in each departure, by name."""
        family = self.model.family
        names = (ETA, *family.parameters)
        with np.errstate(all="ignore"):
            slopes = family.partials(y, values, [(name,) for name in names])
            scores = dict(zip(names, slopes, strict=True)) | _departure_scores(self.model, values)
            for name, parameter in family.free.items():
                scores[name] = scores[name] * links.slopes(parameter.scale, values[name])[0]
        return {name: np.nan_to_num(s, posinf=0, neginf=0) for name, s in scores.items()}

    def observed(self, auxiliary: Values) -> Scores:
        """The observed responses' scores by name, as rows by draws, at given ``auxiliary``."""
        values = self.model.values(self.noise.eta, auxiliary)
        return self._scores(self.model.rows.response[:, None], values)

    def _covariance(self, first: Sequence[Direction], second: Sequence[Direction]) -> np.ndarray:
        """The covariance matrix between two sets of score statistics, from simulated data.

        Each entry of a set names a score, and has the design columns that weight its sum over rows.
        """
        return np.block(
            [[(x.T * self._between(a, b)) @ other for b, other in second] for a, x in first]
        )

    def whitened(self, directions: Sequence[Direction]) -> list[Direction]:
        """Combinations of the ``directions``' scores that are uncorrelated, with variance 1.

        Combination j is the sum of each returned direction's score times its column j.
        """
        turn = scaled_whitening(self._covariance(directions, directions))
        edges = np.cumsum([each.columns.shape[1] for each in directions])[:-1]
        parts: Scores = {}
        for each, own in zip(directions, np.split(turn, edges), strict=True):
            parts[each.score] = parts.get(each.score, 0.0) + each.columns @ own
        return [Direction(*part) for part in parts.items()]

    def test(
        self,
        departure: str,
        columns: np.ndarray | None = None,
        fitted: Sequence[Direction] = (),
        observed: Scores | None = None,
        *,
        robust: bool = False,
        confirm: bool = True,
    ) -> ScoreTest | None:
        """Score test of a ``departure`` from the family, such as skew, given fitted parameters.

        The departure varies along ``columns``, or else is the same in every row. What the
        ``fitted`` parameters (from `whitened`; by default all) can imitate is projected out, and
        the result is None if nothing is left. ``observed`` replaces the scores at the model's own
        auxiliary parameters. A ``robust`` test takes the rows' own variance if that is larger, so
        that another misfit is not taken for this one. With few events the draws of eta stray too
        far for a linear correction, so the mode must ``confirm`` what they show.
        """
        fitted = fitted or self._fitted
        observed = observed or self._observed
        if columns is None:
            columns = np.ones((len(self.model.eta), 1))
        (unit,) = self.whitened([Direction(departure, columns)])
        overlap = np.sum([self._covariance([each], [unit]) for each in fitted], axis=0)
        left = np.eye(unit.columns.shape[1]) - overlap.T @ overlap
        turn = whitening(left, _LEAST_LEFT, relative=False)
        if not (df := turn.shape[1]):
            return None
        own = Direction(unit.score, unit.columns @ turn)
        parts = [own, *(Direction(each.score, -each.columns @ (overlap @ turn)) for each in fitted)]
        totals = np.sum([part.columns.T @ observed[part.score] for part in parts], axis=0)
        total = totals.mean(axis=1)
        size = float(np.linalg.norm(total)) + 1e-300

        def terms(scores: Scores) -> np.ndarray:
            """Each row's contribution to the test statistic, given the rows' ``scores``."""
            each = [(p.columns @ total / size)[:, None] * scores[p.score] for p in parts]
            return np.sum(each, axis=0)

        # On held-out rows, what the draws disagree about is one more error.
        root = size / np.sqrt(1 + 2 * self.noise.held_out * (total / size @ totals).var())
        if special.chdtrc(df, root**2) < _PROMISING:
            if confirm:
                root = min(root, max(abs(terms(self._at_mode).sum()), 1e-9))
            seen = (terms(observed).mean(axis=1) ** 2).sum() if robust else 1.0
            root = min(_signed_root(root, terms(self.simulated)), root / np.sqrt(max(seen, 1.0)))
        excess = float(total[0] / own.columns[0, 0]) if own.columns[0, 0] else 0.0
        return ScoreTest(float(root**2), df, own.columns @ total, excess)
