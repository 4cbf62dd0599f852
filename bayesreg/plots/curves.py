"""Predictions along one predictor, over the data."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, check_fraction, listing
from bayesreg.data.rows import Rows
from bayesreg.data.table import is_labels
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Group
from bayesreg.plots import canvas, level_probabilities, selection, slices
from bayesreg.plots.canvas import Style, percent, plain
from bayesreg.plots.predictive import event
from bayesreg.plots.slices import Plan, spell, spelt
from bayesreg.posterior.censoring.simulate_censoring import Record
from bayesreg.posterior.effects import estimand
from bayesreg.posterior.estimates import interval
from bayesreg.posterior.penalised_fit import thinned
from bayesreg.posterior.prediction import heavy_tails, predictive_of
from bayesreg.posterior.prediction.population_predictor import PopulationPredictor

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_IN_BIN, _BINS = 40, 10
_DOTS, _FEW, _GRID, _LEVELS = 3000, 30, 80, 40


class _Curves:
    """Summaries of the mean and of a new observation, along each curve of one plot.

    For an observation, a group term that is not on show has a new level. The mean is averaged over
    that term's effects if it is to be the ``population``'s, and otherwise has them at zero.
    """

    def __init__(
        self, posterior: Posterior, rows: Rows, varied: set[str], population: bool, seed: int
    ) -> None:
        self._spec = spec = posterior.spec
        self._hidden = {
            k: term
            for k, term in enumerate(spec.recipe.terms)
            if isinstance(term, Group) and not set(term.by) <= varied
        }
        self._predictive, self._medians = predictive_of(posterior, seed), False
        self._predictor = PopulationPredictor(spec, posterior.flat, seed, None, self._hidden).alike
        self._diverging = population and self._predictor.diverging(rows)
        self._population = population and not self._diverging

    def _over_groups(self, rows: Rows, prob: float) -> np.ndarray:
        draws = self._predictor.quantity(self._predictor.values(rows))
        with np.errstate(over="ignore", invalid="ignore"):
            summary = interval(draws.T, prob)
        if heavy_tails.possible(self._spec, None) and heavy_tails.centre(draws)[1].any():
            summary["mean"], self._medians = np.median(draws, axis=-1), True
        return np.stack(list(summary.values()), axis=-1).reshape(len(rows), -1)

    def summaries(self, grid: pd.DataFrame, prob: float) -> tuple[np.ndarray, np.ndarray]:
        """Of the mean and of a new observation, at each row of ``grid``."""
        rows = self._spec.recipe.encode(grid, response=False)
        typical, new = list(rows.terms), list(rows.terms)
        for k, term in self._hidden.items():
            typical[k] = typical[k]._replace(values=np.zeros_like(typical[k].values))
            new[k] = new[k]._replace(level=np.full(len(rows), len(term.levels)), new=("new",))
        if self._hidden and self._population:
            mean = self._over_groups(rows, prob)
        else:
            mean = self._predictive.summarise(replace(rows, terms=tuple(typical)), "mean", prob)
        observation = self._predictive.summarise(replace(rows, terms=tuple(new)), "response", prob)
        return mean, _shares(observation.T, rows).T

    def note(self) -> str:
        """What the curves that were drawn make of the group terms that are not on show."""
        if not self._hidden:
            return ""
        names = ", ".join(dict.fromkeys(plain(term.name) for term in self._hidden.values()))
        if self._population:
            note = f"The mean is of the population, averaged over the effects of {names}"
        else:
            note = f"The mean is for a typical group, with the effects of {names} at zero"
        note += "." if self._spec.family.qualitative else "; a new observation is from a new level."
        if self._diverging:
            note += f" The population has no finite mean, as {self._diverging} varies by group."
        if self._medians:
            note += " So few groups leave it no stable posterior mean, so the line is its median."
        return note


def _of_categories(
    ax: Axes,
    spec: Spec,
    place: Any,
    mean: np.ndarray,
    across: np.ndarray,
    y: np.ndarray,
    apart: bool,
) -> None:
    """Each level's probability, and its observed share at each value or in bins."""
    cuts = np.linspace(0, 1, int(np.clip(len(y) // _IN_BIN, 2, _BINS)) + 1)[1:-1]
    few = apart or len(np.unique(across)) <= _BINS
    bins = across if few else np.digitize(across, np.quantile(across, cuts))
    count = len(spec.family.levels)
    for k, colour in enumerate(level_probabilities.colours(spec.family)):
        shift = (k - (count - 1) / 2) * 0.7 / count * apart
        _draw(ax, place + shift, mean[:, 4 * k : 4 * k + 4], None, colour, apart)
        seen = pd.DataFrame({"x": across, "share": y == k}).groupby(bins).mean()
        ax.plot(
            seen.x + shift, seen.share, "o", color=colour, ms=4, mec="white", mew=0.5, label="data"
        )


def _shares(y: np.ndarray, rows: Rows) -> np.ndarray:
    """Counts of events as shares of their trials, which is the scale of the mean."""
    return y / np.where(rows.trials > 0, rows.trials, np.nan)


def _draw(
    ax: Axes, x: Any, mean: np.ndarray, new: np.ndarray | None, colour: Any, apart: bool
) -> None:
    for label, summary, alpha in (("observation", new, 0.13), ("mean", mean, 0.35)):
        if summary is None:
            continue
        style: Style = {"color": colour, "label": f"{label} interval"}
        if apart:
            ax.vlines(x, summary[:, 2], summary[:, 3], linewidth=9, alpha=1.8 * alpha, **style)
        else:
            ax.fill_between(x, summary[:, 2], summary[:, 3], linewidth=0, alpha=alpha, **style)
    marks: Style = {"marker": "_", "ms": 14, "mew": 2, "linestyle": ""} if apart else {}
    ax.plot(x, mean[:, 0], color=colour, label="mean", **marks)


def _panels(plan: Plan) -> tuple[Figure, list[Axes], int]:
    """A titled panel for each of the plan's, on shared axes, and how many stand side by side."""
    count = len(plan.panels)
    across = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4 + 2 * (count > 16)
    down = -(-count // across)
    height = 4.4 if count == 1 else 3.8 if down == 1 else 0.7 + down * (0.5 + 5.4 / max(across, 3))
    figure, axes = canvas.blank(
        (max(canvas.WIDTH, 1.6 * across), height), down, across, shared=True
    )
    for ax in axes[count:]:
        ax.remove()
    for ax in axes[max(count - across, 0) : count]:
        ax.tick_params(labelbottom=True)
    room = int(10.5 * figure.get_figwidth() / across)
    titles = [[f"{name} = {spelt(value)}" for name, value in each.items()] for each in plan.panels]
    if any(len(part) > room for title in titles for part in title):
        titles = [[spelt(value) for value in each.values()] for each in plan.panels]
    for ax, title in zip(axes, titles, strict=False):
        # With its height given, matplotlib does not search for it at every drawing.
        ax.set_title("\n".join(canvas.folded(part, room) for part in title), y=1)
    return figure, axes[:count], across


def _label(axes: list[Axes], across: int, x: str, y: str) -> None:
    """Name the axes along the edges, or just once where a name is longer than a small panel."""
    bottom = axes[(len(axes) - 1) // across * across :]
    for edge, text, name in ((bottom, x, "xlabel"), (axes[::across], y, "ylabel")):
        fits = len(text) <= 70 / across if edge is bottom else len(text) <= 16 + 24 / len(edge)
        for ax in edge if fits else [edge[(len(edge) - 1) // 2]]:
            ax.set(**{name: text})


def _group_note(spec: Spec, plan: Plan, rows: Rows) -> str:
    """What the panels are, and whether their groups are known to the fit."""
    shown = [
        columns
        for term, columns in zip(spec.recipe.terms, rows.terms, strict=True)
        if isinstance(term, Group) and set(term.by) <= plan.varied
    ]
    if not plan.panels[0]:
        return ""
    note = f"A panel for each {' and '.join(plain(name, 30) for name in plan.panels[0])}"
    note += ", with its own group effects." if shown else "."
    new = [label for columns in shown for label in columns.new]
    unseen = f" Not in the training rows, so drawn as a new group: {plain(listing(new, 4), 120)}."
    return note + unseen * bool(new)


def predictions(
    posterior: Posterior,
    x: str,
    by: str | None,
    panels: str | None,
    data: Any,
    groups: Any,
    prob: float,
    seed: int,
) -> Figure:
    """The mean and new observations along ``x``, with the other predictors held fixed."""
    spec, binary = posterior.spec, posterior.spec.family.labelled
    prob, seed = check_fraction("prob", prob), check_seed(seed)
    columns = slices.check(spec, x, by, panels)
    if (groups := estimand.choice(groups, None)) is True:
        raise BayesRegError(
            "A curve has no level of its own, so groups must be 'population' or False; got True. "
            "For each level's own curve, name its column in panels= or by=."
        )
    sample = spec.open(data).sample()
    frame, rows, plan = sample.frame, sample.rows, slices.plan(spec, sample, x, by, columns)
    curves = _Curves(posterior, rows, plan.varied, bool(groups), seed)
    shown = np.any([each.rows for each in plan.slices], axis=0)
    at, _, sampled = selection.positions(rows.counts * shown, _DOTS, seed)
    codes, levels = pd.factorize(frame[x], sort=True)
    stepped = slices.has_levels(spec, frame[x])
    apart = is_labels(frame[x]) or (stepped and len(levels) <= _LEVELS) or len(levels) <= 2
    cut = f"Showing the first {_LEVELS} of {len(levels):,} levels." * (len(levels) > _LEVELS)

    figure, axes, side = _panels(plan)
    categorical, lines = spec.family.categorical, len(plan.lines)
    rng, width = np.random.default_rng([seed, 6]), 0.7 / lines * (not categorical)
    y, censored = _shares(rows.response, rows), np.not_equal(*Record.of(rows)[1:])
    for panel, k, mine, values in plan.slices:
        dots, ax = at[mine[at]], axes[panel]
        if apart:
            present, shift = np.unique(codes[mine]), (k - (lines - 1) / 2) * width
            present, dots = present[present < _LEVELS], dots[codes[dots] < _LEVELS]
            along, place = levels[present], present + shift
            across = codes[dots] + shift + rng.uniform(-0.35, 0.35, len(dots)) * width
        else:
            seen = np.unique(frame[x].to_numpy()[mine])
            along = thinned(seen, _GRID) if stepped else np.linspace(seen[0], seen[-1], _GRID)
            place, across = along, frame[x].to_numpy()[dots]
            if binary and len(levels) <= _LEVELS:
                across = across + rng.uniform(-0.2, 0.2, len(dots)) * np.diff(levels).min()
        if not len(along):
            continue
        grid = pd.DataFrame(values | {x: np.asarray(along)})
        grid = grid.astype({name: frame[name].dtype for name in grid})
        mean, new = curves.summaries(grid, prob)
        single = apart or np.ptp(place) == 0
        if categorical:
            _of_categories(ax, spec, place, mean, across, rows.response[dots], single)
            continue
        _draw(ax, place, mean, None if binary else new, f"C{k}", single)
        up, hollow = y[dots] + binary * rng.uniform(-0.03, 0.03, len(dots)), censored[dots]
        colour = "0.25" if plan.by is None else f"C{k}"
        size, alpha = (10, 0.55) if len(at) < 1000 else (5, 0.3)
        style: Style = {"alpha": alpha, "zorder": 0.5 if len(dots) > _FEW or len(axes) == 1 else 3}
        ax.scatter(across[~hollow], up[~hollow], size, colour, linewidths=0, label="data", **style)
        if hollow.any():
            ax.scatter(
                across[hollow], up[hollow], 2 * size, colour, marker="+", linewidths=0.7, **style
            )
    for ax in axes:
        if apart:
            level_probabilities.name_levels(ax, tuple(map(spelt, levels[:_LEVELS])), 70 / side)
        elif not np.any(np.asarray(levels) % 1):
            ax.locator_params(axis="x", integer=True)
    response = plain(spec.recipe.response.text) + " / trials" * ("trials" in rows.known)
    upward = "probability" if categorical else f"P({event(spec)})" if binary else response
    _label(axes, side, plain(x), upward)
    note = f"The mean with its {percent(prob)} interval" + (
        "; the data are jittered." if binary else ", and in a lighter shade a new observation's."
    )
    note += " Crosses are censored rows, at their limits." * bool(censored[shown].any())
    if categorical:
        pairs = zip(spec.family.levels, level_probabilities.colours(spec.family), strict=True)
        canvas.key(figure, {plain(level, 24): {"color": c} for level, c in pairs}, response)
        axes[0].set_ylim(0, min(1.08 * max(ax.dataLim.y1 for ax in axes), 1.02))
        note = (
            f"Each level's probability with its {percent(prob)} interval; dots are observed shares."
        )
    elif plan.by is not None:
        used = sorted({each.line for each in plan.slices})
        entries = {spell(plan.lines[k]): {"color": f"C{k}"} for k in used}
        canvas.key(figure, entries, plain(plan.by))
    notes = *plan.notes, curves.note(), cut * apart, selection.subsampled(spec, data, rows), sampled
    return canvas.finish(figure, note, _group_note(spec, plan, rows), *notes)
