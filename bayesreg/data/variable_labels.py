"""What a statistical file says of a table's columns, which travels in ``frame.attrs``.

``attrs["labels"]`` has the variable labels. ``attrs["labelled_codes"]`` has the value labels of
the columns that were read as numbers because only some of their values have one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from bayesreg.base.errors import DataWarning, listing, warn
from bayesreg.data.labels import label_of

_CODES = "labelled_codes"
_MOST_SHOWN = 3


class ByColumn(dict[str, Any]):
    """A dict from a column's name to an immutable value, which is quick to copy.

    pandas makes a deep copy of ``attrs`` whenever a column is taken. With a plain dict, one loop
    over the thousands of columns of a large survey would take minutes.
    """

    def __deepcopy__(self, memo: Any) -> ByColumn:
        """A shallow copy, which is enough for such values."""
        return ByColumn(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a plain dict, so that a pickled table opens without bayesreg."""
        return dict, (dict(self),)


def labels_for(frame: pd.DataFrame, names: Iterable[str]) -> dict[str, str]:
    """The labels that ``frame`` has for the columns ``names``.

    Other libraries use ``attrs`` too, so anything but text under a column's name is passed over.
    """
    labels = frame.attrs.get("labels")
    if not isinstance(labels, Mapping):
        return {}
    found = ((name, labels.get(name)) for name in names)
    return {name: str(label) for name, label in found if isinstance(label, str) and label.strip()}


def with_labels(frame: pd.DataFrame, labels: Mapping[str, str]) -> pd.DataFrame:
    """A shallow copy of ``frame`` that has these labels."""
    frame = frame.copy(deep=False)
    frame.attrs["labels"] = ByColumn(labels)
    return frame


def _codes_warning(found: Mapping[str, Mapping[float, str]], where: str) -> None:
    """Warn that the labelled codes ``found`` in some columns count as plain numbers."""
    shown = []
    for name, labels in list(found.items())[:_MOST_SHOWN]:
        pairs = [f"{label_of(code)} = {text!r}" for code, text in labels.items()]
        if len(pairs) > 2 * _MOST_SHOWN:  # Codes for no answer lie at the ends.
            pairs[_MOST_SHOWN:-_MOST_SHOWN] = ["..."]
        shown.append(f"{name!r} ({', '.join(pairs)})")
    if others := list(found)[_MOST_SHOWN:]:
        shown.append(f"also {listing(others)}")
    name, labels = next(iter(found.items()))
    likeliest = label_of(min(labels) if min(labels) < 0 else max(labels))
    warn(
        f"These labelled codes count as plain numbers, since other values of their columns have no "
        f"label: {'; '.join(shown)}. {where} na_values={{{name!r}: [{likeliest}]}} for "
        f"a code that means no answer, numbers=[{name!r}] to confirm the numbers, or "
        f"text=[{name!r}] for levels.",
        DataWarning,
    )


def note_codes(frame: pd.DataFrame, found: Mapping[str, Mapping[float, str]]) -> None:
    """Warn of labelled codes among the numbers of a new table, and record them in its attrs."""
    if found:
        frame.attrs[_CODES] = ByColumn({name: tuple(each.items()) for name, each in found.items()})
        _codes_warning(found, "Pass")


def check_codes(table: pd.DataFrame, rows: pd.DataFrame, names: Iterable[str]) -> None:
    """Warn if a model's ``rows`` still hold codes that were noted when ``table`` was read.

    A survey has hundreds of such columns, and only now is it known which ``names`` matter.
    """
    noted = table.attrs.get(_CODES, {})
    found = {
        name: {code: text for code, text in noted[name] if (rows[name] == code).any()}
        for name in names
        if name in noted and rows[name].dtype.kind == "f"
    }
    if found := {name: labels for name, labels in found.items() if labels}:
        _codes_warning(found, "Read the file with")
