"""Which values of a column an effect compares, and with what weights: the option ``pairs=``."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesreg.base.errors import BayesRegError, check_known, listing
from bayesreg.data.formulas import syntax
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.labels import label_of, positions
from bayesreg.model.spec import Spec
from bayesreg.posterior.effects import population

type Pairs = str | Mapping[Any, Mapping[Any, float]]

_NAMED = ("baseline", "all", "sequential")
_EXAMPLE = "{'b and c against a': {'a': -1, 'b': 0.5, 'c': 0.5}}"


class Contrast(NamedTuple):
    """What a row of effects compares: its ``column``, and the ``text`` of a contrast in it.

    Where all of a column's rows are against one ``baseline``, each has its ``level``.
    """

    column: str
    text: str = ""
    level: str | None = None
    baseline: str | None = None


class Comparison(NamedTuple):
    """Contrasts among the averages at some ``values`` of a column.

    ``weights`` is (contrasts, values), and each of its rows adds up to zero. ``contrasts`` are by
    the label of their row in the table.
    """

    contrasts: dict[str, Contrast]
    values: list[Any]
    weights: sparse.csr_array

    def _combined(self, weights: sparse.csr_array, averages: np.ndarray) -> np.ndarray:
        """The weighted sums of ``averages``, whose first axis is that of the values."""
        sums = weights @ averages.reshape(len(averages), -1)
        return sums.reshape(len(sums), *averages.shape[1:])

    def differences(self, averages: np.ndarray) -> np.ndarray:
        """The contrasts of ``averages``, whose first axis is that of the values."""
        # Equal averages then give exactly zero, however the weights were rounded.
        return self._combined(self.weights, averages - averages[0])

    def sides(self, averages: np.ndarray) -> np.ndarray:
        """The sides of each contrast as a ratio, along the axes (contrast, above or below, ...)."""
        halves = self.weights.maximum(0), (-self.weights).maximum(0)
        return np.stack([self._combined(half, averages) for half in halves], axis=1)


def check_pairs(pairs: Any, names: list[str], values: Any) -> None:
    """Refuse a ``pairs=`` of an unknown form, or weights that do not belong to just one column."""
    if isinstance(pairs, str) and pairs in _NAMED:
        return
    nested = isinstance(pairs, Mapping) and all(isinstance(w, Mapping) for w in pairs.values())
    if not (nested and pairs):
        raise BayesRegError(
            f"pairs must be one of {listing(_NAMED)}, or map a label for each contrast to the "
            f"weights of the levels, as in {_EXAMPLE}; got {pairs!r:.80}."
        )
    if len(names) > 1:
        raise BayesRegError(
            "The weights in pairs= belong to one column; name it, as in effects('g', pairs=...)."
        )
    if values is not None:
        raise BayesRegError("The weights in pairs= name the values to compare; leave values= out.")


def factor_of(spec: Spec, factors: list[Factor]) -> Factor | None:
    """The factor that has a column's own levels, if the formula uses it directly as one.

    ``factors`` are the formula's expressions that use the column.
    """
    for factor in (factor for factor in factors if factor.levels is not None):
        node = syntax.parse(factor.source.code, frozenset(spec.recipe.functions)).tree
        while isinstance(node, ast.Call) and ast.unparse(node.func) in ("C", "I"):
            node = node.args[0]
        if isinstance(node, ast.Name) or ast.unparse(getattr(node, "func", node)) == "Q":
            return factor
    return None


def plain_source(spec: Spec, factor: Factor) -> Source:
    """The column whose own levels a factor has, as in ``C(g)``; or else the factor's expression."""
    if factor_of(spec, [factor]) is None:
        return factor.source
    return Source(spec.recipe.fitted.columns(factor.source)[0], True)


def values_of(levels: list[str], labelled: bool) -> list[Any]:
    """A column's levels as its values: labels if it is ``labelled``, and otherwise numbers.

    Whole numbers are integers, since a float would round a long id to another.
    """
    if labelled:
        return levels
    return [int(text) if text.removeprefix("-").isdecimal() else float(text) for text in levels]


def _as_values(name: str, listed: list[Any], levels: list[str] | None, labelled: bool) -> list[Any]:
    """Check values of a column; give labels if the column is ``labelled``, and else numbers."""
    labels = [label_of(value) for value in listed]
    if levels:
        at = positions(labels, tuple(levels))
        unknown = itertools.compress(labels if labelled else listed, at < 0)
        check_known(f"level of {name!r},", unknown, levels)
        return values_of([levels[k] for k in at], labelled)
    if labelled:
        return labels
    if not all(map(population.is_finite, listed)):
        raise BayesRegError(
            f"{name!r} holds numbers, so values must be finite ones; got {listed!r:.80}."
        )
    return [float(value) for value in listed]


def checked_values(name: str, values: Any, levels: list[str] | None, labelled: bool) -> list[Any]:
    """Check ``values=``, which lists two or more levels or numbers."""
    listed = _as_values(name, population.listed(values, "values="), levels, labelled)
    if len(listed) < 2 or len(set(listed)) < len(listed):
        raise BayesRegError(
            f"values must list two or more different values of {name!r}, the baseline first; "
            f"got {values!r}."
        )
    return listed


def _value_labels(values: list[Any]) -> list[str]:
    """Short, distinct texts for the values that are compared, with negative ones in brackets."""
    short = [f"{v:.6g}" if isinstance(v, float) else str(v) for v in values]
    if len(set(short)) < len(short):
        short = [label_of(value) for value in values]
    return [f"({text})" if text.startswith("-") else text for text in short]


def count(values: list[Any], pairs: str) -> int:
    """The number of contrasts that `in_pairs` gives."""
    return len(values) * (len(values) - 1) // 2 if pairs == "all" else len(values) - 1


def in_pairs(name: str, values: list[Any], pairs: str, sign: str, factor: bool) -> Comparison:
    """Compare each value with the first, with every earlier one, or with the one before it.

    The values are levels if the column is a ``factor``.
    """
    if len(values) < 2:
        raise BayesRegError(f"{name!r} has one value in these rows; pass values= to contrast.")
    at = range(len(values))
    every = itertools.pairwise(at) if pairs == "sequential" else itertools.combinations(at, 2)
    ends = np.array(list(itertools.islice(every, count(values, pairs))))
    texts = _value_labels(values)
    entries = np.tile([-1.0, 1.0], len(ends)), (np.arange(len(ends)).repeat(2), ends.ravel())
    contrasts = {}
    for earlier, later in ends:
        contrast = Contrast(name, f"{texts[later]} {sign} {texts[earlier]}")
        if pairs == "baseline" and factor:
            contrast = contrast._replace(
                level=label_of(values[later]), baseline=label_of(values[0])
            )
        contrasts[f"{name}: {contrast.text}"] = contrast
    if len(contrasts) < len(ends):
        raise BayesRegError(
            f"Two contrasts of {name!r} would have the same label, since its levels contain "
            f"{sign!r}. Rename the levels {listing(values)}."
        )
    return Comparison(contrasts, values, sparse.csr_array(entries, (len(ends), len(values))))


def by_weights(
    name: str, contrasts: Mapping[Any, Mapping[Any, Any]], levels: list[str] | None, labelled: bool
) -> Comparison:
    """The user's own contrasts, each under its label."""
    rows = []
    for label, given in contrasts.items():
        values = _as_values(name, population.listed(given, "pairs="), levels, labelled)
        weights = population.listed(given.values(), "pairs=")
        if len(set(values)) < len(values):
            raise BayesRegError(f"The contrast {label!r} names a level twice: {listing(given)}.")
        if not all(map(population.is_finite, weights)) or not any(weights):
            raise BayesRegError(
                f"The weights of the contrast {label!r} must be finite numbers, not all zero; got "
                f"{listing(weights) or 'none'}."
            )
        weights = [float(weight) for weight in weights]
        if abs(sum(weights)) > 1e-9 * sum(map(abs, weights)):
            raise BayesRegError(
                f"The weights of the contrast {label!r} add up to {sum(weights):.4g}, and must "
                f"add up to 0, or it would depend on the level of the response. Write a third as "
                f"1/3. For any other sum of adjusted means, use average_draws(at=...)."
            )
        rows.append(dict(zip(values, weights, strict=True)))
    labels = [label_of(label) for label in contrasts]
    if len(set(labels)) < len(labels):
        raise BayesRegError(f"Two contrasts in pairs= have the same label: {listing(labels)}.")
    values = list(dict.fromkeys(itertools.chain(*rows)))
    matrix = np.array([[row.get(value, 0.0) for value in values] for row in rows])
    described = {label: Contrast(name, label) for label in labels}
    return Comparison(described, values, sparse.csr_array(matrix))
