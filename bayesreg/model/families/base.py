"""What every family provides.

A family receives ``values``: the first formula's linear predictor under ``ETA``, and each further
parameter or known quantity under its name, on its own scale. Arrays broadcast as rows by draws:
``y`` and what is known are (rows, 1), a predictor is (rows, draws), and a scalar is (draws,).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.base.errors import BayesRegError
from bayesreg.data.moments import Moments
from bayesreg.data.rows import Rows
from bayesreg.data.table import require
from bayesreg.model.families import autodiff, inversion, links, tails
from bayesreg.model.families.autodiff import Paths as Paths
from bayesreg.model.families.variation import Table as Table
from bayesreg.model.families.variation import Variation as Variation

# No parameter of a user's family can have this name.
ETA = "link(mu)"

type Values = Mapping[str, Any]
# First derivatives in (eta, *parameters), and the second ones as a lower triangle.
type Derivatives = tuple[list[Any], list[list[Any]]]
# A family whose density can be traced, and which rows it serves.
type Case = tuple[BaseFamily, Any]
# Further parameters, each with the link on whose scale it is given.
type Links = tuple[tuple[str, str], ...]

# Whether a range is closed below, and above.
SIDES = ((False, False), (True, False), (False, True), (True, True))


class Parameter(NamedTuple):
    """A parameter of a family, besides the first.

    As a scalar it has the default ``prior``, a function of the response's spread. With a formula
    it has a ``link``, on whose scale the intercept's prior has this ``centre`` and ``width``, and a
    large effect is about ``spread``; without a link, all four follow from the scalar's prior. One
    that is ``in_units`` of the response, such as a noise sd, has its ``start`` and its centre
    relative to those. The likelihood ``levels_off`` if it tends to a limit at one end of the range.
    """

    name: str
    prior: Callable[[float], Any]
    start: float = 1.0
    link: str | None = "log"
    centre: float = 0.0
    width: float = 2.5
    spread: float = 1.0
    in_units: bool = False
    levels_off: bool = False

    @property
    def scale(self) -> str:
        """The link on whose scale a scalar is searched for."""
        return self.link or "log"


SIGMA = Parameter("sigma", lambda spread: {"dist": "Exponential", "lam": 1 / spread}, in_units=True)
SHAPE = Parameter("alpha", lambda _: {"dist": "LogNormal", "mu": 2, "sigma": 4}, centre=2, width=4)


class _Linked(NamedTuple):
    """A family's log density, as a function of some parameters on the ``scales`` of their links."""

    family: BaseFamily
    scales: Links

    def __call__(self, y: Any, values: Values) -> Any:
        return self.family.logpdf(y, unlinked(values, self.scales))


@dataclass(frozen=True)
class BaseFamily:
    """A distribution of y. The user supplies the quantity named ``known`` for each row."""

    link: str
    known: str | None = None
    # Unannotated on purpose: these describe a family, and are not dataclass fields.
    name = ""
    equation = ""
    links = ("identity",)  # type: tuple[str, ...]
    auxiliary = ()  # type: tuple[Parameter, ...]
    requires = None  # type: str | None  # a known quantity that it cannot do without
    statistics = ("mean", "sd", "min", "max", "skewness")  # type: tuple[str, ...]
    # Its support.
    discrete = False
    labelled = False  # y is one of two labels
    events = False  # y counts events among trials, and the mean is their probability
    categorical = False  # y is a position among ``levels``
    levels = ()  # type: tuple[str, ...]
    ordered = False  # they have an order, and the parameters ``cuts`` between them
    cuts = ()  # type: tuple[str, ...]
    boundable = False  # `log_tail` can be traced, so y can be censored or truncated
    censored = truncated = False
    accelerated = False  # exp(eta) multiplies every quantile of y
    hazard_power = ""  # the parameter a, if the hazard is proportional to exp(-a eta)
    sharpening = 0  # the power of a `dispersion`, not a `noise`, that the information grows as
    most_events = float("inf")  # the largest total of y that float64 can fit
    # What fast paths may rely on.
    normal = False  # Gaussian with an identity link, so sufficient statistics exist
    concave = False  # the log density is concave in eta
    smooth = True  # the density and the mean have no kink or jump in any parameter
    quick_tails = True  # the cost of a tail does not grow with y
    separates = False  # predictors can separate its outcomes, though it has no `separable`
    mu_is_mean = True  # the inverse link is the mean of y, for each trial
    free_parameters = False  # the parameters' priors set their range; otherwise it is positive
    # The families that the checks advise: one that varies more, one with heavier tails, one with
    # extra zeros, and one of another shape.
    wider = robust = inflated = rival = ""

    @property
    def regression(self) -> str:
        """What this kind of regression is called."""
        return self.name

    @property
    def free(self) -> dict[str, Parameter]:
        """The further parameters that are estimated."""
        return {each.name: each for each in self.auxiliary if each.name != self.known}

    @property
    def parameters(self) -> tuple[str, ...]:
        """Their names."""
        return tuple(self.free)

    @property
    def modelled(self) -> tuple[str, ...]:
        """Those that a user can give a formula."""
        return self.parameters

    @property
    def by_level(self) -> dict[str, str]:
        """The level of each parameter that has a copy of the first formula."""
        return {}

    @property
    def qualitative(self) -> bool:
        """Whether y is a label, which has no spread or shape of its own."""
        return self.labelled or self.categorical

    @property
    def uncensored(self) -> BaseFamily:
        """The family of the response, had it been seen in every row."""
        return self

    @property
    def untruncated(self) -> BaseFamily:
        """The family of the response, had no row been censored or left out."""
        return self

    @property
    def positive(self) -> BaseFamily | None:
        """The family of the positive values, if the zeros say nothing about them."""
        return None

    @property
    def noise(self) -> str | None:
        """The estimated parameter that is a noise scale, in the units of y."""
        return "sigma" if "sigma" in self.free else None

    @property
    def dispersion(self) -> str | None:
        """The estimated parameter that sets how widely y varies."""
        return next(iter(self.free), None)

    @property
    def additive(self) -> bool:
        """Whether eta is in the units of y."""
        return self.link == "identity"

    @property
    def multiplicative(self) -> bool:
        """Whether the exponential of a change in eta is a ratio of mu."""
        return self.link == "log"

    @property
    def odds(self) -> bool:
        """Whether it is a ratio of odds."""
        return self.link == "logit"

    @property
    def known_noise(self) -> bool:
        """Whether the user gave the noise scale of each row."""
        return self.known != self.requires

    @property
    def log_concave(self) -> bool:
        """Whether the likelihood is log-concave in all that is estimated."""
        return self.concave and not self.free

    def with_other_links(self) -> list[BaseFamily]:
        """The same family under each of its other links."""
        return [replace(self, link=link) for link in self.links if link != self.link]

    def with_known(self, name: str) -> BaseFamily:
        """The same family, with a value of the noise scale ``name`` for each row."""
        if not (self.additive and any(p.name == name and p.in_units for p in self.auxiliary)):
            raise BayesRegError(
                f"{name}= is for the gaussian or studentt family, not for {self.name}; remove it."
            )
        return replace(self, known=name)

    def with_levels(self, levels: tuple[str, ...]) -> BaseFamily:
        """The same `categorical` family, for a response with these levels."""
        raise NotImplementedError

    # Priors and starting values.

    def default_priors(self, spread: float, centre: float) -> dict[str, Any]:
        """Priors of the scalar ``parameters``, for an eta with this spread and centre."""
        return {name: each.prior(spread) for name, each in self.free.items()}

    def prior_scale(self, response: Variation) -> tuple[float, float, float]:
        """The centre and spread of eta, and the size of the noise on that scale."""
        moments, sd, net = response.summary(), response.sd, response.net
        if self.multiplicative:
            return self.level(moments), 1.0, 1.0
        if not self.additive:
            return net[0] - moments.mean[-1], 1.0, 2.0
        known = np.exp(moments.log_sigma / moments.n) if self.known else 0.0
        # A constant response has no sd, so the next best measure of its size is used.
        spread = sd or max(moments.rms[-1], known) or 1.0
        return net[0], max(spread, net[1]), known or spread

    @property
    def noise_parameter(self) -> tuple[str, float] | None:
        """The parameter, and the power of it, that the noise on the scale of eta grows with."""
        if self.discrete:
            return None
        each = (("sigma", 1.0), ("alpha", -1.0))
        return next((pair for pair in each if pair[0] in self.parameters), None)

    def level(self, moments: Moments) -> float:
        """A constant eta to start from, where least squares on y gives none."""
        if not self.multiplicative:
            return 0.0
        total = moments.mean[-1] * moments.n
        # With no event at all, half of one keeps the log finite.
        return float(np.log(total if total > 0 else 0.5) - moments.exposure)

    def start(self, residual_sd: float) -> list[float]:
        """Starting values of ``parameters``."""
        return [each.start * (residual_sd if each.in_units else 1) for each in self.free.values()]

    @property
    def shifts(self) -> int:
        """The number of ways in which `moved` can move the further parameters."""
        return len(self.free)

    def moved(self, auxiliary: Values, shift: np.ndarray) -> dict[str, Any]:
        """The ``auxiliary`` parameters, each moved by its ``shift`` on the scale of its link."""
        return {
            name: links.inverse("logit", special.logit(auxiliary[name]) + step)
            if each.scale == "logit"
            else auxiliary[name] + step
            if each.scale == "identity"
            else auxiliary[name] * np.exp(step)
            for (name, each), step in zip(self.free.items(), shift, strict=True)
        }

    def linked(self, y: np.ndarray) -> np.ndarray:
        """The response roughly on the scale of eta, and finite."""
        if self.multiplicative:
            return np.log(np.maximum(y, y[y > 0].min(initial=1.0) / 2))
        return y if self.additive else special.logit(np.clip(y / max(y.max(), 1), 0.001, 0.999))

    # The support.

    def check(self, y: np.ndarray, known: Values, index: pd.Index, name: str) -> None:
        """Refuse a response outside the support."""

    def check_known(self, known: Values, index: pd.Index) -> None:
        """Refuse known quantities that leave y no support."""

    def check_table(self, table: Table, name: str) -> None:
        """Refuse, or warn of, training rows that as a whole leave a parameter to its prior."""

    def support(self, values: Values) -> tuple[Any, Any]:
        """The least and the greatest y."""
        return -np.inf, np.inf

    def ends(self, least: Any, most: Any) -> tuple[Any, Any]:
        """The (first, last) for which first < y <= last just if ``least`` <= y <= ``most``."""
        return (np.ceil(least) - 1, np.floor(most)) if self.discrete else (least, most)

    def atoms(self, y: np.ndarray) -> np.ndarray:
        """Which values of y are scored by a probability, and not by a density."""
        return np.full(len(y), self.discrete)

    def ceiling(self, known: Values) -> Any:
        """The largest count that can occur."""
        return np.inf

    def separable(self) -> BaseFamily | None:
        """If the outcomes can be separated, a log-concave family that is separated just then."""
        return self if self.discrete and self.log_concave else None

    # The distribution.

    def distribution(self, values: Values) -> tuple[Any, dict[str, Any]]:
        """The PyMC class and its arguments, from PyTensor ``values``."""
        raise NotImplementedError

    def observation(self, values: Values, rows: Rows) -> tuple[Any, dict[str, Any]]:
        """The `distribution` as it scores what was recorded of these rows."""
        return self.distribution(values)

    def symbolic_tail(self, kind: Any, arguments: Values, y: np.ndarray, upper: bool) -> Any:
        """`log_tail` of the PyMC class and arguments that `distribution` gave."""
        import pymc as pm

        return (pm.logccdf if upper else pm.logcdf)(kind.dist(**arguments), y)

    def cases(self, y: Any, values: Values) -> list[Case]:
        """The rows, split so that each part's density can be traced."""
        return [(self, np.True_)]

    def logpdf(self, y: Any, values: Values) -> np.ndarray:
        """Log density with every constant.

        Derivatives and the sampler's loop come from tracing it. So a parameter may meet only
        arithmetic, ``np.where`` and the functions in `calculus.RULES`; data may meet anything.
        """
        raise NotImplementedError

    def traced(self, y: Any, values: Values, wanted: Paths, scales: Links = ()) -> list[Any]:
        """`partials` in any shape that broadcasts, with some parameters on other ``scales``."""
        inputs = [np.asarray(value, dtype=float) for value in (y, *values.values())]
        return autodiff.partials(_Linked(self, scales), tuple(values), wanted, inputs)

    def partials(self, y: Any, values: Values, wanted: Sequence[Sequence[str]]) -> list[Any]:
        """Derivatives of `logpdf` of any order: ``(ETA, ETA, ETA)`` asks for the third in eta."""
        results = self.traced(y, values, tuple(map(tuple, wanted)))
        shape = np.broadcast(y, values[ETA], *(values[name] for name in self.parameters)).shape
        return [r if np.shape(r) == shape else r + np.zeros(shape) for r in results]

    def derivatives(self, y: Any, values: Values) -> Derivatives:
        """The first and second derivatives of `logpdf`."""
        names = (ETA, *self.parameters)
        pairs = [(name, other) for k, name in enumerate(names) for other in names[: k + 1]]
        results = iter(self.partials(y, values, [*zip(names), *pairs]))
        first = [next(results) for _ in names]
        return first, [[next(results) for _ in range(k + 1)] for k in range(len(names))]

    def score(self, y: Any, values: Values) -> np.ndarray:
        """The slope of `logpdf` in eta."""
        return self.partials(y, values, [(ETA,)])[0]

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, or else log P(Y <= y), for y inside the `support`.

        A `boundable` family's keeps its digits however small it is. None if there is no formula.
        """
        tail = (self.sf if upper else self.cdf)(y, values)
        return None if tail is None else np.log(tail)

    def log_beyond(self, y: Any, values: Values, upper: bool) -> Any:
        """`log_tail` at any y, for arrays."""
        low, high = self.support(values)
        y = np.floor(y) if self.discrete else y
        under, over = np.isneginf(y) | (y < low), y >= high
        outside, known = under | over, np.where(under == upper, 0.0, -np.inf)
        if np.all(outside):
            return known + np.zeros(np.shape(values[ETA]))
        with np.errstate(all="ignore"):
            if np.any(outside):
                y = np.where(outside, np.clip(0.0, low, high), y)
            tail = self.log_tail(y, values, upper)
        return None if tail is None else np.where(outside, known, np.minimum(tail, 0.0))

    def log_mass(self, first: Any, last: Any, values: Values, sides: Any = None) -> Any:
        """Log P(``first`` < Y <= ``last``).

        It can be traced if ``sides`` says which ends lie inside the support; the rest are open.
        """
        tail = self.log_beyond if sides is None else self.log_tail
        if sides is None:
            sides = np.isfinite(first).any(), np.isfinite(last).any()
        if not any(sides):
            return 0.0
        if not all(sides):
            return tail(first, values, True) if sides[0] else tail(last, values, False)
        below, above = ((tail(first, values, s), tail(last, values, s)) for s in (False, True))
        with np.errstate(invalid="ignore"):
            mass = tails.between(below, above)
        return mass if tail == self.log_tail else np.where(np.isnan(mass), -np.inf, mass)

    def cdf(self, y: Any, values: Values) -> np.ndarray | None:
        """P(Y <= y), where it has a formula."""
        return np.exp(self.log_beyond(y, values, False)) if self.boundable else None

    def sf(self, y: Any, values: Values) -> np.ndarray | None:
        """P(Y > y), which keeps its digits in the upper tail."""
        if self.boundable:
            return np.exp(self.log_beyond(y, values, True))
        below = self.cdf(y, values)
        return None if below is None else 1 - below

    def invert(self, lower: Any, upper: Any, values: Values) -> np.ndarray:
        """The quantile that has these logs of the mass at or below it, and above it."""
        start = np.clip(self.mu(values) * values.get("trials", 1), *self.support(values))
        return inversion.search(self, lower, upper, values, start)

    def stein_kernel(self, y: Any, values: Values) -> Any:
        """The `excess` at y, over the density there."""
        raise NotImplementedError

    def excess(self, y: Any, values: Values, log_unit: Any) -> np.ndarray:
        """E[Y - E[Y]; Y > y] in units of exp(``log_unit``), which gives a truncated mean."""
        excess = self.stein_kernel(y, values) * np.exp(self.logpdf(y, values) - log_unit)
        return excess if self.discrete else np.where(y > self.support(values)[0], excess, 0.0)

    def probabilities(self, values: Values) -> np.ndarray:
        """Of each of the ``levels``, along a new first axis."""
        raise NotImplementedError

    def probability_slopes(self, values: Values) -> list[np.ndarray]:
        """Their derivatives in each predictor."""
        raise NotImplementedError

    def events_of(self, values: Values) -> dict[str, tuple[float, Any]]:
        """For each parameter that sets the chance of one value of y: that value, and its logit."""
        return {}

    def simulate(self, rng: np.random.Generator, values: Values) -> np.ndarray:
        """Draw y, in the shape of eta."""
        raise NotImplementedError

    def simulate_positive(self, rng: np.random.Generator, values: Values) -> np.ndarray | None:
        """Draw a count given that it is not zero, if there is a direct way."""
        return None

    def mu(self, values: Values) -> np.ndarray:
        """The inverse link of eta. For the mean of y in any family, use `expectation`."""
        return links.inverse(self.link, values[ETA])

    def expectation(self, values: Values) -> np.ndarray:
        """E[y], for each trial if there are trials. NaN, with a warning, where there is none."""
        return self.mu(values)

    def has_mean(self, values: Values) -> np.ndarray:
        """Where `expectation` exists, with its warning."""
        return np.ones(np.shape(values[ETA]), dtype=bool)

    def moments(self, values: Values) -> tuple[Any, Any] | None:
        """Mean and variance of y, where they have a closed form."""
        return None

    def information(self, values: Values) -> np.ndarray | None:
        """The variance of `score`, where it has a closed form."""
        if (moments := self.moments(values)) is None:
            return None
        # If the score is linear in y, the curvature at the mean is the mean curvature.
        bend = np.nan_to_num(-self.partials(moments[0], values, [(ETA, ETA)])[0])
        slope = self.score(moments[0] + np.sqrt(moments[1]), values)
        return bend if np.median(np.abs(slope**2 - bend) - 1e-3 * bend) <= 1e-12 else None

    def quantile(self, u: np.ndarray, values: Values) -> np.ndarray | None:
        """Quantiles of y at one probability per draw, where they are cheap."""
        return None


def take(values: Values, rows: Any) -> dict[str, Any]:
    """Some rows of ``values`` that are rows by draws; scalars serve every row."""
    return {name: v[rows] if np.ndim(v) == 2 else v for name, v in values.items()}


def unlinked(values: Values, scales: Links) -> dict[str, Any]:
    """``values``, of which some were given on the ``scales`` of their links."""
    parts = (links.parameter(name, link, values[name]) for name, link in scales)
    return {**values, **{name: value for part in parts for name, value in part.items()}}


def typical(values: Values) -> dict[str, Any]:
    """The median of each of ``values`` over the draws."""
    return {
        name: np.median(v, axis=1, keepdims=True) if np.ndim(v) == 2 else np.median(v)
        for name, v in values.items()
    }


def shifted(values: Values, change: Any) -> dict[str, Any]:
    """``values`` with ``change`` added to eta."""
    return {**values, ETA: values[ETA] + change}


def require_counts(y: np.ndarray, index: pd.Index, name: str, family: str) -> None:
    """Refuse anything but whole numbers from zero up."""
    require(
        (y >= 0) & (y == np.floor(y)),
        y,
        index,
        f"The {family} response {name!r} must be a count (0, 1, 2, ...)",
        "For a rate, give the count with offset(log(exposure)); otherwise choose another family.",
    )
