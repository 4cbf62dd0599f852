"""Plots of the tables from `compare` and `asymptotics`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.inference import importance
from bayesreg.plots import canvas, intervals
from bayesreg.plots.canvas import plain
from bayesreg.plots.intervals import Series

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SCORES = {"loo": "leave-one-out", "kfold": "cross-validated", "test": "test"}


def _abbreviated(count: int) -> str:
    """Abbreviate a number of rows for a tick, as in 1.5k or 2M."""
    unit, suffix = (10**6, "M") if count >= 10**6 else (1000, "k")
    return (
        str(count) if count < 1000 else f"{round(count / unit, int(count < 10 * unit)):g}{suffix}"
    )


def comparison(table: pd.DataFrame) -> Figure:
    """Plot each model's difference from the best, beside its stacking weight or probability."""
    by = table.attrs["by"]
    verdict = table.attrs["verdict"]
    at = np.arange(len(table))
    if by == "evidence":
        values = table["log_bayes_factor"]
        label = "log Bayes factor against the best"
        errors = np.hypot(table["mcse"], table["mcse"][values.idxmax()]) * (values < 0)
        share = "probability"
        name = "posterior probability"
        bars = "Monte Carlo errors"
    else:
        values = table["elpd_diff"]
        errors = table["dse"]
        label = f"{_SCORES[by]} log score less the best"
        share = "weight"
        name = "stacking weight"
        bars = "paired standard errors"
    panels = 2 if share in table else 1
    figure, axes = canvas.blank((canvas.WIDTH, 1.4 + 0.35 * len(table)), panels, panels)
    ax = axes[0]
    centres = values.to_numpy()[:, None]
    # A model that has no error still has its estimate.
    reach = np.column_stack([0 * at, -errors, errors])
    hollow = {"linewidth": 3, "markersize": 6, "markerfacecolor": "white"}
    series = [
        Series(centres + 2 * reach, at, {"linewidth": 1, "marker": ""}),
        Series(centres + reach, at, hollow, dot_label="difference"),
    ]
    intervals.draw(ax, [plain(model, 32) for model in table.index], at, series)
    ax.set_xlabel(label)
    if share in table:
        side = axes[1]
        ax.get_gridspec().set_width_ratios([3, 1])  # type: ignore[union-attr]
        drawn = side.barh(at, table[share], 0.5, color="C1")
        side.bar_label(drawn, fmt="{:.2f}", padding=3, fontsize="small")
        side.set(xlabel=name, xlim=(0, 1.3), xticks=[0, 0.5, 1], ylim=ax.get_ylim(), yticks=[])
    reading = f"Bars reach one and two {bars}." if errors.any() else ""
    return canvas.finish(figure, plain(verdict, len(verdict)), reading)


def asymptotics(table: pd.DataFrame) -> Figure:
    """Plot the distances to the MLE and its Gaussian, and Laplace's error, against the rows."""
    figure, (points, shape, laplace) = canvas.blank((canvas.WIDTH + 2, 3.3), 3, 3)
    size = table.index.to_numpy()
    ok = table["laplace_ok"]
    shift = table["laplace_shift"]
    entries: dict[str, dict[str, Any]] = {
        "MAP": {"color": "C0", "marker": "s", "markersize": 4},
        "posterior mean": {"color": "C1", "marker": "o", "markersize": 4},
        "Laplace adequate": {"color": "C2", "marker": "o", "linestyle": ""},
        "not adequate": {"color": "C3", "marker": "X", "linestyle": ""},
    }
    for column, name in (("map_to_mle", "MAP"), ("mean_to_mle", "posterior mean")):
        points.plot(size, table[column], label=name, **entries[name])
    points.set(title="Distance from the MLE", ylabel="posterior sds, worst parameter")
    distance = table["total_variation"]
    shape.errorbar(size, distance, 2 * table["mcse"], color="0.2", marker="o", markersize=4)
    shape.set(title="Distance from the MLE's Gaussian", ylabel="total variation")
    laplace.axhline(importance.SHIFT, color="0.6", linewidth=1, linestyle="--")
    laplace.plot(size, shift, color="0.6", linewidth=1)
    for name, chosen in (("Laplace adequate", ok), ("not adequate", ~ok)):
        laplace.plot(size[chosen], shift[chosen], label=name, **entries[name])
    laplace.set(title="Error of Laplace's mean", ylabel="posterior sds, worst parameter")
    ticks = size[:: -len(size) // 6]  # At most six, counted back from the largest.
    for ax in (points, shape, laplace):
        ax.set(xscale="log", xlabel="rows", xlim=(size.min() / 1.3, size.max() * 1.3))
        ax.set_ylim(0, 1.1 * max(ax.get_ylim()[1], 0.1))
        ax.set_xticks(ticks, [_abbreviated(n) for n in ticks])
        ax.minorticks_off()
    canvas.legend(figure, entries)
    reading = "Adequate means below the dashed line, and passing the fit's own importance checks."
    sizes = ", ".join(f"{n:,}" for n in table.attrs["notes"])
    missing = (
        f"Some values do not exist at {sizes} rows; the table's notes say why." if sizes else ""
    )
    return canvas.finish(figure, table.attrs["verdict"], reading, missing)
