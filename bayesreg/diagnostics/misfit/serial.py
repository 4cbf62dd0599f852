"""Whether neighbouring rows have like residuals."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product, takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.data.rows import HIGH, LEAST, LOW, MOST
from bayesreg.diagnostics.misfit.finding import NARROW, Finding
from bayesreg.diagnostics.misfit.noise import standardised
from bayesreg.diagnostics.misfit.sample import Sample

LARGE = 0.1
_FEWEST_PAIRS = 8
_MOST_COLUMNS = 100
_MOST_LAGS = 500
# A few steps the wrong way do not undo a sort.
_STRAYS = 0.05
_BOUNDS = (LEAST, MOST, LOW, HIGH)
SORTED = (
    "The rows are sorted by the response, which hides any serial correlation. If they have an "
    "order in time, pass its column to fit.checks as order=."
)
BY_WEIGHT = (
    "The rows are sorted by their weights or trials, which hides any serial correlation. If they "
    "have an order in time, pass its column to fit.checks as order=."
)
TABULATED = "The rows are counts of each outcome, so they have no order to check."


class Serial(NamedTuple):
    """The check of serial correlation in a ``sequence`` of units, and each one's ``series``.

    ``residuals`` are theirs, standardised, as units by draws. In a panel, ``within`` is the column
    that tells the series apart.
    """

    finding: Finding
    sequence: np.ndarray
    series: np.ndarray
    residuals: np.ndarray
    within: str | None = None

    def correlations(self, values: np.ndarray, lags: int) -> Iterator[float]:
        """The autocorrelations of standardised ``values`` in this sequence, from lag 1 on."""
        for lag in range(1, min(lags, len(values) - 1) + 1):
            if not (same := self.series[lag:] == self.series[:-lag]).any():
                return
            yield float((values[lag:] * values[:-lag])[same].mean())

    def narrowness(self, x: np.ndarray | None = None) -> float:
        """How many times too narrow the interval of the mean is, or that of the slope of ``x``.

        The variance grows by 1 + 2 sum_k r_k s_k, where r and s are the autocorrelations of the
        residuals and of x. The sum stops where r first falls to zero.
        """
        every = self.correlations(self.residuals[:, :2], min(len(self.sequence) // 4, _MOST_LAGS))
        own = np.array([*takewhile(lambda r: r > 0, every)])
        pairs = np.ones(len(own))
        if x is not None:
            pairs = np.array([*self.correlations(standardised(x[self.sequence]), len(own))])
        # In short series, few rows have a neighbour at a long lag.
        lengths = np.bincount(self.series)
        share = [(lengths - lag).clip(0).sum() / lengths.sum() for lag in range(1, len(own) + 1)]
        return float(np.sqrt(max(1 + 2 * (own * pairs) @ share, 0.0)))

    def explains(self, level: np.ndarray) -> bool:
        """Whether autocorrelation alone explains why rows with the same group code are alike.

        It does if the groups in ``level`` are stretches of the series, with no jump between them.
        """
        if not self.finding.failed or self.finding.statistic < 0 or self.within:
            return False
        level = level[self.sequence] + 1
        e = self.residuals.mean(axis=1)
        between = np.diff(level) != 0
        jumps = np.diff(e) ** 2
        if not 0 < between.mean() < 0.6:
            return False
        ratio = jumps[between].mean() / (jumps[~between].mean() + 1e-300)
        breaks = special.chdtrc(between.sum(), between.sum() * ratio) < 0.002
        counts = np.bincount(level)
        rest = e - (np.bincount(level, e) / np.maximum(counts, 1))[level]
        # Taking out each level's mean leaves a correlation of about -1 / size by itself.
        left = (rest[1:] @ rest[:-1]) / (rest @ rest + 1e-300) + (counts > 0).sum() / len(e)
        inside = left > max(2 / np.sqrt(len(e)), 0.4 * self.finding.statistic)
        return bool(not breaks and (inside or _fades(standardised(e), level)))

    def inflation(self, weights: np.ndarray) -> float:
        """How much an AR(1) process of this correlation raises the variance of a weighted sum."""
        from scipy import signal

        weights = weights[self.sequence]
        rho = min(self.finding.statistic, 0.95)
        earlier = signal.lfilter([1.0], [1.0, -rho], weights)
        return max(2 * (weights @ earlier) / (weights @ weights + 1e-300) - 1, 1.0)


def _fades(e: np.ndarray, level: np.ndarray) -> bool:
    """Whether an AR(1) process fits standardised residuals better than clusters by ``level`` do.

    It compares two Gaussian likelihoods, each with independent noise and at its best variance:
    Whittle's for an AR(1) process, and that of an effect for each level.
    """
    size = len(e)
    shares = np.linspace(0.05, 0.95, 10)[:, None]
    counts = np.bincount(level)
    sums = np.bincount(level, e)
    ratios = shares / (1 - shares)
    squares = e @ e - (ratios * sums**2 / (1 + ratios * counts)).sum(axis=1)
    clusters = size * np.log(squares / size) + np.log1p(ratios * counts).sum(axis=1)
    power = np.abs(np.fft.fft(e)) ** 2 / size
    cosines = np.cos(2 * np.pi * np.fft.fftfreq(size))

    def series(rho: float) -> float:
        """Whittle's deviance of an AR(1) process plus noise, at its best variance."""
        spectra = 1 + ratios * (1 - rho**2) / (1 - 2 * rho * cosines + rho**2)
        return (size * np.log((power / spectra).mean(axis=1)) + np.log(spectra).sum(axis=1)).min()

    # These are deviances, and the series has one parameter more.
    return bool(min(map(series, (0.3, 0.5, 0.7, 0.8, 0.9, 0.95))) + 2 < clusters.min())


def _drifts(x: np.ndarray, steps: np.ndarray) -> bool:
    """Whether ``x`` has a trend, by the turning-point test on the differences in ``steps``."""
    sign = np.sign(np.diff(x)) * steps
    turns = (pairs := sign[1:] * sign[:-1])[pairs != 0] < 0
    return bool(2 / 3 * len(turns) - turns.sum() > 3 * np.sqrt(8 / 45 * len(turns)))


def _directions(steps: np.ndarray) -> list[Any]:
    """The numbers of steps that go up and that go down, the smaller first."""
    return sorted([(steps > 0).sum(), (steps < 0).sum()])


def _sorted_steps(sample: Sample, at: np.ndarray) -> np.ndarray | None:
    """Detect a table sorted by its response, which would fake serial correlation.

    Returns a mask of the consecutive pairs of rows that were sorted: all, or those within one value
    of a column. None if there was no sort. A series that grows is in that order too, but then some
    predictor drifts along with it.
    """
    rows = sample.rows.take(at)
    predictors = sample.variables
    left = sample.frame[list(sample.spec.recipe.response_columns)]
    divisors = [known for name, known in rows.known.items() if name not in _BOUNDS]
    forms = [rows.response, *left.select_dtypes(float).to_numpy()[at].T]
    if LEAST in rows.known:  # A table may be sorted by its censoring.
        forms.append(1.0 * (rows.known[LEAST] < rows.known[MOST]))
    forms += [rows.response / np.maximum(known, 1e-300) for known in divisors]
    forms += [] if rows.offset is None else [rows.response * np.exp(-rows.offset.clip(-99, 99))]
    same = {v: np.diff(v.values[at]) == 0 for v in predictors}
    whole = np.ones(len(at) - 1, bool)
    runs = [whole, np.all([whole, *same.values()], axis=0)]
    runs += [np.all([whole, *(same[v] for v in predictors if v.levels)], axis=0)]
    for _, values in islice(sample.table.items(), _MOST_COLUMNS):
        with suppress(TypeError, NotImplementedError):  # A column may hold lists.
            runs.append(np.diff(pd.factorize(values)[0][at]) == 0)
    runs = sorted((inside for inside in runs if inside.mean() > 0.25), key=np.sum, reverse=True)
    for inside, form in product(runs, forms):
        strays, most = _directions(step := np.sign(np.diff(form)) * inside)
        # Runs in which the response hardly changes are clusters, and prove no sorting.
        if most < max((np.diff(inside, prepend=False) & inside).sum() / 2, 1):
            continue
        numbers = (v.values[at] for v in predictors if not v.levels)
        allowed = (_STRAYS if inside.all() else 2 * _STRAYS) * most
        if strays <= allowed and not any(_drifts(x, step != 0) for x in numbers):
            return inside
    return None


def _orderings(
    sample: Sample, units: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray, str | None]]:
    """Yield each order of the rows to test for autocorrelation: overall, then within panels.

    Each is (row positions in order, each one's series, the name of the panel's column or None).
    """
    if (time := sample.time) is not None:
        units = rng.permutation(units)  # The table's order must not break ties.
        units = units[np.argsort(time[units], kind="stable")]
    yield units, np.zeros_like(units), None
    if time is None:
        return
    tied = len(np.unique(time[units])) < len(units)
    for x in (x for x in sample.variables if x.levels):
        chain = units[np.argsort(x.values[units], kind="stable")]
        series = x.values[chain]
        # A factor with one row at each time tells the series of a panel apart.
        if x.role == "group" or (tied and np.diff(time[chain])[np.diff(series) == 0].all()):
            yield chain, series, x.name


def _correlation(z: np.ndarray, chain: np.ndarray, inside: np.ndarray) -> tuple[float, float]:
    """Test the lag-one autocorrelation of residuals ``z``. Returns (p-value, correlation).

    ``chain`` orders the rows, and the mask ``inside`` picks the consecutive pairs that count.
    """
    products = (z[chain[1:]] * z[chain[:-1]])[inside]
    rho = products.mean(axis=0)
    error = np.maximum((products**2).mean(axis=0), 1)
    normal = (rho + 1 / len(chain)) * np.sqrt(len(products) / error)
    return float(2 * special.ndtr(-abs(normal.mean()))), float(rho.mean().clip(-1, 1))


def _sorted_by_weight(sample: Sample, at: np.ndarray) -> bool:
    """Whether the rows are in order of their weights or trials, which may follow the outcome."""
    for sizes in (sample.source.rows.counts[sample.at[at]], sample.rows.trials[at]):
        strays, most = _directions(np.diff(sizes))
        if most and strays <= _STRAYS * most:
            return True
    return False


def check(z: np.ndarray, sample: Sample, rng: np.random.Generator) -> Serial | None:
    """Test the lag-one correlation of the residuals ``z``, rows by draws; None without an order.

    The rows of a tabulated sample are counts of each outcome, and always pass.
    """
    # The repeats of a weighted row are not its neighbours.
    units = sample.firsts
    if len(units) <= _FEWEST_PAIRS or sample.why_unordered:
        return None
    z = (z - z[units].mean(axis=0)) / (z[units].std(axis=0) + 1e-300)
    tried = []
    for chain, series, within in _orderings(sample, units, rng):
        adjacent = (np.diff(series) == 0) & (np.diff(sample.run[chain]) == 0)
        if adjacent.sum() >= _FEWEST_PAIRS:
            tried.append((*_correlation(z, chain, adjacent), chain, series, within))
    p_value, rho, chain, series, within = min(tried, key=lambda one: one[0])
    where = "in the table's order" if sample.time is None else "in time"
    where += f", within {within}," if within else ""

    def judged(p_value: float, rho: float, note: str = "", *, blind: bool = False) -> Finding:
        """The finding, with its sentence, of a lag-one correlation ``rho``."""
        words = (
            f"The residuals of rows that are neighbours {where} have a correlation of {rho:.2f}."
        )
        return Finding("serial", "", rho, p_value, abs(rho) >= LARGE, words, note=note, blind=blind)

    finding = judged(min(p_value * len(tried), 1.0), rho)
    if sample.tabulated:
        finding = judged(1.0, 0.0, TABULATED)
    elif finding.significant and sample.time is None:
        if (steps := _sorted_steps(sample, chain)) is not None:
            # Shuffling undoes the sort, and leaves what the rows of one run have in common.
            run = np.append(0, np.cumsum(~steps))
            chain = chain[np.lexsort((rng.random(len(chain)), run))]
            left = (1.0, 0.0) if steps.all() else _correlation(z, chain, np.ones_like(steps))
            finding = judged(*left, SORTED, blind=True)
        elif _sorted_by_weight(sample, chain):
            finding = judged(1.0, 0.0, BY_WEIGHT, blind=True)
    serial = Serial(finding, chain, series, z[chain], within)
    if not finding.significant or finding.statistic < 0:
        return serial
    # A slight correlation that lasts over many rows narrows the intervals as much as a strong one.
    factor = serial.narrowness()
    words = f"{finding.words} The intervals are then up to {factor:.1f} times too narrow."
    large = finding.large or factor >= NARROW
    return serial._replace(finding=replace(finding, words=words, large=large))
