"""Independent parameters that share one PyMC distribution, and the intercept."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesreg.model.priors import distributions
from bayesreg.model.priors.block import (
    Dim,
    ExponentialScale,
    FreeDraws,
    Kinks,
    PriorBlock,
    SqrtPrecision,
    Tuned,
    conditional,
    declare,
)
from bayesreg.model.priors.prior import show

_SCALES = ("sigma", "b", "beta", "s")
# Log-concave whatever their arguments.
_LOG_CONCAVE = frozenset(
    "AsymmetricLaplace ExGaussian Exponential Flat Gumbel HalfFlat HalfNormal Laplace Logistic "  # noqa: SIM905
    "Moyal Normal SkewNormal Triangular TruncatedNormal Uniform".split()
)
# The density is infinite at a bound if one of these arguments is below this limit.
_SHAPES = {
    "Gamma": (("alpha",), 1),
    "Weibull": (("alpha",), 1),
    "Beta": (("alpha", "nu", "beta"), 1),
    "Kumaraswamy": (("a", "b"), 1),
    "ChiSquared": (("nu",), 2),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class UnivariatePrior(PriorBlock):
    """Independent parameters that each follow the PyMC distribution ``dist``.

    ``arguments`` have a value for each parameter; those of a tabulated density are its ``curve``.
    ``learned`` names the arguments that ``needs`` supplies, and ``many`` marks a vector that is
    printed as one line. A learned argument is sampled ``within`` the range where the prior that
    uses it is valid. The density is zero elsewhere, and a sampler would diverge at that wall.
    """

    dist: str
    arguments: dict[str, np.ndarray]
    curve: dict[str, np.ndarray] = field(default_factory=dict)
    learned: dict[str, str] = field(default_factory=dict)
    dim: Dim | None = None
    many: bool = False
    within: tuple[Any, Any] | None = None

    @property
    def hierarchical(self) -> bool:  # type: ignore[override]
        """Whether any argument of the distribution is itself a learned parameter."""
        return bool(self.learned)

    @property
    def proper(self) -> bool:
        """Whether the prior integrates to 1, which Flat and HalfFlat do not."""
        return self.dist not in distributions.IMPROPER

    @property
    def log_concave(self) -> bool:
        """Whether the distribution is always log-concave, and its arguments are fixed."""
        return self.dist in _LOG_CONCAVE and not self.learned

    @property
    def vanishes_at_zero(self) -> bool:
        """Whether the density falls faster than any power near zero, or is bounded away."""
        low = None if self.learned else self.bounds(np.zeros(0))[0]
        return self.dist in ("InverseGamma", "LogNormal", "Wald") or bool(np.any(low))

    def infinite_at_bound(self) -> str | None:
        """The name of a parameter whose density is infinite at a bound, as Gamma(0.5) is."""
        names, limit = _SHAPES.get(self.dist, ((), 0))
        shapes = (self.arguments[name] for name in names if name in self.arguments)
        return next((self.labels[shape.argmin()] for shape in shapes if shape.min() < limit), None)

    @property
    def top_level(self) -> np.ndarray:
        """The indices of its parameters; none if the prior learns its location or scale."""
        # A prior that learns only the weight of its tails still has a fixed location and scale.
        return self.indices if set(self.learned) <= {"nu"} else self.indices[:0]

    def exponential_scales(
        self, theta: np.ndarray, defaults: Collection[int]
    ) -> list[ExponentialScale]:
        """Its parameter's name, prior rate and draws, if it has a default exponential prior."""
        if self.dist != "Exponential" or self.indices[0] not in defaults:
            return []
        draws = theta[:, self.indices[0]]
        return [ExponentialScale(self.labels[0], self.arguments["lam"][0], draws, draws.mean())]

    def centre(self, theta: np.ndarray) -> np.ndarray:
        """A central value of each prior, PyMC's support point; theta's own if there is none."""
        import pymc as pm
        from pymc.distributions.distribution import support_point

        if self.proper:
            variable = getattr(pm, self.dist).dist(**self._at(theta), shape=self.size)
            with suppress(NotImplementedError):
                return np.array(support_point(variable).eval(mode=distributions.interpreted()))
        return theta[self.indices]

    def plain_from_median(self, needed: Any) -> Any:
        """Add the prior to the PyMC model; a scalar LogNormal starts at its median."""
        import pymc as pm

        if self.dist != "LogNormal" or self.dim:
            return self.plain(needed)
        # PyMC starts a LogNormal at its mean. An initval would keep it from copying the model.
        return pm.CustomDist(
            self.name,
            *(self.arguments[name][0] for name in ("mu", "sigma")),
            dist=lambda mu, sigma, size: pm.LogNormal.dist(mu, sigma, size=size),
            support_point=lambda rv, size, mu, sigma: pm.math.exp(mu),
            default_transform=pm.distributions.transforms.log,
            class_name="LogNormal",
        )

    @property
    def key(self) -> Hashable:
        """The key of its trace: the distribution and its arguments' names."""
        names = (*sorted(self.arguments), "|", *self.learned)
        return type(self).__name__, self.dist, *names, self.within

    @property
    def unbounded(self) -> bool:
        """Whether the parameters range over the whole real line."""
        return distributions.SUPPORTS.get(self.dist) == (None, None) and not self.within

    @property
    def _scale(self) -> str | None:
        """The name of the scale argument, if that is learned and the support is the whole line."""
        return next((name for name in self.learned if self.unbounded and name in _SCALES), None)

    def bounds(self, theta: np.ndarray) -> tuple[Any, Any]:
        """The (lower, upper) ends of the support at ``theta``; None for an infinite end."""
        return self.within or distributions.bounds(self.dist, self._at(theta))

    def _at(self, theta: np.ndarray) -> dict[str, Any]:
        """The distribution's arguments, with the learned ones taken from ``theta``."""
        indices = zip(self.learned, self.needs, strict=False)
        return (
            self.arguments | self.curve | {name: theta[..., index, None] for name, index in indices}
        )

    def _conditional(self, arguments: dict[str, Any], guide: dict[str, Any]) -> tuple[Any, Any]:
        """Each parameter's posterior mean and sd, given its prior's learned scale.

        The prior is taken as normal, and ``guide`` is a Gaussian approximation to the likelihood.
        """
        mean = arguments.get("mu", arguments.get("alpha", 0.0))
        sd = arguments[str(self._scale)]
        centre, width = conditional(mean, sd, guide["precision"], guide["pull"])
        return mean + sd * centre, sd * width

    def local(self) -> np.ndarray:
        """A mask of its coordinates that are one of many, as per-slope scales are: all or none."""
        return np.full(self.size, self.many)

    def _text(self, k: int) -> str:
        """The prior of the k-th parameter as text, such as ``Normal(mu=0, sigma=1)``."""
        values = {n: v[k] for n, v in self.arguments.items()} | self.curve
        texts = {n: show(v) for n, v in values.items()} | self.learned
        return f"{self.dist}({', '.join(f'{n}={v}' for n, v in texts.items())})"

    def describe(self) -> list[tuple[str, str]]:
        """(label, prior as text) pairs for the model's printout; one in all for a long vector."""
        if self.many:
            return [(f"each {self.name}", self._text(0))]
        return [(label, self._text(k)) for k, label in enumerate(self.labels)]

    def _variable(self, arguments: dict[str, Any]) -> Any:
        """Add the variable to the current PyMC model, with these ``arguments`` over its own."""
        import pymc as pm

        if self.dist == "LogitNormal":
            # PyMC gives it no transform, so samplers would step outside (0, 1).
            arguments = arguments | {"default_transform": pm.distributions.transforms.logodds}
        if self.dim is None:
            own = {name: np.ravel(values)[0] for name, values in self.arguments.items()}
        else:
            own = self.arguments | {"dims": declare(self.dim)}
        return getattr(pm, self.dist)(self.name, **(own | self.curve | arguments))

    def plain(self, needed: Any) -> Any:
        """Add the variable to the PyMC model, with any learned arguments from ``needed``."""
        return self._variable({name: needed[k] for k, name in enumerate(self.learned)})

    def plain_draws(self, theta: np.ndarray) -> list[FreeDraws]:
        """Draws of its PyMC variable, which is the parameters themselves."""
        return [
            FreeDraws(self.name, theta[:, self.indices if self.dim else self.indices[0]], self.dim)
        ]

    def _subject(self, theta: np.ndarray) -> np.ndarray:
        """Draws of the quantities that have this prior: here, the parameters themselves."""
        return theta[:, self.indices]

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """Each parameter's log prior density, as (draws, parameters)."""
        return distributions.log_density(self.dist, self._at(theta), self._subject(theta))

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: the distribution's fixed arguments.

        If the scale is learned, they include a Gaussian approximation to the likelihood.
        """
        guide = self._guide("precision", "pull", size=self.size) if self._scale else {}
        return dict(sorted((self.arguments | self.curve).items())) | guide

    @property
    def tunable(self) -> bool:
        """Whether its density can be traced, as all but PolyaGamma's can."""
        return distributions.traceable(self.dist, {*self.arguments, *self.learned})

    def _traced_logp(self, value: Any, data: dict[str, Any], needed: Any) -> Any:
        """The log density of each entry of ``value``, in `tuned`."""
        return distributions.traced_logp(self.dist, self._given(data, needed), value)

    def _given(self, data: dict[str, Any], needed: Any) -> dict[str, Any]:
        """The arguments in `tuned`: fixed ones from ``data``, and learned ones from ``needed``."""
        fixed = {name: data[name] for name in self.arguments | self.curve}
        return fixed | {name: needed[k] for k, name in enumerate(self.learned)}

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map unconstrained ``u`` to parameters, log prior and log Jacobian.

        A bounded parameter is sampled as a log or a logit. One whose prior has a learned scale is
        standardised by its approximate conditional posterior.
        """
        arguments = self._given(data, needed)
        if self._scale:
            centre, width = self._conditional(arguments, data)
            theta = centre + width * u
            jacobian = np.log(width)
        else:
            ends = self.within or distributions.bounds(self.dist, arguments)
            theta, jacobian = distributions.constrain(u, *ends)
        return Tuned(theta, self._traced_logp(theta, data, needed).sum(), jacobian.sum())

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map draws to sampler coordinates: by a log or logit, or standardised given a scale."""
        if self._scale:
            centre, width = self._conditional(self._at(theta), self.data())
            return (theta[:, self.indices] - centre) / width
        return distributions.unconstrain(theta[:, self.indices], *self.bounds(theta))

    def start(self, theta: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Starting values: those of ``theta``, clipped to lie about ``step`` inside any bound."""
        (low, high) = self.bounds(theta)
        value = theta[self.indices]
        margin = step[self.indices]
        if low is not None and high is not None:
            margin = np.minimum(margin, (high - low) / 4)
        value = value if low is None else np.maximum(value, low + margin)
        return value if high is None else np.minimum(value, high - margin)

    def learned_sds(self, theta: np.ndarray) -> np.ndarray | None:
        """Each parameter's prior scale at ``theta``, if that is learned; otherwise None."""
        return np.broadcast_to(self._at(theta)[self._scale], self.size) if self._scale else None

    def root(self, width: int) -> SqrtPrecision | None:
        """A square root of the prior precision, for a fixed Normal or Flat prior; or None."""
        if self.dist == "Flat":
            return SqrtPrecision(np.zeros((0, width)), np.zeros(0), 0.0)
        if self.dist != "Normal" or self.learned:
            return None
        sd = self.arguments.get("sigma", self.arguments.get("tau", np.ones(self.size)) ** -0.5)
        matrix = np.zeros((self.size, width))
        matrix[np.arange(self.size), self.indices] = 1 / sd
        return SqrtPrecision(matrix, self.arguments.get("mu", 0) / sd, -np.log(sd).sum())

    def standardised(self, theta: np.ndarray) -> np.ndarray | None:
        """Draws in units of the prior's sd, in logs for a LogNormal; None for a non-normal."""
        if self.dist != "LogNormal":
            return super().standardised(theta)
        return np.log(theta[:, self.indices]) / self.arguments["sigma"]

    def kinks(self) -> Kinks | None:
        """Where a Laplace prior's log density has its corner, and its slopes; None for others."""
        if self.learned or self.dist not in ("Laplace", "AsymmetricLaplace"):
            return None
        at = self.arguments["mu"]
        b = self.arguments["b"]
        if self.dist == "Laplace":
            return Kinks(self.indices, at, 1 / b, 1 / b)
        q = self.arguments.get("q")
        kappa = self.arguments["kappa"] if q is None else np.sqrt(q / (1 - q))
        return Kinks(self.indices, at, b / kappa, b * kappa)


@dataclass(frozen=True, eq=False, kw_only=True)
class ConstantPrior(UnivariatePrior):
    """The prior of a formula's constants: its intercept, or its cutpoints.

    ``needs`` are the slopes, whose columns have the ``means``. With ``at_means``, which is the
    default, the prior is of the constants' values at those means, and not at zero.
    """

    means: np.ndarray
    at_means: bool

    # The slopes' term is added to an intercept, and subtracted from a cutpoint.
    _sign = 1

    @property
    def coupled(self) -> np.ndarray:
        """Its own indices: an intercept or cutpoint also depends on the slopes' coordinates."""
        return self.indices

    @property
    def _where(self) -> str:
        """The words that say where the prior applies; empty if that is at zero."""
        return " at the predictors' means" if self.at_means and len(self.means) else ""

    def _centred(self, theta: np.ndarray) -> np.ndarray:
        """Draws of the intercept or cutpoints as they would be with the predictors centred."""
        return theta[:, self.indices] + self._sign * (theta[:, self.needs] @ self.means)[:, None]

    def _subject(self, theta: np.ndarray) -> np.ndarray:
        """Draws of the intercept or cutpoints where the prior applies: at the means, or at 0."""
        return self._centred(theta) if self.at_means else theta[:, self.indices]

    def root(self, width: int) -> SqrtPrecision | None:
        """A square root of the prior precision; None unless the prior is Normal or Flat.

        A prior at the predictors' means involves the slopes too, so their columns are filled in.
        """
        root = super().root(width)
        if root is not None and self.at_means:
            own = root.matrix[:, self.indices].sum(axis=1)
            root.matrix[:, self.needs] = self._sign * np.outer(own, self.means)
        return root


@dataclass(frozen=True, eq=False, kw_only=True)
class Intercept(ConstantPrior):
    """The prior of an unbounded intercept, whose ``u`` is its value at the columns' means."""

    def describe(self) -> list[tuple[str, str]]:
        """The intercept's (label, prior as text) pair, for the model's printout."""
        return [(self.labels[0], self._text(0) + self._where)]

    def plain(self, needed: Any) -> Any:
        """Add the intercept to the PyMC model, shifted by the slopes if its prior is centred."""
        if not (self.at_means and len(self.means)):
            return self._variable({})
        return self._variable({"mu": self.arguments["mu"][0] - (self.means * needed).sum()})

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: the prior's arguments, and the predictors' means."""
        return super().data() | {"means": self.means, "at_zero": np.array([1.0 - self.at_means])}

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map the centred intercept ``u`` to that at zero, and its log prior."""
        shift = (data["means"] * needed).sum()
        value = u - data["at_zero"] * shift
        return Tuned(u - shift, self._traced_logp(value, data, needed).sum(), 0.0)

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Draws of the intercept at the predictors' means, which is what the sampler moves."""
        return self._centred(theta)

    def follow(self, directions: np.ndarray, head: int) -> np.ndarray:
        """Adjust directions of change in the coefficients to fix the intercept at the means."""
        if not self.at_means or self.indices[0]:
            return directions
        return np.vstack([-np.append(1, self.means) @ directions, directions[1:]])
