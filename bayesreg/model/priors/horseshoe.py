"""The regularised horseshoe."""

from __future__ import annotations

from typing import Any

from bayesreg.base.errors import BayesRegError
from bayesreg.model.priors.prior import Prior
from bayesreg.model.priors.shrinkage import Hyper, Shrinkage


class Horseshoe(Shrinkage):
    """The regularised horseshoe of Piironen and Vehtari (2017), for slopes that are mostly zero.

    Slope k is Normal(0, v_k / sd(x_k)), where 1 / v_k^2 = 1 / (sigma tau lambda_k)^2 + 1 / c^2,
    lambda_k ~ HalfCauchy(1), and tau ~ HalfCauchy(p0 / ((D - p0) sqrt(n))).

    Parameters
    ----------
    expected_nonzero : float
        p0, the number of the D slopes that you expect to matter.
    slab_scale, slab_df : float
        The slopes that escape shrinkage follow a Student-t with ``slab_df`` degrees of freedom
        and ``slab_scale`` times the response's spread, through c^2 ~ InverseGamma.
    """

    _target_accept = 0.99

    def __init__(
        self, *, expected_nonzero: float, slab_scale: float = 2.5, slab_df: float = 4.0
    ) -> None:
        """Check that each argument is one positive number, and store it."""
        self._positive(expected_nonzero=expected_nonzero, slab_scale=slab_scale, slab_df=slab_df)

    def _hypers(self, slopes: int, n: float, scale: float) -> list[Hyper]:
        """The global scale tau, the slab's variance and the local scales, with their priors."""
        nonzero, slab, df = self._arguments.values()
        if nonzero >= slopes:
            raise BayesRegError(
                f"expected_nonzero={nonzero:g} must be below the number of slopes under the "
                f"horseshoe, {slopes}. Lower it, or use the default prior."
            )
        tau = nonzero / (slopes - nonzero) / n**0.5
        variance = (slab * scale) ** 2
        slab_prior = Prior("InverseGamma", alpha=df / 2, beta=df * variance / 2)
        return [
            Hyper("tau", Prior("HalfCauchy", beta=tau), tau),
            Hyper("slab_variance", slab_prior, variance),
            Hyper("lambda", Prior("HalfCauchy", beta=1), 1.0, per_slope=True),
        ]

    @staticmethod
    def _scale(noise: Any, *hypers: Any) -> Any:
        """Each standardised slope's prior sd: noise * tau * lambda, capped softly by the slab."""
        tau, slab_variance, local = hypers
        free = noise * tau * local
        return free * (1 + free**2 / slab_variance) ** -0.5
