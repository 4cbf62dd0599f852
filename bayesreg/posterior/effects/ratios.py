"""The exponentials of slopes, where those are ratios of odds, means, times or hazards."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, EstimateWarning, listing, warn
from bayesreg.data.moments import norms
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.posterior import monte_carlo
from bayesreg.posterior.estimates import interval
from bayesreg.posterior.prediction.group_integration import is_proportional, moves_mean


def _baselines(spec: Spec) -> np.ndarray:
    """Which coefficients are levels of the linear predictor, and not changes in it.

    They are the intercept, or else the columns that add up to a constant in its place.
    """
    design, scales = spec.recipe.design, spec.scales
    whole = [
        all(design.factors[k].levels is not None and not reduced for k, reduced in product.parts)
        for product in design.products
    ]
    levels = np.repeat(whole, [design.width(product) for product in design.products]).astype(bool)
    if levels.any() or not len(levels):
        return levels
    if (moments := spec.source.moments) is None:
        # Without the rows, only a constant column gives itself away.
        return np.isclose(np.abs(scales.means), scales.spreads, rtol=1e-12, atol=0)
    # Regress a column of ones on X.
    r, n, ones = moments.r[:-1, :-1], moments.n, moments.ones
    used = np.abs(np.linalg.lstsq(r / norms(r), ones)[0]) > 1e-6 * np.sqrt(n)
    return used & (ones @ ones > (1 - 1e-10) * n)


def _exponentials(
    posterior: Posterior, prob: float, what: str, power: Any = 1.0, wanted: Any = True
) -> pd.DataFrame:
    """Summarise exp(``power`` times each ``wanted`` slope), which is a ratio of ``what``."""
    spec, indices = posterior.spec, posterior.spec.layout.indices("coef")
    names, baselines = (
        np.array(spec.layout.labels)[indices],
        np.resize(_baselines(spec), len(indices)),
    )
    if baselines.any() and baselines.all() and not spec.recipe.design.intercept:
        raise BayesRegError(
            f"The coefficients {listing(names, 5)} take the place of an intercept, so their "
            f"exponentials are {what}, not ratios. Keep the intercept, or use effects()."
        )
    kept = ~baselines & wanted
    with np.errstate(over="ignore", invalid="ignore"):
        ratios = np.exp(power * posterior.flat[:, indices[kept]])
        summary = interval(ratios, prob) | {"median": np.median(ratios, axis=0)}
    table = pd.DataFrame(summary, pd.Index(names[kept].tolist(), name="parameter"))
    where = " in a typical group" if spec.recipe.groups else ""
    table.attrs["estimand"] = (
        f"The ratio of {what} between two rows{where} that differ by 1 in a term, and in no other."
    )
    return monte_carlo.of_means(table, ratios, posterior.shape)


def odds(posterior: Posterior, prob: float) -> pd.DataFrame:
    """Of a logit model."""
    family = posterior.spec.family
    if not family.odds:
        raise BayesRegError(
            f"Odds ratios need the logit link, and this {family.name} model has the {family.link} "
            f"link. Use effects() for changes on the scale of the response."
        )
    return _exponentials(posterior, prob, "odds")


def rates(posterior: Posterior, prob: float) -> pd.DataFrame:
    """Of a model whose mean is proportional to exp(eta)."""
    family, recipe = posterior.spec.family, posterior.spec.recipe
    other = "Use effects(kind='ratio'), which compares the means themselves."
    if not family.multiplicative:
        raise BayesRegError(
            f"Rate ratios need the log link, and this {family.name} model has the {family.link} "
            f"link. {other}"
        )
    centre = np.median(posterior.flat, axis=0)
    if not is_proportional(posterior.spec, centre):
        raise BayesRegError(
            f"The mean of this {'truncated ' * family.truncated}{family.name} model is not "
            f"proportional to exp(eta), so exp(slope) is no ratio of means. {other}"
        )
    moving = [p for p in recipe.auxiliary if moves_mean(posterior.spec, centre, p)]
    shared, design = set(recipe.reads(moving) if moving else ()), recipe.design
    reads = [set(recipe.fitted.columns(factor.source)) for factor in design.factors]
    both = [any(reads[k] & shared for k, _ in product.parts) for product in design.products]
    mixed = np.repeat(both, [design.width(product) for product in design.products]).astype(bool)
    table = _exponentials(posterior, prob, "rates", wanted=~mixed)
    if mixed.any():
        why = (
            f"The columns of {listing(np.array(design.names)[mixed], 5)} also move the mean "
            f"through the formula of {' and '.join(moving)}, so their exp(slope) is no ratio of "
            f"means."
        )
        if table.empty:
            raise BayesRegError(f"{why} {other}")
        warn(f"{why} They are left out. {other}", EstimateWarning)
    return table


def times(posterior: Posterior, prob: float) -> pd.DataFrame:
    """Of an accelerated failure time model."""
    spec = posterior.spec
    if not spec.family.accelerated:
        raise BayesRegError(
            f"Time ratios are for the weibull and lognormal families, not for {spec.family.name}. "
            f"Use effects() for changes on the scale of the response."
        )
    if auxiliary := spec.recipe.auxiliary:
        warn(
            f"{auxiliary[0]} has a formula, so these are ratios of mu alone, and a column in both "
            f"formulas changes other quantiles by other ratios. Compare survival() instead.",
            EstimateWarning,
        )
    return _exponentials(posterior, prob, "times")


def hazards(posterior: Posterior, prob: float) -> pd.DataFrame:
    """Of a model whose hazards are proportional."""
    spec, name = posterior.spec, posterior.spec.family.hazard_power
    if name not in spec.layout.scalars:
        why = f"{name} has a formula" if name else f"the family is {spec.family.name}"
        other = "time_ratios() or survival()" if spec.family.accelerated else "effects()"
        raise BayesRegError(
            f"Hazard ratios need proportional hazards, as in a weibull model with one shape, and "
            f"here {why}. Use {other}."
        )
    return _exponentials(
        posterior, prob, "hazards", -posterior.flat[:, [spec.layout.scalars[name]]]
    )
