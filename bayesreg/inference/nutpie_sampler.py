"""Run nutpie's NUTS on a whitened density, with a progress bar that Ctrl-C can stop."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc

from bayesreg.base.errors import BayesRegError
from bayesreg.base.progress import progress_bar
from bayesreg.inference.chains import STATS
from bayesreg.model.density import Density
from bayesreg.numerics.whitening import Whitening

type Start = Callable[[int], np.ndarray]


def _through_python(density: Density, whitening: Whitening, start: Start) -> Any:
    """A model for nutpie that calls the density as a Python function."""

    def logp(z: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density and its gradient at the whitened point ``z``."""
        with np.errstate(all="ignore"):
            values = density(whitening(z))
            return float(values.logp[0]), whitening.pull(values.gradient[0])

    def expander(*seeds: int) -> Any:
        """Make the function by which nutpie stores a draw: a copy of the whitened point."""
        return lambda z: {"z": z.copy()}

    described = ([np.dtype(float)], [(density.size,)], ["z"])
    return from_pyfunc(
        density.size, lambda: logp, expander, *described, make_initial_point_fn=start
    )


def _run(model: Any, raw: bool, progress: bool | None, options: dict[str, Any]) -> Any:
    """Sample ``model`` to the end; with ``raw``, the trace is left in Arrow batches."""
    latest: list[Any] = []

    def remember(chains: list[Any]) -> None:
        """Keep the chains' latest progress reports, for the progress bar."""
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


def sample(
    density: Density, whitening: Whitening, progress: bool | None, start: Start, **options: Any
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Whitened draws as (chain, draw, coordinate), and the statistics under ArviZ's names."""
    options |= {"cores": 1} if density.in_python else {}
    run = partial(_run, progress=progress, options=options)
    if not (result := density.sample_natively(whitening, start, run)):
        tree = run(_through_python(density, whitening, start), False)
        result = tree["posterior"]["z"].values, tree["sample_stats"]
    z, stats = result
    # Raw chains begin with their warm-up.
    kept = slice(-options["draws"], None)
    return z[:, kept], {ours: np.array(stats[theirs])[:, kept] for theirs, ours in STATS.items()}
