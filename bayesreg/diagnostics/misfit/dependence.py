"""Find the group terms that a model lacks. The clearest is added, and the rest judged after it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from bayesreg.base.progress import stage
from bayesreg.data.rows import MU
from bayesreg.diagnostics.misfit.finding import (
    NARROW,
    Finding,
    following,
    worst_of_each,
)
from bayesreg.diagnostics.misfit.groupings import FEWEST_LEVELS, Grouping, Groupings, Label
from bayesreg.diagnostics.misfit.variables import Variable, indicators
from bayesreg.diagnostics.misfit.variance_test import Component, Result, VarianceTest
from bayesreg.posterior.penalised_fit import PenalisedFit

_MOST_TERMS = 4
# With this share of the noise's variance, a term moves the estimates of the other variances.
_LARGE_SHARE = 0.1
# Of two terms that explain about as much, the simpler is advised.
_HANDICAP = {"pairs": 0.9, "others": 0.9}
# Clustering is explained away by what leaves it a p-value above this.
_GONE = 0.01


class Dependence(NamedTuple):
    """The result of a search for group terms: findings, missing terms with sds, and notes."""

    findings: list[Finding]
    terms: dict[Grouping, float]
    notes: list[str]


def with_terms(model: PenalisedFit, terms: dict[Grouping, float]) -> PenalisedFit:
    """Refit the model with extra random effects; ``terms`` maps each to its fixed sd."""
    for grouping, sd in terms.items():
        columns = sd * grouping.component.matrix()
        grouped = sparse.hstack([sparse.csr_array(model.grouped), columns], format="csr")
        effects = np.append(model.effects, np.zeros(columns.shape[1]))
        model = replace(model, grouped=grouped, effects=effects).settled()
    return model


def _as_predictor(label: Label) -> np.ndarray | None:
    """Design columns that treat a possible grouping column as an ordinary predictor.

    They are indicators if it has few levels, and a trend if it is numeric. Otherwise it gives None.
    """
    known = label.level >= 0
    if label.count < FEWEST_LEVELS:
        return indicators(label.level, range(label.count))
    if label.numbers is None or not np.isfinite(label.numbers[known]).all():
        return None
    x = Variable("", np.where(known, label.numbers, np.median(label.numbers[known])))
    return np.column_stack([x.standard, x.polynomials(3)]) if label.count >= 12 else x.columns


def _too_narrow(worst: float, of_slopes: float) -> str:
    """Say which intervals clusters make too narrow, from the factors of any and of any slope's."""
    if worst < NARROW * of_slopes:
        return f"the slopes' intervals are up to {worst:.2f} times too narrow"
    words = f"the interval of the mean response is up to {worst:.2f} times too narrow"
    if np.isnan(of_slopes):
        return words
    return f"{words}, and the slopes' intervals up to {of_slopes:.2f} times"


class _Search:
    """The state of a forward search for missing group terms.

    ``excused`` names another misfit that would account for a grouping, if any.
    """

    def __init__(
        self, groupings: Groupings, excused: Callable[[Grouping], str], tries: int
    ) -> None:
        """Start with no terms found, and count the tests for a Bonferroni correction."""
        self.groupings = groupings
        self.excused = excused
        self.terms: dict[Grouping, float] = {}
        self.measurements = list[str]()
        self._trending = set[Grouping]()
        pools = {(each.kind, each.pool) for each in groupings.candidates}
        self._pools = Counter(kind for kind, _ in [*pools] * tries)
        self._sizes = Counter(each.pool for each in groupings.candidates)

    def tester(self, model: PenalisedFit) -> VarianceTest:
        """The variance-component test at ``model``, allowing for the group terms that it has."""
        fitted = [
            Component(columns.codes, values - values.mean() * bool(np.ptp(values)))
            for columns in self.groupings.sample.rows.groups
            if columns.parameter == self.groupings.parameter and len(model.effects)
            for values in columns.values.T
        ]
        fitted += [each.component for each in self.terms]
        return VarianceTest(model, self.groupings.unit, fitted, self.groupings.sample.seed)

    def finding(self, grouping: Grouping, result: Result) -> Finding:
        """Wrap a variance-component test's p-value as a check result, with no effect size yet."""
        among = self._sizes[grouping.pool] * self._pools[grouping.kind]
        listed = grouping.pool == "groups"
        return Finding(
            grouping.kind, grouping.about, 1.0, result.p_value, False, among=among, listed=listed
        )

    def measured(
        self, grouping: Grouping, result: Result, test: VarianceTest
    ) -> tuple[Finding, float]:
        """Estimate how much a missing random effect matters. Returns (check result, its sd).

        The result says how many times too narrow the intervals are without that term.
        """
        variance = test.variance(grouping.component, result)
        effects = test.design_effect(grouping.component, variance * self.groupings.growth(grouping))
        factor, of_slopes = np.sqrt(effects).tolist()
        by = " and ".join(grouping.by)
        if grouping.varying:
            by = grouping.groups
            words = f"The effect of {grouping.varying} varies between the levels of {by}"
        else:
            words = f"Rows with the same {by} are alike"
            words += "" if grouping.parameter == MU else " in whether they are zero"
        values = grouping.component.values
        weights = test.model.weights
        share = variance * np.mean(weights if values is None else weights * values**2)
        if factor < NARROW and share >= _LARGE_SHARE:
            words += ", which the model takes for noise, so its other variances are misjudged."
        elif grouping.varying:
            words += f", which makes the intervals up to {factor:.2f} times too narrow."
        else:
            words += f". If they form groups, {_too_narrow(factor, of_slopes)}."
        if grouping in self._trending:
            words += (
                f" The residuals also follow a trend in {by}: if it is a measurement and labels "
                f"no groups, add it as a predictor instead."
            )
        large = factor >= NARROW or share >= _LARGE_SHARE
        finding = replace(
            self.finding(grouping, result),
            statistic=factor,
            large=large,
            words=words,
            follows=self.excused(grouping),
            listed=True,
        )
        return finding, np.sqrt(variance)

    def beyond_predictors(
        self, grouping: Grouping, result: Result, model: PenalisedFit
    ) -> Result | None:
        """Retest a random effect with its grouping columns as predictors; None if they explain it.

        A column of ages or ratings that the model leaves out also sorts the residuals into alike
        levels, though the rows are independent. Its levels lie on a curve, and an id's do not.
        """
        trends = [
            trend for label in grouping.outside if (trend := _as_predictor(label)) is not None
        ]
        if not trends:
            return result
        columns = np.hstack(trends)
        if (values := grouping.component.values) is not None:
            columns = np.hstack([columns, columns * values[:, None]])
        elif grouping.varying:
            return result
        left = self.tester(model.extended(columns)).test(grouping.component)
        if left is None or grouping.pool != "columns":
            return left and (result if self.finding(grouping, left).significant else left)
        # The chance that the levels of an id would lie as near to a curve.
        share = min(left.total / result.total, 1.0)
        df = columns.shape[1]
        chance = special.betainc(max(result.levels - df, 1) / 2, df / 2, share)
        if (chance < 0.2 and left.p_value > _GONE) or (chance < 0.001 and share < 0.2):
            self.measurements.append(grouping.by[0])
            return None
        if chance < _GONE:
            self._trending.add(grouping)
        return result

    def round(self, model: PenalisedFit, wanted: list[Grouping]) -> dict[Grouping, Finding]:
        """Take one step of the forward search: test each ``wanted`` random effect once.

        The clearest that is confirmed and large enough to matter is added to ``terms``. Returns the
        result of each test.
        """
        test = self.tester(model)
        results = {each: one for each in wanted if (one := test.test(each.component))}
        found = dict[Grouping, Finding]()
        echoed = set[str]()
        before = len(self.terms)
        for each in sorted(results, key=lambda g: -results[g].z * _HANDICAP.get(g.pool, 1.0)):
            # Any pair with a column that has been accounted for would only echo it.
            if echoed.union(self.measurements).intersection(each.by):
                continue
            # Once a term is chosen, the others are tested again beside it.
            confirm = len(self.terms) in (before, _MOST_TERMS)
            result: Result | None = results[each]
            if result and confirm and self.finding(each, result).significant:
                result = self.beyond_predictors(each, result, model)
            if result and confirm and self.finding(each, result).significant:
                result = test.recentred(each.component, result)
            if result is None:
                continue
            found[each] = self.finding(each, result)
            if confirm and found[each].significant:
                found[each], sd = self.measured(each, result, test)
                if found[each].failed and len(self.terms) < _MOST_TERMS:
                    self.terms[each] = sd
                elif found[each].follows and each.pool == "columns":
                    echoed.update(each.by)
        return found


@stage("Seeking clusters")
def search(
    model: PenalisedFit,
    groupings: Groupings,
    *,
    tries: int = 1,
    only: Callable[[Grouping], bool] = lambda _: True,
    excused: Callable[[Grouping], str] = lambda _: "",
) -> Dependence:
    """Find the random intercepts and slopes that a ``model`` lacks, by forward selection.

    It tests the candidates in ``groupings`` that ``only`` accepts. ``excused`` names another misfit
    that explains a candidate, if any. The significance level is divided among ``tries`` models.
    """
    wanted = [each for each in groupings.candidates if only(each)]
    if not wanted:
        return Dependence([], {}, [])
    if groupings.strata is not None:
        model = model.extended(groupings.strata)
    run = _Search(groupings, excused, tries)
    failed = list[Finding]()
    while True:
        found = run.round(model, wanted)
        if len(run.terms) == len(failed):
            break
        term = list(run.terms)[-1]
        failed.append(found[term])
        wanted = [each for each in found if each is not term]
        model = with_terms(model, {term: run.terms[term]})
    # Past the limit on terms, the advice has nothing to say of a finding.
    rest = following((found[each] for each in wanted if each in found), failed)
    notes = [
        f"The residuals follow a trend in {name!r}, which was therefore taken for a predictor "
        f"that the model leaves out, and not for a label of groups."
        for name in run.measurements
    ]
    return Dependence(failed + rest, run.terms, notes)


def in_any(models: list[PenalisedFit], groupings: Groupings) -> Dependence:
    """Search each category's model for group terms, and keep each check's worst result."""
    searches = [search(model, groupings, tries=len(models)) for model in models]
    worst = worst_of_each(finding for each in searches for finding in each.findings)
    terms = {term: sd for each in searches for term, sd in each.terms.items()}
    notes = dict.fromkeys(note for each in searches for note in each.notes)
    return Dependence(worst, terms, list(notes))
