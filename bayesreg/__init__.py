"""Bayesian regression on PyMC and ArviZ. Start with `linear`, `logistic` or `glm`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from bayesreg.errors import (
    ApproximationWarning,
    BayesRegError,
    BayesRegWarning,
    ConvergenceWarning,
    DataWarning,
    EstimateWarning,
    PerformanceWarning,
    PriorWarning,
)

if TYPE_CHECKING:
    from bayesreg import datasets
    from bayesreg.api.builders import glm, linear, logistic, nonlinear
    from bayesreg.api.fit import Fit
    from bayesreg.api.loading import load
    from bayesreg.api.model import Model
    from bayesreg.api.studies import asymptotics, compare, forest
    from bayesreg.api.tables import Table, table
    from bayesreg.base.results import Diagnostics, Elbo, Estimate, Score
    from bayesreg.data.reading import read_table
    from bayesreg.data.split import split
    from bayesreg.inference.plan import Plan
    from bayesreg.latents import LatentFit, LatentModel, latent
    from bayesreg.model.families.custom import Family
    from bayesreg.model.priors import R2D2, Horseshoe, NormalInverseGamma, Prior

__all__ = [
    "R2D2",
    "ApproximationWarning",
    "BayesRegError",
    "BayesRegWarning",
    "ConvergenceWarning",
    "DataWarning",
    "Diagnostics",
    "Elbo",
    "Estimate",
    "EstimateWarning",
    "Family",
    "Fit",
    "Horseshoe",
    "LatentFit",
    "LatentModel",
    "Model",
    "NormalInverseGamma",
    "PerformanceWarning",
    "Plan",
    "Prior",
    "PriorWarning",
    "Score",
    "Table",
    "asymptotics",
    "compare",
    "datasets",
    "forest",
    "glm",
    "latent",
    "linear",
    "load",
    "logistic",
    "nonlinear",
    "read_table",
    "split",
    "table",
]


# Each module is imported when one of its names is first used, which keeps `import bayesreg` quick.
_HOMES = {
    "data.reading": ("read_table",),
    "data.split": ("split",),
    "model.families.custom": ("Family",),
    "inference.plan": ("Plan",),
    "api.fit": ("Fit",),
    "api.loading": ("load",),
    "latents": ("LatentFit", "LatentModel", "latent"),
    "api.model": ("Model",),
    "api.builders": ("glm", "linear", "logistic", "nonlinear"),
    "model.priors": ("R2D2", "Horseshoe", "NormalInverseGamma", "Prior"),
    "base.results": ("Diagnostics", "Elbo", "Estimate", "Score"),
    "api.studies": ("asymptotics", "compare", "forest"),
    "api.tables": ("Table", "table"),
}


def __getattr__(name: str) -> Any:
    if name in ("datasets", "estimators"):
        return importlib.import_module(f"bayesreg.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("bayesreg")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"bayesreg.{home}"), name)
    raise AttributeError(f"module 'bayesreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
