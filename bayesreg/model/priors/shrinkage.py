"""What shrinkage priors share: slope k ~ Normal(0, scale_k / sd(x_k)), with learned scales."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesreg.base.errors import BayesRegError
from bayesreg.model.priors.block import (
    Dim,
    FreeDraws,
    PriorBlock,
    ScaledNormalPrior,
    Tuned,
    conditional,
    declare,
    standard_normal,
)
from bayesreg.model.priors.prior import Prior, Value, array_of


class Hyper(NamedTuple):
    """A shrinkage prior's hyperparameter: one in all, or one for each slope.

    A number as the ``prior`` is the concentration of a Dirichlet.
    """

    name: str
    prior: Prior | float
    start: float
    per_slope: bool = False


class Shrinkage(Value):
    """Base of shrinkage priors. A subclass defines ``_hypers`` and ``_scale``."""

    _target_accept = 0.95

    def _positive(self, **arguments: Any) -> None:
        """Check that each argument is one positive number, and store them all."""
        arrays = {k: array_of(v, f"{k} of {type(self).__name__}") for k, v in arguments.items()}
        for key, value in arrays.items():
            if value.ndim or value <= 0:
                raise BayesRegError(f"{key} must be a number above zero; got {arguments[key]!r}.")
        self._freeze(type(self).__name__, {key: float(value) for key, value in arrays.items()})

    def _hypers(self, slopes: int, n: float, scale: float) -> list[Hyper]:
        """The hyperparameters for these ``slopes``, ``n`` rows and a response of this ``scale``."""
        raise NotImplementedError

    @staticmethod
    def _scale(noise: Any, *hypers: Any) -> Any:
        """The sd of each standardised slope, in plain arithmetic, which PyTensor can take too."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class ShrunkSlopes(ScaledNormalPrior):
    """Normal slopes, whose sds the shrinkage ``prior`` computes from its hyperparameters.

    ``needs`` holds those in order, then sigma unless ``noise`` is fixed. ``spreads`` are the sds of
    the columns.
    """

    prior: Shrinkage
    per_slope: tuple[bool, ...]
    spreads: np.ndarray
    noise: float | None
    sparse = True

    @property
    def target_accept(self) -> float:  # type: ignore[override]
        """The NUTS acceptance rate that this shrinkage prior needs by default."""
        return self.prior._target_accept

    @property
    def key(self) -> Hashable:
        """The key of its trace: the kind of prior, and if sigma is learned."""
        return "ShrunkSlopes", self.prior._scale, self.noise is None

    def local(self) -> np.ndarray:
        """An all-true mask: each slope's coordinate is one of many, and near N(0, 1)."""
        return np.ones(self.size, dtype=bool)

    def describe(self) -> list[tuple[str, str]]:
        """One (slope names, shrinkage prior as text) pair, for the model's printout."""
        shown = self.labels if self.size <= 4 else (*self.labels[:2], "...", self.labels[-1])
        return [(", ".join(shown), f"{self.prior!r} on standardised columns")]

    def _sd(self, needed: Any, data: dict[str, Any], size: Any) -> Any:
        """The prior sd of each of the ``size`` slopes, from the ``needed`` hyperparameters."""
        hypers = []
        at = 0
        for many in self.per_slope:
            hypers.append(needed[at : at + size] if many else needed[at])
            at += size if many else 1
        noise = needed[-1] if self.noise is None else data["noise"][0]
        return self.prior._scale(noise, *hypers) / data["spreads"]

    def plain(self, needed: Any) -> Any:
        """Add the slopes to the PyMC model non-centred: standard normals times their sds."""
        return self._standard_variable() * self._sd(needed, self.data(), self.size)

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: column sds, noise, and a Gaussian likelihood estimate."""
        fixed = {"spreads": self.spreads, "noise": np.array([self.noise or 1.0])}
        return fixed | self._guide("precision", "pull", size=self.size)

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map standardised ``u`` to the slopes, log prior and log Jacobian."""
        sd = self._sd(needed, data, len(u))
        centre, width = conditional(0.0, sd, data["precision"], data["pull"])
        e = centre + width * u
        return Tuned(sd * e, (standard_normal(e) - np.log(sd)).sum(), np.log(sd * width).sum())

    def sds(self, theta: np.ndarray) -> np.ndarray:
        """Each slope's prior sd, from the hyperparameters in one ``theta`` or many."""
        data = self.data() | {"spreads": 1.0}
        return self._sd(theta[..., self.needs].T, data, self.size).T / self.spreads

    learned_sds = sds

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Standardise each slope's draws by its approximate posterior given its prior sd."""
        data = self.data()
        sd = self.sds(theta)
        centre, width = conditional(0.0, sd, data["precision"], data["pull"])
        return (theta[:, self.indices] / sd - centre) / width


@dataclass(frozen=True, eq=False, kw_only=True)
class Simplex(PriorBlock):
    """A symmetric Dirichlet prior on shares that sum to 1.

    ``u`` is their logs, in an orthonormal basis of zero-sum vectors. A shrinkage prior has
    ``many`` shares, one for each slope. A monotone effect has few, which the data can pin down.
    """

    concentration: float
    dim: Dim
    many: bool = False

    @property
    def size(self) -> int:
        """The number of sampler coordinates: one fewer than the shares, which sum to 1."""
        return len(self.indices) - 1

    def local(self) -> np.ndarray:
        """A mask of the coordinates that are one of many: all for shrinkage, otherwise none."""
        return np.full(self.size, self.many)

    def describe(self) -> list[tuple[str, str]]:
        """One (name, Dirichlet prior as text) pair, for the model's printout."""
        text = "Dirichlet({:.4g}) over the slopes" if self.many else "Dirichlet(a={:.4g})"
        return [(self.name, text.format(self.concentration))]

    def plain(self, needed: Any) -> Any:
        """Add the shares to the current PyMC model as a symmetric Dirichlet."""
        import pymc as pm

        a = np.full(len(self.indices), self.concentration)
        return pm.Dirichlet(self.name, a=a, dims=declare(self.dim))

    def plain_draws(self, theta: np.ndarray) -> list[FreeDraws]:
        """Draws of the PyMC model's Dirichlet variable, which is the shares themselves."""
        return [FreeDraws(self.name, theta[:, self.indices], self.dim)]

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """The Dirichlet log density, split into a term for each share: (draws, shares)."""
        constant = self.data()["known"][1] / len(self.indices)
        return constant + (self.concentration - 1) * np.log(theta[:, self.indices])

    def data(self) -> dict[str, np.ndarray]:
        """The data of `tuned`: concentration, log normaliser and root of the count."""
        n = len(self.indices)
        a = self.concentration
        return {"known": np.array([a, special.gammaln(n * a) - n * special.gammaln(a), np.sqrt(n)])}

    def tuned(self, u: Any, data: dict[str, Any], needed: Any) -> Tuned:
        """Map ``u`` to the shares by a softmax, with log prior and Jacobian."""
        a, constant, root = (data["known"][k] for k in range(3))
        # A reflection's first n - 1 columns, less a constant that the normalising removes.
        logs = np.hstack([u, -u.sum() / (root + 1)])
        logs = logs - np.log(np.exp(logs).sum())
        return Tuned(np.exp(logs), constant + (a - 1) * logs.sum(), logs.sum() + np.log(root))

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map draws of n shares to n - 1 unconstrained coordinates: isometric log ratios."""
        logs = np.log(theta[:, self.indices])
        root = np.sqrt(len(self.indices))
        ratios = logs[:, :-1] - logs[:, -1:]
        return ratios - ratios.sum(axis=1, keepdims=True) / (root * (root + 1))
