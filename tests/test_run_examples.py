"""The script that writes the manual's outputs, and its test of whether they are stale."""

import re

import pytest
import run_examples
from PIL import Image

PAGE = """\
# Title

```python
import warnings
from matplotlib.figure import Figure

print("first")
warnings.warn("Mind the gap.")
1 + 1
```

```py
raise SystemExit
```

```python
ax = Figure().subplots()
ax.set(xlabel="dose", ylabel="rate")
ax.figure
```

The end.
"""
TABLE = "name mean sd ok\nslope 1.52 0.31 True\nsigma 20.4 1.2 True\nshape -0.004 0.5 True"


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(run_examples, "IMAGES", tmp_path / "images")
    (tmp_path / "page.md").write_text(PAGE)
    return tmp_path / "page.md"


def test_outputs_stand_under_their_blocks_and_a_second_run_changes_nothing(page):
    run_examples.update(page)
    text = page.read_text()
    assert "1 + 1\n```\n\n```output\nfirst\nUserWarning: Mind the gap.\n2\n```\n\n```py\n" in text
    assert "```\n\n![Plot of rate against dose.](images/page-1.png)\n\nThe end." in text
    with Image.open(page.parent / "images" / "page-1.png") as picture:
        assert picture.info == {}
    run_examples.update(page)
    assert page.read_text() == text


def test_an_authors_description_stays_with_its_picture_and_a_draft_follows_the_figure(page):
    run_examples.update(page)
    text = page.read_text().replace("Plot of rate against dose.", "The rate levels off.")
    second = (
        '```python\nFigure().add_subplot(xlabel="age")\n```\n\n![Plot of x.](images/page-2.png)'
    )
    page.write_text(text.replace("```py\n", f"{second}\n\n```py\n"))
    run_examples.update(page)
    assert run_examples.PICTURE.findall(page.read_text()) == [
        "Plot of age.",
        "The rate levels off.",
    ]


def test_a_table_is_kept_as_html_for_the_site(page):
    fit = 'br.linear("age ~ educ", br.datasets.load("anes96")).fit("exact")'
    page.write_text(f"```python\nimport bayesreg as br\nbr.table({fit})\n```\n")
    run_examples.update(page)
    run_examples.update(page)
    assert page.read_text().count("```\n\n<!-- In the site: images/page-1.html -->\n") == 1
    assert re.search(
        "<table.*>educ<.*</table>", (page.parent / "images" / "page-1.html").read_text(), re.S
    )


def test_a_picture_goes_with_its_block_and_those_of_other_pages_stay(page):
    run_examples.update(page)
    (page.parent / "images" / "page-two-1.png").touch()
    page.write_text(page.read_text().replace("```python\nax", "```py\nax"))
    run_examples.update(page)
    assert "![" not in page.read_text()
    assert [path.name for path in (page.parent / "images").iterdir()] == ["page-two-1.png"]


@pytest.mark.parametrize(("code", "error"), [("object()", ValueError), ("1 / 0", ArithmeticError)])
def test_a_page_that_fails_or_shows_an_address_is_left_alone(page, code, error):
    page.write_text(text := f"```python\n{code}\n```\n")
    with pytest.raises(error):
        run_examples.update(page)
    assert page.read_text() == text


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (TABLE, None),
        ("name mean sd ok\nsigma 20.6 1.3 True\nslope 1.5 0.3 False\nshape 0.003 0.49 True", None),
        (TABLE.replace("mean", "median"), "text"),
        (TABLE + "\nnu 4.1 2.2 True", "text"),
        ("name mean sd ok\nslope 3 0.62 True\nsigma 41 2.4 True\nshape -0.004 0.5 True", "numbers"),
        ("term est se fine\nb 1.5 0.3 yes\nsigma 20.4 1.2 yes\nshape -0.004 0.5 yes", "words"),
        (TABLE + "\nConvergenceWarning: 3 divergences", "warning"),
    ],
)
def test_monte_carlo_error_is_not_staleness_and_other_changes_are(page, output, reason):
    page.write_text(f"```python\nprint({TABLE!r})\n```\n")
    committed = run_examples.run(page).text
    found = run_examples.staleness(committed, committed.replace(TABLE, output))
    assert found is None if reason is None else reason in found


@pytest.mark.parametrize(
    ("output", "changed", "reason"),
    [
        ("True", "False", "text"),
        ("odds 110 220 330 440", "odds 0.11 0.22 0.33 0.44", "numbers"),
        ("PriorWarning: 0.8 se", "Prior: 0.8 se", "warning"),
    ],
)
def test_one_wrong_output_is_not_hidden_by_many_right_ones(page, output, changed, reason):
    page.write_text("".join(f"```python\nprint({t!r})\n```\n" for t in [TABLE] * 5 + [output]))
    committed = run_examples.run(page).text
    other_draws = committed.replace("1.52", "1.53")
    assert run_examples.staleness(committed, other_draws) is None
    fresh = other_draws.replace(f"output\n{output}", f"output\n{changed}")
    assert reason in run_examples.staleness(committed, fresh)


def test_an_edit_of_the_code_is_staleness_even_if_the_output_is_close(page):
    edited = run_examples.run(page).text.replace("1 + 1", "1 + 1.01")
    assert "code has changed" in run_examples.staleness(edited, edited)
