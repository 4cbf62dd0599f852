"""The No-U-Turn sampler: nutpie on the whitened density, or ``pm.sample`` on the plain model."""

from __future__ import annotations

import importlib.util
import itertools
from functools import partial
from typing import Any

import numpy as np

from bayesreg.base import threads
from bayesreg.base.errors import BayesRegError, check_count, check_fraction
from bayesreg.base.progress import Stage, stage
from bayesreg.inference import nutpie_sampler
from bayesreg.inference.chains import STATS, Chains, check
from bayesreg.inference.modes import geometry, starts
from bayesreg.inference.options import check_room_for_chains
from bayesreg.inference.plan import Route, too_many_passes
from bayesreg.inference.posterior import Posterior
from bayesreg.model.priors.group_effects import GroupEffectsPrior
from bayesreg.model.spec import Spec

_FEW = 0.02
_CAREFUL = 0.99
# A run that read more cells of the design than this is too long to repeat unasked.
_RETRIED = 5e9
_MANY_COORDINATES = 150
# With longer exact steps a draw lands opposite the last one, and an sd's tails mix slowly.
_LONGEST_STEP = 0.8


def fit(
    spec: Spec,
    *,
    draws: int,
    chains: int,
    seed: int,
    tune: int | None = None,
    target_accept: float | None = None,
    cores: int | None = None,
    sampler: str | None = None,
    compress: bool = True,
) -> Posterior:
    """Draw from the posterior by NUTS, from its heaviest mode, and check the chains."""
    options: dict[str, Any] = {
        "draws": draws,
        "chains": chains,
        "tune": None if tune is None else check_count("tune", tune),
        "cores": min(chains, threads.cores() if cores is None else check_count("cores", cores)),
        "target_accept": None
        if target_accept is None
        else check_fraction("target_accept", target_accept),
    }
    route = Route(spec, "nuts", sampler, compress)
    run = partial(_whitened_chains, seed=seed, options=options)
    if sampled := route.sample_with_slopes_marginalised(run, seed):
        modes = None
    elif sampler is None:
        around = geometry.find(spec, route.density())
        if (sampled := route.sample_shorter_form(around, run, seed)) is None:
            if spec.needs_passes:
                raise too_many_passes(
                    "No cubic expansion is near enough to this likelihood, so NUTS"
                )
            sampled = run(geometry.spanning(around), route.gradient_cells()).mixed()
        # An integrated form climbs on from the joint mode, so its draws need not lie near that.
        modes = None if "integrated_effects" in sampled.measured else around.modes
    else:
        if importlib.util.find_spec(sampler) is None:
            raise BayesRegError(
                f"sampler={sampler!r} needs that package; run: pip install {sampler}"
            )
        searched = not starts.unimodal(spec)
        modes = geometry.find(spec, route.density()).modes if searched else None
        start = modes.theta[0] if modes else None
        options["target_accept"] = target_accept or max(b.target_accept for b in spec.blocks)
        with route.compiling(), stage("Sampling") as sampling:
            theta, stats = _pymc_chains(spec, sampler, seed, sampling, options, start)
        sampled = Chains(theta, stats, options["target_accept"], {}, {}).mixed()
    checks = check(sampled, spec.layout.labels)
    theta = sampled.theta
    others = modes.problems(spec, theta.reshape(-1, theta.shape[-1])) if modes else []
    checks = checks._replace(problems=(*others, *checks.problems))
    return Posterior(spec, theta, "nuts", {}, checks, sampled.stats)


def _grouped(around: geometry.Geometry) -> bool:
    """Whether the density has a group term."""
    return any(isinstance(block, GroupEffectsPrior) for block in around.density.blocks)


def _nearly_gaussian(around: geometry.Geometry) -> bool:
    """Whether the whitened log density stays near a standard normal's, at 32 random points."""
    size = around.density.size
    z = np.random.default_rng(0).standard_normal((32, size))
    # The exact integrator, which many group effects get, copes with a larger departure.
    limit = 0.25 if size > _MANY_COORDINATES and _grouped(around) else 0.15
    with np.errstate(all="ignore"):
        excess = around.density(around.whitening(z)).logp + (z**2).sum(axis=1) / 2
        return bool(excess.std() < limit * np.sqrt(size) and len(around.starts) == 1)


def _settings(around: geometry.Geometry, easy: bool) -> dict[str, Any]:
    """The sampler's default options for a posterior, which is ``easy`` if nearly Gaussian."""
    density = around.density
    # The errors of many small hierarchies add up, so a step that is short for each one is accepted
    # less often. Without any hierarchy there is no funnel. Either way, most coordinates are normal.
    hierarchies = [block for block in density.blocks if block.hierarchical]
    mostly_normal = density.follows_data and all(block.replicated for block in hierarchies)
    careful = not easy and not (hierarchies and mostly_normal)
    targets = (block.target_accept for block in density.blocks)
    # Leapfrog needs size^(1/4) steps even on a normal, which the other integrator follows exactly.
    grouped = easy and _grouped(around)
    wide = (easy or mostly_normal) and density.size > _MANY_COORDINATES
    settings: dict[str, Any] = {
        "tune": 150 if easy else 600,
        "target_accept": max(*targets, 0.95 if careful else 0),
        "exact_normal_trajectory": wide or grouped,
    }
    if grouped:
        settings["max_step_size"] = _LONGEST_STEP
    if not density.follows_data and not easy:
        # The curvature at a mode says too little, so correlations are learned in the warm-up.
        settings["adaptation"] = "low_rank"
    return settings | dict(around.settings)


def _whitened_chains(
    around: geometry.Geometry,
    cells: int,
    seed: int,
    options: dict[str, Any],
) -> Chains:
    """Run NUTS on the whitened posterior, and again with shorter steps if a few draws diverge.

    ``cells`` is the cost of one gradient, which decides whether a second run is affordable.
    """
    easy = _nearly_gaussian(around)
    adjust = not options["target_accept"]
    options = _settings(around, easy) | {name: value for name, value in options.items() if value}
    size = around.density.size
    check_room_for_chains(size, options)
    points = around.starts
    if len(points) > 1:
        # Chains take the modes in turn, which is repeatable only if they start one at a time.
        options["cores"] = 1
    turn = itertools.count()
    width = 2.0 if easy else 1.0 if len(points) == 1 else 0.01

    def start(chain_seed: int) -> np.ndarray:
        """A chain's jittered starting point; successive chains take the modes in turn."""
        jitter = np.random.default_rng(chain_seed).uniform(-width, width, size)
        return points[next(turn) % len(points)] + jitter

    run = partial(nutpie_sampler.sample, around.density, around.whitening, start)
    z, stats = run(seed=seed, **options)
    # A few divergences nearly always go with a shorter step, which is what we would advise.
    few = 0 < stats["diverging"].mean() < _FEW and options["target_accept"] < _CAREFUL
    if adjust and few and stats["n_steps"].sum() * cells < _RETRIED:
        options["target_accept"] = 0.95 if options["target_accept"] < 0.9 else _CAREFUL
        z, stats = run(seed=seed, **options)
    theta = around.density.theta(around.whitening(z.reshape(-1, size)))
    theta = theta.reshape(*z.shape[:2], -1)
    return Chains(theta, stats, options["target_accept"], {}, {})


def _pymc_chains(
    spec: Spec,
    sampler: str,
    seed: int,
    sampling: Stage,
    options: dict[str, Any],
    start: np.ndarray | None,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Draws and statistics from ``pm.sample``, whose chains begin at any ``start``."""
    import pymc as pm

    from bayesreg.model import plain

    variables = spec.layout.variables
    shape = (options["chains"], options["draws"])
    model = plain.build(spec)
    blocks = spec.blocks if start is not None else ()
    initial = {v.name: v.values[0] for b in blocks for v in b.plain_draws(np.array([start]))}
    options = options | {"tune": options["tune"] or 1000}
    if sampler == "pymc":  # The other samplers report nothing until they end.
        sampling.total = options["chains"] * (options["tune"] + options["draws"])
    tree = pm.sample(
        model=model,
        initvals=initial or None,
        nuts_sampler=sampler,
        random_seed=seed,
        quiet=True,
        progressbar=False,
        callback=(lambda **_: sampling.update(sampling.done + 1)) if sampling.total else None,
        compute_convergence_checks=False,
        **options,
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
