"""The log-likelihood of all the training rows, under each of many draws."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from bayesreg.inference.plan import Route
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.posterior.prediction.predictor import Predictor

_CACHE: WeakKeyDictionary[Posterior, np.ndarray] = WeakKeyDictionary()


def total(spec: Spec, theta: np.ndarray) -> np.ndarray:
    """The log-likelihood of the training rows under each row of ``theta``."""
    if (quick := Route(spec).log_likelihood(theta)) is not None:
        return quick
    predictor = Predictor(spec, theta)
    return predictor.weighted_sum(spec.training, predictor.logpdf)


def at_draws(posterior: Posterior) -> np.ndarray:
    """The total log-likelihood of the training rows under each posterior draw, cached."""
    if posterior not in _CACHE:
        _CACHE[posterior] = total(posterior.spec, posterior.flat)
    return _CACHE[posterior].copy()
