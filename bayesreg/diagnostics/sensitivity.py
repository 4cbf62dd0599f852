"""Power-scaling sensitivity: how far each parameter rests on the priors, and on the likelihood.

The prior or the likelihood is raised to a power near 1 by weighting the draws. The sensitivity is
the distance that a parameter's distribution moves, per unit of the log power (Kallioinen, Paananen,
Buerkner and Vehtari, 2024).
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.numerics import convergence, psis
from bayesreg.posterior import likelihoods

_POWERS = np.array([0.99, 1.01])
_FEWEST_DRAWS = 100
CONFLICT = "prior-data conflict"
STRONG = "strong prior, weak likelihood"
FINE = "ok"


def _distances(widths: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The cumulative Jensen-Shannon distance that each row of ``weights`` moves some sorted draws.

    ``widths`` are the gaps between the draws. With P and Q the distribution functions before and
    after, and M their mean, its square is the integral of P log2(P / M) + Q log2(Q / M), over that
    of P + Q (Nguyen and Vreeken, 2015).
    """
    before = np.arange(1, len(widths) + 1) / weights.shape[1]
    after = weights.cumsum(axis=1)[:, :-1]
    middle = (before + after) / 2
    nats = (before * np.log(before / middle) + special.xlogy(after, after / middle)) @ widths
    with np.errstate(invalid="ignore"):  # A constant has no distance.
        return np.sqrt(np.maximum(nats, 0) / np.log(4) / (middle @ widths))


def _sensitivity_to_power(draws: np.ndarray, component: np.ndarray) -> np.ndarray:
    """Each parameter's sensitivity to a power of one density; it equals ArviZ's ``psense``.

    ``draws`` is (parameter, draw), and ``component`` the log density of each draw.
    """
    if np.ptp(component) < 1e-9:
        return np.zeros(len(draws))  # No power changes a flat prior.
    tails = (component <= end for end in np.quantile(component, [0.05, 0.95]))
    r_eff = min(map(convergence.ess, tails)) / (len(component) // 2 * 2)
    log_ratios = np.outer(_POWERS - 1, component - component.mean())
    smoothed, k = psis.fit_tails(log_ratios, r_eff)
    weights = special.softmax(np.where(np.isnan(k)[:, None], log_ratios, smoothed), axis=1)

    def of_parameter(values: np.ndarray) -> float:
        """The distance per unit of log power, measured from whichever end gives the larger."""
        order = np.argsort(values)
        widths = np.diff(values[order])
        own = weights[:, order]
        moved = np.maximum(_distances(widths, own), _distances(widths[::-1], own[:, ::-1]))
        return float(np.mean(moved / np.abs(np.log2(_POWERS))))

    return np.array([of_parameter(values) for values in draws])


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
    draws = at_means[:, shown].T
    table = pd.DataFrame(
        {
            "prior": _sensitivity_to_power(draws, prior),
            "likelihood": _sensitivity_to_power(draws, total),
        },
        index=pd.Index([layout.labels[index] for index in shown], name="parameter"),
    )
    moved = np.where(table["likelihood"] >= threshold, CONFLICT, STRONG)
    return table.assign(diagnosis=np.where(table["prior"] >= threshold, moved, FINE))
