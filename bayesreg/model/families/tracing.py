"""Record what NumPy code does to its arguments, as a graph that can be run again or transformed.

Only parameters are traced. Data stay arrays, so code may do anything to them, and what depends on
them alone is worked out while tracing.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from scipy import special

from bayesreg.base.errors import BayesRegError

# A function that acts on each entry of its arguments, be they arrays or nodes.
type Function = Callable[..., Any]

_SERIAL = itertools.count()
_LOGICAL = {np.bitwise_and: np.logical_and, np.bitwise_or: np.logical_or, np.invert: np.logical_not}
TESTS = (
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.isnan, np.isinf, np.isfinite, *_LOGICAL.values()),
)
_UNDOES: dict[Any, Any] = {np.negative: np.negative, np.log: np.exp, special.logit: special.expit}
# Equal operations on equal arguments are one node, so shared work is done once.
_NODES: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()


class Node(np.lib.mixins.NDArrayOperatorsMixin):
    """A stand-in for an array, which records the NumPy operations that are applied to it.

    It means ``op(*args)``, where an argument is a node, a number or data. Without an op, it is an
    input variable.
    """

    def __init__(self, op: Any = None, args: Sequence[Any] = ()) -> None:
        """A graph node for ``op(*args)``, or an input without an op, numbered as it is made."""
        self.op = op
        self.args = tuple(args)
        self.serial = next(_SERIAL)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        """Record an elementwise NumPy or SciPy function as a new node."""
        # In ``x += y``, x is bound to the result.
        if method != "__call__" or any(k != "out" or v[0] is not self for k, v in options.items()):
            raise unsupported(f"{ufunc.__name__}.{method} with the options {list(options)}")
        return apply(_LOGICAL.get(ufunc, ufunc), *args)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        """Record ``np.where`` or ``np.clip``, and refuse any other array function."""
        if function not in (np.where, np.clip) or len(args) != 3:
            raise unsupported(function.__name__)
        if function is np.clip:
            return np.minimum(np.maximum(args[0], args[1]), args[2])
        return apply(np.where, *args)

    def __array__(self, *args: Any, **options: Any) -> Any:
        """Raise, since a traced parameter has no values to convert to an array."""
        raise unsupported("a function that converts it to an array")

    def __bool__(self) -> bool:
        """Raise, since Python's ``if``, ``and``, ``or`` and ``not`` cannot be traced."""
        raise unsupported("if, and, or or not")


def unsupported(what: str) -> BayesRegError:
    """The error for an operation that tracing cannot record or differentiate."""
    return BayesRegError(
        f"A family's log density applies {what} to a parameter, which bayesreg cannot "
        f"differentiate and compile. Use arithmetic, where, and common elementwise functions."
    )


def equals(value: Any, number: float) -> bool:
    """Whether ``value`` is a scalar equal to ``number``, and not an array or a node."""
    return isinstance(value, float) and value == number


def made_by(value: Any, op: Any) -> bool:
    """Whether ``value`` is a node of a traced graph that the function ``op`` produced."""
    return isinstance(value, Node) and value.op is op


def _simplified(op: Any, a: Any, b: Any = None, c: Any = None) -> Any:
    """``op(a, b, c)`` simplified by an identity such as x * 1 = x; None if none applies."""
    if op in (np.add, np.multiply) and isinstance(a, float):
        a, b = b, a
    if op in (np.add, np.subtract) and equals(b, 0):
        return a
    if op in (np.multiply, np.divide, np.power) and equals(b, 1):
        return a
    if op is np.multiply and equals(b, 0):
        return b
    if op is np.multiply and equals(b, -1):
        return -a
    if op is np.power and equals(b, 2):
        return a * a
    if op is np.where and isinstance(a, float):
        return b if a else c
    if op in _UNDOES and made_by(a, _UNDOES[op]):
        return a.args[0]
    return np.abs(a.args[0]) if op is np.absolute and made_by(a, np.negative) else None


def apply(op: Function, *operands: Any) -> Any:
    """Record ``op(*operands)``, simplified, and reusing an equal node if there is one."""
    args = [a if isinstance(a, Node) or np.ndim(a) else np.float64(a) for a in operands]
    if op is not np.where and op not in TESTS:
        # In arithmetic a test is 0 or 1, as it is in compiled code.
        args = [np.where(a, 1.0, 0.0) if getattr(a, "op", None) in TESTS else a for a in args]
    if (simpler := _simplified(op, *args[:3])) is not None:
        return simpler
    key = (op, *(a if isinstance(a, float) else (id(a),) for a in args))
    kind = next((type(a) for a in args if isinstance(a, Node)), Node)
    return _NODES.setdefault(key, kind(op, args))


def nodes(outputs: Sequence[Any], apart_from: Sequence[Node] = ()) -> list[Node]:
    """The nodes behind ``outputs`` in topological order, short of those ``apart_from``."""
    seen = {node.serial: node for node in apart_from}
    waiting = list(outputs)
    while waiting:
        if isinstance(node := waiting.pop(), Node) and node.serial not in seen:
            seen[node.serial] = node
            waiting += node.args
    return [seen[serial] for serial in sorted(seen.keys() - {node.serial for node in apart_from})]


def in_order_of_use(outputs: Sequence[Any]) -> list[Node]:
    """The operations behind each of the ``outputs`` in turn, each just after its arguments.

    Unlike that of `nodes`, this order does not depend on what was traced earlier.
    """
    done = dict[int, Node]()
    waiting = [(output, False) for output in reversed(outputs)]
    while waiting:
        node, ready = waiting.pop()
        if ready:
            done[node.serial] = node
        elif isinstance(node, Node) and node.op and node.serial not in done:
            waiting += [(node, True), *((a, False) for a in reversed(node.args))]
    return list(done.values())


def depends(output: Any, variables: Sequence[Node]) -> bool:
    """Whether the traced expression ``output`` depends on any of the nodes ``variables``."""
    return not {v.serial for v in variables}.isdisjoint(node.serial for node in nodes([output]))


def evaluator(outputs: Sequence[Any], variables: Sequence[Node]) -> Callable[..., list[Any]]:
    """A function from values of the ``variables``, which may be nodes too, to the ``outputs``."""
    operations = [node for node in nodes(outputs) if node.op]
    operands = [a for node in operations for a in node.args]
    every = list({id(a): a for a in (*variables, *operations, *operands, *outputs)}.values())
    slots = {id(a): k for k, a in enumerate(every)}
    last_use = {
        slots[id(a)]: node for node in [*operations, Node(None, outputs)] for a in node.args
    }
    steps = []
    for node in operations:
        own = [slots[id(a)] for a in node.args]
        steps.append((node.op, slots[id(node)], own, [k for k in own if last_use[k] is node]))

    def function(values: Sequence[Any]) -> list[Any]:
        """Compute the outputs."""
        results = every.copy()
        for variable, value in zip(variables, values, strict=True):
            results[slots[id(variable)]] = value
        with np.errstate(all="ignore"):
            for op, slot, own, spent in steps:
                results[slot] = op(*[results[k] for k in own])
                for k in spent:  # Each result is rows by draws, so only those in use are kept.
                    results[k] = None
        return [results[slots[id(output)]] for output in outputs]

    return function


def evaluate(outputs: Sequence[Any], variables: Sequence[Node], values: Sequence[Any]) -> list[Any]:
    """Compute the graphs ``outputs`` once; see `evaluator`."""
    return evaluator(outputs, variables)(values)


def summands(total: Any) -> list[Any]:
    """A traced sum, split into a list of its terms with their signs."""
    if made_by(total, np.add):
        return summands(total.args[0]) + summands(total.args[1])
    if made_by(total, np.subtract):
        return summands(total.args[0]) + [-term for term in summands(total.args[1])]
    return [-term for term in summands(total.args[0])] if made_by(total, np.negative) else [total]
