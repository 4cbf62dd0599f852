import base64
import html
import io
import re
import string
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import simulated
from matplotlib.image import imread
from scipy import special, stats

import bayesreg as br
from bayesreg import report
from bayesreg.base import problems
from bayesreg.base.problems import Problem
from bayesreg.model import families
from bayesreg.plots import canvas
from bayesreg.report import document, findings, importance, pictures, prose, rendering
from bayesreg.report.blocks import Table, number
from bayesreg.report.verdict import of as verdict_of

ORDER = [
    "verdict",
    "effects",
    "model",
    "estimates",
    "checks",
    "scores",
    "points",
    "diagnostics",
    "versions",
]


class Page(HTMLParser):
    """What a browser would find: tags, the text of each section, and the rows of tables."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.rows = [], {}, {}
        self.section = self.cells = None
        # Code runs on with the words around it.
        self.feed(re.sub("</?code>", "", html.decode()))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag == "section":
            self.section = dict(attrs)["id"]
            self.text[self.section], self.rows[self.section] = "", []
        elif tag == "tr":
            self.rows[self.section].append(cells := [])
            self.cells = cells
        elif tag in ("td", "th"):
            self.cells.append("")

    def handle_endtag(self, tag):
        if tag == "tr":
            self.cells = None

    def handle_data(self, data):
        if self.cells:
            self.cells[-1] += data.strip()
        if self.section:
            self.text[self.section] += f"{data.strip()} " * bool(data.strip())

    def row(self, section, label):
        cells = next(row for row in self.rows[section] if row[0] == label)
        return [float(cell.replace(",", "").replace("–", "nan")) for cell in cells[1:]]

    def assert_sound(self):
        text = " ".join(self.text.values())
        assert not re.search(r"\b(nan|inf|None(?! of))\b|A plot is left out", text)


def assembled(fit, test=None, plots=False):
    """The page and the verdict of a fit's report, by default without its pictures."""
    with canvas.sketching(True):
        found = document.assemble({"fit": findings.gather(fit, test)}, plots=plots)
    return Page(found.html()), {answer.key: answer for answer in found.verdict}


def with_problems(fit, found):
    checks = fit._posterior.diagnostics._replace(problems=tuple(found))
    return replace(fit, _posterior=replace(fit._posterior, diagnostics=checks))


def random_text(rng):
    return "".join(rng.choice(list(string.ascii_letters + " "), 60))


def verdicts(found):
    """The grades and replies of a report on one fit, and of a report that has it twice."""
    pages = (
        document.assemble(dict.fromkeys(names, found), plots=False, compare=br.compare)
        for names in ("a", "ab")
    )
    return [(a.key, a.grade, a.reply, len(a.details)) for page in pages for a in page.verdict]


@pytest.fixture(scope="module")
def table():
    """The noise is the quantiles of a normal, so that neither part misfits by bad luck."""
    data, rng = simulated.table(n=200), np.random.default_rng(0)
    noise = [rng.permutation(special.ndtri((np.arange(n) + 0.5) / n)) for n in (150, 50)]
    return data.assign(y=0.3 * data.x - 0.4 * data.z + 0.8 * np.concatenate(noise))


@pytest.fixture(scope="module")
def fit(table):
    return br.linear("y ~ x + z", table[:150]).fit("exact", draws=250)


@pytest.fixture(scope="module")
def page(fit, table, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    assert fit.report(str(path), test=table[150:], title="A title") == path
    assert list(path.parent.iterdir()) == [path]
    return Page(path.read_bytes())


def test_the_page_opens_with_the_verdict_and_keeps_its_order(page):
    assert list(page.text) == ORDER
    questions = r"Did it converge\? Yes.*Does it fit\? Yes.*What should be done\? Nothing"
    assert re.search(questions, page.text["verdict"])
    assert "seed=0" in page.text["versions"]
    assert f"bayesreg {br.__version__}" in page.text["versions"]
    page.assert_sound()


def test_the_page_needs_nothing_from_outside(page):
    addresses = [attrs[key] for _, attrs in page.tags for key in ("src", "href") if key in attrs]
    assert all(address.startswith(("data:", "#")) for address in addresses)
    assert {address[1:] for address in addresses if address[0] == "#"} <= set(ORDER)
    assert "script" not in {tag for tag, _ in page.tags}
    images = [attrs for tag, attrs in page.tags if tag == "img"]
    assert len(images) == 7
    for image in images:
        assert base64.b64decode(image["src"].partition(",")[2]).startswith(b"<svg")
        assert image["alt"]


def test_the_numbers_are_those_of_the_fit(page, fit, table):
    expected = fit.summary().loc["x"]
    assert page.row("estimates", "x")[:4] == pytest.approx(expected[:4], abs=expected["sd"] / 100)
    assert page.row("effects", "z") == pytest.approx(fit.effects().loc["z"], abs=1e-4)
    assert page.row("points", "x") == pytest.approx(fit.point_estimates().loc["x"], abs=1e-4)
    assert page.row("checks", "sd")[3] == pytest.approx(fit.ppc().p_value["sd"], abs=1e-4)
    assert page.row("checks", "serial") == pytest.approx(list(fit.checks().iloc[-1, :2]), abs=0.005)
    score = fit.test_log_likelihood(table[150:])
    shown = page.row("scores", "test log-likelihood")
    assert shown[:4] == pytest.approx([score.total, score.se, score.mean, 50], abs=0.005)
    assert page.row("scores", "leave-one-out")[0] == pytest.approx(fit.loo().elpd, abs=0.005)


def test_suggestions_follow_the_verdict_if_they_are_asked_for(table, tmp_path):
    data = table.assign(y=table.y + table.x * table.z).rename(columns={"z": "<z>"})
    fit = br.linear("y ~ x + `<z>`", data).fit("exact", draws=250)
    page, best = Page(fit.report(tmp_path / "a.html", suggest=True).read_bytes()), fit.suggest()
    assert list(page.text)[:3] == ["verdict", "suggestions", "effects"]
    assert best.formula[0] in page.text["verdict"]
    assert best.call[0] in page.text["suggestions"]
    assert "looks better than it is" in page.text["suggestions"]
    assert "suggestions" not in assembled(fit)[0].text
    with pytest.raises(br.BayesRegError, match="suggest must be True or False"):
        fit.report(tmp_path / "a.html", suggest="no")


def test_a_doubt_about_a_design_is_a_caution_and_no_failure_to_converge(table):
    with pytest.warns(br.DataWarning, match="few clusters"):
        fit = br.linear("y ~ x + z", table, clusters="g").fit("exact", draws=250)
    page, verdict = assembled(fit)
    page.assert_sound()
    assert (verdict["converged"].grade, verdict["next"].grade) == ("good", "caution")
    assert "few clusters, only 6" in page.text["verdict"]
    assert "design-based" in page.text["effects"]


def test_names_levels_and_titles_stay_text(table):
    data = table.assign(g=np.where(table.z > 0, "<b>x</b>", "=1+1"))
    data = data.rename(columns={"x": '"><i>', "g": "<u>{{7*7}}"}).rename(index="<s>{}".format)
    fit = br.linear('y ~ `"><i>` + `<u>{{7*7}}`', data).fit("exact", draws=100)
    found = findings.gather(fit, None)
    page = Page(document.assemble({"fit": found}, "</title><script>", plots=True).html())
    assert not {tag for tag, _ in page.tags} & {"b", "i", "u", "s", "script"}
    assert "<u>{{7*7}} = <b>x</b>" in page.text["model"]
    assert "[T.=1+1]" in page.text["estimates"]
    assert "<s>" in page.text["diagnostics"]


def codes(page):
    return [html.unescape(code) for code in re.findall("<code>(.*?)</code>", page.decode())]


def test_formulas_priors_and_remedies_are_code_and_users_words_are_not(table):
    data = table.assign(y=table.y + table.x**2 / 3, g=np.where(table.z > 0, "fit.loo()", "k=1"))
    fit = br.linear("y ~ `draws=4` + g", data.rename(columns={"x": "draws=4"})).fit("exact")
    page = document.assemble({"fit": findings.gather(fit, None)}, "See fit.plot()").html()
    found = codes(page)
    assert {"y ~ `draws=4` + g", "y ~ Normal(mu, sigma)", "y ~ g + s(`draws=4`)"} <= set(found)
    assert any(code.startswith("model.fit('exact'") for code in found)
    assert b"The response bends along draws=4" in page
    assert not {"draws=4", "fit.loo()", "k=1", "fit.plot()"} & set(found)


@pytest.mark.parametrize(
    "parts",
    [
        ["Raise ", "draws=", " and ", "tune=", ", and look at ", "fit.plot.trace()", "."],
        ["The slopes' prior is tight: use ", "priors={'a)': br.Prior('Flat')}", " or not."],
        ["Use ", "method='nuts'", " (NUTS), or ", "loo(refit=True)", " and ", "kfold()", "."],
        ["Set ", "data = data.sort_values(['t']).iloc[::3]", " and try"],
        ["It does not fit. The model. Of 'fit.loo()' and 'a=1', with g = 2, in s(x)."],
    ],
)
def test_a_message_is_split_at_its_calls_and_arguments(parts):
    pieces = prose.pieces("".join(parts), ())
    assert pieces == parts
    assert [piece for piece in pieces if isinstance(piece, prose.Code)] == parts[1::2]


def test_every_interval_follows_prob_and_no_verdict_does(fit, table, page, tmp_path):
    written = fit.report(tmp_path / "a.html", test=table[150:], prob=0.5).read_bytes()
    half = Page(written)
    images = [attrs["src"].partition(",")[2] for tag, attrs in half.tags if tag == "img"]
    words = " ".join([*half.text.values(), *(base64.b64decode(each).decode() for each in images)])
    assert not re.search(r"\b(90|95|5)%", words)
    assert "its 50% intervals hold" in half.text["verdict"]
    assert half.rows["effects"][0] == ["effect", "mean", "sd", "25%", "75%"]
    for section, numbers in (
        ("effects", fit.effects(prob=0.5)),
        ("estimates", fit.summary(prob=0.5)),
    ):
        assert half.row(section, "x")[:4] == pytest.approx(numbers.loc["x"][:4], abs=1e-4)
    assert [a for tag, a in half.tags if "answer" in a.get("class", "")] == [
        a for tag, a in page.tags if "answer" in a.get("class", "")
    ]


@pytest.mark.parametrize("prob", [95, 0, "0.9", None, np.nan])
def test_a_bad_prob_is_refused_before_any_work(fit, tmp_path, monkeypatch, prob):
    monkeypatch.delattr(findings, "gather")
    with pytest.raises(br.BayesRegError, match="prob must be between 0 and 1"):
        fit.report(tmp_path / "a.html", prob=prob)


def test_importance_is_the_sd_of_what_a_column_adds(table):
    data = table.assign(y=table.y + (table.g == "a") + table.x**2, z=1e6 + 1000 * table.z)
    fit = br.linear("y ~ x + I(x**2) + z + g", data).fit("exact", draws=100)
    for name, size in importance.of_columns(fit._posterior).items():
        others = {column: data[column].iloc[0] for column in {"x", "z", "g"} - {name}}
        # The error is that of a correlation in one shuffle of 2,000 rows, 0.022, halved by a root.
        assert size == pytest.approx(fit.predict(data.assign(**others))["mean"].std(), rel=0.05)


def test_the_largest_effects_come_first_and_a_factor_is_among_the_plots(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 14))
    data = pd.DataFrame(x * 3.0 ** np.arange(14)).add_prefix("x")
    data = data.assign(g=rng.choice(["a", "b"], 300), y=x @ 1.5 ** np.arange(14) + x[:, 0] ** 3)
    fit = br.linear("y ~ g + " + " + ".join(data.columns[:14]), data).fit("exact", draws=100)
    found = findings.gather(fit, None)
    largest = [f"x{k}" for k in range(13, 8, -1)]
    assert list(found.effects.value.index[:5]) == largest
    monkeypatch.setattr(pictures, "draw", lambda name, *args, **options: name)
    drawn = [name.split("-")[-1] for name in pictures.effects(found) if isinstance(name, str)]
    assert drawn == [*largest, "g"]


def test_an_unreliable_leave_one_out_score_casts_no_doubt_on_the_estimates(table):
    # A level's only row cannot be predicted without itself.
    fit = br.linear("y ~ x + z + h", table.assign(h=table.index == 7)).fit("exact")
    with pytest.warns(br.ApproximationWarning, match="Pareto k"):
        fit.loo()
    page, verdict = assembled(fit)
    assert [answer.grade for answer in verdict.values()] == ["good"] * 3
    assert verdict["next"].reply.startswith("Nothing, for the estimates")
    assert "leave-one-out score is unreliable" in page.text["verdict"]


def test_a_row_that_moves_an_estimate_far_is_named(table):
    fit = br.linear("y ~ x + z", table.assign(y=table.y + 10 * (table.index == 7))).fit("exact")
    assert "Leaving out row 7 would move 'sigma'" in assembled(fit)[0].text["verdict"]


def test_a_slope_that_one_row_moves_far_is_not_green():
    # The row is far out in x, and close enough to the line that it bends to pass every check.
    x = np.append(np.linspace(-1, 1, 30), 4)
    noise = np.random.default_rng(0).permutation(stats.norm.ppf((np.arange(30) + 0.5) / 30))
    fit = br.linear("y ~ x", pd.DataFrame({"x": x, "y": x + np.append(noise, 4)})).fit("exact")
    verdict = assembled(fit)[1]
    assert (verdict["fits"].grade, verdict["next"].grade) == ("good", "caution")
    assert verdict["next"].details[0].startswith("Leaving out row 30 would move 'x'")


def test_a_pictures_small_print_is_repeated_as_text(table, tmp_path):
    data = table.rename(columns={"z": "<i>$z$"})
    br.linear("y ~ x + `<i>$z$`", data).fit("exact").report(tmp_path / "r.html", prob=0.8)
    found = re.findall('class="small-print">([^<]*)</span>', (tmp_path / "r.html").read_text())
    assert any("80% interval" in words and "&lt;i&gt;$z$ = " in words for words in found)


def test_the_reports_leave_one_out_score_is_that_of_the_fit(table):
    fit = br.linear("y ~ x", table.assign(n=1 + table.index % 3), weights="n").fit("exact")
    found = findings.gather(fit, None).loo.value._asdict()
    expected = fit.loo()
    assert found.pop("max_pareto_k") == expected.pareto_k.max()
    assert found == {name: getattr(expected, name) for name in found}


def test_a_picture_is_a_png_of_its_pixels():
    pixels = np.random.default_rng(0).integers(256, size=(5, 7, 4), dtype=np.uint8)
    np.testing.assert_allclose(255 * imread(io.BytesIO(rendering._png(pixels))), pixels, atol=1e-3)


def test_a_report_imports_neither_arviz_nor_matplotlib(tmp_path):
    code = (
        "import sys, bayesreg as br\n"
        "fit = br.linear('age ~ educ', br.datasets.load('anes96')).fit('exact', draws=100)\n"
        "before = set(sys.modules)\n"
        "fit.report(sys.argv[1])\n"
        "print(*set(sys.modules) - before)"
    )
    command = [sys.executable, "-c", code, tmp_path / "report.html"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "jinja2" in imported
    assert not {"arviz_stats", "matplotlib", "scipy.stats", "xarray"} & {*imported}


def test_a_misfit_is_named_with_a_remedy(table):
    data = table.assign(y=np.exp(table.y + 0.4 * table.z - 0.3 * table.x))
    page, verdict = assembled(br.linear("y ~ x", data).fit("exact", draws=250))
    assert (verdict["converged"].grade, verdict["fits"].grade) == ("good", "bad")
    assert "The residuals are skewed to the right" in page.text["verdict"]
    assert "Try log(y) ~ x" in " ".join(verdict["next"].details)
    assert ("tr", {"class": "marked"}) in page.tags


def test_a_missing_bend_is_found_and_its_cure_passes(table):
    data = table.assign(y=table.y - 0.3 * table.x + 0.4 * table.z + table.x**2 / 3)
    _, verdict = assembled(br.linear("y ~ x", data).fit("exact", draws=250))
    assert verdict["fits"].details[0].startswith("The response bends along x")
    assert verdict["next"].details[0] == "Try y ~ s(x)"
    _, verdict = assembled(br.linear("y ~ x + I(x**2)", data).fit("exact", draws=250))
    assert verdict["fits"].grade == "good"


def test_residuals_are_drawn_along_a_failed_column_whatever_the_check_is_called(table, monkeypatch):
    data = table.assign(y=table.y + table.x**2 / 3)
    found = findings.gather(br.linear("y ~ x + z", data).fit("exact", draws=250), None)
    checks, rng = found.training_misfit.value, np.random.default_rng(0)
    checks.index = [random_text(rng) for _ in checks.index]
    monkeypatch.setattr(pictures, "draw", lambda name, *args, **options: name)
    assert list(pictures.checks(found)) == ["residuals", "residuals-1-x", "ppc-training"]


def test_a_misfit_of_the_test_rows_alone_is_told_apart(fit, table):
    _, verdict = assembled(fit, table[150:].assign(y=table.y + 1))
    assert verdict["fits"].grade == "bad"
    assert verdict["next"].details[0].startswith("Only the held-out rows misfit")


def test_a_table_sorted_by_its_response_is_no_misfit(table):
    data = table.assign(y=table.y - 0.3 * table.x + 0.4 * table.z).sort_values("y")
    _, verdict = assembled(br.linear("y ~ g", data).fit("exact", draws=250))
    assert verdict["fits"].grade == "good"
    assert "sorted by the response" in " ".join(verdict["fits"].details)


@pytest.mark.parametrize(
    ("kind", "problem", "grades", "words"),
    [
        ("prior", "The default prior of 'x' sets it.", ["good", "good", "bad"], "A default prior"),
        (
            "modes",
            "The posterior has more than one mode: two.",
            ["bad", "good", "bad"],
            "which mode",
        ),
    ],
    ids=["prior", "modes"],
)
def test_a_problem_is_not_blamed_on_the_sampler(fit, kind, problem, grades, words):
    page, verdict = assembled(with_problems(fit, [Problem.saying(kind, problem)]))
    assert [answer.grade for answer in verdict.values()] == grades
    assert problem in page.text["verdict"]
    assert words in verdict["next"].reply
    assert not re.search("Fit again|failed their checks", page.text["verdict"])


@pytest.mark.filterwarnings("ignore::bayesreg.errors.BayesRegWarning")
@pytest.mark.parametrize(
    "case", ["short chains", "few clusters", *get_args(problems.Kind.__value__)]
)
def test_no_verdict_depends_on_the_wording_of_a_problem(fit, table, case):
    if case == "short chains":
        fit = fit.model.fit("nuts", draws=20)
    elif case == "few clusters":
        fit = br.linear("y ~ x + z", table, clusters="g").fit("exact", draws=250)
    else:
        fit = with_problems(fit, [Problem.saying(case, "Something is wrong.")])
    rng, own = np.random.default_rng(0), fit._posterior.diagnostics.problems
    reworded = with_problems(fit, [replace(one, wording=random_text(rng)) for one in own])
    before, after = (findings.gather(each, None) for each in (fit, reworded))
    assert own
    assert verdicts(after) == verdicts(before)
    said = [line for answer in verdict_of(after) for line in answer.details]
    assert set(reworded.diagnostics().problems) <= set(said)


@pytest.mark.filterwarnings("ignore::bayesreg.errors.BayesRegWarning")
@pytest.mark.parametrize(
    ("family", "response", "concern"),
    [
        ("studentt", lambda t: t.x + np.sin(np.arange(len(t))), False),  # Only nu has no MLE.
        ("bernoulli", lambda t: t.x > 2, True),
        ("ordinal", lambda t: pd.Categorical(t.w, [1, 2, 3, 4], ordered=True), True),
    ],
)
def test_a_missing_mle_is_judged_without_reading_its_reason(table, family, response, concern):
    fit = br.glm("y ~ x", table.assign(y=response), family=family).fit("laplace", draws=100)
    found, reason = (
        findings.gather(with_problems(fit, []), None),
        random_text(np.random.default_rng(0)),
    )
    assert "mle" in found.missing_points
    found.missing_points["mle"] = reason
    assert (reason in " ".join(verdict_of(found)[-1].details)) == concern


@pytest.mark.parametrize("priors", [None, {"nu": br.Prior("Gamma", alpha=2, beta=0.1)}])
def test_only_a_chosen_prior_of_a_shape_is_questioned(table, priors):
    fit = br.glm("y ~ x + z", table, family="studentt", priors=priors).fit(draws=500)
    assert fit.sensitivity().diagnosis["nu"] != "ok"
    assert assembled(fit)[1]["next"].grade == ("caution" if priors else "good")


def test_right_models_seldom_fail(table):
    # Each fails with a chance of at most 5%, so 4 or more of 12 has a chance below 0.3%.
    rng, failures = np.random.default_rng(1), 0
    for _ in range(12):
        data = table[:60].assign(y=table.x[:60] + rng.normal(size=60))
        fit = br.linear("y ~ x", data[:30]).fit("exact", draws=100)
        failures += assembled(fit, data[30:])[1]["fits"].grade != "good"
    assert failures < 4


@pytest.mark.parametrize(("mu", "grade"), [(0.3, "caution"), (0, "bad")], ids=["true", "false"])
def test_a_prior_that_decides_the_answer_is_named_first(table, mu, grade):
    priors = {"x": br.Prior("Normal", mu=mu, sigma=0.02)}
    _, verdict = assembled(br.linear("y ~ x", table, priors=priors).fit("exact", draws=250))
    assert verdict["next"].grade == grade
    assert re.search("believe the priors.*'x'", verdict["next"].details[0])


def test_bad_draws_are_not_to_be_used(logistic_fit):
    with pytest.warns(br.ConvergenceWarning):
        fit = logistic_fit.model.fit(draws=20)
    page, verdict = assembled(fit)
    assert [answer.grade for answer in verdict.values()] == ["bad", "unknown", "bad"]
    assert fit.diagnostics().problems[0] in page.text["verdict"]
    assert verdict["next"].reply.startswith("Do not use")


def test_too_few_draws_judge_no_check(fit):
    _, verdict = assembled(fit.model.fit("exact", draws=10, chains=1))
    assert (verdict["fits"].grade, verdict["next"].grade) == ("unknown", "caution")


def test_a_fit_without_rows_says_what_it_cannot_do(fit, table, tmp_path):
    fit.save(tmp_path / "fit.nc", include_data=False)
    loaded = br.load(tmp_path / "fit.nc")
    page, verdict = assembled(loaded)
    page.assert_sound()
    assert verdict["fits"].reply == "Not checked."
    assert "not saved with this fit" in page.text["checks"]
    assert not page.rows["checks"]
    page, verdict = assembled(loaded, table[150:])
    assert verdict["fits"].grade == "good"
    total = fit.test_log_likelihood(table[150:]).total
    assert page.row("scores", "test log-likelihood")[0] == pytest.approx(total, abs=0.005)


def test_arrays_flat_priors_and_known_noise(table):
    x, y = table[["x", "z"]].to_numpy(), table.y.to_numpy()
    model = br.linear(x[:150], y[:150], sigma=0.8, priors={"*": br.Prior("Flat")})
    page, _ = assembled(model.fit("exact", draws=100), (x[150:], y[150:]))
    page.assert_sound()
    assert "not defined under an improper prior" in page.text["scores"]
    assert page.row("scores", "test log-likelihood")[3] == 50


def check_family(family, method, plots):
    data = simulated.table(family, n=160)
    model = br.glm("y ~ x + z + offset(o)", data[:120], weights="w", **simulated.options(family))
    # A weakly determined alpha mixes slowly, and the verdict on convergence must be good here.
    options = {"draws": 4000} if method == "nuts" else {"draws": 250, "resample": True}
    fit = model.fit(method, **options)
    page, verdict = assembled(fit, data[120:], plots)
    page.assert_sound()
    assert list(page.text) == ORDER
    assert verdict["converged"].grade == "good"
    assert ("Odds ratios" in page.text["effects"]) == (model._spec.family.link == "logit")
    rates = model.link == "log" and not model._spec.family.accelerated
    assert ("Rate ratios" in page.text["effects"]) == rates
    assert "R-hat" not in page.text["verdict"] + page.text["effects"]
    assert ("R-hat" in page.text["estimates"]) == (method == "nuts")
    assert ("ELBO" in page.text["scores"]) == (method != "nuts")


@pytest.mark.parametrize(("family", "method"), [("bernoulli", "laplace"), ("poisson", "vi")])
def test_approximations(family, method):
    check_family(family, method, plots=False)


@pytest.mark.slow
@pytest.mark.parametrize("family", families.REGISTRY)
def test_every_family(family):
    check_family(family, "nuts", plots=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "prior"),
    [
        ("y ~ x + (1 + x | g)", None),
        ("y ~ x + z + o", br.Horseshoe(expected_nonzero=1)),
        ("y ~ x + z + o", br.R2D2()),
        ("y ~ x + z + o", br.Prior("Normal", mu=0, sigma=br.Prior("HalfNormal", sigma=1))),
    ],
    ids=["groups", "horseshoe", "r2d2", "learned"],
)
@pytest.mark.filterwarnings("ignore::bayesreg.errors.ConvergenceWarning")
def test_a_hierarchy_has_no_map(formula, prior, table):
    fit = br.linear(formula, table[:150], priors=prior and {"*": prior}).fit()
    page, _ = assembled(fit, table[150:], plots=True)
    page.assert_sound()
    assert "The MAP does not exist: a hierarchy" in page.text["points"]
    assert "MAP" not in page.rows["points"][0]
    assert "at the MAP" not in page.text["scores"]
    assert ("Group effects" in page.text["estimates"]) == (prior is None)


@pytest.mark.slow
def test_a_family_of_the_users_own(table):
    family = br.Family(
        "beta",
        dist="Beta",
        arguments=lambda mu, kappa: {"mu": mu, "nu": kappa},
        link="logit",
        priors={"kappa": br.Prior("Gamma", alpha=2, beta=0.1)},
    )
    data = table.assign(y=special.expit(table.y))
    fit = br.glm("y ~ x + z", data[:150], family=family).fit("laplace", draws=100, resample=True)
    page, _ = assembled(fit, data[150:], plots=True)
    page.assert_sound()
    assert page.row("estimates", "kappa")[0] == pytest.approx(fit.draws().kappa.mean(), abs=0.01)


def test_a_dask_fit_states_its_subsample():
    frames = pytest.importorskip("dask.dataframe")
    data = simulated.table(n=12_000)
    fit = br.linear("y ~ x + z + o", frames.from_pandas(data, npartitions=3)).fit(
        "exact", draws=100
    )
    page, _ = assembled(fit)
    page.assert_sound()
    assert "a random 10,000 of the Dask table's 12,000 rows" in page.text["verdict"]
    assert "a random 10,000" in page.text["checks"]
    assert not any(row[0] == "leave-one-out" for row in page.rows["scores"])
    assert "as for a Gaussian" in page.text["points"]
    assert ["parameter", "prior", "likelihood", "diagnosis"] in page.rows["diagnostics"]


def test_a_failure_keeps_the_earlier_page(fit, table, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("earlier")
    with pytest.raises(br.BayesRegError, match="test rows cannot be scored.*'y'"):
        fit.report(path, test=table.drop(columns="y"))
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_bad_arguments(fit, tmp_path):
    for arguments, message in [
        ((fit.model, tmp_path / "a.html"), "needs a Fit"),
        ((fit, tmp_path), "not a plain file"),
        ((fit, tmp_path / "absent" / "a.html"), "folder exists"),
        ((fit, None), "path must name a file"),
        ((fit, tmp_path / "a.html", None, 3), "title must be text"),
    ]:
        with pytest.raises(br.BayesRegError, match=message):
            report.write(*arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("value", "scale", "text"),
    [
        (1234.567, 12.3, "1,234.6"),
        (-0.00001, 1.0, "0.00"),
        (1.2341e-9, 2e-10, "1.234e-09"),
        (1.000000123, 2e-8, "1.000000123"),
        (np.nan, 1.0, "–"),
        (0.123456, None, "0.1235"),
    ],
)
def test_numbers_keep_the_digits_that_matter(value, scale, text):
    assert number(value, scale) == text


def test_a_long_table_keeps_its_marked_rows():
    frame = pd.DataFrame({"a": np.arange(100.0)})
    table = Table.of("", frame, marked=frame.a == 99, most=3)
    assert [row[0] for row in table.rows] == ["0", "1", "99"]
    assert table.hidden == 97
