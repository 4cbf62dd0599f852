"""The remedy for each failed check: what `Fit.checks` advises, and what `Fit.suggest` fits.

Both come from one `Remedy`. A change of scale or link is tried before it is advised. The choice
among families is made in ``model/families/alternatives.py``.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np

from bayesreg.base.errors import listing
from bayesreg.data.formulas.names import spelt
from bayesreg.data.observation import Observation
from bayesreg.diagnostics.misfit import changes as edits
from bayesreg.diagnostics.misfit import mean, series, shape
from bayesreg.diagnostics.misfit.bases import Addition
from bayesreg.diagnostics.misfit.battery import Battery, Outcome
from bayesreg.diagnostics.misfit.changes import Change, Plan
from bayesreg.diagnostics.misfit.finding import OF_MEAN, OF_SHAPE, Finding
from bayesreg.diagnostics.misfit.formulas import Draft
from bayesreg.diagnostics.misfit.noise import standardised
from bayesreg.diagnostics.misfit.sample import Sample
from bayesreg.diagnostics.misfit.spread import Scales
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.model.families import BaseFamily, alternatives
from bayesreg.model.families.alternatives import Advice, NoiseAdviser
from bayesreg.model.spec import Spec
from bayesreg.posterior.censoring import simulate_censoring
from bayesreg.posterior.penalised_fit import PenalisedFit

# A factor with more levels gets a group term; an sd this straight in a column needs no spline.
_MOST_LEVELS = 10
_STRAIGHT = 0.95
# With this share of the rows on one value, a density gains without limit by narrowing onto it.
_TIED = 0.25
# A check that passes with a p-value below this still names a rival to try.
_HINT = 0.01
# The log of a predictor this skewed is a rival of its smooth.
_SKEWED = 1.0
# Another family, link or scale must raise the log-likelihood by this much.
_CLEAR_GAIN = 2


class Remedy(NamedTuple):
    """What to do about one failed check.

    Attributes
    ----------
    words : str
        The advice, which leads up to the ``formula`` of the model that it advises.
    changes : sequence of Change
        The edits that `Fit.suggest` fits: those advised, each alone, and their rivals.
    blames_rows : bool
        Whether the advice is to doubt the held-out rows, and not the model.
    """

    words: str
    formula: Draft | None = None
    changes: Sequence[Change] = ()
    blames_rows: bool = False

    def __str__(self) -> str:
        """The advice. A formula or an option comes last, so that it can be copied."""
        if not self.formula:
            return self.words
        link = self.formula.link
        return f"{self.words} {self.formula}" + (f' with link="{link}"' if link else "")


class OtherScale(NamedTuple):
    """The log of the response or another link, and the kinds of check that it still fails."""

    draft: Draft
    failed: set[str]


def _following_sd(part: Draft, x: Variable, scale: np.ndarray) -> Draft:
    """Add a term in ``x`` to the dispersion's formula ``part``, to model heteroscedasticity.

    ``scale`` is each row's estimated relative sd. It decides between x, log(x) and a smooth.
    """
    if x.levels:
        pooled = x.role == "group" or len(x.levels) > _MOST_LEVELS
        return part.grouped(x.name) if pooled else part.plus(x.code)
    codes = [x.code, f"log({x.code})"] if x.values.min() > 0 else [x.code]
    if not any((code,) in part.terms for code in codes) and not part.smooth_of(x):
        for code, values in zip(codes, (x.values, np.log(x.values.clip(1e-300))), strict=False):
            if abs(np.corrcoef(values, np.log(scale))[0, 1]) > _STRAIGHT:
                return part.plus(code)
    return part.more_flexible(x)


@dataclass(frozen=True, eq=False)
class Adviser:
    """The results of checking one fit, and their remedies.

    Attributes
    ----------
    base : PenalisedFit
        The model at its mode on the rows checked, which the ``battery`` gave this ``outcome``.
    findings : list of Finding
        Every check, led by the likeliest cause.
    untested : list of str
        Notes on what the checks left out.
    zeros : dict
        The columns that the share of zeros should follow, and whether in a straight line.
    """

    spec: Spec
    sample: Sample
    battery: Battery
    base: PenalisedFit
    outcome: Outcome
    findings: list[Finding]
    untested: list[str]
    zeros: dict[Variable, bool]

    @property
    def failed(self) -> list[Finding]:
        """The results of the checks that the model failed."""
        return [finding for finding in self.findings if finding.failed]

    def _failed_of(self, kind: str) -> tuple[Finding, ...]:
        """The failed checks of one kind."""
        return tuple(finding for finding in self.failed if finding.kind == kind)

    def _hint(self, kind: str) -> Finding | None:
        """The check of this ``kind`` with a large misfit and the least p-value below 0.01, or None.

        It need not have failed, since the threshold for that is stricter.
        """
        hints = (f for f in self.findings if f.kind == kind and f.large and f.p_value < _HINT)
        return min(hints, key=lambda finding: finding.p_value, default=None)

    @cached_property
    def _corrected(self) -> Draft:
        """The formula with every curve, interaction, group term and term for zeros it lacks."""
        return self._with_zeros(self.outcome.rewritten(Draft.of(self.spec.recipe)))

    def _with_zeros(self, draft: Draft) -> Draft:
        """The formula ``draft``, plus the predictors that the probability of a zero depends on."""
        for x, straight in self.zeros.items():
            part = draft.part("zero")
            if len(x.levels) > _MOST_LEVELS:
                part = part.grouped(x.name)
            elif straight and not part.smooth_of(x):
                part = part.plus(x.code)
            else:
                part = part.more_flexible(x)
            draft = draft.with_part(part)
        return draft

    @cached_property
    def _noise(self) -> NoiseAdviser:
        """Build the helper that recommends another family, from the response and the checks."""
        spec = self.spec
        sample = self.sample
        y = self.base.rows.response
        model = self.outcome.noise.model
        # Ties are counted by row, since a large weight is no sign of a coarse response.
        once = sample.firsts

        def heavy_in_logs() -> bool:
            """Whether the residuals of log(y) have a large excess kurtosis."""
            z = standardised(np.log(y)[:, None] - self.outcome.noise.eta)
            return (z**4).mean() - 3 > shape.HEAVY

        def gain(family: BaseFamily, auxiliary: dict[str, Any]) -> float:
            """The gain in log-likelihood from refitting with another family, less a margin of 2."""
            other = replace(model, family=family, auxiliary=auxiliary)
            return other.settled().value - model.settled().value - _CLEAR_GAIN

        return NoiseAdviser(
            family=spec.family,
            checked=self.base.family,
            y=y,
            smallest=(y if spec.rows is None else spec.rows.response).min(),
            ties=bool(np.unique_counts(y[once]).counts.max() > max(_TIED * len(once), 2)),
            held_out=sample.held_out,
            offset=self.base.rows.offset is not None,
            bounded=spec.recipe.observation != Observation(),
            plain_response=spec.recipe.response.lookup,
            row_column="row_number" if "row" in sample.table else "row",
            log_scale_fits=lambda: bool(self._other_scale),
            heavy_in_logs=heavy_in_logs,
            gain=gain,
            auxiliary=model.auxiliary,
        )

    def _rescaled(self) -> Iterator[tuple[PenalisedFit, Draft]]:
        """Yield (starting fit, formula) for the model under each other link, and for log(y)."""
        base = self.base
        draft = Draft.of(self.spec.recipe)
        if self.outcome.corrections:
            for family, stretch, auxiliary in alternatives.other_links(base.family, base.auxiliary):
                # Only a multiple of eta stays within the model's columns.
                eta = base.eta + (stretch - 1) * base.fixed
                model = replace(base, family=family, eta=eta, auxiliary=auxiliary)
                yield model, replace(draft, link=family.link)
        if self._noise.takes_logs and not self.spec.recipe.observation.upper:
            yield replace(base, rows=simulate_censoring.in_logs(base.rows)), draft.in_logs()

    @cached_property
    def _other_scale(self) -> OtherScale | None:
        """The formula for log(y) or another link, if it clearly fits better; otherwise None.

        Each is checked and corrected in turn, and must beat this model with its own mean corrected.
        """
        best = self.outcome.score + _CLEAR_GAIN
        winner = None
        for model, draft in self._rescaled():
            model = model.settled()
            # Another link must correct the mean by itself, which a glance at the likelihood tells.
            if draft.link and model.value < self.base.value + _CLEAR_GAIN:
                continue
            outcome = self.battery.run(model, refitted=True)
            simpler = len(outcome.corrections) < len(self.outcome.corrections)
            if outcome.score > best and (simpler or not draft.link):
                vague = any(suspect.vague for suspect in outcome.corrections)
                failed = outcome.failed - ({"interaction"} if vague else OF_MEAN)
                best = outcome.score
                winner = OtherScale(outcome.rewritten(draft), failed)
        return winner

    def _best_formula(self) -> Draft:
        """The formula to recommend, with the missing terms added.

        It is for log(y) or another link only if that cures a failed check.
        """
        curable = self.outcome.failed & (OF_MEAN | OF_SHAPE)
        if curable and (other := self._other_scale) and curable - other.failed:
            return other.draft
        return self._corrected

    def _guesses(self) -> mean.Corrections:
        """Interactions and squares of the three strongest predictors, as terms to try.

        They are for a mean that is nonlinear in a way that no one predictor explains.
        """
        eta = self.base.fixed - self.base.fixed.mean()
        strong = sorted(self.sample.fixed, key=lambda v: -np.abs(eta @ v.columns).max())[:3]
        return {mean.Suspect(pair): Addition(eta) for pair in combinations(strong, 2)} | {
            mean.Suspect((v,)): Addition(eta, f"poly({v.code}, 2)")
            for v in strong
            if not v.levels and v.width < 2 and not v.bases
        }

    def _mean_changes(self, finding: Finding) -> Iterator[Change]:
        """Yield the model changes to try for a missing curve or interaction.

        First come the two strongest terms alone, then all at once, then a log, another link or
        family.
        """
        failed = {f.key: f for f in (*self.failed, finding)}
        found = {s: added for s, added in self.outcome.corrections.items() if s.key in failed}
        named = [suspect for suspect in found if not suspect.vague]
        # Only the two strongest are tried alone, which leaves some fits for the noise.
        for chosen in filter(None, (named[:1], named[1:2], named)):
            yield replace(
                edits.of_corrections({s: found[s] for s in chosen}),
                beyond=tuple(edits.of_corrections({s: found[s]}).key for s in chosen),
                findings=tuple(failed[s.key] for s in chosen),
            )
        for first in named[:1]:
            x, *more = first.parts
            plain = not more and x.width == 1 and not x.bases and "(" not in x.code
            if plain and x.values.min() > 0 and (x.standard**3).mean() > _SKEWED:
                logged = {first: found[first]._replace(term=f"log({x.code})")}
                yield replace(edits.of_corrections(logged), findings=(failed[first.key],))
        if self._noise.rescalable and (other := self._other_scale):
            if link := other.draft.link:
                what = f"the {link} link"
                yield Change(link, what, {"link"}, lambda p: p.in_family(p.family.name, link))
            else:
                yield from map(edits.of_family, self._noise.multiplicative())
        if found and not named and (guesses := self._guesses()):
            yield replace(edits.of_corrections(guesses), parts={finding.key})

    def _for_mean(self, finding: Finding) -> Remedy:
        """The advice, formula and changes to try for a missed nonlinearity or interaction."""
        corrections = self.outcome.corrections
        formula = self._corrected
        suspect = next((s for s in corrections if s.key == finding.key), None)
        words = "Try" if suspect else "Mend the others first, and check again:"
        if suspect and suspect.vague:
            words = "Transform the response, or let the strongest predictors bend and interact:"
            guessed = self._guesses() | corrections
            formula = self.outcome.rewritten(Draft.of(self.spec.recipe), guessed)
        return Remedy(words, formula, list(self._mean_changes(finding)))

    def _with_varying_sd(
        self, draft: Draft, parameter: str, scales: Scales, *, whole_mean: bool = False
    ) -> Draft:
        """The formula ``draft``, extended so that the dispersion ``parameter`` has predictors.

        ``scales`` lists the variables along which the residual sd changes. If the fitted mean is
        one, it stands for each predictor, or with ``whole_mean`` for every term of the mean.
        """
        part = draft.part(parameter)
        for x, scale in scales:
            if x.role != "fitted":
                part = _following_sd(part, x, scale)
            elif whole_mean:
                part = reduce(lambda part, term: part.plus(*term), draft.terms, part)
            else:
                for v in (v for v in self.sample.variables if v.role in ("fixed", "offset")):
                    if v.levels:
                        part = _following_sd(part, v, scale)
                    elif not part.smooth_of(v):
                        part = part.plus(v.code)
        return draft.with_part(part)

    def _varying_sd(self, scales: Scales) -> Change:
        """The candidate change that lets the dispersion depend on the variables in ``scales``."""

        def apply(plan: Plan) -> Plan:
            """The plan with a formula for its family's dispersion."""
            parameter = alternatives.dispersion_of(plan.family)
            return plan._replace(draft=self._with_varying_sd(plan.draft, parameter, scales))

        names = [x.name for x, _ in scales]
        what = f"a spread that follows {' and '.join(names)}"
        return Change(("spread", *names), what, {"spread"}, apply)

    def _named_changes(self, names: Sequence[str]) -> Iterator[Change]:
        """Turn the names of remedies, such as a family or "varying", into model changes to fit."""
        for name in names:
            if name == "varying":
                change = self._varying_sd(self.outcome.scales)
                yield replace(change, findings=self._failed_of("spread"))
            elif name == "hinted spread":
                if (hint := self._hint("spread")) and not hint.failed:
                    hinted = (x for x in self.sample.variables if x.name == hint.about)
                    yield from (self._varying_sd([(x, np.exp(x.standard))]) for x in hinted)
            elif name == "skew-normal":
                yield edits.skew_normal(self.spec)
            else:
                yield edits.EXTENSIONS.get(name) or edits.of_family(name)

    def _carried_out(self, advice: Advice) -> Remedy:
        """Turn ``advice`` on the family into a `Remedy`, with a formula and the changes to fit."""
        draft = self._corrected
        formula = None
        match advice.shown:
            case "varying":
                name = alternatives.dispersion_of(self.base.family)
                formula = self._with_varying_sd(draft, name, self.outcome.scales, whole_mean=True)
            case "row effects":
                formula = draft.grouped(self._noise.row_column)
            case "log response":
                formula = draft.only().in_logs()
            case "mean only":
                formula = draft.only()
        tried = [] if self._noise.spiked else list(self._named_changes(advice.tried))
        return Remedy(advice.words, formula, tried, advice.blames_rows)

    def _for_dispersion(self, finding: Finding) -> Remedy:
        """The remedy for over- or underdispersion; and for the zeros, if those look wrong too."""
        remedy = self._carried_out(self._noise.dispersion(finding.statistic))
        if (hint := self._hint("zeros")) and not hint.about:
            more = (replace(each, findings=(hint,)) for each in self._for_zeros(hint).changes)
            return remedy._replace(changes=[*remedy.changes, *more])
        return remedy

    def _for_zeros(self, finding: Finding) -> Remedy:
        """The remedy for a wrong share of zeros, overall or along a column."""
        if not finding.about:
            overdispersed = "dispersion" in self.outcome.failed
            return self._carried_out(self._noise.zeros(finding.statistic, overdispersed))
        names = [x.name for x in self.zeros]
        what = f"a share of zeros that follows {' and '.join(names)}"
        change = edits.of_formula(("zero", *names), what, {"zero"}, self._with_zeros)
        change = replace(change, findings=self._failed_of("zeros"))
        return Remedy("Try", self._corrected, [change])

    def _for_groups(self, finding: Finding) -> Remedy:
        """The remedy for ignored clusters, or for a slope that varies between groups."""
        term = next(t for t in self.outcome.terms if t.about == finding.about)
        if self.spec.recipe.survey and finding.kind == "clusters":
            return Remedy(
                f'If those were sampled together, say so in the design. Try clusters="{term.by[0]}"'
            )
        words = []
        tried = []
        single = not term.varying and len(term.by) == len(term.outside) == 1
        if single and term.outside[0].count <= _MOST_LEVELS:
            words.append(
                f"With only {term.outside[0].count} values, {term.about} may be a predictor that "
                f"the model leaves out, and label no groups: then add it as one. Otherwise it "
                f"needs a group term."
            )
        if any(label.level.min() < 0 for label in term.outside):
            words.append(f"Fill the gaps in {listing(term.by)} first.")
        if any("`" in name for name in term.by):
            words.append("A group term needs a name without back-quotes, so rename it.")
        if self.spec.source.out_of_core and self.sample.variables:
            words.append("A group term needs the table in memory.")
        if all(name in self.sample.table for name in term.by):
            effect = f"an effect of {term.varying}" if term.varying else "an effect"
            what = f"{effect} for each level of {term.groups}"
            tried.append(edits.of_formula(finding.key, what, {finding.key}, term.added_to))
        words.append("Try" if tried else "First set data = data.reset_index() and try")
        return Remedy(" ".join(words), term.added_to(self._best_formula()), tried)

    def _for_serial(self) -> Remedy:
        """The advice for serial correlation, which no change of the model answers."""
        assert self.outcome.serial is not None
        draft = self._best_formula()
        model = self.outcome.noise.model
        if self.outcome.terms:
            return Remedy("Add the group term first, and check again:", draft)
        return Remedy(*series.advice(self.outcome.serial, model, self.sample, draft))

    def _for_bias(self) -> Remedy:
        """The remedy for biased coefficients: an intercept, wider priors, or doubt of new rows."""
        if self._corrected.through_origin:
            words = "Check the priors, and try an intercept:"
            remedy = Remedy(words, self._corrected.plus())
        elif self.sample.held_out:
            remedy = self._carried_out(alternatives.OTHER_POPULATION)
        else:
            words = "A prior is holding the coefficients back; see fit.sensitivity(), and widen it."
            remedy = Remedy(words)
        if Draft.of(self.spec.recipe).through_origin:
            return remedy._replace(changes=[edits.INTERCEPT])
        return remedy

    def _for_kind(self, finding: Finding) -> Remedy:
        """Choose the remedy for a failed check by its kind, such as "bend", "spread" or "zeros"."""
        match finding.kind:
            case "bend" | "interaction":
                return self._for_mean(finding)
            case "clusters" | "slope":
                return self._for_groups(finding)
            case "spread":
                return self._carried_out(self._noise.spread())
            case "skew" | "tails":
                right = any(
                    f.failed and f.statistic > 0 for f in self.outcome.findings if f.kind == "skew"
                )
                advice = self._noise.shape(finding.kind == "skew", finding.statistic, right)
                return self._carried_out(advice)
            case "dispersion":
                return self._for_dispersion(finding)
            case "zeros":
                return self._for_zeros(finding)
            case "proportional odds":
                words = "Give each level its own slopes, and compare the fits."
                return self._carried_out(
                    Advice(f'{words} Try family="categorical".', ["categorical"])
                )
            case "serial":
                return self._for_serial()
        return self._for_bias()

    def _for_curve(self, finding: Finding) -> Remedy:
        """The advice for a failed check of a nonlinear model, whose mean takes no added terms."""
        inner = listing(self.spec.layout.inner)
        by = [term.by for term in self.outcome.terms if term.about == finding.about]
        if by:
            return Remedy(
                f"Add (1 | {':'.join(map(spelt, by[0]))}) to the formulas of some of {inner}."
            )
        if finding.kind == "spread" and (
            words := alternatives.spread_about_curve(self.base.family)
        ):
            return Remedy(words)
        if finding.kind in ("bend", "interaction", "serial"):
            return Remedy(
                f"Try a curve of another shape, or add predictors to the formulas of {inner}."
            )
        remedy = self._for_kind(finding)
        return Remedy("Try another family, and compare the fits.") if remedy.formula else remedy

    def _caveat(self, finding: Finding) -> str:
        """Where the strongest misfit of the mean is the work of one row, a sentence naming it."""
        for suspect, added in islice(self.outcome.corrections.items(), 1):
            if suspect.key == finding.key and not self.outcome.by_level:
                unit = mean.lone_row(self.base, suspect, added, self.sample.at)
                if unit is not None:
                    row = listing(self.base.rows.index[[unit]])
                    return f"The {finding.kind} rests on row {row} alone, so check that row first. "
        return ""

    def remedy(self, finding: Finding) -> Remedy:
        """What to do about a failed check. Each of its changes lists the findings behind it."""
        caveat = self._caveat(finding)
        finding = replace(finding, words=f"{finding.words} {caveat}".strip())
        if not self.spec.layout.additive:
            advice = self._for_curve(finding)
            return advice._replace(words=caveat + advice.words, changes=())
        remedy = self._for_kind(finding)
        tried = [replace(each, findings=each.findings or (finding,)) for each in remedy.changes]
        if finding.kind in OF_SHAPE and (words := self._noise.discrete_family()):
            remedy = Remedy(words)
        elif finding.kind in OF_MEAN | OF_SHAPE:
            other = self._other_scale
            if other and finding.kind not in other.failed:
                remedy = Remedy("Try", other.draft)
        if remedy.formula and self.spec.recipe.arrays:
            caveat += "A formula needs the arrays as a table, with these column names. "
        return remedy._replace(words=caveat + remedy.words, changes=tried)

    @cached_property
    def changes(self) -> list[Change]:
        """The model changes to try for all failed checks, each once, the likeliest cause first."""
        first: dict[Hashable, Change] = {}
        for finding in self.failed:
            for change in self.remedy(finding).changes:
                first.setdefault(change.key, change)
        return list(first.values())

    @property
    def note(self) -> str:
        """A sentence on why ``suggest`` tries no other family despite ill-fitting noise, or ""."""
        if not any(finding.kind in OF_SHAPE for finding in self.failed):
            return ""
        if advice := self._noise.discrete_family():
            return f"{advice} Its probabilities cannot be scored against this model's densities."
        if not self._noise.spiked:
            return ""
        return (
            "Many rows share one value of the response, which any density can exploit, so no other "
            "noise was tried. Consider censored=, or an ordinal or a hurdle family."
        )
