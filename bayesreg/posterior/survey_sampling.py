"""What the sampling of a survey's rows adds to the uncertainty of an average over them.

An average of m(row, theta) errs in two ways: theta is estimated, and the rows are only a sample.
By linearisation (Graubard and Korn, 1999) each is a sum over the sampled units: of their scores,
and of their rows' weighted deviations from the average. The draws of theta already hold the first.
Here each unit gets a standard normal multiplier in each draw, which is consistent with that draw
of theta, and the second sum is the units' deviations times those multipliers.
"""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse, special

from bayesreg.base.threads import single_threaded
from bayesreg.data.survey import SampledUnits
from bayesreg.inference.posterior import Posterior
from bayesreg.inference.survey import degrees, scores
from bayesreg.inference.survey.noise import Noise, ratio_or
from bayesreg.model.families import sandwich_parts
from bayesreg.model.units import sampled_units

# Beyond this many, units share multipliers, with random signs.
_MULTIPLIERS = 1024
# Values that differ by less than this share of their size differ only by rounding.
_ROUNDING = 1e-12
_KNOWN: WeakKeyDictionary[Posterior, RowSampling] = WeakKeyDictionary()


class _Totals:
    """Sums over each unit, less their stratum's mean, scaled so that squares add to a variance.

    After the units that have rows comes one entry for each stratum, for all its emptied units.
    """

    def __init__(self, units: SampledUnits) -> None:
        """Work out each sampling unit's stratum, and its scale in the design-based variance."""
        self.units = units
        (stratum, self._repeats) = units.per_unit()
        self._stratum = np.append(stratum, np.arange(len(units.sizes)))
        factor = scores.bessel_factor(units.sizes)
        self._scale = np.sqrt(np.append(self._repeats, units.emptied) * factor[self._stratum])
        self._per_unit = (units.sizes > 1) / units.sizes

    def of(self, values: np.ndarray) -> np.ndarray:
        """Sum the rows' ``values`` by sampling unit, centre them within strata, and scale them.

        The squares of the result add up to the design-based variance of the total.
        """
        sums = np.bincount(self.units.codes, values, len(self._stratum))
        means = np.bincount(self._stratum, sums) * self._per_unit
        sums[: len(self._repeats)] /= self._repeats
        return self._scale * (sums - means[self._stratum])

    def transposed(self, totals: np.ndarray) -> np.ndarray:
        """Apply the transpose of the linear map from row values to centred sampling-unit totals.

        It takes a value for each unit, and returns one for each row.
        """
        scaled = self._scale * totals
        means = np.bincount(self._stratum, scaled) * self._per_unit
        own = scaled[: len(self._repeats)] / self._repeats
        return own[self.units.codes] - means[self.units.stratum]


class RowSampling:
    """The sampling noise of averages over one survey fit's training rows."""

    @single_threaded
    def __init__(self, posterior: Posterior) -> None:
        """Linearise the fit, to relate the sampling units' scores to the posterior draws."""
        spec = posterior.spec
        theta = posterior.flat
        self._fit = fit = scores.Linearisation(
            spec, theta, sampled_units(spec), spec.training.counts
        )
        self._totals = _Totals(fit.units)
        self._scores = fit.weights * fit.scores
        # Draws relate to the gradient by (H + P)^-1. Where H + P is the identity, the symmetric
        # roots of their covariance and of the gradient's therefore have the same axes.
        precision = scores.positive_part(fit.fitted_curvature() + fit.prior)
        precision = sandwich_parts.posterior_precision(spec.family, precision, fit.z)
        inverse = scores.inverse_root(precision)
        whitened = fit.z @ precision @ inverse
        self._standard = whitened @ scores.inverse_root(whitened.T @ whitened / len(theta))
        by_units = inverse @ fit.between_units(self._scores) @ inverse
        scaling = scores.inverse_root(by_units + inverse @ fit.prior @ inverse)
        # With S the units' totals of the gradient, S @ _loadings is the covariance of their
        # multipliers with `_standard`. `_remainder` gives the root of what that leaves of them.
        self._loadings = inverse @ scaling
        explained = scaling @ by_units @ scaling
        self._remainder = scores.matrix_function(
            explained, lambda v: 1 / (1 + np.sqrt(np.maximum(1 - v, 0)))
        )
        # Fits of other rows must not share multipliers, and a loaded fit has only its draws.
        self._seed = int(
            np.random.SeedSequence(theta[0].copy().view(np.uint32)).generate_state(1)[0]
        )
        self._multipliers: dict[bool, Any] = {}

    def _independent(self, totals: np.ndarray, by_rows: bool = False) -> np.ndarray:
        """Draw the part of a survey's sampling error that is independent of the parameters.

        For each posterior draw it sums ``totals`` times standard normal multipliers. Those of the
        sampling units, or those ``by_rows``, are drawn once and reused. They are kept as (units,
        draws) in a sparse factor and a dense one.
        """
        if by_rows not in self._multipliers:
            rng = np.random.default_rng([self._seed, int(by_rows)])
            count = len(totals)
            distinct = min(count, _MULTIPLIERS)
            shared = rng.permutation(count) % distinct
            signs = sparse.csr_array((rng.choice([-1.0, 1.0], count), shared, np.arange(count + 1)))
            normal = rng.standard_normal((distinct, len(self._standard)), dtype=np.float32)
            self._multipliers[by_rows] = signs, normal - normal.mean(axis=1, keepdims=True)
        signs, normal = self._multipliers[by_rows]
        size = float(np.linalg.norm(totals))
        shares = (ratio_or(totals, np.array(size)) @ signs).astype(np.float32)
        draws = (shares @ normal).astype(float)
        return ratio_or(size * (draws - draws.mean()), draws.std())

    def _draws(self, deviations: np.ndarray) -> np.ndarray:
        """A survey total's sampling error for each posterior draw, correlated with that draw.

        ``deviations`` holds each row's weighted deviation from the average.
        """
        totals = self._totals.of(deviations)
        fit = self._fit
        shared = fit.gradient(self._scores * self._totals.transposed(totals)) @ self._loadings
        moves = fit.moves(self._loadings @ (self._remainder @ shared))
        rest = totals - self._totals.of((self._scores * moves).sum(axis=0))
        return self._standard @ shared + self._independent(rest)

    def _of_one(self, shares: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        """Draws of one average's sampling error, widened for leverage and few degrees of freedom.

        ``shares`` are the rows' weights in it, which add up to 1, and ``deviations`` are from the
        average.
        """
        units = self._fit.units
        stratum, repeats = units.per_unit()
        of_units = np.bincount(units.codes, shares) / repeats
        if np.count_nonzero(of_units) == 1 and units.cluster is not None:
            # The average is of one cluster, so its rows are all that was sampled.
            return self._independent(shares * deviations / np.sqrt(units.repeats), by_rows=True)
        # A unit pulls the average towards itself by its share, which the stratum's mean partly
        # allows for already.
        of_strata = np.bincount(units.stratum, shares) / units.sizes
        leverage = np.clip(of_units - of_strata[stratum], 0, degrees.MOST_LEVERAGE)
        draws = self._draws(shares * deviations / np.sqrt(1 - leverage)[units.codes])
        at = np.flatnonzero(shares)
        ones = np.ones(len(shares))
        standard = deviations[at] / np.sqrt(shares @ deviations**2)
        noise = Noise.estimate(standard, ones[at], shares[at], units.take(at))
        noise = noise._replace(information=ones)
        variances = degrees.unit_variances(noise, shares, units, ones[:, None])
        sizes = repeats * of_units
        count = degrees.satterthwaite(variances, sizes[:, None], units, sizes @ leverage)
        return draws * np.sqrt(degrees.student_factor(count))

    @single_threaded
    def added(
        self,
        draws: np.ndarray,
        at: np.ndarray,
        weights: np.ndarray,
        values: np.ndarray,
        bounds: tuple[float, float] | None = None,
    ) -> np.ndarray:
        """``draws`` of weighted averages over the training rows ``at``, plus sampling noise.

        ``values`` is (..., len(at)), with each row's own value of what is averaged, and ``draws``
        is (..., draws). Every call uses the same multipliers, so a contrast between two results
        has the right spread. Draws with ``bounds`` of (0, 1) or (0, inf) move on the logit or the
        log scale. All keep their mean.
        """
        count = len(self._fit.weights)
        noise = np.zeros((*values.shape[:-1], len(self._standard)))
        shares = np.bincount(at, weights / weights.sum(), count)
        for index in np.ndindex(values.shape[:-1]):
            own = values[index]
            if np.isfinite(own).all() and np.ptp(own) > _ROUNDING * np.abs(own).max():
                centred = own - shares[at] @ own
                size = np.abs(centred).max()
                noise[index] = size * self._of_one(shares, np.bincount(at, centred / size, count))
        if bounds is None or not noise.any():
            return draws + noise
        mean = draws.mean(axis=-1, keepdims=True)
        with np.errstate(all="ignore"):
            if np.isinf(bounds[1]):
                moved = draws * np.exp(ratio_or(noise, mean))
                return moved * ratio_or(mean, moved.mean(axis=-1, keepdims=True))
            logits = special.logit(np.clip(draws, 0, 1)) + ratio_or(noise, mean * (1 - mean))
            for _ in range(3):  # Newton's method, for the shift that restores the mean.
                moved = special.expit(logits)
                slope = (moved * (1 - moved)).mean(axis=-1, keepdims=True)
                logits += np.clip(ratio_or(mean - moved.mean(axis=-1, keepdims=True), slope), -1, 1)
        return special.expit(logits)


def of(posterior: Posterior) -> RowSampling | None:
    """The cached `RowSampling` of a survey's fit, which needs its rows; None for any other fit."""
    if posterior.spec.recipe.survey is None:
        return None
    if posterior not in _KNOWN:
        _KNOWN[posterior] = RowSampling(posterior)
    return _KNOWN[posterior]
