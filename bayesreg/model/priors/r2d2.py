"""The R2D2 prior."""

from __future__ import annotations

from typing import Any

from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.model.priors.prior import Prior
from bayesreg.model.priors.shrinkage import Hyper, Shrinkage


class R2D2(Shrinkage):
    """A prior on the explained variance, shared out among the slopes (Zhang et al., 2022).

    Slope k is Normal(0, sigma sqrt(phi_k R2 / (1 - R2)) / sd(x_k)), where R2 is Beta-distributed
    and the shares phi are Dirichlet-distributed.

    Parameters
    ----------
    mean, precision : float
        R2 ~ Beta(mean * precision, (1 - mean) * precision).
    concentration : float
        Of the Dirichlet. Smaller values put the variance on fewer slopes.
    """

    def __init__(
        self, *, mean: float = 0.5, precision: float = 2.0, concentration: float = 0.5
    ) -> None:
        """Check that ``mean`` is between 0 and 1 and the others are positive, and store them."""
        check_fraction("The mean of R2D2", mean)
        self._positive(mean=mean, precision=precision, concentration=concentration)

    def _hypers(self, slopes: int, n: float, scale: float) -> list[Hyper]:
        """The hyperparameters with their priors: R2, and each slope's share of that variance."""
        mean, precision, concentration = self._arguments.values()
        if slopes < 2:
            raise BayesRegError("R2D2 shares variance among at least two slopes; this key has one.")
        return [
            Hyper("R2", Prior("Beta", alpha=mean * precision, beta=(1 - mean) * precision), mean),
            Hyper("phi", concentration, 1 / slopes, per_slope=True),
        ]

    @staticmethod
    def _scale(noise: Any, *hypers: Any) -> Any:
        """Each standardised slope's prior sd: noise * sqrt(share * R2 / (1 - R2))."""
        r2, shares = hypers
        return noise * (shares * r2 / (1 - r2)) ** 0.5
