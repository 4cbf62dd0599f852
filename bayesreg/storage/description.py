"""A model as the records of schema.py, and back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError, check_choice, listing
from bayesreg.data import limits
from bayesreg.data.formulas import expression, formula
from bayesreg.data.formulas.design import Design, Product
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Source
from bayesreg.data.observation import Observation
from bayesreg.data.response import Coding
from bayesreg.data.response_levels import Categories
from bayesreg.data.rows import MU
from bayesreg.data.survey import Survey
from bayesreg.model import families, terms
from bayesreg.model.families.custom import Family
from bayesreg.model.priors import as_prior
from bayesreg.model.priors.centring import Centring
from bayesreg.model.priors.joint import NormalInverseGamma
from bayesreg.model.priors.keys import Chosen
from bayesreg.model.priors.relative import Window
from bayesreg.model.priors.scales import Scales
from bayesreg.model.recipes.column_values import ColumnValues
from bayesreg.model.recipes.recipe import PerRow, Recipe
from bayesreg.model.sources.base import NotSaved
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Fixed, Group, Offset, Term
from bayesreg.storage import schema


def _state_to_json(value: Any) -> Any:
    """Transform state has integer keys and arrays, which JSON lacks."""
    if isinstance(value, dict):
        return {"items": [[key, _state_to_json(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray):
        return {"array": value.tolist()}
    if isinstance(value, list | tuple):
        return [_state_to_json(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _state(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return np.array(value["array"])
    return {key: _state(item) for key, item in value["items"]}


def _design_record(design: Design) -> schema.Design:
    factors = tuple(
        schema.Factor(
            (f.source.text, f.source.lookup), f.suffixes, f.levels, f.baseline, f.contrast
        )
        for f in design.factors
    )
    return schema.Design(factors, tuple((p.term, p.parts) for p in design.products), design.names)


def _design(saved: schema.Design) -> Design:
    factors = tuple(
        Factor(Source(*f.source), f.suffixes, f.levels, f.baseline, f.contrast)
        for f in saved.factors
    )
    design = Design(factors, tuple(Product(*product) for product in saved.products), saved.names)
    width = sum(map(design.width, design.products))
    limits.enforce_design(1, width)
    if width != len(design.names):
        raise ValueError(f"the design has {width} columns but {len(design.names)} names")
    return design


def _centring_record(centring: Centring | None) -> schema.Centring | None:
    return None if centring is None else schema.Centring(centring.entries, centring.spreads)


def _centring(saved: schema.Centring | None, width: int) -> Centring | None:
    if saved is None:
        return None
    inside = all(0 <= i < width and 0 <= j < width and i != j for i, j, _ in saved.entries)
    if len(saved.spreads) != width or not inside:
        raise ValueError(f"the centring does not suit a design of {width} columns")
    return Centring(saved.entries, saved.spreads)


def _right_hand_side(spec: Spec, parameter: str) -> dict[str, Any]:
    """The fields of a `schema.RightHandSide`."""
    own, s = [t for t in spec.recipe.terms if t.parameter == parameter], spec.scales.part(parameter)
    groups = [term for term in own if isinstance(term, Group)]
    spreads = tuple(group.spreads for group in groups)
    return {
        "design": _design_record(spec.recipe.designs[parameter]),
        "offsets": next((term.texts for term in own if isinstance(term, Offset)), ()),
        "groups": tuple(
            schema.Group(
                g.by,
                _design_record(g.design),
                g.correlated,
                g.levels,
                _centring_record(g.centring),
                g.widening,
            )
            for g in groups
        ),
        "scales": schema.Scales(
            s.n,
            s.spread,
            s.centre,
            s.noise,
            s.means,
            s.spreads,
            spreads,
            s.family_priors,
            _centring_record(s.centring),
            s.window,
        ),
    }


def _terms(
    saved: schema.RightHandSide, name: str, category: str | None, calls: Sequence[schema.Call]
) -> list[Term]:
    whose: dict[str, Any] = {"parameter": name, "category": category}
    own: list[Term] = [Fixed(_design(saved.design), **whose)]
    own += [Offset(saved.offsets, **whose)] if saved.offsets else []
    for g, spreads in zip(saved.groups, saved.scales.group_spreads, strict=True):
        priors = spreads, _centring(g.centring, len(spreads)), g.widening
        own.append(Group(g.by, _design(g.design), g.correlated, g.levels, *priors, **whose))
    for call in (call for call in calls if call.parameter == name):
        check_choice("kind of term in this file,", call.name, terms.calls())
        own.append(terms.calls()[call.name](Source(*call.source), call.state, **whose))
    return own


def _scales(s: schema.Scales, **more: Any) -> Scales:
    more["centring"] = _centring(s.centring, len(s.spreads))
    more["window"] = Window(*s.window) if s.window else None
    return Scales(s.n, s.spread, s.centre, s.noise, s.means, s.spreads, s.family_priors, **more)


def _per_row_record(p: PerRow | None) -> schema.PerRow | None:
    return None if p is None else schema.PerRow(p.role, p.column, p.constant, p.from_array)


def _per_row(p: schema.PerRow | None) -> PerRow | None:
    return None if p is None else PerRow(p.role, p.column, p.constant, p.from_array)


def _column_values(saved: schema.ColumnValues | None) -> ColumnValues | None:
    if saved is None:
        return None
    return ColumnValues(dict(saved.pairs), dict(saved.quartiles), saved.labels)


def describe(spec: Spec) -> schema.Model:
    """Everything but the rows."""
    recipe, family, priors, coding = spec.recipe, spec.family, spec.priors, spec.recipe.coding
    c, o, survey = recipe.categories, recipe.observation, recipe.survey
    return schema.Model(
        survey=schema.Survey(survey.clusters, survey.strata, survey.emptied) if survey else None,
        categories=schema.Categories(c.levels, c.numbers) if c else None,
        observation=None
        if o == Observation()
        else schema.Observation(o.censored, o.upper, o.low, o.high),
        **_right_hand_side(spec, MU),
        further=tuple(
            schema.Further(
                **_right_hand_side(spec, name),
                parameter=name,
                link=s.link,
                width=s.width,
                levels=s.levels,
            )
            for name, s in spec.scales.auxiliary.items()
        ),
        calls=tuple(
            schema.Call(t.name, t.parameter, (t.source.text, t.source.lookup), t.state)
            for t in recipe.terms
            if isinstance(t, terms.Call)
        ),
        formula=recipe.formula,
        arrays=recipe.arrays,
        functions=tuple(sorted(recipe.functions)),
        response=(recipe.response.text, recipe.response.lookup),
        response_columns=recipe.response_columns,
        columns=recipe.kinds,
        follow_up=recipe.follow_up,
        values=schema.ColumnValues(**vars(recipe.values)) if recipe.values else None,
        state=_state_to_json(recipe.state),
        coding=schema.Coding(coding.event, coding.other, coding.fold) if coding else None,
        weights=_per_row_record(recipe.weights),
        given=_per_row_record(recipe.known),
        family=schema.Family(family.name, family.link, isinstance(family, Family), family.equation),
        priors=priors.to_dict()
        if isinstance(priors, NormalInverseGamma)
        else tuple((key, prior.to_dict()) for key, prior in priors.items()),
        dropped=spec.source.dropped,
    )


def _recipe(
    saved: schema.Model,
    functions: expression.Functions,
    categories: Categories | None,
    observation: Observation,
    by_level: dict[str, str],
) -> Recipe:
    coding, sides = saved.coding, {MU: saved} | {side.parameter: side for side in saved.further}
    survey = saved.survey
    recipe = Recipe(
        formula=saved.formula,
        response=Source(*saved.response),
        response_columns=saved.response_columns,
        kinds=saved.columns,
        follow_up=saved.follow_up,
        values=_column_values(saved.values),
        terms=tuple(
            t
            for name, side in sides.items()
            for t in _terms(side, name, by_level.get(name), saved.calls)
        ),
        state=_state(saved.state),
        coding=Coding(coding.event, coding.other, coding.fold) if coding else None,
        weights=_per_row(saved.weights),
        known=_per_row(saved.given),
        arrays=saved.arrays,
        functions=functions,
        categories=categories,
        observation=observation,
        survey=Survey(survey.clusters, survey.strata, survey.emptied) if survey else None,
    )
    # A file is not trusted: all that it could have evaluated meets the allow-list first.
    for source in (recipe.response, *(f.source for term in recipe.terms for f in term.factors)):
        if not source.lookup:
            expression.parse(source.text, frozenset(functions))
    if recipe.arrays:
        return recipe
    roles = tuple(role.column for role in (recipe.weights, recipe.known) if role and role.column)
    roles += (*observation.columns, *recipe.sampled_by)
    columns = tuple(c for c in (*recipe.response_columns, *recipe.kinds) if c not in roles)
    limits.enforce(len(recipe.formula), limits.FORMULA_LENGTH, "The formula's length", "Fit again.")
    today = None
    try:
        today = formula.parse(
            recipe.formula, columns, frozenset(functions), roles, tuple(terms.calls())
        )
    except expression.NotAllowed:
        raise
    except BayesRegError:
        pass  # The text is only a title, and may be one that an earlier release accepted.
    if saved.formula_may_differ:
        return replace(recipe, formula=formula.retitle(recipe.fitted, today))
    return recipe


def _family(saved: schema.Family, known: str | None, own: Family | None) -> families.BaseFamily:
    if not saved.custom:
        return families.get(saved.name, saved.link, known)
    if not isinstance(own, Family) or saved != schema.Family(
        own.name, own.link, True, own.equation
    ):
        raise BayesRegError(
            f"This fit uses the custom family {saved.name!r}, {saved.equation} with a {saved.link} "
            f"link, and a file holds no code. Pass that br.Family as br.load(path, family=...)."
        )
    return own


def restore(saved: schema.Model, functions: expression.Functions, family: Family | None) -> Spec:
    """A `Spec` without rows."""
    if absent := [name for name in saved.functions if name not in functions]:
        raise BayesRegError(
            f"This fit's formula calls your own function {listing(absent)}, and a file holds no "
            f"code. Pass it as br.load(path, functions={{{absent[0]!r}: ...}})."
        )
    c, o = saved.categories, saved.observation
    categories = Categories(c.levels, c.numbers) if c else None
    observation = Observation(o.censored, o.upper, o.low, o.high) if o else Observation()
    likelihood = _family(saved.family, saved.given.role if saved.given else None, family)
    if likelihood.categorical != bool(categories):
        raise ValueError(f"the levels do not suit the family {likelihood.name!r}")
    likelihood = families.shaped(likelihood, categories, observation)
    own = expression.OwnFunctions({name: functions[name] for name in saved.functions})
    recipe = _recipe(saved, own, categories, observation, likelihood.by_level)
    priors: Chosen
    if isinstance(saved.priors, dict):
        priors = NormalInverseGamma(**{k: v for k, v in saved.priors.items() if k != "dist"})
    else:
        priors = {key: as_prior(prior, key) for key, prior in saved.priors}
    auxiliary = {
        f.parameter: _scales(f.scales, link=f.link, width=f.width, levels=f.levels)
        for f in saved.further
    }
    scales = _scales(saved.scales, auxiliary=auxiliary)
    return Spec(recipe, likelihood, priors, scales, NotSaved(saved.dropped))
