"""Plots of simulated responses against the observed ones."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.base.limits import CURVES, check_size
from bayesreg.data.rows import Rows
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.plots import canvas, level_probabilities, selection, survival
from bayesreg.plots.canvas import Style, percent, plain
from bayesreg.posterior.censoring.simulate_censoring import Scheme
from bayesreg.posterior.penalised_fit import thinned
from bayesreg.posterior.prediction.predictor import Predictor
from bayesreg.posterior.prediction.tables import simulate

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_ROWS, _REPLICATES, _CURVES, _BARS = 10_000, 400, 30, 40
_OBSERVED: Style = {"color": "black"}
_DOTS: Style = {"color": "black", "marker": ".", "linestyle": ""}
_BAND: Style = {"color": "C0", "alpha": 0.25}


def event(spec: Spec) -> str:
    """The outcome whose probability a binary model gives, ready to draw."""
    name, coding = plain(spec.recipe.response.text, 40), spec.recipe.coding
    return f"{name} = {plain(coding.event, 25)}" if coding else name


def _tree(replicated: np.ndarray, observed: np.ndarray | None = None) -> xr.DataTree:
    import xarray as xr

    coords = {"chain": [0], "draw": np.arange(len(replicated))}
    simulated = xr.Dataset({"y": (("chain", "draw", "obs"), replicated[None])}, coords)
    groups = {"posterior": simulated, "posterior_predictive": simulated}
    if observed is not None:
        groups["observed_data"] = xr.Dataset({"y": ("obs", observed)})
    return xr.DataTree.from_dict(groups)


def _replicates(posterior: Posterior, data: Any, seed: int) -> tuple[Rows, np.ndarray, str]:
    everything = posterior.spec.rows_of(data, response=True)
    rows, note = selection.units(everything, _ROWS, check_seed(seed))
    predictor = Predictor(posterior.spec, thinned(posterior.flat, _REPLICATES), seed)
    shown = selection.source(posterior.spec, data, everything)
    scheme = Scheme(posterior.spec.family, rows, np.random.default_rng([seed, 10]))
    alike = " The simulations are censored alike." * scheme.active
    return rows, scheme.record(simulate(predictor, rows, "response")).y, f"{shown} {note}{alike}"


def _ends(values: np.ndarray, prob: float) -> np.ndarray:
    return np.quantile(values, [(1 - prob) / 2, (1 + prob) / 2], axis=0)


def ppc(posterior: Posterior, data: Any, prob: float, seed: int) -> Figure:
    """The check that suits the family."""
    family, prob = posterior.spec.family, check_fraction("prob", prob)
    if family.labelled:
        return _event_rates(posterior, data, prob, seed)
    if family.categorical:
        return level_probabilities.shares(posterior, None, data, prob, seed)
    if family.censored and not family.discrete:
        return survival.survival(posterior, None, data, prob, seed)
    return (rootogram if family.discrete else _densities)(posterior, data, prob, seed)


def _densities(posterior: Posterior, data: Any, prob: float, seed: int) -> Figure:
    rows, replicated, note = _replicates(posterior, data, seed)
    y, name, zeros = rows.response, plain(posterior.spec.recipe.response.text), ""
    if posterior.spec.family.untruncated.positive:  # A density cannot show the zeros.
        low, high = _ends((replicated == 0).mean(axis=1), prob)
        zeros = (
            f"Zeros are left out: they are {(y == 0).mean():.1%} of the rows, and {low:.1%} to "
            f"{high:.1%} in {percent(prob)} of the simulations."
        )
        with np.errstate(divide="ignore"):
            y, replicated, name = np.log10(y[y > 0]), np.log10(replicated), f"log10({name})"
    if len(y) < 3 or not np.ptp(y):
        raise BayesRegError(
            f"A density needs at least 3 rows whose responses differ; got {len(y)} rows with "
            f"{len(np.unique(y))} distinct values. Use fit.ppc() for the numbers."
        )
    # Heavy tails would leave few points of the density's grid near the data. What is clipped
    # piles up well outside the view.
    span = np.ptp(y)
    shown = replicated > -np.inf
    low, high = np.quantile(replicated[shown], [0.001, 0.999])
    view = np.clip(low, y.min() - span, y.min()), np.clip(high, y.max(), y.max() + span)
    replicated = np.clip(replicated, y.min() - 3 * span, y.max() + 3 * span)
    # ArviZ reflects a density at the extremes, which lifts a thin tail. Only a bound calls for it.
    bounded = y.min() >= 0 and replicated.min() >= 0 and y.min() < 0.05 * span and not zeros
    bounded = bounded or posterior.spec.family.truncated
    kde = {"bound_correction": bool(bounded), "extend": not bounded, "extend_fct": 1.0}
    *observed, bandwidth = canvas.density(y, **kde)
    pairs = zip(*(thinned(v, _REPLICATES // 2) for v in (replicated, shown)), strict=True)
    varied = [v[own] for v, own in pairs if own.sum() > 2 and np.ptp(v[own])]
    # One bandwidth, so that the curves differ only as the data do.
    densities = [canvas.density(v, bw=float(bandwidth), **kde)[:2] for v in varied]
    (figure, (ax,)), grid = canvas.blank(), np.linspace(*view, 200)
    for curve in densities[:: -(-len(densities) // _CURVES) or 1]:
        ax.plot(*curve, color="C0", linewidth=0.6, alpha=0.3)
    ax.plot(*observed, **_OBSERVED)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    heights = [np.interp(grid, x, h, left=h[0] * bounded, right=0) for x, h in densities]
    if heights:
        ax.fill_between(grid, *_ends(np.array(heights), prob), lw=0, label="interval", **_BAND)
    ax.set(xlabel=name, xlim=view, ylim=(0, None))
    entries: dict[str, Style] = {"observed": _OBSERVED, "simulated": {"color": "C0", "lw": 0.6}}
    canvas.key(figure, entries | {f"{percent(prob)} of simulations": _BAND})
    return canvas.finish(figure, "Density of the response on", note, zeros)


def _event_rates(posterior: Posterior, data: Any, prob: float, seed: int) -> Figure:
    rows, replicated, note = _replicates(posterior, data, seed)
    theta = thinned(posterior.flat, _REPLICATES)
    fitted = simulate(Predictor(posterior.spec, theta, seed), rows, "mean").mean(axis=0).round(12)
    # Cutting at values keeps rows with equal predictions together, whatever their order.
    cuts = np.linspace(0, 1, int(np.clip(len(rows) // 20, 2, 10)) + 1)[1:-1]
    distinct = np.unique(fitted)
    bins = np.digitize(fitted, distinct if len(distinct) <= 10 else np.quantile(fitted, cuts))
    members = [bins == k for k in np.unique(bins)]
    x = [fitted[m].mean() for m in members]
    rates = np.column_stack([replicated[:, m].mean(axis=1) for m in members])
    figure, (ax,) = canvas.blank()
    ax.vlines(x, *_ends(rates, prob), linewidth=7, label="interval", **_BAND)
    ax.plot(x, [rows.response[m].mean() for m in members], label="observed", **_DOTS)
    name = event(posterior.spec)
    ax.set(xlabel=f"predicted P({name})", ylabel=f"share with {name}")
    canvas.key(figure, {"observed": _DOTS, f"{percent(prob)} of simulations": _BAND})
    return canvas.finish(figure, "Rows are binned by their predicted probability.", note)


def _count_edges(y: np.ndarray, replicated: np.ndarray) -> np.ndarray:
    """The first count of each bar. Zero keeps a bar of its own, since excess zeros matter."""
    low = int(min(y.min(), np.quantile(replicated, 0.001)))
    high = int(max(np.quantile(y, 0.99), min(np.quantile(replicated, 0.999), 2 * y.max() + 5)))
    high = int(y.max()) if high < y.max() <= low + _BARS else high
    step = max(1, -(-(high - low) // _BARS))
    if low == 0 and step > 1:
        return np.append(0, np.arange(1, high + step, step))
    return np.arange(low, high + step, step)


def rootogram(posterior: Posterior, data: Any, prob: float, seed: int) -> Figure:
    """How often each count occurs, observed and simulated, on a square-root scale."""
    spec, prob = posterior.spec, check_fraction("prob", prob)
    if not spec.family.discrete or spec.family.qualitative:
        raise BayesRegError(
            f"A rootogram is for counts, and the family is {spec.family.name!r}. Use plot.ppc()."
        )
    rows, replicated, note = _replicates(posterior, data, seed)
    edges = _count_edges(rows.response, replicated)
    bars, observed = (np.digitize(v, edges[1:]) for v in (replicated, rows.response))
    hidden = {"title": False, "observed_markers": False}
    figure, (ax,) = canvas.through_arviz(
        "plot_ppc_rootogram",
        _tree(bars, observed),
        ci_prob=prob,
        point_estimate="mean",
        visuals=hidden | {"credible_interval": {"width": 6}, "predictive_markers": {"marker": "_"}},
    )
    # ArviZ leaves out a count that was never observed, which is often the misfit.
    frequency = np.bincount(observed, minlength=len(edges))
    ax.plot(frequency, label="observed", clip_on=False, zorder=5, **_DOTS)
    stops = edges[1:] - 1
    labels = [f"{a}" if a == b else f"{a}–{b}" for a, b in zip(edges, stops, strict=False)]
    labels.append(
        f"{edges[-1]}" + "+" * int(max(replicated.max(), rows.response.max()) > edges[-1])
    )
    if min(replicated.min(), rows.response.min()) < edges[0]:
        labels[0] = f"≤{stops[0] if len(stops) else edges[0]}"
    room = max(2, 70 // (max(map(len, labels)) + 2))
    ticks = np.arange(0, len(edges), -(-len(edges) // room))
    ax.set_xticks(ticks, [labels[k] for k in ticks])
    ax.set(xlabel=plain(spec.recipe.response.text), ylabel="rows (square-root scale)")
    ax.set(xlim=(-0.7, len(edges) - 0.3), ylim=(0, 1.1 * ax.dataLim.y1))
    ax.grid(False)
    entries = {"observed": _DOTS, "expected": {"color": "C0"}}
    canvas.key(figure, entries | {f"{percent(prob)} of simulations": _BAND})
    # Thinned ticks may skip the last label.
    pooled = f"The last bar pools {labels[-1]}." * labels[-1].endswith("+")
    return canvas.finish(figure, "How often each count occurs in", note, pooled)


def calibration(posterior: Posterior, test: Any, prob: float, seed: int) -> Figure:
    """The isotonic regression of the labels on the predicted probabilities."""
    spec, prob = posterior.spec, check_fraction("prob", prob)
    if not spec.family.events or spec.family.censored:
        raise BayesRegError(
            f"Calibration is for binary and binomial models without censoring, and the family is "
            f"{spec.family.name!r}. Use plot.loo_pit() or plot.ppc()."
        )
    everything, seed = spec.rows_of(test, response=True), check_seed(seed)
    # Each trial of a binomial row is one binary outcome.
    trials = everything.trials
    counts, thinned_by = selection.whole(everything.counts, seed)
    at, place, note = selection.positions(counts * trials, _ROWS // 2, seed)
    note = f"{thinned_by} {note}".strip()
    rng = np.random.default_rng([seed, 4])
    # ArviZ breaks ties by position, which misleads on a table that is sorted by its labels.
    order = rng.permutation(len(at))
    at, place = at[order], place[order]
    labels = place % trials[at] < everything.response[at]
    theta = thinned(posterior.flat, 2 * _REPLICATES)
    p = simulate(Predictor(spec, theta, seed), replace(everything.take(at), weights=None), "mean")
    # ArviZ predicts by the mean of the simulated labels. Evenly spaced uniforms steady that mean.
    even = np.broadcast_to((np.arange(len(p))[:, None] + 0.5) / len(p), p.shape)
    tree = _tree((rng.permuted(even, axis=0) < p).astype(np.int8), labels.astype(np.int8))
    visuals = {"lines": _OBSERVED, "title": False}
    figure, (ax,) = canvas.through_arviz(
        "plot_ppc_pava", tree, (5.5, 4.8), ci_prob=prob, visuals=visuals
    )
    name = event(spec)
    ax.set(xlabel=f"predicted P({name})", ylabel="observed share (isotonic fit)")
    canvas.key(figure, {"observed": _OBSERVED, f"{percent(prob)} band if calibrated": _BAND})
    caution = "That is optimistic: pass held-out rows." * (test is None)
    return canvas.finish(
        figure, "Calibration on", selection.source(spec, test, everything), caution, note
    )


def prior_predictive(spec: Spec, data: Any, draws: int, seed: int) -> Figure:
    """Data sets simulated from the prior, beside the observed one on the training rows."""
    from bayesreg.posterior import export

    everything = spec.rows_of(data, response=False)
    rows, note = selection.units(everything, _ROWS // 5, check_seed(seed))
    theta = export.prior_draws(spec, check_size("draws", draws, 1, CURVES), seed)
    predictor, observed = Predictor(spec, theta, seed), rows.y
    if spec.family.labelled:
        values, observed = simulate(predictor, rows, "mean"), None
        name = f"P({event(spec)})"
    else:
        values, name = simulate(predictor, rows, "response"), plain(spec.recipe.response.text)
    if observed is not None and spec.family.censored:
        values = Scheme(spec.family, rows, np.random.default_rng([seed, 10])).record(values).y
    if logged := spec.family.multiplicative and values.min() >= 0:
        # Under a vague prior these span many orders of magnitude.
        zeros = spec.family.atoms(np.zeros(1))[0] or (observed is not None and not observed.all())
        shift = 1 if zeros else np.finfo(float).tiny
        values = np.log10(np.nan_to_num(values) + shift)
        if observed is not None:
            observed = np.log10(observed + shift)
        name = f"log10(1 + {name})" if zeros else f"log10({name})"
    low, high = (0, 1) if spec.family.labelled else np.quantile(values, [0.005, 0.995])
    if observed is not None:
        reach = 6 if logged else np.inf
        low = np.clip(low, observed.min() - reach, observed.min())
        high = np.clip(high, observed.max(), observed.max() + reach)
    margin = 0.03 * (high - low) or 1.0
    figure, (ax,) = canvas.through_arviz(
        "plot_ppc_dist",
        _tree(np.clip(values, low - 2 * margin, high + 2 * margin), observed),
        kind="ecdf",
        num_samples=len(values),
        visuals={
            "title": False,
            "remove_axis": False,
            "predictive_dist": {"width": 0.8, "alpha": 0.4},
            "observed_dist": False if observed is None else {},
        },
    )
    ax.set(xlabel=name, ylabel="share of rows at or below", xlim=(low - margin, high + margin))
    if spec.family.categorical:
        level_probabilities.name_levels(ax, spec.family.levels)
    entries = {f"{len(values):,} draws from the prior": {"color": "C0", "linewidth": 0.8}}
    canvas.key(figure, entries | ({} if observed is None else {"observed": _OBSERVED}))
    notes = selection.subsampled(spec, data, everything), note
    return canvas.finish(figure, "Each line is the distribution over the rows in one draw.", *notes)
