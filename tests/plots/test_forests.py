"""Coefficients and effects side by side, against the tables that they come from."""

import io

import numpy as np
import pytest
import simulated
from artists import caption, drawn, ticks

import bayesreg as br

ENDS = ["mean", "lower", "upper"]
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.errors.ApproximationWarning")


def read(figure):
    """For each entry of the legend, the mean and interval of its colour on each named row."""
    ax, found = figure.axes[0], {}
    labels = {"C0": None}
    for legend in figure.legends:
        pairs = zip(legend.get_lines(), legend.get_texts(), strict=True)
        labels = {line.get_color(): text.get_text() for line, text in pairs}
    for dots, bars in zip(drawn(ax, "mean"), drawn(ax, "interval"), strict=True):
        own = found[labels[dots.get_color()]] = {}
        for (mean, depth), bar in zip(dots.get_xydata(), bars.get_segments(), strict=True):
            assert bar[0, 1] == depth
            own[ticks(ax)[round(depth)]] = [mean, *bar[:, 0]]
    return found


def assert_draws(found, table, names=None):
    assert list(found) == list(names or table.index)
    np.testing.assert_allclose(list(found.values()), table[ENDS])


@pytest.fixture(scope="module")
def data():
    table = simulated.table()
    return table.assign(y=table.y + 10, h=["u", "v", "v"] * 50)


@pytest.fixture(scope="module")
def fits(data):
    formulas = {"small": "y ~ x", "_large": "y ~ z + x * h"}
    return {name: br.linear(text, data).fit("exact", draws=100) for name, text in formulas.items()}


@pytest.fixture(scope="module")
def links(anes):
    models = {
        k: br.glm("vote ~ age", anes, family="bernoulli", link=k) for k in ("logit", "probit")
    }
    return {link: model.fit("laplace", draws=100) for link, model in models.items()}


def test_each_fit_has_its_own_coefficients_in_its_own_colour(fits):
    figure = br.forest(fits, prob=0.5)
    for name, found in read(figure).items():
        table = fits[name].summary(prob=0.5).drop(["Intercept", "sigma"])
        assert set(found) == set(table.index)
        assert_draws(found, table.loc[list(found)])
    assert ticks(figure.axes[0]) == ["x", "z", "h[T.v]", "x:h[T.v]"]
    assert caption(figure) == "Posterior means with 50% intervals. Not shown: 'Intercept', 'sigma'."
    for text in figure.axes[0].texts:
        name, row = list(fits)[int(text.get_color()[1])], ticks(figure.axes[0])[round(text.xy[1])]
        numbers = [float(part.strip("[],")) for part in text.get_text().split()]
        np.testing.assert_allclose(numbers, read(figure)[name][row], atol=0.005)


def test_names_choose_and_order_the_rows(fits):
    figure = br.forest(fits, ["h", "sigma", "x"])
    assert ticks(figure.axes[0]) == ["h[T.v]", "sigma", "x"]
    assert_draws(read(figure)["small"], fits["small"].summary().loc[["sigma", "x"]])
    assert "their own scales" in caption(figure)
    assert "None of these rows is in small." in caption(br.forest(fits, "z"))


def test_effects_take_the_options_of_the_table(fits, data):
    options = {"by": "h", "weights": "w", "data": data[:60], "prob": 0.8}
    found = read(br.forest(fits, ["x", "z"], effects=True, **options))
    for name, columns in (("small", ["x"]), ("_large", ["x", "z"])):
        rows = [f"{column}, h = {level}" for column in columns for level in "uv"]
        assert_draws(found[name], fits[name].effects(columns, **options), rows)
    fit, options = fits["_large"], options | {"values": [0, 2]}
    rows = ["x: 2 - 0, h = u", "x: 2 - 0, h = v"]
    assert_draws(read(fit.plot.effects("x", **options))[None], fit.effects("x", **options), rows)


def test_a_fit_without_predictors_has_no_effects_to_show(fits, data):
    figure = br.forest(fits | {"null": br.linear("y ~ 1", data).fit("exact")}, effects=True)
    assert_draws(read(figure)["small"], fits["small"].effects())
    assert "None of these rows is in null." in caption(figure)


def test_ratios_are_on_a_log_axis_around_one(fits):
    for kind, scale, line in (("ratio", "log", 1), ("difference", "linear", 0)):
        figure = fits["_large"].plot.effects(kind=kind)
        assert_draws(read(figure)[None], fits["_large"].effects(kind=kind))
        (ax,) = figure.axes
        assert (ax.get_xscale(), drawn(ax, "no effect")[0].get_xdata()[0]) == (scale, line)
        assert ax.get_xlim()[0] < line < ax.get_xlim()[1]


def test_a_negative_ratio_is_not_lost_to_a_log_axis(data):
    fit = br.linear("y ~ h", data.assign(y=data.y - 15 * (data.h == "v"))).fit("exact")
    figure = fit.plot.effects(kind="ratio")
    assert figure.axes[0].get_xlim()[0] < fit.effects(kind="ratio").lower.iloc[0] < 0
    assert "not logarithmic" in caption(figure)


def test_other_links_are_said_to_differ_in_coefficients_but_not_in_effects(links):
    assert "(logit link) for logit; vote = 1 (probit link) for probit" in caption(br.forest(links))
    figure = br.forest(links, effects=True)
    assert "cannot be compared" not in caption(figure)
    assert figure.axes[0].get_xlabel() == "effect: P(vote = 1)"


@pytest.mark.parametrize("effects", [False, True])
def test_other_responses_are_said_to_differ(fits, data, links, anes, effects):
    logged = fits | {"log": br.linear("log(y) ~ x", data).fit("exact")}
    assert "log(y) for log" in caption(br.forest(logged, effects=effects))
    flipped = br.logistic("vote ~ age", anes, event=0).fit("laplace", draws=100)
    pair = {"a": links["logit"], "b": flipped}
    assert "cannot be compared" in caption(br.forest(pair, effects=effects))


def test_one_name_with_two_meanings_is_pointed_out(data, tmp_path):
    every, some = (
        br.linear("y ~ g + scale(x) + z", d).fit("exact") for d in (data, data[data.g != "a"])
    )
    pair = {"all": every, "some": some}
    assert "code g[T.c], scale(x) differently" in caption(br.forest(pair, ["g[T.c]", "scale(x)"]))
    assert "differently" not in caption(br.forest(pair, "z"))
    every.save(tmp_path / "fit.nc", include_data=False)
    assert "differently" not in caption(br.forest({"a": every, "b": br.load(tmp_path / "fit.nc")}))


def test_categories_have_a_row_each():
    table = simulated.table("ordinal")
    models = {k: br.glm("y ~ x + z", table, family=k) for k in ("ordinal", "categorical")}
    fits = {family: model.fit("laplace", draws=100) for family, model in models.items()}
    for family, found in read(br.forest(fits, "x", effects=True)).items():
        assert_draws(found, fits[family].effects("x"), [f"x, y = {k}" for k in range(4)])
    figure = br.forest(fits, "x")
    assert ticks(figure.axes[0]) == ["x", "1~x", "2~x", "3~x"]
    assert "log odds against y = 0 for categorical" in caption(figure)
    assert ticks(fits["categorical"].plot.forest("x").axes[0]) == ["1~x", "2~x", "3~x"]


def test_users_text_stays_text_and_long_names_stay_apart(data):
    long = [f"{'$a^$ ' * 12}{k}{' $b^$' * 12}" for k in range(2)]
    table = data.rename(columns={"x": long[0], "z": long[1], "y": "$y^$"})
    fit = br.linear(f"`$y^$` ~ `{long[0]}` + `{long[1]}`", table).fit("exact", draws=50)
    for effects in (False, True):
        figure = br.forest(dict.fromkeys(long, fit), long, effects=effects)
        figure.savefig(io.BytesIO(), dpi=30)
        assert len(ticks(figure.axes[0])) == len(figure.legends[0].get_texts()) == 2


def test_braces_in_a_level_stay_text():
    table = simulated.table("ordinal")
    table["y"] = [f"{{{k:g}}}" for k in table.y]
    fit = br.glm("y ~ x", table, family="categorical").fit("laplace", draws=50)
    assert br.forest({"a": fit}).axes[0].get_xlabel() == "coefficient: log odds against y = {0}"


def test_a_wide_model_says_what_it_leaves_out():
    fit = br.linear(*simulated.sparse(200, 0)).fit("exact", draws=50)
    figure = br.forest(dict.fromkeys("abc", fit))
    assert "Showing the 50 of 100 slopes that are furthest from zero" in caption(figure)
    table = fit.summary().drop(["Intercept", "sigma"])
    clearest = (table["mean"].abs() / (table.upper - table.lower)).nlargest(50).index
    assert {name for ax in figure.axes for name in ticks(ax)} == set(clearest)
    assert "Showing 60 of 100 rows" in caption(fit.plot.forest(table.index))


def panels(figure):
    return {tuple(ticks(ax)): ax.get_xlabel() for ax in figure.axes}


@pytest.mark.parametrize(
    ("family", "formula", "expected"),
    [
        ("ordinal", "y ~ x + z", [("x", "z")]),
        ("categorical", "y ~ x", [("1~x", "2~x", "3~x")]),
        ("gaussian", "y ~ x + z; sigma ~ z", [("x", "z"), ("sigma~z",)]),
        ("gaussian", "y ~ x + mo(w) + (x | g)", [("x", "mo(w)")]),
        ("gaussian", "y ~ 1", [("Intercept",), ("sigma",)]),
    ],
)
@pytest.mark.filterwarnings("ignore::bayesreg.errors.ConvergenceWarning")
def test_only_slopes_of_one_formula_share_an_axis(family, formula, expected):
    fit = br.glm(formula, simulated.table(family), family=family).fit(draws=50)
    assert list(panels(fit.plot.forest())) == expected


def test_no_slope_is_a_dot_at_zero_because_of_its_units():
    rng = np.random.default_rng(0)
    units = 1000.0 ** (np.arange(12) % 3)
    x = rng.normal(size=(200, 12))
    y = 5000 + x[:, :3].sum(axis=1) + rng.normal(size=200)
    fit = br.linear(x * units, y).fit("exact", draws=100)
    figure = fit.plot.forest()
    assert list(panels(figure)) == [tuple(f"x{k}" for k in range(j, 12, 3)) for j in range(3)]
    for ax in figure.axes:
        ends = np.array(drawn(ax, "interval")[0].get_segments())[..., 0]
        np.testing.assert_allclose(ends, fit.summary().loc[ticks(ax), ["lower", "upper"]])
        assert np.ptp(ends, axis=1).min() > 0.1 * np.ptp(ax.get_xlim())
    assert "standardized=True" in caption(figure)
    # In common units, a slope that is known to be near zero is rightly a dot there.
    assert len(br.linear(x, y + 100 * x[:, 0]).fit("exact", draws=100).plot.forest().axes) == 1


def test_standardised_slopes_are_scaled_by_the_sds_of_x_and_y(data):
    table = data.assign(x=1000 * data.x)
    fit = br.linear("y ~ x + z", table).fit("exact", draws=100)
    factors = table[["x", "z"]].std() / table.y.std()
    expected = fit.summary().loc[["x", "z"], ENDS].mul(factors, axis=0)
    for figure in (fit.plot.forest(standardized=True), br.forest({"a": fit}, standardized=True)):
        assert_draws(*read(figure).values(), expected)
        assert "in standard deviations" in caption(figure)
        assert figure.axes[0].get_xlabel() == "standardised coefficient: y"
    for sign in (1, -1):
        figure = fit.plot.forest(["x", "z"][::sign], standardized=True, sort=True)
        assert ticks(figure.axes[0]) == list(expected["mean"].abs().nlargest(2).index)


def test_effects_are_drawn_in_pairs_with_their_estimand_and_rope(data):
    fit = br.linear("y ~ g", data).fit("exact", draws=100)
    options = {"pairs": "sequential", "interval": "hdi", "rope": (-0.1, 0.2)}
    table = fit.effects("g", **options)
    for figure in fit.plot.effects("g", **options), br.forest({"a": fit}, effects=True, **options):
        assert_draws(*read(figure).values(), table)
        assert table.attrs["estimand"] in caption(figure)
        assert "highest-density" in caption(figure)
        assert {line.get_xdata()[0] for line in drawn(figure.axes[0], "rope")} == {-0.1, 0.2}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: br.forest(f["small"]), "one or more named fits.* got a Fit"),
        (lambda f: br.forest({}), "got 0 of them"),
        (lambda f: br.forest({"a": f["small"].model}), r"Call its fit\(\) first"),
        (lambda f: br.forest(dict.fromkeys(range(11), f["small"])), "at most 10"),
        (lambda f: br.forest(f, "sigm"), "Did you mean 'sigma'"),
        (lambda f: br.forest(f, ["x", "w"], effects=True), "Unknown predictor column 'w'"),
        (lambda f: br.forest(f, []), "names must be"),
        (lambda f: br.forest(f, effects="x"), "Choose columns with names="),
        (lambda f: br.forest(f, by="h"), "by= goes with effects=True"),
        (lambda f: br.forest(f, effects=True, weight="w"), "Did you mean 'weights'"),
        (lambda f: br.forest(f, effects=True, parameter="sigma"), "one number for all rows"),
        (lambda f: br.forest(f, effects=True, standardized=True), "goes with coefficients"),
        (lambda f: f["small"].plot.forest(standardized="yes"), "must be True or False"),
        (lambda f: br.forest(f, prob=90), "between 0 and 1"),
        (lambda f: f["small"].plot.effects("z"), "Unknown predictor column 'z'"),
    ],
)
def test_refusals_say_why(fits, call, message):
    with pytest.raises(br.BayesRegError, match=message):
        call(fits)


def test_a_slope_by_its_own_column_says_where_it_is_taken(logistic_fit):
    rows = read(logistic_fit.plot.effects("selfLR", by="selfLR"))[None]
    table = logistic_fit.effects("selfLR", by="selfLR")
    assert list(rows) == [f"selfLR at {k}" for k in range(1, 8)]
    np.testing.assert_allclose(list(rows.values()), table[ENDS])
