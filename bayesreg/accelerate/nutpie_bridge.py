"""Run nutpie on a whitened density. This is the only module that uses nutpie's internals.

``nutpie.compile_pymc_model`` recompiles a C wrapper in every process. Handing nutpie the address of
a disk-cached one avoids that; if its internals change, ``from_pyfunc`` gives the same draws.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie
import pyarrow
from nutpie.compiled_pyfunc import from_pyfunc

from bayesreg.accelerate.kernels import calls, native
from bayesreg.base.errors import BayesRegError, PerformanceWarning, warn
from bayesreg.base.progress import progress_bar
from bayesreg.inference.modes.geometry import Geometry

# nutpie's names of the sampler statistics, and the ones that ArviZ looks for.
STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
    "logp": "lp",
}


@dataclass(frozen=True)
class _ByAddress:
    """What ``nutpie.sample`` needs of a compiled model."""

    n_dim: int
    model: Any

    def _make_sampler(self, settings: Any, init_mean: Any, cores: int, *rest: Any) -> Any:
        return nutpie._lib.PySampler.from_pymc(settings, cores, self.model, *rest)


def _by_address(geometry: Geometry, start: Callable[[int], np.ndarray]) -> _ByAddress:
    lib, size = nutpie._lib, geometry.density.size
    env = geometry.density.env(geometry.whitening)
    logp = native.compiled(calls.logp, calls.LOGP)
    expand = native.compiled(calls.expand, calls.EXPAND)
    sizes: dict[str, int] = {}
    variables = lib.PyVariable.new_variables(["z"], ["float64"], [(size,)], sizes, {})
    owner, address = (env, geometry), env.table.ctypes.data
    functions = (
        lib.LogpFunc(logp.address, address, owner),
        lib.ExpandFunc(size, size, expand.address, address, owner),
    )
    return _ByAddress(size, lib.PyMcModel(*functions, variables, size, sizes, {}, start, None))


def _through_python(geometry: Geometry, start: Callable[[int], np.ndarray]) -> Any:
    size, whitening = geometry.density.size, geometry.whitening

    def logp(z: np.ndarray) -> tuple[float, np.ndarray]:
        values = geometry.density(whitening(z))
        return float(values.logp[0]), whitening.pull(values.gradient[0])

    def expander(*seeds: int) -> Any:
        return lambda z: {"z": z.copy()}

    described = ([np.dtype(float)], [(size,)], ["z"])
    return from_pyfunc(size, lambda: logp, expander, *described, make_initial_point_fn=start)


def _run(model: Any, raw: bool, progress: bool | None, options: dict[str, Any]) -> Any:
    latest: list[Any] = []

    def remember(chains: list[Any]) -> None:
        latest[:] = chains

    total = options["chains"] * (options["tune"] + options["draws"])
    with progress_bar("Sampling", total, progress) as update:
        sampler = nutpie.sample(
            model,
            blocking=False,
            progress_bar=False,
            progress_callback=remember,
            save_warmup=False,
            return_raw_trace=raw,
            **options,
        )
        try:
            while True:
                with suppress(TimeoutError):
                    trace = sampler.wait(timeout=0.1)
                    update(total)
                    return trace
                divergences = sum(chain.divergences for chain in latest)
                update(sum(chain.finished_draws for chain in latest), f"{divergences} divergences")
        except RuntimeError as error:
            raise BayesRegError(
                f"The sampler failed: {str(error).splitlines()[0]}. Check that the priors allow "
                f"values near the data."
            ) from error
        except BaseException:
            # nutpie would return the draws so far after Ctrl-C, as if they were a whole fit.
            sampler.cancel()
            raise


def _unpack(trace: Any, draws: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    def stack(batches: Any, name: str) -> np.ndarray:
        columns = [batch.column(name) for batch in batches]
        arrays = [pyarrow.array(column)[-draws:] for column in columns]
        arrays = [array.flatten() if name == "z" else array for array in arrays]
        return np.array([array.to_numpy(zero_copy_only=False) for array in arrays])

    points, stats = trace.get_arrow_trace()
    z = stack(points, "z").reshape(len(points), draws, -1)
    return z, {name: stack(stats, theirs) for theirs, name in STATS.items()}


def sample(
    geometry: Geometry, progress: bool | None, start: Callable[[int], np.ndarray], **options: Any
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Draws of z as (chain, draw, coordinate), and the sampler's statistics."""
    if geometry.density.program.address is not None:
        try:
            trace = _run(_by_address(geometry, start), True, progress, options)
            return _unpack(trace, options["draws"])
        except (AttributeError, KeyError, TypeError) as error:
            warn(
                f"This version of nutpie cannot call the model directly ({error}), so it goes "
                f"through Python. The answer is the same. Upgrade bayesreg for full speed.",
                PerformanceWarning,
            )
    tree = _run(_through_python(geometry, start), False, progress, options)
    stats = {name: tree["sample_stats"][theirs].values for theirs, name in STATS.items()}
    return tree["posterior"]["z"].values, stats
