"""Means, tail probabilities and draws of any univariate PyMC distribution, in NumPy.

PyMC has no mean for a censored, truncated or hurdle variable, and its draws of a truncated one fail
far out in a tail. So a variable is taken apart here into the plain ones that it wraps. The methods
of `Distribution` take ``cases``: a matrix with a row for each input of the variable's graph, and a
column for each set of their values.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from bayesreg.model.families import integrals
from bayesreg.model.families.integrals import MassAndMean
from bayesreg.model.families.links import ETA, Values
from bayesreg.model.families.translation import SHAPES

# Cases in one pass of a quadrature, whose nodes then stay in cache.
_CASES = 2048
_REJECTIONS = 8
# A PyTensor function keeps its inputs inside itself, so chains must take turns.
_LOCK = threading.RLock()
# PyMC gives these a mean even where their tails are too heavy for one.
_HAS_MEAN: dict[str, Callable[..., Any]] = {
    "t": lambda nu, *_: nu > 1,
    "skewstudentt": lambda a, b, *_: (a > 0.5) & (b > 0.5),
}
# `Distribution.mass_and_mean` as a function of the bounds and the parameters, by PyTensor's name of
# the distribution. The registry of families fills it, as they depend on this module.
CLOSED_FORMS: dict[str, Callable[..., MassAndMean]] = {}
# Two values so far out that a tail which falls as a power of y has reached that power.
_FAR = (1e30, 1e60)


def _checked_conditions(value: Any) -> list[Any]:
    """The arrays that one of PyMC's checks of a parameter requires to be true in every entry."""
    from pytensor.tensor.basic import MakeVector, ScalarFromTensor, as_tensor_variable
    from pytensor.tensor.math import All

    node = value.owner
    if node and isinstance(node.op, All | MakeVector | ScalarFromTensor):
        return [condition for part in node.inputs for condition in _checked_conditions(part)]
    return [as_tensor_variable(value)]


def guarded(outputs: Any) -> Any:
    """PyMC's log densities, rewritten to be -inf where PyMC would raise for a parameter's value."""
    import pytensor.tensor as pt
    from pymc.logprob.utils import CheckParameterValue
    from pytensor.graph.rewriting.basic import in2out, node_rewriter
    from pytensor.graph.rewriting.utils import rewrite_graph

    @node_rewriter([CheckParameterValue])
    def to_minus_infinity(_: Any, node: Any) -> list[Any]:
        """Replace one check of parameters by a switch to -inf in just the cases that fail it."""
        # PyMC's own rewrite would let one invalid case spoil all those evaluated with it.
        value, *checks = node.inputs
        for part in (part for check in checks for part in _checked_conditions(check)):
            # A mixture's fixed weights are a vector too, but not one of cases.
            per_case = part.type.shape[:1] in ((None,), value.type.shape)
            each = int(value.type.broadcastable == (False,) and per_case)
            value = pt.switch(part.all(axis=tuple(range(each, part.ndim))), value, -np.inf)
        return [value.astype(node.outputs[0].dtype)]

    return rewrite_graph(
        outputs, include=SHAPES, custom_rewrite=in2out(to_minus_infinity), clone=True
    )


def interpret(inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """A function that evaluates a PyTensor graph through NumPy, with no compilation."""
    import pytensor
    from pytensor.compile.builders import OpFromGraph
    from pytensor.compile.rewriting import inline_ofg_node
    from pytensor.graph.rewriting.basic import in2out, node_rewriter
    from pytensor.graph.rewriting.utils import rewrite_graph

    # An op that holds a graph of its own would call the C compiler, whatever the mode.
    inline = in2out(node_rewriter([OpFromGraph])(lambda _, node: inline_ofg_node(node)))
    outputs = rewrite_graph(list(outputs), include=(), custom_rewrite=inline, clone=True)
    mode = pytensor.compile.mode.Mode("py", "minimum_compile")
    return pytensor.function(list(inputs), list(outputs), mode=mode, on_unused_input="ignore")


class Distribution:
    """The mean, tails and draws of a PyMC variable ``rv`` that depends on the vectors ``inputs``.

    It uses PyMC's formulas where there are some, and integrates or sums the density where not.
    """

    def __init__(self, rv: Any, inputs: Sequence[Any]) -> None:
        """Hold the PyMC variable ``rv`` and its ``inputs``; formulas are built when first used."""
        self.rv = rv
        self.inputs = inputs
        self.op = rv.owner.op
        self.name = self.op.name
        self.discrete: bool = np.dtype(rv.dtype).kind in "biu"
        self._formulas: dict[str, Any] = {}

    def _evaluator(self, outputs: Sequence[Any], *first: Any) -> Any:
        """Turn the PyTensor ``outputs`` into a NumPy function of (*first, *the variable's inputs).

        Each output is broadcast to have an entry for every set of parameter values.
        """
        import pytensor.tensor as pt

        outputs = guarded(
            [pt.as_tensor(value) + pt.zeros_like(self.inputs[0]) for value in outputs]
        )
        return interpret([*first, *self.inputs], outputs)

    @cached_property
    def _parameters(self) -> Any:
        """A function from the inputs to the parameters of PyMC's distribution."""
        return self._evaluator(self.op.dist_params(self.rv.owner))

    @cached_property
    def _mean_formula(self) -> Any:
        """A function from the inputs to the mean, by PyMC's formula; None if it has none."""
        import pytensor.tensor as pt
        from pymc.distributions.moments.means import mean
        from pymc.exceptions import UndefinedMomentException

        if self.name == "categorical":
            p = self.rv.owner.inputs[-1]
            return self._evaluator([(p * pt.arange(p.shape[-1])).sum(axis=-1)])
        try:
            return self._evaluator([mean(self.rv)])
        except UndefinedMomentException:
            return self._evaluator([np.nan])
        except NotImplementedError:
            return None

    def _formula(self, name: str) -> Any:
        """PyMC's "logp", "logcdf" or "logccdf" as a function of y and the inputs, or None."""
        import pymc as pm
        import pytensor.tensor as pt

        if name not in self._formulas:
            formula = getattr(pm, name)
            y = pt.dvector()
            try:
                self._formulas[name] = self._evaluator([formula(self.rv, y, warn_rvs=False)], y)
            except (NotImplementedError, TypeError):  # Some take one value at a time.
                self._formulas[name] = None
        return self._formulas[name]

    @cached_property
    def _sampler(self) -> Any:
        """How many random generators a draw needs, and a function of those and the inputs."""
        import pytensor.tensor as pt
        from pymc.distributions.shape_utils import change_dist_size
        from pytensor.graph import graph_inputs, graph_replace

        rv = change_dist_size(self.rv, self.inputs[0].shape)
        kind = pt.random.type.random_generator_type
        streams = {v: kind() for v in graph_inputs([rv]) if v.type == kind}
        rv = guarded(graph_replace(rv, streams) if streams else rv)
        return len(streams), interpret([*streams.values(), *self.inputs], [rv])

    @cached_property
    def _unconstrained(self) -> tuple[Any, Any]:
        """Two functions for integrating over t, PyMC's transform of y to the whole real line.

        The first gives the log density of t, and y, at given t. The second gives t at a typical
        value and at two given bounds.
        """
        import pymc as pm
        import pytensor.tensor as pt
        from pymc.distributions.distribution import support_point

        rv = self.rv
        nodes = pt.dmatrix()
        bounds = [pt.dvector(), pt.dvector()]
        y = nodes
        log_slope = 0.0
        marks = [support_point(rv), *bounds]
        model = pm.Model(model=None)
        change = model.rvs_to_transforms[model.register_rv(rv, "y")]
        if type(self.op).__name__ == "LogitNormal":  # PyMC gives it none.
            change = pm.distributions.transforms.logodds
        if self.name == "vonmises":  # PyMC's goes round the circle for ever.
            change = pm.distributions.transforms.Interval(-np.pi, np.pi)
        if change is not None:
            operands = rv.owner.inputs
            y = change.backward(nodes, *operands)
            log_slope = change.log_jac_det(nodes, *operands)
            ends = [change.backward(pt.as_tensor(t), *operands) for t in (-np.inf, np.inf)]
            marks = [change.forward(pt.clip(m, *ends), *operands) for m in marks]
        density = self._evaluator([pm.logp(rv, y, warn_rvs=False) + log_slope, y], nodes)
        return density, self._evaluator(marks, *bounds)

    def _integrate(self, cases: np.ndarray, low: np.ndarray, high: np.ndarray) -> MassAndMean:
        """P(low < Y <= high), and E[Y] given that, by quadrature or by summing."""
        density, marks = self._unconstrained
        ends = marks(low, high, *cases)
        if self.discrete:
            return integrals.by_summing(lambda y, at: density(y, *cases[:, at])[0], *ends)
        return integrals.by_quadrature(lambda nodes: density(nodes, *cases), *ends)

    def _is_heavy(self, cases: np.ndarray, side: int) -> np.ndarray:
        """Whether the left (-1) or right (+1) tail falls no faster than 1 / y^2, so has no mean."""
        if self.discrete:
            return np.zeros(cases.shape[1], dtype=bool)
        near, far = (
            self._formula("logp")(np.full(cases.shape[1], side * y), *cases)[0] for y in _FAR
        )
        return (far - near) / np.log(_FAR[1] / _FAR[0]) > -2 - 1e-9

    def has_mean(self, cases: np.ndarray) -> np.ndarray:
        """Whether the tails are light enough for a mean."""
        if self.name in _HAS_MEAN:
            return _HAS_MEAN[self.name](*self._parameters(*cases))
        # A mixture's formula averages the means of its parts, be they ones that do not exist.
        if self._mean_formula and not isinstance(self.op, _mixture_ops()):
            return ~np.isnan(self._mean_formula(*cases)[0])
        return ~(np.isnan(cases[0]) | self._is_heavy(cases, -1) | self._is_heavy(cases, 1))

    def has_mean_between(self, cases: np.ndarray, low: Any, high: Any) -> np.ndarray:
        """Whether E[Y | low < Y <= high] is finite, for each column of parameters in ``cases``."""
        exists = self.has_mean(cases)
        if exists.all() or not (np.isfinite(low) | np.isfinite(high)).any():
            return exists
        left = np.isfinite(low) | ~self._is_heavy(cases, -1)
        return exists | (left & (np.isfinite(high) | ~self._is_heavy(cases, 1)))

    def mean(self, cases: np.ndarray) -> np.ndarray:
        """E[Y], which is NaN where it does not exist."""
        if type(self) is Distribution and self._mean_formula:
            return np.where(self.has_mean(cases), self._mean_formula(*cases)[0], np.nan)
        return self.mass_and_mean(cases, *np.broadcast_arrays(-np.inf, np.inf, cases[0])[:2])[1]

    def mass_and_mean(self, cases: np.ndarray, low: np.ndarray, high: np.ndarray) -> MassAndMean:
        """P(low < Y <= high), and E[Y] given that, for each column of parameters in ``cases``."""
        known = None
        if formula := CLOSED_FORMS.get(self.name):
            known = formula(low, high, *self._parameters(*cases))
        mass, mean = known or np.full((2, len(low)), np.nan)
        left = np.flatnonzero(np.isnan(mean) & (low < high))
        for start in range(0, len(left), _CASES):
            at = left[start : start + _CASES]
            mass[at], mean[at] = self._integrate(cases[:, at], low[at], high[at])
        if not known:
            mean = np.where(self.has_mean_between(cases, low, high), mean, np.nan)
        return np.where(low < high, mass, 0.0), mean

    def tail(self, cases: np.ndarray, y: np.ndarray, upper: bool) -> np.ndarray:
        """P(Y > y) if ``upper``, otherwise P(Y <= y)."""
        y, far = np.floor(y) if self.discrete else y, np.full(len(y), np.inf)
        if formula := self._formula("logccdf" if upper else "logcdf"):
            return np.minimum(np.exp(formula(y, *cases)[0]), 1)
        # The smaller side is the one that a quadrature gets right.
        below = self.mass_and_mean(cases, -far, y)[0]
        above = self.mass_and_mean(cases, y, far)[0]
        wanted, other = (above, below) if upper else (below, above)
        return np.where(wanted < other, wanted, 1 - other)

    def atoms(self, cases: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A mask of the values of y that have a probability of their own, and not a density."""
        return np.full(len(y), self.discrete)

    def draw(self, cases: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One random value of Y for each column of parameter values in ``cases``."""
        count, function = self._sampler
        # PyTensor copies a generator instead of advancing it.
        streams = [np.random.default_rng(rng.integers(2**63)) for _ in range(count)]
        return np.asarray(function(*streams, *cases)[0], dtype=float)


def _pooled(parts: Sequence[MassAndMean]) -> MassAndMean:
    """The total mass and the overall mean of several parts, from the mass and mean of each."""
    mass = sum(mass for mass, _ in parts)
    total = sum(np.where(mass > 0, mass * mean, 0.0) for mass, mean in parts)
    return np.asarray(mass), np.divide(total, mass)


class _PointMass(Distribution):
    """A distribution with all its mass at one value."""

    def mass_and_mean(self, cases: np.ndarray, low: np.ndarray, high: np.ndarray) -> MassAndMean:
        """P(low < Y <= high), which is 1 or 0, and the mean, which is the point itself."""
        (value,) = self._mean_formula(*cases)
        return 1.0 * ((low < value) & (value <= high)), value

    def atoms(self, cases: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A mask of the values of y that equal the point which has all the mass."""
        return y == self._mean_formula(*cases)[0]

    def draw(self, cases: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The point itself, for each set of parameter values; nothing is random."""
        return self._mean_formula(*cases)[0]


class _Mixture(Distribution):
    """A weighted mixture of distributions, as zero-inflated and hurdle ones are too."""

    def __init__(self, rv: Any, inputs: Sequence[Any]) -> None:
        """Take the PyMC mixture ``rv`` apart into its weights and its component distributions."""
        super().__init__(rv, inputs)
        _, weights, *components = rv.owner.inputs
        self._components = [decompose(component, inputs) for component in components]
        self._weights = self._evaluator([weights[..., k] for k in range(len(components))])

    def has_mean_between(self, cases: np.ndarray, low: Any, high: Any) -> np.ndarray:
        """Whether every component has a finite mean between the bounds, for each parameter set."""
        return np.all(
            [each.has_mean_between(cases, low, high) for each in self._components], axis=0
        )

    def mean(self, cases: np.ndarray) -> np.ndarray:
        """E[Y]: the weighted average of the components' means."""
        pairs = zip(self._weights(*cases), self._components, strict=True)
        return _pooled([(weight, each.mean(cases)) for weight, each in pairs])[1]

    def mass_and_mean(self, cases: np.ndarray, low: np.ndarray, high: np.ndarray) -> MassAndMean:
        """P(low < Y <= high), and E[Y] given that, pooled over the weighted components."""
        parts = (each.mass_and_mean(cases, low, high) for each in self._components)
        pairs = zip(self._weights(*cases), parts, strict=True)
        return _pooled([(weight * mass, mean) for weight, (mass, mean) in pairs])

    def atoms(self, cases: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A mask of the values of y at which any component has a point mass."""
        return np.any([each.atoms(cases, y) for each in self._components], axis=0)

    def draw(self, cases: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One random value for each parameter set: pick a component by weight, and draw from it."""
        draws: np.ndarray = np.asarray(rng.random(cases.shape[1]))
        chosen = (draws >= np.cumsum(self._weights(*cases), axis=0)[:-1]).sum(axis=0)
        for k in np.unique(chosen):
            draws[chosen == k] = self._components[k].draw(cases[:, chosen == k], rng)
        return draws


class _Bounded(Distribution):
    """A ``base`` distribution, kept between two bounds."""

    def __init__(self, rv: Any, inputs: Sequence[Any], base: Any) -> None:
        """Take the censored or truncated ``rv`` apart into its ``base`` and its two bounds."""
        super().__init__(rv, inputs)
        self._base, self._bounds = decompose(base, inputs), self._evaluator(rv.owner.inputs[-2:])
        self.discrete = self._base.discrete

    def has_mean_between(self, cases: np.ndarray, low: Any, high: Any) -> np.ndarray:
        """Whether the base has a finite mean within both (low, high] and this variable's bounds."""
        lower, upper = self._bounds(*cases)
        return self._base.has_mean_between(cases, np.maximum(low, lower), np.minimum(high, upper))


class _Censored(_Bounded):
    """A distribution whose values beyond a bound are recorded as that bound."""

    def mass_and_mean(self, cases: np.ndarray, low: np.ndarray, high: np.ndarray) -> MassAndMean:
        """P(low < Y <= high), and E[Y] given that, counting the mass piled up at each bound."""
        lower, upper = self._bounds(*cases)
        parts = [self._base.mass_and_mean(cases, np.maximum(low, lower), np.minimum(high, upper))]
        for bound, above in ((lower, False), (upper, True)):
            if (inside := np.isfinite(bound) & (low < bound) & (bound <= high)).any():
                parts.append((np.where(inside, self._base.tail(cases, bound, above), 0), bound))
        return _pooled(parts)

    def atoms(self, cases: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A mask of the values of y that are point masses: the two bounds, and the base's own."""
        return (y == self._bounds(*cases)).any(axis=0) | self._base.atoms(cases, y)

    def draw(self, cases: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One random value of the base for each parameter set, clipped to the bounds."""
        return np.clip(self._base.draw(cases, rng), *self._bounds(*cases))


class _Truncated(_Bounded):
    """A distribution, given that its value lies between two bounds."""

    def mass_and_mean(self, cases: np.ndarray, low: np.ndarray, high: np.ndarray) -> MassAndMean:
        """P(low < Y <= high), and E[Y] given that, renormalised to the truncation bounds."""
        lower, upper = self._bounds(*cases)
        lower = np.ceil(lower) - 1 if self.discrete else lower
        whole, mean = self._base.mass_and_mean(cases, lower, upper)
        if ((low <= lower) & (upper <= high)).all():
            return np.ones_like(whole), mean
        mass, mean = self._base.mass_and_mean(
            cases, np.maximum(low, lower), np.minimum(high, upper)
        )
        return mass / whole, mean

    def atoms(self, cases: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A mask of the values of y that are point masses of the base; truncation adds none."""
        return self._base.atoms(cases, y)

    def draw(
        self, cases: np.ndarray, rng: np.random.Generator, tries: int = _REJECTIONS
    ) -> np.ndarray:
        """Draws by rejection, and by inverting the distribution function after so many tries."""
        from scipy.optimize import elementwise

        if self.name == "truncated_normal":
            return super().draw(cases, rng)
        lower, upper = self._bounds(*cases)
        if tries:
            y = self._base.draw(cases, rng).copy()
            if (outside := (y < lower) | (y > upper)).any():
                y[outside] = self.draw(cases[:, outside], rng, tries - 1)
            return y
        root = elementwise.find_root(
            lambda t, u, *own: np.fmin(self.tail(np.array(own), np.sinh(t), False), 1) - u,
            tuple(np.arcsinh(np.clip([lower - 1, upper + 1], -1e15, 1e15))),
            args=(rng.random(len(lower)), *cases),
            tolerances={"xatol": 1e-15},
        )
        y = np.sinh(np.where(root.success, root.x, root.bracket[1]))
        return np.clip(np.round(y) if self.discrete else y, lower, upper)


@cache
def _mixture_ops() -> tuple[type, type]:
    """The classes of the PyTensor ops behind PyMC's mixtures, and behind its hurdles."""
    import pymc as pm

    return pm.Mixture.rv_type, type(pm.HurdleGamma.dist(psi=0.5, alpha=1, beta=1).owner.op)


def decompose(rv: Any, inputs: Sequence[Any]) -> Distribution:
    """The `Distribution` of a PyMC variable, with its mixing, censoring or truncation unwrapped."""
    import pymc as pm

    op = rv.owner.op
    operands = rv.owner.inputs
    if isinstance(op, pm.Censored.rv_type):
        return _Censored(rv, inputs, operands[0])
    if isinstance(op, pm.Truncated.rv_type):
        return _Truncated(rv, inputs, op.base_rv_op.make_node(*operands[:-2]).default_output())
    if isinstance(op, pm.TruncatedNormal.rv_type):
        return _Truncated(rv, inputs, pm.Normal.dist(*operands[-4:-2]))
    if isinstance(op, pm.DiracDelta.rv_type):
        return _PointMass(rv, inputs)
    if isinstance(op, _mixture_ops()) and len(operands) > 3:
        return _Mixture(rv, inputs)
    return Distribution(rv, inputs)


@lru_cache(maxsize=64)
def distribution_of(family: Any) -> Distribution:
    """A family's PyMC distribution. Its inputs are named as the entries of the family's values."""
    import pytensor.tensor as pt

    names = (ETA, *(each.name for each in family.auxiliary), *filter(None, [family.requires]))
    inputs = {name: pt.dvector(name) for name in names}
    kind, arguments = family.distribution(inputs)
    rv = kind.dist(**arguments)
    if rv.type.shape != (None,) or rv.owner.op.ndim_supp:
        raise TypeError("it is not one number for each row, set by that row's mu")
    return decompose(rv, list(inputs.values()))


def evaluate(
    family: Any,
    method: Literal["tail", "atoms", "draw", "mean", "has_mean_between"],
    values: Values,
    *y: Any,
    **options: Any,
) -> np.ndarray:
    """Compute a tail, mean, draw or other ``method`` of a family from its PyMC distribution.

    The parameter ``values`` and any y are broadcast together, and the result has their shape.
    """
    own = distribution_of(family)
    arrays = np.broadcast_arrays(*y, *(values[each.name] for each in own.inputs))
    flat = np.array(arrays, dtype=float).reshape(len(arrays), -1)
    with _LOCK, np.errstate(all="ignore"):
        result = getattr(own, method)(flat[len(y) :], *flat[: len(y)], **options)
    return np.reshape(result, arrays[0].shape)
