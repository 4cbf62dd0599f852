"""From a model's terms and the user's ``priors=`` to a layout and its prior blocks."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data.rows import MU
from bayesreg.model import responses
from bayesreg.model.families import BaseFamily
from bayesreg.model.priors import as_prior, cutpoints
from bayesreg.model.priors.block import PriorBlock, in_order
from bayesreg.model.priors.keys import Chosen
from bayesreg.model.priors.layout import Layout, Place, Variable
from bayesreg.model.priors.relative import Noise
from bayesreg.model.priors.resolver import Resolver
from bayesreg.model.priors.scales import Scales
from bayesreg.model.recipes.recipe import Recipe
from bayesreg.model.responses import Response
from bayesreg.model.terms import Fixed

_ORDER = {"coef": 0, "family": 1, "further": 1, "sd": 2, "cor": 3, "monotone": 4}
_ORDER |= {"basis": 5, "effect": 6}
_MULTIPLY_COLUMNS = ("coef", "further", "basis", "effect")
# More would make a lone slope's prior absurdly wide.
_MOST_COMPENSATION = 1.5


class Resolved(NamedTuple):
    """A model's parameters and their priors, as blocks that each follow what they need.

    ``guesses`` are starting values of the learned scales, by index. ``defaults`` are the indices
    whose priors the user did not choose, and ``coefficients`` are the variables that multiply each
    term's columns.
    """

    layout: Layout
    blocks: tuple[PriorBlock, ...]
    guesses: dict[int, float]
    defaults: frozenset[int]
    coefficients: list[list[Variable]]


# The variables of each term by its position, and those of the family under `_FAMILY`.
type Owned = dict[int, list[Variable]]
_FAMILY = -1


def _widen_intercept_priors(resolver: Resolver, recipe: Recipe) -> None:
    """Widen each intercept's default prior, for terms that are off centre or have few levels."""
    for term in recipe.terms:
        resolver.slack[term.parameter] = math.hypot(resolver.slack[term.parameter], term.off_centre)
    if resolver.scaled_by_sample:
        first = (term for term in recipe.terms if term.parameter == MU)
        resolver.slack[MU] *= max(term.intercept_widening for term in first)


def _family_variables(response: Response, recipe: Recipe) -> list[Variable]:
    """The family's parameters that have no formula: its scalars, and any vector of cutpoints."""
    scalars = (name for name in response.scalar_parameters() if name not in recipe.designs)
    variables = [Variable.of(name, "family") for name in scalars]
    if between := response.cutpoint_labels():
        variables.append(Variable.of("cut", "family", ("cutpoint", between)))
    return variables


def _assign_indices(resolver: Resolver, response: Response, recipe: Recipe) -> Owned:
    """Give every variable of the family and the terms its place in theta, sorted by role."""
    declared = [(_FAMILY, v.labels[0], v) for v in _family_variables(response, recipe)] + [
        (k, term.parameter, v) for k, term in enumerate(recipe.terms) for v in term.variables()
    ]

    def rank(entry: tuple[int, str, Variable]) -> tuple[int, int]:
        """The order of its role; inner parameters come before the family's, each in order."""
        order = _ORDER[entry[2].role]
        names = [*recipe.inner, *resolver.family.parameters]
        return order, names.index(entry[1]) if order == 1 else 0

    owned: Owned = {k: [] for k in range(_FAMILY, len(recipe.terms))}
    for k, _, variable in sorted(declared, key=rank):
        owned[k].append(resolver.add(variable))
    return owned


def _find_noise(resolver: Resolver, fixed: dict[str, Variable], owned: Owned) -> Noise | None:
    """Where the noise parameter is in theta, if the default priors scale with it."""
    noise = resolver.family.noise_parameter if resolver.scales.window else None
    if noise is None:
        return None
    name, exponent = noise
    if name in fixed:
        return Noise(
            name, exponent, fixed[name].indices, np.array(resolver.scales.part(name).means)
        )
    return Noise(name, exponent, next(v.indices for v in owned[_FAMILY] if v.name == name), None)


def _add_priors(resolver: Resolver, response: Response, recipe: Recipe, owned: Owned) -> None:
    """Add the prior blocks of the family's scalars, and then of each term and any cutpoints."""
    scales = resolver.scales
    scalars = response.scalar_parameters()
    defaults = resolver.family.default_priors(scales.spread, scales.centre) | scales.family_priors
    for v in owned[_FAMILY]:
        if (name := v.labels[0]) in scalars and not resolver.conjugate:
            resolver.add_scalar(v, as_prior(defaults[name], v.name), *scalars[name])
    # Learned arguments get their indices as they turn up, so this order is part of the layout.
    recipe.terms[0].add_priors(resolver, owned[0])
    for v in owned[_FAMILY]:
        if v.dim:  # Cutpoints are placed by the fixed columns, which are the first term.
            cut = defaults["cut"] | {"sigma": defaults["cut"]["sigma"] * resolver.slack[MU]}
            cutpoints.add(resolver, v, as_prior(cut, "cut"))
    for k, term in enumerate(recipe.terms[1:], 1):
        term.add_priors(resolver, owned[k])


def _with_one_coef(variables: list[Variable]) -> tuple[Variable, ...]:
    """The variables with every category's ``coef`` joined into one, which is left out if empty."""
    labels = tuple(label for v in variables if v.role == "coef" for label in v.labels)
    others = tuple(v for v in variables if v.role != "coef")
    return (
        (variables[0]._replace(labels=labels, dim=("term", labels)), *others) if labels else others
    )


def _layout(
    resolver: Resolver,
    recipe: Recipe,
    fixed: dict[str, Variable],
    coefficients: list[list[Variable]],
) -> Layout:
    """The layout of the resolver's variables; refuses two parameters of one name."""
    places = {k: Place(vs[0].start, len(vs[0].labels)) for k, vs in enumerate(coefficients) if vs}
    links = {name: part.link for name, part in resolver.scales.auxiliary.items()}
    ranges = {name: parameter.scale for name, parameter in resolver.family.free.items()}
    layout = Layout(_with_one_coef(resolver.variables), places, fixed, links, ranges, recipe.inner)
    if twice := [name for name, count in Counter(layout.labels).items() if count > 1]:
        raise BayesRegError(
            f"The model would have two parameters named {listing(twice, 3)}. Remove the "
            f"repeated group term, or rename the column."
        )
    return layout


def _compensated_blocks(resolver: Resolver, recipe: Recipe, owned: Owned) -> list[PriorBlock]:
    """The prior blocks, with those that scale with the noise made steeper in it.

    That makes up for the first formula's other default priors, which cannot scale with it.
    """
    following = sum(len(block.noise_scaled) for block in resolver.blocks)
    if not following:
        return resolver.blocks
    own = (v for k, term in enumerate(recipe.terms) if term.parameter == MU for v in owned[k])
    every = len(resolver.defaults.intersection(index for v in own for index in v.indices.tolist()))
    more = min(every / following, _MOST_COMPENSATION)
    return [block.steeper(more) for block in resolver.blocks]


def resolve(chosen: Chosen, recipe: Recipe, family: BaseFamily, scales: Scales) -> Resolved:
    """Give every parameter its place in theta, and the ``chosen`` prior or else its default."""
    resolver = Resolver(chosen, family, scales)
    response = responses.of(family)
    _widen_intercept_priors(resolver, recipe)
    owned = _assign_indices(resolver, response, recipe)
    fixed = {term.parameter: owned[k][0] for k, term in recipe.terms_of(Fixed).items()}
    resolver.noise = _find_noise(resolver, fixed, owned)
    _add_priors(resolver, response, recipe, owned)
    resolver.refuse_unused_keys()
    coefficients = [
        [v for v in owned[k] if v.role in _MULTIPLY_COLUMNS] for k in range(len(recipe.terms))
    ]
    layout = _layout(resolver, recipe, fixed, coefficients)
    blocks = tuple(in_order(_compensated_blocks(resolver, recipe, owned)))
    return Resolved(layout, blocks, resolver.guesses, frozenset(resolver.defaults), coefficients)
