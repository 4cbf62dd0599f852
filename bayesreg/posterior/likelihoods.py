"""The log-likelihood of all the training rows, under each of many draws."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from bayesreg.inference.plan import Route
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.posterior.prediction.predictor import Predictor

_CACHE: WeakKeyDictionary[Posterior, np.ndarray] = WeakKeyDictionary()
_CUBICS: WeakKeyDictionary[Posterior, tuple[Any, np.ndarray]] = WeakKeyDictionary()
# A cubic is checked at so many evenly spaced points, and at so many of the farthest.
_SPREAD = 48
_FARTHEST = 16
# The error that it may have there, in nats: a root mean square, and at the worst.
_USUAL_ERROR = 0.002
_WORST_ERROR = 0.02


def total(spec: Spec, theta: np.ndarray) -> np.ndarray:
    """The log-likelihood of the training rows under each row of ``theta``."""
    if (quick := Route(spec).log_likelihood(theta)) is not None:
        return quick
    predictor = Predictor(spec, theta)
    return predictor.weighted_sum(spec.training, predictor.logpdf)


def _by_cubic(posterior: Posterior, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The approximate `total`, and how far out each row of ``theta`` is; None if no quicker."""
    spec = posterior.spec
    if spec.summarised or spec.needs_passes or spec.rows is None or not posterior.shortcuts:
        return None
    if posterior not in _CUBICS:
        _CUBICS[posterior] = posterior.shortcuts.log_likelihood(spec.training)
    cubic, rest = _CUBICS[posterior]
    if rest.mean() > 0.1:
        return None
    with np.errstate(all="ignore"):
        values, distances = cubic.at(theta)
    predictor = Predictor(spec, theta)
    return values + predictor.weighted_sum(spec.training.take(rest), predictor.logpdf), distances


def near_draws(
    posterior: Posterior, theta: np.ndarray, exact: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The `total` at points that are spread like the posterior's draws, to about 0.002 nats.

    With many rows it is nearly a cubic there. That is compared with the function ``exact`` at some
    of the points, and unless they agree all the points are scored by ``exact``.
    """
    if len(theta) < 4 * (_SPREAD + _FARTHEST) or not (quick := _by_cubic(posterior, theta)):
        return exact(theta)
    values, distances = quick
    spread = np.linspace(0, len(theta) - 1, _SPREAD).astype(int)
    checked = np.append(spread, np.argsort(distances)[-_FARTHEST:])
    with np.errstate(invalid="ignore"):
        errors = exact(theta[checked]) - values[checked]
    usual = errors[:_SPREAD]
    if np.abs(errors).max() < _WORST_ERROR and np.sqrt(np.mean(usual**2)) < _USUAL_ERROR:
        return values + usual.mean()
    return exact(theta)


def at_draws(posterior: Posterior) -> np.ndarray:
    """The total log-likelihood of the training rows under each posterior draw, cached."""
    if posterior not in _CACHE:
        _CACHE[posterior] = near_draws(posterior, posterior.flat, partial(total, posterior.spec))
    return _CACHE[posterior].copy()
