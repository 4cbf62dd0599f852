"""Bring the description of a fit from an earlier format up to date, one version at a time.

Each step spells out its own constants: they record what a release did, and never follow the code.
"""

from __future__ import annotations

from typing import Any

from bayesreg.data.labels import as_name
from bayesreg.storage.schema import Mapping, Regression, decode

_LABELS = ("names", "suffixes", "products", "levels", "baseline", "coding", "priors")


def _from_version_1(description: Mapping) -> None:
    """Upgrade, in place, a description that was written in format 1."""
    _add_family_priors(description)
    # Its formula was read by other rules: post - pre ~ x was post ~ x. The design says what it was.
    description["model"]["formula_may_differ"] = True
    _escape_labels(description)


def _escape_labels(value: Any, inside: bool = False) -> Any:
    """Escape the control characters in the levels and parameter names of a format 1 file.

    ``value`` is any part of the JSON description, which is walked recursively. ``inside`` says that
    it lies under a key that holds labels.
    """
    if isinstance(value, dict):
        value.update({k: _escape_labels(v, inside or k in _LABELS) for k, v in value.items()})
    elif isinstance(value, list):
        return [_escape_labels(item, inside) for item in value]
    return as_name(value) if inside and isinstance(value, str) else value


def _add_family_priors(description: Mapping) -> None:
    """Add the default priors of the family's parameters, which format 1 did not store."""
    family = description["model"]["family"]
    scales = description["model"]["scales"]
    sigma = {"dist": "Exponential", "lam": 1 / scales["spread"]}
    alpha = {"dist": "Exponential", "lam": 1}
    defaults = {
        "gaussian": {"sigma": sigma},
        "studentt": {"sigma": sigma, "nu": {"dist": "Gamma", "alpha": 2, "beta": 0.1}},
        "negativebinomial": {"alpha": alpha},
        "gamma": {"alpha": alpha},
    }
    scales["family_priors"] = {} if family["custom"] else defaults.get(family["name"], {})


def _add_problem_kinds(description: Mapping) -> None:
    """Upgrade an old file's description by classifying each failed check from its message.

    Up to format 7 only the messages were saved, and not their kinds, such as "prior" or "modes".
    """
    openings = {
        "The posterior has more than one mode": "modes",
        "The default prior": "prior",
        "The design-based spread": "design",
    }
    checks = description["diagnostics"]
    checks["kinds"] = [
        next((kind for words, kind in openings.items() if text.startswith(words)), "draws")
        for text in checks["problems"]
    ]


_STEPS = {1: _from_version_1, 7: _add_problem_kinds}


def upgrade(description: Mapping) -> Regression:
    """Bring the description of a regression fit to today's format, in place, and validate it."""
    for version, step in _STEPS.items():
        if int(description["format_version"]) <= version:
            step(description)
    return decode(description, Regression)
