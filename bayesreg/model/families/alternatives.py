"""Which other family, link or scale to try when a check of a model fails.

`NoiseAdviser` decides, once for each kind of misfit of the noise, both what `Fit.checks` advises
and what `Fit.suggest` fits. It names edits of the model, which ``diagnostics/misfit`` carries out.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from bayesreg.base.errors import BayesRegError
from bayesreg.model import families
from bayesreg.model.families.base import ETA, BaseFamily, Values, shifted
from bayesreg.model.families.boundable import is_boundable
from bayesreg.model.families.wrapper import Wrapper

# Each has one auxiliary parameter, and this power of it is the information in a row.
_POWERS = {"lognormal": -2, "gamma": 1, "weibull": 2}
_ON_LOG_SCALE = ("lognormal", "gamma")
_SAME_POPULATION = "Check that these rows come from the same population as the training rows."
_LARGEST = "Check the rows with the largest fit.residuals()"

# One value of each auxiliary parameter, by name.
type Estimates = dict[str, Any]
# The log density of y after a vector of shifts of the parameters, and the length of that vector.
type ShiftedDensity = tuple[Callable[[np.ndarray, np.ndarray], np.ndarray], int]


class Relatives(NamedTuple):
    """The names of the families to advise in place of one; each is empty if there is none.

    The ``wider`` one varies more, the ``robust`` one has heavier tails, the ``inflated`` one has
    extra zeros, and the ``rival`` has another shape.
    """

    wider: str = ""
    robust: str = ""
    inflated: str = ""
    rival: str = ""


_RELATIVES = {
    "gaussian": Relatives(robust="studentt"),
    "binomial": Relatives(wider="betabinomial"),
    "poisson": Relatives(wider="negativebinomial", inflated="zeroinflated_poisson"),
    "negativebinomial": Relatives(inflated="zeroinflated_negativebinomial"),
    "zeroinflated_poisson": Relatives(wider="zeroinflated_negativebinomial"),
    "hurdle_poisson": Relatives(wider="hurdle_negativebinomial"),
    "gamma": Relatives(rival="lognormal"),
    "lognormal": Relatives(rival="gamma"),
    "weibull": Relatives(rival="lognormal"),
    "hurdle_gamma": Relatives(rival="hurdle_lognormal"),
    "hurdle_lognormal": Relatives(rival="hurdle_gamma"),
}


def relatives(family: BaseFamily) -> Relatives:
    """The families to advise in place of this one. A user's own has none, whatever its name."""
    if family.free_parameters or family.name not in _RELATIVES:
        return Relatives()
    found = _RELATIVES[family.name]
    return found._replace(inflated="") if family.truncated else found


def like(family: BaseFamily, name: str, link: str | None = None) -> BaseFamily:
    """The family called ``name``, keeping the link (if it can) and known sds of ``family``."""
    link = link or (family.link if family.link in families.get(name).links else None)
    return families.get(name, link, family.known if family.known_noise else None)


def glm_arguments(family: BaseFamily) -> dict[str, Any]:
    """The ``family=`` and ``link=`` of `glm` that give a family; None for the default link."""
    from bayesreg.model.families.custom import Family

    own = isinstance(family, Family) or family.name not in families.REGISTRY
    link = family.link if family.link != family.links[0] else None
    return {"family": family if own else family.name, "link": link}


def dispersion_of(family: BaseFamily) -> str:
    """The name of the parameter that sets how widely y varies, or an error if there is none."""
    if family.dispersion is None:
        raise BayesRegError(f"The {family.name} family has no spread to vary.")
    return family.dispersion


def spread_about_curve(family: BaseFamily) -> str:
    """Advice for noise whose size varies about a nonlinear curve; empty if it has no parameter."""
    if family.dispersion is None:
        return ""
    return (
        f"Give the noise a formula, as in '; {family.dispersion} ~ x'. Where it grows with a "
        f'positive mean, try family="gamma" or family="lognormal".'
    )


def same_scale(first: BaseFamily, second: BaseFamily) -> bool:
    """Whether the coefficients of two families are on one scale, and so can be compared."""
    return (first.link, first.ordered) == (second.link, second.ordered)


def same_meaning(old: BaseFamily, new: BaseFamily, parameter: str) -> bool:
    """Whether the name of a parameter stands for the same quantity in two families."""
    # The shapes of two families for positive numbers have only their name in common.
    unrelated = old.name != new.name and not (old.discrete or old.additive)
    of_shape = re.match(rf"(\w+\()?{old.dispersion}($|~)", parameter)
    return same_scale(old, new) and not (unrelated and of_shape)


def other_links(
    family: BaseFamily, auxiliary: Estimates
) -> Iterator[tuple[BaseFamily, float, Estimates]]:
    """Yield (family, factor, auxiliary values) for each other link that the family allows.

    The factor rescales the fitted linear predictor to the new link. With the auxiliary values, it
    gives a starting point for a refit.
    """
    grid = {ETA: np.linspace(-8, 8, 321)}
    for link in (link for link in family.links if link != family.link):
        other = _with_core(family, replace(family.untruncated, link=link))
        stretch = np.divide(*(np.gradient(each.mu(grid))[160] for each in (family, other)))
        yield other, stretch, {k: v * stretch if family.cuts else v for k, v in auxiliary.items()}


def _with_core(family: BaseFamily, core: BaseFamily) -> BaseFamily:
    """The family ``core``, censored and truncated as ``family`` is."""
    if isinstance(family, Wrapper):
        return replace(family, link=core.link, base=_with_core(family.base, core))
    return core


def shifted_density(family: BaseFamily, values: Values) -> ShiftedDensity:
    """A function ``logpdf(y, shift)`` for optimising a few parameters, and the length of shift.

    The first entry of ``shift`` is added to eta, and the others move the logs of the auxiliary
    parameters, all starting from ``values``.
    """
    names = family.parameters

    def logpdf(y: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """The log density of ``y`` after these shifts."""
        moved = {k: values[k] * np.exp(3 * s) for k, s in zip(names, shift[1:], strict=False)}
        return family.logpdf(y, shifted(values, shift[0]) | moved)

    return logpdf, 1 + len(names)


def overdispersed_density(family: BaseFamily, values: Values) -> ShiftedDensity | None:
    """A negative binomial or beta-binomial log density with the model's mean, to optimise.

    As from `shifted_density`, it is a function ``logpdf(y, shift)`` with the length of ``shift``.
    None unless the family is untruncated, and has a log link or counts events among trials.
    """

    def betabinomial(y: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """The log density of ``y`` after shifts of eta and of the log precision."""
        from scipy import stats

        p = families.get("binomial", family.link).mu(shifted(values, shift[0])).clip(1e-9, 1 - 1e-9)
        precision = 10 * np.exp(3 * shift[1].clip(-3, 4))
        return stats.betabinom.logpmf(y, values["trials"], p * precision, (1 - p) * precision)

    events = family.domain.kind in ("proportion", "binary")
    if family.truncated or not (family.multiplicative or events):
        return None
    if events:
        return betabinomial, 2
    return shifted_density(families.get("negativebinomial"), {ETA: values[ETA], "alpha": 3.0})


class Advice(NamedTuple):
    """What to do about one misfit of the noise.

    Attributes
    ----------
    words : str
        The advice, which is followed by the formula that is ``shown``, if any.
    tried : sequence of str
        The edits to fit and score, in order. Each is the name of a family, or one of "varying",
        "hinted spread", "wider", "inflated", "hurdle", "hurdle instead", "truncated" and
        "skew-normal".
    shown : str, optional
        The edit of the formula that the words lead up to.
    blames_rows : bool
        Whether the advice is to doubt the held-out rows, and not the model.
    """

    words: str
    tried: Sequence[str] = ()
    shown: Literal["varying", "row effects", "log response", "mean only"] | None = None
    blames_rows: bool = False


OTHER_POPULATION = Advice(_SAME_POPULATION, blames_rows=True)


@dataclass(frozen=True, eq=False)
class NoiseAdviser:
    """Chooses the remedies for misfits of the noise.

    Attributes
    ----------
    family, checked : BaseFamily
        The model's family, and that of the rows checked: for a hurdle, the positive ones.
    y : ndarray
        The response in the rows checked.
    smallest : float
        The smallest response in the training rows.
    ties : bool
        Whether many of the rows checked share one value.
    held_out, offset, bounded, plain_response : bool
        Whether those rows are new to the fit; whether the model has an offset; whether it is
        censored or truncated; and whether the formula's left side is a column as it stands.
    row_column : str
        A name that is free for a column of row numbers.
    log_scale_fits : callable
        Says whether another scale fits better than a correction of this model.
    heavy_in_logs : callable
        Says whether the residuals of log(y) have heavy tails.
    gain : callable
        Given a family and starting values of its auxiliary parameters, gives by how much its
        log-likelihood is beyond a clear win over the model's.
    auxiliary : dict
        The model's auxiliary parameters at its mode.
    """

    family: BaseFamily
    checked: BaseFamily
    y: np.ndarray
    smallest: float
    ties: bool
    held_out: bool
    offset: bool
    bounded: bool
    plain_response: bool
    row_column: str
    log_scale_fits: Callable[[], bool]
    heavy_in_logs: Callable[[], bool]
    gain: Callable[[BaseFamily, Estimates], float]
    auxiliary: Estimates

    @property
    def spiked(self) -> bool:
        """Whether y is modelled as continuous but has many ties, so a density could spike there."""
        return self.ties and not self.family.discrete

    @property
    def rescalable(self) -> bool:
        """Whether a family on another scale may be advised, as a lognormal for a Gaussian.

        It may not for a custom family, known noise sds or an offset, whose meaning would change.
        """
        return not (self.family.free_parameters or self.family.known_noise or self.offset)

    @property
    def _relatives(self) -> Relatives:
        """The families to advise in place of the model's."""
        return relatives(self.family)

    @property
    def _plain_additive(self) -> bool:
        """Whether the model is y = eta + noise, with no offset and no known sds."""
        return self.checked.additive and not (self.checked.known or self.offset)

    @property
    def takes_logs(self) -> bool:
        """Whether the same model could be fitted to log(y)."""
        plain = self._plain_additive and self.checked.mu_is_mean and self.plain_response
        return plain and self.y.min() > 0

    def multiplicative(self, names: Sequence[str] = _ON_LOG_SCALE) -> Sequence[str]:
        """``names``, families for positive y, if they could replace additive noise; else ()."""
        plain = self.rescalable and self.family.additive and self.plain_response
        return names if plain and not self.spiked and self.smallest > 0 else ()

    def _if_logs_fit(self) -> Sequence[str]:
        """The families ("lognormal", "gamma") if they apply and log(y) fits better; else ()."""
        names = self.multiplicative()
        return names if names and self.log_scale_fits() else ()

    @property
    def _wider(self) -> list[str]:
        """The names of the model changes to try for heavier tails or more variance."""
        return [*filter(None, [self._relatives.robust, self._relatives.wider and "wider"])]

    @property
    def _can_vary(self) -> bool:
        """Whether the noise's size is a parameter, which can have a formula."""
        return bool(self.family.dispersion) and not self.family.known_noise

    def _more_variance(self, start: str, tried: Sequence[str]) -> Advice:
        """Advise a family that varies more, or else an effect for each row."""
        if wider := self._relatives.wider:
            return Advice(f'{start}Try family="{wider}".', tried)
        words = (
            f"{start}Look for a missing predictor, or number the rows in a column "
            f"{self.row_column!r} and give each its own effect:"
        )
        return Advice(words, tried, "row effects")

    def discrete_family(self) -> str:
        """Advice for a response that was taken for continuous, and is not; otherwise nothing."""
        y = self.y
        if not self._plain_additive or y.min() != 0 or (y != np.floor(y)).any():
            return ""
        if y.max() == 1:
            return 'The response is 0 or 1. Try family="bernoulli".'
        # A rating from 0 to 10 is whole numbers too, but has no long right tail.
        if ((y - y.mean()) ** 3).mean() > 0.5 * y.std() ** 3:
            return 'The response looks like a count. Try family="negativebinomial".'
        return ""

    def spread(self) -> Advice:
        """The advice for heteroscedastic noise, whose size changes along a predictor."""
        family = self.family
        tried = [*self._if_logs_fit(), *self._wider]
        if self._can_vary:
            return Advice(f"Let {family.dispersion} vary too. Try", ["varying", *tried], "varying")
        if family.known_noise:
            words = "Check the sds given as sigma=; they are further off in some rows than others."
            return Advice(words, tried)
        words = "This family has no parameter for the spread, so it cannot follow that."
        return self._more_variance(f"{words} ", tried) if family.discrete else Advice(words, tried)

    def dispersion(self, ratio: float) -> Advice:
        """The advice for a response whose variance is ``ratio`` times what the model allows."""
        family = self.checked
        tried = self._wider if ratio > 1 else []
        if family.parameters and not family.discrete:
            words = (
                f"Check that the prior of {' and '.join(family.parameters)} is not too tight, and "
                f"look for outliers in fit.residuals()."
            )
            return (OTHER_POPULATION if self.held_out else Advice(words))._replace(tried=tried)
        if ratio > 1:
            start = "Check the sds given as sigma=. " if family.known_noise else ""
            return self._more_variance(start, tried)
        if family.known_noise:
            return Advice("The sds given as sigma= are too large. Check them, or leave sigma= out.")
        maximum = ' If they have a maximum, try family="binomial" with trials=.'
        return Advice(
            f"The intervals are wider than they need be.{'' if family.known else maximum} For "
            f'counts far from zero, try family="gaussian".'
        )

    def zeros(self, excess: float, overdispersed: bool) -> Advice:
        """The advice for counts with too many zeros (``excess`` > 0) or too few (< 0)."""
        family = self.family
        tried = list[str]()
        if excess > 0:
            tried = (
                ["inflated", *self._wider, "hurdle instead"]
                if self._relatives.inflated
                else self._wider
            )
        elif self.smallest > 0:
            tried = ["truncated"] if is_boundable(family) and not family.truncated else []
        elif self._relatives.inflated:
            tried = ["hurdle"]
        if excess < 0 and self.y.min() > 0:
            return Advice("If a zero cannot occur, try truncated=(1, None)", tried)
        if not self._relatives.inflated:
            words = "Model whether the count is zero apart from its size, with br.logistic."
            return Advice(words, tried)
        if overdispersed and (wider := self._relatives.wider):
            family = families.get(wider)
        name = relatives(family).inflated if excess > 0 else f"hurdle_{family.name}"
        return Advice(f'Try family="{name}".', tried)

    def _best_for_positive(self) -> str | None:
        """The other family for positive values with the highest likelihood, if that clearly wins.

        The sign of a skew or a kurtosis does not tell: a Weibull's early failures and a
        lognormal's late ones both show as heavy tails.
        """
        own = self.checked.name
        gains = dict[str, float]()
        if own not in _POWERS:  # Censoring hides which rows of a hurdle are positive.
            return self._relatives.rival
        hurdle = self.family.name.removesuffix(own)
        (shape,) = self.auxiliary.values()
        for name, power in _POWERS.items():
            if name != own and hurdle + name in families.REGISTRY:
                core = families.get(name)
                # It starts with as much information in a row as the model has.
                start = {core.parameters[0]: shape ** (_POWERS[own] / power)}
                gains[hurdle + name] = self.gain(_with_core(self.checked, core), start)
        return max((name for name in gains if gains[name] > 0), key=gains.__getitem__, default=None)

    def _other_shapes(self, skew: bool, negative: bool) -> list[str]:
        """The families and model changes to try when the residuals have the wrong shape.

        The misfit is one of skewness if ``skew``, and otherwise of excess kurtosis. ``negative`` is
        the sign of that statistic.
        """
        family = self.family
        tried = [] if skew or negative else self._wider
        if self._relatives.rival:
            tried += [self._relatives.rival, _RELATIVES[self._relatives.rival].rival]
            if negative and not family.positive:
                tried += ["weibull", "gaussian"] if self.rescalable else ["weibull"]
        elif skew:
            tried += self.multiplicative(["weibull"] if negative else _ON_LOG_SCALE)
        else:
            tried += self._if_logs_fit()
        if skew:
            tried += self._wider
            if family.additive and not (family.free_parameters or family.known or self.bounded):
                tried.append("skew-normal")
        if self._can_vary and not negative:
            tried.append("hinted spread")
        return [name for name in tried if name != family.name]

    def shape(self, skew: bool, statistic: float, right_skewed: bool) -> Advice:
        """The advice for residuals that are skewed, or whose tails are too heavy or too light.

        ``statistic`` is their skewness if ``skew``, and otherwise their excess kurtosis.
        ``right_skewed`` says whether the check of skew failed, with a positive skewness.
        """
        family = self.checked
        tried = self._other_shapes(skew, statistic < 0)
        bounded = self.bounded or self.family.positive
        if not skew and statistic < 0:
            words = "Look for a missing factor that splits the rows, or for bounds on the response."
        elif family.discrete:
            return self._more_variance(f"{_LARGEST}. ", tried)
        elif self._relatives.rival and (bounded or not family.mu_is_mean):
            words = (
                "No other family for positive values fits clearly better. Look for a missing "
                "predictor, and check the rows with the largest fit.residuals()."
            )
            if best := self._best_for_positive():
                words = f'Look for a missing predictor, or try family="{best}".'
        elif family.multiplicative and family.mu_is_mean and self.plain_response:
            if skew and not right_skewed:
                return Advice('Try family="gaussian" for', tried, "mean only")
            name = "studentt" if self.heavy_in_logs() else "gaussian"
            return Advice(f'Try family="{name}" for', tried, "log response")
        elif not skew:
            robust = relatives(family).robust
            ending = f', and try family="{robust}".' if robust else " for errors."
            words = _LARGEST + ending
        elif not family.additive or family.known or bounded:
            words = "Try another family, or look for a missing predictor."
        else:
            gamma = 'family="gamma", or ' if right_skewed and self.y.min() > 0 else ""
            words = (
                f"Look for a missing predictor or a bound on the response, or try {gamma}"
                'family=br.Family("skewed", dist="SkewNormal", priors={"sigma": '
                f'br.Prior("HalfNormal", sigma={3 * self.y.std():.2g}), '
                '"alpha": br.Prior("Normal", mu=0, sigma=5)})'
            )
        return Advice(words, tried)
