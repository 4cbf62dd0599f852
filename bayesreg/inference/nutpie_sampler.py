"""Run nutpie's NUTS on a whitened density, with a line of progress, so that Ctrl-C can stop it."""

from __future__ import annotations

import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError, PerformanceWarning, warn
from bayesreg.base.progress import stage
from bayesreg.inference.chains import STATS
from bayesreg.model.density import Density, Launch, Start
from bayesreg.numerics.whitening import Whitening

_PATIENCE = 10.0  # The most seconds for which failed chains are waited for.


def _through_python(
    density: Density,
    whitening: Whitening,
    start: Start,
    report: Callable[..., None],
    **options: Any,
) -> Any:
    """Start nutpie, by its public interface, on the density as a Python function."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    def logp(z: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density and its gradient at the whitened point ``z``."""
        with np.errstate(all="ignore"):
            values = density(whitening(z))
            return float(values.logp[0]), whitening.pull(values.gradient[0])

    def expander(*seeds: int) -> Any:
        """Make the function by which nutpie stores a draw: a copy of the whitened point."""
        return lambda z: {"z": z.copy()}

    described = ([np.dtype(float)], [(density.size,)], ["z"])
    model = from_pyfunc(
        density.size, lambda: logp, expander, *described, make_initial_point_fn=start
    )
    quiet = {"progress_bar": False, "progress_callback": report}
    return nutpie.sample(model, blocking=False, save_warmup=False, **quiet, **options)


def _run(launch: Launch, options: dict[str, Any], latest: list[Any]) -> Any:
    """Start the chains, and wait for what they give. ``latest`` gets their reports of progress."""

    def remember(chains: list[Any]) -> None:
        """Keep the chains' latest reports, for the line of progress."""
        latest[:] = chains

    total = options["chains"] * (options["tune"] + options["draws"])
    with stage("Sampling", total) as sampling:
        sampler = launch(remember, **options)
        try:
            while True:
                with suppress(TimeoutError):
                    trace = sampler.wait(timeout=0.1)
                    sampling.update(total)
                    return trace
                note = f"{sum(chain.divergences for chain in latest)} divergences"
                sampling.update(sum(chain.finished_draws for chain in latest), note)
        except RuntimeError:
            raise  # After its own error, nutpie has no sampler to cancel.
        except BaseException:
            # nutpie would return the draws so far after Ctrl-C, as if they were a whole fit.
            sampler.cancel()
            raise


def _chains(
    density: Density, whitening: Whitening, start: Start, options: dict[str, Any], latest: list[Any]
) -> Any:
    """The draws and nutpie's statistics: without Python if that can be done."""
    try:
        if launch := density.native_sampler(whitening, start):
            return _run(launch, options, latest)
    except (AttributeError, ImportError, KeyError, TypeError) as error:
        warn(
            f"This version of nutpie cannot call the model directly ({error}), so it goes "
            f"through Python. The answer is the same. Upgrade bayesreg for full speed.",
            PerformanceWarning,
        )
    tree = _run(partial(_through_python, density, whitening, start), options, latest)
    return tree["posterior"]["z"].values, tree["sample_stats"]


def _wait_for_threads(held: weakref.ref[Any], latest: list[Any]) -> None:
    """Wait for the chains that nutpie leaves running when one fails, until they drop ``held``.

    They call Python and our machine code, so they would crash a process that exits on the error.
    """
    deadline = time.monotonic() + _PATIENCE
    while held() is not None and time.monotonic() < deadline:
        time.sleep(0.005)
        # Nutpie releases what its threads have dropped when it is next asked for anything.
        sum(chain.divergences for chain in latest)


def _thinned(name: str, values: np.ndarray) -> np.ndarray:
    """A statistic of each kept draw, from (chain, draw, transition). No failure is thinned away."""
    if values.dtype == bool:
        return np.asarray(values.any(axis=-1))
    return np.asarray(values.sum(axis=-1)) if name == "n_steps" else values[..., -1]


def sample(
    density: Density, whitening: Whitening, start: Start, thin: int = 1, **options: Any
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Whitened draws as (chain, draw, coordinate), and the statistics under ArviZ's names.

    The chains make ``thin`` transitions for each draw.
    """
    options |= {"cores": 1} if density.in_python else {}
    count = thin * options["draws"]
    latest: list[Any] = []
    own_start = partial(start)
    held = weakref.ref(own_start)
    try:
        z, stats = _chains(density, whitening, own_start, options | {"draws": count}, latest)
    except RuntimeError as error:
        # After this, only nutpie's threads keep the copy of ``start`` alive.
        del own_start
        traceback.clear_frames(error.__traceback__)
        _wait_for_threads(held, latest)
        raise BayesRegError(
            f"The sampler failed: {str(error).splitlines()[0]}. Check that the priors allow "
            f"values near the data."
        ) from error
    # Raw chains begin with their warm-up.
    kept = np.array([chain[-count:][thin - 1 :: thin] for chain in z])
    return kept, {
        ours: _thinned(ours, np.array(stats[theirs])[:, -count:].reshape(len(kept), -1, thin))
        for theirs, ours in STATS.items()
    }
