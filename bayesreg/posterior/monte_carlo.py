"""Monte Carlo errors of summaries of draws, allowing for autocorrelation within chains."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayesreg.numerics import convergence, ess_rhat


def error(values: np.ndarray, shape: tuple[int, int], method: str = "mean", **more: Any) -> float:
    """The Monte Carlo error of the mean, sd or quantile of draws; ``shape`` is (chains, draws)."""
    if not np.isfinite(values).all():
        return float("nan")
    # ArviZ takes tiny values for constants, and the squares of huge ones overflow.
    if not (size := np.ptp(values)):
        return 0.0
    series = ((values - values.min()) / size).reshape(shape)
    with np.errstate(all="ignore"):
        return float(size * convergence.arrays().mcse(series, method=method, **more))


def of_means(table: pd.DataFrame, draws: np.ndarray, shape: tuple[int, int]) -> pd.DataFrame:
    """``table``, with the Monte Carlo error of each row's mean in ``attrs["mcse"]``.

    ``draws`` has a column for each row of the table, and ``shape`` is (chains, draws).
    """
    theta, finite = draws.reshape(*shape, -1), np.isfinite(draws).all(axis=0)
    errors = np.full(len(finite), np.nan)

    def of_block(at: np.ndarray) -> dict[str, np.ndarray]:
        """The Monte Carlo errors of the means of the columns at these positions."""
        series = ess_rhat.series(theta, at)
        # The squares of huge values would overflow.
        size = np.ptp(series, axis=(1, 2))
        series = (series - series[:, :1, :1]) / np.where(size > 0, size, 1)[:, None, None]
        return {"mcse": size * series.std(axis=(1, 2), ddof=1) / np.sqrt(ess_rhat.ess_mean(series))}

    if finite.any():
        errors[finite] = ess_rhat.in_blocks(of_block, np.flatnonzero(finite))["mcse"]
    table.attrs["mcse"] = dict(zip(table.index, errors.tolist(), strict=True))
    return table


def of_interval(values: np.ndarray, shape: tuple[int, int], prob: float) -> dict[str, float]:
    """The Monte Carlo errors of the mean, sd and interval ends that `estimates.interval` gives."""
    return {
        "mean": error(values, shape),
        "sd": error(values, shape, "sd"),
        "lower": error(values, shape, "quantile", prob=(1 - prob) / 2),
        "upper": error(values, shape, "quantile", prob=(1 + prob) / 2),
    }
