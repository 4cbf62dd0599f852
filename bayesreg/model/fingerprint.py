"""The seed of a model's own stream of random numbers.

It reads summaries that the model has already, so it takes no pass over the rows. They are the same
in any order of the rows, for weights and for repeated rows, and however the table came or is named.
Only where two samples may well have equal summaries does it read the rows themselves.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayesreg.base import streams
from bayesreg.data.moments import Moments, norms
from bayesreg.model.spec import Spec

# This many rows tell two samples apart.
_ROWS_READ = 4096


def _row_summaries(moments: Moments) -> list[np.ndarray]:
    """Numbers that tell one training table from another: logs of sizes, and cosines.

    A sum that may cancel is divided by the size of its terms, so rounding does not change it.
    """
    rms = moments.rms
    (squares, products) = moments.marks[moments.marks[:, 0] > 0].T
    # Less the first column, which centres the others if it is the intercept.
    centred = moments.r[1:] / (np.linalg.norm(moments.r[1:], axis=0) + 1e-5 * norms(moments.r))
    # The response is read from ``r``, where it is net of any offset.
    response = moments.r[:, -1]
    size = np.linalg.norm(response)
    return [
        np.log([moments.n, size, np.linalg.norm(response[1:]) + 1e-8 * size]),
        response[:1] / size,
        np.log(rms[:-1]),
        np.log(moments.sd[:-1]),
        (moments.mean / rms)[:-1],
        centred[:, -1] @ centred,
        np.log(squares),
        products / np.sqrt(squares * moments.n) / rms[-1],
    ]


def _small_counts_text(spec: Spec) -> str:
    """The first responses and row labels as text, for one or two means of small counts; else "".

    The two arms of a trial have the same size and the same number of events every so often.
    """
    rows = spec.rows
    moments = spec.moments
    if rows is None or len(rows.terms) > 1 or rows.x.shape[1] > 2:
        return ""
    first = rows.take(slice(_ROWS_READ))
    indicators = ((first.x == moments.low[:-1]) | (first.x == moments.high[:-1])).all()
    counts = spec.response.small_counts(first.response, moments.high[-1] - moments.low[-1])
    if not (indicators and counts):
        return ""
    labels = first.index.tolist() if pd.api.types.is_integer_dtype(first.index) else []
    return repr((counts, labels))


def _model_text(spec: Spec) -> str:
    """The family, links, size and chosen priors as text, which tells one model from another.

    The default priors follow from these facts and the rows.
    """
    family = spec.family
    priors = spec.priors
    # Not which design: clusters of one row each are no clusters, and must give the same draws.
    surveyed = None if spec.recipe.survey is None else "survey"
    chosen = sorted(map(repr, priors.items())) if isinstance(priors, dict) else priors
    links = [spec.layout.links[name] for name in spec.recipe.auxiliary]
    name = spec.response.distribution_name()
    return repr((name, family.link, links, len(spec.layout.labels), surveyed, chosen))


def stream(spec: Spec, seed: int) -> int:
    """The seed of a fit's draws, derived from the user's ``seed``, the model and its rows."""
    with np.errstate(all="ignore"):
        return streams.derive_seed(
            seed, _model_text(spec) + _small_counts_text(spec), *_row_summaries(spec.moments)
        )


def prior_stream(spec: Spec, seed: int) -> int:
    """The seed of draws from the prior, which a fit saved without its rows can derive too."""
    scales = spec.scales
    with np.errstate(divide="ignore"):
        sizes = np.log([scales.n, scales.spread, *scales.spreads])
    return streams.derive_seed(
        seed, _model_text(spec), sizes, np.array([scales.centre / scales.spread])
    )
