"""Plots of simulated responses against the observed ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.data.rows import Rows
from bayesreg.numerics import kde
from bayesreg.numerics.thinning import thinned
from bayesreg.plots import canvas, selection
from bayesreg.plots.base import OBSERVED
from bayesreg.plots.canvas import Style, central_band, percent, plain, response_label
from bayesreg.plots.survival import SurvivalPlots

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS, _REPLICATES, _CURVES, _BARS, _ACROSS = 10_000, 400, 30, 40, 3

_BAND_POINTS = 250
_FEW_PREDICTIONS = 10
_DOTS: Style = {"color": "black", "marker": ".", "linestyle": ""}
_BAND: Style = {"color": "C0", "alpha": 0.25}
_SHARE_DOTS: Style = {"color": "black", "marker": "o", "markersize": 4, "linestyle": ""}
_SHARE_BAND: Style = {"color": "C0", "alpha": 0.3}


def _count_edges(y: np.ndarray, replicated: np.ndarray) -> np.ndarray:
    """The first count in each bar of a rootogram. Zero keeps its own bar, to show any excess."""
    low = int(min(y.min(), np.quantile(replicated, 0.001)))
    high = int(max(np.quantile(y, 0.99), min(np.quantile(replicated, 0.999), 2 * y.max() + 5)))
    high = int(y.max()) if high < y.max() <= low + _BARS else high
    step = max(1, -(-(high - low) // _BARS))
    if low == 0 and step > 1:
        return np.append(0, np.arange(1, high + step, step))
    return np.arange(low, high + step, step)


def _signed_root(values: np.ndarray) -> np.ndarray:
    """The square root, extended below zero, where an axis may reach before its limits are set."""
    return np.sign(values) * np.sqrt(np.abs(values))


class PredictivePlots(SurvivalPlots):
    """The posterior predictive checks."""

    def ppc(self, data: Any = None, *, prob: float = 0.9, seed: int = 0) -> Figure:
        """Plot the response against data simulated from the fit, as suits the family.

        A continuous response gets densities, or if censored `survival` curves. Counts get a
        `rootogram`, categories their `shares`, and binary labels their share in bins of predicted
        probability.

        Parameters
        ----------
        data : table or (X, y), optional
            Held-out rows; by default the training rows. At most 10,000 are sampled.
        prob : float
            The share of the simulations that the band holds at each point.
        seed : int
            Seeds the simulations, and any sampling of rows.

        Returns
        -------
        matplotlib.figure.Figure
        """
        plots: dict[str, Callable[..., Figure]] = {
            "densities": self._densities,
            "event_rates": self._event_rates,
            "rootogram": self.rootogram,
            "shares": self.shares,
            "survival": self.survival,
        }
        return plots[self._spec.response.ppc_plot()](data=data, prob=prob, seed=seed)

    def rootogram(self, data: Any = None, *, prob: float = 0.9, seed: int = 0) -> Figure:
        """Plot how often each count occurs, observed and simulated, on a square-root scale.

        Parameters
        ----------
        data : table or (X, y), optional
            Held-out rows; by default the training rows. At most 10,000 are sampled.
        prob : float
            The share of the simulations that the band holds at each point.
        seed : int
            Seeds the simulations, and any sampling of rows.

        Returns
        -------
        matplotlib.figure.Figure
        """
        self._spec.response.require_plot("rootogram")
        rows, replicated, note = self._recorded(data, prob, seed)
        edges = _count_edges(rows.response, replicated)
        bars, observed = (np.digitize(v, edges[1:]) for v in (replicated, rows.response))
        simulated = np.array([np.bincount(each, minlength=len(edges)) for each in bars])
        frequency = np.bincount(observed, minlength=len(edges))
        expected = simulated.mean(axis=0)
        low, high = central_band(simulated, prob)
        x = np.arange(len(edges))
        figure, (ax,) = canvas.blank()
        ax.set_yscale("function", functions=(_signed_root, lambda root: root * np.abs(root)))
        ax.vlines(x, low, high, linewidth=6, label="interval", **_BAND)
        ax.plot(x, expected, "_", color="C0", markersize=8, label="expected")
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
        ax.set(xlabel=response_label(self._spec), ylabel="rows (square-root scale)")
        ax.set(xlim=(-0.7, len(edges) - 0.3), ylim=(0, 1.1 * np.max([high, expected, frequency])))
        ax.locator_params(axis="y", integer=True)
        entries = {"observed": _DOTS, "expected": {"color": "C0"}}
        canvas.simulation_legend(figure, entries, prob, _BAND)
        # Thinned ticks may skip the last label.
        pooled = f"The last bar pools {edges[-1]}+." if beyond else ""
        return canvas.finish(figure, "How often each count occurs in", note, pooled)

    def shares(
        self, by: Any = None, *, data: Any = None, prob: float = 0.9, seed: int = 0
    ) -> Figure:
        """Plot each level's share of an ordinal or categorical response, observed and simulated.

        Parameters
        ----------
        by : str or array, optional
            A column, which need not be in the model, with a panel for each of up to 10 levels. A
            number with more than 6 values is cut into thirds.
        data : table or (X, y), optional
            Held-out rows; by default the training rows. At most 10,000 are sampled.
        prob : float
            The share of the simulations that the band holds at each point.
        seed : int
            Seeds the simulations, and any sampling of rows.

        Returns
        -------
        matplotlib.figure.Figure
        """
        self._spec.response.require_plot("shares")
        sample = self._replicate(data, by, prob, seed, _ROWS, _REPLICATES)
        every = np.vstack([sample.rows.response, sample.simulated])
        levels = self._spec.family.levels
        present = np.unique(sample.groups)
        x = np.arange(len(levels))
        across = min(len(present), _ACROSS)
        down = -(-len(present) // across)
        size = canvas.WIDTH, 4.2 if down == 1 else 0.6 + 2.4 * down
        figure, axes = canvas.blank(size, len(present), across)
        for ax, k in zip(axes, present, strict=True):
            own = every[:, sample.groups == k]
            observed, *others = np.column_stack([(own == level).mean(axis=1) for level in x])
            low, high = central_band(others, prob)
            ax.bar(x, high - low, 0.6, low, label="interval", **_SHARE_BAND)
            ax.hlines(np.mean(others, axis=0), x - 0.3, x + 0.3, color="C0", label="expected")
            ax.plot(x, observed, label="observed", clip_on=False, **_SHARE_DOTS)
            canvas.name_levels(ax, levels, 70 / across)
            ax.set_xlabel(plain(self._spec.recipe.response.text, 40))
            if by is not None:
                ax.set_title(
                    f"{plain(by, 20) if isinstance(by, str) else 'group'} = {sample.names[k]}"
                )
        for k, ax in enumerate(axes[1:], 1):
            ax.sharey(axes[0])
            ax.tick_params(labelleft=not k % across)
        axes[0].set_ylim(0, 1.05 * max(ax.dataLim.y1 for ax in axes))
        for ax in axes[::across]:
            ax.set_ylabel("share of rows")
        entries = {"observed": _SHARE_DOTS, "expected": {"color": "C0"}}
        canvas.simulation_legend(figure, entries, prob, _SHARE_BAND)
        weak = "Any fit nearly matches the overall shares; plot.shares(by=) is the sharper check."
        notes = sample.description, sample.note, weak if by is None and data is None else ""
        return canvas.finish(figure, "Each level's share of", *notes)

    def calibration(self, data: Any = None, *, prob: float = 0.9, seed: int = 0) -> Figure:
        """Plot the observed share of events against their predicted probability.

        The curve is an isotonic regression, so it needs no bins.

        Parameters
        ----------
        data : table or (X, y), optional
            Held-out rows; by default the training rows, which is optimistic. At most 5,000
            outcomes are sampled.
        prob : float
            The mass of the pointwise band in which a calibrated model's curve would lie.
        seed : int
            Seeds the simulations, and any sampling of rows.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from scipy.optimize import isotonic_regression

        spec = self._spec
        prob = check_fraction("prob", prob)
        spec.response.require_plot("calibration")
        everything = spec.rows_of(data, response=True)
        # Each trial of a binomial row is one binary outcome.
        trials = everything.trials
        counts, thinned_by = selection.whole_counts(everything.counts, seed)
        at, place, note = selection.sample_observations(counts * trials, _ROWS // 2, seed)
        note = f"{thinned_by} {note}".strip()
        rng = np.random.default_rng([seed, 4])
        labels = place % trials[at] < everything.response[at]
        rows = replace(everything.take(at), weights=None)
        p = self._simulate(rows, "mean", 2 * _REPLICATES, seed)
        x, tie, sizes = np.unique(p.mean(axis=0).round(12), return_inverse=True, return_counts=True)

        def curve(events: np.ndarray) -> np.ndarray:
            """The isotonic fit to some labels at each of ``x``. Equal predictions are pooled."""
            return isotonic_regression(np.bincount(tie, events) / sizes, weights=sizes).x

        # The band needs no more points than the figure has pixels.
        even = np.searchsorted(x, np.linspace(x[0], x[-1], _BAND_POINTS)).clip(max=len(x) - 1)
        shown = np.union1d(even, thinned(np.arange(len(x)), _BAND_POINTS))
        band = central_band([curve(rng.random(len(own)) < own)[shown] for own in p], prob)
        figure, (ax,) = canvas.blank((5.5, 4.8))
        ax.fill_between(x[shown], *band, lw=0, label="interval", **_BAND)
        if few := len(x) <= _FEW_PREDICTIONS:  # A lone one would otherwise show nothing.
            ax.vlines(x, *band, linewidth=5, **_BAND)
        ax.plot(x[[0, -1]], x[[0, -1]], "--", color="0.3", label="calibrated")
        observed = np.repeat([x, curve(labels)], sizes, axis=1)
        ax.plot(*observed, marker="." if few else "", label="observed", **OBSERVED)
        name = response_label(spec, "{outcome}")
        ax.set(xlabel=f"predicted P({name})", ylabel="observed share (isotonic fit)")
        canvas.legend(figure, {"observed": OBSERVED, f"{percent(prob)} band if calibrated": _BAND})
        caution = "That is optimistic: pass held-out rows." if data is None else ""
        return canvas.finish(
            figure, "Calibration on", selection.describe_rows(spec, data, everything), caution, note
        )

    def _recorded(self, data: Any, prob: float, seed: int) -> tuple[Rows, np.ndarray, str]:
        """Sample rows and simulate their responses from the fit, censored as the data were.

        Returns the rows, the simulations as (draws, rows), and text for the caption.
        """
        sample = self._replicate(data, None, prob, seed, _ROWS, _REPLICATES)
        recorded, alike = selection.as_recorded(self._spec, sample.rows, sample.simulated, seed)
        return sample.rows, recorded, f"{sample.description} {sample.note}{alike}"

    def _densities(self, data: Any, prob: float, seed: int) -> Figure:
        """Plot the density of the observed response, over the densities of simulated data sets."""
        rows, replicated, note = self._recorded(data, prob, seed)
        y, replicated, label, bounded, left_out = self._spec.response.density_view(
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
        bandwidth = kde.bandwidth(y)
        observed = kde.density(y, bandwidth, bounded)
        pairs = zip(*(thinned(v, _REPLICATES // 2) for v in (replicated, shown)), strict=True)
        varied = [v[own] for v, own in pairs if own.sum() > 2 and np.ptp(v[own])]
        # One bandwidth, so that the curves differ only as the data do.
        densities = [kde.density(v, bandwidth, bounded) for v in varied]
        (figure, (ax,)) = canvas.blank()
        grid = np.linspace(*view, 200)
        for curve in densities[:: -(-len(densities) // _CURVES) or 1]:
            ax.plot(*curve, color="C0", linewidth=0.6, alpha=0.3)
        ax.plot(*observed, **OBSERVED)
        canvas.hide_y_axis(ax)
        heights = [np.interp(grid, x, h, left=h[0] * bounded, right=0) for x, h in densities]
        if heights:
            ax.fill_between(grid, *central_band(heights, prob), lw=0, label="interval", **_BAND)
        ax.set(xlabel=response_label(self._spec, label), xlim=view, ylim=(0, None))
        entries: dict[str, Style] = {"observed": OBSERVED, "simulated": {"color": "C0", "lw": 0.6}}
        canvas.simulation_legend(figure, entries, prob, _BAND)
        return canvas.finish(figure, "Density of the response on", note, left_out)

    def _event_rates(self, data: Any, prob: float, seed: int) -> Figure:
        """Plot the observed and simulated shares of events, in bins of predicted probability."""
        rows, replicated, note = self._recorded(data, prob, seed)
        fitted = self._fitted(rows, _REPLICATES, seed).round(12)
        bins = selection.quantile_bins(fitted, 20)
        members = bins[:, None] == np.unique(bins)
        average = members / members.sum(axis=0)
        x, observed, rates = (values @ average for values in (fitted, rows.response, replicated))
        figure, (ax,) = canvas.blank()
        ax.vlines(x, *central_band(rates, prob), linewidth=7, label="interval", **_BAND)
        ax.plot(x, observed, label="observed", **_DOTS)
        name = response_label(self._spec, "{outcome}")
        ax.set(xlabel=f"predicted P({name})", ylabel=f"share with {name}")
        canvas.simulation_legend(figure, {"observed": _DOTS}, prob, _BAND)
        return canvas.finish(figure, "Rows are binned by their predicted probability.", note)
