"""What a printed fit shows, and how numbers are rounded."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.numerics.rounding import decimals_for, written


def rows_of(fit):
    return {line.split()[0]: line.split()[1:] for line in repr(fit).splitlines()}


def test_every_coefficient_sd_and_correlation_is_printed():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(900, 31))).add_prefix("x").assign(g=np.arange(900) % 30)
    own = rng.normal(size=(2, 30))[:, data.g]
    data["x0"] += own[0] + own[1] * data.x1
    fit = br.linear(f"x0 ~ {' + '.join(data.columns[1:31])} + (x1 | g)", data).fit()
    names = list(fit.summary(groups=False).index)
    assert list(rows_of(fit))[-len(names) - 1 : -1] == names
    assert "60 group effects are in summary()" in repr(fit)
    assert all(name in fit._repr_html_() for name in names)


def test_a_precise_estimate_is_printed_with_the_digits_that_it_has():
    data = pd.DataFrame({"y": 1e6 + np.random.default_rng(0).normal(0, 0.01, 100)})
    fit = br.linear("y ~ 1", data).fit("exact")
    expected = fit.summary().loc["Intercept"]
    printed = np.array(rows_of(fit)["Intercept"], dtype=float)
    np.testing.assert_allclose(printed, expected[:4], rtol=0, atol=0.01 * expected.sd)


@pytest.mark.parametrize(
    ("value", "sd", "text"),
    [
        (1234.5678, 0.0012, "1234.5678"),
        (1234.5678, 0.996, "1234.6"),
        (1234.5678, 150, "1230"),
        (-0.0004, 0.3, "0.00"),
        (-3, 4000, "0"),
        (1.234e-9, 2e-10, "1.23e-09"),
        (1.00000000123, 2e-10, "1.00000000123"),
        (3.21e15, 5e13, "3.210e+15"),
        (0.0, 0.0, "0"),
        (np.inf, np.nan, "inf"),
    ],
)
def test_digits_follow_the_sd(value, sd, text):
    assert written(value, decimals_for(sd)) == text
