"""The shape of the residuals' distribution: its tails, its skew and its width."""

from __future__ import annotations

import numpy as np
from scipy import special

from bayesreg.base.errors import listing
from bayesreg.diagnostics.misfit.finding import Finding
from bayesreg.diagnostics.misfit.noise import Noise, standardised, winsorised
from bayesreg.numerics.moment_tests import kurtosis_score, skewness_score
from bayesreg.posterior.prediction import normal_scores

# An excess kurtosis of 1 is that of a Student-t with 10 degrees of freedom.
HEAVY, LIGHT, SKEWED, WIDE = 1.0, -0.6, 0.4, 1.2
_FEWEST_ROWS = 10
_OUTLYING = 4.0


def tails_finding(noise: Noise, z: np.ndarray, kurtosis: float, p_value: float) -> Finding:
    """Build the result of the kurtosis check, naming the rows with the largest residuals ``z``."""
    middle = z.mean(axis=1)
    words = (
        f"The residuals have {'heavier' if kurtosis > 0 else 'lighter'} tails than the model "
        f"allows: their excess kurtosis is {kurtosis:.2f}, where 0 is expected."
    )
    if kurtosis > 0:
        far = np.argsort(-np.abs(middle))[: max((np.abs(middle) > _OUTLYING).sum(), 1)]
        rows = noise.model.rows.index[far].unique()
        words += f" Farthest out: {'rows' if len(rows) > 1 else 'row'} {listing(rows, 3)}."
    return Finding("tails", "", kurtosis, p_value, not LIGHT < kurtosis < HEAVY, words)


def skew_finding(skewness: float, p_value: float) -> Finding:
    """Build the result of the skewness check, with its message and whether the skew is large."""
    words = (
        f"The residuals are skewed to the {'right' if skewness > 0 else 'left'}: their skewness is "
        f"{skewness:.2f}, where 0 is expected."
    )
    return Finding("skew", "", skewness, p_value, abs(skewness) >= SKEWED, words)


def tails_and_skew(noise: Noise, z: np.ndarray) -> list[Finding]:
    """Test the skewness and kurtosis of residuals ``z``, as rows by draws, whose sd is even."""
    if len(z) < _FEWEST_ROWS or not z.std(axis=0).min() > 0:
        return []
    z = standardised(z)
    # Heavy tails alone make the skewness stray far from 0, so the bulk must lean too.
    bulk = standardised(winsorised(z))
    lean = bulk * (bulk * bulk - 3)
    robust = np.sqrt(len(z)) * lean.mean(axis=0) / (lean.std(axis=0) + 1e-300)
    squares = z * z
    skewness = (squares * z).mean(axis=0)
    kurtosis = (squares * squares).mean(axis=0)
    of_skew = max(noise.p_value(skewness_score(skewness, len(z))), noise.p_value(robust))
    of_tails = noise.p_value(kurtosis_score(kurtosis, len(z)))
    return [
        skew_finding(skewness.mean(), of_skew),
        tails_finding(noise, z, kurtosis.mean() - 3, of_tails),
    ]


def dispersion_finding(ratio: float, p_value: float) -> Finding:
    """Build the result of the dispersion check, for a variance ``ratio`` times the model's."""
    words = f"The response's variance about its mean is {ratio:.3g} times what the model allows."
    return Finding("dispersion", "", ratio, p_value, not 1 / WIDE < ratio < WIDE, words)


def variance(noise: Noise) -> Finding:
    """Test whether the quantile residuals of a continuous response have variance 1."""
    squares = (noise.z**2).mean(axis=0)
    count = len(noise.z)
    # Heavy tails make the variance noisy, and have a check of their own.
    slack = max((standardised(noise.z) ** 4).mean() - 1, 2) / 2
    size = count / slack
    tails = special.chdtr(size, size * squares), special.chdtrc(size, size * squares)
    normal = normal_scores.from_tails(*np.log(np.maximum(tails, 1e-300)))
    return dispersion_finding(squares.mean(), noise.p_value(normal))
