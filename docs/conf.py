"""Sphinx's settings for `make docs`.

The source folder is the repository's root. A relative link from a page to a notebook or to the
changelog is then the same in the site as on a git host.
"""

import sys
from pathlib import Path

from pygments.lexers import TextLexer
from sphinx.highlighting import lexers

import bayesreg

sys.path.append(str(Path(__file__).parent / "_extensions"))

project = "bayesreg"
release = bayesreg.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
extensions += ["html_tables", "mathml", "reference"]

root_doc = "docs/index"
include_patterns = ["docs/**.md", "notebooks/*.ipynb", "CHANGELOG.md", "bayesreg/**/CREDITS.md"]
exclude_patterns = [".*", "out", "shared"]
nitpicky = True
smartquotes_action = "D"  # Dashes only. Quotes stay straight, since readers copy them into code.

myst_enable_extensions = ["dollarmath"]
myst_dmath_allow_digits = False  # "$5 or $10" is money.
myst_dmath_double_inline = True
myst_heading_anchors = 4
nb_execution_mode = "off"  # `make notebooks` runs them.
lexers["output"] = TextLexer()

default_role = "py:obj"
autodoc_typehints = "none"  # The docstrings give the types in words.
autodoc_member_order = "groupwise"
toc_object_entries_show_parents = "hide"
# These keep the types as text, where Sphinx would look for a class named "table" or "optional".
napoleon_use_param = False
napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]

html_theme = "furo"
html_title = f"bayesreg {release}"
html_math_renderer = "mathml"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_extra_path = ["_root"]
html_copy_source = False
html_show_copyright = False
html_domain_indices = False
