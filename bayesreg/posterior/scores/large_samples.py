"""The Bernstein-von Mises theorem on the user's rows: how the posterior nears a Gaussian.

On nested subsets, the posterior p is compared with q = Normal(MLE, inverse information). Their
total variation distance is E_p[max(1 - q / p, 0)], with p normalised by bridge sampling.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from bayesreg import inference
from bayesreg.base.errors import BayesRegError, ConvergenceWarning, check_count, warn
from bayesreg.base.progress import stage
from bayesreg.inference import exact, importance
from bayesreg.inference.posterior import Posterior
from bayesreg.model import units
from bayesreg.model.priors.block import standard_normal
from bayesreg.model.spec import Spec
from bayesreg.numerics import convergence
from bayesreg.posterior import likelihoods, points
from bayesreg.posterior.scores import evidence, refitting

MEASURES = (
    "map_to_mle",
    "mean_to_mle",
    "sd_ratio",
    "total_variation",
    "mcse",
    "laplace_shift",
    "pareto_k",
)
_SIZES = 6


def _sample_sizes(spec: Spec, total: int, sizes: Any) -> list[int]:
    """The rising sizes of the subsets: the user's, checked, or six up to the ``total`` rows."""
    if sizes is None:
        least = min(max(10, 3 * len(spec.layout.labels)), total)
        return np.unique(np.geomspace(least, total, _SIZES).round().astype(int)).tolist()
    listed = [] if isinstance(sizes, str) or not isinstance(sizes, Iterable) else list(sizes)
    if not listed:
        raise BayesRegError(f"sizes must list numbers of rows, such as [20, 200]; got {sizes!r}.")
    chosen = sorted({check_count("Each of sizes", size, 2) for size in listed})
    if chosen[-1] > total:
        raise BayesRegError(f"sizes goes up to {chosen[-1]:,}, but the model has {total:,} rows.")
    return chosen


def _distance_from_gaussian(posterior: Posterior, mle: np.ndarray) -> dict[str, float]:
    """How far the posterior is from Normal(MLE, inverse information).

    Returns the ratio of sds that is furthest from 1, and the total variation distance with its
    Monte Carlo error. The family's parameters are compared on their unbounded scales.
    """
    spec = posterior.spec
    draws = posterior.flat
    layout = spec.layout
    # The information is taken along the posterior's own axes, where it is well conditioned.
    centre = layout.unbounded(mle)
    u = layout.unbounded(draws)
    axes = np.linalg.qr(u - u.mean(axis=0), mode="r").T / np.sqrt(len(u))
    slope = layout.bounded(centre)[1]
    root = np.linalg.cholesky(spec.curvature(mle, slope[:, None] * axes).information)
    factor = linalg.solve_triangular(root, axes.T, lower=True).T

    def log_ratio(z: np.ndarray) -> np.ndarray:
        """The unnormalised log posterior less the log Gaussian, at standardised points ``z``."""
        with np.errstate(all="ignore"):
            theta, stretch, _ = layout.bounded(centre + z @ factor.T)
            logp = likelihoods.total(spec, theta) + spec.log_prior(theta).sum(axis=1)
            logp += np.log(stretch).sum(axis=1) - standard_normal(z).sum(axis=1)
        return np.where(np.isfinite(logp), logp, -np.inf)

    z = linalg.solve_triangular(axes, (u - centre).T, lower=True).T @ root
    at_draws = log_ratio(z).reshape(posterior.shape)
    at_gaussian = log_ratio(np.random.default_rng([posterior.seed, 6]).standard_normal(z.shape))
    # TV = E_p[(1 - q / p)+]. The bridge normalises p, and works under an improper prior too.
    excess = np.ones(posterior.shape)
    error = 0.0
    if np.isfinite(at_gaussian).any():
        constant, error = evidence.bridge(at_draws, at_gaussian)
        excess = -np.expm1(np.minimum(constant - at_draws, 0))
    ratios = u.std(axis=0, ddof=1) / np.linalg.norm(factor, axis=1)
    carried = error * np.mean((1 - excess) * (excess > 0))
    return {
        "sd_ratio": ratios[np.abs(np.log(ratios)).argmax()],
        "total_variation": excess.mean(),
        "mcse": np.hypot(convergence.mcse(excess), carried),
    }


def _fit_and_measure(spec: Spec, seed: int, measures: dict[str, Any], notes: list[str]) -> None:
    """Fit one subset, and fill in its ``measures`` of distance from the large-sample limit.

    The reason for each NaN is appended to ``notes``. If a fit is refused, the measures so far stay.
    """
    posterior = inference.run(spec, "nuts" if exact.obstacle(spec) else "exact", seed=seed)
    if problems := posterior.diagnostics.problems:
        warn(
            f"With {spec.moments.n:,.0f} rows, the NUTS run that the others are measured against "
            f"failed a check: {problems[0]}",
            ConvergenceWarning,
        )
    mean = posterior.flat.mean(axis=0)
    sd = posterior.flat.std(axis=0, ddof=1)
    mle = points.of_spec(spec, "mle")
    mode = points.of_spec(spec, "map")
    notes += [f"no {n}, because {p.reason}" for n, p in (("MLE", mle), ("MAP", mode)) if p.reason]
    measures |= {
        "map_to_mle": np.max(np.abs(mode.theta - mle.theta) / sd),
        "mean_to_mle": np.max(np.abs(mean - mle.theta) / sd),
    }
    logged = [
        index for name, index in spec.layout.scalars.items() if spec.layout.ranges[name] == "log"
    ]
    if not mle.reason and (posterior.flat[:, logged] > 0).all():
        try:
            measures |= _distance_from_gaussian(posterior, mle.theta)
        except np.linalg.LinAlgError:
            notes.append("the information at the MLE is singular")
    elif not mle.reason:
        notes.append("no Gaussian to compare with, as a parameter of the family is not positive")
    laplace = inference.run(spec, "laplace", seed=seed)
    shift = np.max(np.abs(laplace.flat.mean(axis=0) - mean) / sd)
    ok = laplace.diagnostics.ok and shift <= importance.SHIFT
    measures |= {"laplace_shift": shift, "pareto_k": laplace.diagnostics.pareto_k, "ok": ok}


def study(spec: Spec, sizes: Any, seed: int) -> pd.DataFrame:
    """Tabulate the distance from the large-sample limit on nested random subsets of the rows.

    All keep the priors of the whole model, and are accelerated only if it is.
    """
    spec.refuse_survey("asymptotics()", "Study the model without its design.")
    if spec.hierarchical:
        raise BayesRegError(
            "asymptotics() does not apply to a hierarchy (group effects or a learned scale): it "
            "has no joint mode, and so no Laplace approximation. Use method='nuts'."
        )
    total = int(spec.training.counts.sum())
    independent = units.of_training_rows(spec)
    chosen = _sample_sizes(spec, total, sizes)
    seed = inference.check_seed(seed)
    additions = refitting.random_split(independent, np.diff(chosen, prepend=0).tolist(), seed)
    counts = np.zeros(len(spec.training))
    rows = []
    notes = {}
    with stage("Growing the sample", sum(chosen)) as progress:
        for done, (size, added) in enumerate(zip(chosen, additions, strict=True), 1):
            counts = counts + added
            reasons = list[str]()
            measures: dict[str, Any] = {}
            rows.append(measures)
            try:
                _fit_and_measure(refitting.subset(spec, counts), seed, measures, reasons)
            except BayesRegError as refusal:
                reasons.append(str(refusal).rstrip("."))
            if reasons:
                notes[size] = "; ".join(reasons)
            progress.update(sum(chosen[:done]))
    table = pd.DataFrame(rows, pd.Index(chosen, name="size"), MEASURES, dtype=float)
    table["laplace_ok"] = [bool(row.get("ok")) for row in rows]
    table.attrs = {"notes": notes, "rows": total}
    return table


def verdict(table: pd.DataFrame) -> str:
    """Say in a sentence, from the table of `study`, whether Laplace may be used."""
    ok = table["laplace_ok"]
    largest = table.index[-1]
    total = table.attrs["rows"]
    scope = f"all {total:,} rows" if largest == total else f"{largest:,} of the {total:,} rows"
    if not ok.iloc[-1]:
        more = "" if largest == total else ", or try larger sizes"
        return f"Laplace is not adequate on {scope}. Use method='nuts'{more}."
    since = ok.index[ok[::-1].cummin()[::-1]][0]
    earlier = f", and at every size tried from {since:,} up" if since < largest else ""
    return f"Laplace is adequate on {scope}{earlier}."
