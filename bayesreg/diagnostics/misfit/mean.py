"""Bends and interactions. The strongest is corrected first, and the others are judged after it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesreg.base import threads
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.specials import Special, spelling
from bayesreg.diagnostics.misfit import directions, variables
from bayesreg.diagnostics.misfit.bases import Basis
from bayesreg.diagnostics.misfit.directions import Inflation, Trial
from bayesreg.diagnostics.misfit.finding import MOVED, Finding
from bayesreg.diagnostics.misfit.formulas import Draft
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.posterior.penalised_fit import PenalisedFit

_SPLINES = (4, 6, 9, 14, 19, 29)
_MOST_CORRECTIONS, MOST_COLUMNS, _FEW_VALUES = 8, 60, 6
# Threads would only wait for each other on a smaller design, or on the group effects' solver.
_THREADED_CELLS = 200_000
_NOTHING = Trial(1.0, 0.0, 0, 0.0, 0.0, False)


@dataclass(frozen=True, eq=False)
class Suspect:
    """A misfit of the mean to test: a curve in one variable, or the interaction of two.

    With a ``basis``, it is a curve that a smooth or monotone term cannot follow.
    """

    parts: tuple[Variable, ...]
    basis: Basis | None = None
    # Smooths shape the fitted mean to the noise, so only what they cannot reach is evidence.
    aside: bool = False

    @property
    def about(self) -> str:
        """What its row in the table names. A column's first curve goes by the column's name."""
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
        """The `Finding.key` of its check."""
        return self.kind, self.about

    @property
    def vague(self) -> bool:
        """Whether it is a curve in the fitted mean, and so names no column."""
        return self.parts[0].role == "fitted"

    def bases(self) -> Iterator[tuple[float, np.ndarray]]:
        """The sets of columns to try, each with its share of the false alarms."""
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

    def _centred(self) -> tuple[float, np.ndarray] | None:
        """Its share of the false alarms, and its square or product of centred columns, if any.

        Being centred, those leave the average effects alone.
        """
        if self.vague or self.basis:
            return None
        centred = [part.columns - part.columns.mean(axis=0) for part in self.parts]
        return next(self.bases())[0], _products(centred[0], centred[-1])

    def test(self, model: PenalisedFit, inflation: Inflation | None) -> Trial | None:
        """Test each set of its columns; give the best, with a p-value that pays for the choice."""
        tried = []
        for share, columns in self.bases():
            columns = columns - model.projected(columns, model.weights) if self.aside else columns
            if trial := directions.trial(model, columns, inflation):
                tried.append(trial._replace(p_value=min(trial.p_value / share, 1.0)))
        if not tried:
            return None
        clear = [t for t in tried if t.p_value < 1e-3 and t.large]
        if not clear and min(t.p_value for t in tried) < 1e-2 and (slight := self._centred()):
            trial = directions.trial(model, slight[1], inflation, centred=True)
            if trial and trial.large:
                return trial._replace(p_value=min(trial.p_value / slight[0], 1.0))
        best = min(clear or tried, key=lambda t: t.p_value)
        return max(clear or [best], key=lambda t: t.gain)._replace(p_value=best.p_value)


def _products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The product of each column of ``a`` with each column of ``b``."""
    return (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)


class Correction(NamedTuple):
    """The columns that remove a misfit of the mean, and for a curve the term that gives them."""

    suspect: Suspect
    columns: np.ndarray
    curve: Special | str = ""


class Search(NamedTuple):
    """The findings on the mean, and the model refitted with the ``corrections`` that they call for.

    A search ``by_level`` was of each level's log odds, and leaves the model as it was.
    """

    findings: list[Finding]
    model: PenalisedFit
    corrections: list[Correction]
    by_level: bool = False


def _curves(x: Variable, spare: int) -> Iterator[tuple[np.ndarray, Special | str]]:
    """The columns and text of each curve in ``x`` beyond the model's own, the simplest first."""
    if x.distinct <= _FEW_VALUES:
        if x.width < 2:
            yield np.column_stack([x.standard, x.standard**2]), f"poly({x.code}, 2)"
        yield x.polynomials(x.distinct), f"poly({x.code}, {x.distinct - 1})"
        return
    skewed = x.values.min() > 0 and (x.standard**3).mean() > 1.5 and "(" not in x.code
    sizes = [df for df in _SPLINES if x.width < df < min(x.distinct, spare / 3)]
    for df in sizes or [min(max(x.width + 1, 3), x.distinct - 1)]:
        if skewed:
            yield x.spline(df, log=True)
        yield x.spline(df)


def _best_correction(
    suspect: Suspect, model: PenalisedFit, inflation: Inflation | None, among: int
) -> Correction:
    """The term that removes a misfit with the best AIC; or else the one that leaves the least."""
    if suspect.kind == "interaction":
        return Correction(suspect, next(suspect.bases())[1])
    tried, basis = [], suspect.basis
    for columns, curve in basis.curves() if basis else _curves(suspect.parts[0], model.spare):
        wider = model.extended(columns)
        wider = model.response.check_by_refitting(wider, wider.settled)
        left = suspect.test(wider, inflation) or _NOTHING
        failed = _finding(suspect, left, among, model).failed
        cost = 2 * wider.dense.shape[1] - wider.value
        tried.append(((failed, left.size if failed else cost), Correction(suspect, columns, curve)))
        if left.p_value > 0.02 or not left.large:
            break
    return min(tried, key=lambda pair: pair[0])[1]


def suspects(model: PenalisedFit, candidates: list[Variable]) -> tuple[list[Suspect], str]:
    """The curves and interactions to test, and a note if a wide model leaves no time for all."""
    cells = model.dense.size + 20 * len(model.eta)
    most = int(np.clip(3e8 // cells, 45, 500))
    fixed, note = [v for v in candidates if v.role == "fixed"], ""
    eta = model.fixed - model.fixed.mean()

    def strength(v: Variable) -> float:
        """How closely a predictor follows the linear predictor; factors come first."""
        return abs(v.standard @ eta) if v.levels is None else np.inf

    crossed = int((1 + np.sqrt(1 + 8 * most)) / 2)
    strong = sorted(fixed, key=strength, reverse=True)
    if len(fixed) > crossed:
        note = (
            f"Interactions were sought among the {crossed} strongest of {len(fixed):,} predictors"
        )
        note += f", and bends in the {most // 2} strongest." if len(fixed) > most // 2 else "."
    bent = [v for v in candidates if v.levels is None and v not in strong[most // 2 :]]
    bent += variables.fitted(model.fixed, candidates)
    kept = [v for v in fixed if v in strong[:crossed]]

    def width(pair: tuple[Variable, ...]) -> float:
        """The number of columns in the interaction of a pair."""
        return np.prod([1 if v.levels is None else v.distinct - 1 for v in pair])

    parts = [
        *((v,) for v in bent if v.distinct > 2 and not any(basis.covers for basis in v.bases)),
        *(p for p in itertools.combinations(kept, 2) if width(p) <= MOST_COLUMNS),
    ]
    bases = {basis: v for v in candidates for basis in v.bases}
    others = (Suspect(each, aside=bool(bases) and each[0].role == "fitted") for each in parts)
    return [*(Suspect((v,), basis) for basis, v in bases.items()), *others], note


def _finding(suspect: Suspect, trial: Trial, among: int, model: PenalisedFit) -> Finding:
    """The finding, with its sentence, for the test of one suspect ``among`` so many."""
    names = [part.name for part in suspect.parts]
    if suspect.kind == "interaction":
        words = f"The effect of {names[0]} depends on {names[1]}"
    elif suspect.basis:
        words = suspect.basis.words
    elif suspect.vague:
        words = "The predictors do not add up on this scale"
    else:
        words = f"The response bends along {names[0]} in a way that the model does not"
    words += f": {model.response.describe_misfit(trial.size, trial.on_link)}."
    if trial.moved >= MOVED:
        words += f" That moves the estimates by up to {trial.moved:.1f} of their sds."
    size, about = trial.size, suspect.about
    return Finding(suspect.kind, about, size, trial.p_value, trial.large, words, among=among)


def refitted_with(base: PenalisedFit, corrections: list[Correction]) -> PenalisedFit:
    """The model refitted with the columns of these corrections."""
    if not corrections:
        return base
    return base.extended(
        np.column_stack([correction.columns for correction in corrections])
    ).settled()


def _test_each(
    suspects: list[Suspect], model: PenalisedFit, inflation: Inflation | None
) -> list[Trial | None]:
    """Test each suspect against the model, on threads if the design is large."""

    def test(suspect: Suspect) -> Trial | None:
        """Test one suspect."""
        return suspect.test(model, inflation)

    if len(model.effects) or model.dense.size < _THREADED_CELLS:
        return [*map(test, suspects)]
    return threads.parallel_map(test, suspects)


def search(base: PenalisedFit, wanted: list[Suspect], inflation: Inflation | None = None) -> Search:
    """Select curves and interactions one by one, then drop those that later ones replace."""
    first = _test_each(wanted, base, inflation)
    trials = {suspect: trial for suspect, trial in zip(wanted, first, strict=True) if trial}
    among, model = Counter(suspect.kind for suspect in trials), base
    corrections: list[Correction] = []

    def judged(suspect: Suspect) -> Finding:
        """The finding from a suspect's latest test."""
        return _finding(suspect, trials[suspect], among[suspect.kind], base)

    def retest(suspect: Suspect, model: PenalisedFit) -> None:
        """Test a suspect against another model, and record the result."""
        trials[suspect] = suspect.test(model, inflation) or _NOTHING

    def rest() -> list[Suspect]:
        """The suspects that have no correction yet."""
        return [s for s in trials if all(correction.suspect is not s for correction in corrections)]

    while len(corrections) < _MOST_CORRECTIONS and (
        failed := [s for s in rest() if judged(s).failed]
    ):
        # The fitted mean mimics any strong predictor, so it is blamed only if no column can be.
        worst = max(failed, key=lambda s: (not s.vague, trials[s].gain))
        corrections.append(_best_correction(worst, model, inflation, among[worst.kind]))
        model = refitted_with(base, corrections)
        for suspect in rest():
            retest(suspect, model)
    for suspect in [
        correction.suspect for correction in reversed(corrections) if len(corrections) > 1
    ]:
        at = [correction.suspect for correction in corrections].index(suspect)
        others = [m for m in corrections if m.suspect is not suspect and not m.suspect.vague]
        if not others and at == 0:
            continue
        without = refitted_with(base, others)
        retest(suspect, without)
        # Beside the other corrections a simpler curve may do, or none.
        del corrections[at]
        if judged(suspect).failed:
            corrections.insert(
                at, _best_correction(suspect, without, inflation, among[suspect.kind])
            )
    order = [correction.suspect for correction in corrections] + rest()
    return Search(
        [judged(suspect) for suspect in order], refitted_with(base, corrections), corrections
    )


def lone_row(base: PenalisedFit, correction: Correction, at: np.ndarray) -> int | None:
    """The position of a row without which a misfit of the mean is gone, if there is one.

    The repeats of a weighted row are equal in ``at``, and are not singled out.
    """
    change = base.extended(correction.columns).eta - base.eta
    marks = [base.weights * change**2, *(abs(x.standard) for x in correction.suspect.parts)]
    for unit in dict.fromkeys(int(np.argmax(mark)) for mark in marks):
        if (others := at != at[unit]).sum() == len(at) - 1:
            rest = replace(base, rows=replace(base.rows, weights=1.0 * others)).settled()
            if (correction.suspect.test(rest, None) or _NOTHING).p_value > 0.05:
                return unit
    return None


def rewritten(draft: Draft, corrections: list[Correction]) -> Draft:
    """The formula with the terms of every correction that names its columns."""
    bends = [
        correction
        for correction in corrections
        if correction.curve and not correction.suspect.vague
    ]
    curves = {
        correction.suspect.parts[0]: correction.curve
        for correction in bends
        if not correction.suspect.basis
    }
    for correction in corrections:
        if correction.suspect.basis:
            draft = draft.replaced(correction.suspect.basis.term.call, correction.curve)
    for a, b in (
        correction.suspect.parts
        for correction in corrections
        if correction.suspect.kind == "interaction"
    ):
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
