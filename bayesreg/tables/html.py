"""Write a table as HTML that keeps its look when it is pasted into a word processor.

A word processor drops style sheets and the borders of rows, so every cell carries its own style.
"""

from __future__ import annotations

from html import escape

from bayesreg.tables.cells import Texts
from bayesreg.tables.sheet import Row, Sheet

_RULE = "1px solid"
# Spaces indent, since a word processor may pad all cells alike, and leaves no room for a margin.
_FORMS = {"section": "<i>{}</i>", "heading": "<b>{}</b>", "indented": 4 * "&nbsp;" + "{}"}


def _cell(
    content: str, tag: str = "td", first: bool = False, style: str = "", attributes: str = ""
) -> str:
    """A cell of markup. The ``first`` of a row is set left, and the others are centred."""
    side = "left" if first else "center"
    shared = f"border:none;padding:2px 8px;text-align:{side};vertical-align:top"
    # A word processor would give loose text the spacing of a paragraph.
    hanging = ' style="margin-left:12pt;text-indent:-12pt"' if first else ""
    block = f'<div align="{side}"{hanging}>{content}</div>'
    return f'<{tag}{attributes} valign="top" style="{shared}{style}">{block}</{tag}>'


def _content(texts: Texts) -> str:
    """A cell's markup. On a narrow screen its interval moves, whole, below its estimate."""
    text, interval = map(escape, texts)
    return f'{text} <span style="white-space:nowrap">{interval}</span>' if interval else text


def _header(sheet: Sheet) -> list[str]:
    """The row of the results' names, if they have any, and that of the statistics."""
    top = f";border-top:{_RULE}"
    rows = []
    if sheet.names:
        names = (
            _cell(escape(name), "th", style=top, attributes=f' colspan="{count}"')
            for name, count in sheet.names
        )
        rows.append(_cell("", "th", True, top) + "".join(names))
    style = f";border-bottom:{_RULE}" + (";font-weight:normal" if sheet.names else top)
    statistics = (_cell(_content(texts), "th", style=style) for texts in sheet.headings)
    return [*rows, _cell("", "th", True, style) + "".join(statistics)]


def _row(sheet: Sheet, row: Row, last: bool) -> str:
    """The cells of one row."""
    style = f";border-top:{_RULE}" if row.ruled else ""
    style += f";border-bottom:{_RULE}" if last else ""
    label = _FORMS.get(row.kind, "{}").format(escape(row.label))
    if row.kind == "section":
        return _cell(label, "td", True, style, f' colspan="{1 + len(row.cells)}"')
    first = _cell(label, first=True, style=style)
    return first + "".join(_cell(_content(texts), style=style) for texts in sheet.texts(row))


def fragment(sheet: Sheet) -> str:
    """The table with its caption and notes, to place in a page or a notebook."""
    body = [_row(sheet, row, k == len(sheet.rows)) for k, row in enumerate(sheet.rows, 1)]
    notes = "<br>".join(map(escape, sheet.notes))
    lines = [
        # These classes stop a notebook from reading the text between two dollar signs as maths.
        '<div class="tex2jax_ignore mathjax_ignore" style="max-width:100%;overflow-x:auto">',
        *([f"<p><b>{escape(sheet.caption)}</b></p>"] if sheet.caption else []),
        '<table cellspacing="0" cellpadding="4" style="border-collapse:collapse;margin-left:0">',
        "<thead>",
        *(f"<tr>{row}</tr>" for row in _header(sheet)),
        "</thead>",
        "<tbody>",
        *(f"<tr>{row}</tr>" for row in body),
        "</tbody>",
        "</table>",
        *([f'<p style="max-width:40em"><small>{notes}</small></p>'] if notes else []),
        "</div>",
    ]
    return "\n".join(lines) + "\n"


def page(sheet: Sheet) -> str:
    """A whole page, which states its encoding."""
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(sheet.caption or 'Table')}</title>\n</head>\n"
        f"<body>\n{fragment(sheet)}</body>\n</html>\n"
    )
