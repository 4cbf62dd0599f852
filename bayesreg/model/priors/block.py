"""`PriorBlock`: the prior of some of a model's parameters.

All parameters, as they are reported, sit in one vector ``theta``. A block gives the prior of some
``indices`` of it, which may depend on the parameters at other indices, its ``needs``. Where an
argument ``theta`` holds draws, its shape is (draws, parameters).
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

# The name of a vector's dimension, and its labels.
type Dim = tuple[str, tuple[str, ...]]

HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)


class Tuned(NamedTuple):
    """A block's parameters, their log prior, and the log Jacobian from ``u``."""

    theta: Any
    log_prior: Any
    log_jacobian: Any


class FreeDraws(NamedTuple):
    """Draws of one free variable of the plain model; the draws are the first axis of ``values``."""

    name: str
    values: np.ndarray
    dim: Dim | None = None


class SqrtPrecision(NamedTuple):
    """A Gaussian prior written as ``matrix @ coef ~ Normal(target, I)``.

    ``log_det`` is the log determinant of ``matrix``. A flat prior has no rows.
    """

    matrix: np.ndarray
    target: np.ndarray
    log_det: float


class Kinks(NamedTuple):
    """The points ``at`` which a log prior has a corner, and its rates of fall to either side."""

    indices: np.ndarray
    at: np.ndarray
    left: np.ndarray
    right: np.ndarray


class ExponentialScale(NamedTuple):
    """A scale with an exponential prior, and ``draws`` of the quantity that has that prior.

    ``reported_mean`` is the posterior mean of the parameter ``label`` as tables show it.
    """

    label: str
    rate: float
    draws: np.ndarray
    reported_mean: float


class Ridge(NamedTuple):
    """Design ``columns``, with their coefficients' posterior ``means`` and normal prior ``sds``."""

    columns: np.ndarray
    means: np.ndarray
    sds: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class PriorBlock:
    """The prior of the parameters ``labels``, which are at ``indices`` of theta.

    Its members are of three kinds, in this order:

    - Required: `describe`, `plain`, `plain_draws` and `log_prior`. They define the prior, and are
      enough to fit, score and check a model.
    - Optional facts, from `proper` to `steeper`. Each default is safe: it claims nothing, so a
      closed form or a check that needs the fact is skipped. Set ``hierarchical`` if the parameters
      shrink towards a learned scale, since they then have no joint mode.
    - The optional accelerated form, from `size` on: the same density in unconstrained coordinates
      ``u``, in NumPy. It is traced and differentiated, and nothing is compiled. It needs `data`,
      `tuned` and `unconstrain` together. ``pilot`` holds a Gaussian estimate of the
      likelihood, which adapts ``u`` to the posterior and never changes the density.
    """

    name: str
    indices: np.ndarray
    labels: tuple[str, ...]
    needs: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    pilot: dict[str, np.ndarray] = field(default_factory=dict)

    hierarchical = False
    target_accept = 0.8
    # Most of the parameters are shrunk to zero, each by a scale of its own.
    sparse = False
    # It is many small hierarchies, which are nearly independent of one another.
    replicated = False

    # Required.

    def describe(self) -> list[tuple[str, str]]:
        """The (parameter, prior) lines that a printed model shows."""
        raise NotImplementedError

    def plain(self, needed: Any) -> Any:
        """Add the prior to the current PyMC model, and return the parameters as PyTensor values.

        ``needed`` holds the values at ``needs``. The result is one vector or scalar, or a tuple
        with an entry for each variable of the layout that the block covers.
        """
        raise NotImplementedError

    def plain_draws(self, theta: np.ndarray) -> list[FreeDraws]:
        """Recover, from parameter draws, the values of the PyMC variables that `plain` adds."""
        raise NotImplementedError

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """The log prior density of each of its parameters, as (draws, parameters).

        A joint density is split into terms that sum to it.
        """
        raise NotImplementedError

    # Optional facts.

    @property
    def proper(self) -> bool:
        """Whether the prior integrates to 1."""
        return True

    @property
    def log_concave(self) -> bool:
        """Whether the prior is known to add no second mode to a log-concave likelihood."""
        return False

    @property
    def unbounded(self) -> bool:
        """Whether each parameter is known to range over the whole real line."""
        return False

    def bounds(self, theta: np.ndarray) -> tuple[Any, Any]:
        """The (lower, upper) ends of the support given ``theta``; None where none is known."""
        return None, None

    @property
    def vanishes_at_zero(self) -> bool:
        """Whether a scale's density is known to fall faster than any power towards zero."""
        return False

    def infinite_at_bound(self) -> str | None:
        """The label of a parameter whose density is infinite at an end of its support, if any."""
        return None

    @property
    def inverse_gamma(self) -> tuple[float, float] | None:
        """The (shape, rate) of sigma^2, if this is the Normal-inverse-gamma prior."""
        return None

    def kinks(self) -> Kinks | None:
        """The points at which the log density has no derivative, if there are any."""
        return None

    def root(self, width: int) -> SqrtPrecision | None:
        """A square root of the prior's precision matrix, if it is Gaussian or flat; or None.

        The matrix has a column for each of the model's first ``width`` parameters.
        """
        return None

    def root_near(self, width: int) -> SqrtPrecision | None:
        """The prior's square-root precision, ignoring any widening with the noise; or None."""
        return self.root(width)

    def learned_sds(self, theta: np.ndarray) -> np.ndarray | None:
        """Each coefficient's prior sd at ``theta``, if a hyperparameter sets it; or None."""
        return None

    def gaussian_part(self, theta: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A square root of the prior's precision near a posterior, and the indices it leaves out.

        The root is (rows, parameters). ``theta`` is a typical point of the posterior ``draws``.
        """
        if root := self.root(len(theta)):
            return root.matrix, self.indices[:0]
        return np.zeros((0, len(theta))), self.indices

    def as_ridge(self, x: np.ndarray, draws: np.ndarray, priors: bool) -> Ridge | None:
        """Express a smooth or monotone term as a ridge regression; None for other priors.

        ``x`` has the term's columns, and the penalty is taken from the posterior ``draws``. Without
        ``priors``, the size of the effect is unpenalised, and only its shape is held.
        """
        return None

    def as_stated(self, theta: np.ndarray) -> np.ndarray:
        """Convert draws to the quantities on which the prior is stated; by default, as is.

        For example, a group's effects may have their prior at the predictors' means, not at zero.
        """
        return theta

    def log_prior_as_stated(self, theta: np.ndarray) -> np.ndarray:
        """The log prior of the quantities on which it is stated, so with no Jacobian."""
        return self.log_prior(theta)

    @property
    def top_level(self) -> np.ndarray:
        """The indices whose priors have a fixed location and scale, and can be power-scaled."""
        return self.indices[:0] if self.hierarchical else self.indices

    def exponential_scales(
        self, theta: np.ndarray, defaults: Collection[int]
    ) -> list[ExponentialScale]:
        """Its scale parameters that have default exponential priors, with their draws.

        ``defaults`` are the indices of the parameters for which the user chose no prior.
        """
        return []

    def effect_sizes(self) -> list[tuple[str, int, float]]:
        """The parameters that measure a smooth or monotone effect's size; by default none.

        Each comes as (its key in ``priors=``, its index in theta, its default prior sd).
        """
        return []

    def follow(self, directions: np.ndarray, head: int) -> np.ndarray:
        """Adjust directions of change in the coefficients so that this prior stays constant.

        ``directions`` is (coefficients, moves), and ``head`` is `Layout.head`. A prior that applies
        at the predictors' means moves its coefficients to offset the others.
        """
        return directions

    def start(self, theta: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Starting values for its parameters: those of ``theta``, moved inside the support.

        A value at or past a bound ends up about ``step`` inside it.
        """
        return theta[self.indices]

    def centre(self, theta: np.ndarray) -> np.ndarray:
        """The centre of the prior given ``theta``; where it is unknown, theta's own values."""
        return theta[self.indices]

    def restarts(self, theta: np.ndarray) -> list[tuple[np.ndarray, list[int]]]:
        """Extra starting points near ``theta`` from which to search for another mode.

        Each comes with the indices of the parameters to hold fixed at first.
        """
        return []

    def plain_from_median(self, needed: Any) -> Any:
        """Add the prior to the PyMC model, starting at its median if its mean is extreme."""
        return self.plain(needed)

    def for_map(self) -> PriorBlock:
        """The block whose log prior, without its Jacobian, the MAP maximises."""
        return self

    def standardised(self, theta: np.ndarray) -> np.ndarray | None:
        """Draws of its parameters in prior sds, from any origin; None if it has no such scale."""
        root = self.root(theta.shape[1])
        return theta @ root.matrix.T if root else None

    def map_adjustment(self, values: Any) -> Any:
        """The log density that the MAP maximises, less that of the free variables of `plain`.

        ``values`` are the block's parameters, as a PyTensor vector. Neither density includes the
        Jacobian of a sampler's transform.
        """
        return 0.0

    @property
    def noise_scaled(self) -> np.ndarray:
        """The indices whose prior widens as a power of the noise."""
        return self.indices[:0]

    def steeper(self, times: float) -> PriorBlock:
        """A copy that widens with the noise to a power ``times`` as high; by default, itself."""
        return self

    # The optional accelerated form.

    @property
    def size(self) -> int:
        """The number of unconstrained coordinates ``u``."""
        return len(self.indices)

    @property
    def key(self) -> Hashable:
        """All that `tuned` reads of the block itself, apart from its indices and its data.

        Blocks with equal keys, indices and shapes of data share one trace.
        """
        return type(self).__name__

    @property
    def coupled(self) -> np.ndarray:
        """The indices of its parameters that depend on several unconstrained coordinates.

        An intercept does, as it is sampled at the predictors' means. Hierarchical priors need not
        report any.
        """
        return self.indices[:0]

    def local(self) -> np.ndarray:
        """A mask of its coordinates that are many and near N(0, 1), as group effects are.

        Whitening scales those one by one, and spends a dense matrix only on the rest.
        """
        return np.zeros(self.size, dtype=bool)

    @property
    def tunable(self) -> bool:
        """Whether it has the accelerated form."""
        return type(self).tuned is not PriorBlock.tuned

    def data(self) -> dict[str, np.ndarray]:
        """The named vectors, and dense or sparse matrices, that `tuned` takes as ``data``."""
        raise NotImplementedError

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map unconstrained ``u`` to the parameters, with their log prior and the log Jacobian.

        ``needed`` holds the values at ``needs``. The arguments are arrays, or stand-ins that allow
        elementwise functions, indexing, ``len``, ``sum()``, ``np.hstack`` and ``matrix @ vector``.
        """
        raise NotImplementedError

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map parameter draws to the sampler's unconstrained coordinates; `tuned` undoes it."""
        raise NotImplementedError

    def _guide(self, *names: str, size: Any) -> dict[str, np.ndarray]:
        """The named arrays of its Gaussian approximation to the likelihood, the ``pilot``.

        Any that has not been computed yet is zeros of this ``size``.
        """
        return {name: self.pilot.get(name, np.zeros(size)) for name in names}


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledNormalPrior(PriorBlock):
    """Coefficients that are independent and normal around zero, with sds that are learned."""

    dim: Dim
    hierarchical = True

    def sds(self, theta: np.ndarray) -> np.ndarray:
        """The prior sd of each coefficient, for one theta or many."""
        raise NotImplementedError

    def _standard_variable(self) -> Any:
        """Add the non-centred coefficients, which are standard normal, to the PyMC model."""
        import pymc as pm

        return pm.Normal(f"{self.name}_standard", dims=declare(self.dim))

    def plain_draws(self, theta: np.ndarray) -> list[FreeDraws]:
        """Draws of the non-centred PyMC variable: each coefficient over its prior sd."""
        standard = theta[:, self.indices] / self.sds(theta)
        return [FreeDraws(f"{self.name}_standard", standard, self.dim)]

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """Each coefficient's normal log density given its sd, as (draws, coefficients)."""
        sds = self.sds(theta)
        return standard_normal(theta[:, self.indices] / sds) - np.log(sds)


def declare(dim: Any) -> str:
    """Add a `Dim` to the current PyMC model's coordinates, and return its name."""
    import pymc as pm

    pm.modelcontext(None).add_coord(*dim)
    return dim[0]


def in_order(blocks: Sequence[PriorBlock]) -> list[PriorBlock]:
    """The blocks, reordered so that each comes after those whose parameters it needs."""
    ordered = list[PriorBlock]()
    waiting = list[PriorBlock]()
    absent = {index for block in blocks for index in block.indices.tolist()}
    for block in blocks:
        waiting.append(block)
        while ready := next((b for b in waiting if absent.isdisjoint(b.needs.tolist())), None):
            waiting.remove(ready)
            ordered.append(ready)
            absent.difference_update(ready.indices.tolist())
    return ordered


def conditional(mean: Any, sd: Any, precision: Any, gradient: Any) -> tuple[Any, Any]:
    """The mean and sd of (b - mean) / sd, for a normal prior and a Gaussian likelihood of b.

    The prior is Normal(mean, sd), and the log-likelihood gradient * b - precision * b^2 / 2. With a
    pilot estimate of that, ``b = mean + sd * (centre + width * u)`` leaves ``u`` near standard
    normal at every ``sd``. That is the non-centred form where data are weak and the centred one
    where they are strong, chosen for each b.
    """
    ratio = 1 + precision * sd**2
    return (gradient - precision * mean) * sd / ratio, ratio**-0.5


def standard_normal(e: Any) -> Any:
    """Log density of standard normal values, elementwise."""
    return -0.5 * e**2 - HALF_LOG_2PI
