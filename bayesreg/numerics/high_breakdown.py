"""High-breakdown fits of a linear predictor: starts that a cluster of outliers does not attract.

As in the FAST-S algorithm (Salibian-Barrera and Yohai, 2006), many subsets of the rows are each
improved by a few reweighted least-squares steps, and only the best are iterated further.
"""

from __future__ import annotations

import numpy as np

# Multiplications that one step over all subsets may take.
_BUDGET = 2e8
_RANDOM = 150
_FINALISTS = 12
_KEPT = 3


def _subsets(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Subsets by rows, as weights. With many columns, random ones are rarely free of outliers."""
    (n, width) = x.shape
    rng = np.random.default_rng(0)
    both = np.column_stack([y, x])
    away = np.abs(both - np.median(both, axis=0))
    away /= np.where((spread := np.quantile(away, 0.75, axis=0)) > 0, spread, np.inf)
    orthogonal = np.linalg.svd(x, full_matrices=False)[0]
    leverage = (orthogonal**2).sum(axis=1)
    residual = y - orthogonal @ (y @ orthogonal)
    remote = [(away**2).sum(axis=1), (away[:, 1:] ** 2).sum(axis=1), leverage]
    sides = [sign * key for key in (residual, y - residual, *both.T) for sign in (1, -1)]
    subsets = [np.ones(n), *(key <= np.median(key) for key in (*remote, *sides))]
    subsets += [rng.permutation(n) <= width for _ in range(_RANDOM)]
    return np.array(subsets[: max(8, int(_BUDGET / (n * width**2)))], dtype=float)


def _solve(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted least squares for each row of ``weights``; what a subset leaves open stays 0."""
    gram = np.array([(x.T * w) @ x for w in weights])
    size = np.einsum("kii->ki", gram)
    size += 1e-9 * size + 1e-12
    return np.linalg.solve(gram, ((weights * y) @ x)[..., None])[..., 0]


def _improve(
    x: np.ndarray, y: np.ndarray, coef: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Reweight and refit; gives coefficients and scales, in the order of a Cauchy likelihood."""
    middle = min((len(y) + x.shape[1]) // 2, len(y) - 1)
    for step in range(steps + 1):
        errors = np.abs(y - coef @ x.T)
        scales = np.partition(errors, middle, axis=1)[:, middle]
        # Where most rows are fitted exactly, the nearest of the others sets the scale.
        others = np.where(errors > 1e-7 * errors.mean(axis=1, keepdims=True), errors, np.inf)
        scales = np.maximum(scales, np.nan_to_num(others.min(axis=1), posinf=1.0))
        squares = (errors / scales[:, None]) ** 2
        if step < steps:
            coef = _solve(x, y, (1 + squares / 4) ** -2)
    order = np.argsort(np.log1p(squares).mean(axis=1) + np.log(scales))
    return coef[order], scales[order]


def fits(x: np.ndarray, y: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """A few distinct (coefficients, sd of the rows that they fit), for standardised ``x``."""
    coef = _improve(x, y, _solve(x, y, _subsets(x, y)), 2)[0]
    # The best few are often one fit many times over, so the runners-up must differ from it.
    finalists = coef[_distinct(x, y, coef, _FINALISTS)]
    coef, scales = _improve(x, y, finalists, 12)
    return [(coef[k], 1.48 * float(scales[k])) for k in _distinct(x, y, coef, _KEPT)]


def _distinct(x: np.ndarray, y: np.ndarray, coef: np.ndarray, most: int) -> list[int]:
    """The first fits that differ from all before them by more than the best one's noise."""
    fitted = coef @ x.T
    kept = [0]
    noise = np.quantile(np.abs(y - fitted[0]), 0.6)
    for k in range(1, len(coef)):
        if len(kept) < most and np.abs(fitted[kept] - fitted[k]).max(axis=1).min() > 3 * noise:
            kept.append(k)
    return kept
