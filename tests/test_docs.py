"""The README, the manual and the docstrings' examples run, and say what is so."""

import difflib
import doctest
import importlib
import re
from pathlib import Path

import numpy as np
import pytest
import run_examples
from scipy import special, stats

import bayesreg as br
from bayesreg.data.formulas import syntax
from bayesreg.model import families, terms

ROOT = Path(__file__).parents[1]
PAGES = run_examples.PAGES
EXTENDING = ROOT / "docs" / "extending.md"
WITH_EXAMPLES = [p for p in sorted((ROOT / "bayesreg").rglob("*.py")) if ">>>" in p.read_text()]


def run_and_compare(page):
    committed, fresh = page.read_text(), run_examples.run(page)
    if reason := run_examples.staleness(committed, fresh.text):
        changes = difflib.unified_diff(committed.splitlines(), fresh.text.splitlines(), n=0)
        advice = f"Run `make examples ARGS={page.relative_to(ROOT)}`, and read the result."
        pytest.fail("\n".join([f"{page.name} is stale: {reason}. {advice}", *changes]))
    return fresh.names


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text() and page != EXTENDING],
    ids=lambda page: page.name,
)
def test_the_examples_run_and_show_their_output(page):
    run_and_compare(page)


def test_the_family_and_the_term_of_the_guide_to_extending_are_right(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(families, "REGISTRY", dict(families.REGISTRY))
    monkeypatch.setattr(terms, "REGISTRY", list(terms.REGISTRY))
    names = run_and_compare(EXTENDING)

    wald, y = names["wald"], names["penguins"].body_mass_g.to_numpy()
    mu, alpha = (wald.predict_draws(parameter=name).values for name in ("mu", "alpha"))
    oracle = stats.invgauss(1 / alpha, scale=alpha * mu)
    ours = wald.to_arviz(log_likelihood=True)["log_likelihood"]["y"]
    np.testing.assert_allclose(ours, oracle.logpdf(y), rtol=1e-9)
    quantiles = stats.norm.cdf(wald.residuals(names["penguins"]))
    np.testing.assert_allclose(quantiles, oracle.cdf(y).mean(axis=(0, 1)), rtol=1e-6)
    assert wald.checks().ok["dispersion"]
    wald.report("wald.html")
    assert "Bayesian wald regression" in Path("wald.html").read_text()

    # Given its two sds the walk is a Gaussian process, so a grid over them gives the evidence.
    walk, (t, y) = names["walk"], names["series"].to_numpy().T
    brownian, centre, s = (
        np.minimum.outer(t, t) / np.ptp(t),
        np.eye(len(t)) - 1 / len(t),
        y.std(ddof=1),
    )
    values, vectors = np.linalg.eigh(centre @ brownian @ centre + 1e3 / len(t))
    sd, sigma = np.meshgrid(np.arange(0.01, 12, 0.02), np.arange(0.5, 1.6, 0.01))
    variances = sd[..., None] ** 2 * np.append(values[:-1], 0) + sigma[..., None] ** 2
    variances[..., -1] += len(t) * (2.5 * s) ** 2  # The constant direction is the intercept's.
    density = stats.norm.logpdf((y - y.mean()) @ vectors, 0, np.sqrt(variances.clip(0))).sum(
        axis=-1
    )
    density += stats.expon.logpdf(sd, scale=s) + stats.expon.logpdf(sigma, scale=s)
    evidence = walk.log_evidence()
    assert (
        abs(evidence.value - special.logsumexp(density) - np.log(0.02 * 0.01)) < 4 * evidence.mcse
    )
    walk.save("walk.nc")
    assert br.load("walk.nc").predict().equals(walk.predict())
    assert walk.checks().ok["bend: year"]
    assert list(walk.effects().index) == ["year"]
    plain = br.linear("y ~ 1; sigma ~ walk(year)", names["series"]).to_pymc()
    assert "sd(sigma~walk(year))" in plain.named_vars


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: path.stem)
def test_docstring_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted
    assert not failed


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs" / "reference").glob("*.md"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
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


def test_the_allowed_functions_are_stated():
    page = (ROOT / "docs" / "data.md").read_text()
    assert [name for name in syntax.ROWWISE if "." not in name and f"`{name}`" not in page] == []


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
