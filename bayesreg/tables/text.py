"""Write a table as Markdown, as text for a terminal, and as a DataFrame."""

from __future__ import annotations

import math
import re
import textwrap

import pandas as pd

from bayesreg.tables.cells import Estimate, Number
from bayesreg.tables.sheet import Sheet

# An underscore inside a word is no emphasis, and is left to keep names such as body_mass readable.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$^@#{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
# What would start a list or underline a heading, at the start of a line.
_BLOCK = re.compile(r"^(\d*)([-+=.):])")
_WIDTH = 88


def _escaped(text: str) -> str:
    """Markdown that shows ``text`` as it is."""
    return _MARKUP.sub(r"\\\g<0>", text)


def _aligned(lines: list[list[str]]) -> list[list[str]]:
    """The cells padded to the widths of their columns; the first is set left and the rest right."""
    first, *rest = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    return [[line[0].ljust(first), *map(str.rjust, line[1:], rest)] for line in lines]


def markdown(sheet: Sheet) -> str:
    """A pipe table, as GitHub, Jupyter, Quarto and Pandoc read it."""
    headings = list(sheet.statistics)
    if sheet.names:
        headings = [f"{name}: {each}" for name, each in zip(sheet.owners, headings, strict=True)]
    forms = {"section": "*{}*", "heading": "**{}**", "indented": "&emsp;{}"}
    lines = [["", *map(_escaped, headings)]]
    for row in sheet.rows:
        label = forms.get(row.kind, "{}").format(_escaped(row.label))
        lines.append([label, *map(_escaped, sheet.lines(row))])
    header, *body = _aligned(lines)
    rule = [":" + "-" * (len(header[0]) - 1), *(f":{'-' * (len(h) - 2)}:" for h in header[1:])]
    parts = [
        f"**{_escaped(sheet.caption)}**" if sheet.caption else "",
        "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *body)),
        *(_BLOCK.sub(r"\1\\\2", _escaped(note)) for note in sheet.notes),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def printed(sheet: Sheet) -> str:
    """Aligned columns, with rules."""
    heads = [["", *sheet.owners]] if sheet.names else []
    heads.append(["", *sheet.statistics])
    body = [
        [f"  {row.label}" if row.kind == "indented" else row.label, *sheet.lines(row)]
        for row in sheet.rows
    ]
    texts = ["   ".join(line) for line in _aligned(heads + body)]
    rule = "-" * len(texts[0])
    lines = [sheet.caption] if sheet.caption else []
    lines += [*texts[: len(heads)], rule]
    for row, text in zip(sheet.rows, texts[len(heads) :], strict=True):
        lines += [rule, text] if row.ruled else [text]
    notes = (textwrap.fill(note, _WIDTH, break_on_hyphens=False) for note in sheet.notes)
    return "\n".join(line.rstrip() for line in (*lines, rule, *notes))


def frame(sheet: Sheet) -> pd.DataFrame:
    """The rows and cells as the table shows them, with its notes in ``attrs``."""
    columns = pd.Index(sheet.statistics)
    if all(count == 1 for _, count in sheet.names) and sheet.names:
        columns = pd.Index(sheet.owners)
    elif sheet.names:
        columns = pd.MultiIndex.from_arrays([sheet.owners, columns])
    index = pd.Index([row.label for row in sheet.rows], name="term")
    table = pd.DataFrame([sheet.lines(row) for row in sheet.rows], index, columns)
    table.attrs = {"statistics": list(sheet.statistics), "notes": list(sheet.notes)}
    return table


def numbers(sheet: Sheet) -> pd.DataFrame:
    """A row for each cell that holds a number, before any rounding."""
    owners = sheet.owners or [""] * len(sheet.statistics)
    records = []
    for row in sheet.rows:
        for owner, statistic, cell in zip(owners, sheet.statistics, row.cells, strict=True):
            if isinstance(cell, Estimate | Number):
                found = cell[:3] if isinstance(cell, Estimate) else (cell.value, math.nan, math.nan)
                records.append((owner, "" if row.kind == "fact" else statistic, *row.place, *found))
    names = ["model", "statistic", "section", "heading", "term", "estimate", "lower", "upper"]
    return pd.DataFrame(records, columns=names)
