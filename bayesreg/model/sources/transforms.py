"""Which transforms can be learned from summaries of partitions, and how."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence

from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas import syntax
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.formulas.transforms import SCALINGS, STATEFUL


def parsed(formula: Formula) -> dict[Source, syntax.Expression]:
    """The tree and the calls of every expression in a formula, the response first."""
    sources = (formula.response, *formula.sources)
    return {source: syntax.parse(source.code, formula.functions) for source in sources}


def _calls(tree: ast.AST, own: frozenset[str], names: Sequence[str]) -> list[ast.Call]:
    """The calls of ``names`` in a tree, but for raw powers, which learn nothing."""
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        and (name := ast.unparse(node.func)) in names
        and name not in own
        and not (name == "poly" and "raw=True" in map(ast.unparse, node.keywords))
    ]


def _refuse(node: ast.Call, why: str, remedy: str) -> BayesRegError:
    """The error for a transform that cannot be learned partition by partition."""
    return BayesRegError(
        f"{ast.unparse(node)} cannot be learned from a Dask table, because {why}. {remedy}"
    )


def stateful_calls(formula: Formula, label_sources: Collection[Source]) -> dict[str, ast.Call]:
    """The calls that learn from their first argument, by their keys in a recipe's state.

    One that needs a whole column at once is refused.
    ``label_sources`` are read as labels, so no such call may be inside them.
    """
    own = formula.functions
    by_call = {}
    for source, expression in parsed(formula).items():
        tree = expression.tree
        # These are evaluated in the very pass that learns the transforms.
        early = _calls(tree, own, ("C", *STATEFUL))
        inner = [node.args[0] for node in early if node.args]
        if source in label_sources:
            inner.append(tree)
        for node in (n for part in inner for n in _calls(part, own, STATEFUL)):
            why = "a transform, a factor or a response of labels is made from its result"
            raise _refuse(node, why, "Compute that column in the table first.")
        for node in _calls(tree, own, STATEFUL):
            call = ast.unparse(node)
            name = ast.unparse(node.func)
            keywords = {keyword.arg for keyword in node.keywords}
            if not node.args:
                raise BayesRegError(f"{call} needs a column as its first argument.")
            if name == "poly":
                remedy = "Write poly(scale(x), 2, raw=True), or x + I(x**2)."
                raise _refuse(node, "each orthogonal power would take a pass of its own", remedy)
            if name not in SCALINGS and (len(node.args) > 1 or "df" in keywords):
                remedy = f"Give the knots instead, as in {name}(x, knots=[1, 2, 3])."
                raise _refuse(node, "its knots are quantiles of a whole column", remedy)
            if "constraints" in keywords:
                remedy = "Use bs(x, knots=[...]), which needs no constraint."
                raise _refuse(node, "its constraint is computed from a whole column", remedy)
            by_call[call] = node
    return by_call
