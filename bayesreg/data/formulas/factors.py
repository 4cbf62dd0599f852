"""One factor of a design: what it learned from the training rows, and its values on any rows."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import compress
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
from bayesreg.data.table import (
    declared_levels,
    is_labels,
    labels_of,
    require_finite,
    require_squarable,
)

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
        """The suffixes that name a variable's design columns, such as "[T.b]" for a level.

        With ``reduced``, a categorical variable has one column fewer than it has levels.
        """
        if self.levels is None or reduced:
            return list(self.suffixes)
        return [f"[{level}]" for level in self.levels]

    def values(self, evaluate: Evaluator) -> np.ndarray:
        """Evaluate a formula's variable on a table: numbers (rows, columns), or level indices."""
        value = value_of(self.source, evaluate)
        if self.levels is None:
            return numeric(value, self.source.text, evaluate.frame.index)[0]
        codes, labels = labels_of(value.values if isinstance(value, Coded) else value)
        position = positions(labels, self.levels)
        if (position < 0).any():
            unseen = compress(labels, position < 0)
            raise BayesRegError(
                f"{self.source.text!r} has the level {listing(unseen)}, which the model was not "
                f"trained on; it knows {listing(self.levels)}. Drop or recode those rows."
            )
        return position[codes]

    def columns(self, values: np.ndarray, reduced: bool) -> np.ndarray:
        """Turn a variable's evaluated ``values`` into its design columns, of shape (rows, columns).

        Numbers pass as they are. Level indices become indicators, or with ``reduced`` the
        contrasts, which have one column fewer.
        """
        if self.levels is None:
            return values
        if reduced and self.contrast is not None:
            return np.array(self.contrast)[values]
        kept = [k for k, level in enumerate(self.levels) if not reduced or level != self.baseline]
        return values[:, None] == np.array(kept)


def value_of(source: Source, evaluate: Evaluator) -> Any:
    """Evaluate a formula's variable, a column or an expression, on the evaluator's table.

    In training, numbers too extreme to square in float64 are an error.
    """
    value = evaluate.frame[source.text] if source.lookup else evaluate(source.text)
    if evaluate.learning and getattr(value, "dtype", None) == np.float64:
        require_squarable(np.asarray(value), source.text)
    return value


def has_levels(source: Source, evaluate: Evaluator) -> bool:
    """Whether a formula's variable is categorical, found without fitting any spline or scaling."""
    if source.lookup:
        return is_labels(evaluate.frame[source.text])
    parsed = syntax.parse(source.text, frozenset(evaluate.functions))
    if set(parsed.calls) <= {"I"}:
        return is_labels(evaluate(source.text))
    return "C" in parsed.calls and "C" not in evaluate.functions


def numeric(value: Any, text: str, index: pd.Index) -> tuple[np.ndarray, tuple[str, ...]]:
    """An evaluated expression as a finite array of rows by columns, and each column's suffix."""
    try:
        if isinstance(value, dict):
            keys = [key for key in value if not str(key).startswith("__")]
            values = np.column_stack([value[k] for k in keys])
            suffixes = [f"[{k}]" for k in keys]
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
    dates = list(filter(_DATE.fullmatch, labels))
    words = [
        label
        for label, number in zip(labels, number_like(labels), strict=True)
        if _DATE.fullmatch(label) or not (number or _FORMATTED.fullmatch(label))
    ]
    count = len(labels) - len(words)
    if not declared and words and count >= max(2, len(words)) and not are_bands(labels):
        raise BayesRegError(
            f"Column {name!r} holds numbers, but also the text {listing(words, 5)}. Correct those "
            f"values or mark them as missing, then convert it with pandas.to_numeric. {insist}"
        )
    fractional = any("." in label or "," in label for label in labels)
    if not declared and not words and (count > 20 or fractional):
        raise BayesRegError(
            f"Column {name!r} holds numbers stored as text, such as {listing(labels, 3)}. "
            f"Convert it with pandas.to_numeric. {insist}"
        )
    if not declared and 2 * len(dates) > len(labels):
        raise BayesRegError(
            f"Column {name!r} holds dates as text, such as {dates[0]!r}. "
            f"Convert it, for instance to days since a start date. {insist}"
        )
    if len(labels) >= 10 and len(labels) > 0.9 * units:
        raise BayesRegError(
            f"Column {name!r} has {len(labels):,} levels in {units:,.0f} rows, so it looks like an "
            f"ID. Leave it out, or use a group term (1 | {spelt(name)}). {insist}"
        )


def learn(source: Source, evaluate: Evaluator, units: float) -> Factor:
    """Evaluate a formula's variable in training, and record its columns, or levels and coding.

    ``units`` is the number of observations, against which a column of IDs is recognised.
    """
    return of_value(source, value_of(source, evaluate), evaluate, units)


def of_value(source: Source, value: Any, evaluate: Evaluator, units: float) -> Factor:
    """Record how a variable enters the design, given its ``value`` on the training rows.

    A numeric one gets the suffixes of its columns; a categorical one its levels, baseline and
    contrasts. ``units`` is the number of observations, against which a column of IDs is recognised.
    """
    name = source.text
    if not isinstance(value, Coded) and not is_labels(value):
        return Factor(source, numeric(value, name, evaluate.frame.index)[1])
    coded = value if isinstance(value, Coded) else Coded(value)
    levels = labels_of(coded.values)[1]
    declared = declared_levels(coded.values)
    if not isinstance(value, Coded):
        _refuse_unlikely_factor(name, levels, units, bool(declared))
    if coded.levels is not None:
        declared = list(dict.fromkeys(map(label_of, coded.levels)))
        if outside := sorted(set(levels) - set(declared)):
            raise BayesRegError(f"{name} leaves out the levels {listing(outside)}; list them all.")
    present = set(levels)
    if empty := [level for level in declared if level not in present]:
        warn(f"{name!r} has no rows at the level {listing(empty)}, which is dropped.", DataWarning)
    levels = [level for level in declared or levels if level in present]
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
    if not (has_baseline := hasattr(contrast, "base")):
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
    if has_baseline:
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
