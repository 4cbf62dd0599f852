"""Run the checks in an order that keeps one misfit from being blamed on several causes.

The mean and the missing group terms are corrected first, and then the spread is evened out.
Only then is the rest of the noise judged.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from bayesreg.diagnostics.misfit import (
    dependence,
    few_rows,
    mean,
    serial,
    spread,
    variables,
)
from bayesreg.diagnostics.misfit.dependence import Dependence
from bayesreg.diagnostics.misfit.directions import Inflation
from bayesreg.diagnostics.misfit.finding import (
    FEWEST_SPARE,
    OF_MEAN,
    Finding,
)
from bayesreg.diagnostics.misfit.formulas import Draft
from bayesreg.diagnostics.misfit.groupings import Grouping, Groupings
from bayesreg.diagnostics.misfit.noise import Noise
from bayesreg.diagnostics.misfit.noise_checks import NOISE_CHECKS
from bayesreg.diagnostics.misfit.sample import Sample
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.model.families.base import typical
from bayesreg.posterior.penalised_fit import PenalisedFit


@dataclass(frozen=True, eq=False)
class Outcome:
    """The findings of one run of the checks, the likeliest cause first, and what remedies need.

    ``score`` is the penalised fit of the corrected mean, without any group term that it lacks.
    """

    findings: list[Finding]
    search: mean.Search
    noise: Noise
    scales: spread.Scales
    serial: serial.Serial | None
    score: float
    dependence: Dependence = field(default_factory=Dependence)

    def rewritten(self, draft: Draft, corrections: list[mean.Correction] | None = None) -> Draft:
        """``draft`` with the missing group terms, and with these or the search's corrections."""
        draft = mean.rewritten(draft, corrections or self.search.corrections)
        for term in self.dependence.terms:
            draft = term.added_to(draft)
        return draft

    @property
    def failed(self) -> set[str]:
        """The kinds of check that failed."""
        return {finding.kind for finding in self.findings if finding.failed}


@dataclass(frozen=True, eq=False)
class Battery:
    """The checks of one sample of rows, ready to be run on any model of them.

    ``auxiliary`` holds as many posterior ``draws`` of the family's auxiliary parameters.
    """

    sample: Sample
    variables: list[Variable]
    auxiliary: dict[str, np.ndarray]
    draws: int
    seed: int
    groupings: Groupings
    tabulated: bool

    def _noise_draws(self, model: PenalisedFit, refitted: bool) -> Noise:
        """Draws of a model's parameters, for residuals; moved to its mode if it was refitted."""
        rng, auxiliary = np.random.default_rng([self.seed, 7]), self.auxiliary
        if refitted:
            auxiliary = model.carried(auxiliary, typical(auxiliary))
        return Noise(model, model.draws(self.draws, rng), auxiliary, self.sample.held_out, rng)

    def _check_mean_then_noise(
        self,
        base: PenalisedFit,
        suspects: list[mean.Suspect],
        refitted: bool,
        inflation: Inflation | None,
    ) -> Outcome:
        """Correct the mean, then check the corrected model's noise and serial correlation."""
        search = mean.search(base, suspects, inflation)
        model, response = search.model, base.response
        noise = self._noise_draws(model, refitted or bool(search.corrections))
        score = model.value + model.spare
        if model.spare < FEWEST_SPARE:
            return Outcome(search.findings + few_rows.check(model), search, noise, [], None, score)
        fitted = model.eta - model.grouped @ model.effects
        along = self.variables + variables.fitted(fitted, self.variables)
        findings, scales, z = NOISE_CHECKS[response.recording.noise_checks(response)](noise, along)
        lagged = serial.check(z, self.sample, self.variables, self.tabulated, noise.rng)
        findings = search.findings + findings + ([lagged.finding] if lagged else [])
        return Outcome(findings, search, noise, scales, lagged, score)

    def run_without_groups(
        self, base: PenalisedFit, suspects: list[mean.Suspect], refitted: bool
    ) -> Outcome:
        """Run every check but the search for group terms.

        If the noise is serially correlated, the mean is tested again with allowance for that.
        """
        outcome = self._check_mean_then_noise(base, suspects, refitted, None)
        lagged = outcome.serial
        if not (lagged and lagged.finding.failed and lagged.finding.statistic > 0):
            return outcome
        if outcome.search.corrections:  # Correlated noise wanders, which looks like a bend.
            outcome = self._check_mean_then_noise(base, suspects, refitted, lagged.inflation)
        order = sorted(outcome.findings, key=lambda f: f.kind not in {*OF_MEAN, "serial"})
        return replace(outcome, findings=order)

    def _missing_group_terms(
        self, base: PenalisedFit, plain: Outcome, corrections: list[mean.Correction]
    ) -> Dependence:
        """Search for the group terms that ``base`` lacks once its mean has these ``corrections``.

        ``plain`` is the outcome of the checks without any new group term.
        """

        def excused(grouping: Grouping) -> str:
            """The check that explains these groups, if they are only stretches of a series."""
            stretches = plain.serial and plain.serial.explains(grouping.component.level)
            return "serial" if stretches else ""

        model = (
            plain.search.model
            if corrections is plain.search.corrections
            else mean.refitted_with(base, corrections)
        )
        found = dependence.search(model, self.groupings, self.seed, excused=excused)
        if found.terms or not corrections or corrections is not plain.search.corrections:
            return found
        # A curve along a property of the clusters passes through their effects, and hides them.
        width = model.dense.shape[1] - base.dense.shape[1]
        left = {finding.about: finding.p_value for finding in found.findings}

        def hidden(grouping: Grouping) -> bool:
            """Whether the corrections of the mean may have absorbed these groups' effects."""
            if any(x.role == "fixed" and x.name in grouping.by for x in self.variables):
                return False
            mimicked = 2 * width > grouping.component.level.max()
            return mimicked or left.get(grouping.about, 1.0) < 0.05

        bare = dependence.search(base, self.groupings, self.seed, only=hidden, excused=excused)
        return bare if bare.terms else found

    def run(self, base: PenalisedFit, suspects: list[mean.Suspect], refitted: bool) -> Outcome:
        """Run every check on a model at its mode; if ``refitted``, not with the fit's draws."""
        plain = self.run_without_groups(base, suspects, refitted)
        if base.spare < FEWEST_SPARE:
            return plain
        found = self._missing_group_terms(base, plain, plain.search.corrections)

        def beside(found: Dependence) -> Outcome:
            """The checks of the model with the group terms that were ``found``, if any were."""
            if not found.terms:
                return plain
            return self.run_without_groups(dependence.with_terms(base, found.terms), suspects, True)

        outcome = beside(found)
        if found.terms and plain.search.corrections:
            # Only the corrections that hold up beside the group terms may explain those away.
            found = self._missing_group_terms(base, plain, outcome.search.corrections)
            outcome = beside(found)
        means = [f for f in outcome.findings if f.kind in OF_MEAN]
        rest = [f for f in outcome.findings if f.kind not in OF_MEAN]
        findings = [*means, *found.findings, *rest]
        return replace(outcome, findings=findings, score=plain.score, dependence=found)
