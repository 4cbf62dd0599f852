"""The chance that a response exceeds each of some times."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.data.rows import Rows
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.responses.summaries import describe
from bayesreg.posterior.prediction.predictor import Predictor, interval_ends
from bayesreg.posterior.prediction.tables import Question, summary_table


def _checked_times(times: Any) -> pd.Index:
    """The user's ``times`` as an index; an error unless they are different numbers."""
    try:
        values = np.array(times, ndmin=1)
    except ValueError:
        values = np.array([])
    if (
        values.dtype.kind not in "iuf"
        or values.ndim > 1
        or not len(values)
        or np.isnan(values).any()
    ):
        raise BayesRegError(
            f"times must list numbers in the units of the response, such as [30, 365]; got "
            f"{times!r:.80}."
        )
    if len(np.unique(values)) < len(values):
        raise BayesRegError("times lists a value twice; give each once.")
    return pd.Index(values, name="time")


def survival(
    posterior: Posterior, new: Any, times: Any, prob: float, seed: int, groups: bool
) -> pd.DataFrame:
    """The table of ``Fit.survival``: P(y > t) for each row and time."""
    spec = posterior.spec
    question = Question("median", None, groups)
    spec.response.check_survival()
    source = question.open(spec, new)
    times = _checked_times(times)
    predictor = Predictor(spec, posterior.flat, check_seed(seed)).alike
    prob = check_fraction("prob", prob)
    probs = interval_ends(prob)

    def of_block(block: Rows) -> np.ndarray:
        """The mean, sd and interval for a block of rows, with the times side by side."""
        values = predictor.values(block)
        logs = (predictor.family.log_beyond(np.float64(t), values, True) for t in times)
        return np.hstack([describe(np.exp(own), probs) for own in logs])

    def summarise(rows: Rows) -> np.ndarray:
        """The summaries of some rows in memory."""
        limits.check_memory(8 * len(rows) * len(times), f"{len(times):,} times", "Ask for fewer.")
        return predictor.stacked(of_block, question.terms_of(rows))

    return summary_table(source, times, summarise, prob)
