"""K-fold cross-validation, of rows or of whole groups."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.analysis import monte_carlo, refitting
from bayesreg.base.errors import BayesRegError, EstimateWarning, listing, warn
from bayesreg.base.limits import FOLDS, check_size
from bayesreg.base.progress import progress_bar
from bayesreg.base.results import total_and_se
from bayesreg.data.table import as_column
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec

_FEWEST_DRAWS = 3


class HeldOut(NamedTuple):
    """An entry for each row and each fold that holds some of its units."""

    row: np.ndarray
    fold: np.ndarray
    units: np.ndarray
    elpd: np.ndarray
    doubtful: bool
    mcse: float


def group_codes(spec: Spec, groups: Any) -> np.ndarray | None:
    """Number the groups that ``groups=`` describes, by their first row."""
    if groups is None:
        return None
    sample = spec.source.sample()
    if isinstance(groups, str):
        return pd.factorize(sample.column(groups))[0]
    whole, used = sample.original, sample.frame
    if whole is not None and whole.index.is_unique and np.shape(groups)[:1] == (len(whole),):
        # One label for each row that was passed in, including those that were dropped.
        column = as_column(groups, "groups", whole).loc[used.index]
    else:
        column = as_column(groups, "groups", used)
    codes = pd.factorize(column)[0]
    if (codes < 0).any():
        raise BayesRegError(
            f"groups is missing at rows {listing(used.index[codes < 0][:5])}; label every row."
        )
    return codes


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
    codes: np.ndarray | None,
    seed: int,
    progress: bool | None,
    prefix: str = "",
) -> HeldOut:
    """Refit without each fold in turn, and score it. ``prefix`` opens each warning."""
    posterior.spec.refuse_survey("kfold, like LOO,")
    rows = posterior.spec.training
    folds = _folds(rows.counts, check_size("k", k, 2, FOLDS), codes, check_seed(seed))
    diagnostics, parts = refitting.RefitDiagnostics(posterior.spec), []
    # The refits share a seed, so their errors may go together: they are added draw by draw.
    influence = np.zeros(len(posterior.flat))
    with progress_bar("Cross-validating", k, progress) as update:
        for fold, held in enumerate(folds):
            refit, tested = refitting.without(posterior, held, f"fold {fold}")
            diagnostics.note(f"fold {fold}", refit)
            at, scored = np.flatnonzero(held), refit.predictive().corrected_density(tested)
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


def clustered(
    values: np.ndarray, scored: HeldOut, codes: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The independent terms of a sum over ``scored``, with their weights: units or groups."""
    if codes is None:
        return values, scored.units
    # Centred first, or the groups' unequal sizes would count as error; the sum stays the same.
    total = scored.units @ values
    excess = np.bincount(codes[scored.row], (values - total / scored.units.sum()) * scored.units)
    return excess + total / len(excess), None


def kfold(posterior: Posterior, k: int, groups: Any, seed: int, progress: bool | None) -> Any:
    """ArviZ's result."""
    import xarray as xr

    from bayesreg.analysis.elpd import KFold, Units
    from bayesreg.storage.trees import obs_labels

    rows, codes = posterior.spec.training, group_codes(posterior.spec, groups)
    scored = held_out(posterior, k, codes, seed, progress)
    total, se, _ = total_and_se(*clustered(scored.elpd, scored, codes))
    elpd = np.bincount(scored.row, scored.elpd * scored.units) / rows.counts
    penalty = posterior.predictive().corrected_density(rows).elpd - elpd
    coords: dict[str, Any] = {"obs": obs_labels(rows.index)}
    if len(scored.row) == len(rows):
        coords["fold"] = ("obs", scored.fold[np.argsort(scored.row)])
    return KFold(
        mcse=scored.mcse,
        _units=None if rows.weights is None else Units(scored.row, scored.units, scored.elpd),
        elpd=total,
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
