"""Which family for positive values would fit better than the model's own."""

from __future__ import annotations

from dataclasses import replace

from bayesreg.model import families
from bayesreg.model.families.base import BaseFamily
from bayesreg.model.families.wrapper import Wrapper
from bayesreg.posterior.penalised_fit import PenalisedFit

# Each has one further parameter, and this power of it is the information in a row.
POWERS = {"lognormal": -2, "gamma": 1, "weibull": 2}
_CLEAR_GAIN = 2


def _core(family: BaseFamily) -> BaseFamily:
    return _core(family.base) if isinstance(family, Wrapper) else family


def _around(family: BaseFamily, core: BaseFamily) -> BaseFamily:
    """``core``, censored and truncated as ``family`` is."""
    return replace(family, base=_around(family.base, core)) if isinstance(family, Wrapper) else core


def better(model: PenalisedFit, names: list[str]) -> str | None:
    """The one of ``names`` with the highest likelihood, if that clearly beats the ``model``.

    The sign of a skew or a kurtosis does not tell: a Weibull's early failures and a lognormal's
    late ones both show as heavy tails.
    """
    own, gains = _core(model.family), dict[str, float]()
    least = model.settled().value + _CLEAR_GAIN
    for name in names:
        core = families.get(name)
        # It starts with as much information in a row as the model has.
        start = model.auxiliary[own.parameters[0]] ** (POWERS[own.name] / POWERS[name])
        family, auxiliary = _around(model.family, core), {core.parameters[0]: start}
        gains[name] = replace(model, family=family, auxiliary=auxiliary).settled().value - least
    return max((name for name in gains if gains[name] > 0), key=gains.__getitem__, default=None)
