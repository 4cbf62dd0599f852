"""The priors of an ordinal model's cutpoints."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayesreg.base.errors import BayesRegError
from bayesreg.model.priors import distributions
from bayesreg.model.priors.block import Tuned, declare
from bayesreg.model.priors.layout import Variable
from bayesreg.model.priors.prior import Value, is_fixed_on_line, show
from bayesreg.model.priors.resolver import Resolver
from bayesreg.model.priors.scalar import ConstantPrior

_NODES = 4000
# The cutpoints around a level without rows can be so close that they are reported as equal.
_ROUNDING = 1e-16


@dataclass(frozen=True, eq=False, kw_only=True)
class CutpointPrior(ConstantPrior):
    """Cutpoints that are independent under one distribution, given that they rise.

    Its ``u`` is the cutpoint ``anchor`` at the predictors' ``means``, then the logs of the
    distances between them. With ``at_means`` the prior applies there too.
    """

    anchor: int = 0

    _sign = -1

    @property
    def _alike(self) -> bool:
        """Whether every cutpoint's distribution has the same arguments."""
        return not any(np.ptp(values) for values in self.arguments.values())

    @cached_property
    def _rising(self) -> tuple[np.ndarray, np.ndarray]:
        """A grid, and the chance that the first k cutpoints are in order and below each node.

        The chances are (cutpoints, nodes), for cutpoints that are drawn independently.
        """
        import pymc as pm

        variable = getattr(pm, self.dist).dist(**self.arguments)
        mode = distributions.interpreted()
        draws = pm.draw(variable, draws=-(-_NODES // self.size), random_seed=0, mode=mode)
        grid = np.sort(draws, axis=None)
        below = np.exp(pm.logcdf(variable, grid[:, None]).eval(mode=mode))
        chances = [np.ones(len(grid) + 2)]
        for masses in np.diff(below, axis=0, prepend=0, append=1).T:
            chances.append(
                np.append(0, np.cumsum(masses * (chances[-1][1:] + chances[-1][:-1]) / 2))
            )
        if not chances[-1][-1] > 1e-100:
            raise BayesRegError("The priors of 'cut' leave no room for a rising order; sort them.")
        return np.concatenate([grid[:1], grid, grid[-1:]]), np.array(chances[1:])

    @property
    def _constant(self) -> float:
        """The log normalising constant: minus the log chance that independent draws rise."""
        if not self.proper:
            return 0.0
        return special.gammaln(self.size + 1) if self._alike else -np.log(self._rising[1][-1, -1])

    def describe(self) -> list[tuple[str, str]]:
        """(label, prior as text) pairs of the cutpoints, for the model's printout."""
        return [
            (label, f"{text}{self._where}, in rising order") for label, text in super().describe()
        ]

    def _draw(self, shift: Any, size: Any) -> Any:
        """Random ordered cutpoints from the prior, plus ``shift``, as a PyTensor graph."""
        import pymc as pm
        import pytensor.tensor as pt

        if self._alike:
            return shift + pt.sort(getattr(pm, self.dist).dist(**self.arguments, size=size))
        (grid, chances) = self._rising
        cuts = [np.inf]
        u = pm.Uniform.dist(np.zeros(self.size), 1, size=size)  # PyMC also passes no size.
        for k in reversed(range(self.size)):
            room = pt.interp(pt.minimum(cuts[0], grid[-1]), grid, chances[k])
            cuts.insert(0, pt.interp(u[..., k] * room, chances[k], grid))
        return shift + pt.stack(cuts[:-1], axis=-1)

    def _logp(self, cuts: Any, shift: Any) -> Any:
        """Each cutpoint's term of the log density, in PyTensor, for a prior moved by ``shift``."""
        import pymc as pm
        import pytensor.tensor as pt

        density = pm.logp(getattr(pm, self.dist).dist(**self.arguments), cuts - shift)
        rising = pt.all(cuts[1:] > cuts[:-1])
        return pt.switch(rising, density + self._constant / self.size, -np.inf)

    def plain(self, needed: Any) -> Any:
        """Add the ordered cutpoints to the PyMC model; ``needed`` holds the slopes."""
        import pymc as pm

        _ = self._constant  # Caches `_rising`, whose draws PyMC forbids inside a CustomDist.
        shift = (self.means * needed).sum() if self.at_means and len(self.means) else 0.0
        start = np.sort(self.arguments.get("mu", np.zeros(self.size)))
        start = start + np.arange(self.size) - (self.size - 1) / 2
        return pm.CustomDist(
            self.name,
            shift,
            logp=self._logp,
            **({"dist": self._draw} if self.proper else {}),
            support_point=lambda rv, size, shift: shift + start,
            default_transform=pm.distributions.transforms.ordered,
            class_name=f"Rising{self.dist}",
            dims=declare(self.dim),
        )

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """Each cutpoint's term of the log prior; -inf in draws where they are out of order."""
        rising = (np.diff(theta[:, self.indices]) > 0).all(axis=1, keepdims=True)
        return np.where(rising, super().log_prior(theta) + self._constant / self.size, -np.inf)

    def anchored(self, level: float) -> CutpointPrior:
        """A copy that is sampled as gaps from the cutpoint nearest the mean response level.

        The rows pin that one down. An outer one may have no rows beyond it, and all the others
        would follow its long tail.
        """
        return replace(self, anchor=int(np.clip(level + 1e-9, 0, self.size - 1)))

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: prior arguments, predictor means and constants."""
        constants = np.array([1.0 - self.at_means, self._constant])
        # Each cutpoint's distance from the anchor, as a sum of the gaps between them.
        passed = np.tri(self.size, self.size - 1, -1)
        return super().data() | {
            "means": self.means,
            "constants": constants,
            "passed": passed - passed[self.anchor],
        }

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map unconstrained ``u`` to cutpoints, log prior and log Jacobian."""
        centred = u[0] + data["passed"] @ np.exp(u[1:])
        shift = (data["means"] * needed).sum()
        value = centred + data["constants"][0] * shift
        logp = self._traced_logp(value, data, needed)
        return Tuned(centred + shift, logp.sum() + data["constants"][1], u[1:].sum())

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map draws to one cutpoint at the predictors' means, and the logs of the gaps."""
        with np.errstate(divide="ignore", invalid="ignore"):
            widths = np.diff(theta[:, self.indices])
            logs = np.log(np.where(widths == 0, _ROUNDING, widths))
        return np.hstack([self._centred(theta)[:, [self.anchor]], logs])

    def bounds(self, theta: np.ndarray) -> tuple[None, None]:
        """(None, None): a cutpoint is bounded only by its neighbours."""
        return None, None

    def kinks(self) -> None:
        """None: no corner of a cutpoint's prior is reported to the search for modes."""
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class CutpointSharePrior(CutpointPrior):
    """The cutpoints cut Logistic(mu, sigma) into shares that are Dirichlet(a, ..., a).

    Independent cutpoints count as one more row in every level, which spreads them apart, and the
    slopes with them. This prior counts as ``a`` rows. With f the standard logistic density and
    z = (cut - mu) / sigma, its log density is a constant plus

        a sum(log f(z_k)) + (a - 1) sum(log(1 - exp(z_k - z_{k+1}))).

    That is infinite where two cutpoints meet, so the MAP is a mode ``in_logs`` of their distances.
    """

    in_logs: bool = False

    # The only convex part of the log density counts as less than one row in each level.
    log_concave = True
    tunable = True

    def for_map(self) -> CutpointSharePrior:
        """A copy whose mode is taken in the logs of the gaps, where the density is finite."""
        return replace(self, in_logs=True)

    def map_adjustment(self, values: Any) -> Any:
        """The log Jacobian from the logs of the distances between the cutpoints."""
        return np.log(values[1:] - values[:-1]).sum()

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`, with a flag for taking the mode in the log gaps."""
        return super().data() | {"in_logs": np.array([float(self.in_logs)])}

    @property
    def _constant(self) -> float:
        """The log normalising constant of the Dirichlet-induced prior on the cutpoints."""
        a = self.arguments["a"][0]
        sigma = self.arguments["sigma"][0]
        levels = self.size + 1
        return special.gammaln(levels * a) - levels * special.gammaln(a) - self.size * np.log(sigma)

    def describe(self) -> list[tuple[str, str]]:
        """One (label, prior as text) pair for all the cutpoints, for the model's printout."""
        a, mu, sigma = (show(self.arguments[name][0]) for name in ("a", "mu", "sigma"))
        text = f"Dirichlet(a={a}) on the shares of Logistic(mu={mu}, s={sigma})"
        return [("cut", text + self._where)]

    def _draw(self, shift: Any, size: Any) -> Any:
        """Random cutpoints plus ``shift``: logistic quantiles of cumulated Dirichlet shares."""
        import pymc as pm
        import pytensor.tensor as pt

        a, mu, sigma = (self.arguments[name] for name in ("a", "mu", "sigma"))
        # Dirichlet shares are gamma masses over their sum: one below each cutpoint, and one on top.
        lower, top = (pm.Gamma.dist(a, 1, size=size) for _ in range(2))
        masses = pt.concatenate([lower, top[..., :1]], axis=-1)
        below = pt.cumsum(masses, axis=-1)
        above = pt.cumsum(masses[..., ::-1], axis=-1)[..., ::-1]
        return shift + mu + sigma * (pt.log(below[..., :-1]) - pt.log(above[..., 1:]))

    @staticmethod
    def _terms(cuts: Any, widths: Any, arguments: dict[str, Any], xp: Any) -> tuple[Any, Any]:
        """The log prior's terms: one for each cutpoint's position, and one for each gap.

        The normalising constant is left out. ``xp`` is NumPy or PyTensor.
        """
        softplus = special.softplus if xp is np else xp.softplus
        a, mu, sigma = (arguments[name][0] for name in ("a", "mu", "sigma"))
        z = (cuts - mu) / sigma
        return a * (z - 2 * softplus(z)), (a - 1) * xp.log(-xp.expm1(-widths / sigma))

    def _logp(self, cuts: Any, shift: Any) -> Any:
        """Each cutpoint's term of the log density, in PyTensor, for a prior moved by ``shift``."""
        import pytensor.tensor as pt

        widths = cuts[1:] - cuts[:-1]
        places, spaces = self._terms(
            cuts - shift, pt.maximum(widths, _ROUNDING), self.arguments, pt
        )
        density = pt.inc_subtensor(places[1:], spaces) + self._constant / self.size
        return pt.switch(pt.all(widths >= 0), density, -np.inf)

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """Each cutpoint's term of the log prior; -inf in draws where they are out of order."""
        cuts = self._centred(theta)
        widths = np.diff(theta[:, self.indices])
        density, spaces = self._terms(cuts, np.maximum(widths, _ROUNDING), self.arguments, np)
        density[:, 1:] += spaces
        density += self._constant / self.size
        return np.where((widths >= 0).all(axis=1, keepdims=True), density, -np.inf)

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map unconstrained ``u`` to cutpoints, log prior and log Jacobian."""
        widths = np.exp(u[1:])
        centred = u[0] + data["passed"] @ widths
        places, spaces = self._terms(centred, widths, data, np)
        jacobian = u[1:].sum()
        moved = data["in_logs"][0] * u[1:].sum()
        log_prior = places.sum() + spaces.sum() + data["constants"][1] + moved
        return Tuned(centred + (data["means"] * needed).sum(), log_prior, jacobian - moved)


def add(resolver: Resolver, v: Variable, default: Value) -> None:
    """Add the cutpoints' prior to ``resolver``: the user's under the key "cut", or ``default``."""
    chosen = v.name in resolver.chosen
    prior = resolver.prior_of(v.name, default)
    shares = prior.name == "Dirichlet" and not chosen
    if not shares and not is_fixed_on_line(prior):
        raise BayesRegError(
            f"The prior of 'cut' must cover the whole line and have fixed arguments, as "
            f"Normal(mu=0, sigma=5) and Flat do; got {prior!r}."
        )
    resolver.misplaced |= {
        key: f"{key!r} has no prior of its own: an ordinal model has cutpoints for an "
        f"intercept. Use the key 'cut', whose arguments may have a value for each."
        for key in ("Intercept", *v.labels)
    }
    resolver.defaults.update(() if chosen else v.indices.tolist())
    means = np.array(resolver.scales.means)
    count = len(v.labels)
    fields: dict[str, Any]
    if shares:
        arguments = {name: np.full(count, value) for name, value in prior.arguments.items()}
        fields = {"dist": prior.name, "arguments": arguments}
    else:
        fields = resolver.fields(prior, v.name, count)
    fields |= {"needs": np.arange(len(means)), "means": means, "at_means": not chosen}
    kind = CutpointSharePrior if shares else CutpointPrior
    resolver.blocks.append(kind(**v.block_fields, dim=v.dim, **fields))
