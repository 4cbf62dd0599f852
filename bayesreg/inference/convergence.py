"""The checks of Markov chains, through ArviZ."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from bayesreg.base.errors import listing
from bayesreg.base.results import Diagnostics

R_HAT = 1.01
ESS = 400
BFMI = 0.3


@cache
def arrays() -> Any:
    """ArviZ's statistics on plain arrays, imported when first needed."""
    from arviz_stats.base.array import BaseArray
    from scipy import fft

    class ThreadSafeArrays(BaseArray):
        def autocov(self, ary: np.ndarray, axis: int = -1) -> np.ndarray:
            """The autocovariance at every lag, as the inverse transform of the power spectrum.

            ArviZ's own ignores all warnings of the process meanwhile. Two threads that overlap in
            it can leave them ignored for good, and every ESS and Monte Carlo error calls it.
            """
            count = ary.shape[axis]
            padded = fft.next_fast_len(2 * count)
            spectrum = fft.rfft(ary - ary.mean(axis, keepdims=True), padded, axis)
            sums = fft.irfft(spectrum.real**2 + spectrum.imag**2, padded, axis)
            return sums.take(np.arange(count), axis) / count

    return ThreadSafeArrays()


def mcse(series: np.ndarray) -> float:
    """Monte Carlo error of the mean of a (chain, draw) series."""
    if not np.isfinite(series).all():
        return float("nan")
    return float(arrays().mcse(series, method="mean")) if np.ptp(series) > 0 else 0.0


def check(
    mixed: dict[str, np.ndarray],
    labels: tuple[str, ...],
    stats: dict[str, np.ndarray],
    target_accept: float,
) -> Diagnostics:
    """Check R-hat and ESS, from `mixing.of`, and divergences, tree depth and energy."""
    names, total = np.array(labels), stats["diverging"].size
    r_hat, ess = mixed["r_hat"], np.minimum(mixed["ess_bulk"], mixed["ess_tail"])
    divergences, deep = int(stats["diverging"].sum()), int(stats["reached_max_treedepth"].sum())
    bfmi = float(np.min(arrays().bfmi(stats["energy"])))
    problems = []
    if (bad := ~(r_hat <= R_HAT)).any():
        problems.append(
            f"R-hat reaches {r_hat.max():.3f}, above {R_HAT}, for {listing(names[bad], 5)}: the "
            f"chains disagree, so they are too short or the posterior has several modes. Raise "
            f"draws= and tune=, and look at fit.plot.trace()."
        )
    if (bad := ~(ess >= ESS)).any():
        problems.append(
            f"The effective sample size (ESS) falls to {ess.min():.0f}, below {ESS}, for "
            f"{listing(names[bad], 5)}: means and intervals are imprecise. Raise draws=."
        )
    if divergences:
        problems.append(
            f"{divergences:,} of {total:,} draws were divergent: the sampler met curvature too "
            f"sharp for its step, and may have missed that region. Raise target_accept to "
            f"{1 - (1 - target_accept) / 4:.4g}, or tighten the priors."
        )
    if deep:
        problems.append(
            f"{deep:,} of {total:,} draws hit the maximum tree depth: the posterior has a long, "
            f"narrow ridge. Remove redundant terms or tighten the priors."
        )
    if bfmi < BFMI:
        problems.append(
            f"The energy check fails (BFMI {bfmi:.2f}, below {BFMI}): the tails are too heavy "
            f"for the sampler to explore. Use priors with lighter tails."
        )
    values = {
        "max_r_hat": r_hat.max(),
        "min_ess_bulk": mixed["ess_bulk"].min(),
        "min_ess_tail": mixed["ess_tail"].min(),
        "divergences": divergences,
        "max_tree_depth_hits": deep,
        "min_bfmi": bfmi,
    }
    return Diagnostics(tuple(problems), None, {key: float(value) for key, value in values.items()})
