"""The kernel density estimate, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy import stats

from bayesreg.numerics import kde


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_the_bandwidth_is_near_the_best_for_one_mode_or_two(unit):
    z = np.random.default_rng(0).normal(size=4000)
    best = (4 / 3 / len(z)) ** 0.2
    assert kde.bandwidth(unit * z) == pytest.approx(unit * best, rel=0.1)
    assert kde.bandwidth(unit * np.append(z, 1e6)) == pytest.approx(unit * best, rel=0.1)
    apart = z + 8 * (np.arange(len(z)) % 2)
    assert kde.bandwidth(unit * apart) == pytest.approx(unit * best * 2**0.2, rel=0.15)


def test_the_density_is_the_sum_of_its_kernels():
    values = np.random.default_rng(0).gamma(2, size=500)
    grid, heights = kde.density(values, 0.3, reflect=False)
    expected = stats.norm.pdf(grid[:, None], values, 0.3).mean(axis=1)
    np.testing.assert_allclose(heights, expected, atol=0.01 * expected.max())


def test_reflection_keeps_the_height_at_a_bound():
    values = np.linspace(0, 1, 10_000)
    np.testing.assert_allclose(kde.density(values, 0.05, reflect=True)[1], 1, atol=0.01)


def test_equal_values_have_no_curve():
    values = np.ones(10)
    assert not len(kde.density(values, kde.bandwidth(values), reflect=True)[0])
