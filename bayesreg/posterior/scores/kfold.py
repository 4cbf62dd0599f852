"""K-fold cross-validation, of rows or of whole groups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesreg.base.errors import BayesRegError, EstimateWarning, listing, warn
from bayesreg.base.limits import FOLDS, check_size
from bayesreg.base.progress import progress_bar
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
    """An entry for each row and each fold that holds some of its units."""

    row: np.ndarray
    fold: np.ndarray
    units: np.ndarray
    elpd: np.ndarray
    doubtful: bool
    mcse: float


def held_whole(spec: Spec, groups: Any) -> Grouping | None:
    """The groups that ``groups=`` describes, numbered by their first row."""
    if groups is None:
        return None
    name = groups if isinstance(groups, str) else "groups="
    return Grouping(name, units.codes_of(spec.source.sample(), groups, "groups"))


def units_of(specs: Iterable[Spec], groups: Grouping | None) -> Units:
    """Those of the training rows, given any ``groups`` that are held out whole."""
    found = units.common(map(units.of_training_rows, specs))
    return found if groups is None else replace(found, groupings=(groups, *found.groupings))


def _folds(counts: np.ndarray, k: int, codes: np.ndarray | None, seed: int) -> Iterator[np.ndarray]:
    """The units of each row in each fold."""
    total = int(counts.sum()) if codes is None else int(codes.max()) + 1
    if k > total:
        what = "rows" if codes is None else "groups"
        advice = f"Use k={total} or fewer." if total > 1 else f"At least 2 {what} are needed."
        raise BayesRegError(f"k={k} is more folds than the {total:,} {what}. {advice}")
    if codes is None:
        return refitting.deal(counts, [(total + fold) // k for fold in range(k)], seed)
    order, sizes = np.random.default_rng(seed).permutation(total), np.bincount(codes, counts)
    fold_of, filled = np.empty(total, dtype=np.int64), np.zeros(k)
    for group in order:
        fold_of[group] = filled.argmin()
        filled[fold_of[group]] += sizes[group]
    return (counts * (fold_of[codes] == fold) for fold in range(k))


def held_out(
    posterior: Posterior,
    k: int,
    groups: Grouping | None,
    seed: int,
    progress: bool | None,
    prefix: str = "",
) -> HeldOut:
    """Refit without each fold in turn, and score it. ``prefix`` opens each warning."""
    posterior.spec.refuse_survey("kfold, like LOO,")
    rows, codes = posterior.spec.training, None if groups is None else groups.codes
    folds = _folds(rows.counts, check_size("k", k, 2, FOLDS), codes, check_seed(seed))
    diagnostics, parts = refitting.RefitDiagnostics(posterior.spec), []
    # Added draw by draw, which is right whether or not the refits' errors are independent.
    influence = np.zeros(len(posterior.flat))
    with progress_bar("Cross-validating", k, progress) as update:
        for fold, held in enumerate(folds):
            refit, tested = refitting.without(posterior, held, f"fold {fold}")
            diagnostics.note(f"fold {fold}", refit)
            at, scored = np.flatnonzero(held), predictive_of(refit).corrected_density(tested)
            parts.append((at, np.full(len(at), fold), held[at], scored.elpd, scored.effective))
            influence += scored.influence
            update(fold + 1)
    row, fold_of, units, elpd, effective = map(np.concatenate, zip(*parts, strict=True))
    failed, thin = diagnostics.announce(prefix), np.unique(row[effective < _FEWEST_DRAWS])
    if len(thin):
        warn(
            f"{prefix}{len(thin):,} of {len(rows):,} rows (first: {listing(rows.index[thin[:5]])}) "
            f"lie so far out that one or two draws give most of their held-out density, so their "
            f"scores are noisy and too low. Fit with more draws, and look at those rows.",
            EstimateWarning,
        )
    mcse = monte_carlo.error(influence, posterior.shape)
    return HeldOut(row, fold_of, units, elpd, failed or bool(len(thin)), mcse)


def of_entries(found: Units, scored: HeldOut) -> Units:
    """The training rows' units, for the entries of ``scored``."""
    return replace(found.take(scored.row), weights=scored.units)


def kfold(posterior: Posterior, k: int, groups: Any, seed: int, progress: bool | None) -> Any:
    """ArviZ's result."""
    import xarray as xr

    from bayesreg.posterior.scores.elpd import KFold, Repeats
    from bayesreg.storage.trees import obs_labels

    spec = posterior.spec
    rows, whole = spec.training, held_whole(spec, groups)
    scored = held_out(posterior, k, whole, seed, progress)
    found = of_entries(units_of([spec], whole), scored)
    se, df = found.error(scored.elpd)
    elpd = np.bincount(scored.row, scored.elpd * scored.units) / rows.counts
    penalty = predictive_of(posterior).corrected_density(rows).elpd - elpd
    coords: dict[str, Any] = {"obs": obs_labels(rows.index)}
    if len(scored.row) == len(rows):
        coords["fold"] = ("obs", scored.fold[np.argsort(scored.row)])
    return KFold(
        mcse=scored.mcse,
        units=units.describe(spec.recipe, found),
        df=df,
        _repeats=None if rows.weights is None else Repeats(scored.row, scored.units, scored.elpd),
        elpd=float(scored.units @ scored.elpd),
        se=se,
        p=float(rows.counts @ penalty),
        n_samples=len(posterior.flat),
        n_data_points=int(rows.counts.sum()),
        scale="log",
        warning=scored.doubtful,
        good_k=None,  # type: ignore[arg-type]
        elpd_i=xr.DataArray(elpd, coords, "obs", name="y"),
        p_kfold_i=xr.DataArray(penalty, coords, "obs", name="y"),
        n_folds=int(k),
    )
