"""ESS and R-hat of thousands of parameters at once (Vehtari et al., 2021).

They equal ArviZ's, which takes one parameter at a time, and would take longer than the sampling.
The tail ESS is at the 5% and 95% quantiles: ``prob=(0.05, 0.95)``, not ArviZ's default.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import special

from bayesreg.base import threads

type Columns = dict[str, np.ndarray]

_BLOCK = 32
# Good chains forget within this many lags. The others take a Fourier transform.
_LAGS = 24


def series(theta: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The parameters ``at`` of (chain, draw, index), rearranged as (index, chain, draw)."""
    return np.ascontiguousarray(np.moveaxis(theta[..., at], -1, 0))


def in_blocks(function: Callable[[np.ndarray], Columns], indices: np.ndarray) -> Columns:
    """Apply ``function`` to a few indices at a time, on all cores, and join its columns."""
    parts = threads.parallel_map(function, np.split(indices, range(_BLOCK, len(indices), _BLOCK)))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _split(values: np.ndarray) -> np.ndarray:
    """Split each chain into its two halves, dropping the middle draw of an odd length."""
    half = values.shape[-1] // 2
    if 2 * half < values.shape[-1]:
        values = np.delete(values, half, axis=-1)
    return values.reshape(len(values), -1, half)


def _variances(centred: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance within chains, and the pooled one."""
    count = centred.shape[-1]
    flat = centred.reshape(len(centred), -1)
    within = np.vecdot(flat, flat) / flat.shape[1]
    return within * count / (count - 1), within + means.var(axis=(1, 2), ddof=1)


def _ess_from_all_lags(chains: np.ndarray) -> float:
    """`_ess` of one (chain, draw) series, however slowly it forgets."""
    if np.ptp(chains) < 1e-15:
        return chains.size
    count = chains.shape[1]
    means = chains.mean(axis=1, keepdims=True)
    within, pooled = _variances((chains - means)[None], means[None])
    power = np.abs(np.fft.rfft(chains - means, 2 * count)) ** 2
    covariances = np.fft.irfft(power.mean(axis=0))[:count] / count
    correlations = 1 - (within - covariances) / pooled
    correlations[0] = 1
    pairs = correlations[: 2 * max((count - 1) // 2, 1)].reshape(-1, 2).sum(axis=1)
    # The sum stops at the first pair that is not positive, or else at the last.
    stop = np.append(pairs[:-1] > 0, False).argmin()
    even = correlations[2 * stop]
    last = even if pairs[stop] >= 0 else np.maximum(even, 0)
    time = 2 * np.minimum.accumulate(pairs[:stop]).sum() - 1 + last
    return chains.size / np.maximum(time, 1 / np.log10(chains.size))


def _ess(values: np.ndarray) -> np.ndarray:
    """The effective sample size of each (chain, draw) series, by Geyer's monotone sequence."""
    size = values[0].size
    count = values.shape[-1]
    means = values.mean(axis=-1, keepdims=True)
    centred = values - means
    within, pooled = _variances(centred, means)
    ess = np.full(len(values), np.nan)
    active = np.flatnonzero(pooled > 1e-20)
    total = np.zeros(len(values))
    least = np.full(len(values), np.inf)
    centred = centred[active] if len(active) < len(values) else centred

    def correlation(lag: int) -> np.ndarray:
        """The autocorrelation at this lag of each series that is still being summed."""
        products = np.vecdot(centred[..., lag:], centred[..., : count - lag]).sum(axis=1)
        return 1 - (within[active] - products / size) / pooled[active]

    for lag in range(0, min(_LAGS, count - 4), 2):
        even = correlation(lag) if lag else np.ones(len(active))
        pair = even + correlation(lag + 1)
        time = 2 * total[active] - 1 + np.maximum(even, 0)
        ess[active] = np.where(pair < 0, size / np.maximum(time, 1 / np.log10(size)), np.nan)
        least[active] = np.minimum(least[active], pair)
        total[active] += least[active]
        if not (going := pair > 0).all():
            active = active[going]
            centred = centred[going]
        if not len(active):
            break
    for k in np.flatnonzero(np.isnan(ess)):
        ess[k] = _ess_from_all_lags(values[k].astype(float))
    return ess


def _r_hat(values: np.ndarray) -> np.ndarray:
    """The potential scale reduction of each (chain, draw) series."""
    means = values.mean(axis=-1, keepdims=True)
    within, pooled = _variances(values - means, means)
    return np.sqrt(pooled / within)


@lru_cache(maxsize=4)
def _scores(size: int) -> np.ndarray:
    """The normal score of each whole and half rank."""
    return special.ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


def _ranked(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's normal scores, in which ties share their mean rank; and the row sorted."""
    size = values.shape[1]
    table = _scores(values.shape[1])
    order = values.argsort(axis=1) + np.arange(0, values.size, size)[:, None]
    ordered = values.take(order)
    scores = np.empty(values.size)
    scores[order] = table[::2]
    row, place = np.divmod(np.flatnonzero(ordered[:, 1:] == ordered[:, :-1]), size - 1)
    if len(tied := row * size + place):
        starts = np.flatnonzero(np.diff(tied, prepend=-2) > 1)
        lengths = np.diff(starts, append=len(tied))
        shared = np.repeat(table[2 * place[starts] + lengths], lengths)
        scores[order.take(tied)] = scores[order.take(tied + 1)] = shared
    return scores.reshape(values.shape), ordered


def ess_mean(values: np.ndarray) -> np.ndarray:
    """The ESS of the mean, from (index, chain, draw)."""
    centred = values - values.mean(axis=(1, 2), keepdims=True)
    with np.errstate(all="ignore"):
        return _ess(_split(centred / (np.abs(centred).max(axis=(1, 2), keepdims=True) + 1e-300)))


def ess_bulk(values: np.ndarray) -> np.ndarray:
    """The ESS of the draws' normal scores, from (index, chain, draw)."""
    split = _split(values)
    with np.errstate(all="ignore"):
        return _ess(_ranked(split.reshape(len(split), -1))[0].reshape(split.shape))


def of_series(values: np.ndarray) -> Columns:
    """Bulk and tail ESS and rank R-hat, from (index, chain, draw)."""
    split = _split(values)
    flat = split.reshape(len(split), -1)
    with np.errstate(all="ignore"):
        bulk, ordered = _ranked(flat)
        middle = ordered.shape[1] // 2
        folded = _ranked(np.abs(flat - ordered[:, middle - 1 : middle + 1].mean(axis=1)[:, None]))[
            0
        ]
        if values.size > split.size:
            ordered = np.sort(values.reshape(len(values), -1), axis=1)
        # Between two draws, the lower one marks off the same draws as the quantile does.
        ends = (ordered[:, int(p * (ordered.shape[1] - 1)), None, None] for p in (0.05, 0.95))
        tail = np.minimum(*(_ess(1.0 * (split <= end)) for end in ends))
        r_hat = np.maximum(*(_r_hat(scores.reshape(split.shape)) for scores in (bulk, folded)))
        return {"ess_bulk": _ess(bulk.reshape(split.shape)), "ess_tail": tail, "r_hat": r_hat}


def of(theta: np.ndarray) -> Columns:
    """Bulk ESS, tail ESS and R-hat of every parameter of (chain, draw, index)."""
    return in_blocks(lambda at: of_series(series(theta, at)), np.arange(theta.shape[-1]))
