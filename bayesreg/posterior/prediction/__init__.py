"""Predictions and pointwise densities of rows, under a posterior."""

from __future__ import annotations

from bayesreg.data.rows import MU
from bayesreg.inference.posterior import Posterior
from bayesreg.posterior.prediction.closed_form import ClosedForm
from bayesreg.posterior.prediction.from_draws import Draws


def predictive_of(
    posterior: Posterior, seed: int = 0, parameter: str | None = None
) -> ClosedForm | Draws:
    """What predicts and scores rows: the closed form if there is one, or else the draws.

    With ``parameter``, summaries are of that parameter. Neither holds the training rows, so either
    can be sent to a worker.
    """
    if posterior.mixture is not None and parameter in (None, MU):
        return ClosedForm(*posterior.mixture)
    return Draws(
        posterior.spec, posterior.theta, seed, parameter, posterior.log_ratio, posterior.shortcuts
    )
