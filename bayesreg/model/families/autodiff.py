"""Automatic differentiation, to any order, of NumPy code that `tracing` has recorded.

It is forward mode: each node's derivative is the sum, over its arguments, of a rule in `RULES`
applied to that argument's derivative. So `where` selects among derivatives as it does among values,
and a NaN in the branch not taken goes nowhere. At a tie, the first argument counts as the greater.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from bayesreg.base.errors import BayesRegError
from bayesreg.model.families import tracing
from bayesreg.model.families.tracing import Function, Node

# From the change ``d`` in one argument, and all the arguments, to the change in the result.
type Rule = Function
# For each derivative, the variables to differentiate in, one after another.
type Paths = tuple[tuple[str, ...], ...]

_ROOT_PI = np.sqrt(np.pi)
HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)
_ZERO = np.float64(0)


def _trigamma(x: Any) -> Any:
    """The trigamma function, in arithmetic that can be traced, which SciPy's cannot.

    After ten steps of its recurrence, the asymptotic series is exact to rounding.
    """
    r = 1 / (x + 10)
    series = 0.0
    for bernoulli in (7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        series = (series + bernoulli) * r**2
    return sum(1 / (x + k) ** 2 for k in range(10)) + r * (1 + r / 2 + series)


def by_differences(function: Function, k: int, step_at: Function) -> Rule:
    """A differentiation rule for argument ``k`` of ``function``, by central differences.

    The rule maps (d, *args) to d times the partial derivative. It uses the five-point formula, with
    the step ``step_at(args[k])``.
    """

    def rule(d: Any, *args: Any) -> Any:
        """The change in the function when that argument changes by ``d``."""
        step = step_at(args[k])
        at = [function(*args[:k], args[k] + j * step, *args[k + 1 :]) for j in (-2, -1, 1, 2)]
        return d * (8 * (at[2] - at[1]) - (at[3] - at[0])) / (12 * step)

    return rule


def shape_derivative(function: Function, k: int) -> Rule:
    """A numerical differentiation rule for a CDF in its shape parameter, argument ``k``.

    There is no closed form, so it takes differences, which are good to 1e-10.
    """
    return by_differences(function, k, lambda a: np.exp(np.floor(np.log(a / np.sqrt(1 + a)))) / 500)


def _gamma_density(d: Any, a: Any, x: Any) -> Any:
    """``d`` times the Gamma(a, 1) density at x: the chain rule for ``gammainc`` in x."""
    return d * np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))


def _beta_density(d: Any, a: Any, b: Any, x: Any) -> Any:
    """``d`` times the Beta(a, b) density at x: the chain rule for ``betainc`` in x."""
    return d * np.exp(special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b))


def _times_slope(slope: Function) -> Rule:
    """The chain rule (d, x) -> d * slope(x), for a function whose derivative is ``slope``."""
    return lambda d, x: d * slope(x)


def _symmetric(rule: Rule) -> list[Rule | None]:
    """Differentiation rules for both arguments of a symmetric f(a, b), from the one for a."""
    return [rule, lambda d, a, b: rule(d, b, a)]


# The derivatives of functions of one argument.
_SLOPES: dict[Any, Function] = {
    np.exp: np.exp,
    np.expm1: np.exp,
    np.sin: np.cos,
    np.cos: lambda x: -np.sin(x),
    np.tan: lambda x: 1 / np.cos(x) ** 2,
    np.arcsin: lambda x: 1 / np.sqrt(1 - x * x),
    np.arccos: lambda x: -1 / np.sqrt(1 - x * x),
    np.arctan: lambda x: 1 / (1 + x * x),
    np.arctanh: lambda x: 1 / (1 - x * x),
    np.sinh: np.cosh,
    np.cosh: np.sinh,
    np.tanh: lambda x: 1 / np.cosh(x) ** 2,
    np.arcsinh: lambda x: 1 / np.sqrt(1 + x * x),
    np.square: lambda x: 2 * x,
    special.expit: lambda x: special.expit(x) * special.expit(-x),
    special.log_expit: lambda x: special.expit(-x),
    special.gamma: lambda x: special.gamma(x) * special.digamma(x),
    special.gammaln: special.digamma,
    special.digamma: _trigamma,
    special.erf: lambda x: np.exp(-x * x) * (2 / _ROOT_PI),
    special.erfc: lambda x: np.exp(-x * x) * (-2 / _ROOT_PI),
    special.erfcx: lambda x: 2 * (x * special.erfcx(x) - 1 / _ROOT_PI),
    special.ndtr: lambda x: np.exp(-0.5 * x * x - HALF_LOG_2PI),
    special.ndtri: lambda p: np.exp(0.5 * special.ndtri(p) ** 2 + HALF_LOG_2PI),
    special.log_ndtr: lambda x: np.exp(-0.5 * x * x - HALF_LOG_2PI - special.log_ndtr(x)),
    special.i0: special.i1,
    special.i1: lambda x: np.where(x == 0, 0.5, special.i0(x) - special.i1(x) / x),
    special.i0e: lambda x: special.i1e(x) - np.sign(x) * special.i0e(x),
    special.i1e: lambda x: np.where(
        x == 0, 0.5, special.i0e(x) - special.i1e(x) / x * (1 + abs(x))
    ),
}
# For each function, a rule for each argument; None where that argument may not vary. Those that
# divide are written out, since a reciprocal could overflow where the quotient does not.
RULES: dict[Any, list[Rule | None]] = {
    **{function: [_times_slope(slope)] for function, slope in _SLOPES.items()},
    np.add: [lambda d, a, b: d, lambda d, a, b: d],
    np.subtract: [lambda d, a, b: d, lambda d, a, b: -d],
    np.multiply: [lambda d, a, b: d * b, lambda d, a, b: a * d],
    np.divide: [lambda d, a, b: d / b, lambda d, a, b: -(a / b) * (d / b)],
    np.power: [
        lambda d, a, b: d * np.where(b == 0, 0.0, b * a ** (b - 1)),
        lambda d, a, b: d * a**b * np.log(np.where(a == 0, 1.0, a)),
    ],
    np.where: [
        None,
        lambda d, c, a, b: np.where(c, d, 0.0),
        lambda d, c, a, b: np.where(c, 0.0, d),
    ],
    np.minimum: [lambda d, a, b: np.where(a < b, d, 0.0), lambda d, a, b: np.where(a < b, 0.0, d)],
    np.maximum: [lambda d, a, b: np.where(a < b, 0.0, d), lambda d, a, b: np.where(a < b, d, 0.0)],
    np.absolute: [lambda d, x: np.where(x < 0, -d, d)],
    np.negative: [lambda d, x: -d],
    np.positive: [lambda d, x: d],
    np.reciprocal: [lambda d, x: -(d / x) / x],
    np.sqrt: [lambda d, x: 0.5 * d / np.sqrt(x)],
    np.log: [lambda d, x: d / x],
    np.log1p: [lambda d, x: d / (1 + x)],
    np.logaddexp: _symmetric(lambda d, a, b: d * special.expit(a - b)),
    np.arctan2: [lambda d, a, b: d * b / (a * a + b * b), lambda d, a, b: -d * a / (a * a + b * b)],
    special.logit: [lambda d, x: d / (x * (1 - x))],
    special.xlogy: [
        lambda d, a, x: d * np.log(x),
        lambda d, a, x: a * d / np.where((a == 0) & (x == 0), 1.0, x),
    ],
    special.xlog1py: [
        lambda d, a, x: d * np.log1p(x),
        lambda d, a, x: a * d / np.where((a == 0) & (x == -1), 1.0, 1 + x),
    ],
    special.betaln: _symmetric(lambda d, a, b: d * (special.digamma(a) - special.digamma(a + b))),
    special.gammainc: [shape_derivative(special.gammainc, 0), _gamma_density],
    special.gammaincc: [
        shape_derivative(special.gammaincc, 0),
        lambda d, a, x: _gamma_density(-d, a, x),
    ],
    special.betainc: [
        shape_derivative(special.betainc, 0),
        shape_derivative(special.betainc, 1),
        _beta_density,
    ],
}
# How many of their first arguments these pass an infinity on from.
_AFFINE = {np.add: 2, np.subtract: 2, np.multiply: 2, np.divide: 1, np.negative: 1}
# The slope of these is zero wherever they have one.
_STEPS = (*tracing.TESTS, np.sign, np.floor, np.ceil, np.trunc, np.rint, np.floor_divide)


def primitive(*rules: Rule | None) -> Callable[[Function], Function]:
    """A decorator that gives a function custom derivatives, one rule for each argument.

    Automatic differentiation then treats the function as one step. That serves code that cannot be
    traced, or through which the chain rule would lose digits. A rule maps (d, *args) to d times the
    partial derivative; `shape_derivative` in its place asks for finite differences.
    """

    def decorate(body: Function) -> Function:
        """Wrap ``body``, and register its rules in `RULES`."""

        @functools.wraps(body)
        def function(*args: Any) -> Any:
            """Record one node if any argument is traced; otherwise compute the value."""
            traced = any(isinstance(a, Node) for a in args)
            return tracing.apply(function, *args) if traced else body(*args)

        RULES[function] = [
            shape_derivative(function, k) if rule is shape_derivative else rule
            for k, rule in enumerate(rules)
        ]
        return function

    return decorate


@primitive()
def stop_gradient(x: Any) -> Any:
    """``x``, with a derivative of zero: for a shift that cancels, and only prevents overflow."""
    return x


FLAT = {*_STEPS, stop_gradient}


def chain_rule(node: Node, k: int, d: Any) -> Any:
    """``d`` times the partial derivative of a graph node in its argument ``k``."""
    if node.op not in RULES or (rule := RULES[node.op][k]) is None:
        raise tracing.unsupported(f"{node.op.__name__} (as argument {k + 1})")
    if tracing.made_by(d, np.where) and any(tracing.equals(a, 0) for a in d.args[1:]):
        # Where an argument stands still so does the result, even if it is infinitely steep there.
        sides = (a if tracing.equals(a, 0) else rule(a, *node.args) for a in d.args[1:])
        return np.where(d.args[0], *sides)
    return rule(d, *node.args)


def differentiate(output: Any, variable: Node) -> Any:
    """The derivative of the traced expression ``output`` in ``variable``, by forward mode.

    It is another traced expression, or an array or number if it is constant.
    """
    derivatives: dict[int, Any] = {id(variable): np.float64(1)}
    infinite = set[int]()
    with np.errstate(all="ignore"):
        for node in tracing.nodes([output]):
            moving = [
                (k, derivatives[id(a)]) for k, a in enumerate(node.args) if id(a) in derivatives
            ]
            # A bound at infinity stays there, however it is shifted or scaled.
            operands = node.args[: _AFFINE.get(node.op, 0)]
            if any(id(a) in infinite or (isinstance(a, float) and np.isinf(a)) for a in operands):
                infinite.add(id(node))
            elif moving and node.op not in FLAT:
                derivatives[id(node)] = sum((chain_rule(node, k, d) for k, d in moving), _ZERO)
    return derivatives.get(id(output), _ZERO)


def _derivative_graphs(output: Any, variables: dict[str, Any], wanted: Paths) -> list[Any]:
    """The graph of each ``wanted`` partial derivative of ``output``, sharing the lower orders."""
    graphs = {(): output}  # type: dict[tuple[str, ...], Any]
    for path in sorted({names[: k + 1] for names in wanted for k in range(len(names))}):
        graphs[path] = differentiate(graphs[path[:-1]], variables[path[-1]])
    return [graphs[path] for path in wanted]


@functools.lru_cache(maxsize=512)
def _trace_with_data(logpdf: Any, names: tuple[str, ...], wanted: Paths) -> Any:
    """A function from y and the ``names`` to the ``wanted`` derivatives of ``logpdf``.

    As the data are traced too, one graph serves every call. None if the code needs them as arrays.
    """
    y = Node()
    values = {name: Node() for name in names}
    try:
        graphs = _derivative_graphs(logpdf(y, values), values, wanted)
        return tracing.evaluator(graphs, [y, *values.values()])
    except (BayesRegError, AttributeError, TypeError):
        return None


def partials(logpdf: Any, names: tuple[str, ...], wanted: Paths, inputs: list[Any]) -> list[Any]:
    """Partial derivatives of ``logpdf(y, values)``, by automatic differentiation.

    Each entry of ``wanted`` lists the variables to differentiate in, such as ("a", "a") for a
    second derivative. ``inputs`` holds y, and then the value of each of the ``names``.
    """
    if traced := _trace_with_data(logpdf, names, wanted):
        return traced(inputs)
    values = dict(zip(names, inputs[1:], strict=True))
    variables = {name: Node() for path in wanted for name in path}
    graphs = _derivative_graphs(logpdf(inputs[0], values | variables), variables, wanted)
    return tracing.evaluate(graphs, [*variables.values()], [values[name] for name in variables])
