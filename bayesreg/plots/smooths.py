"""A panel for each curve, surface and monotone effect."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.data.formulas.evaluation import Evaluator
from bayesreg.data.rows import MU
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Monotone, Term
from bayesreg.numerics.thinning import thinned
from bayesreg.plots import canvas, selection
from bayesreg.plots.base import FitPlots, Names
from bayesreg.plots.canvas import central_band, percent, plain
from bayesreg.posterior import smooths as analysis
from bayesreg.posterior.smooths import Placed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS, _GRID, _MESH, _MARKS = 24, 200, 60, 1000
# A surface is drawn up to this share of the panel from a training row.
_NEAR = 0.1


class _Panel(NamedTuple):
    """One panel: its title, its term, and the function that draws it, with its arguments."""

    label: str
    term: Any
    draw: Callable[..., None]
    arguments: tuple[Any, ...]


def _training_values(spec: Spec, placed: Placed) -> np.ndarray:
    """The training values of a smooth's columns, (rows, columns); empty if they were not saved."""
    term = placed.term
    if spec.rows is None:
        return np.zeros((0, len(term.call.arguments)))
    evaluate = Evaluator(spec.table, spec.recipe.state, spec.recipe.functions)
    x = term.values(evaluate)
    if term.by_levels is None:
        return x
    return x[
        term.by_levels.values(evaluate) == [c.label for c in term.curves].index(placed.curve.label)
    ]


def _draw_curve(posterior: Posterior, placed: Placed, ax: Axes, prob: float) -> None:
    """Draw a smooth of one column: its mean, its pointwise band and a rug of the data."""
    spline = placed.term.spline
    seen = _training_values(posterior.spec, placed)[:, 0]
    low = spline.low[0]
    high = spline.high[0]
    if spline.period:
        low = low if high - low <= spline.period else 0.0
        high = low + spline.period
        seen = low + (seen - low) % spline.period
    elif len(seen) and np.ptp(seen):
        low = seen.min()
        high = seen.max()
    grid = np.linspace(low, high, max(_GRID, 5 * spline.width))
    draws = placed.draws(posterior, grid[:, None])
    ax.fill_between(
        grid, *central_band(draws, prob), color="C0", alpha=0.3, linewidth=0, label="band"
    )
    ax.plot(grid, draws.mean(axis=0), color="C0", label="mean")
    marks = thinned(np.sort(seen), _MARKS)
    style: canvas.Style = {"color": "0.2", "alpha": 0.5, "mew": 0.6, "label": "rug"}
    ax.plot(marks, np.full(len(marks), 0.02), "|", transform=ax.get_xaxis_transform(), **style)


def _draw_surface(posterior: Posterior, placed: Placed, ax: Axes, prob: float) -> None:
    """Draw the posterior mean of a smooth of two columns as contours, near the data."""
    from scipy.spatial import KDTree

    term = placed.term
    seen = _training_values(posterior.spec, placed)
    low = term.spline.low
    high = term.spline.high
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

    ax.set_ylabel(plain(term.call.arguments[1].text, 30))


def _draw_steps(posterior: Posterior, term: Monotone, start: int, ax: Axes, prob: float) -> None:
    """Draw a monotone effect at each level; its steps begin at position ``start`` of a draw."""
    count = len(term.levels)
    draws = np.pad(posterior.flat[:, start : start + count - 1].cumsum(axis=1), ((0, 0), (1, 0)))
    ax.vlines(
        range(count), *central_band(draws, prob), color="C0", alpha=0.3, linewidth=6, label="band"
    )
    ax.plot(range(count), draws.mean(axis=0), "o-", color="C0", ms=4, label="mean")
    canvas.name_levels(ax, term.levels, 30)


def _panels(spec: Spec, wanted: Any) -> list[_Panel]:
    """List the panels to draw: one for each ``wanted`` smooth or monotone term, by default all."""
    panels = []
    for placed in analysis.curves(spec):
        draw = _draw_surface if len(placed.term.call.arguments) == 2 else _draw_curve
        panels.append(_Panel(placed.curve.label, placed.term, draw, (placed,)))
    for position, own in spec.recipe.terms_of(Monotone).items():
        start = spec.layout.places[position].start
        panels.append(_Panel(own.label, own, _draw_steps, (own, start)))
    if not panels:
        raise BayesRegError("This model has no s(x) or mo(x) to plot. Use plot.predictions(x).")
    if wanted is None:
        return panels
    valid = dict.fromkeys(name for panel in panels for name in (panel.term.label, panel.label))
    names = selection.known_names("terms", "smooth", wanted, valid)
    return [panel for panel in panels if panel.label in names or panel.term.label in names]


def _predictor_label(spec: Spec, term: Term) -> str:
    """Name the linear predictor that a term adds to, as in "log sigma"."""
    if term.category is not None:
        return f"log odds of {plain(term.category, 20)}"
    if term.parameter == MU:
        return canvas.linked(plain(spec.recipe.response.text, 24), spec.link)
    return canvas.linked(term.parameter, spec.layout.links[term.parameter])


class SmoothPlots(FitPlots):
    """The plot of smooth and monotone terms."""

    def smooths(self, terms: Names = None, *, prob: float = 0.9) -> Figure:
        """Plot what each smooth and monotone term adds to its predictor; at most 24 panels.

        A curve has its band and a rug of the training rows, and a surface has contours.

        Parameters
        ----------
        terms : str or list of str, optional
            Names as in ``fit.smooths()``, or whole terms such as ``"s(x):g"`` and ``"mo(z)"``.
        prob : float
            The mass of the pointwise band.

        Returns
        -------
        matplotlib.figure.Figure
        """
        check_fraction("prob", prob)
        every = _panels(self._spec, terms)
        panels = every[:_MOST_PANELS]
        columns = 2 if len(panels) == 4 else min(len(panels), 3)
        rows = -(-len(panels) // columns)
        size = (canvas.WIDTH + 2 * (columns == 3), 4.0 if len(panels) == 1 else 0.3 + 2.6 * rows)
        figure, axes = canvas.blank(size, len(panels), columns)
        figure.set_layout_engine("constrained")  # A colour bar is placed as it is made.
        edf = (
            analysis.degrees_of_freedom(self._posterior)
            if self._spec.spline_priors and self._spec.rows is not None
            else {}
        )
        first: dict[str, Axes] = {}
        for panel, ax in zip(panels, axes, strict=False):
            panel.draw(self._posterior, *panel.arguments, ax, prob)
            ax.set_xlabel(plain(panel.term.source.text, 40))
            count = f", edf {edf[panel.label]:.1f}" if panel.label in edf else ""
            ax.set_title(plain(panel.label, 90 // columns - 4) + count)
            if panel.draw is not _draw_surface:
                what = (
                    f"slope of {plain(by, 16)} on" if (by := panel.term.multiplier) else "effect on"
                )
                ax.set_ylabel(f"{what} {_predictor_label(self._spec, panel.term)}")
                ax.axhline(0, color="0.75", linewidth=0.6, zorder=0)
                # A factor's levels are to be compared.
                if (sibling := first.setdefault(panel.term.label, ax)) is not ax:
                    ax.sharey(sibling)
                    ax.autoscale(axis="y")
        kinds = {panel.draw for panel in panels}
        slopes = ", but for a slope," if any(panel.term.multiplier for panel in panels) else ""
        return canvas.finish(
            figure,
            f"Posterior means, with {percent(prob)} pointwise intervals."
            if kinds != {_draw_surface}
            else "",
            f"Each smooth{slopes} averages zero over the training rows."
            if kinds != {_draw_steps}
            else "",
            "A surface shows its posterior mean, near the data." if _draw_surface in kinds else "",
            "A monotone effect starts from its first level." if _draw_steps in kinds else "",
            f"Showing {len(panels)} of {len(every):,}; choose with terms=."
            if len(every) > len(panels)
            else "",
        )
