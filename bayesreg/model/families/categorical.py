"""Unordered categories, each but the first with a predictor of its own."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bayesreg.data.rows import MU
from bayesreg.model.families import autodiff
from bayesreg.model.families.autodiff import Paths
from bayesreg.model.families.base import ETA, Events, Parameter, Values
from bayesreg.model.families.core import PyMCForm
from bayesreg.model.families.derivatives import Links
from bayesreg.model.families.of_levels import OfLevels


def _log_sum_exp(etas: list[Any]) -> Any:
    """log(sum(exp(eta))) over a list of predictors, without overflow; it can be traced."""
    top = autodiff.stop_gradient(reduce(np.maximum, etas))
    return top + np.log(sum(np.exp(eta - top) for eta in etas))


@dataclass(frozen=True)
class Categorical(OfLevels):
    """P(y = k) is proportional to exp(eta_k), which is 1 for the first level.

    The second level's predictor is the first formula's, and the others are auxiliary parameters.
    """

    name = "categorical"
    links = ("logit",)
    equation = "Categorical(softmax(eta))"
    shifts = 0

    @property
    def by_level(self) -> dict[str, str]:
        """Map the name of each linear predictor to its level; the reference level has none."""
        return {f"{MU}[{k}]" if k > 1 else MU: x for k, x in enumerate(self.levels) if k}

    @cached_property
    def auxiliary(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        """The linear predictors of the third and later levels, as auxiliary parameters."""
        return tuple(
            Parameter(name, float, 0.0, "identity") for name in self.by_level if name != MU
        )

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """The names of those predictors."""
        return tuple(self.free)

    def default_priors(self, spread: float, centre: float) -> dict[str, Any]:
        """No priors: every parameter has a formula, so there is no scalar to give one."""
        return {}

    def etas(self, values: Values) -> list[Any]:
        """Each level's linear predictor, starting with the first level's zero."""
        return [0.0, values[ETA], *(values[name] for name in self.parameters)]

    def distribution(self, values: Values) -> PyMCForm:
        """``pm.Categorical`` and its keyword argument, the levels' logits on the last axis."""
        import pymc as pm
        import pytensor.tensor as pt

        etas = pt.stack([pt.zeros_like(values[ETA]), *self.etas(values)[1:]], axis=-1)
        return pm.Categorical, {"logit_p": etas}

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """The log softmax probability of the observed level, whose position is y."""
        etas = self.etas(values)
        return sum(
            np.where(y == k, 1.0, 0.0) * eta for k, eta in enumerate(etas) if k
        ) - _log_sum_exp(etas)

    def linked_partials(
        self, y: Any, values: Values, wanted: Paths, scales: Links = ()
    ) -> list[Any]:
        """The ``wanted`` derivatives of `logpdf`, in closed form up to the second order.

        The first in eta_k is [y = k] - p_k, and the second in eta_k and eta_j is p_k (p_j - [j =
        k]). Tracing them would take time that is cubic in the number of levels.
        """
        if any(len(path) not in (1, 2) for path in wanted):
            return super().linked_partials(y, values, wanted, scales)
        p = self.probabilities(values)
        position = {name: k for k, name in enumerate((ETA, *self.parameters), 1)}

        def derivative(k: int, j: int | None = None) -> np.ndarray:
            """The derivative in the predictor of level k, and then in that of any level j."""
            if j is None:
                return (y == k) - p[k]
            return p[k] * (p[j] - 1 if j == k else p[j])

        return [derivative(*(position[name] for name in path)) for path in wanted]

    def information(self, values: Values) -> np.ndarray:
        """Each row's Fisher information about the first linear predictor, p_1 (1 - p_1)."""
        p = self.probabilities(values)
        return p[1] * (p[0] + p[2:].sum(axis=0))

    def probabilities(self, values: Values) -> np.ndarray:
        """Each level's softmax probability, as (levels, rows, draws)."""
        p = np.array(np.broadcast_arrays(*self.etas(values)))
        p -= p.max(axis=0)  # In place, which is several times as quick as SciPy's softmax.
        return np.divide(np.exp(p, out=p), p.sum(axis=0), out=p)

    def cdf(self, y: Any, values: Values) -> np.ndarray:
        """P(Y <= y): the total probability of the levels up to position y."""
        return self._expected(lambda k: k <= y, values)

    def sf(self, y: Any, values: Values) -> np.ndarray:
        """P(Y > y): the total probability of the levels after position y."""
        return self._expected(lambda k: k > y, values)

    def probability_slopes(self, values: Values) -> list[np.ndarray]:
        """The softmax's derivatives: a (levels, rows, draws) array for each linear predictor."""
        p = self.probabilities(values)
        slopes = [p * -own for own in p[1:]]
        for k, slope in enumerate(slopes, 1):
            slope[k] += p[k]
        return slopes

    def probability_slope_along(self, values: Values, steps: list[Any]) -> np.ndarray:
        """p_k (d_k - sum_j p_j d_j) for steps d, which takes time that is linear in the levels."""
        p = self.probabilities(values)
        average = sum(own * step for own, step in zip(p[1:], steps, strict=True))
        for k, step in enumerate([0.0, *steps]):
            p[k] *= step - average
        return p

    def events_of(self, values: Values) -> Events:
        """For each linear predictor: its level's position, and its log odds against the rest."""
        etas = np.array(np.broadcast_arrays(*self.etas(values)))
        before = np.logaddexp.accumulate(etas)
        after = [*np.logaddexp.accumulate(etas[::-1])[::-1], -np.inf]
        return {
            name: (float(k), etas[k] - np.logaddexp(before[k - 1], after[k + 1]))
            for k, name in enumerate(self.by_level, 1)
        }
