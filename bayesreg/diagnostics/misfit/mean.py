"""Bends and interactions. The strongest is mended first, and the others are judged after it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesreg.base import threads
from bayesreg.data.formulas.formula import Source
from bayesreg.data.formulas.specials import Special, spelling
from bayesreg.diagnostics.misfit import directions, variables
from bayesreg.diagnostics.misfit.bases import Basis
from bayesreg.diagnostics.misfit.directions import Inflation, Trial
from bayesreg.diagnostics.misfit.finding import MOVED, Finding
from bayesreg.diagnostics.misfit.formulas import Draft
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.model.families import BaseFamily
from bayesreg.posterior.penalised_fit import PenalisedFit

_SPLINES = (4, 6, 9, 14, 19, 29)
_MOST_MENDS, MOST_COLUMNS, _FEW_VALUES = 8, 60, 6
# Threads would only wait for each other on a smaller design, or on the group effects' solver.
_THREADED_CELLS = 200_000
_NOTHING = Trial(1.0, 0.0, 0, 0.0, 0.0, False)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A bend in one variable, perhaps beyond a term's ``basis``, or the interaction of two."""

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
        """Its kind of check."""
        return "bend" if len(self.parts) == 1 else "interaction"

    @property
    def vague(self) -> bool:
        """Whether it names no column."""
        return self.parts[0].role == "fitted"

    def bases(self) -> Iterator[tuple[float, np.ndarray]]:
        """The sets of columns to try, each with its share of the false alarms."""
        if self.basis:
            yield from self.basis.bases()
            return
        if len(self.parts) == 2:
            a, b = (part.columns for part in self.parts)
            yield 1.0, (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)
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
        """Its simplest columns and their share; being centred, they leave average effects alone."""
        if self.vague or self.basis:
            return None
        centred = [part.columns - part.columns.mean(axis=0) for part in self.parts]
        a, b = centred[0], centred[-1]
        share = next(self.bases())[0]
        return share, (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)

    def test(self, model: PenalisedFit, inflation: Inflation | None) -> Trial | None:
        """The best of its bases, paying for the choice."""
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


class Correction(NamedTuple):
    """The columns that cure a suspect, and for a bend the term that gives them."""

    suspect: Candidate
    columns: np.ndarray
    curve: Special | str = ""


class Search(NamedTuple):
    """The findings, and the model with its ``mends``."""

    findings: list[Finding]
    model: PenalisedFit
    mends: list[Correction]


def _curves(x: Variable, spare: int) -> Iterator[tuple[np.ndarray, Special | str]]:
    """Terms that bend more than the present ones, the simplest first."""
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


def _mend(
    suspect: Candidate, model: PenalisedFit, inflation: Inflation | None, among: int
) -> Correction:
    """The term that leaves no bend and best repays its columns; failing that, the closest."""
    if suspect.kind == "interaction":
        return Correction(suspect, next(suspect.bases())[1])
    tried, basis = [], suspect.basis
    for columns, curve in basis.curves() if basis else _curves(suspect.parts[0], model.spare):
        wider = model.extended(columns)
        wider = wider if model.family.normal else wider.settled()
        left = suspect.test(wider, inflation) or _NOTHING
        failed = _finding(suspect, left, among, model).failed
        cost = 2 * wider.dense.shape[1] - wider.value
        tried.append(((failed, left.size if failed else cost), Correction(suspect, columns, curve)))
        if left.p_value > 0.02 or not left.large:
            break
    return min(tried, key=lambda pair: pair[0])[1]


def suspects(model: PenalisedFit, candidates: list[Variable]) -> tuple[list[Candidate], str]:
    """What to test, and a note if a wide model leaves no time for all of it."""
    cells = model.dense.size + 20 * len(model.eta)
    most = int(np.clip(3e8 // cells, 45, 500))
    fixed, note = [v for v in candidates if v.role == "fixed"], ""
    eta = model.fixed - model.fixed.mean()

    def strength(v: Variable) -> float:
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
        return np.prod([1 if v.levels is None else v.distinct - 1 for v in pair])

    parts = [
        *((v,) for v in bent if v.distinct > 2 and not any(basis.covers for basis in v.bases)),
        *(p for p in itertools.combinations(kept, 2) if width(p) <= MOST_COLUMNS),
    ]
    bases = {basis: v for v in candidates for basis in v.bases}
    others = (Candidate(each, aside=bool(bases) and each[0].role == "fitted") for each in parts)
    return [*(Candidate((v,), basis) for basis, v in bases.items()), *others], note


def _finding(suspect: Candidate, trial: Trial, among: int, model: PenalisedFit) -> Finding:
    names = [part.name for part in suspect.parts]
    if suspect.kind == "interaction":
        words = f"The effect of {names[0]} depends on {names[1]}"
    elif suspect.basis:
        words = suspect.basis.words
    elif suspect.vague:
        words = "The predictors do not add up on this scale"
    else:
        words = f"The response bends along {names[0]} in a way that the model does not"
    words += f": {missed_by(trial, model.family)}."
    if trial.moved >= MOVED:
        words += f" That moves the estimates by up to {trial.moved:.1f} of their sds."
    size, about = trial.size, suspect.about
    return Finding(suspect.kind, about, size, trial.p_value, trial.large, words, among=among)


def missed_by(trial: Trial, family: BaseFamily) -> str:
    """The size of a misfit of the mean, in words."""
    if (family.multiplicative or family.odds) and trial.on_link < 3:
        what = "odds are" if family.odds else "mean is"
        return f"the fitted {what} typically off by a factor of {np.exp(trial.on_link):.3g}"
    return f"the fitted mean is typically off by {trial.size:.2f} noise sds"


def mended(base: PenalisedFit, mends: list[Correction]) -> PenalisedFit:
    """The mode with the columns of these mends."""
    if not mends:
        return base
    return base.extended(np.column_stack([mend.columns for mend in mends])).settled()


def _tested(
    suspects: list[Candidate], model: PenalisedFit, inflation: Inflation | None
) -> list[Trial | None]:
    def test(suspect: Candidate) -> Trial | None:
        return suspect.test(model, inflation)

    if len(model.effects) or model.dense.size < _THREADED_CELLS:
        return [*map(test, suspects)]
    return threads.spread(test, suspects)


def search(
    base: PenalisedFit, wanted: list[Candidate], inflation: Inflation | None = None
) -> Search:
    """Mend the worst misfit until none is left, then drop each mend that later ones replace."""
    first = _tested(wanted, base, inflation)
    trials = {suspect: trial for suspect, trial in zip(wanted, first, strict=True) if trial}
    among, model = Counter(suspect.kind for suspect in trials), base
    mends: list[Correction] = []

    def judged(suspect: Candidate) -> Finding:
        return _finding(suspect, trials[suspect], among[suspect.kind], base)

    def retest(suspect: Candidate, model: PenalisedFit) -> None:
        trials[suspect] = suspect.test(model, inflation) or _NOTHING

    def rest() -> list[Candidate]:
        return [s for s in trials if all(mend.suspect is not s for mend in mends)]

    while len(mends) < _MOST_MENDS and (failed := [s for s in rest() if judged(s).failed]):
        # The fitted mean mimics any strong predictor, so it is blamed only if no column can be.
        worst = max(failed, key=lambda s: (not s.vague, trials[s].gain))
        mends.append(_mend(worst, model, inflation, among[worst.kind]))
        model = mended(base, mends)
        for suspect in rest():
            retest(suspect, model)
    for suspect in [mend.suspect for mend in reversed(mends)] * (len(mends) > 1):
        at = [mend.suspect for mend in mends].index(suspect)
        others = [m for m in mends if m.suspect is not suspect and not m.suspect.vague]
        if not others and at == 0:
            continue
        without = mended(base, others)
        retest(suspect, without)
        # Beside the other mends a simpler curve may do, or none.
        del mends[at]
        if judged(suspect).failed:
            mends.insert(at, _mend(suspect, without, inflation, among[suspect.kind]))
    order = [mend.suspect for mend in mends] + rest()
    return Search([judged(suspect) for suspect in order], mended(base, mends), mends)


def lone_row(base: PenalisedFit, mend: Correction, at: np.ndarray) -> int | None:
    """A unit without whose row the misfit is gone; units of one row are equal in ``at``."""
    change = base.extended(mend.columns).eta - base.eta
    marks = [base.weights * change**2, *(abs(x.standard) for x in mend.suspect.parts)]
    for unit in dict.fromkeys(int(np.argmax(mark)) for mark in marks):
        if (others := at != at[unit]).sum() == len(at) - 1:
            rest = replace(base, rows=replace(base.rows, weights=1.0 * others)).settled()
            if (mend.suspect.test(rest, None) or _NOTHING).p_value > 0.05:
                return unit
    return None


def rewritten(draft: Draft, mends: list[Correction]) -> Draft:
    """The formula with every mend that names its columns."""
    bends = [mend for mend in mends if mend.curve and not mend.suspect.vague]
    curves = {mend.suspect.parts[0]: mend.curve for mend in bends if not mend.suspect.basis}
    for mend in mends:
        if mend.suspect.basis:
            draft = draft.replaced(mend.suspect.basis.term.call, mend.curve)
    for a, b in (mend.suspect.parts for mend in mends if mend.suspect.kind == "interaction"):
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
            plain = (v.width == 1 and v not in curves for v in (a, b))
            draft = draft.plus(
                *(
                    spelling(v.sources[0]) if p else v.code
                    for v, p in zip((a, b), plain, strict=True)
                )
            )
    for variable, curve in curves.items():
        draft = draft.curved(variable, curve)
    return draft
