"""Variable labels: the descriptions of a table's columns, kept in ``frame.attrs["labels"]``."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd


class VariableLabels(dict[str, str]):
    """A dict from a column's name to its label, which is quick to copy.

    pandas makes a deep copy of ``attrs`` whenever a column is taken. With a plain dict, one loop
    over the thousands of columns of a large survey would take minutes.
    """

    def __deepcopy__(self, memo: Any) -> VariableLabels:
        """A shallow copy, which is enough for text."""
        return VariableLabels(self)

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
    frame.attrs["labels"] = VariableLabels(labels)
    return frame
