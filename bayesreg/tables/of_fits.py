"""A fit as a column of a table: its coefficients, its other parameters, and its facts."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.design import Design, Product
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.rows import MU
from bayesreg.inference.posterior import Posterior
from bayesreg.model.priors.group_effects import pairs
from bayesreg.model.terms import Fixed, Group, Monotone, Smooth, Term
from bayesreg.posterior import smooths, standardized
from bayesreg.posterior.effects.comparisons import plain_source
from bayesreg.posterior.intervals import Summariser
from bayesreg.tables import facts, wording
from bayesreg.tables.cells import Cell, Estimate
from bayesreg.tables.names import TIMES, Names, level
from bayesreg.tables.sheet import MAIN, REFERENCE, Column, Entry, Result, Section

# The links under which the exponential of a coefficient is a ratio, and of what.
_RATIOS = {"log": "ratios", "logit": "odds ratios"}
_OTHERS = Section(3, "Other parameters")
_GROUPS = Section(4, "Group effects")
_EACH = "(each level)"


class Options(NamedTuple):
    """What the user asked of a table of fits."""

    summariser: Summariser
    exp: bool
    standardized: bool


def _levels(factor: Factor, reduced: bool) -> list[str]:
    """What each of a variable's columns stands for: a level, a contrast, or a spline's column."""
    if factor.levels is None or (reduced and factor.contrast is not None):
        return [suffix[1:-1] for suffix in factor.suffixes]
    return [level(each) for each in factor.levels if not reduced or each != factor.baseline]


def _is_by_level(factor: Factor, reduced: bool) -> bool:
    """Whether a factor has a column for every level, which is then no difference from another."""
    return factor.levels is not None and not reduced


class _Parameters:
    """Turns each of a fit's parameters into an entry. ``notes`` collects what they need said."""

    def __init__(self, posterior: Posterior, names: Names, options: Options) -> None:
        """Take the draws, which are standardised if that was asked for."""
        self.posterior = posterior
        self.spec = spec = posterior.spec
        self.options = options
        self.names = names
        self.theta = posterior.flat
        self.notes: dict[str, None] = {}
        self.referenced: set[Factor] = set()  # These have a row for their reference level.
        if options.standardized:
            theta, meaning = standardized.of(posterior)
            self.theta = theta.reshape(self.theta.shape)
            self.notes[meaning] = None
        self.at = {variable.name: variable.indices for variable in spec.layout.variables}

    def _estimates(
        self, draws: np.ndarray, exp: bool = False, positive: bool = False
    ) -> list[Estimate]:
        """A cell for each column of ``draws``. A ratio's is its median, since it is skewed."""
        if not draws.size:
            return []
        summariser = self.options.summariser
        with np.errstate(over="ignore", invalid="ignore"):
            draws = np.exp(draws) if exp else draws
            found = summariser.columns(draws.T)
        values = np.median(draws, axis=0) if exp else found["mean"]
        return [
            Estimate(float(value), float(lower), float(upper), summariser.prob, exp or positive)
            for value, lower, upper in zip(values, found["lower"], found["upper"], strict=True)
        ]

    def _place(self, term: Term) -> tuple[Section, bool]:
        """The section of a term's formula, and whether its coefficients are exponentiated."""
        exp = self.options.exp
        if term.category is not None:
            assert self.spec.recipe.categories is not None
            first = self.spec.recipe.categories.levels[0]
            return Section(1, f"{level(term.category)} against {level(first)}"), exp
        if term.parameter == MU:
            return MAIN, exp
        link = self.spec.layout.links[term.parameter]
        name = self.names.of(term.parameter)
        if exp and link in _RATIOS:
            scale = f" ({_RATIOS[link]})"
            of = "that parameter" if link == "log" else "the odds of that parameter"
            meaning = f"a ratio is the factor on {of}"
        else:
            scale = (" (not ratios)" if exp else "") if link == "identity" else f" ({link} scale)"
            meaning = f"a coefficient is the change in {wording.linked(link, 'that parameter')}"
        if self.spec.layout.additive:
            self.notes[f"In the formula for {name}, {meaning}."] = None
        return Section(2, f"Formula for {name}{scale}"), exp and link in _RATIOS

    def _name(self, factor: Factor) -> str:
        """What the table calls a variable. One with contrasts keeps the call that names them."""
        plain = factor.source if factor.contrast else plain_source(self.spec, factor)
        return self.names.expression(
            factor.source if factor.source.text in self.names.labels else plain
        )

    def _columns(self, design: Design, product: Product) -> tuple[str, list[str]]:
        """The heading of a main effect or an interaction, and the label of each of its columns."""
        factors = [(design.factors[k], reduced) for k, reduced in product.parts]
        names = [
            f"{self._name(factor)} {_EACH}" if _is_by_level(factor, reduced) else self._name(factor)
            for factor, reduced in factors
        ]
        title = self.names.joined(names) or self.names.of("Intercept")
        levels = [_levels(factor, reduced) for factor, reduced in factors]
        # The first factor varies fastest.
        cells = [cell[::-1] for cell in itertools.product(*levels[::-1])]
        if not any(map(any, cells)):
            return "", [title]
        order = self.names.order(names)
        return title, [TIMES.join(cell[k] for k in order if cell[k]) for cell in cells]

    def _note_interactions(self, design: Design, exp: bool) -> None:
        """Say what interactions do to the meaning of a formula's coefficients."""
        products = [product.parts for product in design.products if len(product.parts) > 1]
        if not products:
            return
        factors = [design.factors[k] for parts in products for k, reduced in parts if reduced]
        origin = "its mean" if self.options.standardized else "zero"
        text = (
            f"Where a variable is in an interaction, its own coefficient is that with the other "
            f"variable at {origin} or at its reference level"
        )
        if contrasts := [np.array(factor.contrast) for factor in factors if factor.contrast]:
            centred = all(np.allclose(matrix.sum(axis=0), 0) for matrix in contrasts)
            where = "averaged over its levels" if centred else "where those are zero"
            text += f", or, if it has contrasts, {where}"
        self.notes[f"{text}."] = None
        changes = (
            sum(not _is_by_level(design.factors[k], r) for k, r in parts) for parts in products
        )
        if exp and max(changes) > 1:
            self.notes["An interaction is a ratio of ratios."] = None

    def _note_coding(self, design: Design) -> None:
        """Note each variable whose rows are not slopes, or differences from a reference row."""
        for k, reduced in dict.fromkeys(part for each in design.products for part in each.parts):
            factor = design.factors[k]
            name = self._name(factor)
            if _is_by_level(factor, reduced):
                note = f"Rows marked {_EACH} are the levels' own values, not their differences."
            elif factor.contrast is not None:
                note = f"The rows of {name} are its contrasts, with no reference level."
            elif factor.levels is None and len(factor.suffixes) > 1:
                note = f"The rows of {name} are the weights of its basis functions."
            elif factor.baseline is not None and factor not in self.referenced:
                note = f"The reference level of {name} is {level(factor.baseline)}."
            else:
                continue
            self.notes[note] = None

    def _of_fixed(self, term: Fixed) -> Iterator[Entry]:
        """A formula's coefficients, with a heading and a reference row for each factor."""
        section, exp = self._place(term)
        design = term.design
        own = self.spec.layout.coefficients(term.parameter)
        estimates = iter(self._estimates(self.theta[:, own], exp))
        for product in design.products:
            heading, labels = self._columns(design, product)
            cells: list[Cell] = list(itertools.islice(estimates, len(labels)))
            parts = [(design.factors[k], reduced) for k, reduced in product.parts]
            match parts:
                case [(Factor(levels=tuple(levels), baseline=str(baseline)) as factor, True)]:
                    labels.insert(levels.index(baseline), level(baseline))
                    cells.insert(levels.index(baseline), REFERENCE)
                    self.referenced.add(factor)
            if exp and all(_is_by_level(*part) for part in parts):
                what = f"A row of {heading}" if parts else "The intercept"
                self.notes[f"{what} is a baseline, not a ratio."] = None
            yield from (Entry(section, heading, *row) for row in zip(labels, cells, strict=True))
        self._note_interactions(design, exp)
        self._note_coding(design)

    def _of_monotone(self, term: Monotone) -> Iterator[Entry]:
        """Each level's difference from the first, which is what a factor's rows show."""
        section, exp = self._place(term)
        total, shares, _ = (self.theta[:, self.at[each.name]] for each in term.variables())
        name = self.names.expression(term.source)
        self.notes[f"The effect of {name} is constrained to be monotone."] = None
        cells: list[Cell] = [REFERENCE, *self._estimates(total * shares.cumsum(axis=1), exp)]
        for label, cell in zip(map(level, term.levels), cells, strict=True):
            yield Entry(section, name, label, cell)

    def _of_smooths(self) -> Iterator[tuple[Term, Entry]]:
        """A row for each curve, which no one number describes, with its degrees of freedom."""
        curves = list(smooths.curves(self.spec))
        known = curves and self.spec.rows is not None
        edf = smooths.degrees_of_freedom(self.posterior) if known else {}
        for term, curve, _ in curves:
            text = f"smooth, {edf[curve.label]:.1f} df" if edf else "smooth"
            label = Source(curve.label.removeprefix(term.prefix), False)
            yield term, Entry(self._place(term)[0], "", self.names.expression(label), text)

    def _of_group(self, term: Group) -> Iterator[Entry]:
        """A group term's sds and correlations."""
        fixed = self.spec.recipe.designs[term.parameter]
        if len(fixed.names) > fixed.intercept:
            self.notes["The coefficients compare rows that have the same group effects."] = None
        design = term.design
        self._note_coding(design)
        names = []
        for product in design.products:
            heading, labels = self._columns(design, product)
            names += [f"{heading}: {label}" if heading else label for label in labels]
        heading = self.names.joined([*map(self.names.of, term.by)])
        if term.category is not None or term.parameter != MU:
            owner = self.names.of(term.parameter) if term.category is None else level(term.category)
            heading += f", in the formula for {owner}"
        labels = [f"sd of {name}" for name in names]
        for i, j in pairs(len(names)):
            labels.append(f"correlation of {self.names.joined([names[i], names[j]], ' and ')}")
        for label, variable in zip(labels, term.variables(), strict=False):
            if variable.role in ("sd", "cor"):
                draws = self.theta[:, self.at[variable.name]]
                (cell,) = self._estimates(draws, positive=variable.role == "sd")
                yield Entry(_GROUPS, heading, label, cell)

    def _of_others(self, shown: list[Term]) -> Iterator[Entry]:
        """The family's parameters, the priors' scales, and those of any other kind of term."""
        layout = self.spec.layout
        done = {variable.name for term in shown for variable in term.variables()}
        for variable in layout.variables:
            if variable.name in done or variable.role in ("coef", "further"):
                continue
            at = np.intersect1d(variable.indices, layout.overall)
            at = at[~np.isnan(self.theta[0, at])]
            positive = bool((self.theta[:, at] > 0).all()) and variable.dim is None
            for k, cell in zip(
                at, self._estimates(self.theta[:, at], False, positive), strict=True
            ):
                name = layout.labels[k]
                label = self.names.labels.get(name, self.spec.response.parameter_label(name))
                yield Entry(_OTHERS, "", label, cell)

    def entries(self) -> list[Entry]:
        """An entry for every parameter but the effects of the groups' levels."""
        curves = list(self._of_smooths())
        entries: list[Entry] = []
        shown: list[Term] = []
        for term in self.spec.recipe.terms:
            match term:
                case Fixed():
                    entries += self._of_fixed(term)
                case Monotone():
                    entries += self._of_monotone(term)
                case Smooth():
                    entries += [entry for owner, entry in curves if owner is term]
                case Group():
                    entries += self._of_group(term)
                case _:
                    continue
            shown.append(term)
        return [*entries, *self._of_others(shown)]


def result(posterior: Posterior, names: Names, options: Options) -> Result:
    """The column and the notes of one fit."""
    summariser = options.summariser
    parameters = _Parameters(posterior, names, options)
    scale = wording.scale(posterior, names, options.exp, options.standardized)
    entries = parameters.entries()
    centre = "medians" if options.exp else "means"
    notes = [scale.meaning, *parameters.notes]
    notes.append(wording.interval_note(centre, summariser.prob, summariser.interval))
    sections = dict.fromkeys(entry.section for entry in entries)
    plain = " and ".join(each.title for each in (_OTHERS, _GROUPS) if each in sections)
    if options.exp and plain:
        notes.append(f"Under {plain}, estimates are means, and are not exponentiated.")
    interval = wording.interval_heading(summariser.prob, summariser.interval)
    entries += facts.entries(posterior, names)
    column = Column((scale.statistic, interval), entries)
    return Result([column], notes + facts.notes(posterior))
