"""Run the checks in an order that keeps one misfit from being blamed on several causes.

The mean and the missing group terms are mended first, then the spread is evened out, and only then
is the rest of the noise judged.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from bayesreg.diagnostics.misfit import (
    censored,
    counts,
    dependence,
    few_rows,
    mean,
    parallel,
    serial,
    shape,
    spread,
    variables,
)
from bayesreg.diagnostics.misfit.dependence import Dependence
from bayesreg.diagnostics.misfit.directions import Inflation
from bayesreg.diagnostics.misfit.finding import FEWEST_SPARE, Finding
from bayesreg.diagnostics.misfit.formulas import Draft
from bayesreg.diagnostics.misfit.groupings import Grouping, Groupings
from bayesreg.diagnostics.misfit.noise import Noise
from bayesreg.diagnostics.misfit.sample import Sample
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.model.families.base import typical
from bayesreg.posterior.penalised_fit import PenalisedFit


@dataclass(frozen=True, eq=False)
class Outcome:
    """The findings with the likeliest cause first, and what their remedies need.

    ``score`` is the penalised fit of the mended mean, without any group term that it lacks.
    """

    findings: list[Finding]
    search: mean.Search
    noise: Noise
    scales: list[tuple[Variable, np.ndarray]]
    serial: serial.Serial | None
    score: float
    dependence: Dependence = field(default_factory=Dependence)

    def rewritten(self, draft: Draft) -> Draft:
        """``draft`` with the mean mended, and with the group terms that it lacks."""
        draft = mean.rewritten(draft, self.search.mends)
        for term in self.dependence.terms:
            draft = term.added_to(draft)
        return draft

    @property
    def failed(self) -> set[str]:
        """The kinds of check that object."""
        return {finding.kind for finding in self.findings if finding.failed}


def _of_counts(
    own: list[Finding], spreads: list[Finding], shapes: list[Finding], fitted: bool
) -> list[Finding]:
    """A wrong dispersion or share of zeros distorts all else. Where the dispersion is ``fitted``,
    only an uneven spread can make it wrong.
    """  # noqa: D205

    def after(causes: list[Finding], findings: list[Finding]) -> list[Finding]:
        cause = next((finding.label for finding in causes if finding.failed), "")
        return [replace(finding, follows=finding.follows or cause) for finding in findings]

    if not fitted:
        return own + after(own, spreads + shapes)
    zeros, dispersion = ([f for f in own if f.kind == kind] for kind in ("zeros", "dispersion"))
    # Either of these mimics the other, so the one with more evidence leads.
    first = [f for f in spreads if f.failed and all(f.p_value < z.p_value for z in zeros)]
    spreads = after(zeros, [f for f in spreads if f not in first])
    causes = [*first, *zeros, *spreads]
    return [*causes, *after(first + spreads, dispersion), *after(causes + dispersion, shapes)]


@dataclass(frozen=True, eq=False)
class Battery:
    """What every run shares. ``auxiliary`` are a few posterior draws of the family's parameters."""

    sample: Sample
    variables: list[Variable]
    auxiliary: dict[str, np.ndarray]
    draws: int
    seed: int
    groupings: Groupings
    tabulated: bool

    def _noise(self, model: PenalisedFit, refitted: bool) -> Noise:
        rng, auxiliary = np.random.default_rng([self.seed, 7]), self.auxiliary
        if refitted:
            auxiliary = model.carried(auxiliary, typical(auxiliary))
        return Noise(model, model.draws(self.draws, rng), auxiliary, self.sample.held_out, rng)

    def _once(
        self,
        base: PenalisedFit,
        suspects: list[mean.Candidate],
        refitted: bool,
        inflation: Inflation | None,
    ) -> Outcome:
        search, family = mean.search(base, suspects, inflation), base.family
        model, findings = search.model, list(search.findings)
        noise = self._noise(model, refitted or bool(search.mends))
        score = model.value + model.spare
        if model.spare < FEWEST_SPARE:
            return Outcome(findings + few_rows.check(model), search, noise, [], None, score)
        z, scales = np.zeros(0), list[tuple[Variable, np.ndarray]]()
        fitted = model.eta - model.grouped @ model.effects
        along = self.variables + variables.fitted(fitted, self.variables)
        if family.ordered:
            findings += parallel.check(noise, self.variables)
        elif family.censored:
            of_noise, scales = censored.check(noise, along)
            findings += of_noise
        elif not family.qualitative:
            spreads, z, scales = spread.search(noise.z, along)
            shapes = shape.tails_and_skew(noise, z)
            if family.discrete:
                findings += _of_counts(
                    counts.check(noise), spreads, shapes, bool(family.dispersion)
                )
            else:
                findings += [*spreads, *shapes, shape.width(noise)]
        lagged = serial.check(noise, z, self.sample, self.variables, self.tabulated)
        findings += [lagged.finding] if lagged else []
        return Outcome(findings, search, noise, scales, lagged, score)

    def _allowing_for_series(
        self, base: PenalisedFit, suspects: list[mean.Candidate], refitted: bool
    ) -> Outcome:
        outcome = self._once(base, suspects, refitted, None)
        lagged = outcome.serial
        if not (lagged and lagged.finding.failed and lagged.finding.statistic > 0):
            return outcome
        if outcome.search.mends:  # Correlated noise wanders, which looks like a bend.
            outcome = self._once(base, suspects, refitted, lagged.inflation)
        order = sorted(
            outcome.findings, key=lambda f: f.kind not in ("bend", "interaction", "serial")
        )
        return replace(outcome, findings=order)

    def _dependence(
        self, base: PenalisedFit, plain: Outcome, mends: list[mean.Correction]
    ) -> Dependence:
        def excused(grouping: Grouping) -> str:
            stretches = plain.serial and plain.serial.explains(grouping.component.level)
            return "serial" if stretches else ""

        model = plain.search.model if mends is plain.search.mends else mean.mended(base, mends)
        found = dependence.search(model, self.groupings, self.seed, excused=excused)
        if found.terms or not mends or mends is not plain.search.mends:
            return found
        # A curve along a property of the clusters passes through their effects, and hides them.
        width = model.dense.shape[1] - base.dense.shape[1]
        left = {finding.about: finding.p_value for finding in found.findings}

        def hidden(grouping: Grouping) -> bool:
            if any(x.role == "fixed" and x.name in grouping.by for x in self.variables):
                return False
            mimicked = 2 * width > grouping.component.level.max()
            return mimicked or left.get(grouping.about, 1.0) < 0.05

        bare = dependence.search(base, self.groupings, self.seed, only=hidden, excused=excused)
        return bare if bare.terms else found

    def run(self, base: PenalisedFit, suspects: list[mean.Candidate], refitted: bool) -> Outcome:
        """Check a model at its mode. ``refitted`` says that the fit's own draws do not apply."""
        outcome = plain = self._allowing_for_series(base, suspects, refitted)
        if base.spare < FEWEST_SPARE or base.family.by_level:
            return plain
        found = self._dependence(base, plain, plain.search.mends)
        if found.terms:
            grouped = dependence.with_terms(base, found.terms)
            outcome = self._allowing_for_series(grouped, suspects, True)
        if found.terms and plain.search.mends:
            # Only the mends that hold up beside the group terms may explain those away.
            found, outcome = self._dependence(base, plain, outcome.search.mends), plain
            if found.terms:
                grouped = dependence.with_terms(base, found.terms)
                outcome = self._allowing_for_series(grouped, suspects, True)
        means = [f for f in outcome.findings if f.kind in ("bend", "interaction")]
        rest = [f for f in outcome.findings if f.kind not in ("bend", "interaction")]
        findings = [*means, *found.findings, *rest]
        return replace(outcome, findings=findings, score=plain.score, dependence=found)
