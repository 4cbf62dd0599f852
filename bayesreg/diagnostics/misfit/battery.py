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
from bayesreg.model.families.base import typical
from bayesreg.posterior.penalised_fit import PenalisedFit


@dataclass(frozen=True, eq=False)
class Outcome:
    """The findings of one run of the checks, the likeliest cause first, and what remedies need.

    Attributes
    ----------
    corrections, terms : dict
        The curves and interactions that the mean lacks, and the missing group terms with their sds.
    noise : Noise
        Draws of the model, refitted with those.
    score : float
        The penalised fit of the corrected mean, without any group term that it lacks.
    notes : list of str
        What the search for group terms took for something else.
    limits : str
        What was left out for want of time or of rows.
    by_level : bool
        Whether the mean was searched in each level's log odds, which leaves the model as it was.
    """

    findings: list[Finding]
    corrections: mean.Corrections
    noise: Noise
    score: float
    scales: spread.Scales
    serial: serial.Serial | None = None
    terms: dict[Grouping, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    limits: str = ""
    by_level: bool = False

    def rewritten(self, draft: Draft, corrections: mean.Corrections | None = None) -> Draft:
        """The formula ``draft``, plus the group terms, curves and interactions found missing.

        ``corrections``, if given, replace the curves and interactions that the checks found.
        """
        draft = mean.rewritten(draft, corrections or self.corrections)
        for term in self.terms:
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
    auxiliary: dict[str, np.ndarray]
    draws: int
    groupings: Groupings

    def _check_mean_then_noise(
        self,
        base: PenalisedFit,
        suspects: list[mean.Suspect],
        refitted: bool,
        inflation: Inflation | None,
    ) -> Outcome:
        """Correct the mean, then check the corrected model's noise and serial correlation."""
        findings, corrections = mean.search(base, suspects, inflation)
        model = mean.refitted_with(base, corrections)
        sample = self.sample
        auxiliary = self.auxiliary
        if refitted or corrections:  # The posterior's draws are moved to this model's mode.
            auxiliary = model.carried(auxiliary, typical(auxiliary))
        rng = np.random.default_rng([sample.seed, 7])
        score = model.value + model.spare
        noise = Noise(model, model.draws(self.draws, rng), auxiliary, sample.held_out, rng)
        if model.spare < FEWEST_SPARE:
            return Outcome(findings + few_rows.check(model), corrections, noise, score, [])
        fitted = model.eta - model.grouped @ model.effects
        response = base.response
        along = sample.variables + variables.fitted(fitted, sample.variables)
        of_noise, scales, z = NOISE_CHECKS[response.recording.noise_checks(response)](noise, along)
        findings += of_noise
        if lagged := serial.check(z, sample, rng):
            findings.append(lagged.finding)
        return Outcome(findings, corrections, noise, score, scales, lagged)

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
        if outcome.corrections:  # Correlated noise wanders, which looks like a bend.
            outcome = self._check_mean_then_noise(base, suspects, refitted, lagged.inflation)
        order = sorted(outcome.findings, key=lambda f: f.kind not in {*OF_MEAN, "serial"})
        return replace(outcome, findings=order)

    def _missing_group_terms(
        self, base: PenalisedFit, plain: Outcome, corrections: mean.Corrections
    ) -> Dependence:
        """Search for random effects that ``base`` lacks, once its mean has been corrected.

        ``corrections`` are the curves and interactions to add first. ``plain`` is the outcome of
        the checks without any new group term.
        """

        def excused(grouping: Grouping) -> str:
            """Return "serial" if autocorrelation explains these apparent clusters, or else ""."""
            stretches = plain.serial and plain.serial.explains(grouping.component.level)
            return "serial" if stretches else ""

        own = corrections is plain.corrections
        model = plain.noise.model if own else mean.refitted_with(base, corrections)
        found = dependence.search(model, self.groupings, excused=excused)
        if found.terms or not corrections or not own:
            return found
        # A curve along a property of the clusters passes through their effects, and hides them.
        width = model.dense.shape[1] - base.dense.shape[1]
        left = {finding.about: finding.p_value for finding in found.findings}

        def hidden(grouping: Grouping) -> bool:
            """Whether the corrections of the mean may have absorbed these groups' effects."""
            if any(x.name in grouping.by for x in self.sample.fixed):
                return False
            mimicked = 2 * width > grouping.component.level.max()
            return mimicked or left.get(grouping.about, 1.0) < 0.05

        bare = dependence.search(base, self.groupings, only=hidden, excused=excused)
        return bare if bare.terms else found

    def run(self, base: PenalisedFit, refitted: bool) -> Outcome:
        """Run every check of the mean, the group structure and the noise, on a fit at its mode.

        ``refitted`` says that the posterior's draws of the auxiliary parameters do not suit
        ``base``, and must be shifted to its mode.
        """
        if base.spare < FEWEST_SPARE:
            return replace(self.run_without_groups(base, [], refitted), limits=few_rows.note(base))
        suspects, limits = mean.suspects(base, self.sample.variables)
        plain = self.run_without_groups(base, suspects, refitted)
        found = self._missing_group_terms(base, plain, plain.corrections)

        def beside(found: Dependence) -> Outcome:
            """The checks of the model with the group terms that were ``found``, if any were."""
            if not found.terms:
                return plain
            return self.run_without_groups(dependence.with_terms(base, found.terms), suspects, True)

        outcome = beside(found)
        if found.terms and plain.corrections:
            # Only the corrections that hold up beside the group terms may explain those away.
            found = self._missing_group_terms(base, plain, outcome.corrections)
            outcome = beside(found)
        findings = sorted(found.findings + outcome.findings, key=lambda f: f.kind not in OF_MEAN)
        return replace(
            outcome,
            findings=findings,
            score=plain.score,
            terms=found.terms,
            notes=found.notes,
            limits=limits,
        )
