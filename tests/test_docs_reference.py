"""The reference has every public name, and its docstrings describe every argument."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

import bayesreg as br
from bayesreg import estimators
from bayesreg.plots import ModelPlots, Plots

DOCS = Path(__file__).parents[1] / "docs"
DIRECTIVE = re.compile(r"^\.\. (\w+):: ([\w.]+)\n((?: +:.*\n)*)", re.M)


def members(kind):
    """The public methods and properties that a class has from this package."""
    return [
        name
        for base in kind.__mro__
        if base.__module__.startswith("bayesreg")
        for name, value in vars(base).items()
        if name[0] != "_"
        and (inspect.isfunction(value) or isinstance(value, property))
        and not name.endswith("_request")  # scikit-learn adds these to each estimator.
    ]


def referenced():
    """Each function, class and member that the reference's directives show, by its full name."""
    found = {}
    for page in sorted((DOCS / "reference").glob("*.md")):
        for directive, name, options in DIRECTIVE.findall(page.read_text()):
            if directive == "currentmodule":
                module = import_module(name)
                continue
            found[f"{module.__name__}.{name}"] = value = getattr(module, name)
            if listed := re.search(r":members:(.*)", options):
                shown = re.findall(r"\w+", listed[1]) or [
                    each for each in members(value) if each in vars(value) or "inherited" in options
                ]
                found |= {f"{module.__name__}.{name}.{m}": getattr(value, m) for m in shown}
    return found


def undescribed(value):
    """The arguments that have no entry in the docstring, or one without a description."""
    sections = re.findall(
        r"^(?:Parameters|Attributes)\n-+\n(.*?)(?=^\w[\w ]*\n---|\Z)",
        inspect.getdoc(value),
        re.S | re.M,
    )
    entries = re.findall(r"^(\S[^:\n]*).*\n +\S", "".join(sections), re.M)
    described = {"self", *re.findall(r"\w+", " ".join(entries))}
    return [
        name
        for name in inspect.signature(value).parameters
        if name not in described and name[0] != "_"
    ]


REFERENCED = referenced()


def test_the_reference_shows_every_public_name():
    public = [
        f"{module.__name__}.{name}"
        for module in (br, br.datasets, estimators)
        for name in module.__all__
        if name != "datasets"
    ]
    # A Family's methods are for the package to call, and every prior has those of Prior.
    bare = (br.Family, br.NormalInverseGamma, br.Horseshoe, br.R2D2)
    for name, value in REFERENCED.items():
        if inspect.isclass(value) and value not in bare:
            public += [f"{name}.{member}" for member in members(value)]
    assert [name for name in public if name not in REFERENCED] == []


def test_every_argument_is_described():
    # Users receive these classes, and do not call their constructors.
    received = (Exception, pd.DataFrame)
    called = {
        name: value
        for name, value in REFERENCED.items()
        if callable(value)
        and not (inspect.isclass(value) and issubclass(value, received))
        and not name.endswith("Plots")
    }
    assert {"bayesreg.glm", "bayesreg.Fit.effects", "bayesreg.plots.Plots.ppc"} < set(called)
    assert {name: lacks for name, value in called.items() if (lacks := undescribed(value))} == {}


def test_an_argument_needs_more_than_its_name_and_type():
    def example(a, b, c, d, **options):
        """Do nothing.

        Parameters
        ----------
        a, **options : int
            Described, unlike b and d.
        b : int
        c
            Described.
        """

    assert undescribed(example) == ["b", "d"]


@pytest.mark.parametrize(
    ("prefix", "names"),
    [
        ("br.", br.__all__),
        ("model.", members(br.Model)),
        ("model.plot.", members(ModelPlots)),
        ("fit.", members(br.Fit)),
        ("fit.plot.", members(Plots)),
        ("", estimators.__all__),
    ],
)
def test_the_list_of_public_names_is_complete(prefix, names):
    page = (DOCS / "api.md").read_text()
    assert [name for name in names if not re.search(rf"`{prefix}{name}[`.]", page)] == []
