"""Parse a formula into its response and, for each parameter, its terms."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data import limits
from bayesreg.data.formulas import dialect, specials, syntax
from bayesreg.data.formulas.algebra import Expander, Nesting, Source, Terms
from bayesreg.data.formulas.brackets import inside, split
from bayesreg.data.formulas.names import StandIns, spelt
from bayesreg.data.formulas.specials import Special
from bayesreg.data.rows import MU


class GroupSyntax(NamedTuple):
    """A parsed group term ``(terms | by)``. With ``||`` its effects are not ``correlated``."""

    terms: Terms
    by: tuple[str, ...]
    correlated: bool


@dataclass(frozen=True)
class Formula:
    """A parsed formula, every factor of which has passed the allow-list.

    ``removed`` are the factors that the text names but subtracts. They are never evaluated.
    ``losses`` say what the operators dropped or merged, and ``ratios`` are the nestings ``a / b``.
    The formulas of the ``auxiliary`` parameters follow the first, each after a semicolon.
    """

    text: str
    response: Source
    terms: Terms
    offsets: tuple[str, ...] = ()
    groups: tuple[GroupSyntax, ...] = ()
    functions: frozenset[str] = frozenset()
    removed: tuple[Source, ...] = ()
    losses: tuple[str, ...] = ()
    ratios: tuple[Nesting, ...] = ()
    specials: tuple[Special, ...] = ()
    parameter: str = MU
    auxiliary: tuple[Formula, ...] = ()
    # Terms that a builder has made itself, and that give the predictor its level.
    given: tuple[Any, ...] = ()

    @property
    def parts(self) -> tuple[Formula, ...]:
        """One formula per parameter: the main one first, then any such as ``sigma ~ z``."""
        return replace(self, auxiliary=()), *self.auxiliary

    @property
    def grouping(self) -> list[str]:
        """The columns that label the levels of a group term."""
        return [name for part in self.parts for group in part.groups for name in group.by]

    def columns(self, source: Source) -> tuple[str, ...]:
        """The names of the table's columns that one variable, such as ``log(x / z)``, reads."""
        if source.lookup:
            return (source.text,)
        return syntax.parse(source.text, self.functions).columns

    @property
    def sources(self) -> tuple[Source, ...]:
        """Every distinct variable or expression on a right-hand side, offsets included."""
        sources = list(chain(*self.terms))
        for group in self.groups:
            sources += chain(*group.terms)
        sources += [Source(offset, False) for offset in self.offsets]
        for part in self.specials + self.auxiliary:
            sources += part.sources
        return tuple(dict.fromkeys(sources))

    @property
    def calls(self) -> set[str]:
        """Every function that the formula calls."""
        texts = [source.text for source in (self.response, *self.sources) if not source.lookup]
        return {name for text in texts for name in syntax.parse(text, self.functions).calls}

    @property
    def predictors(self) -> tuple[str, ...]:
        """Every column that a right-hand side reads."""
        names = [name for source in self.sources for name in self.columns(source)]
        return tuple(dict.fromkeys(names + self.grouping))

    @property
    def label_columns(self) -> frozenset[str]:
        """The columns whose values only name a level: of a group term, or as ``C(column)``."""
        labels = set(self.grouping)
        others = set(self.columns(self.response))
        for source in self.sources:
            if not source.lookup and syntax.parse(source.text, self.functions).plain_factor:
                labels.update(self.columns(source))
            else:
                others.update(self.columns(source))
        return frozenset(labels - others)


def _syntax_error(text: str, error: Exception) -> BayesRegError:
    """The error for a right-hand side that formulaic cannot parse, with a likely remedy."""
    reason = "".join(re.sub(r"\x1b\[[0-9;]*m", "", str(error)).splitlines()[:1])[:200]
    advice = "Write a column with spaces or symbols in back-quotes, and a group term as + (1 | g)."
    if isinstance(error, RecursionError):
        reason = "it is nested too deeply."
        advice = "Simplify it."
    elif len(split(text, "|")) > 1:
        return BayesRegError(
            f"Put each group term in brackets, as + (1 | g); got {text.strip()[:200]!r}. A "
            f"formula for extra zeros needs a family that has them, and follows a semicolon: "
            f"'y ~ x; zero ~ z'. There are no instrumental variables."
        )
    elif dollar := re.search(r"\w\$(\w+)", text):
        advice = f"Name the column alone, as {dollar[1]}."
    for _, piece in split(text.replace("%in%", ":"), "+"):
        bare = inside(piece) or piece
        if len(split(bare, "<>=!&%")) > 1 or re.search(r"[*/^] *-", piece):
            advice = f"For a calculation, write I({bare.strip()[:200]})."
    if "%*%" in text:
        advice = "For a product of columns, write I(a * b)."
    return BayesRegError(
        f"The formula part {text.strip()[:200]!r} cannot be read: {reason} {advice}"
    )


class _Reader:
    """Parses one formula, in which `StandIns` have replaced the awkward column names."""

    expander: Expander  # That of the right-hand side being read.

    def __init__(self, names: StandIns, own: frozenset[str], kinds: Collection[str]) -> None:
        """Prepare to parse one formula.

        ``names`` replaces awkward column names, ``own`` names the user's functions, and ``kinds``
        the special terms, such as ``s`` and ``mo``.
        """
        self.names = names
        self.own = own
        self.kinds = kinds

    def source(self, text: str, lookup: bool) -> Source:
        """Make a formula's variable from a column's name, if ``lookup``, or from an expression.

        R's syntax is translated to Python's, and placeholders give way to the real column names.
        """
        if lookup:
            return Source(self.names.name(text), True)
        return Source(self.names.show(dialect.respell(text, self.names.columns, self.own)), False)

    def terms(self, text: str, dot: Sequence[str] | None = None, intercept: bool = True) -> Terms:
        """Expand a right-hand side into a tuple of terms: ``a * b`` into a, b and a:b.

        Each term is a tuple of variables. The intercept is the empty one, which ``intercept`` adds
        unless the text removes it. ``dot`` lists the columns that "." stands for.
        """
        try:
            columns = None if dot is None else [Source(name, True) for name in dot]
            return self.expander.terms(text, columns, intercept)
        except BayesRegError:
            raise
        except Exception as error:  # On odd text, formulaic raises many types.
            raise _syntax_error(text, error) from None

    def response(self, left: str) -> Source | None:
        """Parse the left side, where every operator is arithmetic; None if it is not one value."""
        while inner := inside(left):
            left = inner
        if re.fullmatch(r"[\w.]+", left := left.strip()):
            return None if re.fullmatch(r"[\d.]+", left) else self.source(left, True)
        if not left or len(split(left, ",:")) > 1:
            return None
        left = left[1:-1] if re.fullmatch(r"\{[^{}]*\}", left) else left
        dialect.refuse_bare_or(left)
        return self.source(left, False)

    def _grouping(self, source: Source) -> str | None:
        """The name of the grouping column after the bar in ``(1 | g)``; None for an expression.

        ``C(g)`` counts as ``g``, since a grouping column is always taken as labels.
        """
        if source.lookup:
            return source.text
        code = syntax.parse(source.text, self.own)
        return code.columns[0] if code.plain_factor and code.calls == ("C",) else None

    def groups(self, parts: list[tuple[str, str]], piece: str) -> list[GroupSyntax]:
        """Parse a random-effects term such as ``(1 + x | g)`` into a list of group terms.

        ``piece`` is its text, and ``parts`` that text split at the bars. Nesting, as in ``(1 |
        g/h)``, gives more than one.
        """
        if any(len(split(part, "<>=!&")) > 1 for _, part in parts):
            raise BayesRegError(
                f"{piece.strip()!r} looks like a group term, but holds a test. For a logical or, "
                f"write I{piece.strip()}; in a group term, put the test in brackets."
            )
        shaped = len(parts) == 2 or (len(parts) == 3 and not parts[1][1])
        if shaped and parts[0][1].strip() and parts[-1][1].strip():
            ratios = len(self.expander.ratios)
            factors = self.terms(parts[-1][1], intercept=False)
            del self.expander.ratios[ratios:]  # Grouping columns nest, even if they are numbers.
            groupings = [list(map(self._grouping, term)) for term in factors]
            terms = self.terms(parts[0][1])
            if terms and groupings and all(by and None not in by for by in groupings):
                columns = [tuple(dict.fromkeys(map(str, by))) for by in groupings]
                return [GroupSyntax(terms, by, len(parts) == 2) for by in columns]
        raise BayesRegError(
            f"The group term {piece.strip()!r} cannot be read. Expected (1 | g), (1 + x | g), "
            f"(1 + x || g), (1 | g:h) or (1 | g/h), where g and h are columns."
        )

    def special(self, piece: str) -> Special | None:
        """Parse ``piece`` if it is a special term such as ``s(x)``; otherwise give None."""
        for name in self.kinds:
            if name not in self.own and (inner := inside(piece, name)) is not None:
                return specials.read(name, [part for _, part in split(inner, ",")], self.source)
        return None

    def formula(self, text: str, available: Sequence[str]) -> Formula:
        """Parse the whole text: the main formula, and one after each semicolon."""
        first, *rest = (piece for _, piece in split(self.names.hide(text), ";"))
        sides = [piece for _, piece in split(first, "~")]
        response = self.response(sides[0]) if len(sides) == 2 and sides[1].strip() else None
        if response is None:
            hint = " Put a semicolon before a further formula: 'y ~ x; sigma ~ z'."
            raise BayesRegError(
                f"Expected a formula such as 'y ~ x + z', with one response; got {text[:200]!r}."
                + (hint if len(sides) > 2 else "")
            )
        blank = Formula(text, response, (), functions=self.own)
        formula = self.right_side(blank, sides[1], available)
        for piece in filter(str.strip, rest):
            sides = [side.strip() for _, side in split(piece, "~")]
            if len(sides) != 2 or not sides[0].isidentifier() or not sides[1]:
                raise BayesRegError(
                    f"After a semicolon, expected a parameter's formula such as 'sigma ~ z'; got "
                    f"{piece.strip()[:200]!r}."
                )
            if (name := self.names.name(sides[0])) in [part.parameter for part in formula.parts]:
                raise BayesRegError(f"The parameter {name} has two formulas; join them with +.")
            part = self.right_side(replace(blank, parameter=name), sides[1], available)
            formula = replace(formula, auxiliary=(*formula.auxiliary, part))
        return formula

    def right_side(self, blank: Formula, text: str, available: Sequence[str]) -> Formula:
        """Parse a right-hand side into its fixed terms, offsets, smooths and group terms.

        They are filled into a copy of ``blank``, a formula that has only its left side. A dot
        stands for the ``available`` columns that have no other role.
        """
        self.expander = Expander(self.source)
        fixed, offsets, groups, calls, losses = "", [], [], [], self.expander.losses
        for mark, piece in split(text, "+-"):
            parts = split(inside(piece) or "", "|")
            offset = inside(piece, "offset")
            special = self.special(piece)
            if len(parts) == 1 and offset is None and not special:
                fixed += mark + piece
            elif mark == "-":
                hint = f" Write + offset({dialect.respell(f'-({offset})')})." if offset else ""
                raise BayesRegError(
                    f"{piece.strip()!r} can be added to a formula, not subtracted.{hint}"
                )
            elif special:
                calls.append(special)
            elif offset is None:
                groups += self.groups(parts, piece)
            elif (code := self.source(offset, False).text) in offsets:
                doubled = f"offset({dialect.respell(f'2 * ({offset})')})"
                losses[code] = f"offset({code}) is added twice but counts once; or write {doubled}."
            else:
                offsets.append(code)
        limits.enforce(len(groups), limits.GROUP_TERMS, "The number of group terms", "Use fewer.")
        formula = replace(blank, offsets=tuple(offsets), specials=tuple(dict.fromkeys(calls)))
        outcome = formula.columns(formula.response)
        # A varying slope keeps its fixed part, so the dot still covers its column.
        grouping = [name for group in groups for name in group.by]
        taken = {*outcome, *formula.predictors, *grouping}
        terms = self.terms(fixed.strip() or "1", [name for name in available if name not in taken])
        formula = replace(formula, terms=terms, groups=tuple(groups))
        if formula.response in formula.sources:
            raise BayesRegError(f"The response {listing(outcome)} is also a predictor; remove it.")
        formula.predictors  # noqa: B018 - reading it checks every factor against the allow-list.
        used = {formula.response, *formula.sources, *(Source(name, True) for name in grouping)}
        return replace(
            formula,
            removed=tuple(source for source in self.expander.named if source not in used),
            losses=tuple(map(self.names.show, losses.values())),
            ratios=tuple(r._replace(ratio=self.names.show(r.ratio)) for r in self.expander.ratios),
        )


@lru_cache(maxsize=64)
def parse(
    text: str,
    available: tuple[str, ...],
    functions: frozenset[str],
    others: tuple[str, ...] = (),
    kinds: tuple[str, ...] = (),
) -> Formula:
    """Parse the text of a model formula into its response and each parameter's terms.

    ``available`` are the columns that a dot may stand for, and ``others`` the table's remaining
    ones. ``functions`` names the user's functions, and ``kinds`` the special terms, such as ``s``.
    """
    limits.enforce(len(text), limits.FORMULA_LENGTH, "The formula's length", "Pass arrays instead.")
    names = StandIns(text, available + others)
    try:
        return _Reader(names, functions, kinds).formula(text, available)
    except BayesRegError as error:
        raise type(error)(names.show(str(error))) from None


def _factor_text(source: Source) -> str:
    """A factor as a formula writes it. An expression that is not one call goes in braces."""
    if source.lookup:
        return spelt(source.text)
    call = re.fullmatch(r"[\w.]+(\(.*\))", source.text, re.DOTALL)
    return source.text if call and inside(call[1]) is not None else f"{{{source.text}}}"


def _term_texts(terms: Terms) -> list[str]:
    """The terms as a formula writes them, starting with "0" if there is no intercept."""
    named = [":".join(map(_factor_text, term)) for term in terms if term]
    return ["0", *named] if () not in terms else named or ["1"]


def spell(formula: Formula) -> str:
    """The text of a parsed formula, with its operators expanded into single terms."""
    parts = _term_texts(formula.terms) + [*map(str, formula.specials)]
    for text, count in Counter(formula.offsets).items():
        parts.append(f"offset({text})" if count == 1 else f"offset({count} * ({text}))")
    for terms, by, correlated in formula.groups:
        bar = "|" if correlated or terms == ((),) else "||"
        parts.append(f"({' + '.join(_term_texts(terms))} {bar} {':'.join(map(spelt, by))})")
    return "; ".join(
        [f"{_left_side_text(formula)} ~ {' + '.join(parts)}", *map(spell, formula.auxiliary)]
    )


def _left_side_text(formula: Formula) -> str:
    """The text to the left of a formula's ~: the response, or an auxiliary parameter."""
    if formula.parameter != MU:
        return formula.parameter
    return spelt(formula.response.text) if formula.response.lookup else formula.response.text


def _right_side_signature(formula: Formula) -> tuple[object, ...]:
    """A value that is equal for two right-hand sides with the same terms in any order."""
    groups = [(set(map(frozenset, group.terms)), group.by) for group in formula.groups]
    return set(map(frozenset, formula.terms)), len(formula.offsets), groups


def retitle(fitted: Formula, today: Formula | None) -> str:
    """The formula text to show for a fit that an older release saved under other parsing rules.

    ``fitted`` holds the terms that were fitted, and ``today`` what its text parses to now, or None.
    The text is kept if they agree. Otherwise it is rewritten to describe what was fitted.
    """
    if today is None or _right_side_signature(today) != _right_side_signature(fitted):
        return spell(fitted)
    if today.response == fitted.response:
        return fitted.text
    return f"{_left_side_text(fitted)} ~{split(fitted.text, '~')[1][1]}"
