"""The summaries of the training data that default priors are scaled by."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesreg.data.moments import Moments
from bayesreg.families import Likelihood
from bayesreg.priors import as_prior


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
        group_spreads: Sequence[np.ndarray] = (),
    ) -> Scales:
        """Derive the scales from the summarised rows."""
        spreads = moments.sd if intercept else moments.rms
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
        defaults = family.default_priors(float(spread))
        return cls(
            float(moments.n),
            float(spread),
            float(centre),
            float(noise),
            tuple(moments.mean[:-1].tolist()),
            tuple(spreads[:-1].tolist()),
            tuple(tuple(map(float, group)) for group in group_spreads),
            {name: as_prior(prior, name).to_dict() for name, prior in defaults.items()},
        )
