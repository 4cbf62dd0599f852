"""The predictors of a model, as the checks look along them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import interpolate

from bayesreg.data.formulas import factors, syntax
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.evaluation import Evaluator
from bayesreg.data.formulas.names import quoted
from bayesreg.data.formulas.specials import Special, spelling
from bayesreg.data.rows import MU
from bayesreg.data.table import is_labels, labels_of
from bayesreg.diagnostics.misfit.bases import Addition, Basis, FreeLevels, LargerSmooth
from bayesreg.model.recipes.recipe import Recipe
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Monotone, Smooth

FITTED = "fitted mean"
_LINEAR = {"center", "scale", "standardize"}


@dataclass(frozen=True, eq=False)
class Variable:
    """A column on the scale that the model uses, such as log(x), which a formula spells ``code``.

    A factor has ``levels``, and its ``values`` are positions among them. ``sources`` are the
    factors of the formula that hold this column alone, in ``width`` columns, and that a spline
    would replace. Its ``role`` is "fixed", "offset", "group", "fitted", or "auxiliary" if only an
    auxiliary formula reads it. ``bases`` are the first formula's smooth or monotone terms in it;
    ``detail`` is the largest k of an auxiliary formula's. A Dask table's column is ``streamed``.
    """

    name: str
    values: np.ndarray
    code: str = ""
    levels: tuple[str, ...] = ()
    sources: tuple[Source, ...] = ()
    width: int = 0
    role: str = "fixed"
    bases: tuple[Basis, ...] = ()
    detail: int = 0
    streamed: bool = False

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct values, each row's position among them, and their counts."""
        return np.unique(self.values, return_inverse=True, return_counts=True)

    @property
    def distinct(self) -> int:
        """The number of different values."""
        return len(self._sorted[0])

    @property
    def df(self) -> int:
        """The degrees of freedom of its main effect: 1, or for a factor its levels less one."""
        return self.distinct - 1 if self.levels else 1

    @cached_property
    def standard(self) -> np.ndarray:
        """The values, centred and scaled."""
        return (self.values - self.values.mean()) / (self.values.std() or 1.0)

    def polynomials(self, degree: int) -> np.ndarray:
        """Legendre polynomials of the ranks, from degree 1 up, so that no row has much leverage."""
        _, place, counts = self._sorted
        ranks = (2 * counts.cumsum() - counts) / counts.sum() - 1
        return np.polynomial.legendre.legvander(ranks, min(degree, len(counts) - 1))[place, 1:]

    def spline(self, df: int, log: bool = False) -> Addition:
        """A cubic B-spline basis in this variable or its log, and the formula term to recommend."""
        values = self.values
        code = self.code
        if log:
            values = np.log(values)
            code = f"log({code})"
        levels = np.linspace(0, 1, df - 1)
        ends = [values.min()] * 3 + [values.max()] * 3
        if len(np.unique(knots := np.quantile(values, levels))) < len(knots):
            knots = np.quantile(np.unique(values), levels)  # Ties put several on one value.
        basis = interpolate.BSpline.design_matrix(values, np.sort(np.append(knots, ends)), 3)
        if self.streamed:
            inner = ", ".join(f"{knot:.6g}" for knot in knots[1:-1])
            return Addition(basis.toarray(), f"bs({code}, knots=[{inner}])")
        call = Special(Smooth.name, (Source(code, False),))
        k = 10 * (df // 10 + 1)
        term = call.with_options(k=min(k, self.distinct)) if k > 10 else call
        return Addition(basis.toarray(), term)

    @property
    def columns(self) -> np.ndarray:
        """The columns of its main effect: the standardised values, or indicators of the levels."""
        if self.levels:
            return indicators(self.values, self._sorted[0][1:])
        return self.standard[:, None]


def indicators(codes: np.ndarray, levels: ArrayLike) -> np.ndarray:
    """A column for each of ``levels``, which is 1 in the rows that have that code, and else 0."""
    return 1.0 * (codes[:, None] == levels)


def _of_column(name: str, recipe: Recipe, evaluate: Evaluator) -> Variable:
    """A column of the table as a `Variable`: as a factor, or on the scale that the formula uses."""
    formula = recipe.fitted
    column = evaluate.frame[name]
    code = quoted(name)
    reads = formula.columns
    terms = [t for t in recipe.terms if t.parameter == MU]
    used = {f.source: f for term in terms for f in term.predictors if name in reads(f.source)}
    own = [f for source, f in used.items() if len(reads(source)) == 1]
    offsets = [text for text in formula.offsets if name in reads(Source(text, False))]
    grouping = any(name in group.by for group in formula.groups)
    role = "fixed" if used else "offset" if offsets else "group" if grouping else "auxiliary"
    few = (
        role == "group"
        or (role == "auxiliary" and name in recipe.label_columns)
        or is_labels(column)
        or column.nunique() <= 2
    )
    coded = [f for f in own if f.levels is not None]
    if few or coded:
        codes, labels = labels_of(column)
        if few or any(len(f.levels or ()) >= len(labels) for f in coded):
            code = spelling(own[0].source) if len(own) == 1 else code
            return Variable(name, codes, code, tuple(labels), role=role)
    values = column.to_numpy(dtype=float)
    if role == "offset" and len(reads(Source(text := offsets[0], False))) == 1:
        transformed = factors.numeric(evaluate(text), text, column.index)[0][:, 0]
        plain = text == code or text.endswith(")")
        return Variable(name, transformed, text if plain else f"I({text})", role=role)
    # A step, such as I(x > 0), stays beside a spline.
    smooth = [
        f
        for f in own
        if f.levels is None and (len(f.suffixes) > 1 or len(np.unique(f.values(evaluate))) > 2)
    ]
    if len(smooth) == 1 and len(smooth[0].suffixes) == 1 and not smooth[0].source.lookup:
        transformed = smooth[0].values(evaluate)[:, 0]
        text = smooth[0].source.text
        steps = np.diff(transformed[np.argsort(values)])
        linear = _LINEAR.issuperset(syntax.parse(text, formula.functions).calls)
        if not linear and (steps.min() >= 0 or steps.max() <= 0):
            values = transformed
            code = text
    sources = tuple(f.source for f in smooth)
    width = sum(len(f.suffixes) for f in smooth)
    return Variable(name, values, code, (), sources, width, role)


def of(spec: Spec, frame: pd.DataFrame) -> list[Variable]:
    """A `Variable` for each column on the formula's right that varies in ``frame``."""
    recipe = spec.recipe
    bases = defaultdict[str, list[Basis]](list)
    details = dict[str, int]()
    evaluate = Evaluator(frame, recipe.state, recipe.functions)
    smooths = recipe.terms_of(Smooth)
    every: dict[int, Basis] = {k: LargerSmooth(term, evaluate) for k, term in smooths.items()}
    every |= {k: FreeLevels(term, evaluate) for k, term in recipe.terms_of(Monotone).items()}
    for k, basis in sorted(every.items()):
        term = basis.term
        for name in {name for x in term.call.arguments for name in recipe.fitted.columns(x)}:
            if term.parameter == MU:
                bases[name].append(basis)
            elif k in smooths:
                details[name] = max(details.get(name, 0), smooths[k].k)
    candidates = (
        replace(
            _of_column(name, recipe, evaluate),
            bases=tuple(bases[name]),
            detail=details.get(name, 0),
            streamed=spec.source.out_of_core,
        )
        for name in recipe.kinds
    )
    return [variable for variable in candidates if variable.distinct > 1]


def fitted(eta: np.ndarray, others: list[Variable]) -> list[Variable]:
    """The standardised linear predictor ``eta`` as a one-item list, to check residuals against.

    The list is empty if eta is constant, or ``others`` hold fewer than two predictors or offsets.
    """
    if (
        sum(v.role in ("fixed", "offset") for v in others) < 2
        or not np.ptp(eta) > 1e-9 * np.abs(eta).max()
    ):
        return []
    name = FITTED if all(v.name != FITTED for v in others) else f"({FITTED})"
    # Rounding must not order the rows whose predictors are equal.
    return [Variable(name, ((eta - eta.mean()) / eta.std()).round(7), role="fitted")]
