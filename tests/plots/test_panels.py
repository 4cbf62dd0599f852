"""Predictions with a panel for each group, judged against ``predict``."""

import io

import numpy as np
import pandas as pd
import pytest
import simulated
from artists import band, caption, drawn, words

import bayesreg as br
from bayesreg.model import families


@pytest.fixture(scope="module")
def table():
    """Twelve subjects, each of one arm, with a covariate z that varies within them."""
    rng = np.random.default_rng(0)
    g, x, z = np.arange(240) % 12, *rng.normal(size=(2, 240))
    y = x + z + 3 * (g % 3 == 0) + 2 * rng.normal(size=12)[g] + rng.normal(size=240)
    arm = np.where(g % 3, "control", "treated")
    return pd.DataFrame({"y": y, "x": x, "z": z, "arm": arm, "g": [f"${k:02}^$" for k in g]})


@pytest.fixture(scope="module")
def fit(table):
    return br.linear("y ~ x + z + arm + (1 | g)", table).fit()


def middle(column):
    return column.quantile(0.5, interpolation="lower")


@pytest.mark.parametrize("option", ["panels", "by"])
def test_each_group_has_its_own_curve_over_its_own_rows(fit, table, option):
    figure = fit.plot.predictions("x", prob=0.8, **{option: "g"})
    figure.savefig(io.BytesIO(), dpi=30)
    for ax, (g, rows) in zip(figure.axes, table.groupby("g"), strict=True):
        assert ax.get_title() == f"g = {g}".replace("$", r"\$")
        np.testing.assert_allclose(drawn(ax, "data")[0].get_offsets(), rows[["x", "y"]])
        for label, kind in (("mean interval", "mean"), ("observation interval", "response")):
            x, *ends = band(drawn(ax, label)[0])
            new = pd.DataFrame({"x": x, "z": middle(table.z), "arm": rows.arm.iloc[0], "g": g})
            expected = fit.predict(new, kind=kind, prob=0.8)[["lower", "upper"]]
            np.testing.assert_allclose(np.transpose(ends), expected)
        assert (x[0], x[-1]) == (rows.x.min(), rows.x.max())
    assert len({(ax.get_xlim(), ax.get_ylim()) for ax in figure.axes}) == 1
    assert "with its own group effects" in caption(figure)
    assert "its own rows' arm" in caption(figure)
    assert f"z = {middle(table.z):.6g}" in caption(figure)


def test_a_colour_keeps_its_meaning_across_panels(fit, table):
    figure = fit.plot.predictions("x", by="arm", panels="g")
    colours = [[line.get_color() for line in drawn(ax, "mean")] for ax in figure.axes]
    assert colours == [["C1"], ["C0"], ["C0"]] * 4
    (legend,) = figure.legends
    pairs = zip(legend.get_texts(), legend.get_lines(), strict=True)
    assert {t.get_text(): line.get_color() for t, line in pairs} == {
        "control": "C0",
        "treated": "C1",
    }


def test_a_group_that_the_fit_has_not_seen_is_called_new(fit, table):
    rows = table[table.g < "$02"].replace({"g": {"$01^$": "guest"}})
    text = caption(fit.plot.predictions("x", panels="g", data=rows))
    assert "drawn as a new group: 'guest'." in text


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning")  # Any draws will do.
def test_a_nested_group_brings_the_effects_of_the_one_around_it(table):
    table = table.assign(site=np.arange(240) % 4, room=np.arange(240) % 3)
    for formula, panels, by in (
        ("y ~ x + (1 | site) + (1 | g)", "g", ["g"]),
        ("y ~ x + (1 | site/room)", "site:room", ["site", "room"]),
    ):
        fit = br.linear(formula, table).fit(draws=100)
        axes = fit.plot.predictions("x", panels=panels).axes
        for ax, (_, rows) in zip(axes, table.groupby(by), strict=True):
            x, y = drawn(ax, "mean")[0].get_xydata().T
            np.testing.assert_allclose(y, fit.predict(rows.iloc[[0] * len(x)].assign(x=x))["mean"])


def test_many_levels_are_capped_and_the_rest_can_be_chosen():
    rng = np.random.default_rng(0)
    names = [f"The very long name of school {k:02}" for k in np.arange(4000) % 40]
    table = pd.DataFrame({"x": rng.normal(size=4000), "y": rng.normal(size=4000), "g": names})
    plot = br.linear("y ~ x + g", table).fit("exact", draws=50).plot
    figure = plot.predictions("x", panels="g")
    assert len({ax.get_title() for ax in figure.axes}) == 36
    assert "first 36 of 40 panels; for others, pass their rows as data=" in caption(figure)
    assert "3,000 of 3,600" in caption(figure)
    (ax,) = plot.predictions("x", panels="g", data=table[table.g == names[39]]).axes
    assert ax.get_title() == f"g = {names[39]}"


def test_a_number_gets_panels_at_its_percentiles(table):
    figure = br.linear("y ~ x * z", table).fit("exact").plot.predictions("x", panels="z")
    values = np.quantile(table.z, [0.1, 0.5, 0.9], method="inverted_cdf")
    assert [ax.get_title() for ax in figure.axes] == [f"z = {z:.6g}" for z in values]
    assert "percentiles of z" in caption(figure)


@pytest.mark.filterwarnings("ignore::bayesreg.errors.ApproximationWarning")
@pytest.mark.filterwarnings("ignore::bayesreg.errors.PriorWarning")
@pytest.mark.parametrize(
    "family", [simulated.tiered(f, quick=f in ("binomial", "ordinal")) for f in families.REGISTRY]
)
def test_every_family_has_panels_with_colours(family):
    table = simulated.table(family, n=300).assign(h=np.arange(300) // 150, g=["a", "b"] * 150)
    fit = br.glm("y ~ x + g + h", table, **simulated.options(family)).fit("laplace", draws=50)
    figure = fit.plot.predictions("x", by="h", panels="g")
    assert len(figure.axes) == (4 if fit.model.levels else 2)
    lines = iter([line for ax in figure.axes for line in drawn(ax, "mean")])
    for g, h in (("a", 0), ("a", 1), ("b", 0), ("b", 1)):
        own = [next(lines).get_xydata() for _ in fit.model.levels or [0]]
        expected = fit.predict(pd.DataFrame({"x": own[0][:, 0], "g": g, "h": h}))["mean"]
        np.testing.assert_allclose(np.column_stack([xy[:, 1] for xy in own]).ravel(), expected)
    assert any("g = b" in text for text in words(figure))


@pytest.mark.filterwarnings("ignore::bayesreg.errors.ApproximationWarning")
def test_a_panel_that_the_sample_of_dots_misses_still_has_its_curves():
    table = simulated.table("ordinal", n=300).assign(g=["a", "b"] * 150)
    table["w"] = np.where(table.g == "a", 10**6, 1)
    fit = br.glm("y ~ x + g", table, family="ordinal", weights="w").fit("laplace", draws=250)
    ax = fit.plot.predictions("x", panels="g").axes[1]
    assert len(drawn(ax, "mean")) == 4
    assert not any(len(line.get_xdata()) for line in drawn(ax, "data"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"panels": "x"}, "for panels= 'x'"),
        ({"panels": "arms"}, "Did you mean 'arm'"),
        ({"panels": ["g"]}, r"for panels= \['g'\]"),
        ({"panels": "arm", "by": "arm"}, "Expected one of: 'g', 'z'"),
        ({"panels": "arm", "by": "g"}, "12 levels.* Use panels='g'"),
    ],
)
def test_refusals_say_why(fit, options, message):
    with pytest.raises(br.BayesRegError, match=message):
        fit.plot.predictions("x", **options)


def test_tied_rows_are_jittered_so_that_each_shows(anes):
    figure = br.linear("selfLR ~ educ", anes).fit("exact", draws=50).plot.predictions("educ")
    x, y = drawn(figure.axes[0], "data")[0].get_offsets().T
    assert len(np.unique(x)) == len(anes)
    np.testing.assert_array_equal([x.round(), y], anes[["educ", "selfLR"]].T)
    assert "jittered" in caption(figure)
