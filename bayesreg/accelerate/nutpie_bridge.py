"""Hand nutpie the address of a compiled density. Only this module uses nutpie's internals.

``import nutpie`` loads ArviZ, xarray and Numba, which takes longer than most fits. So only its
extension module is loaded here. If that changes, ``from_pyfunc`` gives the same draws.
"""

from __future__ import annotations

import importlib.util
import sys
import threading
from collections.abc import Callable
from importlib.machinery import PathFinder
from typing import Any

import numpy as np
import pyarrow

from bayesreg.accelerate.compiler import library
from bayesreg.accelerate.routines.records import Record
from bayesreg.model.density import Start

_NAME = "nutpie._lib"
_LOCK = threading.Lock()


def _extension() -> Any:
    """Nutpie's extension module, loaded where a later ``import nutpie`` will find it."""
    with _LOCK:
        if _NAME not in sys.modules:
            package: Any = importlib.util.find_spec("nutpie")
            spec: Any = PathFinder.find_spec(_NAME, package.submodule_search_locations)
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            sys.modules[_NAME] = module
        return sys.modules[_NAME]


def _column(batches: Any, name: str) -> list[np.ndarray]:
    """One column of each chain's Arrow batch. Draws are not copied, since few may be kept."""
    columns = (pyarrow.array(batch.column(name)) for batch in batches)
    arrays = (column.flatten() if name == "z" else column for column in columns)
    return [array.to_numpy(zero_copy_only=False) for array in arrays]


class _Statistics(dict[str, np.ndarray]):
    """The sampler's statistics by nutpie's names, each converted when it is asked for."""

    def __init__(self, batches: Any) -> None:
        """Keep each chain's Arrow batch of sampler statistics, unconverted."""
        self._batches = batches

    def __missing__(self, name: str) -> np.ndarray:
        """Convert the sampler statistic ``name`` from Arrow to a (chains, draws) array."""
        return np.array(_column(self._batches, name))


class _Running:
    """Chains that are running in nutpie's threads."""

    def __init__(self, sampler: Any, size: int) -> None:
        """Keep nutpie's sampler, whose draws have ``size`` coordinates."""
        self._sampler = sampler
        self._size = size

    def wait(self, timeout: float) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        """Each chain's draws, warm-up included, and the statistics; or a ``TimeoutError``."""
        self._sampler.wait(timeout)
        points, stats = self._sampler.take_results().get_arrow_trace()
        return [z.reshape(-1, self._size) for z in _column(points, "z")], _Statistics(stats)

    def cancel(self) -> None:
        """Stop the chains."""
        self._sampler.abort()


def launch(
    tape: Record,
    start: Start,
    report: Callable[[list[Any]], None],
    *,
    seed: int,
    cores: int,
    adaptation: str = "diag",
    **options: Any,
) -> _Running:
    """Start NUTS on a tape, as ``nutpie.sample`` would with these options."""
    lib, size, address = _extension(), tape.owned["size"], tape.table.ctypes.data
    sizes: dict[str, int] = {}
    variables = lib.PyVariable.new_variables(["z"], ["float64"], [(size,)], sizes, {})
    functions = (
        lib.LogpFunc(library.routine("logp"), address, tape),
        lib.ExpandFunc(size, size, library.routine("expand"), address, tape),
    )
    model = lib.PyMcModel(*functions, variables, size, sizes, {}, start, None)
    settings = {"diag": lib.PyNutsSettings.Diag, "low_rank": lib.PyNutsSettings.LowRank}
    chosen = settings[adaptation](seed)
    counts = {f"num_{name}": options.pop(name) for name in ("tune", "draws", "chains")}
    chosen.update(options | counts)
    silent, store = lib.ProgressType.none(), lib.PyStorage.arrow()
    return _Running(lib.PySampler.from_pymc(chosen, cores, model, silent, report, 100, store), size)
