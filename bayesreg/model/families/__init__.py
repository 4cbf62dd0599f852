"""The likelihoods. A new one is a module here and a line in ``REGISTRY``."""

from __future__ import annotations

from bayesreg.base.errors import check_choice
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


def get(family: str | Likelihood, link: str | None = None, known: str | None = None) -> Likelihood:
    """Look up a family; ``known`` names a parameter whose values the user supplies."""
    if not isinstance(family, Likelihood):
        check_choice("family", family, REGISTRY)
        kind = REGISTRY[family]
        family = kind(kind.links[0] if link is None else link, kind.requires)
    check_choice(f"link for the {family.name} family,", link or family.link, family.links)
    return family if known in (None, family.known) else family.with_known(str(known))
