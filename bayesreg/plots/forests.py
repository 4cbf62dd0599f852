"""Forest plots of parameters, effects and group effects, of one fit or of several."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import (
    BayesRegError,
    check_choice,
    check_flag,
    check_fraction,
    check_known,
    listing,
    unknown,
)
from bayesreg.data.labels import label_of
from bayesreg.data.rows import MU
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.plots import canvas, forest_axes, intervals, selection
from bayesreg.plots.base import FitPlots, Names
from bayesreg.plots.canvas import Style, percent, plain
from bayesreg.plots.forest_axes import Key, Place
from bayesreg.plots.intervals import Cell, Series, mean_and_interval
from bayesreg.posterior import standardized as standardization
from bayesreg.posterior.effects import marginal_effects as analysis
from bayesreg.posterior.effects.estimand import Groups
from bayesreg.posterior.intervals import Rope, Summariser
from bayesreg.posterior.prediction.tables import Question

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The mean and interval of each row. Rows whose keys start alike stand together, and the other parts
# are the row's name.
type Table = dict[Key, np.ndarray]
# The same for several fits: each row has a line for every fit that has it.
type Rows = dict[Key, np.ndarray]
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


def _rows(tables: dict[Any, Table], order: list[str]) -> Rows:
    """Every row that some fit has. Those of the terms in ``order`` come first."""
    keys = list(dict.fromkeys(key for table in tables.values() for key in table))
    places = {term: k for k, term in enumerate(dict.fromkeys([*order, *(key[0] for key in keys)]))}
    keys.sort(key=lambda key: places[key[0]])
    return {key: np.array([own[key] for own in tables.values() if key in own]) for key in keys}


def _room(tables: dict[Any, Table]) -> int:
    """The most rows to show of so many fits."""
    return min(_ROWS, _INTERVALS // len(tables))


def _first_rows(rows: Rows, most: int) -> tuple[Rows, str]:
    """At most the first ``most`` rows, and a note of any left out."""
    note = f"Showing {most} of {len(rows):,} rows; name others to see them."
    return dict(islice(rows.items(), most)), note if len(rows) > most else ""


def _clearest_rows(rows: Rows, most: int) -> tuple[Rows, str]:
    """At most the ``most`` rows that are furthest from zero, in their order, and a note."""
    if len(rows) <= most:
        return rows, ""
    distance = {k: (abs(own[:, 0]) / (own[:, 2] - own[:, 1])).max() for k, own in rows.items()}
    kept = set(sorted(rows, key=lambda key: -distance[key])[:most])
    note = (
        f"Showing the {most} of {len(rows):,} slopes that are furthest from zero for their "
        f"uncertainty; name others to see them."
    )
    return {key: own for key, own in rows.items() if key in kept}, note


def _largest_first(rows: Rows) -> Rows:
    """Order the terms by their largest absolute mean. A term's rows stay together."""
    size: dict[str, float] = {}
    for (term, *_), own in rows.items():
        size[term] = max(size.get(term, 0), np.abs(own[:, 0]).max())
    return dict(sorted(rows.items(), key=lambda row: -size[row[0][0]]))


def _panel(tables: dict[Any, Table], keys: list[Key], ratios: bool) -> intervals.Panel:
    """The rows ``keys``, with each fit's intervals in its own colour and their numbers beside."""
    count = len(tables)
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
    line = 0.12 + 0.16 * max(count, 1 + any("\n" in name for name in names))
    return intervals.Panel(names, range(len(keys)), series, [cells], line * len(keys))


def _side_by_side(
    tables: dict[Any, Table], panels: list[tuple[str, list[Key]]], ratios: bool, *notes: str
) -> Figure:
    """Draw a forest plot of one fit or of several.

    ``tables`` maps each fit's label to the (mean, lower, upper) of its rows; a lone label None
    gives no legend. Each of the ``panels`` is the label of an axis and the rows on it. ``ratios``
    asks for a log axis, and ``notes`` make the caption.
    """
    drawn = [_panel(tables, keys, ratios) for _, keys in panels]
    figure, axes = intervals.forest(drawn, ratios)
    for ax, (label, keys) in zip(axes, panels, strict=True):
        ax.set_xlabel(label)
        for middle in range(0, len(keys), 2) if len(tables) > 1 else ():
            ax.axhspan(middle - 0.5, middle + 0.5, color="0.5", alpha=0.08, linewidth=0, zorder=0)
    if list(tables) != [None]:
        labels = [plain(label, 40) for label in tables]
        if len(set(labels)) < len(tables):
            labels = [f"{k}: {label}" for k, label in enumerate(labels, 1)]
        styles = (own.style for own in drawn[0].series)
        canvas.legend(figure, dict(zip(labels, styles, strict=True)))
    shown = {key for _, keys in panels for key in keys}
    absent = [label for label, table in tables.items() if shown.isdisjoint(table)]
    signed = ratios and axes[0].get_xscale() != "log"
    return canvas.finish(
        figure,
        *notes,
        "Some ratios reach below zero, so the axis is not logarithmic." if signed else "",
        f"None of these rows is in {_joined(absent)}." if absent else "",
    )


def _sentences(of_fits: dict[Any, str]) -> list[str]:
    """Each distinct sentence about the fits, escaped; if they differ, after the fits' labels."""
    shared = _fits_sharing(of_fits)
    return [
        (f"{labels}: " if len(shared) > 1 else "") + plain(sentence, len(sentence))
        for sentence, labels in shared.items()
    ]


def _parameter_tables(
    fits: Fits, chosen: dict[Any, dict[int, str]], prob: float, standardized: bool, named: bool
) -> tuple[dict[Any, Table], list[str]]:
    """Each fit's posterior (mean, lower, upper) of some parameters, and sentences on their units.

    ``chosen`` maps each parameter's position in a draw to its term, or to the name that the user
    gave. A parameter without a standardised form is an error if it was ``named``, and is otherwise
    left out.
    """
    tables: dict[Any, Table] = {}
    meanings = {}
    lacking: dict[str, None] = {}
    for label, posterior in fits.items():
        keys = [(term, posterior.spec.layout.labels[k]) for k, term in chosen[label].items()]
        theta = posterior.flat
        if standardized and keys:
            scaled, meanings[label] = standardization.of(posterior)
            theta = scaled.reshape(theta.shape)
        draws = theta[:, list(chosen[label])]
        absent = np.isnan(draws[0])
        lacking |= dict.fromkeys(name for _, name in compress(keys, absent))
        keys = list(compress(keys, ~absent))
        draws = draws[:, ~absent]
        tables[label] = dict(zip(keys, mean_and_interval(draws, prob), strict=True))
    if lacking and (named or not any(tables.values())):
        raise BayesRegError(
            f"There is no standardised form of {listing(lacking, 5)}. Name other parameters, or "
            f"leave standardized= out."
        )
    left_out = f"Left out, as they have no standardised form: {plain(listing(lacking, 5), 200)}."
    return tables, [*_sentences(meanings), left_out if lacking else ""]


def _axis_label(fits: Fits, formula: str, standardized: bool) -> tuple[str, str]:
    """The label of an axis of one ``formula``'s coefficients, and a caution if the fits' differ."""
    scale, caution = _common_scale(
        {
            label: _coefficient_scale(each.spec)
            if formula == MU
            else plain(canvas.linked(formula, each.spec.layout.links[formula]))
            for label, each in fits.items()
        }
    )
    return f"{'standardised ' if standardized else ''}coefficient: {scale}", caution


def _default_forest(
    fits: Fits, places: dict[Any, dict[int, Place]], prob: float, standardized: bool, sort: bool
) -> Figure:
    """Plot the parameters in each fit's ``places``, on as many axes as their scales need."""
    terms = {label: {k: place.term for k, place in own.items()} for label, own in places.items()}
    tables, units = _parameter_tables(fits, terms, prob, standardized, named=False)
    rows, cut = _clearest_rows(_rows(tables, []), _room(tables))
    place_of = {place.term: place for own in places.values() for place in own.values()}
    scales: dict[tuple[str, str], Rows] = {}
    for key, ends in rows.items():
        scales.setdefault(place_of[key[0]][1:], {})[key] = ends
    panels = []
    cautions = []
    lost = False
    for (formula, _), own in scales.items():
        label = ""
        if formula:
            users = {k: fits[k] for k, table in tables.items() if not table.keys().isdisjoint(own)}
            label, caution = _axis_label(users, formula, standardized)
            cautions.append(caution)
        own = _largest_first(own) if sort else own
        lost |= bool(formula and not standardized and forest_axes.lost_at_zero(own))
        panels += [
            (label, keys) for keys in ([[*own]] if standardized else forest_axes.by_units(own))
        ]
    others = dict.fromkeys(
        each.spec.layout.labels[index]
        for label, each in fits.items()
        for index in each.spec.layout.overall
        if index not in places[label]
    )
    return _side_by_side(
        tables,
        panels,
        False,
        f"Posterior means with {percent(prob)} intervals.",
        *units,
        "Each panel has its own axis." if len(panels) > 1 else "",
        "The slopes' units differ widely; standardized=True compares their sizes." if lost else "",
        f"Not shown: {plain(listing(others, 4), 160)}." if others else "",
        *dict.fromkeys(cautions),
        _coding_caution(fits, [name for _, name in rows]),
        *dict.fromkeys(plain(link_note(each.spec), 300) for each in fits.values()),
        cut,
    )


def coefficients(
    fits: Fits, names: Any, prob: float, standardized: bool = False, sort: bool = False
) -> Figure:
    """Plot the named parameters of several fits; by default the slopes of every formula."""
    names = _check_arguments(fits, names, prob)
    check_flag("standardized", standardized)
    check_flag("sort", sort)
    if not names:
        places = {label: forest_axes.slopes(each.spec) for label, each in fits.items()}
        if not any(places.values()):
            places = {k: forest_axes.intercepts_and_scales(each.spec) for k, each in fits.items()}
        return _default_forest(fits, places, prob, standardized, sort)
    chosen: dict[Any, dict[int, str]] = {label: {} for label in fits}
    found = set()
    auxiliary = False
    for label, posterior in fits.items():
        layout = posterior.spec.layout
        known = selection.positions_by_name(posterior.spec)
        for name in names:
            for index in known.get(name, ()):  # Another fit may have it.
                chosen[label].setdefault(index, name)
                found.add(name)
        of_family = layout.indices("further", "family")
        auxiliary |= any(index >= layout.mu_width and index in of_family for index in chosen[label])
    if missing := [name for name in names if name not in found]:
        valid = dict.fromkeys(name for each in fits.values() for name in each.spec.layout.names)
        raise unknown("parameter", missing[0], valid)
    tables, units = _parameter_tables(fits, chosen, prob, standardized, named=True)
    rows = _rows(tables, names)
    rows, cut = _first_rows(_largest_first(rows) if sort else rows, _room(tables))
    axis, caution = _axis_label({k: fits[k] for k in fits if tables[k]}, MU, standardized)
    if None in fits and not set(fits[None].spec.layout.indices("coef")).issuperset(chosen[None]):
        axis = "standardised value" if standardized else ""
    own_scales = "The family's further parameters, and their coefficients, have their own scales."
    return _side_by_side(
        tables,
        [(axis, list(rows))],
        False,
        f"Posterior means with {percent(prob)} intervals.",
        *units,
        caution,
        own_scales if auxiliary else "",
        _coding_caution(fits, [name for _, name in rows]),
        *dict.fromkeys(plain(link_note(each.spec), 300) for each in fits.values()),
        cut,
    )


def effects(fits: Fits, names: Any, prob: float, options: dict[str, Any]) -> Figure:
    """Draw a forest plot of the average marginal effects of the predictors ``names`` in each fit.

    ``options`` are keywords of ``Fit.effects``.
    """
    names = _check_arguments(fits, names, prob)
    parameter = options.get("parameter")
    ratios = options.get("kind") == "ratio"
    options = dict(options)
    interval = options.pop("interval", "eti")
    summariser = Summariser.of(prob, interval, options.pop("rope", None), null=float(ratios))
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
        table = answers.table(summariser)
        estimands[label] = answers.estimand
        medians |= "medians" in table.attrs
        summaries = table[["mean", "lower", "upper"]].to_numpy()
        rows = zip(index.itertuples(index=False), summaries, strict=True)
        spec = posterior.spec
        inner = spec.response.effect_index_names([*index.columns[1:]], spec.recipe.response.text)
        for (effect, *rest), ends in rows:
            where = dict(zip(inner, map(label_of, rest), strict=True))
            name = f"{effect} at {where.pop(effect)}" if effect in where else effect
            tables[label][effect, name, *(f"{k} = {v}" for k, v in where.items())] = ends
    axis, caution = _common_scale(
        {k: _effect_scale(fits[k].spec, parameter) for k in fits if tables[k]}
    )
    unit = "compares x + 1 with x" if ratios else "is per unit"
    numeric = any(key[0] in anywhere for table in tables.values() for key in table)
    shown, cut = _first_rows(_rows(tables, []), _room(tables))
    shape = "highest-density " if interval == "hdi" else ""
    figure = _side_by_side(
        tables,
        [(f"{'ratio' if ratios else 'effect'}: {axis}", list(shown))],
        ratios,
        f"Posterior means with {percent(prob)} {shape}intervals.",
        f"The effect of a numeric column {unit}." if numeric else "",
        *_sentences(estimands),
        "Where few groups leave a row no stable mean, its dot is the median." if medians else "",
        caution,
        f"Some levels of {plain(listing(new))} are new to a fit." if new else "",
        "Dashed lines bound the region of practical equivalence." if summariser.rope else "",
        cut,
    )
    for end in set(summariser.rope or ()) - {-np.inf, np.inf}:
        figure.axes[0].axvline(end, color="C3", linestyle="--", linewidth=0.8, label="rope")
    return figure


class ForestPlots(FitPlots):
    """The forest plots of one fit."""

    def forest(
        self,
        parameters: Names = None,
        *,
        prob: float = 0.9,
        standardized: bool = False,
        sort: bool = False,
    ) -> Figure:
        """Plot the posterior means and intervals of the slopes, or of any parameters; at most 60.

        Parameters
        ----------
        parameters : str or list of str, optional
            Parameters as in ``summary()``, whole terms such as ``"species"``, or whole group
            effects such as ``"Intercept|g"``, which all go on one axis. By default the slopes,
            without intercepts, cutpoints or scales. Each formula then has its own axis, and so do
            slopes if their units would leave three or more as dots at zero.
        prob : float
            The mass of the equal-tailed interval.
        standardized : bool
            Rescale the slopes as ``summary(standardized=True)`` does, so that their sizes can be
            compared whatever their columns' units.
        sort : bool
            Put the terms with the largest absolute means first.

        Returns
        -------
        matplotlib.figure.Figure
        """
        if parameters is not None:
            valid = selection.positions_by_name(self._spec)
            parameters = selection.known_names("parameters", "parameter", parameters, valid)
        return coefficients({None: self._posterior}, parameters, prob, standardized, sort)

    def group_effects(self, group: str | None = None, *, prob: float = 0.9) -> Figure:
        """Plot every level's effect in order of size; up to 50 levels are named.

        Parameters
        ----------
        group : str, optional
            One grouping factor, as in the formula; by default all.
        prob : float
            The mass of the equal-tailed interval.

        Returns
        -------
        matplotlib.figure.Figure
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
        pairs: str | Mapping[Any, Mapping[Any, float]] = "baseline",
        rope: Rope = None,
        interval: str = "eti",
    ) -> Figure:
        """Plot up to 60 rows of ``fit.effects``, with their estimand in the caption.

        Parameters
        ----------
        name : str or list of str, optional
            The columns whose effects to plot; by default all.
        prob : float
            The mass of the interval.
        data, values, parameter, by, weights, groups, seed, pairs, interval
            As in `Fit.effects`.
        kind : {"difference", "ratio"}
            As in `Fit.effects`. Ratios get a log axis.
        rope : (float, float) or float, optional
            A region of practical equivalence, whose ends are drawn as dashed lines.

        Returns
        -------
        matplotlib.figure.Figure
        """
        options = {"data": data, "values": values, "parameter": parameter, "by": by}
        options |= {"weights": weights, "kind": kind, "groups": groups, "seed": seed}
        options |= {"pairs": pairs, "rope": rope, "interval": interval}
        return effects({None: self._posterior}, name, prob, options)
