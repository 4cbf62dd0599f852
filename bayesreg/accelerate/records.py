"""The C structs through which Python hands data to the compiled `routines`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

# The rows that a family's loop takes at a time.
SIZE = 128


def struct(words: str, numbers: str = "") -> np.dtype:
    """A C struct with these names of sizes and addresses, and then of floats."""
    fields = [(name, "i8") for name in words.split()] + [(name, "f8") for name in numbers.split()]
    return np.dtype(fields, align=True)


@dataclass(frozen=True, eq=False)
class Record:
    """A C struct as an array of 64-bit words; ``owned`` keeps alive all that it points to."""

    table: np.ndarray
    owned: Any

    @classmethod
    def of(cls, kind: np.dtype, /, **fields: Any) -> Self:
        """Fill every field with a number, or with the address of a contiguous array."""
        entries = (fields[name] for name in kind.names or ())
        words = tuple(e.ctypes.data if isinstance(e, np.ndarray) else e for e in entries)
        return cls(np.array([words], dtype=kind).view(np.int64), fields)


# Log-likelihoods. Each starts with the address of its own function.

LINEAR = struct("function size gradient")
# The columns of ``r`` have the ``indices`` of theta. That of ``sigma`` is -1 if the noise is known.
SUFFICIENT = struct("function width indices sigma r", "n constant")
# ``loop`` runs on each of the ``blocks``, which have ``columns`` of ``data``. ``scalars`` points to
# their slots in theta. ``pooled`` is 0, or a further table: of the terms without a predictor, or of
# other rows.
ROWS = struct(
    "function loop size predictors blocks columns data term_count terms scalar_count scalars "
    "pooled",
    "constant",
)
# ``width`` columns of ``values`` go into a predictor. Their coefficients are in theta from
# ``start`` on, or in the ``indices`` of each row; an offset has none.
TERM = struct("predictor kind width values start indices")
DENSE, INDEXED, OFFSET = range(3)
# A polynomial in z = ``inverse`` @ (theta[``indices``] - ``centre``), with the entries that are
# ``logged`` on that scale. ``tensor`` has ``pairs`` floats for each of the ``count`` coordinates.
# ``exact`` is 0, or the table of the rows that the polynomial leaves out.
CUBIC = struct(
    "function count indices logged centre inverse gradient curvature pairs tensor exact",
    "constant",
)
SPARSE = struct("rows starts places values")
# Levels with equal ``roots`` form a class. It has ``counts`` levels, and ``members`` entries of a
# for each of the ``effects``. ``others`` are the indices of the other terms' effects. ``sds`` and
# ``cors`` are those of the term's covariance, and -1 stands for a parameter that is not there.
# ``matrices`` are the Gram matrix, the crossings, and the crossings transposed. The columns of
# ``r`` have the ``indices``.
MARGINAL = struct(
    "function width rank r sigma other_count others effects sds cors classes roots counts members "
    "dense matrices indices",
    "n constant",
)

# A tape, which is a log posterior as a list of operations on vectors.

# ``operation`` is one of the codes below, or the address of an elementwise function. It covers
# ``size`` entries. ``out`` is a position in the workspace. So are the operands ``a``, ``b`` and
# ``c``, except that -1 - k stands for position k of the constants.
STEP = struct("operation size out a b c indices")
FILL, COPY, ADD_TO, GATHER, SCATTER, SUM, PRODUCT, PRODUCT_BACK, SOLVE, SOLVE_BACK = range(10)
LIKELIHOOD = 10
# A matrix as ``count`` runs of non-zero ``values`` along its rows. For each run, ``runs`` has its
# row, its first column, and the positions of its first value and of the one after its last.
MATRIX = struct("count runs values")
# The ``workspace`` starts with the ``size`` coordinates and the two factors. After ``count``
# ``steps`` it holds `HEAD` numbers and the gradient at ``result``, and the parameters at ``theta``.
# ``table`` is the likelihood. Only the sampler reads the fields from ``centre`` to ``columns``,
# which are a `Whitening`.
TAPE = struct(
    "size workspace count steps constants table result result_size theta theta_size "
    "centre diagonal dense dense_size columns",
    "prior_factor jacobian_factor",
)
HEAD = 4  # logp, log-likelihood, log prior and log Jacobian come before the gradient.
