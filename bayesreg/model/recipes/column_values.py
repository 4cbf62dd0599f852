"""What the training rows show of each predictor column, which decides the kind of its effect."""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesreg.data import table
from bayesreg.data.formulas import syntax
from bayesreg.data.formulas.algebra import Source

# A third value nearly always shows in these first rows, which spares a pass over the rest.
_FIRST_ROWS = 64
# Calls that have a finite slope wherever they have a value.
_SMOOTH_CALLS = {
    *("I", "Q", "offset", "center", "scale", "standardize", "poly", "bs", "cr", "cc", "ns"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "square"),
    *("sin", "cos", "tanh", "arctan"),
}

# For each column of numbers that has one or two distinct values, those values in rising order.
type FewValues = Mapping[str, tuple[float, ...]]


def has_slope(source: Source, functions: frozenset[str]) -> bool:
    """Whether its text alone shows that an expression has a finite slope and no jump."""
    if source.lookup:
        return True
    for node in ast.walk(syntax.parse(source.code, functions).tree):
        match node:
            case ast.Call(func):
                name = ast.unparse(func)
                if name in functions or name.removeprefix("np.") not in _SMOOTH_CALLS:
                    return False
            case ast.BinOp(_, ast.Pow(), ast.Constant(int())):
                continue
            case ast.Compare() | ast.BinOp(_, ast.Pow() | ast.FloorDiv() | ast.Mod()):
                return False
    return True


def few_values(frame: pd.DataFrame, names: Collection[str]) -> FewValues:
    """The distinct values of those columns of numbers that have no more than two."""
    found = {}
    for name in names:
        if table.is_labels(column := frame[name]):
            continue
        x = column.to_numpy(dtype=float)
        if len(set(x[:_FIRST_ROWS].tolist())) > 2:
            continue
        low = float(x.min())
        high = float(x.max())
        if ((x == low) | (x == high)).all():
            found[name] = tuple(sorted({low, high}))
    return found


def merged(parts: Sequence[FewValues]) -> FewValues:
    """Find the columns of a whole table with at most two values, from those of its partitions."""
    everywhere = [name for name in parts[0] if all(name in part for part in parts)]
    values = {name: {value for part in parts for value in part[name]} for name in everywhere}
    return {name: tuple(sorted(own)) for name, own in values.items() if len(own) <= 2}


@dataclass(frozen=True)
class ColumnValues:
    """The values at which ``effects`` compares a column, whichever rows it then averages over.

    ``pairs`` has the two values of each column of numbers that has just two. The other fields are
    only of the columns that may lack a slope, as in ``I(x > 3)``, since a fit that is saved without
    its rows should show little of them: ``quartiles`` has the least value, the lower and upper
    quartiles and the greatest value of a column of numbers, and ``labels`` the labels of any other.
    """

    pairs: dict[str, tuple[float, ...]]
    quartiles: dict[str, tuple[float, ...]]
    labels: dict[str, tuple[str, ...]]

    @classmethod
    def learn(
        cls,
        frame: pd.DataFrame,
        names: Collection[str],
        slopeless: Collection[str],
        counts: np.ndarray | None,
        few: FewValues | None = None,
    ) -> ColumnValues:
        """Record the two values, quartiles or labels at which each predictor is compared.

        Quartiles and labels are kept only for the ``slopeless`` columns, whose effects may have no
        derivative. ``counts`` are the rows' weights. If the rows are a sample, ``few`` has the
        `few_values` of the whole table.
        """
        quartiles = {}
        labels = {}
        for name in (name for name in names if name in slopeless):
            if table.is_labels(column := frame[name]):
                labels[name] = tuple(column.cat.remove_unused_categories().cat.categories)
            else:
                quartiles[name] = quartiles_of(column.to_numpy(dtype=float), counts)
        few = few_values(frame, names) if few is None else few
        return cls({name: own for name, own in few.items() if len(own) == 2}, quartiles, labels)

    def for_refit(self, few: FewValues) -> ColumnValues:
        """A copy for new training rows, in which a column stays binary unless it gains a value."""
        kept = {k: pair for k, pair in self.pairs.items() if k in few and set(few[k]) <= set(pair)}
        return replace(self, pairs=kept)


def quartiles_of(x: np.ndarray, counts: np.ndarray | None) -> tuple[float, ...]:
    """The least value, the lower and the upper quartile, and the greatest value."""
    low, high = np.quantile(x, [0.25, 0.75], weights=counts, method="inverted_cdf")
    return float(x.min()), float(low), float(high), float(x.max())
