"""The likelihoods. A new one is a module here and a line in ``REGISTRY``."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError, check_choice
from bayesreg.data.observation import Observation
from bayesreg.data.response_levels import Categories
from bayesreg.model.families.base import BaseFamily
from bayesreg.model.families.beta import Beta
from bayesreg.model.families.betabinomial import BetaBinomial
from bayesreg.model.families.binomial import Bernoulli, Binomial
from bayesreg.model.families.boundable import is_boundable
from bayesreg.model.families.categorical import Categorical
from bayesreg.model.families.censoring import Censored
from bayesreg.model.families.gamma import Gamma
from bayesreg.model.families.gaussian import Gaussian
from bayesreg.model.families.lognormal import LogNormal
from bayesreg.model.families.negativebinomial import NegativeBinomial
from bayesreg.model.families.ordinal import Ordinal
from bayesreg.model.families.peer_names import unknown_family
from bayesreg.model.families.poisson import Poisson
from bayesreg.model.families.pymc_moments import CLOSED_FORMS
from bayesreg.model.families.studentt import StudentT
from bayesreg.model.families.truncation import Truncated, mass_and_mean
from bayesreg.model.families.weibull import Weibull
from bayesreg.model.families.zeros import Hurdle, ZeroInflated

REGISTRY: dict[str, type[BaseFamily] | BaseFamily] = {
    "gaussian": Gaussian,
    "bernoulli": Bernoulli,
    "binomial": Binomial,
    "studentt": StudentT,
    "poisson": Poisson,
    "negativebinomial": NegativeBinomial,
    "gamma": Gamma,
    "lognormal": LogNormal,
    "weibull": Weibull,
    "beta": Beta,
    "betabinomial": BetaBinomial,
    "ordinal": Ordinal,
    "categorical": Categorical,
    "zeroinflated_poisson": ZeroInflated.of(Poisson("log")),
    "zeroinflated_negativebinomial": ZeroInflated.of(NegativeBinomial("log")),
    "hurdle_poisson": Hurdle.of(Poisson("log")),
    "hurdle_negativebinomial": Hurdle.of(NegativeBinomial("log")),
    "hurdle_gamma": Hurdle.of(Gamma("log")),
    "hurdle_lognormal": Hurdle.of(LogNormal("log")),
}


# PyTensor's distributions that are built-in families too, whose formulas a `Family` can borrow.
_IN_PYTENSOR: dict[str, Any] = {
    "normal": (Gaussian("identity"), lambda *same: same),
    "lognormal": (LogNormal("log"), lambda *same: same),
    "exponential": (Gamma("log"), lambda scale: (np.log(scale), 1.0)),
    "gamma": (Gamma("log"), lambda shape, scale: (np.log(shape * scale), shape)),
    "weibull": (Weibull("log"), lambda shape, scale: (np.log(scale), shape)),
    "poisson": (Poisson("log"), lambda rate: (np.log(rate),)),
    "negative_binomial": (NegativeBinomial("log"), lambda n, p: (np.log(n * (1 - p) / p), n)),
}
CLOSED_FORMS.update({name: partial(mass_and_mean, *twin) for name, twin in _IN_PYTENSOR.items()})


def get(family: str | BaseFamily, link: str | None = None, known: str | None = None) -> BaseFamily:
    """The family object for a name and a link, or an error if there is no such pair.

    ``known`` names a parameter whose value the user supplies for each row, such as "sigma".
    """
    if not isinstance(family, BaseFamily):
        if not isinstance(family, str) or family not in REGISTRY:
            raise unknown_family(family, REGISTRY)
        kind = REGISTRY[family]
        if isinstance(kind, BaseFamily):
            return get(kind, link, known)
        family = kind(kind.links[0] if link is None else link, kind.requires)
    check_choice(f"link for the {family.name} family,", link or family.link, family.links)
    if known in (None, family.known):
        return family
    if not (family.additive and any(p.name == known and p.in_units for p in family.auxiliary)):
        raise BayesRegError(
            f"{known}= is for the gaussian or studentt family, not for {family.name}; remove it."
        )
    return replace(family, known=known)


def shaped(family: BaseFamily, categories: Categories | None, observed: Observation) -> BaseFamily:
    """``family``, given the response's levels and wrapped for any truncation and censoring."""
    if categories:
        family = family.with_levels(categories.levels)
    if (observed.truncated or observed.censored) and not is_boundable(family):
        remedy = "Remove it, or choose another family."
        if family.free_parameters:
            remedy = "Build yours with dist='Censored' or dist='Truncated' instead."
        raise BayesRegError(
            f"{'truncated' if observed.truncated else 'censored'}= is not available for the "
            f"{family.name} family. {remedy}"
        )
    if observed.truncated:
        low, high = (None if isinstance(v, str) else v for v in (observed.low, observed.high))
        if "zero" in family.parameters and (low is None or low > 0):
            raise BayesRegError(
                f"A lower bound in truncated= removes the zeros that the {family.name} family is "
                f"for. Use the plain family with that bound, or give an upper bound alone."
            )
        family = Truncated.of(family, low=low, high=high)
    return Censored.of(family) if observed.censored else family
