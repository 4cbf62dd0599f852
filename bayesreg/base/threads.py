"""Thread counts: small matrices and parallel chains both run best with one BLAS thread."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

_LOCK = threading.Lock()
_HOLDERS: list[Any] = []


def cores() -> int:
    """The number of cores that this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


@functools.cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401 - loads SciPy's own BLAS, so that the scan finds it.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def single_threaded[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Limit BLAS to one thread during each call; the last call to end restores the setting."""

    @functools.wraps(function)
    def limited(*args: P.args, **kwargs: P.kwargs) -> T:
        with _LOCK:
            _HOLDERS.append(None if _HOLDERS else _controller().limit(limits=1, user_api="blas"))
        try:
            return function(*args, **kwargs)
        finally:
            with _LOCK:
                if (limit := _HOLDERS.pop()) is not None:
                    limit.restore_original_limits()

    return limited
