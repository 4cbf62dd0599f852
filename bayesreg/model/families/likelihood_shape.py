"""What the shape of a family's likelihood implies for closed forms and for second modes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from bayesreg.model.families.base import ETA, BaseFamily, Values, shifted


def not_gaussian(family: BaseFamily) -> str | None:
    """Why the likelihood is not that of a Gaussian linear model, as a clause; None if it is."""
    if family.censored or family.truncated:
        return f"the response is {'censored' if family.censored else 'truncated'}"
    return None if family.normal else f"the {family.name} likelihood is not Gaussian"


def redescends(family: BaseFamily, sample: Callable[[], tuple[np.ndarray, Values]]) -> bool:
    """Whether a row's influence fades with its distance, so that a fit can call it an outlier.

    That is so if the log density is convex in eta somewhere. ``sample`` gives the responses and
    parameter values of some rows to test, and is called only if the answer is not known already.
    """
    if family.log_concave or family.normal:
        return False
    y, values = sample()
    unit = np.abs(y - values[ETA]).mean() if family.additive else 1.0
    values = shifted(values, unit * np.array([-30, -5, -1, 0, 1, 5, 30]))
    with np.errstate(all="ignore"):
        second = family.derivatives(y, values)[1][0][0]
    return bool((np.nan_to_num(second, posinf=0) * unit**2 > 1e-6).any())


def collapsible_scale(family: BaseFamily) -> str | None:
    """The name of a noise scale that learned heavy tails can let fall to zero, if there is one."""
    heavy = any(parameter.levels_off for parameter in family.free.values())
    return family.noise if heavy and family.additive else None
