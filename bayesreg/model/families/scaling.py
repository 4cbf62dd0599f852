"""The likely size of a family's parameters, for default priors and for starting values."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg.data.moments import Moments
from bayesreg.model.families import links
from bayesreg.model.families.core import Values
from bayesreg.model.families.facts import Facts
from bayesreg.model.families.variation import Variation

# The centre and the sd that default priors expect of eta, and the noise sd of eta.
type PriorScale = tuple[float, float, float]


class Scaling(Facts):
    """Prior scales and starting values. The defaults follow from the link and the parameters."""

    def prior_scale(self, response: Variation) -> PriorScale:
        """The centre and the sd that default priors expect of eta, and the noise sd of eta."""
        moments = response.summary()
        sd = response.sd
        net = response.net
        if self.multiplicative:
            return self.level(moments), 1.0, 1.0
        if not self.additive:
            return net[0] - moments.mean[-1], 1.0, 2.0
        known = np.exp(moments.log_sigma / moments.n) if self.known else 0.0
        # A constant response has no sd, so the next best measure of its size is used.
        size = sd or max(moments.rms[-1], known) or 1.0
        return net[0], max(size, net[1]), known or size

    @property
    def noise_parameter(self) -> tuple[str, float] | None:
        """The parameter that sets the noise, and its direction: ("sigma", 1) or ("alpha", -1).

        A larger sigma means more noise, and a larger shape alpha less. None for a discrete family,
        or if neither is estimated.
        """
        if self.discrete:
            return None
        each = (("sigma", 1.0), ("alpha", -1.0))
        return next((pair for pair in each if pair[0] in self.parameters), None)

    def level(self, moments: Moments) -> float:
        """A starting intercept: under a log link, the log of total y over exposure; otherwise 0."""
        if not self.multiplicative:
            return 0.0
        total = moments.mean[-1] * moments.n
        # With no event at all, half of one keeps the log finite.
        return float(np.log(total if total > 0 else 0.5) - moments.exposure)

    def start(self, residual_sd: float) -> list[float]:
        """A starting value for each of the auxiliary `parameters`, in their order."""
        return [each.start * (residual_sd if each.in_units else 1) for each in self.free.values()]

    def linked(self, y: np.ndarray) -> np.ndarray:
        """The response mapped roughly onto the scale of eta, and clipped so that it is finite."""
        if self.multiplicative:
            return np.log(np.maximum(y, y[y > 0].min(initial=1.0) / 2))
        return y if self.additive else special.logit(np.clip(y / max(y.max(), 1), 0.001, 0.999))

    @property
    def shifts(self) -> int:
        """The number of free directions in which to move the auxiliary parameters: one each."""
        return len(self.free)

    def moved(self, auxiliary: Values, shift: np.ndarray) -> dict[str, Any]:
        """The ``auxiliary`` parameters, each moved by its ``shift`` on the scale of its link."""
        return {
            name: links.inverse(each.scale, links.forward(each.scale, auxiliary[name]) + step)
            for (name, each), step in zip(self.free.items(), shift, strict=True)
        }
