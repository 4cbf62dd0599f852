"""Power-scaling sensitivity: how far each parameter rests on the priors, and on the likelihood.

The prior or the likelihood is raised to a power near 1 by weighting the draws. The sensitivity is
the distance that a parameter's distribution moves, per unit of the log power (Kallioinen, Paananen,
Buerkner and Vehtari, 2024).
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.numerics import convergence
from bayesreg.posterior import likelihoods

_POWERS = (0.99, 1.01)
_FEWEST_DRAWS = 100
CONFLICT = "prior-data conflict"
STRONG = "strong prior, weak likelihood"
FINE = "ok"


def _sensitivity_to_power(draws: np.ndarray, component: np.ndarray) -> np.ndarray:
    """Each parameter's sensitivity to a power of one density, as ArviZ measures it.

    ``draws`` is (parameter, chain, draw), and ``component`` the log density of each draw.
    """
    if np.ptp(component) < 1e-9:
        return np.zeros(len(draws))  # No power changes a flat prior.
    arrays = convergence.arrays()
    centred = (component - component.mean()).reshape(draws.shape[1:])
    weights = []
    for power in _POWERS:
        log_weights = arrays.power_scale_lw(centred, alpha=power, axis=(0, 1))
        weights.append(np.broadcast_to(np.exp(log_weights - log_weights.max()), draws.shape))
    return arrays.power_scale_sense(draws, *weights, *_POWERS)


def _top_level(spec: Spec) -> np.ndarray:
    """The indices of the parameters whose priors are at the top of the hierarchy.

    Only those are scaled, since scaling a lower level would change what its scales mean.
    """
    top = np.concatenate([block.top_level for block in spec.blocks])
    return np.setdiff1d(top, spec.layout.indices("local"))


def sensitivity(posterior: Posterior, threshold: float) -> pd.DataFrame:
    """Each parameter's sensitivity to the power of the prior and of the likelihood."""
    spec = posterior.spec
    flat = posterior.flat
    threshold = check_fraction("threshold", threshold)
    spec.refuse_survey("Power-scaling sensitivity", "Fit again under other priors, and compare.")
    if len(flat) < _FEWEST_DRAWS:
        raise BayesRegError(
            f"Power scaling needs at least {_FEWEST_DRAWS} draws, and the fit has {len(flat)}. "
            f"Fit with more draws."
        )
    layout = spec.layout
    total = likelihoods.at_draws(posterior)
    top = _top_level(spec)
    stated = (b.log_prior_as_stated(flat)[:, np.isin(b.indices, top)] for b in spec.blocks)
    prior = np.hstack([*stated]).sum(axis=1)
    shown = layout.overall
    # A correlation at a far-off x = 0 is pressed against -1, where any reweighting looks large.
    at_means = flat
    for block in spec.group_priors:
        at_means = block.as_stated(at_means)
    draws = at_means[:, shown].T.reshape(len(shown), *posterior.shape)
    table = pd.DataFrame(
        {
            "prior": _sensitivity_to_power(draws, prior),
            "likelihood": _sensitivity_to_power(draws, total),
        },
        index=pd.Index([layout.labels[index] for index in shown], name="parameter"),
    )
    moved = np.where(table["likelihood"] >= threshold, CONFLICT, STRONG)
    return table.assign(diagnosis=np.where(table["prior"] >= threshold, moved, FINE))
