"""The sets of checks of the noise. A response names the one that suits it and its recording."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from bayesreg.diagnostics.misfit import censored, counts, parallel, shape, spread
from bayesreg.diagnostics.misfit.finding import Finding, following
from bayesreg.diagnostics.misfit.noise import Noise, winsorised
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.model.responses.checks import NoiseChecks

# The findings, led by the likeliest cause; the relative sds of each failed check of the spread;
# and the residuals, as rows by draws, in which to look for serial correlation.
type Checked = tuple[list[Finding], spread.Scales, np.ndarray]


def _of_continuous(noise: Noise, along: list[Variable]) -> Checked:
    """Check a continuous response's residuals: heteroscedasticity, tails, skew and variance."""
    spreads, z, scales = spread.search(noise.z, along)
    return [*spreads, *shape.tails_and_skew(noise, z), shape.variance(noise)], scales, winsorised(z)


def _of_counts(noise: Noise, along: list[Variable], *, estimated: bool = False) -> Checked:
    """Check a count's spread, shape, dispersion and zeros, and put each misfit down to its cause.

    A wrong dispersion or share of zeros distorts all else, unless the dispersion is ``estimated``.
    """
    spreads, z, scales = spread.search(noise.z, along)
    shapes = shape.tails_and_skew(noise, z)
    own = counts.check(noise)
    if not estimated:
        return own + following(spreads + shapes, own), scales, noise.pearson
    zeros, dispersion = ([f for f in own if f.kind == kind] for kind in ("zeros", "dispersion"))
    # Either of these mimics the other, so the one with more evidence leads.
    first = [f for f in spreads if f.failed and all(f.p_value < z.p_value for z in zeros)]
    spreads = following((f for f in spreads if f not in first), zeros)
    causes = [*first, *zeros, *spreads]
    rest = following(dispersion, first + spreads) + following(shapes, causes + dispersion)
    return causes + rest, scales, noise.pearson


NOISE_CHECKS: dict[NoiseChecks, Callable[[Noise, list[Variable]], Checked]] = {
    "continuous": _of_continuous,
    "counts": _of_counts,
    "counts with a dispersion": partial(_of_counts, estimated=True),
    "labels": lambda noise, _: ([], [], noise.pearson),
    "cutpoints": lambda noise, along: (parallel.check(noise, along), [], noise.pearson),
    "censored": lambda noise, along: (*censored.check(noise, along), noise.scores),
}
