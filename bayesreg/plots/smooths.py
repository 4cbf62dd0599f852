"""A panel for each curve, surface and monotone effect."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesreg.base.errors import BayesRegError, check_fraction, unknown
from bayesreg.data.formulas.expression import Evaluator
from bayesreg.data.rows import MU
from bayesreg.inference.posterior import Posterior
from bayesreg.model.terms import Monotone, Smooth, Term
from bayesreg.plots import canvas, level_probabilities
from bayesreg.plots.canvas import percent, plain
from bayesreg.posterior import smooths as analysis
from bayesreg.posterior.penalised_fit import thinned
from bayesreg.posterior.smooths import Placed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS, _GRID, _MESH, _MARKS = 24, 200, 60, 1000
# A surface is drawn up to this share of the panel from a training row.
_NEAR = 0.1


class _Panel(NamedTuple):
    label: str
    term: Term
    whole: str
    draw: Callable[[Axes, float], None]


def _ends(draws: np.ndarray, prob: float) -> np.ndarray:
    return np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)


def _seen(posterior: Posterior, placed: Placed) -> np.ndarray:
    """The training rows' values that a curve rests on; none if they were not saved."""
    spec, term = posterior.spec, placed.term
    if spec.rows is None:
        return np.zeros((0, len(term.call.arguments)))
    evaluate = Evaluator(spec.table, spec.recipe.state, spec.recipe.functions)
    x = term.values(evaluate)
    if term.by_levels is None:
        return x
    return x[
        term.by_levels.values(evaluate) == [c.label for c in term.curves].index(placed.curve.label)
    ]


def _curve(posterior: Posterior, placed: Placed, ax: Axes, prob: float) -> None:
    spline, seen = placed.term.spline, _seen(posterior, placed)[:, 0]
    low, high = spline.low[0], spline.high[0]
    if spline.period:
        low = low if high - low <= spline.period else 0.0
        high, seen = low + spline.period, low + (seen - low) % spline.period
    elif len(seen) and np.ptp(seen):
        low, high = seen.min(), seen.max()
    grid = np.linspace(low, high, max(_GRID, 5 * spline.width))
    draws = placed.draws(posterior, grid[:, None])
    ax.fill_between(grid, *_ends(draws, prob), color="C0", alpha=0.3, linewidth=0, label="band")
    ax.plot(grid, draws.mean(axis=0), color="C0", label="mean")
    marks = thinned(np.sort(seen), _MARKS)
    style: canvas.Style = {"color": "0.2", "alpha": 0.5, "mew": 0.6, "label": "rug"}
    ax.plot(marks, np.full(len(marks), 0.02), "|", transform=ax.get_xaxis_transform(), **style)
    ax.set_xlabel(plain(placed.term.source.text, 40))


def _surface(posterior: Posterior, placed: Placed, ax: Axes, prob: float) -> None:
    from scipy.spatial import KDTree

    term, seen = placed.term, _seen(posterior, placed)
    low, high = term.spline.low, term.spline.high
    mesh = np.meshgrid(*np.linspace(low, high, _MESH).T)
    grid = np.column_stack([side.ravel() for side in mesh])
    height = term.columns_of(placed.curve, grid) @ posterior.flat[:, placed.indices].mean(axis=0)
    if len(seen):
        height[KDTree(seen / (high - low)).query(grid / (high - low))[0] > _NEAR] = np.nan
    height, reach = height.reshape(_MESH, _MESH), np.nanmax(np.abs(height)) + 1e-300
    filled = ax.contourf(*mesh, height, 12, cmap="RdBu_r", vmin=-reach, vmax=reach)
    ax.contour(*mesh, height, filled.levels, colors="0.3", linewidths=0.4, linestyles="solid")
    ax.figure.colorbar(filled, ax=ax).outline.set_visible(False)
    dots = thinned(seen, _MARKS)
    ax.scatter(dots[:, 0], dots[:, 1], 2, "0.15", alpha=0.5, linewidths=0, label="rug")
    ax.set_xlabel(plain(term.source.text, 40))
    ax.set_ylabel(plain(term.call.arguments[1].text, 30))


def _steps(posterior: Posterior, term: Monotone, start: int, ax: Axes, prob: float) -> None:
    count = len(term.levels)
    draws = np.pad(posterior.flat[:, start : start + count - 1].cumsum(axis=1), ((0, 0), (1, 0)))
    ax.vlines(range(count), *_ends(draws, prob), color="C0", alpha=0.3, linewidth=6, label="band")
    ax.plot(range(count), draws.mean(axis=0), "o-", color="C0", ms=4, label="mean")
    level_probabilities.name_levels(ax, term.levels, 30)
    ax.set_xlabel(plain(term.source.text, 40))


def _panels(posterior: Posterior, wanted: Any) -> list[_Panel]:
    spec, panels = posterior.spec, list[_Panel]()
    for placed in analysis.curves(spec):
        draw = _surface if len(placed.term.call.arguments) == 2 else _curve
        term = placed.term
        panels.append(
            _Panel(placed.curve.label, term, term.label, partial(draw, posterior, placed))
        )
    for position, own in enumerate(spec.recipe.terms):
        if isinstance(own, Monotone):
            steps = partial(_steps, posterior, own, spec.layout.places[position].start)
            panels.append(_Panel(own.label, own, own.label, steps))
    if not panels:
        raise BayesRegError("This model has no s(x) or mo(x) to plot. Use plot.predictions(x).")
    if wanted is None:
        return panels
    names = (
        list(wanted) if hasattr(wanted, "__iter__") and not isinstance(wanted, str) else [wanted]
    )
    valid = dict.fromkeys(name for panel in panels for name in (panel.whole, panel.label))
    if not names:
        raise BayesRegError("terms is empty; give names, or leave it out.")
    for name in (name for name in names if not isinstance(name, str) or name not in valid):
        raise unknown("smooth", name, valid)
    return [panel for panel in panels if panel.label in names or panel.whole in names]


def _slope_of(panel: _Panel) -> str:
    """The numeric by, if there is one."""
    term = panel.term
    return term.factors[-1].source.text if isinstance(term, Smooth) and term.state["unit"] else ""


def _scale(posterior: Posterior, term: Term) -> str:
    """The predictor that a term adds to."""
    spec, family = posterior.spec, posterior.spec.family
    if term.category is not None:
        return f"log odds of {plain(term.category, 20)}"
    if term.parameter != MU:
        name, link = term.parameter, spec.layout.links[term.parameter]
    else:
        name, link = plain(spec.recipe.response.text, 24), family.link
    return name if link == "identity" else f"{link} {name}"


def smooths(posterior: Posterior, terms: Any, prob: float) -> Figure:
    """See ``Plots.smooths``."""
    prob, every = check_fraction("prob", prob), _panels(posterior, terms)
    panels, spec = every[:_MOST_PANELS], posterior.spec
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = -(-len(panels) // columns)
    size = (canvas.WIDTH + 2 * (columns == 3), 4.0 if len(panels) == 1 else 0.3 + 2.6 * rows)
    figure, axes = canvas.blank(size, rows, columns)
    figure.set_layout_engine("constrained")  # A colour bar is placed as it is made.
    edf = (
        analysis.degrees_of_freedom(posterior)
        if spec.spline_priors and spec.rows is not None
        else {}
    )
    first: dict[str, Axes] = {}
    for panel, ax in zip(panels, axes, strict=False):
        panel.draw(ax, prob)
        count = f", edf {edf[panel.label]:.1f}" if panel.label in edf else ""
        ax.set_title(plain(panel.label, 90 // columns - 4) + count)
        if not ax.get_ylabel():
            what = f"slope of {plain(by, 16)} on" if (by := _slope_of(panel)) else "effect on"
            ax.set_ylabel(f"{what} {_scale(posterior, panel.term)}")
            ax.axhline(0, color="0.75", linewidth=0.6, zorder=0)
            if first.setdefault(panel.whole, ax) is not ax:  # A factor's levels are to be compared.
                ax.sharey(first[panel.whole])
                ax.autoscale(axis="y")
    for ax in axes[len(panels) :]:
        ax.remove()
    kinds = {getattr(panel.draw, "func", None) for panel in panels}
    slopes = ", but for a slope," * any(map(_slope_of, panels))
    notes = [
        f"Posterior means, with {percent(prob)} pointwise intervals." * (kinds != {_surface}),
        f"Each smooth{slopes} averages zero over the training rows." * (kinds != {_steps}),
        "A surface shows its posterior mean, near the data." * (_surface in kinds),
        "A monotone effect starts from its first level." * (_steps in kinds),
        f"Showing {len(panels)} of {len(every):,}; choose with terms=."
        * (len(every) > len(panels)),
    ]
    return canvas.finish(figure, *notes)
