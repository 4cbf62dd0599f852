"""A PyTensor log density that cannot be translated, as one step that tracing does not look into."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from bayesreg.model.families import autodiff, pymc_moments


def _on_arrays(output: Any, inputs: Sequence[Any]) -> Callable[..., np.ndarray]:
    import pytensor

    from bayesreg.base import numba_cache

    lock = threading.Lock()
    compiled = cache(partial(pytensor.function, inputs, [output], on_unused_input="ignore"))

    def pytensor_graph(*args: Any) -> np.ndarray:
        arrays = np.array(np.broadcast_arrays(*args), dtype=float)
        # A PyTensor function keeps its inputs inside itself.
        with lock, numba_cache.checked():
            return np.reshape(compiled()(*arrays.reshape(len(args), -1))[0], arrays.shape[1:])

    return pytensor_graph


def _by_differences(function: Callable[..., Any], k: int, d: Any, *args: Any) -> Any:
    step = 1e-5 * np.maximum(abs(args[k]), 1e-3)
    above, below = (function(*args[:k], args[k] + s, *args[k + 1 :]) for s in (step, -step))
    return d * (above - below) / (2 * step)


def as_primitive(logp: Any, inputs: Sequence[Any]) -> Callable[..., Any]:
    """The vector ``logp`` as a function of y and the other ``inputs``, with PyTensor's slopes."""
    import pytensor.tensor as pt

    def rule(slope: Any) -> autodiff.Rule:
        function = autodiff.primitive()(_on_arrays(slope, inputs))
        autodiff.RULES[function] += [
            partial(_by_differences, function, k) for k in range(len(inputs))
        ]
        return lambda d, *args: d * function(*args)

    logp = pymc_moments.guarded(logp)
    slopes = pt.grad(logp.sum(), inputs[1:], disconnected_inputs="ignore")
    return autodiff.primitive(None, *map(rule, slopes))(_on_arrays(logp, inputs))


def mixes_rows(function: Callable[..., Any], count: int) -> bool:
    """Whether some rows get another density together than alone; ``count`` inputs follow y."""
    probes = np.array([[0, 0.5, 1, 1, 2], *[[0.9, 0.2, 0.7, 0.4, 0.3]] * count])
    with np.errstate(all="ignore"):
        return not np.allclose(function(*probes), [function(*p) for p in probes.T], equal_nan=True)
