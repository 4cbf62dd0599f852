"""Evaluate one factor of a formula, such as ``log(x + 1)``, on the rows of a table.

Nothing is passed to ``eval``: a small interpreter walks the tree that syntax.py has checked. Only
the stateful transforms see a whole column, and only while learning, so a row's value never depends
on other rows.
"""

from __future__ import annotations

import ast
import pickle
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, unknown
from bayesreg.data.formulas import transforms
from bayesreg.data.formulas.syntax import (
    CONTRASTS,
    OPERATORS,
    ROWWISE,
    dotted,
    parse,
)
from bayesreg.data.formulas.transforms import STATEFUL
from bayesreg.data.labels import label_of
from bayesreg.data.table import is_labels, numbers, require_finite

type Functions = Mapping[str, Callable[..., Any]]


class OwnFunctions(dict[str, Callable[..., Any]]):
    """The user's functions by name. They survive pickle even if they are lambdas."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the user's formula functions with cloudpickle, which can handle lambdas."""
        import cloudpickle

        try:
            return _unpickled, (cloudpickle.dumps(dict(self)),)
        except (pickle.PicklingError, TypeError):
            # A function that holds a lock or a connection cannot be pickled, but copies share it.
            return OwnFunctions, (dict(self),)


def _unpickled(functions: bytes) -> OwnFunctions:
    """Rebuild the user's formula functions, by name, from the bytes that cloudpickle made."""
    return OwnFunctions(pickle.loads(functions))


@dataclass(frozen=True)
class Coded:
    """What ``C(...)`` gives: labels, with the declared contrast and levels."""

    values: Any
    contrast: Any = None
    levels: list[Any] | None = None


def constant(node: ast.expr) -> Any:
    """Evaluate a parsed constant such as ``2 * np.pi``; None if it uses a column or a call."""
    for part in ast.walk(node):
        named = isinstance(part, ast.Name | ast.Attribute | ast.Call)
        if named and dotted(part) not in ("np", "np.pi"):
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
        """Evaluate an expression from a formula, such as ``log(x + 1)``, on the table's rows.

        Returns a Series, an array of one or more columns, a dict of columns, or for ``C(...)`` a
        `Coded`.
        """
        tree = parse(text, frozenset(self.functions)).tree
        try:
            with np.errstate(all="ignore"):
                return self._value(tree)
        except BayesRegError:
            raise
        except Exception as error:  # Transforms and users' functions may raise anything.
            raise BayesRegError(f"The term {text!r} could not be evaluated: {error}") from error

    def _number(self, node: ast.expr) -> Any:
        """Evaluate a node as an array of floats. Labels and lists are errors."""
        value = self._value(node)
        if isinstance(value, pd.Series):
            return numbers(value, " to be used in a calculation")
        if isinstance(value, str | list | dict | Coded):
            raise TypeError(f"{ast.unparse(node)} is not a number or a single column.")
        # Floats overflow to inf where Python's integers would grow without bound.
        return np.asarray(value, dtype=float)

    def _value(self, node: ast.expr) -> Any:
        """Evaluate a node of an expression's syntax tree, giving a column or a constant."""
        match node:
            case ast.Name(id=name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                return self.frame[name]
            case ast.Constant(value):
                return value
            case ast.Attribute():
                return np.pi
            case ast.List(items) | ast.Tuple(items):
                return list(map(self._option_value, items))
            case ast.UnaryOp(sign, a):
                return _apply(OPERATORS[type(sign)], self._number(a))
            case ast.Compare(a, [ast.Eq() | ast.NotEq() as test], [b]) if (
                equal := self._equal_labels(a, b)
            ) is not None:
                return equal == isinstance(test, ast.Eq)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
                return _apply(OPERATORS[type(op)], self._number(a), self._number(b))
        assert isinstance(node, ast.Call)
        return self._call(node)

    def _equal_labels(self, left: ast.expr, right: ast.expr) -> np.ndarray | None:
        """Evaluate ``left == right`` on categorical columns, as a row mask; None for numbers."""
        match left, right:
            case (column, ast.Constant(str(label))) | (ast.Constant(str(label)), column):
                return self._has_label(self._value(column), label)
            case _ if self._are_label_columns(left, right):
                return np.asarray(self._value(left)) == np.asarray(self._value(right))
            case _, ast.Constant(int() | float() as level) if self._are_label_columns(left):
                return self._has_label(self._value(left), label_of(level))
        return None

    def _are_label_columns(self, *nodes: ast.expr) -> bool:
        """Whether every node is the bare name of a column of labels."""
        bare = all(dotted(getattr(n, "func", n)) == "Q" or isinstance(n, ast.Name) for n in nodes)
        return bare and all(is_labels(self._value(node)) for node in nodes)

    def _has_label(self, column: Any, label: str) -> np.ndarray:
        """A mask of the rows on which ``column`` equals ``label``."""
        if not is_labels(column):
            raise TypeError(f"numbers cannot be compared with the text {label!r}.")
        label = label_of(label)
        if self.learning and label not in column.cat.categories:
            raise unknown(f"level of {column.name!r},", label, column.cat.categories)
        return (column == label).to_numpy()

    def _option_value(self, node: ast.expr) -> Any:
        """Evaluate an option of a call, which must be a constant or a contrast."""
        from formulaic.transforms import ContrastsRegistry

        name = dotted(getattr(node, "func", node))
        if name not in CONTRASTS:
            value = self._value(node)
            if isinstance(value, pd.Series | np.ndarray) and np.ndim(value):
                raise TypeError(f"the option {ast.unparse(node)} must be a constant.")
            return value
        args, options = self._options(node, 0) if isinstance(node, ast.Call) else ([], {})
        if CONTRASTS[name] in ("treatment", "SAS"):
            args = [label_of(base) for base in (*args, *options.values())]
            options = {}
        return getattr(ContrastsRegistry, CONTRASTS[name])(*args, **options)

    def _options(self, node: ast.Call, skip: int) -> tuple[list[Any], dict[str, Any]]:
        """Evaluate the constant arguments of a call in a formula, such as ``df=4`` in ``bs``.

        Returns the positional ones after the first ``skip`` as a list, and the named ones as a
        dict.
        """
        named = {str(k.arg): self._option_value(k.value) for k in node.keywords}
        return list(map(self._option_value, node.args[skip:])), named

    def _call(self, node: ast.Call) -> Any:
        """Evaluate a call of the user's function, a transform, ``C``, ``I`` or a NumPy one."""
        name = dotted(node.func)
        if name in self.functions:
            return self._call_user_function(name, node)
        if name in STATEFUL:
            return self._call_transform(name, node)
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
        function, count = ROWWISE.get(name, (None, 1))
        if len(node.args) != count or node.keywords or name in CONTRASTS:
            raise TypeError(f"{name} takes {count} argument(s), by position.")
        if function is None:
            return self._value(node.args[0])
        return _apply(function, *map(self._number, node.args))

    def _call_transform(self, name: str, node: ast.Call) -> Any:
        """Apply a transform such as ``scale`` or ``bs``. In training, first learn its state.

        The state is what new rows must share with the training rows, such as a mean or the knots.
        """
        x = self._number(node.args[0])
        key = ast.unparse(node)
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

    def _call_user_function(self, name: str, node: ast.Call) -> np.ndarray:
        """Call one of the user's functions. In training, check that it works row by row."""
        args = list(map(self._value, node.args))
        options = {str(k.arg): self._value(k.value) for k in node.keywords}

        def on(rows: slice) -> np.ndarray:
            """The function's result on a slice of the rows."""

            def cut(value: Any) -> Any:
                """Copy the slice of a column as a NumPy array; a constant stays as it is."""
                column = isinstance(value, pd.Series | np.ndarray) and value.ndim
                return np.asarray(value)[rows].copy() if column else value

            keywords = {key: cut(value) for key, value in options.items()}
            return np.asarray(self.functions[name](*map(cut, args), **keywords), dtype=float)

        whole = on(slice(None))
        n = len(self.frame)
        for part in (slice(1), slice(n - 1, n), slice(n // 2, n)) if self.learning else ():
            if whole.shape[:1] != (n,) or not np.allclose(
                on(part), whole[part], rtol=1e-9, atol=0, equal_nan=True
            ):
                raise BayesRegError(
                    f"The function {name!r} must give one value per row, from that row alone, but "
                    f"its result changes with the other rows. Use center(x) or scale(x) instead."
                )
        return whole
