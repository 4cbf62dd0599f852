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
from bayesreg.base.problems import FitChecks
from bayesreg.data.rows import Rows
from bayesreg.data.units import Units
from bayesreg.inference.posterior import Posterior
from bayesreg.model import identifiability
from bayesreg.model.sources.base import InMemory
from bayesreg.model.sources.reader import Reader
from bayesreg.model.spec import Spec
from bayesreg.posterior.prediction import predictive_of
from bayesreg.posterior.prediction.from_draws import LogDensity

_WRITTEN_OUT = 10**6
_MOST_UNITS = 10**9


def random_split(units: Units, sizes: Iterable[int], seed: int) -> Iterator[np.ndarray]:
    """Split rows at random into disjoint parts of ``sizes``; a row of weight w is w repeats.

    For each part it yields the number of each row's repeats that the part holds.
    """
    rng = np.random.default_rng(seed)
    left = units.weights.astype(np.int64)
    if left.sum() <= max(_WRITTEN_OUT, len(left)):
        # Written out, so that weights and repeated rows give the very same parts.
        shuffled = rng.permutation(np.repeat(np.arange(len(left)), left))
        for size in sizes:
            part = shuffled[:size]
            shuffled = shuffled[size:]
            yield np.bincount(part, minlength=len(left)).astype(float)
        return
    if left.sum() >= _MOST_UNITS:
        raise BayesRegError(
            f"The weights add up to {left.sum():,}; fewer than {_MOST_UNITS:,} units can be split "
            f"at random. Hold out rows yourself and use test_log_likelihood()."
        )
    for size in sizes:
        part = rng.multivariate_hypergeometric(left, size)
        left -= part
        yield part.astype(float)


def subset(spec: Spec, counts: np.ndarray) -> Spec:
    """The model on ``counts`` repeats of each row, with priors, factors and transforms frozen."""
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
    """Fit again without ``held`` repeats of each row, by the fit's own method and options.

    Returns the refit, and the held-out rows encoded for it. ``what`` names them in an error.
    """
    spec = posterior.spec
    left = spec.training.counts - held
    if not left.any():
        raise BayesRegError(f"No rows are left without {what}; cross-validation needs at least 2.")
    try:
        other = inference.run(subset(spec, left), posterior.method, **posterior.options)
    except BayesRegError as error:
        raise BayesRegError(f"The model cannot be fitted without {what}. {error}") from None
    return other, replace(other.spec.recipe.encode(spec.table[held > 0]), weights=held[held > 0])


class Refits:
    """Refits a posterior without some rows, many times, and warns of each kind of trouble once."""

    def __init__(self, posterior: Posterior) -> None:
        """Keep the full-data posterior, and start an empty record of the refits' problems."""
        self._posterior = posterior
        self._count = 0
        self._failed: list[tuple[str, FitChecks]] = []
        self._undetermined: list[str] = []

    def score(self, held: np.ndarray, what: str) -> tuple[Posterior, LogDensity]:
        """Refit `without` some rows, and return the refit with its log densities of those rows."""
        refit, rows = without(self._posterior, held, what)
        self._count += 1
        if refit.diagnostics.problems:
            self._failed.append((what, refit.diagnostics))
        if refit.spec.moments.rank < self._posterior.spec.moments.rank:
            self._undetermined.append(f"without {what}, {identifiability.collinearity(refit.spec)}")
        return refit, predictive_of(refit).log_density(rows, corrected=True)

    def announce(self, prefix: str) -> bool:
        """Warn of what went wrong, after ``prefix``, and return whether a refit failed a check."""
        if self._undetermined:
            warn(
                f"{prefix}In {len(self._undetermined):,} of {self._count:,} refits the rows do not "
                f"determine every coefficient, as when a factor's level is held out whole: "
                f"{self._undetermined[0]}. The prior then predicts those rows, so their scores "
                f"depend on it. Merge rare levels, or use a group term (1 | g).",
                DataWarning,
            )
        if self._failed:
            what, checks = self._failed[0]
            warn(
                f"{prefix}{len(self._failed):,} of {self._count:,} refits failed a check, so "
                f"their scores are in doubt. Without {what}: {checks.problems[0]}",
                ConvergenceWarning if checks.pareto_k is None else ApproximationWarning,
            )
        return bool(self._failed)
