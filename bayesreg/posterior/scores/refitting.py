"""The same model on some of its rows, for cross-validation and for growing subsets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from bayesreg import inference
from bayesreg.base.errors import (
    ApproximationWarning,
    BayesRegError,
    ConvergenceWarning,
    DataWarning,
    collecting,
    warn,
)
from bayesreg.data.rows import Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.model import identifiability
from bayesreg.model.sources.base import InMemory
from bayesreg.model.sources.reader import Reader
from bayesreg.model.spec import Spec

_WRITTEN_OUT, _MOST_UNITS = 10**6, 10**9


def deal(counts: np.ndarray, sizes: Iterable[int], seed: int) -> Iterator[np.ndarray]:
    """Deal the rows' units at random into hands of ``sizes``; yields each hand's units per row."""
    rng, left = np.random.default_rng(seed), counts.astype(np.int64)
    if left.sum() <= max(_WRITTEN_OUT, len(left)):
        # Written out, so that weights and repeated rows give the very same hands.
        deck = rng.permutation(np.repeat(np.arange(len(left)), left))
        for size in sizes:
            hand, deck = deck[:size], deck[size:]
            yield np.bincount(hand, minlength=len(left)).astype(float)
        return
    if left.sum() >= _MOST_UNITS:
        raise BayesRegError(
            f"The weights add up to {left.sum():,}; fewer than {_MOST_UNITS:,} units can be split "
            f"at random. Hold out rows yourself and use test_log_likelihood()."
        )
    for size in sizes:
        hand = rng.multivariate_hypergeometric(left, size)
        left -= hand
        yield hand.astype(float)


def subset(spec: Spec, counts: np.ndarray) -> Spec:
    """The model on ``counts`` units of each row, with priors, factors and transforms frozen."""
    kept = counts > 0
    frame = spec.table[kept]
    recipe = spec.recipe.with_levels(frame)
    rows = recipe.encode(frame) if recipe.groups else spec.training.take(kept)
    rows = rows if rows.weights is None else replace(rows, weights=counts[kept])
    source = InMemory(Reader(recipe, spec.family), frame, encoded=rows)
    other = replace(spec, recipe=recipe, source=source)
    # Callers speak of collinear columns once, not once for each subset.
    with collecting(DataWarning):
        identifiability.check(other)
    return other


def without(posterior: Posterior, held: np.ndarray, what: str) -> tuple[Posterior, Rows]:
    """Fit again without ``held`` units of each row; also gives those units, encoded alike."""
    spec = posterior.spec
    left = spec.training.counts - held
    if not left.any():
        raise BayesRegError(f"No rows are left without {what}; cross-validation needs at least 2.")
    try:
        other = inference.run(subset(spec, left), posterior.method, **posterior.options)
    except BayesRegError as error:
        raise BayesRegError(f"The model cannot be fitted without {what}. {error}") from None
    return other, replace(other.spec.recipe.encode(spec.table[held > 0]), weights=held[held > 0])


class RefitDiagnostics:
    """Collects what went wrong in many refits, to warn of each kind once."""

    def __init__(self, spec: Spec) -> None:
        self._rank, self._count = spec.moments.rank, 0
        self._failed: list[tuple[str, Posterior]] = []
        self._failures = 0
        self._undetermined: list[str] = []

    def note(self, what: str, refit: Posterior) -> None:
        """Look at the fit made without ``what``."""
        self._count += 1
        if refit.diagnostics.problems:
            self._failures += 1
            self._failed = self._failed or [(what, refit)]
        if refit.spec.moments.rank < self._rank:
            self._undetermined.append(f"without {what}, {identifiability.collinearity(refit.spec)}")

    def announce(self, prefix: str = "") -> bool:
        """Warn, and say whether a refit failed a check."""
        if self._undetermined:
            warn(
                f"{prefix}In {len(self._undetermined):,} of {self._count:,} refits the rows do not "
                f"determine every coefficient, as when a factor's level is held out whole: "
                f"{self._undetermined[0]}. The prior then predicts those rows, so their scores "
                f"depend on it. Merge rare levels, or use a group term (1 | g).",
                DataWarning,
            )
        for what, refit in self._failed:
            checks = refit.diagnostics
            warn(
                f"{prefix}{self._failures:,} of {self._count:,} refits failed a check, so their "
                f"scores are in doubt. Without {what}: {checks.problems[0]}",
                ConvergenceWarning if checks.pareto_k is None else ApproximationWarning,
            )
        return bool(self._failures)
