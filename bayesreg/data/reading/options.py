"""The options of `read_table`, checked once and put in one form."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from bayesreg.base.errors import BayesRegError, check_choice, check_count, check_flag, unknown

# Column name, or None for every column, to spellings.
Spellings = Mapping[str | None, tuple[str, ...]]
_NAMING = ("columns", "text", "numbers", "na_values", "keep_values")


@dataclass(frozen=True)
class Options:
    """What the caller has settled. None means: find it from the content."""

    columns: tuple[str, ...] | None = None
    sheet: str | None = None
    encoding: str | None = None
    sep: str | None = None
    quote: str | None = None
    header: int | str | None = "auto"
    skip_rows: frozenset[int] = frozenset()
    pad_rows: bool = False
    check_rows: bool = True
    decimal: str | None = None
    thousands: str | None = None
    text: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    na_values: Spellings | None = None
    keep_values: Spellings | None = None
    value_labels: bool = True
    catalog: str | None = None

    @classmethod
    def checked(cls, **arguments: Any) -> Options:
        """Validate the arguments of ``read_table``, and store them in one normal form."""
        for name, value in arguments.items():
            if name in ("pad_rows", "check_rows", "value_labels"):
                check_flag(name, value)
            if name in ("sheet", "encoding", "sep", "quote") and not isinstance(value, str | None):
                raise BayesRegError(f"{name} must be text; got {value!r}.")
            if value is None:
                arguments[name] = None if name == "header" else getattr(cls, name)
            elif name in ("columns", "text", "numbers"):
                arguments[name] = _strings(name, value)
            elif name in ("na_values", "keep_values"):
                by_column = isinstance(value, Mapping)
                lists = {str(key): value[key] for key in value} if by_column else {None: value}
                arguments[name] = {key: _strings(name, words) for key, words in lists.items()}
            elif name == "catalog":
                if not isinstance(value, str | os.PathLike):
                    raise BayesRegError(f"catalog must be the path of a file; got {value!r}.")
                arguments[name] = os.fspath(value)
            elif name == "skip_rows":
                rows = (check_count("Each of skip_rows", row) for row in _as_list(value))
                arguments[name] = frozenset(rows)
            elif name == "header" and not (isinstance(value, str) and value == "auto"):
                arguments[name] = check_count("header, a row number counted from 1,", value)
        _check_marks(arguments)
        if both := set(arguments["text"]) & set(arguments["numbers"]):
            raise BayesRegError(f"{sorted(both)} cannot be in both text= and numbers=.")
        if arguments["columns"] == ():
            raise BayesRegError("columns is empty; expected at least one name.")
        return cls(**arguments)

    def left_out(self, last: int) -> set[int]:
        """The numbers of the rows skipped or above the header, in a file of ``last`` rows."""
        if beyond := [row for row in self.skip_rows if row > last]:
            raise BayesRegError(f"skip_rows has row {min(beyond)}, which is past the end.")
        first = self.header if isinstance(self.header, int) else 1
        return {*range(1, min(first, last + 1)), *self.skip_rows}

    def refuse(self, names: Iterable[str], kind: str) -> None:
        """Raise an error if any option in ``names`` is set: this ``kind`` of file ignores it."""
        for name in sorted(names):
            if getattr(self, name) != getattr(Options, name):
                raise BayesRegError(f"{name}= does not apply to {kind}. Leave it out.")

    def named_columns(self) -> set[str]:
        """The columns that any option names."""
        named = (name for option in _NAMING for name in getattr(self, option) or ())
        return {name for name in named if name is not None}

    def check_names(self, names: list[str]) -> None:
        """Require every column that an option names to be in the file."""
        for option in _NAMING:
            for name in getattr(self, option) or ():
                if name is not None and name not in names:
                    raise unknown(f"column in {option}=", name, names)


def spellings_for(column: str, spellings: Spellings | None) -> list[str]:
    """The strings that ``na_values`` or ``keep_values`` lists for ``column`` or for all."""
    return [word for key in (None, column) for word in (spellings or {}).get(key, ())]


def _as_list(value: Any) -> list[Any]:
    """The items of an iterable as a list; a single value or a string becomes a list of one."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _strings(name: str, value: Any) -> tuple[str, ...]:
    """The value of the option ``name`` as distinct, trimmed strings. Numbers become text."""
    items = _as_list(value)
    if any(isinstance(item, bool) or not isinstance(item, str | Real) for item in items):
        raise BayesRegError(f"{name} must be a list of strings; got {value!r}.")
    return tuple(dict.fromkeys(unicodedata.normalize("NFC", str(item).strip()) for item in items))


def _check_marks(arguments: dict[str, Any]) -> None:
    """Check sep, quote, decimal and thousands, and infer the decimal mark from thousands."""
    sep = arguments["sep"]
    quote = arguments["quote"]
    if sep is not None and (len(sep) != 1 or sep in "\r\n" or sep == (quote or '"')):
        raise BayesRegError(f"sep must be one character, such as ';' or '\\t'; got {sep!r}.")
    if quote is not None and (len(quote) > 1 or quote.isspace() or quote in (",", ";", "|")):
        raise BayesRegError(f"quote must be a quotation mark, or '' for none; got {quote!r}.")
    decimal = arguments["decimal"]
    thousands = arguments["thousands"]
    check_choice("value of decimal=", decimal, (".", ",", None))
    check_choice("value of thousands=", thousands, (",", ".", " ", "'", "", None))
    if decimal and decimal == thousands:
        raise BayesRegError(f"decimal and thousands must differ; both are {decimal!r}.")
    arguments["decimal"] = decimal or {",": ".", ".": ","}.get(thousands)
