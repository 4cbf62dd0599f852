"""Show a `br.table` as a notebook would, where the page's Markdown has its plain text."""

import re

from sphinx.application import Sphinx
from sphinx.util.typing import ExtensionMetadata

# scripts/run_examples.py writes the HTML file, and names it in a comment under the output.
TABLE = re.compile(r"^```output\n(?:(?!```).*\n)*```\n\n<!-- In the site: (.*) -->$", re.M)


def _put_in_html(app: Sphinx, page: str, source: list[str]) -> None:
    """Replace each such output by the contents of its file."""
    folder = (app.srcdir / page).parent
    source[0] = TABLE.sub(lambda found: (folder / found[1]).read_text(encoding="utf-8"), source[0])


def setup(app: Sphinx) -> ExtensionMetadata:
    """Connect the hook."""
    app.connect("source-read", _put_in_html)
    return {"parallel_read_safe": True}
