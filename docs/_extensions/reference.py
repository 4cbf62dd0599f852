"""Link code such as `fit.effects` to the reference, and hide the constructors that are private."""

import inspect
import re
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util.nodes import make_refnode
from sphinx.util.typing import ExtensionMetadata

# What the manual's usual variables hold. The pages on latent variables use them for other classes.
OWNERS = {
    "br": "bayesreg",
    "br.datasets": "bayesreg.datasets",
    "model": "bayesreg.Model",
    "model.plot": "bayesreg.plots.ModelPlots",
    "fit": "bayesreg.Fit",
    "fit.plot": "bayesreg.plots.Plots",
}
LATENT_OWNERS = OWNERS | {
    "model": "bayesreg.LatentModel",
    "fit": "bayesreg.LatentFit",
    "fit.plot": "bayesreg.latents.plots.LatentPlots",
}


def _link(app: Sphinx, page: str, name: str, content: nodes.Node) -> nodes.reference | None:
    """A link from ``page`` to a name as users write it, or None if the reference lacks it."""
    owner, _, member = name.rpartition(".")
    owners = LATENT_OWNERS if "latent" in page else OWNERS
    full_name = f"{owners[owner]}.{member}" if owner in owners else f"bayesreg.{name}"
    entry = app.env.domains.python_domain.objects.get(full_name)
    if entry is None:
        return None
    return make_refnode(app.builder, page, entry.docname, entry.node_id, content, full_name)


def _link_inline_code(app: Sphinx, doctree: nodes.document, page: str) -> None:
    """Link each piece of inline code that is a public name, or a call of one."""
    for code in list(doctree.findall(nodes.literal)):
        call = re.fullmatch(r"((?:br|model|fit)(?:\.\w+)+)(\([^()]*\))?", code.astext())
        may_link = call and not isinstance(code.parent, nodes.reference | nodes.title)
        if may_link and (link := _link(app, page, call[1], code.deepcopy())):
            code.replace_self(link)


def _resolve_short_name(
    app: Sphinx, env: BuildEnvironment, node: addnodes.pending_xref, content: nodes.Node
) -> nodes.reference | None:
    """Resolve a docstring's `Fit.effects` or `fit.effects`, whatever module it stands in."""
    if node.get("refdomain") != "py":
        return None
    return _link(app, node["refdoc"], node["reftarget"], content)


def _hide_constructor(
    app: Sphinx, what: str, name: str, value: Any, *_: Any
) -> tuple[str, None] | None:
    """Show no arguments for a class that users only receive, whose docstring lists none."""
    built_by_users = "Parameters\n---" in (inspect.getdoc(value) or "")
    if what == "class" and not built_by_users:
        return "", None
    return None


def setup(app: Sphinx) -> ExtensionMetadata:
    """Connect the three hooks."""
    app.connect("doctree-resolved", _link_inline_code)
    app.connect("missing-reference", _resolve_short_name)
    app.connect("autodoc-process-signature", _hide_constructor)
    return {"parallel_read_safe": True}
