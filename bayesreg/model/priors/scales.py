"""The summaries of the training data that default priors are scaled by."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas.design import Design, Product
from bayesreg.data.moments import Moments, norms
from bayesreg.data.robust_scales import column_scales
from bayesreg.data.rows import MU, Rows
from bayesreg.model.families import BaseFamily, links, prior_scales
from bayesreg.model.families.base import Parameter
from bayesreg.model.families.prior_scales import Window
from bayesreg.model.families.prior_scales import typical_noise as typical_noise
from bayesreg.model.families.variation import Table
from bayesreg.model.priors import (
    as_prior,
    centring,
    distributions,
    monomials,
)
from bayesreg.model.priors.centring import Centring

_LINKS = {(None, None): "identity", (0.0, None): "log", (0.0, 1.0): "logit"}


@dataclass(frozen=True)
class Scales:
    """The ``spread`` and ``centre`` of a linear predictor, and its columns' means and sds.

    ``noise`` stands in for sigma in shrinkage priors where sigma is not one number.
    ``family_priors`` are the family's defaults in mapping form, kept so that a saved fit outlives
    a change to them. Each ``auxiliary`` formula has its own, with its ``link`` and the ``width`` of
    its intercept's prior. If it has no intercept, the coefficients ``levels`` give its centre.
    With a ``centring``, the slopes' default priors apply to the centred coefficients. With a
    ``window``, they and those of the group sds follow the noise.
    """

    n: float
    spread: float
    centre: float
    noise: float
    means: tuple[float, ...]
    spreads: tuple[float, ...]
    family_priors: dict[str, dict[str, Any]] = field(default_factory=dict)
    auxiliary: dict[str, Scales] = field(default_factory=dict)
    link: str = ""
    width: float = 0.0
    levels: tuple[float, ...] = ()
    centring: Centring | None = None
    window: Window | None = None

    def part(self, parameter: str) -> Scales:
        """The scales of the formula of one parameter of the family."""
        return self if parameter == MU else self.auxiliary[parameter]


def scales_of(
    table: Table,
    family: BaseFamily,
    intercepts: Mapping[str, bool],
    parameters: Mapping[str, Parameter],
) -> Scales:
    """The `Scales` of every formula and the family's default priors, from the training rows."""
    moments = table.moments
    rows = table.sample_rows()
    spread, centre, noise, means, sds, window = prior_scales.of_first_formula(
        family, table, intercepts
    )
    defaults = {
        name: as_prior(p, name).to_dict()
        for name, p in family.default_priors(spread, centre).items()
    }
    auxiliary = {
        name: _of_auxiliary(part, parameters[name], spread, intercepts[name], rows.fixed(name))
        for name, part in moments.auxiliary.items()
    }
    return Scales(
        float(moments.n), spread, centre, noise, means, sds, defaults, auxiliary, window=window
    )


def with_centring(
    scales: Scales,
    table: Table,
    family: BaseFamily,
    designs: Mapping[str, Design],
    functions: Collection[str],
) -> Scales:
    """Add to the prior ``scales`` each formula's map to coefficients under centred predictors.

    ``functions`` are the names of the user's own functions in the formulas.
    """
    centred = {}
    for name, design in designs.items():
        if prior_scales.formula_owner(family, name) == name:
            own = _centring(scales.part(name), table, name, design, functions, bool(family.cuts))
            centred[name] = replace(scales.part(name), centring=own)
    first = centred.pop(MU)
    return replace(first, auxiliary=scales.auxiliary | centred)


def _centring(
    scales: Scales, table: Table, name: str, design: Design, own: Collection[str], cuts: bool
) -> Centring | None:
    """The map to one formula's coefficients under centred predictors; None if it is trivial.

    The intercept's prior is at the means already, so its row is left out. ``own`` names the user's
    functions, and ``cuts`` says that cutpoints stand in for the intercept.
    """
    means = scales.means
    spreads = scales.spreads
    moments = table.moments.part(name)
    if cuts:  # They hold the constant, which is given a column here.
        design = replace(design, products=(Product("Intercept", ()), *design.products))
        means = (1.0, *means)
        spreads = (0.0, *spreads)
    columns = monomials.monomials(design, own)
    intercept = design.intercept
    if intercept and all(column.degree + bool(column.cell) <= 1 for column in columns):
        return None
    if not (derivatives := monomials.derivatives(design, columns)):
        return None
    outliers = not np.array_equal(scales.means, moments.mean[:-1])
    rows = table.sample_rows().fixed(name)
    if cuts:
        rows = rows.with_x(np.column_stack([np.ones(len(rows)), rows.x]))
        moments = Moments.of(rows)
    forward, back = centring.maps(derivatives, columns, moments, means)
    centred = centring.centred_spreads(back, moments, spreads, intercept)
    if outliers and len(changed := centring.changed_columns(back, intercept)):
        rows = rows.with_x(rows.x @ back[:, changed])
        centred[changed] = column_scales(Moments.of(rows), intercept, rows)[1][:-1]
    if cuts:
        return Centring.of(forward[1:, 1:], centred[1:])
    return Centring.of(forward, centred, skip=[0] if intercept else [])


def _of_auxiliary(
    moments: Moments, parameter: Parameter, unit: float, intercept: bool, rows: Rows
) -> Scales:
    """The centres and scales for the default priors of a formula for sigma or its like.

    ``unit`` is the response's scale. A change of any column's units changes no prediction.
    """
    each = parameter if parameter.link else _from_prior(parameter, unit)
    means, spreads = column_scales(moments, intercept, rows)
    centre = float(each.centre + each.in_units * np.log(unit))
    levels = np.zeros(0)
    if intercept:
        centre += float(moments.net_of_offset(True)[0])
    else:
        # The last column of r is minus the offset, so these columns give the centre on average.
        x = moments.r[:-1, :-1]
        target = centre * moments.ones + moments.r[:-1, -1]
        levels = np.linalg.lstsq(x / norms(x), target)[0] / norms(x)
    return Scales(
        float(moments.n),
        each.spread,
        centre,
        1.0,
        means[:-1],
        spreads[:-1],
        link=str(each.link),
        width=each.width,
        levels=tuple(levels.tolist()),
    )


def _from_prior(parameter: Parameter, unit: float) -> Parameter:
    """Choose a family parameter's link from its prior's support, for when it gets a formula.

    Returns the parameter with that link, and with the prior's centre and sd on the link's scale.
    ``unit`` is the response's scale.
    """
    import pymc as pm

    name = parameter.name
    prior = as_prior(parameter.prior(unit), parameter.name)
    plain = prior.name in distributions.SUPPORTS and prior.name not in distributions.IMPROPER
    plain &= all(isinstance(value, np.ndarray) for value in prior.arguments.values())
    ends = distributions.bounds(prior.name, prior.arguments) if plain else ()
    if not (link := _LINKS.get(tuple(end if end is None else float(end) for end in ends))):  # type: ignore[arg-type]
        raise BayesRegError(
            f"{name} cannot have a formula, since its prior in the family, {prior!r}, gives it no "
            f"link and scale. Use a proper prior with fixed arguments, on the whole line, the "
            f"positive numbers or (0, 1)."
        )
    variable = getattr(pm, prior.name).dist(**prior.arguments, shape=4000)
    draws = pm.draw(variable, random_seed=0, mode=distributions.interpreted())
    low, centre, high = links.forward(link, np.quantile(draws, [0.05, 0.5, 0.95]))
    width = float(high - low) / 3.29  # Exact for a normal distribution.
    spread = width if link == "identity" else 1.0
    return parameter._replace(link=link, centre=float(centre), width=width, spread=spread)
