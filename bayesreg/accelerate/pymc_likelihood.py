"""The plain model's own likelihood, as a kernel that the tuned priors can call.

It serves a model whose terms or family have no compiled loop. A hierarchy then still gets
coordinates that follow the data, and since the graph holds no prior, other tables can reuse it.
"""

from __future__ import annotations

import ctypes
import threading
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesreg.accelerate.compiler import numba_cache
from bayesreg.accelerate.kernels import packing
from bayesreg.model import plain
from bayesreg.model.spec import Spec

_DOUBLES = ctypes.POINTER(ctypes.c_double)
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, _DOUBLES, _DOUBLES)
_KERNELS: WeakKeyDictionary[Spec, packing.Kernel] = WeakKeyDictionary()


def _compile(spec: Spec) -> Any:
    """Compile the plain model's log-likelihood and its gradient, as a function of theta."""

    def add_parameters(spec: Spec) -> None:
        """Make each variable a part of one flat vector, in place of drawing it from its prior."""
        theta = pm.Flat("theta", shape=len(spec.layout.labels))
        for v in spec.layout.variables:
            if v.dim:
                pm.modelcontext(None).add_coord(*v.dim)
            pm.Deterministic(
                v.name, theta[v.start : v.start + len(v.labels)] if v.dim else theta[v.start]
            )

    with pytensor.config.change_flags(floatX="float64"), numba_cache.checked():
        model = plain.build(spec, add_parameters)
        logp = pm.pytensorf.rewrite_pregrad(model.logp())
        (theta,) = model.value_vars
        function = pm.compile([theta], [logp, pt.grad(logp, theta)], trust_input=True)
        function(np.ones(len(spec.layout.labels)))  # Numba compiles at the first call.
    return function


def kernel(spec: Spec) -> packing.Kernel:
    """The likelihood of the training rows, which compiled code calls back through Python."""
    if spec in _KERNELS:
        return _KERNELS[spec]
    function = _compile(spec)
    size = len(spec.layout.labels)
    lock = threading.Lock()

    def log_likelihood(table: int, theta: Any, gradient: Any) -> float:
        """Fill the C array ``gradient``, and give the value; NaN if the function fails."""
        try:
            with lock:
                value, gradient_now = function(np.array(theta[:size]))
        except Exception:  # No exception can pass through the C code that called this.
            return np.nan
        ctypes.memmove(gradient, gradient_now.tobytes(), 8 * size)
        return float(value)

    callback = _CALLBACK(log_likelihood)
    address = ctypes.cast(callback, ctypes.c_void_p).value
    return _KERNELS.setdefault(spec, packing.Kernel(np.array([address], dtype=np.int64), callback))
