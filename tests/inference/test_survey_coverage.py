"""What a survey's intervals rest on: sampled rows, emptied clusters, degrees of freedom, scales."""

import numpy as np
import pandas as pd
import pytest
import surveys
from conftest import REFERENCE
from scipy import special, stats

import bayesreg as br

DESIGN = {"survey_weights": "w", "clusters": "cluster", "strata": "stratum"}
GROUP_SD = "sd(Intercept|g)"


def exact(formula, data, **options):
    """20,000 draws, which leave an error of 0.5% in an sd."""
    return br.linear(formula, data, **options).fit("exact", draws=5000)


def student(degrees):
    return stats.t.ppf(0.95, degrees) / stats.norm.ppf(0.95)


def linearised(data, influence):
    """The standard error of a sum of the rows' ``influence``, as survey software gives it."""
    totals = influence.groupby([data.stratum, data.cluster]).sum().groupby(level=0)
    return np.sqrt((totals.size() * totals.var()).sum())


def of_mean(data, within=1):
    """Each row's influence on the weighted mean of y among the rows ``within`` a domain."""
    shares = data.w * within / (data.w * within).sum()
    return shares * (data.y - shares @ data.y)


@pytest.fixture(scope="module")
def data():
    """So many clusters that corrections for a small sample are under 2%."""
    rows = surveys.sample(surveys.population("gaussian", clusters=1000), 400, seed=0)
    return rows.assign(y=rows.y + 2 * rows.z, half=(rows.index % 2).astype(int))


@pytest.fixture(scope="module")
def fit(data):
    return exact("y ~ x * z + half", data, **DESIGN)


@pytest.fixture(scope="module")
def part():
    """Half of each stratum's four clusters are in the subpopulation."""
    rng, cluster = np.random.default_rng(5), np.arange(320).repeat(5)
    rows = pd.DataFrame({"cluster": cluster, "stratum": cluster // 4, "w": 5.0})
    y = rng.normal(0, 2, 80)[rows.stratum] + rng.normal(size=len(rows))
    return rows.assign(y=y, x=y + rng.normal(size=len(rows)), inside=cluster % 4 < 2)


@pytest.fixture(scope="module")
def rows():
    rng, cluster = np.random.default_rng(1), np.arange(200).repeat(10)
    y = rng.normal(size=200)[cluster] + rng.normal(size=len(cluster))
    return pd.DataFrame({"y": y, "cluster": cluster, "g": np.where(cluster < 6, "few", "many")})


class TestAverages:
    def test_the_schools_mean_matches_svymean(self):
        """svymean(~api00, svydesign(~1, strata = ~stype, weights = ~pw, data = apistrat))."""
        if not (path := REFERENCE / "schools-survey" / "data.csv").exists():
            pytest.skip("no reference data")
        # Each stratum has a weight of its own.
        design = {"survey_weights": "pw", "strata": "pw"}
        found = exact("api00 ~ ell + meals", pd.read_csv(path), **design).average()
        assert found["mean"].iloc[0] == pytest.approx(662.29, abs=0.1)
        assert found.sd.iloc[0] == pytest.approx(9.536, rel=0.025)

    def test_domains_and_their_contrast_match_the_weighted_means(self, fit, data):
        draws = fit.average_draws(by="half")
        each = [of_mean(data, data.half == k) for k in (0, 1)]
        found = [draws[0].std(), draws[1].std(), (draws[1] - draws[0]).std()]
        expected = [linearised(data, own) for own in (*each, each[1] - each[0])]
        np.testing.assert_allclose(found, expected, rtol=0.04)

    def test_the_two_errors_are_correlated(self, data):
        """A straight line misses this curve, so large residuals go with large predictions."""
        data = data.assign(z=data.z.clip(-1.5, 1.5))
        data = data.assign(y=np.exp(data.z) * (data.z > 0) + 0.1 * data.x, w=np.exp(-data.z / 2))
        fit = exact("y ~ z", data, **DESIGN)
        expected = linearised(data, of_mean(data))
        predicted = data.assign(y=fit.predict(data)["mean"])
        apart = np.hypot(fit.average(data).sd.iloc[0], linearised(data, of_mean(predicted)))
        assert abs(apart / expected - 1) > 0.12
        assert fit.average().sd.iloc[0] == pytest.approx(expected, rel=0.05)

    def test_a_share_matches_the_weighted_share(self, data):
        data = data.assign(y=1.0 * (data.y > 1))
        found = br.logistic("y ~ x + z", data, **DESIGN).fit().average().iloc[0]
        assert found["mean"] == pytest.approx(np.average(data.y, weights=data.w), abs=0.002)
        assert found.sd == pytest.approx(linearised(data, of_mean(data)), rel=0.06)

    def test_separate_calls_contrast_as_one(self, fit):
        low, high = (fit.average_draws(at={"x": x}).to_numpy() for x in (0, 1))
        effect = fit.effect_draws("x").to_numpy()
        assert (high - low - effect).std() < 0.05 * effect.std()

    def test_rows_that_are_passed_are_taken_as_given(self, fit, data):
        assert fit.average(data).sd.iloc[0] < 0.6 * fit.average().sd.iloc[0]


class TestSubpopulations:
    @pytest.mark.filterwarnings("ignore:Dropped")
    @pytest.mark.parametrize("clusters", ["cluster", None])
    @pytest.mark.parametrize("by", ["zero weights", "gaps", "with_data"])
    def test_an_emptied_unit_still_counts(self, part, by, clusters):
        design, zeroed = DESIGN | {"clusters": clusters}, part.assign(w=part.w * part.inside)
        model = {
            "zero weights": lambda: br.linear("y ~ 1", zeroed, **design),
            "gaps": lambda: br.linear(
                "y ~ 1", part.assign(y=part.y.where(part.inside)), missing="drop", **design
            ),
            "with_data": lambda: br.linear("y ~ 1", part, **design).with_data(zeroed),
        }[by]()
        units = part if clusters else part.assign(cluster=part.index)
        found = model.fit("exact", draws=5000).draws().Intercept.std()
        assert found == pytest.approx(linearised(units, of_mean(zeroed)), rel=0.035)

    def test_other_rows_bring_their_own_count(self, part):
        model = br.linear("y ~ 1", part.assign(w=part.w * part.inside), **DESIGN)
        assert "160 clusters outside the fit" in str(model)
        assert "outside the fit" not in str(model.with_data(part))

    def test_an_average_counts_them_too_after_saving(self, part, tmp_path):
        zeroed = part.assign(w=part.w * part.inside)
        fit = exact("y ~ x", zeroed, **DESIGN)
        assert fit.average().sd.iloc[0] == pytest.approx(
            linearised(part, of_mean(zeroed)), rel=0.04
        )
        fit.save(tmp_path / "fit.nc")
        pd.testing.assert_frame_equal(br.load(tmp_path / "fit.nc").average(), fit.average())

    def test_a_frequency_of_zero_was_never_sampled(self, part):
        model = br.linear("y ~ 1", part, weights=1 * part.inside, clusters="cluster")
        assert "outside the fit" not in str(model)


class TestDegreesOfFreedom:
    @pytest.mark.parametrize("formula", ["y ~ g", "y ~ 0 + g", "y ~ I(g == 'few')"])
    def test_each_subgroup_gets_students_interval_on_its_own_clusters(self, rows, formula):
        means = rows.groupby(["g", "cluster"]).y.mean().groupby("g")
        found = exact(formula, rows, clusters="cluster").average(by="g").sd
        np.testing.assert_allclose(found, means.sem() * student(means.size() - 1), rtol=0.05)

    def test_so_does_a_subgroup_of_few_rows(self, rows):
        rows = rows[::10]
        found = exact("y ~ g", rows, survey_weights=1).average(by="g").sd
        y = rows.groupby("g").y
        np.testing.assert_allclose(found, y.sem() * student(y.size() - 1), rtol=0.05)

    def test_so_does_a_domain_that_the_model_does_not_know(self, rows):
        rows = rows.assign(x=rows.y, y=rows.y + 1e-3 * np.sin(rows.index))
        means = rows.groupby(["g", "cluster"]).y.mean().groupby("g")
        found = exact("y ~ x", rows, clusters="cluster").average(by="g").sd
        np.testing.assert_allclose(found, means.sem() * student(means.size() - 1), rtol=0.05)


def test_sigma_allows_for_the_noise_that_weighted_coefficients_absorb():
    """Without that allowance it is 7% too small, and the mean of 12 fits has an error of 1.5%."""
    found = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x, y, w = rng.normal(size=(300, 30)), rng.normal(size=300), rng.choice([1, 1, 1, 12], 300)
        sigma = br.linear(x, y, survey_weights=w).fit("exact", draws=250).draws().sigma.median()
        found.append(sigma / np.sqrt(np.average(y**2, weights=w)))
    assert np.mean(found) == pytest.approx(1, abs=0.03)


def states(seed, sd=0.0, cluster_sd=0.0, weight_sd=1.0):
    """50 states of 4 clusters of 15 rows, with weights that are pure noise."""
    rng, cluster = np.random.default_rng(seed), np.arange(200).repeat(15)
    x, noise, log_weights = rng.normal(size=(3, len(cluster)))
    y = rng.normal(0, sd, 50)[cluster // 4] + rng.normal(0, cluster_sd, 200)[cluster] + noise
    weights = np.exp(weight_sd * log_weights)
    return pd.DataFrame({"y": y, "x": x, "g": cluster // 4, "cluster": cluster, "w": weights})


class TestLearnedScales:
    def test_noisy_weights_invent_no_group_sd(self):
        """Taken at face value, they give 0.19 [0.15, 0.24]."""
        draws = br.linear("y ~ x + (1 | g)", states(0), survey_weights="w").fit().draws()
        assert draws[GROUP_SD].quantile(0.05) < 0.07

    def test_clusters_invent_no_group_sd(self):
        """The states' means vary by 0.4 for their clusters alone."""
        rows = states(0, cluster_sd=0.8, weight_sd=0)
        ours = br.linear("y ~ x + (1 | g)", rows, clusters="cluster").fit().draws()[GROUP_SD]
        nested = br.linear("y ~ x + (1 | g) + (1 | cluster)", rows).fit().draws()[GROUP_SD]
        levels = [0.05, 0.5, 0.95]
        np.testing.assert_allclose(ours.quantile(levels), nested.quantile(levels), atol=0.05)

    def test_noisy_weights_invent_no_wiggles(self):
        """The weights leave 1,100 rows' worth of information, as the power shows."""
        rows = states(1)
        fit = br.linear("y ~ s(x)", rows, survey_weights="w").fit()
        kish = rows.w.mean() ** 2 / (rows.w**2).mean()
        assert fit.diagnostics().values["likelihood_power"] == pytest.approx(kish, rel=0.3)
        curve = fit.predict({"x": np.linspace(-2, 2, 21)})
        assert (curve["mean"].abs() < 3 * curve.sd).all()

    def test_slopes_still_follow_weights_that_differ_between_levels(self):
        rows = states(2, sd=0.3, weight_sd=0)
        heavy = rows.g < 10
        rows = rows.assign(w=np.where(heavy, 8.0, 1.0), y=rows.y + heavy * rows.x)
        draws = br.linear("y ~ x + (1 | g)", rows, survey_weights="w").fit().draws()
        fixed = exact("y ~ x + C(g)", rows, survey_weights="w").draws().x
        assert draws.x.mean() == pytest.approx(fixed.mean(), abs=0.3 * fixed.std())
        assert draws.x.std() == pytest.approx(fixed.std(), rel=0.1)

    def test_levels_that_were_drawn_unequally_count_by_their_weights(self):
        rng, g = np.random.default_rng(3), np.arange(150).repeat(20)
        effects = rng.normal(size=20_000)
        chance = 0.3 + special.expit(3 * effects) + effects**2
        drawn = rng.choice(len(effects), 150, p=chance / chance.sum())
        rows = pd.DataFrame({"g": g, "w": 1 / chance[drawn][g], "x": rng.normal(size=len(g))})
        rows["y"] = effects[drawn][g] + 0.3 * rng.normal(size=len(g))
        draws = br.linear("y ~ x + (1 | g)", rows, survey_weights="w", clusters="g").fit().draws()
        mean = np.average(effects[drawn], weights=1 / chance[drawn])
        sd = np.sqrt(np.average((effects[drawn] - mean) ** 2, weights=1 / chance[drawn]))
        assert effects[drawn].std() > 1.25 * sd
        assert draws.Intercept.mean() == pytest.approx(mean, abs=0.03)
        assert draws[GROUP_SD].median() == pytest.approx(sd, rel=0.05)

    @pytest.mark.slow
    @pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning")  # One short chain each.
    def test_a_group_sd_covers_under_weights_and_clusters(self):
        held = []
        for seed in range(200):
            rows = states(seed, sd=0.3, cluster_sd=0.4, weight_sd=0.7)
            model = br.linear("y ~ x + (1 | g)", rows, survey_weights="w", clusters="cluster")
            low, high = model.fit(chains=1).draws()[GROUP_SD].quantile([0.05, 0.95])
            held.append(low < 0.3 < high)
        assert 0.84 < np.mean(held) < 0.96  # The Monte Carlo error is 0.02.
