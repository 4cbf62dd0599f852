"""Default priors where rows are few: for each level of an ordinal response, or for a group's sd."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bayesreg as br
from bayesreg.model import plain

NOISE = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


def ratings(levels, rows, link="logit"):
    rng = np.random.default_rng(2)
    x = rng.normal(size=rows)
    latent = 1.5 * x + NOISE[link].rvs(size=rows, random_state=rng)
    return pd.DataFrame({"x": x, "y": pd.qcut(latent, levels, labels=False) + 1})


def peer(data, link="logit"):
    return OrderedModel(data.y, data[["x"]], distr=NOISE[link]).fit(method="bfgs", disp=0)


@pytest.mark.parametrize(
    ("levels", "rows", "link"),
    [
        (11, 50, "logit"),
        pytest.param(11, 50, "probit", marks=pytest.mark.slow),
        pytest.param(11, 50, "cloglog", marks=pytest.mark.slow),
        pytest.param(40, 100, "logit", marks=pytest.mark.slow),
    ],
)
def test_many_cutpoints_leave_the_slope_at_the_mle(levels, rows, link):
    data = ratings(levels, rows, link)
    slope, reference = (
        br.glm("y ~ x", data, family="ordinal", link=link).fit().draws()["x"],
        peer(data, link),
    )
    assert slope.mean() == pytest.approx(reference.params["x"], abs=0.3 * reference.bse["x"])
    assert slope.std() == pytest.approx(reference.bse["x"], rel=0.12)


def test_the_shares_at_the_means_are_dirichlet():
    data = ratings(4, 50)
    spec = br.glm("y ~ x", data.assign(x=data.x + 30), family="ordinal")._spec
    theta, a = plain.draw_prior(spec, 600, 0), 1 / (0.8 + 0.35 * 4)
    z = (theta[:, 1:] - (data.x.mean() + 30) * theta[:, :1]) / 1.5
    shares = np.diff(special.expit(z), prepend=0, append=1)
    for share in shares.T:
        assert stats.kstest(share, stats.beta(a, 3 * a).cdf).pvalue > 1e-4
    usual = np.flatnonzero(shares.min(axis=1) > 1e-4)[:20]
    jacobian = (stats.logistic.logpdf(z[usual]) - np.log(1.5)).sum(axis=1)
    expected = stats.dirichlet.logpdf(shares[usual].T, [a] * 4) + jacobian
    np.testing.assert_allclose(spec.log_prior(theta[usual])[:, 1:].sum(axis=1), expected, atol=1e-6)


def test_a_level_that_nobody_chose_is_kept():
    data = ratings(4, 40).eval("y = y + 1")
    options = {"family": "ordinal", "levels": [1, 2, 3, 4, 5]}
    with pytest.warns(br.DataWarning, match="never '1'"):
        model = br.glm("y ~ x", data, **options)
    fit = model.fit()
    shares = fit.predict(data)["mean"].unstack().mean()
    assert len(shares) == 5
    assert 0 < shares.iloc[0] < 1 / len(data)
    with pytest.raises(br.BayesRegError, match="improper"), pytest.warns(br.DataWarning):
        br.glm("y ~ x", data, priors={"cut": br.Prior("Flat")}, **options)


def test_a_hole_in_whole_ratings_is_a_level():
    data = ratings(4, 40)
    data["y"] += data.y > 2
    with pytest.warns(br.DataWarning, match="never '3'"):
        model = br.glm("y ~ x", data, family="ordinal")
    assert [*map(str, model.levels)] == list("12345")
    points, reference = model.fit().point_estimates(), peer(data)
    assert points.loc["x", "mle"] == pytest.approx(reference.params["x"], rel=1e-3)
    assert points.loc["cut[2|3]", "mle"] == points.loc["cut[3|4]", "mle"]
    assert points.loc["x", "map"] == pytest.approx(points.loc["x", "mle"], rel=0.1)
    assert len(br.glm("y ~ x", data, family="ordinal", levels=[1, 2, 4, 5]).levels) == 4


def test_numbers_that_are_far_apart_are_only_labels():
    data = ratings(3, 30)
    assert len(br.glm("y ~ x", data.assign(y=10 * data.y), family="ordinal").levels) == 3
    with pytest.warns(br.DataWarning, match="unevenly spaced"):
        assert len(br.glm("y ~ x", data.assign(y=data.y**3), family="ordinal").levels) == 3


@pytest.mark.slow
def test_a_meta_analysis_of_three_studies_covers():
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        se = rng.uniform(0.5, 1.5, 3)
        data = pd.DataFrame({"y": rng.normal(0, np.hypot(se, 5)), "se": se, "study": range(3)})
        # Among so many fits, a few chains fail a check by chance.
        with warnings.catch_warnings(action="ignore", category=br.ConvergenceWarning):
            draws = br.linear("y ~ (1 | study)", data, sigma="se").fit(chains=2).draws()
        covered.append(0.05 < (draws["Intercept"] < 0).mean() < 0.95)
    assert np.mean(covered) == pytest.approx(0.9, abs=3 * np.sqrt(0.09 / 400))


def test_studies_that_agree_by_chance_keep_their_errors():
    data = pd.DataFrame({"y": [0.30, 0.31, 0.32], "se": 0.2, "study": list("abc")})
    fixed = br.linear("y ~ 1", data, sigma="se").fit("exact").summary()
    assert fixed.loc["Intercept", "sd"] == pytest.approx(0.2 / np.sqrt(3), rel=0.06)
    draws = br.linear("y ~ (1 | study)", data, sigma="se").fit().draws()
    assert draws["Intercept"].std() > 0.2 / np.sqrt(3)
    assert draws["sd(Intercept|study)"].quantile(0.95) > 0.2


def test_other_rows_keep_the_priors_of_a_few_groups():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=60), "g": np.arange(60) % 3})
    model = br.linear("y ~ (1 | g)", data)
    assert model._spec.blocks[-2].arguments["lam"] == pytest.approx(1 / (2.5 * data.y.std()))
    assert dict(model.with_data(data.assign(g=np.arange(60) % 12)).priors) == dict(model.priors)
