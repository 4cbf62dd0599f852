"""A PyTensor log density that cannot be translated, as one step that tracing does not look into."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cache, partial
from pickle import UnpicklingError
from typing import Any

import numpy as np

from bayesreg.model.families import autodiff, pymc_moments
from bayesreg.model.families.tracing import Function

# A PyTensor function keeps its inputs inside itself, so threads must take turns.
_LOCK = threading.RLock()


def _on_arrays(output: Any, inputs: Sequence[Any]) -> Function:
    """Wrap the PyTensor vector ``output`` as a NumPy function of ``inputs`` that broadcast.

    The function's first call compiles it.
    """
    import pytensor

    compiled = cache(partial(pytensor.function, inputs, [output], on_unused_input="ignore"))

    def pytensor_graph(*args: Any) -> np.ndarray:
        """The graph's value at these arrays, in their common shape."""
        arrays = np.array(np.broadcast_arrays(*args), dtype=float)
        vectors = arrays.reshape(len(args), -1)
        with _LOCK:
            try:
                (result,) = compiled()(*vectors)
            except (EOFError, UnpicklingError):  # A crash has cut a file of Numba's cache short.
                compiled.cache_clear()
                with pytensor.config.change_flags(numba__cache=False):
                    (result,) = compiled()(*vectors)
            return np.reshape(result, arrays.shape[1:])

    return pytensor_graph


def _step(x: Any) -> Any:
    """The finite-difference step at x: 1e-5 of its size, and at least 1e-8."""
    return 1e-5 * np.maximum(abs(x), 1e-3)


def as_primitive(logp: Any, inputs: Sequence[Any]) -> Function:
    """PyTensor's ``logp`` as a NumPy function of y and the other ``inputs``, for use in a trace.

    Its first derivatives are PyTensor's, and the higher ones are differences of those.
    """
    import pytensor.tensor as pt

    def rule(slope: Any) -> autodiff.Rule:
        """The rule of differentiation that multiplies by ``slope``, a PyTensor derivative."""
        function = autodiff.primitive()(_on_arrays(slope, inputs))
        autodiff.RULES[function] += [
            autodiff.by_differences(function, k, _step) for k in range(len(inputs))
        ]
        return lambda d, *args: d * function(*args)

    logp = pymc_moments.guarded(logp)
    slopes = pt.grad(logp.sum(), inputs[1:], disconnected_inputs="ignore")
    return autodiff.primitive(None, *map(rule, slopes))(_on_arrays(logp, inputs))


def mixes_rows(function: Function, count: int) -> bool:
    """Whether the log density ``function`` of one row depends on other rows, on test values.

    It takes y and ``count`` parameters. Five rows together are compared with each row alone.
    """
    probes = np.array([[0, 0.5, 1, 1, 2], *[[0.9, 0.2, 0.7, 0.4, 0.3]] * count])
    with np.errstate(all="ignore"):
        return not np.allclose(function(*probes), [function(*p) for p in probes.T], equal_nan=True)
