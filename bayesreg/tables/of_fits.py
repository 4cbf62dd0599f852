"""A fit as a column of a table: its coefficients, its other parameters, and its facts."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bayesreg.data.formulas.design import Design, Product
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.rows import MU
from bayesreg.inference.posterior import Posterior
from bayesreg.model.priors.group_effects import pairs
from bayesreg.model.terms import Fixed, Group, Monotone, Smooth, Term
from bayesreg.posterior import smooths, standardized
from bayesreg.posterior.intervals import Summariser
from bayesreg.tables import facts, wording
from bayesreg.tables.cells import Cell, Estimate
from bayesreg.tables.sheet import MAIN, REFERENCE, Column, Entry, Heading, Result, Section

_TIMES = " \N{MULTIPLICATION SIGN} "
# The links under which the exponential of a coefficient is a ratio, and of what.
_RATIOS = {"log": "ratios", "logit": "odds ratios"}


class Options(NamedTuple):
    """What the user asked of a table of fits."""

    summariser: Summariser
    exp: bool
    standardized: bool
    labels: Mapping[str, str]


def _levels(factor: Factor, reduced: bool) -> list[str]:
    """What each of a variable's columns stands for: a level, a contrast, or a spline's column."""
    if factor.levels is None or (reduced and factor.contrast is not None):
        return [suffix[1:-1] for suffix in factor.suffixes]
    return [level for level in factor.levels if not reduced or level != factor.baseline]


class _Parameters:
    """Turns each of a fit's parameters into an entry. ``notes`` collects what they need said."""

    def __init__(self, posterior: Posterior, options: Options) -> None:
        """Take the draws, which are standardised if that was asked for."""
        self.posterior = posterior
        self.spec = spec = posterior.spec
        self.options = options
        self.labels = {**spec.column_labels, **options.labels}
        self.theta = posterior.flat
        self.notes: dict[str, None] = {}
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
            return Section(0, f"{term.category} against {first}"), exp
        if term.parameter == MU:
            return MAIN, exp
        link = self.spec.layout.links[term.parameter]
        exp = exp and link in _RATIOS
        scale = _RATIOS[link] if exp else "" if link == "identity" else f"{link} scale"
        return Section(1, f"Formula for {term.parameter}{f' ({scale})' if scale else ''}"), exp

    def _columns(self, design: Design, product: Product) -> tuple[Heading, list[str]]:
        """The heading of a main effect or an interaction, and the label of each of its columns."""
        factors = [(design.factors[k], reduced) for k, reduced in product.parts]
        sources = [
            factor.source if factor.contrast else wording.plain_source(self.spec, factor)
            for factor, _ in factors
        ]
        names = [wording.variable(source, self.labels) for source in sources]
        levels = [_levels(factor, reduced) for factor, reduced in factors]
        # The first factor varies fastest.
        cells = [cell[::-1] for cell in itertools.product(*levels[::-1])]
        # A level's coefficient is a difference or, without a reference, a level of its own.
        key = tuple(zip(sources, (reduced for _, reduced in factors), strict=True))
        title = _TIMES.join(names) or self.labels.get("Intercept", "Intercept")
        if not any(map(any, cells)):
            return Heading(key), [title]
        return Heading(key, title), [_TIMES.join(filter(None, cell)) for cell in cells]

    def _note_coding(self, design: Design, exp: bool) -> None:
        """Note each way in which a coefficient of ``design`` is not a plain slope or difference."""
        origin = "its mean" if self.options.standardized else "zero"
        if any(len(product.parts) > 1 for product in design.products):
            self.notes[
                f"Where a variable is in an interaction, its own coefficient is that with the "
                f"other variable at {origin} or at its reference level."
            ] = None
        if exp and design.intercept:
            self.notes["The intercept is a baseline, not a ratio."] = None
        for k, reduced in dict.fromkeys(part for each in design.products for part in each.parts):
            factor = design.factors[k]
            name = wording.variable(factor.source, self.labels)
            if factor.levels is not None and not reduced:
                self.notes[
                    f"Where {name} has no reference level, each level has a value of its own."
                ] = None
            elif factor.contrast is not None:
                self.notes[f"The rows of {name} are its contrasts, with no reference level."] = None
            elif factor.levels is None and len(factor.suffixes) > 1:
                self.notes[f"The rows of {name} are the weights of its basis functions."] = None

    def _of_fixed(self, term: Fixed) -> Iterator[Entry]:
        """A formula's coefficients, with a heading and a reference row for each factor."""
        section, exp = self._place(term)
        design = term.design
        self._note_coding(design, exp)
        own = self.spec.layout.coefficients(term.parameter)
        estimates = iter(self._estimates(self.theta[:, own], exp))
        for product in design.products:
            heading, labels = self._columns(design, product)
            cells = dict(zip(labels, estimates, strict=False))
            if len(product.parts) == 1 and product.parts[0][1]:
                factor = design.factors[product.parts[0][0]]
                if factor.baseline is not None:
                    labels = list(factor.levels or ())
            yield from (Entry(section, heading, k, cells.get(k, REFERENCE)) for k in labels)

    def _of_monotone(self, term: Monotone) -> Iterator[Entry]:
        """Each level's difference from the first, which is what a factor's rows show."""
        section, exp = self._place(term)
        total, shares, _ = (self.theta[:, self.at[each.name]] for each in term.variables())
        name = wording.variable(term.source, self.labels)
        heading = Heading(((term.source, True),), name)
        self.notes[f"The effect of {name} is constrained to be monotone."] = None
        cells: list[Cell] = [REFERENCE, *self._estimates(total * shares.cumsum(axis=1), exp)]
        for level, cell in zip(term.levels, cells, strict=True):
            yield Entry(section, heading, level, cell)

    def _of_smooths(self) -> Iterator[tuple[Term, Entry]]:
        """A row for each curve, which no one number describes, with its degrees of freedom."""
        curves = list(smooths.curves(self.spec))
        known = curves and self.spec.rows is not None
        edf = smooths.degrees_of_freedom(self.posterior) if known else {}
        for term, curve, _ in curves:
            text = f"curve, {edf[curve.label]:.1f} df" if edf else "curve"
            label = curve.label.removeprefix(term.prefix)
            shown = wording.variable(term.source._replace(text=label, lookup=False), self.labels)
            yield term, Entry(self._place(term)[0], Heading(("curve", label)), shown, text)

    def _of_group(self, term: Group) -> Iterator[Entry]:
        """A group term's sds and correlations."""
        self.notes["The coefficients compare rows that have the same group effects."] = None
        design = term.design
        names = []
        for product in design.products:
            heading, labels = self._columns(design, product)
            prefix = f"{heading.text}: " if heading.text else ""
            names += [f"{prefix}{label}" for label in labels]
        owner = term.category or ("" if term.parameter == MU else term.parameter)
        by = _TIMES.join(self.labels.get(column, column) for column in term.by)
        heading = Heading((term.by, owner), f"{by}, in the formula for {owner}" if owner else by)
        labels = [f"sd of {name}" for name in names]
        labels += [f"correlation of {names[i]} and {names[j]}" for i, j in pairs(len(names))]
        section = Section(3, "Group effects")
        for label, variable in zip(labels, term.variables(), strict=False):
            if variable.role in ("sd", "cor"):
                draws = self.theta[:, self.at[variable.name]]
                (cell,) = self._estimates(draws, positive=variable.role == "sd")
                yield Entry(section, heading, label, cell)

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
                label = self.labels.get(name, name)
                if k == self.spec.noise_index and self.spec.response.noise_is_residual_sd:
                    label = self.labels.get(name, f"Residual sd ({name})")
                yield Entry(Section(2, "Other parameters"), Heading(("other", name)), label, cell)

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


def result(posterior: Posterior, options: Options) -> Result:
    """The column and the notes of one fit."""
    summariser = options.summariser
    parameters = _Parameters(posterior, options)
    unit = "one standard deviation" if options.standardized else "one unit"
    scale = wording.scale(posterior, parameters.labels, options.exp, unit)
    entries = parameters.entries()
    centre = "medians of ratios" if options.exp else "means"
    notes = [scale.meaning, *parameters.notes]
    if options.exp and any(entry.section.rank > 1 for entry in entries):
        notes.append("Other parameters and group sds are posterior means, and not exponentiated.")
    notes.append(wording.interval_note(centre, summariser.prob, summariser.interval))
    interval = wording.interval_heading(summariser.prob, summariser.interval)
    entries += facts.entries(posterior, parameters.labels)
    column = Column((scale.statistic, interval), entries)
    return Result([column], notes + facts.notes(posterior))
