"""Thread counts: small matrices and parallel chains both run best with one BLAS thread."""

from __future__ import annotations

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_LOCK = threading.Lock()
_HOLDERS: list[Any] = []
_BUSY = contextvars.ContextVar("busy", default=False)


def cores() -> int:
    """The number of cores that this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


@functools.cache
def _thread_pools() -> Any:
    """The threadpoolctl controller of the BLAS libraries that NumPy and SciPy use."""
    import scipy.linalg  # noqa: F401 - loads SciPy's own BLAS, so that the scan finds it.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def single_threaded[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Limit BLAS to one thread during each call; the last call to end restores the setting."""

    @functools.wraps(function)
    def limited(*args: P.args, **kwargs: P.kwargs) -> T:
        """Call the wrapped function with BLAS limited to one thread."""
        with _LOCK:
            _HOLDERS.append(None if _HOLDERS else _thread_pools().limit(limits=1, user_api="blas"))
        try:
            return function(*args, **kwargs)
        finally:
            with _LOCK:
                if (limit := _HOLDERS.pop()) is not None:
                    limit.restore_original_limits()

    return limited


def on_one_core[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call ``function`` so that any parallel map inside it runs as a plain loop.

    It is for callers that already keep every core busy.
    """
    context = contextvars.copy_context()
    context.run(_BUSY.set, True)
    return context.run(function, *arguments)


def parallel_map[S, T](function: Callable[[S], T], items: Iterable[S]) -> list[T]:
    """Map ``function`` over ``items`` in parallel threads, and return the results in order."""
    items = list(items)
    if len(items) < 2 or _BUSY.get():
        return list(map(function, items))

    @single_threaded
    def run() -> list[T]:
        """Do the map on a pool of one thread for each core."""
        # A context holds NumPy's error state. On Ctrl-C, map cancels the items that wait.
        context = contextvars.copy_context()
        with ThreadPoolExecutor(cores()) as pool:
            return list(pool.map(lambda x: context.copy().run(on_one_core, function, x), items))

    return run()
