"""Average a mean over the distribution of the group effects, within each posterior draw.

In one draw, the group terms of a formula add Normal(0, sd) to a row's predictor, however many and
however correlated they are: sd^2 is the sum of z' Sigma z over the terms. So each formula adds one
dimension to the integral. An ``sd`` is rows by draws, or one row if all rows share it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from bayesreg.data.rows import MU
from bayesreg.model import predictors
from bayesreg.model.families import links
from bayesreg.model.families.base import ETA, Values
from bayesreg.model.families.zeros import ZERO
from bayesreg.model.spec import Spec

# Sizes of Gauss-Hermite rules. With 3 + 5 sd^2 nodes, a logistic curve's error is about 1e-5.
_SIZES = np.array([4, 8, 14, 24, 72, 216, 648, 1944])
# Nodes further out than this many sds are left out; they hold 4e-8 of the mass.
FAR = 5.5
# Sobol points for a softmax, each also used with its sign reversed: the fewest in an average, the
# most that one row gets, and the number in all. A probability's error is then about 3e-4.
_POINTS, _MOST_POINTS, _ALL_POINTS = 1024, 64, 8192
# Under a log link a larger sd would overflow. Such a draw is far outside any interval either way.
_LARGEST_SD = 20.0
_PROBES = np.array([-1.0, 0.0, 2.0])

# The sd that group effects add to the predictor of each parameter that has some.
type Spreads = Mapping[str, np.ndarray]


@cache
def _hermite(size: int, reach: float) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = special.roots_hermitenorm(size)
    kept = np.abs(nodes) <= reach
    return nodes[kept], weights[kept] / weights[kept].sum()


def _by_rule(
    width: np.ndarray, integral: Callable[..., np.ndarray], growing: bool = False
) -> np.ndarray:
    """Give each draw the smallest rule that suits it, as ``integral(draws, nodes, weights)``.

    ``width`` is the sd in units over which the integrand bends as much as a logistic curve does.
    One that is ``growing`` exponentially has its mass that many sds above the centre.
    """
    widest = width.max(axis=0)
    sizes = _SIZES[np.searchsorted(_SIZES[:-1], 3 + 5 * widest**2)]
    result = None
    for size in np.unique(sizes).tolist():
        at = np.flatnonzero(sizes == size)
        part = integral(at, *_hermite(size, FAR + growing * np.sqrt((size - 3) / 5)))
        result = np.empty((*part.shape[:-1], len(sizes))) if result is None else result
        result[..., at] = part
    assert result is not None
    return result


def _logistic_normal(eta: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """E[expit(eta + sd e)], with one exponential for each cell and none for each node.

    Opposite nodes pair up: expit(eta + a) + expit(eta - a) = 1 + sinh(eta) / (cosh(eta) + cosh(a)).
    """

    def integral(at: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        odds, own = np.exp(np.clip(eta.take(at, axis=-1), -700, 700)), sd.take(at, axis=-1)
        cosh = odds + 1 / odds  # Twice over, as are the other two.
        total, work = np.zeros_like(odds), np.empty_like(odds)
        for node, weight in zip(nodes[nodes > 0], weights[nodes > 0], strict=True):
            np.add(cosh, 2 * np.cosh(own * node), out=work)
            total += np.divide(weight, work, out=work)
        return np.clip(0.5 + (2 * odds - cosh) * total, 0, 1)

    return _by_rule(sd, integral)


def inverse_link_mean(link: str, eta: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """E[inverse link(eta + sd e)] for a standard normal e."""
    if link == "logit":
        return _logistic_normal(eta, sd)
    if link == "probit":
        return special.ndtr(eta / np.sqrt(1 + sd**2))
    if link != "cloglog":
        return links.inverse(link, eta + sd**2 / 2 if link == "log" else eta)

    def integral(at: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> Any:
        centre, own = eta[..., at], sd[..., at]
        pairs = zip(nodes, weights, strict=True)
        return sum(weight * links.inverse(link, centre + own * node) for node, weight in pairs)

    return _by_rule(2 * sd, integral)


@cache
def _sobol_sets(dimensions: int, size: int) -> np.ndarray:
    """Sets of ``size`` standard normal points, each spread evenly, as all are together."""
    from scipy.stats import qmc

    points = special.ndtri(qmc.Sobol(dimensions, rng=0).random(_ALL_POINTS) + 2.0**-31)
    sets = points.reshape(-1, size, dimensions)
    # A set that must serve alone gets the exact variance.
    return sets / np.sqrt((sets**2).mean(axis=1, keepdims=True)) if size == _MOST_POINTS else sets


def probe_mean(spec: Spec, theta: np.ndarray, moved: str | None = None) -> np.ndarray:
    """E[y] under one ``theta`` at a few values of eta, with any ``moved`` parameter changed."""
    values = {ETA: _PROBES[:, None]} | {k: theta[[at]] for k, at in spec.layout.scalars.items()}
    for name in spec.recipe.auxiliary:
        values |= predictors.unlinked(spec.layout, name, 0 * values[ETA] + 0.5 + (name == moved))
    return np.ravel(spec.family.expectation(values))


def is_proportional(spec: Spec, theta: np.ndarray) -> bool:
    """Whether E[y] is proportional to exp(eta)."""
    if not spec.family.multiplicative or spec.family.truncated:
        return False
    with np.errstate(all="ignore"):
        return np.allclose(np.diff(np.log(probe_mean(spec, theta)) - _PROBES), 0)


def moves_mean(spec: Spec, theta: np.ndarray, parameter: str) -> bool:
    """Whether E[y] depends on a parameter that has a further formula."""
    if spec.family.truncated:
        return True
    return not np.allclose(probe_mean(spec, theta, parameter), probe_mean(spec, theta))


class GroupIntegral:
    """E[y], the categories' probabilities or one ``parameter``, averaged over group effects.

    It holds no rows, so it can be sent to a worker.
    """

    def __init__(self, spec: Spec, theta: np.ndarray, parameter: str | None) -> None:
        self.family, self.layout = spec.family, spec.layout
        self._alone = parameter or (MU if spec.family.mu_is_mean else None)
        self._proportional, self._idle = False, []
        if not (self._alone or spec.family.categorical) and spec.recipe.groups:
            centre = np.median(theta, axis=0)
            self._proportional = is_proportional(spec, centre)
            self._idle = [p for p in spec.recipe.auxiliary if not moves_mean(spec, centre, p)]

    @cached_property
    def _links(self) -> dict[str, str]:
        return {**self.layout.links, MU: self.family.link}

    def predictor(self, values: Values, name: str) -> np.ndarray:
        """A parameter on the scale of its link."""
        if name == MU:
            return values[ETA]
        link = self._links[name]
        return (
            links.log_odds(values, name) if link == "logit" else links.forward(link, values[name])
        )

    def shifted(self, values: Values, name: str, change: Any) -> dict[str, Any]:
        """``values``, with ``change`` added to one parameter's predictor."""
        moved = self.predictor(values, name) + change
        return {**values, **predictors.unlinked(self.layout, name, moved)}

    def scale(self, values: Values, name: str) -> Any:
        """The change in a predictor over which the mean may bend."""
        in_units_of_y = name == MU and self.family.additive
        return values[self.family.noise or "sigma"] if in_units_of_y and "sigma" in values else 1.0

    def __call__(
        self, values: Values, spreads: Spreads, shares: tuple[np.ndarray, float] | None = None
    ) -> np.ndarray:
        """Rows by draws, for each category if there are any.

        Rows that are only to be averaged come with ``shares``: their positions, and the largest
        share that one has in the average. They may then divide a large rule among themselves.
        """
        family = self.family
        spreads = {
            name: np.minimum(sd, _LARGEST_SD) if self._links[name] == "log" else sd
            for name, sd in spreads.items()
        }
        if name := self._alone:
            sd = spreads.get(name, np.zeros((1, values[ETA if name == MU else name].shape[-1])))
            return inverse_link_mean(self._links[name], self.predictor(values, name), sd)
        if family.ordered:
            ends = (values[cut] - values[ETA] for cut in family.cuts)
            below = [inverse_link_mean(family.link, end, spreads[MU]) for end in ends]
            return np.maximum(np.diff(below, axis=0, prepend=0, append=1), 0)
        if family.categorical:
            return self._softmax(values, spreads, shares)
        return self._by_quadrature(*self._in_closed_form(values, spreads))

    def _in_closed_form(self, values: Values, spreads: Spreads) -> tuple[Values, Spreads]:
        """Values that allow for the effects that need no quadrature, and the other spreads."""
        rest = {name: sd for name, sd in spreads.items() if name not in self._idle}
        if self._proportional and MU in rest:
            values = self.shifted(values, MU, rest.pop(MU) ** 2 / 2)
        if ZERO.name in rest and not (self.family.truncated or self.family.free_parameters):
            # The mean is linear in the share of zeros.
            name = ZERO.name
            share = _logistic_normal(self.predictor(values, name), rest.pop(name))
            values = {**values, **predictors.unlinked(self.layout, name, special.logit(share))}
        return values, rest

    def _by_quadrature(self, values: Values, spreads: Spreads) -> np.ndarray:
        """A Gauss-Hermite rule for each of the ``spreads``, one inside the other."""
        if not spreads:
            return self.family.expectation(values)
        name, *others = spreads
        draws = spreads[name].shape[-1]

        def integral(at: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> Any:
            own = {k: v[..., at] if np.shape(v)[-1:] == (draws,) else v for k, v in values.items()}
            sd, rest = spreads[name][:, at], {other: spreads[other][:, at] for other in others}
            means = (self._by_quadrature(self.shifted(own, name, sd * e), rest) for e in nodes)
            return sum(weight * mean for weight, mean in zip(weights, means, strict=True))

        growing = name == MU and self.family.multiplicative
        return _by_rule(1.5 * spreads[name] / self.scale(values, name), integral, growing)

    def _softmax(
        self, values: Values, spreads: Spreads, shares: tuple[np.ndarray, float] | None
    ) -> np.ndarray:
        """Each category has effects of its own, so a product of rules would be far too large."""
        positions, largest = shares or (np.zeros(1, dtype=int), 1.0)
        size = int(np.clip(2 ** np.ceil(np.log2(_POINTS * largest)), 1, _MOST_POINTS))
        sets = _sobol_sets(len(spreads), size)
        points = sets[positions % len(sets)].transpose(1, 2, 0)[..., None]
        total = 0.0
        for point in (*points, *-points):
            moved = values
            for (name, sd), node in zip(spreads.items(), point, strict=True):
                moved = self.shifted(moved, name, sd * node)
            total += self.family.probabilities(moved)
        return np.asarray(total / (2 * size))

    def diverging(self, values: Values, spreads: Spreads) -> str | None:
        """A parameter whose rarest groups would decide the mean in over 5% of the draws.

        A lognormal's mean is exp(eta + sigma^2 / 2), which outgrows the normal density of an effect
        on log(sigma). Its integral is then infinite, which matters unless the effects are small.
        """
        if self._alone or self.family.categorical:
            return None
        values, rest = self._in_closed_form(values, spreads)
        for name in (name for name in rest if name != MU):
            moved = partial(self.shifted, values, name)
            with np.errstate(all="ignore"):
                centre, *ends = (
                    np.abs(self.family.expectation(moved(node * rest[name]))).sum(axis=0)
                    for node in (0, -FAR, FAR)
                )
            if (np.maximum(*ends) * np.exp(-(FAR**2) / 2) > 0.01 * centre).mean() > 0.05:
                return name
        return None
