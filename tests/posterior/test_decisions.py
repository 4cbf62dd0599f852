"""``best``, ``rope=`` and ``interval="hdi"``, against the Beta posterior of an A/B test."""

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import integrate, optimize, stats

import bayesreg as br

ARMS = pd.DataFrame({"arm": ["A", "B", "C"], "k": [4, 12, 9], "n": [100, 150, 140]})
# A logistic prior on each arm's log odds is a uniform one on its rate.
BETAS = [stats.beta(1 + k, 1 + n - k) for k, n in zip(ARMS.k, ARMS.n, strict=True)]
GRID = np.linspace(0, 0.4, 4001)


@pytest.fixture(scope="module")
def arms():
    priors = {"*": br.Prior("Logistic", mu=0, s=1)}
    return br.glm("k ~ 0 + arm", ARMS, family="binomial", trials="n", priors=priors).fit(draws=5000)


@pytest.mark.parametrize("higher", [True, False])
def test_best_agrees_with_the_beta_posterior(arms, higher):
    beaten = np.array([b.cdf(GRID) if higher else b.sf(GRID) for b in BETAS])
    winning = [b.pdf(GRID) * np.delete(beaten, k, 0).prod(axis=0) for k, b in enumerate(BETAS)]
    best_rate = integrate.simpson(GRID * sum(winning), x=GRID)
    table = arms.best("arm", higher=higher)
    assert list(table) == ["mean", "lower", "upper", "p_best", "expected_loss"]
    assert list(table.index) == ["A", "B", "C"]
    for column, exact in {
        "p_best": integrate.simpson(winning, x=GRID),
        "expected_loss": [abs(best_rate - b.mean()) for b in BETAS],
    }.items():
        errors = pd.Series(table.attrs[f"mcse_{column}"])
        assert (abs(table[column] - exact) < 4 * errors).all()
        assert (errors < 0.06 * table[column]).all()
    assert table.p_best.sum() == pytest.approx(1)


def test_the_rope_agrees_with_the_beta_posterior(arms):
    a, b, _ = BETAS
    below, above = (integrate.simpson(a.pdf(GRID) * b.sf(GRID + d), x=GRID) for d in (-0.01, 0.02))
    row = arms.effects("arm", rope=(-0.01, 0.02)).loc["arm: B - A"]
    exact = [1 - below, below - above, above]
    np.testing.assert_allclose(row[["p_below", "p_rope", "p_above"]], exact, atol=4 * 0.5 / 120)
    signs = arms.effects("arm", rope=0)
    assert (signs.p_rope == 0).all()
    assert list(signs.p_above) == list(arms.effects("arm", rope=1, kind="ratio").p_above)
    over = arms.average(at={"arm": ["B"]}, rope=0.1).p_above.item()
    assert over == pytest.approx(b.sf(0.1), abs=4 * 0.5 / 120)
    assert arms.summary(rope=(-np.inf, -3)).p_rope["arm[A]"] == arms.probability("arm[A]", below=-3)


def test_the_hdi_is_the_shortest_interval(arms):
    a = BETAS[0]
    start = optimize.minimize_scalar(lambda p: a.ppf(p + 0.9) - a.ppf(p), bounds=(0, 0.1)).x
    table = arms.average(at={"arm": ["A"]}, interval="hdi")
    # Its ends converge as the cube root of the draws. The equal-tailed ones lie 0.2 sd higher.
    np.testing.assert_allclose(
        table[["lower", "upper"]].iloc[0], a.ppf([start, start + 0.9]), atol=0.1 * a.std()
    )
    assert (table.attrs["interval"], table.attrs["prob"]) == ("hdi", 0.9)
    for found, draws in [
        (arms.summary(interval="hdi", prob=0.8), arms.draws()),
        (arms.effects("arm", interval="hdi", prob=0.8), arms.effect_draws("arm")),
    ]:
        theirs = array_stats.hdi(draws.to_numpy().T, prob=0.8)
        np.testing.assert_array_equal(found[["lower", "upper"]], theirs)


@pytest.fixture(scope="module")
def clinics():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"clinic": np.arange(360) % 12, "x": rng.normal(size=360)})
    data = data.assign(t=rng.integers(0, 2, 360), new=rng.integers(0, 2, 360))
    y = data.x + data.clinic / 4 + 0.5 * data.t * data.new + rng.normal(size=360)
    return br.linear("y ~ x + t:new + (1 | clinic)", data.assign(y=y)).fit()


def test_the_levels_of_a_group_term_can_be_ranked(clinics):
    effects = clinics.draws().filter(like="|clinic[").to_numpy()
    table = clinics.best("clinic")
    assert list(table.index) == list(range(12))
    np.testing.assert_allclose(table.p_best, np.bincount(effects.argmax(axis=1), None, 12) / 4000)


def test_levels_that_tie_share_their_chance(clinics):
    table = clinics.best("t", by="new")
    assert list(table.xs(0, level="new").p_best) == [0.5, 0.5]
    assert list(table.xs(0, level="new").expected_loss) == [0, 0]
    assert table.p_best[1, 1] == clinics.probability("t:new")


def test_numbers_are_ranked_only_if_they_are_listed(clinics):
    with pytest.raises(br.BayesRegError, match="'x' is a numeric column.*values="):
        clinics.best("x")
    assert list(clinics.best("x", values=[0, 0.5], higher=False).p_best) == [1, 0]


def test_a_saved_fit_decides_alike(clinics, tmp_path):
    clinics.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(br.load(tmp_path / "fit.nc").best("t"), clinics.best("t"))


def test_a_loss_without_a_stable_mean_is_nan():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(90) % 3, "arm": ["a"] * 45 + ["b"] * 45})
    data["y"] = rng.poisson(np.array([1, 10, 60])[data.g])
    fit = br.glm("y ~ arm + (1 | g)", data, family="poisson").fit()
    with pytest.warns(br.EstimateWarning) as caught:
        table = fit.best("arm")
    assert "expected_loss is NaN" in str(caught[-1].message)
    assert table.expected_loss.isna().all()
    assert table.p_best["b"] == fit.probability("arm[T.b]")


def test_a_summary_can_leave_out_the_levels(clinics):
    names = ["Intercept", "x", "t:new", "sigma", "sd(Intercept|clinic)"]
    assert clinics.summary(groups=False).equals(clinics.summary().loc[names])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda f: f.effects(rope=(2, -2)), r"reversed.*\(-2, 2\)"),
        (lambda f: f.average(rope=[2, 1]), "reversed"),
        (lambda f: f.summary(rope=(0, np.nan)), "two numbers"),
        (lambda f: f.summary(rope=(1, 2, 3)), "two numbers"),
        (lambda f: f.summary(rope="wide"), "two numbers"),
        (lambda f: f.summary(rope=True), "two numbers"),
        (lambda f: f.effects(rope=2), r"rope=\(-2, 2\) for the range, or rope=\(2, 2\)"),
        (lambda f: f.effects(rope=0, kind="ratio"), "no effect at 1"),
        (lambda f: f.effects(rope=(-0.1, 0.1), kind="ratio"), "no effect at 1"),
        (lambda f: f.effects(interval="hpd"), "'eti', 'hdi'"),
        (lambda f: f.summary(groups="population"), "True or False"),
        (lambda f: f.best("Arm"), "Did you mean 'arm'"),
        (lambda f: f.best("arm", higher="no"), "True or False"),
        (lambda f: f.best("arm", values=["A", "Z"]), "Unknown level"),
    ],
)
def test_bad_options_are_refused(arms, ask, message):
    with pytest.raises(br.BayesRegError, match=message):
        ask(arms)


@pytest.fixture(scope="module")
def classes():
    """Twelve classes with the same pupils, in four schools; ids are too long for a float."""
    rng = np.random.default_rng(0)
    k = np.arange(120) // 10
    data = pd.DataFrame({"id": 2**60 + 1 + 10**6 * k, "school": k // 3, "small": k % 2 > 0})
    data = data.assign(x=np.arange(120) % 10, town=np.where(k < 6, "east", "west"))
    y = 0.1 * data.x + data.school + data.small + rng.normal(0, 0.5, 12)[k] + rng.normal(size=120)
    return data.assign(y=y)


@pytest.fixture(scope="module")
def nested(classes):
    return br.linear("y ~ x + small + (1 | school) + (1 | id)", classes).fit()


def test_a_group_is_ranked_with_its_own_school_and_traits(nested, classes):
    means = nested.average_draws(by="id")
    table = nested.best("id")
    assert list(table.index) == list(classes.id.unique())
    np.testing.assert_allclose(table["mean"], means.mean())
    np.testing.assert_allclose(table.p_best, means.eq(means.max(axis=1), axis=0).mean())
    assert "Each id keeps its own small, school" in table.attrs["estimand"]


@pytest.mark.parametrize("by", ["school", "small", "town"])
def test_groups_compete_only_where_they_lie(nested, classes, by):
    means = nested.average_draws(by="id")
    table = nested.best("id", by=by)
    assert len(table) == 12
    for label, ids in classes.groupby(by).id.unique().items():
        losses = means[ids].rsub(means[ids].max(axis=1), axis=0)
        np.testing.assert_allclose(table.xs(label, level=by).expected_loss, losses.mean())


def test_a_home_may_come_as_an_array_or_with_other_rows(nested, classes):
    expected = nested.best("id", by="town")
    assert "Each id competes only within its own town" in expected.attrs["estimand"]
    renamed = classes.rename(columns={"town": "place"})
    for options in (
        {"by": classes.town},
        {"by": classes.town.to_numpy()},
        {"by": classes.id.map(classes.groupby("id").town.first())},
        {"by": "place", "data": renamed},
    ):
        np.testing.assert_allclose(nested.best("id", **options), expected)
    with pytest.raises(br.BayesRegError, match="do not show where"):
        nested.best("id", by="place", data=renamed[10:])
    assert len(nested.best("id", by=classes.x > 4)) == 24


def test_the_rows_of_one_town_do_not_bring_every_group_there(nested, classes, tmp_path):
    nested.save(tmp_path / "fit.nc")
    loaded = br.load(tmp_path / "fit.nc")
    east = classes.query("town == 'east'")
    with pytest.raises(br.BayesRegError, match="do not show where"):
        loaded.best("id", by="town", data=east)
    table = loaded.best("id", by="town", data=east, values=east.id.unique())
    np.testing.assert_allclose(table, nested.best("id", by="town").xs("east", level="town"))
    assert len(loaded.best("id", by="town", data=classes.assign(town="east"))) == 12


def test_a_gap_in_a_home_does_not_split_its_group(classes):
    rows = classes.assign(town=classes.town.mask(classes.x == 0))
    fit = br.linear("y ~ 1 + (1 | id)", rows).fit()
    means = fit.average_draws(by="id")
    table = fit.best("id", by="town", data=rows.dropna())
    assert len(table) == 12
    for town, ids in classes.groupby("town").id.unique().items():
        best = means[ids].eq(means[ids].max(axis=1), axis=0)
        np.testing.assert_allclose(table.xs(town, level="town").p_best, best.mean())


@pytest.fixture(scope="module")
def numbered(classes):
    """The classes, numbered from 1 within each school. The first school lacks a third."""
    rows = classes.assign(room=np.arange(120) // 10 % 3 + 1).query("school > 0 or room < 3")
    return rows, br.linear("y ~ x + small + (1 | school/room)", rows).fit()


def test_classes_that_are_numbered_within_schools_are_ranked_as_they_are(numbered):
    rows, fit = numbered
    means = fit.average_draws(by=["room", "school"])
    top = means.T.groupby(level="school").transform("max").T
    for data in (None, rows):
        table = fit.best("room", by="school", data=data)
        assert list(table.index) == list(means.columns)
        np.testing.assert_allclose(table["mean"], means.mean())
        np.testing.assert_allclose(table.p_best, means.eq(top).mean())
        np.testing.assert_allclose(table.expected_loss, (top - means).mean(), atol=1e-12)
        with pytest.raises(br.BayesRegError, match=r"pass by=\['school'\]"):
            fit.best("room", data=data)


def test_a_row_takes_no_class_number_to_another_school(numbered):
    rows, fit = numbered
    draws = fit.draws()
    shared = draws.Intercept + rows.x.mean() * draws.x
    shared += rows.small.mean() * draws.filter(like="small").iloc[:, 0]
    means = draws[[f"Intercept|school[{k}]" for k in range(4)]].add(shared, axis=0)
    table = fit.best("school", data=rows)
    np.testing.assert_allclose(table["mean"], means.mean())
    np.testing.assert_allclose(table.p_best, means.eq(means.max(axis=1), axis=0).mean())
    assert "over the distribution of the school:room effects" in table.attrs["estimand"]
    # A class that is named is that very class.
    own = fit.average(rows.query("school == 1 and room == 2"), at={"school": 1, "room": 2})
    assert own["mean"].item() == pytest.approx(fit.average(by=["school", "room"])["mean"][1, 2])


@pytest.fixture(scope="module")
def trial():
    """Two arms at each of nine sites in three regions, with two plots in each arm of a site."""
    rng = np.random.default_rng(0)
    k = np.arange(144)
    data = pd.DataFrame({"region": k // 48, "site": k // 16, "arm": k // 8 % 2, "plot": k // 4 % 2})
    y = sum(rng.normal(size=144)[k // size] for size in (48, 16, 8, 4, 1))
    return data.assign(x=rng.normal(size=144), y=y)


@pytest.mark.parametrize("labels", [3, 9], ids=["reused", "unique"])
def test_a_site_that_is_set_with_its_region_keeps_its_own_arms(trial, labels):
    rows = trial.assign(site=trial.site % labels)
    fit = br.linear("y ~ arm + (1 | region/site) + (1 | region:site:arm)", rows).fit()
    draws = fit.draws()
    expected = draws[["Intercept", "Intercept|region[0]", "Intercept|region:site[0:1]"]].sum(axis=1)
    arms = draws[[f"Intercept|region:site:arm[0:1:{arm}]" for arm in (0, 1)]]
    expected += (draws.arm + arms.sum(axis=1)) / 2
    found = fit.average_draws(rows, at={"region": 0, "site": 1})
    np.testing.assert_allclose(found.iloc[:, 0], expected)
    # Without its site, a row has no arm of a site in another region either.
    found = fit.average_draws(rows, at={"region": 0})
    expected = draws.Intercept + draws["Intercept|region[0]"] + draws.arm / 2
    np.testing.assert_allclose(found.iloc[:, 0], expected)


def test_a_fit_without_rows_ranks_the_numbered_classes_that_it_fitted(numbered, tmp_path):
    rows, fit = numbered
    fit.save(tmp_path / "fit.nc", include_data=False)
    loaded = br.load(tmp_path / "fit.nc")
    expected = fit.best("room", by="school")
    # The first school has no third class in the fit.
    for data in (rows, pd.concat([rows, rows[:10].assign(room=3)])):
        pd.testing.assert_frame_equal(loaded.best("room", by="school", data=data), expected)
    fewer = rows.query("school != 1 or room != 2")
    with pytest.raises(br.BayesRegError, match="Pass the training rows"):
        loaded.best("room", by="school", data=fewer)
    assert len(loaded.best("room", by="school", data=fewer, values=[1, 3])) == 7


def test_effects_that_treat_the_groups_differently_each_say_how(trial):
    fit = br.linear("y ~ x + arm + (1 | site/arm) + (0 + x | site:arm:plot)", trial).fit()
    draws = fit.draws()
    table = fit.effects(data=trial)
    own = draws.x + draws.filter(regex=r"^x\|site:arm:plot\[").mean(axis=1)
    assert table["sd"]["x"] == pytest.approx(own.std())
    x, arm = (fit.effects(name, data=trial).attrs["estimand"] for name in ("x", "arm"))
    assert "averaged over" not in x
    assert "averaged over the distribution of the site:arm:plot effects" in arm
    assert table.attrs["estimand"] == f"For x: {x} For arm: {arm}"


def test_ranking_groups_needs_their_rows(nested, classes, tmp_path):
    nested.save(tmp_path / "fit.nc", include_data=False)
    loaded = br.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(loaded.best("id", data=classes), nested.best("id"))
    for data in (None, classes.head(20)):
        with pytest.raises(br.BayesRegError, match="Pass the training rows"):
            loaded.best("id", data=data)


def test_groups_of_one_row_are_adjusted_with_a_warning():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": range(20), "x": rng.normal(size=20), "se": 0.5})
    data["y"] = 3 * data.x + rng.normal(size=20)
    fit = br.linear("y ~ x + (1 | g)", data, sigma="se").fit()
    with pytest.warns(br.EstimateWarning, match="adjusted for 'x'"):
        table = fit.best("g")
    np.testing.assert_allclose(table["mean"], fit.average(at={"g": range(20)})["mean"])


def test_levels_that_cannot_differ_are_not_ranked(clinics):
    with pytest.raises(br.BayesRegError, match="nothing to choose"):
        clinics.best("clinic", groups=False)
    with pytest.raises(br.BayesRegError, match="one number for all rows"):
        clinics.best("clinic", parameter="sigma")


@pytest.mark.parametrize(
    "levels",
    [2**60 + np.arange(3), pd.date_range("2020-01-01", periods=3), np.float32([0.1, 0.2, 0.3])],
)
def test_levels_are_matched_however_they_are_stored(levels):
    data = pd.DataFrame({"g": levels.repeat(10), "y": np.arange(30.0)})
    fit = br.linear("y ~ C(g)", data).fit("exact")
    found = fit.effect_draws("g", pairs={"last": {levels[2]: 1, levels[0]: -1}})
    np.testing.assert_allclose(found["last"], fit.draws().iloc[:, 2])
    assert list(fit.best("g").p_best) == [0, 0, 1]


def test_equal_averages_have_a_ratio_of_exactly_one():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(60) % 3, "on": np.arange(60) % 2, "y": rng.poisson(4, 60)})
    fit = br.glm("y ~ on:C(g)", data, family="poisson").fit()
    pairs = {"rest": {0: -1, 1: 0.3, 2: 0.7}}
    assert fit.effects("g", by="on", pairs=pairs, kind="ratio", rope=1).p_rope["rest", 0] == 1


def test_a_long_tail_does_not_round_away_a_printed_interval():
    data = pd.DataFrame({"y": [3, 4, 5, 4] * 8})
    fit = br.glm("y ~ 1", data, family="negativebinomial").fit()
    row = fit.summary().loc["alpha"]
    assert row.sd > 1000 * row.lower
    (line,) = (line for line in str(fit).splitlines() if line.startswith("alpha"))
    lower, upper = map(float, line.split()[-2:])
    assert (lower, upper) == (pytest.approx(row.lower, rel=0.1), pytest.approx(row.upper, rel=0.01))


def test_tables_record_what_they_are_of():
    data = br.datasets.load("penguins").dropna()
    formula = "sex ~ year + C(species, Treatment('Chinstrap')) + C(island, Sum)"
    fit = br.logistic(formula, data, event="male").fit()
    said = fit.average(at={"species": ["Adelie"]}).attrs["estimand"]
    assert said.endswith("other predictors as observed. Every row is given the species shown.")
    assert fit.predict(data.head(), prob=0.8).attrs == {"prob": 0.8, "interval": "eti"}
    ratios = fit.odds_ratios()
    assert ratios.attrs["statistic"] == "Odds ratio"
    assert ratios.attrs["effects"] == {
        ratios.index[k]: ("species", "", level, "Chinstrap")
        for k, level in [(1, "Adelie"), (2, "Gentoo")]
    }
