"""Predictions and scores of many rows from a few function values each, in place of every draw.

With many rows the posterior of each row's predictor is narrow, so a smooth function of it is
averaged by a short Hermite series; see `cubature`. Each result comes with the ``rest``: the rows
whose error is not shown to be under `TOLERANCE`, which need the full computation. Whether a row is
among them depends on the fit and that row alone, unless only a sum over the rows is wanted.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesreg.accelerate.taylor import events
from bayesreg.accelerate.taylor.cubature import Cubature, Grid
from bayesreg.accelerate.taylor.polynomial import Polynomial
from bayesreg.accelerate.taylor.whitening_basis import WhiteningBasis
from bayesreg.base import threads
from bayesreg.data.rows import MU, Rows
from bayesreg.model.families import links
from bayesreg.model.families.base import Values
from bayesreg.model.families.binomial import Bernoulli
from bayesreg.model.recipes.recipe import BOUNDS
from bayesreg.model.spec import Spec
from bayesreg.numerics.order_statistics import neighbours

TOLERANCE = 1e-5
FEWEST_ROWS = 10_000
# Past these, a row's third moments or its grid would cost about as much as its draws do.
_MOST_COEFFICIENTS = 80
_MOST_PARAMETERS = 3
_FEWEST_DRAWS = 500
# Smoothing was seen to move a row's LOO score by up to this times var(log density) / draws.
_SMOOTHING = 10
# In a sum, a row may exceed the tolerance by this factor, if the others leave room for its error.
_LEEWAY = 100
# Rows in a block. Threads that work on smaller arrays spend their time waiting for each other.
_BLOCK = 6500
_SINGLE_CELLS = 1 << 18


def obstacle(spec: Spec) -> str | None:
    """Why predictions cannot use Hermite quadrature in place of every draw; None if they can."""
    if spec.scales.n < FEWEST_ROWS:
        return f"fewer than {FEWEST_ROWS:,} rows"
    if spec.recipe.groups:
        return "group effects stay uncertain, so only effects() may be interpolated"
    return None if spec.family.smooth else "the family has a kink"


class HermiteApproximation:
    """The short cuts of one fit. It holds draws but no rows, so it can be sent to a worker."""

    def __init__(self, spec: Spec, draws: np.ndarray) -> None:
        """Keep the model's family, parameter layout and posterior draws, but no rows."""
        self.family = spec.family
        self.layout = spec.layout
        self.draws = draws
        self._cubatures: dict[Any, Cubature | None] = {}

    @classmethod
    def of(cls, spec: Spec, draws: np.ndarray) -> HermiteApproximation | None:
        """The quadrature approximation for a fit; None if its draws are too few to gain."""
        return cls(spec, draws) if len(draws) >= _FEWEST_DRAWS else None

    @threads.single_threaded
    def _cubature(self, rows: Rows, names: Sequence[str], third: bool = True) -> Cubature | None:
        """The cached whitened draws of these parameters; None if too many or degenerate."""
        names = [name for name in names if name != BOUNDS]
        if (
            not rows.x.size
            or len(names) > _MOST_PARAMETERS
            or (third and rows.width > _MOST_COEFFICIENTS)
        ):
            return None
        if (key := tuple(names)) not in self._cubatures:
            axes = WhiteningBasis.of(self.family, self.layout, rows, names, self.draws)
            # A prior may tie coefficients together, so that their draws have no inverse root.
            roots = [root / np.linalg.norm(root, axis=1)[:, None] for root in axes.roots.values()]
            usable = len(axes.indices) < len(self.draws) / 4
            usable = usable and all(np.abs(np.diag(root)).min() > 1e-9 for root in roots)
            self._cubatures[key] = Cubature(axes, self.draws) if usable else None
        if (cubature := self._cubatures[key]) and third:
            if cubature.z.shape[1] > _MOST_COEFFICIENTS + _MOST_PARAMETERS:
                return None
            cubature.moments  # noqa: B018 - once, and not in each thread.
        return cubature if cubature and cubature.inflation else None

    def serves(self, rows: Rows, names: Sequence[str]) -> bool:
        """Whether quadrature can average functions of the parameters ``names`` on these rows."""
        return self._cubature(rows, names) is not None

    def _over(
        self,
        cubature: Cubature,
        rows: Rows,
        each: Callable[[Rows], tuple[Any, Sequence[Polynomial]]],
    ) -> tuple[np.ndarray, list[Polynomial]]:
        """Run ``each`` on blocks of rows; join its tables, and add up its polynomials."""

        def merge(parts: list[Any]) -> tuple[np.ndarray, list[Polynomial]]:
            """Join the blocks' per-row tables, and add up their polynomials."""
            tables, sums = zip(*parts, strict=True)
            return np.hstack(tables), [Polynomial.sum(same) for same in zip(*sums, strict=True)]

        def of_piece(piece: Rows) -> tuple[np.ndarray, list[Polynomial]]:
            """Run ``each`` on one thread's rows, a block at a time, and merge the results."""
            return merge([reduce(lambda a, b: merge([a, b]), map(each, piece.pieces(_BLOCK)))])

        with np.errstate(all="ignore"):
            return merge(threads.parallel_map(of_piece, rows.pieces(max(_BLOCK, len(rows) // 16))))

    @threads.single_threaded
    def summarise(
        self, rows: Rows, kind: str, prob: float, parameter: str | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's posterior mean, sd and interval of a prediction, by quadrature.

        Returns them as (rows, 4), and a mask of the rows that need the full computation instead.
        The interval's ends are those of the predictor's draws, which are selected in float32.
        """
        name = parameter or MU
        single = name not in self.layout.scalars and bool(
            parameter or kind == "link" or self.family.mu_is_mean
        )
        if not single or not (cubature := self._cubature(rows, [name], third=False)):
            return np.empty((len(rows), 4)), np.ones(len(rows), dtype=bool)
        link = "identity" if kind == "link" else self.layout.links.get(name, self.family.link)
        count = len(self.draws)
        at, part = np.divmod(np.array([(1 - prob) / 2, (1 + prob) / 2]) * (count - 1), 1)

        def each(block: Rows) -> np.ndarray:
            """Each row's mean, sd, interval ends, and a flag that is 1 if it is inaccurate."""
            grid = Grid(cubature, block, 4)
            moments, *ends = _order_statistics(grid, at.astype(int), link != "identity")
            (centre,) = grid.centres
            (sd,) = grid.sds
            low, high, values, middle = (
                links.inverse(link, centre[:, None] + sd[:, None] * t)
                for t in (*ends, grid.rule.nodes[0], 0.0)
            )
            mean = centre
            variance = sd**2
            sound = np.ones(len(block), dtype=bool)
            if link != "identity":
                shift, squares = (grid.average((values - middle) ** n, moments) for n in (1, 2))
                mean = middle[:, 0] + shift
                variance = np.maximum(squares - shift**2, 0)
                errors = (
                    grid.error(values),
                    grid.error((values - middle) ** 2) / (2 * variance**0.5),
                )
                sound = np.maximum(*errors) < TOLERANCE * mean
            sd = np.sqrt(variance * count / (count - 1))
            return np.column_stack([mean, sd, low + part * (high - low), ~sound])

        with np.errstate(all="ignore"):
            table = np.vstack(threads.parallel_map(each, rows.pieces(_BLOCK)))
        return table[:, :4], table[:, 4] > 0

    def _densities(self, grid: Grid, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean log-likelihood over the nodes, and the likelihoods relative to it."""
        logs = self.family.logpdf(rows.response[:, None], grid.values)
        level = logs @ grid.rule.powers[:, 0]
        return level, np.exp(logs - level[:, None])

    def log_density(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's log posterior predictive density, by quadrature.

        Also returns each draw's influence on their sum, for its Monte Carlo error, and a mask of
        the rows that need the full computation instead.
        """
        if not (cubature := self._cubature(rows, (MU, *self.family.parameters))):
            return np.empty(len(rows)), np.zeros(len(self.draws)), np.ones(len(rows), dtype=bool)

        def each(block: Rows) -> tuple[Any, list[Polynomial]]:
            """One block's log densities and inaccuracy flags, and its influence polynomial."""
            level, density = self._densities(grid := Grid(cubature, block), block)
            mean = grid.average(density)
            sound = grid.error(density) < TOLERANCE * mean
            influence = grid.total(density / mean[:, None], block.counts * sound, 2)
            return [level + np.log(mean), ~sound], [influence]

        (pointwise, rest), (influence,) = self._over(cubature, rows, each)
        return pointwise, influence.at(cubature.z), rest > 0

    def left_out(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each row's leave-one-out and in-sample log predictive densities, by quadrature.

        Also returns each draw's influence on the total, and a mask of the rows that need the full
        computation instead. The importance weights are not smoothed, which in a narrow posterior
        changes nothing.
        """
        if not (cubature := self._cubature(rows, (MU, *self.family.parameters))):
            none = np.zeros(len(rows))
            return none, none, np.zeros(len(self.draws)), np.ones(len(rows), dtype=bool)

        def each(block: Rows) -> tuple[Any, list[Polynomial]]:
            """One block's two scores and inaccuracy flags, and its influence polynomial."""
            level, density = self._densities(grid := Grid(cubature, block), block)
            mean = grid.average(density)
            weight = grid.average(weights := 1 / density)
            errors = np.maximum(grid.error(density) / mean, grid.error(weights) / weight)
            sound = errors + np.log(mean * weight) * _SMOOTHING / len(self.draws) < TOLERANCE
            influence = grid.total(1 - weights / weight[:, None], block.counts * sound, 2)
            return [level - np.log(weight), level + np.log(mean), ~sound], [influence]

        (elpd, fitted, rest), (influence,) = self._over(cubature, rows, each)
        return elpd, fitted, influence.at(cubature.z), rest > 0

    def totals(
        self, rows: Rows, names: Sequence[str], functions: Callable[[Rows, Values], Sequence[Any]]
    ) -> tuple[np.ndarray | float, np.ndarray]:
        """Approximate the weighted sum over rows of some ``functions``, for each draw.

        They are functions of the parameters ``names``. Also returns a mask of the rows that were
        left out as inaccurate; see `_summable`.
        """
        if not (cubature := self._cubature(rows, names)):
            return 0.0, np.ones(len(rows), dtype=bool)
        sums, rest = self._sums(cubature, rows, functions)
        with np.errstate(all="ignore"):
            return np.array([polynomial.at(cubature.z) for polynomial in sums]), rest

    def _sums(
        self, cubature: Cubature, rows: Rows, functions: Callable[[Rows, Values], Sequence[Any]]
    ) -> tuple[list[Polynomial], np.ndarray]:
        """The `totals` as cubics in the whitened parameters, and the rows that are left out."""

        def each(block: Rows) -> tuple[Any, list[Polynomial]]:
            """One block's inaccuracy flags, and each function's sum as a polynomial."""
            grid = Grid(cubature, block)
            shape = len(block), len(grid.rule.rest)
            results = [np.broadcast_to(v, shape) for v in functions(block, grid.values)]
            sizes = np.nan_to_num([np.abs(v).mean(axis=1) for v in results], posinf=0)
            sound = _summable(np.array([grid.error(v) for v in results]), sizes, block.counts)
            return [~sound], [grid.total(values, block.counts * sound) for values in results]

        (rest,), sums = self._over(cubature, rows, each)
        return sums, rest > 0

    def log_likelihood(self, rows: Rows) -> tuple[Cubic | None, np.ndarray]:
        """The total log-likelihood as a cubic, and a mask of the rows that it leaves out.

        The errors of many rows can add up, so the caller must check it against exact values.
        """
        if not (cubature := self._cubature(rows, (MU, *self.family.parameters))):
            return None, np.ones(len(rows), dtype=bool)
        family = self.family
        (polynomial,), rest = self._sums(
            cubature, rows, lambda block, values: [family.logpdf(block.response[:, None], values)]
        )
        return Cubic(cubature.axes, polynomial), rest

    @threads.single_threaded
    def event_counts(self, rows: Rows, cells: np.ndarray, seed: int) -> np.ndarray | None:
        """Simulate binary responses, and count the events in each cell, as (cells, draws).

        ``cells`` numbers each row's cell, from 0. It is None for any other response.
        """
        if type(self.family) is not Bernoulli:
            return None
        if not (cubature := self._cubature(rows, [MU], third=False)):
            return None

        def of_piece(at: np.ndarray) -> np.ndarray:
            """The counts among the rows ``at``, from a random stream of their own."""
            rng = np.random.Generator(np.random.SFC64([seed, 1, at[0]]))
            return events.count(cubature, rows.take(at), rng)

        members = (np.flatnonzero(cells == cell) for cell in range(cells.max() + 1))
        pieces = [p for at in members for p in np.array_split(at, -(-len(at) // _BLOCK))]
        counts = np.zeros((cells.max() + 1, len(self.draws)))
        np.add.at(counts, cells[[at[0] for at in pieces]], threads.parallel_map(of_piece, pieces))
        return counts


class Cubic(NamedTuple):
    """A polynomial in the whitened parameters, as a function of theta."""

    axes: WhiteningBasis
    polynomial: Polynomial

    def at(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its value at each row of ``theta``, and that row's squared distance from the centre."""
        z = self.axes.whiten(theta)
        return self.polynomial.at(z), np.vecdot(z, z)


def _summable(errors: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A mask of the rows whose ``errors``, as (functions, rows), are small enough for a sum.

    A row's error is judged against the size of its own values, or of an average row's. Rows with
    larger errors are added for as long as each sum's error is under `TOLERANCE` of its size.
    """
    usual = (sizes @ counts / max(counts.sum(), 1))[:, None]
    sound = (errors <= TOLERANCE * np.maximum(sizes, usual)).all(axis=0)
    relative = np.where(errors == 0, 0, errors / usual).max(axis=0)
    spare = TOLERANCE * counts.sum() - counts[sound] @ relative[sound]
    others = np.flatnonzero(~sound & (relative < _LEEWAY * TOLERANCE))
    others = others[np.argsort(relative[others])]
    sound[others] = np.cumsum(counts[others] * relative[others]) <= spare
    return sound


def _order_statistics(grid: Grid, places: np.ndarray, higher: bool) -> list[np.ndarray]:
    """For each row, four moments of its standardised predictor and its order statistics.

    Those are the values of the two ranks ``places`` among the draws, and the next larger values.
    """
    z = grid.cubature.singles
    count = len(grid.sds[0])
    low, high = places.tolist()
    # Less a shift, the bits of floats put both tails last, so that one selection finds the two.
    spare = int(low + 2 + 3.5 * np.sqrt(low + 2))
    shift = -special.ndtri(min(spare / z.shape[1], 0.5))
    z = np.vstack([z, np.full(z.shape[1], -shift, np.float32)])
    units = np.ones((count + -count % 8, len(z)), dtype=np.float32)
    units[:count, :-1] = grid.units[0].T
    size = max(_SINGLE_CELLS // z.shape[1] // 8, 1) * 8
    first = max(z.shape[1] - 2 * spare, 0)
    sums = np.zeros((2, len(units)))
    ends = np.empty((len(units), 4))
    work = np.empty((2, size, z.shape[1]), np.float32)
    ranks = np.array([first + low, first + low + 1, high, min(high + 1, z.shape[1] - 1)])

    def projected(at: slice) -> np.ndarray:
        """The draws of these rows' standardised predictors, shifted, as (rows, draws)."""
        t = work[0, : len(units[at])]
        # BLAS rounds a row by its place in a product, unless that is no larger than its tiles.
        np.matmul(units[at].reshape(-1, 8, len(z)), z, out=t.reshape(-1, 8, z.shape[1]))
        return t

    for at in (slice(start, start + size) for start in range(0, count, size)):
        t = projected(at)
        if higher:
            squares = np.square(t, out=work[1, : len(t)])
            sums[:, at] = np.vecdot(squares, t), np.vecdot(squares, squares)
        t.view(np.int32).partition(first, axis=1)
        t[:, first:].sort(axis=1)
        ends[at] = t.take(ranks, axis=1)
    short = (ends[:, 1] >= 0) | (ends[:, 2] < 0)
    for start in 8 * np.unique(np.flatnonzero(short) // 8):
        at = slice(start, start + 8)
        ends[at] = np.dstack(neighbours(projected(at), places)).reshape(-1, 4)
    third, fourth = sums[:, :count] / z.shape[1]
    third += 3 * shift + shift**3
    fourth += 4 * shift * third - 6 * shift**2 - shift**4
    moments = np.column_stack([np.tile([1.0, 0, 1], (count, 1)), third, fourth])
    return [moments, ends[:count, ::2] + shift, ends[:count, 1::2] + shift]
