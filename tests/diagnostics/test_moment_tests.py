"""The tests of skewness and kurtosis, against SciPy's."""

import numpy as np
import pytest
from scipy import stats

from bayesreg.numerics import moment_tests


@pytest.mark.parametrize("n", [20, 300, 100_000])
def test_normal_scores(n):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=n), rng.gamma(2, size=n), rng.integers(2, size=n)])
    found = moment_tests.skewness_score(stats.skew(x), n)
    np.testing.assert_allclose(found, stats.skewtest(x).statistic)
    found = moment_tests.kurtosis_score(stats.kurtosis(x, fisher=False), n)
    np.testing.assert_allclose(found, stats.kurtosistest(x).statistic)


@pytest.mark.parametrize("skew", [-1, -0.01, 0, 0.3, 4])
def test_skewed_tail(skew):
    z = np.linspace(-5, 12, 35)
    expected = stats.pearson3.sf(z, skew)
    np.testing.assert_allclose(moment_tests.skewed_tail(z, skew), expected, atol=1e-15)
