"""Text from a table never drives the terminal or reorders a line."""

import warnings

import numpy as np
import pytest
import simulated
from numpy.testing import assert_array_equal

import bayesreg as br
from bayesreg import BayesRegError
from bayesreg.cli import main

RAW, SHOWN = "\x1b[2J\x9b\u202e\u2066", r"\x1b[2J\x9b\u202e\u2066"
COLUMN = f"dose{RAW}"
DATA = simulated.table(n=60).rename(columns={"x": COLUMN}, index=lambda k: f"row{RAW}{k}")
DATA["g"] += RAW
FORMULA = f"y ~ `{COLUMN}` + g"


def assert_escaped(text):
    assert SHOWN in text
    assert not set(text) & set("\x1b\x9b\u202e\u2066")


@pytest.fixture(scope="module")
def fit():
    return br.linear(FORMULA, DATA).fit("exact", draws=100)


def test_printouts_and_tables(fit):
    grouped = br.linear(f"y ~ (1 | `{COLUMN}`)", DATA.assign(**{COLUMN: DATA.g}))
    latent = br.latent(DATA[["y", "z", COLUMN]], n_latent=1)
    for shown in (fit, fit.model, grouped, latent, fit.summary(), fit.effects("g")):
        assert_escaped(repr(shown))
        assert_escaped(shown._repr_html_())
    assert_escaped(" ".join(grouped.parameters))


def test_such_labels_still_match(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    assert_array_equal(br.load(tmp_path / "fit.nc").predict(DATA), fit.predict())
    first = (DATA.g == f"a{RAW}").to_numpy()
    assert_array_equal(simulated.design(br.linear(f"y ~ I(g == 'a{RAW}')", DATA))[:, 1], first)
    binary = br.logistic("y ~ z", DATA.assign(y=np.where(first, RAW, "no")), event=RAW)
    assert_array_equal(binary._spec.rows.y, first)


@pytest.mark.parametrize(
    "formula",
    [
        f"y ~ `{COLUMN}`^2",
        f"y ~ log(`{COLUMN}`)",
        f"y ~ z - `{COLUMN}`",
        f"y ~ z + `{RAW}` ?",
        "y ~ no",
    ],
    ids=range(5),
)
def test_errors_and_warnings(formula):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises((BayesRegError, br.DataWarning)) as caught:
            br.linear(formula, DATA)
    assert_escaped(str(caught.value))


def test_the_command_line_and_the_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    DATA.to_parquet("data.parquet")
    options = ["--method", "exact", "--draws", "100", "--no-plots", "--out", "out"]
    assert main(["fit", "data.parquet", FORMULA, "--title", RAW, *options]) == 0
    assert_escaped("".join(capsys.readouterr()))
    assert_escaped((tmp_path / "out" / "report.html").read_text())
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert main(["predict", "out/fit.nc", "data.parquet"]) == 0
    assert_escaped(capsys.readouterr().out)
