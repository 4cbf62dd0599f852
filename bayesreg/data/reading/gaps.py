"""Which spellings mean a missing value. Among numbers all do; among labels only some."""

from __future__ import annotations

from collections.abc import Collection

import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn

SHEET_ERRORS = ("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!")
_NEVER_LABELS = ("", "n/a", "n.a.", "#n/a", "#na", "#nv", "<na>", "\\n", "(null)", *SHEET_ERRORS)
# In other letter cases these are names: Nan, Nat, the null genotype.
_NEVER_LABELS_AS_SPELT = ("NaN", "nan", "NAN", "NaT", "NULL")
_MAYBE_LABELS = ("na", "nan", "null", "none", "nil", "missing", ".", "..", "?", "-", "--", "–", "—")
SPELLINGS = frozenset((*_NEVER_LABELS, *_MAYBE_LABELS, "-nan", "nat"))


def is_gap(cell: str) -> bool:
    """Whether a cell would be a missing value in a column of numbers."""
    return cell.lower() in SPELLINGS


def gaps_among_labels(
    name: str, labels: pd.Series, doubtful: Collection[str], used_for_numbers: Collection[str]
) -> list[str]:
    """Decide which of the `doubtful` spellings are gaps in a column with these other labels."""
    gaps = []
    for word in doubtful:
        settle = (
            f"Pass na_values={{{name!r}: [{word!r}]}} if it is a missing value, or "
            f"keep_values={{{name!r}: [{word!r}]}} if it is a label."
        )
        if word.lower() in _NEVER_LABELS or word in _NEVER_LABELS_AS_SPELT:
            gaps.append(word)
        elif word == "NA" and _are_codes(labels):
            raise BayesRegError(
                f"Column {name!r} has 'NA' among codes such as {listing(labels.unique()[:3])}, "
                f"so it may be North America or Namibia. {settle}"
            )
        elif word in ("-", "–", "--") and labels.str.fullmatch(r"\++").any():
            continue
        elif word in used_for_numbers or word == "NA":
            gaps.append(word)
            if word.lower() == "none" or word not in used_for_numbers:
                warn(f"Read {word!r} in column {name!r} as missing. {settle}", DataWarning)
        elif word.lower() not in ("none", "nil") and word not in ("Na", "Nan", "Nat"):
            warn(f"Kept {word!r} in column {name!r} as a label. {settle}", DataWarning)
    return gaps


def _are_codes(labels: pd.Series) -> bool:
    if labels.isin(["YES", "NO"]).all():
        return False
    return bool(labels.str.fullmatch("[A-Z]{2,5}").all())
