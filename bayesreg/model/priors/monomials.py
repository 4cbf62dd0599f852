"""A design's columns as products of powers, and how they change when a predictor is shifted.

``x:z`` is a product of two predictors, ``I(x**2 / 100)`` a power of one, and ``g[T.b]:x`` a product
of ``x`` and a dummy column, which counts as a predictor too. Anything else, such as ``log(x)`` or
one column of a spline, is a predictor of its own.
"""

from __future__ import annotations

import ast
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np

from bayesreg.data.formulas import evaluation, syntax
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.design import Design
from bayesreg.data.formulas.factors import Factor

type Powers = frozenset[tuple[Hashable, int]]
# For each factor: its position in the design, whether its coding is reduced, and which column.
type Cell = tuple[tuple[int, bool, int], ...]
# For each column that holds a predictor: its derivative in that predictor, as {column: weight}.
type Derivative = dict[int, dict[int, float]]

_HIGHEST_POWER = 20


class Monomial(NamedTuple):
    """One column: ``multiple`` times the predictors' ``powers``, times a ``cell``'s indicator."""

    multiple: float
    powers: Powers
    cell: Cell

    @property
    def degree(self) -> int:
        """The sum of its powers."""
        return sum(power for _, power in self.powers)


def _of_expression(node: ast.expr, own: Collection[str]) -> tuple[float, Counter[Hashable]]:
    """Parse an expression into a constant multiple and the power of each predictor in it.

    ``own`` are the names of the user's functions, which are not looked into.
    """
    if isinstance(number := evaluation.constant(node), int | float) and 0 < abs(number) < np.inf:
        return float(number), Counter()
    name = syntax.dotted(node.func) if isinstance(node, ast.Call) else ""
    name = "" if name in own else name.removeprefix("np.")
    exponent: Any = None
    match node:
        case ast.Call(args=[ast.Constant(str(column))]) if name == "Q":
            return 1.0, Counter([column])
        case ast.Call(args=[base]) if name in ("I", "square"):
            exponent = 1 if name == "I" else 2
        case ast.Call(args=[base, power]) if name == "power":
            exponent = evaluation.constant(power)
        case ast.BinOp(base, ast.Pow(), power):
            exponent = evaluation.constant(power)
        case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
            (a, first) = _of_expression(left, own)
            (b, second) = _of_expression(right, own)
            if isinstance(operator, ast.Mult):
                return a * b, first + second
            if not second:
                return a / b, first
    if exponent in range(1, _HIGHEST_POWER + 1):
        multiple, powers = _of_expression(base, own)
        return multiple**exponent, Counter({p: int(n * exponent) for p, n in powers.items()})
    # An expression is told apart from a column that has its text as a name.
    text = ast.unparse(node)
    return 1.0, Counter([text if isinstance(node, ast.Name) else (Source(text, False), 0)])


def _of_factor(factor: Factor, own: Collection[str]) -> list[tuple[float, Counter[Hashable]]]:
    """The constant multiple and the predictors' powers in each column of one factor."""
    source = factor.source
    count = len(factor.suffixes)
    if factor.levels is None and source.lookup:
        return [(1.0, Counter([source.text]))]
    if factor.levels is None:
        tree = syntax.parse(source.text, frozenset(own)).tree
        if isinstance(tree, ast.Call) and syntax.dotted(tree.func) == "poly":
            raw = [*tree.args[2:], *(k.value for k in tree.keywords if k.arg == "raw")]
            if raw and evaluation.constant(raw[0]) and "poly" not in own:
                powers = (
                    ast.BinOp(tree.args[0], ast.Pow(), ast.Constant(n + 1)) for n in range(count)
                )
                return [_of_expression(power, own) for power in powers]
        if count == 1:
            return [_of_expression(tree, own)]
    return [(1.0, Counter([(source, j)])) for j in range(count)]


def monomials(design: Design, own: Collection[str]) -> list[Monomial]:
    """Write each column of ``design`` as a `Monomial`; ``own`` names the user's functions.

    A factor that any term codes with all its levels makes cells.
    """
    parts = {part for product in design.products for part in product.parts}
    whole = {k for k, reduced in parts if design.factors[k].levels is not None and not reduced}
    pieces = {k: _of_factor(f, own) for k, f in enumerate(design.factors) if k not in whole}
    columns = []
    for product in design.products:
        # The first factor varies fastest.
        backwards = product.parts[::-1]
        counts = (len(design.factors[k].names(reduced)) for k, reduced in backwards)
        for chosen in itertools.product(*map(range, counts)):
            used = [(k, reduced, j) for (k, reduced), j in zip(backwards, chosen, strict=True)]
            numeric = [pieces[k][j] for k, _, j in used if k not in whole]
            powers = sum((each for _, each in numeric), Counter[Hashable]())
            cell = tuple(sorted(part for part in used if part[0] in whole))
            multiple = math.prod(each for each, _ in numeric)
            columns.append(Monomial(multiple, frozenset(powers.items()), cell))
    return columns


def _in_dummies(design: Design, cell: Cell) -> dict[Hashable, float]:
    """Write the column of a combination of factor levels as a sum of products of dummies.

    Returns {product of dummies: weight}. A factor's first level has no dummy.
    """
    weights: dict[Hashable, float] = {(): 1.0}
    for k, reduced, j in cell:
        factor = design.factors[k]
        if reduced and factor.contrast is not None:
            values = np.array([row[j] for row in factor.contrast])
        else:
            levels = np.array(factor.levels)
            values = 1.0 * (levels == (levels[levels != factor.baseline] if reduced else levels)[j])
        values[1:] -= values[0]
        weights = {
            (key, k, level) if level else key: weight * values[level]
            for key, weight in weights.items()
            for level in np.flatnonzero(values).tolist()
        }
    return weights


def _combinations(
    design: Design, held: dict[Cell, int], wanted: set[Cell]
) -> dict[Cell, dict[int, float]]:
    """Write each ``wanted`` column of factor levels as a linear combination of design columns.

    ``held`` has the position of each available column. Returns {wanted: {position: weight}},
    without those that are no such combination.
    """
    found = {cell: {held[cell]: 1.0} for cell in wanted if cell in held}
    if not held or not (rest := sorted(wanted - set(found))):
        return found
    sums = [_in_dummies(design, cell) for cell in (*held, *rest)]
    rows = {key: row for row, key in enumerate(dict.fromkeys(itertools.chain(*sums)))}
    matrix = np.zeros((len(rows), len(sums)))
    for column, each in enumerate(sums):
        matrix[[rows[key] for key in each], column] = list(each.values())
    basis, targets = np.hsplit(matrix, [len(held)])
    weights = np.linalg.lstsq(basis, targets)[0].round(12)
    columns = list(held.values())
    for k in np.flatnonzero(np.abs(basis @ weights - targets).max(axis=0) < 1e-8):
        found[rest[k]] = {columns[j]: float(weights[j, k]) for j in np.flatnonzero(weights[:, k])}
    return found


def derivatives(design: Design, columns: list[Monomial]) -> dict[Hashable, Derivative]:
    """The columns' derivatives in each predictor whose origin does not matter to the model.

    That is so if the derivative of every column is a sum of columns: ``x * z`` is the same model
    wherever x and z have their zeros, and ``x:z`` alone is not.
    """
    held: dict[Powers, dict[Cell, int]] = defaultdict(dict)
    wanted: dict[Powers, set[Cell]] = defaultdict(set)
    lowered: dict[Hashable, list[tuple[int, int, Powers]]] = defaultdict(list)
    for k, column in enumerate(columns):
        held[column.powers].setdefault(column.cell, k)
        # Sorted, since the order of a set of strings differs between runs.
        for predictor, power in sorted(column.powers, key=repr):
            rest = column.powers - {(predictor, power)}
            rest |= {(predictor, power - 1)} if power > 1 else set()
            wanted[rest].add(column.cell)
            lowered[predictor].append((k, power, rest))
    sums = {powers: _combinations(design, held[powers], own) for powers, own in wanted.items()}
    return {
        predictor: {
            k: {
                j: weight * power * columns[k].multiple / columns[j].multiple
                for j, weight in sums[rest][columns[k].cell].items()
            }
            for k, power, rest in uses
        }
        for predictor, uses in lowered.items()
        if all(columns[k].cell in sums[rest] for k, _, rest in uses)
    }
