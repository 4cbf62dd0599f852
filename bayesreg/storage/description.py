"""A model as JSON, and back. docs/saving.md describes the format."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data import limits
from bayesreg.data.formulas import expression, formula
from bayesreg.data.formulas.design import Design, Product
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Source
from bayesreg.data.response import Coding
from bayesreg.model import families
from bayesreg.model.families.custom import Family
from bayesreg.model.priors import as_prior
from bayesreg.model.priors.joint import NormalInverseGamma
from bayesreg.model.priors.keys import Chosen
from bayesreg.model.priors.scales import Scales
from bayesreg.model.recipe import Group, PerRow, Recipe
from bayesreg.model.spec import Spec


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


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


def describe(spec: Spec) -> dict[str, Any]:
    """Everything but the rows."""
    recipe, priors = spec.recipe, spec.priors
    optional = {name: getattr(recipe, name) for name in ("coding", "weights", "given")}
    return {
        "formula": recipe.formula,
        "arrays": recipe.arrays,
        "functions": sorted(recipe.functions),
        "response": recipe.response,
        "response_columns": recipe.response_columns,
        "columns": recipe.kinds,
        "design": asdict(recipe.design),
        "offsets": recipe.offsets,
        "groups": [asdict(group) for group in recipe.groups],
        "state": _state_to_json(recipe.state),
        **{name: value and asdict(value) for name, value in optional.items()},
        "family": {
            "name": spec.family.name,
            "link": spec.family.link,
            "custom": isinstance(spec.family, Family),
            "equation": spec.family.equation,
        },
        "priors": priors.to_dict()
        if isinstance(priors, NormalInverseGamma)
        else [[key, prior.to_dict()] for key, prior in priors.items()],
        "scales": asdict(spec.scales),
        "dropped": spec.dropped,
    }


def _factor(saved: dict[str, Any]) -> Factor:
    fields = {key: _tuples(value) for key, value in saved.items()}
    return Factor(source=Source(*fields.pop("source")), **fields)


def _design(saved: dict[str, Any]) -> Design:
    design = Design(
        tuple(map(_factor, saved["factors"])),
        tuple(Product(*_tuples(product)) for product in saved["products"]),
        tuple(saved["names"]),
    )
    width = sum(map(design.width, design.products))
    limits.enforce_design(1, width)
    if width != len(design.names):
        raise ValueError(f"the design has {width} columns but {len(design.names)} names")
    return design


def _recipe(saved: dict[str, Any], functions: expression.Functions) -> Recipe:
    groups = tuple(
        Group(tuple(g["by"]), _design(g["design"]), g["correlated"], tuple(g["levels"]))
        for g in saved["groups"]
    )
    recipe = Recipe(
        formula=saved["formula"],
        response=Source(*saved["response"]),
        response_columns=tuple(saved["response_columns"]),
        kinds=saved["columns"],
        design=_design(saved["design"]),
        state=_state(saved["state"]),
        offsets=tuple(saved["offsets"]),
        groups=groups,
        coding=saved["coding"] and Coding(**saved["coding"]),
        weights=saved["weights"] and PerRow(**saved["weights"]),
        given=saved["given"] and PerRow(**saved["given"]),
        arrays=saved["arrays"],
        functions=functions,
    )
    # A file is not trusted: all that it could have evaluated meets the allow-list first.
    designs = [recipe.design, *(group.design for group in groups)]
    sources = [recipe.response, *(factor.source for d in designs for factor in d.factors)]
    for text in [*(source.text for source in sources if not source.lookup), *recipe.offsets]:
        expression.parse(text, frozenset(functions))
    if recipe.arrays:
        return recipe
    roles = tuple(role.column for role in (recipe.weights, recipe.given) if role and role.column)
    columns = tuple(c for c in (*recipe.response_columns, *recipe.kinds) if c not in roles)
    limits.enforce(len(recipe.formula), limits.FORMULA_LENGTH, "The formula's length", "Fit again.")
    today = None
    try:
        today = formula.parse(recipe.formula, columns, frozenset(functions), roles)
    except expression.NotAllowed:
        raise
    except BayesRegError:
        pass  # The text is only a title, and may be one that an earlier release accepted.
    if saved.get("formula_may_differ"):
        return replace(recipe, formula=formula.retitle(recipe.fitted, today))
    return recipe


def _family(saved: dict[str, Any], known_sigma: bool, given: Family | None) -> families.Likelihood:
    if not saved["custom"]:
        return families.get(saved["name"], saved["link"], sigma=known_sigma)
    wanted = (saved["name"], saved["link"], saved["equation"])
    if not isinstance(given, Family) or (given.name, given.link, given.equation) != wanted:
        raise BayesRegError(
            f"This fit uses the custom family {wanted[0]!r}, {wanted[2]} with a {wanted[1]} link, "
            f"and a file holds no code. Pass that br.Family as br.load(path, family=...)."
        )
    return given


def restore(saved: dict[str, Any], functions: expression.Functions, family: Family | None) -> Spec:
    """A `Spec` without rows."""
    if absent := [name for name in saved["functions"] if name not in functions]:
        raise BayesRegError(
            f"This fit's formula calls your own function {listing(absent)}, and a file holds no "
            f"code. Pass it as br.load(path, functions={{{absent[0]!r}: ...}})."
        )
    recipe = _recipe(saved, expression.OwnFunctions({f: functions[f] for f in saved["functions"]}))
    known_sigma = recipe.given is not None and recipe.given.role == "sigma"
    priors: Chosen
    if isinstance(saved["priors"], dict):
        priors = NormalInverseGamma(**{k: v for k, v in saved["priors"].items() if k != "dist"})
    else:
        priors = {_tuples(key): as_prior(prior, key) for key, prior in saved["priors"]}
    scales = Scales(**{key: _tuples(value) for key, value in saved["scales"].items()})
    likelihood = _family(saved["family"], known_sigma, family)
    return Spec(recipe, likelihood, priors, scales, None, None, None, saved["dropped"])
