"""Try each remedy alone, and then add to the best model for as long as that clearly helps."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

from numpy.linalg import LinAlgError

from bayesreg.base.errors import BayesRegError
from bayesreg.diagnostics import misfit
from bayesreg.diagnostics.misfit.changes import SHAPE, Change, Plan
from bayesreg.diagnostics.suggestions import calls, candidates
from bayesreg.diagnostics.suggestions.calls import Origin
from bayesreg.diagnostics.suggestions.candidates import Candidate
from bayesreg.diagnostics.suggestions.gains import Gain
from bayesreg.inference.posterior import Posterior
from bayesreg.model.families.alternatives import same_scale
from bayesreg.posterior.scores import loo


@dataclass(eq=False)
class Search:
    """A greedy search over changes to the ``given`` fit, scored by LOO.

    It holds the models ``tried`` so far, and a record of each that was ``refused``, with the error.
    """

    given: Posterior
    max_fits: int
    seed: int
    report: Callable[[int, str], None]
    fits: int = 0
    tried: list[Candidate] = field(default_factory=list)
    refused: list[dict[str, Any]] = field(default_factory=list)
    _seen: set[str] = field(default_factory=set)
    _checked: dict[Posterior, misfit.Adviser] = field(default_factory=dict)

    @cached_property
    def origin(self) -> Origin:
        """The user's table and options, which every changed model keeps."""
        return Origin(self.given.spec)

    @cached_property
    def base(self) -> Candidate:
        """The user's own fit, as a candidate with no changes."""
        return Candidate((), self.given, loo.pointwise(self.given, self.given.spec.training))

    def checked(self, posterior: Posterior) -> misfit.Adviser:
        """Run the model checks on a fit, and cache their findings and remedies."""
        if posterior not in self._checked:
            self.report(self.fits, "checking")
            self._checked[posterior] = misfit.examine(posterior, None, None, self.seed)
        return self._checked[posterior]

    def gain(self, new: Candidate, old: Candidate | None = None) -> Gain:
        """The gain in LOO score of ``new`` over ``old``, by default the user's fit."""
        return Gain.of(new.scores, (old or self.base).scores, self.given.spec.training.counts)

    def _clearly_better(self, new: Candidate, old: Candidate) -> bool:
        """Whether ``new`` predicts better than ``old`` beyond noise."""
        other = new.posterior.spec.family.name != old.posterior.spec.family.name
        return self.gain(new, old).clear(len(self.tried), other_family=other)

    def objections(self) -> dict[Candidate, str]:
        """Map each model tried to the reason not to recommend it, or to "" if it is recommended."""
        found: dict[Candidate, str] = {}
        for new in sorted(self.tried, key=lambda each: len(each.made)):
            parts = (part for part in found if part.made < new.made and part.sound)
            unbeaten = [
                part
                for part in parts
                if not (
                    self.gain(new, part).promising
                    if found[part]
                    else self._clearly_better(new, part)
                )
            ]
            if not new.sound:
                found[new] = f"Its fit failed a check. {new.posterior.diagnostics.problems[0]}"
            elif not self._clearly_better(new, self.base):
                unreliable = ", allowing for its unreliable rows" if new.scores.failed.any() else ""
                found[new] = f"It is not clearly better than your model{unreliable}."
            elif unbeaten:
                simpler = " and ".join(change.what for change in unbeaten[-1].changes)
                found[new] = f"It is not clearly better than the model with just {simpler}."
            else:
                found[new] = ""
        kept = sorted((each for each in found if not found[each]), key=self._rank)
        for new in kept[1:]:  # A gain that rests on a few rows is shown only if nothing beats it.
            if not (new.made < kept[0].made or self.gain(new).clear(len(self.tried))):
                found[new] = "Its gain is noisy or unreliable, and another model gains more."
        return found

    def _rank(self, candidate: Candidate) -> float:
        """A sort key that puts the largest gain first."""
        return -self.gain(candidate).value

    def best(self) -> list[Candidate]:
        """The models that clearly beat the user's and their own simpler parts, the best first."""
        kept = (each for each, objection in self.objections().items() if not objection)
        return sorted(kept, key=self._rank)

    def ahead(self) -> list[Candidate]:
        """The sound models that lead the best recommended one, or the user's, by over 4 nats.

        They are not recommended, since their lead may be noise.
        """
        first = next(iter(self.best()), self.base)
        ahead = (each for each in self.tried if each.sound and self.gain(each, first).promising)
        return sorted(ahead, key=self._rank)

    def _hopeless(self, parent: Candidate, change: Change) -> bool:
        """Whether to skip a change, because a simpler form of it did not improve ``parent``."""
        usual = (c for c in self.tried if c.made == parent.made.union(change.beyond))
        return any(each is not parent and not self.gain(each, parent).promising for each in usual)

    def _try(self, parent: Candidate, *added: Change) -> None:
        """Fit and score ``parent`` with more changes, and record it as tried or as refused."""
        change = added[-1]
        plan = Plan.of(parent.posterior.spec)
        if self.fits >= self.max_fits or self._hopeless(parent, change):
            return
        try:
            plan = reduce(lambda plan, each: each.apply(plan), added, plan)
            spec, options, lost = candidates.build(self.origin, plan)
            if (key := calls.text(str(plan.draft), options, {})) in self._seen:
                return
            self._seen.add(key)
            fitting = candidates.fitting(self.given, spec, self.seed)
            candidates.require_tractable(spec, fitting)
            # A second family takes the place of the first.
            kept = (each for each in parent.changes if SHAPE not in each.parts & change.parts)
            changes = (*kept, *added)
            for _ in range(min(2, self.max_fits - self.fits)):
                self.report(self.fits, change.what)
                self.fits += 1
                posterior, scores, cautions = candidates.sample(spec, fitting)
                call = calls.text(str(plan.draft), options, fitting)
                new = Candidate(changes, posterior, scores, call, (*lost, *cautions))
                if new.sound or not self.gain(new, parent).value > 0:
                    break
                fitting = candidates.careful(posterior, fitting)
            self.tried.append(new)
        except (BayesRegError, LinAlgError) as error:
            named = {"formula": str(plan.draft), "family": plan.family.name}
            unscored = {"elpd_diff": None, "se": None, "left_out": str(error), "call": ""}
            self.refused.append(named | unscored)

    def _helpful(self) -> list[Candidate]:
        """The single changes that seem to help, the best first."""
        single = (c for c in self.tried if len(c.changes) == 1 and c.sound)
        return sorted((c for c in single if self.gain(c).promising), key=self._rank)

    def _next(self, leader: Candidate, spent: set[Hashable]) -> list[Change]:
        """The alternative changes to try next on the model ``leader``, all to one aspect of it.

        Those that its failed checks call for come first, then those that helped alone. The keys in
        ``spent`` have been tried.
        """
        changes = self.checked(leader.posterior).changes
        family = leader.posterior.spec.family
        # What helped on another scale says nothing about this one.
        helpful = (c for c in self._helpful() if same_scale(c.posterior.spec.family, family))
        taken = leader.parts.union(*(change.parts for change in changes))
        if same_scale(self.given.spec.family, family):
            changes = changes + [c.changes[0] for c in helpful if not c.parts & taken]
        changes = [change for change in changes if change.key not in spent | leader.made]
        if leader.parts == {SHAPE}:  # Another family would only give a model that was tried.
            alone = {each.changes[0].key for each in self.tried if each.parts == {SHAPE}}
            changes = [change for change in changes if change.key not in alone]
        return [change for change in changes if change.parts & changes[0].parts]

    def _prune(self, first: Candidate) -> None:
        """Refit the best model without each of its earlier changes, in case one is now needless."""
        for k in range(len(first.changes) - 1):
            rest = first.changes[:k] + first.changes[k + 1 :]
            names = {change.key for change in rest}
            if all(names != {change.key for change in each.changes} for each in self.tried):
                self._try(self.base, *rest)

    def run(self) -> None:
        """Search until the fits or the remedies run out."""
        changes = self.checked(self.given).changes
        if not changes:
            return
        # A third of the fits are kept for combinations, if there is anything to combine.
        for change in changes:
            if self.fits < self.max_fits - self.max_fits // 3 or not self._helpful():
                self._try(self.base, change)
        spent = set[Hashable]()
        while self.fits < self.max_fits:
            # A gain may be unclear only because another misfit makes the scores noisy.
            unclear = [
                each for each in self._helpful() if not self._clearly_better(each, self.base)
            ]
            for leader in self.best()[:1] + self.ahead() + unclear:
                if rivals := self._next(leader, spent):
                    break
            else:
                break
            for change in rivals:
                spent.add(change.key)
                self._try(leader, change)
        for first in self.best()[:1]:
            self._prune(first)
