"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (PSIS), with refits.

A row's score is log sum_s w_is p(y_i | theta_s). The weights w_is are the ratios
1 / p(y_i | theta_s), with their tail smoothed, and normalised. The tail's shape, Pareto k, says
whether the estimate is reliable (Vehtari, Gelman and Gabry, 2017).
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bayesreg.base.errors import (
    ApproximationWarning,
    BayesRegError,
    EstimateWarning,
    check_flag,
    collecting,
    listing,
    warn,
)
from bayesreg.base.progress import stage
from bayesreg.base.results import Estimate
from bayesreg.data.rows import Rows
from bayesreg.inference import importance
from bayesreg.inference.posterior import Posterior
from bayesreg.model import units
from bayesreg.model.families.base import ETA, shifted, typical
from bayesreg.model.spec import Spec
from bayesreg.numerics import psis
from bayesreg.numerics.logs import logsumexp
from bayesreg.posterior import monte_carlo
from bayesreg.posterior.prediction.from_draws import joined, sum_over_draws
from bayesreg.posterior.prediction.predictor import Predictor, rows_where
from bayesreg.posterior.scores import evidence, refitting

# An average that rests on fewer draws than this has an error above 0.1 nats.
_ENOUGH_DRAWS = 100
_FEWEST_DRAWS = 10
# Rows whose estimated k is above the first have their leverage checked against the second.
_SUSPECT_K = 0.3
_HIGH_LEVERAGE = 0.9
# If smoothing leaves less than this share of a sum, finding it by subtraction would lose digits.
_LEAST_KEPT = 0.01
_NAME = "Leaving one row out (LOO)"
_EFFICIENCY: WeakKeyDictionary[Posterior, float] = WeakKeyDictionary()


def relative_efficiency(posterior: Posterior) -> float:
    """The mean effective sample size over the parameters, as a share of the number of draws."""
    if posterior not in _EFFICIENCY:
        sizes = monte_carlo.effective_sizes(posterior.theta)
        _EFFICIENCY[posterior] = float(sizes.mean() / len(posterior.flat))
    return _EFFICIENCY[posterior]


class Pointwise(NamedTuple):
    """The leave-one-out scores of some rows; that of a weighted row is of one of its repeats.

    For each row it has the ``elpd``, the Pareto ``k``, the in-sample log density ``fitted``, and
    whether PSIS ``failed``. ``mcse`` is the Monte Carlo error of the total, and ``influence`` each
    draw's share in that error, over the rows where PSIS did not fail.
    """

    elpd: np.ndarray
    k: np.ndarray
    fitted: np.ndarray
    failed: np.ndarray
    influence: np.ndarray
    mcse: float

    @property
    def p_loo(self) -> np.ndarray:
        """Each row's share of the effective number of parameters: what it gains by being fitted."""
        return self.fitted - self.elpd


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
    """Each row's leverage: the posterior variance of its linear predictor times its information.

    In a Gaussian model this is the true Pareto k. It is near 1 for a row that alone determines a
    coefficient, whose estimated k is noisy enough to pass now and then.
    """
    values = predictor.values(rows)
    usual = typical(values)
    sd = values[ETA].std(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        low, middle, high = (
            predictor.family.logpdf(rows.response[:, None], shifted(usual, step * sd))[:, 0]
            for step in (-1, 0, 1)
        )
        return 2 * middle - low - high


def _forgetting_own_effects(spec: Spec, rows: Rows) -> Rows:
    """Training rows in which a level that only one row has is marked as new.

    No weights can make the draws forget an effect that the row has to itself, as a study does in a
    meta-analysis. Without the row it would be that of a new level, so it is integrated out. Inside
    a curve that integral would be too noisy for the weights, so the effect stays, and Pareto k says
    whether the row needs a refit.
    """
    if not spec.recipe.groups:
        return rows
    inside = {c.term for c in rows.groups if c.parameter in spec.layout.inner}
    alone = {term: own for term, own in units.own_levels(spec).items() if term not in inside}
    return units.as_new(spec.recipe, rows, alone)


def left_out(
    posterior: Posterior, rows: Rows, predictor: Predictor | None = None
) -> Iterator[LeftOut]:
    """Yield, for blocks of training rows, the PSIS weights that leave each row out.

    Of a weighted row, one repeat is left out. Calls may share a ``predictor`` of all the draws.
    """
    spec = posterior.spec
    spec.refuse_survey(_NAME)
    predictor = predictor or Predictor(spec, posterior.flat)
    r_eff = relative_efficiency(posterior)
    rows = _forgetting_own_effects(spec, rows)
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
            k[at[high]] = np.minimum(leverage[high], 1)
            failed[at[high]] = True
        yield LeftOut(block, density, log_weights, k, failed)


def map_pieces[T](
    posterior: Posterior, each: Callable[[Iterator[LeftOut]], T], rows: Rows
) -> list[T]:
    """Apply ``each`` to `left_out` of pieces of the rows on all cores, and list the results."""
    relative_efficiency(posterior)  # Once, and not in each thread.
    predictor = Predictor(posterior.spec, posterior.flat)
    return predictor.map_pieces(lambda piece: each(left_out(posterior, piece, predictor)), rows)


def _shortcuts(posterior: Posterior) -> Any:
    """The large-sample short cuts that LOO may use, or None.

    An uncorrected approximation has none: its own ratios make the weights so uneven that every row
    must be smoothed.
    """
    return None if "log_ratio" in posterior.stats else posterior.shortcuts


def mostly_unsmoothed(posterior: Posterior) -> bool:
    """Whether few training rows have so much leverage that they need smoothing."""
    if posterior.spec.rows is None or not (shortcuts := _shortcuts(posterior)):
        return False
    rows = posterior.spec.training
    return bool(
        shortcuts.left_out(rows.take(slice(None, None, -(-len(rows) // 500))))[3].mean() < 0.1
    )


def _of_ordinary_rows(posterior: Posterior, rows: Rows) -> tuple[np.ndarray, ...]:
    """PSIS on the ratios and not their logs, with one exponential for each row and draw.

    Outside the smoothed tail, a weight times its likelihood is the same for every row, so the
    numerator of a row's score needs only that tail.

    Returns the rows' elpd, k and in-sample log density, as (3, rows); each draw's influence on the
    total; and a mask of the rows that are left to `left_out`, which works in logs. Those have an
    effect of their own, densities that span too wide a range, or weights that may have failed.
    """
    predictor = Predictor(posterior.spec, posterior.flat)
    count = len(posterior.flat)
    r_eff = relative_efficiency(posterior)
    full = np.exp(importance.smooth(posterior.log_ratio)[0])
    log_ratio = posterior.log_ratio - posterior.log_ratio.max()
    ratio = np.exp(log_ratio)
    ones = np.ones(count)

    def of_block(block: Rows) -> tuple[list[np.ndarray], np.ndarray]:
        """One block's three results and mask of rows that are left, and the draws' influence."""
        weights, scale = predictor.family.reciprocal_pdf(
            block.response[:, None], predictor.values(block)
        )
        fitted = np.log(np.reciprocal(weights) @ full) + scale
        if log_ratio.any():
            weights *= ratio
        k, at, raw, smoothed = psis.tails_of(weights, r_eff)
        largest = raw.max(axis=1, initial=0)
        # Constant weights have no tail. Only a row whose tail is flat can have them.
        floor = largest * np.exp(-psis.CONSTANT)
        flat = np.flatnonzero((raw[:, :1] > floor[:, None]).any(axis=1))
        constant = flat[weights[flat].min(axis=1) > floor[flat]]
        smoothed[constant] = raw[constant]
        k[constant] = 0.0
        weights.put(at, smoothed)
        draws = at - count * np.arange(len(block))[:, None]
        gains = ratio[draws] * (smoothed / raw - 1)
        above = ratio.sum() + gains.sum(axis=1)
        below = weights @ ones
        done = (k <= psis.k_threshold(count)) & (below < np.exp(psis.LOG_RANGE))
        done &= above > _LEAST_KEPT * ratio.sum()
        weights[~done] = gains[~done] = 0.0
        per_above, per_below = np.where(done, block.counts / [above, below], 0)
        influence = per_above.sum() * ratio - per_below @ weights
        influence += np.bincount(draws.ravel(), (per_above[:, None] * gains).ravel(), count)
        return [np.log(above / below) + scale, k, fitted, ~done], count * influence

    def of_piece(piece: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The results of one thread's rows, where high leverage counts as a possible failure."""
        table, influence = joined(map(of_block, predictor.blocks(piece, doubled=True)))
        if len(at := np.flatnonzero((table[1] > _SUSPECT_K) & (table[3] == 0))):
            leverage = [_leverage(predictor, some) for some in predictor.blocks(piece.take(at))]
            if len(high := at[np.concatenate(leverage) > _HIGH_LEVERAGE]):
                table[3, high] = True
                influence -= joined(map(of_block, predictor.blocks(piece.take(high))))[1]
        return table, influence

    table = np.ones((4, len(rows)))
    influence = np.zeros(count)
    shared = np.flatnonzero(~predictor.is_new(_forgetting_own_effects(posterior.spec, rows)))
    if len(shared) and log_ratio.min() > -psis.LOG_RANGE:
        if rows.groups:  # The rows of a level go together, while its draws are in the cache.
            codes = max((columns.codes for columns in rows.groups), key=np.max)
            shared = shared[np.argsort(codes[shared], kind="stable")]
            rows = rows.take(shared)
        with np.errstate(all="ignore"):
            table[:, shared], influence = joined(predictor.map_pieces(of_piece, rows))
    return table[:3], influence, table[3] > 0


def _compute_pointwise(posterior: Posterior, rows: Rows) -> Pointwise:
    """Leave each row out in turn: by a short cut where that is accurate, and else by PSIS."""
    table = np.zeros((4, len(rows)))
    rest = np.ones(len(rows), dtype=bool)
    shares = np.zeros((2, len(posterior.flat)))
    if shortcuts := _shortcuts(posterior):
        table[0], table[2], shares[0], rest = shortcuts.left_out(rows)
    if len(at := np.flatnonzero(rest)):
        table[:3, at], influence, rest[at] = _of_ordinary_rows(posterior, rows_where(rows, rest))
        shares[0] += influence
    full = importance.smooth(posterior.log_ratio)[0]

    def scores(part: LeftOut) -> tuple[list[np.ndarray], np.ndarray]:
        """The rows' elpd, k, in-sample log density and failures; and each draw's influence.

        That is its share in the error of the total: over the rows where PSIS worked, and the rest.
        """
        counts = part.rows.counts * [~part.failed, part.failed]
        with np.errstate(invalid="ignore"):
            (elpd, *_), after = sum_over_draws(part.density + part.log_weights, counts)
            fitted = logsumexp(part.density + full, axis=1)
        influence = len(full) * (after - counts @ np.exp(part.log_weights))
        return [elpd, part.k, fitted, part.failed], influence

    if rest.any():
        pieces = map_pieces(posterior, lambda parts: joined(map(scores, parts)), rows.take(rest))
        table[:, rest], by_psis = joined(pieces)
        shares += by_psis
    mcse = monte_carlo.error(shares.sum(axis=0), posterior.shape)
    return Pointwise(table[0], table[1], table[2], table[3] > 0, shares[0], mcse)


def pointwise(posterior: Posterior, rows: Rows) -> Pointwise:
    """The leave-one-out scores of training rows. Those of all the rows are computed once."""
    posterior.spec.refuse_survey(_NAME)
    if rows is not posterior.spec.rows:
        return _compute_pointwise(posterior, rows)
    if posterior not in _CACHE:
        _CACHE[posterior] = _compute_pointwise(posterior, rows)
    return copy.deepcopy(_CACHE[posterior])


def _evidence_or_none(posterior: Posterior) -> Estimate | None:
    """The log marginal likelihood, without warnings; None where it cannot be estimated."""
    with collecting(EstimateWarning):  # The caller weighs the error itself.
        try:
            return evidence.log_evidence(posterior)
        except BayesRegError:
            return None


def refitted(posterior: Posterior, scored: Pointwise, prefix: str = "") -> tuple[Pointwise, bool]:
    """Replace the scores on which PSIS failed by those of refits without each row.

    Returns the scores, and whether doubt remains. ``prefix`` opens each warning.
    """
    rows = posterior.spec.training
    refits = refitting.Refits(posterior)
    elpd = scored.elpd.copy()
    positions = np.flatnonzero(scored.failed)
    noisy = []
    whole = cache(lambda: _evidence_or_none(posterior))
    influence = scored.influence.copy()
    shared = 0.0
    own = 0.0
    with stage("Refitting", len(positions)) as progress:
        for done, at in enumerate(positions, 1):
            what = f"row {listing([rows.index[at]])}"
            refit, density = refits.score(1.0 * (np.arange(len(rows)) == at), what)
            (elpd[at],), moved, (effective,), _ = density
            # A row that moves the posterior far is out of reach of the refit's draws too. Then
            # p(y_i | the rest) = p(y) / p(the rest), whose error does not grow with the distance.
            if (
                effective < _ENOUGH_DRAWS
                and (full := whole())
                and (rest := _evidence_or_none(refit))
            ):
                variance = full.mcse**2 + rest.mcse**2
                if variance * effective < 1:
                    elpd[at] = full.value - rest.value
                    effective = 1 / max(variance, 1e-300)
                    moved = 0 * moved
                    shared = shared + rows.counts[at] * full.mcse
                    own += (rows.counts[at] * rest.mcse) ** 2
            influence += rows.counts[at] * moved.ravel()
            if effective < _FEWEST_DRAWS:
                noisy.append(at)
            progress.update(done)
    if noisy:
        warn(
            f"{prefix}Even after refitting, the scores of the rows {listing(rows.index[noisy], 5)} "
            f"rest on very few draws, so they are noisy and too low. Fit with more draws, and with "
            f"proper priors.",
            EstimateWarning,
        )
    doubtful = refits.announce(prefix) or bool(noisy)
    # A score that is still noisy keeps its k, so that no table counts it as good.
    failed = np.isin(np.arange(len(rows)), noisy)
    k = np.where(scored.failed & ~failed, 0.0, scored.k)
    mcse = float(np.sqrt(monte_carlo.error(influence, posterior.shape) ** 2 + shared**2 + own))
    return Pointwise(elpd, k, scored.fitted, failed, influence, mcse), doubtful


def high_k(posterior: Posterior, failed: np.ndarray) -> str:
    """The opening of a warning that counts and names the rows whose Pareto k is too high."""
    limit = importance.k_threshold(len(posterior.flat))
    index = posterior.spec.training.index
    return (
        f"Pareto k is above {limit:.2f} for {failed.sum():,} of {len(failed):,} rows (first: "
        f"{listing(index[failed][:5])})"
    )


def _warn_of_high_k(posterior: Posterior, failed: np.ndarray) -> None:
    """Warn that LOO is unreliable, since the weights of the rows in a mask ``failed``."""
    warn(
        f"{high_k(posterior, failed)}, so LOO is unreliable and probably too high. "
        f"These rows are influential or fit badly. Use loo(refit=True) or kfold().",
        ApproximationWarning,
    )


class Total(NamedTuple):
    """The single numbers of `loo`'s result, under the same names, and its largest Pareto k."""

    elpd: float
    se: float
    mcse: float
    p: float
    units: str
    df: float
    n_data_points: int
    warning: bool
    max_pareto_k: float


def total(posterior: Posterior) -> Total:
    """`loo` in single numbers, for a report, which thereby saves the import of ArviZ."""
    posterior.spec.refuse_survey(_NAME)
    scored = pointwise(posterior, posterior.spec.training)
    if doubtful := bool(scored.failed.any()):
        _warn_of_high_k(posterior, scored.failed)
    independent = units.of_training_rows(posterior.spec)
    se, df = independent.error(scored.elpd)
    return Total(
        elpd=float(independent.weights @ scored.elpd),
        se=se,
        mcse=scored.mcse,
        p=float(independent.weights @ scored.p_loo),
        units=units.describe(posterior.spec.recipe, independent),
        df=df,
        n_data_points=int(independent.weights.sum()),
        warning=doubtful,
        max_pareto_k=float(scored.k.max()),
    )


def loo(posterior: Posterior, refit: bool = False) -> Any:
    """ArviZ's LOO result for the training rows, with a warning if some Pareto k stays too high."""
    from bayesreg.posterior.scores.elpd import Loo

    posterior.spec.refuse_survey(_NAME)
    rows = posterior.spec.training
    check_flag("refit", refit)
    scored = first = pointwise(posterior, rows)
    doubtful = bool(first.failed.any())
    if refit:
        scored, doubtful = refitted(posterior, first)
    elif doubtful:
        _warn_of_high_k(posterior, scored.failed)
    independent = units.of_training_rows(posterior.spec)
    return Loo.of(
        posterior,
        independent,
        np.arange(len(rows)),
        scored.elpd,
        {},
        mcse=scored.mcse,
        p=float(independent.weights @ scored.p_loo),
        warning=doubtful,
        good_k=importance.k_threshold(len(posterior.flat)),
        elpd_i=scored.elpd,
        pareto_k=scored.k,
        p_loo_i=scored.p_loo,
        influence_pareto_k=first.k,
        approx_posterior="log_ratio" in posterior.stats,
    )
