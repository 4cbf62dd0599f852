"""A family's loop over one block of rows, printed from its NumPy ``logpdf`` and compiled.

A loop takes each predictor's `SIZE` values in ``eta``, and overwrites them with their slopes. It
adds to the ``slopes`` of the ``scalars``, and returns the log-likelihood. ``data`` holds the rows'
weights, which are 0 for padding, and then the loop's own columns.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding
import numpy as np
from numba import types
from numba.extending import get_cython_function_address
from scipy import LowLevelCallable, special

from bayesreg.accelerate.kernels import elementary, fractions, interpreted, native
from bayesreg.accelerate.kernels.blocks import SIZE
from bayesreg.base.errors import BayesRegError, PerformanceWarning, warn
from bayesreg.data.rows import Rows
from bayesreg.model import predictors
from bayesreg.model.families import BaseFamily, autodiff, links, saddle, tracing
from bayesreg.model.families.tracing import Node
from bayesreg.model.priors.layout import Layout

# Other forms, which vectorise or share work. A division is slow, and a divisor is often reused.
_FORMS: dict[Any, Any] = {
    np.divide: lambda a, b: a * np.reciprocal(b * 1.0),
    np.logaddexp: lambda a, b: np.maximum(a, b) + np.log1p(np.where(a == b, 1.0, _odds(a - b))),
    special.expit: lambda x: np.where(x < 0, _odds(x), 1.0) * np.reciprocal(1 + _odds(x)),
    special.log_expit: links.log_expit,
    special.xlogy: lambda a, x: np.where(a == 0, 0.0, a * np.log(x)),
    special.xlog1py: lambda a, x: np.where(a == 0, 0.0, a * np.log1p(x)),
}
_TESTS = {
    np.less: "{} < {}",
    np.less_equal: "{} <= {}",
    np.greater: "{} > {}",
    np.greater_equal: "{} >= {}",
    np.equal: "{} == {}",
    np.not_equal: "{} != {}",
    np.logical_and: "({} != 0) & ({} != 0)",
    np.logical_or: "({} != 0) | ({} != 0)",
    np.logical_not: "{} == 0",
}
# Every value is a float, even the result of a test.
_CODE: dict[Any, str] = {
    np.add: "{} + {}",
    np.subtract: "{} - {}",
    np.multiply: "{} * {}",
    np.reciprocal: "1.0 / {}",
    np.negative: "-{}",
    np.absolute: "abs({})",
    np.where: "select({} != 0, {}, {})",
    np.minimum: "select(({0} > {1}) | ({1} != {1}), {1}, {0})",
    np.maximum: "select(({0} < {1}) | ({1} != {1}), {1}, {0})",
    **{op: f"select({test}, 1.0, 0.0)" for op, test in _TESTS.items()},
    **{
        op: op.__name__ + "({})" for op in (np.exp, np.expm1, np.log, np.log1p, saddle.expm1_less_x)
    },
    **fractions.CODE,
}
_NAMES = vars(elementary) | {"accumulate": native.accumulate, "inf": np.inf, "nan": np.nan}
_NAMES |= {"beta_terms": fractions.beta_terms, "gamma_terms": fractions.gamma_terms}


class Loop(NamedTuple):
    """A compiled loop over a block: its data columns, and the indices of the scalars it reads."""

    address: int
    data: list[np.ndarray]
    indices: tuple[int, ...] = ()
    owned: Any = None


def _odds(x: Any) -> Any:
    """exp(-|x|): the odds of the less likely outcome, for a logit x."""
    return np.exp(-np.abs(x))


def _other_form(op: Any) -> Any:
    """An equivalent expression for a traced operation that has no generated code, if any."""
    return None if op in _CODE else _FORMS.get(op, getattr(op, "__wrapped__", None))


def _lowered(outputs: list[Any], form_of: Callable[[Any], Any] = _other_form) -> list[Any]:
    """Traced expressions with the same values, in only the operations that can be compiled."""
    new: dict[int, Any] = {}
    for node in (node for node in tracing.nodes(outputs) if node.op):
        args, form = [new.get(id(a), a) for a in node.args], form_of(node.op)
        if form:
            new[id(node)] = _lowered([form(*args)], form_of)[0]
        else:
            own = node.op in fractions.CODE
            new[id(node)] = tracing.apply(node.op, *args) if own else node.op(*args)
    return [new.get(id(output), output) for output in outputs]


@cache
def _code(op: Any) -> str:
    """The template that calls ``op``: our own, Numba's, or SciPy's C function by its symbol."""
    if op in _CODE:
        return _CODE[op]
    name, blanks = op.__name__, ", ".join(["{}"] * op.nin)
    if getattr(np, name, None) is op:
        return f"1.0 * np.{name}({blanks})"
    from scipy.special import cython_special

    wanted = f"double ({'double, ' * op.nin}int __pyx_skip_dispatch)"
    for key, capsule in vars(cython_special)["__pyx_capi__"].items():
        # A function with several signatures has a prefix for each.
        own = key.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name
        if own and LowLevelCallable(capsule).signature == wanted:
            symbol, signature = (
                f"scipy_{name}",
                types.float64(*[types.float64] * op.nin, types.intc),
            )
            address = get_cython_function_address(cython_special.__name__, key)
            llvmlite.binding.add_symbol(symbol, address)
            _NAMES[symbol] = types.ExternalFunction(symbol, signature)
            return f"{symbol}({blanks}, 0)"
    raise tracing.unsupported(name)


def source(logp: Any, etas: list[Node], scalars: list[Node], slopes: bool) -> tuple[str, list[Any]]:
    """Generate the Python source of a loop that sums ``logp``; also the data columns it reads."""
    (logp,) = _lowered([logp], fractions.FORMS.get)
    wanted = [autodiff.differentiate(logp, v) for v in etas + scalars] if slopes else []
    value, *changes = outputs = _lowered([logp, *wanted])
    names = {id(v): f"eta{k}" for k, v in enumerate(etas)}
    inside = [f"eta{k} = eta[{k * SIZE} + i]" for k in range(len(etas))]
    names |= {id(v): f"scalar{k}" for k, v in enumerate(scalars)}
    before = [f"scalar{k}, slope{k} = scalars[{k}], 0.0" for k in range(len(scalars))]
    data, steady = [], {id(v) for v in scalars}

    def name(operand: Any) -> str:
        if id(operand) not in names and np.ndim(operand):
            data.append(operand)
            names[id(operand)] = f"data{len(data)}"
            inside.append(f"data{len(data)} = data[{len(data) * SIZE} + i]")
        return names.get(id(operand)) or f"({float(operand)!r})"

    for k, node in enumerate(node for node in tracing.nodes(outputs) if node.op):
        names[id(node)], line = f"v{k}", f"v{k} = " + _code(node.op).format(*map(name, node.args))
        # What depends only on scalars is worked out before the loop.
        if all(id(a) in steady or isinstance(a, float) for a in node.args):
            steady.add(id(node))
        (before if id(node) in steady else inside).append(line)
    value, *changes = (f"data[i] * {name(output)}" for output in (value, *changes))
    inside.append(f"total = accumulate(total, {value})")
    inside += [f"eta[{k * SIZE} + i] = {d}" for k, d in enumerate(changes[: len(etas)])]
    inside += [f"slope{k} = accumulate(slope{k}, {d})" for k, d in enumerate(changes[len(etas) :])]
    after = [f"slopes[{k}] += slope{k}" for k in range(len(changes) - len(etas))]
    loop = "\n        ".join([f"for i in range({SIZE}):", *inside])
    return "\n    ".join([*before, "total = 0.0", loop, *after, "return total"]), data


@cache
def function(body: str) -> Any:
    """Define a Python function with this body, named by its digest for Numba's disk cache."""
    name, made = "loop_" + hashlib.sha256(body.encode()).hexdigest()[:24], dict[str, Any]()
    text = f"def {name}(eta, data, scalars, slopes):\n    {body}"
    exec(compile(text, __file__, "exec"), _NAMES, made)
    return made[name]


def loops(
    family: BaseFamily, layout: Layout, rows: Rows, slopes: bool
) -> tuple[Loop, Loop | None, float]:
    """Compile a family's log density over rows, split into three parts.

    They are a loop for the terms that involve a predictor, a loop for those with only scalar
    parameters, and the sum of the constant terms.
    """
    etas: list[Any] = [Node() for _ in rows.parameters]
    scalars = [Node() for _ in layout.scalars]
    values = rows.known | dict(zip(layout.scalars, scalars, strict=True))
    for parameter, eta in zip(rows.parameters, etas, strict=True):
        values |= predictors.unlinked(layout, parameter, eta)

    def compiled(terms: list[Any], etas: list[Node]) -> Loop:
        # With only those that it reads, the cases of one family can share a loop.
        own = [k for k, scalar in enumerate(scalars) if tracing.depends(sum(terms), [scalar])]
        used, indices = [scalars[k] for k in own], tuple([*layout.scalars.values()][k] for k in own)
        try:
            body, data = source(sum(terms), etas, used, slopes)
        except BayesRegError:
            warn(
                f"The density of the family {family.name!r} has a step that cannot be compiled, so "
                f"it is called through Python. The answer is the same, but slow. For full speed, "
                f"write it with arithmetic, switch and the common elementwise functions.",
                PerformanceWarning,
            )
            address, data, owned = interpreted.loop(sum(terms), etas, used)
            return Loop(address, data, indices, owned)
        address = native.compiled(function(body), native.BLOCK, as_written=True).address
        return Loop(address, data, indices)

    with np.errstate(all="ignore"):
        terms = tracing.summands(family.logpdf(rows.response, values))
        traced = [term for term in terms if isinstance(term, Node)]
        own = [term for term in traced if tracing.depends(term, etas)]
        shared = [term for term in traced if not tracing.depends(term, etas)]
        constant = np.sum(rows.counts * sum(term for term in terms if not isinstance(term, Node)))
        return compiled(own, etas), compiled(shared, []) if shared else None, float(constant)
