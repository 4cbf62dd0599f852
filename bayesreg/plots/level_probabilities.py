"""Plots for an ordinal or a categorical response."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.families import BaseFamily
from bayesreg.plots import canvas, selection
from bayesreg.plots.canvas import Style, percent, plain
from bayesreg.posterior.penalised_fit import thinned
from bayesreg.posterior.prediction.predictor import Predictor
from bayesreg.posterior.prediction.tables import simulate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ROWS, _REPLICATES, _ACROSS = 10_000, 400, 3
_DOTS: Style = {"color": "black", "marker": "o", "markersize": 4, "linestyle": ""}
_BAND: Style = {"color": "C0", "alpha": 0.3}


def colours(family: BaseFamily) -> list[Any]:
    """One for each level; ordered ones run from dark to light."""
    from matplotlib import colormaps

    count = len(family.levels)
    if family.ordered or count > 10:
        return list(colormaps["viridis"](np.linspace(0, 0.9, count)))
    return [f"C{k}" for k in range(count)]


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """A figure with a panel for each group."""
    across = min(count, _ACROSS)
    down = -(-count // across)
    figure, axes = canvas.blank(
        (canvas.WIDTH, 4.2 if down == 1 else 0.6 + 2.4 * down), down, across
    )
    for ax in axes[count:]:
        ax.remove()
    for k, ax in enumerate(axes[1:count], 1):
        ax.sharey(axes[0])
        ax.tick_params(labelleft=not k % across)
    return figure, axes[:count]


def name_levels(ax: Axes, levels: tuple[str, ...], room: float = 70) -> None:
    """Put the levels on the horizontal axis."""
    names = [plain(level, 24) for level in levels]
    ax.set_xticks(
        range(len(names)), names, rotation=90 * (len(names) * max(map(len, names)) > room)
    )
    ax.set_xlim(-0.5, len(names) - 0.5)


def shares(posterior: Posterior, by: Any, data: Any, prob: float, seed: int) -> Figure:
    """Each level's observed share, against its share in simulated data."""
    spec, levels = posterior.spec, posterior.spec.family.levels
    prob, seed = check_fraction("prob", prob), check_seed(seed)
    if not spec.family.categorical:
        raise BayesRegError(
            f"Shares are for the ordinal and categorical families, not for {spec.family.name}. "
            f"Use plot.ppc()."
        )
    sample = spec.open(data).sample(by)
    rows, groups, names, sampled = selection.grouped_units(sample, by, _ROWS, seed)
    predictor = Predictor(spec, thinned(posterior.flat, _REPLICATES), seed)
    every = np.vstack([rows.response, simulate(predictor, rows, "response")])
    figure, axes = panels(len(present := np.unique(groups)))
    for ax, k in zip(axes, present, strict=True):
        own, x = every[:, groups == k], np.arange(len(levels))
        observed, *others = np.column_stack([(own == level).mean(axis=1) for level in x])
        low, high = np.quantile(others, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        ax.bar(x, high - low, 0.6, low, label="interval", **_BAND)
        ax.hlines(np.mean(others, axis=0), x - 0.3, x + 0.3, color="C0", label="expected")
        ax.plot(x, observed, label="observed", clip_on=False, **_DOTS)
        name_levels(ax, levels, 70 / min(len(axes), _ACROSS))
        ax.set_xlabel(plain(spec.recipe.response.text, 40))
        if by is not None:
            ax.set_title(f"{plain(by, 20) if isinstance(by, str) else 'group'} = {names[k]}")
    axes[0].set_ylim(0, 1.05 * max(ax.dataLim.y1 for ax in axes))
    for ax in axes[::_ACROSS]:
        ax.set_ylabel("share of rows")
    entries = {"observed": _DOTS, "expected": {"color": "C0"}}
    canvas.key(figure, entries | {f"{percent(prob)} of simulations": _BAND})
    weak = "Any fit nearly matches the overall shares; plot.shares(by=) is the sharper check."
    shown = selection.source(spec, data, sample.rows)
    return canvas.finish(
        figure, "Each level's share of", shown, sampled, weak * (by is None and data is None)
    )
