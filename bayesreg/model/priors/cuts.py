"""The cutpoints of an ordinal model: independent under one distribution, given that they rise."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayesreg.base.errors import BayesRegError
from bayesreg.model.priors import distributions
from bayesreg.model.priors.block import Tuned
from bayesreg.model.priors.layout import Variable
from bayesreg.model.priors.prior import Value
from bayesreg.model.priors.resolver import Resolver
from bayesreg.model.priors.scalar import Scalar

_NODES = 4000


@dataclass(frozen=True, eq=False, kw_only=True)
class Cuts(Scalar):
    """Its ``u`` is the first cutpoint at the predictors' ``means``, and then the logs of the gaps.

    With ``at_means`` the prior applies there too, which is the default.
    """

    means: np.ndarray
    at_means: bool

    @property
    def coupled(self) -> np.ndarray:
        return self.slots

    @property
    def _alike(self) -> bool:
        return not any(np.ptp(values) for values in self.arguments.values())

    @cached_property
    def _rising(self) -> tuple[np.ndarray, np.ndarray]:
        """A grid; and at each node the chance that the first k rise and end below it, by k."""
        import pymc as pm

        variable = getattr(pm, self.dist).dist(**self.arguments)
        mode = distributions.interpreted()
        draws = pm.draw(variable, draws=-(-_NODES // self.size), random_seed=0, mode=mode)
        grid = np.sort(draws, axis=None)
        below = np.exp(pm.logcdf(variable, grid[:, None]).eval(mode=mode))
        chances = [np.ones(len(grid) + 2)]
        for masses in np.diff(below, axis=0, prepend=0, append=1).T:
            chances.append(
                np.append(0, np.cumsum(masses * (chances[-1][1:] + chances[-1][:-1]) / 2))
            )
        if not chances[-1][-1] > 1e-100:
            raise BayesRegError("The priors of 'cut' leave no room for a rising order; sort them.")
        return np.concatenate([grid[:1], grid, grid[-1:]]), np.array(chances[1:])

    @property
    def _constant(self) -> float:
        """Minus the log of the chance that independent cutpoints rise."""
        if not self.proper:
            return 0.0
        return special.gammaln(self.size + 1) if self._alike else -np.log(self._rising[1][-1, -1])

    def describe(self) -> list[tuple[str, str]]:
        where = " at the predictors' means" if self.at_means and len(self.means) else ""
        return [(label, f"{text}{where}, in rising order") for label, text in super().describe()]

    def _draw(self, shift: Any, size: Any) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        if self._alike:
            return shift + pt.sort(getattr(pm, self.dist).dist(**self.arguments, size=size))
        (grid, chances), u, cuts = self._rising, pm.Uniform.dist(size=size), [np.inf]
        for k in reversed(range(self.size)):
            room = pt.interp(pt.minimum(cuts[0], grid[-1]), grid, chances[k])
            cuts.insert(0, pt.interp(u[..., k] * room, chances[k], grid))
        return shift + pt.stack(cuts[:-1], axis=-1)

    def plain(self, needed: Any) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        def logp(cuts: Any, shift: Any) -> Any:
            density = pm.logp(getattr(pm, self.dist).dist(**self.arguments), cuts - shift)
            rising = pt.all(cuts[1:] > cuts[:-1])
            return pt.switch(rising, density + self._constant / self.size, -np.inf)

        assert self.dim is not None
        pm.modelcontext(None).add_coord(*self.dim)
        shift = (self.means * needed).sum() if self.at_means and len(self.means) else 0.0
        start = np.sort(self.arguments.get("mu", np.zeros(self.size)))
        start = start + np.arange(self.size) - (self.size - 1) / 2
        return pm.CustomDist(
            self.name,
            shift,
            logp=logp,
            **({"dist": self._draw} if self.proper else {}),
            support_point=lambda rv, size, shift: shift + start,
            default_transform=pm.distributions.transforms.ordered,
            class_name=f"Rising{self.dist}",
            dims=self.dim[0],
        )

    def _centred(self, theta: np.ndarray) -> np.ndarray:
        return theta[:, self.slots] - (theta[:, self.needs] @ self.means)[:, None]

    def _subject(self, theta: np.ndarray) -> np.ndarray:
        return self._centred(theta) if self.at_means else theta[:, self.slots]

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        rising = (np.diff(theta[:, self.slots]) > 0).all(axis=1, keepdims=True)
        return np.where(rising, super().log_prior(theta) + self._constant / self.size, -np.inf)

    def data(self) -> dict[str, np.ndarray]:
        constants = np.array([1.0 - self.at_means, self._constant])
        return super().data() | {"means": self.means, "constants": constants}

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        import pytensor.tensor as pt

        centred = pt.cumsum(pt.concatenate([u[:1], pt.exp(u[1:])]))
        shift = (data["means"] * needed).sum()
        value = centred + data["constants"][0] * shift
        logp = distributions.symbolic_logp(self.dist, self._symbolic(data, needed), value)
        return Tuned(centred + shift, logp.sum() + data["constants"][1], u[1:].sum())

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            gaps = np.log(np.diff(theta[:, self.slots]))
        return np.hstack([self._centred(theta)[:, :1], gaps])

    def start(self, theta: np.ndarray, step: np.ndarray) -> np.ndarray:
        return theta[self.slots]

    def root(self, width: int) -> Any:
        root = super().root(width)
        if root is not None and self.at_means:
            root.matrix[:, self.needs] = -np.outer(
                root.matrix[:, self.slots].sum(axis=1), self.means
            )
        return root

    def kinks(self) -> None:
        return None


def add(resolver: Resolver, v: Variable, default: Value) -> None:
    """Add the user's prior under the key ``"cut"``, or else ``default``."""
    chosen, prior = v.name in resolver.chosen, resolver.prior_of(v.name, default)
    learned = any(isinstance(value, Value) for value in prior.arguments.values())
    if learned or distributions.SUPPORTS.get(prior.name) != (None, None):
        raise BayesRegError(
            f"The prior of 'cut' must cover the whole line and have fixed arguments, as "
            f"Normal(mu=0, sigma=5) and Flat do; got {prior!r}."
        )
    resolver.defaults |= set() if chosen else set(v.slots.tolist())
    means, count = np.array(resolver.scales.means), len(v.labels)
    fields = resolver.fields(prior, v.name, list(range(count)), count)
    block = Cuts(
        name=v.name,
        slots=v.slots,
        labels=v.labels,
        dim=v.dim,
        means=means,
        at_means=not chosen,
        **fields,
    )
    resolver.blocks.append(replace(block, needs=np.arange(len(means))))
