"""PSIS leave-one-out cross-validation, a block of rows at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.errors import ApproximationWarning, listing, warn
from bayesreg.inference import convergence, importance
from bayesreg.inference.prediction import Predictor
from bayesreg.posterior import Posterior
from bayesreg.results import total_and_se


def relative_efficiency(posterior: Posterior) -> float:
    """Mean ESS over the parameters as a share of the draws, as ArviZ defines it."""
    theta = posterior.theta - posterior.theta.mean(axis=(0, 1))
    theta = np.moveaxis(theta / (theta.std(axis=(0, 1)) + 1e-300), -1, 0)
    return float(convergence.arrays().ess(theta, method="mean").mean() / len(posterior.flat))


class Pointwise(NamedTuple):
    """For one unit of each row: elpd, Pareto k, in-sample log density, and whether PSIS failed."""

    elpd: np.ndarray
    k: np.ndarray
    fitted: np.ndarray
    failed: np.ndarray


def pointwise(posterior: Posterior, rows: Rows) -> Pointwise:
    """Leave each row out in turn."""
    predictor, r_eff = Predictor(posterior.spec, posterior.flat), relative_efficiency(posterior)
    # Draws from an approximation are weighted back to the posterior first.
    correction = posterior.stats.get("log_ratio", np.zeros(posterior.shape)).ravel()
    full = importance.smooth(correction)[0]
    elpd, ks, fitted, failed = [], [], [], []
    for block in predictor.blocks(rows):
        density = predictor.logpdf(block)
        smoothed = [importance.smooth(correction - row, r_eff) for row in density]
        elpd.append(special.logsumexp(np.array([w for w, _ in smoothed]) + density, axis=1))
        ks += [k for _, k in smoothed]
        failed += [importance.heavy_tailed(*pair) for pair in smoothed]
        fitted.append(special.logsumexp(full + density, axis=1))
    return Pointwise(np.concatenate(elpd), np.array(ks), np.concatenate(fitted), np.array(failed))


def result(posterior: Posterior, rows: Rows, found: Pointwise) -> Any:
    """ArviZ's result, with a warning if some Pareto k is too high."""
    import xarray as xr
    from arviz_stats.utils import ELPDDataLOO

    from bayesreg.trees import obs_labels

    elpd, k, fitted, bad = found
    total, se, n = total_and_se(elpd, rows.weights)
    limit, coords = importance.k_threshold(len(posterior.flat)), {"obs": obs_labels(rows.index)}
    if bad.any():
        warn(
            f"Pareto k is above {limit:.2f} for {bad.sum():,} of {len(rows):,} rows (first: "
            f"{listing(rows.index[bad][:5])}), so LOO is unreliable and probably too high. These "
            f"rows are influential or fit badly. Use loo(refit=True) or kfold().",
            ApproximationWarning,
        )
    return ELPDDataLOO(
        elpd=total,
        se=se * np.sqrt((n - 1) / n),  # ArviZ divides the variance by n.
        p=float(rows.counts @ (fitted - elpd)),
        n_samples=len(posterior.flat),
        n_data_points=int(n),
        scale="log",
        warning=bool(bad.any()),
        good_k=limit,
        elpd_i=xr.DataArray(elpd, coords, "obs", name="y"),
        pareto_k=xr.DataArray(k, coords, "obs", name="y"),
        approx_posterior="log_ratio" in posterior.stats,
    )


def loo(posterior: Posterior) -> Any:
    """PSIS-LOO on the training rows."""
    rows = posterior.spec.training
    return result(posterior, rows, pointwise(posterior, rows))
