"""Sentences that hold code. They are plain text in a terminal or in JSON, and marked up in a page.

A formula, a prior or a call that the report puts in a sentence arrives as `Code`. Messages from the
rest of the library arrive as finished text, and spell their code in two fixed forms: a call,
such as ``fit.plot.trace()``, and a keyword argument, such as ``method='nuts'``.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_DEEPEST_BRACKETS = 4


def _brackets(depth: int) -> str:
    """A pattern for a pair of brackets, with strings and up to ``depth`` further pairs inside."""
    inner = f"|{_brackets(depth - 1)}" if depth else ""
    return rf"""[(\[{{](?:[^()\[\]{{}}'"]|{_STRING}{inner})*+[)\]}}]"""


_BRACKETS = _brackets(_DEEPEST_BRACKETS)
_QUALIFIED = rf"(?:data = )?(?:fit|model|plot|br|data)(?:\.[A-Za-z_]+(?:{_BRACKETS})?)+"
# A bare call has no arguments or only keywords, which tells it from a term such as log(x).
_CALL = rf"{_QUALIFIED}|[a-z_]+(?=\(\)|\([a-z_]+=){_BRACKETS}"
_VALUE = rf"{_STRING}|{_CALL}|{_BRACKETS}|True|False|None|\d+(?:\.\d+)?(?:e-?\d+)?"
# A message quotes the names that it is about, so a quotation is matched only to be passed over.
_TOKENS = re.compile(
    rf"(?<![\w.])(?:(?:{_STRING})(?!\w)|(?P<code>{_CALL}|[a-z_]+=(?:{_VALUE}|(?![\w=]))))"
)


class Code(str):
    """A formula, a call or an expression."""

    __slots__ = ()


class Prose(str):
    """A sentence that is joined from ``parts``, of which some are `Code`."""

    parts: tuple[str, ...]

    def __new__(cls, *parts: str) -> Prose:
        """Join the ``parts`` as they stand, and remember where each begins and ends."""
        joined = super().__new__(cls, "".join(parts))
        joined.parts = tuple(inner for part in parts for inner in _parts(part))
        return joined


def _parts(text: str) -> tuple[str, ...]:
    """The parts of a `Prose`; any other text is its own only part."""
    return text.parts if isinstance(text, Prose) else (text,)


def with_code(sentence: str, code: str) -> Prose:
    """Mark the last occurrence of ``code``, such as an advised formula, in a ``sentence``."""
    if not code:
        return Prose(sentence)
    before, found, after = sentence.rpartition(code)
    return Prose(before, Code(found), after)


def spaced(*sentences: str) -> Prose:
    """Join sentences with spaces, keeping their code marked."""
    return Prose(*[part for sentence in sentences for part in (" ", sentence)][1:])


def _split(words: str, names: Collection[str]) -> Iterator[str]:
    """Split a message at its calls and keyword arguments, unless they are in one of ``names``."""
    done = 0
    for token in _TOKENS.finditer(words):
        if not (code := token["code"]):
            continue
        start, end = token.span()
        # Such a name is at least as long as the code, and so lies within its length of both ends.
        if any(
            code in name and name in words[max(end - len(name), 0) : start + len(name)]
            for name in names
        ):
            continue
        yield words[done:start]
        yield Code(code)
        done = end
    yield words[done:]


def pieces(sentence: str, names: Collection[str]) -> list[str]:
    """Split one of the library's sentences into plain text and `Code`.

    ``names`` are the user's own words, such as columns and levels, which stay text whatever they
    look like.
    """
    return [
        piece
        for part in _parts(sentence)
        for piece in ([part] if isinstance(part, Code) else _split(part, names))
        if piece
    ]
