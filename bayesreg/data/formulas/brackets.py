"""Take a formula's text apart, minding its brackets and quotes."""

from __future__ import annotations

import re

from bayesreg.base.errors import BayesRegError
from bayesreg.data import limits
from bayesreg.data.formulas import syntax


def split(text: str, marks: str) -> list[tuple[str, str]]:
    """Split ``text`` at any of the characters ``marks`` that lie outside brackets and quotes.

    Each piece comes as (the mark before it, its text).
    """
    masked = syntax.QUOTED.sub(lambda m: "_" * len(m[0]), text)
    pieces, depth, start, mark = [], 0, 0, ""
    for at, char in enumerate(masked):
        depth += (char in "([{") - (char in ")]}")
        limits.enforce(depth, limits.NESTING, "The formula's nesting", "Simplify it.")
        if depth < 0:
            break
        if depth == 0 and char in marks:
            pieces.append((mark, text[start:at]))
            start = at + 1
            mark = char
    if depth:
        raise BayesRegError(f"The brackets in {text[:200]!r} do not match.")
    return [*pieces, (mark, text[start:])]


def inside(piece: str, name: str = "") -> str | None:
    """The text between the brackets if ``piece`` is exactly ``name(...)``; otherwise None."""
    call = re.fullmatch(rf"\s*{name}\s*\((.*)\)\s*", piece, re.DOTALL)
    try:
        return call[1] if call and split(call[1], "") else None
    except BayesRegError:
        return None
