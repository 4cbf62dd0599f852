"""What R, brms, glmmTMB, pscl, survival and Bambi call each family and its parameters."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection
from typing import Any

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.model.families.base import BaseFamily

# Our arguments for the same model, with anything to know of them, and the peers' names for it.
_SAME = {
    "family='gaussian'.": "normal linear gauss ols",
    "family='studentt'.": "student t t_family students_t scat",
    "family='bernoulli'.": "binary logit",
    "family='bernoulli'. For a continuous logistic response, use br.Family.": "logistic",
    "family='bernoulli', link='probit'.": "probit",
    "family='bernoulli', link='cloglog'.": "cloglog",
    "family='betabinomial'.": "betabin",
    "family='negativebinomial'.": "nbinom2 negbinomial negbin nbinom nb nb2 neg_binomial_2",
    "family='gamma'. Its link is the log; R's default, the inverse, is not offered.": "Gamma",
    "family='lognormal'.": "loggaussian",
    "family='beta'.": "beta_family betar betareg",
    "family='ordinal'.": "cumulative ordered polr clm ocat ologit ordered_logit",
    "family='ordinal', link='probit'.": "oprobit ordered_probit",
    "family='categorical'. Counts of each level need the long form: a row for each, with "
    "weights=.": "multinomial multinom mlogit softmax",
    "family='zeroinflated_poisson'.": "zip zeroinfl",
    "family='zeroinflated_negativebinomial'.": (
        "zinb zero_inflated_negbinomial zero_inflated_negbin zero_inflated_nbinom2"
    ),
    "family='hurdle_poisson'.": "hurdle",
    "family='hurdle_negativebinomial'.": "hurdle_negbinomial hurdle_negbin hurdle_nbinom2",
    "family='hurdle_gamma'.": "ziGamma zero_inflated_gamma",
    "family='hurdle_lognormal'.": "zero_inflated_lognormal",
    "family='poisson', truncated=(1, None). With a ziformula, it is family='hurdle_poisson'.": (
        "truncated_poisson pospoisson"
    ),
    "family='negativebinomial', truncated=(1, None). With a ziformula, it is "
    "family='hurdle_negativebinomial'.": (
        "truncated_nbinom2 truncated_negativebinomial posnegbinomial"
    ),
}
# What comes nearest to the families that we lack, and the peers' names for those.
_ABSENT = {
    "family='negativebinomial' also allows for extra spread, but with another variance": (
        "nbinom1 nbinom12 nb1 quasipoisson genpois compois com_poisson truncated_nbinom1"
    ),
    "family='betabinomial' also allows for extra spread": "quasibinomial",
    "family='negativebinomial' holds it as the case alpha = 1": "geometric",
    "family='weibull' holds it as the case alpha = 1": "exponential",
    "family='weibull' has proportional hazards too, with a parametric baseline": "cox coxph",
    "family='lognormal' has a similar hazard": "loglogistic",
    "family='hurdle_gamma' also takes amounts with exact zeros": "tweedie tw",
    "family='beta' takes no exact 0 or 1; for counts out of a total, use 'betabinomial'": (
        "zero_one_inflated_beta zoib zero_inflated_beta one_inflated_beta ordbeta ordered_beta "
        "xbeta"
    ),
    "only counts without trials= can have extra zeros": (
        "zero_inflated_binomial zero_inflated_beta_binomial hurdle_binomial"
    ),
    "family='ordinal' is the cumulative model, which is another": (
        "sratio cratio acat hurdle_cumulative"
    ),
    "a model has one response": "dirichlet dirichlet_multinomial logistic_normal mvnormal",
    "br.Family wraps any univariate distribution of PyMC's": (
        "inverse.gaussian wald skew_normal exgaussian von_mises laplace asym_laplace "
        "asymmetric_laplace quantile frechet gen_extreme_value shifted_lognormal discrete_weibull"
    ),
}
# The peers' names of auxiliary parameters, and ours. Each has our link, but psi is 1 - zero.
_PARAMETERS = {"zi": "zero", "hu": "zero", "ziformula": "zero", "psi": "zero"}
_PARAMETERS |= {"shape": "alpha", "theta": "alpha", "kappa": "phi"}


def _normalised(name: str) -> str:
    """A name in lower case and without punctuation, in which spellings differ."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def unknown_family(name: Any, ours: Collection[str], what: str = "family") -> BayesRegError:
    """The error for an unknown family name, which translates R's or Bambi's name if it can.

    ``ours`` are the valid names, and ``what`` is the word for a family in the message.
    """
    sentences = {
        **{names: f"Pass {same}" for same, names in _SAME.items()},
        **{names: f"There is no such family: {nearest}." for nearest, names in _ABSENT.items()},
        **{own: f"Did you mean {own!r}? Pass family={own!r}." for own in ours},
    }
    advice = {_normalised(n): text for names, text in sentences.items() for n in names.split()}
    if known := advice.get(_normalised(str(name))):
        return BayesRegError(f"Unknown {what} {name!r}. {known}")
    # Names that are merely alike, such as two zero-inflated families, are no slip of the fingers.
    close = difflib.get_close_matches(_normalised(str(name)), list(advice), n=1, cutoff=0.85)
    slip = f" {advice[close[0]]}" if close and close[0] in map(_normalised, ours) else ""
    return BayesRegError(f"Unknown {what} {name!r}.{slip} Expected one of: {listing(ours, 40)}.")


def our_parameter(family: BaseFamily, name: str) -> str | None:
    """Our name for a parameter that another package calls ``name``, as "zero" for "zi"; or None."""
    ours = _PARAMETERS.get(name)
    return ours if ours in family.modelled and name not in family.modelled else None


def second_part(family: BaseFamily) -> tuple[str | None, list[str]]:
    """The parameter, if any, that z models in ``y ~ x | z``, and notes on its coefficients.

    It is the chance of a zero in pscl, and the precision in betareg.
    """
    parameter = next((name for name in ("zero", "phi") if name in family.modelled), None)
    note = "zero is the chance of a zero, so its coefficients are the negatives of pscl's."
    return parameter, [note] if family.positive else []


def survreg_notes(family: BaseFamily) -> list[str]:
    """What to tell a user who wrote ``Surv()`` with this family."""
    note = (
        "That is the Gaussian model; for survreg's default, use br.glm with family='weibull'. "
        "There is no Cox model."
    )
    return [note] if family.normal else []


def rate_formulas(family: BaseFamily, exposure: str) -> list[str]:
    """The auxiliary formulas that brms' ``rate()`` implies; it scales the shape of a count."""
    return [f"alpha ~ offset(log({exposure}))"] if family.name == "negativebinomial" else []


def family_with_trials(family: BaseFamily) -> str | None:
    """The name of the family to use instead if the response has trials; None if this one serves."""
    return None if family.requires == "trials" else "binomial"


def link_arguments(family: BaseFamily) -> list[str]:
    """The code of the ``link=`` argument that this family needs; none for its default link."""
    return [] if family.link == family.links[0] else [f"link={family.link!r}"]
