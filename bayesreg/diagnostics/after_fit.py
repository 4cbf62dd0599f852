"""The warnings that every fit gives as it ends."""

from __future__ import annotations

from dataclasses import replace

from bayesreg.base.errors import (
    ApproximationWarning,
    ConvergenceWarning,
    EstimateWarning,
    PriorWarning,
    warn,
)
from bayesreg.base.progress import stage
from bayesreg.base.threads import single_threaded
from bayesreg.diagnostics import default_priors
from bayesreg.inference.modes import suspects
from bayesreg.inference.posterior import Posterior
from bayesreg.model import identifiability


@single_threaded
@stage("Checking the fit")
def announce(posterior: Posterior) -> Posterior:
    """Warn of failed checks, separation and dominant default priors after a fit.

    Returns the posterior, with any further problems added to its diagnostics.
    """
    spec = posterior.spec
    checks = posterior.diagnostics
    if checks.problems:
        checks = checks.adding(*suspects.causes(spec, posterior.flat))
    for problem in checks.problems:
        warn(str(problem), ConvergenceWarning if checks.pareto_k is None else ApproximationWarning)
    separating = identifiability.separating(spec)
    if reason := identifiability.separation(spec):
        warn(
            f"The MLE does not exist, because {reason}. The posterior is finite, but the size of "
            f"those coefficients is set by their priors; check that you believe them.",
            EstimateWarning,
        )
    # Separated and collinear columns have their own notices, which say the same of the priors.
    notices = default_priors.problems(posterior, {*separating, *identifiability.undetermined(spec)})
    for problem in notices:
        warn(str(problem), PriorWarning)
    return replace(posterior, diagnostics=checks.adding(*notices))
