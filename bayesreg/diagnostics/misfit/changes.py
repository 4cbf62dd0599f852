"""Edits of a model: of its formula, its family or its truncation."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from bayesreg.data.observation import Observation
from bayesreg.diagnostics.misfit import mean
from bayesreg.diagnostics.misfit.finding import Finding
from bayesreg.diagnostics.misfit.formulas import Draft
from bayesreg.model.families import BaseFamily, alternatives
from bayesreg.model.spec import Spec

# The part of a model that is filled by families that replace each other, and do not add up.
SHAPE = "shape"


class Plan(NamedTuple):
    """What a change can alter. The ``family`` is as `glm` takes it: not censored or truncated."""

    draft: Draft
    family: BaseFamily
    observation: Observation

    @classmethod
    def of(cls, spec: Spec) -> Plan:
        """The formula, family and truncation of a model as it is."""
        draft = replace(Draft.of(spec.recipe), typed=None)
        return cls(draft, spec.family.untruncated, spec.recipe.observation)

    def in_family(self, name: str, link: str | None = None) -> Plan:
        """A copy of this model description with the family ``name``.

        It keeps its link if the new family has that one, and its formula for the dispersion.
        """
        family = alternatives.like(self.family, name, link)
        renamed = {self.family.dispersion: str(family.dispersion)}
        parts = (
            replace(part, response=renamed.get(part.response, part.response))
            for part in self.draft.auxiliary
        )
        draft = replace(self.draft, auxiliary=tuple(parts)).only(*family.modelled)
        return self._replace(draft=draft, family=family)


@dataclass(frozen=True)
class Change:
    """One edit of a model, which `Fit.suggest` can fit.

    Attributes
    ----------
    key : hashable
        Equal for the same edit, whichever model's checks called for it.
    what : str
        The edit in words, for the user alone.
    parts : set
        What it alters. Changes that share a part are rivals, and are not combined.
    apply : callable
        Makes the edit.
    beyond : tuple
        The keys of the changes that it joins, or is a less usual form of. It has to do clearly
        better than those.
    findings : tuple of Finding
        The checks that call for it.
    """

    key: Hashable
    what: str
    parts: set[Hashable]
    apply: Callable[[Plan], Plan]
    beyond: tuple[Hashable, ...] = ()
    findings: tuple[Finding, ...] = ()


def of_formula(
    key: Hashable, what: str, parts: set[Hashable], edit: Callable[[Draft], Draft]
) -> Change:
    """Wrap a function that edits the formula as a candidate `Change` for ``suggest`` to fit.

    ``key`` identifies it, ``what`` describes it, and ``parts`` names what it alters in the model.
    """
    return Change(key, what, parts, lambda plan: plan._replace(draft=edit(plan.draft)))


def of_family(name: str) -> Change:
    """The candidate change that switches a model to the family ``name``."""
    return Change(name, f"the {name} family", {SHAPE}, lambda plan: plan.in_family(name))


def of_corrections(corrections: mean.Corrections) -> Change:
    """The candidate change that adds the curves and interactions missing from the mean."""
    names = {}
    for suspect, (_, curve) in corrections.items():
        if curve:
            names[str(curve)] = "term"
        else:  # In one order, whichever model's checks found it.
            names[":".join(sorted(x.name for x in suspect.parts))] = "interaction"
    what = " and ".join(f"the {kind} {name}" for name, kind in names.items())
    edit = partial(mean.rewritten, corrections=corrections)
    return of_formula(tuple(names), what, {suspect.key for suspect in corrections}, edit)


def skew_normal(spec: Spec) -> Change:
    """The change to skew-normal noise, with a prior scaled to the response of ``spec``."""

    def apply(plan: Plan) -> Plan:
        """The plan with that family, and with no auxiliary formula but sigma's."""
        from bayesreg.model.families.custom import Family
        from bayesreg.model.priors import Prior

        priors = {
            "sigma": Prior("HalfNormal", sigma=float(f"{3 * spec.moments.sd[-1]:.2g}")),
            "alpha": Prior("Normal", mu=0, sigma=5),
        }
        family = Family("skewnormal", dist="SkewNormal", priors=priors)
        return plan._replace(draft=plan.draft.only("sigma"), family=family)

    return Change("skew-normal", "skew-normal noise", {SHAPE}, apply)


INTERCEPT = of_formula("intercept", "an intercept", {"bias"}, Draft.plus)
_HURDLE = Change(
    "hurdle", "a hurdle at zero", {"zeros"}, lambda p: p.in_family(f"hurdle_{p.family.name}")
)
# These extend whichever family the plan has by then.
EXTENSIONS = {
    "wider": Change(
        "wider",
        "overdispersion",
        {"wider"},
        lambda p: p.in_family(alternatives.relatives(p.family).wider),
    ),
    "inflated": Change(
        "inflated",
        "extra zeros",
        {"zeros"},
        lambda p: p.in_family(alternatives.relatives(p.family).inflated),
    ),
    "hurdle": _HURDLE,
    "hurdle instead": replace(_HURDLE, beyond=("inflated",)),
    "truncated": Change(
        "truncated",
        "truncation, if a zero cannot occur",
        {"zeros"},
        lambda p: p._replace(observation=replace(p.observation, low=1.0)),
    ),
}
