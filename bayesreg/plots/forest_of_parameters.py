"""The forest plot of coefficients, or of any named parameters."""

from __future__ import annotations

import json
from collections.abc import Iterable
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import BayesRegError, check_flag, listing, unknown
from bayesreg.data.rows import MU
from bayesreg.model.spec import Spec
from bayesreg.plots import canvas, forest_axes, forest_layout, selection
from bayesreg.plots.canvas import percent, plain
from bayesreg.plots.forest_axes import Place
from bayesreg.plots.forest_layout import Fits, Rows, Table
from bayesreg.plots.intervals import mean_and_interval
from bayesreg.posterior import standardized as standardization

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _coefficient_scale(spec: Spec) -> str:
    """An axis label for the scale of a model's coefficients, such as the response's log odds."""
    if spec.layout.inner:
        return forest_layout.joined(
            canvas.linked(name, spec.layout.links[name]) for name in spec.layout.inner
        )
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
    names = forest_layout.joined(mixed[:5]) + (" and more" if len(mixed) > 5 else "")
    return (
        f"The fits code {names} differently, with another baseline or from other rows, so those "
        f"coefficients cannot be compared."
    )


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
    return tables, [*forest_layout.sentences(meanings), left_out if lacking else ""]


def _axis_label(fits: Fits, formula: str, standardized: bool) -> tuple[str, str]:
    """The label of an axis of one ``formula``'s coefficients, and a caution if the fits' differ."""
    scale, caution = forest_layout.common_scale(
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
    rows, cut = _clearest_rows(forest_layout.all_rows(tables, []), forest_layout.room(tables))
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
    return forest_layout.side_by_side(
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
    names = forest_layout.check_arguments(fits, names, prob)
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
    rows = forest_layout.all_rows(tables, names)
    rows, cut = forest_layout.first_rows(
        _largest_first(rows) if sort else rows, forest_layout.room(tables)
    )
    axis, caution = _axis_label({k: fits[k] for k in fits if tables[k]}, MU, standardized)
    if None in fits and not set(fits[None].spec.layout.indices("coef")).issuperset(chosen[None]):
        axis = "standardised value" if standardized else ""
    own_scales = "The family's further parameters, and their coefficients, have their own scales."
    return forest_layout.side_by_side(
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
