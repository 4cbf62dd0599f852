"""Parse a formula into its response, fixed terms, offsets and group terms."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from bayesreg.data import expression, limits
from bayesreg.data.names import StandIns
from bayesreg.errors import BayesRegError, listing


class Source(NamedTuple):
    """One factor: a column's name if ``lookup``, otherwise an expression."""

    text: str
    lookup: bool

    @property
    def code(self) -> str:
        """The factor as an expression."""
        return f"Q({self.text!r})" if self.lookup else self.text


type Terms = tuple[tuple[Source, ...], ...]  # The empty term is the intercept.


class GroupSyntax(NamedTuple):
    """One ``(terms | columns)``."""

    terms: Terms
    by: tuple[str, ...]
    correlated: bool


@dataclass(frozen=True)
class Formula:
    """A parsed formula, every factor of which has passed the allow-list.

    ``removed`` are the factors that the text names but subtracts. They are never evaluated.
    """

    text: str
    response: Source
    terms: Terms
    offsets: tuple[str, ...] = ()
    groups: tuple[GroupSyntax, ...] = ()
    functions: frozenset[str] = frozenset()
    removed: tuple[Source, ...] = ()

    def columns(self, source: Source) -> tuple[str, ...]:
        """The columns that one factor reads."""
        if source.lookup:
            return (source.text,)
        return expression.parse(source.text, self.functions).columns

    @property
    def sources(self) -> tuple[Source, ...]:
        """Every factor and offset on the right-hand side."""
        terms = [*self.terms, *(term for group in self.groups for term in group.terms)]
        sources = [s for term in terms for s in term] + [Source(o, False) for o in self.offsets]
        return tuple(dict.fromkeys(sources))

    @property
    def calls(self) -> set[str]:
        """Every function that the formula calls."""
        texts = [source.text for source in (self.response, *self.sources) if not source.lookup]
        return {name for text in texts for name in expression.parse(text, self.functions).calls}

    @property
    def predictors(self) -> tuple[str, ...]:
        """Every column that the right-hand side reads."""
        names = [name for source in self.sources for name in self.columns(source)]
        return tuple(dict.fromkeys(names + [name for group in self.groups for name in group.by]))


def _split(text: str, marks: str) -> list[tuple[str, str]]:
    """Split at ``marks`` outside brackets and quotes; gives (the mark before, the piece)."""
    masked = expression.QUOTED.sub(lambda m: "_" * len(m[0]), text)
    pieces, depth, start, mark = [], 0, 0, ""
    for at, char in enumerate(masked):
        depth += (char in "([{") - (char in ")]}")
        if depth > limits.NESTING:
            limits.enforce(depth, limits.NESTING, "The formula's nesting", "Simplify it.")
        if depth < 0:
            break
        if depth == 0 and char in marks:
            pieces.append((mark, text[start:at]))
            start, mark = at + 1, char
    if depth:
        raise BayesRegError(f"The brackets in {text[:200]!r} do not match.")
    return [*pieces, (mark, text[start:])]


def _inside(piece: str, name: str = "") -> str | None:
    """The text within ``name(...)``, if that is the whole piece."""
    found = re.fullmatch(rf"\s*{name}\s*\((.*)\)\s*", piece, re.DOTALL)
    try:
        return found[1] if found and _split(found[1], "") else None
    except BayesRegError:
        return None


def _count(root: Any, available: int) -> float:
    """An upper bound on the terms that formulaic would make, found without making them."""
    order, stack = [], [root]
    while stack:
        order.append(stack.pop())
        stack.extend(getattr(order[-1], "args", ()))
    size: dict[int, float] = {}
    for node in reversed(order):
        parts = [size[id(arg)] for arg in getattr(node, "args", ())]
        symbol = node.operator.symbol if hasattr(node, "operator") else ""
        if symbol in ("**", "^") and len(parts) == 2:
            token = str(getattr(node.args[1], "token", ""))
            power = int(token[:9]) if token.isdecimal() else 1
            if power > 1 and (alone := getattr(node.args[0], "token", None)):
                raise BayesRegError(
                    f"In a formula, {alone}{symbol}{power} crosses {alone} with itself, which "
                    f"leaves it as it is. For the power, write I({alone}**{power})."
                )
            limits.enforce(power, limits.NESTING, "An interaction's order", "Lower it.")
            # formulaic walks every ordered choice before it removes the repeats.
            work = parts[0] ** power / 50
            found = max(work, sum(math.comb(int(parts[0]), k + 1) for k in range(power)))
        elif symbol in (":", "*"):
            found = math.prod(parts) + (sum(parts) if symbol == "*" else 0)
        else:
            found = available if symbol == "." else max(sum(parts), 1)
        limits.enforce(found - 1, limits.TERMS, "The formula's expansion", "Use fewer terms.")
        size[id(node)] = found
    return size[id(root)]


class _Reader:
    """Has formulaic expand the parts of one formula, whose awkward names are hidden."""

    def __init__(self, names: StandIns) -> None:
        self.names = names
        self.named: list[Source] = []

    def source(self, text: str, lookup: bool) -> Source:
        return Source(self.names.name(text) if lookup else self.names.show(text), lookup)

    def expand(self, text: str, available: Sequence[str], intercept: bool) -> Any:
        from formulaic import Formula as Parsed
        from formulaic.parser import DefaultFormulaParser
        from formulaic.parser.algos.sanitize_tokens import sanitize_tokens
        from formulaic.parser.algos.tokenize import tokenize

        for token in sanitize_tokens(tokenize(text)):
            kind = token.kind.value
            # formulaic evaluates what stands before a tilde, so it must never meet one.
            if kind == "operator" and "~" in token.token:
                raise ValueError("A formula has one tilde.")
            if kind in ("name", "python"):
                self.named.append(self.source(token.token, kind == "name"))
        parser = DefaultFormulaParser(include_intercept=intercept)
        context = {"__formulaic_variables_available__": [self.names.of(c) for c in available]}
        if (tree := parser.get_ast(text, context=dict(context))) is not None:
            _count(tree, len(available))
        return Parsed(text, _parser=parser, _context=context)

    def terms(self, text: str, available: Sequence[str] = (), intercept: bool = True) -> Terms:
        try:
            parsed = self.expand(text, available, intercept)
        except BayesRegError:
            raise
        except Exception as error:  # On odd text, formulaic and Python raise many types.
            reason = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).splitlines()[:1]
            raise BayesRegError(
                f"The formula part {text.strip()[:200]!r} cannot be read: {''.join(reason)[:200]} "
                f"Write a column with spaces or symbols in back-quotes, and a group term as "
                f"+ (1 | g)."
            ) from None
        if hasattr(parsed, "_structure"):
            raise BayesRegError(
                f"Put each group term in brackets, as + (1 | g); got {text.strip()[:200]!r}."
            )
        found = []
        for term in parsed:
            kinds = [(factor.expr, factor.eval_method.value) for factor in term.factors]
            if [expr for expr, kind in kinds if kind == "literal"] not in ([], ["1"]):
                raise BayesRegError(f"The term {term} has a bare constant; write it as I(2 * x).")
            found.append(tuple(self.source(e, k == "lookup") for e, k in kinds if k != "literal"))
        return tuple(found)

    def groups(self, parts: list[tuple[str, str]], piece: str) -> list[GroupSyntax]:
        shaped = len(parts) == 2 or (len(parts) == 3 and not parts[1][1])
        factors = self.terms(parts[-1][1], intercept=False)
        terms = self.terms(parts[0][1]) if parts[0][1].strip() not in ("", ".") else ()
        if not (shaped and terms and factors) or not all(
            term and all(source.lookup for source in term) for term in factors
        ):
            raise BayesRegError(
                f"The group term {piece.strip()!r} cannot be read. Expected (1 | g), (1 + x | g), "
                f"(1 + x || g), (1 | g:h) or (1 | g/h), where g and h are columns."
            )
        return [GroupSyntax(terms, tuple(s.text for s in by), len(parts) == 2) for by in factors]

    def formula(self, text: str, available: Sequence[str], functions: frozenset[str]) -> Formula:
        sides = [piece for _, piece in _split(self.names.hide(text), "~")]
        response = self.terms(sides[0], intercept=False) if len(sides) == 2 else ()
        if len(response) != 1 or len(response[0]) != 1 or not sides[1].strip():
            raise BayesRegError(
                f"Expected a formula such as 'y ~ x + z', with one response; got {text[:200]!r}."
            )
        fixed, offsets, groups = "", [], []
        for mark, piece in _split(sides[1], "+-"):
            parts = _split(_inside(piece) or "", "|")
            offset = _inside(piece, "offset")
            if len(parts) == 1 and offset is None:
                fixed += mark + piece
            elif mark == "-":
                raise BayesRegError(f"{piece.strip()!r} can be added to a formula, not subtracted.")
            elif offset is not None:
                offsets.append(self.names.show(offset.strip()))
            else:
                groups += self.groups(parts, piece)
        limits.enforce(len(groups), limits.GROUP_TERMS, "The number of group terms", "Use fewer.")
        found = Formula(text, response[0][0], (), tuple(offsets), (), functions)
        outcome = found.columns(found.response)
        # A varying slope keeps its fixed part, so the dot still covers its column.
        taken = {*outcome, *found.predictors, *(name for group in groups for name in group.by)}
        terms = self.terms(fixed.strip() or "1", [name for name in available if name not in taken])
        found = replace(found, terms=terms, groups=tuple(groups))
        if found.response in found.sources:
            raise BayesRegError(f"The response {listing(outcome)} is also a predictor; remove it.")
        found.predictors  # noqa: B018 - reading it checks every factor against the allow-list.
        used = {found.response, *found.sources, *(Source(c, True) for g in groups for c in g.by)}
        return replace(found, removed=tuple(s for s in self.named if s not in used))


@lru_cache(maxsize=64)
def parse(text: str, available: tuple[str, ...], functions: frozenset[str]) -> Formula:
    """Parse ``text``. ``available`` are the columns that a dot may stand for."""
    limits.enforce(len(text), limits.FORMULA_LENGTH, "The formula's length", "Pass arrays instead.")
    names = StandIns(text, available)
    try:
        return _Reader(names).formula(text, available, functions)
    except BayesRegError as error:
        raise BayesRegError(names.show(str(error))) from None
