"""The group terms that a model may lack: clusters by columns of the table, and varying slopes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.data.formulas.specials import spelling
from bayesreg.data.rows import LEAST, MOST, MU
from bayesreg.diagnostics.misfit import formulas
from bayesreg.diagnostics.misfit.formulas import Draft, Terms
from bayesreg.diagnostics.misfit.mean import MOST_COLUMNS
from bayesreg.diagnostics.misfit.sample import Sample
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.diagnostics.misfit.variance_test import Component
from bayesreg.model.recipes.recipe import Recipe

# A column with fewer levels is a predictor that was left out, unless the model groups by it.
FEWEST_LEVELS, _FEWEST_GROUPS = 5, 3
# The effects of a factor with more levels than this share one variance, as in (1 | g:factor).
_MOST_CONTRASTS = 4
_MOST_RATINGS, _MOST_DETAILS = 7, 12
_MOST_COLUMNS, _MOST_PAIRS, _MOST_SLOPES = 500, 100, 200


@dataclass(frozen=True, eq=False)
class Label:
    """Columns ``by`` as labels: each row's ``level`` (-1 if missing), and any ``numbers``."""

    by: tuple[str, ...]
    level: np.ndarray
    numbers: np.ndarray | None = None

    @property
    def count(self) -> int:
        """The number of levels."""
        return int(self.level.max()) + 1

    @property
    def id_like(self) -> bool:
        """Whether it has more levels than a flag or a rating would."""
        return self.count >= (FEWEST_LEVELS if self.numbers is None else _MOST_RATINGS + 1)

    def crossed(self, other: Label) -> Label:
        """The labels of the combinations of two labels that occur."""
        cells = self.level.astype(np.int64) * other.count + other.level
        known = (self.level >= 0) & (other.level >= 0)
        level = np.full(len(cells), -1, np.int32)
        level[known] = pd.factorize(cells[known])[0]
        return Label(tuple(dict.fromkeys(self.by + other.by)), level)


@dataclass(frozen=True, eq=False)
class Grouping:
    """A term ``(terms | by)`` that the formula of ``parameter`` lacks, tested as ``component``.

    The groupings of one ``pool`` share their false alarms. ``outside`` are its columns that the
    model does not use. ``varying`` is the predictor whose effect would vary, by its name.
    """

    by: tuple[str, ...]
    component: Component
    pool: str
    about: str
    outside: tuple[Label, ...] = ()
    terms: Terms = ((),)
    varying: str = ""
    parameter: str = MU

    @property
    def kind(self) -> str:
        """Its kind of check: "slope" if an effect would vary, and otherwise "clusters"."""
        return "slope" if self.varying else "clusters"

    @property
    def groups(self) -> str:
        """The groups' name as the table shows it, without the effect that would vary."""
        return self.about.removeprefix(f"{self.varying}:") if self.varying else self.about

    def added_to(self, draft: Draft) -> Draft:
        """``draft`` with this term."""
        if self.parameter != MU:
            return draft.with_part(draft.part(self.parameter).grouped(self.by))
        return draft.grouped(self.by, self.terms)


@dataclass(frozen=True, eq=False)
class Groupings:
    """The group terms to test for one formula, as ``candidates``, and ``notes`` on those left out.

    Rows with the same ``unit`` are one observation. ``strata`` are columns for a survey's strata,
    whose differences the design allows for.
    """

    candidates: list[Grouping]
    unit: np.ndarray
    sample: Sample
    notes: list[str] = field(default_factory=list)
    strata: np.ndarray | None = None

    def growth(self, grouping: Grouping) -> float:
        """How many times larger the groups are in the whole table than in the sample checked."""
        source, at = self.sample.source, self.sample.at
        if len(at) >= source.rows.counts.sum():
            return 1.0
        by = list(grouping.by)
        level = with_index(source.table).groupby(by, observed=True, sort=False).ngroup()
        level = level.fillna(-1).to_numpy(int) + 1

        def fellows(sizes: np.ndarray) -> float:
            """The mean number of other rows in a row's group; ``sizes[0]`` are in no group."""
            return max(float(sizes[1:] @ (sizes[1:] - 1) / sizes.sum()), 1e-9)

        whole = fellows(np.bincount(level, source.rows.counts))
        return max(whole / fellows(np.bincount(level[at])), 1.0)


def with_index(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its named index levels as columns, and with each name once."""
    names = table.index.names
    new = [n for n in names if isinstance(n, str) and n not in table and names.count(n) == 1]
    table = table.loc[:, ~table.columns.duplicated()]
    return table.reset_index(new).reset_index(drop=True) if new else table.reset_index(drop=True)


def _as_label(name: str, column: pd.Series) -> Label | None:
    """A column as group labels; None if it holds fractions or lists, or has only one level."""
    numbers = None
    if pd.api.types.is_any_real_numeric_dtype(column):
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
        if (numbers != np.floor(numbers))[~np.isnan(numbers)].any():
            return None
    elif isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        numbers = column.cat.codes.to_numpy(dtype=float)
    try:
        level = pd.factorize(column)[0].astype(np.int32)
    except (TypeError, NotImplementedError):
        return None
    return Label((name,), level, numbers) if level.max() > 0 else None


def _bins_the_response(label: Label, sample: Sample) -> bool:
    """Whether the levels are ranges of the response, as a grade is of a score."""
    known = label.level >= 0
    for y in (sample.rows.response, sample.rows.response / sample.rows.trials.clip(1)):
        low, high = np.full(label.count, np.inf), np.full(label.count, -np.inf)
        np.minimum.at(low, label.level[known], y[known])
        np.maximum.at(high, label.level[known], y[known])
        # One measurement that was copied to each row of its subject is clustering at its purest.
        copied = (low == high).all() and (y != np.floor(y)).any()
        if (np.sort(low)[1:] > np.sort(high)[:-1]).all() and not copied:
            return True
    return False


def _details_the_outcome(label: Label, sample: Sample) -> bool:
    """Whether the levels say how an outcome came about, as a cause of death does."""
    rows, level = sample.rows, label.level + 1
    outcomes = [rows.response == 0]
    if LEAST in rows.known:
        outcomes.append(np.isfinite(rows.known[MOST] - rows.known[LEAST]))
    for happened in (each for each in outcomes if 0 < each.sum() < len(each)):
        shares = [np.bincount(level, side) / side.sum() for side in (happened, ~happened)]
        # The rows without the outcome have one level to themselves, often a missing value.
        if any(((a > 0.95) & (b < 0.05)).any() for a, b in (shares, shares[::-1])):
            return True
    few = label.count <= _MOST_DETAILS and len(np.unique(rows.response)) < label.count
    return few and _nested(label.level, rows.response)


def _nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Whether each level of ``inner`` has one value of ``outer``."""
    seen = np.zeros(inner.max() + 2, outer.dtype)
    seen[inner] = outer
    return bool((seen[inner] == outer)[inner >= 0].all())


def tabulated(recipe: Recipe, sample: Sample) -> bool:
    """Whether the weights count the outcomes of each kind of row, as those of value_counts() do."""
    first = np.unique(sample.at, return_index=True)[1]
    if len(first) == len(sample.at) or 2 * len(np.unique(sample.rows.response)) > len(first):
        return False
    cells = sample.frame.iloc[first][list(recipe.kinds)]
    if not cells.shape[1]:
        return True
    counts = np.diff(first, append=len(sample.at))
    return bool(np.average(cells.duplicated(keep=False), weights=counts - 1) > 0.25)


class _Table:
    """The columns of a sample that could label groups, by their part in the model."""

    def __init__(self, recipe: Recipe, sample: Sample, parameter: str) -> None:
        table, given = with_index(sample.table), (recipe.weights, recipe.known)
        barred = {*recipe.response_columns, *recipe.observation.columns, *recipe.sampled_by}
        barred |= {each.column for each in given if each and each.column}
        grouping = {name for group in recipe.groups for name in group.by}
        names = [name for name in table if name not in barred or name in grouping]
        found = (_as_label(name, table[name]) for name in names)
        self.labels = {each.by[0]: each for each in found if each}
        self.used = set(recipe.kinds)
        self.outside = [
            each
            for name, each in self.labels.items()
            if name not in self.used
            and not (_bins_the_response(each, sample) or _details_the_outcome(each, sample))
        ]
        self.groups: dict[tuple[str, ...], Label] = {}
        self.varied: dict[tuple[str, ...], set[frozenset[str]]] = {}
        self.intercepts = set[bytes]()
        for term, columns in zip(recipe.groups, sample.rows.groups, strict=True):
            label = Label(term.by, pd.factorize(columns.codes)[0].astype(np.int32))
            self.groups[term.by] = label
            if term.parameter == parameter:
                slopes = map(frozenset, formulas.terms_of(term.design))
                self.varied.setdefault(term.by, set()).update(slopes)
                if term.design.intercept:
                    self.intercepts.add(label.level.tobytes())


class _Slope(NamedTuple):
    """An effect that could vary: of a column of ``values``, or of the levels of a ``factor``.

    A group term needs the ``terms`` for it, and has it already if it has one of the ``spellings``.
    """

    name: str
    terms: Terms
    values: np.ndarray
    spellings: set[frozenset[str]]
    factor: Label | None = None


def _slopes(recipe: Recipe, predictors: list[Variable]) -> list[_Slope]:
    """The effects that could vary by group: of each predictor, then of each product of two."""
    slopes = []
    for x in (x for x in predictors if x.role == "fixed"):
        spellings = {frozenset([text]) for text in (x.code, *map(spelling, x.sources))}
        wide = x.levels is not None and x.distinct > 2
        factor = Label((x.name,), pd.factorize(x.values)[0].astype(np.int32)) if wide else None
        slopes.append(_Slope(x.name, ((x.code,),), x.standard, spellings, factor))
    plain = {text: s for s in slopes if s.factor is None for (text,) in s.spellings}
    for term in Draft.of(recipe).terms:
        if len(term) == 2 and all(text in plain for text in term):
            a, b = (plain[text] for text in term)
            terms, values = (*a.terms, *b.terms, term), a.values * b.values
            slopes.append(_Slope(f"{a.name}:{b.name}", terms, values, {frozenset(term)}))
    return slopes


class _Collector:
    """Builds the group terms to test, but none that repeats a term or looks just like noise."""

    def __init__(self, table: _Table, unit: np.ndarray, parameter: str) -> None:
        self.table, self.parameter, self.seen = table, parameter, set(table.intercepts)
        self.first = np.unique(unit, return_index=True)[1]
        self.notes = list[str]()

    def repeated(self, label: Label) -> int:
        """The number of a label's levels that hold two observations or more."""
        return int((np.bincount(label.level[self.first] + 1)[1:] > 1).sum())

    def _outside(self, *labels: Label) -> tuple[Label, ...]:
        """Those of the labels whose columns the model does not use."""
        return tuple(each for each in labels if each.by[0] not in self.table.used)

    def _new(self, label: Label, fewest: int) -> bool:
        """Whether a label has ``fewest`` repeated levels, and groups the rows in a new way."""
        if self.repeated(label) < fewest or (key := label.level.tobytes()) in self.seen:
            return False
        self.seen.add(key)
        return True

    def clusters(self, pool: str, *parts: Label) -> Grouping | None:
        """The intercepts by one label or by two crossed, if they are worth testing."""
        label = parts[0] if len(parts) == 1 else parts[0].crossed(parts[1])
        if not self._new(label, FEWEST_LEVELS):
            return None
        about = ":".join(label.by) + ("" if self.parameter == MU else f" (in {self.parameter})")
        outside, component = self._outside(*parts), Component(label.level)
        return Grouping(label.by, component, pool, about, outside, parameter=self.parameter)

    def slope(self, pool: str, slope: _Slope, label: Label) -> Grouping | None:
        """The term in which a ``slope`` varies by ``label``, if it is worth testing."""
        present = slope.spellings & self.table.varied.get(label.by, set())
        if present or _nested(label.level, slope.values) or self.repeated(label) < _FEWEST_GROUPS:
            return None
        about, outside = f"{slope.name}:{':'.join(label.by)}", self._outside(label)
        component = Component(label.level, slope.values)
        # Without an intercept of their own, the levels' lines would have to meet at zero.
        terms = ((), *slope.terms) if outside else slope.terms
        grouping = Grouping(label.by, component, pool, about, outside, terms, slope.name)
        if slope.factor is None:
            if slope.name in self.table.labels and self.table.labels[slope.name].count == 2:
                cells = label.crossed(self.table.labels[slope.name])
                # With one row on each side, a group's own effect is just that row's noise.
                return grouping if self._new(cells, _FEWEST_GROUPS) else None
            return grouping
        if not self._new(cells := label.crossed(slope.factor), _FEWEST_GROUPS):
            return None
        grouping = replace(grouping, component=Component(cells.level))
        if slope.factor.count > _MOST_CONTRASTS:
            return replace(grouping, by=cells.by, terms=((),))
        return grouping

    def capped(self, each: Iterable[Grouping | None], most: int, what: str) -> list[Grouping]:
        """At most ``most`` of the groupings, with a note if there were more."""
        found = list(islice(filter(None, each), most + 1))
        if len(found) > most:
            self.notes.append(f"Only the first {most} {what} were checked.")
        return found[:most]


def _survey_units(
    recipe: Recipe, sample: Sample, table: _Table, unit: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each row's sampled unit, and indicator columns for the strata if they are needed.

    It drops from ``table.outside`` the columns that cannot show a fault in the design.
    """
    assert recipe.survey is not None
    survey = recipe.survey
    if any(name not in sample.table or sample.table[name].isna().any() for name in survey.columns):
        table.outside, table.used = [], set()
        return unit, None
    design = survey.units(sample.table, np.ones(len(unit)))
    if design.cluster is not None:
        unit = design.cluster
    # Only a column that joins whole clusters can show that they are not what was sampled.
    table.outside = [
        each
        for each in table.outside
        if _nested(unit, each.level) and not _nested(design.stratum, each.level)
    ]
    if not table.outside or len(design.strata) == 1:
        return unit, None
    if len(design.strata) > 4 * MOST_COLUMNS:
        table.outside = []
        return unit, None
    return unit, 1.0 * (design.stratum[:, None] == np.arange(1, len(design.strata)))


def _pairs(table: _Table, factors: list[Label]) -> Iterator[tuple[Label, Label]]:
    """The pairs of labels whose combinations may be clusters, as classes within schools are."""
    outside = sorted(table.outside, key=lambda each: (each.numbers is not None, -each.count))
    yield from combinations(table.groups.values(), 2)
    yield from product(table.groups.values(), outside)
    others = sorted(combinations(outside[:50], 2), key=lambda p: -min(p[0].count, p[1].count))
    # Two flags or ratings make the cells of an interaction, which are no clusters.
    yield from (p for p in (*product(factors, outside), *others) if p[0].id_like or p[1].id_like)


def of(
    recipe: Recipe, sample: Sample, predictors: list[Variable], parameter: str = MU
) -> Groupings:
    """The group terms that the formula of ``parameter`` may lack; slopes only for the mean."""
    table, strata = _Table(recipe, sample, parameter), None
    # The repeats of a row are one observation, unless the table counts each outcome apart.
    unit = np.unique(sample.at, return_inverse=True)[1]
    unit = np.arange(len(unit)) if tabulated(recipe, sample) else unit
    if recipe.survey:
        unit, strata = _survey_units(recipe, sample, table, unit)
    collect, groups = _Collector(table, unit, parameter), list(table.groups.values())
    fixed = [x for x in predictors if x.role == "fixed" and x.name in table.labels]
    factors = [table.labels[x.name] for x in fixed if x.levels is not None]
    singles = table.outside
    if not recipe.survey:
        used = (each for name, each in table.labels.items() if name in table.used)
        singles = [*groups, *singles, *used]
    found = collect.capped(
        (collect.clusters("columns", each) for each in singles),
        _MOST_COLUMNS,
        "columns that could label groups",
    )
    if parameter == MU and not (recipe.survey and recipe.survey.clusters):
        slopes = _slopes(recipe, predictors)
        # The search for interactions leaves out those with many columns.
        wide = (
            (slope, label)
            for label, slope in product(factors, slopes)
            if (label.count - 1) * (slope.factor.count - 1 if slope.factor else 1) > MOST_COLUMNS
            and label.count >= (slope.factor.count if slope.factor else 0)
        )
        own = (collect.slope("groups", *pair) for pair in (*product(slopes, groups), *wide))
        found += collect.capped(own, _MOST_SLOPES, "slopes that could vary by the model's groups")
        if not recipe.survey:
            ids = [g.outside[0] for g in found if g.pool == "columns" and g.outside]
            ids.sort(key=lambda each: (each.numbers is not None, -each.count))
            others = (collect.slope("others", s, label) for label, s in product(ids, slopes))
            found += collect.capped(others, _MOST_PAIRS, "slopes that could vary by other columns")
    if not recipe.survey:
        pairs = (collect.clusters("pairs", *pair) for pair in _pairs(table, factors))
        found += collect.capped(pairs, _MOST_PAIRS, "pairs of columns that could label groups")
    return Groupings(found, unit, sample, collect.notes, strata)
