"""A family's loop over one block of rows, printed from its NumPy ``logpdf`` and compiled.

A loop takes each predictor's `SIZE` values in ``eta``, and overwrites them with their slopes. It
adds to the ``slopes`` of the ``scalars``, and returns the log-likelihood. ``data`` holds the rows'
weights, which are 0 for padding, and then the loop's own columns. The first ``used`` rows are not
padding, and a loop may stop after them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from bayesreg.accelerate.compiler import assembly, library, llvm
from bayesreg.accelerate.compiler.assembly import load, store
from bayesreg.accelerate.kernels import fractions, interpreted
from bayesreg.accelerate.routines.records import SIZE
from bayesreg.base.errors import BayesRegError, PerformanceWarning, warn
from bayesreg.data.rows import Rows
from bayesreg.model import predictors
from bayesreg.model.families import BaseFamily, autodiff, tracing
from bayesreg.model.families.tracing import Node
from bayesreg.model.priors.layout import Layout

_ARGUMENTS = ", ".join(f"ptr noalias %{name}" for name in ("eta", "data", "scalars", "slopes"))
_ARGUMENTS += ", i64 %used"


class Loop(NamedTuple):
    """A compiled loop over a block: its data columns, and the indices of the scalars it reads."""

    address: int
    data: list[np.ndarray]
    indices: tuple[int, ...] = ()
    owned: Any = None


def _other_form(op: Any) -> Any:
    """The other form of an operation in a loop. A division is slow, and a divisor often reused."""
    return (lambda a, b: a * np.reciprocal(b * 1.0)) if op is np.divide else assembly.other_form(op)


class _Printer:
    """Prints one loop. What depends only on scalars is worked out ``before`` it."""

    def __init__(self, module: assembly.Module, etas: list[Node], scalars: list[Node]) -> None:
        """Begin with the instructions that read the predictors and the scalars."""
        self.module = module
        self.data: list[np.ndarray] = []
        self.before = [load(f"%scalar{k}", "%scalars", k) for k in range(len(scalars))]
        self.inside = [load("%weight", "%data", "%i")]
        self.names = {id(v): f"%scalar{k}" for k, v in enumerate(scalars)}
        self.steady = set(self.names)
        self.calls = False
        for k, eta in enumerate(etas):
            self._read(eta, "eta", k)

    def _read(self, operand: Any, array: str, column: int) -> None:
        """Read this row's entry of a column, which ``operand`` stands for."""
        name = self.names[id(operand)] = f"%{array}{column}"
        self.inside.append(f"{name}.row = add nuw nsw i64 %i, {column * SIZE}")
        self.inside.append(load(name, f"%{array}", f"{name}.row"))

    def name(self, operand: Any) -> str:
        """An operand as assembly. An array becomes a further column of data."""
        if id(operand) not in self.names and np.ndim(operand):
            self.data.append(operand)
            self._read(operand, "data", len(self.data))
        return self.names.get(id(operand)) or llvm.number(operand)

    def add(self, node: Node) -> None:
        """Print one operation."""
        operands = [self.name(a) for a in node.args]
        name = self.names[id(node)] = f"%v{len(self.names)}"
        if node.op is fractions.entry:
            line = load(name, operands[0], int(node.args[1]))
        elif node.op in (fractions.beta_terms, fractions.gamma_terms):
            self.before.append(f"{name} = alloca double, i64 3")
            routine = node.op.__name__
            typed = [f"ptr {name}", *(f"double {operand}" for operand in operands)]
            line = self.module.call(library.PREFIX + routine, None, typed, library.routine(routine))
        else:
            line = self.module.step(node.op, name, operands)
        if all(id(a) in self.steady or isinstance(a, float) for a in node.args):
            self.steady.add(id(node))
        else:
            self.calls |= not assembly.vectorises(node.op)
        (self.before if id(node) in self.steady else self.inside).append(line)

    def finish(self, summed: list[Any], written: list[Any]) -> None:
        """End the loop: sum the value and the scalars' slopes, and write the predictors' slopes."""
        sums, after = [], []
        for k, name in enumerate([self.name(output) for output in summed + written]):
            self.inside.append(f"%term{k} = fmul contract double %weight, {name}")
        for k in range(len(summed)):
            sums.append(f"%sofar{k} = phi double [0.0, %before], [%sum{k}, %inside]")
            # In any order, so that the sum is vectorised.
            self.inside.append(f"%sum{k} = fadd reassoc nsz double %sofar{k}, %term{k}")
        for k in range(len(written)):
            self.inside.append(f"store double %term{len(summed) + k}, ptr %eta{k}.at")
        for k in range(1, len(summed)):
            after += [load(f"%old{k}", "%slopes", k - 1), f"%new{k} = fadd double %old{k}, %sum{k}"]
            after.append(store(f"%new{k}", "%slopes", k - 1, f"%slope{k}"))
        after.append("ret double %sum0")
        # A loop that calls a special function takes one row at a time, so padding would cost.
        count = "%used" if self.calls else SIZE
        self.module.loop(_ARGUMENTS, count, self.before, sums + self.inside, after)


def printed(
    logp: Any, etas: list[Node], scalars: list[Node]
) -> tuple[assembly.Module, list[list[np.ndarray]]]:
    """Two loops that sum ``logp``, without its slopes and with them; and the data of each."""
    logp = fractions.by_fractions(logp)  # They have one derivative, which is all that is taken.
    slopes = [autodiff.differentiate(logp, v) for v in etas + scalars]
    value, *slopes = assembly.lowered([logp, *slopes], _other_form)
    module, data = assembly.Module(), []
    for wanted in ([], slopes):
        printer = _Printer(module, etas, scalars)
        for node in tracing.in_order_of_use([value, *wanted]):
            printer.add(node)
        printer.finish([value, *wanted[len(etas) :]], wanted[: len(etas)])
        data.append(printer.data)
    return module, data


def loops(
    family: BaseFamily, layout: Layout, rows: Rows, slopes: bool
) -> tuple[Loop, Loop | None, float]:
    """Compile a family's log density over rows, split into three parts.

    They are a loop for the terms that involve a predictor, a loop for those with only scalar
    parameters, and the sum of the constant terms.
    """
    etas: list[Any] = [Node() for _ in rows.parameters]
    scalars = [Node() for _ in layout.scalars]
    values = rows.known | dict(zip(layout.scalars, scalars, strict=True))
    for parameter, eta in zip(rows.parameters, etas, strict=True):
        values |= predictors.unlinked(layout, parameter, eta)

    def compiled(terms: list[Any], etas: list[Node]) -> Loop:
        """The loop over some terms of the log density."""
        # With only those that it reads, the cases of one family can share a loop.
        own = [k for k, scalar in enumerate(scalars) if tracing.depends(sum(terms), [scalar])]
        used, indices = [scalars[k] for k in own], tuple([*layout.scalars.values()][k] for k in own)
        try:
            module, columns = printed(sum(terms), etas, used)
        except BayesRegError:
            warn(
                f"The density of the family {family.name!r} has a step that cannot be compiled, so "
                f"it is called through Python. The answer is the same, but slow. For full speed, "
                f"write it with arithmetic, switch and the common elementwise functions.",
                PerformanceWarning,
            )
            address, data, owned = interpreted.loop(sum(terms), etas, used)
            return Loop(address, data, indices, owned)
        return Loop(module.addresses()[slopes], columns[slopes], indices)

    with np.errstate(all="ignore"):
        terms = tracing.summands(family.logpdf(rows.response, values))
        traced = [term for term in terms if isinstance(term, Node)]
        own = [term for term in traced if tracing.depends(term, etas)]
        shared = [term for term in traced if not tracing.depends(term, etas)]
        constant = np.sum(rows.counts * sum(term for term in terms if not isinstance(term, Node)))
        return compiled(own, etas), compiled(shared, []) if shared else None, float(constant)
