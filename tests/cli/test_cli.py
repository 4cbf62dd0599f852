import csv
import io
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import simulated

import bayesreg as br
from bayesreg.cli import main, sections
from bayesreg.model import families

CONFIGS = sorted((Path(__file__).parents[2] / "configs").glob("*.toml"))
QUICK = ("--method", "exact", "--draws", "100", "--no-plots")
DATA = '[data]\npath = "data.csv"\n'
EXACT = '[fit]\nmethod = "exact"\ndraws = 100\n[output]\nplots = false\n'
COMMAND = (sys.executable, "-m", "bayesreg")


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """Every test runs in a folder of its own, which holds data.csv."""
    monkeypatch.chdir(tmp_path)
    simulated.table(n=120).to_csv("data.csv", index=False)
    return br.read_table("data.csv")


@pytest.fixture
def saved(data):
    fit = br.linear("y ~ x + g", data).fit("exact", draws=100)
    fit.save("fit.nc")
    return fit


@pytest.fixture
def cli(capsys):
    def run(*arguments, status=0):
        found = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


def refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text(), parse_constant=refuse)


def configure(text):
    Path("run.toml").write_text(text)
    return "run.toml"


@pytest.mark.parametrize("how", ["config", "flag"])
def test_accelerators_can_be_switched_off(cli, how):
    text = DATA + '[model]\nformula = "y ~ x"\n' + EXACT.replace("]", "]\naccelerate = false", 1)
    flagged = ("fit", "data.csv", "y ~ x", *QUICK, "--no-accelerate")
    cli(*(flagged if how == "flag" else ("run", configure(text))), "--out", "o")
    assert br.load("o/fit.nc").options["accelerate"] is False


@pytest.mark.parametrize("how", ["config", "run flag", "fit flag"])
def test_suggestions_can_be_asked_for(cli, data, how):
    data.assign(y=data.y + data.x * data.z).to_csv("data.csv", index=False)
    text = DATA + '[model]\nformula = "y ~ x + z"\n' + EXACT + "suggest = true" * (how == "config")
    command = ("fit", "data.csv", "y ~ x + z", *QUICK) if "fit" in how else ("run", configure(text))
    out, _ = cli(*command, *["--suggest"] * ("flag" in how), "--out", "out")
    best = metrics("out")["models"]["fit"]["suggestions"]["0"]
    assert "x:z" in best["formula"] or "z:x" in best["formula"]
    assert best["formula"] in out.partition("What to try")[2]


def test_a_survey_has_its_design_as_options(cli, data):
    data = data.assign(w=data.w / 7, town=data.index // 2)
    data.to_csv("data.csv", index=False)
    data[["y", "x"]].to_csv("test.csv", index=False)
    design = ("--survey-weights", "w", "--clusters", "town", "--strata", "g", "--test", "test.csv")
    out, _ = cli("fit", "data.csv", "y ~ x", *QUICK, *design, "--out", "out")
    model = br.linear("y ~ x", data, survey_weights="w", clusters="town", strata="g")
    found, expected = metrics("out")["models"]["fit"], model.fit("exact", draws=100).summary()
    assert found["design_based"]
    assert found["summary"]["x"]["sd"] == pytest.approx(expected.sd["x"])
    assert "no meaning for a survey" in found["not_available"]["loo"]
    assert "design-based" in out
    assert "design-based" in cli("summary", "out/fit.nc").out


def test_run_prints_and_writes_what_the_library_gives(cli, data):
    text = DATA + '[test]\nsize = 0.25\nseed = 3\n[model]\nformula = "y ~ x"\n'
    out, err = cli("run", configure(text + '[fit]\nmethod = "exact"\ndraws = 100\nseed = 5'))
    train, test = br.split(data, seed=3)
    fit = br.linear("y ~ x", train).fit("exact", draws=100, seed=5)
    score, found = fit.test_log_likelihood(test), metrics("out/run")
    model = found["models"]["fit"]
    assert model["test_log_likelihood"]["total"] == pytest.approx(score.total, rel=1e-12)
    assert model["summary"]["x"]["mean"] == pytest.approx(fit.summary()["mean"]["x"], rel=1e-12)
    assert model["summary"]["x"]["r_hat"] is None
    assert model["elbo"] is None
    assert "elbo" in model["not_available"]
    pd.testing.assert_frame_equal(br.load("out/run/fit.nc").draws(), fit.draws())
    assert "ppc-held-out.png" in found["plots"]
    assert set(os.listdir("out/run")) == {"report.html", "metrics.json", "fit.nc", *found["plots"]}
    for words in ("Parameters", "Point estimates", "Predictive checks", "Verdict", "report.html"):
        assert words in out
    assert re.search(rf"test log-likelihood +{score.total:.2f}", out)
    assert "Fitting" in err
    assert "Fitting" not in out


def test_fit_takes_priors_a_test_file_and_leaves_rows_out(cli, data):
    data[:20].to_csv("test.csv", index=False)
    prior = ("--prior", "x", "Normal(mu=-1, sigma=2)")
    more = ("--test", "test.csv", "--prob", "0.5", "--no-include-data", "--seed", "2", "-q")
    assert cli("fit", "data.csv", "y ~ x", *QUICK, *prior, *more).err == ""
    fit, model = br.load("out/data/fit.nc"), metrics("out/data")["models"]["fit"]
    assert fit.model.priors["x"] == "Normal(mu=-1, sigma=2)"
    assert (fit.model.n_rows, fit.options["seed"]) == (None, 2)
    assert model["summary"]["x"]["lower"] == pytest.approx(fit.draws().x.quantile(0.25))
    assert model["test_log_likelihood"]["n"] == 20


def test_models_are_compared_on_the_same_rows(cli, data):
    data.assign(z=data.z.mask(data.index % 10 == 0)).to_csv("data.csv", index=False)
    text = """[test]\nsize = 60\n[model]\nmissing = "drop"
    [models.none]\nformula = "y ~ 1"\n[models.both]\nformula = "y ~ x + z + o"\n"""
    out, err = cli("run", configure(DATA + EXACT + text), "--out", "here")
    found = metrics("here")
    first, second = found["models"].values()
    assert first["rows"] == second["rows"] < 60
    assert first["rows"] + first["test_log_likelihood"]["n"] == 108
    gap = first["test_log_likelihood"]["total"] - second["test_log_likelihood"]["total"]
    assert found["comparison"]["test"]["none"]["elpd_diff"] == pytest.approx(gap)
    assert "Which predicts best? By test log-likelihood: 'both'" in out
    assert "also leaves out the rows" in err
    assert br.load("here/fit-none.nc").model.formula == "y ~ 1"


def test_different_responses_are_not_ranked(cli):
    text = '[models.a]\nformula = "y ~ x"\n[models.b]\nformula = "z ~ x"\n'
    assert "The models cannot be compared" in cli("run", configure(DATA + EXACT + text)).out
    assert metrics("out/run")["comparison"]["loo"] is None


def test_fits_of_one_model_are_checked_for_agreement(cli):
    text = '[model]\nformula = "y ~ x"\n[models.a]\n[models.b.fit]\nseed = 1\n'
    cli("run", configure(DATA + EXACT.replace("100", "500") + text))
    assert metrics("out/run")["verdict"]["agree"]["grade"] == "good"


def test_strict_turns_a_misfit_into_a_status(cli, data):
    data.assign(y=np.exp(2 * data.y)).to_csv("data.csv", index=False)
    cli("fit", "data.csv", "y ~ x", *QUICK)
    cli("fit", "data.csv", "y ~ x", *QUICK, "--strict", status=3)
    assert metrics("out/data")["passed"] is False


def test_checks_by_a_column(cli):
    text = '[model]\nformula = "y ~ x"\n[checks]\nstatistics = ["median"]\nby = "g"\n'
    cli("run", configure(DATA + EXACT + text))
    found = metrics("out/run")["models"]["fit"]["training_checks"]
    assert {level: list(checks) for level, checks in found.items()} == {
        level: ["median"] for level in "abcdef"
    }


@pytest.mark.parametrize("family", families.REGISTRY)
def test_a_config_builds_every_family(cli, family):
    simulated.table(family).to_csv("data.csv", index=False)
    options = simulated.options(family, families.REGISTRY[family].links[-1]) | {"weights": "w"}
    formula = "y ~ x + offset(o) + (1 + z | g)"
    lines = "".join(f'{key} = "{value}"\n' for key, value in options.items())
    out = cli("run", configure(f'{DATA}[model]\nformula = "{formula}"\n{lines}'), "--check").out
    assert str(br.glm(formula, br.read_table("data.csv"), **options)) in out
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("text", "priors"),
    [
        (
            '"*" = { dist = "Horseshoe", expected_nonzero = 1 }',
            {"*": br.Horseshoe(expected_nonzero=1)},
        ),
        ('"*" = { dist = "R2D2", mean = 0.3 }', {"*": br.R2D2(mean=0.3)}),
        (
            '"*" = { dist = "Normal", sigma = { dist = "HalfNormal", sigma = 2 } }',
            {"*": br.Prior("Normal", sigma=br.Prior("HalfNormal", sigma=2))},
        ),
        (
            'a = { parameters = ["x", "z"], dist = "MvNormal", mu = [1, 2], cov = [[2,1],[1,2]] }',
            {("x", "z"): br.Prior("MvNormal", mu=[1, 2], cov=[[2, 1], [1, 2]])},
        ),
        (
            'dist = "NormalInverseGamma"\nmean = [0, 0, 1]\nshape = 2\nrate = 3\n'
            "cov = [[1, 0, 0], [0, 1, 0], [0, 0, 1]]",
            br.NormalInverseGamma(mean=[0, 0, 1], cov=np.eye(3), shape=2, rate=3),
        ),
    ],
    ids=["horseshoe", "r2d2", "learned", "joint", "conjugate"],
)
def test_a_config_builds_every_prior(cli, data, text, priors):
    file = configure(f'{DATA}[model]\nformula = "y ~ x + z"\n[model.priors]\n{text}')
    assert str(br.linear("y ~ x + z", data, priors=priors)) in cli("run", file, "--check").out


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_shipped_configs_build(cli, path):
    assert "priors" in cli("run", path, "--check").out


@pytest.mark.slow
@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_shipped_configs_run(cli, path):
    cli("run", path, "--out", "here")
    found = metrics("here")
    assert found["verdict"]["converged"]["grade"] == "good"
    for name, model in found["models"].items():
        if model["formula"].startswith("vote"):
            failed = [check for check, row in model["training_misfit"].items() if not row["ok"]]
            assert failed == ["interaction: ClinLR:TVnews"]
        else:
            assert model["passed"] == (name != "tight")
    assert all(Path("here", name).is_file() for name in [*found["plots"], "report.html"])


@pytest.mark.parametrize("kind", ["mean", "response"])
def test_predict_gives_the_table_with_the_librarys_predictions(cli, saved, data, kind):
    out = cli("predict", "fit.nc", "data.csv", "--kind", kind, "--prob", "0.5").out
    expected = data.join(saved.predict(data, kind=kind, prob=0.5))
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(out)), expected, rtol=1e-12)


def test_predict_writes_parquet_and_keeps_rows_with_gaps_in_place(cli, saved, data):
    data.assign(x=data.x.mask(data.index == 2)).to_csv("new.csv", index=False)
    assert "'x', first at data rows 3" in cli("predict", "fit.nc", "new.csv", status=1).err
    options = ("--missing", "blank", "--keep", "g", "--prefix", "p_")
    assert cli("predict", "fit.nc", "new.csv", "-o", "p.parquet", *options).out == ""
    found = pd.read_parquet("p.parquet")
    assert list(found) == ["g", "p_mean", "p_sd", "p_lower", "p_upper"]
    np.testing.assert_allclose(found.p_mean, saved.predict(data)["mean"].mask(data.index == 2))


def test_a_rating_gets_four_columns_for_each_level(cli):
    words, table = ["low", "mid", "high", "top"], simulated.table("ordinal", n=300)
    table.assign(y=np.array(words)[table.y.astype(int)]).to_csv("data.csv", index=False)
    command = ("fit", "data.csv", "y ~ x + z", "--family", "ordinal", "--no-plots", "-o", "out")
    assert "levels" in cli(*command, status=1).err
    cli(*command, "--levels", *words)
    found = pd.read_csv(io.StringIO(cli("predict", "out/fit.nc", "data.csv").out))
    expected = br.load("out/fit.nc").predict()["mean"].to_numpy().reshape(-1, 4)
    np.testing.assert_allclose(found[[f"mean[{word}]" for word in words]], expected)


def test_flags_and_a_config_censor_and_truncate_as_the_library_does(cli):
    table = simulated.table("weibull", n=300).eval("entry = t / 50").query("y > entry")
    simulated.censor(table, False).to_csv("data.csv", index=False)
    options = {"censored": "c", "upper": "up", "truncated": ("entry", None)}
    fit = br.glm("y ~ x + z", br.read_table("data.csv"), family="weibull", **options).fit()
    flags = ("--family", "weibull", "--censored", "c", "--upper", "up", "--no-plots", "-o", "out")
    cli("fit", "data.csv", "y ~ x + z", *flags, "--truncated", "entry", "none")
    pd.testing.assert_frame_equal(br.load("out/fit.nc").summary(), fit.summary())
    assert "hazard_ratios" in Path("out/metrics.json").read_text()
    model = 'formula = "y ~ x + z"\nfamily = "weibull"\ncensored = "c"\nupper = "up"\n'
    file = configure(f'{DATA}[model]\n{model}truncated = ["entry", inf]\n')
    assert str(fit.model) in cli("run", file, "--check").out


def test_summary_in_each_format(cli, saved):
    assert "g[T.b]" in cli("summary", "fit.nc").out
    out = cli("summary", "fit.nc", "--format", "csv", "--prob", "0.5").out
    found = pd.read_csv(io.StringIO(out), index_col=0)
    pd.testing.assert_frame_equal(found, saved.summary(prob=0.5), rtol=1e-12)
    found = json.loads(cli("summary", "fit.nc", "--format", "json").out, parse_constant=refuse)
    assert found["summary"]["x"]["sd"] == saved.summary()["sd"]["x"]


def test_users_text_stays_text(cli, data):
    levels = ["=1+1", "<b>x</b>", "@a", "-a", "a\x1b[2J", "a,\nb"]
    table = data[["y", "x"]].assign(**{"=1+1": np.resize(levels, 120), "<b>x</b>": data.z})
    table.to_csv("data.csv", index=False)
    out = cli("fit", "data.csv", "y ~ `=1+1` + `<b>x</b>`", *QUICK, "-o", "here").out
    assert "\x1b" not in out
    page = Path("here/report.html").read_text(encoding="utf-8")
    assert "<b>" not in page
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    cli("predict", "here/fit.nc", "data.csv", "-o", "p.csv")
    with open("p.csv", newline="") as file:
        head, *rows = csv.reader(file)
    assert head[:4] == ["y", "x", "'=1+1", "<b>x</b>"]
    assert [row[2] for row in rows[:6]] == ["'=1+1", "<b>x</b>", "'@a", "'-a", *levels[4:]]
    np.testing.assert_allclose([float(row[0]) for row in rows], data.y)
    out = cli("summary", "here/fit.nc", "--format", "csv").out
    assert not [row for row in csv.reader(io.StringIO(out)) if row[0][0] in "=+-@"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "COMMAND"),
        (["fti"], 2, "'fit'"),
        (["fit", "data.csv", "y", "~", "x"], 2, "quotes round the formula"),
        (["fit", "data.csv", "y ~ x", "--draw", "5"], 2, "did you mean --draws"),
        (["fit", "data.csv", "y ~ x", "--draws", "5"], 1, "draws must be a whole number"),
        (["fit", "data.csv", "y ~ x", "--family", "logstic"], 1, "Did you mean 'logistic'"),
        (["fit", "data.csv", "y ~ x", "--family", "poisson"], 1, "must be a count"),
        (["fit", "data.csv", "y ~ x", "--prior", "x", "Normal(0, 1)"], 1, "named numbers"),
        (["fit", "data.csv", "y ~ x", "--prior", "x", "Normal(mu=open(1))"], 1, "named numbers"),
        (["fit", "data.csv", "y ~ x", "--prior", "xx", "Flat()"], 1, "'xx'"),
        (["fit", "data.csv", "y ~ x", "--test-size", "half"], 1, "size must be"),
        (["fit", "data.csv", "y ~ x", "--test", "absent.csv"], 1, "absent.csv"),
        (["fit", "data.csv", "y ~ x", "--out", "fit.nc"], 1, "it is a file"),
        (["fit", "data.csv", "y ~ xx"], 1, "'xx'"),
        (["fit", "data.csv", "y ~ (x"], 1, "brackets"),
        (["fit", "absent.csv", "y ~ x"], 1, "absent.csv"),
        (["fit", "penguins", "y ~ x"], 1, "dataset:penguins"),
        (["fit", "dataset:pinguins", "y ~ x"], 1, "Did you mean 'penguins'"),
        (["fit", "fit.nc", "y ~ x"], 1, "fit.nc"),
        (["run", "absent.toml"], 1, "absent.toml cannot be read"),
        (["run", "data.csv"], 1, "not valid TOML"),
        (["summary", "data.csv"], 1, "fit.save"),
        (["summary", "fit.nc", "--prob", "90"], 1, "between 0 and 1"),
        (["predict", "fit.nc", "dataset:anes96"], 1, "'x'"),
        (["predict", "fit.nc", "data.csv", "--keep", "q"], 1, "--keep, 'q'"),
        (["predict", "fit.nc", "data.csv", "-o", "absent/p.csv"], 1, "folder exists"),
        (["predict", "fit.nc", "data.csv", "-o", "p.xlsx"], 1, ".csv or .parquet"),
    ],
    ids=lambda value: " ".join(value[1:]) if isinstance(value, list) else "",
)
def test_a_mistake_gives_one_line(cli, arguments, status, message, request):
    if "fit.nc" in arguments:
        request.getfixturevalue("saved")
    before = set(os.listdir())
    quiet = ["-q"] if arguments[:1] in (["fit"], ["run"]) else []
    out, err = cli(*arguments, *quiet, status=status)
    assert out == ""
    assert re.fullmatch(rf"bayesreg: error: .*{re.escape(message)}.*\n", err)
    assert set(os.listdir()) == before


def test_no_input_is_overwritten(cli, saved, data):
    Path("here").mkdir()
    Path("here/metrics.json").symlink_to(Path("data.csv").resolve())
    os.link("data.csv", "alias.csv")
    Path("report.html").write_text(DATA + '[model]\nformula = "y ~ x"')
    Path("parts").mkdir()
    data.to_parquet("parts/0.parquet")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for arguments in [
        ("predict", "fit.nc", "data.csv", "-o", "./data.csv"),
        ("predict", "fit.nc", "data.csv", "-o", "alias.csv"),
        ("predict", "fit.nc", "data.csv", "-o", "fit.nc"),
        ("predict", "fit.nc", "parts", "-o", "parts/0.parquet"),
        ("fit", "data.csv", "y ~ x", "-o", "here"),
        ("fit", "parts", "y ~ x", "-o", "parts/out"),
        ("run", "report.html", "-o", "."),
    ]:
        assert re.search("overwrite an input|inside the input", cli(*arguments, status=1).err)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.fixture
def parts(data):
    pytest.importorskip("dask.dataframe")
    Path("parts").mkdir()
    for k, rows in enumerate([data[:50], data[:0], data[50:]]):
        rows.to_parquet(f"parts/{k}.parquet", index=False)


def test_a_parquet_folder_is_split_into_disjoint_parts(cli, parts):
    assert "with Dask" in cli("fit", "parts", "y ~ x + g", *QUICK, "--test-size", "0.3").err
    model = metrics("out/parts")["models"]["fit"]
    assert model["rows"] + model["test_log_likelihood"]["n"] == 120
    assert 60 < model["rows"] < 108


def test_a_scheduler_does_the_work(cli, parts, saved, data):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **local) as cluster:
        worker, address = next(iter(cluster.workers.values())), cluster.scheduler_address
        text = f'[data]\npath = "parts"\nscheduler = "{address}"\n[model]\nformula = "y ~ x + g"\n'
        cli("run", configure(text + EXACT))
        fitted = worker.state.executed_count
        out = cli("predict", "out/run/fit.nc", "parts", "--scheduler", address).out
        assert 0 < fitted < worker.state.executed_count
    expected = data.join(saved.predict(data))
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(out)), expected, rtol=1e-7)


def test_a_malformed_scheduler_address(cli, parts):
    pytest.importorskip("distributed")
    err = cli("fit", "parts", "y ~ x", "-q", "--scheduler", "nonsense://", status=1).err
    assert re.fullmatch("bayesreg: error: Cannot reach a Dask scheduler.*\n", err)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "bayesreg", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--family" in done.stdout
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "bayesreg" in imported
    assert not imported & {"numpy", "pandas", "pymc", "jinja2", "rich"}


def test_a_closed_pipe_ends_quietly(saved):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [*COMMAND, "predict", "fit.nc", "data.csv"]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, check=False)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_with_one_line():
    with subprocess.Popen(
        [*COMMAND, "fit", "data.csv", "y ~ x", "--draws", "200000"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts its background jobs with this signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any(line.startswith("Fitting") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.stdout.read()) == ("bayesreg: interrupted\n", "")
    assert process.returncode == 130
    assert os.listdir("out/data") == []


def test_the_configs_in_the_manual_build(cli):
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert blocks
    for text in blocks:
        assert "priors" in cli("run", configure(text), "--check").out
    assert not [
        key for keys in sections.SECTIONS.values() for key in keys if f"`{key}`" not in manual
    ]
