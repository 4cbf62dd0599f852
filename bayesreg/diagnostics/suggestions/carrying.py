"""Which of the user's priors still mean the same in a changed model."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from bayesreg.base.errors import BayesRegError
from bayesreg.model.families import alternatives
from bayesreg.model.priors import NormalInverseGamma
from bayesreg.model.priors.coefficients import Coefficients
from bayesreg.model.priors.keys import Chosen, Key, assign, names_in
from bayesreg.model.priors.prior import Value
from bayesreg.model.priors.resolver import Resolver
from bayesreg.model.resolve import resolve
from bayesreg.model.spec import Spec


def _explicit_key(old: Spec, new: Spec, key: Key, prior: Value) -> Key:
    """The key under which to carry one of the user's priors from the old model to the new.

    A wildcard "*" with a value for each slope becomes those slopes' names, if the slopes changed.
    """
    if not any(np.size(value) > 1 for value in prior.arguments.values()):
        return key
    for parameter, design in old.recipe.designs.items():
        own = Coefficients(Resolver({}, old.family, old.scales), parameter, design, 0)
        now = new.recipe.designs.get(parameter, design)
        if key == own.star and now.names != design.names and isinstance(old.priors, dict):
            owners = assign(old.priors, own.names, own.keys, own.intercepts, own.star)[0]
            return tuple(own.names[k] for k in owners.get(key, ())) or key
    return key


def _changed_meaning(old: Spec, new: Spec, name: str) -> bool:
    """Whether the name of a parameter stands for something else in the new model."""
    if not alternatives.same_meaning(old.family, new.family, name):
        return True
    if name in ("Intercept", "cut"):  # It is at x = 0, but beside a smooth at the average x.
        columns = zip(old.recipe.design.names, old.scales.means, old.scales.spreads, strict=False)
        return any(c not in new.recipe.design.names and abs(m) > sd for c, m, sd in columns)
    return False


def carried(old: Spec, new: Spec) -> tuple[Chosen, list[str]]:
    """The priors of ``old`` that apply to ``new``, and the names of the others."""

    def applies(priors: Chosen) -> bool:
        """Whether the new model accepts these priors."""
        with suppress(BayesRegError):
            resolve(priors, new.recipe, new.family, new.scales)
            return True
        return False

    if isinstance(old.priors, NormalInverseGamma):
        same = old.recipe.design.names == new.recipe.design.names
        return (old.priors, []) if same and applies(old.priors) else ({}, [old.priors.name])
    kept = dict[Key, Value]()
    lost = list[str]()
    for key, prior in old.priors.items():
        more = kept | {_explicit_key(old, new, key, prior): prior}
        if not any(_changed_meaning(old, new, name) for name in names_in(key)) and applies(more):
            kept = more
        else:
            lost += names_in(key)
    return kept, lost
