"""Bends and interactions. The strongest is corrected first, and the others are judged after it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesreg.base import threads
from bayesreg.base.progress import stage
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.specials import spelling
from bayesreg.diagnostics.misfit import directions, screening, variables
from bayesreg.diagnostics.misfit.bases import Addition, Basis
from bayesreg.diagnostics.misfit.directions import Inflation, Trial
from bayesreg.diagnostics.misfit.finding import MOVED, Finding
from bayesreg.diagnostics.misfit.formulas import Draft
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.posterior.penalised_fit import PenalisedFit

_SPLINES = (4, 6, 9, 14, 19, 29)
_MOST_CORRECTIONS = 8
MOST_COLUMNS = 60
_FEW_VALUES = 6
# Threads would only wait for each other on a smaller design, or on the group effects' solver.
_THREADED_CELLS = 200_000
_BATCH = 32
_NOTHING = Trial(1.0, 0.0, 0.0, False, "")


class Suspect(NamedTuple):
    """A misfit of the mean to test: a curve in one variable, or the interaction of two.

    With a ``basis``, it is a curve that a smooth or monotone term cannot follow. A pair that
    screening chose ``stands_for`` a number of pairs, which its test has to allow for.
    """

    parts: tuple[Variable, ...]
    basis: Basis | None = None
    # Smooths and shrunken slopes shape the fitted mean to the noise, and leave some of that shape
    # in the residuals. So only what they cannot reach is evidence.
    aside: bool = False
    stands_for: int = 1

    @property
    def about(self) -> str:
        """The name of what is tested, such as "x" or "x:z", for the table of checks.

        A smooth or monotone term goes by its own label, unless it is the first in that column
        alone.
        """
        curves = (b for b in self.parts[0].bases if b.covers and len(b.term.call.arguments) == 1)
        if self.basis and self.basis is not next(curves, None):
            return self.basis.term.label.removeprefix(self.basis.term.prefix)
        return ":".join(part.name for part in self.parts)

    @property
    def kind(self) -> str:
        """Its kind of check: "bend" or "interaction"."""
        return "bend" if len(self.parts) == 1 else "interaction"

    @property
    def key(self) -> tuple[str, str]:
        """The (kind, name) pair that identifies this check, such as ("bend", "x")."""
        return self.kind, self.about

    @property
    def vague(self) -> bool:
        """Whether this tests for curvature in the fitted mean, and so blames no one predictor."""
        return self.parts[0].role == "fitted"

    def bases(self) -> Iterator[tuple[float, np.ndarray]]:
        """Yield (share of the significance level, design columns) for each alternative to test.

        They are the products for an interaction, and polynomials of rising degree for a curve.
        """
        if self.basis:
            yield from self.basis.bases()
            return
        if len(self.parts) == 2:
            yield 1.0, _products(*(part.columns for part in self.parts))
            return
        (x,) = self.parts
        parabola = np.column_stack([x.standard, x.standard**2])
        if x.distinct == 3:
            yield 1.0, parabola
            return
        yield 0.45, parabola
        yield 0.4 if x.distinct > 5 else 0.55, x.polynomials(4)
        if x.distinct > 5:
            yield 0.15, x.polynomials(max(10, x.width + 4))

    def test(self, model: PenalisedFit, inflation: Inflation | None) -> Trial | None:
        """Test whether the ``model`` lacks this curve or interaction; None if it cannot be tested.

        Several sets of columns may be tried. It gives the best, with a Bonferroni-adjusted p-value.
        ``inflation`` allows for serial correlation.
        """
        tried = []
        for share, columns in self.bases():
            columns = columns - model.projected(columns, model.weights) if self.aside else columns
            if trial := directions.trial(model, columns, inflation):
                tried.append(trial._replace(p_value=min(trial.p_value / share, 1.0)))
        if not tried:
            return None
        clear = [t for t in tried if t.p_value < 1e-3 and t.large]
        hinted = not clear and min(t.p_value for t in tried) < 1e-2
        if hinted and not (self.vague or self.basis):
            # A square or a product of centred columns leaves the average effects alone.
            centred = [part.columns - part.columns.mean(axis=0) for part in self.parts]
            columns = _products(centred[0], centred[-1])
            trial = directions.trial(model, columns, inflation, centred=True)
            if trial and trial.large:
                return trial._replace(p_value=min(trial.p_value / next(self.bases())[0], 1.0))
        best = min(clear or tried, key=lambda t: t.p_value)
        return max(clear or [best], key=lambda t: t.gain)._replace(p_value=best.p_value)

    def finding(self, trial: Trial, among: int) -> Finding:
        """Turn the test of this curve or interaction into a check result with a message.

        ``among`` is the number of such tests, for the Bonferroni correction.
        """
        name = self.parts[0].name
        if self.kind == "interaction":
            words = f"The effect of {name} depends on {self.parts[1].name}"
        elif self.basis:
            words = self.basis.words
        elif self.vague:
            words = "The predictors do not add up on this scale"
        else:
            words = f"The response bends along {name} in a way that the model does not"
        words += f": {trial.words}."
        if trial.moved >= MOVED:
            words += f" That moves the estimates by up to {trial.moved:.1f} of their sds."
        among *= self.stands_for
        return Finding(*self.key, trial.size, trial.p_value, trial.large, words, among)


# What removes each misfit of the mean, the strongest misfit first.
type Corrections = dict[Suspect, Addition]


def _products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The product of each column of ``a`` with each column of ``b``."""
    return (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)


def _curves(x: Variable, spare: int) -> Iterator[Addition]:
    """Yield polynomials or splines in ``x`` more flexible than the model's, the simplest first.

    ``spare`` is the residual degrees of freedom, which limit their size.
    """
    if x.distinct <= _FEW_VALUES:
        if x.width < 2:
            yield Addition(np.column_stack([x.standard, x.standard**2]), f"poly({x.code}, 2)")
        yield Addition(x.polynomials(x.distinct), f"poly({x.code}, {x.distinct - 1})")
        return
    skewed = x.values.min() > 0 and (x.standard**3).mean() > 1.5 and "(" not in x.code
    sizes = [df for df in _SPLINES if x.width < df < min(x.distinct, spare / 3)]
    for df in sizes or [min(max(x.width + 1, 3), x.distinct - 1)]:
        if skewed:
            yield x.spline(df, log=True)
        yield x.spline(df)


def _best_correction(
    suspect: Suspect, model: PenalisedFit, inflation: Inflation | None, among: int
) -> Addition:
    """Choose the term to add for a missing curve or interaction.

    It has the best AIC of those that remove the misfit. If none does, it leaves the least of it.
    """
    if suspect.kind == "interaction":
        return Addition(next(suspect.bases())[1])
    tried = []
    basis = suspect.basis
    for curve in basis.curves() if basis else _curves(suspect.parts[0], model.spare):
        wider = model.extended(curve.columns)
        wider = model.response.check_by_refitting(wider, wider.settled)
        left = suspect.test(wider, inflation) or _NOTHING
        failed = suspect.finding(left, among).failed
        cost = 2 * wider.dense.shape[1] - wider.value
        tried.append(((failed, left.size if failed else cost), curve))
        if left.p_value > 0.02 or not left.large:
            break
    return min(tried, key=lambda pair: pair[0])[1]


def _screened_pairs(
    model: PenalisedFit, fixed: list[Variable], crossed: list[Variable], count: int
) -> list[Suspect]:
    """The ``count`` most promising interactions of the ``fixed`` predictors.

    The pairs within ``crossed`` are left out, since all of those are tested.
    """
    if len(crossed) == len(fixed):
        return []
    fixed = [v for v in fixed if v.df <= MOST_COLUMNS]
    df = np.array([v.df for v in fixed])
    tested = np.array([v in crossed for v in fixed], dtype=bool)
    a, b = np.nonzero(np.triu((np.outer(df, df) <= MOST_COLUMNS) & ~np.outer(tested, tested), 1))
    if not (count := min(count, len(a))):
        return []
    best = np.sort(np.argpartition(-screening.evidence(model, fixed)[a, b], count - 1)[:count])
    return [Suspect((fixed[a[k]], fixed[b[k]]), stands_for=-(-len(a) // count)) for k in best]


def suspects(model: PenalisedFit, candidates: list[Variable]) -> tuple[list[Suspect], str]:
    """The curves and interactions to test, and a note if a wide model leaves no time for all."""
    cells = model.dense.size + 20 * len(model.eta)
    most = int(np.clip(3e8 // cells, 45, 500))
    fixed = [v for v in candidates if v.role == "fixed"]
    note = ""
    eta = model.fixed - model.fixed.mean()

    crossed = int((1 + np.sqrt(1 + 8 * most)) / 2)
    # Factors come first, and then the numbers that follow the linear predictor most closely.
    strong = sorted(
        fixed, key=lambda v: np.inf if v.levels else abs(v.standard @ eta), reverse=True
    )
    if len(fixed) > crossed:
        note = (
            f"Interactions were sought among the {crossed} strongest of {len(fixed):,} predictors, "
            f"and with less power among the rest."
        )
        if len(fixed) > most // 2:
            note += f" Bends were sought in the {most // 2} strongest."
    bent = [v for v in candidates if not v.levels and v not in strong[most // 2 :]]
    bent += variables.fitted(model.fixed, candidates)
    kept = [v for v in fixed if v in strong[:crossed]]

    parts = [
        *((v,) for v in bent if v.distinct > 2 and not any(basis.covers for basis in v.bases)),
        *((a, b) for a, b in itertools.combinations(kept, 2) if a.df * b.df <= MOST_COLUMNS),
    ]
    bases = {basis: v for v in candidates for basis in v.bases}
    penalised = bool(bases or model.prior_root.any())
    others = (Suspect(each, aside=penalised and each[0].role == "fitted") for each in parts)
    screened = _screened_pairs(model, fixed, kept, max(most // 10, 10))
    return [*(Suspect((v,), basis) for basis, v in bases.items()), *others, *screened], note


def refitted_with(base: PenalisedFit, corrections: Corrections) -> PenalisedFit:
    """Refit ``base`` with the columns of the curves and interactions that it was found to lack."""
    if not corrections:
        return base
    return base.extended(*(added.columns for added in corrections.values())).settled()


def _test_each(
    wanted: list[Suspect], model: PenalisedFit, inflation: Inflation | None
) -> dict[Suspect, Trial | None]:
    """What `Suspect.test` gives for each of ``wanted``.

    The products of two single columns grow as the square of the predictors, so they take their
    score tests in batches. Only the few that are promising go on to the whole test.
    """

    def of_products(batch: tuple[Suspect, ...]) -> list[Trial | None]:
        """The score tests of a batch of products."""
        rows = [a.columns[:, 0] * b.columns[:, 0] for a, b in (each.parts for each in batch)]
        return directions.each_alone(model, np.array(rows).T)

    threaded = model.dense.size >= _THREADED_CELLS and not len(model.effects)
    apply: Callable[..., Iterable[Any]] = threads.parallel_map if threaded else map
    products = [s for s in wanted if [part.df for part in s.parts] == [1, 1]]
    scored = itertools.chain(*apply(of_products, itertools.batched(products, _BATCH)))
    trials = {
        suspect: trial
        for suspect, trial in zip(products, scored, strict=True)
        if not trial or trial.p_value > directions.PROMISING
    }
    rest = [suspect for suspect in wanted if suspect not in trials]
    trials |= zip(rest, apply(lambda suspect: suspect.test(model, inflation), rest), strict=True)
    return {suspect: trials[suspect] for suspect in wanted}


@stage("Seeking bends and interactions")
def search(
    base: PenalisedFit, wanted: list[Suspect], inflation: Inflation | None = None
) -> tuple[list[Finding], Corrections]:
    """Find the curves and interactions that the mean lacks, by forward and backward selection.

    Returns a check result for each of ``wanted`` that could be tested, the selected ones first, and
    the term to add for each of those.
    """
    trials = {s: trial for s, trial in _test_each(wanted, base, inflation).items() if trial}
    among = Counter(suspect.kind for suspect in trials)
    model = base
    corrections: Corrections = {}

    def judged(suspect: Suspect) -> Finding:
        """The finding from a suspect's latest test."""
        return suspect.finding(trials[suspect], among[suspect.kind])

    while len(corrections) < _MOST_CORRECTIONS and (
        failed := [s for s in trials if s not in corrections and judged(s).failed]
    ):
        # The fitted mean mimics any strong predictor, so it is blamed only if no column can be.
        worst = max(failed, key=lambda s: (not s.vague, trials[s].gain))
        corrections[worst] = _best_correction(worst, model, inflation, among[worst.kind])
        model = refitted_with(base, corrections)
        again = _test_each([s for s in trials if s not in corrections], model, inflation)
        trials |= {s: trial or _NOTHING for s, trial in again.items()}
    for suspect in reversed(list(corrections)) if len(corrections) > 1 else ():
        others = {s: added for s, added in corrections.items() if s != suspect and not s.vague}
        if not others and suspect == next(iter(corrections)):
            continue
        # Beside the other corrections a simpler curve may do, or none.
        model = refitted_with(base, others)
        trials[suspect] = suspect.test(model, inflation) or _NOTHING
        if judged(suspect).failed:
            corrections[suspect] = _best_correction(suspect, model, inflation, among[suspect.kind])
        else:
            del corrections[suspect]
    return [judged(suspect) for suspect in corrections | trials], corrections


def lone_row(base: PenalisedFit, suspect: Suspect, added: Addition, at: np.ndarray) -> int | None:
    """The position of a single row that accounts for an apparent curve or interaction, or None.

    The repeats of a weighted row are equal in ``at``, and are not singled out.
    """
    change = base.extended(added.columns).eta - base.eta
    marks = [base.weights * change**2, *(abs(x.standard) for x in suspect.parts)]
    for unit in dict.fromkeys(int(np.argmax(mark)) for mark in marks):
        if (others := at != at[unit]).sum() == len(at) - 1:
            rest = replace(base, rows=replace(base.rows, weights=1.0 * others)).settled()
            if (suspect.test(rest, None) or _NOTHING).p_value > 0.05:
                return unit
    return None


def rewritten(draft: Draft, corrections: Corrections) -> Draft:
    """The formula ``draft`` with the curves and interactions in ``corrections`` added.

    A curve in the fitted mean names no predictor, and is skipped.
    """
    curves = {}
    for suspect, (_, term) in corrections.items():
        if suspect.basis:
            draft = draft.replaced(suspect.basis.term.call, term)
        elif term and not suspect.vague:
            curves[suspect.parts[0]] = term
    for a, b in (suspect.parts for suspect in corrections if suspect.kind == "interaction"):
        calls = [call for v in (a, b) if (call := draft.smooth_of(v))]
        factors = [v.code for v in (a, b) if v.code in draft.labelled]
        if calls and factors:
            # A smooth holds a straight line, which a slope for every level would repeat.
            draft = draft.replaced(calls[0], calls[0]._replace(by=Source(factors[0], False)))
        elif factors:
            # Crossed with a factor, a column keeps its main effect's form, or they are collinear.
            for pair in itertools.product(
                *([*map(spelling, v.sources)] or [v.code] for v in (a, b))
            ):
                draft = draft.plus(*pair)
        else:
            codes = (
                spelling(v.sources[0]) if v.width == 1 and v not in curves else v.code
                for v in (a, b)
            )
            draft = draft.plus(*codes)
    for variable, curve in curves.items():
        draft = draft.curved(variable, curve)
    return draft
