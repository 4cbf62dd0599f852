"""Turn a survey's pseudo-posterior into design-based draws (Williams and Savitsky, 2020).

This is the one place where a fit's draws do not target the density of its PyMC model.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg import inference
from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.base.threads import single_threaded
from bayesreg.data.labels import label_of
from bayesreg.data.survey import Sampled, unequal
from bayesreg.inference import sandwich
from bayesreg.inference.posterior import Posterior
from bayesreg.model import surveys
from bayesreg.model.priors.layout import Layout
from bayesreg.model.sources.base import InMemory
from bayesreg.model.spec import Spec

PREFIX = "The design-based spread"
# With these many degrees of freedom, or clusters of equal weight, 90% intervals start to fail.
_FEWEST_DEGREES, _FEWEST_EFFECTIVE = 20, 10
_HALVINGS, _HELD_BACK = 8, 0.1
_EFFICIENT, _LEVERAGE = 0.3, 0.2


def _thin(layout: Layout, leverage: np.ndarray) -> list[str]:
    """The coefficients and group effects that few clusters inform, the worst first."""
    slots = layout.slots("coef", "effect")
    slots = slots[np.argsort(-leverage[slots], kind="stable")]
    return [layout.labels[slot] for slot in slots if leverage[slot] > _LEVERAGE]


def _of_units(spec: Spec, units: Sampled, leverage: np.ndarray) -> Iterator[str]:
    assert spec.recipe.survey is not None
    what, counts = "clusters" if spec.recipe.survey.clusters else "rows", spec.training.counts
    count, strata = int(units.sizes.sum()), len(units.sizes)
    if len(lonely := units.strata[units.sizes == 1]):
        yield (
            f"{PREFIX} is a cautious guess, since a stratum with only one of the {what} cannot "
            f"show how they vary: {listing(map(label_of, lonely), 5)}. Merge each with a similar "
            f"stratum."
        )
    totals = counts if units.cluster is None else np.bincount(units.cluster, counts)
    effective = totals.sum() ** 2 / (totals @ totals)
    advice = "so the intervals are noisy, and tend to be too narrow"
    if (degrees := units.degrees) < _FEWEST_DEGREES:
        within = f" in {strata:,} strata, which leave {degrees:,} degrees of freedom" * (strata > 1)
        unweighted = what == "clusters" and not unequal(counts)
        other = " A group term for them, without clusters=, needs fewer." * unweighted
        yield f"{PREFIX} rests on few {what}, only {count:,}{within}, {advice}.{other}"
    elif effective < _FEWEST_EFFECTIVE and (units.cluster is not None or unequal(counts)):
        yield (
            f"{PREFIX} rests on few {what}: the {count:,} are so unequal in weight that they count "
            f"as {effective:.1f}, {advice}. Look at the heaviest."
        )
    elif units.cluster is not None and len(thin := _thin(spec.layout, leverage)):
        yield (
            f"{PREFIX} of {listing(thin, 5)} rests on few clusters, about {1 / _LEVERAGE:.0f} or "
            f"fewer, {advice}. Merge rare levels, or leave out a term that few clusters decide."
        )


def _of_terms(spec: Spec, units: Sampled) -> Iterator[str]:
    """The weights do not reach the prior of a group's effect, nor so what that prior centres on."""
    rows = spec.training
    if units.cluster is None or not unequal(rows.counts):
        return
    for term, columns in zip(spec.recipe.groups, rows.groups, strict=True):
        if len(np.unique(columns.codes * len(rows) + units.cluster)) == len(term.levels):
            yield (
                f"{PREFIX} is around coefficients that the weights cannot correct, since each "
                f"level of {term.name!r} lies in one cluster, and a group term counts its levels "
                f"alike. Remove that term: clusters= allows for it."
            )


def _layout(spec: Spec, theta: np.ndarray) -> Layout:
    """A parameter of the user's own family may take either sign, and is then moved as it is."""
    layout = spec.layout
    signed = {k: "identity" for k, slot in layout.scalars.items() if theta[:, slot].min() <= 0}
    return replace(layout, ranges=layout.ranges | signed)


def _inside(spec: Spec, theta: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, float]:
    """Move each draw, but less far if a prior would then rule it out; also the share of those."""
    layout = _layout(spec, theta)
    u = layout.unbounded(theta)
    result, left, shares = theta.copy(), np.arange(len(theta)), []
    for halving in range(_HALVINGS):
        moved = layout.bounded(u[left] + moves[left] / 2**halving)[0]
        with np.errstate(all="ignore"):
            possible = np.isfinite(spec.log_prior(moved)).all(axis=1)
        result[left[possible]], left = moved[possible], left[~possible]
        shares.append(len(left) / len(theta))
        if not len(left):
            break
    return result, shares[0]


def _adjustment(posterior: Posterior, units: Sampled) -> sandwich.Adjustment:
    spec, flat = posterior.spec, posterior.flat
    try:
        return sandwich.of(spec, _layout(spec, flat), flat, units)
    except np.linalg.LinAlgError:
        raise BayesRegError(
            f"{PREFIX} cannot be found: it needs a posterior that is roughly Gaussian, and this "
            f"one is flat or has several modes. Use a simpler model, firmer priors, or more draws."
        ) from None


def _powered(spec: Spec, power: float) -> Spec:
    """The model with its likelihood raised to a power."""
    rows = replace(spec.training, weights=power * spec.training.counts)
    return replace(spec, source=InMemory(spec.source.reader, spec.table, encoded=rows))


@single_threaded
def fit(spec: Spec, method: str, **options: Any) -> Posterior:
    """Fit the pseudo-posterior, give it the spread that the design implies, and warn."""
    units, power, most = surveys.units(spec), 1.0, 1 / spec.training.counts.min()
    posterior = inference.run(spec, method, **options)
    found = _adjustment(posterior, units)
    # Weights that average 1 can hide most of what an oversampled group shows, such as the cases of
    # a rare disease. The prior and the skew of so few cases would then move the answer.
    while found.effect < _EFFICIENT and power < _EFFICIENT * most:
        power = min(power / max(found.effect, 1 / most), most)
        posterior = inference.run(_powered(spec, power), method, **options)
        found = _adjustment(posterior, units)
    flat, checks = posterior.flat, inference.announce(posterior).diagnostics
    theta, held = _inside(spec, flat, found.moves)
    problems = [*_of_units(spec, units, found.leverage), *_of_terms(spec, units)]
    if held > _HELD_BACK:
        problems.append(
            f"{PREFIX} is rough, since it would take {held:.0%} of the draws past the bound of a "
            f"prior, or cutpoints out of order. Use priors without bounds, or merge rare levels."
        )
    for problem in problems:
        warn(problem, DataWarning)
    head = slice(len(spec.layout.slots("coef")) or spec.layout.head)
    with np.errstate(all="ignore"):
        ratios = theta[:, head].var(axis=0) / flat[:, head].var(axis=0) / power
    values = {"min_design_effect": float(ratios.min()), "max_design_effect": float(ratios.max())}
    values |= {"likelihood_power": float(power)} if power > 1 else {}
    return Posterior(
        spec,
        theta.reshape(posterior.theta.shape),
        posterior.method,
        posterior.options,
        replace(checks, problems=(*checks.problems, *problems), values=checks.values | values),
        {name: values for name, values in posterior.stats.items() if name != "log_ratio"},
    )
