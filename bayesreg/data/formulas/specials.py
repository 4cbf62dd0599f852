"""A term that is written as a call, such as ``s(x, by=g, k=20)``, and its arguments."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas import dialect, evaluation
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.names import quoted

_KEYWORD = re.compile(r"\s*([\w.]+)\s*=(?!=)(.*)", re.DOTALL)


def spelling(source: Source) -> str:
    """The text of a variable in a formula: an expression, or a column's name, quoted if need be."""
    return quoted(source.text) if source.lookup else source.text


class Special(NamedTuple):
    """A parsed term such as ``s(x, by=g, k=20)``. Its ``options`` are constants, sorted by name."""

    name: str
    arguments: tuple[Source, ...]
    by: Source | None = None
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def sources(self) -> tuple[Source, ...]:
        """The factors that the term reads from the table: its arguments, and any ``by``."""
        return self.arguments if self.by is None else (*self.arguments, self.by)

    @property
    def label(self) -> str:
        """The term's name in tables of results, without its options, such as "s(x)" or "s(x):g"."""
        call = f"{self.name}({', '.join(map(spelling, self.arguments))})"
        return call if self.by is None else f"{call}:{spelling(self.by)}"

    def with_options(self, **options: Any) -> Special:
        """A copy of a parsed term such as ``s(x)``, with options such as ``k=20`` set."""
        fixed = {k: tuple(v) if isinstance(v, list) else v for k, v in options.items()}
        return self._replace(options=tuple(sorted((dict(self.options) | fixed).items())))

    def __str__(self) -> str:
        """The term as a formula writes it, with its options, such as "s(x, by=g, k=20)"."""
        by = [] if self.by is None else [f"by={spelling(self.by)}"]
        options = [f"{k}={list(v) if isinstance(v, tuple) else v!r}" for k, v in self.options]
        return f"{self.name}({', '.join([*map(spelling, self.arguments), *by, *options])})"


def _option_value(key: str, text: str, call: str) -> Any:
    """Evaluate the text of the option ``key``, which must be a constant."""
    node = ast.parse(dialect.respell(f"option(value={text})"), mode="eval").body
    assert isinstance(node, ast.Call)
    if (value := evaluation.constant(node.keywords[0].value)) is None:
        raise BayesRegError(
            f"In {call}, {key}= must be written out as a constant; got {text.strip()[:200]!r}. "
            f"A formula does not see your variables, so put the value in with an f-string."
        )
    return value


def read(name: str, pieces: Sequence[str], source: Callable[[str, bool], Source]) -> Special:
    """Parse a smooth or monotone term, such as ``s(x, by=g, k=20)``, into columns and options.

    ``name`` is the function's name, and ``pieces`` are its arguments split at the commas.
    ``source`` makes a variable of an argument's text.
    """
    call = f"{name}({','.join(pieces)[:200]})"
    arguments = []
    named = dict[str, str]()

    def column(text: str) -> Source:
        """The factor for one argument, which is a column's name or an expression."""
        return source(text.strip(), text.strip().isidentifier())

    for piece in filter(str.strip, pieces):
        if not (keyword := _KEYWORD.fullmatch(piece)):
            arguments.append(piece)
        elif keyword[1] in named or not keyword[2].strip():
            raise BayesRegError(f"In {call}, give {keyword[1]}= one value.")
        else:
            named[keyword[1]] = keyword[2]
    if not arguments or any(re.fullmatch(r"[\d.\s]+", piece) for piece in arguments):
        raise BayesRegError(
            f"{call} cannot be read. Expected a column first, and each option by its name, as in "
            f"s(x, k=10)."
        )
    by = column(named.pop("by")) if "by" in named else None
    options = {key: _option_value(key, text, call) for key, text in named.items()}
    return Special(name, tuple(map(column, arguments)), by).with_options(**options)
