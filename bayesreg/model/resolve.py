"""From a model's terms and the user's ``priors=`` to a layout and its prior blocks."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data.rows import MU
from bayesreg.model.families import BaseFamily
from bayesreg.model.priors import as_prior, cutpoints
from bayesreg.model.priors.block import PriorBlock, in_order
from bayesreg.model.priors.keys import Chosen
from bayesreg.model.priors.layout import Layout, Place, Variable
from bayesreg.model.priors.relative import Noise, NoiseScaledPrior
from bayesreg.model.priors.resolver import Resolver
from bayesreg.model.priors.scales import Scales
from bayesreg.model.recipes.recipe import Recipe
from bayesreg.model.terms import Fixed

_ORDER = {"coef": 0, "family": 1, "further": 1, "sd": 2, "cor": 3, "monotone": 4}
_ORDER |= {"basis": 5, "effect": 6}
_MULTIPLY_COLUMNS = ("coef", "further", "basis", "effect")
# More would make a lone slope's prior absurdly wide.
_MOST_MADE_UP = 1.5


class Resolved(NamedTuple):
    """Blocks in an order in which each follows what it needs, and a guess for each hyper.

    ``defaults`` are the slots whose priors the user did not choose, and ``coefficients`` are the
    variables that multiply each term's columns.
    """

    layout: Layout
    blocks: tuple[PriorBlock, ...]
    guesses: dict[int, float]
    defaults: frozenset[int]
    coefficients: list[list[Variable]]


def _joined(variables: list[Variable]) -> tuple[Variable, ...]:
    """With one ``coef`` for all categories, or none if it would be empty."""
    labels = tuple(label for v in variables if v.role == "coef" for label in v.labels)
    coef = variables[0]._replace(labels=labels, dim=("term", labels))
    return *[coef] * bool(labels), *(v for v in variables if v.role != "coef")


def _noise(resolver: Resolver, recipe: Recipe, owned: dict[int, list[Variable]]) -> Noise | None:
    """Where the noise is, if priors follow it."""
    if not (resolver.scales.window and resolver.family.noise_parameter):
        return None
    name, exponent = resolver.family.noise_parameter
    for k, term in enumerate(recipe.terms):
        if isinstance(term, Fixed) and term.parameter == name:
            means = np.array(resolver.scales.part(name).means)
            return Noise(name, exponent, owned[k][0].indices, means)
    return Noise(name, exponent, next(v.indices for v in owned[-1] if v.labels == (name,)), None)


def _making_up(
    resolver: Resolver, owned: dict[int, list[Variable]], recipe: Recipe
) -> list[PriorBlock]:
    """The blocks. Those that follow the noise make up for the default priors that cannot."""
    following = sum(block.size for block in resolver.blocks if isinstance(block, NoiseScaledPrior))
    if not following:
        return resolver.blocks
    own = (v for k, term in enumerate(recipe.terms) if term.parameter == MU for v in owned[k])
    every = len(resolver.defaults.intersection(index for v in own for index in v.indices.tolist()))
    more = min(every / following, _MOST_MADE_UP)
    return [
        block.steeper(more) if isinstance(block, NoiseScaledPrior) else block
        for block in resolver.blocks
    ]


def resolve(chosen: Chosen, recipe: Recipe, family: BaseFamily, scales: Scales) -> Resolved:
    """Give every parameter its slots and its prior."""
    resolver = Resolver(chosen, family, scales)
    for term in recipe.terms:
        resolver.slack[term.parameter] = math.hypot(resolver.slack[term.parameter], term.off_centre)
    if resolver.scaled_by_sample:
        first = (term for term in recipe.terms if term.parameter == MU)
        resolver.slack[MU] *= max(term.intercept_widening for term in first)
    scalars = [
        Variable.of(name, "family") for name in family.parameters if name not in scales.auxiliary
    ]
    if family.cuts:
        between = tuple(name.removeprefix("cut[")[:-1] for name in family.cuts)
        scalars = [Variable.of("cut", "family", ("cutpoint", between))]
    declared = [(-1, v.labels[0], v) for v in scalars] + [
        (k, term.parameter, v) for k, term in enumerate(recipe.terms) for v in term.variables()
    ]

    def rank(entry: tuple[int, str, Variable]) -> tuple[int, int]:
        order = _ORDER[entry[2].role]
        return order, family.parameters.index(entry[1]) if order == 1 else 0

    owned: dict[int, list[Variable]] = {k: [] for k in range(-1, len(recipe.terms))}
    for k, _, variable in sorted(declared, key=rank):
        owned[k].append(resolver.add(variable))
    resolver.noise = _noise(resolver, recipe, owned)
    defaults = family.default_priors(scales.spread, scales.centre) | scales.family_priors
    for v in () if resolver.conjugate or family.cuts else owned[-1]:
        prior = as_prior(defaults[v.labels[0]], v.name)
        resolver.add_scalar(v, prior, not family.free_parameters, own=family.free_parameters)
    # Hypers get their slots as they turn up, so the order of the terms is part of the layout.
    for k, term in enumerate(recipe.terms):
        term.add_priors(resolver, owned[k])
        if family.cuts and not k:  # They are placed by the fixed columns.
            cut = defaults["cut"] | {"sigma": defaults["cut"]["sigma"] * resolver.slack[MU]}
            cutpoints.add(resolver, owned[-1][0], as_prior(cut, "cut"))
    resolver.refuse_unused_keys()

    multiplying = [[v for v in owned[k] if v.role in _MULTIPLY_COLUMNS] for k in sorted(owned)[1:]]
    places = {k: Place(vs[0].start, len(vs[0].labels)) for k, vs in enumerate(multiplying) if vs}
    links = {name: part.link for name, part in scales.auxiliary.items()}
    fixed = (v for k, t in enumerate(recipe.terms) if isinstance(t, Fixed) for v in owned[k])
    formulas = dict(zip(recipe.designs, fixed, strict=True))
    ranges = {name: parameter.scale for name, parameter in family.free.items()}
    layout = Layout(_joined(resolver.variables), places, formulas, links, ranges)
    if twice := [name for name, count in Counter(layout.labels).items() if count > 1]:
        raise BayesRegError(
            f"The model would have two parameters named {listing(twice, 3)}. Remove the "
            f"repeated group term, or rename the column."
        )
    blocks = tuple(in_order(_making_up(resolver, owned, recipe)))
    defaults_used = frozenset(resolver.defaults)
    return Resolved(layout, blocks, resolver.guesses, defaults_used, multiplying)
