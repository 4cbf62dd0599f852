"""One factor of a design: what it learned from the training rows, and its values on any rows."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data import limits
from bayesreg.data.formulas import syntax
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.evaluation import Coded, Evaluator
from bayesreg.data.formulas.names import spelt
from bayesreg.data.labels import are_bands, label_of, number_like, positions
from bayesreg.data.table import is_labels, require_finite, require_squarable

_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?([ T].*)?|\d\d?[-/.]\d\d?[-/.]\d{4}( .*)?")
_FORMATTED = re.compile(r"[-+]?[$€£]? ?[-+]?\d[\d.,' ]*[%$€£]?")


@dataclass(frozen=True)
class Factor:
    """A numeric factor, whose columns have the ``suffixes``, or one with ``levels``.

    For a factor with levels, the suffixes name the columns of its reduced coding, and ``contrast``
    holds that coding unless it is plain treatment coding against ``baseline``.
    """

    source: Source
    suffixes: tuple[str, ...]
    levels: tuple[str, ...] | None = None
    baseline: str | None = None
    contrast: tuple[tuple[float, ...], ...] | None = None

    def names(self, reduced: bool) -> list[str]:
        """The suffix of each column's name, with or without the ``reduced`` coding of levels."""
        if self.levels is None or reduced:
            return list(self.suffixes)
        return [f"[{level}]" for level in self.levels]

    def values(self, evaluate: Evaluator) -> np.ndarray:
        """Evaluate the factor: numbers as rows by columns, or each row's index in ``levels``."""
        value = value_of(self.source, evaluate)
        if self.levels is None:
            return numeric(value, self.source.text, evaluate.frame.index)[0]
        codes, labels = labels_of(value.values if isinstance(value, Coded) else value)
        position = positions(labels, self.levels)
        if (position < 0).any():
            unseen = [label for label, at in zip(labels, position, strict=True) if at < 0]
            raise BayesRegError(
                f"{self.source.text!r} has the level {listing(unseen)}, which the model was not "
                f"trained on; it knows {listing(self.levels)}. Drop or recode those rows."
            )
        return position[codes]

    def columns(self, values: np.ndarray, reduced: bool) -> np.ndarray:
        """Expand the result of `values` to design columns: numbers, indicators or contrasts."""
        if self.levels is None:
            return values
        if reduced and self.contrast is not None:
            return np.array(self.contrast)[values]
        kept = [k for k, level in enumerate(self.levels) if not reduced or level != self.baseline]
        return values[:, None] == np.array(kept)


def value_of(source: Source, evaluate: Evaluator) -> Any:
    """Evaluate one factor on the rows. In training, refuse numbers too extreme to square."""
    value = evaluate.frame[source.text] if source.lookup else evaluate(source.text)
    if evaluate.learning and getattr(value, "dtype", None) == np.float64:
        require_squarable(np.asarray(value), source.text)
    return value


def has_levels(source: Source, evaluate: Evaluator) -> bool:
    """Whether a factor has levels, found without learning any transform."""
    if source.lookup:
        return is_labels(evaluate.frame[source.text])
    parsed = syntax.parse(source.text, frozenset(evaluate.functions))
    if set(parsed.calls) <= {"I"}:
        return isinstance(value := evaluate(source.text), pd.Series) and is_labels(value)
    return "C" in parsed.calls and "C" not in evaluate.functions


def labels_of(values: Any) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the labels that occur, and those labels in order."""
    if isinstance(values, pd.Series) and is_labels(values):
        codes, levels = values.array.codes, values.array.categories.tolist()
        if codes.min(initial=0) == 0:
            present = np.bincount(codes, minlength=len(levels)) > 0
            return (present.cumsum() - 1)[codes], list(itertools.compress(levels, present))
    codes, levels = pd.factorize(values, sort=True)
    if (codes < 0).any():
        raise BayesRegError("A factor's expression gives NaN on some rows; expected a label.")
    return codes, [label_of(value) for value in levels]


def numeric(value: Any, text: str, index: pd.Index) -> tuple[np.ndarray, tuple[str, ...]]:
    """An evaluated expression as a finite array of rows by columns, and each column's suffix."""
    try:
        if isinstance(value, dict):
            keys = [key for key in value if not str(key).startswith("__")]
            values, suffixes = np.column_stack([value[k] for k in keys]), [f"[{k}]" for k in keys]
        else:
            values = np.asarray(value, dtype=float)
            suffixes = [""] if values.ndim == 1 else [f"[{k}]" for k in range(values.shape[1])]
        values = values.reshape(len(index), len(suffixes))
    except (TypeError, ValueError, IndexError):
        raise BayesRegError(f"The term {text!r} must give one number per row.") from None
    require_finite(values, index, text)
    return values, tuple(suffixes)


def _refuse_unlikely_factor(name: str, labels: list[str], units: float, declared: bool) -> None:
    """Refuse a text column that looks like numbers, dates or IDs. ``C(name)`` overrules this."""
    insist = f"If it really is a factor, write C({spelt(name)})."
    formatted = [_FORMATTED.fullmatch(label) is not None for label in labels]
    dates = [_DATE.fullmatch(label) is not None for label in labels]
    numeric_labels = (number_like(labels) | formatted) & ~np.array(dates)
    count, words = numeric_labels.sum(), np.array(labels, dtype=object)[~numeric_labels]
    if not declared and len(words) and count >= max(2, len(words)) and not are_bands(labels):
        raise BayesRegError(
            f"Column {name!r} holds numbers, but also the text {listing(words, 5)}. Correct those "
            f"values or mark them as missing, then convert it with pandas.to_numeric. {insist}"
        )
    fractional = any("." in label or "," in label for label in labels)
    if not declared and not len(words) and (count > 20 or fractional):
        raise BayesRegError(
            f"Column {name!r} holds numbers stored as text, such as {listing(labels, 3)}. "
            f"Convert it with pandas.to_numeric. {insist}"
        )
    if not declared and 2 * sum(dates) > len(labels):
        raise BayesRegError(
            f"Column {name!r} holds dates as text, such as {labels[dates.index(True)]!r}. "
            f"Convert it, for instance to days since a start date. {insist}"
        )
    if len(labels) >= 10 and len(labels) > 0.9 * units:
        raise BayesRegError(
            f"Column {name!r} has {len(labels):,} levels in {units:,.0f} rows, so it looks like an "
            f"ID. Leave it out, or use a group term (1 | {spelt(name)}). {insist}"
        )


def learn(source: Source, evaluate: Evaluator, units: float) -> Factor:
    """Learn one factor from the training rows, which stand for ``units`` observations."""
    return of_value(source, value_of(source, evaluate), evaluate, units)


def of_value(source: Source, value: Any, evaluate: Evaluator, units: float) -> Factor:
    """Learn a factor from its ``value`` on the training rows: its columns, or levels and coding."""
    name = source.text
    if not isinstance(value, Coded) and not (isinstance(value, pd.Series) and is_labels(value)):
        return Factor(source, numeric(value, name, evaluate.frame.index)[1])
    coded = value if isinstance(value, Coded) else Coded(value)
    levels = labels_of(coded.values)[1]
    column = coded.values
    ordered = isinstance(column, pd.Series) and is_labels(column) and bool(column.cat.ordered)
    declared = list(column.cat.categories) if ordered else levels
    if coded.levels is not None:
        declared = list(dict.fromkeys(label_of(level) for level in coded.levels))
        if outside := sorted(set(levels) - set(declared)):
            raise BayesRegError(f"{name} leaves out the levels {listing(outside)}; list them all.")
    if not isinstance(value, Coded):
        _refuse_unlikely_factor(name, levels, units, ordered)
    present = set(levels)
    if empty := [level for level in declared if level not in present]:
        warn(f"{name!r} has no rows at the level {listing(empty)}, which is dropped.", DataWarning)
    levels = [level for level in declared if level in present]
    if len(levels) < 2:
        raise BayesRegError(
            f"{name!r} is constant: its only level is {levels[0]!r}. Remove it from the formula."
        )
    remedy = "Use a group term (1 | g) instead."
    limits.enforce(len(levels), limits.COLUMNS, f"The number of levels of {name!r}", remedy)
    if coded.contrast is None:
        return Factor(source, tuple(f"[T.{x}]" for x in levels[1:]), tuple(levels), levels[0])
    return _with_contrast(source, levels, coded.contrast)


def _with_contrast(source: Source, levels: list[str], contrast: Any) -> Factor:
    """The `Factor` whose ``levels`` are coded by one of formulaic's contrasts."""
    if not hasattr(contrast, "base"):
        what = f"The number of levels in the contrast of {source.text}"
        limits.enforce(len(levels), limits.BASIS_COLUMNS, what, "Use the default coding.")
    try:
        matrix = contrast.get_coding_matrix(levels, reduced_rank=True)
        pattern = contrast.get_factor_format(levels, reduced_rank=True)
    except (ValueError, TypeError, AttributeError) as error:
        raise BayesRegError(
            f"The contrast in {source.text} does not suit the levels {listing(levels)}: {error}"
        ) from None
    suffixes = tuple(pattern.format(name="", field=field) for field in matrix.columns)
    coding = np.asarray(matrix, dtype=float)
    if hasattr(contrast, "base"):
        baseline = levels[int(np.argmin(coding.sum(axis=1)))]
        for kind, in_r in (("treatment", levels[0]), ("SAS", levels[-1])):
            if f"contr.{kind}({len(levels)})" in source.text and baseline != in_r:
                warn(
                    f"In {source.text}, {len(levels)} is the baseline. In R it is the number of "
                    f"levels, and the baseline is {in_r!r}. Write Treatment({baseline!r}) or "
                    f"Treatment({in_r!r}) to choose.",
                    DataWarning,
                )
        return Factor(source, suffixes, tuple(levels), baseline)
    return Factor(source, suffixes, tuple(levels), None, tuple(map(tuple, coding.tolist())))
