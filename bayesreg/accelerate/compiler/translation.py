"""Translate the `routines` from Python's syntax tree to LLVM's assembly language.

They use a small part of Python: numbers, the types in `language`, ``for`` over a ``range``, ``if``,
and calls of each other. A variable keeps the type of its first value. Numba compiles the same
loops too, but takes five times as long, which is most of a user's first fit.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple, get_args, get_type_hints

import numpy as np

from bayesreg.accelerate.compiler.llvm import number
from bayesreg.accelerate.routines import language
from bayesreg.accelerate.routines.language import Index, Single, Struct

_TYPES: dict[Any, str] = {float: "double", Single: "float", int: "i64", Index: "i32", bool: "i1"}
_TYPES[type(None)] = "void"
# A number is widened to the later of these.
_RANKS: list[Any] = [bool, Index, int, Single, float]
_CONVERSIONS: dict[tuple[Any, Any], str] = {
    **{(bool, int): "zext", (Index, int): "zext", (bool, float): "uitofp", (int, float): "sitofp"},
    **{(Single, float): "fpext", (float, Single): "fptrunc", (float, int): "fptosi"},
}
# The instructions for integers and for floats. // and % are for
# integers that are not negative, and >> brings in zeros.
_ARITHMETIC: dict[type, tuple[str, str]] = {
    ast.Add: ("add", "fadd"),
    ast.Sub: ("sub", "fsub"),
    ast.Mult: ("mul", "fmul"),
    ast.Div: ("", "fdiv"),
    ast.FloorDiv: ("sdiv", ""),
    ast.Mod: ("srem", ""),
    ast.LShift: ("shl", ""),
    ast.RShift: ("lshr", ""),
    ast.BitAnd: ("and", ""),
    ast.BitOr: ("or", ""),
}
_COMPARISONS: dict[type, tuple[str, str]] = {
    **{ast.Lt: ("slt", "olt"), ast.LtE: ("sle", "ole"), ast.Eq: ("eq", "oeq")},
    **{ast.Gt: ("sgt", "ogt"), ast.GtE: ("sge", "oge"), ast.NotEq: ("ne", "une")},
}
_OF_A_FLOAT: dict[Any, str] = {abs: "fabs", math.sqrt: "sqrt", math.log: "log", np.rint: "rint"}
_DECLARATIONS = [
    *(f"declare double @llvm.{name}.f64(double)" for name in _OF_A_FLOAT.values()),
    "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)",
    "declare i64 @malloc(i64) nounwind",
    "declare void @free(i64) nounwind",
]


class _Value(NamedTuple):
    """A register or a literal, and its type in Python."""

    text: str
    kind: Any

    def __str__(self) -> str:
        return f"{_type(self.kind)} {self.text}"


def _type(kind: Any) -> str:
    """LLVM's name of a type. A struct is its address."""
    return _TYPES.get(kind, "ptr")


def _is_struct(kind: Any) -> bool:
    """Whether a type is a struct."""
    return isinstance(kind, type) and issubclass(kind, Struct)


class _Function:
    """Translates one function. Each variable gets a slot in memory, which LLVM optimises away."""

    def __init__(self, function: Any, symbol: Callable[[Any], str]) -> None:
        """``symbol`` gives the name of any function that this one calls."""
        self.function = function
        self.symbol = symbol
        self.flags = "reassoc contract nsz" if hasattr(function, "any_order") else "contract"
        self.slots: dict[str, _Value] = {}
        self.lines: list[str] = []
        self.exits: list[str] = []
        self.arguments = get_type_hints(function)
        self.result = self.arguments.pop("return")

    def text(self) -> str:
        """The function's definition."""
        for name, kind in self.arguments.items():
            self.assign(ast.Name(name), _Value(f"%{name}.given", kind))
        (definition,) = ast.parse(inspect.getsource(self.function)).body
        assert isinstance(definition, ast.FunctionDef)
        if _type(self.result) != "void" and not isinstance(definition.body[-1], ast.Return):
            raise self.refusal("it does not end with a return")
        self.statements(definition.body)
        given = ", ".join(f"{_type(kind)} %{name}.given" for name, kind in self.arguments.items())
        always = "alwaysinline" if hasattr(self.function, "inlined") else ""
        head = f"{_type(self.result)} @{self.symbol(self.function)}({given}) nounwind {always}"
        slots = [f"{slot.text} = alloca {_type(slot.kind)}" for slot in self.slots.values()]
        end = "ret void" if _type(self.result) == "void" else "unreachable"
        return "\n".join([f"define {head} {{", *slots, *self.lines, end, "}"])

    def refusal(self, what: str) -> TypeError:
        """The error for code that is outside the language."""
        return TypeError(f"The routine {self.function.__name__} cannot be compiled: {what}.")

    def emit(self, kind: Any, instruction: str) -> _Value:
        """Add an instruction, whose result has this type."""
        value = _Value(f"%r.{len(self.lines)}", kind)
        self.lines.append(instruction if _type(kind) == "void" else f"{value.text} = {instruction}")
        return value

    def convert(self, value: _Value, kind: Any) -> _Value:
        """A value as another type: any as a truth value, or a number as another kind of number."""
        if value.kind == kind:
            return value
        if kind is bool:
            zero = {"double": "fcmp une {}, 0.0", "ptr": "icmp ne {}, null"}
            return self.emit(bool, zero.get(_type(value.kind), "icmp ne {}, 0").format(value))
        if (value.kind, kind) not in _CONVERSIONS:
            raise self.refusal(f"{value.kind} is used as {kind}")
        return self.emit(kind, f"{_CONVERSIONS[value.kind, kind]} {value} to {_type(kind)}")

    def passed(self, value: _Value, kind: Any) -> _Value:
        """A value as the type of what takes it, which never drops a fraction unasked."""
        if (value.kind, kind) == (float, int):
            raise self.refusal("a float is used as an int")
        return self.convert(value, kind)

    def alike(self, *values: _Value, least: Any = int) -> list[_Value]:
        """Numbers widened to one type."""
        kind = max([least, *(value.kind for value in values)], key=_RANKS.index)
        return [self.convert(value, kind) for value in values]

    def constant(self, node: ast.expr) -> Any:
        """The object that a literal, a global name or a module's attribute is; otherwise None."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name not in self.slots:
                return (vars(builtins) | self.function.__globals__)[name]
            case ast.Attribute(owner, name) if inspect.ismodule(module := self.constant(owner)):
                return getattr(module, name)
            case ast.Subscript(owner, ast.Constant(k)) if items := self.constant(owner):
                return items[k]
        return None

    def moved(self, pointer: _Value, count: _Value) -> _Value:
        """A pointer, moved on by ``count`` entries."""
        (entry,) = get_args(pointer.kind)
        size = f"[{len(entry.fields())} x i64]" if _is_struct(entry) else _type(entry)
        return self.emit(
            pointer.kind, f"getelementptr {size}, {pointer}, {self.passed(count, int)}"
        )

    def place(self, node: ast.expr) -> _Value:
        """The address of a variable, an entry or a field, with the type of what is there."""
        match node:
            case ast.Name(name):
                return self.slots[name]
            case ast.Subscript(owner, index):
                pointer = self.moved(self.value(owner), self.value(index))
                return _Value(pointer.text, *get_args(pointer.kind))
            case ast.Attribute(owner, name):
                fields = (struct := self.value(owner)).kind.fields()
                at = list(fields).index(name)
                return _Value(
                    self.emit(int, f"getelementptr i64, {struct}, i64 {at}").text, fields[name]
                )
        raise self.refusal(ast.unparse(node))

    def arithmetic(self, op: ast.operator, left: _Value, right: _Value) -> _Value:
        """The result of a binary operator."""
        if isinstance(op, ast.Add) and left.kind not in _RANKS:
            return self.moved(left, right)
        of_integers, of_floats = _ARITHMETIC[type(op)]
        left, right = self.alike(left, right, least=int if of_integers else float)
        if left.kind is not int and not of_floats:
            raise self.refusal(f"{type(op).__name__} is applied to a float")
        instruction = of_integers if left.kind is int else f"{of_floats} {self.flags}"
        return self.emit(left.kind, f"{instruction} {left}, {right.text}")

    def value(self, node: ast.expr) -> _Value:
        """The value of an expression. All the operands of ``and`` and ``or`` are worked out."""
        if isinstance(known := self.constant(node), float):
            return _Value(number(known), float)
        if isinstance(known, int):
            return _Value(str(known), int)
        match node:
            case ast.Name() | ast.Subscript() | ast.Attribute():
                place = self.place(node)
                if isinstance(node, ast.Subscript) and _is_struct(place.kind):
                    return place
                loaded = self.emit(place.kind, f"load {_type(place.kind)}, ptr {place.text}")
                return self.convert(loaded, int) if loaded.kind is Index else loaded
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return self.arithmetic(op, self.value(left), self.value(right))
            case ast.UnaryOp(ast.USub(), operand):
                own = self.value(operand)
                return self.emit(
                    own.kind, f"sub i64 0, {own.text}" if own.kind is int else f"fneg {own}"
                )
            case ast.UnaryOp(ast.Not(), operand):
                return self.emit(bool, f"xor {self.convert(self.value(operand), bool)}, true")
            case ast.BoolOp(op, [left, right]):
                a, b = (self.convert(self.value(each), bool) for each in (left, right))
                return self.emit(bool, f"{type(op).__name__.lower()} {a}, {b.text}")
            case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
                a, b = self.alike(self.value(left), self.value(right))
                of_integers, of_floats = _COMPARISONS[type(op)]
                test = f"icmp {of_integers}" if a.kind is int else f"fcmp {of_floats}"
                return self.emit(bool, f"{test} {a}, {b.text}")
            case ast.IfExp(test, yes, no):
                result = ast.Name(f"either.{node.lineno}.{node.col_offset}")
                self.statements(
                    [ast.If(test, [ast.Assign([result], yes)], [ast.Assign([result], no)])]
                )
                return self.value(result)
            case ast.Call(function, [kind, operand], []) if (
                self.constant(function) is language.cast
            ):
                return self.cast(self.constant(kind), self.value(operand))
            case ast.Call(function, arguments, []):
                return self.call(self.constant(function), [*map(self.value, arguments)])
        raise self.refusal(ast.unparse(node))

    def cast(self, kind: Any, value: _Value) -> _Value:
        """The bits of a value as another type."""
        steps = {("i64", "ptr"): "inttoptr", ("ptr", "i64"): "ptrtoint"}
        step = steps.get((_type(value.kind), _type(kind)), "bitcast")
        return self.emit(kind, f"{step} {value} to {_type(kind)}")

    def call(self, function: Any, arguments: list[_Value]) -> _Value:
        """The result of a built-in function, or of another routine."""
        if function in _RANKS:
            return self.convert(arguments[0], function)
        if function in _OF_A_FLOAT:
            operand = self.convert(arguments[0], float)
            return self.emit(float, f"call double @llvm.{_OF_A_FLOAT[function]}.f64({operand})")
        if function is language.prefetch:  # To read, into the second-level cache, as data.
            return self.emit(
                type(None), f"call void @llvm.prefetch.p0({arguments[0]}, i32 0, i32 2, i32 1)"
            )
        if function is language.call:
            target = self.cast(language.Doubles, arguments[0]).text
            return self.emit(float, f"call double {target}({', '.join(map(str, arguments[1:]))})")
        kinds = get_type_hints(function)
        result = kinds.pop("return")
        given = ", ".join(
            str(self.passed(*pair)) for pair in zip(arguments, kinds.values(), strict=True)
        )
        if function is language.select:
            return self.emit(float, f"select {given}")
        name = (
            function.__name__ if function.__module__ == language.__name__ else self.symbol(function)
        )
        return self.emit(result, f"call {_type(result)} @{name}({given})")

    def assign(self, target: ast.expr, value: _Value) -> None:
        """Store a value in a variable, which may be new, or in an array's entry."""
        if isinstance(target, ast.Name):
            self.slots.setdefault(target.id, _Value(f"%{target.id}.slot", value.kind))
        place = self.place(target)
        self.lines.append(f"store {self.passed(value, place.kind)}, ptr {place.text}")

    def jump(self, instruction: str, then: str = "") -> None:
        """End a block of instructions, and begin the one called ``then``, or one that is dead."""
        self.lines += [instruction, f"{then or f'dead.{len(self.lines)}'}:"]

    def loop(self, counter: ast.expr, ends: list[_Value], body: list[ast.stmt]) -> None:
        """Translate ``for counter in range(*ends)``."""
        start, stop = (self.passed(end, int) for end in [_Value("0", int), *ends][-2:])
        name = f"for.{len(self.lines)}"
        self.assign(own := ast.Name(name), start)
        self.jump(f"br label %{name}", name)
        at = self.value(own)
        more = self.emit(bool, f"icmp slt {at}, {stop.text}")
        self.jump(f"br {more}, label %{name}.body, label %{name}.end", f"{name}.body")
        self.assign(counter, at)
        self.exits.append(f"{name}.end")
        self.statements(body)
        self.assign(own, self.emit(int, f"add nsw {at}, 1"))
        self.jump(f"br label %{name}", self.exits.pop())

    def statements(self, body: list[ast.stmt]) -> None:
        """Translate statements in turn."""
        for node in body:
            match node:
                case ast.Expr(ast.Constant()):
                    pass  # A docstring.
                case ast.Expr(expression):
                    self.value(expression)
                case ast.Assign([ast.Tuple(targets)], ast.Tuple(items)):
                    for target, value in zip(targets, [*map(self.value, items)], strict=True):
                        self.assign(target, value)
                case ast.Assign(targets, expression):
                    value = self.value(expression)
                    for target in targets:
                        self.assign(target, value)
                case ast.AugAssign(target, op, expression):
                    self.assign(
                        target, self.arithmetic(op, self.value(target), self.value(expression))
                    )
                case ast.For(counter, ast.Call(ast.Name("range"), [_] | [_, _] as ends), inner, []):
                    self.loop(counter, [*map(self.value, ends)], inner)
                case ast.If(test, yes, no):
                    holds, name = self.convert(self.value(test), bool), f"if.{len(self.lines)}"
                    self.jump(f"br {holds}, label %{name}, label %{name}.else", name)
                    self.statements(yes)
                    self.jump(f"br label %{name}.end", f"{name}.else")
                    self.statements(no)
                    self.jump(f"br label %{name}.end", f"{name}.end")
                case ast.Break():
                    self.jump(f"br label %{self.exits[-1]}")
                case ast.Return(None):
                    self.jump("ret void")
                case ast.Return(ast.expr() as expression):
                    self.jump(f"ret {self.passed(self.value(expression), self.result)}")
                case _:
                    raise self.refusal(ast.unparse(node))


def translate(functions: dict[str, Any]) -> str:
    """The assembly that defines these functions under these names, and all that they call."""
    names = {function: name for name, function in functions.items()}
    waiting = list(names)

    def symbol(function: Any) -> str:
        """A function's name. One that is new is translated in its turn."""
        if function not in names:
            names[function] = f"{function.__module__}.{function.__name__}"
            waiting.append(function)
        return names[function]

    # The list grows while it is read.
    return "\n".join([*_DECLARATIONS, *(_Function(each, symbol).text() for each in waiting)])
