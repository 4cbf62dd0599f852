"""A table of effects, averages or ratios as the columns of a table for a paper."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data.labels import label_of
from bayesreg.numerics.rounding import decimals_for, written
from bayesreg.tables import cells, wording
from bayesreg.tables.cells import Cell, Estimate, Number, Texts
from bayesreg.tables.sheet import FACTS, MAIN, REFERENCE, Column, Entry, Heading, Result

_NEEDED = ("mean", "lower", "upper")
# A row's heading and label, and its position in the frame; a reference row has none.
type Line = tuple[Heading, str, int | None]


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
        if asked is not None and asked != frame.attrs.get(name, asked):
            raise BayesRegError(
                f"These intervals were computed with {name}={frame.attrs[name]!r}, so they cannot "
                f"be shown with {name}={asked!r}. Pass {name}= to the call that made the table."
            )


def _lines(frame: pd.DataFrame, labels: Mapping[str, str]) -> Iterator[Line]:
    """Arrange the rows under a heading for each factor, or each value of the first index."""
    index = frame.index
    names = [labels.get(name, name) for name in map(str, index.names)]
    effects = frame.attrs.get("effects", {}) if index.names[0] == "effect" else {}
    seen = set()
    for k, key in enumerate(index):
        first, *rest = map(label_of, key if isinstance(index, pd.MultiIndex) else [key])
        column, contrast, level, baseline = effects.get(first, (first, "", None, None))
        name = labels.get(column, column)
        if rest:
            title = f"{name}: {contrast}" if contrast else name
            if not effects and index.names[0] not in ("rows", "parameter", None):
                title = f"{names[0]} = {first}"
            label = ", ".join(f"{n} = {v}" for n, v in zip(names[1:], rest, strict=True))
            yield Heading(first, title), label, k
        elif baseline is not None:
            heading = Heading((column, "levels"), name)
            if column not in seen:
                seen.add(column)
                yield heading, baseline, None
            yield heading, level, k
        elif contrast:
            yield Heading((column, "contrasts"), name), contrast, k
        elif effects or index.names[0] in ("effect", "rows", "parameter", None):
            yield Heading(first), name, k
        else:
            yield Heading(index.names[0], names[0]), first, k


def _probabilities(frame: pd.DataFrame) -> dict[str, str]:
    """The heading of each column of probabilities that the frame has."""
    headings = {"p_below": "P(below)", "p_rope": "P(inside)", "p_above": "P(above)"}
    if rope := frame.attrs.get("rope"):
        low, high = (f"{end:g}" for end in rope)
        headings = {"p_below": f"P(< {low})", "p_rope": f"P({low} to {high})"}
        headings["p_above"] = f"P(> {high})"
        if low == high:
            del headings["p_rope"]
    headings["p_best"] = "P(best)"
    return {name: heading for name, heading in headings.items() if name in frame}


def _loss(value: float, mean: Estimate, digits: int) -> Number:
    """An expected loss, to a digit more than its mean: that of the best level is small."""
    places = [
        each for each in (decimals_for(value, digits), mean.decimals(digits)) if each is not None
    ]
    return Number(value, written(value, min(places, default=None)))


def result(
    frame: pd.DataFrame,
    prob: float | None,
    interval: str | None,
    labels: Mapping[str, str],
    digits: int,
) -> Result:
    """The columns and the notes of a table from ``effects``, ``best`` or their like."""
    _check(frame, prob, interval)
    attrs = frame.attrs
    prob = attrs.get("prob", prob)
    interval = attrs.get("interval", interval)
    labels = {**attrs.get("labels", {}), **labels}
    lines = list(_lines(frame, labels))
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

    statistic = "Ratio" if ratio else "Estimate", wording.interval_heading(prob, interval)
    columns = [column(statistic, estimates, REFERENCE)]
    for name, heading in _probabilities(frame).items():
        columns.append(column((heading, ""), [*map(cells.probability, frame[name])]))
    if "expected_loss" in frame:
        losses = map(partial(_loss, digits=digits + 1), frame["expected_loss"], estimates)
        columns.append(column(("Expected loss", ""), list(losses)))
    if response := attrs.get("response"):
        text, event = response
        text = labels.get(text, text) + ("" if event is None else f" = {event}")
        columns[0].entries.append(Entry(FACTS, Heading("facts"), "Response", text))

    notes = [attrs["estimand"]] if "estimand" in attrs else []
    if prob and interval:
        notes.append(wording.interval_note(f"{centre}s", prob, interval))
    if medians := [key for key in attrs.get("medians", ()) if key in frame.index]:
        notes.append(f"The estimates of {listing(medians)} are medians, as they have long tails.")
    return Result(columns, notes + [wording.FAILED_CHECKS] * bool(attrs.get("failed_checks")))
