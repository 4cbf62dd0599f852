"""Quantile residuals against the fitted mean or a column."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.data.table import labels_of, select
from bayesreg.diagnostics import residuals as quantiles
from bayesreg.diagnostics.misfit import sample
from bayesreg.plots import canvas, selection
from bayesreg.plots.base import FitPlots
from bayesreg.plots.canvas import Style, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ROWS, _DRAWS, _LEVELS, _IN_BIN, _BINS = 3_000, 200, 40, 25, 15
_WIDE_TICKS = (-1000, -100, -10, -4, -2, 0, 2, 4, 10, 100, 1000)
_DOTS: Style = {"color": "0.35", "marker": ".", "linestyle": ""}
_MEAN: Style = {"color": "C3", "marker": "o", "markersize": 4}
_SD: Style = {"color": "C0", "linewidth": 1.2, "marker": "_", "markersize": 10}


def _draw_mean_and_sd(ax: Axes, x: np.ndarray, z: np.ndarray, apart: bool) -> None:
    """Draw the mean and sd of the residuals ``z``, in bins of ``x`` or at each level, ``apart``."""
    bins = x if apart else selection.quantile_bins(x, _IN_BIN, 3, _BINS)
    groups = pd.DataFrame({"x": x, "z": z}).groupby(bins)
    enough = groups.size() >= 3
    at = groups.x.median()[enough]
    (mean, sd) = (groups.z.agg(f)[enough] for f in ("mean", "std"))
    joined: Style = {"linestyle": "" if apart else "-"}
    for sign in (-1, 1):
        ax.plot(at, mean + sign * sd, label="sd", **_SD | joined)
    ax.plot(at, mean, label="mean", **_MEAN | joined)


def _place_on_axis(ax: Axes, values: pd.Series) -> tuple[np.ndarray, bool]:
    """Prepare the x axis for a column; return each value's position, and whether it has levels."""
    if values.dtype.kind == "M":
        from matplotlib import dates

        ax.xaxis_date()
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
        return dates.date2num(values.dt.tz_localize(None).to_numpy()), False
    column = select(values.to_frame("x"), ["x"])["x"]
    if column.dtype == float and values.dtype != bool:
        if not np.isfinite(column).all():
            raise BayesRegError("The column in x= holds inf; expected finite numbers.")
        return column.to_numpy(), False
    codes, labels = labels_of(values if values.dtype == bool else column)
    shown = np.arange(0, len(labels), -(-len(labels) // _LEVELS))
    names = [plain(labels[k], 20) for k in shown]
    ax.set_xticks(shown, names, rotation=90 * (max(map(len, names)) * len(names) > 80))
    ax.set_xlim(-0.6, len(labels) - 0.4)
    return codes.astype(float), True


class ResidualPlots(FitPlots):
    """The plot of a fit's residuals."""

    def residuals(self, x: Any = None, *, data: Any = None, seed: int = 0) -> Figure:
        """Plot the quantile residuals of ``fit.residuals``, with their running mean and sd.

        Parameters
        ----------
        x : str or array, optional
            A column of numbers, labels or dates, which need not be in the model. By default the
            fitted mean, without group effects.
        data : table or (X, y), optional
            Held-out rows; by default the training rows. At most 3,000 are sampled.
        seed : int
            Seeds the sampling of rows, and the randomised residuals of a discrete response.

        Returns
        -------
        matplotlib.figure.Figure
        """
        spec = self._spec
        training = data is None
        shown = spec.open(data).sample(x, option="x")
        rows = shown.rows
        at, _, sampled = selection.sample_observations(rows.counts, _ROWS, seed)
        figure, (ax,) = canvas.blank()
        apart = ""
        if x is None:
            # A group's effect has seen the row, so with it a right model would show a slope.
            means = self._fitted(rows.take(at).without_groups(), _DRAWS, seed)
            place = spec.response.fitted_positions(means)
            place = np.array([float(f"{value:.12g}") for value in place])
            levels = False
            name = canvas.response_label(spec, spec.response.fitted_label)
            apart = "The fitted values leave out the group effects." if rows.groups else ""
            ax.set_xscale(spec.response.fitted_scale(place))
        else:
            values = sample.column(shown.table, x, "x")
            place, levels = _place_on_axis(ax, values.iloc[at])
            name = plain(x if isinstance(x, str) else getattr(x, "name", None) or "x")
        z = quantiles.of_rows(self._posterior, shown.frame, rows, at, training, seed)
        jitter = np.random.default_rng([seed, 9]).uniform(-0.25, 0.25, len(z)) * levels
        for level in (-1, 0, 1):
            ax.axhline(level, color="black", linewidth=0.7, linestyle=":" if level else "-")
        alpha = float(np.clip(12 / np.sqrt(len(z)), 0.2, 0.8))
        ax.plot(place + jitter, z, label="residuals", alpha=alpha, markeredgewidth=0, **_DOTS)
        _draw_mean_and_sd(ax, place, z, levels)
        if np.abs(z).max() > 12:  # One outlier must not flatten all the rest.
            ax.set_yscale("symlog", linthresh=4, linscale=3)
            ticks = [tick for tick in _WIDE_TICKS if min(z.min(), -4) <= tick <= max(z.max(), 4)]
            ax.set_yticks(ticks, map(str, ticks))
        ax.set(xlabel=name, ylabel="quantile residual")
        canvas.legend(figure, {"residuals": _DOTS, "their mean": _MEAN, "mean ± sd": _SD})
        return canvas.finish(
            figure,
            "Under a right model the mean stays near 0, and mean ± sd near the dotted lines.",
            selection.describe_rows(spec, data, rows),
            "Each is left out of its own prediction." if training else "",
            spec.response.residual_caption,
            spec.response.recording.residual_caption,
            apart,
            sampled,
        )
