"""Coordinates for the horseshoe of a linear model that has more slopes than rows.

Among many null slopes, a few look large by chance. The local scale of each of those has two peaks:
the prior's, and one that lets the slope be what the data say. Between them the density of its log
falls by about the number of slopes over the number that matter, and NUTS seldom crosses. So that
valley is located by a pilot, and made short in the sampler's coordinates. The other scales get
coordinates in which their prior is near standard normal. The density is unchanged.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesreg.accelerate import slope_likelihoods, slope_sets
from bayesreg.data.moments import filled_rows, norms
from bayesreg.model.priors.block import PriorBlock, Tuned
from bayesreg.model.priors.scalar import UnivariatePrior
from bayesreg.model.priors.shrinkage import ShrunkSlopes
from bayesreg.model.spec import Spec

# A valley's floor is shortened by one over this. More would need shorter steps.
_WIDTH = 0.2
# A slope has no second peak up to the first of these z-scores, and has one from the second on.
_Z_SCORES = 2.0, 2.8
# The logs of tau, and of tau times a local scale, that are summed over, around tau's prior scale.
_GLOBAL, _PRODUCTS = np.arange(-5, 8, 0.25), np.arange(-9, 18, 0.6)
# The logs of sigma that are summed over, around the spread of the response.
_SIGMAS = np.arange(-14, 3, 0.05)
_ROUNDS = 100
# A slope counts as large from this z-score on.
_LARGE = 3.0
# Fitted to the quantiles of a half-Cauchy, out to a normal score of 4.
_BEND = 0.3


def _normalised(u: Any) -> tuple[Any, Any]:
    """The log of a half-Cauchy at the normal score ``u``, to about 1%, and its derivative."""
    bent = _BEND * u**2
    root = np.sqrt(np.pi / 2 + bent)
    return u * root, root + bent / root


def _scores(logs: np.ndarray) -> np.ndarray:
    """The inverse of `_normalised`."""
    return logs / np.sqrt(np.pi / 4 + np.sqrt((np.pi / 4) ** 2 + _BEND * logs**2))


def _bridged(u: Any, data: dict[str, Any]) -> tuple[Any, Any]:
    """The logs of the local scales, and their derivatives in ``u``.

    Near its floor a valley is shaped like a cosh, which an asinh makes level.
    """
    logs, slopes = _normalised(u)
    past = u - data["score"]
    root = np.sqrt(past**2 + _WIDTH**2)
    across = data["valley"] - np.log(_WIDTH) + past + np.log(past + root)
    share, rest = data["bridge"], 1 - data["bridge"]
    return rest * logs + share * across, rest * slopes + share + share / root


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalScales(UnivariatePrior):
    """Half-Cauchy scales, whose coordinates are near their normal scores.

    The ``pilot`` has the log scale at each one's ``valley``, and how far to ``bridge`` it, from 0
    to 1.
    """

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: the prior's arguments, and each scale's valley and bridge."""
        own = self._guide("valley", "bridge", size=self.size)
        return super().data() | own | {"score": _scores(own["valley"])}

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map ``u`` to the scales, their log prior and the log Jacobian."""
        logs, slopes = _bridged(u, data)
        scales = np.exp(logs)
        # The half-Cauchy's density of 2 / (pi (1 + x^2)).
        log_prior = len(u) * np.log(2 / np.pi) - np.log1p(scales**2).sum()
        return Tuned(scales, log_prior, logs.sum() + np.log(slopes).sum())

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map draws to their coordinates; by bisection where there is a bridge."""
        logs = np.log(theta[:, self.indices])
        u = _scores(logs)
        at = np.flatnonzero(self.data()["bridge"])
        data = {name: values[at] for name, values in self.data().items()}
        logs, own = logs[:, at], np.zeros((len(u), len(at)))
        for step in 512 * 0.5 ** np.arange(56):
            own += np.where(_bridged(own, data)[0] < logs, step, -step)
        u[:, at] = own
        return u


class _Settled(NamedTuple):
    """Typical parameters, and each shrunk slope's Gaussian likelihood given them."""

    theta: np.ndarray
    precision: np.ndarray
    pull: np.ndarray


def _prior_of_logs(spec: Spec, theta: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """The log prior of log sigma at these ``sigmas``; very low, but finite, outside its support."""
    at = spec.layout.indices("family")
    points = np.tile(theta, (len(sigmas), 1))
    points[:, at] = sigmas[:, None]
    own = (block.log_prior(points)[:, 0] for block in spec.blocks if block.indices[0] in at)
    return np.nan_to_num(sum(own, np.log(sigmas)), neginf=-1e300)


def _all_noise(spec: Spec) -> np.ndarray:
    """Parameters at which no slope is large, and sigma takes all of y."""
    theta = np.zeros(len(spec.layout.labels))
    theta[list(spec.resolved.guesses)] = list(spec.resolved.guesses.values())
    theta[spec.layout.indices("family")] = spec.scales.spread
    return theta


def _search(spec: Spec, block: ShrunkSlopes) -> slope_sets.Search:
    """The search among sets of large slopes, with flat priors on the other coefficients."""
    theta, data = _all_noise(spec), filled_rows(spec.moments.r)
    others = np.delete(data[:, :-1], block.indices, axis=1)
    others = others / norms(others)
    rest = data - others @ (np.linalg.pinv(others) @ data)
    sigmas = np.ones(1) if block.noise else spec.scales.spread * np.exp(_SIGMAS)
    return slope_sets.Search(
        x=rest[:, block.indices] / block.spreads,
        y=rest[:, -1],
        free=spec.moments.n - others.shape[1],
        most=max((len(data) - others.shape[1]) // 3, 1),
        sigmas=sigmas,
        log_prior=np.zeros(1) if block.noise else _prior_of_logs(spec, theta, sigmas),
        scales=(block.noise or 1) * sigmas * theta[block.needs[0]],
        slab_variance=theta[block.needs[1]],
    )


def _with_large(spec: Spec, block: ShrunkSlopes, large: slope_sets.Large) -> np.ndarray:
    """Parameters at which just these slopes are ``large``."""
    theta = _all_noise(spec)
    theta[spec.layout.indices("family")] = large.sigma
    tau, slab, local = block.needs[0], block.needs[1], block.needs[2:][large.at]
    theta[slab] = max(theta[slab], large.sizes.max(initial=0) ** 2)
    theta[local] = 2 * large.sizes / ((block.noise or large.sigma) * theta[tau])
    sds = np.full(spec.layout.width, np.inf)
    sds[block.indices] = block.sds(theta)
    data = filled_rows(spec.moments.r) / large.sigma
    theta[: len(sds)] = slope_likelihoods.by_rows(data, sds).mean
    return theta


def _settled(spec: Spec, block: ShrunkSlopes, theta: np.ndarray) -> _Settled:
    """Approximate the posterior by matching each slope's mean, starting from ``theta``.

    Each slope's likelihood has the others integrated out under normal priors. Its own scale is then
    summed over, and it gets the normal prior that shrinks it as far. This is expectation
    propagation (Minka, 2001) with sites centred at zero. Other coefficients count as having flat
    priors.
    """
    theta = theta.copy()
    tau, slab, local = block.needs[0], block.needs[1], block.needs[2 : 2 + block.size]
    products = spec.resolved.guesses[tau] * np.exp(_PRODUCTS)
    mixing = 1 / np.cosh(_PRODUCTS[:, None] - _GLOBAL)
    mixing /= mixing.sum(axis=0)
    sds = np.full(spec.layout.width, np.inf)
    sds[block.indices] = block.sds(theta)
    data = filled_rows(spec.moments.r)
    sigmas = spec.scales.spread * np.exp(_SIGMAS)
    sigma_prior = _prior_of_logs(spec, theta, sigmas)
    before = np.zeros(block.size)
    for _ in range(_ROUNDS):
        sigma = spec.sigma(theta)
        noise = block.noise or sigma
        each = slope_likelihoods.by_rows(data / sigma, sds)
        precision, pull = each.precision[block.indices] + 1e-300, each.pull[block.indices]
        scales = block.prior._scale(noise, 1.0, theta[slab], products)
        ratios = np.outer(precision / block.spreads**2, scales**2)
        kept, squares = ratios / (1 + ratios), pull**2 / precision
        logs = squares[:, None] * kept / 2
        weights = np.exp(logs - logs.max(axis=1, keepdims=True)) / np.sqrt(1 + ratios)
        of_tau = special.softmax(np.log(weights @ mixing).sum(axis=0) - np.log(np.cosh(_GLOBAL)))
        theta[tau] = spec.resolved.guesses[tau] * np.exp(of_tau @ _GLOBAL)
        weights *= mixing @ of_tau
        weights /= weights.sum(axis=1, keepdims=True)
        share = np.vecdot(weights, kept)
        wanted = np.sqrt(share / np.vecdot(weights, 1 / (1 + ratios)) / precision)
        # Half steps keep correlated slopes from all taking up, and then dropping, one signal.
        sds[block.indices] = np.sqrt(sds[block.indices] * wanted)
        theta[: len(sds)] = each.mean
        theta[local] = np.exp(weights @ np.log(products)) / theta[tau]
        if (at := spec.layout.scalars.get("sigma")) is not None:
            used = (share + squares * (np.vecdot(weights, kept**2) - share**2)).sum()
            free = max(spec.moments.n - used - np.isinf(sds).sum(), spec.moments.n / 4)
            residual = np.linalg.norm(data @ np.append(each.mean, -1))
            heights = sigma_prior - free * np.log(sigmas) - (residual / sigmas) ** 2 / 2
            theta[at] = np.sqrt(sigma * np.exp(special.softmax(heights) @ np.log(sigmas)))
        if np.abs(share - before).max() < 1e-3 and abs(spec.sigma(theta) / sigma - 1) < 1e-3:
            break
        before = share
    return _Settled(theta, precision, pull)


def guided(
    spec: Spec, slopes: ShrunkSlopes, scales: PriorBlock
) -> tuple[LocalScales, np.ndarray, list[np.ndarray]]:
    """The local ``scales``' prior in these coordinates, typical parameters, and any rival mode."""
    theta, precision, pull = _settled(spec, slopes, _all_noise(spec))
    z = np.abs(pull) / np.sqrt(precision)
    search = _search(spec, slopes)
    # Columns that share a signal have small z-scores, so each slope is measured as if alone.
    strength = np.abs(theta[slopes.indices]) * slopes.spreads * norms(search.x) / spec.sigma(theta)
    large = np.argsort(-strength)[: (strength > _LARGE).sum()]
    better, rivals = search.modes(large.tolist())
    if better:
        theta, precision, pull = _settled(spec, slopes, _with_large(spec, slopes, better))
        z = np.abs(pull) / np.sqrt(precision)
    # The floor begins where the likelihood rises half as fast as the prior falls.
    floor = (2 * precision * np.maximum(z**2 - 1, 1)) ** -0.5
    unit = (slopes.noise or spec.sigma(theta)) * theta[slopes.needs[0]] / slopes.spreads
    valley = np.clip(np.log(floor / unit), 0, 20)
    bridge = np.interp(z, _Z_SCORES, (0, 1)) * np.interp(valley, (1, 3), (0, 1))
    given = {field.name: getattr(scales, field.name) for field in fields(scales)}
    given["pilot"] = {"valley": valley, "bridge": bridge}
    return LocalScales(**given), theta, [_with_large(spec, slopes, rival) for rival in rivals]
