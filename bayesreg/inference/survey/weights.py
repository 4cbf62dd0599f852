"""Weights under which a learned scale is not misled by a survey's design.

A group sd, or a smooth's, is learned from how far the estimates of its coefficients spread beyond
their noise. The likelihood takes that noise to be 1 / H, while under unequal weights or clusters it
is J / H^2. The difference would pass for real variation. So the weights are rescaled until J = H
for each level of a group term, which is method 1 of Pfeffermann et al. (1998) extended to clusters.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg

from bayesreg.data.rows import Columns
from bayesreg.data.survey import SampledUnits
from bayesreg.inference.survey.noise import Noise
from bayesreg.inference.survey.sandwich import Sandwich
from bayesreg.model.spec import Spec

_ROUNDS = 4


def _by_levels(spec: Spec, units: SampledUnits, noises: dict[str, Noise]) -> np.ndarray:
    """The training weights, divided by each level's design effect, for each term in turn."""
    weights = spec.training.counts
    terms = sorted(spec.training.groups, key=lambda t: t.codes.max())

    def effects(weights: np.ndarray, term: Columns) -> np.ndarray:
        """The design effect of each level of a group term, under ``weights``."""
        found = noises[term.parameter].design_effects(weights, units, term.codes, term.values[:, 0])
        return np.where(found > 0, found, 1.0)

    for term in terms * (_ROUNDS if terms[1:] else 1):
        weights = weights / effects(weights, term)[term.codes]
    # Terms may disagree. The weights then suit the noisiest, so that no variation is invented.
    return weights / max(effects(weights, term).mean() for term in terms)


def initial(spec: Spec, units: SampledUnits) -> np.ndarray:
    """The rescaled weights for a first fit, as if all rows were independent and alike."""
    weights = spec.training.counts
    if not spec.training.groups:
        return weights * weights.sum() / (weights @ (weights / units.repeats))
    alike = Noise(np.ones(len(weights)))
    return _by_levels(spec, units, dict.fromkeys(spec.training.parameters, alike))


def _of_shrunken_terms(fit: Sandwich) -> list[float]:
    """The design effect of each smooth and each set of coefficients with a learned scale.

    It is the true noise in their estimates over the assumed noise, in the prior's metric.
    """
    learned = (b for b in fit.spec.blocks if b.hierarchical and b not in fit.spec.group_priors)
    influence = linalg.solve_triangular(fit.r, fit.covariance)
    effects = []
    for at in (fit.positions(block.indices) for block in learned):
        own = influence[at] * np.sqrt(fit.prior_diagonal[at, None])
        if (assumed := np.sum(own @ fit.curvature * own)) > 0:
            effects.append(float(1 + np.sum(own @ fit.excess * own) / assumed))
    return effects


def revised(fit: Sandwich) -> np.ndarray:
    """Rescale the survey weights for a refit, by the design effects that ``fit`` estimated.

    Learned sds then do not mistake the design's extra noise for real variation.
    """
    weights = fit.fitted
    effects = _of_shrunken_terms(fit)
    if fit.spec.training.groups:
        new = _by_levels(fit.spec, fit.units, dict(zip(fit.names, fit.noises, strict=True)))
        weights = new / max([1.0, *(effect * new.sum() / weights.sum() for effect in effects)])
    elif max(effects, default=0) > 0:
        weights = weights / max(effects)
    # The lightest row may count as one observation, but no more.
    return weights / max((weights / fit.units.repeats).min(), 1.0)
