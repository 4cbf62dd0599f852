"""What to try for each failed check. A change of scale or link is tried before it is advised."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from bayesreg.base.errors import listing
from bayesreg.data.observation import Observation
from bayesreg.diagnostics.misfit import mean, rivals, series, shape
from bayesreg.diagnostics.misfit.battery import Battery, Outcome
from bayesreg.diagnostics.misfit.finding import Finding
from bayesreg.diagnostics.misfit.formulas import Draft
from bayesreg.diagnostics.misfit.noise import standardised
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.model import families
from bayesreg.model.families.base import ETA, BaseFamily
from bayesreg.model.recipes.recipe import Recipe
from bayesreg.posterior.censoring import simulate_censoring
from bayesreg.posterior.penalised_fit import PenalisedFit

# A factor with more levels gets a group term; a spread this straight in a column needs no spline.
_MOST_LEVELS, _STRAIGHT = 10, 0.95


class Alternative(NamedTuple):
    """Another scale or link that fits better, and the kinds of check that it fails."""

    draft: Draft
    link: str
    failed: set[str]

    @property
    def option(self) -> str:
        """The words that follow its formula."""
        return f' with link="{self.link}"' * bool(self.link)


@dataclass(frozen=True, eq=False)
class Adviser:
    """The remedies for one ``outcome`` of the model ``base``, which may be part of ``family``.

    ``zeros`` are the columns that the share of zeros should follow, and whether in a straight line.
    ``order`` names the column of times, if the user named one.
    """

    recipe: Recipe
    family: BaseFamily
    battery: Battery
    base: PenalisedFit
    outcome: Outcome
    zeros: dict[Variable, bool] = field(default_factory=dict)
    order: str | None = None

    @cached_property
    def draft(self) -> Draft:
        """The formula with the mean mended, and with the group terms that it lacks."""
        return self.with_zeros(self.outcome.rewritten(Draft.of(self.recipe)))

    def with_zeros(self, draft: Draft) -> Draft:
        """``draft`` with the terms that the share of zeros lacks."""
        for x, straight in self.zeros.items():
            part = draft.part("zero")
            if x.levels is not None and len(x.levels) > _MOST_LEVELS:
                part = part.grouped(x.name)
            elif straight and not part.smooth_of(x):
                part = part.plus(x.code)
            else:
                part = part.looser(x)
            draft = draft.with_part(part)
        return draft

    def _others(self) -> Iterator[tuple[PenalisedFit, Draft, str]]:
        base, draft = self.base, Draft.of(self.recipe)
        family, y = base.family, base.rows.response
        for other in family.with_other_links() if self.outcome.search.mends else ():
            grid = {ETA: np.linspace(-8, 8, 321)}
            # Only a multiple of eta stays within the model's columns.
            stretch = np.divide(*(np.gradient(each.mu(grid))[160] for each in (family, other)))
            eta = base.eta + (stretch - 1) * base.fixed
            auxiliary = {k: v * stretch if family.cuts else v for k, v in base.auxiliary.items()}
            yield replace(base, family=other, eta=eta, auxiliary=auxiliary), draft, other.link
        plain = not family.known and base.rows.offset is None and family.mu_is_mean
        plain = plain and not self.recipe.observation.upper
        if plain and family.additive and self.recipe.response.lookup and y.min() > 0:
            rows = simulate_censoring.in_logs(base.rows)
            yield replace(base, rows=rows), replace(draft, response=f"log({draft.response})"), ""

    @cached_property
    def alternative(self) -> Alternative | None:
        """The log of the response or another link, if that is better than mending this model."""
        best, winner = self.outcome.score + 2, None
        for model, draft, link in self._others():
            model = model.settled()
            # Another link must mend the mean by itself, which a glance at the likelihood tells.
            if link and model.value < self.base.value + 2:
                continue
            outcome = self.battery.run(model, mean.suspects(model, self.battery.variables)[0], True)
            simpler = len(outcome.search.mends) < len(self.outcome.search.mends)
            if outcome.score > best and (simpler or not link):
                formula = outcome.rewritten(draft)
                vague = any(mend.suspect.vague for mend in outcome.search.mends)
                failed = outcome.failed - ({"interaction"} if vague else {"bend", "interaction"})
                best, winner = outcome.score, Alternative(formula, link, failed)
        return winner

    def guesses(self) -> list[mean.Correction]:
        """Products and squares of the strongest predictors, for a bend that names no column."""
        fixed = [v for v in self.battery.variables if v.role == "fixed"]
        eta = self.base.fixed - self.base.fixed.mean()
        strong = sorted(fixed, key=lambda v: -np.abs(eta @ v.columns).max())[:3]
        suspects = [mean.Candidate((a, b)) for k, a in enumerate(strong) for b in strong[k + 1 :]]
        return [mean.Correction(suspect, eta) for suspect in suspects] + [
            mean.Correction(mean.Candidate((v,)), eta, f"poly({v.code}, 2)")
            for v in strong
            if v.levels is None and v.width < 2 and not v.bases
        ]

    def _mean(self, finding: Finding) -> str:
        mends = {(m.suspect.kind, m.suspect.about): m for m in self.outcome.search.mends}
        mend = mends.get((finding.kind, finding.about))
        if mend is None:
            return f"Mend the others first, and check again: {self.draft}"
        if not mend.suspect.vague:
            return f"Try {self.draft}"
        chosen = {m.suspect.parts: m for m in [*self.guesses(), *self.outcome.search.mends]}
        draft = mean.rewritten(Draft.of(self.recipe), list(chosen.values()))
        for term in self.outcome.dependence.terms:
            draft = term.added_to(draft)
        return f"Transform the response, or let the strongest predictors bend and interact: {draft}"

    def along(self, part: Draft, x: Variable, scale: np.ndarray) -> Draft:
        """``part`` with the terms that follow a spread of this ``scale`` along ``x``."""
        if x.role == "fitted":
            return reduce(lambda draft, term: draft.plus(*term), self.draft.terms, part)
        if x.levels is not None:
            pooled = x.role == "group" or len(x.levels) > _MOST_LEVELS
            return part.grouped(x.name) if pooled else part.plus(x.code)
        codes = [x.code, f"log({x.code})"] if x.values.min() > 0 else [x.code]
        if not any((code,) in part.terms for code in codes) and not part.smooth_of(x):
            for code, values in zip(codes, (x.values, np.log(x.values.clip(1e-300))), strict=False):
                if abs(np.corrcoef(values, np.log(scale))[0, 1]) > _STRAIGHT:
                    return part.plus(code)
        return part.looser(x)

    def _spread(self, finding: Finding) -> str:
        family = self.base.family
        if family.known_noise:
            return "Check the sds given as sigma=; they are further off in some rows than others."
        if family.dispersion is None:
            wider = f" {self._wider()}" * family.discrete
            return f"This family has no parameter for the spread, so it cannot follow that.{wider}"
        part = self.draft.part(family.dispersion)
        for x, scale in self.outcome.scales:
            part = self.along(part, x, scale)
        return f"Let {family.dispersion} vary too. Try {self.draft.with_part(part)}"

    def _wider(self) -> str:
        """How to let the response vary more."""
        if wider := self.family.wider:
            return f'Try family="{wider}".'
        name = "row" if "row" not in self.battery.sample.table else "row_number"
        return (
            f"Look for a missing predictor, or number the rows in a column {name!r} and give each "
            f"its own effect: {self.draft.grouped(name)}"
        )

    def _dispersion(self, finding: Finding) -> str:
        family = self.base.family
        if family.parameters and not family.discrete:
            if self.battery.sample.held_out:
                return "Check that these rows come from the same population as the training rows."
            return (
                f"Check that the prior of {' and '.join(family.parameters)} is not too tight, and "
                f"look for outliers in fit.residuals()."
            )
        if finding.statistic > 1:
            check = "Check the sds given as sigma=. " * family.known_noise
            return check + self._wider()
        if family.known_noise:
            return "The sds given as sigma= are too large. Check them, or leave sigma= out."
        bounded = ' If they have a maximum, try family="binomial" with trials=.' * (
            not family.known
        )
        return (
            f"The intervals are wider than they need be.{bounded} For counts far from zero, try "
            f'family="gaussian".'
        )

    def _zeros(self, finding: Finding) -> str:
        family = self.family
        if finding.about:
            return f"Try {self.draft}"
        if finding.statistic < 0 and self.base.rows.response.min() > 0:
            return "If a zero cannot occur, try truncated=(1, None)"
        if not family.inflated:
            return "Model whether the count is zero apart from its size, with br.logistic."
        if family.wider and "dispersion" in self.outcome.failed:
            family = families.get(family.wider)
        # A hurdle allows for too few zeros as well.
        name = family.inflated if finding.statistic > 0 else f"hurdle_{family.name}"
        return f'Try family="{name}".'

    def _parallel(self, finding: Finding) -> str:
        return 'Give each level its own slopes, and compare the fits. Try family="categorical".'

    @cached_property
    def _rival(self) -> str | None:
        """Another family for positive values, if one fits better."""
        own = self.base.family.name
        if own not in rivals.POWERS:  # Censoring hides which rows of a hurdle are positive.
            return self.family.rival
        hurdle = self.family.name.removesuffix(own)
        names = [n for n in rivals.POWERS if n != own and hurdle + n in families.REGISTRY]
        name = rivals.better(self.outcome.search.model, names)
        return name and hurdle + name

    def _shape(self, finding: Finding) -> str:
        family, positive = self.base.family, self.base.rows.response.min() > 0
        right = any(
            f.kind == "skew" and f.failed and f.statistic > 0 for f in self.outcome.findings
        )
        if finding.kind == "tails" and finding.statistic < 0:
            return "Look for a missing factor that splits the rows, or for bounds on the response."
        if family.discrete:
            return f"Check the rows with the largest fit.residuals(). {self._wider()}"
        bounded = self.recipe.observation != Observation() or self.family.positive
        if self.family.rival and (bounded or not family.mu_is_mean):
            if not self._rival:
                return (
                    "No other family for positive values fits clearly better. Look for a missing "
                    "predictor, and check the rows with the largest fit.residuals()."
                )
            return f'Look for a missing predictor, or try family="{self._rival}".'
        if family.multiplicative and family.mu_is_mean and self.recipe.response.lookup:
            logged = replace(self.draft.only(), response=f"log({self.draft.response})")
            if right or finding.kind == "tails":
                z = standardised(np.log(self.base.rows.response)[:, None] - self.outcome.noise.eta)
                name = "studentt" if (z**4).mean() - 3 > shape.HEAVY else "gaussian"
                return f'Try family="{name}" for {logged}'
            return f'Try family="gaussian" for {self.draft.only()}'
        if finding.kind == "tails" and family.robust:
            other = f'family="{family.robust}"'
            return f"Check the rows with the largest fit.residuals(), and try {other}."
        if finding.kind == "tails":
            return "Check the rows with the largest fit.residuals() for errors."
        skewed = (
            'family=br.Family("skewed", dist="SkewNormal", priors={"sigma": br.Prior("HalfNormal", '
            f"sigma={3 * self.base.rows.response.std():.2g}), "
            '"alpha": br.Prior("Normal", mu=0, sigma=5)})'
        )
        if not family.additive or family.known or bounded:
            return "Try another family, or look for a missing predictor."
        gamma = 'family="gamma", or ' * bool(right and positive)
        return f"Look for a missing predictor or a bound on the response, or try {gamma}{skewed}"

    def _scaled(self) -> tuple[Draft, str]:
        """The formula and its option; on another scale only if that cures another misfit."""
        curable = self.outcome.failed & {"bend", "interaction", "spread", "skew", "tails"}
        if curable and (other := self.alternative) and curable - other.failed:
            return other.draft, other.option
        return self.draft, ""

    def _dependence(self, finding: Finding) -> str:
        term = next(t for t in self.outcome.dependence.terms if t.about == finding.about)
        source, (draft, option) = self.battery.sample.source, self._scaled()
        if self.recipe.survey and finding.kind == "clusters":
            return (
                f'If those were sampled together, say so in the design. Try clusters="{term.by[0]}"'
            )
        cautions = []
        if (
            not term.varying
            and len(term.by) == len(term.outside) == 1
            and term.outside[0].count <= _MOST_LEVELS
        ):
            cautions.append(f"If {term.about} is a predictor and labels no groups, add it as one.")
        if any(label.level.min() < 0 for label in term.outside):
            cautions.append(f"Fill the gaps in {listing(term.by)} first.")
        if any("`" in name for name in term.by):
            cautions.append("A group term needs a name without back-quotes, so rename it.")
        if any(x.streamed for x in self.battery.variables):
            cautions.append("A group term needs the table in memory.")
        indexed = any(name not in source.table for name in term.by)
        first = "First set data = data.reset_index() and try" if indexed else "Try"
        return " ".join([*cautions, f"{first} {term.added_to(draft)}{option}"])

    def _serial(self, finding: Finding) -> str:
        assert self.outcome.serial is not None
        draft, option = self._scaled()
        if self.outcome.dependence.terms:
            return f"Add the group term first, and check again: {draft}{option}"
        model = self.outcome.search.model
        return series.advice(self.outcome.serial, model, self.battery, draft, option, self.order)

    def _bias(self, finding: Finding) -> str:
        if () not in self.draft.terms and not self.draft.labelled:
            return f"Check the priors, and try an intercept: {self.draft.plus()}"
        if self.battery.sample.held_out:
            return "Check that these rows come from the same population as the training rows."
        return "A prior is holding the coefficients back; see fit.sensitivity(), and widen it."

    def other_family(self) -> str:
        """A family for a response that was taken for continuous, and is not."""
        family, rows = self.base.family, self.base.rows
        y, plain = rows.response, not family.known and rows.offset is None
        if not plain or not family.additive or y.min() != 0 or (y != np.floor(y)).any():
            return ""
        if y.max() == 1:
            return 'The response is 0 or 1. Try family="bernoulli".'
        # A rating from 0 to 10 is whole numbers too, but has no long right tail.
        skewed = ((y - y.mean()) ** 3).mean() > 0.5 * y.std() ** 3
        return 'The response looks like a count. Try family="negativebinomial".' * bool(skewed)

    def caveat(self, finding: Finding) -> str:
        """Where the strongest misfit of the mean is the work of one row, say which."""
        mends, rows = self.outcome.search.mends, self.base.rows
        if (
            mends
            and not self.family.by_level
            and finding.label == self.outcome.search.findings[0].label
        ):
            unit = mean.lone_row(self.base, mends[0], self.battery.sample.at)
            if unit is not None:
                return f"That rests on row {listing(rows.index[[unit]])} alone, so check it first. "
        return ""

    def remedy(self, finding: Finding) -> str:
        """What to try. A formula or an option comes last, so that it can be copied."""
        of_noise, other = finding.kind in ("spread", "skew", "tails"), None
        if of_noise and (family := self.other_family()):
            return family
        if of_noise or finding.kind in ("bend", "interaction"):
            other = self.alternative
        if other and finding.kind not in other.failed:
            advice = f"Try {other.draft}{other.option}"
        else:
            kinds = {"bend": "mean", "interaction": "mean", "skew": "shape", "tails": "shape"}
            kinds |= {
                "proportional odds": "parallel",
                "clusters": "dependence",
                "slope": "dependence",
            }
            advice = getattr(self, f"_{kinds.get(finding.kind, finding.kind)}")(finding)
        if self.recipe.arrays and ("~" in advice or "data[" in advice):
            advice = f"A formula needs the arrays as a table, with these column names. {advice}"
        return self.caveat(finding) + advice
