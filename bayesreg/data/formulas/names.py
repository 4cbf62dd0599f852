"""Keep awkward column names away from the parsers.

formulaic and Python both rewrite names: they merge `a b` with `a_b`, take a column called 1 for the
intercept and turn a micro sign into a Greek mu. So each such name is swapped for a plain stand-in
before parsing, and swapped back afterwards.
"""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Collection

from bayesreg.data.formulas.syntax import QUOTED

_PACKAGES = ("base::", "brms::", "dplyr::", "mgcv::", "splines::", "stats::", "survival::")
_WORD = re.compile(rf"{QUOTED.pattern}|{'|'.join(_PACKAGES)}|(?:[\w.]|[^\x00-\x7f\s])+")
# Common column names that are Python keywords, and have no use in an expression.
_KEYWORDS = ("class", "from", "pass", "return", "yield")


def spelt(name: str) -> str:
    """A column's name as a formula writes it: in back-quotes unless it is a plain identifier."""
    stable = unicodedata.normalize("NFKC", name) == name
    return name if name.isidentifier() and stable and not keyword.iskeyword(name) else f"`{name}`"


def quoted(name: str) -> str:
    """A column's name as a formula writes it: bare, in back-quotes, or else as ``Q('name')``.

    The last is for a name that itself holds a back-quote.
    """
    return f"Q({name!r})" if "`" in name else spelt(name)


class StandIns:
    """Plain identifiers that stand in for the awkward column names of one formula."""

    def __init__(self, text: str, columns: Collection[str]) -> None:
        """Choose a prefix for placeholder column names that is not in the formula's ``text``."""
        self.columns = set(columns)
        self._prefix = "_q"
        while self._prefix in text:
            self._prefix += "q"
        self._stand_ins: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def of(self, name: str) -> str:
        """A plain identifier to parse in place of a column's ``name``, unless it is one already."""
        if name.isascii() and spelt(name) == name and self._prefix not in name:
            return name
        stand_in = self._stand_ins.setdefault(name, f"{self._prefix}{len(self._stand_ins)}_")
        self._names[stand_in] = name
        return stand_in

    def hide(self, text: str) -> str:
        """Replace each column name that is not a plain identifier in a formula by a placeholder."""

        def swap(match: re.Match[str]) -> str:
            """The replacement of one matched word, string or back-quoted name."""
            word = match[0]
            if word[0] == "`":
                return self.of(word[1:-1])
            if word[0] in "'\"":  # formulaic counts brackets even inside a label such as '(0, 5]'.
                return re.sub(r"(?<!\\)[][(){}`]", lambda c: f"\\x{ord(c[0]):x}", word)
            if word in _PACKAGES:
                return ""
            dotted = "." in word and word[0].isalpha() and word in self.columns
            if dotted or word in _KEYWORDS or not word.isascii():
                return self.of(word)
            return word

        return _WORD.sub(swap, text)

    def name(self, stand_in: str) -> str:
        """The real column name behind a placeholder identifier; any other word is left as it is."""
        return self._names.get(stand_in, stand_in)

    def show(self, text: str) -> str:
        """Replace placeholders by the real column names, in an expression or a message."""
        return re.sub(rf"{self._prefix}\d+_", lambda match: spelt(self.name(match[0])), text)
