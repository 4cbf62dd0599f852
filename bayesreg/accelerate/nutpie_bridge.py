"""Hand nutpie the address of a compiled density. Only this module uses nutpie's internals.

``nutpie.compile_pymc_model`` recompiles a C wrapper in every process. Handing nutpie the address of
a disk-cached one avoids that; if its internals change, ``from_pyfunc`` gives the same draws.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie
import pyarrow

from bayesreg.accelerate.kernels import calls, native
from bayesreg.accelerate.kernels.packing import Record
from bayesreg.base.errors import PerformanceWarning, warn


@dataclass(frozen=True)
class _ByAddress:
    """What ``nutpie.sample`` needs of a compiled model."""

    n_dim: int
    model: Any

    def _make_sampler(self, settings: Any, init_mean: Any, cores: int, *rest: Any) -> Any:
        """Make nutpie's sampler, as ``nutpie.sample`` asks a compiled model to."""
        return nutpie._lib.PySampler.from_pymc(settings, cores, self.model, *rest)


def _by_address(env: Record, size: int, start: Callable[[int], np.ndarray]) -> _ByAddress:
    """Wrap the compiled density as a nutpie model that is called from C, without Python."""
    lib = nutpie._lib
    logp = native.compiled(calls.logp, calls.LOGP)
    expand = native.compiled(calls.expand, calls.EXPAND)
    sizes: dict[str, int] = {}
    variables = lib.PyVariable.new_variables(["z"], ["float64"], [(size,)], sizes, {})
    owner = (env, start)
    address = env.table.ctypes.data
    functions = (
        lib.LogpFunc(logp.address, address, owner),
        lib.ExpandFunc(size, size, expand.address, address, owner),
    )
    return _ByAddress(size, lib.PyMcModel(*functions, variables, size, sizes, {}, start, None))


def _stacked(batches: Any, name: str) -> np.ndarray:
    """One column of each chain's Arrow batch, as an array with the chains first."""
    columns = (pyarrow.array(batch.column(name)) for batch in batches)
    arrays = (column.flatten() if name == "z" else column for column in columns)
    return np.array([array.to_numpy(zero_copy_only=False) for array in arrays])


class _Statistics(dict[str, np.ndarray]):
    """The sampler's statistics by nutpie's names, each converted when it is asked for."""

    def __init__(self, batches: Any) -> None:
        """Keep each chain's Arrow batch of sampler statistics, unconverted."""
        self._batches = batches

    def __missing__(self, name: str) -> np.ndarray:
        """Convert the sampler statistic ``name`` from Arrow to a (chains, draws) array."""
        return _stacked(self._batches, name)


def sample(
    env: Record, size: int, start: Callable[[int], np.ndarray], run: Callable[..., Any]
) -> tuple[np.ndarray, dict[str, np.ndarray]] | None:
    """Run nutpie directly on a compiled density; return whitened draws and sampler statistics.

    None, with a warning, if nutpie's internals have changed.
    """
    try:
        points, stats = run(_by_address(env, size, start), True).get_arrow_trace()
        return _stacked(points, "z").reshape(len(points), -1, size), _Statistics(stats)
    except (AttributeError, KeyError, TypeError) as error:
        warn(
            f"This version of nutpie cannot call the model directly ({error}), so it goes "
            f"through Python. The answer is the same. Upgrade bayesreg for full speed.",
            PerformanceWarning,
        )
        return None
