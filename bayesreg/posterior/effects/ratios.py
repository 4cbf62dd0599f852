"""The exponentials of slopes, where those are ratios of odds, means, times or hazards."""

from __future__ import annotations

from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, EstimateWarning, listing, warn
from bayesreg.data.moments import norms
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.posterior import estimates
from bayesreg.posterior.effects import comparisons
from bayesreg.posterior.effects.answers import Answers
from bayesreg.posterior.intervals import Summariser
from bayesreg.posterior.prediction.predictor import mean_function

_STATISTICS = {
    "odds": "Odds ratio",
    "rates": "Rate ratio",
    "times": "Time ratio",
    "hazards": "Hazard ratio",
}


def _baselines(spec: Spec) -> np.ndarray:
    """A mask of the coefficients that act as an intercept, whose exponentials are not ratios.

    They are the intercept, or else the columns that add up to a constant in its place.
    """
    scales = spec.scales
    levels = spec.recipe.design.constant_columns
    if levels.any() or not len(levels):
        return levels
    if (moments := spec.source.moments) is None:
        # Without the rows, only a constant column gives itself away.
        return np.isclose(np.abs(scales.means), scales.spreads, rtol=1e-12, atol=0)
    # Regress a column of ones on X.
    r = moments.r[:-1, :-1]
    n = moments.n
    ones = moments.ones
    used = np.abs(np.linalg.lstsq(r / norms(r), ones)[0]) > 1e-6 * np.sqrt(n)
    return used & (ones @ ones > (1 - 1e-10) * n)


def _levels_compared(spec: Spec) -> dict[str, tuple[Any, ...]]:
    """The level and the baseline of each main effect of a factor, as ``effects`` records them."""
    recipe = spec.recipe
    design = recipe.design
    names = iter(design.names)
    found = {}
    for product in () if recipe.categories else design.products:
        own = list(islice(names, design.width(product)))
        if len(product.parts) != 1:
            continue
        ((k, reduced),) = product.parts
        factor = design.factors[k]
        if factor.levels and reduced and factor.contrast is None:
            column = comparisons.plain_source(spec, factor).text
            levels = (level for level in factor.levels if level != factor.baseline)
            for name, level in zip(own, levels, strict=True):
                found[name] = tuple(comparisons.Contrast(column, "", level, factor.baseline))
    return found


def _exponentials(
    posterior: Posterior, prob: float, what: str, power: Any = 1.0, wanted: Any = True
) -> pd.DataFrame:
    """Summarise exp(``power`` times each ``wanted`` slope), which is a ratio of ``what``."""
    spec = posterior.spec
    indices = posterior.spec.layout.indices("coef")
    if spec.layout.inner:
        raise BayesRegError(
            f"A nonlinear formula has no slopes whose exponentials are ratios of {what}. Use "
            f"effects(), which takes kind='ratio'."
        )
    names = np.array(spec.layout.labels)[indices]
    baselines = np.resize(_baselines(spec), len(indices))
    if baselines.any() and baselines.all() and not spec.recipe.design.intercept:
        raise BayesRegError(
            f"The coefficients {listing(names, 5)} take the place of an intercept, so their "
            f"exponentials are {what}, not ratios. Keep the intercept, or use effects()."
        )
    kept = ~baselines & wanted
    index = pd.Index(names[kept].tolist(), name="parameter")
    where = " in a typical group" if spec.recipe.groups else ""
    estimand = (
        f"The ratio of {what} between two rows{where} that differ by 1 in a term, and in no other."
    )
    with np.errstate(over="ignore", invalid="ignore"):
        ratios = np.exp(power * posterior.flat[:, indices[kept]])
        attrs = estimates.provenance(posterior) | estimates.of_ratios(posterior)
        attrs |= {"statistic": _STATISTICS[what], "effects": _levels_compared(spec)}
        answers = Answers(ratios, index, posterior.shape, {}, estimand, False, attrs)
        table = answers.table(Summariser.of(prob))
        table["median"] = np.median(ratios, axis=0)
    return table


def odds(posterior: Posterior, prob: float) -> pd.DataFrame:
    """The table of odds ratios, exp(slope), of a model with the logit link."""
    posterior.spec.response.check_odds_ratios()
    return _exponentials(posterior, prob, "odds")


def rates(posterior: Posterior, prob: float) -> pd.DataFrame:
    """The table of rate ratios, exp(slope), of a model whose mean is proportional to exp(eta)."""
    recipe = posterior.spec.recipe
    mean = mean_function(posterior.spec, posterior.flat)
    other = "Use effects(kind='ratio'), which compares the means themselves."
    posterior.spec.response.check_rate_ratios(mean, other)
    moving = mean.auxiliary
    shared = set(recipe.reads(moving) if moving else ())
    design = recipe.design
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
    """The table of time ratios, exp(slope), of an accelerated failure time model."""
    spec = posterior.spec
    spec.response.check_time_ratios()
    if auxiliary := spec.recipe.auxiliary:
        warn(
            f"{auxiliary[0]} has a formula, so these are ratios of mu alone, and a column in both "
            f"formulas changes other quantiles by other ratios. Compare survival() instead.",
            EstimateWarning,
        )
    return _exponentials(posterior, prob, "times")


def hazards(posterior: Posterior, prob: float) -> pd.DataFrame:
    """The table of hazard ratios of a model whose hazards are proportional."""
    spec = posterior.spec
    exponent = spec.response.hazard_exponent(mean_function(spec, posterior.flat).scalars)
    return _exponentials(posterior, prob, "hazards", exponent[:, None])
