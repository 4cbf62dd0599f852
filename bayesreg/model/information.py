"""The curvature of the likelihood in a model's smooths, with any group effects integrated out."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from bayesreg.data import sparse_design
from bayesreg.data.rows import MU
from bayesreg.model import grouped_statistics, predictors
from bayesreg.model.families import fisher, links
from bayesreg.model.families.base import ETA
from bayesreg.model.spec import Spec
from bayesreg.numerics.elimination import eliminate

type RowDerivatives = dict[str, tuple[np.ndarray, np.ndarray]]


def row_derivatives(spec: Spec, theta: np.ndarray) -> RowDerivatives:
    """Each row's gradient and curvature in each parameter's linear predictor, by parameter."""
    rows = spec.training
    layout = spec.layout
    values = predictors.values(layout, rows, theta)
    names = (ETA, *spec.family.parameters)
    wanted = [(name,) * order for order in (1, 2) for name in names]
    results = spec.family.partials(rows.response, values, wanted)
    own = {}
    for name, first, second in zip((MU, *names[1:]), results, results[len(names) :], strict=False):
        slope, bend = (
            links.slopes(layout.links[name], values[name]) if name in layout.links else (1.0, 0.0)
        )
        curvature = -(second * slope * slope + first * bend)
        own[name] = rows.counts * first * slope, rows.counts * np.maximum(curvature, 0)
    (gradient, curvature) = own[MU]
    slopes = predictors.inner_slopes(layout, rows, theta)
    return own | {name: (gradient * s, curvature * s**2) for name, s in slopes.items()}


def _group_columns(spec: Spec, theta: np.ndarray, name: str) -> tuple[list[sparse.csr_array], list]:
    """A parameter's group effects as columns with a unit prior, and their values at ``theta``."""
    columns = []
    values = []
    for block, term in zip(spec.group_priors, spec.training.groups, strict=True):
        if block.parameter == name:
            root = block.covariance_factor(theta[None])[0]
            effects = theta[block.effect_indices].reshape(len(root), -1)
            columns.append(grouped_statistics.group_design(term.values @ root, term.codes))
            values.append(np.linalg.solve(root, effects).ravel())
    return columns, values


def _of_formula(
    spec: Spec, theta: np.ndarray, name: str, rows: RowDerivatives
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The indices of one formula's dense columns, with their information and gradient.

    The formula's group effects are integrated out.
    """
    (score, weights) = rows[name]
    (indices, x) = predictors.dense(spec.layout, spec.training, name)
    if name == MU:
        x = fisher.net_of_cutpoints(spec.family, x, weights)
    gram = sparse_design.gram(x, weights, sparse_design.levels(spec.training))
    columns, effects = _group_columns(spec, theta, name)
    z = sparse.hstack(columns, format="csr") if columns else np.zeros((len(x), 0))
    system = eliminate(x, z, weights, gram)
    of_effects = z.T @ score - np.concatenate([[], *effects])
    return indices, system.information, score @ x - of_effects @ system.absorbed


def of(spec: Spec, theta: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Minus the Hessian, and the gradient, of the log-likelihood in the parameters ``wanted``."""
    if spec.summarised:
        indices, moments = spec.widened
        # The only scalar is sigma, and there is none if the noise is known.
        r = moments.r / theta[spec.layout.indices("family")].prod()
        x = r[:, :-1]
        parts = [(indices, x.T @ x, (r[:, -1] - x @ theta[indices]) @ x)]
    else:
        rows = row_derivatives(spec, theta)
        names = dict.fromkeys(b.parameter for b in spec.spline_priors)
        parts = [_of_formula(spec, theta, name, rows) for name in names]
    information = np.zeros((len(wanted),) * 2)
    gradient = np.zeros(len(wanted))
    for indices, own, slopes in parts:
        _, there, here = np.intersect1d(wanted, indices, return_indices=True)
        information[np.ix_(there, there)] = own[np.ix_(here, here)]
        gradient[there] = slopes[here]
    return information, gradient
