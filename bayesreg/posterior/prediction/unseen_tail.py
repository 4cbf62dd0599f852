"""Warn where a censored response's mean rests on a tail that no row was followed into."""

from __future__ import annotations

import numpy as np

from bayesreg.base.errors import EstimateWarning, warn
from bayesreg.data.rows import Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.posterior.prediction.predictor import Predictor

_UNSEEN = 0.25
_ROWS = 2000


def caution(
    posterior: Posterior, asked: Rows | None, what: str, instead: str = "time_ratios()"
) -> None:
    """Warn if much of the response lies beyond every training row's follow-up.

    The rows ``asked`` about stand in for the training rows, where those were not saved. ``instead``
    is what a model of times offers in place of the mean, besides its survival curve.
    """
    spec = posterior.spec
    if not spec.family.censored:
        return
    saved = spec.source.moments is not None
    rows = spec.source.sample_rows() if saved else asked
    if rows is None or (last := rows.response.max() if saved else spec.recipe.follow_up) is None:
        return
    rows = rows.take(slice(None, None, len(rows) // _ROWS + 1))
    values = Predictor(spec, np.median(posterior.flat, axis=0)[None]).values(rows)
    if any(each.name not in values for each in spec.family.auxiliary):
        return  # Rows that are encoded for a mean may lack what only its tail depends on.
    beyond = np.exp(spec.family.log_beyond(last, values, True))[:, 0]
    if (share := np.average(beyond, weights=rows.counts)) > _UNSEEN:
        other = f"{instead} or survival()" if spec.family.accelerated else "survival()"
        warn(
            f"The model puts {share:.0%} of the response above {last:g}, the largest value on "
            f"record, so {what} its mean rest on the shape assumed for that tail. Use {other}.",
            EstimateWarning,
        )
