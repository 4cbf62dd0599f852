"""What a table calls its variables and their levels.

Rows of different results meet if they read alike, so one thing must get one text in all of them,
and different things different texts.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bayesreg.data.formulas.algebra import Source

TIMES = " \N{MULTIPLICATION SIGN} "
# The names in an expression. Strings, levels in brackets, functions and options are passed over.
_TOKENS = re.compile(
    r"""'[^']*'|"[^"]*"|\[[^\]]*\]$|`([^`]*)`"""
    r"|(?<![\w.])([^\W\d][\w.]*)(?![\w.]|\s*(?:\(|=[^=]))"
)


class Names(NamedTuple):
    """One result's ``labels``, and the ``orders`` of products, which all the results share."""

    labels: Mapping[str, str]
    orders: dict[frozenset[str], list[str]]

    def of(self, name: str) -> str:
        """The label of a column or a parameter, or else its name."""
        return self.labels.get(name, name)

    def expression(self, source: Source) -> str:
        """A column or an expression, with the labels of its columns in place of their names."""
        if source.text in self.labels or source.lookup:
            return self.of(source.text)
        return _TOKENS.sub(lambda name: self.labels.get(name[1] or name[2], name[0]), source.text)

    def order(self, parts: Sequence[str]) -> list[int]:
        """The positions of ``parts`` in the order in which the table first met them together."""
        first = self.orders.setdefault(frozenset(parts), list(parts))
        return sorted(range(len(parts)), key=lambda k: first.index(parts[k]))

    def joined(self, parts: Sequence[str], sign: str = TIMES) -> str:
        """A product or a pair, which reads the same however a formula ordered it."""
        return sign.join(parts[k] for k in self.order(parts))


def level(text: str) -> str:
    """A level as a row shows it."""
    return text if text.strip() else "(blank)"


def shared(own: Sequence[Mapping[str, str]], given: Mapping[str, str]) -> list[Names]:
    """The names for several results, from their ``own`` variable labels and those ``given``.

    A column's label serves the results that have none for it, unless the others disagree on it. A
    label that several columns have is followed by the column's name.
    """
    texts = defaultdict(set)
    columns = defaultdict(set)
    for labels in own:
        for column, text in labels.items():
            if column not in given:
                texts[column].add(text)
                columns[text].add(column)
    agreed = {column: min(found) for column, found in texts.items() if len(found) == 1}
    orders: dict[frozenset[str], list[str]] = {}
    names = []
    for labels in own:
        distinct = {
            column: f"{text} ({column})" if len(columns[text]) > 1 else text
            for column, text in {**agreed, **labels}.items()
        }
        names.append(
            Names({k: text for k, text in {**distinct, **given}.items() if text.strip()}, orders)
        )
    return names
