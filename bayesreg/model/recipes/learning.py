"""From what the user passed to a `Recipe` and a clean training frame."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, check_flag, check_known
from bayesreg.data import foreign, limits, table
from bayesreg.data.formulas import formula as formulas
from bayesreg.data.formulas.algebra import Source, Terms
from bayesreg.data.formulas.evaluation import Evaluator, Functions, OwnFunctions
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.formulas.names import spelt
from bayesreg.data.missing_values import complete_rows
from bayesreg.data.observation import Observation
from bayesreg.data.survey import Survey
from bayesreg.data.variable_labels import labels_for
from bayesreg.model import families, responses, terms
from bayesreg.model.families import BaseFamily
from bayesreg.model.recipes import overlaps
from bayesreg.model.recipes.recipe import PerRow, Recipe, uncoded_response, with_some_weight
from bayesreg.model.responses.encoding import ResponseColumn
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
    survey: Survey | None
    event: Any
    levels: Any

    @property
    def columns(self) -> list[str]:
        """The names of all the table's columns that the model uses."""
        roles = [role.column for role in (self.weights, self.known) if role and role.column]
        roles += self.survey.columns if self.survey else []
        response = self.formula.columns(self.formula.response)
        return list(
            dict.fromkeys([*response, *self.formula.predictors, *roles, *self.observation.columns])
        )

    def repeats(self, frame: pd.DataFrame) -> np.ndarray | None:
        """The frequency weight of each row, if the model has such weights.

        Knots and centres only code the columns, so they need not follow a survey's weights.
        """
        return self.weights.read(frame) if self.weights and not self.weights.sampling else None

    def totals(self, frame: pd.DataFrame) -> np.ndarray:
        """The number of rows, counting repeats, and of trials. The larger is the sample size."""
        repeats = self.repeats(frame)
        known = self.known
        trials = known.read(frame).sum() if known and known.role == "trials" else 0
        return np.array([len(frame) if repeats is None else repeats.sum(), trials])


def _unused(name: str, frame: pd.DataFrame) -> str:
    """``name``, with underscores added until no column of ``frame`` has it."""
    return _unused(f"{name}_", frame) if name in frame else name


def _add_column(frame: pd.DataFrame, role: str, values: Any) -> str:
    """Add the array that was passed as the option ``role`` to ``frame``; returns its name."""
    name = _unused(f"({role})", frame)
    frame[name] = table.as_column(values, role, frame).array
    return name


def _per_row(role: str, value: Any, frame: pd.DataFrame) -> PerRow | None:
    """Where an option such as ``weights=`` gets each row's value: a column or a constant.

    An array is added to ``frame``, so that it follows dropped rows.
    """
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
    # A column under its own name, as data.w is. Then other rows can bring their own.
    name = getattr(value, "name", None)
    if isinstance(name, str) and name in frame and column.equals(frame[name]):
        return PerRow(role, column=name)
    return PerRow(role, column=_add_column(frame, role, column), from_array=True)


def checked_functions(functions: Any) -> Functions:
    """A copy of ``functions=``, which must map names to functions."""
    if not isinstance(functions, Mapping | None) or not all(
        isinstance(name, str) and callable(function) for name, function in (functions or {}).items()
    ):
        raise BayesRegError(f"functions= must map names to functions; got {functions!r}.")
    return OwnFunctions(functions or {})


def _formula_of_arrays(
    frame: pd.DataFrame, y: Any, predictors: Sequence[str], intercept: bool | None
) -> Formula:
    """The formula of ``(X, y)``, in which each column is a term. It adds y to ``frame``."""
    name = getattr(y, "name", None)
    name = _unused(name if name and isinstance(name, str) else "y", frame)
    frame[name] = table.as_column(y, "y", frame).array
    columns: Terms = tuple((Source(column, True),) for column in predictors)
    names = [*map(spelt, predictors)]
    if intercept is None or intercept:
        columns = ((), *columns)
    else:
        names.insert(0, "0")
    return Formula(f"{spelt(name)} ~ {' + '.join(names) or 1}", Source(name, True), columns)


def _check_formula(formula: Formula, frame: pd.DataFrame) -> None:
    """Refuse, or warn of, all that the formula's text and the table's header show to be wrong."""
    # A slip in "y ~ . - name" would otherwise leave that column in the model.
    for source in (source for part in formula.parts for source in part.removed):
        check_known("column", formula.columns(source), frame.columns)
    limits.enforce_design(len(frame), len(formula.terms))
    for call in (call for part in formula.parts for call in part.specials):
        terms.calls()[call.name].check(call)
    overlaps.check_formula(formula)


def parse(text: str, columns: Sequence[str], functions: Functions, roles: Sequence[str]) -> Formula:
    """Parse a formula that may call the registered terms. Its dot stands for ``columns``.

    ``roles`` are the table's other columns, such as the weights.
    """
    own = frozenset(functions)
    return formulas.parse(text, tuple(columns), own, tuple(roles), tuple(terms.calls()))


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
    event: Any = None,
    levels: Any = None,
    censored: Any = None,
    upper: Any = None,
    truncated: Any = None,
    parse: Callable[..., Formula] = parse,
) -> Request:
    """Parse ``(formula, table)`` or ``(X, y)``, and the options. Nothing is evaluated yet."""
    functions = checked_functions(functions)
    arrays = not isinstance(first, str)
    if intercept is not None:
        check_flag("intercept", intercept)
    if second is None or (arrays and isinstance(second, str)):
        raise BayesRegError("Expected a formula and then a table, or the arrays X and y.")
    frame = table.as_frame(first if arrays else second).copy(deep=False)
    add = partial(_add_column, frame)
    observation = Observation.of(censored, upper, truncated, add)
    survey = Survey.of(survey_weights, clusters, strata, add)
    role = "weights"
    if survey_weights is not None:
        if weights is not None:
            raise BayesRegError(
                "weights= counts repeats of a row, and survey_weights= says how many people it "
                "stands for; pass one. For both, write the repeated rows out."
            )
        role = "survey_weights"
        weights = survey_weights
    numeric = {value for value in (weights, known and known[1]) if isinstance(value, str)}
    numeric |= set(observation.columns)
    roles = numeric | set(survey.columns if survey else ())
    available = tuple(name for name in frame.columns if name not in roles)
    if arrays:
        formula = _formula_of_arrays(frame, second, available, intercept)
    elif intercept is not None:
        raise BayesRegError("intercept= is for array input. In a formula, write 'y ~ 0 + x'.")
    else:
        formula = parse(first, available, functions, sorted(roles))
    _check_formula(formula, frame)
    overlaps.check_observation(formula, observation)
    labels = formula.label_columns | (roles - set(formula.predictors))
    frame = observation.prepare(table.dates_as_text(frame, labels - numeric))
    functions = OwnFunctions({name: functions[name] for name in formula.calls & set(functions)})
    per_row = _per_row(*known, frame) if known else None
    counts = _per_row(role, weights, frame)
    return Request(
        formula, frame, counts, per_row, functions, arrays, observation, survey, event, levels
    )


def usable(frame: pd.DataFrame, weights: PerRow | None, missing: str) -> pd.DataFrame:
    """The training rows: missing values are refused or dropped, and weights of zero left out."""
    frame = with_some_weight(complete_rows(frame, missing), weights)
    if not len(frame):
        raise BayesRegError("Every weight is zero, so no rows are left.")
    return frame


def _learn_terms(formula: Formula, training: Training) -> tuple[terms.Term, ...]:
    """The terms of every linear predictor, each predictor's in the order of the registry."""
    learned: tuple[terms.Term, ...] = ()
    for part, category in training.response.predictor_formulas(formula):
        for kind in terms.REGISTRY:
            part = kind.prepare(part, training)
        for kind in terms.REGISTRY:
            learned += tuple(kind.learn(part, training._replace(category=category, before=learned)))
    return learned


def learn(
    asked: Request,
    frame: pd.DataFrame,
    family: BaseFamily,
    *,
    state: dict[str, Any] | None = None,
    totals: np.ndarray | None = None,
) -> Recipe:
    """Learn the response's coding and every term's encoding from clean training rows.

    Where ``frame`` is an extract of a larger table, ``state`` has what transforms learned from all
    of it, and ``totals`` has its numbers of rows and trials.
    """
    formula = asked.formula
    response = responses.of(family)
    sample_size = float(max(asked.totals(frame) if totals is None else totals))
    evaluate = Evaluator(frame, dict(state or {}), asked.functions, True, asked.repeats(frame))
    for part in formula.auxiliary:
        if not any(part.parameter in term.inner for term in formula.given):
            response.check_can_have_formula(part.parameter)
    source = formula.response
    dtype = asked.frame[source.text].dtype if source.lookup else None
    uncoded = uncoded_response(source, evaluate)
    y = ResponseColumn(source.text, uncoded, dtype, asked.event, asked.levels)
    categories = response.learn_categories(y)
    coding = response.learn_event(y)
    response = responses.of(families.shaped(family, categories, asked.observation))
    ordered = [name for name, dtype in asked.frame.dtypes.items() if foreign.is_ordered(dtype)]
    recipe = Recipe(
        formula=formula.text,
        response=source,
        response_columns=formula.columns(source),
        kinds={name: table.is_labels(frame[name]) for name in formula.predictors},
        terms=_learn_terms(formula, Training(evaluate, sample_size, response, ordered)),
        state=evaluate.state,
        coding=coding,
        weights=asked.weights,
        known=asked.known,
        arrays=asked.arrays,
        functions=asked.functions,
        categories=categories,
        observation=asked.observation,
        survey=asked.survey,
        column_labels=labels_for(asked.frame, asked.columns),
    )
    response.recording.check_censoring_column(formula, asked.observation.censored, evaluate)
    overlaps.check_rows(formula, recipe, evaluate)
    return recipe.with_values(frame)
