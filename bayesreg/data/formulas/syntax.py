"""Parse one factor of a formula, such as ``log(x + 1)``, and check it against an allow-list.

Nothing here evaluates anything. Python's parser gives a tree, and each of its nodes must be a
column, a constant, or one of the operators and functions listed below.
"""

from __future__ import annotations

import ast
import operator
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data import limits
from bayesreg.data.formulas.transforms import STATEFUL

_UNARY_NAMES = "abs arctan ceil cos exp exp2 expm1 floor log log10 log1p log2 sign sin sqrt square"
# The functions of one row, each with its number of arguments.
ROWWISE: dict[str, tuple[Any, int]] = {
    **{name: (getattr(np, name), 1) for name in [*_UNARY_NAMES.split(), "tan", "tanh"]},
    **{name: (getattr(np, name), 2) for name in ("maximum", "minimum", "power")},
    **{name: (getattr(np, name), 3) for name in ("clip", "where")},
}
ROWWISE |= {f"np.{name}": entry for name, entry in ROWWISE.items()}
ROWWISE["float"] = (np.positive, 1)
# Each spelling of a contrast, and its name in formulaic.
CONTRASTS = {f"contr.{name}": name for name in ("treatment", "sum", "helmert", "diff", "poly")}
CONTRASTS |= {name.title(): name for name in CONTRASTS.values()} | {"contr.SAS": "SAS"}
# Functions of a whole column, and what to do instead.
_WHOLE_COLUMN = {
    **dict.fromkeys(
        ("mean", "average", "nanmean", "std", "sd", "var"),
        "Use center(x) or scale(x), which remember the training data.",
    ),
    **dict.fromkeys(
        ("median", "sum", "len", "quantile", "percentile", "min", "max"),
        "Write its value into the formula as a number; center(x) and scale(x) do so for the mean "
        "and sd. To compare two columns row by row, use minimum(a, b) or maximum(a, b).",
    ),
    **dict.fromkeys(
        ("lag", "lead", "shift", "diff", "cumsum"),
        "A formula has no spelling for it. Put the rows in time order, and add it as a column, as "
        "in data.assign(previous=data['x'].shift()); in a panel, shift data.groupby('id')['x'].",
    ),
    **dict.fromkeys(("rank", "sort"), "A formula has no spelling for it. Add it as a column."),
}
OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: np.logical_not,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
# A back-quoted column name, or a string.
QUOTED = re.compile(r"""`[^`]*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")


class NotAllowed(BayesRegError):
    """A term holds something that is off the allow-list."""


@dataclass(frozen=True)
class Expression:
    """A checked expression: its tree, the columns it reads and the functions it calls.

    It is a ``plain_factor`` if it is ``C(column, ...)``, which only takes the values as labels.
    """

    tree: ast.expr
    columns: tuple[str, ...]
    calls: tuple[str, ...]
    plain_factor: bool


def dotted(node: ast.AST) -> str:
    """The text of a name such as ``x`` or ``np.log``; "(...)" for any other node."""
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "(...)"


@lru_cache(maxsize=2048)
def parse(text: str, extra: frozenset[str] = frozenset()) -> Expression:
    """Parse and check ``text`` without evaluating any of it. ``extra`` are the user's functions."""
    limits.enforce(len(text), limits.FORMULA_LENGTH, "A term's length", "Shorten it.")
    # Q("name") is the one spelling of a column that Python's parser leaves untouched.
    source = QUOTED.sub(lambda m: f"Q({m[0][1:-1]!r})" if m[0][0] == "`" else m[0], text)
    try:
        tree = ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise BayesRegError(f"The term {text[:200]!r} is not a valid expression.") from None
    columns: list[str] = []
    calls: list[str] = []

    def refuse(what: str) -> NotAllowed:
        """The error for a function or a construct that is not allowed, with its remedy."""
        if remedy := _WHOLE_COLUMN.get(what.rpartition(".")[2]):
            return NotAllowed(
                f"{what} in {text!r} is not allowed: it uses a whole column, so new rows would get "
                f"other values. {remedy}"
            )
        if what == "offset":
            return NotAllowed(
                f"offset in {text!r} is not allowed here. An offset is a term of its own, as in "
                f"y ~ x + offset(log(days)), outside any bracket, interaction or group term."
            )
        valid = [name for name in ROWWISE if "." not in name] + [*STATEFUL, "C", "I", *extra]
        return NotAllowed(
            f"{what!r} in the term {text!r} is not allowed in a formula. Terms may use columns, "
            f"numbers, arithmetic, comparisons and the functions {listing(sorted(valid), 60)}. "
            f"From Python, pass your own with functions={{'name': f}}."
        )

    def visit(node: ast.expr, depth: int) -> None:
        """Check a node and its children, and record the columns and functions that they use."""
        limits.enforce(depth, limits.EXPRESSION_DEPTH, "A term's nesting", "Precompute a column.")
        children: list[ast.expr] = []
        match node:
            case ast.Name(id=name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                columns.append(name)
            case ast.Constant(value=int() | float() | str() | None):
                pass
            case ast.Attribute() if dotted(node) == "np.pi":
                pass
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in OPERATORS:
                children = [a, b]
            case ast.UnaryOp(sign, a) if type(sign) in OPERATORS:
                children = [a]
            case ast.List(items) | ast.Tuple(items):
                children = items
            case ast.Call(function, args, keywords):
                name = dotted(function)
                if name not in (*ROWWISE, *STATEFUL, *CONTRASTS, "C", "I", *extra):
                    raise refuse(name)
                if any(k.arg is None or k.arg.startswith("_") for k in keywords):
                    raise refuse(ast.unparse(node))
                calls.append(name)
                children = [*args, *(k.value for k in keywords)]
                if name == "C":
                    children[1:] = [c for c in children[1:] if dotted(c) not in CONTRASTS]
            case ast.Attribute():
                raise refuse(dotted(node))
            case _:
                raise refuse(ast.unparse(node)[:80])
        for child in children:
            visit(child, depth + 1)

    try:
        visit(tree, 1)
    except RecursionError:
        raise BayesRegError(f"The term {text[:200]!r} is nested too deeply; simplify it.") from None
    if not columns:
        raise BayesRegError(f"The term {text!r} uses no column; expected at least one.")
    match tree:
        case ast.Call(ast.Name("C"), [ast.Name() | ast.Call(ast.Name("Q")), *_]):
            plain_factor = "C" not in extra and len(columns) == 1
        case _:
            plain_factor = False
    return Expression(tree, tuple(dict.fromkeys(columns)), tuple(calls), plain_factor)
