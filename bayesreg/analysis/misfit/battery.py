"""Run the checks in an order that keeps one misfit from being blamed on several causes.

The mean is mended first, then the spread is evened out, and only then is the rest of the noise
judged.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bayesreg.analysis.misfit import (
    censored,
    counts,
    mean,
    parallel,
    serial,
    shape,
    spread,
    variables,
)
from bayesreg.analysis.misfit.directions import Inflation
from bayesreg.analysis.misfit.finding import FEWEST_SPARE, Finding
from bayesreg.analysis.misfit.noise import Noise
from bayesreg.analysis.misfit.sample import Sample
from bayesreg.analysis.misfit.variables import Variable
from bayesreg.analysis.working import Working
from bayesreg.model.families.base import typical


@dataclass(frozen=True, eq=False)
class Outcome:
    """The findings with the likeliest cause first, and what their remedies need."""

    findings: list[Finding]
    search: mean.Search
    noise: Noise
    scales: list[tuple[Variable, np.ndarray]]
    serial: serial.Serial | None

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
    """What every run shares. ``further`` are a few posterior draws of the family's parameters."""

    sample: Sample
    variables: list[Variable]
    further: dict[str, np.ndarray]
    draws: int
    seed: int

    def _noise(self, model: Working, refitted: bool) -> Noise:
        rng, further = np.random.default_rng([self.seed, 7]), self.further
        if refitted:
            further = model.carried(further, typical(further))
        return Noise(model, model.draws(self.draws, rng), further, self.sample.held_out, rng)

    def _once(
        self,
        base: Working,
        suspects: list[mean.Candidate],
        refitted: bool,
        inflation: Inflation | None,
    ) -> Outcome:
        search, family = mean.search(base, suspects, inflation), base.family
        model, findings = search.model, list(search.findings)
        noise = self._noise(model, refitted or bool(search.mends))
        if model.spare < FEWEST_SPARE:
            return Outcome(findings, search, noise, [], None)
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
        lagged = serial.check(noise, z, self.sample, self.variables)
        findings += [lagged.finding] if lagged else []
        return Outcome(findings, search, noise, scales, lagged)

    def run(self, base: Working, suspects: list[mean.Candidate], refitted: bool) -> Outcome:
        """Check a model at its mode. ``refitted`` says that the fit's own draws do not apply."""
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
