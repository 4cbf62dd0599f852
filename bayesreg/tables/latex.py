"""Write a table as LaTeX that needs no package, and uses booktabs' rules if that is loaded."""

from __future__ import annotations

import math
import re
import unicodedata
from functools import cache
from itertools import accumulate, islice
from typing import NamedTuple

from bayesreg.base.errors import DataWarning, listing, warn
from bayesreg.tables.cells import Texts
from bayesreg.tables.sheet import REFERENCE, Row, Sheet

# The characters that a bare LaTeX can set: Latin and Greek letters, and the usual signs.
_RANGES = (
    *((0x20, 0x148), (0x14A, 0x17F), (0x391, 0x3A9), (0x3B1, 0x3C9), (0x2010, 0x2022)),
    *((0x2080, 0x2089), (0x2190, 0x2194)),
)
_SIGNS = "…‰′€™℃−√∞≈≠≤≥"
# These commands are missing from the default font encoding.
_ONLY_IN_T1 = re.compile(r"\\(guillemot|[DT]H|[dt]h|DJ|dj|NG|ng|k\{|textquotedbl$|quote\w+base)")
# What pylatexenc gives for these sets another glyph, joins a neighbour, or needs a package.
_OWN = {
    "|": r"\textbar",
    "`": r"\textasciigrave",
    '"': r"\textquotedbl",
    "[": "[",
    "*": "*",
    "\N{NON-BREAKING HYPHEN}": r"\mbox{-}",
}
# The width, in characters, that a column of labels keeps before the type is made smaller.
_LABELS = 24


class _Size(NamedTuple):
    """A size of type, in which about so many ``characters`` and ``lines`` fit on a page."""

    command: str
    characters: int
    lines: int


_SIZES = (
    _Size("", 70, 38),
    _Size(r"\small", 78, 42),
    _Size(r"\footnotesize", 86, 48),
    _Size(r"\scriptsize", 94, 56),
)


class _Format(NamedTuple):
    """The ``size`` of the type, and the ``widths`` of the columns in characters.

    In a ``wrapped`` table the columns have those widths, and each interval is below its estimate.
    """

    size: _Size
    widths: list[int]
    wrapped: bool

    def paragraph(self, width: int) -> str:
        """How a tabular declares a column that wraps at this ``width``."""
        return rf"p{{\dimexpr{width / self.size.characters:.3f}\linewidth-2\tabcolsep}}"

    @property
    def columns(self) -> str:
        """The columns as a tabular declares them."""
        if not self.wrapped:
            return "l" + "c" * (len(self.widths) - 1)
        return "".join(map(self.paragraph, self.widths))


@cache
def _commands() -> dict[str, str]:
    """What stands for each character that LaTeX would not set as it is."""
    from pylatexenc.latexencode import get_builtin_uni2latex_dict

    known = {
        chr(code): command
        for code, command in get_builtin_uni2latex_dict().items()
        if chr(code) in _SIGNS or any(low <= code <= high for low, high in _RANGES)
    }
    in_t1 = r"\fontencoding{T1}\selectfont"
    return {
        character: f"{{{in_t1 if _ONLY_IN_T1.match(command) else ''}{command}}}"
        for character, command in (known | _OWN).items()
    } | {character: rf"\{character}" for character in "#$%&_{}"}


def _escaped(text: str) -> str:
    """LaTeX that sets ``text`` as it is."""
    commands = _commands()
    written = "".join(commands.get(each, each) for each in unicodedata.normalize("NFC", text))
    return re.sub(r"([-',])(?=\1)", r"\1{}", written)


def _breakable(text: str, width: int) -> str:
    """`_escaped`, with places to break any word that would run out of a column of this width."""
    most = width - 3
    words = []
    for word in text.split(" "):
        pieces = re.findall(rf".{{1,{most - 1}}}?(?:[_.:(]|$)|.{{1,{most // 2}}}", word)
        words.append(r"\allowbreak{}".join(map(_escaped, pieces if len(word) > most else [word])))
    return " ".join(words)


def _number(text: str) -> str:
    """A number or an interval, with true minus signs and powers of ten."""
    text = re.sub(r"e([-+]\d+)", lambda found: rf"$\times10^{{{int(found[1])}}}$", _escaped(text))
    return re.sub(r"(?<!{)-", "$-$", text)


def _width(*texts: str) -> int:
    """The characters that a column of ``texts`` takes, with margins, wide signs and powers."""
    powers = (len(re.findall(r"\de[-+]", text)) for text in texts)
    return 3 + max(
        len(t) + (t.count("-") + 1) // 2 + 2 * k for t, k in zip(texts, powers, strict=True)
    )


def _format(sheet: Sheet) -> _Format:
    """The largest type in which the table fits across a page, if possible with one line a row."""
    rows = [row for row in sheet.rows if row.kind != "section"]
    lines = [["", *sheet.statistics], *([f"  {row.label}", *sheet.lines(row)] for row in rows)]
    if sheet.names:
        lines.append(["", *(name[::count] for name, count in sheet.names for _ in range(count))])
    widths = [_width(*column) for column in zip(*lines, strict=True)]
    for size in _SIZES[:-1]:
        if sum(widths) <= size.characters:
            return _Format(size, widths, False)
    columns = zip(sheet.headings, *(sheet.texts(row) for row in rows), strict=True)
    # These columns have narrower margins. A word or an interval cannot be broken.
    least = [_width(REFERENCE, *(interval for _, interval in column)) - 1 for column in columns]
    first = min(widths[0], _LABELS)
    size = next((each for each in _SIZES[1:] if first + sum(least) <= each.characters), _SIZES[-1])
    # The labels get what they need of the spare room, but at most half if others need it too.
    spare = max(size.characters - sum(widths[1:]), size.characters // 2)
    first = max(first, min(widths[0], spare, size.characters - sum(least)))
    room = max(size.characters - first, sum(least))
    return _Format(size, [first, *(each * room // sum(least) for each in least)], True)


def _cell(texts: Texts, wrapped: bool, width: int, number: bool = True) -> str:
    """A cell or a heading, with any interval."""
    if not texts[1]:
        return _breakable(texts[0], width)
    text, interval = map(_number if number else _escaped, texts)
    return rf"{text}\par\mbox{{{interval}}}" if wrapped else f"{text} {interval}"


def _line(cells: list[str], wrapped: bool) -> str:
    """One row of a tabular."""
    if not wrapped:
        return " & ".join(cells) + r" \\"
    first, *rest = cells
    centred = (rf"\centering {cell}" if cell else "" for cell in rest)
    return " & ".join([rf"\raggedright {first}", *centred]) + r" \tabularnewline"


def _row(sheet: Sheet, row: Row, form: _Format) -> str:
    """A row's label and cells."""
    if row.kind == "section":
        return rf"\multicolumn{{{1 + len(row.cells)}}}{{l}}{{\textit{{{_escaped(row.label)}}}}} \\"
    first, *widths = form.widths
    label = _breakable(row.label, first)
    if row.kind == "heading":
        label = rf"\textbf{{{label}}}"
    elif row.kind == "indented":
        label = (r"\leftskip1em\relax " if form.wrapped else r"\quad ") + label
    cells = zip(sheet.texts(row), widths, strict=True)
    return _line(
        [label, *(_cell(texts, form.wrapped, width) for texts, width in cells)], form.wrapped
    )


def _header(sheet: Sheet, form: _Format) -> list[str]:
    """The row of the results' names, if they have any, and that of the statistics."""
    wrapped = form.wrapped
    headings = zip(sheet.headings, form.widths[1:], strict=True)
    statistics = _line(["", *(_cell(each, wrapped, k, False) for each, k in headings)], wrapped)
    if not sheet.names:
        return [statistics]
    widths = iter(form.widths[1:])
    names = []
    for name, count in sheet.names:
        width = sum(islice(widths, count))
        column, start = (form.paragraph(width), r"\centering ") if wrapped else ("c", "")
        names.append(rf"\multicolumn{{{count}}}{{{column}}}{{{start}{_breakable(name, width)}}}")
    return [_line(["", *names], False), statistics]


def _pages(sheet: Sheet, form: _Format) -> list[tuple[Row, ...]]:
    """The rows of each float, which cannot break across pages. A heading stays with its rows."""
    heights = []
    for row in sheet.rows:
        cells = zip([(row.label, ""), *sheet.texts(row)], form.widths, strict=True)
        lines = (math.ceil(len(text) / (width - 2)) + bool(rest) for (text, rest), width in cells)
        heights.append(max(1, *lines) if form.wrapped else 1)
    heights[-1] += sum(math.ceil(len(note) / _SIZES[-2].characters) for note in sheet.notes)
    ends = [0, *accumulate(heights)]
    # Pages of even length, with some slack, leave no float with a row or two.
    most = min(form.size.lines, ends[-1] // math.ceil(ends[-1] / form.size.lines) + 4)
    starts = [0]
    for k in range(1, len(sheet.rows)):
        if ends[k + 1] - ends[starts[-1]] > most:
            while k > starts[-1] + 1 and sheet.rows[k - 1].kind in ("section", "heading"):
                k -= 1
            starts.append(k)
    return [sheet.rows[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]


def floats(sheet: Sheet, label: str | None) -> str:
    """A ``table`` environment; or several, one after another, if the rows need several pages."""
    form = _format(sheet)
    wrapped = form.wrapped
    if sum(form.widths) > form.size.characters:
        warn(
            f"The table's {len(sheet.headings)} columns are wider than an upright page. Set it "
            f"sideways, or show fewer results in one table.",
            DataWarning,
        )
    pages = _pages(sheet, form)
    lines = []
    for page, rows in enumerate(pages, 1):
        lines += [r"\begin{table}[htbp]", rf"\centering{form.size.command}"]
        lines += [rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom")]
        if wrapped:
            lines.append(r"\setlength{\tabcolsep}{3pt}")
        if page > 1:
            lines.append(r"\textit{Continued}\par\smallskip")
        elif sheet.caption or label:
            lines.append(rf"\caption{{{_escaped(sheet.caption)}}}")
            lines += [rf"\label{{{label}}}"] if label else []
        lines += [rf"\begin{{tabular}}{{{form.columns}}}", r"\toprule", *_header(sheet, form)]
        for k, row in enumerate(rows):
            lines += [r"\midrule"] if row.ruled or not k else []
            lines.append(_row(sheet, row, form))
        lines += [r"\bottomrule", r"\end{tabular}"]
        if sheet.notes and page == len(pages):
            notes = r"\par ".join(map(_escaped, sheet.notes))
            lines += [
                r"\par\smallskip",
                rf"\parbox{{\linewidth}}{{\footnotesize\raggedright {notes}}}",
            ]
        lines.append(r"\end{table}")
    text = "\n".join(lines) + "\n"
    if others := sorted({character for character in text if not character.isascii()}):
        warn(
            f"The table has the characters {listing(others, 8)}, which are written as they are. "
            f"pdfLaTeX may need a package for them, and XeLaTeX a font that has them.",
            DataWarning,
        )
    return text
