"""Print docs/api.md from the signatures and docstrings of the public names."""

import inspect
from collections.abc import Iterator
from typing import Any

import bayesreg as br
from bayesreg import estimators
from bayesreg.api import studies, suggestions
from bayesreg.latents.plots import LatentPlots
from bayesreg.plots import ModelPlots, Plots

OPENING = """\
# API reference

These are the public names; anything else may change. `help(name)` gives the whole docstring, with
each argument. `python scripts/api_reference.py > docs/api.md` writes this page.
"""


def _arguments(function: Any) -> str:
    plain = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self"
    ]
    return str(inspect.Signature(plain)).replace("'", '"')


def _row(name: str, value: Any, called: bool = True) -> str:
    arguments = _arguments(value) if called and callable(value) else ""
    line = (inspect.getdoc(value) or "").splitlines()[0].replace("``", "`").replace("|", r"\|")
    return f"| `{name}{arguments}` | {line} |"


def _members(prefix: str, kind: type) -> Iterator[str]:
    for base in kind.__mro__:
        if base.__module__.startswith("bayesreg"):
            for name, value in vars(base).items():
                if name[0] != "_" and (callable(value) or isinstance(value, property)):
                    yield _row(f"{prefix}.{name}", value)


def _sections() -> dict[str, list[str]]:
    public = {name: getattr(br, name) for name in br.__all__}
    classes = {name: value for name, value in public.items() if inspect.isclass(value)}
    raised = {name: value for name, value in classes.items() if issubclass(value, Exception)}
    built = ("Prior", "NormalInverseGamma", "Horseshoe", "R2D2", "Family")
    returned = [name for name in classes if name not in (*raised, *built)]
    return {
        "Functions": [
            *(_row(f"br.{name}", f) for name, f in public.items() if inspect.isfunction(f)),
            *(_row(f"br.datasets.{n}", getattr(br.datasets, n)) for n in br.datasets.__all__),
        ],
        "Priors and families": [_row(f"br.{name}", classes[name]) for name in built],
        "What calls return": [_row(f"br.{name}", classes[name], False) for name in returned],
        "Model": [*_members("model", br.Model), *_members("model.plot", ModelPlots)],
        "Fit": list(_members("fit", br.Fit)),
        "Plots of a fit": list(_members("fit.plot", Plots)),
        "Tables from suggest, compare and asymptotics": [
            *_members("suggestions", suggestions.Suggestions),
            *_members("comparison", studies.Comparison),
            *_members("asymptotics", studies.Asymptotics),
        ],
        "Latent variables": [
            *_members("model", br.LatentModel),
            *_members("fit", br.LatentFit),
            *_members("fit.plot", LatentPlots),
        ],
        "bayesreg.estimators": [_row(n, getattr(estimators, n)) for n in estimators.__all__],
        "Errors and warnings": [_row(f"br.{name}", kind, False) for name, kind in raised.items()],
    }


if __name__ == "__main__":
    print(OPENING, end="")
    for title, rows in _sections().items():
        print(f"\n## {title}\n\n| Name | Meaning |\n| --- | --- |", *rows, sep="\n")
