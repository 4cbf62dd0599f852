"""The No-U-Turn sampler: nutpie on the tuned model, or ``pm.sample`` on the plain one."""

from __future__ import annotations

import importlib.util
import itertools
from typing import Any

import numpy as np

from bayesreg import threads
from bayesreg.errors import BayesRegError, check_choice, check_count, check_fraction
from bayesreg.inference import convergence, geometry
from bayesreg.inference.density import Density
from bayesreg.posterior import Posterior
from bayesreg.progress import wanted
from bayesreg.spec import Spec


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
) -> Posterior:
    """Sample, and check the chains."""
    check_choice("sampler", sampler, (None, "pymc", "nutpie", "numpyro"))
    options: dict[str, Any] = {
        "draws": draws,
        "chains": chains,
        "tune": None if tune is None else check_count("tune", tune),
        "cores": min(chains, threads.cores() if cores is None else check_count("cores", cores)),
        "target_accept": max(block.target_accept for block in spec.blocks),
    }
    if target_accept is not None:
        options["target_accept"] = check_fraction("target_accept", target_accept)
    if sampler is None:
        theta, stats = _tuned(spec, seed, progress, options, target_accept is None)
    else:
        theta, stats = _plain(spec, sampler, seed, wanted(progress), options)
    diagnostics = convergence.check(theta, spec.layout.labels, stats, options["target_accept"])
    return Posterior(spec, theta, "nuts", {}, diagnostics, stats)


def _nearly_gaussian(found: geometry.Geometry) -> bool:
    z = np.random.default_rng(0).standard_normal((32, found.density.size))
    with np.errstate(all="ignore"):
        excess = found.density(found.whitening(z)).logp + (z**2).sum(axis=1) / 2
        return bool(excess.std() < 0.15 * np.sqrt(found.density.size) and len(found.starts) == 1)


def _tuned(
    spec: Spec, seed: int, progress: bool | None, options: dict[str, Any], adjust: bool
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    from bayesreg.inference import nutpie_bridge

    found = geometry.find(spec, Density.of(spec, progress))
    easy = _nearly_gaussian(found)
    options["tune"] = options["tune"] or (150 if easy else 600)
    if adjust and not easy:
        options["target_accept"] = max(options["target_accept"], 0.95)
    size, starts = found.density.size, found.starts
    if len(starts) > 1:
        # Chains take the modes in turn, which is repeatable only if they start one at a time.
        options["cores"] = 1
    turn, width = itertools.count(), 2.0 if easy else 1.0 if len(starts) == 1 else 0.01

    def start(chain_seed: int) -> np.ndarray:
        jitter = np.random.default_rng(chain_seed).uniform(-width, width, size)
        return starts[next(turn) % len(starts)] + jitter

    z, stats = nutpie_bridge.sample(found, progress, start, seed=seed, **options)
    theta = found.density.theta(found.whitening(z.reshape(-1, size)))
    return theta.reshape(*z.shape[:2], -1), stats


def _plain(
    spec: Spec, sampler: str, seed: int, progress: bool, options: dict[str, Any]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    import pymc as pm

    from bayesreg.builders import plain
    from bayesreg.inference.nutpie_bridge import STATS

    if importlib.util.find_spec(sampler) is None:
        raise BayesRegError(f"sampler={sampler!r} needs that package; run: pip install {sampler}")
    variables, shape = spec.layout.variables, (options["chains"], options["draws"])
    tree = pm.sample(
        model=plain.build(spec),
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
