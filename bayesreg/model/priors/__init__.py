"""Priors. A new shrinkage prior is a module here and a line in ``REGISTRY``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from bayesreg.base.errors import BayesRegError
from bayesreg.model.priors.horseshoe import Horseshoe
from bayesreg.model.priors.joint import NormalInverseGamma
from bayesreg.model.priors.prior import Prior, Value
from bayesreg.model.priors.r2d2 import R2D2

REGISTRY: dict[str, type[Value]] = {
    "NormalInverseGamma": NormalInverseGamma,
    "Horseshoe": Horseshoe,
    "R2D2": R2D2,
}


def as_prior(value: Any, key: Any) -> Value:
    """Convert a mapping such as {"dist": "Normal", ...} to a prior object, unless it is one.

    Errors name the ``key`` of ``priors=`` under which it was given.
    """
    if isinstance(value, Value):
        return value
    if not isinstance(value, Mapping) or not isinstance(value.get("dist"), str):
        raise BayesRegError(
            f"The prior for {key!r} is {value!r}; expected br.Prior('Normal', mu=0, sigma=1) or "
            f"the mapping {{'dist': 'Normal', 'mu': 0, 'sigma': 1}}."
        )
    arguments = dict(value)
    name = arguments.pop("dist")
    try:
        return REGISTRY[name](**arguments) if name in REGISTRY else Prior(name, **arguments)
    except TypeError as error:
        raise BayesRegError(f"The prior for {key!r} has the wrong arguments: {error}.") from None
