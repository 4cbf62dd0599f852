"""What a model of times says, and how censored rows are checked."""

import numpy as np
import pytest
import simulated
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight

import bayesreg as br
from bayesreg.numerics.concordance import concordance_and_influence
from bayesreg.posterior.censoring.product_limit import kaplan_meier, turnbull


def followed(family="weibull", n=600):
    """About half of the rows outlast their follow-up."""
    data = simulated.table(family, n=n)
    end = np.random.default_rng(1).exponential(2, n)
    return data.assign(y=np.minimum(data.y, end), c=data.y > end)


def fit_of(data, family="weibull", more=""):
    return br.glm("y ~ x + z + offset(o)" + more, data, family=family, censored="c").fit()


@pytest.fixture(scope="module")
def fit():
    return fit_of(followed())


def test_survival_medians_and_means_are_those_of_the_uncensored_time(fit):
    new, w = followed()[["x", "z", "o"]][:3], fit.draws()
    eta = w[["x", "z"]].to_numpy() @ new[["x", "z"]].T.to_numpy() + new.o.to_numpy()
    times = stats.weibull_min(w[["alpha"]], scale=np.exp(eta + w[["Intercept"]].to_numpy()))
    found = fit.survival(new, times=[0, 0.5, 2, 40])
    for t in (0, 0.5, 2, 40):
        assert_allclose(found["mean"].xs(t, level="time"), times.sf(t).mean(axis=0), atol=1e-300)
    assert_allclose(fit.predict(new, kind="median")["mean"], times.median().mean(axis=0))
    assert_allclose(fit.predict(new)["mean"], times.mean().mean(axis=0))


def test_ratios_of_times_and_of_hazards(fit):
    from statsmodels.duration.hazard_regression import PHReg

    w, data = fit.draws(), followed()
    assert_allclose(fit.time_ratios()["mean"], np.exp(w[["x", "z"]]).mean())
    hazards = fit.hazard_ratios()
    assert_allclose(hazards["mean"], np.exp(-w[["x", "z"]].mul(w.alpha, axis=0)).mean())
    cox = PHReg(data.y, data[["x", "z", "o"]], ~data.c).fit()
    assert (abs(np.log(hazards["median"]) - cox.params[:2]) < 2 * cox.bse[:2]).all()


def test_ratios_that_do_not_exist_are_refused(linear_fit):
    with pytest.raises(br.BayesRegError, match=r"proportional hazards.*Use time_ratios"):
        fit_of(followed("lognormal"), "lognormal").hazard_ratios()
    with pytest.raises(br.BayesRegError, match=r"Use effects\(\)"):
        linear_fit.time_ratios()


def test_replicates_are_censored_as_the_rows_were(fit):
    found = fit.ppc()
    assert found.loc["censored", "observed"] == pytest.approx(followed().c.mean())
    assert found["p_value"].drop(["min", "max"], errors="ignore").between(0.02, 0.98).all()
    assert fit.checks().ok.all()
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.001


def test_a_table_sorted_by_its_events_shows_no_serial_correlation():
    assert fit_of(followed().sort_values("c")).checks().ok.all()


def test_one_short_follow_up_fixes_the_maximum_and_leaves_the_mean_to_the_tail():
    data = simulated.table("weibull", n=400)
    fit = fit_of(data.assign(y=data.y.clip(upper=1), c=data.y > 1))
    assert "max" not in fit.ppc().index
    with pytest.warns(br.EstimateWarning, match=r"above 1, the largest.*time_ratios"):
        fit.effects()


def test_the_checks_see_a_wrong_shape_through_the_censoring():
    found = fit_of(followed("lognormal", 2000)).checks()
    assert "lognormal" in " ".join(found.advice[~found.ok])


def test_bands_are_replicated_as_bands():
    data = simulated.table(n=500)
    data = simulated.censor_at(data, np.array([-1.0, 0, 0.5, 2]), False, np.True_)
    fit = br.linear("y ~ x + z + offset(o)", data, censored="c", upper="up").fit()
    assert fit.ppc()["p_value"].between(0.02, 0.98).all()


@pytest.mark.parametrize("late", [False, True])
def test_kaplan_meier_equals_statsmodels(late):
    data = followed(n=200).round(1).query("y > 0")
    y, event = data.y.to_numpy(), ~data.c.to_numpy()
    entry = y * np.random.default_rng(0).uniform(-1, 1, len(y)).clip(0) if late else None
    theirs = SurvfuncRight(y, event, entry=entry)
    assert_allclose(kaplan_meier(y, event, entry).at(theirs.surv_times), theirs.surv_prob)
    if not late:
        curve = turnbull(np.where(event, y - 0.01, y), np.where(event, y, np.inf))
        assert_allclose(curve.at(theirs.surv_times), theirs.surv_prob, atol=1e-3)


def test_concordance_counts_every_pair_of_known_order():
    rng = np.random.default_rng(0)
    predicted, first, w = rng.integers(1, 20, (3, 150)).astype(float)
    last = first + rng.choice([1, 4, np.inf], 150)
    pairs = np.outer(w, w) * (last[:, None] <= first)
    right = (1 + np.sign(predicted - predicted[:, None])) / 2
    found = concordance_and_influence(predicted, first, last, w)[0]
    assert found == pytest.approx((pairs * right).sum() / pairs.sum())


def test_a_density_is_not_compared_with_a_censored_probability(fit):
    as_exact = br.glm("y ~ x + z + offset(o)", followed(), family="weibull").fit()
    with pytest.raises(br.BayesRegError, match="censor"):
        br.compare({"censored": fit, "exact": as_exact})
    table = br.compare({"weibull": fit, "lognormal": fit_of(followed(), "lognormal")})
    assert table.index[0] == "weibull"


def test_the_plot_draws_each_groups_kaplan_meier_curve(fit):
    data = followed()
    lines = fit.plot.survival(by=data.z > 0).axes[0].lines
    for _, rows in data.groupby(data.z > 0):
        curve = kaplan_meier(rows.y.to_numpy(), ~rows.c.to_numpy())
        solid = (line.get_xydata().T for line in lines if line.get_linestyle() == "-")
        assert sum(np.allclose(y, curve.at(x)) for x, y in solid) == 1
