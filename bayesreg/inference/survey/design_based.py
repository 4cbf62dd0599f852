"""Turn a survey's pseudo-posterior into design-based draws (Williams and Savitsky, 2020).

This is the one place where a fit's draws do not target the density of its PyMC model.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg import inference
from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.base.problems import Problem
from bayesreg.base.threads import single_threaded
from bayesreg.data.labels import label_of
from bayesreg.data.survey import SampledUnits, unequal
from bayesreg.inference.posterior import Posterior
from bayesreg.inference.survey import weights as effective
from bayesreg.inference.survey.sandwich import Adjustment, Sandwich
from bayesreg.model.sources.base import InMemory
from bayesreg.model.spec import Spec
from bayesreg.model.units import sampled_units

# Below these degrees of freedom, or units of equal weight, skew can break the intervals.
_FEWEST_DEGREES = 10
_FEWEST_EFFECTIVE = 5
# The leverage at which a coefficient rests on about one cluster.
_ALONE = 0.6
# Under these degrees of freedom, a positive parameter's interval spans orders of magnitude.
_ONE_CLUSTER = 1.5
_HELD_BACK = 0.1
_EFFICIENT = 0.3
# Effective weights have settled when a fit would change their logs by less than this, on average.
_SETTLED = 0.15
_MOST_FITS = 3


def _doubt(wording: str, **numbers: Any) -> Problem:
    """A problem with the design-based spread; ``wording`` is a template for the ``numbers``."""
    return Problem("design", wording, numbers)


def _doubts(spec: Spec, units: SampledUnits, found: Adjustment) -> Iterator[Problem]:
    """Yield warnings that the design-based intervals may be unreliable.

    The causes are too few units (in a stratum, in all, or behind one parameter), and draws that the
    adjustment would take past a prior's bound.
    """
    assert spec.recipe.survey is not None
    what = "clusters" if spec.recipe.survey.clusters else "rows"
    counts = spec.training.counts
    count = int(units.occupied.sum())
    strata = len(units.sizes)
    if len(lonely := units.strata[units.sizes == 1]):
        yield _doubt(
            "The design-based spread is a cautious guess, since a stratum with only one of the "
            "{what} cannot show how they vary: {strata}. Merge each with a similar stratum.",
            what=what,
            strata=listing(map(label_of, lonely), 5),
        )
    totals = counts if units.cluster is None else np.bincount(units.cluster, counts)
    effective_count = totals.sum() ** 2 / (totals @ totals)
    few = "The design-based spread rests on few {what}"
    advice = (
        ", so the intervals are wide, and hold only if the {what} vary in a roughly Gaussian way."
    )
    coefficients = spec.layout.indices("coef", "further")
    leverage = found.leverage
    vague = [name for name, at in spec.layout.scalars.items() if found.degrees[at] < _ONE_CLUSTER]
    if units.degrees < _FEWEST_DEGREES:
        few += ", only {count:,}"
        if strata > 1:
            few += " in {strata:,} strata, which leave {degrees:,} degrees of freedom"
        yield _doubt(few + advice, what=what, count=count, strata=strata, degrees=units.degrees)
    elif effective_count < _FEWEST_EFFECTIVE and (units.cluster is not None or unequal(counts)):
        few += ": the {count:,} are so unequal in weight that they count as {effective:.1f}"
        wording = f"{few}{advice} Look at the heaviest."
        yield _doubt(wording, what=what, count=count, effective=effective_count)
    elif units.cluster is not None and len(alone := coefficients[leverage[coefficients] > _ALONE]):
        names = [spec.layout.labels[index] for index in alone[np.argsort(-leverage[alone])]]
        yield _doubt(
            "The design-based spread of {names} rests on few clusters, about one for each, so it "
            "is borrowed from how the other rows vary. Merge rare levels, or leave out a term that "
            "one cluster decides.",
            names=listing(names, 5),
        )
    elif units.cluster is not None and vague and not len(lonely):
        yield _doubt(
            "The design-based spread of {names} rests on about one cluster, so its interval is "
            "very wide, and its mean and sd are unstable. Quote the median, and look at the "
            "heaviest clusters.",
            names=listing(vague),
        )
    if found.held > _HELD_BACK:
        yield _doubt(
            "The design-based spread is rough, since it would take {share:.0%} of the draws past "
            "the bound of a prior, or cutpoints out of order. Use priors without bounds, or merge "
            "rare levels.",
            share=found.held,
        )


def _weighted(spec: Spec, weights: np.ndarray) -> Spec:
    """The same model, with these ``weights`` as the powers of its rows' likelihoods."""
    if np.array_equal(weights, spec.training.counts):
        return spec
    rows = replace(spec.training, weights=weights)
    return replace(spec, source=InMemory(spec.source.reader, spec.table, encoded=rows))


type _Fitter = Callable[[np.ndarray], tuple[Posterior, Sandwich]]


def _with_fixed_scales(run: _Fitter, weights: np.ndarray) -> tuple[Posterior, Adjustment]:
    """Fit a non-hierarchical survey model, scaling up the weights while the design effect is tiny.

    Weights that average 1 can hide most of what an oversampled group shows, such as the cases of a
    rare disease. The prior and the skew of so few cases would then move the answer.
    """
    power = 1.0
    most = 1 / weights.min()
    while True:
        posterior, sandwich = run(power * weights)
        found = sandwich.adjustment()
        if found.effect >= _EFFICIENT or power >= _EFFICIENT * most:
            return posterior, found
        power = min(power / max(found.effect, 1 / most), most)


def _with_learned_scales(run: _Fitter, weights: np.ndarray) -> tuple[Posterior, Adjustment]:
    """Fit a survey's hierarchical model up to three times, until its effective weights settle."""
    for _ in range(_MOST_FITS):
        posterior, sandwich = run(weights)
        revised = effective.revised(sandwich)
        if np.average(np.abs(np.log(revised / weights)), weights=weights) < _SETTLED:
            break
        weights = revised
    return posterior, sandwich.adjustment()


@single_threaded
def fit(
    spec: Spec, method: str, announce: Callable[[Posterior], Posterior], **options: Any
) -> Posterior:
    """Fit the weighted pseudo-posterior, give its draws the design-based covariance, and warn."""
    if spec.group_priors and not spec.layout.additive:
        raise BayesRegError(
            "A nonlinear formula cannot have group terms in a survey (survey_weights=, clusters= "
            "or strata=), since the design-based spread takes group effects to enter linearly. "
            "Remove the group terms and pass their column as clusters=, or leave out the design."
        )
    units = sampled_units(spec)
    weights = spec.training.counts

    def run(powers: np.ndarray) -> tuple[Posterior, Sandwich]:
        """Fit with these powers on the rows' likelihoods, and set up the sandwich at that fit."""
        posterior = inference.run(_weighted(spec, powers), method, **options)
        return posterior, Sandwich(posterior.spec, posterior.flat, units, weights)

    try:
        if spec.hierarchical:
            posterior, found = _with_learned_scales(run, effective.initial(spec, units))
        else:
            posterior, found = _with_fixed_scales(run, weights)
    except np.linalg.LinAlgError:
        raise BayesRegError(
            "The design-based spread cannot be found: it needs a posterior that is roughly "
            "Gaussian, and this one is flat or has several modes. Use a simpler model, firmer "
            "priors, or more draws."
        ) from None
    power = float(posterior.spec.training.counts.sum() / weights.sum())
    checks = announce(posterior).diagnostics
    problems = list(_doubts(spec, units, found))
    for problem in problems:
        warn(str(problem), DataWarning)

    head = slice(len(spec.layout.indices("coef")) or spec.layout.mu_width or spec.layout.head)
    with np.errstate(all="ignore"):
        ratios = (found.theta.var(axis=0) / posterior.flat.var(axis=0))[head] / power
    values = {
        "min_design_effect": float(ratios.min()),
        "max_design_effect": float(ratios.max()),
        "min_degrees_of_freedom": float(np.nanmin(found.degrees[: spec.layout.head])),
    }
    if not np.isclose(power, 1):
        values["likelihood_power"] = power
    return Posterior(
        spec,
        found.theta.reshape(posterior.theta.shape),
        posterior.method,
        posterior.options,
        checks.adding(*problems)._replace(values=checks.values | values),
        {name: values for name, values in posterior.stats.items() if name != "log_ratio"},
    )
