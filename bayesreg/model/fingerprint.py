"""The seed of a model's own stream of random numbers.

It reads summaries that the model has already, so it takes no pass over the rows. They are the same
in any order of the rows, for weights and for repeated rows, and however the table came or is named.
"""

from __future__ import annotations

import numpy as np

from bayesreg.base import streams
from bayesreg.data.moments import Moments, norms
from bayesreg.model.spec import Spec


def _of_rows(moments: Moments) -> list[np.ndarray]:
    """Logs of sizes, and cosines. A sum that may cancel is divided by the size of its terms."""
    rms, (squares, products) = moments.rms, moments.marks.T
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


def _of_model(spec: Spec) -> str:
    """What the rows do not show. The default priors follow from these facts and the rows."""
    family, survey, priors = spec.family, spec.recipe.survey, spec.priors
    chosen = sorted(map(repr, priors.items())) if isinstance(priors, dict) else priors
    design = survey and (survey.clusters is not None, survey.strata is not None)
    links = [spec.layout.links[name] for name in spec.recipe.further]
    return repr((family.name, family.link, links, len(spec.layout.labels), design, chosen))


def stream(spec: Spec, seed: int) -> int:
    """What the user's ``seed`` becomes for this model and these rows."""
    with np.errstate(all="ignore"):
        return streams.derived(seed, _of_model(spec), *_of_rows(spec.summary))


def prior_stream(spec: Spec, seed: int) -> int:
    """The same for draws from the prior, which a fit saved without its rows can give too."""
    scales = spec.scales
    with np.errstate(divide="ignore"):
        sizes = np.log([scales.n, scales.spread, *scales.spreads])
    return streams.derived(seed, _of_model(spec), sizes, np.array([scales.centre / scales.spread]))
