"""Plots for an ordinal or a categorical response."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import check_fraction
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.plots import canvas, selection
from bayesreg.plots.canvas import Style, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ROWS, _REPLICATES, _ACROSS = 10_000, 400, 3
_DOTS: Style = {"color": "black", "marker": "o", "markersize": 4, "linestyle": ""}
_BAND: Style = {"color": "C0", "alpha": 0.3}


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    """A figure with ``count`` panels, at most three abreast, that share their y axis."""
    across = min(count, _ACROSS)
    down = -(-count // across)
    figure, axes = canvas.blank(
        (canvas.WIDTH, 4.2 if down == 1 else 0.6 + 2.4 * down), count, across
    )
    for k, ax in enumerate(axes[1:], 1):
        ax.sharey(axes[0])
        ax.tick_params(labelleft=not k % across)
    return figure, axes


def shares(posterior: Posterior, by: Any, data: Any, prob: float, seed: int) -> Figure:
    """Plot each level's observed share against its share in simulated data, for each group."""
    spec, levels = posterior.spec, posterior.spec.family.levels
    prob, seed = check_fraction("prob", prob), check_seed(seed)
    spec.response.require_plot("shares")
    sample = spec.open(data).sample(by)
    rows, groups, names, sampled = selection.sample_grouped_rows(sample, by, _ROWS, seed)
    simulated = selection.simulate_draws(posterior, rows, "response", _REPLICATES, seed)
    every = np.vstack([rows.response, simulated])
    figure, axes = _panels(len(present := np.unique(groups)))
    for ax, k in zip(axes, present, strict=True):
        own, x = every[:, groups == k], np.arange(len(levels))
        observed, *others = np.column_stack([(own == level).mean(axis=1) for level in x])
        low, high = canvas.central_band(others, prob)
        ax.bar(x, high - low, 0.6, low, label="interval", **_BAND)
        ax.hlines(np.mean(others, axis=0), x - 0.3, x + 0.3, color="C0", label="expected")
        ax.plot(x, observed, label="observed", clip_on=False, **_DOTS)
        canvas.name_levels(ax, levels, 70 / min(len(axes), _ACROSS))
        ax.set_xlabel(plain(spec.recipe.response.text, 40))
        if by is not None:
            ax.set_title(f"{plain(by, 20) if isinstance(by, str) else 'group'} = {names[k]}")
    axes[0].set_ylim(0, 1.05 * max(ax.dataLim.y1 for ax in axes))
    for ax in axes[::_ACROSS]:
        ax.set_ylabel("share of rows")
    entries = {"observed": _DOTS, "expected": {"color": "C0"}}
    canvas.simulation_legend(figure, entries, prob, _BAND)
    weak = "Any fit nearly matches the overall shares; plot.shares(by=) is the sharper check."
    shown = selection.describe_rows(spec, data, sample.rows)
    return canvas.finish(
        figure, "Each level's share of", shown, sampled, weak if by is None and data is None else ""
    )
