"""The curvature of the likelihood in a model's smooths, with any group effects integrated out."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from bayesreg.data.rows import MU
from bayesreg.model import grouped_statistics, predictors
from bayesreg.model.likelihood import linked_derivatives
from bayesreg.model.spec import Spec

type RowDerivatives = dict[str, tuple[np.ndarray, np.ndarray]]


def working(spec: Spec, theta: np.ndarray) -> RowDerivatives:
    """Each row's gradient and curvature in each parameter's predictor."""
    rows, layout = spec.training, spec.layout
    values = predictors.values(layout, rows, theta)
    first, second = linked_derivatives(spec.family, layout, rows.response, values)
    return {
        name: (rows.counts * first[k], rows.counts * np.maximum(-second[k][k], 0))
        for k, name in enumerate((MU, *spec.family.parameters))
    }


def _group_columns(spec: Spec, theta: np.ndarray, name: str) -> tuple[list[sparse.csr_array], list]:
    """A parameter's group effects as columns with a unit prior, and their values at ``theta``."""
    columns, values = [], []
    for block, term in zip(spec.group_priors, spec.training.groups, strict=True):
        if block.parameter == name:
            root = block.covariance_factor(theta[None])[0]
            effects = theta[block.levelled].reshape(len(root), -1)
            columns.append(grouped_statistics.spread_out(term.values @ root, term.codes))
            values.append(np.linalg.solve(root, effects).ravel())
    return columns, values


def _of_formula(
    spec: Spec, theta: np.ndarray, name: str, rows: RowDerivatives
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The slots of one formula's plain columns, with their information and gradient."""
    (slope, bend), (indices, x) = rows[name], predictors.dense(spec.layout, spec.training, name)
    if name == MU and spec.family.cuts:  # They move as an intercept would.
        x = x - bend @ x / bend.sum()
    weighted = x * bend[:, None]
    information, gradient = x.T @ weighted, slope @ x
    columns, values = _group_columns(spec, theta, name)
    if columns:
        z = sparse.hstack(columns, format="csr")
        among = (z.T @ (z * bend[:, None]) + sparse.eye_array(z.shape[1])).tocsc()
        cross = z.T @ weighted
        carried = splu(among, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}).solve(cross)
        information -= cross.T @ carried
        gradient -= (z.T @ slope - np.concatenate(values)) @ carried
    return indices, information, gradient


def of(spec: Spec, theta: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Minus the Hessian and the gradient in the slots ``wanted``, one formula at a time."""
    if spec.summarised:
        indices, moments = spec.widened
        r = moments.r / (theta[spec.layout.width] if spec.family.noise else 1.0)
        x = r[:, :-1]
        parts = [(indices, x.T @ x, (r[:, -1] - x @ theta[indices]) @ x)]
    else:
        rows, names = working(spec, theta), dict.fromkeys(b.parameter for b in spec.spline_priors)
        parts = [_of_formula(spec, theta, name, rows) for name in names]
    information, gradient = np.zeros((len(wanted),) * 2), np.zeros(len(wanted))
    for indices, own, slopes in parts:
        _, there, here = np.intersect1d(wanted, indices, return_indices=True)
        information[np.ix_(there, there)], gradient[there] = own[np.ix_(here, here)], slopes[here]
    return information, gradient
