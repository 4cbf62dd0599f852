"""Check and evaluate one factor of a formula, such as ``log(x + 1)``.

Nothing is passed to ``eval``. The text is parsed, every node is checked against an allow-list,
and a small interpreter walks the tree. Only the stateful transforms see a whole column, and only
while learning, so a row's value never depends on other rows.
"""

from __future__ import annotations

import ast
import operator
import pickle
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, listing, unknown
from bayesreg.data import limits
from bayesreg.data.formulas import transforms
from bayesreg.data.formulas.transforms import STATEFUL
from bayesreg.data.table import is_labels, label_of, numbers, require_finite

type Functions = Mapping[str, Callable[..., Any]]

_UNARY_NAMES = "abs arctan ceil cos exp exp2 expm1 floor log log10 log1p log2 sign sin sqrt square"
_ROWWISE: dict[str, tuple[Any, int]] = {
    **{name: (getattr(np, name), 1) for name in [*_UNARY_NAMES.split(), "tan", "tanh"]},
    **{name: (getattr(np, name), 2) for name in ("maximum", "minimum", "power")},
    **{name: (getattr(np, name), 3) for name in ("clip", "where")},
}
_ROWWISE |= {f"np.{name}": entry for name, entry in _ROWWISE.items()}
_ROWWISE["float"] = (np.positive, 1)
_CONTRASTS = {f"contr.{name}": name for name in ("treatment", "sum", "helmert", "diff", "poly")}
_CONTRASTS |= {name.title(): name for name in _CONTRASTS.values()} | {"contr.SAS": "SAS"}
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
_OPERATORS: dict[type, Any] = {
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
QUOTED = re.compile(r"""`[^`]*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")


class NotAllowed(BayesRegError):
    """A term holds something that is off the allow-list."""


class OwnFunctions(dict[str, Callable[..., Any]]):
    """The user's functions by name. They survive pickle even if they are lambdas."""

    def __reduce__(self) -> tuple[Any, ...]:
        if not self:
            return OwnFunctions, ()
        import cloudpickle

        return _unpickled, (cloudpickle.dumps(dict(self)),)

    def __deepcopy__(self, memo: Any) -> OwnFunctions:
        return OwnFunctions(self)


def _unpickled(functions: bytes) -> OwnFunctions:
    return OwnFunctions(pickle.loads(functions))


@dataclass(frozen=True)
class Expression:
    """A checked expression: its tree, the columns it reads and the functions it calls.

    It is a ``plain_factor`` if it is ``C(column, ...)``, which only takes the values as labels.
    """

    text: str
    tree: ast.expr
    columns: tuple[str, ...]
    calls: tuple[str, ...]
    plain_factor: bool = False


@dataclass(frozen=True)
class Coded:
    """What ``C(...)`` gives: labels, with the declared contrast and levels."""

    values: Any
    contrast: Any = None
    levels: list[Any] | None = None


def dotted(node: ast.expr) -> str:
    """A name such as ``np.log``; "(...)" for any other node."""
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
        valid = [name for name in _ROWWISE if "." not in name] + [*STATEFUL, "C", "I", *extra]
        return NotAllowed(
            f"{what!r} in the term {text!r} is not allowed in a formula. Terms may use columns, "
            f"numbers, arithmetic, comparisons and the functions {listing(sorted(valid), 60)}. "
            f"From Python, pass your own with functions={{'name': f}}."
        )

    def visit(node: ast.expr, depth: int) -> None:
        limits.enforce(depth, limits.EXPRESSION_DEPTH, "A term's nesting", "Precompute a column.")
        children: list[ast.expr] = []
        match node:
            case ast.Name(id=name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                columns.append(name)
            case ast.Constant(value=int() | float() | str() | None):
                pass
            case ast.Attribute() if dotted(node) == "np.pi":
                pass
            case ast.BinOp(a, op, b) if type(op) in _OPERATORS:
                children = [a, b]
            case ast.Compare(a, [test], [b]) if type(test) in _OPERATORS:
                children = [a, b]
            case ast.UnaryOp(sign, a) if type(sign) in _OPERATORS:
                children = [a]
            case ast.List(items) | ast.Tuple(items):
                children = items
            case ast.Call(function, args, keywords):
                name = dotted(function)
                if name not in (*_ROWWISE, *STATEFUL, *_CONTRASTS, "C", "I", *extra):
                    raise refuse(name)
                if any(k.arg is None or k.arg.startswith("_") for k in keywords):
                    raise refuse(ast.unparse(node))
                calls.append(name)
                children = [*args, *(k.value for k in keywords)]
                if name == "C":
                    children[1:] = [c for c in children[1:] if dotted(c) not in _CONTRASTS]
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
    return Expression(text, tree, tuple(dict.fromkeys(columns)), tuple(calls), plain_factor)


def constant(node: ast.expr) -> Any:
    """The value of an option such as ``2 * np.pi``; None if it needs more than arithmetic."""
    names = (n.id for n in ast.walk(node) if isinstance(n, ast.Name))
    if set(names) - {"np"} or any(isinstance(n, ast.Call) for n in ast.walk(node)):
        return None
    if any(isinstance(n, ast.Attribute) and dotted(n) != "np.pi" for n in ast.walk(node)):
        return None
    try:
        with np.errstate(all="ignore"):
            value = Evaluator(pd.DataFrame(), {})._value(node)
    except (AssertionError, KeyError, TypeError):
        return None
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list) for item in items):
        return None
    plain = [item.item() if isinstance(item, np.generic) else item for item in items]
    return plain if isinstance(value, list) else plain[0]


def _apply(function: Any, *values: np.ndarray) -> Any:
    """Call a row-wise function. A test on NaN gives NaN, not False, so that the row is reported."""
    applied = function(*values)
    tested = values[:1] if function is np.where else values if applied.dtype == bool else ()
    for value in tested:
        if (unknowable := np.isnan(value)).any():
            applied = np.where(unknowable, np.nan, applied)
    return applied


@dataclass
class Evaluator:
    """Evaluates expressions on a frame from ``table.select``.

    ``state`` maps each stateful call to what it learned. With ``learning`` on, a missing entry is
    learned from these rows, each counted by its weight. The ``spanned`` calls are splines whose
    constant other terms hold already.
    """

    frame: pd.DataFrame
    state: dict[str, Any]
    functions: Functions = field(default_factory=dict)
    learning: bool = False
    weights: np.ndarray | None = None
    spanned: Collection[str] = ()

    def __call__(self, text: str) -> Any:
        """Return a Series, an array of one or more columns, a dict of columns, or `Coded`."""
        tree = parse(text, frozenset(self.functions)).tree
        try:
            with np.errstate(all="ignore"):
                return self._value(tree)
        except BayesRegError:
            raise
        except Exception as error:  # Transforms and users' functions may raise anything.
            raise BayesRegError(f"The term {text!r} could not be evaluated: {error}") from error

    def _number(self, node: ast.expr) -> Any:
        value = self._value(node)
        if isinstance(value, pd.Series):
            return numbers(value, " to be used in a calculation")
        if isinstance(value, str | list | dict | Coded):
            raise TypeError(f"{ast.unparse(node)} is not a number or a single column.")
        # Floats overflow to inf where Python's integers would grow without bound.
        return np.asarray(value, dtype=float)

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                return self.frame[name]
            case ast.Constant(value):
                return value
            case ast.Attribute():
                return np.pi
            case ast.List(items) | ast.Tuple(items):
                return [self._literal(item) for item in items]
            case ast.UnaryOp(sign, a):
                return _apply(_OPERATORS[type(sign)], self._number(a))
            case ast.Compare(a, [ast.Eq() | ast.NotEq() as same], [ast.Constant(str(label))]):
                return self._matches(self._value(a), label) == isinstance(same, ast.Eq)
            case ast.Compare(ast.Constant(str(label)), [ast.Eq() | ast.NotEq() as same], [a]):
                return self._matches(self._value(a), label) == isinstance(same, ast.Eq)
            case ast.Compare(a, [ast.Eq() | ast.NotEq() as same], [b]) if self._labels(a, b):
                first, second = (np.asarray(self._value(side)) for side in (a, b))
                return (first == second) == isinstance(same, ast.Eq)
            case ast.Compare(
                a, [ast.Eq() | ast.NotEq() as same], [ast.Constant(int() | float() as level)]
            ) if self._labels(a):
                return self._matches(self._value(a), label_of(level)) == isinstance(same, ast.Eq)
            case ast.BinOp(a, op, b):
                return _apply(_OPERATORS[type(op)], self._number(a), self._number(b))
            case ast.Compare(a, [test], [b]):
                return _apply(_OPERATORS[type(test)], self._number(a), self._number(b))
        assert isinstance(node, ast.Call)
        return self._call(node)

    def _labels(self, *nodes: ast.expr) -> bool:
        """Whether each node is a column of labels."""
        bare = all(dotted(getattr(n, "func", n)) == "Q" or isinstance(n, ast.Name) for n in nodes)
        return bare and all(is_labels(self._value(node)) for node in nodes)

    def _matches(self, column: Any, label: str) -> np.ndarray:
        if not (isinstance(column, pd.Series) and is_labels(column)):
            raise TypeError(f"numbers cannot be compared with the text {label!r}.")
        label = label_of(label)
        if self.learning and label not in column.cat.categories:
            raise unknown(f"level of {column.name!r},", label, column.cat.categories)
        return (column == label).to_numpy()

    def _literal(self, node: ast.expr) -> Any:
        from formulaic.transforms import ContrastsRegistry

        name = dotted(node.func if isinstance(node, ast.Call) else node)
        if name not in _CONTRASTS:
            value = self._value(node)
            if isinstance(value, pd.Series | np.ndarray) and np.ndim(value):
                raise TypeError(f"the option {ast.unparse(node)} must be a constant.")
            return value
        args, options = self._options(node, 0) if isinstance(node, ast.Call) else ([], {})
        if _CONTRASTS[name] in ("treatment", "SAS"):
            bases = [label_of(base) for base in (*args, *options.values())]
            args, options = bases, {}
        return getattr(ContrastsRegistry, _CONTRASTS[name])(*args, **options)

    def _options(self, node: ast.Call, skip: int) -> tuple[list[Any], dict[str, Any]]:
        named = {str(k.arg): self._literal(k.value) for k in node.keywords}
        return [self._literal(arg) for arg in node.args[skip:]], named

    def _call(self, node: ast.Call) -> Any:
        name = dotted(node.func)
        if name in self.functions:
            return self._own(name, node)
        if name in STATEFUL:
            return self._stateful(name, node)
        if name == "C":
            args, options = self._options(node, 1)
            if "contrasts" in options:
                options["contrast"] = options.pop("contrasts")
            coded = Coded(self._value(node.args[0]), *args, **options)
            if np.shape(coded.values) != (len(self.frame),):
                raise TypeError("C takes one column.")
            if not isinstance(coded.levels, list | None):
                raise TypeError("levels must be a list, such as ['low', 'high'].")
            return coded
        function, count = _ROWWISE.get(name, (None, 1))
        if len(node.args) != count or node.keywords or name in _CONTRASTS:
            raise TypeError(f"{name} takes {count} argument(s), by position.")
        if function is None:
            return self._value(node.args[0])
        return _apply(function, *map(self._number, node.args))

    def _stateful(self, name: str, node: ast.Call) -> Any:
        x, key = self._number(node.args[0]), ast.unparse(node)
        if x.shape != (len(self.frame),):
            raise TypeError(f"{name} takes one column.")
        # Left to the transform, one bad row would spoil them all.
        require_finite(x, self.frame.index, ast.unparse(node.args[0]))
        call = transforms.Call.of(name, key, *self._options(node, 1), rows=len(x))
        if key not in self.state:
            if not self.learning:
                raise BayesRegError(f"The model holds no training state for {key}.")
            self.state[key] = call.learn(x, self.weights, key in self.spanned)
        return call.apply(x, self.state[key], new=not self.learning)

    def _own(self, name: str, node: ast.Call) -> np.ndarray:
        def plain(arg: ast.expr) -> Any:
            value = self._value(arg)
            return np.asarray(value) if isinstance(value, pd.Series) else value

        args = [plain(arg) for arg in node.args]
        options = {str(k.arg): plain(k.value) for k in node.keywords}

        def on(rows: slice) -> np.ndarray:
            def cut(value: Any) -> Any:
                return value[rows].copy() if isinstance(value, np.ndarray) and value.ndim else value

            keywords = {key: cut(value) for key, value in options.items()}
            return np.asarray(self.functions[name](*map(cut, args), **keywords), dtype=float)

        whole, n = on(slice(None)), len(self.frame)
        for part in (slice(1), slice(n - 1, n), slice(n // 2, n)) if self.learning else ():
            if whole.shape[:1] != (n,) or not np.allclose(
                on(part), whole[part], rtol=1e-9, atol=0, equal_nan=True
            ):
                raise BayesRegError(
                    f"The function {name!r} must give one value per row, from that row alone, but "
                    f"its result changes with the other rows. Use center(x) or scale(x) instead."
                )
        return whole


def repeated(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Repeat each row by its frequency weight."""
    if weights is None:
        return values
    remedy = "This step writes the repeated rows out; use fewer, or precompute the column."
    limits.enforce(weights.sum(), limits.REPEATED_ROWS, "The sum of the weights", remedy)
    return np.repeat(values, weights.astype(np.int64), axis=0)
