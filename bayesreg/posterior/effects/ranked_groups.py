"""The groups that ``best`` ranks: what goes with each, and which of them compete."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, EstimateWarning, listing, warn
from bayesreg.data.labels import joined, label_of, parts_of, positions
from bayesreg.data.table import labels_of
from bayesreg.model.recipes.recipe import Only
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Group
from bayesreg.posterior.effects import estimand, population


def _terms(spec: Spec, only: Only) -> list[Group]:
    """The group terms of the parameters ``only``."""
    return [term for term in spec.recipe.groups if only is None or term.parameter in only]


def columns_of(spec: Spec, only: Only) -> list[str]:
    """The predictors and grouping columns of the parameters ``only``, without their offsets."""
    labelling = (column for term in _terms(spec, only) for column in term.by)
    return list(dict.fromkeys([*estimand.readers(spec, only, offsets=False), *labelling]))


class Ranked(NamedTuple):
    """The groups to rank. Each has a value in ``choices``, and in every list of the rest.

    ``key`` has the columns that tell them apart. ``traits`` has the model's other columns that have
    one value in each group, and ``homes`` those of ``by``.
    """

    choices: list[Any]
    key: list[str]
    traits: dict[str, list[Any]]
    homes: dict[str, list[Any]]


def _key(term: Group, name: str, frame: pd.DataFrame, by: list[str]) -> list[str]:
    """The columns that identify a group: ``name``, and any of ``by`` that it is numbered within."""
    key = [name, *(column for column in term.by if column in by)]
    known = [frame[column] for column in key]
    lacking = [
        column
        for column in term.by
        if column not in key
        and frame[column].nunique() > 1
        and not estimand.determines(known, frame[column])
    ]
    if lacking:
        raise BayesRegError(
            f"{name!r} only labels the levels of {term.name} together with {listing(lacking)}. To "
            f"rank them within each, pass by={[*by, *lacking]}. To rank them all, give each a "
            f"label of its own, and fit again."
        )
    return key


def _rows_of_levels(term: Group, keys: pd.DataFrame, choices: list[Any]) -> np.ndarray:
    """The row of ``keys`` for each level of a term that is among the ``choices``; -1 if none.

    The ``choices`` are labels of the first column.
    """
    at = [term.by.index(column) for column in keys]
    levels = [[parts[k] for k in at] for parts in map(parts_of, term.levels)]
    wanted = positions([parts[0] for parts in levels], tuple(map(label_of, choices))) >= 0
    rows = tuple(joined([*map(label_of, row)]) for row in keys.itertuples(index=False))
    return positions([*map(joined, compress(levels, wanted))], rows, compound=True)


def find(spec: Spec, name: str, choices: list[Any], only: Only, data: Any, by: list[str]) -> Ranked:
    """The groups that have one of the ``choices`` as their ``name``, and what goes with each.

    To choose a class is to choose its school, and to choose a variant of a page is to choose its
    colour. Averaging over those would rank the groups on what they leave unexplained.
    """
    others = [column for column in columns_of(spec, only) if column != name]
    if not (others or (by and spec.rows is not None)):
        return Ranked(choices, [name], {}, {})
    unknown = BayesRegError(
        f"This fit was saved without its rows, which show what else differs between the levels of "
        f"{name!r}. Pass the training rows as data=."
    )
    if spec.rows is None and data is None:
        raise unknown
    sample = spec.open(data if spec.rows is None else None, response=False, only=only).sample()
    term = min(
        (term for term in _terms(spec, only) if name in term.by), key=lambda term: len(term.by)
    )
    key = _key(term, name, sample.frame, by)
    codes, labels = labels_of(sample.frame[name])
    at = positions([label_of(value) for value in choices], tuple(labels))
    if (at < 0).any():
        raise unknown
    every = np.flatnonzero(~sample.frame.duplicated(key))
    if spec.rows is None and key[1:]:
        # A label that several schools use does not show that each school's class is in the rows.
        rows = _rows_of_levels(term, sample.frame[key].iloc[every], choices)
        if (rows < 0).any():
            raise unknown
        every = every[np.unique(rows)]
    chosen, which = np.nonzero(at[:, None] == codes[every])
    found: dict[str, list[Any]] = {}
    for column in [*others, *by]:
        own = sample.frame.get(column, sample.table.get(column))
        if not isinstance(own, pd.Series):
            continue
        known = own.notna().to_numpy()
        # A column that splits some group is no home, whatever other rows suggest. One that only
        # has gaps leaves the question to those rows.
        if not estimand.determines([sample.frame[c][known] for c in key], own[known]):
            found[column] = []
        elif known.all():
            found[column] = own.iloc[every[which]].tolist()
    traits = {column: found[column] for column in others if found.get(column)}
    grouping = {column for term in spec.recipe.groups for column in term.by}
    if len(every) == len(codes) and (adjusted := [c for c in traits if c not in grouping]):
        warn(
            f"Each {name!r} has one row, and the ranking is adjusted for {listing(adjusted)}, as "
            f"if all were alike in that. To rank them with their own values, compare the columns "
            f"of average_draws(by={key if key[1:] else name!r}).",
            EstimateWarning,
        )
        traits = {column: own for column, own in traits.items() if column in grouping}
    homes = {column: found[column] for column in by if column in found}
    return Ranked([choices[k] for k in chosen], key, traits, homes)


def _home_in_rows(groups: Ranked, frame: pd.DataFrame, own: pd.Series) -> list[Any]:
    """Each group's value of a column of ``by`` that only the rows to average over have.

    It is empty if some group has several values there.
    """
    name, *outer = groups.key
    first = np.flatnonzero(~frame.duplicated(groups.key))
    # The rows of one town do not show that the other towns' groups belong there.
    shared = own.nunique() == 1 and len(first) > 1
    if not (shared or estimand.determines([frame[column] for column in groups.key], own)):
        return []
    # The groups are matched by label, since other rows may store the same labels in another way.
    wanted = {name: groups.choices} | {c: groups.traits[c] for c in outer if c in groups.traits}
    same = np.ones((len(groups.choices), len(first)), dtype=bool)
    for column, values in wanted.items():
        same &= _alike(values, frame[column].iloc[first])
    if not (present := same.any(axis=1)).all():
        raise BayesRegError(
            f"Each {name!r} in the rows lies in one {own.name!r}, but they do not show where "
            f"{listing(compress(groups.choices, ~present), 5)} lie. Pass rows of those too, list "
            f"the others in values=, or leave by= out."
        )
    return [] if shared else own.iloc[first[same.argmax(axis=1)]].tolist()


def _alike(first: Iterable[Any], second: Iterable[Any]) -> np.ndarray:
    """Whether each of the ``first`` values has the same label as each of the ``second``."""
    labels = tuple(map(label_of, first))
    return positions(labels, labels)[:, None] == positions([*map(label_of, second)], labels)


def _merges(own: pd.Series, labels: pd.Series) -> bool:
    """Whether the column ``own`` has the same value in rows of different ``labels``."""
    return labels.nunique() > 1 and not estimand.determines([own], labels)


def competing(groups: Ranked, people: population.Population) -> tuple[np.ndarray, list[str]]:
    """A mask of whether each group lies in each subgroup of the rows, and the columns that say so.

    With by="school", the classes of other schools do not take part.
    """
    among = np.ones((len(groups.choices), len(people.parts)), dtype=bool)
    within = []
    for own in people.by if groups.key else ():
        # An array that was made from the ranked column has that column's name, and other values.
        if own.name == groups.key[0] and not _merges(own, people.frame[own.name]):
            continue
        home = groups.homes.get(own.name) if own.name in people.by_names else None
        if home := _home_in_rows(groups, people.frame, own) if home is None else home:
            among &= _alike(home, own.iloc[[part[0] for part in people.parts]])
            within.append(str(own.name))
    return among, within
