"""Write a model's formula again, with the changes that the checks advise."""

from __future__ import annotations

from dataclasses import dataclass, replace

from bayesreg.analysis.misfit.variables import Variable, spelling
from bayesreg.data.formulas.design import Design
from bayesreg.data.formulas.names import spelt
from bayesreg.model.recipe import Recipe

type Terms = tuple[tuple[str, ...], ...]

_LONGEST = 200


def _terms(design: Design) -> Terms:
    """A term may be coded as several products; together they hold all its factors."""
    found: dict[str, dict[str, None]] = {}
    for product in sorted(design.products, key=lambda product: -len(product.parts)):
        parts = (spelling(design.factors[k].source) for k, _ in product.parts)
        found.setdefault(product.term, {}).update(dict.fromkeys(parts))
    return tuple(tuple(found[term]) for term in design.terms)


def _sum(terms: Terms, implied: bool) -> list[str]:
    first = ["0"] if () not in terms else [] if implied and len(terms) > 1 else ["1"]
    return first + [":".join(term) for term in terms if term]


@dataclass(frozen=True)
class Draft:
    """A formula in parts. Each of ``groups`` is its terms, its bar and its columns.

    ``typed`` is the right side as the user wrote it, followed by each change. A dot can make it
    far shorter than the terms.
    """

    response: str
    terms: Terms
    offsets: tuple[str, ...]
    groups: tuple[tuple[Terms, str, str], ...]
    labelled: frozenset[str]
    typed: str | None

    @classmethod
    def of(cls, recipe: Recipe) -> Draft:
        """The formula that was fitted."""
        groups = tuple(
            (_terms(g.design), "|" if g.correlated else "||", ":".join(map(spelt, g.by)))
            for g in recipe.groups
        )
        labelled = frozenset(spelling(f.source) for f in recipe.design.factors if f.levels)
        sides, response = recipe.formula.split("~"), spelling(recipe.response)
        typed = " ".join(sides[1].splitlines()).strip() if len(sides) == 2 else None
        return cls(response, _terms(recipe.design), recipe.offsets, groups, labelled, typed)

    def __str__(self) -> str:
        parts = _sum(self.terms, True) + [f"offset({text})" for text in self.offsets]
        parts += [
            f"({' + '.join(_sum(terms, False))} {bar} {by})" for terms, bar, by in self.groups
        ]
        right = " + ".join(parts)
        if self.typed and len(right) > max(_LONGEST, len(self.typed)):
            right = self.typed
        return f"{self.response} ~ {right}"

    def _with(self, terms: Terms) -> Draft:
        gone = "".join(f" - {':'.join(term)}" for term in self.terms if term not in terms)
        new = "".join(f" + {':'.join(term) or 1}" for term in terms if term not in self.terms)
        return replace(self, terms=terms, typed=self.typed and self.typed + gone + new)

    def plus(self, *factors: str) -> Draft:
        """With one more term; with no factors, that is the intercept."""
        if set(factors) in map(set, self.terms):
            return self
        return self._with((*self.terms, factors))

    def curved(self, variable: Variable, curve: str) -> Draft:
        """With ``curve`` in place of a variable, alone and where it is crossed with a factor."""
        old = {spelling(source) for source in variable.sources}
        terms = tuple(
            tuple(curve if part in old else part for part in term)
            if len(term) == 1 or set(term) - old <= self.labelled
            else term
            for term in self.terms
        )
        return self._with(tuple(dict.fromkeys((*terms, (curve,)))))

    def grouped(self, by: str, slope: str | None = None) -> Draft:
        """With an intercept, or a slope, for each level of a column."""
        by, added = spelt(by), (() if slope is None else (slope,),)
        for k, (terms, bar, columns) in enumerate(self.groups):
            if columns == by:
                bar = bar if len(terms) > 1 else "|"
                changed = (tuple(dict.fromkeys(terms + added)), bar, by)
                groups = (*self.groups[:k], changed, *self.groups[k + 1 :])
                return replace(self, groups=groups, typed=None)
        typed = self.typed and f"{self.typed} + ({' + '.join(_sum(added, False))} | {by})"
        return replace(self, groups=(*self.groups, (added, "|", by)), typed=typed)
