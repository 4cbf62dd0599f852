"""How a survey chose its rows: with unequal chances, in clusters, and within strata."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError

# A subsample caps the largest weights, which loses at most this share of their total.
_CAPPED = 0.02


class Sampled(NamedTuple):
    """What was sampled independently. ``cluster`` is each row's, or None if the rows were.

    ``stratum`` is each row's position among ``strata``, and ``sizes`` counts the units of each.
    A row stands for ``repeats`` sampled ones.
    """

    cluster: np.ndarray | None
    stratum: np.ndarray
    strata: pd.Index
    sizes: np.ndarray
    repeats: np.ndarray

    @property
    def degrees(self) -> int:
        """The degrees of freedom of a variance between the units."""
        return int(self.sizes.sum() - (self.sizes > 1).sum())


@dataclass(frozen=True)
class Survey:
    """The columns that label the ``clusters`` and the ``strata``; the recipe has the weights."""

    clusters: str | None = None
    strata: str | None = None

    @classmethod
    def of(
        cls, weights: Any, clusters: Any, strata: Any, add: Callable[[str, Any], str]
    ) -> Survey | None:
        """None if no option is given. ``add`` makes a column of an array."""
        if weights is None and clusters is None and strata is None:
            return None

        def column(role: str, value: Any) -> str | None:
            if value is None or isinstance(value, str):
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
        """Those in use."""
        return [name for name in (self.clusters, self.strata) if name is not None]

    def units(self, frame: pd.DataFrame, repeats: np.ndarray) -> Sampled:
        """A cluster's label counts within its stratum, as surveys number them."""
        stratum, strata = np.zeros(len(frame), dtype=np.intp), pd.Index(["all"])
        if self.strata is not None:
            stratum, strata = pd.factorize(frame[self.strata], sort=True)
        rows = Sampled(None, stratum, strata, np.bincount(stratum, repeats).astype(int), repeats)
        if self.clusters is None:
            return rows
        own = pd.factorize(frame[self.clusters], sort=True)[0]
        _, first, cluster = np.unique(
            stratum * (own.max() + 1) + own, return_index=True, return_inverse=True
        )
        if len(first) == repeats.sum():
            return rows
        return rows._replace(cluster=cluster, sizes=np.bincount(stratum[first]))


def normalised(weights: np.ndarray) -> np.ndarray:
    """Scaled so that those above zero average 1, which keeps the sample's size."""
    if not weights.any():
        return weights
    weights = weights / weights.max()
    # Rounded, so that weights in other units give the very same draws.
    digits, exponent = np.frexp(weights / weights[weights > 0].mean())
    return np.ldexp(np.round(digits * 2.0**24), exponent - 24)


def unequal(counts: np.ndarray) -> bool:
    """Whether these are unequal survey weights: any others are whole numbers."""
    return bool((counts != np.floor(counts)).any())


def kish(counts: np.ndarray) -> float:
    """The factor by which unequal survey weights widen the standard error of a mean."""
    return float(np.sqrt(counts @ counts / counts.sum())) if unequal(counts) else 1.0


def subsampled(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Unequal survey weights as 0 or 1, for a subsample that looks like the population."""
    if not unequal(counts):
        return counts
    falling = np.sort(counts)[::-1]
    lost = np.cumsum(falling) - falling * np.arange(1, len(falling) + 1)
    cap = falling[np.searchsorted(lost, _CAPPED * counts.sum(), side="right") - 1]
    return 1.0 * (rng.random(len(counts)) * cap < counts)
