"""Monte Carlo errors of summaries of draws, allowing for autocorrelation within chains."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayesreg.inference import convergence


def error(values: np.ndarray, shape: tuple[int, int], method: str = "mean", **more: Any) -> float:
    """Of the mean, sd or a quantile of one value per draw; ``shape`` is (chains, draws)."""
    if not np.isfinite(values).all():
        return float("nan")
    # ArviZ takes tiny values for constants, and the squares of huge ones overflow.
    if not (size := np.ptp(values)):
        return 0.0
    series = ((values - values.min()) / size).reshape(shape)
    with np.errstate(all="ignore"):
        return float(size * convergence.arrays().mcse(series, method=method, **more))


def of_means(table: pd.DataFrame, draws: np.ndarray, shape: tuple[int, int]) -> pd.DataFrame:
    """Give ``table`` the error of each row's mean, from draws by rows."""
    pairs = zip(table.index, draws.T, strict=True)
    table.attrs["mcse"] = {label: error(values, shape) for label, values in pairs}
    return table


def of_interval(values: np.ndarray, shape: tuple[int, int], prob: float) -> dict[str, float]:
    """The error of each entry of `estimates.interval`."""
    return {
        "mean": error(values, shape),
        "sd": error(values, shape, "sd"),
        "lower": error(values, shape, "quantile", prob=(1 - prob) / 2),
        "upper": error(values, shape, "quantile", prob=(1 + prob) / 2),
    }
