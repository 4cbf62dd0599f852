"""The likelihoods. A new one is a module here and a line in ``REGISTRY``."""

from __future__ import annotations

from bayesreg.base.errors import BayesRegError, check_choice
from bayesreg.model.families.base import Likelihood
from bayesreg.model.families.binomial import Bernoulli, Binomial
from bayesreg.model.families.gamma import Gamma
from bayesreg.model.families.gaussian import Gaussian
from bayesreg.model.families.negativebinomial import NegativeBinomial
from bayesreg.model.families.poisson import Poisson
from bayesreg.model.families.studentt import StudentT

REGISTRY: dict[str, type[Likelihood]] = {
    "gaussian": Gaussian,
    "bernoulli": Bernoulli,
    "binomial": Binomial,
    "studentt": StudentT,
    "poisson": Poisson,
    "negativebinomial": NegativeBinomial,
    "gamma": Gamma,
}


def get(family: str | Likelihood, link: str | None = None, *, sigma: bool = False) -> Likelihood:
    """Look up a family; ``sigma`` asks for its variant with a known noise sd."""
    if not isinstance(family, Likelihood):
        check_choice("family", family, REGISTRY)
        kind = REGISTRY[family]
        family = kind(kind.links[0] if link is None else link)
    check_choice(f"link for the {family.name} family,", link or family.link, family.links)
    known = family.with_given() if sigma else family
    if known is None:
        raise BayesRegError(f"sigma= is for the gaussian family, not for {family.name}; remove it.")
    return known
