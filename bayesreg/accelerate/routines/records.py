"""The C structs through which Python hands data to the compiled `routines`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesreg.accelerate.routines.language import Doubles, Index, Integers, Pointer, Singles, Struct

# The rows that a family's loop takes at a time.
SIZE = 128


@dataclass(frozen=True, eq=False)
class Record:
    """A C struct as an array of 64-bit words; ``owned`` keeps alive all that it points to."""

    table: np.ndarray
    owned: Any

    @classmethod
    def of(cls, kind: type[Struct], /, **fields: Any) -> Self:
        """Fill every field with a number, or with the address of a contiguous array."""
        entries = (fields[name] for name in kind.fields())
        words = tuple(e.ctypes.data if isinstance(e, np.ndarray) else e for e in entries)
        return cls(np.array([words], dtype=kind.dtype()).view(np.int64), fields)


class Likelihood(Struct):
    """The data of a log-likelihood, which start with the address of its own routine."""

    function: int


class Linear(Likelihood):
    """No likelihood, only a fixed gradient."""

    size: int
    gradient: Doubles


class Run(Struct):
    """Neighbouring entries of a matrix's ``row``: its values from ``start`` up to ``end``."""

    row: int
    column: int
    start: int
    end: int


class Matrix(Struct):
    """A matrix as the ``runs`` of non-zero values along its rows."""

    count: int
    runs: Pointer[Run]
    values: Doubles


class Sufficient(Likelihood):
    """The R factor of [X y], whose columns have the ``indices`` of theta.

    The index of ``sigma`` is -1 if the noise is known. Of its ``rows`` that are not all zero, row k
    has the runs from ``starts[k]`` up to the next.
    """

    width: int
    indices: Integers
    sigma: int
    r: Matrix
    rows: int
    starts: Integers
    n: float
    constant: float


DENSE, INDEXED, OFFSET = range(3)


class Term(Struct):
    """``width`` columns of ``values`` that go into a predictor.

    By their ``kind``, their coefficients are in theta from ``start`` on, or at the ``indices`` of
    each row; an offset has none.
    """

    predictor: int
    kind: int
    width: int
    values: Doubles
    start: int
    indices: Pointer[Index]


class Rows(Likelihood):
    """Rows in ``blocks`` that have ``columns`` of ``data``, on each of which a ``loop`` runs.

    The ``last`` block has so many rows, and then padding. ``scalars`` are indices in theta.
    ``rest`` is 0, or a further likelihood: of the terms without a predictor, or of other rows.
    """

    loop: int
    size: int
    predictors: int
    blocks: int
    last: int
    columns: int
    data: Doubles
    term_count: int
    terms: Pointer[Term]
    scalar_count: int
    scalars: Integers
    rest: Likelihood
    constant: float


class Cubic(Likelihood):
    """A polynomial in z = ``inverse`` @ (theta[``indices``] - ``centre``).

    The entries that are ``logged`` are on that scale. ``tensor`` has ``pairs`` floats for each of
    the ``count`` coordinates. ``exact`` is 0, or the likelihood of the rows that are left out.
    """

    count: int
    indices: Integers
    logged: Integers
    centre: Doubles
    inverse: Doubles
    gradient: Doubles
    curvature: Doubles
    pairs: int
    tensor: Singles
    exact: Likelihood
    constant: float


class Sparse(Struct):
    """A sparse matrix by rows. Each row's entries are padded to fours, which ``starts`` counts."""

    rows: int
    starts: Pointer[Index]
    places: Pointer[Index]
    values: Doubles


class Marginal(Likelihood):
    """A linear model's summaries by the levels of the group term that is integrated out.

    Levels with equal ``roots`` form a class. It has ``counts`` levels, and ``members`` entries of a
    for each of the ``effects``. ``others`` are the indices of the other terms' effects. ``sds`` and
    ``cors`` are those of the term's covariance, and -1 stands for a parameter that is not there.
    ``matrices`` are the Gram matrix, the crossings, and the crossings transposed. The columns of
    ``r`` have the ``indices``.
    """

    width: int
    rank: int
    r: Doubles
    sigma: int
    other_count: int
    others: Integers
    effects: int
    sds: Integers
    cors: Integers
    classes: int
    roots: Doubles
    counts: Integers
    members: Integers
    dense: Doubles
    matrices: Pointer[Sparse]
    indices: Integers
    n: float
    constant: float


class Lapack(Struct):
    """The addresses of these functions of BLAS and LAPACK."""

    dgemv: int
    dsyrk: int
    dtrmm: int
    dpotrf: int
    dpotrs: int
    dtrtri: int


class Slopes(Likelihood):
    """A linear model whose ``shrunk`` slopes each have a normal part that is integrated out.

    ``x`` has ``width`` columns of ``rows`` entries, and their coefficients come first in theta. The
    normal parts have ``columns`` of their own, and their sds are in theta from ``sds`` on.
    """

    lapack: Lapack
    rows: int
    width: int
    x: Doubles
    y: Doubles
    shrunk: int
    columns: Doubles
    sds: int
    sigma: int
    n: float
    constant: float


FILL, COPY, ADD_TO, GATHER, SCATTER, SUM, PRODUCT, PRODUCT_BACK, SOLVE, SOLVE_BACK = range(10)
LIKELIHOOD = 10


class Step(Struct):
    """One of the operations above, or the address of an elementwise function, on ``size`` entries.

    ``out`` is a position in the workspace. So are the operands ``a``, ``b`` and ``c``, except that
    -1 - k stands for position k of the constants.
    """

    operation: int
    size: int
    out: int
    a: int
    b: int
    c: int
    indices: Integers


HEAD = 4  # logp, log-likelihood, log prior and log Jacobian come before the gradient.


class Tape(Struct):
    """A log posterior as ``count`` steps in a ``workspace`` of so many doubles.

    That starts with the ``size`` coordinates and the two factors. It ends up with the `HEAD`
    numbers and the gradient at ``result``, and the parameters at ``theta``. Only the sampler reads
    the fields from ``centre`` on, which are a `Whitening` with its columns in the ``dense`` rows of
    a square matrix.
    """

    size: int
    workspace: int
    count: int
    steps: Pointer[Step]
    constants: Doubles
    likelihood: Likelihood
    prior_factor: float
    jacobian_factor: float
    result: int
    result_size: int
    theta: int
    theta_size: int
    centre: Doubles
    diagonal: Doubles
    columns: Matrix
