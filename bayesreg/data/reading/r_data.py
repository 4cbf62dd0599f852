"""Parse R's .rds and .rda files with rdata.

rdata turns the file into a tree of records and evaluates nothing. Only the vectors and attributes
of the chosen data frame are looked at, so functions, promises and environments stay inert. Its own
converter is not used: that drops a column's attributes, which hold the labels and the dates.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any
from zoneinfo import available_timezones

import numpy as np
import pandas as pd

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError, DataWarning, listing, silencing_libraries, warn
from bayesreg.data.reading.decoding import decode
from bayesreg.data.reading.options import Options
from bayesreg.data.reading.variables import (
    DAY,
    Clock,
    Stored,
    Variable,
    chosen_table,
    needs_extra,
)

_WORKSPACE = rb"RD[XAB][23]\r?\n"
MAGIC = _WORKSPACE + rb"|X\n\0\0\0[\2\3]|B\n[\2\3]\0\0\0|A\r?\n[23]\r?\n\d{6}\r?\n(131840|197888)"
# The flags with which R marks the encoding of a string.
_LATIN_1, _UTF_8 = 4, 8
_INTEGER64_NA = np.iinfo(np.int64).min
_zones = cache(available_timezones)

type Node = Any  # An object of the file, as rdata parses it.
type Decoder = Callable[[Node], Any]  # Gives the text of one of R's strings, or None for NA.


def _kind(node: Node) -> str:
    """The type of an object in R's internal terms, such as REAL, or VEC for a list."""
    return node.info.type.name


def _entries(pairs: Node | None) -> Iterator[tuple[Node, Node]]:
    """The names and values in a pairlist, such as an object's attributes or a workspace."""
    while pairs is not None and _kind(pairs) == "LIST":
        yield (pairs.tag.referenced_object or pairs.tag).value, pairs.value[0]
        pairs = pairs.value[1]


def _spelt(number: float, whole: bool, penalty: int) -> bytes:
    """A number as ``as.character`` writes it: the shorter of two notations, to 15 digits.

    A number of R's ``whole`` type is never scientific, and other numbers have that ``penalty``.
    """
    if not np.isfinite(number):
        return {"inf": b"Inf", "-inf": b"-Inf"}.get(str(number), b"NaN")
    rounded = float(f"{number:.15g}") + 0.0  # R has no "-0".
    # Every digit before the point is kept, so long identifiers stay distinct.
    fixed = (
        f"{number:.0f}" if abs(number) >= 1e15 else np.format_float_positional(rounded, trim="-")
    )
    scientific = np.format_float_scientific(rounded, trim="-")
    return (fixed if whole or len(fixed) <= len(scientific) + penalty else scientific).encode()


def _deferred_strings(state: Node) -> tuple[Any, list[Node]]:
    """Expand ``as.character(numbers)``, which R saves unconverted.

    rdata would lose the NAs, and write the integer 100000 as "1e+05".
    """
    source, penalty = state.value
    whole = _kind(source) == "INT"
    numbers = np.ma.getdata(source.value)
    # Of the doubles that are not numbers, NA is the one whose low bits are 1954.
    absent = np.ma.getmaskarray(source.value)
    if not whole:
        absent = np.isnan(numbers) & (numbers.view(np.uint64) & 0xFFFFFFFF == 1954)
    kinds = type(source.info.type)
    info = replace(source.info, type=kinds.STR, object=False, attributes=False, gp=0)
    string = replace(source, info=replace(info, type=kinds.CHAR), attributes=None)
    return info, [
        replace(string, value=None if gap else _spelt(number, whole, int(penalty.value[0])))
        for number, gap in zip(numbers.tolist(), absent, strict=True)
    ]


def _parsed(content: bytes) -> Any:
    """The tree of a file's objects, with R's compact forms of vectors expanded."""
    try:
        from rdata import parser
    except ImportError:
        raise needs_extra("R", "rdata") from None

    def sequence(name: bytes) -> Callable[[Node], Any]:
        """Expand a sequence such as ``1:n``, whose few bytes can stand for any length."""

        def expand(state: Node) -> Any:
            """Check the length against the memory; rdata holds each number several times."""
            length = int(state.value[0])
            limits.check_memory(6 * length, f"A sequence of {length:,} numbers", "Leave it out.")
            return parser.DEFAULT_ALTREP_MAP[name](state)

        return expand

    compact = {
        **parser.DEFAULT_ALTREP_MAP,
        **{name: sequence(name) for name in (b"compact_intseq", b"compact_realseq")},
        b"deferred_string": _deferred_strings,
        b"wrap_list": parser.DEFAULT_ALTREP_MAP[b"wrap_real"],
    }
    with silencing_libraries():  # It warns when it is not told the file's extension.
        try:
            return parser.parse_data(content, altrep_constructor_dict=compact)
        except BayesRegError:
            raise
        except Exception as error:  # A sound file fails in the same ways as a damaged one.
            raise BayesRegError(
                f"Either it holds an object that rdata cannot parse, as many fitted models and "
                f"plots are, or it is cut short or damaged ({error!r:.200}). Open it in R, and "
                f"save just the table with saveRDS(), or failing that with write.csv()."
            ) from error


def _decoder(native: str | None) -> Decoder:
    """The decoder of a file's strings. Those that R did not mark are in the ``native`` encoding."""

    @cache
    def decoded(content: bytes, flags: int) -> str:
        """The text of some bytes. R reads Latin-1 as Windows does."""
        if flags & _LATIN_1:
            return content.decode("cp1252", errors="backslashreplace")
        if content.isascii():
            return content.decode()
        return decode(content, "utf-8" if flags & _UTF_8 else native)

    return lambda node: None if node.value is None else decoded(node.value, node.info.gp)


class _Object:
    """One of R's objects, with its attributes by name."""

    def __init__(self, node: Node, text: Decoder) -> None:
        self.node = node
        self.text = text
        self.kind = _kind(node)
        self.attributes = {text(name): value for name, value in _entries(node.attributes)}
        self.classes = self.listed("class")

    def attribute(self, name: str) -> _Object | None:
        """The attribute ``name``, if the object has it."""
        return _Object(self.attributes[name], self.text) if name in self.attributes else None

    def listed(self, name: str) -> list[Any]:
        """The numbers or strings in the attribute ``name``; none if there is no such vector."""
        found = self.attribute(name)
        return found.values().tolist() if found and found.is_vector else []

    @property
    def is_vector(self) -> bool:
        """Whether it holds booleans, real numbers or text."""
        return self.kind in ("LGL", "INT", "REAL", "STR")

    @property
    def is_table(self) -> bool:
        """Whether it is a data frame, as tibbles and data.tables are too."""
        return self.kind == "VEC" and "data.frame" in self.classes

    def items(self) -> list[tuple[str, _Object]]:
        """The elements of a list, each with its name, or else its position from 1."""
        names = self.listed("names") or [""] * len(self.node.value)
        return [
            (name if isinstance(name, str) and name else str(k), _Object(node, self.text))
            for k, (name, node) in enumerate(zip(names, self.node.value, strict=True), 1)
        ]

    def values(self) -> pd.Series:
        """A vector's elements, with every kind of NA as a missing value."""
        stored = self.node.value
        if self.kind == "STR":
            return pd.Series(map(self.text, stored), dtype="str")
        data = np.ma.getdata(stored)
        absent = np.ma.getmaskarray(stored)
        if "integer64" in self.classes:  # The package bit64 keeps integers in the bits of doubles.
            data = data.view(np.int64)
            absent = data == _INTEGER64_NA
            if absent.any() and (np.abs(data[~absent]) >= 2**53).any():
                return pd.Series(pd.arrays.IntegerArray(data, absent))
        elif self.kind == "REAL":
            absent = np.isnan(data)  # R's NA is a signalling NaN, of which NumPy would warn.
        if not absent.any():
            return pd.Series(data)
        if self.kind == "LGL":
            return pd.Series(pd.arrays.BooleanArray(data, absent))
        return pd.Series(np.where(absent, np.nan, data))


def _clock(column: _Object) -> Clock | None:
    """The clock of a date or a time. A ``difftime`` stays a number in its own units, as in R."""
    if "Date" in column.classes:
        return Clock(DAY, "1970-01-01")
    if "POSIXct" in column.classes:
        zone = next(iter(column.listed("tzone")), None)
        return Clock(1, "1970-01-01", zone if zone in _zones() else "UTC")
    return Clock(1) if "hms" in column.classes else None


def _variable(name: str, column: _Object) -> Variable:
    """A vector, with what R and the package haven keep in its attributes."""
    values = column.values()
    if "factor" in column.classes:
        # addNA() makes a level of NA, which R's own models then estimate.
        levels = [level if isinstance(level, str) else "<NA>" for level in column.listed("levels")]
        codes = values.fillna(0).astype(int) - 1
        values = pd.Series(pd.Categorical.from_codes(codes, levels, "ordered" in column.classes))
    value_labels = {}
    labels = column.attribute("labels")
    if labels and labels.is_vector and "factor" not in column.classes:
        pairs = zip(labels.values().tolist(), labels.listed("names"), strict=False)
        value_labels = {code: text for code, text in pairs if pd.notna(code) and pd.notna(text)}
    missing = [(code, code) for code in column.listed("na_values")]
    if ends := column.listed("na_range"):
        missing.append((ends[0], ends[1]))
    label = next((text for text in column.listed("label") if isinstance(text, str)), None)
    return Variable(name, values, label, value_labels, missing, _clock(column))


def _columns(name: str, column: _Object) -> Iterator[Variable | str]:
    """The variables of one column of a data frame; only its name, if it holds no plain values.

    A matrix or a data frame within it gives one for each of its own columns, named as by
    ``write.csv``.
    """
    shape = column.listed("dim")
    if column.is_table:
        for inner, each in column.items():
            yield from _columns(f"{name}.{inner}", each)
    elif not column.is_vector or len(shape) > 2:
        yield name
    elif len(shape) < 2 or shape[1] == 1:
        yield _variable(name, column)
    else:
        rows, width = shape
        whole = _variable(name, column)
        names = column.attribute("dimnames")
        header = names and names.items()[1][1]
        parts = header.values() if header and header.is_vector else range(1, width + 1)
        for k, part in enumerate(parts):
            values = whole.values[k * rows : (k + 1) * rows].reset_index(drop=True)
            yield replace(whole, name=f"{name}.{part}", values=values, label=None)


def _table(content: bytes, options: Options) -> _Object:
    """The chosen data frame among a workspace's objects, or in a list, or the file's only one."""
    parsed = _parsed(content)
    stated = parsed.extra.encoding
    # In the C locale R states ASCII, and passes any other bytes through.
    text = _decoder(options.encoding or (None if stated in ("ANSI_X3.4-1968", "ASCII") else stated))
    if content.startswith(b"RD"):
        objects = [(text(name), _Object(node, text)) for name, node in _entries(parsed.object)]
    else:
        objects = [("", _Object(parsed.object, text))]
        if objects[0][1].is_table:
            options.refuse(["sheet"], "an .rds file of one data frame")
    tables = []
    for name, each in objects:
        # A fitted model is a list too, but one with a class.
        plain = each.kind == "VEC" and set(each.classes) <= {"list"}
        inside = [(f"{name}${key}" if name else key, v) for key, v in each.items()] if plain else []
        tables += [(key, value) for key, value in [(name, each), *inside] if value.is_table]
    if not tables:
        classes = [each.classes[0] for _, each in objects if each.classes]
        found = f", only objects such as {listing(classes, 5)}" if classes else ""
        raise BayesRegError(
            f"It holds no data frame{found}. In R, convert the data with as.data.frame(), and "
            f"save that with saveRDS()."
        )
    by_name = dict(tables)
    if len(by_name) < len(tables):
        names = listing(name for name, _ in tables)
        raise BayesRegError(f"Its tables {names} share a name. Save them singly with saveRDS().")
    return by_name[chosen_table(by_name, options)]


def parse(content: bytes, options: Options) -> Stored:
    """The variables of the data frame in an .rds or .rda file, and any names of its rows."""
    table = _table(content, options)
    by_name = {}
    if labels := table.attribute("variable.labels"):  # As the package foreign keeps them.
        pairs = zip(labels.listed("names"), table.listed("variable.labels"), strict=False)
        by_name = {name: label for name, label in pairs if isinstance(label, str)}
    found = [each for name, column in table.items() for each in _columns(name, column)]
    variables = [
        replace(each, label=each.label or by_name.get(each.name))
        for each in found
        if isinstance(each, Variable)
    ]
    if len({len(variable.values) for variable in variables}) > 1:
        raise ValueError("the columns differ in length")
    compound = [each for each in found if isinstance(each, str)]
    if asked := [name for name in compound if name in options.named_columns()]:
        raise BayesRegError(f"The column {listing(asked)} holds lists or other compound values.")
    if compound and not options.columns:
        warn(
            f"Left out the column {listing(compound)}, which holds lists or other compound values. "
            f"Name the others in columns= to confirm that.",
            DataWarning,
        )
    row_names = table.attribute("row.names")
    named_rows = row_names is not None and row_names.kind == "STR"
    return Stored(variables, row_names=pd.Index(table.listed("row.names")) if named_rows else None)
