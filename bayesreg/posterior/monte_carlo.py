"""Monte Carlo errors of summaries of draws, allowing for autocorrelation within chains."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesreg.numerics import convergence, ess_rhat

_ERRORS: dict[str, Callable[..., float]] = {
    "mean": convergence.mcse,
    "sd": convergence.mcse_sd,
    "quantile": convergence.mcse_quantile,
}


def error(values: np.ndarray, shape: tuple[int, int], method: str = "mean", **more: Any) -> float:
    """The Monte Carlo error of the mean, sd or quantile of draws; ``shape`` is (chains, draws)."""
    if not np.isfinite(values).all():
        return float("nan")
    # Tiny values would pass for constants, and the squares of huge ones overflow.
    if not (size := np.ptp(values)):
        return 0.0
    series = ((values - values.min()) / size).reshape(shape)
    with np.errstate(all="ignore"):
        return float(size * _ERRORS[method](series, **more))


def effective_sizes(theta: np.ndarray) -> np.ndarray:
    """The effective sample size for the mean of each parameter in (chain, draw, index)."""
    return ess_rhat.in_blocks(
        lambda at: {"ess": ess_rhat.ess_mean(ess_rhat.series(theta, at))},
        np.arange(theta.shape[-1]),
    )["ess"]


def of_means(draws: np.ndarray, shape: tuple[int, int]) -> list[float]:
    """The `error` of the mean of each column of ``draws``, for thousands of columns at once."""
    if not draws.size:
        return []
    with np.errstate(all="ignore"):
        # The squares of huge values would overflow.
        size = np.ptp(draws, axis=0)
        scaled = np.nan_to_num((draws - draws[0]) / size, copy=False)
        sizes = effective_sizes(scaled.reshape(*shape, -1))
        return (size * scaled.std(axis=0, ddof=1) / np.sqrt(sizes)).tolist()


def of_interval(values: np.ndarray, shape: tuple[int, int], prob: float) -> dict[str, float]:
    """The Monte Carlo errors of the mean, sd and interval ends that `intervals.interval` gives."""
    return {
        "mean": error(values, shape),
        "sd": error(values, shape, "sd"),
        "lower": error(values, shape, "quantile", prob=(1 - prob) / 2),
        "upper": error(values, shape, "quantile", prob=(1 + prob) / 2),
    }
