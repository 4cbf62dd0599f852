"""What `br.table` shows of fits and of their effects."""

import re

import numpy as np
import pandas as pd
import pytest
import simulated

import bayesreg as br


@pytest.fixture(scope="module")
def crude(penguins):
    return br.linear("body_mass_g ~ species", penguins).fit("exact")


@pytest.fixture(scope="module")
def adjusted(penguins):
    labelled = penguins.copy()
    labelled.attrs["labels"] = {"body_mass_g": "Mass (g)", "flipper_length_mm": "Flipper"}
    formula = "body_mass_g ~ C(species, Treatment('Gentoo')) * sex + log(flipper_length_mm)"
    return br.linear(formula, labelled).fit("exact")


def numbers(table, model=""):
    found = table.to_frame(numbers=True).query("model == @model")
    return found.set_index(["section", "heading", "term"])[["estimate", "lower", "upper"]]


def notes(table):
    return " ".join(table.to_frame().attrs["notes"])


def test_levels_meet_in_one_row_whatever_the_reference(crude, adjusted):
    table = br.table({"crude": crude, "adjusted": adjusted}, prob=0.8)
    frame = table.to_frame()
    assert list(frame.index) == [
        *("Intercept", "species", "Adelie", "Chinstrap", "Gentoo", "sex", "female", "male"),
        *("log(Flipper)", "species × sex", "Adelie × male", "Chinstrap × male"),
        *(
            "Other parameters",
            "Residual sd (sigma)",
            "Response",
            "Family",
            "Observations",
            "Method",
        ),
    ]
    assert list((frame.loc[["Adelie", "Gentoo"]] == "reference").to_numpy().flat) == [1, 0, 0, 1]
    assert frame.crude["male"] == ""
    assert list(frame.loc["Response"]) == ["Mass (g)", "Mass (g)"]
    for name, fit in {"crude": crude, "adjusted": adjusted}.items():
        expected = fit.summary(prob=0.8)[["mean", "lower", "upper"]]
        np.testing.assert_allclose(numbers(table, name).dropna(), expected)
    assert "80% equal-tailed" in notes(table)
    assert re.search("adjusted: .*in an interaction", notes(table))


def test_the_cells_of_an_interaction_are_labelled_by_their_levels():
    data = simulated.table(n=240).assign(a=[*"pqr"] * 80, b=[*"uvwx"] * 60)
    fit = br.linear("y ~ a * b * x", data).fit("exact")
    found = numbers(br.table(fit)).estimate.droplevel(0)
    assert found["a × b × x", "r × v"] == pytest.approx(fit.draws()["a[T.r]:b[T.v]:x"].mean())
    assert found["a × b", "q × x"] == pytest.approx(fit.draws()["a[T.q]:b[T.x]"].mean())


def test_rows_meet_only_where_they_mean_the_same():
    data = simulated.table(n=240).assign(a=[*"pqr"] * 80, b=[*"uvwx"] * 60)
    formulas = "a * b", "b * a", "0 + a", "x + x:a", "x:a", "C(a, Sum) * x"
    fits = [br.linear(f"y ~ {formula}", data).fit("exact") for formula in formulas]
    table = br.table([*fits, fits[0].effects("a")])

    def estimate(k, *place):
        return numbers(table, f"({k})").estimate[("", *place)]

    for k, place, name in [
        (1, ("a × b", "r × v"), "a[T.r]:b[T.v]"),
        (2, ("a × b", "r × v"), "b[T.v]:a[T.r]"),
        (3, ("a (each level)", "q"), "a[q]"),
        (4, ("x × a", "q"), "x:a[T.q]"),
        (5, ("x × a (each level)", "q"), "x:a[q]"),
    ]:
        assert estimate(k, *place) == pytest.approx(fits[k - 1].draws()[name].mean())
    assert estimate(7, "a", "q") == fits[0].effects("a")["mean"].iloc[0]
    assert list(table.to_frame().index).count("a") == 1
    assert "(4): The reference level of a is p." in notes(table)
    assert re.search(r"\(6\): [^.]*averaged over its levels", notes(table))


def test_labels_that_coincide_or_are_blank_lose_no_number():
    data = simulated.table(n=240).assign(
        a=pd.Categorical(["reference", ""] * 120, ["reference", ""])
    )
    data["y"] += data.g.map(dict(zip("abcdef", range(6), strict=True))) * (data.x + data.z)
    data.attrs["labels"] = {"x": "Years", "z": "Years"}
    fit = br.linear("y ~ x + z + a + (0 + x + z || g)", data).fit()
    expected = fit.summary(groups=False)[["mean", "lower", "upper"]]
    for labels, shown in [
        ({}, ["Years (x)", "Years (z)"]),
        ({"x": "", "z": " "}, ["x", "z"]),
        ({"x": "Same", "z": "Same"}, ["Same", "Same"]),
    ]:
        found = numbers(br.table(fit, labels=labels)).dropna()
        np.testing.assert_allclose(found, expected)
        assert list(found.index.get_level_values("term")[1:4]) == [*shown, "(blank)"]


def test_a_column_with_two_labels_keeps_two_rows():
    fits = []
    for label in "Age", "Income":
        data = simulated.table()
        data.attrs["labels"] = {"g": label}
        fits.append(br.linear("y ~ g", data).fit("exact"))
    assert {"Age", "Income"} < set(br.table(fits).to_frame().index)


def test_ratios_of_a_standardised_log_are_refused():
    fit = br.linear("log(y) ~ x", simulated.table("gamma")).fit("exact")
    with pytest.raises(br.BayesRegError, match="divides log.y. by its sd"):
        br.table(fit, exp=True, standardized=True)


def test_a_long_tail_leaves_the_near_end_its_digits():
    frame = pd.DataFrame({"mean": [-20.0], "lower": [-6543.0], "upper": [-4.0]}, ["x"])
    assert br.table(frame).to_frame().iloc[0, 0] == "-20 (-6543, -4)"


@pytest.mark.parametrize("scale", [1e-7, 1, 1e4])
def test_digits_follow_the_uncertainty(scale):
    data = simulated.table().assign(y=lambda d: scale * (d.y + 1000 * d.x))
    fit = br.linear("y ~ x", data).fit("exact")
    shown = re.findall(r"[-\d.e+]+", br.table(fit).to_frame().iloc[1, 0])
    row = fit.summary().loc["x"]
    assert abs(np.array(shown, float) - row[["mean", "lower", "upper"]]).max() < 0.05 * row.sd
    assert len(re.sub(r"\D", "", shown[0].partition("e")[0]).strip("0")) <= 7


def test_ratios_are_those_of_the_fit(logistic_fit):
    table = br.table(logistic_fit, exp=True)
    expected = logistic_fit.odds_ratios()
    found = numbers(table).droplevel([0, 1])
    np.testing.assert_allclose(found.loc[expected.index], expected[["median", "lower", "upper"]])
    assert list(found.estimate[["Observations", "Events"]]) == [944, 393]
    assert list(table.to_frame()) == ["Odds ratio (90% interval)"]
    assert "the odds of vote = 1" in notes(table)
    assert br.table(expected).to_frame().iloc[0, 0] == table.to_frame().iloc[1, 0]


@pytest.mark.parametrize("family", simulated.EVERY_FAMILY)
def test_every_family_shows_all_its_parameters(family):
    data = simulated.table(family, n=300)
    # Beside a share of zeros, a dispersion mixes slowly.
    draws = 4000 if family.endswith("_negativebinomial") else 1000
    fit = br.glm("y ~ x + z", data, **simulated.options(family)).fit(draws=draws)
    expected = fit.summary()
    np.testing.assert_allclose(
        numbers(br.table(fit)).dropna(), expected[["mean", "lower", "upper"]]
    )
    if family in ("gaussian", "studentt"):
        with pytest.raises(br.BayesRegError, match="identity link"):
            br.table(fit, exp=True)
    else:
        slopes = expected.index.str.contains("Intercept|x$|z$")
        found = numbers(br.table(fit, exp=True)).dropna().lower
        np.testing.assert_allclose(found, expected.lower.mask(slopes, np.exp), rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "options", "heading", "words"),
    [
        ("y ~ x", {"family": "gamma"}, "Ratio of means", "factor on the mean of y"),
        ("y ~ x", {"family": "weibull"}, "Ratio of medians", "factor on the median of y"),
        ("log(y) ~ x", {}, "Ratio", "the geometric mean of y"),
        ("k ~ x", {"family": "poisson"}, "Rate ratio", "factor on the mean of k"),
        ("k ~ x", {"family": "hurdle_poisson"}, "Ratio", "need not be its mean"),
        ("b ~ x", {"family": "bernoulli", "link": "cloglog"}, "Hazard ratio", "hazard of b = 1"),
    ],
)
def test_a_ratio_is_named_for_what_it_is(formula, options, heading, words):
    data = simulated.table("gamma").assign(k=lambda d: d.y.round(), b=lambda d: 1 * (d.y > 1))
    table = br.table(br.glm(formula, data, **options).fit("laplace"), exp=True)
    assert list(table.to_frame()) == [f"{heading} (90% interval)"]
    assert words in notes(table)


def test_groups_smooths_steps_and_further_formulas():
    rng = np.random.default_rng(0)
    data = simulated.table(n=600).assign(site=np.arange(600) // 30, dose=rng.integers(0, 4, 600))
    own = rng.normal(size=(2, 20))[:, data.site]
    data["y"] += own[0] + own[1] * data.z + data.dose + 2 * np.sin(data.x)
    fit = br.linear("y ~ z + s(x) + mo(dose) + (z | site); sigma ~ z", data, weights="w").fit()
    table = br.table(fit, interval="hdi")
    found, summary = numbers(table), fit.summary(interval="hdi")[["mean", "lower", "upper"]]
    for place, name in {
        ("Group effects", "site", "sd of z"): "sd(z|site)",
        ("Group effects", "site", "correlation of Intercept and z"): "cor(Intercept,z|site)",
        ("Formula for sigma (log scale)", "", "z"): "sigma~z",
        ("", "dose", "3"): "mo(dose)",
    }.items():
        np.testing.assert_allclose(found.loc[place], summary.loc[name])
    assert found.estimate["", "dose", "2"] == pytest.approx(fit.effects("dose")["mean"].iloc[1])
    assert found.estimate["", "", "Observations"] == data.w.sum()
    assert found.estimate["", "", "Levels of site"] == 20
    assert f"smooth, {fit.smooths().edf.item():.1f} df" in repr(table)
    scaled = numbers(br.table(fit, standardized=True)).estimate["", "", "z"]
    assert scaled == pytest.approx(fit.summary(standardized=True)["mean"]["z"])


def test_ratios_stand_beside_a_fit_that_is_exponentiated(logistic_fit):
    table = br.table({"fit": logistic_fit, "ratios": logistic_fit.odds_ratios()}, exp=True)
    own = numbers(table, "ratios")
    np.testing.assert_allclose(own, numbers(table, "fit").loc[own.index])


def test_rescaled_probabilities_are_refused(linear_fit):
    effects, best = linear_fit.effects("species", rope=(-200, 200)), linear_fit.best("species")
    for frame in (effects, best):
        for factor in (100, 0.001, -1):
            with pytest.raises(br.BayesRegError, match="no longer probabilities"):
                br.table(factor * frame)
        kilograms = frame.assign(**{k: frame[k] / 1000 for k in ("mean", "lower", "upper")})
        for sound in (kilograms, frame.round(1), frame[:1]):
            found = numbers(br.table(sound)).dropna()
            np.testing.assert_allclose(found, sound[["mean", "lower", "upper"]])


def test_separation_is_stated(logistic_fit):
    data = pd.DataFrame({"y": [0, 1] * 10 + [0] * 3, "site": ["a"] * 20 + ["b"] * 3})
    with pytest.warns(br.EstimateWarning, match="separated"):
        fit = br.logistic("y ~ site", data).fit()
    for each in (fit, fit.odds_ratios(), fit.effects("site", kind="ratio")):
        assert "because the outcomes are separated: 'site[T.b]'" in notes(br.table(each, exp=True))
    assert "separated" not in notes(br.table([logistic_fit, logistic_fit.odds_ratios()]))


def test_censoring_surveys_and_failed_checks_are_stated(tmp_path):
    data = simulated.table().assign(
        psu=np.arange(150) // 3, c=lambda d: d.y > 1, y=lambda d: d.y.clip(upper=1)
    )
    censored = br.linear("y ~ x", data, censored="c").fit("laplace")
    survey = br.linear("y ~ x", data, survey_weights="w", clusters="psu").fit()
    with pytest.warns(br.ConvergenceWarning):
        short = br.linear("y ~ x", data).fit(draws=20)
    table = br.table([censored, survey, short])
    assert list(table.to_frame().loc["Censored"]) == [str(data.c.sum()), "", ""]
    assert list(table.to_frame().loc["Observations"]) == ["150"] * 3
    assert "(2): The survey has weights (w), 50 clusters (psu)" in notes(table)
    assert "the mean of y before censoring" in notes(br.table(censored))
    with pytest.warns(br.EstimateWarning, match="that tail"):
        assert "on the mean response before censoring" in notes(br.table(censored.effects()))
    assert "(3): The fit did not pass" in notes(table)
    assert "did not pass" in notes(br.table(short.effects()))
    censored.save(tmp_path / "fit.nc", include_data=False)
    saved = br.table(br.load(tmp_path / "fit.nc")).to_frame()
    assert saved.equals(br.table(censored).to_frame().drop("Censored"))


def test_effects_keep_their_headings_intervals_and_estimand(adjusted):
    effects = adjusted.effects(prob=0.95, rope=(-50, 50))
    table = br.table(effects, labels={"sex": "Sex"})
    frame = table.to_frame()
    assert list(frame) == ["Estimate (95% interval)", "P(< -50)", "P(-50 to 50)", "P(> 50)"]
    assert list(frame.index) == [
        *(
            "species",
            "Gentoo",
            "Adelie",
            "Chinstrap",
            "Sex",
            "female",
            "male",
            "Flipper",
            "Response",
        )
    ]
    assert frame.iloc[1, 0] == "reference"
    assert list(frame.loc["male"])[1:] == ["< 0.001", "< 0.001", "> 0.999"]
    np.testing.assert_allclose(numbers(table).dropna(), effects[["mean", "lower", "upper"]])
    assert effects.attrs["estimand"] in notes(table)
    with pytest.raises(br.BayesRegError, match="computed with prob=0.95"):
        br.table(effects, prob=0.9)


def test_predictive_intervals_are_not_called_credible(crude, penguins):
    assert "credible" in notes(br.table(crude.average()))
    assert "80% equal-tailed intervals" in notes(br.table(crude.predict(penguins[:2], prob=0.8)))


def test_other_tables_of_answers(adjusted):
    def labels(frame):
        return list(br.table(frame).to_frame().index[:3])

    assert labels(adjusted.effects("species", pairs="sequential"))[1] == "Chinstrap - Adelie"
    assert labels(adjusted.effects("sex", by="island"))[:2] == [
        "sex: male - female",
        "island = Biscoe",
    ]
    assert labels(adjusted.average(at={"sex": ["male"]}, by="island"))[0] == "sex = male"
    assert labels(adjusted.best("sex", by="island")) == [
        "island = Biscoe",
        "sex = female",
        "sex = male",
    ]
    assert labels(adjusted.effects("sex").reset_index()) == ["sex", "female", "male"]
    one_sided = br.table(adjusted.effects("sex", rope=(-np.inf, 5))).to_frame()
    assert list(one_sided)[1:] == ["P(< 5)", "P(> 5)"]
    assert labels(adjusted.best("sex")) == ["sex", "female", "male"]
    assert list(br.table(adjusted.best("sex")).to_frame())[1:] == ["P(best)", "Expected loss"]
    assert list(br.table(adjusted.effects(kind="ratio")).to_frame()) == ["Ratio (90% interval)"]
    bare = pd.DataFrame({"mean": [1.0], "lower": [0.5], "upper": [1.5]}, ["x"])
    assert br.table(bare).to_frame().to_dict() == {
        "Estimate (interval)": {"x": "1.00 (0.50, 1.50)"}
    }


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda f: br.table(f.model), r"Call its fit\(\) first"),
        (lambda f: br.table({}), "one or more"),
        (lambda f: br.table({1: f, "1": f}), "different names"),
        (lambda f: br.table(f, prob=95), "between 0 and 1"),
        (lambda f: br.table(f, labels=["a"]), "labels must map"),
        (lambda f: br.table(f, digits=0), "digits must be"),
        (lambda f: br.table(f.draws()), "rows of 'mean', 'lower', 'upper'"),
        (lambda f: br.table(pd.concat([f.effects(), f.summary()]), prob=0.95), "does not record"),
        (lambda f: br.table(f.effects(), exp=True), "kind='ratio'"),
        (lambda f: br.table(pd.concat([f.effects()] * 2)), "occur twice"),
        (lambda f: br.table(f).to_latex(label="a}b"), "label must be"),
        (lambda f: br.table(f).to_html("no/such/folder/t.html"), "Could not write"),
    ],
)
def test_bad_input_is_refused(crude, ask, message):
    with pytest.raises(br.BayesRegError, match=message):
        ask(crude)
