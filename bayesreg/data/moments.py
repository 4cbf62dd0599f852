"""Summaries of a design matrix and its response, which merge across blocks and partitions.

The main one is the triangular R with R'R = [X, y]' W [X, y], from a QR factorisation. It gives the
least-squares fit and the rank without the rows, and without squaring the condition number. The R of
a union of blocks is the R of their stacked Rs, which is known as tall-skinny QR.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from bayesreg.data.rows import MU, Rows

# Filip, the hardest full-rank NIST problem, reaches 2e-10; a repeated column gives 1e-16.
RANK_TOLERANCE = 1e-13


def r_factor(matrix: np.ndarray) -> np.ndarray:
    """The square upper-triangular R of a QR factorisation."""
    width = matrix.shape[1]
    factored = linalg.lapack.dgeqrf(matrix, lwork=64 * width)[0]
    r = np.zeros((width, width))
    r[: len(matrix)] = np.triu(factored[:width])
    return r


def filled_rows(r: np.ndarray) -> np.ndarray:
    """An R factor without the rows of zeros that make it square."""
    return r[: 1 + np.flatnonzero(r.any(axis=1)).max(initial=0)]


def _unique_r(matrix: np.ndarray) -> np.ndarray:
    """The R of a QR factorisation of ``matrix``, with signs flipped to a non-negative diagonal.

    That makes R unique, so that a seed's draws do not depend on the order of the rows.
    """
    r = r_factor(matrix)
    return r * np.where(r.diagonal() < 0, -1.0, 1.0)[:, None]


def norms(matrix: np.ndarray) -> np.ndarray:
    """The Euclidean norm of each column, with 1 in place of 0 so that it is safe to divide by."""
    lengths = np.linalg.norm(matrix, axis=0)
    return np.where(lengths > 0, lengths, 1.0)


def null_space(r: np.ndarray) -> np.ndarray:
    """A basis of the null space of ``r``, one vector per row; empty at full column rank.

    The columns of ``r`` are first scaled to norm 1, so that their units do not affect the rank.
    """
    if not r.size:
        return np.zeros((0, r.shape[1]))
    _, values, vectors = np.linalg.svd(filled_rows(r) / norms(r))
    return vectors[int((values > RANK_TOLERANCE * max(1, values[0])).sum()) :]


def _fingerprint_sums(rows: Rows) -> np.ndarray:
    """Checksums of the data outside the design X and the response y, of shape (vectors, 2).

    They tell apart two tables with the same X and y. Each row holds the weighted sums of v^2 and v
    y for one vector v: a known quantity such as the trials, or a fixed mix of the columns of one
    further term, such as a group term.
    """
    # One trial is what a row has anyway, so it leaves no mark.
    known = rows.known | {"trials": rows.trials - 1} if "trials" in rows.known else rows.known
    vectors = [np.where(np.isfinite(v), v, 0.0) for _, v in sorted(known.items())]
    with np.errstate(over="ignore", invalid="ignore"):
        for columns in rows.terms[1:]:
            if columns.term is None and columns.parameter == MU:
                continue  # The first formula's offset is in ``r``.
            mixed = columns.values @ np.sqrt(np.arange(1.0, columns.values.shape[1] + 1))
            vectors.append(mixed if columns.level is None else mixed * np.cos(columns.level))
        sums = [((weighted := rows.counts * v) @ v, weighted @ rows.response) for v in vectors]
    return np.reshape(sums, (-1, 2))


@dataclass(frozen=True, eq=False)
class Moments:
    """Weighted summaries of the columns of [X, y].

    ``r`` is the R factor of [X, y - offset], each row scaled by sqrt(weight) / known sigma; the
    other fields keep the offset in y. ``squares`` are sums of squared deviations, and ``exposure``
    is the log of the weighted sum of exp(offset). ``auxiliary`` summarises the design of each
    auxiliary parameter, with y = 0. ``marks`` tell apart tables that differ only outside X and y;
    see `_fingerprint_sums`.
    """

    rows: int
    n: float
    mean: np.ndarray
    squares: np.ndarray
    low: np.ndarray
    high: np.ndarray
    r: np.ndarray
    log_sigma: float
    exposure: float
    marks: np.ndarray
    auxiliary: dict[str, Moments] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows) -> Moments:
        """Compute the means, sums of squares, ranges and QR factor of the rows' [X, y].

        The rows are processed in blocks, so that the design is never copied whole.
        """
        width = rows.x.shape[1] + 1
        size = max(4 * width, (1 << 16) // width)
        starts = range(0, len(rows), size)
        merged = cls.merge([cls._of_block(rows.take(slice(at, at + size))) for at in starts])
        zero = replace(rows, y=np.zeros(len(rows)), known={})
        return replace(merged, auxiliary={p: cls.of(zero.fixed(p)) for p in rows.parameters[1:]})

    @classmethod
    def _of_block(cls, rows: Rows) -> Moments:
        """The means, sums of squares, ranges and QR factor of [X, y] for a block of rows."""
        w = rows.counts
        both = np.empty((len(rows), rows.x.shape[1] + 1), order="F")
        both[:, :-1] = rows.x
        both[:, -1] = rows.response
        mean = w @ both / w.sum()
        summary = (mean, w @ (both - mean) ** 2, both.min(axis=0), both.max(axis=0))
        exposure = np.log(w.sum())
        if (offset := rows.offset) is not None:
            both[:, -1] -= offset
            exposure = offset.max() + np.log(w @ np.exp(offset - offset.max()))
        sigma = rows.known.get("sigma", np.ones(len(rows)))
        if "sigma" in rows.known or rows.weights is not None:
            both *= (np.sqrt(w) / sigma)[:, None]
        r = _unique_r(both)
        log_sigma = w @ np.log(sigma)
        return cls(len(rows), w.sum(), *summary, r, log_sigma, exposure, _fingerprint_sums(rows))

    @classmethod
    def merge(cls, parts: Sequence[Moments]) -> Moments:
        """Combine the means, sums of squares and QR factors of sets of rows into their union's."""
        if len(parts) == 1:
            return parts[0]
        n = np.array([p.n for p in parts])
        means = np.array([p.mean for p in parts])
        mean = n @ means / n.sum()
        return cls(
            sum(p.rows for p in parts),
            float(n.sum()),
            mean,
            sum(p.squares for p in parts) + n @ (means - mean) ** 2,
            np.min([p.low for p in parts], axis=0),
            np.max([p.high for p in parts], axis=0),
            _unique_r(np.vstack([p.r for p in parts])),
            sum(p.log_sigma for p in parts),
            float(np.logaddexp.reduce([p.exposure for p in parts])),
            np.sum([p.marks for p in parts], axis=0),
            {name: cls.merge([p.auxiliary[name] for p in parts]) for name in parts[0].auxiliary},
        )

    def part(self, parameter: str) -> Moments:
        """The column summaries of the design matrix of one ``parameter``, such as "sigma"."""
        return self if parameter == MU else self.auxiliary[parameter]

    @property
    def sd(self) -> np.ndarray:
        """The sample sd of each column of [X, y]; exactly 0 if it is constant up to rounding."""
        varies = self.high - self.low > 1e-14 * np.maximum(self.high, -self.low)
        return np.where(varies, np.sqrt(self.squares / max(self.n - 1, 1)), 0.0)

    @property
    def rms(self) -> np.ndarray:
        """The root mean square of each column of [X, y]."""
        return np.sqrt(self.squares / self.n + self.mean**2)

    @property
    def ones(self) -> np.ndarray:
        """The vector Q'1, where X = QR is the design's QR factorisation; one entry per column.

        It is what Q'y would be if the response were all ones.

        It solves R'v = X'1, and X'1 is known from the means, so it needs no pass over the rows.
        """
        x = self.r[:-1, :-1]
        return np.linalg.lstsq((x / norms(x)).T, self.n * self.mean[:-1] / norms(x))[0]

    def net_of_offset(self, intercept: bool) -> tuple[float, float]:
        """The mean and sd of the response less its offset, from the stored QR factor.

        Without an ``intercept``, the sd is taken about 0, and the mean is that of the response
        itself.
        """
        r = self.r
        if intercept:
            return r[0, -1] / r[0, 0], np.linalg.norm(r[1:, -1]) / r[0, 0]
        typical_sigma = np.exp(self.log_sigma / self.n)
        return self.mean[-1], typical_sigma * np.linalg.norm(r[:, -1]) / np.sqrt(self.n)

    @cached_property
    def null(self) -> np.ndarray:
        """The null space of the design, one vector per row. It is empty at full rank."""
        r = self.r[:-1, :-1]
        # An estimate of the condition number spares most designs the cubic cost of an SVD.
        if len(r) > 100 and linalg.lapack.dtrcon(r / norms(r))[0] > 1e3 * len(r) * RANK_TOLERANCE:
            return np.zeros((0, len(r)))
        return null_space(r)

    @property
    def rank(self) -> int:
        """The rank of the design."""
        return len(self.r) - 1 - len(self.null)

    @cached_property
    def least_squares(self) -> tuple[np.ndarray, float]:
        """Least-squares coefficients and the norm of the residuals, 0 for an exact fit."""
        r = filled_rows(self.r) if len(self.null) else self.r
        x = r[:, :-1]
        y = r[:, -1]
        if len(self.null):
            coef = np.linalg.lstsq(x / norms(x), y, rcond=RANK_TOLERANCE)[0] / norms(x)
            residual = float(np.linalg.norm(y - x @ coef))
        else:
            coef = linalg.solve_triangular(x[:-1], y[:-1])
            residual = abs(y[-1])
        rounding = 1e-14 * (np.linalg.norm(y) + np.abs(coef) @ np.linalg.norm(x, axis=0))
        return coef, residual if residual > rounding else 0.0
