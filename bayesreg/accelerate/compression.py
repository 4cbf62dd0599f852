"""Let NUTS sample a cubic Taylor expansion of the log-likelihood, and measure its error.

Around the mode, in whitened coordinates z, the sum over rows is replaced by l + g'z + z'Hz / 2 +
T(z, z, z) / 6, whose gradient costs the same for any number of rows. The rows that it fits worst
are kept exact. Afterwards the true log-likelihood at some of the draws bounds the error.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesreg.accelerate.kernels import batches, packing
from bayesreg.accelerate.taylor import expansion
from bayesreg.accelerate.taylor.polynomial import Polynomial
from bayesreg.accelerate.taylor.whitening_basis import WhiteningBasis
from bayesreg.base.errors import BayesRegError
from bayesreg.base.progress import stage
from bayesreg.data import sparse_design
from bayesreg.data.rows import MU, Rows
from bayesreg.model import predictors
from bayesreg.model.spec import Spec
from bayesreg.numerics.whitening import Whitening

# The tensor has the cube of this many entries, and takes as long to build as 3,000 gradients.
MOST_COEFFICIENTS = 200
# With fewer rows, or fewer cells, reading them costs no more than the sampler's own work.
_FEWEST_ROWS = 2_000
_FEWEST_CELLS = 10_000
# Each row has a third derivative for every three of a family's parameters.
_MOST_PARAMETERS = 10
_MOST_EXACT_CELLS = 2_000_000
_FEWEST_EXACT = 128
# A row whose own miss is past this is always kept exact.
_MISS = 1e-3
# The error allowed in a mean or an interval's end, as a share of its Monte Carlo error.
ALLOWED = 0.5
# The draws that are checked first, and at the most. No error is linear in larger log ratios.
_FIRST_CHECKED = 200
_MOST_CHECKED = 1000
_LARGEST_SD = 0.05
_ENDS = (0.05, 0.95)


class Form(NamedTuple):
    """A `TunedDensity` whose likelihood is the cubic's, but for some rows that are kept exact."""

    density: Any
    exact_rows: int


class _Summary(NamedTuple):
    """The cubic expansion of some rows; and the ``worst`` of them, by the error in each."""

    polynomial: Polynomial
    worst: Rows
    misses: np.ndarray


def size(spec: Spec) -> int:
    """The number of parameters that enter the likelihood."""
    rows = spec.source.sample_rows()
    names = (MU, *spec.family.parameters)
    return sum(len(predictors.indices(spec.layout, rows, name)) for name in names)


def obstacle(spec: Spec) -> str | None:
    """Why a cubic Taylor expansion of the likelihood would not speed up NUTS; None if it would.

    Its gradient costs size^3 / 2 products, which must be far less than reading the rows.
    """
    if spec.summarised:
        return "sufficient statistics are exact and cheaper"
    if not spec.layout.width and not spec.spline_priors:
        return "no coefficients"
    if (count := size(spec)) > MOST_COEFFICIENTS:
        return f"more than {MOST_COEFFICIENTS} coefficients"
    if spec.needs_passes:
        return None
    if len(spec.layout.formulas) + len(spec.layout.scalars) > 1 + _MOST_PARAMETERS:
        return f"more than {_MOST_PARAMETERS} predictors"
    read = np.size if sparse_design.levels(spec.training) is None else np.count_nonzero
    cells = sum(read(columns.values) for columns in spec.training.terms)
    if spec.moments.rows < _FEWEST_ROWS or cells < max(_FEWEST_CELLS, count**3 / 2):
        return "so few rows cost less to read"
    return None


def _summarise(axes: WhiteningBasis, most: int, rows: Rows) -> _Summary:
    """Expand the log-likelihood of these rows, and keep up to ``most`` that it fits worst."""
    polynomial, misses = expansion.expand(axes, rows)
    # A piece seldom needs more than this; its other rows stay in the polynomial.
    count = min(most, max(len(rows) // 4, int((misses > _MISS).sum()), 1))
    at = np.argpartition(-misses, count - 1)[:count]
    return _Summary(polynomial, rows.take(at), misses[at])


def _merge(most: int, parts: list[_Summary]) -> _Summary:
    """Add up the expansions of several sets of rows, and keep the ``most`` worst rows of all."""
    misses = np.concatenate([part.misses for part in parts])
    at = np.argsort(-misses, kind="stable")[:most]
    polynomial = Polynomial.sum([part.polynomial for part in parts])
    return _Summary(polynomial, Rows.join([part.worst for part in parts]).take(at), misses[at])


def forms(spec: Spec, density: Any, whitening: Whitening) -> Iterator[Form]:
    """Yield densities with a cubic likelihood, each with more rows kept exact than the last."""
    count = size(spec)
    total = spec.moments.rows
    names = (MU, *spec.family.parameters)
    z = np.random.default_rng(0).standard_normal((10 * count + 100, density.size))
    theta = density.theta(np.vstack([whitening.centre, whitening(z)]))
    # On disk there is no full pass to fall back on, so a small table may be kept whole.
    most = min(total // (1 if spec.needs_passes else 4), _MOST_EXACT_CELLS // count)
    try:
        with np.errstate(all="ignore"):
            axes = WhiteningBasis.of(
                spec.family, spec.layout, spec.source.sample_rows(), names, theta, theta[0]
            )
            each = partial(_summarise, axes, most)
            merge = partial(_merge, most)
            whole = merge([spec.source.reduce("Expanding the likelihood", each, merge)])
            axes.inverse  # noqa: B018
    except (BayesRegError, np.linalg.LinAlgError):  # It has no third derivative, or no spread.
        return
    most = len(whole.worst)
    # These cost about as much as the tensor does.
    kept = max(_FEWEST_EXACT, count**2 // 4, int((whole.misses > _MISS).sum()))
    for kept in np.unique(np.minimum(kept * 8 ** np.arange(6), most)).tolist():  # noqa: B020
        exact = whole.worst.take(slice(kept))
        with np.errstate(all="ignore"):
            rest = whole.polynomial.less(expansion.expand(axes, exact)[0]).symmetric()
        finite = all(np.isfinite(part).all() for part in rest)
        if finite and np.linalg.eigvalsh(rest.second)[-1] < 1e-11:  # It is concave at the mode.
            kernel = packing.cubic(axes, rest, packing.over_rows(spec.family, spec.layout, exact))
            yield Form(density.with_kernel(kernel), kept)


class Check:
    """Measures the error of a cubic form, from the true log-likelihood at some of the draws."""

    def __init__(self, spec: Spec, theta: np.ndarray, mixed: dict[str, np.ndarray]) -> None:
        """Pick evenly spread draws of ``theta`` to check; ``mixed`` has each parameter's ESS."""
        self.spec = spec
        self.draws = theta.reshape(-1, theta.shape[-1])
        # Multiples of the golden ratio cover the chains evenly, however many are taken.
        order = np.argsort(np.arange(len(self.draws)) * 0.6180339887498949 % 1)
        self.chosen = self.draws[order[:_MOST_CHECKED]]
        self.true = np.zeros(0)
        sizes = np.array([mixed["ess_bulk"], *[mixed["ess_tail"]] * len(_ENDS)])
        self.root_ess = np.sqrt(np.nan_to_num(sizes, nan=len(self.draws)))

    def _log_ratios(self, form: Form, count: int) -> np.ndarray:
        """The exact log-likelihood minus its cubic approximation, at ``count`` or more draws."""
        if len(more := self.chosen[len(self.true) : count]):
            self.true = np.append(self.true, batches.of_training(self.spec, more))
        kernel = form.density.kernel
        return self.true - [kernel(theta)[0] for theta in self.chosen[: len(self.true)]]

    @stage("Checking the cubic form")
    def measure(self, form: Form) -> dict[str, float]:
        """Bound the error that sampling the cubic approximation leaves in posterior summaries.

        The log ratios w are the exact log-likelihood minus the approximate one. Returns their sd,
        and the bound in units of Monte Carlo error. Weighting by w would move the mean of any f by
        cov(w, f), which is at most sd(w) sd(f). An interval's end is the mean of an indicator.
        """
        for count in (
            (_MOST_CHECKED,) if self.spec.needs_passes else (_FIRST_CHECKED, _MOST_CHECKED)
        ):
            with np.errstate(all="ignore"):
                w = self._log_ratios(form, count)
                sd = float(np.nan_to_num(w.std(), nan=np.inf))
            # Twice the sd allows for what so few draws may have missed.
            error = 2 * sd * self.root_ess.max()
            if error < ALLOWED or sd > _LARGEST_SD:
                break
        else:
            error = min(error, self._implied(w - w.mean()))
        error = error if sd <= _LARGEST_SD else max(error, 1.0)
        values = {"compression_error": float(error), "sd_log_ratio": sd}
        return values | {"checked_draws": float(len(w)), "exact_rows": float(form.exact_rows)}

    def _implied(self, w: np.ndarray) -> float:
        """Estimate the worst bias in a posterior summary from approximating the likelihood.

        ``w`` is the exact log-likelihood minus the approximate one at the checked draws, centred.
        Importance weighting would shift a summary by about its covariance with w. Returns the
        largest such shift over all parameters' means and 5% and 95% tail probabilities, plus two
        standard errors, in units of that summary's Monte Carlo error.
        """
        low, high = np.quantile(self.draws, _ENDS, axis=0)
        errors = []
        for statistic in (lambda x: x, lambda x: x <= low, lambda x: x <= high):
            every = statistic(self.draws)
            moves = w[:, None] * (statistic(self.chosen) - every.mean(axis=0))
            moves /= every.std(axis=0) + 1e-300
            errors.append(np.abs(moves.mean(axis=0)) + 2 * moves.std(axis=0) / np.sqrt(len(w)))
        return float((errors * self.root_ess).max())
