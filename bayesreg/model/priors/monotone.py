"""The prior of a monotone effect: its whole change, and each step's share of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError
from bayesreg.model.priors.block import FreeDraws, PriorBlock, Ridge, Tuned
from bayesreg.model.priors.layout import Variable
from bayesreg.model.priors.prior import Prior
from bayesreg.model.priors.resolver import Resolver
from bayesreg.model.priors.shrinkage import Simplex


@dataclass(frozen=True, eq=False, kw_only=True)
class MonotonePrior(PriorBlock):
    """A monotone effect's steps: the whole change times each share, which are its ``needs``.

    It adds no density and has no ``u`` of its own. ``label`` names the whole change, and ``unit``
    is a change that moves the linear predictor by about its scale.
    """

    dim: str
    unit: float
    parameter: str
    label: str
    # The shares have no mode where the change is zero, so the model is fitted as a hierarchy is.
    hierarchical = True
    target_accept = 0.9

    @property
    def size(self) -> int:
        """Zero sampler coordinates, since the steps are computed from other parameters."""
        return 0

    def describe(self) -> list[tuple[str, str]]:
        """No printed lines, since the total change and its shares print their own priors."""
        return []

    def plain(self, needed: Any) -> Any:
        """Add the steps to the PyMC model as a deterministic: total change times each share."""
        import pymc as pm

        return pm.Deterministic(self.name, needed[0] * needed[1:], dims=self.dim)

    def plain_draws(self, theta: np.ndarray) -> list[FreeDraws]:
        """No draws, since the steps are deterministic and add no free PyMC variable."""
        return []

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """Zeros, since the steps follow from the total change and shares, which have priors."""
        return np.zeros((len(theta), len(self.indices)))

    def effect_sizes(self) -> list[tuple[str, int, float]]:
        """The name, index and default prior sd of the effect's total change."""
        return [(self.label, self.needs[0], 2.5 * self.unit)]

    def as_ridge(self, x: np.ndarray, draws: np.ndarray, priors: bool) -> Ridge:
        """Express the monotone effect as a ridge regression on its step columns ``x``.

        Each step's prior sd is its root mean square over the ``draws``. Without ``priors``, there
        is one unpenalised column: the effect's posterior mean shape.
        """
        if priors:
            steps = draws[:, self.indices]
            return Ridge(x, steps.mean(axis=0), np.sqrt((steps**2).mean(axis=0)))
        shape = x @ draws[:, self.needs[1:]].mean(axis=0)
        return Ridge(shape[:, None], np.zeros(1), np.full(1, np.inf))

    def restarts(self, theta: np.ndarray) -> list[tuple[np.ndarray, list[int]]]:
        """Two starts for a mode search, with the effect falling and rising in equal steps.

        A U-shaped truth is half of each, and so may have a mode at both.
        """
        whole, *shares = self.needs.tolist()
        starts = np.array([theta, theta])
        starts[:, whole] = np.array([-1, 1]) * max(abs(theta[whole]), 0.3 * self.unit)
        starts[:, shares] = 1 / len(shares)
        return [(start, [whole]) for start in starts]

    def data(self) -> dict[str, np.ndarray]:
        """No data: the steps need no constants."""
        return {}

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """The steps, total change times shares, which add no density."""
        return Tuned(needed[0] * needed[1:], 0.0, 0.0)

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """An array without columns, since the steps have no sampler coordinates of their own."""
        return theta[:, :0]

    def start(self, theta: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Starting values of the steps: theta's total change times its shares."""
        return theta[self.needs[0]] * theta[self.needs[1:]]


def add(resolver: Resolver, variables: list[Variable], key: str, sd: float, parameter: str) -> None:
    """Add the priors of a monotone effect's whole change, shares and steps to ``resolver``.

    By default the change is as free as a slope, and every division of it is equally likely. ``key``
    is that of the shares' prior, and ``sd`` that of a score that rises evenly from 0 to 1.
    """
    (whole, shares, steps) = variables
    unit = resolver.scales.part(parameter).spread / sd
    resolver.add_scalar(whole, Prior("Normal", mu=0, sigma=2.5 * unit), False)
    prior = resolver.prior_of(key, Prior("Dirichlet", a=1))
    a = prior.arguments.get("a")
    plain = prior.name == "Dirichlet" and len(prior.arguments) == 1 and isinstance(a, np.ndarray)
    if not plain or a.ndim or not a > 0:  # type: ignore[union-attr, operator]
        raise BayesRegError(
            f"The prior of {key} must be Dirichlet with one number above zero, as in "
            f"br.Prior('Dirichlet', a=2); got {prior!r}."
        )
    assert shares.dim is not None
    resolver.blocks.append(Simplex(**shares.block_fields, concentration=float(a), dim=shares.dim))  # type: ignore[arg-type]
    resolver.guesses |= dict.fromkeys(shares.indices.tolist(), 1 / len(shares.labels))
    needs = np.append(whole.indices, shares.indices)
    resolver.blocks.append(
        MonotonePrior(
            **steps.block_fields,
            needs=needs,
            dim=shares.dim[0],
            unit=unit,
            parameter=parameter,
            label=whole.labels[0],
        )
    )
