"""Coefficients or effects of one fit or of several, side by side."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import BayesRegError, check_fraction, listing, unknown
from bayesreg.data.table import label_of
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.plots import canvas, forest_layout, selection
from bayesreg.plots.canvas import Style, percent, plain
from bayesreg.plots.predictive import event
from bayesreg.posterior.effects import marginal_effects as analysis
from bayesreg.posterior.prediction.tables import Question

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The mean and interval of each row. Rows whose keys start alike stand together, and the other parts
# are the row's name.
type Table = dict[tuple[str, ...], np.ndarray]
type Fits = Mapping[Any, Posterior]

_ROWS, _INTERVALS, _MARKERS = 60, 150, "osD^vP<X>p"


def _listed(names: Any) -> list[str] | None:
    if names is None:
        return None
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not names or not all(isinstance(name, str) for name in names):
        raise BayesRegError(f"names must be a name or a list of them, or None; got {names!r:.80}.")
    return list(dict.fromkeys(names))


def _who(labels: Iterable[Any]) -> str:
    return ", ".join(plain(label, 30) for label in labels)


def _scales(scales: dict[Any, str]) -> tuple[str, str]:
    """The name of the axis, and a caution if the fits have no scale in common."""
    if len(kinds := dict.fromkeys(scales.values())) == 1:
        return next(iter(kinds)), ""
    parts = (f"{kind} for {_who(k for k in scales if scales[k] == kind)}" for kind in kinds)
    return (
        "different scales",
        f"The scales differ, so sizes cannot be compared: {'; '.join(parts)}.",
    )


def _linear_scale(spec: Spec) -> str:
    family, response = spec.family, event(spec)
    if family.ordered:
        return f"{family.link} of higher {response}, up to {plain(family.levels[-1], 24)}"
    if family.categorical:
        return f"log odds against {response} = {plain(family.levels[0], 24)}"
    return response if family.additive else f"{response} ({family.link} link)"


def _mean_scale(spec: Spec, parameter: str | None) -> str:
    family, response = spec.family, event(spec)
    if parameter is not None:
        return f"{plain(parameter)} of {response} ({plain(family.name)})"
    return f"P({response})" if family.events or family.qualitative else f"mean {response}"


def _codings(fits: Fits, shown: Iterable[str]) -> str:
    """A caution where one name has several meanings, as ``scale(x)`` has on other rows."""
    meanings: dict[str, set[str]] = {}
    for recipe in (posterior.spec.recipe for posterior in fits.values()):
        factors = (f for term in recipe.terms for f in term.factors if f.levels is not None)
        own = {f.source.text + end: (f.baseline, f.contrast) for f in factors for end in f.suffixes}
        for name, meaning in (own | recipe.state).items():
            text = json.dumps(meaning, sort_keys=True, default=lambda array: array.tolist())
            meanings.setdefault(name, set()).add(text)
    parts = [f":{label}".replace("~", ":") for label in shown]
    mixed = [k for k, own in meanings.items() if len(own) > 1 and any(f":{k}" in p for p in parts)]
    return (
        f"The fits code {_who(mixed[:5])}{' and more' * (len(mixed) > 5)} differently, with "
        f"another baseline or from other rows, so those coefficients cannot be compared."
    ) * bool(mixed)


def _draw(
    tables: dict[Any, Table], order: list[str], ratios: bool, axis: str, *notes: str
) -> Figure:
    """A fit labelled None needs no legend."""
    keys = list(dict.fromkeys(key for table in tables.values() for key in table))
    place = {name: k for k, name in enumerate(dict.fromkeys([*order, *(key[0] for key in keys)]))}
    keys.sort(key=lambda key: place[key[0]])
    total, count = len(keys), len(tables)
    keys = keys[: min(_ROWS, _INTERVALS // count)]
    texts: dict[tuple[Any, tuple[str, ...]], str] = {}
    for key in keys:
        own = {label: table[key] for label, table in tables.items() if key in table}
        numbers = forest_layout.spelt(np.array(list(own.values())), ratios)
        texts |= {(label, key): text for label, text in zip(own, numbers, strict=True)}
    edge, names = (
        max(map(len, texts.values())) + 2,
        [canvas.folded(", ".join(key[1:]), 50) for key in keys],
    )
    height = 0.12 + 0.16 * max(count, 1 + any("\n" in name for name in names))
    figure, ax = forest_layout.blank(names, range(len(keys)), len(keys) * height, edge)
    entries: dict[Any, Style] = {}
    for k, (label, table) in enumerate(tables.items()):
        entries[label] = {"color": f"C{k}", "marker": _MARKERS[k], "markersize": 4.5}
        rows = np.flatnonzero([key in table for key in keys])
        mean, lower, upper = np.reshape([table[keys[row]] for row in rows], (-1, 3)).T
        depths = rows + (k - (count - 1) / 2) / (count + 0.75)
        ax.hlines(depths, lower, upper, f"C{k}", linewidth=1.8, label="interval")
        ax.plot(mean, depths, linestyle="", label="mean", **entries[label])
        for row, depth in zip(rows, depths, strict=True):
            forest_layout.write(
                ax, texts[label, keys[row]], depth, edge, color=f"C{k}" if count > 1 else None
            )
    for middle in range(0, len(keys) * (count > 1), 2):
        ax.axhspan(middle - 0.5, middle + 0.5, color="0.5", alpha=0.08, linewidth=0, zorder=0)
    signed = ratios and any(table[key].min() <= 0 for table in tables.values() for key in table)
    forest_layout.reference(ax, ratios, log=ratios and not signed)
    if list(tables) != [None]:
        labels = [plain(label, 40) for label in tables]
        if len(set(labels)) < count:
            labels = [f"{k}: {label}" for k, label in enumerate(labels, 1)]
        canvas.key(figure, dict(zip(labels, entries.values(), strict=True)))
    absent = [label for label, table in tables.items() if not table.keys() & keys]
    ax.set_xlabel(axis)
    return canvas.finish(
        figure,
        *notes,
        "Some ratios reach below zero, so the axis is not logarithmic." * signed,
        f"None of these rows is in {_who(absent)}." * bool(absent),
        f"Showing {len(keys)} of {total:,} rows; name others to see them." * (total > len(keys)),
    )


def _check_count(fits: Fits) -> None:
    if len(fits) > len(_MARKERS):
        raise BayesRegError(
            f"There are {len(fits)} fits, and at most {len(_MARKERS)} can be told apart. Plot a "
            f"few at a time."
        )


def coefficients(fits: Fits, names: Any, prob: float) -> Figure:
    """By default the coefficients of every formula."""
    _check_count(fits)
    names, prob = _listed(names), check_fraction("prob", prob)
    tables: dict[Any, Table] = {}
    found, others = set(), False
    for label, posterior in fits.items():
        spec, layout = posterior.spec, posterior.spec.layout
        indices = {} if names else {s: layout.labels[s] for s in layout.indices("coef", "further")}
        for name in names or ():
            with suppress(BayesRegError):  # Another fit may have it.
                chosen = selection.parameters(spec, name, len(layout.labels)).indices
                indices = indices | {index: indices.get(index, name) for index in chosen}
                found.add(name)
        keys = [(name, layout.labels[index]) for index, name in indices.items()]
        tables[label] = dict(
            zip(keys, forest_layout.ends(posterior.flat[:, list(indices)], prob), strict=True)
        )
        others |= bool(np.isin(list(indices), layout.indices("further", "family")).any())
    if missing := [name for name in names or () if name not in found]:
        valid = dict.fromkeys(name for each in fits.values() for name in each.spec.layout.names)
        raise unknown("parameter", missing[0], valid)
    if not any(tables.values()):
        raise BayesRegError("These fits have no coefficients. Name parameters, as in names='cut'.")
    axis, caution = _scales({k: _linear_scale(fits[k].spec) for k in fits if tables[k]})
    return _draw(
        tables,
        names or [],
        False,
        f"coefficient: {axis}",
        f"Posterior means with {percent(prob)} intervals.",
        caution,
        "The family's further parameters, and their coefficients, have their own scales." * others,
        _codings(fits, {key[1] for table in tables.values() for key in table}),
    )


def _estimands(sentences: dict[Any, str]) -> list[str]:
    """Each different estimand once, with the fits that it is of if there are several."""
    kinds = dict.fromkeys(sentences.values())
    if len(kinds) == 1:
        return [plain(kind, 400) for kind in kinds]
    return [f"{_who(k for k in sentences if sentences[k] == s)}: {plain(s, 400)}" for s in kinds]


def effects(fits: Fits, names: Any, prob: float, options: dict[str, Any]) -> Figure:
    """The rows of ``Fit.effects``, which takes the ``options``."""
    _check_count(fits)
    names, prob = _listed(names), check_fraction("prob", prob)
    parameter, ratios = options.get("parameter"), options.get("kind") == "ratio"
    columns = {
        label: analysis.readers(each.spec, Question("mean", parameter).needs(each.spec))
        for label, each in fits.items()
    }
    anywhere = set[str]().union(*columns.values())
    if len(fits) > 1 and (missing := [name for name in names or () if name not in anywhere]):
        raise unknown("predictor column", missing[0], sorted(anywhere))
    tables: dict[Any, Table] = {label: {} for label in fits}
    new: dict[str, None] = {}
    estimands, medians = dict[Any, str](), False
    for label, posterior in fits.items():
        # A lone fit is asked for everything, so that it gives its own reason for a refusal.
        own = (
            names if names is None or len(fits) == 1 else [n for n in names if n in columns[label]]
        )
        if own == [] or (own is None and anywhere and not columns[label]):
            continue
        answers = analysis.effects(posterior, own, **options)
        index, new = answers.index.to_frame(), new | dict.fromkeys(answers.new_levels)
        table, estimands[label] = answers.table(prob), answers.estimand
        medians |= "medians" in table.attrs
        summaries = table[["mean", "lower", "upper"]].to_numpy()
        rows = zip(index.itertuples(index=False), summaries, strict=True)
        inner = [*index.columns[1:]]
        if posterior.spec.family.categorical:
            inner[-1] = posterior.spec.recipe.response.text
        for (effect, *rest), ends in rows:
            parts = (f"{k} = {label_of(v)}" for k, v in zip(inner, rest, strict=True))
            tables[label][effect, effect, *parts] = ends
    axis, caution = _scales({k: _mean_scale(fits[k].spec, parameter) for k in fits if tables[k]})
    unit = "x + 1 against x" if ratios else "per unit"
    return _draw(
        tables,
        [],
        ratios,
        f"{'ratio' if ratios else 'effect'}: {axis}",
        f"Average effects: posterior means with {percent(prob)} intervals. A number's is {unit}, "
        f"unless its values are named.",
        *_estimands(estimands),
        "Where few groups leave a row no stable mean, its dot is the median." * medians,
        caution,
        f"Some levels of {plain(listing(new))} are new to a fit." * bool(new),
    )
