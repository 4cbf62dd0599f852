"""Count, from the syntax tree, how far the knowledge of families and terms has spread.

``make lint`` runs this. It fails if too many files outside ``families/`` and ``responses/`` branch
on an attribute of a family or of a response. With ``--list`` it names each such place.
"""

import argparse
import ast
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MOST_BRANCHING_FILES = 12
OWNERS = {"families", "responses"}
# Expressions that hold a family, a response or its recording, by the last word of their name.
HOLDER = re.compile(r"(family|\.response|\.recording|uncensored|untruncated)$")
# `Rows.response` and `Recipe.response` are an array and a formula's text, and no `Response`.
NOT_A_HOLDER = re.compile(r"(rows|block|training|recipe|formula|saved|part)\.response$")


def conditions(tree: Any) -> Iterator[Any]:
    """Every expression whose truth decides what runs, or that repeats text or a list."""
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.IfExp | ast.While):
            yield node.test
        elif isinstance(node, ast.comprehension):
            yield from node.ifs
        elif isinstance(node, ast.BoolOp):
            yield from node.values
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            yield node.operand
        elif isinstance(node, ast.Match):
            yield node.subject
        elif repeats(node):
            yield node.right


def repeats(node: Any) -> bool:
    """Whether a node multiplies text or a list, as ``"censored " * flag`` does."""
    product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
    return product and (isinstance(node.left, ast.List | ast.JoinedStr) or is_text(node.left))


def is_text(node: Any) -> bool:
    """Whether a node is a string literal."""
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def tested(node: Any) -> Iterator[Any]:
    """The expressions that a condition tests directly. A call's arguments are not among them."""
    yield node
    if isinstance(node, ast.Compare):
        for side in (node.left, *node.comparators):
            yield from tested(side)
    elif isinstance(node, ast.NamedExpr):
        yield from tested(node.value)
    elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("len", "bool"):
        yield from tested(node.args[0])


def is_holder(node: Any) -> bool:
    """Whether an expression gives a family or a response."""
    name = ast.unparse(node)
    return bool(HOLDER.search(name)) and not NOT_A_HOLDER.search(name)


def is_flag(node: Any) -> bool:
    """Whether an expression reads an attribute of a family or a response, or tests its class."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "hasattr"):
        return is_holder(node.args[0])
    return isinstance(node, ast.Attribute) and is_holder(node.value)


def assignments(tree: Any) -> Iterator[tuple[str, Any]]:
    """Each (name, value) that is assigned, with tuples taken apart."""
    for node in ast.walk(tree):
        for target in node.targets if isinstance(node, ast.Assign) else ():
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(map(ast.unparse, target.elts), node.value.elts, strict=False)
            else:
                yield ast.unparse(target), node.value


def branches(tree: Any) -> list[tuple[tuple[int, int], str]]:
    """The lines that branch on a flag, directly or through a name that it was given."""
    found = {}
    for scope in ast.walk(tree):
        if isinstance(scope, ast.FunctionDef | ast.ClassDef):
            copies = {name for name, value in assignments(scope) if is_flag(value)}
            if isinstance(scope, ast.ClassDef):
                copies = {name for name in copies if name.startswith("self.")}
            for node in (node for test in conditions(scope) for node in tested(test)):
                if is_flag(node) or ast.unparse(node) in copies:
                    found[node.lineno, node.col_offset] = ast.unparse(node)
    return sorted(found.items())


def size(tree: Any) -> int:
    """The number of nodes, without those of docstrings."""
    docstrings = sum(isinstance(n, ast.Expr) and is_text(n.value) for n in ast.walk(tree))
    return sum(1 for _ in ast.walk(tree)) - 2 * docstrings


def main() -> int:
    """Print the counts, and fail if the limit is passed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", nargs="?", type=Path, default=Path("bayesreg"))
    parser.add_argument("--list", action="store_true", help="name each branch and folder size")
    arguments = parser.parse_args()
    nodes, branching = Counter(), {}
    for path in sorted(arguments.package.rglob("*.py")):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        nodes[path.parent] += size(tree)
        if OWNERS.isdisjoint(path.parts) and (found := branches(tree)):
            branching[path] = found
    if arguments.list:
        for path, found in branching.items():
            print(path, *(f"{line}:{text}" for (line, _), text in found))
        for folder, count in nodes.items():
            print(f"{count:8,} {folder}")
    print(
        f"{nodes.total():,} syntax-tree nodes. {len(branching)} files branch on a family's "
        f"attributes, in {sum(map(len, branching.values()))} places; the limit is "
        f"{MOST_BRANCHING_FILES} files."
    )
    return int(len(branching) > MOST_BRANCHING_FILES)


if __name__ == "__main__":
    sys.exit(main())
