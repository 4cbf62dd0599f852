"""Expand a formula's operators into terms, and note whatever they drop or merge.

Outside a call, ``+ - * / ^`` act on sets of terms. One who meant arithmetic gets a model that
quietly lacks part of what they typed, so each such loss is noted with the arithmetic's spelling.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

from bayesreg.base.errors import BayesRegError
from bayesreg.data import limits
from bayesreg.data.formulas import dialect


class Source(NamedTuple):
    """One factor: a column's name if ``lookup``, otherwise an expression."""

    text: str
    lookup: bool

    @property
    def code(self) -> str:
        """The factor as Python source, in which a column's name is written ``Q('name')``."""
        return f"Q({self.text!r})" if self.lookup else self.text


type Terms = tuple[tuple[Source, ...], ...]  # The empty term is the intercept.
type _Term = tuple[Any, ...]  # Its factors are each a `Source` or a `_Constant`.
type _Set = dict[frozenset[Any], _Term]


class Nesting(NamedTuple):
    """The factors of one ``outer / inner``, and how to write it if a ``ratio`` was meant."""

    outer: tuple[Source, ...]
    inner: tuple[Source, ...]
    ratio: str


class _Constant(NamedTuple):
    """A literal other than 0 and 1, which may be removed but not kept."""

    text: str
    scope: _Node


class _Node:
    """An operator with its arguments, or a leaf, whose ``symbol`` is its kind of token."""

    def __init__(self, symbol: str, args: Sequence[_Node] = (), text: str = "") -> None:
        """Make a node of a formula's parse tree: an operator on ``args``, or a leaf of text."""
        self.symbol = symbol
        self.args = args
        self.text = text
        # Whether a dot, which stands for all other columns, occurs anywhere in this subtree.
        self.has_dot: bool = symbol == "." or any(arg.has_dot for arg in args)

    def __str__(self) -> str:
        """The formula's sub-expression written as arithmetic, with brackets around every step."""
        if not self.args:
            return f"({self.text})"
        symbol = {":": "*", "in": "*"}.get(self.symbol, self.symbol)
        sign = symbol if len(self.args) == 1 else ""
        return f"({sign}{symbol.join(map(str, self.args))})"

    def is_value(self, *texts: str) -> bool:
        """Whether this is a literal that is spelt as one of ``texts``."""
        return self.symbol == "value" and self.text in texts

    def summands(self) -> list[tuple[str, _Node]]:
        """Flatten a parsed sum such as ``a + b - c`` into (sign, node) pairs, from left to right.

        It uses no recursion, since a formula can have thousands of terms.
        """
        later = []
        node = self
        while node.symbol in ("+", "-") and len(node.args) == 2:
            later.append((node.symbol, node.args[1]))
            node = node.args[0]
        first = (node.symbol, node.args[0]) if node.symbol in ("+", "-") else ("+", node)
        return [first, *reversed(later)]


@cache
def _operator_resolver() -> Any:
    """The operators of formulaic, set up to parse a right-hand side as R does."""
    from formulaic.parser import DefaultOperatorResolver

    class Resolver(DefaultOperatorResolver):
        """Resolves the operators of a formula's right-hand side."""

        @property
        def operators(self) -> list[Any]:
            """The default operators without ~ and |, and with R's precedence for %in%."""
            operators = [copy.copy(op) for op in super().operators if op.symbol not in "~|"]
            for operator in operators:
                if operator.symbol == "in":
                    operator.precedence = 250  # As in R, between * and the colon.
            return operators

    return Resolver()


def _tokens(text: str) -> list[Any]:
    """Split a right-hand side into formulaic's tokens. A comparison in brackets is one token."""
    from formulaic.parser.algos.tokenize import tokenize
    from formulaic.parser.types import Token

    tokens: list[Any] = []
    opened: list[int] = []
    for token in tokenize(text):
        if token.token == ".":
            token.kind = "operator"
        tokens.append(token)
        if token.token == "(":
            opened.append(len(tokens) - 1)
        elif token.token == ")" and opened:
            inside = tokens[(start := opened.pop()) :]
            symbols = {c for t in inside if t.kind.value == "operator" for c in t.token}
            if symbols & set("<>=!&") and "|" not in symbols:
                whole = text[inside[0].source_start : token.source_end + 1]
                tokens[start:] = [Token(f"I{whole}", kind="python")]
    # formulaic drops the percent signs, and would read x %*% z as x * z.
    outside = (t for t in tokens if t.kind.value == "operator" and t.token != "in")
    if any("%" in text[t.source_start : t.source_end + 1] for t in outside):
        raise ValueError("between terms, the only % operator is %in%.")
    return tokens


def _operator_tree(text: str) -> _Node:
    """Parse a right-hand side into a tree of its operators, whose leaves are factors."""
    from formulaic.parser.algos.tokens_to_ast import tokens_to_ast

    order = [tokens_to_ast(_tokens(text), _operator_resolver())]
    for node in order:
        order.extend(getattr(node, "args", ()))
    nodes: dict[int, _Node] = {}
    for node in reversed(order):
        if hasattr(node, "operator"):
            symbol = node.operator.symbol.replace("^", "**")
            nodes[id(node)] = _Node(symbol, [nodes[id(arg)] for arg in node.args], ".")
        else:
            nodes[id(node)] = _Node(node.kind.value, text=node.token)
    return nodes[id(order[0])]


def _term_set(terms: Iterable[Iterable[Any]]) -> _Set:
    """Collect formula terms without duplicates, so that a:b and b:a count once.

    The result maps each term's set of variables to their tuple. Too many terms are an error.
    """
    distinct: _Set = {}
    for term in terms:
        factors = tuple(dict.fromkeys(term))
        distinct.setdefault(frozenset(factors), factors)
        if len(distinct) > limits.TERMS + 1:
            raise BayesRegError(
                f"The formula's expansion comes to more than {limits.TERMS:,} terms, which is the "
                f"limit. Use fewer terms."
            )
    return distinct


def _interactions(left: _Set, right: _Set) -> Iterator[_Term]:
    """Every interaction of a term in ``left`` with a term in ``right``."""
    # Repeats cost time too, so the pairs are limited as well as the terms that they leave.
    what = "The formula's expansion"
    limits.enforce(len(left) * len(right), 100 * limits.TERMS, what, "Use fewer terms.")
    return (a + b for a in left.values() for b in right.values())


def _factors(terms: _Set) -> _Term:
    """The distinct variables in some formula terms, in order of first appearance."""
    return tuple(dict.fromkeys(chain(*terms.values())))


def _terms_in_words(terms: Iterable[_Term]) -> str:
    """The first five terms as text, such as "a, a:b", for a message."""
    return ", ".join(":".join(f.text for f in term) or "1" for term in list(terms)[:5])


def _as_arithmetic(scope: _Node) -> str:
    """Write a parsed part of a formula as ``I(...)``, to suggest in case arithmetic was meant."""
    try:
        return f"I({dialect.respell(str(scope))})"
    except BayesRegError:
        return "I(...)"


class Expander:
    """Expands the parts of one formula. ``source`` makes a factor of a token's text.

    ``named`` collects every factor met, ``losses`` what was dropped or merged, by the spelling
    that would keep it, and ``ratios`` each ``a / b``.
    """

    def __init__(self, source: Callable[[str, bool], Source]) -> None:
        """Prepare to expand a formula into terms; ``source`` makes a variable of a token's text."""
        self.source = source
        self.named: dict[Source, None] = {}
        self.losses: dict[str, str] = {}
        self.ratios: list[Nesting] = []
        self._dot: Sequence[Source] | None = None

    def terms(self, text: str, dot: Sequence[Source] | None, intercept: bool) -> Terms:
        """Expand a formula's right-hand side into terms: ``a * b`` into a, b and a:b.

        Each term is a tuple of variables, and the intercept is the empty one. Lower orders come
        first. ``dot`` lists the columns that "." stands for, or is None where a dot is not allowed.
        """
        self._dot = dot
        root = _operator_tree(f"1 + {text}" if intercept else text)
        terms = self._expand_sum(root, None, intercept).values()
        for factor in chain(*terms):
            if isinstance(factor, _Constant):
                raise BayesRegError(
                    f"The constant {factor.text} cannot be part of a term, since outside a call "
                    f"the operators combine terms. For arithmetic, write "
                    f"{_as_arithmetic(factor.scope)}."
                )
        return tuple(sorted(terms, key=len))

    def _note_loss(self, what: str, scope: _Node) -> None:
        """Record, for a warning, that a formula's operator dropped or merged a term, as in x + x.

        ``what`` says what happened. The note adds how to write the sub-expression ``scope`` as
        ``I(...)``, in case arithmetic was meant.
        """
        if len(self.losses) < 5:
            spelling = _as_arithmetic(scope)
            self.losses.setdefault(spelling, f"{what}; for arithmetic, write {spelling}.")

    def _expand_sum(self, node: _Node, power: _Node | None, outermost: bool = False) -> _Set:
        """Expand a sum in a formula: + adds terms, - removes them, and 0 and 1 set the intercept.

        ``power`` is any enclosing ``**``, which is then what a message quotes. ``outermost`` says
        that this is the whole right-hand side, the only place where 0 and 1 raise no doubt.
        """
        total: _Set = {}
        added: set[frozenset[Any]] = set()
        before = None
        dotted = False
        origin = False
        for at, (sign, part) in enumerate(node.summands()):
            pair = _Node(sign, [before, part] if before else [part])
            scope = power or (pair if outermost else node)
            if part.is_value("0", "1"):
                keep = (part.text == "1") == (sign == "+")
                if not outermost and not (keep and at == 0 and power is None):
                    self._note_loss(
                        f"{part.text} in brackets is not a number to add or take", scope
                    )
                elif keep and origin:
                    self.losses["1"] = "The intercept is removed, and then added again."
                origin = not keep
                if keep:
                    total.setdefault(frozenset(), ())
                else:
                    total.pop(frozenset(), None)
                continue
            terms = self._expand(part, scope, power)
            before = part
            if sign == "+":
                if (key := frozenset(terms)) in added and terms:
                    twice = power or _Node("+", [part, part])
                    self._note_loss(
                        f"{_terms_in_words(terms.values())} is added twice but counts once", twice
                    )
                added.add(key)
                dotted = dotted or part.has_dot
                total |= {key: term for key, term in terms.items() if key not in total}
                limits.enforce(len(total) - 1, limits.TERMS, "The formula's expansion", "Use less.")
                continue
            # A dot leaves out columns with other roles, so removing one of those is no slip.
            idle = [
                term
                for key, term in terms.items()
                if total.pop(key, None) is None
                and not (dotted and len(term) == 1 and getattr(term[0], "lookup", False))
            ]
            added.clear()
            if idle:
                self._note_loss(
                    f"A minus removes terms, and {_terms_in_words(idle)} is not there", scope
                )
        return total

    def _expand(self, node: _Node, scope: _Node, power: _Node | None) -> _Set:
        """Expand one node of a formula's parse tree into the set of model terms that it stands for.

        ``scope`` is the sub-expression that a message quotes, and ``power`` is any enclosing
        ``**``.
        """
        if node.symbol in ("+", "-"):
            return self._expand_sum(node, power)
        if node.symbol == "**":
            return self._expand_power(node, power or node)
        if node.args:
            return self._expand_interaction(node, power)
        if node.symbol == ".":
            if self._dot is None:
                raise BayesRegError("A dot cannot stand in a group term; name the columns.")
            return _term_set((source,) for source in self._dot)
        if node.is_value("0", "1"):
            self._note_loss(f"{node.text} is not a number to calculate with here", scope)
            return _term_set([()] if node.text == "1" else [])
        if node.symbol == "value":
            return _term_set([(_Constant(node.text, scope),)])
        source = self.source(node.text, node.symbol == "name")
        self.named[source] = None
        return _term_set([(source,)])

    def _expand_interaction(self, node: _Node, power: _Node | None) -> _Set:
        """The terms of ``a:b``, ``a * b``, ``a / b`` or ``a %in% b``."""
        scope = power or node
        left, right = (self._expand(arg, scope, power) for arg in node.args)
        first = _factors(left)
        second = _factors(right)
        if (shared := set(first) & set(second)) and not node.has_dot:
            names = _terms_in_words((factor,) for factor in first if factor in shared)
            self._note_loss(f"{names} crossed with itself stays as it is", scope)
        if node.symbol == ":":
            return _term_set(_interactions(left, right))
        if frozenset() in left or frozenset() in right:
            self._note_loss("1 is not a number to calculate with here", scope)
        if node.symbol == "*":
            return _term_set(chain(left.values(), right.values(), _interactions(left, right)))
        if node.symbol == "/":
            if first and second and not shared and len(self.ratios) < 5:
                self.ratios.append(Nesting(first, second, _as_arithmetic(scope)))
            return _term_set([*left.values(), *(first + term for term in right.values())])
        # R orders the factors of a nested term as the formula first names them.
        order = {source: k for k, source in enumerate(self.named)}
        return _term_set(sorted(t + second, key=lambda f: order.get(f, -1)) for t in left.values())

    def _expand_power(self, node: _Node, scope: _Node) -> _Set:
        """The terms of ``(a + b + ...)**k``: all interactions of up to k of them."""
        base, exponent = node.args
        whole = exponent.symbol == "value" and exponent.text.isdecimal()
        order = int(exponent.text[:9]) if whole else 0
        if order < 1 or (order > 1 and base.symbol in ("name", "python", "value")):
            raise BayesRegError(
                f"Outside a call, a power crosses terms with each other, as in (a + b + c)**2. "
                f"For arithmetic, write {_as_arithmetic(scope).replace(' ** ', '**')}."
            )
        limits.enforce(order, limits.NESTING, "An interaction's order", "Lower it.")
        product = terms = self._expand(base, scope, scope)
        for _ in range(order - 1):
            product = _term_set(_interactions(product, terms))
        if order > 1 and len(product) == len(terms) and not base.has_dot:
            self._note_loss("A power crosses terms, and here that adds none", scope)
        return product
