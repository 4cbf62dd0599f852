"""The tuned model: the plain model's posterior, in coordinates ``u`` that suit a sampler.

Each prior block's ``tuned`` is traced, and the whole is differentiated and written as a `Tape`.
Every number is data, so the tape is kept for further models of the same shape.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesreg.accelerate import tape, vectors
from bayesreg.accelerate.kernels import packing
from bayesreg.accelerate.routines.records import Record
from bayesreg.accelerate.vectors import Vector
from bayesreg.model.priors.block import PriorBlock
from bayesreg.model.spec import Spec

_KEPT = 64
_TAPES: dict[Hashable, tape.Tape] = {}
_LOCK = threading.Lock()


class Program(NamedTuple):
    """A tape with its constants. It gives theta, and then `HEAD` numbers and the gradient."""

    tape: tape.Tape
    constants: Record


def kernel(spec: Spec) -> packing.Kernel:
    """The compiled log-likelihood and gradient: from sufficient statistics, or over the rows."""
    if spec.summarised:
        return packing.sufficient(*spec.widened, spec.layout.scalars.get("sigma", -1))
    return packing.over_rows(spec.family, spec.layout, spec.training)


def _trace(blocks: Sequence[PriorBlock], data: list[dict[str, Any]]) -> tape.Tape:
    """The tape of the log posterior of these blocks, for any data of the same shapes."""
    inputs = [{name: Vector(shape=value.shape) for name, value in own.items()} for own in data]
    u, factors = Vector(shape=(sum(block.size for block in blocks),)), Vector(shape=(2,))
    order = np.concatenate([block.indices for block in blocks])
    position = np.argsort(order)
    owners = np.repeat(np.arange(len(blocks)), [len(block.indices) for block in blocks])[position]
    starts = np.cumsum([0, *(len(block.indices) for block in blocks)])
    thetas: list[Any] = []

    def values_at(indices: np.ndarray) -> Any:
        """The entries of theta at ``indices``, from the blocks that have been traced."""
        runs = np.split(indices, np.flatnonzero(np.diff(owners[indices])) + 1)
        each = (thetas[k][position[run] - starts[k]] for run in runs for k in owners[run[:1]])
        return np.hstack([np.zeros(0), *each])

    at, prior, jacobian = 0, 0.0, 0.0
    for block, own in zip(blocks, inputs, strict=True):
        piece = block.tuned(u[at : at + block.size], own, values_at(block.needs))
        assert len(piece.theta) == len(block.indices), block.name
        thetas.append(piece.theta)
        at, prior, jacobian = (
            at + block.size,
            prior + piece.log_prior,
            jacobian + piece.log_jacobian,
        )
    theta = values_at(np.arange(len(order)))
    weighted = factors[0] * prior + factors[1] * jacobian
    likelihood = tape.likelihood(theta)
    gradient = vectors.gradient(u, (weighted, np.float64(1)), (theta, likelihood[:-1]))
    results: Any = np.hstack([weighted + likelihood[-1], likelihood[-1], prior, jacobian, gradient])
    return tape.of([theta, results], [u, factors], [v for own in inputs for v in own.values()])


def program(blocks: Sequence[PriorBlock]) -> Program:
    """The log posterior of these prior blocks, for any likelihood."""
    data = [block.data() for block in blocks]
    key = tuple(
        (block.key, block.indices.tobytes(), block.needs.tobytes())
        + tuple((name, value.shape) for name, value in own.items())
        for block, own in zip(blocks, data, strict=True)
    )
    with _LOCK:
        # The one used last goes to the end, and the first is dropped.
        own = _TAPES[key] = _TAPES.pop(key) if key in _TAPES else _trace(blocks, data)
        if len(_TAPES) > _KEPT:
            del _TAPES[next(iter(_TAPES))]
    return Program(own, own.packed([value for each in data for value in each.values()]))
