"""Respell an expression from R in the Python that syntax.py reads, or say how to.

Only the respelt text is kept, so a saved fit never depends on these rules.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce

from bayesreg.base.errors import BayesRegError
from bayesreg.data import limits
from bayesreg.data.formulas.syntax import QUOTED, dotted

# Python's words have the precedence of R's symbols: they bind more loosely than a comparison.
_SYMBOLS = {
    "^": "**",
    "!": " not ",
    "&": " and ",
    "&&": " and ",
    "|": " or ",
    "||": " or ",
    "as.": "as_",
    "is.": "is_",
}
_SPECIALS = {"%%": ast.Mod, "%/%": ast.FloorDiv, "%in%": ast.In}
_TOKEN = re.compile(rf"{QUOTED.pattern}|%(?:/|in)?%|!=|&&?|\|\|?|[!^@#]|\b(?:as|is)\.(?=\w+\()")
# R's 2L, and its 1:3 where no other operator competes for the ends.
_WHOLE = re.compile(rf"{QUOTED.pattern}|(?<![\w.])(\d+)L\b")
_RANGE = re.compile(
    rf"{QUOTED.pattern}|(%in%|[(,]|\w\s*=)\s*(-?\d{{1,9}})\s*:\s*(-?\d{{1,9}})(?=\s*(?:[),&|]|$))"
)
_CODINGS = ("treatment", "sum", "helmert", "poly", "SAS")
_SAME = {"ifelse": "where", "if_else": "where", "pmin": "minimum", "pmax": "maximum"}
_SAME |= {"ceiling": "ceil", "atan": "arctan", "as_numeric": "float", "as_double": "float"}
_NAMED_ARGUMENTS = {
    **dict.fromkeys(("ifelse", "if_else"), ("test", "yes", "no")),
    **dict.fromkeys(("factor", "as_factor"), ("x", "levels")),
    "relevel": ("x", "ref"),
    "log": ("x", "base"),
    "round": ("x", "digits"),
}
# {x} is the first argument, and {crossed} all of them, joined by colons.
_INSTEAD = {
    "s": "+ s({x}) as a term of its own, and s({x}, by=g) to cross it with a column",
    "mo": "+ mo({x}) as a term of its own; to cross it with a column, use C({x})",
    **dict.fromkeys(("factor", "as_factor", "as_character"), "C({x})"),
    **dict.fromkeys(("ordered", "as_ordered"), "C({x}), or C({x}, Poly) for its trends"),
    **dict.fromkeys(("logit", "qlogis"), "log(({x}) / (1 - ({x})))"),
    **dict.fromkeys(("expit", "plogis"), "I(1 / (1 + exp(-({x}))))"),
    **dict.fromkeys(("as_integer", "trunc", "int"), "floor({x}), if it is not negative"),
    "relevel": "C({x}, Treatment('its baseline'))",
    "round": "floor({x} + 0.5)",
    "cut": "one step for each break, as in I({x} > 1) + I({x} > 2)",
    "interaction": "{crossed}, with C() round any column of numbers that is not a grouping",
    "strata": "a formula for the shape, as in 'time ~ x; alpha ~ C({x})', for survreg's strata",
    "gr": "{x} if gr has no options; there is no cov= or by=",
    "as_logical": "I({x} != 0)",
}
# Calls that have no spelling here, and the other model that comes nearest.
_NEAREST = {
    **dict.fromkeys(("lo", "gp", "hsgp", "pspline"), "the smooth s({listed})"),
    **dict.fromkeys(("te", "ti", "t2"), "the surface s({listed}), which has one smoothness"),
    "rcs": "ns({x}, df=4), the same kind of spline; with knots= and bounds it is the same one",
}


def _chained(parts: list[ast.expr], operator: ast.operator) -> ast.expr:
    """The syntax tree of ``parts`` joined from left to right by one binary operator."""
    limits.enforce(len(parts), limits.EXPRESSION_DEPTH, "A term's nesting", "Precompute a column.")
    return reduce(lambda a, b: ast.BinOp(a, operator, b), parts)


def _write_instead_error(node: ast.Call, spelling: str) -> BayesRegError:
    """The error that refuses a call and says to write ``spelling`` in its place."""
    typed = re.sub(r"^as_", "as.", ast.unparse(node))
    return BayesRegError(f"{typed} is not allowed in a formula. Write {spelling}.")


@dataclass
class _Respeller(ast.NodeTransformer):
    """Rewrites the syntax tree of an expression from R's idiom into ours.

    ``specials`` maps each node that stands for a ``%op%`` to that operator.
    """

    columns: Collection[str]
    own: Collection[str]
    specials: dict[ast.AST, type]

    def visit_Name(self, node: ast.Name) -> ast.expr:
        """Translate R's TRUE, FALSE and pi, unless a column has that name."""
        if node.id in self.columns:
            return node
        if node.id in ("TRUE", "FALSE"):
            return ast.Constant(node.id == "TRUE")
        return ast.Attribute(ast.Name("np"), "pi") if node.id == "pi" else node

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        """Translate the value of a named argument, which may be R's T or F."""
        return ast.keyword(node.arg, self._visit_with_short_booleans(node.value))

    def _visit_with_short_booleans(self, node: ast.expr) -> ast.expr:
        """Translate a node in a place where a bare T or F means true or false.

        Elsewhere such a name is more likely a misspelt column.
        """
        if (short := dotted(node)) in ("T", "F") and short not in self.columns:
            return ast.Constant(short == "T")
        return self.visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        """Turn ``and`` and ``or`` into the row-wise ``&`` and ``|``."""
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        return _chained(list(map(self.visit, node.values)), operator)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        """Turn ``not`` into the row-wise ``~``."""
        sign = ast.Invert() if isinstance(node.op, ast.Not) else node.op
        return ast.UnaryOp(sign, self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        """Turn a chain such as ``a < b < c`` into single comparisons joined by ``&``."""
        left = self.visit(node.left)
        tests = []
        for operator, side in zip(node.ops, node.comparators, strict=True):
            equality = isinstance(operator, ast.Eq | ast.NotEq)
            right = self._visit_with_short_booleans(side) if equality else self.visit(side)
            tests.append(self._comparison(left, operator, right))
            left = right
        return _chained(tests, ast.BitAnd())

    def _comparison(self, a: ast.expr, operator: ast.cmpop, b: ast.expr) -> ast.expr:
        """The tree of one comparison. ``a %in% c(...)`` becomes equalities joined by ``|``."""
        if not isinstance(operator, ast.In):
            return ast.Compare(a, [operator], [b])
        choices = getattr(b, "elts", None) or [b]
        if not all(isinstance(getattr(c, "operand", c), ast.Constant) for c in choices):
            raise BayesRegError(
                f"Inside a term, %in% takes a list of values, as in "
                f"I({ast.unparse(a)} %in% c('a', 'b')); got {ast.unparse(b)}."
            )
        return _chained([ast.Compare(a, [ast.Eq()], [c]) for c in choices], ast.BitOr())

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """Translate R's ``%%``, ``%/%`` and ``%in%``, keeping R's precedence."""
        if node not in self.specials:
            return self.generic_visit(node)
        operator = self.specials[node]()
        left = node.left
        right = self.visit(node.right)
        unbracketed = (left.lineno, left.col_offset) == (node.lineno, node.col_offset)
        operand = self.visit(left)

        def apply(a: ast.expr) -> ast.expr:
            """The tree of this operator with ``a`` as its left operand."""
            if isinstance(operator, ast.In):
                return self._comparison(a, operator, right)
            return ast.BinOp(a, operator, right)

        # R reads a * b %% c as a * (b %% c).
        if unbracketed and isinstance(getattr(operand, "op", None), ast.Mult | ast.Div):
            return ast.BinOp(operand.left, operand.op, apply(operand.right))
        return apply(operand)

    def _built_in(self, node: ast.Call, name: str, *args: ast.expr) -> ast.Call:
        """The syntax tree of a call of our function ``name``, to replace R's call ``node``.

        If the user has a function of that name, ``np.name`` is called; where NumPy has none, it is
        an error.
        """
        if name in self.own and name in ("C", "I", "Treatment", "float"):
            raise _write_instead_error(
                node, f"it another way: it needs {name}, which functions= replaces"
            )
        return ast.Call(ast.Name(f"np.{name}" if name in self.own else name), list(args), [])

    def visit_Call(self, node: ast.Call) -> ast.expr:
        """Translate a call of an R function, or raise an error that says what to write."""
        name = dotted(node.func)
        node.args = list(map(self.visit, node.args))
        node.keywords = list(map(self.visit, node.keywords))
        if name in self.own:
            return node
        for keyword in node.keywords:
            if name == "bs" and keyword.arg == "intercept":
                keyword.arg = "include_intercept"
        if name == "c" and not node.keywords:
            return ast.List([item for arg in node.args for item in getattr(arg, "elts", [arg])])
        if name == "C" and node.args:
            self._translate_contrast(node)
        args = list(node.args)
        named = {k.arg: k.value for k in node.keywords}
        for key in _NAMED_ARGUMENTS.get(name, ())[len(args) :]:
            if key not in named:
                break
            args.append(named.pop(key))
        if not named and (respelt := self._direct_translation(name, args, node)):
            return respelt
        if name in _NEAREST and args:
            texts = [ast.unparse(arg) for arg in args if not isinstance(arg, ast.Constant)] or ["x"]
            nearest = _NEAREST[name].format(x=texts[0], listed=", ".join(texts[:2]))
            raise BayesRegError(
                f"{ast.unparse(node)} is not allowed in a formula, and has no counterpart here. "
                f"The nearest is {nearest}."
            )
        if name == "round" and len(args) == 2:
            x, digits = map(ast.unparse, args)
            raise _write_instead_error(node, f"I(floor(({x}) * 10**{digits} + 0.5) / 10**{digits})")
        if name in _INSTEAD and args:
            while isinstance(args[0], ast.Call) and dotted(args[0].func) == "C" and args[0].args:
                args[0] = args[0].args[0]
            texts = list(map(ast.unparse, args))
            raise _write_instead_error(
                node, _INSTEAD[name].format(x=texts[0], crossed=":".join(texts))
            )
        return node

    def _translate_contrast(self, node: ast.Call) -> None:
        """In a call of ``C``, translate R's names of contrasts: ``sum`` or ``contr.sum(3)``."""
        by_position = any(keyword.arg == "base" for keyword in node.keywords)
        match node.args[1:]:
            case [ast.Name(word), *_] if word in _CODINGS and word not in self.columns:
                node.args[1] = ast.Attribute(ast.Name("contr"), word)
            case [
                ast.Call(ast.Attribute(_, "sum" | "poly") as kind, [ast.Constant(int())], []),
                *_,
            ]:
                node.args[1] = kind
            case [ast.Call(ast.Attribute(_, "treatment"), args, named), *_]:
                by_position |= len(args) + len(named) > 1
        if by_position:
            raise _write_instead_error(
                node, _INSTEAD["relevel"].format(x=ast.unparse(node.args[0]))
            )

    def _direct_translation(
        self, name: str, args: list[ast.expr], node: ast.Call
    ) -> ast.expr | None:
        """Translate an R call to the formula language's own, as ``factor(x)`` to ``C(x)``.

        Returns the new syntax tree, or None if there is no direct translation.
        """
        match name, args:
            case "factor" | "as_factor", [x]:
                return self._built_in(node, "C", x)
            case "factor", [x, ast.List() as levels]:
                call = self._built_in(node, "C", x)
                call.keywords = [ast.keyword("levels", levels)]
                return call
            case "relevel", [x, ast.Constant(str()) as baseline]:
                # Only text, since R takes a number for a position.
                contrast = self._built_in(node, "Treatment", baseline)
                if isinstance(x, ast.Call) and dotted(x.func) == "C" and len(x.args) == 1:
                    return ast.Call(x.func, [*x.args, contrast], x.keywords)
                return self._built_in(node, "C", x, contrast)
            case "ifelse" | "if_else" | "where" | "np.where", [test, *branches] if any(
                isinstance(getattr(branch, "value", None), str) for branch in branches
            ):
                raise _write_instead_error(
                    node, f"C({ast.unparse(test)}) for a factor, or give numbers"
                )
            case "as_integer" | "int", [ast.Compare() as test]:
                return self._built_in(node, "I", test)
            case "pmin" | "pmax", [_, _, _, *_]:
                limits.enforce(len(args), limits.NESTING, f"The length of {name}", "Use fewer.")
                return reduce(lambda a, b: self._built_in(node, _SAME[name], a, b), args)
            case "log" | "np.log", [x, base]:
                x_text = ast.unparse(x)
                base_text = ast.unparse(base)
                ratio = f"I(log({x_text}) / log({base_text}))"
                spelling = f"log{base_text}({x_text})" if base_text in ("2", "10") else ratio
                raise _write_instead_error(node, f"{spelling}, since log takes 1 argument")
            case _ if name in _SAME:
                return self._built_in(node, _SAME[name], *args)
        return None


def _depth(tree: ast.AST) -> int:
    """The number of levels of a syntax tree below its root, found without recursion."""
    level = [tree]
    depth = 0
    while level := [c for n in level for c in ast.iter_child_nodes(n) if c._fields]:
        depth += 1
    return depth


def _range_as_list(match: re.Match[str]) -> str:
    """Replace a matched R range such as ``1:3`` by the list ``[1, 2, 3]``."""
    if match[1] is None:
        return match[0]
    first = int(match[2])
    last = int(match[3])
    what = f"The length of {first}:{last}"
    step = 1 if last >= first else -1
    limits.enforce(abs(last - first) + 1, limits.BASIS_COLUMNS, what, "Compare with its ends.")
    return f"{match[1]} {list(range(first, last + step, step))}"


def _parse_r(text: str) -> tuple[ast.expr, dict[ast.AST, type]]:
    """Parse an expression that may use R's symbols.

    Returns Python's tree, in which each ``%op%`` stands as ``@``, and the true operator of each
    such node.
    """
    operators = []

    def swap(match: re.Match[str]) -> str:
        """Python's spelling of one matched R symbol."""
        symbol = match[0]
        if symbol in "@#":
            raise SyntaxError
        if symbol in _SPECIALS:
            operators.append(_SPECIALS[symbol])
            return "@"
        return _SYMBOLS.get(symbol, symbol)

    plain = _RANGE.sub(_range_as_list, _WHOLE.sub(lambda match: match[1] or match[0], text))
    limits.enforce(len(plain), limits.FORMULA_LENGTH, "A term's length", "Shorten it.")
    try:
        tree = ast.parse(f"({_TOKEN.sub(swap, plain)})", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        hint = "Write a column with spaces or symbols in back-quotes."
        if dollar := re.search(r"\w\$(\w+)", text):
            hint = f"Name the column alone, as {dollar[1]}."
        elif "Boundary.knots" in text:
            hint = "For Boundary.knots, write lower_bound= and upper_bound=."
        raise BayesRegError(
            f"The term {text.strip()[:200]!r} cannot be read as an expression. {hint}"
        ) from None
    limits.enforce(
        _depth(tree), limits.EXPRESSION_DEPTH, "A term's nesting", "Precompute a column."
    )
    nodes = [n for n in ast.walk(tree) if isinstance(n, ast.BinOp) and type(n.op) is ast.MatMult]
    nodes.sort(key=lambda node: (node.right.lineno, node.right.col_offset))
    return tree, dict(zip(nodes, operators, strict=True))


def respell(text: str, columns: Collection[str] = (), own: Collection[str] = ()) -> str:
    """Translate an expression that may use R's idiom into canonical Python text.

    The names of ``columns`` and of the user's ``own`` functions are never taken for R's.
    """
    tree, specials = _parse_r(text)
    try:
        return ast.unparse(_Respeller(columns, own, specials).visit(tree))
    except RecursionError:
        raise BayesRegError(f"The term {text[:200]!r} is nested too deeply; simplify it.") from None


def refuse_bare_or(left: str) -> None:
    """Refuse a response such as ``y | w``, whose bar means something else in every package."""
    match _parse_r(left)[0]:
        case ast.BoolOp(ast.Or(), [*_, last]) if not isinstance(last, ast.Compare):
            raise BayesRegError(
                f"The response {left.strip()[:200]} is not allowed. A model has one response, and "
                f"weights=, trials=, sigma=, censored= and truncated= are arguments. For a logical "
                f"or, write I({left.strip()})."
            )
