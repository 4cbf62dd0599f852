"""Default priors whose width follows the noise, where censoring or truncation hides responses.

A narrow window on the response pins down a slope over the noise, such as a log hazard ratio, far
better than either. Under priors of a fixed width, each slope then has more room as the noise grows,
so k slopes weight the noise by its k-th power, and all are too large. A prior that widens with the
noise takes that weight away.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayesreg.model.families.prior_scales import Window as Window
from bayesreg.model.priors.block import (
    ExponentialScale,
    FreeDraws,
    PriorBlock,
    SqrtPrecision,
    Tuned,
)
from bayesreg.model.priors.scalar import UnivariatePrior


class Noise(NamedTuple):
    """Where the noise is: the family's parameter ``name`` to the ``exponent``, 1 or -1.

    The parameter is at ``indices`` of theta. If it has a formula, those are its coefficients, and
    it is taken at the ``means`` of their columns.
    """

    name: str
    exponent: float
    indices: np.ndarray
    means: np.ndarray | None


@dataclass(frozen=True, eq=False, kw_only=True)
class NoiseScaledPrior(PriorBlock):
    """The prior ``inner``, widened by a factor that grows with the ``noise``.

    ``u`` is that of ``inner``, measured from the ``anchor``. ``over_factor`` says whether the
    density is of the parameters over the factor, as in the plain model, or of the parameters as
    reported.
    """

    inner: UnivariatePrior
    noise: Noise
    window: Window
    anchor: np.ndarray
    over_factor: bool = False

    def steeper(self, times: float) -> NoiseScaledPrior:
        """A copy whose width grows with the noise to a power ``times`` as high."""
        return replace(self, window=self.window._replace(power=times * self.window.power))

    @property
    def noise_scaled(self) -> np.ndarray:
        """The indices of the parameters whose prior widens with the noise: all of its own."""
        return self.indices

    @property
    def log_concave(self) -> bool:
        """Whether the prior is log-concave when the noise is held fixed."""
        # Given the noise, that is. No family that estimates its noise is log-concave.
        return self.inner.log_concave

    def exponential_scales(
        self, theta: np.ndarray, defaults: Collection[int]
    ) -> list[ExponentialScale]:
        """Its sds with default exponential priors, at the rates of the median widening."""
        return [
            scale._replace(rate=scale.rate / float(np.median(self.factor(theta))))
            for scale in self.inner.exponential_scales(theta, defaults)
        ]

    def follow(self, directions: np.ndarray, head: int) -> np.ndarray:
        """Adjust directions of change in the coefficients to keep the unwidened prior constant."""
        return self.inner.follow(directions, head)

    @property
    def key(self) -> Hashable:
        """The key of its trace: the wrapped prior's, and the kind of noise."""
        return "Relative", self.noise.means is None, self.inner.key

    def _log_factor(self, values: Any, data: dict[str, Any], maths: Any) -> Any:
        """The log of the widening factor, from the noise's parameters on the last axis.

        ``maths`` is NumPy or ``pytensor.tensor``.
        """
        logs = maths.log(values) if self.noise.means is None else values
        relative = (logs * data["exponents"]).sum(axis=-1) - data["log_spread"][0]
        return data["power"][0] / 2 * maths.logaddexp(2 * relative, 0.0) + data["log_floor"][0]

    def factor(self, theta: np.ndarray) -> np.ndarray:
        """The factor by which the prior is widened at each theta, with a last axis of length 1."""
        return np.exp(self._log_factor(theta[..., self.noise.indices], self.data(), np))[..., None]

    def derivatives(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The derivatives of its slopes in their sampler coordinates, and in the noise.

        At one ``theta``, the first is one number for all, and the second is a matrix of (slopes,
        parameters of the noise).
        """
        noise = self.noise
        power = self.window.power
        factor = self.factor(theta)[0]
        in_logs = 1 / theta[noise.indices] if noise.means is None else noise.means
        growth = (
            power * (1 - (factor / self.window.floor) ** (-2 / power)) * noise.exponent * in_logs
        )
        return factor, np.outer(theta[self.indices] - self.anchor, growth)

    def as_stated(self, theta: np.ndarray) -> np.ndarray:
        """The draws, with its parameters divided by the factor by which the noise widens them."""
        mapped = theta.copy()
        mapped[:, np.append(self.indices, self.inner.needs)] /= self.factor(theta)
        return mapped

    def describe(self) -> list[tuple[str, str]]:
        """(label, prior as text) pairs, with the widening factor written before each prior."""
        name = self.noise.name
        (start, power, _) = self.window
        floor = self.window.floor
        ratio = f"{name} / {start:.4g}" if self.noise.exponent > 0 else f"{1 / start:.4g} / {name}"
        times = f"hypot(1, {ratio})**{power:.3g} * "
        if floor < 1:
            times = f"{floor:.3g} * {times}"
        return [(label, times + text) for label, text in self.inner.describe()]

    def plain(self, needed: Any) -> Any:
        """Add the unwidened prior to the PyMC model; return it times the noise's factor."""
        import pymc as pm
        import pytensor.tensor as pt

        own = len(self.inner.needs)
        factor = pt.exp(self._log_factor(needed[own:], self.data(), pt))
        relative = self.inner.plain(needed[:own] / factor if own else None)
        # Coefficients are reported together, as one vector.
        return (
            factor * relative if self.inner.dim else pm.Deterministic(self.name, factor * relative)
        )

    def plain_draws(self, theta: np.ndarray) -> list[FreeDraws]:
        """Draws of the free PyMC variable: the parameters over their widening factor."""
        return self.inner.plain_draws(self.as_stated(theta))

    def log_prior_as_stated(self, theta: np.ndarray) -> np.ndarray:
        """The log prior of the parameters divided by their widening factor, with no Jacobian."""
        return self.inner.log_prior(self.as_stated(theta))

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """Each parameter's log density under the prior as widened by each draw's noise."""
        return self.log_prior_as_stated(theta) - np.log(self.factor(theta))

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: the wrapped prior's, and the widening's constants."""
        means = np.ones(1) if self.noise.means is None else self.noise.means
        return self.inner.data() | {
            "exponents": self.noise.exponent * means,
            "log_spread": np.log([self.window.spread]),
            "power": np.array([self.window.power]),
            "log_floor": np.log([self.window.floor]),
            "anchor": self.anchor,
            "reported": np.array([1.0 - self.over_factor]),
        }

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map ``u`` to the widened parameters, log prior and log Jacobian."""
        own = len(self.inner.needs)
        log_factor = self._log_factor(needed[own:], data, np)
        factor = np.exp(log_factor)
        inner = self.inner.tuned(u + data["anchor"] / factor, data, needed[:own] / factor)
        stretch = data["reported"][0] * len(u) * log_factor
        return Tuned(factor * inner.theta, inner.log_prior - stretch, inner.log_jacobian + stretch)

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map draws to sampler coordinates, in which the widening by the noise is divided out."""
        return self.inner.unconstrain(self.as_stated(theta)) - self.anchor / self.factor(theta)

    def start(self, theta: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Starting values for its parameters, moved inside the wrapped prior's support."""
        return self.inner.start(theta, step)

    def for_map(self) -> NoiseScaledPrior:
        """A copy for the MAP, whose density is of the parameters over their widening factor."""
        return replace(self, over_factor=True)

    def root_near(self, width: int) -> SqrtPrecision | None:
        """A square root of the prior precision before widening; None unless it is Gaussian."""
        return self.inner.root(width)

    def gaussian_part(self, theta: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A square root of the prior precision at theta's noise, and the indices it leaves out."""
        rows, rest = self.inner.gaussian_part(theta, draws)
        return rows / self.factor(theta), rest
