"""Effects through interaction group terms, and what a survey's averages and R2 claim."""

import numpy as np
import pandas as pd
import pytest
from test_population import at_made_up_draws, table

import bayesreg as br
from bayesreg.errors import DataWarning, EstimateWarning

CELLS = "{} ~ x + t + (1 | area) + (1 | area:t)"


@pytest.mark.parametrize(
    ("response", "family"), [("number", "gaussian"), ("event", "bernoulli"), ("level", "ordinal")]
)
@pytest.mark.parametrize("options", [{"by": "area"}, {"groups": True}])
def test_an_effect_passes_through_a_group_term_that_its_column_labels(response, family, options):
    fit = at_made_up_draws(CELLS.format(response), family=family)
    low, high = (fit.average_draws(at={"t": t}, **options).to_numpy() for t in (0, 1))
    np.testing.assert_allclose(fit.effect_draws(**options)[["t"]], high - low, atol=1e-10)
    if family != "gaussian":
        np.testing.assert_allclose(fit.effect_draws("t", kind="ratio", **options), high / low)


def test_the_effect_in_given_rows_is_the_difference_of_their_predictions():
    fit, rows = at_made_up_draws(CELLS.format("number")), table().query("area == 1")
    low, high = (fit.predict(rows.assign(t=t), kind="mean")["mean"].mean() for t in (0, 1))
    assert fit.effects("t", data=rows)["mean"].item() == pytest.approx(high - low)


def test_units_numbered_within_a_factor_keep_their_effects():
    fit = at_made_up_draws("number ~ t + (1 | t:h)")
    np.testing.assert_allclose(fit.effect_draws("t", data=table()), fit.effect_draws("t"))


def test_a_fit_without_rows_says_how_to_ask_about_the_population(tmp_path):
    at_made_up_draws("number ~ x + (1 | g)").save(tmp_path / "fit.nc", include_data=False)
    with pytest.raises(br.BayesRegError, match="groups='population'"):
        br.load(tmp_path / "fit.nc").effects("x")


def survey(n=600):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"w": rng.uniform(1, 3, n), "kind": rng.choice(["a", "b"], n)})
    rows["x"], rows["coin"] = rng.exponential(size=n), rng.integers(0, 2, n)
    return rows.assign(y=2 * rows.x + 2 * (rows.kind == "b") + rng.normal(size=n))


def test_a_survey_warns_of_groups_whose_means_the_model_misses():
    fit = br.linear("y ~ x", survey(), survey_weights="w").fit("exact")
    with pytest.warns(EstimateWarning, match="misses how the response differs by 'kind'"):
        fit.average(by="kind")
    assert "only picks the rows" in fit.average(by="coin").attrs["estimand"]
    br.linear("y ~ x + kind", survey(), survey_weights="w").fit("exact").average(by="kind")


def test_held_out_rows_without_their_survey_weights_are_announced():
    fit = br.linear("y ~ x", survey(), survey_weights="w").fit("exact")
    with pytest.warns(DataWarning, match="lack the survey weights 'w'"):
        fit.metrics(survey().drop(columns="w"))


def test_the_sd_of_a_surveys_r2_is_the_jackknifes():
    rows = survey()

    def r2(w):
        (xx, xy), (_, yy) = np.cov(rows.x, rows.y, aweights=w)
        return xy**2 / (xx * yy)

    each = [r2(rows.w * (rows.index != k)) for k in rows.index]
    fit = br.linear("y ~ x", rows, survey_weights="w").fit("exact")
    assert fit.r2()["sd"] == pytest.approx(np.std(each) * np.sqrt(len(rows) - 1), rel=0.12)


def test_a_sigma_that_one_cluster_decides_is_announced():
    rng = np.random.default_rng(0)
    # As in the survey package's apiclus2, the heaviest cluster is also the most varied.
    c = np.concatenate([np.arange(15) // 5, 3 + np.arange(111) // 3])
    rows = pd.DataFrame({"c": c, "w": np.select([c == 0, c == 1, c == 2], [14, 7, 5], 1)})
    noise = np.append(np.linspace(-5, 5, 5), rng.normal(size=len(c) - 5))
    rows["y"] = 3 * rng.normal(size=40)[c] + noise
    with pytest.warns(DataWarning, match="'sigma' rests on about one cluster"):
        br.linear("y ~ 1 + (1 | c)", rows, survey_weights="w", clusters="c").fit()


def test_the_r2_of_a_mostly_censored_time_warns():
    rows = table().assign(late=lambda d: d.time > 0.5, time=lambda d: d.time.clip(upper=0.5))
    fit = at_made_up_draws("time ~ x", rows, family="lognormal", censored="late")
    with pytest.warns(EstimateWarning, match="its R2"):
        fit.r2()
