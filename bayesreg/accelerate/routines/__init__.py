"""Loops that serve every model, with counts and widths as data. Numba compiles them once.

Only `compiler.library` imports this package, and only when the disk cache lacks its machine code.
That code must run without Numba, so a routine makes no array and raises no error: it works on
pointers, and takes its scratch memory from `native.allocate`. A new module of routines is a name
in the first import below.
"""

from bayesreg.accelerate.routines import blocks, calls, elementary, fractions, loops, marginal
from bayesreg.accelerate.routines.native import EXPORTS

__all__ = ["EXPORTS", "blocks", "calls", "elementary", "fractions", "loops", "marginal"]
