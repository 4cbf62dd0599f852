"""Ordered categories, as a latent variable that is cut into pieces."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.model.families import domains, links, tails
from bayesreg.model.families.autodiff import Paths
from bayesreg.model.families.base import ETA, Parameter, Values, Variation
from bayesreg.model.families.cases import ByCases
from bayesreg.model.families.core import PyMCForm
from bayesreg.model.families.derivatives import Case, Links
from bayesreg.model.families.of_levels import OfLevels
from bayesreg.model.families.scaling import PriorScale

# The scale of the logistic distribution whose shares have the prior. It is about 1.5 times as wide
# as the link's own, since predictors spread the cutpoints further than the noise alone does.
_WIDTHS = {"logit": 1.5, "probit": 0.9, "cloglog": 1.1}


def _offset_as_response(rows: Rows) -> Rows:
    """The rows with their offset in place of y, so that its mean can be taken."""
    return replace(rows, y=rows.offset)


@dataclass(frozen=True)
class Ordinal(ByCases, OfLevels):
    """The cumulative model, P(y <= k) = F(cut_k - eta), where F is the inverse link.

    Each case is the rows of one level.
    """

    name = "ordinal"
    links = ("logit", "probit", "cloglog")
    domain = domains.ORDERED_LEVELS
    shifts = 1

    @property
    def equation(self) -> str:  # type: ignore[override]
        """The cumulative model's equation, as text for the model's printout."""
        return f"Ordinal, with {self.link}(P(y <= k)) = cut_k - eta"

    @cached_property
    def cuts(self) -> tuple[str, ...]:  # type: ignore[override]
        """The cutpoints' names, such as ``cut[low|high]``, one between each two adjacent levels."""
        return tuple(f"cut[{below}|{above}]" for below, above in pairwise(self.levels))

    @cached_property
    def auxiliary(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        """The cutpoints as parameters, starting where all levels are about equally likely."""
        even = special.logit(np.arange(1, len(self.levels)) / len(self.levels))
        starts = even * (1.0 if self.link == "logit" else 0.6)
        pairs = zip(self.cuts, starts.tolist(), strict=True)
        return tuple(Parameter(name, float, start, "identity") for name, start in pairs)

    def prior_scale(self, response: Variation) -> PriorScale:
        """The (centre, sd, noise sd) of eta for default priors: the mean offset or 0, 1 and 2."""
        if response.table.sample_rows().offset is None:
            return 0.0, 1.0, 2.0
        return response.after(_offset_as_response).summary().mean[-1], 1.0, 2.0

    def default_priors(self, spread: float, centre: float) -> dict[str, Any]:
        """The cutpoints' default prior, induced by a Dirichlet on the levels' probabilities."""
        # As in rmsb's blrm: all levels together count as fewer than three rows.
        a = 1 / (0.8 + 0.35 * max(len(self.levels), 3))
        width = _WIDTHS[self.link] * spread
        return {"cut": {"dist": "Dirichlet", "a": a, "mu": centre, "sigma": width}}

    def moved(self, auxiliary: Values, shift: np.ndarray) -> dict[str, Any]:
        """The cutpoints, stretched about their mean by the factor exp(``shift``)."""
        middle = sum(auxiliary.values()) / len(auxiliary)
        return {name: middle + (cut - middle) * np.exp(shift[0]) for name, cut in auxiliary.items()}

    def _level_probabilities(self, x: Any, inverse: Callable[..., Any], arrays: ModuleType) -> Any:
        """Each level's probability, from ``x`` = cut_k - eta; both are along the first axis.

        ``arrays`` is NumPy or PyTensor, and ``inverse`` its inverse link. Each difference is taken
        in the nearer tail: ``pm.OrderedLogistic`` leaves no digits in the upper one.
        """
        below = inverse(self.link, x)
        above = arrays.exp(-arrays.exp(x)) if self.link == "cloglog" else inverse(self.link, -x)
        middle = arrays.where(x[:-1] < 0, below[1:] - below[:-1], above[:-1] - above[1:])
        return arrays.concatenate([below[:1], middle, above[-1:]])

    def distribution(self, values: Values) -> PyMCForm:
        """``pm.Categorical`` and its keyword argument, the levels' probabilities."""
        import pymc as pm
        import pytensor.tensor as pt

        x = pt.stack([values[name] for name in self.cuts]) - pt.as_tensor(values[ETA])[..., None]
        return pm.Categorical, {"p": self._level_probabilities(x.T, links.symbolic_inverse, pt).T}

    def split(self, y: Any, values: Values) -> list[Case]:
        """A (family, row mask) pair for each level, since each has its own log probability."""
        return [(family, y == family.case) for family in self._of_each_level]

    @cached_property
    def _of_each_level(self) -> list[Ordinal]:
        """The family of the rows at each level."""
        return [replace(self, case=k) for k in range(len(self.levels))]

    def of_case(self, y: Any, values: Values) -> Any:
        """The log probability of one level k, log(F(cut_k - eta) - F(cut_(k-1) - eta))."""
        cuts = [values[name] for name in self.cuts[max(self.case - 1, 0) : self.case + 1]]
        ends = [cut - values[ETA] for cut in cuts]
        if len(ends) == 1:
            return links.log_outcome(self.link, ends[0], self.case == 0)
        width = tails.log1mexp(cuts[0] - cuts[1])  # It is the same for all rows.
        if self.link == "logit":
            return links.log_expit(-ends[0]) + links.log_expit(ends[1]) + width
        if self.link == "probit":  # By symmetry, two tails serve for four.
            low = ends[0] + ends[1] < 0
            larger = special.log_ndtr(np.where(low, ends[1], -ends[0]))
            smaller = special.log_ndtr(np.where(low, ends[0], -ends[1]))
            return larger + tails.log1mexp(smaller - larger)
        reached = links.log_outcome(self.link, ends[0], False)
        return reached + links.log_outcome(self.link, ends[1] + width, True)

    def _as_three_levels(self, y: Any, values: Values) -> tuple[Ordinal, np.ndarray, Values]:
        """A family, a response and values that give the same density with only three levels.

        A row's density reads only the cutpoints on either side of its level. So it is the lowest,
        the middle or the highest of three levels, between cutpoints of its own.
        """
        three = replace(self, levels=("low", "middle", "high"))
        top = len(self.cuts)
        cuts = np.array(np.broadcast_arrays(*(values[name] for name in self.cuts)))
        level = np.asarray(y).astype(np.int64)
        within = np.indices(cuts.shape[1:], sparse=True)
        first = (level - 1).clip(0, top - 2)
        own = {name: cuts[(first + k, *within)] for k, name in enumerate(three.cuts)}
        own[ETA] = values[ETA]
        return three, 1.0 * (level > 0) + (level == top), own

    def linked_partials(
        self, y: Any, values: Values, wanted: Paths, scales: Links = ()
    ) -> list[Any]:
        """The ``wanted`` derivatives of `logpdf`, from those of the model with three levels.

        Only those are traced, however many levels there are.
        """
        if self.case is not None or len(self.levels) <= 3:
            return super().linked_partials(y, values, wanted, scales)
        three, kind, own = self._as_three_levels(y, values)
        position = {name: k for k, name in enumerate(self.cuts)}
        pieces = [list(self._levels_moved(path, position, three)) for path in wanted]
        paths = tuple(sorted({path for each in pieces for _, path in each}))
        found = dict(zip(paths, three.linked_partials(kind, own, paths), strict=True))
        return [
            sum(
                found[p] if level is None else np.where(y == level, found[p], 0.0)
                for level, p in each
            )
            for each in pieces
        ]

    @staticmethod
    def _levels_moved(
        path: tuple[str, ...], position: dict[str, int], three: Ordinal
    ) -> Iterator[tuple[int | None, tuple[str, ...]]]:
        """Each level in which a derivative is not zero, with its path in the ``three`` levels.

        None stands for all levels. ``position`` has that of each cutpoint.
        """
        at = [position[name] for name in path if name != ETA]
        if not at:
            yield None, path
            return
        for level in range(max(at), min(at) + 2):
            # The lowest level has only a cutpoint above it, which is the first of the two.
            below = min(max(level - 1, 0), len(position) - 2)
            yield level, tuple(n if n == ETA else three.cuts[position[n] - below] for n in path)

    def information(self, values: Values) -> np.ndarray:
        """Each row's Fisher information about eta: the sum over the levels of p'^2 / p."""
        (slopes,) = self.probability_slopes(values)
        return (slopes**2 / np.maximum(self.probabilities(values), 1e-300)).sum(axis=0)

    def _cuts_less_eta(self, values: Values) -> np.ndarray:
        """cut_k - eta for each cutpoint, along a new first axis."""
        return np.array([values[name] - values[ETA] for name in self.cuts])

    def probabilities(self, values: Values) -> np.ndarray:
        """Each level's probability under the cumulative model, as (levels, rows, draws)."""
        with np.errstate(over="ignore"):
            return self._level_probabilities(self._cuts_less_eta(values), links.inverse, np)

    def _end_less_eta(self, y: Any, values: Values) -> np.ndarray:
        """The upper cutpoint of level y less eta; infinite below all levels and at the highest."""
        ends = np.array(np.broadcast_arrays(-np.inf, *(values[name] for name in self.cuts), np.inf))
        above = np.floor(np.clip(y, -1, len(self.cuts))).astype(np.int64) + 1
        return ends[(above, *np.indices(ends.shape[1:], sparse=True))] - values[ETA]

    def cdf(self, y: Any, values: Values) -> np.ndarray:
        """P(Y <= y) = F(cut_y - eta)."""
        with np.errstate(over="ignore"):
            return links.inverse(self.link, self._end_less_eta(y, values))

    def sf(self, y: Any, values: Values) -> np.ndarray:
        """P(Y > y), with all its digits in the upper tail."""
        x = self._end_less_eta(y, values)
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(x)) if self.link == "cloglog" else links.inverse(self.link, -x)

    def probability_slopes(self, values: Values) -> list[np.ndarray]:
        """The derivatives in eta of the levels' probabilities: one (levels, rows, draws) array."""
        return [
            -np.diff(
                links.slope(self.link, self._cuts_less_eta(values)), axis=0, prepend=0, append=0
            )
        ]

    def quantile(self, u: np.ndarray, values: Values) -> np.ndarray:
        """The level at cumulative probability ``u``: how many cutpoints eta + link(u) exceeds."""
        latent = values[ETA] + links.forward(self.link, u)
        return np.asarray(sum(latent > values[name] for name in self.cuts), float)
