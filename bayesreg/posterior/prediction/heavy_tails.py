"""Summarise a posterior whose mean is decided by its few largest draws.

Under a log link, the mean over new groups is exp(eta + sd^2 / 2). With few groups the posterior of
sd has a long tail, and then that of this mean has no finite expectation: the average of its draws
changes from seed to seed, and can lie far above their interval.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import special

from bayesreg.base.errors import EstimateWarning, listing, warn
from bayesreg.data.rows import MU
from bayesreg.model.spec import Spec

# The mass within one sd of a normal distribution's mean.
ONE_SD = float(special.ndtr(1) - special.ndtr(-1))
# A mean is unstable if the outermost 1% of the draws move it by this many robust sds.
_MOVED = 0.3


def may_be_heavy(spec: Spec, parameter: str | None) -> bool:
    """Whether a parameter, or the mean, may grow faster than in proportion to a group's effect.

    It does under a log link, and may under a nonlinear formula that no link bounds.
    """
    if parameter not in (None, MU):
        return spec.layout.links.get(parameter) == "log"
    return spec.family.link in (("log", "identity") if spec.layout.inner else ("log",))


def stable_centre(draws: np.ndarray) -> tuple[np.ndarray, ...]:
    """Summarise draws along the last axis as (centre, whether the mean is unstable, robust sd).

    The centre is the mean, or the median where a few extreme draws decide the mean. The robust sd
    is half the width of the central 68% interval.
    """
    with np.errstate(all="ignore"):
        shares = [0.005, (1 - ONE_SD) / 2, 0.5, (1 + ONE_SD) / 2, 0.995]
        least, low, median, high, most = np.quantile(draws, shares, axis=-1)
        mean = draws.mean(axis=-1)
        sd = (high - low) / 2
        moved = mean - draws.clip(least[..., None], most[..., None]).mean(axis=-1)
        unstable = ~(np.abs(moved) <= _MOVED * sd + 1e-9 * np.abs(median)) & np.isfinite(median)
    return np.where(unstable, median, mean), unstable, sd


def announce(labels: Iterable[Any]) -> None:
    """Warn that these rows of a table give a median and a robust sd, for a mean and an sd."""
    warn(
        f"With so few groups, the sd of their effects may be very large, and a mean over new "
        f"groups has no stable posterior mean or sd. In the rows {listing(labels, 5)}, 'mean' is "
        f"its posterior median, and 'sd' is half the width of the central 68% interval; 'lower' "
        f"and 'upper' are as usual. To narrow them, give the groups' sd a firmer prior.",
        EstimateWarning,
    )
