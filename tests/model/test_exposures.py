"""An exposure without its log is named, and a real log is left in peace."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br

DRAWS = {
    "poisson": lambda rng, mu: rng.poisson(mu),
    "negativebinomial": lambda rng, mu: rng.poisson(mu * rng.gamma(2, 0.5, len(mu))),
    "zeroinflated_poisson": lambda rng, mu: rng.poisson(mu) * (rng.random(len(mu)) < 0.7),
    "hurdle_poisson": lambda rng, mu: rng.poisson(mu),
    "gamma": lambda rng, mu: mu * rng.gamma(2, 0.5, len(mu)),
    "hurdle_lognormal": lambda rng, mu: mu * rng.lognormal(size=len(mu)) * (mu % 0.01 < 0.007),
    "weibull": lambda rng, mu: mu * rng.weibull(1.5, len(mu)),
}


def table(family, low, high, n=300, seed=0):
    rng = np.random.default_rng(seed)
    x, days = rng.normal(size=n), rng.uniform(low, high, n)
    y = DRAWS[family](rng, 3 * days / high * np.exp(0.5 * x))
    return pd.DataFrame({"x": x, "days": days, "size": np.log(days), "y": y})


@pytest.mark.parametrize("family", DRAWS)
def test_an_impossible_offset_is_refused_with_the_term_to_write(family):
    data = table(family, 30, 300)
    with pytest.raises(br.BayesRegError, match="reaches") as caught:
        br.glm("y ~ x + offset(days)", data, family=family)
    term = re.search(r"offset\(log\(.*\)\)", str(caught.value))[0]
    assert_allclose(br.glm(f"y ~ x + {term}", data, family=family)._spec.rows.offset, data["size"])


@pytest.mark.parametrize("family", DRAWS)
@pytest.mark.parametrize(("low", "high"), [(1, 7), (10, 14), (1, 30)])
def test_the_rows_show_a_smaller_exposure_to_lack_its_log(family, low, high):
    with pytest.warns(br.DataWarning, match=r"offset\(log\(days\)\)"):
        br.glm("y ~ x + offset(days)", table(family, low, high, n=600), family=family)


@pytest.mark.parametrize("family", DRAWS)
@pytest.mark.parametrize(("low", "high", "n"), [(1, 7, 30), (30, 300, 300), (1e3, 1e7, 100)])
def test_a_log_under_any_name_passes(family, low, high, n):
    br.glm("y ~ x + offset(size)", table(family, low, high, n), family=family)


def test_other_places_of_an_exposure():
    data = table("poisson", 1, 9).assign(days=lambda d: d.days.round(), long=lambda d: d.days * 30)
    times = {"family": "weibull", "censored": data.y > 3}
    for formula, rows, options, term in [
        ("y ~ x + offset(size) + offset(long / 30)", data, {"family": "poisson"}, "long / 30"),
        (
            "y ~ x + offset(days)",
            dd.from_pandas(data, npartitions=2),
            {"family": "poisson"},
            "days",
        ),
        ("y > 1 ~ x + offset(days)", data, {"family": "bernoulli", "link": "cloglog"}, "days"),
        ("y + 1 ~ x + offset(days)", data, times, "days"),
        ("y ~ x; sigma ~ offset(days)", data, {}, "days"),
    ]:
        with pytest.warns(br.DataWarning, match=re.escape(f"offset(log({term}))")):
            br.glm(formula, rows, **options)


def test_an_offset_is_no_exposure_under_other_links():
    br.linear("y ~ x + offset(days)", table("gamma", 30, 300))


def test_a_few_groups_are_no_evidence_against_a_log():
    """The largest of three groups has the lowest rate, which its group effect accounts for."""
    g = np.repeat([0, 1, 2], 100)
    y = np.random.default_rng(0).poisson(20, len(g))
    data = pd.DataFrame({"g": g, "size": 3 + g / 2, "y": y})
    br.glm("y ~ offset(size) + (1 | g)", data, family="poisson")


@pytest.mark.parametrize("days", [[30] * 6, [7, 14, 7, 14, 21, 7]], ids=["constant", "few rows"])
def test_whole_numbers_are_noticed_where_the_rows_cannot_tell(days):
    data = pd.DataFrame({"y": [3, 5, 2, 8, 9, 4], "days": days})
    with pytest.warns(br.DataWarning, match=r"offset\(log\(days\)\)"):
        br.glm("y ~ offset(days)", data, family="poisson")
