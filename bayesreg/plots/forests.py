"""Forest plots of parameters, effects and group effects, of one fit or of several."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import (
    BayesRegError,
    check_choice,
    check_fraction,
    check_known,
    listing,
    unknown,
)
from bayesreg.data.labels import label_of
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.plots import canvas, intervals, selection
from bayesreg.plots.base import FitPlots, Names
from bayesreg.plots.canvas import Style, percent, plain
from bayesreg.plots.intervals import Cell, Series, mean_and_interval
from bayesreg.posterior.effects import marginal_effects as analysis
from bayesreg.posterior.effects.estimand import Groups
from bayesreg.posterior.intervals import Summariser
from bayesreg.posterior.prediction.tables import Question

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The mean and interval of each row. Rows whose keys start alike stand together, and the other parts
# are the row's name.
type Table = dict[tuple[str, ...], np.ndarray]
type Fits = Mapping[Any, Posterior]

_ROWS = 60
_INTERVALS = 150
_MARKERS = "osD^vP<X>p"
_NAMED_LEVELS = 50
_GROUP_PANELS = 6


def _check_arguments(fits: Fits, names: Any, prob: float) -> list[str]:
    """Refuse too many fits, or bad ``names`` or ``prob``; return the distinct names, if any."""
    if len(fits) > len(_MARKERS):
        raise BayesRegError(
            f"There are {len(fits)} fits, and at most {len(_MARKERS)} can be told apart. Plot a "
            f"few at a time."
        )
    check_fraction("prob", prob)
    if names is None:
        return []
    names = selection.as_list(names)
    if not names or not all(isinstance(name, str) for name in names):
        raise BayesRegError(f"names must be a name or a list of them, or None; got {names!r:.80}.")
    return list(dict.fromkeys(names))


def _joined(labels: Iterable[Any]) -> str:
    """Escape some labels, and join them with commas."""
    return ", ".join(plain(label, 30) for label in labels)


def _fits_sharing(texts: dict[Any, str]) -> dict[str, str]:
    """Invert {fit's label: text} into {text: the labels of the fits that have it, joined}."""
    return {text: _joined(k for k in texts if texts[k] == text) for text in texts.values()}


def _common_scale(scales: dict[Any, str]) -> tuple[str, str]:
    """From each fit's scale, the label of the axis, and a caution if the scales differ."""
    if len(shared := _fits_sharing(scales)) == 1:
        return next(iter(shared)), ""
    parts = "; ".join(f"{scale} for {labels}" for scale, labels in shared.items())
    return "different scales", f"The scales differ, so sizes cannot be compared: {parts}."


def _coefficient_scale(spec: Spec) -> str:
    """An axis label for the scale of a model's coefficients, such as the response's log odds."""
    if spec.layout.inner:
        return _joined(canvas.linked(name, spec.layout.links[name]) for name in spec.layout.inner)
    # A level's own braces must not be taken for the template's.
    template = spec.response.coefficient_label(
        lambda level: plain(level, 24).replace("{", "{{").replace("}", "}}")
    )
    return canvas.response_label(spec, template)


def link_note(spec: Spec) -> str:
    """A sentence that names each parameter of a nonlinear curve whose formula has a link."""
    return " ".join(
        f"The coefficients of {name} are on the {each.link} scale."
        for name, each in spec.layout.inner.items()
        if each.link != "identity"
    )


def _effect_scale(spec: Spec, parameter: str | None) -> str:
    """The label of the scale of effects on the mean, or on an auxiliary ``parameter``."""
    if parameter is None:
        return canvas.response_label(spec, spec.response.mean_label)
    outcome = canvas.response_label(spec, "{outcome}")
    return f"{plain(parameter)} of {outcome} ({plain(spec.family.name)})"


def _coding_caution(fits: Fits, shown: Iterable[str]) -> str:
    """A caution if the fits give one of the ``shown`` names different meanings, or else nothing.

    That happens when a factor has another baseline, or ``scale(x)`` was learned from other rows.
    """
    meanings: dict[str, set[str]] = {}
    for recipe in (posterior.spec.recipe for posterior in fits.values()):
        factors = (f for term in recipe.terms for f in term.factors if f.levels is not None)
        own = {f.source.text + end: (f.baseline, f.contrast) for f in factors for end in f.suffixes}
        for name, meaning in (own | recipe.state).items():
            text = json.dumps(meaning, sort_keys=True, default=lambda array: array.tolist())
            meanings.setdefault(name, set()).add(text)
    parts = [f":{label}".replace("~", ":") for label in shown]
    mixed = [k for k, own in meanings.items() if len(own) > 1 and any(f":{k}" in p for p in parts)]
    if not mixed:
        return ""
    return (
        f"The fits code {_joined(mixed[:5])}{' and more' if len(mixed) > 5 else ''} differently, "
        f"with another baseline or from other rows, so those coefficients cannot be compared."
    )


def _side_by_side(
    tables: dict[Any, Table], order: list[str], ratios: bool, axis: str, *notes: str
) -> Figure:
    """Draw a forest plot with each fit's intervals in its own colour, and their numbers beside.

    ``tables`` maps each fit's label to the (mean, lower, upper) of its rows; a lone label None
    gives no legend. Rows named in ``order`` come first. ``ratios`` asks for a log axis, ``axis`` is
    its label, and ``notes`` make the caption.
    """
    keys = list(dict.fromkeys(key for table in tables.values() for key in table))
    order = [*order, *(key[0] for key in keys)]
    keys.sort(key=lambda key: order.index(key[0]))
    total = len(keys)
    count = len(tables)
    keys = keys[: min(_ROWS, _INTERVALS // count)]
    # A row's numbers have the same decimals in every fit.
    texts = [
        iter(intervals.as_text(np.array([t[key] for t in tables.values() if key in t]), ratios))
        for key in keys
    ]
    series = []
    cells = []
    for k, table in enumerate(tables.values()):
        rows = np.flatnonzero([key in table for key in keys])
        shift = (k - (count - 1) / 2) / (count + 0.75)
        ends = np.reshape([table[keys[row]] for row in rows], (-1, 3))
        style: Style = {"color": f"C{k}", "marker": _MARKERS[k], "markersize": 4.5}
        series.append(Series(ends, rows + shift, style))
        colour = {"color": f"C{k}"} if count > 1 else {}
        cells += [Cell(next(texts[row]), row + shift, colour) for row in rows]
    names = [canvas.folded(", ".join(key[1:]), 50) for key in keys]
    height = len(keys) * (0.12 + 0.16 * max(count, 1 + any("\n" in name for name in names)))
    figure, ax = intervals.forest(names, range(len(keys)), series, [cells], height, ratios)
    for middle in range(0, len(keys), 2) if count > 1 else ():
        ax.axhspan(middle - 0.5, middle + 0.5, color="0.5", alpha=0.08, linewidth=0, zorder=0)
    if list(tables) != [None]:
        labels = [plain(label, 40) for label in tables]
        if len(set(labels)) < count:
            labels = [f"{k}: {label}" for k, label in enumerate(labels, 1)]
        canvas.legend(figure, {label: own.style for label, own in zip(labels, series, strict=True)})
    absent = [label for label, table in tables.items() if not table.keys() & keys]
    signed = ratios and ax.get_xscale() != "log"
    ax.set_xlabel(axis)
    return canvas.finish(
        figure,
        *notes,
        "Some ratios reach below zero, so the axis is not logarithmic." if signed else "",
        f"None of these rows is in {_joined(absent)}." if absent else "",
        f"Showing {len(keys)} of {total:,} rows; name others to see them."
        if total > len(keys)
        else "",
    )


def _parameter_table(posterior: Posterior, asked_as: dict[int, str], prob: float) -> Table:
    """The posterior (mean, lower, upper) of some parameters, as rows for a forest plot.

    ``asked_as`` maps each parameter's position in a draw to the name that the user gave, which may
    be that of a whole term. A row's key is (that name, the parameter's own name).
    """
    keys = [(name, posterior.spec.layout.labels[index]) for index, name in asked_as.items()]
    return dict(zip(keys, mean_and_interval(posterior.flat[:, list(asked_as)], prob), strict=True))


def coefficients(fits: Fits, names: Any, prob: float) -> Figure:
    """Plot the named parameters of several fits; by default the coefficients of every formula."""
    names = _check_arguments(fits, names, prob)
    tables: dict[Any, Table] = {}
    found = set()
    auxiliary = False
    for label, posterior in fits.items():
        layout = posterior.spec.layout
        known = selection.positions_by_name(posterior.spec)
        asked_as = {} if names else {s: layout.labels[s] for s in layout.indices("coef", "further")}
        for name in names:
            for index in known.get(name, ()):  # Another fit may have it.
                asked_as.setdefault(index, name)
                found.add(name)
        tables[label] = _parameter_table(posterior, asked_as, prob)
        of_family = layout.indices("further", "family")
        auxiliary |= any(index >= layout.mu_width and index in of_family for index in asked_as)
    if missing := [name for name in names if name not in found]:
        valid = dict.fromkeys(name for each in fits.values() for name in each.spec.layout.names)
        raise unknown("parameter", missing[0], valid)
    if not any(tables.values()):
        raise BayesRegError("These fits have no coefficients. Name parameters, as in names='cut'.")
    axis, caution = _common_scale({k: _coefficient_scale(fits[k].spec) for k in fits if tables[k]})
    own_scales = "The family's further parameters, and their coefficients, have their own scales."
    return _side_by_side(
        tables,
        names,
        False,
        f"coefficient: {axis}",
        f"Posterior means with {percent(prob)} intervals.",
        caution,
        own_scales if auxiliary else "",
        _coding_caution(fits, {key[1] for table in tables.values() for key in table}),
    )


def effects(fits: Fits, names: Any, prob: float, options: dict[str, Any]) -> Figure:
    """Draw a forest plot of the average marginal effects of the predictors ``names`` in each fit.

    ``options`` are keywords of ``Fit.effects``.
    """
    names = _check_arguments(fits, names, prob)
    parameter = options.get("parameter")
    ratios = options.get("kind") == "ratio"
    columns = {
        label: analysis.readers(each.spec, Question("mean", parameter).needs(each.spec))
        for label, each in fits.items()
    }
    anywhere = set[str]().union(*columns.values())
    if len(fits) > 1:
        check_known("predictor column", names, sorted(anywhere))
    tables: dict[Any, Table] = {label: {} for label in fits}
    new: dict[str, None] = {}
    estimands = dict[Any, str]()
    medians = False
    for label, posterior in fits.items():
        # A lone fit is asked for everything, so that it gives its own reason for a refusal.
        own = [name for name in names if len(fits) == 1 or name in columns[label]]
        if not own and (names or (anywhere and not columns[label])):
            continue
        answers = analysis.effects(posterior, own or None, **options)
        index = answers.index.to_frame()
        new = new | dict.fromkeys(answers.new_levels)
        table = answers.table(Summariser.of(prob))
        estimands[label] = answers.estimand
        medians |= "medians" in table.attrs
        summaries = table[["mean", "lower", "upper"]].to_numpy()
        rows = zip(index.itertuples(index=False), summaries, strict=True)
        spec = posterior.spec
        inner = spec.response.effect_index_names([*index.columns[1:]], spec.recipe.response.text)
        for (effect, *rest), ends in rows:
            parts = (f"{k} = {label_of(v)}" for k, v in zip(inner, rest, strict=True))
            tables[label][effect, effect, *parts] = ends
    axis, caution = _common_scale(
        {k: _effect_scale(fits[k].spec, parameter) for k in fits if tables[k]}
    )
    unit = "x + 1 against x" if ratios else "per unit"
    shared = _fits_sharing(estimands)
    return _side_by_side(
        tables,
        [],
        ratios,
        f"{'ratio' if ratios else 'effect'}: {axis}",
        f"Average effects: posterior means with {percent(prob)} intervals. A number's is {unit}, "
        f"unless its values are named.",
        *((f"{own}: " if len(shared) > 1 else "") + plain(s, 400) for s, own in shared.items()),
        "Where few groups leave a row no stable mean, its dot is the median." if medians else "",
        caution,
        f"Some levels of {plain(listing(new))} are new to a fit." if new else "",
    )


class ForestPlots(FitPlots):
    """The forest plots of one fit."""

    def forest(self, parameters: Names = None, *, prob: float = 0.9) -> Figure:
        """Plot posterior means and intervals on one axis; at most 60 parameters."""
        chosen = selection.parameters(self._spec, parameters, _ROWS)
        table = _parameter_table(self._posterior, dict.fromkeys(chosen.indices, ""), prob)
        reading = f"Posterior means with {percent(prob)} intervals."
        return _side_by_side(
            {None: table}, [], False, "", reading, plain(link_note(self._spec), 300), chosen.note
        )

    def group_effects(self, group: str | None = None, *, prob: float = 0.9) -> Figure:
        """Plot every level's effect in order of size; up to 50 levels are named.

        Parameters
        ----------
        group : str, optional
            One grouping factor, as in the formula; by default all.
        prob : float
        """
        spec = self._spec
        if not spec.recipe.groups:
            raise BayesRegError(
                "This model has no group effects. Add a term such as (1 | g), or use forest()."
            )
        if group is not None:
            check_choice("group", group, dict.fromkeys(term.name for term in spec.recipe.groups))
        every = [
            (term, block.first + k * len(term.levels), f"{name}|{term.name}")
            for block, term in zip(spec.group_priors, spec.recipe.groups, strict=True)
            for k, name in enumerate(term.design.names)
            if group in (None, term.name)
        ]
        shown = every[:_GROUP_PANELS]
        columns = len(shown) if len(shown) <= 3 else (len(shown) + 1) // 2
        lines = max(len(t.levels) if len(t.levels) <= _NAMED_LEVELS else 20 for t, _, _ in shown)
        size = (max(canvas.WIDTH, 3.5 * columns), -(-len(shown) // columns) * (1.3 + 0.17 * lines))
        figure, axes = canvas.blank(size, len(shown), columns)
        orders: dict[str, np.ndarray] = {}
        for ax, (term, start, name) in zip(axes, shown, strict=True):
            count = len(term.levels)
            side = plain(term.name)
            ends = mean_and_interval(self._posterior.flat[:, start : start + count], prob)
            order = np.argsort(ends[:, 0], kind="stable")
            if count <= _NAMED_LEVELS:  # The panels of one group then share an order.
                order = orders.setdefault(term.name, order)
                names = [plain(term.levels[k], 30) for k in order]
                style = {}
            else:
                names = []
                style = {"linewidth": 0.4, "markersize": 1, "markeredgecolor": "black"}
                side = f"{count:,} levels of {side}, in order"
            intervals.draw(ax, names, range(count), [Series(ends[order], range(count), style)])
            ax.invert_yaxis()  # The largest is at the top.
            ax.set(xlabel=plain(name), ylabel=side)
        note = f"Departures from the overall coefficient: means with {percent(prob)} intervals."
        cut = (
            f"Showing {len(shown)} of {len(every)} effects; choose others with group= or forest()."
        )
        return canvas.finish(
            figure, note, plain(link_note(spec), 300), cut if len(every) > len(shown) else ""
        )

    def effects(
        self,
        name: Names = None,
        *,
        prob: float = 0.9,
        data: Any = None,
        values: Sequence[Any] | None = None,
        parameter: str | None = None,
        by: Any = None,
        weights: Any = None,
        kind: str = "difference",
        groups: Groups = None,
        seed: int = 0,
    ) -> Figure:
        """Plot up to 60 rows of ``fit.effects``, with its arguments; ratios get a log axis."""
        options = {"data": data, "values": values, "parameter": parameter, "by": by}
        options |= {"weights": weights, "kind": kind, "groups": groups, "seed": seed}
        return effects({None: self._posterior}, name, prob, options)
