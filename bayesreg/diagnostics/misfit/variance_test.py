"""The score test of a variance component: whether one more group term would have any variance.

With u the rows' scores and z the term's column, the statistic is the ratio

    T = sum over levels of (sum of z u)^2 / sum over rows of (z u)^2,

whose numerator is the score of Lin (1997, Biometrika 84). Independent rows give about 1, whatever
their spread. Its null distribution comes from a wild bootstrap, which refits the coefficients, the
smooths and the group effects by one linear step, and so allows for all that they absorb.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse, special

from bayesreg.model.grouped_statistics import group_design
from bayesreg.posterior.penalised_fit import PenalisedFit

_REPLICATES = 200
_FEWER_REPLICATES = 100
_MANY_ROWS = 20_000
_POSTERIOR_DRAWS = 4
_REFITS = 24
_INJECTIONS = 40
# The skewness of a chi-square on one degree of freedom, which no quadratic form exceeds.
_MOST_SKEW = np.sqrt(8)
_PROMISING, _FEWEST_ROWS, _MARGIN, _GROSS_SHARE = 0.1, 4, 1.5, 0.3


@dataclass(frozen=True, eq=False)
class Component:
    """A group term with one column: each row's ``level``, or -1 for none, and its ``values``."""

    level: np.ndarray
    values: np.ndarray | None = None

    def matrix(self) -> sparse.csr_array:
        """The term's sparse design matrix, as rows by levels."""
        values = (self.level >= 0) * (1.0 if self.values is None else self.values)
        return group_design(values[:, None], self.level.clip(0))


class Result(NamedTuple):
    """The result of a variance-component test: ``z`` is T in null sds, and ``total`` its numerator.

    ``levels`` is the number of equal levels that would give such a null distribution. ``gross`` is
    the lesser p-value of the tests for small levels. T has the mean ``null`` without the term, the
    ``slopes`` on the statistics of the model's own components, and the ``sd`` given those.
    """

    p_value: float
    z: float
    skew: float
    total: float
    levels: float
    gross: float
    null: float
    slopes: np.ndarray
    sd: float


def _upper_tail(z: float, skew: float) -> float:
    """P(X > z) for the shifted gamma distribution with mean 0, sd 1 and this skewness."""
    shape = 4 / skew**2
    return float(special.gammaincc(shape, max(shape + z * np.sqrt(shape), 0.0)))


def _skewness(sums: np.ndarray) -> float:
    """The skewness of the squared length of a normal vector, from draws in the columns of ``sums``.

    It is 8 tr(A^3) / (2 tr(A^2))^1.5 for the covariance A. Products of different draws estimate
    those traces without bias, even if the draws are fewer than the dimensions.
    """
    gram = sums.T @ sums
    count = sums.shape[1]
    gram /= np.trace(gram)
    np.fill_diagonal(gram, 0)
    second = (gram**2).sum() / (count * (count - 1))
    third = (gram @ gram * gram).sum() / (count * (count - 1) * (count - 2))
    return float(8 * third / (2 * second) ** 1.5)


class VarianceTest:
    """Tests any number of components against one ``model``, which is at its mode.

    Rows with the same ``unit`` count as one observation, and must share their level and value.
    ``fitted`` are the model's own components, whose variances were estimated.
    """

    def __init__(
        self, model: PenalisedFit, unit: np.ndarray, fitted: list[Component], seed: int
    ) -> None:
        """Sum the model's scores within each ``unit``, and draw their wild-bootstrap replicates."""
        self.model = model
        self._unit = unit
        self._seed = seed
        self._first = np.unique(unit, return_index=True)[1]
        self._pool = Component(unit).matrix().T.tocsr()
        self._information = self._pool @ model.response.recording.cluster_weights(model.weights)
        self._fitted = [
            each for each in fitted if (each.level == each.level[self._first][unit]).all()
        ]
        self._scores = self._pool @ np.column_stack([model.scores, self._replicates()])
        self._squares = self._scores**2
        self._own_ratios = self._fitted_ratios(self._scores)

    def _residual(self, scores: np.ndarray, *priors: Any) -> np.ndarray:
        """Residualise the rows' ``scores``: remove what one Newton step of the model would fit."""
        model = self.model
        return scores - model.weights[:, None] * model.moved(model.solve(scores, *priors))

    def _replicates(self) -> np.ndarray:
        """Wild-bootstrap replicates of the scores at the mode, as rows by replicates."""
        model = self.model
        rng = np.random.default_rng([self._seed, 11])
        size = len(model.eta)
        weights = model.weights[:, None]
        count = _REPLICATES if size <= _MANY_ROWS else _FEWER_REPLICATES

        # Scores at the mode are too small by what was fitted; at a posterior draw they are not.
        noise = np.sqrt(weights) * rng.standard_normal((size, _POSTERIOR_DRAWS))
        step = model.solve(noise, *model.prior_gradients(_POSTERIOR_DRAWS, rng))
        drawn = model.scores[:, None] - weights * model.moved(step)
        signs = 2 * rng.integers(2, size=(len(self._first), count), dtype=np.int8) - 1
        flipped = np.tile(drawn, count // _POSTERIOR_DRAWS) * signs[self._unit]
        return self._residual(flipped, *model.prior_gradients(count, rng))

    def _summing(self, component: Component) -> tuple[sparse.csc_array, np.ndarray]:
        """The weights of the score statistic for a random effect's variance.

        Returns the sparse matrix that sums weighted scores by level, for the numerator, and the
        weight of each squared score in the denominator. A level's sum is divided by 1 + v I, for
        its information I. That is the best weight if the term's variance is v, and keeps a few
        large levels from deciding the test alone.
        """
        level = component.level[self._first]
        values = (level >= 0) * (1.0 if component.values is None else component.values[self._first])
        sizes = np.bincount(level.clip(0), self._information * values**2)
        values = values / (1 + sizes / (2 * sizes.mean() + 1e-300))[level]
        return Component(level, values).matrix().T, values**2

    def _ratios(self, component: Component, scores: np.ndarray) -> np.ndarray:
        """The score statistic for a random effect's variance, for each column of ``scores``.

        It is the sum of the squared group totals of the scores, over the sum of the squared scores.
        """
        summing, weights = self._summing(component)
        return ((summing @ scores) ** 2).sum(axis=0) / (weights @ scores**2 + 1e-300)

    def _fitted_ratios(self, scores: np.ndarray) -> np.ndarray:
        """The variance score statistics of the random effects that the model already has.

        It has a row for each column of ``scores``, and a leading column of ones, to regress on.
        """
        ratios = (self._ratios(each, scores) for each in self._fitted)
        return np.column_stack([np.ones(scores.shape[1]), *ratios])

    def test(self, component: Component) -> Result | None:
        """Score test of a new random effect's variance; None if the model already absorbs it."""
        summing, weights = self._summing(component)
        sums = summing @ self._scores
        totals = (sums**2).sum(axis=0)
        ratios = totals / (weights @ self._squares + 1e-300)
        # Estimating the model's own variances fixes their statistics, so T is judged given those.
        slopes = np.linalg.lstsq(self._own_ratios[1:], ratios[1:], rcond=1e-8)[0]
        excess = ratios - self._own_ratios @ slopes
        null = ratios[1:].mean()
        sd = excess[1:].std(ddof=min(self._own_ratios.shape[1], len(excess) // 2))
        if not (null > 1e-6 and sd > 1e-6 * null):
            return None
        z = float(excess[0] / sd)
        skew = np.sqrt(8 / len(sums))
        if z > 1:  # Below that, the p-value hardly depends on it.
            skew = np.clip(_skewness(sums[:, 1:]), skew, _MOST_SKEW)
        p_value = _upper_tail(z, skew)
        gross = 1.0
        response = self.model.response
        if p_value < _PROMISING:
            tests = {"likelihood ratio": self._likelihood_ratio_p, "ranks": self._rank_anova_p}
            names = response.recording.cluster_tests(response, self.model.weights)
            gross = min((tests[name](component) for name in names), default=1.0)
        return Result(min(p_value, gross), z, skew, totals[0], 8 / skew**2, gross, null, slopes, sd)

    @cached_property
    def _nearly_symmetric(self) -> bool:
        """Whether scores that are simulated from the model have little skewness."""
        model = self.model
        rows = model.simulated(model.eta, np.random.default_rng([self._seed, 14]))
        scores = replace(model, rows=rows).scores / np.sqrt(model.weights)
        return bool(abs((scores**3).mean()) <= 1.5 * (scores**2).mean() ** 1.5)

    def _likelihood_ratio_p(self, component: Component) -> float:
        """A likelihood-ratio p-value for a strong random effect in small groups.

        Such a term inflates the score statistic's denominator too, so that it levels off. The sum
        over levels of -(rows - 1.5) log(1 - R^2), each level's own likelihood ratio, does not.
        """
        level = component.level[self._first]
        weights = self._information
        summing = Component(level).matrix().T
        rows = summing.sum(axis=1)
        total = summing @ weights + 1e-300
        if (rows >= _FEWEST_ROWS).sum() < 2 or not self._nearly_symmetric:
            return 1.0
        scores = self._scores[:, 0]
        squares = summing @ (scores**2 / weights)
        explained = (summing @ scores) ** 2 / total
        if component.values is not None:  # A slope explains what the level's mean leaves.
            values = component.values[self._first]
            values = values - (summing @ (weights * values) / total)[level]
            squares = squares - explained
            rows = rows - 1
            variation = summing @ (weights * values**2) + 1e-9 * total
            explained = (summing @ (values * scores)) ** 2 / variation
        kept = rows >= _FEWEST_ROWS - 1
        if explained[kept].sum() <= _GROSS_SHARE * squares[kept].sum():
            return 1.0
        share = np.clip(explained[kept] / squares[kept].clip(1e-300), 0, 0.99)
        # It is a chi-square for normal scores; the margin allows for skew and an uneven spread.
        ratio = (1.5 - rows[kept]) @ np.log1p(-share)
        return float(special.chdtrc(kept.sum(), ratio / _MARGIN))

    def _rank_anova_p(self, component: Component) -> float:
        """A p-value for random intercepts of groups of two or three rows, by an ANOVA on ranks.

        It is for a continuous response. Normal scores keep outliers from deciding it, and a margin
        allows for a spread that differs between the levels.
        """
        level = component.level[self._first]
        if component.values is not None:
            return 1.0
        sizes = np.bincount(level + 1)[level + 1]
        kept = (level >= 0) & (sizes > 1)
        if not kept.any() or np.median(sizes[kept]) >= _FEWEST_ROWS:
            return 1.0
        residuals = pd.Series((self._scores[:, 0] / np.sqrt(self._information))[kept])
        z = special.ndtri(residuals.rank() / (len(residuals) + 1))
        levels = z.groupby(level[kept])
        means = levels.transform("mean")
        between = levels.ngroups - 1
        within = len(z) - levels.ngroups
        if not between:
            return 1.0
        ratio = ((means - z.mean()) ** 2).sum() / (((z - means) ** 2).sum() + 1e-12)
        return float(special.fdtrc(between, within, ratio * within / between / _MARGIN))

    @cached_property
    def _refitted(self) -> np.ndarray:
        """Parametric-bootstrap scores, as units by replicates: each from a refit to simulated y."""
        model = self.model
        rng = np.random.default_rng([self._seed, 12])
        scores = []
        for _ in range(_REFITS):
            effects = rng.standard_normal(len(model.effects))
            eta = model.eta + model.grouped @ (effects - model.effects)
            rows = model.simulated(eta, rng)
            scores.append(replace(model, rows=rows, eta=eta, effects=effects).maximised().scores)
        return self._pool @ np.column_stack(scores)

    def recentred(self, component: Component, result: Result) -> Result:
        """Correct a random effect's test for a non-quadratic likelihood, by a parametric bootstrap.

        One linear step misjudges what a group effect absorbs from a few binary rows or small
        counts. The error is slight in each group, but adds up over thousands.
        """

        def bootstrap() -> Result:
            """The ``result``, with its null mean taken from refits to simulated responses."""
            scores = self._refitted
            null = self._ratios(component, scores) - self._fitted_ratios(scores) @ result.slopes
            z = (result.z - null.mean() / result.sd) / np.sqrt(1 + 1 / _REFITS)
            return result._replace(p_value=min(_upper_tail(z, result.skew), result.gross), z=z)

        if not len(self.model.effects):
            return result
        return self.model.response.check_by_refitting(result, bootstrap)

    def variance(self, component: Component, result: Result) -> float:
        """Estimate a missing random effect's variance, by the method of moments.

        It is the score statistic's excess over its null mean, divided by what a variance of 1 would
        add.
        """
        rng = np.random.default_rng([self._seed, 13])
        matrix = component.matrix()
        effects = matrix @ rng.standard_normal((matrix.shape[1], _INJECTIONS))
        added = self._pool @ self._residual(self.model.weights[:, None] * effects)
        summing, weights = self._summing(component)

        def excess(scores: np.ndarray) -> float:
            """The numerator of T for these scores, beyond what independent rows would give."""
            totals = ((summing @ scores) ** 2).sum(axis=0)
            return (totals - result.null * (weights @ scores**2)).mean()

        return max(excess(self._scores[:, :1]), 0.0) / max(excess(added), 1e-300)

    def design_effect(self, component: Component, variance: float) -> tuple[float, float]:
        """The largest factors by which an ignored random effect inflates an estimate's variance.

        The first is of any estimate, and the second of any slope or difference, which a shift of
        the intercept leaves alone. Without an intercept they are equal, and without slopes the
        second is NaN.

        An estimate is a weighted sum of the scores. The component adds the covariances of the rows
        that share a level; what it adds to each row's own variance is in the fitted noise already.
        """
        model = self.model
        matrix = component.matrix()
        step = model.covariance()
        values, vectors = np.linalg.eigh(step[0])
        whitening = vectors / np.sqrt(abs(values))
        influence = model.weights[:, None] * model.moved(step) @ whitening
        by_level = matrix.T @ influence
        by_unit = self._pool @ (matrix.sum(axis=1)[:, None] * influence)
        added = variance * (by_level.T @ by_level - by_unit.T @ by_unit)
        worst = float(1 + np.linalg.eigvalsh(added).max(initial=0.0))
        constant = np.linalg.lstsq(model.dense, np.ones(len(model.eta)), rcond=None)[0]
        if not np.allclose(model.dense @ constant, 1, atol=1e-3):
            return worst, worst
        slopes = linalg.null_space((constant @ whitening)[None])
        of_slopes = np.linalg.eigvalsh(slopes.T @ added @ slopes)
        return worst, float(1 + of_slopes.max(initial=0.0)) if len(of_slopes) else np.nan
