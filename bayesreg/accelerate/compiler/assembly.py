"""Print traced NumPy operations as loops in LLVM's assembly language.

LLVM compiles such a loop in about a twentieth of a second.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from bayesreg.accelerate.compiler import capsules, library
from bayesreg.model.families import links, saddle, tracing


def _odds(x: Any) -> Any:
    """exp(-|x|): the odds of the less likely outcome, for a logit x."""
    return np.exp(-np.abs(x))


def _power(a: Any, b: Any) -> Any:
    """a^b, by products and a square root where b is a small multiple of a half."""
    if not isinstance(b, float) or abs(b) > 4 or 2 * b % 1:
        return NotImplemented
    size = np.sqrt(a) if b % 1 else np.float64(1)
    for _ in range(int(abs(b))):
        size = size * a
    return size if b >= 0 else np.reciprocal(size)


# Other forms of operations, which vectorise or share work.
FORMS: dict[Any, Callable[..., Any]] = {
    np.power: _power,
    np.square: lambda x: x * x,
    np.positive: lambda x: x,
    np.sign: lambda x: np.where(x > 0, 1.0, np.where(x < 0, -1.0, np.abs(x))),
    np.floor_divide: lambda a, b: np.rint((a - np.remainder(a, b)) / b),
    np.remainder: lambda a, b: np.fmod(a, b) + np.where(np.fmod(a, b) * b < 0, b, 0.0),
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: np.abs(x) == np.inf,
    np.isfinite: lambda x: np.abs(x) < np.inf,
    np.minimum: lambda a, b: np.where((a > b) | (b != b), b, a),
    np.maximum: lambda a, b: np.where((a < b) | (b != b), b, a),
    np.logaddexp: lambda a, b: np.maximum(a, b) + np.log1p(np.where(a == b, 1.0, _odds(a - b))),
    special.expit: lambda x: np.where(x < 0, _odds(x), 1.0) * np.reciprocal(1 + _odds(x)),
    special.log_expit: links.log_expit,
    special.xlogy: lambda a, x: np.where(a == 0, 0.0, a * np.log(x)),
    special.xlog1py: lambda a, x: np.where(a == 0, 0.0, a * np.log1p(x)),
}
_NONZERO = "{r}.a = fcmp une double {0}, 0.0\n{r}.b = fcmp une double {1}, 0.0\n"
_COMPARISONS: dict[Any, str] = {
    np.less: "olt",
    np.less_equal: "ole",
    np.greater: "ogt",
    np.greater_equal: "oge",
}
_COMPARISONS |= {np.equal: "oeq", np.not_equal: "une"}
_TESTS: dict[Any, str] = {
    **{op: f"{{r}}.t = fcmp {how} double {{0}}, {{1}}" for op, how in _COMPARISONS.items()},
    np.logical_and: _NONZERO + "{r}.t = and i1 {r}.a, {r}.b",
    np.logical_or: _NONZERO + "{r}.t = or i1 {r}.a, {r}.b",
    np.logical_not: "{r}.t = fcmp oeq double {0}, 0.0",
}
# The instructions for the result ``r`` of an operation. Even the result of a test is a float.
INSTRUCTIONS: dict[Any, str] = {
    np.add: "{r} = fadd contract double {0}, {1}",
    np.subtract: "{r} = fsub contract double {0}, {1}",
    np.multiply: "{r} = fmul contract double {0}, {1}",
    np.divide: "{r} = fdiv double {0}, {1}",
    np.reciprocal: "{r} = fdiv double 1.0, {0}",
    np.negative: "{r} = fneg double {0}",
    np.where: "{r}.t = fcmp une double {0}, 0.0\n{r} = select i1 {r}.t, double {1}, double {2}",
    **{op: t + "\n{r} = select i1 {r}.t, double 1.0, double 0.0" for op, t in _TESTS.items()},
}
# The functions that do an operation: LLVM's, the elementary routines, and the C library's.
FUNCTIONS: dict[Any, str] = {
    np.absolute: "llvm.fabs.f64",
    **{op: f"llvm.{op.__name__}.f64" for op in (np.sqrt, np.floor, np.ceil, np.trunc, np.rint)},
    **{
        op: library.PREFIX + op.__name__
        for op in (np.exp, np.expm1, np.log, np.log1p, saddle.expm1_less_x)
    },
    np.power: "pow",
    np.copysign: "llvm.copysign.f64",
    **{
        op: op.__name__.replace("arc", "a")
        for op in (
            *(np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh, np.exp2, np.log2, np.log10),
            *(np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh, np.arctan2),
            *(np.hypot, np.fmod, np.cbrt),
        )
    },
}


def vectorises(op: Any) -> bool:
    """Whether an operation becomes instructions, and no call of a function outside its loop."""
    return op in INSTRUCTIONS or FUNCTIONS.get(op, "").startswith(("llvm.", library.PREFIX))


def other_form(op: Any) -> Any:
    """A function that writes a traced operation in others, if there is one."""
    own = op in FUNCTIONS or op in INSTRUCTIONS
    return FORMS.get(op, None if own else getattr(op, "__wrapped__", None))


def lowered(
    outputs: Sequence[Any], form_of: Callable[[Any], Any], apart_from: Sequence[tracing.Node] = ()
) -> list[Any]:
    """Traced expressions with the same values, in which operations have their other forms."""
    new: dict[int, Any] = {}
    for node in (node for node in tracing.nodes(outputs, apart_from) if node.op):
        args = [new.get(id(a), a) for a in node.args]
        new[id(node)] = _in_other_form(node.op, args, form_of)
    return [new.get(id(output), output) for output in outputs]


def _in_other_form(op: Any, args: list[Any], form_of: Callable[[Any], Any]) -> Any:
    """``op`` of arguments that are lowered already, lowered in its turn."""
    if not (traced := [a for a in args if isinstance(a, tracing.Node)]):
        return op(*args)
    if not (form := form_of(op)) or (result := form(*args)) is NotImplemented:
        return tracing.apply(op, *args)
    new: dict[int, Any] = {}
    for node in (node for node in tracing.nodes([result], apart_from=traced) if node.op):
        new[id(node)] = _in_other_form(node.op, [new.get(id(a), a) for a in node.args], form_of)
    return new.get(id(result), result)


def _of_scipy(op: Any) -> int:
    """The address of the C function behind one of SciPy's special functions."""
    from scipy.special import cython_special

    name = op.__name__
    wanted = f"double ({'double, ' * getattr(op, 'nin', 0)}int __pyx_skip_dispatch)"
    exported = vars(cython_special)["__pyx_capi__"] if getattr(special, name, None) is op else {}
    for key, capsule in exported.items():
        # A function with several signatures has a prefix for each.
        own = key.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name
        if own and capsules.signature(capsule) == wanted:
            return capsules.address(capsule)
    raise tracing.unsupported(name)


def load(result: str, array: str, at: Any) -> str:
    """The instructions that read entry ``at`` of an array of doubles."""
    place = f"{result}.at = getelementptr inbounds double, ptr {array}, i64 {at}"
    return f"{place}\n{result} = load double, ptr {result}.at"


def store(value: str, array: str, at: Any, name: str) -> str:
    """The instructions that write entry ``at`` of an array of doubles; ``name`` must be new."""
    place = f"{name} = getelementptr inbounds double, ptr {array}, i64 {at}"
    return f"{place}\nstore double {value}, ptr {name}"


class Module:
    """Functions that are compiled together, with the declarations of all that they call."""

    def __init__(self) -> None:
        """Start with no function."""
        self._declarations: dict[str, str] = {}
        self._symbols: dict[str, int] = {}
        self._functions: dict[str, str] = {}

    def call(self, name: str, result: str | None, operands: list[str], address: int = 0) -> str:
        """The call of a function on typed ``operands``; the ``address`` of one that is not C's."""
        kind = "double" if result else "void"
        types = ", ".join(operand.split()[0] for operand in operands)
        self._declarations[name] = f"declare {kind} @{name}({types}) nounwind"
        self._symbols |= {name: address} if address else {}
        return f"{result + ' = ' if result else ''}call {kind} @{name}({', '.join(operands)})"

    def step(self, op: Any, result: str, operands: list[str]) -> str:
        """The instructions that set ``result`` to an elementwise operation on the ``operands``."""
        if op in INSTRUCTIONS:
            return INSTRUCTIONS[op].format(*operands, r=result)
        typed = [f"double {operand}" for operand in operands]
        if op in FUNCTIONS:
            return self.call(FUNCTIONS[op], result, typed)
        return self.call(f"bayesreg_scipy_{op.__name__}", result, [*typed, "i32 0"], _of_scipy(op))

    def loop(
        self, arguments: str, count: Any, before: list[str], inside: list[str], after: list[str]
    ) -> None:
        """Add a function that runs ``inside`` for %i from 0 to ``count`` - 1, at least once.

        The blocks are called %before and %inside. ``after`` must return a double.
        """
        name = f"loop{len(self._functions)}"
        self._functions[name] = "\n".join(
            [
                f"define double @{name}({arguments}) nounwind {{\nbefore:",
                *before,
                "br label %inside\ninside:\n%i = phi i64 [0, %before], [%next, %inside]",
                *inside,
                f"%next = add nuw nsw i64 %i, 1\n%more = icmp slt i64 %next, {count}",
                "br i1 %more, label %inside, label %after\nafter:",
                *after,
                "}",
            ]
        )

    @property
    def text(self) -> str:
        """The whole module as assembly."""
        return "\n".join([*self._declarations.values(), *self._functions.values()])

    def addresses(self) -> list[int]:
        """Compile the functions, or find them in a cache; their addresses, in the order added."""
        return library.printed(self.text, self._functions, self._symbols)
