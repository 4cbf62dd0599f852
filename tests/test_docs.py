"""The README, the manual and the docstrings' examples run, and say what is so."""

import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import bayesreg as br
from bayesreg.data.formulas import expression
from bayesreg.model import families

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [p for p in sorted((ROOT / "bayesreg").rglob("*.py")) if ">>>" in p.read_text()]


def code_of(page):
    """Blocks marked `python` run, in order; those marked `py` need a cluster or a window."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name
)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for k, block in enumerate(code_of(page), 1):
        exec(compile(block, f"{page.name}, block {k}", "exec"), names)


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: path.stem)
def test_docstring_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted
    assert not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    assert [p.name for p in PAGES[1:] if f"docs/{p.name}" not in PAGES[0].read_text()] == []


def test_the_api_reference_is_current():
    script = ROOT / "scripts" / "api_reference.py"
    page = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert page.stdout == (ROOT / "docs" / "api.md").read_text()
    assert [name for name in br.__all__ if f"br.{name}" not in page.stdout] == []


def test_the_allowed_functions_are_stated():
    page = (ROOT / "docs" / "data.md").read_text()
    assert [
        name for name in expression._ROWWISE if "." not in name and f"`{name}`" not in page
    ] == []


@pytest.mark.parametrize("module", ["base.limits", "data.limits", "storage.sizes", "cli.config"])
def test_the_limits_are_stated(module):
    page = (ROOT / "docs" / "limits.md").read_text()
    stated = {float(n.replace(",", "")) for n in re.findall(r"(?:\| |or )(\d[\d,e+]*) ", page)}
    found = vars(importlib.import_module(f"bayesreg.{module}"))
    numbers = {k: v for k, v in found.items() if k[0].isupper() and isinstance(v, int | float)}
    assert numbers
    assert [name for name, value in numbers.items() if value not in stated] == []


def test_the_table_of_families_lists_their_links_and_checks():
    page = (ROOT / "docs" / "families.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \|.*?\| (.*?) \|.*\| (.*) \|$", page, re.M)
    table = {name: (links, checks) for name, links, checks in rows}
    for name in families.REGISTRY:
        family = families.get(name)
        assert table[name][0] == ", ".join(family.links)
        if name not in ("bernoulli", "negativebinomial"):  # Described in words.
            assert table[name][1] == ", ".join(family.statistics)
