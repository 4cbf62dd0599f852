"""Set the columns of several results side by side, under shared headings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bayesreg.base.errors import printable
from bayesreg.tables import cells
from bayesreg.tables.cells import Cell, Texts

REFERENCE = "reference"

type Kind = Literal["section", "heading", "entry", "indented", "fact"]


class Section(NamedTuple):
    """A part of the table, with any ``title``. Parts stand in the order of their ``rank``."""

    rank: int
    title: str = ""


MAIN = Section(0)
FACTS = Section(9)


class Entry(NamedTuple):
    """One cell, and its row. Without a ``heading``, the row stands by itself."""

    section: Section
    heading: str
    label: str
    cell: Cell


class Column(NamedTuple):
    """The ``entries`` of one ``statistic``, such as ("Odds ratio", "(90% interval)")."""

    statistic: Texts
    entries: list[Entry]


class Result(NamedTuple):
    """The ``columns`` that one fit or one table of effects fills, and the ``notes`` on them."""

    columns: list[Column]
    notes: list[str]


class Row(NamedTuple):
    """A line of the table. ``place`` has the texts of its section and heading, and its label."""

    kind: Kind
    label: str
    cells: tuple[Cell, ...]
    place: tuple[str, str, str]
    ruled: bool = False


@dataclass(frozen=True)
class Sheet:
    """All that a table shows, as plain text without control characters.

    ``names`` has each result's name with its number of columns; it is empty for a lone result. A
    ``ruled`` row has a line above it, and each of the ``notes`` is a paragraph.
    """

    names: tuple[tuple[str, int], ...]
    headings: tuple[Texts, ...]
    rows: tuple[Row, ...]
    notes: tuple[str, ...]
    caption: str
    digits: int

    def texts(self, row: Row) -> list[Texts]:
        """Each of a row's cells as its text and that of any interval."""
        return [cells.texts(cell, self.digits) for cell in row.cells]

    def lines(self, row: Row) -> list[str]:
        """Each of a row's cells as one line of text."""
        return [" ".join(texts).strip() for texts in self.texts(row)]

    @property
    def statistics(self) -> list[str]:
        """Each column's heading as one line of text."""
        return [" ".join(texts).strip() for texts in self.headings]

    @property
    def owners(self) -> list[str]:
        """The name of the result in each column; empty for a lone result."""
        return [name for name, count in self.names for _ in range(count)]


def plain(text: str) -> str:
    """A user's text on one line, with its control characters escaped."""
    return printable(" ".join(text.split()))


def _interleaved[T: Hashable](orders: Iterable[Sequence[T]]) -> list[T]:
    """The items of several lists, once each. A new item goes before the next known one."""
    merged: list[T] = []
    for order in orders:
        known = set(merged)
        waiting: list[T] = []
        for item in dict.fromkeys(order):
            if item not in known:
                waiting.append(item)
            elif waiting:
                at = merged.index(item)
                merged[at:at], waiting = waiting, []
        merged += waiting
    return merged


type _Blocks = dict[tuple[str, str], dict[tuple[str, int], Cell]]


def _tree(column: Column) -> dict[Section, _Blocks]:
    """A column's cells by section, block and row. A block is a heading's rows, or a lone row.

    Rows that read alike are numbered, so that none takes the place of another.
    """
    tree: dict[Section, _Blocks] = {}
    seen: Counter[tuple[Section, str, str]] = Counter()
    for section, heading, label, cell in column.entries:
        seen[section, heading, label] += 1
        block = tree.setdefault(section, {}).setdefault((heading, "" if heading else label), {})
        block[label, seen[section, heading, label]] = plain(cell) if isinstance(cell, str) else cell
    return tree


def _rows(columns: Sequence[Column]) -> list[Row]:
    """The lines of the table. Entries of different columns share one if they read alike."""
    tree = [_tree(column) for column in columns]
    blank = ("",) * len(columns)
    rows: list[Row] = []
    for section in sorted(_interleaved(list(own) for own in tree), key=lambda each: each.rank):
        start = len(rows)
        title = plain(section.title)
        if title:
            rows.append(Row("section", title, blank, (title, "", "")))
        parts = [own.get(section, {}) for own in tree]
        for key in _interleaved(list(part) for part in parts):
            if text := plain(key[0]):
                rows.append(Row("heading", text, blank, (title, text, "")))
            kind: Kind = "fact" if section == FACTS else "indented" if text else "entry"
            blocks = [part.get(key, {}) for part in parts]
            for row in _interleaved(list(block) for block in blocks):
                found = tuple(block.get(row, "") for block in blocks)
                label = plain(row[0])
                rows.append(Row(kind, label, found, (title, text, label)))
        if start:
            rows[start] = rows[start]._replace(ruled=True)
    return rows


def _notes(results: dict[str, Result]) -> list[str]:
    """A paragraph of what is true of every result, then one for each set that has more to say."""
    by_names: dict[tuple[str, ...], list[str]] = {tuple(results): []}
    for note in _interleaved(result.notes for result in results.values()):
        names = tuple(name for name, result in results.items() if note in result.notes)
        by_names.setdefault(names, []).append(note)
    shared = " ".join(by_names.pop(tuple(results)))
    own = [f"{', '.join(names)}: {' '.join(notes)}" for names, notes in by_names.items()]
    return [shared, *own] if shared else own


def side_by_side(results: dict[str, Result], caption: str, digits: int) -> Sheet:
    """The sheet of some results by name. A lone result may have the empty name."""
    columns = [column for result in results.values() for column in result.columns]
    names = tuple((plain(name), len(result.columns)) for name, result in results.items())
    return Sheet(
        names if any(results) else (),
        tuple(column.statistic for column in columns),
        tuple(_rows(columns)),
        tuple(map(plain, _notes(results))),
        plain(caption),
        digits,
    )
