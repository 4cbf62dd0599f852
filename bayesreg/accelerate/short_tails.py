"""Coordinates for the sds of smooths and of group effects, which the data may leave near zero."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bayesreg.model.priors.block import Tuned
from bayesreg.model.priors.scalar import UnivariatePrior

# Of 0 to 0.6, values near this one mixed best on simulated weak curves.
_SQUEEZE = 0.4


@dataclass(frozen=True, eq=False, kw_only=True)
class ShortTailedSds(UnivariatePrior):
    """Sds whose prior has mass near zero, in coordinates with a short lower tail.

    Where an sd is too small for the data to notice, its log has the prior's long tail. Below that
    point, the pilot's ``knee``, log sd = u - 0.4 (u - knee)^2. That tail is Gaussian in u.
    """

    @classmethod
    def of(cls, prior: UnivariatePrior, knee: np.ndarray) -> ShortTailedSds:
        """The same prior in these coordinates, with a knee for each log sd."""
        own = {field.name: getattr(prior, field.name) for field in fields(prior)}
        own["pilot"] = {"knee": knee}
        return cls(**own)

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: prior arguments, and where each lower tail shortens."""
        return super().data() | self.pilot

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map ``u`` to the sds, with their log prior and the log Jacobian."""
        below = np.minimum(u - data["knee"], 0)
        plain = super().tuned(u - _SQUEEZE * below**2, data, needed)
        stretch = np.log1p(-2 * _SQUEEZE * below).sum()
        return plain._replace(log_jacobian=plain.log_jacobian + stretch)

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map draws of the sds to their logs, with the lower tail compressed."""
        knee = self.pilot["knee"]
        logs = np.log(theta[:, self.indices]) - knee
        return knee + 2 * logs / (1 + np.sqrt(1 - 4 * _SQUEEZE * logs.clip(max=0)))
