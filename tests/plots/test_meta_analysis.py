"""The forest plot of a meta-analysis, against quadrature and generalised least squares."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from artists import caption, drawn, ticks, words
from conftest import REFERENCE
from scipy import optimize, special, stats

import bayesreg as br

PRIORS = {
    "Intercept": br.Prior("Normal", mu=0, sigma=5),
    "sd(Intercept|school)": br.Prior("HalfCauchy", beta=5),
}
TAILS = [0.1, 0.9]


@pytest.fixture(scope="module")
def studies():
    """Not in the order of their labels, each of which is a syntax error as mathtext."""
    return pd.DataFrame(
        {
            "y": [9.0, -4, 3, 14, 1, 6, -1, 5],
            "se": [2.0, 3, 1.5, 6, 1, 4, 2.5, 3],
            "school": [f"${k}^$" for k in (5, 2, 7, 1, 8, 3, 6, 4)],
            "arm": list("abbaabab"),
            "year": np.arange(1990, 1998),
        }
    )


def random_effects(table, formula="y ~ 1 + (1 | school)"):
    return br.linear(formula, table, sigma="se", priors=PRIORS).fit()


@pytest.fixture(scope="module")
def fit(studies):
    return random_effects(studies)


def ends(ax, label):
    return np.vstack([np.array(c.get_segments())[..., 0] for c in drawn(ax, label)])


def centres(ax, label):
    (marks,) = drawn(ax, label)
    return marks.get_xdata() if label == "shrunken" else np.asarray(marks.get_offsets())[:, 0]


def diamonds(ax):
    """Lower, mean and upper."""
    return np.array([patch.get_xy()[:3, 0] for patch in drawn(ax, "pooled")])


def shares(ax):
    sizes = drawn(ax, "study")[0].get_sizes()
    return sizes / sizes.sum()


def beside(ax, name):
    """The texts on the line of this name."""
    depth = ax.get_yticks()[ticks(ax).index(name)]
    return [text.get_text() for text in ax.texts if text.xy[1] == depth]


class Quadrature:
    """Given tau everything is normal, so a grid over tau gives each posterior as a mixture."""

    def __init__(self, table):
        y, v = table.y.to_numpy()[:, None], table.se.to_numpy()[:, None] ** 2
        self.tau = tau = np.arange(0.005, 150, 0.01)
        w = 1 / (v + tau**2)
        variance = 1 / (w.sum(axis=0) + 1 / 25)
        mean = variance * (w * y).sum(axis=0)
        log = np.log(w).sum(axis=0) + np.log(variance) - (w * y**2).sum(axis=0) + mean**2 / variance
        self.mass = special.softmax(log / 2 + stats.halfcauchy.logpdf(tau, scale=5))
        self.pooled, self.new = (mean, variance), (mean, variance + tau**2)
        pull = v * w
        spreads = pull * tau**2 + pull**2 * variance
        self.shrunken = list(zip(pull * mean + (1 - pull) * y, spreads, strict=True))
        self.weights = w / w.sum(axis=0)

    def check(self, part, ess, interval, mean=None):
        """Within four Monte Carlo errors of that many independent draws."""
        normal = stats.norm(part[0], np.sqrt(part[1]))
        for share, found in zip(TAILS, interval, strict=True):
            assert abs(self.mass @ normal.cdf(found) - share) < 4 * np.sqrt(0.09 / ess)
        if mean is not None:
            self.check_mean(part[0], ess, mean, part[1])

    def check_mean(self, values, ess, found, variance=0):
        centre = self.mass @ values
        assert abs(found - centre) < 4 * np.sqrt(
            self.mass @ ((values - centre) ** 2 + variance) / ess
        )


def assert_as_quadrature(fit, table):
    figure, oracle = fit.plot.meta_analysis(prob=0.8), Quadrature(table)
    ax, ess = figure.axes[0], fit.summary()[["ess_bulk", "ess_tail"]].min().min()
    own = stats.norm.ppf(TAILS, table[["y"]], table[["se"]])
    np.testing.assert_allclose(ends(ax, "study interval"), own)
    np.testing.assert_allclose(centres(ax, "study"), table.y)
    ((low, mean, high),) = diamonds(ax)
    oracle.check(oracle.pooled, ess, (low, high), mean)
    oracle.check(oracle.new, ess, ends(ax, "prediction interval")[0])
    for k, part in enumerate(oracle.shrunken):
        oracle.check(part, ess, ends(ax, "shrunken interval")[k], centres(ax, "shrunken")[k])
        oracle.check_mean(oracle.weights[k], ess, shares(ax)[k])
    oracle.check_mean(oracle.tau, ess, float(re.search(r"tau = (\S+) ", caption(figure))[1]))


def test_the_numbers_are_those_of_quadrature(fit, studies):
    assert_as_quadrature(fit, studies)


@pytest.mark.skipif(not REFERENCE.is_dir(), reason="the reference cases are absent")
def test_eight_schools():
    table = pd.read_csv(REFERENCE / "eight-schools" / "data.csv")
    assert_as_quadrature(random_effects(table), table)


def test_each_line_has_its_own_label_and_numbers(fit, studies):
    figure = fit.plot.meta_analysis(prob=0.95, sort=True)
    figure.savefig(io.BytesIO(), dpi=30)
    ax, ordered, draws = figure.axes[0], studies.sort_values("y"), fit.draws()
    names = [name.replace("$", r"\$") for name in ordered.school]
    assert ticks(ax) == [*names, "Pooled effect", "Prediction interval"]
    np.testing.assert_allclose(centres(ax, "study"), ordered.y)
    depths = np.asarray(drawn(ax, "study")[0].get_offsets())[:, 1]
    np.testing.assert_allclose(depths, ax.get_yticks()[:8], atol=0.3)
    true = draws["Intercept"] + draws["Intercept|school[$5^$]"]
    shrunken = "{:.1f} [{:.1f}, {:.1f}]".format(true.mean(), *true.quantile([0.025, 0.975]))
    assert beside(ax, r"\$5^\$") == ["9.0 [5.1, 12.9]", f"{shares(ax)[6]:.1%}", shrunken]
    for labels in ("year", studies.year.to_numpy()):
        assert ticks(fit.plot.meta_analysis(labels=labels).axes[0])[:2] == ["1990", "1991"]


def test_ratios_are_the_exponentials_on_a_log_axis(fit):
    logs, ratios = (fit.plot.meta_analysis(exp=exp).axes[0] for exp in (False, True))
    assert (logs.get_xscale(), ratios.get_xscale(), ratios.get_xlabel()) == (
        "linear",
        "log",
        "exp(y)",
    )
    assert [drawn(ax, "no effect")[0].get_xdata()[0] for ax in (logs, ratios)] == [0, 1]
    np.testing.assert_allclose(np.log(diamonds(ratios)), diamonds(logs))
    for label in ("study interval", "shrunken interval", "prediction interval"):
        np.testing.assert_allclose(np.log(ends(ratios, label)), ends(logs, label))
    assert float(beside(ratios, r"\$8^\$")[0].split()[0]) == pytest.approx(np.e, abs=1e-3)


def test_a_common_effect_is_the_inverse_variance_mean(studies):
    flat = {"Intercept": br.Prior("Flat")}
    fit = br.linear("y ~ 1", studies.set_index("year"), sigma="se", priors=flat).fit("exact")
    figure, w = fit.plot.meta_analysis(), studies.se**-2
    ax, sd = figure.axes[0], w.sum() ** -0.5
    np.testing.assert_allclose(shares(ax), w / w.sum())
    expected = stats.norm.ppf([0.05, 0.5, 0.95], np.average(studies.y, weights=w), sd)
    error = 2.12 * sd / np.sqrt(len(fit.draws()))  # Of a normal's 5% quantile.
    np.testing.assert_allclose(diamonds(ax)[0], expected, atol=4 * error)
    assert ticks(ax) == [*map(str, studies.year), "Pooled effect"]
    assert "Shrunken" not in words(figure)
    assert "common effect" in caption(figure)


def test_heavy_tails_take_an_outliers_weight_away():
    y, se = np.array([[0.3, 0.2, 0.45, 0.35, 0.1, 3.0], [0.1, 0.2, 0.15, 0.1, 0.25, 0.2]])
    fit = br.glm("y ~ 1", pd.DataFrame({"y": y, "se": se}), family="studentt", sigma="se").fit()
    mu, nu = fit.draws()[["Intercept", "nu"]].to_numpy().T[..., None]
    w = (nu + 1) / (nu * se**2 + (y - mu) ** 2)
    found = shares(fit.plot.meta_analysis().axes[0])
    np.testing.assert_allclose(found, (w / w.sum(axis=1, keepdims=True)).mean(axis=0))
    assert found[5] < 0.1 * found[1]


def test_a_factor_gives_a_pooled_effect_for_each_subgroup(studies):
    fit = br.linear("y ~ arm", studies, sigma="se").fit("exact")
    ax = fit.plot.meta_analysis().axes[0]
    assert " ".join(ticks(ax)) == "arm = a 0 3 4 6 Pooled effect arm = b 1 2 5 7 Pooled effect"
    a, b = fit.draws()["Intercept"], fit.draws()["Intercept"] + fit.draws()["arm[T.b]"]
    expected = [[x.quantile(0.05), x.mean(), x.quantile(0.95)] for x in (a, b)]
    np.testing.assert_allclose(diamonds(ax), expected)


@pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning")  # Any draws will do.
@pytest.mark.parametrize("nested", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_rows_of_one_study_share_its_weight(studies, nested):
    table = studies.assign(school=list("aaaabbcd"))
    fit = random_effects(table, f"y ~ 1 + (1 | school{'/year' * nested})")
    ax, draws = fit.plot.meta_analysis().axes[0], fit.draws()
    between = draws["sd(Intercept|school)"].to_numpy() ** 2
    within = draws["sd(Intercept|school:year)"].to_numpy() ** 2 if nested else 0 * between
    same = np.equal.outer(*[table.school.to_numpy()] * 2)
    covariance = np.diag(table.se**2) + between[:, None, None] * same
    w = np.linalg.inv(covariance + within[:, None, None] * np.eye(8)).sum(axis=1)
    np.testing.assert_allclose(shares(ax), (w / w.sum(axis=1, keepdims=True)).mean(axis=0))
    np.testing.assert_allclose(centres(ax, "shrunken"), fit.predict()["mean"])
    new = stats.norm(draws["Intercept"], np.sqrt(between + within))
    upper = optimize.brentq(lambda q: new.cdf(q).mean() - 0.95, -100, 100)
    assert ends(ax, "prediction interval")[0, 1] == pytest.approx(upper)


def test_of_many_studies_the_heaviest_are_shown():
    table = pd.DataFrame({"y": np.sin(np.arange(130)), "se": np.linspace(3, 1, 130)})
    figure = br.linear("y ~ 1", table, sigma="se").fit("exact").plot.meta_analysis()
    assert ticks(figure.axes[0])[:-1] == list(map(str, range(30, 130)))
    assert "100 heaviest of 130" in caption(figure)


@pytest.mark.parametrize(
    ("formula", "model", "plot", "message"),
    [
        ("y ~ 1", {"sigma": None}, {}, "has no sigma="),
        ("y ~ year", {}, {}, r"depends on 'year'.* plot.predictions\('year'\)"),
        ("y ~ 1 + offset(se)", {}, {}, "depends on 'se'"),
        ("y ~ 1", {"weights": "year"}, {}, "draws each study once"),
        ("year ~ 1", {}, {"exp": True}, "is for log ratios"),
        ("y ~ 1", {}, {"exp": "yes"}, "True or False"),
        ("y ~ 1", {}, {"labels": "yeer"}, "'yeer'"),
        ("y ~ 1", {}, {"labels": ["a"]}, "1 values for 8 rows"),
        ("y ~ 1", {}, {"prob": 95}, "between 0 and 1"),
    ],
)
def test_refusals_say_why(studies, formula, model, plot, message):
    fit = br.linear(formula, studies, **{"sigma": "se"} | model).fit("exact", draws=50)
    with pytest.raises(br.BayesRegError, match=message):
        fit.plot.meta_analysis(**plot)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning")  # Any draws will do.
@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ 1 + (0 + se | arm)", {}, "intercepts alone"),
        ("y ~ 1 + (1 | arm) + (1 | half)", {}, "are crossed"),
        ("y ~ 1", {"truncated": (-10, None)}, "censored or truncated"),
    ],
)
def test_models_that_are_no_meta_analysis_are_refused(studies, formula, options, message):
    fit = br.glm(
        formula, studies.assign(half=list("ccccdddd")), sigma="se", family="gaussian", **options
    ).fit(draws=50)
    with pytest.raises(br.BayesRegError, match=message):
        fit.plot.meta_analysis()
