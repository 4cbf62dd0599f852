"""A frozen design: which products of factors make which named columns."""

from __future__ import annotations

import ast
import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate, chain, pairwise, starmap
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data import limits
from bayesreg.data.formulas import factors, syntax, transforms
from bayesreg.data.formulas.algebra import Source, Terms
from bayesreg.data.formulas.evaluation import Evaluator
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.labels import as_name
from bayesreg.data.table import require_finite

# For each factor of a product: its position, and whether it is coded without its baseline level.
type _Parts = tuple[tuple[int, bool], ...]


class Product(NamedTuple):
    """A block of design columns of one ``term``: all products of its factors' columns."""

    term: str
    parts: _Parts


@dataclass(frozen=True)
class Design:
    """Builds the design matrix of any rows, with the column ``names`` fixed in training."""

    factors: tuple[Factor, ...]
    products: tuple[Product, ...]
    names: tuple[str, ...]

    @property
    def intercept(self) -> bool:
        """Whether the first column is the intercept."""
        return bool(self.products) and not self.products[0].parts

    @property
    def constant_columns(self) -> np.ndarray:
        """A mask of the intercept, or of the indicators of all levels that take its place."""
        whole = [
            all(self.factors[k].levels is not None and not reduced for k, reduced in product.parts)
            for product in self.products
        ]
        return np.repeat(whole, [self.width(product) for product in self.products]).astype(bool)

    @property
    def sources(self) -> Terms:
        """The formula's terms, each as a tuple of the variables that it multiplies together."""
        by_term: dict[str, dict[int, None]] = {}
        for product in self.products:
            by_term.setdefault(product.term, {}).update((k, None) for k, _ in product.parts)
        return tuple(tuple(self.factors[k].source for k in term) for term in by_term.values())

    def width(self, product: Product) -> int:
        """The number of design columns in one main effect or interaction, given its coding.

        It is the product of the numbers of columns of its variables, and 1 for the intercept.
        """
        return math.prod(len(self.factors[k].names(reduced)) for k, reduced in product.parts)

    @property
    def terms(self) -> dict[str, list[int]]:
        """The positions of each term's columns, by the term's name."""
        columns: dict[str, list[int]] = {}
        for product, at in zip(self.products, self._columns, strict=True):
            columns.setdefault(product.term, []).extend(at)
        return columns

    @cached_property
    def _columns(self) -> list[range]:
        """The range of design-matrix columns that each main effect or interaction block takes."""
        starts = accumulate(map(self.width, self.products), initial=0)
        return list(starmap(range, pairwise(starts)))

    @cached_property
    def _products_of(self) -> dict[Source, list[int]]:
        """Map each variable to the positions of the main effects and interactions that use it."""
        found: dict[Source, list[int]] = {}
        for j, product in enumerate(self.products):
            for k, _ in product.parts:
                found.setdefault(self.factors[k].source, []).append(j)
        return found

    def using(self, wanted: Collection[Source]) -> tuple[Design, np.ndarray]:
        """The sub-design of the columns that use a ``wanted`` variable, and their positions."""
        chosen = sorted({j for source in wanted for j in self._products_of.get(source, ())})
        at = [column for j in chosen for column in self._columns[j]]
        touched = [self.products[j] for j in chosen]
        used = sorted({k for _, parts in touched for k, _ in parts})
        products = tuple(
            Product(term, tuple((used.index(k), reduced) for k, reduced in parts))
            for term, parts in touched
        )
        design = Design(
            tuple(self.factors[k] for k in used), products, tuple(self.names[k] for k in at)
        )
        return design, np.array(at, dtype=np.int64)

    def without_intercept(self) -> Design:
        """The design without its first column, the intercept. The other columns do not change."""
        return Design(self.factors, self.products[1:], self.names[1:])

    def _renamed(self, rename: Callable[[str], str]) -> Design:
        """The same design, with each column and term renamed."""
        products = tuple(Product(rename(term), parts) for term, parts in self.products)
        return Design(self.factors, products, tuple(map(rename, self.names)))

    def unprefixed(self, prefix: str) -> Design:
        """The same design, with ``prefix`` removed from the name of each column and term."""
        return self._renamed(lambda name: name.removeprefix(prefix))

    def prefixed(self, prefix: str) -> Design:
        """The same design, with ``prefix`` before the name of each column and term."""
        return self._renamed(lambda name: prefix + name)

    def matrix(self, evaluate: Evaluator) -> np.ndarray:
        """Evaluate the design matrix, of shape (rows, columns) and in Fortran order."""
        n = len(evaluate.frame)
        limits.enforce_design(n, len(self.names))
        values = [factor.values(evaluate) for factor in self.factors]
        matrix = np.empty((n, len(self.names)), order="F")
        for product, at in zip(self.products, self._columns, strict=True):
            parts = [self.factors[k].columns(values[k], reduced) for k, reduced in product.parts]
            block = parts[0] if parts else np.ones((n, 1))
            for part in parts[1:]:
                # As in formulaic, the first factor varies fastest.
                with np.errstate(over="ignore"):
                    block = (part[:, :, None] * block[:, None, :]).reshape(n, -1)
                require_finite(block, evaluate.frame.index, product.term)
            matrix[:, at.start : at.stop] = block
        return matrix


type _Codings = list[list[_Parts]]


def _full_rank_codings(terms: list[tuple[int, ...]], learned: list[Factor]) -> _Codings:
    """For each term, choose which factors drop their baseline, so that the design has full rank.

    A term may need several products. Each is a tuple of (factor's position, whether it is reduced).
    """
    labelled = [factor.levels is not None for factor in learned]
    if not any(len(term) > 1 and any(labelled[k] for k in term) for term in terms):
        # Without an intercept, the first factor takes its place and keeps all its levels.
        first = next((t for t in terms if not t or labelled[t[0]]), ())
        return [[tuple((k, labelled[k] and t != first) for k in t)] for t in terms]
    for term in terms:
        limits.enforce_design(1, math.prod(len(learned[k].levels or "-") for k in term))
        # Every factor with levels doubles the codings that formulaic has to weigh.
        what = "The number of factors in one interaction"
        crossed = sum(labelled[k] for k in term)
        limits.enforce(crossed, limits.CROSSED_FACTORS, what, "Combine some into one column.")
    return _formulaic_codings(tuple(terms), tuple(labelled))


@lru_cache(maxsize=64)
def _formulaic_codings(terms: tuple[tuple[int, ...], ...], labelled: tuple[bool, ...]) -> _Codings:
    """Ask formulaic which categorical variables drop their baseline level in each term.

    ``terms`` are tuples of variables' positions, and ``labelled`` says which variables are
    categorical. Each term gets a list of blocks of (position, whether the baseline is dropped). The
    answer depends only on that structure, so formulaic is run on a table of two rows.
    """
    from formulaic import Formula

    levels = pd.Categorical(["a", "b"])
    table = {f"f{k}": levels if factor else [0.0, 1.0] for k, factor in enumerate(labelled)}
    formula = Formula([":".join(f"f{k}" for k in term) or "1" for term in terms], _ordering="none")
    spec = formula.get_model_matrix(pd.DataFrame(table), context={}, output="numpy").model_spec
    return [
        [
            tuple((int(part.factor.expr[1:]), part.reduced) for part in scoped.factors)
            for scoped in entry.scoped_terms
        ]
        for entry in spec.structure
    ]


def _warn_of_empty_cells(term: list[Factor], evaluate: Evaluator) -> None:
    """Warn if some combination of the levels of an interaction's factors has no rows."""
    crossed = [factor for factor in term if factor.levels is not None]
    if len(crossed) < 2:
        return
    filled = np.zeros([len(factor.levels or ()) for factor in crossed], dtype=bool)
    filled[tuple(factor.values(evaluate) for factor in crossed)] = True
    cells = [
        ", ".join(
            f"{f.source.text}={(f.levels or ())[k]}" for f, k in zip(crossed, at, strict=True)
        )
        for at in np.argwhere(~filled)
    ]
    if cells:
        warn(
            f"The interaction {':'.join(f.source.text for f in term)} has no rows in the cell "
            f"{listing(cells)}. Only the prior informs predictions for an empty cell.",
            DataWarning,
        )


def _splines_with_redundant_constant(terms: Terms, evaluate: Evaluator) -> set[str]:
    """Find the spline terms that would be collinear with another term, such as the intercept.

    Returns the text of each such call, whose basis must then leave its constant out.

    Like a factor's columns, those of ``cr(x)`` add up to 1, and those of ``z:cr(x)`` to ``z``.
    """
    sources = dict.fromkeys(chain(*terms))
    own = frozenset(evaluate.functions)
    splines = {}
    for source in (source for source in sources if not source.lookup):
        node = syntax.parse(source.text, own).tree
        while isinstance(node, ast.Call) and syntax.dotted(node.func) == "I" and node.args:
            node = node.args[0]
        name = syntax.dotted(node.func) if isinstance(node, ast.Call) else ""
        if name not in own and name in ("cr", "cs", "cc", "ns", "bs"):
            splines[source] = ast.unparse(node)
    if not splines:
        return set()
    partial = {s for s, call in splines.items() if not transforms.adds_up_to_one(call)}
    whole = {*splines, *(s for s in sources if factors.has_levels(s, evaluate))} - partial
    spanned = set()
    for source in reversed(splines):  # Without an intercept, the first takes its place.
        rest = [(source in term, frozenset(term) - whole - {source}) for term in terms]
        if {key for has, key in rest if has} & {key for has, key in rest if not has}:
            spanned.add(splines[source])
            whole.discard(source)
    return spanned


def learn(terms: Terms, evaluate: Evaluator, units: float, reserved: Collection[str]) -> Design:
    """Learn the design of ``terms`` from the training rows: levels, codings and column names.

    The rows stand for ``units`` observations. A column that is named like a ``reserved`` parameter
    is written in back-quotes.
    """
    sources = list(dict.fromkeys(chain(*terms)))
    limits.enforce_design(len(evaluate.frame), len(terms))
    learned: list[Factor] = []
    least = 0
    evaluate = replace(evaluate, spanned=_splines_with_redundant_constant(terms, evaluate))
    for source in sources:
        learned.append(factors.learn(source, evaluate, units))
        least += len(learned[-1].suffixes) - 1
        limits.enforce_design(len(evaluate.frame), least)
    position = {source: k for k, source in enumerate(sources)}
    indexed = [tuple(position[source] for source in term) for term in terms]
    codings = _full_rank_codings(indexed, learned)

    def build(quote: Collection[str]) -> Design:
        """Build the design with its column names, back-quoting the variables named in ``quote``."""

        def spell(k: int, alone: bool) -> str:
            """The name of variable k in a column's name, back-quoted if it is ambiguous.

            ``alone`` says that it is a main effect, which could clash with a parameter such as
            sigma.
            """
            text, lookup = sources[k]
            # In priors=, a star stands for every slope.
            clash = alone and text in (*reserved, "*")
            return as_name(f"`{text}`" if clash or (lookup and text in quote) else text)

        products = tuple(
            Product(":".join(spell(k, len(term) == 1) for k in term) or "Intercept", parts)
            for term, scoped in zip(indexed, codings, strict=True)
            for parts in scoped
        )
        design = Design(tuple(learned), products, ())
        limits.enforce_design(len(evaluate.frame), sum(map(design.width, products)))
        names = []
        for product in products:
            pieces = [
                [spell(k, len(product.parts) == 1) + end for end in learned[k].names(reduced)]
                for k, reduced in reversed(product.parts)
            ]
            names += [":".join(c[::-1]) or "Intercept" for c in itertools.product(*pieces)]
        return replace(design, names=tuple(names))

    design = build(())
    if len(set(design.names)) < len(design.names):
        design = build({source.text for source in sources if not source.text.isidentifier()})
    if twice := [name for name, count in Counter(design.names).items() if count > 1]:
        raise BayesRegError(f"Two design columns would be named {listing(twice)}; rename one.")
    for term in indexed:
        _warn_of_empty_cells([learned[k] for k in term], evaluate)
    return design
