"""The tuned PyMC model: the plain model's posterior, in coordinates that suit a sampler.

Its one free variable is ``u``. Every number and size is a ``pm.Data``, so its graph depends only
on the kinds of prior, and one compilation serves every table.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesreg.accelerate.kernels import packing
from bayesreg.accelerate.kernels.fused import FusedLikelihood
from bayesreg.accelerate.kernels.pieces import QUICK_SPLITS
from bayesreg.model.priors.block import PriorBlock
from bayesreg.model.spec import Spec


class Inputs(NamedTuple):
    """The model's data. ``numbers`` starts with the factors of the log prior and log Jacobian."""

    numbers: np.ndarray
    indices: np.ndarray
    sizes: np.ndarray
    table: np.ndarray


def kernel(spec: Spec) -> packing.Kernel:
    """The compiled log-likelihood and gradient: from sufficient statistics, or over the rows."""
    if spec.summarised:
        return packing.sufficient(*spec.widened, spec.layout.scalars.get("sigma", -1))
    return packing.over_rows(spec.family, spec.layout, spec.training)


def inputs(blocks: Sequence[PriorBlock], table: np.ndarray) -> Inputs:
    """Pack the prior blocks' numbers and indices, and the likelihood's record, as flat arrays."""
    order = np.concatenate([block.indices for block in blocks])
    position = np.argsort(order)
    numbers = [np.ones(2), *(values for block in blocks for values in block.data().values())]
    indices = [order, *(position[block.needs] for block in blocks)]
    sizes = [block.size for block in blocks] + [len(part) for part in numbers + indices]
    return Inputs(
        np.concatenate(numbers).astype(float),
        np.concatenate(indices).astype(np.int64),
        np.array(sizes, dtype=np.int64),
        table,
    )


def build(blocks: Sequence[PriorBlock], data: Inputs) -> pm.Model:
    """The PyMC model of these prior blocks and a compiled likelihood, over one vector ``u``."""
    names = [list(block.data()) for block in blocks]
    counts = [len(blocks), 1 + sum(map(len, names)), 1 + len(blocks)]
    ends = np.cumsum([0, *counts]).tolist()
    with pm.Model(model=None, check_bounds=False) as model:
        # pm.Data would narrow the table's addresses to 32 bits.
        numbers, indices, sizes, table = (
            pytensor.shared(value, name=name) for name, value in data._asdict().items()
        )
        for variable in (numbers, indices, sizes, table):
            model.register_data_var(variable)
        u = pm.Flat("u", shape=(sizes[: ends[1]].sum(),))
        parts, values, positions = (
            iter(_split(vector, sizes[ends[k] : ends[k + 1]], counts[k]))
            for k, vector in enumerate((u, numbers, indices))
        )
        factors = next(values)
        order = next(positions)
        pieces: list[Any] = []
        for block, keys in zip(blocks, names, strict=True):
            needs = next(positions)
            needed = _join([piece.theta for piece in pieces])[needs] if pieces else u[:0]
            pieces.append(block.tuned(next(parts), {key: next(values) for key in keys}, needed))
        theta = pm.Deterministic("theta", _join([piece.theta for piece in pieces]))
        prior = pm.Deterministic("prior", pt.add(*(piece.log_prior for piece in pieces), 0.0))
        jacobian = pm.Deterministic("jacobian", pt.add(*(p.log_jacobian for p in pieces), 0.0))
        pm.Potential("log_prior", factors[0] * prior + factors[1] * jacobian)
        pm.Potential("log_likelihood", FusedLikelihood()(theta, order, table)[0])
    return model


def _split(vector: Any, sizes: Any, count: int) -> list[Any]:
    """Split a PyTensor vector into ``count`` parts of these sizes."""
    return [vector] if count == 1 else pt.split(vector, sizes, n_splits=count)


def _join(vectors: list[Any]) -> Any:
    """Concatenate PyTensor vectors."""
    return vectors[0] if len(vectors) == 1 else pt.concatenate(vectors)


def compile_model(model: pm.Model, mode: Any = "NUMBA") -> Any:
    """Compile ``(u, *Inputs) -> [logp, likelihood, prior, Jacobian, gradient, theta]``."""
    from pytensor.graph import clone_replace, rewrite_graph

    names = ("log_prior", "log_likelihood", "prior", "jacobian", "theta")
    outputs = model.replace_rvs_by_values([model[name] for name in names])
    u = pt.dvector("u")
    data = {model[name]: model[name].type(name) for name in Inputs._fields}
    outputs = clone_replace(outputs, {model.value_vars[0]: u, **data}, rebuild_strict=False)
    rewrites = ["local_remove_check_parameter", "canonicalize", "stabilize"]
    weighted, likelihood, prior, jacobian, theta = rewrite_graph(outputs, include=rewrites)
    # u is flat, so the two potentials are the whole of the model's log density.
    logp = weighted + likelihood
    head = pt.stack([logp, likelihood, prior, jacobian])
    joined = pt.concatenate([head, pt.grad(logp, u), theta])
    joined = rewrite_graph(joined, include=(), custom_rewrite=QUICK_SPLITS)
    return pytensor.function(
        [u, *data.values()], [joined], mode=mode, on_unused_input="ignore", trust_input=True
    )
