"""A model as the records of schema.py, and back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from bayesreg.base.errors import BayesRegError, check_known, listing
from bayesreg.data import limits
from bayesreg.data.formulas import evaluation, formula, syntax
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.observation import Observation
from bayesreg.data.response import Coding
from bayesreg.data.response_levels import Categories
from bayesreg.data.rows import MU
from bayesreg.data.survey import Survey
from bayesreg.model import families, responses, terms
from bayesreg.model.families.custom import Family
from bayesreg.model.priors import as_prior
from bayesreg.model.priors.joint import NormalInverseGamma
from bayesreg.model.priors.keys import Chosen
from bayesreg.model.priors.relative import Window
from bayesreg.model.priors.scales import Scales
from bayesreg.model.recipes import learning
from bayesreg.model.recipes.column_values import ColumnValues
from bayesreg.model.recipes.recipe import PerRow, Recipe
from bayesreg.model.sources.base import NotSaved
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Term, records
from bayesreg.model.terms.records import Record
from bayesreg.storage import schema

# The keys of `schema.Scales` that are fields of `Scales` too.
_SCALES = (
    "n",
    "spread",
    "centre",
    "noise",
    "means",
    "spreads",
    "family_priors",
    "centring",
    "window",
)


def _state_to_json(value: Any) -> Any:
    """Convert what a formula's transforms learned, such as means and knots, to JSON values.

    Dicts and arrays are wrapped as {"items": ...} and {"array": ...}, since JSON has neither
    integer keys nor arrays.
    """
    if isinstance(value, dict):
        return {"items": [[key, _state_to_json(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray):
        return {"array": value.tolist()}
    if isinstance(value, list | tuple):
        return list(map(_state_to_json, value))
    return value.item() if isinstance(value, np.generic) else value


def _state_from_json(value: Any) -> Any:
    """Rebuild what a formula's transforms learned, such as knots, from its saved JSON form."""
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return np.array(value["array"])
    return {key: _state_from_json(item) for key, item in value["items"]}


def from_record[T](kind: type[T], saved: Any) -> T | None:
    """Build an instance of the class ``kind`` from the fields of a saved record; None for None."""
    return saved and kind(**msgspec.structs.asdict(saved))


def _right_hand_side(spec: Spec, parameter: str, calls: list[Record]) -> Record:
    """The fields to save for one parameter's formula: design, offsets, groups, prior scales.

    The records of terms written as calls, such as smooths, are appended to ``calls`` instead.
    """
    scales = spec.scales.part(parameter)
    side: Record = {"offsets": (), "groups": []}
    side["scales"] = {key: getattr(scales, key) for key in _SCALES} | {"group_spreads": []}
    for term in spec.recipe.terms:
        if term.parameter == parameter:
            term.save(side, calls)
    return side


def describe(spec: Spec) -> schema.Model:
    """Convert a model to the record saved in a file: formula, family and priors, but no rows."""
    recipe = spec.recipe
    family = spec.family
    priors = spec.priors
    calls: list[Record] = []
    first = _right_hand_side(spec, MU, calls)
    auxiliary = tuple(
        schema.AuxiliaryFormula(
            **_right_hand_side(spec, name, calls),
            parameter=name,
            link=scales.link,
            width=scales.width,
            levels=scales.levels,
        )
        for name, scales in spec.scales.auxiliary.items()
    )
    model: Record = {
        **first,
        "further": auxiliary,
        "calls": calls,
        "formula": recipe.formula,
        "arrays": recipe.arrays,
        "functions": tuple(sorted(recipe.functions)),
        "response": recipe.response,
        "response_columns": recipe.response_columns,
        "columns": recipe.kinds,
        "follow_up": recipe.follow_up,
        "column_labels": recipe.column_labels,
        "state": _state_to_json(recipe.state),
        "values": recipe.values,
        "coding": recipe.coding,
        "categories": recipe.categories,
        "observation": None if recipe.observation == Observation() else recipe.observation,
        "survey": recipe.survey,
        "weights": recipe.weights,
        "given": recipe.known,
        "family": _family_record(family),
        "priors": priors.to_dict()
        if isinstance(priors, NormalInverseGamma)
        else tuple((key, prior.to_dict()) for key, prior in priors.items()),
        "dropped": spec.source.dropped,
    }
    # This turns plain data and dataclasses into records, which leave out their defaults.
    return schema.decode(schema.encode(schema.Model(**model)), schema.Model)


def _restore_terms(saved: schema.Model, by_level: dict[str, str]) -> Iterator[Term]:
    """Rebuild the terms of every formula of a saved model: fixed, group, smooth and so on.

    In a categorical model, ``by_level`` maps each linear predictor to its level of the response.
    """
    for name, side in ({MU: saved} | {side.parameter: side for side in saved.further}).items():
        calls = defaultdict(list)
        for call in saved.calls:
            if call.parameter == name:
                calls[call.name].append(call)
        for kind in terms.REGISTRY:
            yield from kind.restore(side, calls, parameter=name, category=by_level.get(name))
        check_known("kind of term in this file,", calls, terms.calls())


def _restore_scales(saved: schema.Scales, **more: Any) -> Scales:
    """Rebuild from a file the data's means and sds that scale one formula's default priors.

    ``more`` gives the fields of `Scales` that the file keeps elsewhere.
    """
    more["centring"] = records.to_centring(saved.centring, len(saved.spreads))
    more["window"] = Window(*saved.window) if saved.window else None
    return Scales(**{key: getattr(saved, key) for key in _SCALES} | more)


def _with_checked_formula(recipe: Recipe, may_differ: bool) -> Recipe:
    """Check that a loaded model's formula calls only allowed functions; a file is not trusted.

    Returns the ``recipe``, which turns a table into design matrices. ``may_differ`` says that an
    older release parsed the text by other rules; it is then rewritten if it now means another
    model.
    """
    for source in (recipe.response, *(f.source for term in recipe.terms for f in term.factors)):
        if not source.lookup:
            syntax.parse(source.text, frozenset(recipe.functions))
    if recipe.arrays:
        return recipe
    roles = [role.column for role in (recipe.weights, recipe.known) if role and role.column]
    roles += [*recipe.observation.columns, *recipe.sampled_by]
    columns = [c for c in (*recipe.response_columns, *recipe.kinds) if c not in roles]
    limits.enforce(len(recipe.formula), limits.FORMULA_LENGTH, "The formula's length", "Fit again.")
    today = None
    try:
        today = learning.parse(recipe.formula, columns, recipe.functions, roles)
    except syntax.NotAllowed:
        raise
    except BayesRegError:
        pass  # The text is only a title, and may be one that an earlier release accepted.
    return replace(recipe, formula=formula.retitle(recipe.fitted, today)) if may_differ else recipe


def _family_record(family: families.BaseFamily) -> schema.Family:
    """The record of a likelihood family in a saved fit: its name, link and equation."""
    return schema.Family(family.name, family.link, isinstance(family, Family), family.equation)


def _restore_family(
    saved: schema.Family, known: str | None, own: Family | None
) -> families.BaseFamily:
    """The built-in family that a file names, or the user's ``own`` if it matches the file."""
    if not saved.custom:
        return families.get(saved.name, saved.link, known)
    if not isinstance(own, Family) or saved != _family_record(own):
        raise BayesRegError(
            f"This fit uses the custom family {saved.name!r}, {saved.equation} with a {saved.link} "
            f"link, and a file holds no code. Pass that br.Family as br.load(path, family=...)."
        )
    return own


def restore(saved: schema.Model, functions: evaluation.Functions, family: Family | None) -> Spec:
    """Rebuild a model, without its rows, from the record in a saved fit.

    A file holds no code, so the user's own ``functions`` and ``family`` must be passed again.
    """
    if absent := [name for name in saved.functions if name not in functions]:
        raise BayesRegError(
            f"This fit's formula calls your own function {listing(absent)}, and a file holds no "
            f"code. Pass it as br.load(path, functions={{{absent[0]!r}: ...}})."
        )
    categories = from_record(Categories, saved.categories)
    observation = from_record(Observation, saved.observation) or Observation()
    likelihood = _restore_family(saved.family, saved.given.role if saved.given else None, family)
    responses.of(likelihood).check_saved_categories(categories)
    likelihood = families.shaped(likelihood, categories, observation)
    recipe = Recipe(
        formula=saved.formula,
        response=Source(*saved.response),
        response_columns=saved.response_columns,
        kinds=saved.columns,
        follow_up=saved.follow_up,
        column_labels=saved.column_labels,
        values=from_record(ColumnValues, saved.values),
        terms=tuple(_restore_terms(saved, likelihood.by_level)),
        state=_state_from_json(saved.state),
        coding=from_record(Coding, saved.coding),
        weights=from_record(PerRow, saved.weights),
        known=from_record(PerRow, saved.given),
        arrays=saved.arrays,
        functions=evaluation.OwnFunctions({name: functions[name] for name in saved.functions}),
        categories=categories,
        observation=observation,
        survey=from_record(Survey, saved.survey),
    )
    recipe = _with_checked_formula(recipe, saved.formula_may_differ)
    priors: Chosen
    if isinstance(saved.priors, dict):
        priors = NormalInverseGamma(**{k: v for k, v in saved.priors.items() if k != "dist"})
    else:
        priors = {key: as_prior(prior, key) for key, prior in saved.priors}
    auxiliary = {
        f.parameter: _restore_scales(f.scales, link=f.link, width=f.width, levels=f.levels)
        for f in saved.further
    }
    scales = _restore_scales(saved.scales, auxiliary=auxiliary)
    return Spec(recipe, likelihood, priors, scales, NotSaved(saved.dropped))
