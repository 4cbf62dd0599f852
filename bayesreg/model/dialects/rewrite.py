"""A refused call of ``glm``, while it is edited into one that the user can paste."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, unknown
from bayesreg.data import table as tables
from bayesreg.data.formulas import brackets, dialect, evaluation, syntax
from bayesreg.data.formulas.names import StandIns
from bayesreg.data.partitions import header, is_dask
from bayesreg.model import families
from bayesreg.model.families import peer_names

_KEYWORD = re.compile(r"\s*([\w.]+)\s*=(?!=)(.*)", re.DOTALL)
# The arguments that a whole call in the advice spells out, or replaces.
_SPELT_OUT = ("family", "link", "missing")


def pieces(text: str, marks: str) -> list[str]:
    """The parts of ``text`` between any of the ``marks`` outside brackets, stripped of spaces."""
    return [piece.strip() for _, piece in brackets.split(text, marks)]


class PeerCall(NamedTuple):
    """A call in a formula, with its arguments as text."""

    text: str
    name: str
    positional: list[str]
    named: dict[str, str]

    def bind(self, *names: str) -> dict[str, str]:
        """The arguments by name, as R matches them to a function with these ``names``."""
        rest = [name for name in names if name not in self.named]
        return dict(zip(rest, self.positional, strict=False)) | self.named

    def refusal(self, reason: str) -> BayesRegError:
        """The error saying that this call from another package has no equivalent here, and why."""
        return BayesRegError(f"{self.text} has no counterpart here. {reason}")


class _AsPandas(ast.NodeTransformer):
    """Turns an expression of a formula into the same calculation on the table ``data``."""

    def __init__(self, names: StandIns) -> None:
        """Keep ``names``, which maps a formula's placeholder names back to the table's columns."""
        self.names = names

    def visit_Name(self, node: ast.Name) -> ast.expr:
        """A name becomes ``data["name"]``."""
        return ast.Subscript(ast.Name("data"), ast.Constant(self.names.name(node.id)))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        """A dotted name is no column, and stays as it is."""
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        """A negation, ``~x``, becomes ``x == 0``."""
        if isinstance(node.op, ast.Invert):  # On whole numbers, pandas' ~ would flip the bits.
            return ast.Compare(self.visit(node.operand), [ast.Eq()], [ast.Constant(0)])
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        """``I(x)`` and ``float(x)`` become x, and any other function becomes NumPy's."""
        name = syntax.dotted(node.func)
        arguments = [self.visit(arg) for arg in node.args]
        if name in ("I", "float") and arguments:
            return arguments[0]
        return ast.Call(ast.Attribute(ast.Name("np"), name.removeprefix("np.")), arguments, [])


class Rewrite:
    """The parts of the call. Its texts hold the stand-ins of `StandIns` for awkward names.

    ``options`` are further arguments and ``assigned`` are new columns, each as Python code;
    ``steps`` are further methods to call on the table. ``foreign`` lists what was respelt, and
    ``replaced`` the user's arguments that must go.
    """

    def __init__(self, formula: str, table: Any, arguments: Mapping[str, Any]) -> None:
        """Split a call's formula into its response, its right side and its auxiliary formulas."""
        self.table = table
        self.arguments = arguments
        self.frame = header(table) if is_dask(table) else tables.as_frame(table)
        self.names = StandIns(formula, self.frame.columns)
        first, *self.auxiliary = pieces(self.names.hide(formula), ";")
        sides = pieces(first, "~")
        if len(sides) != 2 or not all(sides):
            raise BayesRegError("Expected one response and one right side.")
        self.response, self.right = sides
        self.family = families.get(arguments["family"], arguments.get("link"))
        self.new_family: str | None = None
        self.options: dict[str, str] = {}
        self.assigned: dict[str, str] = {}
        self.steps: list[str] = []
        self.notes: list[str] = []
        self.foreign: list[str] = []
        self.replaced: list[str] = []

    def call_in(self, text: str) -> PeerCall | None:
        """Parse ``text`` as one function call; None if it is not, or the function is the user's."""
        name = re.match(r"\s*([\w.]+)", text)
        own = self.arguments.get("functions")
        inner = name and brackets.inside(text[name.end() :])
        if not name or inner is None or (isinstance(own, Mapping) and name[1] in own):
            return None
        call = PeerCall(text.strip(), name[1], [], {})
        for piece in filter(None, pieces(inner, ",")):
            if keyword := _KEYWORD.fullmatch(piece):
                call.named[keyword[1]] = keyword[2].strip()
            else:
                call.positional.append(piece)
        return call

    def _respelt(self, text: str) -> str:
        """An expression with R's operators and constants written as Python's."""
        return dialect.respell(text, self.frame.columns)

    def columns(self, text: str) -> list[str]:
        """The columns that an expression reads."""
        names = syntax.parse(self.names.show(self._respelt(text))).columns
        if absent := [name for name in names if name not in self.frame]:
            raise unknown("column", absent[0], self.frame.columns)
        return list(names)

    def values(self, text: str) -> pd.Series:
        """An expression's values in the complete rows; of a Dask table, in its first partition."""
        frame = self.table.partitions[0].compute() if is_dask(self.table) else self.frame
        rows = tables.select(frame, self.columns(text)).dropna()
        values = evaluation.Evaluator(rows, {})(self.names.show(self._respelt(text)))
        if np.shape(values) != (len(rows),):
            raise BayesRegError(f"{text} must give one number for each row.")
        return pd.Series(values)

    def constant(self, text: str) -> Any:
        """The value of an argument such as ``TRUE`` or ``c(1, 2)``; None if it reads a column."""
        node = ast.parse(self._respelt(f"option(value={text})"), mode="eval").body
        assert isinstance(node, ast.Call)
        return evaluation.constant(node.keywords[0].value)

    def code(self, text: str) -> str:
        """An expression as pandas code, in brackets unless it is a column."""
        self.columns(text)  # Refuses what is off the allow-list.
        tree = _AsPandas(self.names).visit(ast.parse(self._respelt(text), mode="eval").body)
        return ast.unparse(tree) if isinstance(tree, ast.Subscript) else f"({ast.unparse(tree)})"

    def unused(self, name: str) -> str:
        """``name``, or a name like it that no column has."""
        return self.unused(f"{name}_") if name in self.frame or name in self.assigned else name

    def add_column(self, name: str, code: str, *replaced: str) -> str:
        """Add a column computed by ``code`` to the suggested call, and return its unique name.

        If the formula has ``.``, the columns in the expressions ``replaced`` are subtracted from
        it.
        """
        self.assigned[name := self.unused(name)] = code
        if "." in pieces(self.right, "+-|"):  # Their columns must not become predictors through it.
            for column in dict.fromkeys(c for text in replaced for c in self.columns(text)):
                self.right += f" - {self.names.of(column)}"
        return name

    def argument(self, text: str, name: str) -> str:
        """Python code that passes the expression ``text`` as a number or as a column's name.

        A calculation is first added to the suggested call's table, as a new column ``name``.
        """
        if text.isidentifier() and self.names.name(text) in self.frame:
            return repr(self.names.name(text))
        if isinstance(number := self.constant(text), int | float):
            return repr(number)
        name = self.add_column(name, self.code(text), text)
        self.notes.append(f"The column {name} holds {text}.")
        return repr(name)

    def pass_as(self, option: str, text: str, name: str) -> None:
        """Add ``option=text`` to the suggested call; a calculation becomes a column, ``name``."""
        self.options[option] = self.argument(text, name)

    def as_factor(self, text: str) -> str:
        """Wrap a formula expression in ``C()`` to make it categorical, unless it is already."""
        labels = text.isidentifier() and tables.is_labels(self.values(text))
        return text if labels or text.startswith(("C(", "factor(")) else f"C({text})"

    def advice(self) -> str | None:
        """The error message that shows the call in our syntax; None if nothing was translated."""
        if not self.foreign:
            return None
        formula = "; ".join([f"{self.response} ~ {self.right}", *filter(None, self.auxiliary)])
        formula = repr(self.names.show(formula))
        notes = list(self.notes)
        options = [f"{name}={code}" for name, code in self.options.items()]
        if self.new_family or self.assigned or self.steps:
            remedy = self._whole_call(formula, options)
            given = {name for name, value in self.arguments.items() if value is not None}
            if given - {*_SPELT_OUT, *self.options, *self.replaced}:
                notes.append("Keep your other arguments.")
            if (self.assigned or self.steps) and not hasattr(self.table, "assign"):
                notes.append("There, data is the table as a pandas DataFrame.")
        else:
            remedy = f"{formula}, and pass {', '.join(options)}" if options else formula
        what = self.names.show(" and ".join(self.foreign))
        explained = "".join(f" {self.names.show(note)}" for note in notes)
        return f"Another package's spelling is not allowed here: {what}. Write {remedy}.{explained}"

    def _whole_call(self, formula: str, options: list[str]) -> str:
        """The code of a complete call of bayesreg, with any changes to the table and the family."""
        columns = ", ".join(f"{name}={code}" for name, code in self.assigned.items())
        table = "".join(["data", f".assign({columns})" if columns else "", *self.steps])
        family = families.get(self.new_family or self.family).name
        function = {"gaussian": "linear", "binomial": "logistic"}.get(family, "glm")
        first = [f"family={family!r}"] if function == "glm" else []
        if not self.new_family and not isinstance(self.arguments["family"], str):
            function = "glm"
            first = ["family=family"]
        first += peer_names.link_arguments(self.family)
        last = ["missing='drop'"] if self.arguments.get("missing") == "drop" else []
        return f"br.{function}({', '.join([formula, table, *first, *options, *last])})"
