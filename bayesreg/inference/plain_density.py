"""The general path: the log posterior and its gradient, compiled from ``to_pymc()`` as it stands.

``u`` is PyMC's own unconstrained values of the free variables, end to end.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import clone_replace, vectorize_graph

from bayesreg.model import plain
from bayesreg.model.density import Density, Values
from bayesreg.model.priors.block import PriorBlock
from bayesreg.model.priors.distributions import interpreted
from bayesreg.model.spec import Spec


def _free_variables(spec: Spec, model: pm.Model) -> list[Any]:
    """The model's free variables, block by block, and within a block as theta has them."""
    with np.errstate(all="ignore"):
        theta = np.full((1, len(spec.layout.labels)), 0.1)
        each = [block.plain_draws(theta) for block in spec.blocks]
    return [model[v.name] for own in each for v in sorted(own, key=lambda v: v.dim is not None)]


def _total(terms: list[Any]) -> Any:
    """The sum of every entry of some log densities, as a float64."""
    return sum((term.sum() for term in terms), pt.constant(0.0, dtype="float64"))


class CompiledModel:
    """A plain PyMC model's functions of ``u``."""

    def __init__(self, spec: Spec) -> None:
        """Build the PyMC model, and compile its log density and its map to unconstrained ``u``."""
        with pytensor.config.change_flags(floatX="float64"):
            model = plain.build(spec)
            free = _free_variables(spec, model)
            start = self._shapes(model)
            self.shapes = [start[model.rvs_to_values[rv].name] for rv in free]
            self.sizes = [int(np.prod(shape)) for shape in self.shapes]
            self.transformed = [model.rvs_to_transforms[rv] is not None for rv in free]
            self.evaluate = self._compile(spec, model, free)
            self.names, self.unconstrain = [rv.name for rv in free], self._inverse(model, free)
        # A PyTensor function keeps its inputs in storage of its own.
        self.lock = threading.Lock()

    @staticmethod
    def _shapes(model: pm.Model) -> dict[str, tuple[int, ...]]:
        """The shape of each unconstrained variable, found without compiling."""
        from pymc.initial_point import make_initial_point_expression

        values = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=model.rvs_to_initial_values,
            return_transformed=True,
        )
        shapes = pytensor.function([], [value.shape for value in values], mode=interpreted())()
        return {v.name: tuple(shape) for v, shape in zip(model.value_vars, shapes, strict=True)}

    def _compile(self, spec: Spec, model: pm.Model, free: list[Any]) -> Any:
        """Compile a function of ``u`` for the log prior, likelihood, Jacobian and gradients.

        It also returns theta. Its argument ``factors`` weights the prior's parts, and ``tilt`` is a
        fixed gradient in theta to add. The likelihood's gradient is kept apart, so that it can be
        left out where it is not finite.
        """
        u = pt.dvector("u")
        factors = pt.dvector("factors")
        tilt = pt.dvector("tilt")
        reported = model.replace_rvs_by_values([model[v.name] for v in spec.layout.variables])
        theta = pt.concatenate([pt.flatten(pt.atleast_1d(value)) for value in reported])
        prior, with_jacobian, likelihood = (
            _total(model.logp(variables, jacobian=jacobian, sum=False))
            for variables, jacobian in (
                (free, False),
                (free, True),
                (model.observed_RVs + model.potentials, False),
            )
        )
        for_map = sum(block.map_adjustment(theta[block.indices]) for block in spec.blocks)
        ends = np.cumsum([0, *self.sizes]).tolist()
        parts = {
            model.rvs_to_values[rv]: u[start:end].reshape(shape)
            for rv, start, end, shape in zip(free, ends, ends[1:], self.shapes, strict=False)
        }
        outputs = [prior, with_jacobian, pt.as_tensor(for_map), likelihood, theta]
        outputs = clone_replace(outputs, parts, rebuild_strict=False)
        prior, with_jacobian, for_map, likelihood, theta = pm.pytensorf.rewrite_pregrad(outputs)
        jacobian = with_jacobian - prior
        weighted = factors[0] * prior + factors[1] * jacobian + factors[2] * for_map
        gradients = [
            pt.grad(each, u, disconnected_inputs="ignore")
            for each in (weighted + (tilt * theta).sum(), likelihood)
        ]
        head = pt.stack([weighted, likelihood, prior, jacobian])
        joined = pt.concatenate([head, *gradients, theta])
        return pm.compile([u, factors, tilt], joined, trust_input=True)

    @staticmethod
    def _inverse(model: pm.Model, free: list[Any]) -> Any:
        """A function from draws of the free variables to draws of their unconstrained values."""
        inputs = {rv: rv.type() for rv in free}
        forward = [
            transform.forward(rv, *rv.owner.inputs)
            if (transform := model.rvs_to_transforms[rv])
            else rv
            for rv in free
        ]
        # A bound may depend on another variable, so all are replaced together.
        forward = clone_replace([pt.flatten(pt.atleast_1d(value)) for value in forward], inputs)
        draws = {x: pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in inputs.values()}
        joined = pt.concatenate(vectorize_graph(forward, draws), axis=1)
        return pytensor.function(list(draws.values()), joined, mode=interpreted())


_COMPILED: WeakKeyDictionary[Spec, CompiledModel] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class PlainDensity(Density):
    """The plain model's `Density`. With a ``tilt``, that gradient stands for the likelihood."""

    blocks: tuple[PriorBlock, ...]
    model: CompiledModel
    factors: tuple[float, float] = (1.0, 1.0)
    tilt: np.ndarray | None = None
    of_map: bool = False

    @classmethod
    def of(cls, spec: Spec) -> PlainDensity:
        """The posterior of ``spec``, which is compiled once."""
        if spec not in _COMPILED:
            _COMPILED[spec] = CompiledModel(spec)
        return cls(spec.blocks, _COMPILED[spec])

    def __call__(self, points: np.ndarray) -> Values:
        """The log posterior, its parts, its gradient and theta, at each unconstrained point."""
        points = np.ascontiguousarray(np.atleast_2d(points), dtype=float)
        size = points.shape[1]
        tilt = np.zeros(sum(len(block.indices) for block in self.blocks))
        if self.tilt is not None:
            tilt[: len(self.tilt)] = self.tilt
        factors = np.array([*self.factors, self.of_map * self.factors[0]], dtype=float)
        with self.model.lock:
            table = np.array([self.model.evaluate(u, factors, tilt) for u in points])
        (logp, likelihood, prior, jacobian) = table[:, :4].T
        gradient = table[:, 4 : 4 + size]
        if self.tilt is None:
            logp = logp + likelihood
            gradient = gradient + table[:, 4 + size : 4 + 2 * size]
        else:
            likelihood = np.zeros(len(points))
        return Values(logp, likelihood, prior, jacobian, gradient, table[:, 4 + 2 * size :])

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map each row of parameters ``theta`` to PyMC's unconstrained coordinates."""
        theta = np.atleast_2d(theta)
        free = {v.name: v.values for block in self.blocks for v in block.plain_draws(theta)}
        with self.model.lock:
            return self.model.unconstrain(*(free[name] for name in self.model.names))

    def linearised(self, gradient: Any = (), factors: tuple[float, float] | None = None) -> Self:
        """A copy in which a fixed ``gradient`` in theta stands in for the likelihood.

        By default it is the prior alone. ``factors`` multiply the log prior and the log Jacobian.
        """
        return replace(self, tilt=np.array(gradient, dtype=float), factors=factors or self.factors)

    def for_map(self) -> Self:
        """The log prior alone, without a Jacobian, as the MAP estimate uses it."""
        return replace(self.linearised(factors=(1, 0)), of_map=True)

    def bounded(self, u: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
        """A mask of the coordinates ``u`` that PyMC has transformed, as by a log or a logit."""
        return np.repeat(self.model.transformed, self.model.sizes)
