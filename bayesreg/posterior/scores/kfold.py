"""K-fold cross-validation, of rows or of whole groups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesreg.base.errors import BayesRegError, EstimateWarning, listing, warn
from bayesreg.base.limits import FOLDS, check_size
from bayesreg.base.progress import stage
from bayesreg.data.units import Grouping, Units
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model import units
from bayesreg.model.spec import Spec
from bayesreg.posterior import monte_carlo
from bayesreg.posterior.prediction import predictive_of
from bayesreg.posterior.scores import refitting

_FEWEST_DRAWS = 3


class HeldOut(NamedTuple):
    """Cross-validated scores, with an entry for each ``row`` in each ``fold`` that holds it.

    The repeats of a weighted row may lie in several folds; ``units.weights`` counts those of each
    entry, and ``elpd`` is the score of one. ``mcse`` is the Monte Carlo error of the total.
    """

    row: np.ndarray
    fold: np.ndarray
    units: Units
    elpd: np.ndarray
    doubtful: bool
    mcse: float


def held_out_groups(spec: Spec, groups: Any) -> Grouping | None:
    """The groups that the user's ``groups=`` asks to hold out whole, or None."""
    if groups is None:
        return None
    name = groups if isinstance(groups, str) else "groups="
    return Grouping(name, units.codes_of(spec.source.sample(), groups, "groups"))


def training_units(specs: Iterable[Spec], groups: Grouping | None = None) -> Units:
    """The clusters or rows that count as independent, for a cross-validation's standard error.

    They allow for the groupings of all the models in ``specs``, and for any held-out ``groups``.
    """
    common = units.common(map(units.of_training_rows, specs))
    return common if groups is None else replace(common, groupings=(groups, *common.groupings))


def _folds(independent: Units, k: int, groups: Grouping | None, seed: int) -> Iterator[np.ndarray]:
    """Split rows, or whole ``groups``, at random into ``k`` folds of about equal size.

    For each fold it gives the number of each row's repeats that the fold holds.
    """
    counts = independent.weights
    total, what = (int(groups.codes.max()) + 1, "groups") if groups else (int(counts.sum()), "rows")
    if k > total:
        advice = f"Use k={total} or fewer." if total > 1 else f"At least 2 {what} are needed."
        raise BayesRegError(f"k={k} is more folds than the {total:,} {what}. {advice}")
    if groups is None:
        return refitting.random_split(independent, [(total + fold) // k for fold in range(k)], seed)
    sizes = np.bincount(groups.codes, counts)
    filled = np.zeros(k)
    fold_of = np.empty(total, dtype=np.int64)
    for group in np.random.default_rng(seed).permutation(total):
        fold_of[group] = filled.argmin()
        filled[fold_of[group]] += sizes[group]
    return (counts * (fold_of[groups.codes] == fold) for fold in range(k))


def cross_validate(
    posterior: Posterior,
    independent: Units,
    k: int,
    groups: Grouping | None,
    seed: int,
    prefix: str = "",
) -> HeldOut:
    """Refit without each of ``k`` folds in turn, and score it. ``prefix`` opens each warning."""
    posterior.spec.refuse_survey("kfold, like LOO,")
    folds = _folds(independent, check_size("k", k, 2, FOLDS), groups, check_seed(seed))
    refits = refitting.Refits(posterior)
    parts = []
    index = posterior.spec.training.index
    # Added draw by draw, which is right whether or not the refits' errors are independent.
    influence = np.zeros(len(posterior.flat))
    with stage("Cross-validating", k) as progress:
        for fold, held in enumerate(folds):
            at = np.flatnonzero(held)
            scored = refits.score(held, f"fold {fold}")[1]
            parts.append((at, np.full(len(at), fold), held[at], scored.pointwise, scored.effective))
            influence += scored.influence.ravel()
            progress.update(fold + 1)
    row, fold_of, counts, elpd, effective = map(np.concatenate, zip(*parts, strict=True))
    failed = refits.announce(prefix)
    thin = np.unique(row[effective < _FEWEST_DRAWS])
    if len(thin):
        warn(
            f"{prefix}{len(thin):,} of {len(index):,} rows (first: {listing(index[thin[:5]])}) "
            f"lie so far out that one or two draws give most of their held-out density, so their "
            f"scores are noisy and too low. Fit with more draws, and look at those rows.",
            EstimateWarning,
        )
    of_entries = replace(independent.take(row), weights=counts)
    mcse = monte_carlo.error(influence, posterior.shape)
    return HeldOut(row, fold_of, of_entries, elpd, failed or bool(len(thin)), mcse)


def in_sample(posterior: Posterior) -> np.ndarray:
    """Each training row's log predictive density under the fit that saw it."""
    return predictive_of(posterior).log_density(posterior.spec.training, corrected=True).pointwise


def kfold(posterior: Posterior, k: int, groups: Any, seed: int) -> Any:
    """Cross-validate a fit on ``k`` folds, and return ArviZ's result. See `Fit.kfold`."""
    from bayesreg.posterior.scores.elpd import KFold

    rows = posterior.spec.training
    whole = held_out_groups(posterior.spec, groups)
    independent = training_units([posterior.spec], whole)
    scored = cross_validate(posterior, independent, k, whole, seed)
    elpd = np.bincount(scored.row, scored.elpd * scored.units.weights) / independent.weights
    penalty = in_sample(posterior) - elpd
    unsplit = len(scored.row) == len(rows)
    return KFold.of(
        posterior,
        scored.units,
        scored.row,
        scored.elpd,
        {"fold": ("obs", scored.fold[np.argsort(scored.row)])} if unsplit else {},
        mcse=scored.mcse,
        p=float(independent.weights @ penalty),
        warning=scored.doubtful,
        good_k=None,
        elpd_i=elpd,
        p_kfold_i=penalty,
        n_folds=int(k),
    )
