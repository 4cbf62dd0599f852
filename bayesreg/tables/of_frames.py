"""A table of effects, averages or ratios as the columns of a table for a paper."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import Any

import pandas as pd

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.labels import label_of
from bayesreg.numerics.rounding import decimals_for, written
from bayesreg.tables import cells, wording
from bayesreg.tables.cells import Cell, Estimate, Number, Texts
from bayesreg.tables.names import Names, level
from bayesreg.tables.sheet import FACTS, MAIN, REFERENCE, Column, Entry, Result

_NEEDED = ("mean", "lower", "upper")
_REGIONS = ("p_below", "p_rope", "p_above")
_STATISTICS = (*_NEEDED, "sd", "median", *_REGIONS, "p_best", "expected_loss")
# Three probabilities that were each rounded to one decimal place can miss 1 by 0.15.
_LEAST_TOTAL = 0.85
# An index of these names has rows that need no heading.
_PLAIN = ("effect", "rows", "parameter", None)
# A row's heading and label, and its position in the frame; a reference row has none.
type Line = tuple[str, str, int | None]


def _check(frame: pd.DataFrame, prob: float | None, interval: str | None) -> None:
    """Refuse a frame without estimates, or whose intervals are not those that were asked for."""
    numeric = frame.select_dtypes("number").columns
    if not (frame.columns.is_unique and all(name in numeric for name in _NEEDED)) or frame.empty:
        raise BayesRegError(
            f"table() takes a fit, or a table with rows of {listing(_NEEDED)}, as effects() and "
            f"average() give. This has {len(frame):,} rows and the columns {listing(frame)}."
        )
    if not frame.index.is_unique:
        raise BayesRegError(
            f"The rows {listing(frame.index[frame.index.duplicated()], 3)} occur twice. To set "
            f"tables side by side, pass them by name, as in {{'a': first, 'b': second}}."
        )
    for name, asked in (("prob", prob), ("interval", interval)):
        if asked is not None and name not in frame.attrs:
            raise BayesRegError(
                f"This table does not record its intervals, and table() cannot compute them again "
                f"with {name}={asked!r}. Leave {name} out. If they were computed so, say that with "
                f"attrs[{name!r}] = {asked!r}."
            )
        if asked is not None and asked != frame.attrs[name]:
            raise BayesRegError(
                f"These intervals were computed with {name}={frame.attrs[name]!r}, so they cannot "
                f"be shown with {name}={asked!r}. Pass {name}= to the call that made the table."
            )


def _check_probabilities(frame: pd.DataFrame) -> None:
    """Refuse probabilities that were rescaled with the estimates, as by ``100 * effects``."""
    found = frame.select_dtypes("number").filter([*_REGIONS, "p_best"])
    wrong = ((found < 0) | (found > 1)).any(axis=None)
    if set(_REGIONS) <= set(found):
        wrong |= (found[list(_REGIONS)].sum(axis=1, skipna=False) < _LEAST_TOTAL).any()
    # Among all the rows that best() gave, some level wins every draw.
    if "p_best" in found and len(frame) == len(frame.attrs.get("mcse_p_best", ())):
        wrong |= found["p_best"].sum() < _LEAST_TOTAL
    if wrong:
        raise BayesRegError(
            f"The values of {listing(found)} are no longer probabilities, as happens when the "
            f"whole table is rescaled. To change the units, rescale only {listing(_NEEDED)} and "
            f"any 'expected_loss'."
        )


def _indexed(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with the labels of its rows in its index, if ``reset_index`` took them out."""
    if frame.index.names != [None] or not pd.api.types.is_integer_dtype(frame.index):
        return frame
    leading = list(takewhile(lambda name: name not in _STATISTICS, frame.columns))
    if not (frame.columns.is_unique and 0 < len(leading) < len(frame.columns)):
        return frame
    indexed = frame.set_index(leading)
    return indexed if indexed.index.is_unique else frame


def _lines(frame: pd.DataFrame, names: Names) -> Iterator[Line]:
    """Arrange the rows under a heading for each factor, or each value of the first index."""
    index = frame.index
    titles = [names.of(str(name)) for name in index.names]
    effects = frame.attrs.get("effects", {}) if index.names[0] in _PLAIN else {}
    seen = set()
    for k, key in enumerate(index):
        values = [level(label_of(v)) for v in (key if isinstance(index, pd.MultiIndex) else [key])]
        first = values[0]
        column, contrast, own, baseline = effects.get(first, (first, "", None, None))
        name = names.of(column)
        rest = ", ".join(f"{n} = {v}" for n, v in zip(titles[1:], values[1:], strict=True))
        if rest and "p_best" in frame:  # The levels that compete with each other stand together.
            yield rest, f"{titles[0]} = {first}", k
        elif rest and index.names[0] in _PLAIN:
            yield f"{name}: {contrast}" if contrast else name, rest, k
        elif rest:
            yield f"{titles[0]} = {first}", rest, k
        elif baseline is not None:
            if column not in seen:
                seen.add(column)
                yield name, level(baseline), None
            yield name, level(own), k
        elif contrast:
            yield name, contrast, k
        elif index.names[0] in _PLAIN:
            yield "", name, k
        else:
            yield titles[0], first, k


def _probabilities(frame: pd.DataFrame) -> dict[str, str]:
    """The heading of each column of probabilities that the frame has."""
    headings = {"p_below": "P(below)", "p_rope": "P(inside)", "p_above": "P(above)"}
    if rope := frame.attrs.get("rope"):
        low, high = (f"{end:.10g}" for end in rope)
        inside = (
            f"< {high}" if low == "-inf" else f"> {low}" if high == "inf" else f"{low} to {high}"
        )
        possible = {
            "p_below": (f"P(< {low})", low != "-inf"),
            "p_rope": (f"P({inside})", low != high),
            "p_above": (f"P(> {high})", high != "inf"),
        }
        headings = {name: heading for name, (heading, can) in possible.items() if can}
    headings["p_best"] = "P(best)"
    return {name: heading for name, heading in headings.items() if name in frame}


def _notes(frame: pd.DataFrame, lines: list[Line], centre: str) -> Iterator[str]:
    """The sentences on what a frame's numbers are."""
    attrs = frame.attrs
    if "estimand" in attrs:
        yield attrs["estimand"]
    if frame.index.names[0] == "effect":
        effects = attrs.get("effects", {})
        if any(not effects[k][1] for k in frame.index.unique(0) if k in effects):
            yield f"A numeric variable's {'ratio' if attrs.get('ratio') else 'effect'} is per unit."
    if "expected_loss" in frame:
        yield "The expected loss is the posterior mean of how far a level falls short of the best."
    keys = attrs.get("medians", ())
    medians = [
        f"{heading} ({label})" if heading else label
        for heading, label, k in lines
        if k is not None and frame.index[k] in keys
    ]
    if len(medians) == len(frame):
        centre, medians = "median", []
    if "prob" in attrs and "interval" in attrs:
        # A table of predictions does not say of what, so its intervals may be predictive.
        credible = "response" in attrs
        yield wording.interval_note(f"{centre}s", attrs["prob"], attrs["interval"], credible)
    if medians:
        yield f"Those with long tails are medians instead: {'; '.join(medians)}."
    if reason := attrs.get("separation"):
        yield wording.SEPARATED.format(reason)
    if attrs.get("failed_checks"):
        yield wording.FAILED_CHECKS


def _loss(value: float, mean: Estimate, digits: int) -> Number:
    """An expected loss, with no more decimals than ``digits`` gives either it or its ``mean``."""
    if math.isnan(value):
        return Number(value, "")
    places = [
        each for each in (decimals_for(value, digits), mean.decimals(digits)) if each is not None
    ]
    return Number(value, written(value, min(places, default=None)))


def result(
    frame: pd.DataFrame,
    prob: float | None,
    interval: str | None,
    names: Names,
    digits: int,
) -> Result:
    """The columns and the notes of a table from ``effects``, ``best`` or their like."""
    frame = _indexed(frame)
    _check(frame, prob, interval)
    _check_probabilities(frame)
    attrs = frame.attrs
    prob = attrs.get("prob")
    lines = list(_lines(frame, names))
    ratio = bool(attrs.get("ratio"))
    centre = "median" if "median" in frame else "mean"
    numbers = frame[[centre, "lower", "upper"]].to_numpy(dtype=float).tolist()
    estimates = [Estimate(v, low, high, prob or 0.9, ratio and low > 0) for v, low, high in numbers]

    def column(statistic: Texts, found: list[Any], reference: Cell = "") -> Column:
        """A column that has one of the cells ``found`` for each row of the frame."""
        entries = [
            Entry(MAIN, heading, label, reference if k is None else found[k])
            for heading, label, k in lines
        ]
        return Column(statistic, entries)

    name = attrs.get("statistic", "Ratio" if ratio else "Estimate")
    statistic = name, wording.interval_heading(prob, attrs.get("interval"))
    columns = [column(statistic, estimates, REFERENCE)]
    for name, heading in _probabilities(frame).items():
        columns.append(column((heading, ""), [*map(cells.probability, frame[name])]))
    if "expected_loss" in frame:
        losses = map(partial(_loss, digits=digits + 1), frame["expected_loss"], estimates)
        columns.append(column(("Expected loss", ""), list(losses)))
    if response := attrs.get("response"):
        text, event = response
        text = names.expression(Source(text, False)) + ("" if event is None else f" = {event}")
        columns[0].entries.append(Entry(FACTS, "", "Response", text))
    return Result(columns, list(_notes(frame, lines, centre)))
