"""The options of `read_table`, checked once and put in one form."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from bayesreg.base.errors import BayesRegError, check_choice, check_count, unknown

# Column name, or None for every column, to spellings.
Spellings = Mapping[str | None, tuple[str, ...]]


@dataclass(frozen=True)
class Options:
    """What the caller has settled. None means: find it from the content."""

    columns: tuple[str, ...] | None = None
    sheet: str | None = None
    encoding: str | None = None
    sep: str | None = None
    quote: str | None = None
    header: int | str | None = "auto"
    skip_rows: tuple[int, ...] | None = None
    pad_rows: bool = False
    check_rows: bool = True
    decimal: str | None = None
    thousands: str | None = None
    text: tuple[str, ...] | None = None
    numbers: tuple[str, ...] | None = None
    na_values: Spellings | None = None
    keep_values: Spellings | None = None

    @classmethod
    def checked(cls, **given: Any) -> Options:
        """Build from the caller's arguments, refusing those that make no sense."""
        for name in ("sheet", "encoding", "sep", "quote"):
            if not isinstance(given[name], str | None):
                raise BayesRegError(f"{name} must be text; got {given[name]!r}.")
        for name in ("pad_rows", "check_rows"):
            if not isinstance(given[name], bool):
                raise BayesRegError(f"{name} must be True or False; got {given[name]!r}.")
        for name in ("columns", "text", "numbers"):
            if given[name] is not None:
                given[name] = _strings(name, given[name])
        for name in ("na_values", "keep_values"):
            if given[name] is not None:
                given[name] = _spellings(name, given[name])
        if given["skip_rows"] is not None:
            rows = _several(given["skip_rows"])
            given["skip_rows"] = tuple(check_count("Each of skip_rows", row) for row in rows)
        header = given["header"]
        if header is not None and not (isinstance(header, str) and header == "auto"):
            given["header"] = check_count("header, a row number counted from 1,", header)
        _check_marks(given)
        if both := set(given["text"] or ()) & set(given["numbers"] or ()):
            raise BayesRegError(f"{sorted(both)} cannot be in both text= and numbers=.")
        if given["columns"] == ():
            raise BayesRegError("columns is empty; expected at least one name.")
        return cls(**given)

    def refuse(self, names: Iterable[str], kind: str) -> None:
        """Refuse options that would be ignored for this kind of file."""
        for field in fields(self):
            if field.name in names and getattr(self, field.name) != field.default:
                raise BayesRegError(f"{field.name}= does not apply to {kind}. Leave it out.")

    def check_names(self, found: list[str]) -> None:
        """Require every column that an option names to be in the file."""
        for option in ("columns", "text", "numbers", "na_values", "keep_values"):
            for name in getattr(self, option) or ():
                if name is not None and name not in found:
                    raise unknown(f"column in {option}=", name, found)


def spellings_for(column: str, spellings: Spellings | None) -> list[str]:
    """List what `na_values` or `keep_values` says about one column."""
    return [word for key in (None, column) for word in (spellings or {}).get(key, ())]


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _strings(name: str, value: Any) -> tuple[str, ...]:
    items = _several(value)
    if any(isinstance(item, bool) or not isinstance(item, str | Real) for item in items):
        raise BayesRegError(f"{name} must be a list of strings; got {value!r}.")
    return tuple(dict.fromkeys(unicodedata.normalize("NFC", str(item).strip()) for item in items))


def _spellings(name: str, value: Any) -> Spellings:
    if isinstance(value, Mapping):
        return {str(column): _strings(name, words) for column, words in value.items()}
    return {None: _strings(name, value)}


def _check_marks(given: dict[str, Any]) -> None:
    sep, quote = given["sep"], given["quote"]
    if sep is not None and (len(sep) != 1 or sep in "\r\n" or sep == (quote or '"')):
        raise BayesRegError(f"sep must be one character, such as ';' or '\\t'; got {sep!r}.")
    if quote is not None and (len(quote) > 1 or quote.isspace() or quote in (",", ";", "|")):
        raise BayesRegError(f"quote must be a quotation mark, or '' for none; got {quote!r}.")
    check_choice("value of decimal=", given["decimal"], (".", ",", None))
    check_choice("value of thousands=", given["thousands"], (",", ".", " ", "'", "", None))
    if given["decimal"] is None:
        given["decimal"] = {",": ".", ".": ","}.get(given["thousands"])
    elif given["decimal"] == given["thousands"]:
        raise BayesRegError(f"decimal and thousands must differ; both are {given['decimal']!r}.")
