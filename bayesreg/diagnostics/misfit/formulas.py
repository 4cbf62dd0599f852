"""Write a model's formula again, with the changes that the checks advise."""

from __future__ import annotations

from dataclasses import dataclass, replace

from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.design import Design
from bayesreg.data.formulas.names import spelt
from bayesreg.data.formulas.specials import Special, spelling
from bayesreg.data.limits import SMOOTH_K
from bayesreg.data.rows import MU
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.model.recipes.recipe import Recipe
from bayesreg.model.terms import Call, Fixed, Group, Smooth
from bayesreg.model.terms.smooth_options import DEFAULT_K, FEWEST_VALUES

type Terms = tuple[tuple[str, ...], ...]

_LONGEST = 200


def terms_of(design: Design) -> Terms:
    """The terms of a design, each as a tuple of its factors' texts: a:b gives ("a", "b")."""
    terms: dict[str, dict[str, None]] = {}
    for product in sorted(design.products, key=lambda product: -len(product.parts)):
        parts = (spelling(design.factors[k].source) for k, _ in product.parts)
        terms.setdefault(product.term, {}).update(dict.fromkeys(parts))
    return tuple(tuple(terms[term]) for term in design.terms)


def _term_texts(terms: Terms, implied: bool) -> list[str]:
    """Each term as formula text, such as "a:b", led by "0" or "1" for the intercept.

    The "1" is left out if it is ``implied`` and there are other terms.
    """
    first = ["0"] if () not in terms else [] if implied and len(terms) > 1 else ["1"]
    return first + [":".join(term) for term in terms if term]


@dataclass(frozen=True)
class Draft:
    """A model's formula in parts, which can be edited and written as text.

    Each of ``groups`` is a group term's terms, its bar and its columns. ``typed`` is the right side
    as the user wrote it, followed by each change. A dot can make it far shorter than the terms.
    ``others`` are the terms that stay as they are written, and ``calls`` are smooths and their
    like. ``link`` is another link that it is advised with, if any.
    """

    response: str
    terms: Terms
    groups: tuple[tuple[Terms, str, str], ...]
    labelled: frozenset[str]
    typed: str | None = None
    others: tuple[str, ...] = ()
    auxiliary: tuple[Draft, ...] = ()
    calls: tuple[Special, ...] = ()
    link: str = ""

    @classmethod
    def of(cls, recipe: Recipe, parameter: str = MU) -> Draft:
        """The formula of a fitted model, or that of one of its auxiliary parameters."""
        design = recipe.designs[parameter]
        own = [term for term in recipe.terms if term.parameter == parameter]
        groups = tuple(
            (terms_of(g.design), g.bar, ":".join(map(spelt, g.by)))
            for g in recipe.groups
            if g.parameter == parameter
        )
        rest = (term for term in own if not isinstance(term, Fixed | Group | Call))
        others = tuple(text for term in rest for text in term.describe())
        calls = tuple(t.call for t in recipe.terms_of(Call).values() if t.parameter == parameter)
        labelled = frozenset(spelling(f.source) for f in design.factors if f.levels)
        # Cutpoints stand in for an intercept, and a formula is written as if it had one.
        cutpoints = recipe.categories and own[0].category is None
        terms = ((), *terms_of(design)) if cutpoints else terms_of(design)
        draft = cls(parameter, terms, groups, labelled, None, others, calls=calls)
        if parameter != MU:
            return draft
        sides = recipe.formula.split("~")
        auxiliary = (cls.of(recipe, p) for p in recipe.auxiliary)
        typed = " ".join(sides[1].splitlines()).strip(" ;") if len(sides) == 2 else None
        return replace(
            draft, response=spelling(recipe.response), typed=typed, auxiliary=tuple(auxiliary)
        )

    def part(self, parameter: str) -> Draft:
        """The formula of an auxiliary parameter, such as sigma; intercept-only if it has none."""
        blank = Draft(parameter, ((),), (), frozenset())
        return next((part for part in self.auxiliary if part.response == parameter), blank)

    def with_part(self, part: Draft) -> Draft:
        """A copy in which ``part`` is the formula of its auxiliary parameter, such as sigma."""
        others = (other for other in self.auxiliary if other.response != part.response)
        return replace(self, auxiliary=(*others, part))

    def only(self, *parameters: str) -> Draft:
        """A copy that drops the formulas of all auxiliary parameters but those named."""
        return replace(self, auxiliary=tuple(p for p in self.auxiliary if p.response in parameters))

    def in_logs(self) -> Draft:
        """The same formula for the log of the response."""
        return replace(self, response=f"log({self.response})")

    @property
    def through_origin(self) -> bool:
        """Whether it has neither an intercept nor a factor whose levels stand in for one."""
        return bool(self.terms) and () not in self.terms and not self.labelled

    def __str__(self) -> str:
        """The formula as text, followed by those of the auxiliary parameters."""
        alone = self.calls and self.terms == ((),)
        parts = [
            *([] if alone else _term_texts(self.terms, True)),
            *map(str, self.calls),
            *self.others,
        ]
        parts += [
            f"({' + '.join(_term_texts(terms, False))} {bar} {by})"
            for terms, bar, by in self.groups
        ]
        right = " + ".join(parts)
        if self.typed and len(right) > max(_LONGEST, len(self.typed)):
            right = self.typed
        return "; ".join([f"{self.response} ~ {right}", *map(str, self.auxiliary)])

    def _with_terms(self, terms: Terms) -> Draft:
        """The formula with these fixed ``terms`` in place of its own."""
        gone = "".join(f" - {':'.join(term)}" for term in self.terms if term not in terms)
        new = "".join(f" + {':'.join(term) or 1}" for term in terms if term not in self.terms)
        return replace(self, terms=terms, typed=self.typed and self.typed + gone + new)

    def plus(self, *factors: str) -> Draft:
        """The formula with one more term, the product of ``factors``; with none, the intercept."""
        if set(factors) in map(set, self.terms):
            return self
        return self._with_terms((*self.terms, factors))

    def replaced(self, call: Special, new: Special | str) -> Draft:
        """The formula with the term ``new`` in place of the smooth or monotone term ``call``."""
        if isinstance(new, str):
            rest = tuple(each for each in self.calls if each != call)
            return replace(self.plus(new), calls=rest, typed=None)
        return replace(self, calls=tuple(new if c == call else c for c in self.calls), typed=None)

    def smooth_of(self, variable: Variable) -> Special | None:
        """The formula's term s(x) for the variable x, or None if it has none."""
        label = f"{Smooth.name}({variable.code})"
        return next((call for call in self.calls if call.label == label), None)

    def more_flexible(self, variable: Variable) -> Draft:
        """The formula with a more flexible effect of a variable.

        That is a smooth, or a factor if it has few values. An existing smooth gets twice the basis
        size.
        """
        if call := self.smooth_of(variable):
            k = min(2 * dict(call.options).get("k", DEFAULT_K[1]), variable.distinct, SMOOTH_K)
            return self.replaced(call, call.with_options(k=int(k)))
        straight = self._with_terms(tuple(term for term in self.terms if term != (variable.code,)))
        if variable.distinct < FEWEST_VALUES:
            return straight.plus(f"C({variable.code})")
        return straight.curved(variable, variable.spline(4).term)

    def _smoothed(self, old: set[str], call: Special) -> Draft:
        """The formula with the smooth ``call`` in place of the factors ``old``.

        Where they were crossed with a categorical factor, it is a smooth by that factor.
        """
        if any(each.label == call.label for each in self.calls):  # A trend beside a cycle.
            call = call._replace(arguments=(Source(f"I({call.arguments[0].text})", False),))
        terms = []
        by = dict[str, None]()
        for term in self.terms:
            rest = [part for part in term if part not in old]
            if len(term) == 2 and len(rest) == 1 and rest[0] in self.labelled:
                by[rest[0]] = None
            elif rest or not term:
                terms.append(term)
        calls = [call._replace(by=Source(factor, False)) for factor in by] or [call]
        # A smooth is centred, so it cannot stand in for an intercept.
        level = any(set(term) <= self.labelled for term in terms)
        draft = self._with_terms(tuple(terms if level else [(), *terms]))
        typed = draft.typed and " + ".join([draft.typed, *map(str, calls)])
        return replace(draft, calls=(*self.calls, *calls), typed=typed)

    def curved(self, variable: Variable, curve: Special | str) -> Draft:
        """The formula with a nonlinear term, such as poly(x, 2) or s(x), in place of a variable.

        It is replaced in its main effect, and where it interacts with a factor.
        """
        old = {spelling(source) for source in variable.sources}
        if isinstance(curve, Special):
            return self._smoothed(old, curve)
        terms = tuple(
            tuple(curve if part in old else part for part in term)
            if len(term) == 1 or set(term) - old <= self.labelled
            else term
            for term in self.terms
        )
        return self._with_terms(tuple(dict.fromkeys((*terms, (curve,)))))

    def grouped(self, *names: str, added: Terms = ((),)) -> Draft:
        """The formula with random effects ``(added | names)``, merged with any of those groups."""
        by = ":".join(map(spelt, names))
        for k, (terms, bar, columns) in enumerate(self.groups):
            if columns == by:
                new = (term for term in added if set(term) not in map(set, terms))
                changed = ((*terms, *new), bar, by)
                groups = (*self.groups[:k], changed, *self.groups[k + 1 :])
                return replace(self, groups=groups, typed=None)
        typed = self.typed and f"{self.typed} + ({' + '.join(_term_texts(added, False))} | {by})"
        return replace(self, groups=(*self.groups, (added, "|", by)), typed=typed)
