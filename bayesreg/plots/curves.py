"""Predictions along one predictor, over the data."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, check_fraction, listing
from bayesreg.data.rows import Rows
from bayesreg.data.table import is_labels
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.numerics.thinning import thinned
from bayesreg.plots import canvas, selection, slices
from bayesreg.plots.base import FitPlots
from bayesreg.plots.canvas import plain
from bayesreg.plots.curve_styles import STYLES, Curve, per_trial
from bayesreg.plots.slices import Slices, value_text
from bayesreg.posterior.effects import estimand
from bayesreg.posterior.intervals import interval
from bayesreg.posterior.prediction import heavy_tails, predictive_of
from bayesreg.posterior.prediction.population_predictor import PopulationPredictor

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DOTS, _FEW, _GRID, _LEVELS = 3000, 30, 80, 40
# How far tied dots move sideways at random, as a share of the step between a predictor's values.
_JITTER = 0.2


class _Predictions:
    """Summaries of the mean and of a new observation, along each curve of one plot.

    For an observation, a group term that is not on show has a new level. The mean is averaged over
    that term's effects if it is to be the ``population``'s, and otherwise has them at zero.
    """

    def __init__(
        self, posterior: Posterior, rows: Rows, hidden: dict[int, Any], population: bool, seed: int
    ) -> None:
        """Prepare to predict along the curves of one plot.

        ``hidden`` holds the group terms whose levels the plot does not show. With ``population``
        the mean is averaged over their effects, unless that average is infinite on these ``rows``.
        """
        self._spec = posterior.spec
        self._hidden = hidden
        self._predictive = predictive_of(posterior, seed)
        self._medians = False
        self._predictor = PopulationPredictor(self._spec, posterior.flat, seed, None, hidden).alike
        self._diverging = population and self._predictor.diverging(rows)
        self._population = population and not self._diverging

    def _population_mean(self, rows: Rows, prob: float) -> np.ndarray:
        """Summarise each row's expected response, averaged over the group effects not plotted.

        Returns the posterior (mean, sd, lower, upper) for each row. The median replaces a posterior
        mean that heavy tails leave unstable.
        """
        draws = self._predictor.quantity(self._predictor.values(rows))
        with np.errstate(over="ignore", invalid="ignore"):
            summary = interval(draws.T, prob)
        if heavy_tails.may_be_heavy(self._spec, None) and heavy_tails.stable_centre(draws)[1].any():
            summary["mean"] = np.median(draws, axis=-1)
            self._medians = True
        return np.stack(list(summary.values()), axis=-1).reshape(len(rows), -1)

    def summaries(self, grid: pd.DataFrame, prob: float) -> tuple[np.ndarray, np.ndarray]:
        """The (mean, sd, lower, upper) of the mean and of a new observation at each grid row."""
        rows = self._spec.recipe.encode(grid, response=False)
        typical = list(rows.terms)
        new = list(rows.terms)
        for k, term in self._hidden.items():
            typical[k] = typical[k]._replace(values=np.zeros_like(typical[k].values))
            new[k] = new[k]._replace(level=np.full(len(rows), len(term.levels)), new=("new",))
        if self._hidden and self._population:
            mean = self._population_mean(rows, prob)
        else:
            mean = self._predictive.summarise(replace(rows, terms=tuple(typical)), "mean", prob)
        observation = self._predictive.summarise(replace(rows, terms=tuple(new)), "response", prob)
        return mean, per_trial(observation.T, rows).T

    def note(self, predictive: bool) -> str:
        """A caption sentence on how the curve treats the group effects that are not plotted.

        They are averaged over or set to zero. ``predictive`` says that the interval of a new
        observation is drawn, which is then for a new group.
        """
        if not self._hidden:
            return ""
        names = ", ".join(dict.fromkeys(plain(term.name) for term in self._hidden.values()))
        if self._population:
            note = f"The mean is of the population, averaged over the effects of {names}"
        else:
            note = f"The mean is for a typical group, with the effects of {names} at zero"
        note += "; a new observation is from a new level." if predictive else "."
        if self._diverging:
            note += f" The population has no finite mean, as {self._diverging} varies by group."
        if self._medians:
            note += " So few groups leave it no stable posterior mean, so the line is its median."
        return note


def _panels(plan: Slices) -> tuple[Figure, list[Axes], int]:
    """Make the grid of titled panels for a plot of predictions: (figure, axes, columns)."""
    count = len(plan.panels)
    across = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4 + 2 * (count > 16)
    down = -(-count // across)
    height = 4.4 if count == 1 else 3.8 if down == 1 else 0.7 + down * (0.5 + 5.4 / max(across, 3))
    figure, axes = canvas.blank(
        (max(canvas.WIDTH, 1.6 * across), height), count, across, shared=True
    )
    for ax in axes[-across:]:
        ax.tick_params(labelbottom=True)
    room = int(10.5 * figure.get_figwidth() / across)
    titles = [
        [f"{name} = {value_text(value)}" for name, value in each.items()] for each in plan.panels
    ]
    if any(len(part) > room for title in titles for part in title):
        titles = [[value_text(value) for value in each.values()] for each in plan.panels]
    for ax, title in zip(axes, titles, strict=False):
        # With its height given, matplotlib does not search for it at every drawing.
        ax.set_title("\n".join(canvas.folded(part, room) for part in title), y=1)
    return figure, axes, across


def _label_axes(axes: list[Axes], across: int, x: str, y: str) -> None:
    """Label the axes along the grid's edges, or just once if a label is too long for a panel."""
    bottom = axes[(len(axes) - 1) // across * across :]
    for edge, text, name in ((bottom, x, "xlabel"), (axes[::across], y, "ylabel")):
        fits = len(text) <= 70 / across if edge is bottom else len(text) <= 16 + 24 / len(edge)
        for ax in edge if fits else [edge[(len(edge) - 1) // 2]]:
            ax.set(**{name: text})


def _panel_note(spec: Spec, plan: Slices, rows: Rows) -> str:
    """A caption sentence on what each panel shows, naming any group that is new to the fit."""
    shown = [rows.terms[k] for k in spec.recipe.group_terms if k not in plan.hidden]
    if not plan.panels[0]:
        return ""
    note = f"A panel for each {' and '.join(plain(name, 30) for name in plan.panels[0])}"
    note += ", with its own group effects." if shown else "."
    new = [label for columns in shown for label in columns.new]
    unseen = f" Not in the training rows, so drawn as a new group: {plain(listing(new, 4), 120)}."
    return note + unseen if new else note


class CurvePlots(FitPlots):
    """The plot of predictions along a predictor."""

    def predictions(
        self,
        x: str,
        *,
        by: str | None = None,
        panels: str | None = None,
        data: Any = None,
        groups: Literal["population", False] = "population",
        prob: float = 0.9,
        seed: int = 0,
    ) -> Figure:
        """Plot the mean and new observations along one predictor, over the data.

        The other predictors are held at their median or commonest value, as the caption says.
        Rows with known standard errors, as in a meta-regression, are sized by their precision.

        Parameters
        ----------
        x : str
            A column that the formula uses, numeric or a factor.
        by : str, optional
            Another, with a line for each of up to 10 levels, or beyond that a panel. A number with
            more than 5 values gets lines at its 10th, 50th and 90th percentiles.
        panels : str, optional
            A predictor, a grouping column, or a nested group such as ``"a:b"``. Each of its first
            36 levels gets a panel with its own curve, group effects included, over its own rows.
        data : table or (X, y), optional
            The rows to draw and to take those values from; by default the training rows.
        groups : {"population", False}
            For the group terms that ``x``, ``by`` and ``panels`` do not name: average the mean over
            the distribution of their effects, or set those to zero, as for a typical group.
        prob : float
            The mass of the intervals, of the mean and of a new observation.
        seed : int
            Seeds the jitter, the simulations and any sampling of rows.

        Returns
        -------
        matplotlib.figure.Figure
        """
        spec = self._spec
        prob = check_fraction("prob", prob)
        seed = check_seed(seed)
        columns = slices.panel_columns(spec, x, by, panels)
        if (choice := estimand.choice(groups, None)) is True:
            raise BayesRegError(
                "A curve has no level of its own, so groups must be 'population' or False; got "
                "True. For each level's own curve, name its column in panels= or by=."
            )
        sample = spec.open(data).sample()
        frame = sample.frame
        rows = sample.rows
        rng = np.random.default_rng([seed, 6])
        painter = STYLES[spec.response.curve_style](spec, rows, rng)
        plan = slices.cut(spec, sample, x, by, columns, painter.coloured)
        predicted = _Predictions(self._posterior, rows, plan.hidden, bool(choice), seed)
        shown = np.any([each.rows for each in plan.slices], axis=0)
        at, _, sampled = selection.sample_observations(rows.counts * shown, _DOTS, seed)
        codes, levels = pd.factorize(frame[x], sort=True)
        stepped = slices.has_levels(spec, frame[x])
        few = len(levels) <= _LEVELS
        apart = is_labels(frame[x]) or (stepped and few) or len(levels) <= 2

        jittered = few and not apart and painter.tied
        figure, axes, side = _panels(plan)
        lines = len(plan.lines)
        width = 0.7 / lines if painter.coloured else 0.0
        size, alpha = (10, 0.55) if len(at) < 1000 else (5, 0.3)
        for panel, k, mine, values in plan.slices:
            dots = at[mine[at]]
            if apart:
                present = np.unique(codes[mine])
                shift = (k - (lines - 1) / 2) * width
                present = present[present < _LEVELS]
                dots = dots[codes[dots] < _LEVELS]
                along = levels[present]
                place = present + shift
                across = codes[dots] + shift + rng.uniform(-0.35, 0.35, len(dots)) * width
            else:
                seen = np.unique(frame[x].to_numpy()[mine])
                along = thinned(seen, _GRID) if stepped else np.linspace(seen[0], seen[-1], _GRID)
                if not spec.layout.additive:
                    # Doses often span decades, and an even grid would step over the curve's rise.
                    along = np.union1d(along, thinned(seen, _GRID))
                place = along
                across = frame[x].to_numpy()[dots]
                if jittered:
                    moves = rng.uniform(-_JITTER, _JITTER, len(dots))
                    across = across + moves * np.diff(levels).min()
            if not len(along):
                continue
            grid = pd.DataFrame(values | {x: np.asarray(along)})
            grid = grid.astype({name: frame[name].dtype for name in grid})
            mean, new = predicted.summaries(grid, prob)
            painter.draw(
                axes[panel],
                Curve(
                    place,
                    mean,
                    new if painter.predictive else None,
                    apart or np.ptp(place) == 0,
                    f"C{k}",
                    dots,
                    across,
                ),
                size,
                c="0.25" if plan.by is None else f"C{k}",
                alpha=alpha,
                zorder=0.5 if len(dots) > _FEW or len(axes) == 1 else 3,
            )
        for ax in axes:
            if apart:
                canvas.name_levels(ax, [*map(value_text, levels[:_LEVELS])], 70 / side)
            elif not np.any(np.asarray(levels) % 1):
                ax.locator_params(axis="x", integer=True)
        _label_axes(axes, side, plain(x), painter.y_label())
        return canvas.finish(
            figure,
            painter.explain(figure, plan, prob),
            "The dots are jittered sideways." if jittered and painter.predictive else "",
            _panel_note(spec, plan, rows),
            *plan.notes,
            predicted.note(painter.predictive),
            f"Showing the first {_LEVELS} of {len(levels):,} levels." if apart and not few else "",
            selection.dask_note(spec, data, rows),
            sampled,
        )
