"""The summaries of the training data that default priors are scaled by."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesreg.data.moments import Moments
from bayesreg.data.rows import Rows
from bayesreg.model.families import Likelihood
from bayesreg.model.priors import as_prior, bulk


def _net_of_offset(moments: Moments, intercept: bool) -> tuple[float, float]:
    """The mean and spread of y less its offset, from the R factor."""
    r = moments.r
    if intercept:
        return r[0, -1] / r[0, 0], np.linalg.norm(r[1:, -1]) / r[0, 0]
    typical_sigma = np.exp(moments.log_sigma / moments.n)
    return moments.mean[-1], typical_sigma * np.linalg.norm(r[:, -1]) / np.sqrt(moments.n)


@dataclass(frozen=True)
class Scales:
    """The response's ``spread`` and ``centre`` on the link scale, and the columns' summaries.

    ``noise`` stands in for sigma in shrinkage priors where sigma is not a parameter.
    ``family_priors`` are the family's defaults in mapping form, kept so that a saved fit outlives
    a change to them.
    """

    n: float
    spread: float
    centre: float
    noise: float
    means: tuple[float, ...]
    spreads: tuple[float, ...]
    group_spreads: tuple[tuple[float, ...], ...] = ()
    family_priors: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        moments: Moments,
        family: Likelihood,
        intercept: bool,
        rows: Rows,
        group_spreads: Sequence[np.ndarray] = (),
    ) -> Scales:
        """Derive the scales from the summarised rows; ``rows`` are those, or a sample of them."""
        means, spreads = moments.mean.copy(), moments.sd if intercept else moments.rms
        # A Gaussian likelihood follows a stray value as far as the sd does. Others can let it go.
        strays = {} if family.normal else bulk.without_strays(moments, rows)
        for k, (mean, sd) in strays.items():
            means[k], spreads[k] = mean, sd if intercept else np.hypot(mean, sd)
        spread, centre, noise = 1.0, 0.0, 2.0
        if family.link == "identity":
            known = np.exp(moments.log_sigma / moments.n) if family.given == "sigma" else 0.0
            # A constant response has no sd, so the next best measure of its size is used.
            spread = spreads[-1] or max(moments.rms[-1], known) or 1.0
            centre, noise = moments.mean[-1], known or spread
        elif family.link == "log":
            total = moments.mean[-1] * moments.n
            # With no event at all, half of one keeps the log finite.
            centre, noise = np.log(total if total > 0 else 0.5) - moments.exposure, 1.0
        if rows.offset is not None and family.link != "log":
            net, net_spread = _net_of_offset(moments, intercept)
            centre += net - moments.mean[-1]
            spread = max(spread, net_spread) if family.link == "identity" else spread
        defaults = family.default_priors(float(spread))
        return cls(
            float(moments.n),
            float(spread),
            float(centre),
            float(noise),
            tuple(means[:-1].tolist()),
            tuple(spreads[:-1].tolist()),
            tuple(tuple(map(float, group)) for group in group_spreads),
            {name: as_prior(prior, name).to_dict() for name, prior in defaults.items()},
        )
