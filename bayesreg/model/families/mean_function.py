"""A family's mean as a function of its linear predictors: its slopes, and its mean over groups."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayesreg.data.rows import MU
from bayesreg.model.families import links
from bayesreg.model.families.base import ETA, BaseFamily, Values
from bayesreg.model.families.normal_integrals import (
    FAR,
    ByPredictor,
    by_smallest_rule,
    inverse_link_mean,
)
from bayesreg.model.families.zeros import ZERO

# Under a log link a larger sd would overflow. Such a draw is far outside any interval either way.
_LARGEST_SD = 20.0
# The values of eta at which the form of the mean is probed.
_PROBES = np.array([-1.0, 0.0, 2.0])
_STEP = 1e-5


@dataclass(frozen=True)
class MeanFunction:
    """E[y] of one fit.

    ``link_of`` has the link of each parameter that has a formula, mu included, and ``scalars`` the
    draws of the others.
    """

    family: BaseFamily
    link_of: Mapping[str, str]
    scalars: Values

    def sole_parameter(self, parameter: str | None) -> str | None:
        """The one parameter whose value is the quantity wanted; None if E[y] needs several.

        That is ``parameter`` if one was asked for, and otherwise mu if mu equals E[y].
        """
        return parameter or (MU if self.family.mu_is_mean else None)

    def predictor(self, values: Values, name: str) -> np.ndarray:
        """The linear predictor of the parameter ``name``: its value on the scale of its link."""
        if name == MU:
            return values[ETA]
        if (link := self.link_of[name]) == "logit":
            return links.log_odds(values, name)
        return links.forward(link, values[name])

    def with_predictor(self, values: Values, name: str, predictor: Any) -> Values:
        """``values``, with a parameter set from a new value of its linear predictor."""
        if name == MU:
            return {**values, ETA: predictor}
        return {**values, **links.parameter(name, self.link_of[name], predictor)}

    def shifted(self, values: Values, shifts: ByPredictor) -> Values:
        """``values``, with the ``shifts`` added to the linear predictors that they name."""
        for name, shift in shifts.items():
            values = self.with_predictor(values, name, self.predictor(values, name) + shift)
        return values

    def _probe(self, raised: str | None = None) -> np.ndarray:
        """E[y] at a few values of eta, with the predictor of any ``raised`` parameter 1 higher."""
        values: Values = {name: np.median(draws)[None] for name, draws in self.scalars.items()}
        for name in self.link_of:
            predictor = _PROBES if name == MU else np.full(3, 0.5 + (name == raised))
            values = self.with_predictor(values, name, predictor[:, None])
        return np.ravel(self.family.expectation(values))

    @cached_property
    def is_proportional(self) -> bool:
        """Whether E[y] is proportional to exp(eta)."""
        if not self.family.multiplicative or self.family.truncated:
            return False
        with np.errstate(all="ignore"):
            return np.allclose(np.diff(np.log(self._probe()) - _PROBES), 0)

    @cached_property
    def auxiliary(self) -> list[str]:
        """The parameters besides mu that have a formula, and that E[y] depends on."""
        return [
            name
            for name in self.link_of
            if name != MU
            and (self.family.truncated or not np.allclose(self._probe(name), self._probe()))
        ]

    def central_difference(
        self, function: Callable[[Values], np.ndarray], values: Values, name: str
    ) -> np.ndarray:
        """The numerical derivative of ``function(values)`` in the linear predictor of ``name``."""
        step: Any = _STEP
        if self.family.truncated and self.family.additive and name == MU:
            step = 1e-3 * values["sigma"]  # A truncated mean curves on that scale.
        elif self.link_of[name] == "identity":  # Then eta may be in any units.
            eta = self.predictor(values, name)
            size = 1e-3 * eta.std(axis=1) + 1e-8 * np.abs(eta).max(axis=1)
            step = np.where(size > 0, size, _STEP)[:, None]
        above, below = (function(self.shifted(values, {name: s})) for s in (step, -step))
        return (above - below) / (2 * step)

    def over_effects(self, values: Values, sds: ByPredictor, parameter: str | None) -> np.ndarray:
        """E[y], or a ``parameter``, averaged over normal group effects, as rows by draws.

        ``sds`` holds the sd that the effects add to each parameter's linear predictor.
        """
        if not (name := self.sole_parameter(parameter)):
            return self._by_quadrature(*self._in_closed_form(values, sds))
        predictor = self.predictor(values, name)
        sd = self._capped(sds).get(name, 0 * predictor[:1])
        return inverse_link_mean(self.link_of[name], predictor, sd)

    def _capped(self, sds: ByPredictor) -> dict[str, np.ndarray]:
        """The group effects' ``sds``, capped at 20 under a log link so that exp cannot overflow."""
        return {
            name: np.minimum(sd, _LARGEST_SD) if self.link_of[name] == "log" else sd
            for name, sd in sds.items()
        }

    def _in_closed_form(self, values: Values, sds: ByPredictor) -> tuple[Values, ByPredictor]:
        """Integrate out the normal group effects that have a closed form for E[y].

        Returns the adjusted parameter values, and the sds of the effects left for quadrature.
        """
        rest = {name: sd for name, sd in self._capped(sds).items() if name in (MU, *self.auxiliary)}
        if self.is_proportional and MU in rest:
            values = self.shifted(values, {MU: rest.pop(MU) ** 2 / 2})
        if (name := ZERO.name) in rest and not (
            self.family.truncated or self.family.free_parameters
        ):
            # The mean is linear in the share of zeros.
            share = inverse_link_mean("logit", self.predictor(values, name), rest.pop(name))
            values = self.with_predictor(values, name, special.logit(share))
        return values, rest

    def _by_quadrature(self, values: Values, sds: ByPredictor) -> np.ndarray:
        """E[y] averaged over normal group effects with these sds, by nested Gauss-Hermite rules."""
        family = self.family
        if not sds:
            return family.expectation(values)
        name, *others = sds
        draws = sds[name].shape[-1]

        def integral(at: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> Any:
            """The quadrature sum over one effect for the draws ``at``, with the rest nested."""
            own = {k: v[..., at] if np.shape(v)[-1:] == (draws,) else v for k, v in values.items()}
            sd = sds[name][:, at]
            rest = {other: sds[other][:, at] for other in others}
            return sum(
                weight * self._by_quadrature(self.shifted(own, {name: sd * node}), rest)
                for node, weight in zip(nodes, weights, strict=True)
            )

        # Where eta is in the units of y, the mean curves on the scale of the noise.
        unit = values.get("sigma", 1.0) if name == MU and family.additive else 1.0
        growing = name == MU and family.multiplicative
        return by_smallest_rule(1.5 * sds[name] / unit, integral, growing)

    def diverging(self, values: Values, sds: ByPredictor) -> str | None:
        """The parameter, if any, whose group effects make the population mean of y infinite.

        A lognormal's mean is exp(eta + sigma^2 / 2), which outgrows the normal density of an effect
        on log(sigma). That counts if the rarest groups decide the mean in over 5% of the draws.
        """
        values, rest = self._in_closed_form(values, sds)
        for name in (name for name in rest if name != MU):
            with np.errstate(all="ignore"):
                moved = (self.shifted(values, {name: e * rest[name]}) for e in (0, -FAR, FAR))
                centre, *ends = (np.abs(self.family.expectation(v)).sum(axis=0) for v in moved)
            if (np.maximum(*ends) * np.exp(-(FAR**2) / 2) > 0.01 * centre).mean() > 0.05:
                return name
        return None


def log_density_over_effect(
    family: BaseFamily, y: np.ndarray, values: Values, sd: np.ndarray
) -> np.ndarray | None:
    """The log density of y if Normal(0, sd) is added to eta; None where it has no closed form."""
    if not family.normal:
        return None
    return family.logpdf(y, {**values, "sigma": np.sqrt(values["sigma"] ** 2 + sd**2)})
