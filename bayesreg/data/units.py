"""`Units`: the independent blocks of some rows, and the standard error of a sum over them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import printable

# The code of a row that is in no cluster, and so is a unit by itself.
ALONE = -1


class StandardError(NamedTuple):
    """A standard error and its degrees of freedom."""

    se: float
    df: float


UNKNOWN = StandardError(np.nan, np.nan)


class Grouping(NamedTuple):
    """Rows with equal ``codes`` are dependent.

    For a group term, ``seen`` marks the rows whose level the fit has an effect for. It is None for
    clusters that the user named.
    """

    name: str
    codes: np.ndarray
    seen: np.ndarray | None = None


class SurveyDesign(NamedTuple):
    """Each row's primary sampling ``unit``; and each unit's ``stratum`` and its ``repeats``.

    A unit stays here when none of its rows is left, since it was sampled all the same.
    """

    unit: np.ndarray
    stratum: np.ndarray
    repeats: np.ndarray
    description: str

    def error(self, weighted: np.ndarray) -> StandardError:
        """The design-based standard error of ``weighted.sum()``, with its degrees of freedom.

        Units are taken as drawn with replacement within strata, so the variance is the sum over
        strata of n / (n - 1) times the squared deviations of its n units' totals.
        """
        totals = np.bincount(self.unit, weighted, len(self.repeats)) / self.repeats
        sizes = np.bincount(self.stratum, self.repeats)
        if sizes.sum() < 2:
            return UNKNOWN
        # A stratum's only unit is measured from the overall mean, which is zero.
        several = sizes > 1
        means = np.bincount(self.stratum, totals * self.repeats) / np.where(several, sizes, np.inf)
        factor = np.where(several, sizes / np.maximum(sizes - 1, 1), 1)[self.stratum]
        variance = (factor * self.repeats) @ (totals - means[self.stratum]) ** 2
        return StandardError(float(np.sqrt(variance)), float(sizes.sum() - several.sum()))


def _intersection(codes: Sequence[np.ndarray]) -> np.ndarray:
    """Cross several clusterings: rows share a new cluster if they share one in all of them.

    Each array in ``codes`` has a cluster number per row, and so has the result, counted from 0. A
    row that is unclustered (-1) in any of them stays so.
    """
    cells = np.zeros(len(codes[0]), dtype=np.int64)
    inside = np.min(codes, axis=0) > ALONE
    for each in codes:
        cells[inside] = pd.factorize(cells[inside] * (each.max() + 1) + each[inside])[0]
    return np.where(inside, cells, ALONE)


def _within(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Whether the clustering ``inner`` is nested in ``outer``; each gives every row's cluster."""
    return np.array_equal(_intersection([inner, outer]), _intersection([inner]))


@dataclass(frozen=True, eq=False)
class Units:
    """What is independent among some rows.

    With nothing else, each row is ``weights`` independent units. ``groupings`` may be nested or
    crossed. With a ``survey``, the weights are sampling weights. ``missing`` names the clusters
    that the rows have but do not label, in which case no error can be given.
    """

    weights: np.ndarray
    groupings: tuple[Grouping, ...] = ()
    survey: SurveyDesign | None = None
    missing: str = ""

    def take(self, at: Any) -> Units:
        """The weights, clusters and survey design of the rows at ``at``, a mask or positions."""
        groupings = tuple(
            Grouping(name, codes[at], None if seen is None else seen[at])
            for name, codes, seen in self.groupings
        )
        survey = self.survey and self.survey._replace(unit=self.survey.unit[at])
        return replace(self, weights=self.weights[at], groupings=groupings, survey=survey)

    def given_seen_levels(self) -> Units:
        """The same clustering of rows, less the groups whose effects the fit has estimated.

        Given those effects, the rows of such a group count as independent in a standard error. Rows
        of a new group stay clustered.
        """
        groupings = tuple(
            each
            if each.seen is None
            else each._replace(codes=np.where(each.seen, ALONE, each.codes))
            for each in self.groupings
        )
        return replace(self, groupings=groupings)

    def outermost(self) -> list[Grouping]:
        """The clusterings of the rows that are not nested in another, for cluster-robust errors.

        Of pupils in classes in schools, only the schools are kept; crossed groupings all are. A
        group term with one row per level, or with a single level that the fit has seen, is left
        out. Clusters are renumbered from 0.
        """
        kept: list[Grouping] = []
        for each in self.groupings:
            codes = _intersection([np.where(self.weights > 0, each.codes, ALONE)])
            inside = codes > ALONE
            sizes = np.bincount(codes[inside], self._repeats[inside])
            if not len(sizes) or (sizes.max() <= 1 and each.seen is not None):
                continue
            # Rows that are all of one known level are taken to be asked about that level.
            if len(sizes) == 1 and each.seen is not None and each.seen[inside].all():
                continue
            if not any(_within(codes, other.codes) for other in kept):
                kept = [other for other in kept if not _within(other.codes, codes)]
                kept.append(each._replace(codes=codes))
        return kept

    def describe(self) -> str:
        """Say what a standard error takes as independent: "120 rows", "18 levels of Subject"."""
        if self.missing:
            return f"unknown, since the rows lack {printable(self.missing)}"
        parts = [self.survey.description] if self.survey else []
        for name, codes, _ in self.outermost():
            count = codes.max() + 1
            alone = self._repeats[codes == ALONE].sum()
            text = f"{count:,} level{'s' if count > 1 else ''} of {printable(name)}"
            parts.append(f"{text} and {alone:,.0f} other rows" if alone else text)
        return ", crossed with ".join(parts) or f"{self.weights.sum():,.0f} rows"

    def error(self, values: np.ndarray) -> StandardError:
        """The standard error of ``weights @ values``, for a fixed sum of the weights.

        Divide it by that sum for the error of the weighted mean. Clusters give the usual robust
        variance, with the factor G / (G - 1). Crossed ones are added by inclusion and exclusion
        (Cameron, Gelbach and Miller, 2011), but to no less than any one of them gives.
        """
        values = np.where(self.weights > 0, values, 0.0)
        if self.missing or not np.isfinite(values).all() or self._repeats.sum() < 2:
            return UNKNOWN
        centred = values - self.weights @ values / self.weights.sum()
        by_rows = self._cluster_robust_variance(centred, np.full(len(values), ALONE))
        least = StandardError(float(np.sqrt(by_rows)), float(self._repeats.sum() - 1))
        if self.survey:
            # Within one cluster the centred values sum to zero, which says nothing of their error.
            if self.survey.repeats[np.unique(self.survey.unit[self.weights > 0])].sum() < 2:
                return UNKNOWN
            least = self.survey.error(self.weights * centred)
        if not (groupings := self.outermost()):
            return least
        clusterings = [grouping.codes for grouping in groupings]
        each = [self._cluster_robust_variance(centred, codes) for codes in clusterings]
        crossed = sum(
            (-1) ** (size + 1) * self._cluster_robust_variance(centred, _intersection(some))
            for size in range(2, len(clusterings) + 1)
            for some in combinations(clusterings, size)
        )
        if np.isnan(variance := np.max([*each, sum(each) + crossed])):
            return UNKNOWN
        # A few levels may agree by chance, but a shared effect never lowers a variance.
        if self.survey or any(grouping.seen is not None for grouping in groupings):
            variance = max(variance, least.se**2)
        # A grouping that gives only a part of the variance costs fewer degrees of freedom.
        degrees = [
            self._satterthwaite_df(codes, own, by_rows)
            * ((variance / own) ** 2 if len(groupings) > 1 and own > 0 else 1)
            for codes, own in zip(clusterings, each, strict=True)
        ]
        return StandardError(float(np.sqrt(variance)), float(min(least.df, *degrees)))

    @cached_property
    def _repeats(self) -> np.ndarray:
        """The number of observed rows that each row stands for."""
        if self.survey is None:
            return self.weights
        return self.survey.repeats[self.survey.unit] * (self.weights > 0)

    def _cluster_robust_variance(self, centred: np.ndarray, codes: np.ndarray) -> float:
        """The variance of the weighted sum of ``centred``, with rows clustered by ``codes``.

        It is the sum of the squared totals of the G clusters, times G / (G - 1).
        """
        weighted = self.weights * centred
        inside = codes > ALONE
        repeats = self._repeats[~inside]
        totals = np.bincount(codes[inside], weighted[inside])
        squares = totals @ totals + (weighted[~inside] ** 2 / np.where(repeats, repeats, 1)).sum()
        count = len(totals) + repeats.sum()
        return float(squares * count / (count - 1)) if count > 1 else np.nan

    def _satterthwaite_df(self, codes: np.ndarray, variance: float, by_rows: float) -> float:
        """Satterthwaite's degrees of freedom for a cluster-robust ``variance``.

        The clusters may differ in size. Their one intraclass correlation is estimated from the
        ratio of ``variance`` to ``by_rows``, the variance if rows were independent.
        """
        inside = codes > ALONE
        repeats = self._repeats
        sizes = np.bincount(codes[inside], repeats[inside])
        alone = repeats[~inside].sum()
        pairs = sizes * (sizes - 1)
        correlation = 0.0
        if by_rows > 0 and pairs.any():
            correlation = np.clip((variance / by_rows - 1) * repeats.sum() / pairs.sum(), 0, 1)
        shares = sizes + correlation * pairs
        return max((shares.sum() + alone) ** 2 / (shares @ shares + alone) - 1, 1.0)
