"""The arguments of ``glm`` that give a changed model, as values and as Python text."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import listing
from bayesreg.data.variable_labels import labels_for, with_labels
from bayesreg.diagnostics.misfit.changes import Plan
from bayesreg.model.families import BaseFamily
from bayesreg.model.families.alternatives import glm_arguments
from bayesreg.model.families.custom import Family
from bayesreg.model.priors import Prior
from bayesreg.model.priors.prior import Value
from bayesreg.model.recipes.recipe import PerRow
from bayesreg.model.spec import Spec


def _is_own_code(value: Any) -> bool:
    """Whether a value is a family that holds the user's code, and so cannot be written as text."""
    written = isinstance(value, Family) and value._arguments is None
    return isinstance(value, BaseFamily) and not written


def _keywords(options: Mapping[str, Any]) -> list[str]:
    """Each option as the Python text ``name=value``."""
    return [f"{name}={_code(value)}" for name, value in options.items()]


def _code(value: Any) -> str:
    """Text that evaluates to ``value``. The user's own code can only be named."""
    match value:
        case Value():
            name = [repr(value.name)] if isinstance(value, Prior) else []
            return f"br.{type(value).__name__}({', '.join(name + _keywords(value.arguments))})"
        case _ if _is_own_code(value):
            return "family"
        case Family():
            options = {"dist": value._dist, "link": value.link, "priors": value._priors}
            return f"br.Family({', '.join([repr(value.name), *_keywords(options)])})"
        case Mapping():
            pairs = (f"{k!r}: {k if callable(v) else _code(v)}" for k, v in value.items())
            return f"{{{', '.join(pairs)}}}"
        case np.ndarray() | np.generic():
            return _code(value.tolist())
        case float() if value.is_integer() and abs(value) < 1e15:
            return repr(int(value))
        case float() if not np.isfinite(value):
            return f"float('{value}')"
    return repr(value)


def text(formula: str, options: Mapping[str, Any], fitting: Mapping[str, Any]) -> str:
    """The Python text of the call that builds a model and fits it."""
    arguments = ", ".join([repr(formula), "data", *_keywords(options)])
    return f"br.glm({arguments}).fit({', '.join(_keywords(fitting))})"


@dataclass(frozen=True, eq=False)
class Origin:
    """The user's model, whose table and options every changed model keeps."""

    spec: Spec

    @cached_property
    def table(self) -> pd.DataFrame:
        """The user's table, with a column for each array; of a loaded fit, the rows in use."""
        source = self.spec.source.sample()
        table = source.frame if source.original is None else source.original
        return with_labels(table, labels_for(table, table.columns) | {**self.spec.column_labels})

    @cached_property
    def _arrays(self) -> dict[str, str]:
        """Map each per-row option passed as an array, such as weights, to an equal user column.

        Keys and values are column names. An array that equals no column maps to its own name.
        """
        recipe = self.spec.recipe
        table = self.table
        added = [str(e.column) for e in (recipe.weights, recipe.known) if e and e.from_array]
        added += [name for name in recipe.observation.columns if name.startswith("(")]
        barred = {*added, *recipe.response_columns}
        own = [(name, column) for name, column in table.items() if name not in barred]
        return {
            name: next((str(other) for other, column in own if column.equals(table[name])), name)
            for name in added
            if name in table
        }

    def _per_row(self, value: PerRow | None) -> dict[str, Any]:
        """The option of `glm` that gives these weights, trials or sds, if the table has them."""
        if value is None or (value.column is not None and value.column not in self.table):
            return {}
        return {value.role: self._named(value.column) or value.constant}

    def _named(self, value: Any) -> Any:
        """The name of the user's column that equals one passed as an array; or ``value`` itself."""
        return self._arrays.get(value, value)

    def options(self, plan: Plan) -> dict[str, Any]:
        """The options of `glm` that build a changed model, except for the priors."""
        recipe = self.spec.recipe
        seen = plan.observation
        coding = self.spec.recipe.coding
        ends = (None if end in (-np.inf, np.inf) else end for end in (seen.low, seen.high))
        options = {
            **glm_arguments(plan.family),
            **self._per_row(recipe.known),
            **self._per_row(recipe.weights),
            "event": coding.event
            if coding and (coding.event, coding.other) != ("1", "0")
            else None,
            "levels": recipe.categories and recipe.categories.values.tolist(),
            "censored": self._named(seen.censored),
            "upper": self._named(seen.upper),
            "truncated": tuple(map(self._named, ends)) if seen.truncated else None,
            "missing": "drop" if self.spec.source.dropped else None,
            "functions": dict(recipe.functions) or None,
        }
        return {name: value for name, value in options.items() if value is not None}

    def needs(self) -> list[str]:
        """Notes on what the user must define, besides ``br`` and ``data``, to run a call."""
        recipe = self.spec.recipe
        notes = []
        if recipe.arrays or any(name == other for name, other in self._arrays.items()):
            notes.append("The calls need your arrays as columns: set data to this table's .data.")
        names = [*recipe.functions]
        if _is_own_code(glm_arguments(self.spec.family.untruncated)["family"]):
            names.append("family")
        if names:
            notes.append(f"In the calls, your own code goes by {listing(names)}.")
        return notes
