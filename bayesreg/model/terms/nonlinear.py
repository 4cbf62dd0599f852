"""A nonlinear formula's curve: arithmetic on columns, and on parameters that have formulas.

In ``rate ~ Vm * conc / (K + conc); Vm ~ state; K ~ 1`` the curve is the first right-hand side, and
Vm and K are its inner parameters. It has a NumPy form and a PyTensor form, and no other.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError
from bayesreg.data import table
from bayesreg.data.formulas import syntax
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.formulas.specials import Special
from bayesreg.data.rows import Columns
from bayesreg.model.families import links
from bayesreg.model.families.base import Parameter
from bayesreg.model.priors.layout import Variable
from bayesreg.model.priors.prior import Prior
from bayesreg.model.priors.resolver import Resolver
from bayesreg.model.terms.base import Term, Training
from bayesreg.model.terms.call import Call

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
# NumPy and PyTensor both have these, under the same names, with these numbers of arguments.
_FUNCTIONS = dict.fromkeys(("abs", "arctan", "cos", "sin", "sqrt", "square", "tan", "tanh"), 1)
_FUNCTIONS |= dict.fromkeys(("exp", "exp2", "expm1", "log", "log10", "log1p", "log2", "I"), 1)
_FUNCTIONS |= {"maximum": 2, "minimum": 2, "power": 2, "clip": 3, "where": 3}
# A mean of exactly 0 or 1 has an infinite log or logit, which a family would turn into NaN.
_LARGEST_ETA = 700.0


def name_of(node: ast.AST) -> str | None:
    """The column or parameter that a node is, if it is one. ``Q("a b")`` is a back-quoted name."""
    match node:
        case ast.Name(id=name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
            return name
    return None


def operands(node: ast.expr) -> list[ast.expr]:
    """The expressions that a node is computed from."""
    if isinstance(node, ast.Call):
        return [] if name_of(node) else node.args
    if isinstance(node, ast.Attribute):
        return []
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def names_in(node: ast.expr) -> set[str]:
    """The columns and parameters that an expression reads."""
    return {name} if (name := name_of(node)) else set().union(*map(names_in, operands(node)))


@cache
def _finite_gradient() -> Any:
    """An identity on vectors whose gradient is 0 in the rows where it would not be finite.

    At a dose of 0, ``(dose / ED50) ** h`` is constant in both parameters, but the chain rule gives
    0 times infinity. The value is left as it is, so the density is too.
    """
    import pytensor.tensor as pt
    from pytensor.compile.builders import OpFromGraph

    def pullback(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """The incoming gradient, with 0 wherever it is not finite."""
        (gradient,) = cotangents
        return [pt.where(pt.isnan(gradient) | pt.isinf(gradient), 0.0, gradient)]

    x = pt.dvector()
    return OpFromGraph([x], [x.copy()], pullback=pullback, inline=True)


@dataclass(frozen=True)
class Nonlinear(Call):
    """The curve ``source``. Its ``state`` is part of the file format, and holds:

    - ``links``: the link of each inner parameter.
    - ``link`` and ``family_link``: the curve is mu under the first, and eta is mu under the second.
    - ``scales``: for each inner parameter, the centre and sd of its intercept's default prior and
      the size of a large effect, on the scale of its link.
    - ``divisors``: the parameters that are one positive number, by which the curve divides.
    - ``size``: the root mean square of the curve at the best optimum.
    - ``starts``: the coefficients of each inner parameter at each least-squares optimum.
    """  # noqa: D400

    # No formula can spell this name, so only `bayesreg.nonlinear` makes such a term.
    name = "(curve)"

    @classmethod
    def learn(cls, formula: Formula, training: Training) -> list[Term]:
        """The curve that the builder gave, once any transform in it has learned from the rows."""
        terms = [term for term in formula.given if isinstance(term, cls)]
        for term in terms:
            term.encode(training.evaluate, 0)  # A transform in it learns here.
        return [*terms]

    @classmethod
    def check(cls, call: Special) -> None:
        """Accept any call, since no formula can write this term."""

    @cached_property
    def tree(self) -> ast.expr:
        """The checked syntax tree."""
        return syntax.parse(self.source.text, frozenset(self.state["functions"])).tree

    @cached_property
    def inputs(self) -> dict[ast.expr, Source]:
        """The largest parts of the curve that read columns and no parameter: its data."""

        def parts(node: ast.expr) -> Iterator[tuple[ast.expr, Source]]:
            """Each largest subexpression that reads no parameter, with its `Source`."""
            if (names := names_in(node)) and names.isdisjoint(self.state["links"]):
                yield node, Source(name_of(node) or ast.unparse(node), bool(name_of(node)))
            else:
                for operand in operands(node):
                    yield from parts(operand)

        return dict(parts(self.tree))

    @cached_property
    def sources(self) -> list[Source]:
        """The distinct `inputs`, in the order of its columns."""
        return list(dict.fromkeys(self.inputs.values()))

    @property
    def inner(self) -> dict[str, Parameter]:
        """The curve's parameters by name, each with its link and its default priors' scales."""
        scales = self.state["scales"]
        return {
            name: Parameter(name, float, 1.0, link, *scales.get(name, ()))
            for name, link in self.state["links"].items()
        }

    @property
    def link(self) -> str:
        """The link under which the curve is mu."""
        return self.state["link"]

    @property
    def off_centre(self) -> float:
        """How far to widen the prior of any cutpoints, to say nothing of the curve's level."""
        return 2 * self.state["size"]

    @property
    def starts(self) -> list[dict[str, list[float]]]:
        """Each parameter's coefficients at each least-squares optimum, the best first."""
        return self.state["starts"]

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The columns, and the expressions of columns, that the curve reads."""
        return tuple(Factor(source, ("",)) for source in self.sources)

    @property
    def call(self) -> Special:
        """The term as a call of all its `sources`, which is how a formula records it."""
        return Special(self.name, tuple(self.sources))

    def add_priors(self, resolver: Resolver, variables: list[Variable]) -> None:
        """Make the default prior of each divisor, such as a width or an ED50, log-normal.

        It cannot pass through zero. A normal prior would also favour its large values, where the
        curve flattens and the other parameters are free.
        """
        for name in self.state["divisors"]:
            centre, sd, _ = self.state["scales"][name]
            prior = Prior("LogNormal", mu=np.log(centre), sigma=np.log1p(sd / centre))
            resolver.scale_priors[f"{name}~Intercept"] = prior

    def describe(self) -> list[str]:
        """The curve's text, for the model's printed equation."""
        return [self.source.text]

    def using(self, sources: Collection[Source]) -> None:
        """Refuse to cut the curve down to some columns, since it is no sum of parts."""
        raise NotImplementedError("A curve is not a sum of parts, so its rows are encoded whole.")

    def encode(self, evaluate: Any, position: int) -> Columns:
        """Its `sources` side by side. An infinity, such as the log of a dose of 0, is allowed."""
        frame = evaluate.frame
        data = np.empty((len(evaluate.frame), len(self.sources)))
        for k, (text, is_column) in enumerate(self.sources):
            value = frame[text] if is_column else evaluate(text)
            if hasattr(value, "index"):
                value = table.numbers(
                    value, " to be used in a curve, unlike in a formula of its own"
                )
            if np.shape(value) != (len(frame),):
                raise BayesRegError(f"{text!r} in the curve must give one column of numbers.")
            data[:, k] = value
            usable = np.isfinite(data[:, k]) if is_column else ~np.isnan(data[:, k])
            claim = f"{text!r} in the curve must be a number"
            table.require(usable, data[:, k], frame.index, claim, "Mend or drop those rows.")
        return Columns(self.parameter, position, data, function=self.value)

    def curve(self, data: Any, parameters: Mapping[str, Any], maths: Any = np) -> Any:
        """The curve from a value of each of its `sources` and parameters, in NumPy or PyTensor."""

        def value(node: ast.expr) -> Any:
            """The value of one node of the curve's syntax tree."""
            if node in self.inputs:
                return data[self.sources.index(self.inputs[node])]
            if name := name_of(node):
                return parameters[name]
            arguments = [value(operand) for operand in operands(node)]
            match node:
                case ast.Constant(value=int() | float() as number):
                    return np.float64(number)
                case ast.Attribute():
                    return np.float64(np.pi)
                case ast.BinOp(op=op) | ast.UnaryOp(op=op) if type(op) in _OPERATORS:
                    return _OPERATORS[type(op)](*arguments)
                case ast.Compare():
                    raise BayesRegError(
                        f"{ast.unparse(node)!r} compares a parameter, so the curve may jump, and "
                        f"no gradient can find where. Write a broken stick with maximum(x - c, 0), "
                        f"a plateau with minimum(x, c), and a step as 1 / (1 + exp((c - x) / w))."
                    )
                case ast.Call(func=function, keywords=[]):
                    own = ast.unparse(function) in self.state["functions"]
                    name = ast.unparse(function).removeprefix("np.")
                    if not own and _FUNCTIONS.get(name) == len(arguments):
                        return arguments[0] if name == "I" else getattr(maths, name)(*arguments)
            raise BayesRegError(
                f"{ast.unparse(node)!r} cannot be part of a curve. A parameter may meet "
                f"arithmetic, and the functions {', '.join(sorted(_FUNCTIONS))}. Anything "
                f"else, your own functions too, must be applied to columns alone."
            )

        return value(self.tree)

    def eta(self, curve: np.ndarray) -> np.ndarray:
        """The family's predictor; NaN where the curve leaves the range of mu."""
        link = self.link
        family_link = self.state["family_link"]
        if link == family_link:
            return curve
        eta = links.forward(family_link, links.inverse(link, curve))
        return eta if family_link == "identity" else np.clip(eta, -_LARGEST_ETA, _LARGEST_ETA)

    def value(self, data: np.ndarray, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
        """`eta` as rows by draws, from its columns and its parameters as rows by draws."""
        with np.errstate(all="ignore"):
            return self.eta(self.curve(data.T[..., None], parameters).astype(float))

    def symbolic(self, columns: Columns, coefficients: list[Any]) -> Any:
        """The family's linear predictor in PyTensor, from each parameter's value in each row."""
        import pymc as pm
        import pytensor.tensor as pt

        data = [pm.Data(f"curve_{k}", x, dims="obs") for k, x in enumerate(columns.values.T)]
        vectors = (_finite_gradient()(value.astype("float64")) for value in coefficients)
        curve = self.curve(data, dict(zip(self.inner, vectors, strict=True)), pt)
        link = self.link
        family_link = self.state["family_link"]
        if link == family_link:
            return curve
        mu = links.symbolic_inverse(link, curve)
        if family_link == "identity":
            return mu
        eta = pt.log(mu) if family_link == "log" else pt.log(mu) - pt.log1p(-mu)
        return pt.where(pt.isinf(eta), pt.sign(eta) * _LARGEST_ETA, eta)
