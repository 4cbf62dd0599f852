"""Plots of simulated responses against the observed ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.base.limits import CURVES, check_size
from bayesreg.data.rows import Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.plots import canvas, level_probabilities, selection, survival
from bayesreg.plots.canvas import Style, central_band, percent, response_label
from bayesreg.posterior.censoring.simulate_censoring import CensoringScheme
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


def _as_datatree(replicated: np.ndarray, observed: np.ndarray | None = None) -> xr.DataTree:
    """Simulated (draws, rows) and observed (rows,) responses, in the groups that ArviZ reads."""
    import xarray as xr

    coords = {"chain": [0], "draw": np.arange(len(replicated))}
    simulated = xr.Dataset({"y": (("chain", "draw", "obs"), replicated[None])}, coords)
    groups = {"posterior": simulated, "posterior_predictive": simulated}
    if observed is not None:
        groups["observed_data"] = xr.Dataset({"y": ("obs", observed)})
    return xr.DataTree.from_dict(groups)


def _as_recorded(
    spec: Spec, rows: Rows, simulated: np.ndarray, seed: int
) -> tuple[np.ndarray, str]:
    """Record simulated responses (draws, rows) as the observed ones were; say if that matters."""
    scheme = CensoringScheme(spec.family, rows, np.random.default_rng([seed, 10]))
    note = " The simulations are censored alike." if scheme.active else ""
    return scheme.record(simulated).y, note


def _replicates(posterior: Posterior, data: Any, seed: int) -> tuple[Rows, np.ndarray, str]:
    """Sample rows, and simulate their responses (draws, rows); return both, and their caption."""
    spec = posterior.spec
    everything = spec.rows_of(data, response=True)
    rows, note = selection.sample_rows(everything, _ROWS, seed)
    simulated = selection.simulate_draws(posterior, rows, "response", _REPLICATES, seed)
    recorded, alike = _as_recorded(spec, rows, simulated, seed)
    return rows, recorded, f"{selection.describe_rows(spec, data, everything)} {note}{alike}"


def ppc(posterior: Posterior, data: Any, prob: float, seed: int) -> Figure:
    """Plot the posterior predictive check that the model's kind of response asks for."""
    plots: dict[str, Callable[..., Figure]] = {
        "densities": _densities,
        "event_rates": _event_rates,
        "rootogram": rootogram,
        "shares": partial(level_probabilities.shares, by=None),
        "survival": partial(survival.survival, by=None),
    }
    plot = plots[posterior.spec.response.ppc_plot()]
    return plot(posterior, data=data, prob=check_fraction("prob", prob), seed=seed)


def _densities(posterior: Posterior, data: Any, prob: float, seed: int) -> Figure:
    """Plot the density of the observed response, over the densities of simulated data sets."""
    rows, replicated, note = _replicates(posterior, data, seed)
    y, replicated, label, bounded, left_out = posterior.spec.response.density_view(
        rows.response, replicated, prob
    )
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
    kde = {"bound_correction": bounded, "extend": not bounded, "extend_fct": 1.0}
    *observed, bandwidth = canvas.density(y, **kde)
    pairs = zip(*(thinned(v, _REPLICATES // 2) for v in (replicated, shown)), strict=True)
    varied = [v[own] for v, own in pairs if own.sum() > 2 and np.ptp(v[own])]
    # One bandwidth, so that the curves differ only as the data do.
    densities = [canvas.density(v, bw=float(bandwidth), **kde)[:2] for v in varied]
    (figure, (ax,)), grid = canvas.blank(), np.linspace(*view, 200)
    for curve in densities[:: -(-len(densities) // _CURVES) or 1]:
        ax.plot(*curve, color="C0", linewidth=0.6, alpha=0.3)
    ax.plot(*observed, **_OBSERVED)
    canvas.hide_y_axis(ax)
    heights = [np.interp(grid, x, h, left=h[0] * bounded, right=0) for x, h in densities]
    if heights:
        ax.fill_between(grid, *central_band(heights, prob), lw=0, label="interval", **_BAND)
    ax.set(xlabel=response_label(posterior.spec, label), xlim=view, ylim=(0, None))
    entries: dict[str, Style] = {"observed": _OBSERVED, "simulated": {"color": "C0", "lw": 0.6}}
    canvas.simulation_legend(figure, entries, prob, _BAND)
    return canvas.finish(figure, "Density of the response on", note, left_out)


def _event_rates(posterior: Posterior, data: Any, prob: float, seed: int) -> Figure:
    """Plot the observed and simulated shares of events, in bins of predicted probability."""
    rows, replicated, note = _replicates(posterior, data, seed)
    fitted = selection.simulate_draws(posterior, rows, "mean", _REPLICATES, seed)
    fitted = fitted.mean(axis=0).round(12)
    bins = selection.quantile_bins(fitted, 20)
    members = [bins == k for k in np.unique(bins)]
    x = [fitted[m].mean() for m in members]
    rates = np.column_stack([replicated[:, m].mean(axis=1) for m in members])
    figure, (ax,) = canvas.blank()
    ax.vlines(x, *central_band(rates, prob), linewidth=7, label="interval", **_BAND)
    ax.plot(x, [rows.response[m].mean() for m in members], label="observed", **_DOTS)
    name = response_label(posterior.spec, "{outcome}")
    ax.set(xlabel=f"predicted P({name})", ylabel=f"share with {name}")
    canvas.simulation_legend(figure, {"observed": _DOTS}, prob, _BAND)
    return canvas.finish(figure, "Rows are binned by their predicted probability.", note)


def _count_edges(y: np.ndarray, replicated: np.ndarray) -> np.ndarray:
    """The first count in each bar of a rootogram. Zero keeps its own bar, to show any excess."""
    low = int(min(y.min(), np.quantile(replicated, 0.001)))
    high = int(max(np.quantile(y, 0.99), min(np.quantile(replicated, 0.999), 2 * y.max() + 5)))
    high = int(y.max()) if high < y.max() <= low + _BARS else high
    step = max(1, -(-(high - low) // _BARS))
    if low == 0 and step > 1:
        return np.append(0, np.arange(1, high + step, step))
    return np.arange(low, high + step, step)


def rootogram(posterior: Posterior, data: Any, prob: float, seed: int) -> Figure:
    """Plot how often each count occurs, observed and simulated, on a square-root scale."""
    spec, prob = posterior.spec, check_fraction("prob", prob)
    spec.response.require_plot("rootogram")
    rows, replicated, note = _replicates(posterior, data, seed)
    edges = _count_edges(rows.response, replicated)
    bars, observed = (np.digitize(v, edges[1:]) for v in (replicated, rows.response))
    hidden = {"title": False, "observed_markers": False}
    figure, (ax,) = canvas.through_arviz(
        "plot_ppc_rootogram",
        _as_datatree(bars, observed),
        ci_prob=prob,
        point_estimate="mean",
        visuals=hidden | {"credible_interval": {"width": 6}, "predictive_markers": {"marker": "_"}},
    )
    # ArviZ leaves out a count that was never observed, which is often the misfit.
    frequency = np.bincount(observed, minlength=len(edges))
    ax.plot(frequency, label="observed", clip_on=False, zorder=5, **_DOTS)
    stops = edges[1:] - 1
    labels = [f"{a}" if a == b else f"{a}–{b}" for a, b in zip(edges, stops, strict=False)]
    beyond = max(replicated.max(), rows.response.max()) > edges[-1]
    labels.append(f"{edges[-1]}+" if beyond else f"{edges[-1]}")
    if min(replicated.min(), rows.response.min()) < edges[0]:
        labels[0] = f"≤{stops[0] if len(stops) else edges[0]}"
    room = max(2, 70 // (max(map(len, labels)) + 2))
    ticks = np.arange(0, len(edges), -(-len(edges) // room))
    ax.set_xticks(ticks, [labels[k] for k in ticks])
    ax.set(xlabel=response_label(spec), ylabel="rows (square-root scale)")
    ax.set(xlim=(-0.7, len(edges) - 0.3), ylim=(0, 1.1 * ax.dataLim.y1))
    ax.grid(False)
    entries = {"observed": _DOTS, "expected": {"color": "C0"}}
    canvas.simulation_legend(figure, entries, prob, _BAND)
    # Thinned ticks may skip the last label.
    pooled = f"The last bar pools {edges[-1]}+." if beyond else ""
    return canvas.finish(figure, "How often each count occurs in", note, pooled)


def calibration(posterior: Posterior, test: Any, prob: float, seed: int) -> Figure:
    """Plot the isotonic regression of the observed events on their predicted probabilities."""
    spec, prob = posterior.spec, check_fraction("prob", prob)
    spec.response.require_plot("calibration")
    everything = spec.rows_of(test, response=True)
    # Each trial of a binomial row is one binary outcome.
    trials = everything.trials
    counts, thinned_by = selection.whole_counts(everything.counts, seed)
    at, place, note = selection.sample_observations(counts * trials, _ROWS // 2, seed)
    note = f"{thinned_by} {note}".strip()
    rng = np.random.default_rng([seed, 4])
    # ArviZ breaks ties by position, which misleads on a table that is sorted by its labels.
    order = rng.permutation(len(at))
    at, place = at[order], place[order]
    labels = place % trials[at] < everything.response[at]
    rows = replace(everything.take(at), weights=None)
    p = selection.simulate_draws(posterior, rows, "mean", 2 * _REPLICATES, seed)
    # ArviZ predicts by the mean of the simulated labels. Evenly spaced uniforms steady that mean.
    even = np.broadcast_to((np.arange(len(p))[:, None] + 0.5) / len(p), p.shape)
    tree = _as_datatree((rng.permuted(even, axis=0) < p).astype(np.int8), labels.astype(np.int8))
    visuals = {"lines": _OBSERVED, "title": False}
    figure, (ax,) = canvas.through_arviz(
        "plot_ppc_pava", tree, (5.5, 4.8), ci_prob=prob, visuals=visuals
    )
    name = response_label(spec, "{outcome}")
    ax.set(xlabel=f"predicted P({name})", ylabel="observed share (isotonic fit)")
    canvas.legend(figure, {"observed": _OBSERVED, f"{percent(prob)} band if calibrated": _BAND})
    caution = "That is optimistic: pass held-out rows." if test is None else ""
    return canvas.finish(
        figure, "Calibration on", selection.describe_rows(spec, test, everything), caution, note
    )


def prior_predictive(spec: Spec, data: Any, draws: int, seed: int) -> Figure:
    """Plot the ECDFs of data sets simulated from the prior, and that of any observed response."""
    from bayesreg.posterior import export

    everything = spec.rows_of(data, response=False)
    rows, note = selection.sample_rows(everything, _ROWS // 5, seed)
    theta = export.prior_draws(spec, check_size("draws", draws, 1, CURVES), seed)

    def draw(kind: str) -> np.ndarray:
        """Each row's "mean" or "response" under each draw, recorded as any observed one was."""
        values = simulate(Predictor(spec, theta, seed), rows, kind)
        return values if rows.y is None else _as_recorded(spec, rows, values, seed)[0]

    values, observed, label, (low, high), ticks = spec.response.prior_view(draw, rows.y)
    margin = 0.03 * (high - low) or 1.0
    figure, (ax,) = canvas.through_arviz(
        "plot_ppc_dist",
        _as_datatree(np.clip(values, low - 2 * margin, high + 2 * margin), observed),
        kind="ecdf",
        num_samples=len(values),
        visuals={
            "title": False,
            "remove_axis": False,
            "predictive_dist": {"width": 0.8, "alpha": 0.4},
            "observed_dist": False if observed is None else {},
        },
    )
    name = response_label(spec, label)
    ax.set(xlabel=name, ylabel="share of rows at or below", xlim=(low - margin, high + margin))
    if ticks:
        canvas.name_levels(ax, ticks)
    entries = {f"{len(values):,} draws from the prior": {"color": "C0", "linewidth": 0.8}}
    canvas.legend(figure, entries | ({} if observed is None else {"observed": _OBSERVED}))
    notes = selection.dask_note(spec, data, everything), note
    return canvas.finish(figure, "Each line is the distribution over the rows in one draw.", *notes)
