"""Tell a Dask table's declared categories from those that only its files have.

Every dictionary in a Parquet file reaches a partition as a pandas categorical. Whether anyone chose
its order is known only to the file's schema, so that is looked up in the table's expression.
"""

from __future__ import annotations

from typing import Any

import pandas as pd

from bayesreg.base.errors import DataWarning, warn
from bayesreg.data.foreign import merely_encoded
from bayesreg.data.labels import sort
from bayesreg.model.recipes.recipe import Recipe


def _unordered(table: Any) -> dict[Any, list[Any]]:
    """The categories that Dask expects of each unordered categorical."""
    return {
        name: list(kind.categories)
        for name, kind in table.dtypes.items()
        if isinstance(kind, pd.CategoricalDtype) and not kind.ordered
    }


def _are_unknown(categories: list[Any]) -> bool:
    """Whether these categories are Dask's placeholder for ones that it has not read."""
    return categories in ([], ["__UNKNOWN_CATEGORIES__"])


def _steps(table: Any, kind: str) -> list[Any]:
    """The steps of a Dask table's expression whose class's name starts with ``kind``."""
    return [node for node in table.expr.walk() if type(node).__name__.startswith(kind)]


def _earlier_names(table: Any, name: Any) -> set[Any]:
    """The names that a column has had."""
    names = {name}
    for node in _steps(table, "RenameFrame"):
        if isinstance(new := node.operand("columns"), dict):
            names |= {old for old in new if new[old] in names}
    return names


def as_stored(table: Any) -> Any:
    """The table with plain text where a file's encoding, or a folder's name, made a categorical."""
    if not (columns := _unordered(table)):
        return table
    changed = {}
    for node in _steps(table, "ReadParquet"):
        about = node._dataset_info
        read = _unordered(node)
        encoded = set(merely_encoded(about["schema"])) & set(read)
        for name, categories in columns.items():
            if name in (about.get("partition_names") or ()):
                if categories == read.get(name) and isinstance(categories[0], str):
                    changed[name] = table[name].astype(object)
            elif not (encoded and encoded & _earlier_names(table, name)):
                continue
            elif _are_unknown(categories):
                changed[name] = table[name].astype(object)
            else:  # Declared since. astype leaves a partition that has those labels in its order.
                changed[name] = table[name].cat.set_categories(categories)
    return table.assign(**changed) if changed else table


def note_unknown_origin(table: Any, recipe: Recipe, event: Any) -> None:
    """Warn where an order decides something, and the table no longer shows who chose it."""
    doubtful = {name for name, categories in _unordered(table).items() if _are_unknown(categories)}
    if not doubtful or not _steps(table, "FromGraph"):
        return
    decided = [
        f"the baseline {factor.baseline!r} of {factor.source.text!r}"
        for design in recipe.designs.values()
        for factor in design.factors
        if factor.levels and doubtful & set(recipe.fitted.columns(factor.source))
        if factor.baseline == factor.levels[0] != sort(factor.levels)[0]
    ]
    coding = recipe.coding
    if coding and event is None and not coding.fold and doubtful & set(recipe.response_columns):
        decided.append(f"the event {coding.event!r}")
    if decided:
        warn(
            f"The order of a categorical sets {', '.join(decided)}. After persist() it cannot be "
            f"told from the order in which a file stored the labels. Declare it with "
            f".cat.set_categories([...]), or pass event=.",
            DataWarning,
        )
