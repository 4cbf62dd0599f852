"""Run the examples of Markdown pages, and write what each shows underneath it.

    python scripts/run_examples.py docs/priors.md README.md    # or no page, for all of them

Blocks marked `python` run in order, in one namespace and an empty folder. Blocks marked `py` do not
run. This script owns every block marked `output`, the files docs/images/PAGE-N.* with the lines
that name them, and the comment at the foot of the page. A new picture gets a draft of its
alternative text, which starts "Plot of". Any other text that you put there is kept.
tests/test_docs.py calls `run` and `staleness`.
"""

import argparse
import ast
import contextlib
import hashlib
import io
import multiprocessing
import os
import re
import sys
import tempfile
import textwrap
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

import bayesreg as br

ROOT = Path(__file__).resolve().parents[1]
IMAGES = ROOT / "docs" / "images"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COLUMNS = 88
DOTS_PER_INCH = 110
DRAFT = "Plot of "

EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.S | re.M)
OUTPUT = re.compile(r"\n+(?P<fence>`{3,})output\n(?P<text>.*?)^(?P=fence)$", re.S | re.M)
PICTURE = re.compile(r"\n+!\[(?P<text>.*)\]\((?:docs/)?images/[\w-]+-\d+\.png\)$", re.M)
TABLE = re.compile(r"\n+<!-- In the site: .*\.html -->$", re.M)
STAMP = re.compile(r"\n+<!-- Outputs written by scripts/run_examples.py for code \w+\. -->$", re.M)
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
WARNING = re.compile(r"^(\w*Warning): ", re.M)


@dataclass(frozen=True)
class Run:
    """A page with fresh outputs, its figures and tables by file name, and its variables."""

    text: str
    figures: dict[str, Figure]
    tables: dict[str, br.Table]
    names: dict[str, Any]


def _print_warning(message: Warning | str, category: type[Warning], *_: Any) -> None:
    """Print a warning among the other output, without the path of the file that it came from."""
    print(f"{category.__name__}: {message}")


def _folded(line: str) -> str:
    """A line of output, wrapped if it is prose. Runs of spaces mark a table, which is not."""
    line = line.rstrip()
    if "  " in line.lstrip():
        return line
    indent = " " * (len(line) - len(line.lstrip()))
    return textwrap.fill(
        line, COLUMNS, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


@contextlib.contextmanager
def _fresh_session() -> Iterator[None]:
    """Work in an empty folder, with settings that depend on neither the terminal nor pytest."""
    plt.switch_backend("agg")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        pd.option_context("display.width", COLUMNS, "display.max_columns", 20),
        plt.style.context("default"),
        warnings.catch_warnings(action="always"),
    ):
        # These are the ones that Python hides from a user.
        for hidden in DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning:
            warnings.simplefilter("ignore", hidden)
        warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive")  # From plt.show().
        warnings.showwarning = _print_warning
        yield


def _execute(code: str, label: str, names: dict[str, Any]) -> tuple[str, list[Figure], Any]:
    """Run one block as a notebook would run a cell, and return its text, figures and value."""
    tree = ast.parse(code, label)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    already_open = set(plt.get_fignums())
    printed = io.StringIO()
    # Lines of progress go to stderr.
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(io.StringIO()):
        exec(compile(tree, label, "exec"), names)
        value = eval(compile(ast.Expression(last.value), label, "eval"), names) if last else None
        if not isinstance(value, Figure | Axes | None):
            print(repr(value))

    figures = [plt.figure(number) for number in plt.get_fignums() if number not in already_open]
    for figure in figures:
        plt.close(figure)
    if isinstance(value, Figure | Axes) and value.figure not in figures:
        figures.append(value.figure)

    text = printed.getvalue().replace(f"{Path.cwd()}{os.sep}", "")
    if private := re.search(rf" at 0x[0-9a-f]+|{re.escape(str(ROOT))}/|site-packages", text):
        raise ValueError(f"{label} shows an address or a path ({private[0]!r}):\n{text}")
    return "\n".join(map(_folded, text.splitlines())).strip("\n"), figures, value


def _describe(figure: Figure) -> str:
    """A draft of a figure's alternative text: its titles, labels and caption's first sentence."""
    panels = []
    for ax in figure.axes:
        axes = " against ".join(filter(None, [ax.get_ylabel(), ax.get_xlabel()]))
        panels.append(": ".join(filter(None, [ax.get_title() or ax.get_title("left"), axes])))
    parts = dict.fromkeys(filter(None, [figure.get_suptitle(), *panels]))
    caption = re.split(r"(?<=\.)\s", figure.get_supxlabel())[0]
    words = f"{DRAFT}{'; '.join(parts) or 'the result above'}. {caption}"
    return " ".join(re.sub(r"[\[\]\\$*<>`]", " ", words).split())


def _stamp(text: str) -> str:
    """The comment that ties a page's outputs to its code, however that code is formatted."""
    code = re.sub(r"""[\s,()'"]""", "", "".join(EXAMPLE.findall(text)))
    digest = hashlib.sha256(code.encode()).hexdigest()[:8]
    return f"<!-- Outputs written by scripts/run_examples.py for code {digest}. -->"


def run(page: Path) -> Run:
    """Run a page's examples. Nothing is written."""
    source = page.read_text(encoding="utf-8")
    descriptions = iter([PICTURE.findall(below) for below in EXAMPLE.split(source)[2::2]])
    for owned in OUTPUT, PICTURE, TABLE, STAMP:
        source = owned.sub("", source)
    names: dict[str, Any] = {"__name__": "__main__"}
    figures: dict[str, Figure] = {}
    tables: dict[str, br.Table] = {}
    folder = IMAGES.relative_to(page.parent, walk_up=True).as_posix()

    def with_output(example: re.Match[str]) -> str:
        """An example, followed by what it shows."""
        label = f"{page.name}, the block that starts {example[1].splitlines()[0]!r}"
        text, drawn, value = _execute(example[1], label, names)
        parts = [example[0]]
        if text:
            fence = "````" if "```" in text else "```"
            parts.append(f"{fence}output\n{text}\n{fence}")
        if isinstance(value, br.Table):
            name = f"{page.stem.lower()}-{len(tables) + 1}.html"
            tables[name] = value
            parts.append(f"<!-- In the site: {folder}/{name} -->")
        written = iter(next(descriptions))
        for figure in drawn:
            name = f"{page.stem.lower()}-{len(figures) + 1}.png"
            figures[name] = figure
            words = next(written, DRAFT)
            words = _describe(figure) if words.startswith(DRAFT) else words
            parts.append(f"![{words}]({folder}/{name})")
        return "\n\n".join(parts)

    with _fresh_session():
        text = EXAMPLE.sub(with_output, source)
    if EXAMPLE.search(text):
        text = f"{text.rstrip()}\n\n{_stamp(text)}\n"
    return Run(text, figures, tables, names)


def _outputs(text: str) -> list[str]:
    """The text of each output of a page."""
    return [found["text"] for found in OUTPUT.finditer(text)]


def _numbers(text: str) -> list[float]:
    """The numbers in some output, in rising order."""
    return sorted(map(float, NUMBER.findall(text)))


def _have_moved(committed: str, fresh: str, share: float) -> bool:
    """Whether over three numbers, and over this share, find no partner within 10% or 0.01."""
    old, new = _numbers(committed), _numbers(fresh)
    longest, pairs = max(len(old), len(new)), 0
    while old and new:
        if abs(old[-1] - new[-1]) <= max(0.1 * abs(old[-1]), 0.01):
            pairs += 1
            del old[-1], new[-1]
        else:
            (old if old[-1] > new[-1] else new).pop()
    return longest - pairs > max(3, share * longest)


def staleness(committed: str, fresh: str) -> str | None:
    """Say why a page's committed outputs cannot stand for its fresh ones, or return None.

    The code must be the code that was run, with as many outputs and pictures and the same kinds of
    warning. If the numbers repeat, the draws were the same, and the words must be the same too.
    Another processor gives other draws, which move the digits, and may reorder a ranking or tip a
    borderline check. Then it is enough that most of the words are the same, and that most of the
    numbers in each output are close. So a change in just a few numbers goes unnoticed.
    """
    if _stamp(committed) not in committed:
        return "its code has changed since it was run"
    old, new = "".join(_outputs(committed)), "".join(_outputs(fresh))
    if changed := set(WARNING.findall(old)) ^ set(WARNING.findall(new)):
        return f"a warning has come or gone: {', '.join(sorted(changed))}"
    if any(len(kind.findall(committed)) != len(kind.findall(fresh)) for kind in (OUTPUT, PICTURE)):
        return "it has another number of outputs or pictures"

    old_numbers, new_numbers = Counter(_numbers(old)), Counter(_numbers(new))
    if old_numbers <= new_numbers or new_numbers <= old_numbers:
        return None if sorted(old.split()) == sorted(new.split()) else "its text has changed"
    pairs = list(zip(_outputs(committed), _outputs(fresh), strict=True))
    if any(before != now and not _numbers(before) for before, now in pairs):
        return "the text of an output without numbers has changed"
    if _have_moved(old, new, 1 / 3) or any(_have_moved(*pair, 1 / 2) for pair in pairs):
        return "its numbers have changed by more than Monte Carlo error"
    old_words, new_words = (set(re.findall(r"[^\W\d]{2,}", text)) for text in (old, new))
    if len(old_words & new_words) < 2 / 3 * len(old_words | new_words):
        return "its words have changed"
    return None


def _save(figure: Figure, path: Path) -> None:
    """Write a figure as a PNG with a palette, which is a third of the size, and no metadata."""
    full = io.BytesIO()
    figure.savefig(full, format="png", dpi=DOTS_PER_INCH, bbox_inches="tight")
    # This method keeps rare colours, such as those of a thin line.
    small = Image.open(full).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    small.info.clear()
    small.save(path, optimize=True)


def update(page: Path) -> str:
    """Run a page, replace its outputs and pictures, and return a line that says what it shows."""
    result = run(page)
    IMAGES.mkdir(exist_ok=True)
    for path in IMAGES.iterdir():
        if re.fullmatch(rf"{re.escape(page.stem.lower())}-\d+", path.stem):
            path.unlink()
    for name, figure in result.figures.items():
        _save(figure, IMAGES / name)
    for name, table in result.tables.items():
        (IMAGES / name).write_text(table._repr_html_(), encoding="utf-8")
    page.write_text(result.text, encoding="utf-8")

    outputs = _outputs(result.text)
    shown = "".join(outputs)
    facts = [f"{len(outputs)} outputs", f"{len(result.figures)} pictures"]
    facts.append(f"widest line {max(map(len, shown.splitlines()), default=0)}")
    return f"{page.name}: {', '.join(facts + WARNING.findall(shown))}"


def main() -> None:
    """Update the pages named on the command line, and fail if an example of any of them raises."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pages", nargs="*", type=Path, help="by default, the README and docs/")
    pages = [page.resolve() for page in parser.parse_args().pages] or [
        page for page in PAGES if re.search("```python|```output", page.read_text(encoding="utf-8"))
    ]
    failed = []
    for page in pages:
        # A process for each page, so that what one registers or sets does not reach the next.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            try:
                print(pool.submit(update, page).result(), flush=True)
            except Exception as error:
                traceback.print_exception(error.__cause__ or error)
                failed.append(page.name)
    if failed:
        sys.exit(f"Not updated: {', '.join(failed)}")


if __name__ == "__main__":
    main()
