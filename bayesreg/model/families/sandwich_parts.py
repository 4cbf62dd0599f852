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
    """The Cholesky factor of ``precision``, or of the draws' own where that one fails them.

    Raises LinAlgError if the draws are needed and are too few.
    """
    with suppress(np.linalg.LinAlgError):
        factor = np.linalg.cholesky(precision)
        if family.smooth or np.linalg.svdvals(z @ factor).min() ** 2 > len(z) / EXCESS:
            return factor
    if len(z) < _DRAWS_PER_PARAMETER * len(precision):
        raise np.linalg.LinAlgError
    return np.linalg.cholesky(np.linalg.inv(z.T @ z / len(z)))


def eta_information(family: BaseFamily, observed: np.ndarray, working: np.ndarray) -> np.ndarray:
    """Each row's information on eta: as observed, or a working model's if there is a kink."""
    return observed if family.smooth else working


def shapes(family: BaseFamily, cutpoints: bool = True) -> tuple[str, ...]:
    """The auxiliary parameters whose information varies with y: all but a Gaussian's sigma.

    Without ``cutpoints``, those of a categorical response are left out.
    """
    return () if family.normal or (family.categorical and not cutpoints) else family.parameters


def dispersions(family: BaseFamily) -> tuple[str, ...]:
    """The auxiliary parameters that fitting the mean biases, where derivatives can measure that."""
    return family.parameters if family.smooth and not family.categorical else ()
