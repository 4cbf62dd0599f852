"""The Gaussian at the mode of the unconstrained density, Jacobian included."""

from __future__ import annotations

import numpy as np

from bayesreg import identifiability, likelihood
from bayesreg.errors import BayesRegError, listing
from bayesreg.inference import importance, modes
from bayesreg.inference.density import Density
from bayesreg.inference.geometry import Whitening
from bayesreg.posterior import Posterior
from bayesreg.spec import Spec

SEVERAL_MODES = (
    "The posterior has more than one mode, and a Gaussian covers only one: a prior conflicts with "
    "the data. Use NUTS instead: method='nuts'."
)


def refuse(reason: str) -> BayesRegError:
    """The error for a model that has no Laplace approximation."""
    return BayesRegError(f"method='laplace' does not apply: {reason}. Use method='nuts' or 'vi'.")


def gaussian(
    spec: Spec, density: Density, tolerance: float = 1e-14, guess: likelihood.Guess | None = None
) -> tuple[Whitening, list[str]]:
    """The approximation, and any problem seen on the way."""
    if identifiability.fits_exactly(spec) and spec.summary.n > 1:
        raise refuse("the columns fit y exactly, so the density grows without bound as sigma falls")
    mode, *others = modes.important(modes.find(spec, density, tolerance, guess))
    kinks = modes.kinks(spec)
    if kinks and mode.converged and mode.on_kink.any():
        names = listing(spec.layout.labels[slot] for slot in kinks.slots[mode.on_kink])
        raise refuse(f"the mode sits on a kink of the prior of {names}, and has no curvature there")
    if not (mode.converged and mode.definite):
        raise refuse("Newton's method found no smooth mode; it may lie on a kink or a flat ridge")
    return Whitening.full(mode.point, mode.basis), [SEVERAL_MODES] * len(others)


def fit(
    spec: Spec, *, draws: int, chains: int, seed: int, progress: bool | None, resample: bool = False
) -> Posterior:
    """Approximate, draw and check."""
    if spec.hierarchical:
        raise refuse("a hierarchy (group effects or a learned scale) has no useful joint mode")
    count, rng = importance.needed(draws * chains, resample), np.random.default_rng(seed)
    density = Density.of(spec, progress)
    q, problems = gaussian(spec, density)
    sample = importance.draw(density, q, count, rng)
    return importance.conclude(
        spec,
        sample,
        "laplace",
        shape=(chains, draws),
        resample=resample,
        rng=rng,
        problems=problems,
    )
