"""From what the user passed to a `Recipe` and a clean training frame."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, listing, unknown
from bayesreg.data import foreign, limits, table
from bayesreg.data.formulas import formula as formulas
from bayesreg.data.formulas.expression import Evaluator, Functions, OwnFunctions
from bayesreg.data.formulas.formula import Formula, Source
from bayesreg.data.formulas.names import spelt
from bayesreg.data.missing_values import complete_rows
from bayesreg.data.observation import Observation
from bayesreg.data.response import binary_coding
from bayesreg.data.response_levels import learn as learn_categories
from bayesreg.data.survey import Survey
from bayesreg.model import terms
from bayesreg.model.families import BaseFamily
from bayesreg.model.recipes import overlaps
from bayesreg.model.recipes.recipe import PerRow, Recipe
from bayesreg.model.terms.base import Training


class Request(NamedTuple):
    """A parsed call: the formula, the table, and the columns with other roles."""

    formula: Formula
    frame: pd.DataFrame
    weights: PerRow | None
    known: PerRow | None
    functions: Functions
    arrays: bool
    observation: Observation
    levels: Any
    survey: Survey | None

    @property
    def columns(self) -> list[str]:
        """Every column in use."""
        roles = [role.column for role in (self.weights, self.known) if role and role.column]
        roles += self.survey.columns if self.survey else []
        response = self.formula.columns(self.formula.response)
        return list(
            dict.fromkeys([*response, *self.formula.predictors, *roles, *self.observation.columns])
        )


def _unused(name: str, frame: pd.DataFrame) -> str:
    return _unused(f"{name}_", frame) if name in frame else name


def _is_column(value: Any, frame: pd.DataFrame) -> bool:
    """Whether ``value`` is a column of the table under its own name, as ``data.w`` is."""
    name = getattr(value, "name", None)
    if not isinstance(name, str) or name not in frame:
        return False
    return table.as_column(value, name, frame).equals(frame[name])


def _per_row(role: str, value: Any, frame: pd.DataFrame) -> PerRow | None:
    """Describe ``value``; an array is added to ``frame``, so that it follows dropped rows."""
    if value is None or isinstance(value, str):
        return None if value is None else PerRow(role, column=value)
    if isinstance(value, bool | np.bool_):
        raise BayesRegError(f"{role}={value} is not valid; pass a number, a column or an array.")
    if isinstance(value, Real) or (isinstance(value, np.ndarray) and not value.ndim):
        return PerRow(role, constant=float(value))
    column = table.as_column(value, role, frame)
    if (
        "weights" not in role
        and column.nunique(dropna=False) == 1
        and isinstance(column.iloc[0], Real)
    ):
        return PerRow(role, constant=float(column.iloc[0]))
    if _is_column(value, frame):  # Then other rows can bring their own, as with a name.
        return PerRow(role, column=value.name)
    name = _unused(f"({role})", frame)
    frame[name] = column.array
    return PerRow(role, column=name, from_array=True)


def checked_functions(functions: Any) -> Functions:
    """A copy of ``functions=``."""
    if not isinstance(functions, Mapping | None) or not all(
        isinstance(name, str) and callable(function) for name, function in (functions or {}).items()
    ):
        raise BayesRegError(f"functions= must map names to functions; got {functions!r}.")
    return OwnFunctions(functions or {})


def request(
    first: Any,
    second: Any,
    *,
    weights: Any = None,
    survey_weights: Any = None,
    clusters: Any = None,
    strata: Any = None,
    known: tuple[str, Any] | None = None,
    intercept: bool | None = None,
    functions: Functions | None = None,
    levels: Any = None,
    censored: Any = None,
    upper: Any = None,
    truncated: Any = None,
) -> Request:
    """Read ``(formula, table)`` or ``(X, y)``. Nothing is evaluated yet."""
    functions, arrays = checked_functions(functions), not isinstance(first, str)
    if not isinstance(intercept, bool | np.bool_ | None):
        raise BayesRegError(f"intercept must be True or False; got {intercept!r}.")
    if second is None or (arrays and isinstance(second, str)):
        raise BayesRegError("Expected a formula and then a table, or the arrays X and y.")
    frame = table.as_frame(first if arrays else second).copy(deep=False)

    def add(role: str, values: Any) -> str:
        name = _unused(f"({role})", frame)
        frame[name] = table.as_column(values, role, frame).array
        return name

    observation = Observation.of(censored, upper, truncated, add)
    survey, role = Survey.of(survey_weights, clusters, strata, add), "weights"
    if survey_weights is not None:
        if weights is not None:
            raise BayesRegError(
                "weights= counts repeats of a row, and survey_weights= says how many people it "
                "stands for; pass one. For both, write the repeated rows out."
            )
        role, weights = "survey_weights", survey_weights
    numeric = {value for value in (weights, known and known[1]) if isinstance(value, str)}
    numeric |= set(observation.columns)
    roles = numeric | set(survey.columns if survey else ())
    available = tuple(name for name in frame.columns if name not in roles)
    if arrays:
        y = table.as_column(second, "y", frame)
        name = getattr(second, "name", None)
        name = _unused(name if name and isinstance(name, str) else "y", frame)
        frame[name] = y.array
        columns = tuple((Source(column, True),) for column in available)
        origin = intercept is not None and not intercept
        text = f"{spelt(name)} ~ " + " + ".join(["0"] * origin + [*map(spelt, available)] or "1")
        formula = Formula(text, Source(name, True), columns if origin else ((), *columns))
    elif intercept is not None:
        raise BayesRegError("intercept= is for array input. In a formula, write 'y ~ 0 + x'.")
    else:
        own, others = frozenset(functions), tuple(sorted(roles))
        formula = formulas.parse(first, available, own, others, tuple(terms.calls()))
    # A slip in "y ~ . - name" would otherwise leave that column in the model.
    for source in (source for part in formula.parts for source in part.removed):
        if absent := [name for name in formula.columns(source) if name not in frame]:
            raise unknown("column", absent[0], frame.columns)
    limits.enforce_design(len(frame), len(formula.terms))
    for call in (call for part in formula.parts for call in part.specials):
        terms.calls()[call.name].check(call)
    overlaps.check_formula(formula)
    overlaps.check_observation(formula, observation)
    labels = formula.label_columns | (roles - set(formula.predictors))
    frame = observation.prepare(table.dates_as_text(frame, labels - numeric))
    functions = OwnFunctions({name: functions[name] for name in formula.calls & set(functions)})
    per_row = _per_row(*known, frame) if known else None
    counts = _per_row(role, weights, frame)
    return Request(formula, frame, counts, per_row, functions, arrays, observation, levels, survey)


def usable(frame: pd.DataFrame, weights: PerRow | None, missing: str) -> pd.DataFrame:
    """Deal with gaps, and leave out rows of weight zero, which count as absent."""
    frame = complete_rows(frame, missing)
    if weights and (weights.column is None or weights.column in frame):
        kept = weights.read(frame) > 0
        if not kept.any():
            raise BayesRegError("Every weight is zero, so no rows are left.")
        return frame if kept.all() else frame[kept]
    return frame


def check_parameters(formula: Formula, family: BaseFamily) -> None:
    """Refuse a further formula for anything but a parameter that the family estimates."""
    for name in (part.parameter for part in formula.auxiliary):
        if name == family.known:
            raise BayesRegError(f"{name} has both a formula and known values, {name}=; keep one.")
        if name not in family.modelled:
            raise BayesRegError(
                f"{name!r} has a formula, but is no parameter of the {family.name} family, which "
                f"has {listing(family.modelled) or 'none'} besides the first formula's. A model "
                f"has one response."
            )


def learn(
    asked: Request,
    frame: pd.DataFrame,
    family: BaseFamily,
    *,
    event: Any = None,
    state: dict[str, Any] | None = None,
    units: float | None = None,
) -> Recipe:
    """Learn the recipe from a frame that has passed `usable`.

    ``state`` and ``units`` override what would be learned, where ``frame`` stands for more rows.
    """
    formula = asked.formula
    # Knots and centres only code the columns, so they need not follow a survey's weights.
    repeated = asked.weights and not asked.weights.sampling
    weights = asked.weights.read(frame) if asked.weights and repeated else None
    if units is None:
        units = len(frame) if weights is None else float(weights.sum())
        if asked.known and asked.known.role == "trials":
            units = max(units, float(asked.known.read(frame).sum()))
    evaluate = Evaluator(frame, dict(state or {}), asked.functions, True, weights)
    check_parameters(formula, family)
    blank = Recipe(formula.text, formula.response, (), {}, (), evaluate.state)
    response, categories = blank.labels(evaluate), None
    if family.qualitative:
        numbers = np.zeros(0) if table.is_labels(response) else response.to_numpy()
        table.require_finite(numbers, frame.index, formula.response.text)
    if family.categorical:
        original = asked.frame[formula.response.text].dtype if formula.response.lookup else None
        categories = learn_categories(response, asked.levels, family.ordered, original)
        family = family.with_levels(categories.levels)
    elif asked.levels is not None:
        raise BayesRegError(
            f"levels= is for family='ordinal' or 'categorical', not for {family.name}; remove it."
        )
    reserved = {"Intercept", *family.parameters, *["cut"] * family.ordered}
    dtypes = asked.frame.dtypes.items()
    ordered = [name for name, dtype in dtypes if foreign.is_ordered(dtype)]
    training = Training(evaluate, units, reserved, cuts=family.ordered, ordered=ordered)
    parts = [(replace(formula, parameter=p), x) for p, x in family.by_level.items()]
    learned: list[terms.Term] = []
    for part, category in parts or ((part, None) for part in formula.parts):
        for kind in terms.REGISTRY:
            part = kind.prepare(part, training)
        for kind in terms.REGISTRY:
            learned += kind.learn(part, training._replace(category=category, before=tuple(learned)))
        if parts and part.parameter == parts[0][0].parameter:
            width = sum(len(t.design.names) for t in learned if isinstance(t, terms.Fixed))
            limits.enforce_levels(len(frame), width, len(family.levels))
    recipe = Recipe(
        formula=formula.text,
        response=formula.response,
        response_columns=formula.columns(formula.response),
        kinds={name: table.is_labels(frame[name]) for name in formula.predictors},
        terms=tuple(learned),
        state=evaluate.state,
        weights=asked.weights,
        known=asked.known,
        arrays=asked.arrays,
        functions=asked.functions,
        categories=categories,
        observation=asked.observation,
        survey=asked.survey,
    )
    if family.labelled:
        recipe = replace(recipe, coding=binary_coding(response, event))
    elif event is not None:
        raise BayesRegError(f"event={event!r} is for a binary response; remove it.")
    overlaps.check_rows(formula, recipe, evaluate)
    return recipe.with_values(frame)
