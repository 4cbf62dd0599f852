"""The effects of one group term, with their LKJ correlations."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesreg.model.priors.block import (
    Dim,
    FreeDraws,
    PriorBlock,
    Tuned,
    declare,
    standard_normal,
)


def pairs(width: int) -> list[tuple[int, int]]:
    """The pairs (i, j), i < j, of ``width`` effects, in the order of their correlations."""
    return list(itertools.combinations(range(width), 2))


def correlation_factor(values: np.ndarray, width: int) -> np.ndarray:
    """Cholesky factors of correlation matrices, from their entries as (draws, `pairs`)."""
    factor = np.tile(np.eye(width), (len(values), 1, 1))
    for at, (j, i) in enumerate(pairs(width)[: values.shape[1]]):
        shared = (factor[:, i, :j] * factor[:, j, :j]).sum(axis=1)
        room = factor[:, i, i]
        factor[:, i, j] = np.clip((values[:, at] - shared) / factor[:, j, j], -room, room)
        # Far from x = 0 a correlation can round to 1, where LAPACK would refuse the matrix.
        factor[:, i, i] = np.sqrt(np.maximum(room**2 - factor[:, i, j] ** 2, 1e-16))
    return factor


def sds_and_correlations(factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sds, and the correlations in the order of `pairs`, of each ``factor @ factor.T``."""
    sds = np.linalg.norm(factor, axis=2)
    unit = factor / sds[..., None]
    (first, second) = np.triu_indices(factor.shape[1], 1)
    return sds, (unit[:, first] * unit[:, second]).sum(axis=2)


def _entries(factor: np.ndarray) -> dict[tuple[int, int], Any]:
    """Draws of a lower triangular matrix, as a dict from (row, column) to a column of draws."""
    return {(i, j): factor[:, i, j, None] for i in range(factor.shape[1]) for j in range(i + 1)}


def _whitening(
    cholesky: dict[tuple[int, int], Any], data: dict[str, Any], width: int
) -> tuple[dict[tuple[int, int], Any], list[Any]]:
    """The map that makes each level's effects standard normal in a Gaussian approximate posterior.

    A level's effects are L e with e ~ N(0, I), and the pilot log-likelihood has the precision P and
    the gradient h at zero. Returns R and c with R R' = I + L' P L and R c = L' h, so that R' e - c
    is standard normal. Matrices are dicts of their non-zero entries, which may be arrays or
    traced vectors.
    """
    columns = [{k: f for (k, j), f in cholesky.items() if j == i} for i in range(width)]
    root: dict[tuple[int, int], Any] = {}
    centre: list[Any] = []
    for j, column in enumerate(columns):
        product = [
            sum(data[f"precision{max(k, m)},{min(k, m)}"] * f for m, f in column.items())
            for k in range(width)
        ]
        for i in range(j, width):
            entry = sum(f * product[k] for k, f in columns[i].items())
            entry = entry - sum(root[i, m] * root[j, m] for m in range(j))
            root[i, j] = (1 + entry) ** 0.5 if i == j else entry / root[j, j]
        linear = sum(f * data[f"pull{k}"] for k, f in column.items())
        centre.append((linear - sum(root[j, m] * centre[m] for m in range(j))) / root[j, j])
    return root, centre


def _unwhiten(root: dict[tuple[int, int], Any], centre: list[Any], z: list[Any]) -> dict[int, Any]:
    """Solve R' e - c = z for e by back-substitution, with R and c from `_whitening`."""
    standard: dict[int, Any] = {}
    for i in reversed(range(len(z))):
        later = sum(root[k, i] * e for k, e in standard.items())
        standard[i] = (centre[i] + z[i] - later) / root[i, i]
    return standard


def _times_factor(cholesky: dict[tuple[int, int], Any], standard: dict[int, Any]) -> list[Any]:
    """The effects L e, from the entries of the Cholesky factor L and the standardised e."""
    rows = range(len(standard))
    return [sum(f * standard[j] for (k, j), f in cholesky.items() if k == i) for i in rows]


class Parts(NamedTuple):
    """A group term's tuned form; ``factor`` is its covariance's Cholesky factor, by entry."""

    factor: dict[tuple[int, int], Any]
    correlations: list[Any]
    effects: list[Any]
    log_prior: Any
    log_jacobian: Any


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupEffectsPrior(PriorBlock):
    """Each level's effects are multivariate normal, with LKJ(``eta``) correlations or none.

    ``indices`` are the correlations, then each effect's levels. ``needs`` are the sds.

    ``u`` holds atanh of the canonical partial correlations, then the effects, whitened level by
    level. For that, ``needs`` goes on with three kinds of parameter. First are the ``blurring``
    sds, of the noise and of the terms nested in this one, which decide how well a level is known.
    Next are the effects of the terms that this one is nested in, level by level. Last come the
    ``shared`` coefficients of its formula, such as any smooths'.
    """

    effects: tuple[str, ...]
    variables: tuple[str, ...]
    dim: Dim
    eta: float | None
    parameter: str
    key_of_correlations: str
    blurring: int = 0
    shared: int = 0
    hierarchical = True
    target_accept = 0.9
    # The effects whose sds have their priors at the predictors' means; see `CentredEffects`.
    moved = ()  # type: tuple[int, ...]

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        """The pairs of effects that have a correlation; none if they are independent."""
        return [] if self.eta is None else pairs(len(self.effects))

    @property
    def sds(self) -> np.ndarray:
        """The indices of the effects' sds."""
        return self.needs[: len(self.effects)]

    @property
    def correlations(self) -> np.ndarray:
        """The indices of the correlations, in the order of `pairs`."""
        return self.indices[len(self.moved) :][: len(self._pairs)]

    @property
    def first(self) -> int:
        """The index of the first effect's first level."""
        return int(self.effect_indices[0])

    @property
    def effect_indices(self) -> np.ndarray:
        """The indices of the effects themselves: all levels of the first, then of the next."""
        return self.indices[len(self.moved) + len(self._pairs) :]

    @property
    def _outer(self) -> int:
        """The number of effects of other group terms within whose levels this term is nested."""
        given = len(self.needs) - len(self.effects) + len(self.moved)
        return (given - self.blurring - self.shared) // len(self.dim[1])

    @property
    def key(self) -> Hashable:
        """The key of its trace: the counts of its effects, and of those that it is given."""
        return (
            "Effects",
            len(self.effects),
            self.eta is None,
            self.blurring,
            self._outer,
            self.shared,
        )

    def local(self) -> np.ndarray:
        """A mask of the coordinates that are per-level effects, not sds or correlations."""
        return np.arange(self.size) >= len(self.moved) + len(self._pairs)

    @property
    def top_level(self) -> np.ndarray:
        """The indices of its parameters that have fixed priors: all but the levels' effects."""
        return self.indices[: -len(self.effect_indices)]

    def gaussian_part(self, theta: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A square root of the effects' prior precision, at their mean covariance factor.

        The mean is over the ``draws``. Also returns the indices that it leaves out, which are none.
        """
        inverse = np.linalg.inv(self.covariance_factor(draws).mean(axis=0))
        rows = np.zeros((len(self.effect_indices), len(theta)))
        rows[:, self.effect_indices] = np.kron(inverse, np.eye(len(self.dim[1])))
        return rows, self.indices[:0]

    def describe(self) -> list[tuple[str, str]]:
        """(label, prior as text) pairs of the correlations and effects, for printing."""
        names = [f"{effect}|{self.name}" for effect in self.effects]
        if self.eta:
            return [
                (self.key_of_correlations, f"LKJCorr(eta={self.eta:.4g})"),
                (", ".join(names), "MvNormal(0, those sds and correlations) per level"),
            ]
        return [(name, f"Normal(mu=0, sigma=sd({name})) per level") for name in names]

    def free_variables(self) -> tuple[list[Any], Any]:
        """Add the non-centred effects and any LKJ correlation factor to the PyMC model.

        Returns the effects over their sds, and the Cholesky factor of any correlations.
        """
        import pymc as pm

        names = self.variables[len(self._pairs) :]
        z = [pm.Normal(f"{name}_standard", dims=declare(self.dim)) for name in names]
        if self.eta is None:
            return z, None
        # PyMC's own transform, renamed: with an underscore in that name, PyMC misreads the
        # variable's, and its compute_log_likelihood and compute_log_prior fail.
        transform = pm.distributions.transforms.CholeskyCorrTransform(n=len(names))
        transform.name = "choleskycorr"
        name = f"{names[0]}_cholesky"
        factor = pm.LKJCorr(name, n=len(names), eta=self.eta, default_transform=transform)
        return [sum(factor[i, j] * z[j] for j in range(i + 1)) for i in range(len(z))], factor

    def _deterministics(self, scalars: list[Any], effects: list[Any]) -> tuple[Any, ...]:
        """Record sds or correlations, then per-level effects, as named PyMC deterministics."""
        import pymc as pm

        dims = [None] * len(scalars) + [self.dim[0]] * len(effects)
        each = zip(self.variables, scalars + effects, dims, strict=True)
        return tuple(pm.Deterministic(name, value, dims=dim) for name, value, dim in each)

    def plain(self, needed: Any) -> Any:
        """Add the correlations and non-centred effects to the PyMC model, given their sds."""
        units, factor = self.free_variables()
        correlations = [(factor[i] * factor[j]).sum() for j, i in self._pairs]
        return self._deterministics(correlations, [needed[k] * z for k, z in enumerate(units)])

    def plain_draws(self, theta: np.ndarray) -> list[FreeDraws]:
        """Draws of the free PyMC variables: standardised effects, and any correlation factor."""
        names = self.variables[len(self._pairs) :]
        standard = self._standardised(theta)[1]
        free = [
            FreeDraws(f"{name}_standard", standard[:, k], self.dim) for k, name in enumerate(names)
        ]
        if self.eta is not None:
            factor = correlation_factor(theta[:, self.correlations], len(names))
            free.append(FreeDraws(f"{names[0]}_cholesky", factor))
        return free

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: each level's Gaussian likelihood, and LKJ constants."""
        width = len(self.effects)
        names = [f"pull{i}" for i in range(width)]
        names += [f"precision{i},{j}" for i in range(width) for j in range(i + 1)]
        names += [f"coupling{i},{k}" for i in range(width) for k in range(self._outer)]
        numbers = self._guide(*names, size=len(self.dim[1]))
        if self.shared:
            names = [f"overlap{i}" for i in range(width)]
            numbers |= self._guide(*names, size=(len(self.dim[1]), self.shared))
        if self.blurring:
            numbers |= self._guide(
                *(f"blur{k}" for k in range(self.blurring)), size=len(self.dim[1])
            )
            numbers["steady"] = self.pilot.get("steady", np.ones(len(self.dim[1])))
        if self.eta is not None:
            # Under LKJ the partial correlations are independent Beta(a, a) on (-1, 1).
            a = np.array([self.eta + (width - 2 - j) / 2 for j, _ in self._pairs])
            numbers |= {"a": a, "constant": -special.betaln(a, a) - (2 * a - 1) * np.log(2)}
        return numbers

    def _pilot_given(self, data: dict[str, Any], given: Any) -> dict[str, Any]:
        """Each level's Gaussian likelihood, ``given`` the rest of what the block needs.

        Returns ``data`` with each gradient reduced by what other coefficients already explain. A
        level's estimate has a variance that is ``steady`` plus a multiple of each blurring one, in
        units of its value at the pilot. Its precision and gradient are divided by that.
        """
        outer = given[self.blurring :]
        net = dict(data)
        levels = len(self.dim[1])
        for i, k in itertools.product(range(len(self.effects)), range(self._outer)):
            used = data[f"coupling{i},{k}"] * outer[k * levels : (k + 1) * levels]
            net[f"pull{i}"] = net[f"pull{i}"] - used
        for i in range(len(self.effects)) if self.shared else ():
            used = data[f"overlap{i}"] @ outer[self._outer * levels :]
            net[f"pull{i}"] = net[f"pull{i}"] - used
        if self.blurring:
            blur = sum(data[f"blur{k}"] * given[k] ** 2 for k in range(self.blurring))
            sharpness = 1 / (data["steady"] + blur)
            net |= {k: v * sharpness for k, v in net.items() if k.startswith(("pull", "precision"))}
        return net

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map unconstrained ``u`` to the correlations and group effects.

        The result also has their log prior and the log Jacobian.
        """
        parts = self.parts(u, data, needed, needed[len(self.effects) :])
        theta = np.hstack(parts.correlations + parts.effects)
        return Tuned(theta, parts.log_prior, parts.log_jacobian)

    def parts(self, u: Any, data: dict[str, Any], sds: Any, outer: Any) -> Parts:
        """Map ``u`` to the correlations and effects, with their log prior and log Jacobian.

        ``sds`` are the effects' sds, and ``outer`` the rest of what the block needs.
        """
        width = len(self.effects)
        count = len(self._pairs)
        factor: list[list[Any]] = [[] for _ in range(width)]
        log_rest: list[Any] = [0.0] * width  # Log of the length that row i has yet to place.
        log_prior = log_jacobian = 0.0
        correlations = []
        if count:
            partial = np.tanh(u[:count])
            log_slack = 2 * (np.log(2) - u[:count] - special.softplus(-2 * u[:count]))
            stretch: Any = 0.0
            for at, (j, i) in enumerate(self._pairs):
                factor[i].append(partial[at] * np.exp(log_rest[i]))
                shared = sum(factor[i][m] * factor[j][m] for m in range(j))
                correlations.append(shared + factor[i][j] * np.exp(log_rest[j]))
                stretch += log_rest[i] + log_rest[j]
                log_rest[i] += log_slack[at] / 2
            log_prior = ((data["a"] - 1) * log_slack + data["constant"]).sum() - stretch
            log_jacobian = log_slack.sum() + stretch
        levels = len(self.dim[1])
        for i in range(width):
            own = sds[i] * np.exp(log_rest[i]) if factor[i] else sds[i]
            factor[i] = [sds[i] * f for f in factor[i]] + [own]
        cholesky = {(i, i - k): f for i in range(width) for k, f in enumerate(factor[i][::-1])}
        root, centre = _whitening(cholesky, self._pilot_given(data, outer), width)
        z = [u[count + i * levels : count + (i + 1) * levels] for i in range(width)]
        standard = _unwhiten(root, centre, z)
        for i in reversed(range(width)):
            log_prior += standard_normal(standard[i]).sum() - levels * np.log(cholesky[i, i])
            log_jacobian += levels * np.log(cholesky[i, i]) - np.log(root[i, i]).sum()
        return Parts(
            cholesky, correlations, _times_factor(cholesky, standard), log_prior, log_jacobian
        )

    def covariance_factor(self, theta: np.ndarray) -> np.ndarray:
        """The Cholesky factor of the covariance of a level's effects: (draws, effects, effects)."""
        factor = correlation_factor(theta[:, self.correlations], len(self.effects))
        return theta[:, self.sds, None] * factor

    def _standardised(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `covariance_factor` L, and L^-1 times the effects, as (draws, effects, levels)."""
        factor = self.covariance_factor(theta)
        effects = theta[:, self.effect_indices].reshape(*factor.shape[:2], -1)
        return factor, np.linalg.solve(factor, effects)

    def given(
        self, theta: np.ndarray, noise: np.ndarray, precision: Any, gradient: Any, z: Any
    ) -> list[np.ndarray]:
        """Draw the effects from their conditional posterior, given the sds and correlations.

        The likelihood is exp((gradient' b - b' precision b / 2) / noise^2), with the effects as the
        first axes. ``z`` is standard normal noise. Returns a (draws, levels) array for each effect.
        """
        width = len(self.effects)
        factor = self.covariance_factor(theta) / noise[:, None, None]
        cholesky = _entries(factor)
        data = {f"precision{i},{j}": precision[i, j] for i, j in cholesky}
        data |= {f"pull{i}": gradient[i] for i in range(width)}
        scaled = [noise[:, None] * each for each in z]
        return _times_factor(cholesky, _unwhiten(*_whitening(cholesky, data, width), scaled))

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """The LKJ log density, split among the correlations, then each effect's normal one."""
        count = len(self._pairs)
        (factor, standard) = self._standardised(theta)
        sd = np.diagonal(factor, axis1=1, axis2=2)
        levels = standard_normal(standard) - np.log(sd)[:, :, None]
        lkj = np.zeros((len(theta), count))
        if self.eta is not None:
            log_det = 2 * np.log(sd / theta[:, self.sds]).sum(axis=1, keepdims=True)
            lkj += ((self.eta - 1) * log_det + self.data()["constant"].sum()) / count
        return np.hstack([lkj, levels.reshape(len(theta), -1)])

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map draws to atanh of the partial correlations, and the whitened group effects."""
        width = len(self.effects)
        (factor, standard) = self._standardised(theta)
        # With the draws as the last axis, as a matrix of overlaps multiplies them.
        columns = {k: v[:, None] if v.ndim == 1 else v for k, v in self.data().items()}
        net = self._pilot_given(columns, theta[:, self.needs[width:]].T)
        data = {name: own.T for name, own in net.items()}
        parts = [
            np.arctanh(factor[:, i, j] / np.linalg.norm(factor[:, i, j:], axis=1))[:, None]
            for j, i in self._pairs
        ]
        root, centre = _whitening(_entries(factor), data, width)
        for i in range(width):
            parts.append(sum(root[k, i] * standard[:, k] for k in range(i, width)) - centre[i])
        return np.hstack(parts)
