"""A table's three forms, read back by an HTML parser, a Markdown parser and a real TeX."""

import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

import bayesreg as br
from bayesreg.tables import latex

LEVELS = [
    "<script>alert(1)</script> &amp;",
    r"\input{x} 50% #1 $a_b^c$ ~",
    "[link](http://x.y) *a* _b_ `c` ~~d~~",
    "a|b -- c",
    '* "quoted" «é» ą',
    "β ≥ 5 µg/m³",
]
NAME = "1. <b>R&D</b> | $x$"

needs_tex = pytest.mark.skipif(
    not (shutil.which("pdflatex") or os.environ.get("CI")), reason="needs pdflatex"
)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y %": rng.normal(size=120), "g_&": LEVELS * 20, "x": rng.random(120)})
    data.attrs["labels"] = {"x": "two\nlines \x1b[31m"}
    a, b = (br.linear(f"`y %` ~ `g_&` {op} x", data).fit("exact") for op in "+*")
    return br.table({"plain": a, NAME: b}, caption=LEVELS[1])


@pytest.mark.parametrize("form", ["html", "markdown"])
def test_a_browser_shows_the_text_as_it_is(table, form):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    markup = table.to_html() if form == "html" else parser.render(table.to_markdown())
    page = BeautifulSoup(markup, "html.parser")
    frame = table.to_frame()
    assert {*LEVELS, r"two lines \x1b[31m"} < set(frame.index)
    for row, (label, cells) in zip(page.select("tbody tr"), frame.iterrows(), strict=True):
        shown = [cell.text.strip() for cell in row.select("td")]
        assert list(filter(None, shown)) == list(filter(None, [label, *cells]))
    assert page.p.text == LEVELS[1]
    assert NAME in page.thead.text
    assert all(note in page.text for note in frame.attrs["notes"])
    assert not page.select("script, a, code, s, ol, style")


def compiled(folder, body, preamble=""):
    """The log of pdflatex, with the glyphs of each page."""
    start = r"\documentclass{article}" + preamble + r"\showoutput\begin{document}"
    (folder / "paper.tex").write_text(start + body + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    log = (folder / "paper.log").read_text(errors="replace")
    assert done.returncode == 0, log[-1500:]
    assert "Missing character" not in log
    assert "Float too large" not in log
    assert all(float(pt) < 5 for pt in re.findall(r"Overfull \\hbox \(([\d.]+)pt", log))
    return log


@needs_tex
@pytest.mark.parametrize("preamble", ["", r"\usepackage[T1]{fontenc}\usepackage{booktabs}"])
def test_the_latex_compiles_and_sets_the_text(table, tmp_path, preamble):
    table.to_latex(tmp_path / "table.tex", label="tab:one")
    log = compiled(tmp_path, r"\input{table}\ref{tab:one}", preamble)
    if preamble:  # In T1 a glyph has its ASCII code, and the underscore is one.
        glyphs = "".join(re.findall(r"^\.+\\(?:T1|TS1|OML)/\S+ (\S)$", log, re.M))
        for text in (*LEVELS[:2], LEVELS[3], NAME):
            assert text.replace(" ", "") in glyphs


@needs_tex
def test_every_character_that_is_translated_compiles(tmp_path):
    compiled(tmp_path, "".join(rf"x{command}y\par " for command in latex._commands().values()))


@needs_tex
def test_a_long_and_wide_table_stays_on_its_pages(tmp_path):
    rng = np.random.default_rng(0)
    levels = [f"level {k:02} of a factor whose labels are as long as a question" for k in range(70)]
    data = pd.DataFrame({"g": levels * 4, "y": rng.normal(0, 1e-9, 280)})
    fit = br.linear("y ~ g", data).fit("exact")
    other = br.linear("I(y * 1e9) ~ g", data).fit("exact")
    for table in br.table(fit), br.table([other] * 4), br.table(other.best("g")):
        text = table.to_latex()
        assert text.count(r"\begin{table}") > 1
        assert all(text.count(level) == 1 for level in levels)
        compiled(tmp_path, text)


@needs_tex
def test_long_names_break_inside_their_columns(tmp_path):
    name = "a_column_whose_name_has_no_space_and_runs_on_" + "x" * 40
    data = pd.DataFrame({name: np.arange(20.0), "y" + name: np.sin(np.arange(20))})
    fit = br.linear(f"y{name} ~ {name}", data).fit("exact")
    table = br.table({"a name of many words " * 4: fit.effects(rope=0), "b": fit.effects()})
    compiled(tmp_path, table.to_latex())


def test_a_table_that_is_wider_than_a_page_warns():
    frame = pd.DataFrame({"mean": [1.0], "lower": [0.5], "upper": [1.5]}, ["x"])
    with pytest.warns(br.DataWarning, match="9 columns are wider"):
        br.table([frame] * 9).to_latex()


def test_a_script_that_latex_may_lack_is_kept_with_a_warning():
    frame = pd.DataFrame({"mean": [1.0], "lower": [0.5], "upper": [1.5]}, ["年齢"])
    with pytest.warns(br.DataWarning, match="XeLaTeX"):
        assert "年齢" in br.table(frame).to_latex()


def test_files_hold_what_is_returned(table, tmp_path):
    assert table.to_markdown(tmp_path / "t.md") == (tmp_path / "t.md").read_text("utf-8")
    fragment = table.to_html(tmp_path / "t.html")
    assert fragment == table._repr_html_()
    assert re.search(
        r'(?s)charset="utf-8".*' + re.escape(fragment), (tmp_path / "t.html").read_text("utf-8")
    )
    assert "\x1b" not in repr(table)
