"""What an effect or an average is of: which rows, and what becomes of each group term."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.labels import as_name, parts_of, positions
from bayesreg.data.table import labels_of
from bayesreg.model.recipes.recipe import Only
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Group
from bayesreg.posterior.effects.population import Population, as_list

if TYPE_CHECKING:
    from bayesreg.posterior.effects.query import Query

POPULATION = "population"
type Groups = Literal["population"] | bool | None


class Estimand(NamedTuple):
    """The group terms that an answer depends on, by their positions in the model.

    Those that are ``kept`` have each row's own level, those that are ``integrated`` are averaged
    over their fitted distribution, and the rest are ``zeroed``.
    """

    kept: dict[int, Group]
    integrated: dict[int, Group]
    zeroed: dict[int, Group]

    def sentence(
        self, spec: Spec, what: str, people: Population, new: Collection[str], at: Collection[str]
    ) -> str:
        """The estimand in words.

        ``new`` names the terms with levels new to the fit, and ``at`` the columns that are set.
        """
        if not people.training:
            where = "the rows given"
        elif spec.recipe.survey:
            where = "the population that the survey sampled, allowing for the sampling of its rows"
        elif self.integrated or not (self.kept or self.zeroed):
            where = (
                f"the population that the rows were drawn from, with their "
                f"{'other ' if at else ''}predictors as observed"
            )
        else:
            where = "the training rows"
        clauses = [f"{what} in {where}"]
        if people.share < 1:
            clauses.append("allowing for the use of a random subsample of the rows")
        if people.weighted_by:
            clauses.append(f"weighted by {people.weighted_by}")
        if self.integrated:
            clauses.append(
                f"averaged over the distribution of the {_factor_names(self.integrated)} effects"
            )
        if self.kept:
            clauses.append(f"with the effect of each row's own {_factor_names(self.kept)}")
        if new:
            clauses.append(f"with a random effect for each new {' and '.join(new)}")
        if self.zeroed:
            clauses.append(f"with the {_factor_names(self.zeroed)} effects at zero")
        text = ", ".join(clauses) + "."
        if at:
            text += f" Every row is given the {' and '.join(map(as_name, at))} shown."
        if outside := [name for name in people.by_names if name not in spec.recipe.kinds]:
            text += f" The model does not use {listing(outside)}, which only picks the rows."
        return text


def _factor_names(terms: dict[int, Group]) -> str:
    """The grouping factors of these terms in words, as in 'a, b and c'."""
    *others, last = dict.fromkeys(term.name for term in terms.values())
    return f"{', '.join(others)} and {last}" if others else last


def choice(groups: Any, data: Any) -> bool | str:
    """Check ``groups=``. Its default is "population", or True if there is ``data``."""
    if groups is None:
        return POPULATION if data is None else True
    if isinstance(groups, bool | np.bool_):
        return bool(groups)
    if not (isinstance(groups, str) and groups == POPULATION):
        raise BayesRegError(
            f"groups must be 'population' (average over the distribution of the group effects), "
            f"True (each row's own levels) or False (group effects at zero); got {groups!r:.80}."
        )
    return POPULATION


def readers(spec: Spec, only: Only = None, offsets: bool = True) -> dict[str, list[Factor]]:
    """Map each column of the table to the formula's expressions that use it, such as log(x).

    It looks in the formulas of the parameters ``only``, or in all. A column that only labels groups
    is absent. Offsets come last, if they are wanted.
    """
    uses: dict[str, list[Factor]] = {}
    terms = [term for term in spec.recipe.terms if only is None or term.parameter in only]
    for term in sorted(terms, key=lambda term: not term.predictors):
        for factor in term.factors if offsets else term.predictors:
            for column in spec.recipe.fitted.columns(factor.source):
                uses.setdefault(column, []).append(factor)
    return uses


def grouping_only(spec: Spec) -> set[str]:
    """The columns that label groups and are not predictors too."""
    return {name for term in spec.recipe.groups for name in term.by} - set(readers(spec))


def placeholders(spec: Spec, groups: bool | str, by: Any) -> dict[str, Any]:
    """A dummy value for each grouping column whose levels go unused, so ``data`` may omit it."""
    named = {name for name in as_list(by) if isinstance(name, str)}
    unused = set() if groups is True else grouping_only(spec) - named
    return {name: "any" if spec.recipe.kinds[name] else 0 for name in sorted(unused)}


def determines(finer: list[pd.Series], coarser: pd.Series) -> bool:
    """Whether the columns ``finer`` determine ``coarser``, as a class does its school.

    It is False if ``coarser`` is constant.
    """
    cells = pd.MultiIndex.from_arrays([*finer, coarser]).unique()
    return coarser.nunique() > 1 and cells.droplevel(len(finer)).is_unique


def _named_by(spec: Spec, people: Population, columns: set[str]) -> set[str]:
    """Those of the grouping ``columns`` that the user's ``by=`` names, and those they nest in.

    An array, or a column outside the model, names the column that splits the rows as it does.
    """

    def names(own: pd.Series, column: pd.Series) -> bool:
        """Whether one of the columns of ``by`` names a grouping column."""
        if own.name in spec.recipe.kinds and own.name in people.by_names:
            return own.name == column.name
        return determines([own], column) and determines([column], own)

    named = {name for name in columns for own in people.by if names(own, people.frame[name])}
    if not named:
        return named
    table = people.frame if spec.rows is None else spec.table
    finer = [table[name] for name in named]
    return named | {name for name in columns if determines(finer, table[name])}


def of(query: Query, at: Collection[str], along: Collection[str] = ()) -> Estimand:
    """Decide how an average treats each random effect: as fitted, integrated out, or zero.

    With groups="population", a term keeps its fitted effects if ``by`` and ``at`` name all its
    columns, and is otherwise integrated out. Columns that are set ``along`` with those count too.
    With groups=True, only the units within a column that is set are integrated out.
    """
    spec = query.spec
    groups = query.groups
    terms = {k: term for k, term in spec.recipe.group_terms.items() if term.parameter in query.only}
    if not groups:
        return Estimand({}, {}, terms)
    if groups != POPULATION:
        given = {*at, *along}
        named = given.union(query.people.by_names)
        moved = {
            k: term
            for k, term in terms.items()
            if not set(term.by) <= named and any(_nests(spec, term, name, given) for name in at)
        }
        return Estimand({k: term for k, term in terms.items() if k not in moved}, moved, {})
    columns = {name for term in terms.values() for name in term.by}
    named = _named_by(spec, query.people, columns) | {*at, *along}
    kept = {k: term for k, term in terms.items() if set(term.by) <= named}
    used = {name for term in kept.values() for name in term.by}
    for name in (name for name in at if name in grouping_only(spec) - used):
        term = next(term for term in terms.values() if name in term.by)
        raise BayesRegError(
            f"This call sets {name!r}, which only labels the levels of {term.name} together with "
            f"{listing(c for c in term.by if c not in named)}. Name those too, in by= or in the "
            f"at= of average()."
        )
    return Estimand(kept, {k: term for k, term in terms.items() if k not in kept}, {})


def _outside(spec: Spec, columns: set[str]) -> set[str]:
    """The columns that are predictors, or label a group term that has none of these ``columns``."""
    groups = (term.by for term in spec.recipe.groups if columns.isdisjoint(term.by))
    return set(readers(spec)).union(*groups)


def _crosses(spec: Spec, term: Group, name: str, given: Collection[str] = ()) -> bool:
    """Whether a term such as (1 | site:arm) has the same groups at several values of ``name``.

    It has not if the other columns only number the units within ``name``, as in (1 | arm:plot):
    they then have no other place in the model, or each of their labels goes with one value of it.
    Columns that are ``given`` values together with ``name`` do not count among the others.
    """
    others = [k for k, column in enumerate(term.by) if column != name and column not in given]
    elsewhere = _outside(spec, {name})
    if not (name in term.by and others and all(term.by[k] in elsewhere for k in others)):
        return False
    own = term.by.index(name)
    pairs = {(parts[own], *(parts[k] for k in others)) for parts in map(parts_of, term.levels)}
    return len({pair[1:] for pair in pairs}) < len(pairs)


def _nests(spec: Spec, term: Group, name: str, given: Collection[str]) -> bool:
    """Whether a term's levels are units within ``name``, as those of school:class are in school.

    A row that is given another school has no class there: one with its number is another class.
    """
    placed = any(name in _outside(spec, {column}) for column in term.by if column != name)
    return name in term.by and placed and not _crosses(spec, term, name, given)


def varies_by_group(spec: Spec, estimand: Estimand, name: str) -> bool:
    """Whether a kept term such as (1 | site:arm) lets the effect of ``name`` vary by group."""
    return any(_crosses(spec, term, name) for term in estimand.kept.values())


def check_labels(query: Query, at: Collection[str]) -> None:
    """Raise an error if none of a grouping column's several labels was seen in training."""
    for term in query.estimand.kept.values():
        levels = [parts_of(level) if len(term.by) > 1 else [level] for level in term.levels]
        for name, known in zip(term.by, zip(*levels, strict=True), strict=True):
            known = tuple(dict.fromkeys(known))
            labels = [] if name in at else labels_of(query.people.frame[name])[1]
            if len(labels) > 1 and (positions(labels, known) < 0).all():
                raise BayesRegError(
                    f"None of the labels of {name!r} is one that the fit has seen: data has "
                    f"{listing(labels, 4)}, and the fit has {listing(known, 4)}. Spell them alike. "
                    f"If they really are new groups, pass groups=True to draw an effect for each, "
                    f"or groups='population' to average over all groups."
                )
