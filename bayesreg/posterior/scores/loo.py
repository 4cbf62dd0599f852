"""PSIS leave-one-out cross-validation, a block of rows at a time, and refits where it fails."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bayesreg.accelerate.taylor.hermite import HermiteApproximation
from bayesreg.base.errors import (
    ApproximationWarning,
    BayesRegError,
    EstimateWarning,
    collecting,
    listing,
    warn,
)
from bayesreg.base.progress import progress_bar, wanted
from bayesreg.base.results import Estimate
from bayesreg.data.rows import Rows
from bayesreg.inference import importance
from bayesreg.inference.posterior import Posterior
from bayesreg.model import units
from bayesreg.model.families.base import ETA, shifted, typical
from bayesreg.numerics import ess_rhat, psis
from bayesreg.posterior import monte_carlo
from bayesreg.posterior.prediction import from_draws, predictive_of
from bayesreg.posterior.prediction.predictor import Predictor
from bayesreg.posterior.scores import evidence, refitting

# An average that rests on fewer draws than this has an error above 0.1 nats.
_ENOUGH_DRAWS = 100
_FEWEST_DRAWS = 10
# Rows whose estimated k is above the first have their leverage checked against the second.
_SUSPECT_K, _HIGH_LEVERAGE = 0.3, 0.9
_NAME = "Leaving one row out (LOO)"
_EFFICIENCY: WeakKeyDictionary[Posterior, float] = WeakKeyDictionary()


def relative_efficiency(posterior: Posterior) -> float:
    """Mean ESS over the parameters as a share of the draws, as ArviZ defines it."""
    if posterior not in _EFFICIENCY:
        sizes = ess_rhat.in_blocks(
            lambda at: {"ess": ess_rhat.ess_mean(ess_rhat.series(posterior.theta, at))},
            np.arange(posterior.theta.shape[-1]),
        )
        _EFFICIENCY[posterior] = float(sizes["ess"].mean() / len(posterior.flat))
    return _EFFICIENCY[posterior]


class Pointwise(NamedTuple):
    """For one unit of each row: elpd, Pareto k, in-sample log density, and whether PSIS failed.

    ``mcse`` is the error of the total, and ``influence`` each draw's share in that of the rows
    where PSIS did not fail.
    """

    elpd: np.ndarray
    k: np.ndarray
    fitted: np.ndarray
    failed: np.ndarray
    influence: np.ndarray
    mcse: float


class LeftOut(NamedTuple):
    """Some rows, with their log densities and leave-one-out log weights as rows by draws.

    In ``rows``, a level that only that row has counts as a new one.
    """

    rows: Rows
    density: np.ndarray
    log_weights: np.ndarray
    k: np.ndarray
    failed: np.ndarray


_CACHE: WeakKeyDictionary[Posterior, Pointwise] = WeakKeyDictionary()


def _leverage(predictor: Predictor, rows: Rows) -> np.ndarray:
    """The posterior variance of each row's linear predictor, times the row's own information.

    In a Gaussian model this is the true Pareto k. It is near 1 for a row that alone determines a
    coefficient, whose estimated k is noisy enough to pass now and then.
    """
    values = predictor.values(rows)
    usual, sd = typical(values), values[ETA].std(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        low, middle, high = (
            predictor.family.logpdf(rows.response[:, None], shifted(usual, step * sd))[:, 0]
            for step in (-1, 0, 1)
        )
        return 2 * middle - low - high


def left_out(posterior: Posterior, rows: Rows) -> Iterator[LeftOut]:
    """Weight the draws as if one unit of each training row had not been seen.

    No weights can make the draws forget an effect that the row has to itself, as a study does in a
    meta-analysis. Without the row it would be that of a new level, so it is integrated out.
    """
    spec = posterior.spec
    spec.refuse_survey(_NAME)
    predictor, r_eff = Predictor(spec, posterior.flat), relative_efficiency(posterior)
    if spec.recipe.groups:
        rows = units.as_new(spec.recipe, rows, units.own_levels(spec))
    for block in predictor.blocks(rows):
        density = predictor.logpdf(block)
        log_weights, k = psis.smooth_rows(posterior.log_ratio - density, r_eff)
        if (own := predictor.is_new(block)).any() and not spec.linear_gaussian:
            # The integral is a random estimate for each draw. Were it the one in the weights too,
            # its error would not cancel, and would lower each row's score by its variance.
            density[own] = Predictor(spec, posterior.flat, seed=1).logpdf(block.take(own))
        failed = psis.heavy_tailed(log_weights, k)
        if len(at := np.flatnonzero((k > _SUSPECT_K) & ~failed & ~own)):
            leverage = _leverage(predictor, block.take(at))
            high = leverage > _HIGH_LEVERAGE
            k[at[high]], failed[at[high]] = np.minimum(leverage[high], 1), True
        yield LeftOut(block, density, log_weights, k, failed)


def spread[T](posterior: Posterior, each: Callable[[Rows], T], rows: Rows) -> list[T]:
    """`Predictor.spread`, for work that calls `left_out`."""
    relative_efficiency(posterior)  # Once, and not in each thread.
    return Predictor(posterior.spec, posterior.flat).spread(each, rows)


def _smoothed(posterior: Posterior, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The first four of `Pointwise`; and the influence of the sound rows, and of the others."""
    full, parts = importance.smooth(posterior.log_ratio)[0], []
    shares, before = np.zeros((2, len(full))), np.exp(full)
    for part in left_out(posterior, rows):
        with np.errstate(invalid="ignore", divide="ignore"):
            top = np.maximum(part.density.max(axis=1), -1e300)
            fitted = np.log(np.exp(part.density - top[:, None]) @ before) + top
            terms = part.log_weights + part.density
            top = np.maximum(terms.max(axis=1), -1e300)
            after = np.exp(terms - top[:, None])
            after /= (total := after.sum(axis=1))[:, None]
            parts.append([np.log(total) + top, part.k, fitted, part.failed])
        counts = part.rows.counts * [~part.failed, part.failed]
        shares += from_draws.influence(counts, np.exp(part.log_weights), after)
    return np.hstack(parts), shares


def _narrow(posterior: Posterior) -> HermiteApproximation | None:
    """An approximation's own ratios make the weights uneven, so that every row is smoothed."""
    return None if "log_ratio" in posterior.stats else posterior.shortcuts


def mostly_unsmoothed(posterior: Posterior) -> bool:
    """Whether few training rows have so much leverage that they need smoothing."""
    if posterior.spec.rows is None or not (narrow := _narrow(posterior)):
        return False
    rows = posterior.spec.training
    return bool(narrow.left_out(rows.take(slice(None, None, -(-len(rows) // 500))))[3].mean() < 0.1)


def _pointwise(posterior: Posterior, rows: Rows) -> Pointwise:
    table, rest = np.zeros((4, len(rows))), np.ones(len(rows), dtype=bool)
    shares = np.zeros((2, len(posterior.flat)))
    if narrow := _narrow(posterior):
        table[0], table[2], shares[0], rest = narrow.left_out(rows)
    if rest.any():
        parts = spread(posterior, partial(_smoothed, posterior), rows.take(rest))
        table[:, rest] = np.hstack([part[0] for part in parts])
        shares += sum(part[1] for part in parts)
    mcse = monte_carlo.error(shares.sum(axis=0), posterior.shape)
    return Pointwise(table[0], table[1], table[2], table[3] > 0, shares[0], mcse)


def pointwise(posterior: Posterior, rows: Rows) -> Pointwise:
    """Leave each row out in turn; for the training rows, this is computed once."""
    posterior.spec.refuse_survey(_NAME)
    if rows is not posterior.spec.rows:
        return _pointwise(posterior, rows)
    if posterior not in _CACHE:
        _CACHE[posterior] = _pointwise(posterior, rows)
    return copy.deepcopy(_CACHE[posterior])


def _evidence(posterior: Posterior) -> Estimate | None:
    with collecting(EstimateWarning):  # The caller weighs the error itself.
        try:
            return evidence.log_evidence(posterior)
        except BayesRegError:
            return None


def refitted(
    posterior: Posterior, scored: Pointwise, progress: bool | None, prefix: str = ""
) -> tuple[Pointwise, bool]:
    """Refit where PSIS failed, and say whether doubt remains. ``prefix`` opens each warning."""
    rows, diagnostics = posterior.spec.training, refitting.RefitDiagnostics(posterior.spec)
    elpd, positions, noisy = scored.elpd.copy(), np.flatnonzero(scored.failed), []
    whole = cache(lambda: _evidence(posterior))
    influence, shared, own = scored.influence.copy(), 0.0, 0.0
    with progress_bar(
        "Refitting", len(positions), wanted(progress) and bool(len(positions))
    ) as bar:
        for done, at in enumerate(positions, 1):
            what = f"row {listing([rows.index[at]])}"
            refit, tested = refitting.without(posterior, 1.0 * (np.arange(len(rows)) == at), what)
            diagnostics.note(what, refit)
            (elpd[at],), (effective,), moved = predictive_of(refit).corrected_density(tested)
            # A row that moves the posterior far is out of reach of the refit's draws too. Then
            # p(y_i | the rest) = p(y) / p(the rest), whose error does not grow with the distance.
            if effective < _ENOUGH_DRAWS and (full := whole()) and (rest := _evidence(refit)):
                variance = full.mcse**2 + rest.mcse**2
                if variance * effective < 1:
                    elpd[at], effective = full.value - rest.value, 1 / max(variance, 1e-300)
                    moved, shared = 0 * moved, shared + rows.counts[at] * full.mcse
                    own += (rows.counts[at] * rest.mcse) ** 2
            influence += rows.counts[at] * moved
            if effective < _FEWEST_DRAWS:
                noisy.append(at)
            bar(done)
    if noisy:
        warn(
            f"{prefix}Even after refitting, the scores of the rows {listing(rows.index[noisy], 5)} "
            f"rest on very few draws, so they are noisy and too low. Fit with more draws, and with "
            f"proper priors.",
            EstimateWarning,
        )
    doubtful = diagnostics.announce(prefix) or bool(noisy)
    # A score that is still noisy keeps its k, so that no table counts it as good.
    failed = np.isin(np.arange(len(rows)), noisy)
    k = np.where(scored.failed & ~failed, 0.0, scored.k)
    mcse = float(np.sqrt(monte_carlo.error(influence, posterior.shape) ** 2 + shared**2 + own))
    return Pointwise(elpd, k, scored.fitted, failed, influence, mcse), doubtful


def high_k(posterior: Posterior, failed: np.ndarray) -> str:
    """The opening of a warning about the training rows where PSIS failed."""
    limit, index = importance.k_threshold(len(posterior.flat)), posterior.spec.training.index
    return (
        f"Pareto k is above {limit:.2f} for {failed.sum():,} of {len(failed):,} rows (first: "
        f"{listing(index[failed][:5])})"
    )


def check_refit(refit: Any) -> bool:
    """Require True or False."""
    if not isinstance(refit, bool | np.bool_):
        raise BayesRegError(f"refit must be True or False; got {refit!r}.")
    return bool(refit)


def loo(posterior: Posterior, refit: bool = False, progress: bool | None = False) -> Any:
    """ArviZ's result on the training rows, with a warning if some Pareto k stays too high."""
    import xarray as xr

    from bayesreg.posterior.scores.elpd import Loo, Repeats
    from bayesreg.storage.trees import obs_labels

    posterior.spec.refuse_survey(_NAME)
    rows, refit, progress = posterior.spec.training, check_refit(refit), wanted(progress)
    first = pointwise(posterior, rows)
    scored, doubtful = (
        refitted(posterior, first, progress) if refit else (first, first.failed.any())
    )
    if scored.failed.any() and not refit:
        warn(
            f"{high_k(posterior, scored.failed)}, so LOO is unreliable and probably too high. "
            f"These rows are influential or fit badly. Use loo(refit=True) or kfold().",
            ApproximationWarning,
        )

    def labelled(values: np.ndarray) -> xr.DataArray:
        return xr.DataArray(values, {"obs": obs_labels(rows.index)}, "obs", name="y")

    spec = posterior.spec
    found = units.of_training_rows(spec)
    se, df = found.error(scored.elpd)
    repeats = Repeats(np.arange(len(rows)), rows.counts.copy(), scored.elpd)
    return Loo(
        mcse=scored.mcse,
        units=units.describe(spec.recipe, found),
        df=df,
        _repeats=None if rows.weights is None else repeats,
        elpd=float(rows.counts @ scored.elpd),
        se=se,
        p=float(rows.counts @ (scored.fitted - scored.elpd)),
        n_samples=len(posterior.flat),
        n_data_points=int(rows.counts.sum()),
        scale="log",
        warning=bool(doubtful),
        good_k=importance.k_threshold(len(posterior.flat)),
        elpd_i=labelled(scored.elpd),
        pareto_k=labelled(scored.k),
        p_loo_i=labelled(scored.fitted - scored.elpd),
        influence_pareto_k=labelled(first.k),
        approx_posterior="log_ratio" in posterior.stats,
    )
