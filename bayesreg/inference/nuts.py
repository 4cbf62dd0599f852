"""The No-U-Turn sampler: nutpie on the tuned model, or ``pm.sample`` on the plain one."""

from __future__ import annotations

import importlib.util
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesreg.accelerate import compression, marginalised_groups
from bayesreg.accelerate.density import Density
from bayesreg.base import threads
from bayesreg.base.errors import BayesRegError, check_choice, check_count, check_fraction
from bayesreg.base.progress import wanted
from bayesreg.data.partitions import SAMPLE_ADVICE
from bayesreg.inference.chains import check as check_chains
from bayesreg.inference.modes import geometry, starts
from bayesreg.inference.posterior import Posterior
from bayesreg.model.priors.scalar import UnivariatePrior
from bayesreg.model.spec import Spec
from bayesreg.numerics import ess_rhat

_FEW, _CAREFUL = 0.02, 0.99
# A run that read more cells of the design than this is too long to repeat unasked.
_RETRIED = 5e9
_MANY_COORDINATES = 150


class _Chains(NamedTuple):
    """The draws, with their `mixing.of` and what a check of their form ``measured``."""

    theta: np.ndarray
    stats: dict[str, np.ndarray]
    target_accept: float
    mixed: dict[str, np.ndarray]
    measured: dict[str, float]

    def checked(self) -> _Chains:
        return self._replace(mixed=ess_rhat.of(self.theta))


def fit(
    spec: Spec,
    *,
    draws: int,
    chains: int,
    seed: int,
    progress: bool | None,
    tune: int | None = None,
    target_accept: float | None = None,
    cores: int | None = None,
    sampler: str | None = None,
    compress: bool = True,
) -> Posterior:
    """Sample, and check the chains."""
    check_choice("sampler", sampler, (None, "pymc", "nutpie", "numpyro"))
    options: dict[str, Any] = {
        "draws": draws,
        "chains": chains,
        "tune": None if tune is None else check_count("tune", tune),
        "cores": min(chains, threads.cores() if cores is None else check_count("cores", cores)),
        "target_accept": None,
    }
    if target_accept is not None:
        options["target_accept"] = check_fraction("target_accept", target_accept)
    if not isinstance(compress, bool | np.bool_):
        raise BayesRegError(f"compress must be True or False; got {compress!r}.")
    if spec.needs_passes and (sampler or not compress or not compression.pays(spec)):
        limit = f"more than {compression.MOST_COEFFICIENTS} coefficients"
        why = f"sampler={sampler!r}" if sampler else limit if compress else "compress=False"
        raise _too_many_passes(f"With {why},")
    if sampler is None:
        around = geometry.find(spec, Density.of(spec, progress))
        run = partial(_tuned, seed=seed, progress=progress, options=options)
        short = compress and not (around.modes and around.modes.contested)
        sampled = _shortened(spec, around, run, seed) if short else None
        if sampled is None:
            if spec.needs_passes:
                raise _too_many_passes("No cubic expansion is near enough to this likelihood, so")
            cells = len(spec.widened[0]) ** 2 if spec.summarised else spec.training.cells
            sampled = run(geometry.spanning(around), cells).checked()
        # An integrated form climbs on from the joint mode, so its draws need not lie near that.
        modes = None if "integrated_effects" in sampled.measured else around.modes
    else:
        if importlib.util.find_spec(sampler) is None:
            raise BayesRegError(
                f"sampler={sampler!r} needs that package; run: pip install {sampler}"
            )
        searched = not starts.unimodal(spec)
        modes = geometry.find(spec, Density.of(spec, progress)).modes if searched else None
        start = modes.theta[0] if modes else None
        options["target_accept"] = target_accept or max(b.target_accept for b in spec.blocks)
        theta, stats = _plain(spec, sampler, seed, wanted(progress), options, start)
        sampled = _Chains(theta, stats, options["target_accept"], {}, {}).checked()
    theta, stats, target, mixed, measured = sampled
    diagnostics = check_chains(mixed, spec.layout.labels, stats, target)
    others = modes.problems(spec, theta.reshape(-1, theta.shape[-1])) if modes else []
    diagnostics = diagnostics._replace(
        problems=(*others, *diagnostics.problems),
        values=diagnostics.values | measured,
    )
    return Posterior(spec, theta, "nuts", {}, diagnostics, stats)


def _too_many_passes(reason: str) -> BayesRegError:
    return BayesRegError(
        f"{reason} NUTS would take thousands of passes over the Dask table. Use "
        f"method='laplace', or fit a sample in memory: {SAMPLE_ADVICE}."
    )


def _shortened(
    spec: Spec, around: geometry.Geometry, run: Callable[..., _Chains], seed: int
) -> _Chains | None:
    """The chains of a form that does not read the rows, if there is one that passes its check."""
    if marginalised_groups.applies(spec, around):
        form = marginalised_groups.Integrated(spec, around)
        chains = run(form.geometry, form.geometry.density.size)
        measured = {"integrated_effects": float(len(form.block.levelled))}
        return chains._replace(theta=form.complete(chains.theta, seed), measured=measured).checked()
    check = None
    for cubic in compression.forms(spec, around) if compression.pays(spec) else ():
        # The draws of a form that failed show, without sampling, whether the next may pass.
        if check is None or check.measure(cubic)["compression_error"] < compression.ALLOWED:
            chains = run(cubic.geometry, cubic.exact_rows * spec.layout.width).checked()
            check = compression.Check(spec, chains.theta, chains.mixed)
            if (measured := check.measure(cubic))["compression_error"] < compression.ALLOWED:
                return chains._replace(measured=measured)
    return None


def _nearly_gaussian(around: geometry.Geometry) -> bool:
    z = np.random.default_rng(0).standard_normal((32, around.density.size))
    with np.errstate(all="ignore"):
        excess = around.density(around.whitening(z)).logp + (z**2).sum(axis=1) / 2
        return bool(excess.std() < 0.15 * np.sqrt(around.density.size) and len(around.starts) == 1)


def _tuned(
    around: geometry.Geometry,
    cells: int,
    seed: int,
    progress: bool | None,
    options: dict[str, Any],
) -> _Chains:
    from bayesreg.accelerate import nutpie_bridge

    easy, adjust = _nearly_gaussian(around), not options["target_accept"]
    options = options | {"tune": options["tune"] or (150 if easy else 600)}
    if adjust:
        targets = (block.target_accept for block in around.density.blocks)
        options["target_accept"] = max(*targets, 0 if easy else 0.95)
    size, points = around.density.size, around.starts
    # Leapfrog needs size^(1/4) steps even on a normal, which this integrator follows exactly.
    options["exact_normal_trajectory"] = easy and size > _MANY_COORDINATES
    if len(points) > 1:
        # Chains take the modes in turn, which is repeatable only if they start one at a time.
        options["cores"] = 1
    turn, width = itertools.count(), 2.0 if easy else 1.0 if len(points) == 1 else 0.01

    def start(chain_seed: int) -> np.ndarray:
        jitter = np.random.default_rng(chain_seed).uniform(-width, width, size)
        return points[next(turn) % len(points)] + jitter

    z, stats = nutpie_bridge.sample(around, progress, start, seed=seed, **options)
    # A few divergences nearly always go with a shorter step, which is what we would advise.
    few = 0 < stats["diverging"].mean() < _FEW and options["target_accept"] < _CAREFUL
    if adjust and few and stats["n_steps"].sum() * cells < _RETRIED:
        options["target_accept"] = 0.95 if options["target_accept"] < 0.9 else _CAREFUL
        z, stats = nutpie_bridge.sample(around, progress, start, seed=seed, **options)
    theta = around.density.theta(around.whitening(z.reshape(-1, size)))
    theta = theta.reshape(*z.shape[:2], -1)
    return _Chains(theta, stats, options["target_accept"], {}, {})


def _initial(spec: Spec, model: Any, theta: np.ndarray) -> dict[str, np.ndarray]:
    """Values at ``theta`` for those variables of the plain model that are parameters."""
    indices = {v.name: v.indices for v in spec.layout.variables}
    indices |= {
        block.name: block.indices for block in spec.blocks if isinstance(block, UnivariatePrior)
    }
    free = [variable for variable in model.free_RVs if variable.name in indices]
    return {v.name: theta[indices[v.name] if v.ndim else indices[v.name][0]] for v in free}


def _plain(
    spec: Spec,
    sampler: str,
    seed: int,
    progress: bool,
    options: dict[str, Any],
    start: np.ndarray | None,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    import pymc as pm

    from bayesreg.accelerate.nutpie_bridge import STATS
    from bayesreg.base import numba_cache
    from bayesreg.model import plain

    variables, shape = spec.layout.variables, (options["chains"], options["draws"])
    model = plain.build(spec)
    with numba_cache.checked():
        tree = pm.sample(
            model=model,
            initvals=None if start is None else _initial(spec, model, start),
            nuts_sampler=sampler,
            random_seed=seed,
            quiet=not progress,
            progressbar=progress,
            compute_convergence_checks=False,
            **options | {"tune": options["tune"] or 1000},
        )
    if (tree["posterior"].sizes["chain"], tree["posterior"].sizes["draw"]) != shape:
        raise KeyboardInterrupt  # pm.sample swallows it, and returns what it has.
    theta = np.dstack([tree["posterior"][v.name].values.reshape(*shape, -1) for v in variables])
    if not np.isfinite(theta).all():
        raise KeyboardInterrupt  # nutpie pads unfinished chains instead.
    reported = {STATS.get(str(k), k): v.values for k, v in tree["sample_stats"].data_vars.items()}
    stats = {name: reported[name] for name in STATS.values() if name in reported}
    stats.setdefault("reached_max_treedepth", stats["n_steps"] >= 2**10 - 1)
    return theta, stats
