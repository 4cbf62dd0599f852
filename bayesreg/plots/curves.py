"""Predictions along one predictor, over the data."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.analysis.recording import Record
from bayesreg.analysis.working import thinned
from bayesreg.base.errors import BayesRegError, check_choice, check_fraction
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.rows import Rows
from bayesreg.data.table import is_labels, label_of
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Group
from bayesreg.plots import canvas, categories, selection
from bayesreg.plots.canvas import Style, percent, plain
from bayesreg.plots.predictive import event

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_IN_BIN, _BINS = 40, 10
_DOTS, _GRID, _LEVELS, _COLOURS, _LISTED = 3000, 80, 40, 10, 6


def _has_levels(spec: Spec, column: pd.Series) -> bool:
    """Whether only the observed values make sense, as for a number under ``C()``."""
    recipe = spec.recipe
    ungrouped = (term for term in recipe.terms if not isinstance(term, Group))
    terms = tuple((f.source,) for term in ungrouped for f in term.factors if f.levels is not None)
    coded = Formula("", recipe.response, terms, (), (), frozenset(recipe.functions)).predictors
    grouping = any(column.name in group.by for group in recipe.groups)
    return is_labels(column) or grouping or column.name in coded


def _quantile(column: pd.Series, counts: np.ndarray, share: Any) -> Any:
    weights = counts if np.ptp(counts) else None  # With weights, NumPy sorts the whole column.
    return np.quantile(column.to_numpy(), share, method="inverted_cdf", weights=weights)[()]


def _typical(spec: Spec, column: pd.Series, counts: np.ndarray) -> Any:
    if not _has_levels(spec, column):
        return _quantile(column, counts, 0.5)
    codes, values = pd.factorize(column, sort=True)
    return values[np.bincount(codes, counts).argmax()]


def _spelt(value: Any) -> str:
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return f"{value:.6g}" if isinstance(value, float) and not whole else label_of(value)


def _spell(value: Any) -> str:
    return plain(_spelt(value), 24)


def _colours(spec: Spec, column: pd.Series, counts: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """The values of ``by`` that get a line, and the line that each row belongs to."""
    codes, values = pd.factorize(column, sort=True)
    if not _has_levels(spec, column) and len(values) > 5:
        chosen = np.unique(_quantile(column, counts, [0.1, 0.5, 0.9]))
        return np.digitize(column, (chosen[1:] + chosen[:-1]) / 2), list(chosen)
    if len(values) > _COLOURS:
        raise BayesRegError(
            f"by={column.name!r} has {len(values):,} levels, and at most {_COLOURS} can be told "
            f"apart. Pass data= with the rows of a few, or use plot.group_effects()."
        )
    return codes, list(values)


def _summaries(
    posterior: Posterior, grid: pd.DataFrame, varied: set[Any], prob: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Summaries of the mean and of a new observation.

    A group term that is not on show is zero for the mean, and a new group for an observation.
    """
    spec = posterior.spec
    rows = spec.recipe.encode(grid, response=False)
    typical, new = list(rows.terms), list(rows.terms)
    for k, (term, columns) in enumerate(zip(spec.recipe.terms, rows.terms, strict=True)):
        if isinstance(term, Group) and not set(term.by) <= varied:
            typical[k] = columns._replace(values=np.zeros_like(columns.values))
            new[k] = columns._replace(level=np.full(len(rows), len(term.levels)), new=("new",))
    predictive = posterior.predictive(seed)
    mean = predictive.summarise(replace(rows, terms=tuple(typical)), "mean", prob)
    observation = predictive.summarise(replace(rows, terms=tuple(new)), "response", prob)
    return mean, _shares(observation.T, rows).T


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
    for k, colour in enumerate(categories.colours(spec.family)):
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


def _held_note(spec: Spec, held: dict[str, Any], varied: set[Any]) -> str:
    hidden = [group for group in spec.recipe.groups if not set(group.by) <= varied]
    unused = {name for group in hidden for name in group.by}
    parts = [f"{plain(k, 30)} = {_spell(v)}" for k, v in held.items() if k not in unused]
    more = f" and {len(parts) - _LISTED:,} more" * (len(parts) > _LISTED)
    note = f"Held at their median or commonest value: {', '.join(parts[:_LISTED])}{more}."
    names = ", ".join(dict.fromkeys(plain(group.name) for group in hidden))
    groups = f" The mean is for an average level of {names}"
    groups += "." if spec.family.qualitative else ", and a new observation is from a new level."
    return note * bool(parts) + groups * bool(hidden)


def predictions(
    posterior: Posterior, x: str, by: str | None, data: Any, prob: float, seed: int
) -> Figure:
    """The mean and new observations along ``x``, with the other predictors held fixed."""
    spec, recipe, binary = posterior.spec, posterior.spec.recipe, posterior.spec.family.labelled
    prob, seed = check_fraction("prob", prob), check_seed(seed)
    check_choice("predictor", x, recipe.kinds)
    if by is not None:
        check_choice("predictor for by=", by, [name for name in recipe.kinds if name != x])
    sample = spec.open(data).sample()
    frame, rows = sample.frame, sample.rows
    at, _, sampled = selection.positions(rows.counts, _DOTS, seed)
    known = [recipe.known.column] if recipe.known and recipe.known.column else []
    known += recipe.observation.bounds.values()
    others = [name for name in dict.fromkeys([*recipe.kinds, *known]) if name not in (x, by)]
    held = {name: _typical(spec, frame[name], rows.counts) for name in others}
    lines, values = np.zeros(len(frame), dtype=int), [None]
    if by is not None:
        lines, values = _colours(spec, frame[by], rows.counts)
    codes, levels = pd.factorize(frame[x], sort=True)
    stepped = _has_levels(spec, frame[x])
    apart = is_labels(frame[x]) or (stepped and len(levels) <= _LEVELS) or len(levels) <= 2
    cut = f"Showing the first {_LEVELS} of {len(levels):,} levels." * (len(levels) > _LEVELS)

    # The colours are the levels' if the response has any, so each value of by gets a panel.
    panelled = spec.family.categorical
    figure, axes = categories.panels(len(values)) if panelled else canvas.blank((canvas.WIDTH, 4.4))
    rng, width = np.random.default_rng([seed, 6]), 0.7 / len(values) * (not panelled)
    y, censored = _shares(rows.response, rows), np.not_equal(*Record.of(rows)[1:])
    for k, value in enumerate(values):
        mine, dots, ax = lines == k, at[lines[at] == k], axes[k * panelled]
        if apart:
            present, shift = np.unique(codes[mine]), (k - (len(values) - 1) / 2) * width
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
        columns = held | {x: np.asarray(along)} | ({} if by is None else {by: value})
        grid = pd.DataFrame(columns).astype({name: frame[name].dtype for name in columns})
        mean, new = _summaries(posterior, grid, {x, by}, prob, seed)
        if panelled:
            _of_categories(
                ax, spec, place, mean, across, rows.response[dots], apart or np.ptp(place) == 0
            )
            ax.set_title("" if by is None else f"{plain(by, 20)} = {_spell(value)}")
            continue
        _draw(ax, place, mean, None if binary else new, f"C{k}", apart or np.ptp(place) == 0)
        up, hollow = y[dots] + binary * rng.uniform(-0.03, 0.03, len(dots)), censored[dots]
        colour = "0.25" if by is None else f"C{k}"
        size, alpha = (10, 0.55) if len(at) < 1000 else (5, 0.3)
        style: Style = {"alpha": alpha, "zorder": 0.5}
        ax.scatter(across[~hollow], up[~hollow], size, colour, linewidths=0, label="data", **style)
        if hollow.any():
            ax.scatter(
                across[hollow], up[hollow], 2 * size, colour, marker="+", linewidths=0.7, **style
            )
    for ax in axes:
        ax.set_xlabel(plain(x))
        if apart:
            categories.name_levels(ax, tuple(map(_spelt, levels[:_LEVELS])), 70 / min(len(axes), 3))
        elif not np.any(np.asarray(levels) % 1):
            ax.locator_params(axis="x", integer=True)
    response = plain(recipe.response.text) + " / trials" * ("trials" in rows.known)
    axes[0].set_ylabel("probability" if panelled else f"P({event(spec)})" if binary else response)
    note = f"The mean with its {percent(prob)} interval" + (
        "; the data are jittered." if binary else ", and in a lighter shade a new observation's."
    )
    note += " Crosses are censored rows, at their limits." * bool(censored.any())
    if panelled:
        pairs = zip(spec.family.levels, categories.colours(spec.family), strict=True)
        canvas.key(figure, {plain(level, 24): {"color": c} for level, c in pairs}, response)
        axes[0].set_ylim(0, min(1.08 * max(ax.dataLim.y1 for ax in axes), 1.02))
        note = (
            f"Each level's probability with its {percent(prob)} interval; dots are observed shares."
        )
    elif by is not None:
        canvas.key(figure, {_spell(v): {"color": f"C{k}"} for k, v in enumerate(values)}, plain(by))
    notes = _held_note(spec, held, {x, by}), cut * apart, selection.subsampled(spec, data, rows)
    return canvas.finish(figure, note, *notes, sampled)
