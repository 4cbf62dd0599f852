"""The prior of a smooth: a wide one for its straight part, and a learned sd for its wiggles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError
from bayesreg.model.priors.block import Ridge, ScaledNormalPrior
from bayesreg.model.priors.layout import Variable
from bayesreg.model.priors.prior import Prior
from bayesreg.model.priors.resolver import Resolver


@dataclass(frozen=True, eq=False, kw_only=True)
class SplinePrior(ScaledNormalPrior):
    """One curve's coefficients, normal around zero. ``needs`` is the index of the learned sd.

    The first ones have the sds ``straight`` instead, which the prior ``slope_key`` sets. It has no
    accelerated form of its own: ``accelerate.smooth_coordinates`` serves all curves at once.
    """

    straight: np.ndarray
    parameter: str
    label: str
    target_accept = 0.9

    @property
    def slope_key(self) -> str:
        """The key in ``priors=`` of the smooth's linear part, such as ``slope(s(x))``."""
        return f"slope({self.label})"

    def sds(self, theta: np.ndarray) -> np.ndarray:
        """Each spline coefficient's prior sd: fixed for the linear part, otherwise learned."""
        sds = np.repeat(theta[..., self.needs], self.size, axis=-1)
        sds[..., : len(self.straight)] = self.straight
        return sds

    def effect_sizes(self) -> list[tuple[str, int, float]]:
        """The prior key, index and prior sd of each coefficient of the smooth's linear part."""
        return [(self.slope_key, *pair) for pair in zip(self.indices, self.straight, strict=False)]

    def as_ridge(self, x: np.ndarray, draws: np.ndarray, priors: bool) -> Ridge:
        """Express the smooth as a ridge regression on its basis ``x``, at the median sd.

        Without ``priors``, its linear part is unpenalised.
        """
        sds = np.median(self.sds(draws), axis=0)
        if not priors:
            sds[: len(self.straight)] = np.inf
        return Ridge(x, draws[:, self.indices].mean(axis=0), sds)

    def describe(self) -> list[tuple[str, str]]:
        """(label, prior as text) pairs of the smooth's linear and penalised parts."""
        curved = self.label, f"Normal(mu=0, sigma=sd({self.label})) per wiggle"
        slopes = [f"Normal(mu=0, sigma={sd:.4g}) per sd of x" for sd in self.straight[-1:]]
        return [*((self.slope_key, text) for text in slopes), curved]

    def plain(self, needed: Any) -> Any:
        """Add the spline's coefficients to the PyMC model, non-centred, given the learned sd."""
        import pymc as pm

        fixed = np.append(self.straight, np.zeros(self.size - len(self.straight)))
        sds = fixed + (fixed == 0) * needed[0]
        return pm.Deterministic(self.name, sds * self._standard_variable(), dims=self.dim[0])


def add(
    resolver: Resolver,
    sd: Variable,
    basis: Variable,
    names: Sequence[str],
    unit: float,
    widths: np.ndarray,
    parameter: str,
) -> None:
    """Add the priors of one smooth's sd and basis coefficients to ``resolver``.

    ``names`` are the curve's label, then broader ones. ``widths`` are of the straight columns. The
    sd's root is exponential. That has mass near zero, which lets a straight effect be straight, and
    a tail long enough for a sharp one, whose sd is many times the ``unit``.
    """
    for word in ("sd", "slope") if len(widths) else ("sd",):
        for broader in names[1:]:
            resolver.share(f"{word}({names[0]})", f"{word}({broader})")
    resolver.add_scalar(sd, Prior("Weibull", alpha=0.5, beta=2.5 * unit), True)
    resolver.guesses[sd.start] = unit
    key = f"slope({names[0]})"
    slope = Prior("Normal", mu=0, sigma=2.5 * unit)
    prior = resolver.prior_of(key, slope) if len(widths) else slope
    mean, sigma = (prior.arguments.get(name, np.zeros(())) for name in ("mu", "sigma"))
    plain = all(isinstance(value, np.ndarray) and not value.ndim for value in (mean, sigma))
    if prior.name != "Normal" or not plain or mean != 0 or not sigma > 0:
        raise BayesRegError(
            f"The prior of {key} must be Normal with mu=0 and one number as sigma; got {prior!r}."
        )
    resolver.defaults.update(basis.indices[: len(widths)].tolist() if prior is slope else ())
    assert basis.dim is not None
    block = SplinePrior(
        **basis.block_fields,
        needs=sd.indices,
        straight=float(sigma) * widths,
        dim=basis.dim,
        parameter=parameter,
        label=names[0],
    )
    resolver.blocks.append(block)
