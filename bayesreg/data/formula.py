"""Parse a formula into its response, fixed terms, offsets and group terms."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from bayesreg.data import expression, limits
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
    """A parsed formula, every factor of which has passed the allow-list."""

    text: str
    response: Source
    terms: Terms
    offsets: tuple[str, ...] = ()
    groups: tuple[GroupSyntax, ...] = ()
    functions: frozenset[str] = frozenset()

    def columns(self, source: Source) -> tuple[str, ...]:
        """The columns that one factor reads."""
        if source.lookup:
            return (source.text,)
        return expression.parse(source.text, self.functions).columns

    @property
    def predictors(self) -> tuple[str, ...]:
        """Every column that the right-hand side reads."""
        terms = [*self.terms, *(term for group in self.groups for term in group.terms)]
        sources = [s for term in terms for s in term] + [Source(o, False) for o in self.offsets]
        names = [name for source in sources for name in self.columns(source)]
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


def _terms(text: str, available: Sequence[str] = (), intercept: bool = True) -> Terms:
    from formulaic import Formula as Parsed
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser(include_intercept=intercept)
    context = {"__formulaic_variables_available__": list(available)}
    try:
        if (tree := parser.get_ast(text, context=dict(context))) is not None:
            _count(tree, len(available))
        parsed = Parsed(text, _parser=parser, _context=context)
    except BayesRegError:
        raise
    except (
        FormulaicError,
        SyntaxError,
        ValueError,
        KeyError,
        RecursionError,
        MemoryError,
    ) as error:
        reason = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).splitlines()[:1]
        raise BayesRegError(
            f"The formula part {text.strip()[:200]!r} cannot be read: {''.join(reason)[:200]} "
            f"Write a column with spaces or symbols in back-quotes, and a group term as + (1 | g)."
        ) from None
    if hasattr(parsed, "_structure"):
        raise BayesRegError(f"Put each group term in brackets, as + (1 | g); got {text.strip()!r}.")
    found = []
    for term in parsed:
        literals = [f.expr for f in term.factors if f.eval_method.value == "literal"]
        if literals not in ([], ["1"]):
            raise BayesRegError(f"The term {term} has a bare constant; write it as I(2 * x).")
        real = [f for f in term.factors if f.eval_method.value != "literal"]
        found.append(tuple(Source(f.expr, f.eval_method.value == "lookup") for f in real))
    return tuple(found)


def _groups(parts: list[tuple[str, str]], piece: str) -> list[GroupSyntax]:
    factors = _terms(parts[-1][1], intercept=False)
    terms = _terms(parts[0][1])
    shaped = len(parts) == 2 or (len(parts) == 3 and not parts[1][1])
    if not (shaped and terms and factors and all(t and all(s.lookup for s in t) for t in factors)):
        raise BayesRegError(
            f"The group term {piece.strip()!r} cannot be read. Expected (1 | g), (1 + x | g), "
            f"(1 + x || g), (1 | g:h) or (1 | g/h), where g and h are columns."
        )
    return [GroupSyntax(terms, tuple(s.text for s in by), len(parts) == 2) for by in factors]


@lru_cache(maxsize=64)
def parse(text: str, available: tuple[str, ...], functions: frozenset[str]) -> Formula:
    """Parse ``text``. ``available`` are the columns that a dot may stand for."""
    limits.enforce(len(text), limits.FORMULA_LENGTH, "The formula's length", "Pass arrays instead.")
    sides = [piece for _, piece in _split(text, "~")]
    response = _terms(sides[0], intercept=False) if len(sides) == 2 else ()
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
            offsets.append(offset.strip())
        else:
            groups += _groups(parts, piece)
    special = Formula(text, response[0][0], (), tuple(offsets), tuple(groups), functions)
    outcome = special.columns(special.response)
    taken = {*outcome, *special.predictors}
    terms = _terms(fixed.strip() or "1", [name for name in available if name not in taken])
    formula = Formula(text, special.response, terms, special.offsets, special.groups, functions)
    formula.predictors  # noqa: B018 - reading it checks every factor against the allow-list.
    if (formula.response,) in terms:
        raise BayesRegError(f"The response {listing(outcome)} is also a predictor; remove it.")
    return formula
