"""Warn where a censored response's mean rests on a tail that no row was followed into."""

from __future__ import annotations

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.model.families.base import Values
from bayesreg.posterior.prediction.predictor import Predictor

_ROWS = 2000


def warn_of_unseen_tail(
    posterior: Posterior, asked: Rows | None, what: str, instead: str = "time_ratios()"
) -> None:
    """Warn if much of the response lies beyond every training row's follow-up.

    The rows ``asked`` about stand in for the training rows, where those were not saved. ``instead``
    is what a model of times offers in place of the mean, besides its survival curve.
    """
    spec = posterior.spec

    def follow_up() -> tuple[float, np.ndarray, Values] | None:
        """The largest response on record, and some rows' weights and median parameters."""
        rows = asked
        last = spec.recipe.follow_up
        if spec.source.moments is not None:
            rows = spec.source.sample_rows()
            last = rows.response.max()
        if rows is None or last is None:
            return None
        rows = rows.take(slice(None, None, len(rows) // _ROWS + 1))
        return last, rows.counts, Predictor(spec, np.median(posterior.flat, 0)[None]).values(rows)

    spec.response.recording.warn_of_unseen_tail(follow_up, what, instead)
