"""The log-likelihood of all the training rows, under each of many draws."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from bayesreg.inference.posterior import Posterior
from bayesreg.model import likelihood
from bayesreg.model.spec import Spec
from bayesreg.posterior.prediction.predictor import Predictor

# Past this many rows times draws, the compiled loop repays the time that it takes to load.
_COMPILED = 50_000_000
_CACHE: WeakKeyDictionary[Posterior, np.ndarray] = WeakKeyDictionary()


def total(spec: Spec, theta: np.ndarray) -> np.ndarray:
    """For draws by theta."""
    if spec.summarised:
        indices, moments = spec.widened
        return likelihood.gaussian_values(
            moments, theta[:, [*indices, *spec.layout.indices("family")]]
        )
    if len(spec.training) * len(theta) > _COMPILED:
        from bayesreg.accelerate.kernels import batches

        return batches.of_training(spec, theta)
    predictor = Predictor(spec, theta)
    return predictor.total(spec.training, lambda block: block.counts @ predictor.logpdf(block))


def at_draws(posterior: Posterior) -> np.ndarray:
    """For the fit's own draws, computed once."""
    if posterior not in _CACHE:
        _CACHE[posterior] = total(posterior.spec, posterior.flat)
    return _CACHE[posterior].copy()
