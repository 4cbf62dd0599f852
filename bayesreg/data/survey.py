"""How a survey chose its rows: with unequal chances, in clusters, and within strata."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.data.labels import label_of

# A subsample caps the largest weights, which loses at most this share of their total.
_CAPPED = 0.02


class SampledUnits(NamedTuple):
    """A survey's primary sampling units and strata, for the rows of a fit.

    ``cluster`` is each row's unit, or None if single rows were sampled. ``stratum`` is each row's
    position among ``strata``. ``sizes`` counts the units that were sampled in each stratum, of
    which ``emptied`` have no row left in the fit. A row stands for ``repeats`` sampled ones.
    """

    cluster: np.ndarray | None
    stratum: np.ndarray
    strata: pd.Index
    sizes: np.ndarray
    repeats: np.ndarray
    emptied: np.ndarray

    @property
    def occupied(self) -> np.ndarray:
        """The number of primary sampling units in each stratum that have rows in the fit."""
        return self.sizes - self.emptied

    @property
    def degrees(self) -> int:
        """The survey's degrees of freedom: sampling units less strata, at least 1 per stratum."""
        return int(np.minimum(self.occupied, np.maximum(self.sizes - 1, 1)).sum())

    @property
    def codes(self) -> np.ndarray:
        """The index of each row's primary sampling unit: its cluster, or else the row itself."""
        return np.arange(len(self.stratum)) if self.cluster is None else self.cluster

    def take(self, at: np.ndarray) -> SampledUnits:
        """The survey design of the rows at ``at``, with the strata's sample sizes unchanged."""
        cluster = None if self.cluster is None else self.cluster[at]
        return self._replace(cluster=cluster, stratum=self.stratum[at], repeats=self.repeats[at])

    def per_unit(self) -> tuple[np.ndarray, np.ndarray]:
        """Each primary sampling unit's stratum, and how many identical units it stands for.

        The count is a row's frequency weight if single rows were sampled, and 1 for a cluster.
        """
        if self.cluster is None:
            return self.stratum, self.repeats
        stratum = np.zeros(self.cluster.max() + 1, dtype=np.intp)
        stratum[self.cluster] = self.stratum
        return stratum, np.ones(len(stratum))


@dataclass(frozen=True)
class Survey:
    """The columns that label the ``clusters`` and the ``strata``; the recipe has the weights.

    ``emptied`` pairs the label of a stratum with the number of its sampled units that lost all
    their rows, to zero weights or to missing values. They still count in the stratum's variance,
    because another sample could have put rows of the subpopulation in them.
    """

    clusters: str | None = None
    strata: str | None = None
    emptied: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(
        cls, weights: Any, clusters: Any, strata: Any, add: Callable[[str, Any], str]
    ) -> Survey | None:
        """Read the survey arguments of ``glm``; None if there are none.

        ``add(name, values)`` adds an array to the table as a column, and returns its name.
        """
        if weights is None and clusters is None and strata is None:
            return None

        def column(role: str, value: Any) -> str | None:
            """The column name for an argument. An array is added to the table as a column."""
            if isinstance(value, str | None):
                return value
            named = isinstance(value, list | tuple) and len(value) < 4
            if np.isscalar(value) or (named and all(isinstance(v, str) for v in value)):
                raise BayesRegError(
                    f"{role}= takes one column, by its name or as an array; got {value!r:.80}. Of "
                    f"a design in several stages, give the first."
                )
            return add(role, value)

        return cls(column("clusters", clusters), column("strata", strata))

    @property
    def columns(self) -> list[str]:
        """The names of the columns of clusters and of strata, where the survey has them."""
        return [name for name in (self.clusters, self.strata) if name is not None]

    def _units_present(self, frame: pd.DataFrame, repeats: np.ndarray) -> SampledUnits:
        """The sampling units and strata of these rows, without the units that lost every row.

        The same cluster label in two strata means two clusters, since surveys number them so.
        """
        stratum = np.zeros(len(frame), dtype=np.intp)
        strata = pd.Index(["all"])
        if self.strata is not None:
            stratum, strata = pd.factorize(frame[self.strata], sort=True)
        sizes = np.bincount(stratum, repeats).astype(int)
        rows = SampledUnits(None, stratum, strata, sizes, repeats, np.zeros_like(sizes))
        if self.clusters is None:
            return rows
        own = pd.factorize(frame[self.clusters], sort=True)[0]
        _, first, cluster = np.unique(
            stratum * (own.max() + 1) + own, return_index=True, return_inverse=True
        )
        if len(first) == repeats.sum():
            return rows
        return rows._replace(cluster=cluster, sizes=np.bincount(stratum[first]))

    def units(self, frame: pd.DataFrame, repeats: np.ndarray) -> SampledUnits:
        """Find each row's primary sampling unit and stratum, and count the units per stratum.

        ``repeats`` are the rows' frequency weights. The counts include sampled units that have no
        row left in ``frame``.
        """
        present = self._units_present(frame, repeats)
        counts = dict(self.emptied)
        emptied = np.array([counts.get(label_of(label), 0) for label in present.strata])
        return present._replace(sizes=present.sizes + emptied, emptied=emptied)

    def counting_emptied(
        self, whole: pd.DataFrame, kept: pd.DataFrame, frequencies: str | None
    ) -> Survey:
        """A copy of the survey that records, per stratum, the sampled clusters with no row left.

        They still count in the design-based variance. Without clusters, each row is its own.

        It compares the ``whole`` sample with the rows ``kept`` for the fit. ``frequencies`` names a
        column of frequency weights, whose zeros were never sampled.
        """

        def sizes(frame: pd.DataFrame) -> dict[str, int]:
            """The number of sampled units in each stratum of ``frame``, by the stratum's label."""
            repeats = np.ones(len(frame))
            if frequencies is not None:
                repeats = np.nan_to_num(frame[frequencies].to_numpy(float), posinf=0)
            sampled = frame[self.columns].notna().all(axis=1).to_numpy() & (repeats > 0)
            units = self._units_present(frame[sampled], repeats[sampled])
            return dict(zip(map(label_of, units.strata), units.sizes.tolist(), strict=True))

        if len(whole) == len(kept):
            return replace(self, emptied=())
        before = sizes(whole)
        lost = ((label, before[label] - size) for label, size in sizes(kept).items())
        return replace(self, emptied=tuple((label, count) for label, count in lost if count))


def normalised(weights: np.ndarray) -> np.ndarray:
    """Survey weights scaled so that the positive ones average 1, which keeps the sample size."""
    if not weights.any():
        return weights
    weights = weights / weights.max()
    # Rounded, so that weights in other units give the very same draws.
    digits, exponent = np.frexp(weights / weights[weights > 0].mean())
    return np.ldexp(np.round(digits * 2.0**24), exponent - 24)


def unequal(counts: np.ndarray) -> bool:
    """Whether row weights are unequal survey weights, and not frequency weights.

    The test is that some are not whole numbers, which frequency weights always are.
    """
    return bool((counts != np.floor(counts)).any())


def subsampled(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Turn unequal survey weights into 0 or 1, keeping rows in proportion to their weights.

    The rows kept then look like a simple sample of the population. Other weights pass as is.
    """
    if not unequal(counts):
        return counts
    falling = np.sort(counts)[::-1]
    lost = np.cumsum(falling) - falling * np.arange(1, len(falling) + 1)
    cap = falling[np.searchsorted(lost, _CAPPED * counts.sum(), side="right") - 1]
    return (rng.random(len(counts)) * cap < counts).astype(float)
