"""Write formulas as MathML, which browsers draw with no script and no network."""

import re

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.typing import ExtensionMetadata
from sphinx.writers.html5 import HTML5Translator

# latex2mathml writes the names of functions, and \sim, as variables, with no space around them.
# It writes the bars of an absolute value, and a full stop, as operators, with too much.
SPACING = {
    r'<mi>([a-z]{2,})</mi>(?=<mo stretchy="false">&#x00028;)': r'<mo lspace="0" rspace="0">\1</mo>',
    r"<mi>([a-z]{2,})</mi>": r'<mo lspace="0.17em" rspace="0.17em">\1</mo>',
    r"<mi>&#x0007E;</mi>": "<mo>&#x0223C;</mo>",
    r"<mo>(&#x0007C;|&#x02016;|&#x0002E;)</mo>": r'<mo lspace="0" rspace="0">\1</mo>',
}


def _write_formula(translator: HTML5Translator, node: nodes.math | nodes.math_block) -> None:
    """Write an inline or a displayed formula, with a warning for a command that is not known."""
    displayed = isinstance(node, nodes.math_block)
    # latex2mathml knows the environment for aligned equations only by the second name.
    latex = node.astext().replace("{aligned}", "{align*}")
    mathml = convert(latex, display="block" if displayed else "inline")
    for pattern, spaced in SPACING.items():
        mathml = re.sub(pattern, spaced, mathml)
    for command in re.findall(r"\\[A-Za-z]+", mathml):
        logging.getLogger(__name__).warning("unknown LaTeX command %s", command, location=node)
    translator.body.append(f'<div class="math">{mathml}</div>' if displayed else mathml)
    raise nodes.SkipNode


def setup(app: Sphinx) -> ExtensionMetadata:
    """Offer ``html_math_renderer = "mathml"``."""
    app.add_html_math_renderer("mathml", (_write_formula, None), (_write_formula, None))
    return {"parallel_read_safe": True}
