"""Each smooth's effective degrees of freedom, and draws of its curve."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from bayesreg.base.errors import BayesRegError
from bayesreg.base.threads import single_threaded
from bayesreg.inference.posterior import Posterior
from bayesreg.model import information
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Smooth
from bayesreg.model.terms.smooth import Curve


class Placed(NamedTuple):
    """One curve of a smooth ``term``, with the ``indices`` of its coefficients in theta."""

    term: Smooth
    curve: Curve
    indices: np.ndarray

    def draws(self, posterior: Posterior, x: np.ndarray) -> np.ndarray:
        """Posterior draws of this smooth curve at the points ``x``, as draws by points.

        With a numeric ``by=`` variable, they are per unit of it.
        """
        return posterior.flat[:, self.indices] @ self.term.columns_of(self.curve, x).T


def curves(spec: Spec) -> Iterator[Placed]:
    """Every curve and surface, in the order of the formula."""
    for position, term in enumerate(spec.recipe.terms):
        if isinstance(term, Smooth):
            indices = spec.layout.places[position].start + np.arange(term.width)
            yield from (Placed(term, curve, indices[curve.at]) for curve in term.curves)


@single_threaded
def degrees_of_freedom(posterior: Posterior) -> dict[str, float]:
    """The trace of each curve's part of the hat matrix, with every sd at its posterior median."""
    spec = posterior.spec
    theta = posterior.flat.mean(axis=0)
    scales = spec.layout.indices("family", "sd")
    theta[scales] = np.median(posterior.flat[:, scales], axis=0)
    # A coefficient's degrees of freedom are the share of its prior variance that the rows remove.
    splines = spec.spline_priors
    each = np.zeros(len(theta))
    own = np.concatenate([block.indices for block in splines])
    beside = np.setdiff1d(spec.layout.indices("coef", "further", "basis"), own)
    curvature = information.of(spec, theta, np.append(own, beside))[0]
    wide = np.diag(curvature)[len(own) :].clip(1e-300) ** -0.5
    sds = np.concatenate([*(block.sds(theta) for block in splines), wide])
    prior = np.append(np.ones(len(own)), np.full(len(beside), 1e-10))
    precision = curvature * np.outer(sds, sds) + np.diag(prior)
    size = np.sqrt(np.diag(precision))
    each[own] = 1 - (np.diag(linalg.pinvh(precision / np.outer(size, size))) / size**2)[: len(own)]
    return {placed.curve.label: float(each[placed.indices].sum()) for placed in curves(spec)}


def table(posterior: Posterior) -> pd.DataFrame:
    """A row for each curve, with its effective degrees of freedom, their maximum, and k."""
    if not (every := list(curves(posterior.spec))):
        raise BayesRegError("This model has no smooth. Add one to its formula, as in 'y ~ s(x)'.")
    edf = degrees_of_freedom(posterior)
    columns = {
        "edf": list(edf.values()),
        "max_edf": [len(placed.indices) for placed in every],
        "k": [placed.term.k for placed in every],
    }
    return pd.DataFrame(columns, pd.Index(list(edf), name="term"))
