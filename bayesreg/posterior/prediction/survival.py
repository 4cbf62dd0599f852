"""The chance that a response exceeds each of some times."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.data.rows import Rows
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.posterior.prediction.predictor import Predictor
from bayesreg.posterior.prediction.tables import Question, by_row_and, no_rows


def _checked(times: Any) -> pd.Index:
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


def _of_rows(
    predictor: Predictor, question: Question, times: pd.Index, prob: float, rows: Rows
) -> pd.DataFrame:
    limits.check_memory(8 * len(rows) * len(times), f"{len(times):,} times", "Ask for fewer.")

    def each(values: Any) -> Any:
        return (np.exp(predictor.family.log_beyond(np.float64(t), values, True)) for t in times)

    return by_row_and(times, rows, predictor.describe_each(question.terms_of(rows), each, prob))


def survival(
    posterior: Posterior, new: Any, times: Any, prob: float, seed: int, groups: bool
) -> pd.DataFrame:
    """P(y > t) for each row and time."""
    spec, question = posterior.spec, Question("median", None, groups)
    if spec.family.qualitative:
        raise BayesRegError(
            f"survival() is P(y > t) for a response of numbers, and the {spec.family.name} family "
            f"has labels. Use predict() for the probability of each."
        )
    source, times = question.open(spec, new), _checked(times)
    predictor = Predictor(spec, posterior.flat, check_seed(seed))
    each = partial(_of_rows, predictor, question, times, check_fraction("prob", prob))
    return source.map(each, partial(no_rows, times))
