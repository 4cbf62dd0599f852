"""The parts of a sandwich covariance that depend on the family.

The second derivatives of a likelihood with a kink, such as the Laplace's, miss the curvature at the
kink. The covariance of the posterior draws then stands in for them. Below, ``z`` holds centred
draws, as (draws, parameters), and ``precision`` is the posterior's according to the derivatives.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from bayesreg.model.families.base import BaseFamily

# Draws whose variance is this many times that from the curvature are not Gaussian.
EXCESS = 1.3
_DRAWS_PER_PARAMETER = 50


def draws_to_average(family: BaseFamily) -> int:
    """The most draws over which to average a row's derivatives. Those beside a kink need more."""
    return 64 if family.smooth else 256


def posterior_precision(family: BaseFamily, precision: np.ndarray, z: np.ndarray) -> np.ndarray:
    """``precision``, or for a likelihood with a kink the inverse covariance of the draws."""
    return precision if family.smooth else np.linalg.pinv(z.T @ z / len(z), hermitian=True)


def precision_factor(family: BaseFamily, precision: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the posterior precision, for the bread of a sandwich covariance.

    It is that of ``precision``, from the second derivatives. If that is not positive definite, or a
    likelihood with a kink leaves the centred draws ``z`` much narrower than it implies, their
    inverse covariance is used instead. Raises LinAlgError if they are then too few.
    """
    with suppress(np.linalg.LinAlgError):
        factor = np.linalg.cholesky(precision)
        if family.smooth or np.linalg.svdvals(z @ factor).min() ** 2 > len(z) / EXCESS:
            return factor
    if len(z) < _DRAWS_PER_PARAMETER * len(precision):
        raise np.linalg.LinAlgError
    return np.linalg.cholesky(np.linalg.inv(z.T @ z / len(z)))


def eta_information(family: BaseFamily, observed: np.ndarray, working: np.ndarray) -> np.ndarray:
    """Each row's information on eta: ``observed``, or ``working`` if the density has a kink.

    Second derivatives miss the curvature at a kink, so a working model's weights stand in.
    """
    return observed if family.smooth else working


def shapes(family: BaseFamily, cutpoints: bool = True) -> tuple[str, ...]:
    """The auxiliary parameters whose information varies with y: all but a Gaussian's sigma.

    Without ``cutpoints``, those of a categorical response are left out.
    """
    return () if family.normal or (family.categorical and not cutpoints) else family.parameters


def dispersions(family: BaseFamily) -> tuple[str, ...]:
    """The names of the auxiliary parameters, such as sigma, that fitting the mean biases.

    Empty for a categorical family, and for one with a kink, where derivatives cannot measure it.
    """
    return family.parameters if family.smooth and not family.categorical else ()
