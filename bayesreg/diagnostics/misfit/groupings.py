"""The group terms that a model may lack: clusters by columns of the table, and varying slopes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg.data.formulas.specials import spelling
from bayesreg.data.rows import LEAST, MOST, MU
from bayesreg.data.survey import Survey
from bayesreg.diagnostics.misfit import formulas
from bayesreg.diagnostics.misfit.formulas import Draft, Terms
from bayesreg.diagnostics.misfit.mean import MOST_COLUMNS
from bayesreg.diagnostics.misfit.sample import Sample
from bayesreg.diagnostics.misfit.variables import indicators
from bayesreg.diagnostics.misfit.variance_test import Component

# A column with fewer levels is a predictor that was left out, unless the model groups by it.
FEWEST_LEVELS = 5
_FEWEST_GROUPS = 3
# The effects of a factor with more levels than this share one variance, as in (1 | g:factor).
_MOST_CONTRASTS = 4
_MOST_RATINGS = 7
_MOST_DETAILS = 12
_MOST_COLUMNS = 500
_MOST_PAIRS = 100
_MOST_SLOPES = 200


@dataclass(frozen=True, eq=False)
class Label:
    """A way to group the rows, by the table's columns ``by``.

    ``level`` is each row's group code, or -1 if missing. ``numbers`` holds the column's values if
    they are numeric or ordered.
    """

    by: tuple[str, ...]
    level: np.ndarray
    numbers: np.ndarray | None = None

    @property
    def count(self) -> int:
        """The number of levels."""
        return int(self.level.max()) + 1

    @property
    def id_like(self) -> bool:
        """Whether this grouping column has enough levels to be an id, not a flag or a rating."""
        return self.count >= (FEWEST_LEVELS if self.numbers is None else _MOST_RATINGS + 1)

    def crossed(self, other: Label) -> Label:
        """Cross two groupings of the rows: one group for each pair of levels that occurs."""
        cells = self.level.astype(np.int64) * other.count + other.level
        known = (self.level >= 0) & (other.level >= 0)
        level = _codes(np.where(known, cells, np.nan))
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
        """The name of the grouping factor, such as "school" for the random slope "x:school"."""
        return self.about.removeprefix(f"{self.varying}:") if self.varying else self.about

    def added_to(self, draft: Draft) -> Draft:
        """The formula ``draft`` with this random intercept or slope added."""
        if self.parameter != MU:
            return draft.with_part(draft.part(self.parameter).grouped(*self.by))
        return draft.grouped(*self.by, added=self.terms)


def with_index(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its named index levels as columns, and with each name once."""
    names = table.index.names
    new = [n for n in names if isinstance(n, str) and n not in table and names.count(n) == 1]
    table = table.loc[:, ~table.columns.duplicated()]
    return table.reset_index(new).reset_index(drop=True)


def _codes(values: ArrayLike) -> np.ndarray:
    """Each row's level, numbered by first appearance, so that equal groupings get equal codes."""
    return pd.factorize(values)[0].astype(np.int32)


def _as_label(name: str, column: pd.Series) -> Label | None:
    """Code a column as groups of rows; None if it holds fractions or lists, or has one level."""
    numbers = None
    if pd.api.types.is_any_real_numeric_dtype(column):
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
        if (numbers > np.floor(numbers)).any():
            return None
    elif isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        numbers = column.cat.codes.to_numpy(dtype=float)
    try:
        level = _codes(column)
    except (TypeError, NotImplementedError):
        return None
    return Label((name,), level, numbers) if level.max() > 0 else None


def _bins_the_response(label: Label, sample: Sample) -> bool:
    """Whether a grouping column merely cuts the response into ranges, as a grade does a score."""
    known = label.level >= 0
    for y in (sample.rows.response, sample.rows.response / sample.rows.trials.clip(1)):
        levels = pd.Series(y[known]).groupby(label.level[known])
        low = levels.min()
        high = levels.max()
        # One measurement that was copied to each row of its subject is clustering at its purest.
        copied = (low == high).all() and (y != np.floor(y)).any()
        if (np.sort(low)[1:] > np.sort(high)[:-1]).all() and not copied:
            return True
    return False


def _details_the_outcome(label: Label, sample: Sample) -> bool:
    """Whether a grouping column is a consequence of the response, as a cause of death is.

    Such a column would look like clustering, so it is not tested for a random effect.
    """
    rows = sample.rows
    level = label.level + 1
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


class _Slope(NamedTuple):
    """An effect that could vary: of a column of ``values``, or of a ``factor``, in ``df`` columns.

    A group term needs the ``terms`` for it, and has it already if it has one of the ``spellings``.
    """

    name: str
    terms: Terms
    values: np.ndarray
    spellings: set[frozenset[str]]
    factor: Label | None = None
    df: int = 1


def _slopes(sample: Sample) -> list[_Slope]:
    """List the candidate random slopes: each fixed predictor, then each two-way interaction."""
    slopes = []
    for x in sample.fixed:
        spellings = {frozenset([text]) for text in (x.code, *map(spelling, x.sources))}
        factor = Label((x.name,), _codes(x.values)) if x.df > 1 else None
        slopes.append(_Slope(x.name, ((x.code,),), x.standard, spellings, factor, x.df))
    plain = {text: s for s in slopes if s.factor is None for (text,) in s.spellings}
    for term in Draft.of(sample.spec.recipe).terms:
        if len(term) == 2 and all(text in plain for text in term):
            a, b = (plain[text] for text in term)
            terms = (*a.terms, *b.terms, term)
            values = a.values * b.values
            slopes.append(_Slope(f"{a.name}:{b.name}", terms, values, {frozenset(term)}))
    return slopes


def _labels(sample: Sample) -> dict[str, Label]:
    """Find the table's columns that could be grouping factors for a random effect.

    Returns a map from each column's name to its rows' group codes. Columns of fractions or with one
    value are left out. So are the response and the columns of its censoring, truncation, weights,
    trials, known sds and survey design, unless the model already groups by them.
    """
    recipe = sample.spec.recipe
    table = with_index(sample.table)
    barred = {*recipe.response_columns, *recipe.observation.columns, *recipe.sampled_by}
    barred |= {each.column for each in (recipe.weights, recipe.known) if each and each.column}
    barred -= {name for group in recipe.groups for name in group.by}
    names = (name for name in table if name not in barred)
    return {name: label for name in names if (label := _as_label(name, table[name]))}


def _ids_first(labels: Iterable[Label]) -> list[Label]:
    """Sort grouping columns by how much they look like ids: text first, then by most levels."""
    return sorted(labels, key=lambda each: (each.numbers is not None, -each.count))


class Groupings:
    """The group terms that the formula of ``parameter`` may lack; slopes only for the mean.

    None of them repeats a term, or looks just like noise.

    Attributes
    ----------
    candidates : list of Grouping
        The terms to test. ``notes`` tell of those that there was no time for.
    unit : ndarray
        Rows with the same unit are one observation.
    strata : ndarray or None
        Columns for a survey's strata, whose differences the design allows for.
    """

    def __init__(self, sample: Sample, parameter: str = MU) -> None:
        """List the candidate random intercepts and slopes, from the columns of the sampled rows."""
        recipe = sample.spec.recipe
        self.sample = sample
        self.parameter = parameter
        self.candidates = list[Grouping]()
        self.notes = list[str]()
        self._labels = _labels(sample)
        self._used = set(recipe.kinds)
        self._outside = [
            each
            for each in self._unused(*self._labels.values())
            if not (_bins_the_response(each, sample) or _details_the_outcome(each, sample))
        ]
        self._groups: dict[tuple[str, ...], Label] = {}
        self._varied: dict[tuple[str, ...], set[frozenset[str]]] = {}
        self._seen = set[bytes]()
        for term, columns in zip(recipe.groups, sample.rows.groups, strict=True):
            self._groups[term.by] = label = Label(term.by, _codes(columns.codes))
            if term.parameter == parameter:
                slopes = map(frozenset, formulas.terms_of(term.design))
                self._varied.setdefault(term.by, set()).update(slopes)
                if term.design.intercept:
                    self._seen.add(label.level.tobytes())
        # The repeats of a row are one observation, unless the table counts each outcome apart.
        self.unit = np.arange(len(sample.at)) if sample.tabulated else _codes(sample.at)
        self.strata: np.ndarray | None = None
        if recipe.survey:
            self._allow_for(recipe.survey)
        self._first = np.unique(self.unit, return_index=True)[1]
        self._collect(recipe.survey)

    def growth(self, grouping: Grouping) -> float:
        """How many times larger the groups are in the whole table than in the sample checked."""
        source = self.sample.source
        at = self.sample.at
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

    def _allow_for(self, survey: Survey) -> None:
        """Adapt the search for random effects to a survey's design.

        Its clusters become the independent units, and its strata fixed effects. Only columns that
        join whole clusters stay candidates for grouping factors.
        """
        table = self.sample.table
        outside = self._outside
        self._outside = []
        if any(name not in table or table[name].isna().any() for name in survey.columns):
            self._used = set()
            return
        design = survey.units(table, np.ones(len(table)))
        if design.cluster is not None:
            self.unit = design.cluster
        if len(design.strata) > 4 * MOST_COLUMNS:
            return
        # Only a column that joins whole clusters can show that they are not what was sampled.
        self._outside = [
            each
            for each in outside
            if _nested(self.unit, each.level) and not _nested(design.stratum, each.level)
        ]
        if self._outside and len(design.strata) > 1:
            self.strata = indicators(design.stratum, range(1, len(design.strata)))

    def _repeated(self, label: Label) -> int:
        """The number of groups in ``label`` that hold two observations or more."""
        return int((np.bincount(label.level[self._first] + 1)[1:] > 1).sum())

    def _unused(self, *labels: Label) -> tuple[Label, ...]:
        """Those of these grouping columns that the model's formula does not use."""
        return tuple(each for each in labels if each.by[0] not in self._used)

    def _new(self, label: Label, fewest: int) -> bool:
        """Whether ``label`` splits the rows in a way not yet seen, which it then records.

        It must also have at least ``fewest`` groups of two observations or more.
        """
        if self._repeated(label) < fewest or (key := label.level.tobytes()) in self._seen:
            return False
        self._seen.add(key)
        return True

    def _clusters(self, pool: str, *parts: Label) -> Grouping | None:
        """The candidate random intercept for one grouping column, or for two crossed.

        None if it repeats another, or has too few groups of several rows. The candidates of one
        ``pool`` share a significance level.
        """
        label = reduce(Label.crossed, parts)
        if not self._new(label, FEWEST_LEVELS):
            return None
        about = ":".join(label.by) + ("" if self.parameter == MU else f" (in {self.parameter})")
        outside = self._unused(*parts)
        component = Component(label.level)
        return Grouping(label.by, component, pool, about, outside, parameter=self.parameter)

    def _slope(self, pool: str, slope: _Slope, label: Label) -> Grouping | None:
        """The candidate random slope of a predictor across the groups in ``label``.

        None if the model has it already, or the groups cannot identify it. The candidates of one
        ``pool`` share a significance level.
        """
        present = slope.spellings & self._varied.get(label.by, set())
        if present or _nested(label.level, slope.values) or self._repeated(label) < _FEWEST_GROUPS:
            return None
        about = f"{slope.name}:{':'.join(label.by)}"
        outside = self._unused(label)
        by = label.by
        component = Component(label.level, slope.values)
        # Without an intercept of their own, the levels' lines would have to meet at zero.
        terms = ((), *slope.terms) if outside else slope.terms
        column = self._labels.get(slope.name)
        if sides := slope.factor or (column if column and column.count == 2 else None):
            # With one row on each side, a group's own effect is just that row's noise.
            if not self._new(cells := label.crossed(sides), _FEWEST_GROUPS):
                return None
            if slope.factor:
                component = Component(cells.level)
            if sides.count > _MOST_CONTRASTS:
                by = cells.by
                terms = ((),)
        return Grouping(by, component, pool, about, outside, terms, slope.name)

    def _pairs(self, factors: list[Label]) -> Iterator[tuple[Label, Label]]:
        """Yield pairs of columns that may define clusters together, as class and school do."""
        groups = self._groups.values()
        outside = _ids_first(self._outside)
        yield from combinations(groups, 2)
        yield from product(groups, outside)
        others = sorted(combinations(outside[:50], 2), key=lambda p: -min(p[0].count, p[1].count))
        # Two flags or ratings make the cells of an interaction, which are no clusters.
        pairs = (*product(factors, outside), *others)
        yield from ((a, b) for a, b in pairs if a.id_like or b.id_like)

    def _add(self, each: Iterable[Grouping | None], most: int, what: str) -> None:
        """Append up to ``most`` random effects to those to test, and a note if there were more."""
        found = list(islice(filter(None, each), most + 1))
        if len(found) > most:
            self.notes.append(f"Only the first {most} {what} were checked.")
        self.candidates += found[:most]

    def _collect(self, survey: Survey | None) -> None:
        """List the random effects to test: intercepts by one column, slopes, intercepts by two."""
        labels = self._labels
        groups = self._groups.values()
        singles = self._outside
        factors = [labels[x.name] for x in self.sample.fixed if x.levels and x.name in labels]
        if not survey:
            singles = [*groups, *singles, *(labels[name] for name in labels if name in self._used)]
        columns = (self._clusters("columns", each) for each in singles)
        self._add(columns, _MOST_COLUMNS, "columns that could label groups")
        ids = _ids_first(label for each in self.candidates for label in each.outside)
        if self.parameter == MU and not (survey and survey.clusters):
            slopes = _slopes(self.sample)
            # The search for interactions leaves out those with many columns.
            wide = (
                (slope, label)
                for label, slope in product(factors, slopes)
                if (label.count - 1) * slope.df > MOST_COLUMNS and label.count > slope.df
            )
            own = (self._slope("groups", *pair) for pair in (*product(slopes, groups), *wide))
            self._add(own, _MOST_SLOPES, "slopes that could vary by the model's groups")
            if not survey:
                others = (self._slope("others", s, label) for label, s in product(ids, slopes))
                self._add(others, _MOST_PAIRS, "slopes that could vary by other columns")
        if not survey:
            pairs = (self._clusters("pairs", *pair) for pair in self._pairs(factors))
            self._add(pairs, _MOST_PAIRS, "pairs of columns that could label groups")
