"""The remedies of the failed checks as changes that can be made to a model, with their rivals."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesreg.base.errors import BayesRegError
from bayesreg.data.observation import Observation
from bayesreg.diagnostics.misfit import mean
from bayesreg.diagnostics.misfit.finding import Finding
from bayesreg.diagnostics.misfit.formulas import Draft
from bayesreg.diagnostics.misfit.remedies import Adviser
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.model import families
from bayesreg.model.families import BaseFamily
from bayesreg.model.spec import Spec

# The slot of the families that replace each other, and do not add up.
SHAPE = "shape"
# With this share of the rows on one value, a density gains without limit by narrowing onto it.
_TIED = 0.25
# A check that passes with a p-value below this still names a rival to try.
_HINT = 0.01
# The log of a predictor this skewed is a rival of its smooth.
_SKEWED = 1.0


class Plan(NamedTuple):
    """What a change can alter. The ``family`` is as `glm` takes it: not censored or truncated."""

    draft: Draft
    family: BaseFamily
    observation: Observation

    @classmethod
    def of(cls, spec: Spec) -> Plan:
        """The model as it is."""
        draft = replace(Draft.of(spec.recipe), typed=None)
        return cls(draft, spec.family.untruncated, spec.recipe.observation)

    def in_family(self, name: str, link: str | None = None) -> Plan:
        """In another family, with the same link if it has that, and the same formula for noise."""
        old, family = self.family, families.get(name)
        link = link or (old.link if old.link in family.links else None)
        family = families.get(name, link, old.known if old.known_noise else None)
        parts = (
            replace(part, response=str(family.dispersion))
            if part.response == old.dispersion
            else part
            for part in self.draft.auxiliary
        )
        draft = replace(self.draft, auxiliary=tuple(parts)).only(*family.modelled)
        return self._replace(draft=draft, family=family)


@dataclass(frozen=True)
class Change:
    """One remedy, ``what`` in words, for the ``findings``.

    Changes that share one of their ``indices`` are rivals, and are not combined. A change that goes
    ``beyond`` others, by joining them or as a less usual form of one, has to do clearly better.
    """

    what: str
    findings: tuple[Finding, ...]
    indices: frozenset[str]
    apply: Callable[[Plan], Plan]
    beyond: tuple[str, ...] = ()


def _of(
    what: str, finding: Finding, index: str, apply: Callable[[Plan], Plan], *beyond: str
) -> Change:
    return Change(what, (finding,), frozenset([index]), apply, beyond)


def _editing(edit: Callable[[Draft], Draft]) -> Callable[[Plan], Plan]:
    return lambda plan: plan._replace(draft=edit(plan.draft))


def _named(mend: mean.Correction) -> str:
    if mend.suspect.kind == "interaction":  # In one order, whichever model's checks found it.
        return f"the interaction {':'.join(sorted(x.name for x in mend.suspect.parts))}"
    return f"the term {mend.curve}"


def _skew_normal(sd: float, plan: Plan) -> Plan:
    from bayesreg.model.families.custom import Family
    from bayesreg.model.priors import Prior

    priors = {
        "sigma": Prior("HalfNormal", sigma=float(f"{3 * sd:.2g}")),
        "alpha": Prior("Normal", mu=0, sigma=5),
    }
    family = Family("skewnormal", dist="SkewNormal", priors=priors)
    return plan._replace(draft=plan.draft.only("sigma"), family=family)


@dataclass(frozen=True, eq=False)
class Proposer:
    """The changes to ``spec`` that its ``findings`` call for, which leave some ``untested``."""

    spec: Spec
    findings: list[Finding]
    adviser: Adviser
    untested: list[str]

    @property
    def failed(self) -> list[Finding]:
        """The findings that object."""
        return [finding for finding in self.findings if finding.failed]

    @property
    def note(self) -> str:
        """Why a remedy for the noise is out of reach."""
        if not any(f.kind in ("spread", "skew", "tails") for f in self.failed):
            return ""
        if advice := self.adviser.other_family():
            return f"{advice} Its probabilities cannot be scored against this model's densities."
        return self._tied * (
            "Many rows share one value of the response, which any density can exploit, so no other "
            "noise was tried. Consider censored=, or an ordinal or a hurdle family."
        )

    @property
    def _tied(self) -> bool:
        # Ties are counted by row, since a large weight is no sign of a coarse response.
        once = np.unique(self.adviser.battery.sample.at, return_index=True)[1]
        counts = np.unique(self.adviser.base.rows.response[once], return_counts=True)[1]
        return not self.spec.family.discrete and bool(counts.max() > max(_TIED * len(once), 2))

    @property
    def _rescalable(self) -> bool:
        """Whether the model means as much on another scale, as an offset or a known sd does not."""
        family = self.spec.family
        fixed = family.free_parameters or family.known_noise or self.spec.recipe.fitted.offsets
        return not fixed

    @property
    def _positive(self) -> bool:
        """Whether an additive model could be a multiplicative one."""
        spec = self.spec
        plain = self._rescalable and spec.family.additive and spec.recipe.response.lookup
        return plain and not self._tied and spec.training.response.min() > 0

    def _hint(self, kind: str) -> Finding | None:
        hints = (f for f in self.findings if f.kind == kind and f.large and f.p_value < _HINT)
        return min(hints, key=lambda finding: finding.p_value, default=None)

    def _family(self, name: str, finding: Finding) -> Change:
        return _of(f"the {name} family", finding, SHAPE, lambda plan: plan.in_family(name))

    def _mean(self, finding: Finding) -> Iterator[Change]:
        by_label = {f.label: f for f in self.failed} | {finding.label: finding}
        mends = {
            label: mend
            for mend in self.adviser.outcome.search.mends
            if (label := f"{mend.suspect.kind}: {mend.suspect.about}") in by_label
        }
        named = [label for label, mend in mends.items() if not mend.suspect.vague]
        # Only the two strongest are tried alone, which leaves some fits for the noise.
        for labels in filter(None, (named[:1], named[1:2], named)):
            some = [mends[label] for label in labels]
            names, found = tuple(map(_named, some)), tuple(by_label[label] for label in labels)
            edit = _editing(partial(mean.rewritten, mends=some))
            yield Change(" and ".join(names), found, frozenset(labels), edit, names)
        for label in named[:1]:
            x, *more = mends[label].suspect.parts
            plain = not more and x.width == 1 and not x.bases and "(" not in x.code
            if plain and x.values.min() > 0 and (x.standard**3).mean() > _SKEWED:
                edit = _editing(partial(Draft.curved, variable=x, curve=f"log({x.code})"))
                yield _of(f"the term log({x.code})", by_label[label], label, edit)
        other = self.adviser.alternative if self._rescalable else None
        if other and other.link:
            link = other.link
            yield _of(
                f"the {link} link", finding, "link", lambda p: p.in_family(p.family.name, link)
            )
        elif other and self._positive:
            yield from (self._family(name, finding) for name in ("lognormal", "gamma"))
        if mends and not named and (guesses := self.adviser.guesses()):
            edit = _editing(partial(mean.rewritten, mends=guesses))
            yield _of(" and ".join(map(_named, guesses)), finding, finding.label, edit)

    def _varying(self, found: list[Finding], scales: list[tuple[Variable, np.ndarray]]) -> Change:
        adviser = self.adviser

        def apply(plan: Plan) -> Plan:
            if plan.family.dispersion is None:
                raise BayesRegError(f"The {plan.family.name} family has no spread to vary.")
            part = plan.draft.part(plan.family.dispersion)
            for x, scale in scales:
                if x.role != "fitted":
                    part = adviser.along(part, x, scale)
                    continue
                for v in (v for v in adviser.battery.variables if v.role in ("fixed", "offset")):
                    if v.levels is not None:
                        part = adviser.along(part, v, scale)
                    elif not part.smooth_of(v):
                        part = part.plus(v.code)
            return plan._replace(draft=plan.draft.with_part(part))

        what = f"a spread that follows {' and '.join(x.name for x, _ in scales)}"
        return Change(what, tuple(found), frozenset(["spread"]), apply)

    def _spread(self, finding: Finding) -> Iterator[Change]:
        family, found = self.spec.family, [f for f in self.failed if f.kind == "spread"]
        if family.dispersion and not family.known_noise:
            yield self._varying(found, self.adviser.outcome.scales)
        if self._positive and self.adviser.alternative:
            yield from (self._family(name, finding) for name in ("lognormal", "gamma"))
        yield from self._wider(finding)

    def _wider(self, finding: Finding) -> Iterator[Change]:
        if self.spec.family.robust:
            yield self._family(self.spec.family.robust, finding)
        if self.spec.family.wider:
            yield _of("overdispersion", finding, "wider", lambda p: p.in_family(p.family.wider))

    def _shape(self, finding: Finding) -> Iterator[Change]:
        spec, family = self.spec, self.spec.family
        skew, left = finding.kind == "skew", finding.statistic < 0
        if not skew and not left:
            yield from self._wider(finding)
        if family.rival:
            names = [family.rival, families.get(family.rival).rival]
            if left and not family.positive:
                names += ["weibull", *["gaussian"] * self._rescalable]
            yield from (self._family(name, finding) for name in names if name != family.name)
        elif self._positive and (skew or self.adviser.alternative):
            names = ["weibull"] if skew and left else ["lognormal", "gamma"]
            yield from (self._family(name, finding) for name in names)
        if skew:
            yield from self._wider(finding)
            bounded = spec.recipe.observation != Observation()
            if family.additive and not (family.free_parameters or family.known or bounded):
                apply = partial(_skew_normal, float(spec.moments.sd[-1]))
                yield _of("skew-normal noise", finding, SHAPE, apply)
        hint = self._hint("spread")
        if hint and not hint.failed and not left and family.dispersion and not family.known_noise:
            for x in (x for x in self.adviser.battery.variables if x.name == hint.about):
                yield self._varying([finding], [(x, np.exp(x.standard))])

    def _dispersion(self, finding: Finding) -> Iterator[Change]:
        if finding.statistic > 1:
            yield from self._wider(finding)
        if (hint := self._hint("zeros")) and not hint.about:
            yield from self._zeros(hint)

    def _zeros(self, finding: Finding) -> Iterator[Change]:
        def hurdle(plan: Plan) -> Plan:
            return plan.in_family(f"hurdle_{plan.family.name}")

        def truncate(plan: Plan) -> Plan:
            return plan._replace(observation=replace(plan.observation, low=1.0))

        spec, extra = self.spec, "extra zeros"
        if finding.about:
            what = (
                f"a share of zeros that follows {' and '.join(x.name for x in self.adviser.zeros)}"
            )
            found = tuple(f for f in self.failed if f.kind == "zeros")
            yield Change(what, found, frozenset(["zero"]), _editing(self.adviser.with_zeros))
        elif finding.statistic > 0:
            if spec.family.inflated:
                yield _of(extra, finding, "zeros", lambda p: p.in_family(p.family.inflated))
            yield from self._wider(finding)
            if spec.family.inflated:
                yield _of("a hurdle at zero", finding, "zeros", hurdle, extra)
        elif spec.training.response.min() > 0:
            if spec.family.boundable and not spec.family.truncated:
                yield _of("truncation, if a zero cannot occur", finding, "zeros", truncate)
        elif spec.family.inflated:
            yield _of("a hurdle at zero", finding, "zeros", hurdle)

    def _grouped(self, finding: Finding) -> Iterator[Change]:
        table = self.adviser.battery.sample.table
        for term in self.adviser.outcome.dependence.terms:
            if term.about == finding.about and all(name in table for name in term.by):
                effect = f"an effect of {term.varying}" if term.varying else "an effect"
                by = term.about.removeprefix(f"{term.varying}:") if term.varying else term.about
                what = f"{effect} for each level of {by}"
                yield _of(what, finding, finding.label, _editing(term.added_to))

    def _for(self, finding: Finding) -> Iterator[Change]:
        draft = Draft.of(self.spec.recipe)
        match finding.kind:
            case "bend" | "interaction":
                yield from self._mean(finding)
            case "spread" if not self._tied:
                yield from self._spread(finding)
            case "skew" | "tails" if not self._tied:
                yield from self._shape(finding)
            case "dispersion" if not self._tied:
                yield from self._dispersion(finding)
            case "zeros":
                yield from self._zeros(finding)
            case "proportional odds":
                yield self._family("categorical", finding)
            case "clusters" | "slope":
                yield from self._grouped(finding)
            case "bias" if () not in draft.terms and not draft.labelled:
                yield _of("an intercept", finding, "bias", _editing(Draft.plus))

    def changes(self) -> list[Change]:
        """Each change once, those for the likeliest cause first."""
        changes: dict[str, Change] = {}
        for finding in self.failed:
            words = f"{finding.words} {self.adviser.caveat(finding)}".strip()
            for change in self._for(replace(finding, words=words)):
                changes.setdefault(change.what, change)
        return list(changes.values())
