"""Quantile residuals against the fitted mean or a column."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas.factors import labels_of
from bayesreg.data.table import select
from bayesreg.diagnostics import residuals as quantiles
from bayesreg.diagnostics.misfit import sample
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.plots import canvas, predictive, selection
from bayesreg.plots.canvas import Style, plain
from bayesreg.posterior.penalised_fit import thinned
from bayesreg.posterior.prediction.predictor import Predictor
from bayesreg.posterior.prediction.tables import simulate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ROWS, _DRAWS, _LEVELS, _FEW_VALUES, _IN_BIN, _BINS = 3_000, 200, 40, 10, 25, 15
_DOTS: Style = {"color": "0.35", "marker": ".", "linestyle": ""}
_MEAN: Style = {"color": "C3", "marker": "o", "markersize": 4}
_SPREAD: Style = {"color": "C0", "linewidth": 1.2, "marker": "_", "markersize": 10}


def _summaries(ax: Axes, x: np.ndarray, z: np.ndarray, apart: bool) -> None:
    """The mean and sd of the residuals at each value, or in bins of about equal counts."""
    cuts = np.linspace(0, 1, int(np.clip(len(x) // _IN_BIN, 3, _BINS)) + 1)[1:-1]
    bins = x if apart or len(np.unique(x)) <= _FEW_VALUES else np.digitize(x, np.quantile(x, cuts))
    groups = pd.DataFrame({"x": x, "z": z}).groupby(bins)
    enough = groups.size() >= 3
    at, (mean, sd) = groups.x.median()[enough], (groups.z.agg(f)[enough] for f in ("mean", "std"))
    joined: Style = {"linestyle": "" if apart else "-"}
    for sign in (-1, 1):
        ax.plot(at, mean + sign * sd, label="sd", **_SPREAD | joined)
    ax.plot(at, mean, label="mean", **_MEAN | joined)


def _numbers(ax: Axes, values: pd.Series) -> tuple[np.ndarray, bool]:
    """A column as positions on the axis, and whether those are levels."""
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


def residuals(posterior: Posterior, x: Any, data: Any, seed: int) -> Figure:
    """The residuals as dots, with their running mean and sd."""
    spec, seed, training = posterior.spec, check_seed(seed), data is None
    shown = spec.open(data).sample(x, option="x")
    frame, rows = shown.frame, shown.rows
    at, _, sampled = selection.positions(rows.counts, _ROWS, seed)
    figure, (ax,) = canvas.blank()
    apart = ""
    if x is None:
        # A group's effect has seen the row, so with it a right model would show a slope.
        predictor = Predictor(spec, thinned(posterior.flat, _DRAWS), seed)
        fixed = rows.take(at).without_groups()
        place, levels = simulate(predictor, fixed, "mean").mean(axis=0), False
        place = place @ np.arange(1, place.shape[1] + 1) if spec.family.categorical else place
        place = np.array([float(f"{value:.12g}") for value in place])
        share = spec.family.events
        event = predictive.event(spec)
        name = (
            f"fitted P({event})"
            if spec.family.labelled
            else f"fitted {'probability' if share else 'mean'}"
        )
        name = "fitted mean position among the levels" if spec.family.categorical else name
        apart = "The fitted values leave out the group effects." * bool(rows.groups)
        if spec.family.multiplicative and 0 < 20 * place.min() < place.max():
            ax.set_xscale("log")
    else:
        values = sample.column(shown.table, x, "x")
        place, levels = _numbers(ax, values.iloc[at])
        name = plain(x if isinstance(x, str) else getattr(x, "name", None) or "x")
    z = quantiles.of_rows(posterior, frame, rows, at, training, seed)
    jitter = np.random.default_rng([seed, 9]).uniform(-0.25, 0.25, len(z)) * levels
    for level in (-1, 0, 1):
        ax.axhline(level, color="black", linewidth=0.7, linestyle=":" if level else "-")
    alpha = float(np.clip(12 / np.sqrt(len(z)), 0.2, 0.8))
    ax.plot(place + jitter, z, label="residuals", alpha=alpha, markeredgewidth=0, **_DOTS)
    _summaries(ax, place, z, levels)
    if np.abs(z).max() > 12:  # One outlier must not flatten all the rest.
        ax.set_yscale("symlog", linthresh=4, linscale=3)
        ax.set_yticks(
            ticks := [
                t
                for t in (-1000, -100, -10, -4, -2, 0, 2, 4, 10, 100, 1000)
                if min(z.min(), -4) <= t <= max(z.max(), 4)
            ],
            map(str, ticks),
        )
    ax.set(xlabel=name, ylabel="quantile residual")
    canvas.key(figure, {"residuals": _DOTS, "their mean": _MEAN, "mean ± sd": _SPREAD})
    return canvas.finish(
        figure,
        "Under a right model the mean stays near 0, and mean ± sd near the dotted lines.",
        selection.source(spec, data, rows),
        "Each is left out of its own prediction." * training,
        "Ties are broken at random." * spec.family.discrete,
        "A censored row's is drawn within its range." * spec.family.censored,
        apart,
        sampled,
    )
