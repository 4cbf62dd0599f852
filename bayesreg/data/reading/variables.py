"""From a statistical file's variables to columns: missing codes, value labels and dates."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, listing, unknown
from bayesreg.data import variable_labels
from bayesreg.data.labels import label_of, time_label
from bayesreg.data.reading.decoding import decode
from bayesreg.data.reading.options import Options, spellings_for

DAY = 86_400
# About 10,000 years. A larger number is no date, whatever its format says.
_MOST_SECONDS = 3.2e11


class Clock(NamedTuple):
    """Numbers that count units of ``seconds`` from an ``origin``; without one, durations."""

    seconds: float
    origin: str | None = None
    zone: str | None = None


@dataclass(frozen=True)
class Variable:
    """One column as a file stores it.

    ``values`` are numbers, booleans, text or an R factor. ``value_labels`` map codes to text.
    ``missing`` has the inclusive ranges that the file declares to be missing; a single code is a
    range with equal ends.
    """

    name: str
    values: pd.Series
    label: str | None = None
    value_labels: Mapping[Any, str] = field(default_factory=dict)
    missing: Sequence[tuple[Any, Any]] = ()
    clock: Clock | None = None


class Stored(NamedTuple):
    """A file's chosen variables, and the names of its rows if it has any.

    If ``undecoded``, each character of the text stands for one byte, as when read as Latin-1.
    """

    variables: list[Variable]
    undecoded: bool = False
    row_names: pd.Index | None = None


def needs_extra(kind: str, library: str) -> BayesRegError:
    """The error for a ``kind`` of file whose ``library`` is not installed."""
    return BayesRegError(
        f'{kind} files need {library}. In your clone of bayesreg, run: pip install ".[files]"'
    )


def chosen_table(names: Collection[str], options: Options) -> str:
    """The name of the table that ``sheet=`` asks for, or of a file's only one."""
    if options.sheet is not None:
        if options.sheet not in names:
            raise unknown("table in sheet=", options.sheet, names)
        return options.sheet
    first, *others = names
    if others:
        raise BayesRegError(
            f"It holds the tables {listing(names, 40)}. Choose one, as in sheet={first!r}."
        )
    return first


def _is_text(values: pd.Series) -> bool:
    """Whether a column holds text."""
    return isinstance(values.dtype, pd.StringDtype)


def _respelt(variable: Variable, spell: Callable[[str], str]) -> Variable:
    """The variable with ``spell`` applied to each piece of its text."""

    def any_value(value: Any) -> Any:
        """Text respelt, and anything else as it is."""
        return spell(value) if isinstance(value, str) else value

    values = variable.values
    if _is_text(values):
        codes, texts = pd.factorize(values)
        values = pd.Series(np.array([*map(spell, texts), None], dtype=object)[codes], dtype="str")
    return replace(
        variable,
        name=spell(variable.name),
        values=values,
        label=any_value(variable.label),
        value_labels={any_value(code): spell(text) for code, text in variable.value_labels.items()},
        missing=[(any_value(low), any_value(high)) for low, high in variable.missing],
    )


def _decoded(variables: list[Variable], encoding: str | None) -> list[Variable]:
    """Decode all the text of a file at once, by the rules for a text file."""
    seen: dict[str, str] = {}
    for variable in variables:
        _respelt(variable, lambda text: seen.setdefault(text, text))
    raw = [text for text in seen if not text.isascii()]
    # These formats end a string with a zero byte, so none holds one.
    texts = decode("\0".join(["", *raw, ""]).encode("latin-1"), encoding).split("\0")[1:-1]
    if len(texts) != len(raw):
        raise BayesRegError(f"Its text is not in the encoding {encoding!r}. Check encoding=.")
    seen.update(zip(raw, texts, strict=True))
    return [_respelt(variable, seen.__getitem__) for variable in variables]


def _composed(text: str) -> str:
    """Text with accents joined to their letters, so that labels which look alike are alike."""
    return unicodedata.normalize("NFC", text)


def _listed(variable: Variable, spellings: list[str]) -> pd.Series:
    """A mask of the values that an option lists, by their codes or by their labels."""
    values = variable.values
    codes = [code for code, text in variable.value_labels.items() if text.strip() in spellings]
    if not pd.api.types.is_numeric_dtype(values):
        return values.isin([*codes, *spellings])
    numbers = pd.to_numeric(pd.Series(spellings, dtype=object), errors="coerce").dropna()
    codes += numbers.tolist()
    if values.dtype == np.float32:  # 99.9 was rounded when it was stored.
        codes = list(np.array(codes, np.float32))
    return values.isin(codes)


def _without_missing(variable: Variable, options: Options) -> pd.Series:
    """The values, less those that the file or ``na_values=`` declares to be missing."""
    values = variable.values
    absent = pd.Series(False, values.index)
    for low, high in variable.missing:
        absent |= values.between(low, high)
    if kept := spellings_for(variable.name, options.keep_values):
        absent &= ~_listed(variable, kept)
    if spellings := spellings_for(variable.name, options.na_values):
        absent |= _listed(variable, spellings)
        if isinstance(values.dtype, pd.CategoricalDtype):
            return values.cat.remove_categories(values.cat.categories.intersection(spellings))
    # Arithmetic on Stata's small types would overflow, or lose digits.
    if values.dtype.kind in "if" and values.dtype.itemsize < 8:
        values = values.astype(f"{values.dtype.kind}8")
    if not absent.any():
        return values
    if values.dtype.kind == "b":
        return values.astype("boolean").mask(absent)
    # As floats, long identifiers would merge.
    long = values.dtype.kind == "i" and (values.abs() >= 2**53).any()
    return (values.astype("Int64") if long else values).mask(absent)


def _as_levels(values: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """An ordered categorical of the codes that occur, each named by its label if it has one.

    Codes that share a name stay apart, as "Other (8)" and "Other (9)". That follows from all the
    labels and not from those in use, so two files with one code book name their levels alike.
    """
    positions, codes = pd.factorize(values, sort=True)
    names = {code: label_of(code) for code in codes.tolist()} | dict(labels)
    counts = Counter(names.values())
    levels = [
        f"{names[code]} ({label_of(code)})" if counts[names[code]] > 1 else names[code]
        for code in codes.tolist()
    ]
    return pd.Series(pd.Categorical.from_codes(positions, levels, ordered=True))


def _as_times(name: str, values: pd.Series, clock: Clock) -> pd.Series:
    """Convert counts of days, seconds or milliseconds to dates or durations."""
    numbers = values.astype(float)
    if (beyond := numbers.abs() * clock.seconds > _MOST_SECONDS).any():
        raise BayesRegError(
            f"Column {name!r} is formatted as dates or times, but {values[beyond].iloc[0]:g} is "
            f"out of range. Pass numbers=[{name!r}] to read the numbers, or list that one in "
            f"na_values=."
        )
    microseconds = (numbers * (clock.seconds * 1e6)).round().fillna(0).astype("int64")
    spans = pd.Series(microseconds.to_numpy().view("m8[us]")).mask(numbers.isna())
    if clock.origin is None:
        return spans
    times = spans + np.datetime64(clock.origin, "us")
    return times.dt.tz_localize("UTC").dt.tz_convert(clock.zone) if clock.zone else times


def _as_numbers(name: str, values: pd.Series) -> pd.Series:
    """A column that is listed in ``numbers=``. Text, and a factor's levels, must spell numbers."""
    if pd.api.types.is_numeric_dtype(values):
        return values
    text = values.astype("str")
    numbers = pd.to_numeric(text, errors="coerce")
    if (words := numbers.isna() & text.notna()).any():
        raise BayesRegError(
            f"Column {name!r} is in numbers=, but holds the text {listing(text[words].unique(), 5)}"
            f". List those in na_values= if they are missing values, or leave it as labels."
        )
    return numbers


def _column(variable: Variable, options: Options) -> tuple[pd.Series, dict[float, str]]:
    """A variable's column, and any labelled codes that were left among its plain numbers."""
    name = variable.name
    values = _without_missing(variable, options)
    if name in options.numbers:
        return _as_numbers(name, values), {}
    labels = {}
    if options.value_labels:
        labels = {
            code: text.strip() for code, text in variable.value_labels.items() if text.strip()
        }
    if labels:
        codes = sorted(values.dropna().unique().tolist())
        used = {code: labels[code] for code in codes if code in labels}
        if name in options.text or (used and (len(used) == len(codes) or _is_text(values))):
            return _as_levels(values, labels), {}
        if used:
            # An indicator often has a label for its 1 alone, and is rightly a number.
            return values, {} if codes == [0, 1] else used
    if variable.clock:
        values = _as_times(name, values, variable.clock)
        if spellings := spellings_for(name, options.na_values):
            values = values.mask(values.map(time_label, na_action="ignore").isin(spellings))
    if name in options.text and not isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object).map(label_of, na_action="ignore").astype("str")
    return values, {}


def as_frame(stored: Stored, options: Options) -> pd.DataFrame:
    """The table of a file's variables, with their labels in ``attrs``."""
    variables = stored.variables
    if stored.undecoded:
        variables = _decoded(variables, options.encoding)
    variables = [_respelt(variable, _composed) for variable in variables]
    counts = Counter(variable.name for variable in variables)
    options.check_names(list(counts))
    names = options.columns or list(counts)
    if twice := [name for name in names if counts[name] > 1]:
        raise BayesRegError(
            f"More than one column is named {listing(twice)}. Rename them, or read the others "
            f"with columns=."
        )
    if not variables or variables[0].values.empty:
        raise BayesRegError("The table is empty; expected at least one row and one column.")
    by_name = {variable.name: variable for variable in variables}
    columns = {name: _column(by_name[name], options) for name in names}
    frame = pd.DataFrame({name: values for name, (values, _) in columns.items()}, copy=False)
    if stored.row_names is not None:
        frame.index = stored.row_names
    labels = {name: (by_name[name].label or "").strip() for name in names}
    frame = variable_labels.with_labels(frame, {k: label for k, label in labels.items() if label})
    variable_labels.note_codes(frame, {name: used for name, (_, used) in columns.items() if used})
    return frame


def to_parse(names: Sequence[str], options: Options) -> list[str]:
    """Those of a file's ``names`` that ``options`` need, so that a wide file is read quickly.

    All of them if an option names another, which `as_frame` then looks for, or refuses by name.
    """
    named = options.named_columns()
    if options.columns is None or not named <= set(names):
        return list(names)
    return [name for name in names if name in named]
