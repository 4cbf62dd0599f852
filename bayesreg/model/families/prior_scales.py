"""What a family and its training rows imply for the scales of the default priors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bayesreg.data.moments import Moments
from bayesreg.data.robust_scales import column_scales
from bayesreg.data.rows import MU
from bayesreg.model.families import hidden_information
from bayesreg.model.families.base import BaseFamily
from bayesreg.model.families.variation import Table, Variation


class Window(NamedTuple):
    """How a default prior widens with the noise, where censoring or truncation hides responses.

    Once the noise exceeds ``spread``, the prior's width grows as this ``power`` of it. Censoring
    has already ``widened`` the prior by a fixed factor.
    """

    spread: float
    power: float
    widened: float = 1.0

    @property
    def floor(self) -> float:
        """The least factor on a prior's width as it widens with the noise: that at zero noise.

        So that no prior is widened twice, the factor is 1 at twice the ``spread``, unless that
        would take back more than censoring gave.
        """
        return max(5 ** (-self.power / 2), 1 / self.widened)


def typical_noise(moments: Moments) -> float:
    """The residual sd of least squares; 0 where it fits exactly."""
    spare = moments.n - moments.rank
    return float(moments.least_squares[1] / np.sqrt(spare)) if spare > 0 else 0.0


def of_first_formula(
    family: BaseFamily, table: Table, intercepts: Mapping[str, bool]
) -> tuple[float, float, float, tuple[float, ...], tuple[float, ...], Window | None]:
    """Measure from the training data the scales that the main formula's default priors need.

    Returns the sd and the centre of the linear predictor, the noise sd, the design columns' means
    and scales, and a `Window` if censoring or truncation should widen the priors. ``intercepts``
    says of each parameter's formula whether it has an intercept.
    """
    moments = table.moments
    rows = table.sample_rows()
    centred = intercepts[MU] or bool(family.cuts)
    # A Gaussian likelihood follows an outlying value as far as the sd does. Others can let it go.
    means, sds = column_scales(moments, centred, None if family.normal else rows)
    net = (means[-1], 0.0) if rows.offset is None else moments.net_of_offset(intercepts[MU])
    centre, scale, noise = map(float, family.prior_scale(Variation(table, centred, sds[-1], net)))
    if family.known_noise:  # Studies may agree by chance, and more closely than their errors.
        scale = max(scale, noise)
    window = None
    if family.noise_parameter and (growth := hidden_information.noise_growth(table, family)):
        (name, exponent) = family.noise_parameter
        (onset, power) = growth
        if own := moments.auxiliary.get(name):  # Its coefficients leave out its offset.
            onset *= float(np.exp(exponent * own.net_of_offset(intercepts[name])[0]))
        window = Window(onset, power, max(scale / noise, 1.0))
    if family.noise in moments.auxiliary and family.additive:
        noise = typical_noise(moments) or noise
    return scale, centre, noise, means[:-1], sds[:-1], window


def scaled_by_sample(family: BaseFamily) -> bool:
    """Whether the scale of eta is the response's sd in the sample, and not the unit of a link."""
    return bool(family.additive or family.noise or family.accelerated)


def formula_owner(family: BaseFamily, parameter: str) -> str:
    """The parameter under which the user wrote this one's formula.

    That is the parameter itself, except that a categorical response's levels share the first one.
    """
    return MU if parameter in family.by_level else parameter
