"""The checks that every method makes of its sizes, before it starts."""

from __future__ import annotations

from typing import Any

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError, check_count
from bayesreg.model.spec import Spec

# For each draw, a method holds several arrays of the parameters and the sampler's statistics.
_COPIES = 4
_STATISTICS = 30


def check_seed(seed: Any) -> int:
    """Return ``seed`` as an int, if it is a whole number from 0 to 2**63 - 1; or else raise."""
    if check_count("seed", seed, 0) >= 2**63:
        raise BayesRegError(f"seed must be below 2**63; got {seed!r}.")
    return int(seed)


def check_room(spec: Spec, draws: int) -> None:
    """Refuse more draws of the parameters than the memory holds."""
    size = len(spec.layout.labels)
    what = f"{draws:,} draws of {size:,} parameters"
    limits.check_memory(draws * (_COPIES * size + _STATISTICS), what, "Ask for fewer draws.")


def check_room_for_chains(size: int, options: dict[str, Any]) -> None:
    """Refuse chains that the memory cannot hold, with their warm-up and thinned transitions."""
    chains, draws = options["chains"], options["draws"]
    dropped = options["tune"] + (options.get("thin", 1) - 1) * draws
    numbers = draws * (_COPIES * size + _STATISTICS) + dropped * (size + _STATISTICS)
    what = f"{chains * (draws + dropped):,} transitions of {size:,} parameters"
    limits.check_memory(chains * numbers, what, "Lower draws=, tune= or chains=.")


def sizes(spec: Spec, draws: Any, chains: Any, options: dict[str, Any]) -> dict[str, int]:
    """Check the sizes among a fit's arguments, and give ``draws`` and ``chains``."""
    draws = limits.check_draws(draws, 10)
    chains = limits.check_size("chains", chains, 1, limits.CHAINS)
    total = limits.check_draws(draws * chains, name="draws times chains")
    for name, most in limits.FIT.items():
        # The method refuses what is too small, or no number.
        if isinstance(value := options.get(name), int) and value > most:
            limits.check_size(name, value, 1, most)
    weighed = options.get("check_draws")
    total *= 3 if options.get("resample") is True else 1
    check_room(spec, max(total, weighed) if isinstance(weighed, int) else total)
    return {"draws": draws, "chains": chains}


def check_precision(spec: Spec, method: str) -> None:
    """Refuse data whose log-likelihood is too large for float64 to resolve the posterior."""
    moments = spec.moments
    name = spec.recipe.response.text
    if moments.n > limits.WEIGHT:
        raise BayesRegError(
            f"The weights add up to {moments.n:.3g}; the limit is {limits.WEIGHT:.0e}, past which "
            f"rounding hides the posterior. Each weight counts as that many observed rows; if "
            f"they are only relative, scale them down."
        )
    if (total := moments.n * moments.mean[-1]) > spec.family.most_events:
        raise BayesRegError(
            f"The counts in {name!r} add up to {total:.3g}; the limit for the {spec.family.name} "
            f"family is {spec.family.most_events:.0e}, past which float64 cannot hold the fit. "
            f"Model amounts this large with family='gamma', or their log or share with linear()."
        )
    if (
        spec.linear_gaussian
        and not spec.layout.scalars
        and not spec.hierarchical
        and method != "exact"
    ):
        residual = moments.least_squares[1]
        if residual > limits.INFORMATION**0.5:
            raise BayesRegError(
                f"The residuals of {name!r} are {residual / moments.n**0.5:.2g} times the known "
                f"sigma, so rounding hides the posterior from method={method!r}. Check the units "
                f"of sigma=, or leave it out to estimate it."
            )
