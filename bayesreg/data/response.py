"""Code a two-label response as 0 and 1."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data.labels import label_of
from bayesreg.data.table import declared_levels

_PAIRS = (("0", "1"), ("1", "2"), ("no", "yes"), ("false", "true"))
_DENIAL = re.compile(r"\b(no|not|non|none|never|nein|nee|nej|nei|não)\b|n['’]t\b", re.IGNORECASE)


def _label(value: Any) -> str:
    """The label of a value of a binary response; True and False become "1" and "0"."""
    return label_of(int(value) if isinstance(value, bool | np.bool_) else value)


def _codes_and_labels(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the labels present, and those labels in order."""
    codes, values = pd.factorize(column, sort=True)
    return codes, list(map(_label, values))


@dataclass(frozen=True)
class Coding:
    """Which label is 1 and which is 0. With ``fold``, case is ignored."""

    event: str
    other: str | None
    fold: bool = False

    def _comparable(self, label: str | None) -> str | None:
        """Normalise a binary response's label for comparison, if this coding ignores case.

        It is then put in lower case, and "true" and "false" become "1" and "0".
        """
        if not (self.fold and label):
            return label
        return {"true": "1", "false": "0"}.get(label.lower(), label.lower())

    def encode(self, column: pd.Series) -> np.ndarray:
        """Convert a binary response to floats: 1 for the event, 0 for the other label.

        A label that was not seen in training is an error.
        """
        codes, labels = _codes_and_labels(column)
        value = {self._comparable(self.other): 0.0, self._comparable(self.event): 1.0}
        if strange := [label for label in labels if self._comparable(label) not in value]:
            known = [label for label in (self.other, self.event) if label is not None]
            raise BayesRegError(
                f"The response {column.name!r} has the labels {listing(strange)}, but the model "
                f"was trained on {listing(known)}. Recode them."
            )
        return np.array([value[self._comparable(label)] for label in labels])[codes]


def binary_coding(column: pd.Series, event: Any = None) -> Coding:
    """Decide which label of a binary column counts as 1.

    It is ``event`` if that is given; otherwise the second of a usual pair such as no/yes, or of two
    declared categories. Any other column is refused.
    """
    labels = _codes_and_labels(column)[1]
    declared = declared_levels(column)
    if len(declared) == 2:
        labels = declared
    folded = {label.lower(): label for label in reversed(labels)}
    pair = next((p for p in _PAIRS if set(folded) <= set(p)), None)
    seen = f"The response {column.name!r} has the labels {listing(labels)}"
    if pair:
        other, chosen = (folded.get(label, label) for label in pair)
    elif len(labels) > 2:
        raise BayesRegError(f"{seen}; a binary model needs two. Recode it or change the family.")
    if event is None:
        # For yes and no, the words decide, whatever order the categories were declared in.
        if pair:
            return Coding(chosen, other, fold=True)
        if declared and len(labels) == 2:
            # Surveys code "1. Yes" before "2. No", which reverses every sign.
            if _DENIAL.search(labels[1]) and not _DENIAL.search(labels[0]):
                warn(
                    f"{seen}. The later one, {labels[1]!r}, counts as 1, though it reads as a no. "
                    f"Pass event={labels[0]!r} to model the other, or event={labels[1]!r} to "
                    f"confirm it.",
                    DataWarning,
                )
            return Coding(labels[1], labels[0])
        raise BayesRegError(f"{seen}. Say which counts as 1, such as event={labels[-1]!r}.")
    spellings = [_label(event), label_of(event)]
    name = next((s for s in spellings if s in labels or (pair and s in (other, chosen))), None)
    if name is None:
        raise BayesRegError(f"{seen}, and event={event!r} is not among them. Pass one of those.")
    if pair:
        return Coding(name, other if name.lower() == pair[1] else chosen, fold=True)
    return Coding(name, next((label for label in labels if label != name), None))
