"""The checks of Markov chains (Vehtari et al., 2021; Betancourt, 2016)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesreg.base.errors import listing
from bayesreg.base.problems import FitChecks, Problem
from bayesreg.base.progress import stage
from bayesreg.numerics import ess_rhat
from bayesreg.numerics.convergence import bfmi

R_HAT = 1.01
ESS = 400
BFMI = 0.3
# nutpie's names of the sampler statistics, and the ones that ArviZ looks for.
STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
    "logp": "lp",
}


class Chains(NamedTuple):
    """Draws as (chain, draw, index), with the sampler's statistics and the checks of their form."""

    theta: np.ndarray
    stats: dict[str, np.ndarray]
    target_accept: float
    measured: dict[str, float]
    ess_rhat: dict[str, np.ndarray]

    @stage("Checking convergence")
    def mixed(self) -> Chains:
        """The same, with each parameter's ESS and R-hat worked out."""
        return self._replace(ess_rhat=ess_rhat.of(self.theta))


@stage("Checking convergence")
def check(chains: Chains, labels: tuple[str, ...]) -> FitChecks:
    """Check R-hat, ESS, divergences, tree depth and energy."""
    _, stats, target_accept, measured, mixed = chains
    names = np.array(labels)
    total = stats["diverging"].size
    r_hat = mixed["r_hat"]
    ess = np.minimum(mixed["ess_bulk"], mixed["ess_tail"])
    values = {
        "max_r_hat": r_hat.max(),
        "min_ess_bulk": mixed["ess_bulk"].min(),
        "min_ess_tail": mixed["ess_tail"].min(),
        "divergences": stats["diverging"].sum(),
        "max_tree_depth_hits": stats["reached_max_treedepth"].sum(),
        "min_bfmi": np.min(bfmi(stats["energy"])),
    }
    problems = []
    longer = {"draws": 4 * stats["diverging"].shape[1]}
    if (bad := ~(r_hat <= R_HAT)).any():
        wording = (
            "R-hat reaches {r_hat:.3f}, above {limit}, for {names}: the chains disagree, so they "
            "are too short or the posterior has several modes. Raise draws= and tune=, and look at "
            "fit.plot.trace()."
        )
        numbers = {"r_hat": r_hat.max(), "limit": R_HAT, "names": listing(names[bad], 5)}
        problems.append(Problem("draws", wording, numbers, longer))
    if (bad := ~(ess >= ESS)).any():
        wording = (
            "The effective sample size (ESS) falls to {ess:.0f}, below {limit}, for {names}: means "
            "and intervals are imprecise. Raise draws=."
        )
        numbers = {"ess": ess.min(), "limit": ESS, "names": listing(names[bad], 5)}
        problems.append(Problem("draws", wording, numbers, longer))
    if count := values["divergences"]:
        wording = (
            "{count:,} of {total:,} draws were divergent: the sampler met curvature too sharp for "
            "its step, and may have missed that region. Raise target_accept to "
            "{target_accept:.4g}, or tighten the priors."
        )
        remedy = {"target_accept": 1 - (1 - target_accept) / 4}
        problems.append(Problem("draws", wording, {"count": count, "total": total}, remedy))
    if count := values["max_tree_depth_hits"]:
        wording = (
            "{count:,} of {total:,} draws hit the maximum tree depth: the posterior has a long, "
            "narrow ridge. Remove redundant terms or tighten the priors."
        )
        problems.append(Problem("draws", wording, {"count": count, "total": total}))
    if values["min_bfmi"] < BFMI:
        wording = (
            "The energy check fails (BFMI {bfmi:.2f}, below {limit}): the tails are too heavy for "
            "the sampler to explore. Use priors with lighter tails."
        )
        problems.append(Problem("draws", wording, {"bfmi": values["min_bfmi"], "limit": BFMI}))
    numbers = {key: float(value) for key, value in values.items()}
    return FitChecks(tuple(problems), None, numbers | measured)
