"""Where each parameter sits in the vector ``theta``, and what it is called."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesreg.data.rows import MU
from bayesreg.model.families import links
from bayesreg.model.families.base import Parameter
from bayesreg.model.priors.block import Dim


class Variable(NamedTuple):
    """A named scalar or vector of the posterior, which begins at ``start`` in theta."""

    name: str
    start: int
    labels: tuple[str, ...]
    role: str
    dim: Dim | None = None

    @classmethod
    def of(
        cls, name: str, role: str, dim: Dim | None = None, labels: tuple[str, ...] = ()
    ) -> Variable:
        """A variable that has no position in theta yet; its labels default to name[level]."""
        labels = labels or ((name,) if dim is None else tuple(f"{name}[{x}]" for x in dim[1]))
        return cls(safe(name), -1, labels, role, dim)

    @property
    def indices(self) -> np.ndarray:
        """Its positions in ``theta``."""
        return np.arange(self.start, self.start + len(self.labels))

    @property
    def block_fields(self) -> dict[str, Any]:
        """The name, indices and labels of a `PriorBlock` that covers just this variable."""
        return {"name": self.name, "indices": self.indices, "labels": self.labels}


class Place(NamedTuple):
    """Where a term's coefficients are: column k at level j is at ``start + k * levels + j``."""

    start: int
    levels: int = 1


def safe(name: str) -> str:
    """A variable name that PyMC and netCDF accept; a slash would start a group."""
    return name.replace("/", "\N{DIVISION SLASH}").replace("::", ":\N{RATIO}")


def named(parameter: str, word: str) -> str:
    """The name of one of a formula's variables or dims, such as coef or sigma_coef."""
    return word if parameter == MU else f"{parameter}_{word}"


@dataclass(frozen=True, eq=False)
class Layout:
    """The order of the parameters in the vector theta, which follows their roles.

    First is ``coef``. Each auxiliary parameter follows, as a scalar (role ``family``) or as its
    formula's coefficients (``further``). Then come ``sd``, ``cor``, ``monotone``, ``basis``,
    ``effect``, and ``hyper`` with ``local``. A smooth's ``basis`` coefficients, and local scales,
    one per slope, are in ``idata`` but not in tables.

    ``places`` are by the position of a term, and ``links`` are those of the auxiliary formulas.
    ``formulas`` has the fixed coefficients of each, which for a categorical response are all parts
    of ``coef``. ``ranges`` names the link that takes each scalar to the real line. The ``inner``
    parameters are those that a term of the first formula is a function of; they follow ``coef``.
    """

    variables: tuple[Variable, ...]
    places: dict[int, Place]
    formulas: dict[str, Variable]
    links: dict[str, str] = field(default_factory=dict)
    ranges: dict[str, str] = field(default_factory=dict)
    inner: dict[str, Parameter] = field(default_factory=dict)

    @property
    def additive(self) -> bool:
        """Whether every predictor is a sum of constant columns times coefficients."""
        return not self.inner

    @classmethod
    def of_columns(cls, width: int) -> Layout:
        """The layout of ``width`` unnamed coefficients, and nothing else."""
        coef = Variable("coef", 0, ("",) * width, "coef")
        return cls((coef,), {0: Place(0)}, {MU: coef})

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The name of every entry of theta."""
        return tuple(label for variable in self.variables for label in variable.labels)

    @property
    def width(self) -> int:
        """The number of the first formula's coefficients."""
        return len(self.formulas[MU].labels)

    @property
    def mu_width(self) -> int:
        """The number of fixed coefficients that mu depends on, which come first."""
        return self.width + sum(len(self.formulas[name].labels) for name in self.inner)

    @cached_property
    def head(self) -> int:
        """The number of fixed coefficients and family parameters, which come first in theta."""
        return len(self.indices("coef", "family", "further"))

    @property
    def penalised(self) -> bool:
        """Whether the model has group effects or a smooth's coefficients."""
        return bool(len(self.indices("basis", "effect")))

    def indices(self, *roles: str) -> np.ndarray:
        """The positions of all parameters with one of ``roles``."""
        indices = [variable.indices for variable in self.variables if variable.role in roles]
        return np.concatenate([np.zeros(0, dtype=np.int64), *indices])

    def coefficients(self, parameter: str) -> np.ndarray:
        """The positions of the fixed coefficients of a parameter's formula."""
        return self.formulas[parameter].indices

    @cached_property
    def scalars(self) -> dict[str, int]:
        """The position of each of the family's parameters that has no formula."""
        return {self.labels[index]: index for index in self.indices("family").tolist()}

    @cached_property
    def cutpoints(self) -> list[int]:
        """The positions of an ordinal model's cutpoints; empty for any other model."""
        return [k for v in self.variables if v.dim and v.role == "family" for k in v.indices]

    def unbounded(self, theta: np.ndarray) -> np.ndarray:
        """Map each scalar family parameter in ``theta`` to the real line, as sigma to its log."""
        u = theta.copy()
        for name, index in self.scalars.items():
            u[..., index] = links.forward(self.ranges[name], theta[..., index])
        return u

    def bounded(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Map family parameters back from the real line, as log sigma to sigma.

        Returns theta, and its elementwise first and second derivatives in ``u``.
        """
        theta = u.copy()
        slope = np.ones_like(u)
        second = np.zeros_like(u)
        for name, index in self.scalars.items():
            theta[..., index] = value = links.inverse(self.ranges[name], u[..., index])
            slope[..., index], second[..., index] = links.slopes(self.ranges[name], value)
        return theta, slope, second

    @cached_property
    def overall(self) -> np.ndarray:
        """The positions of all but the group effects, basis coefficients and local scales."""
        return self.indices("coef", "family", "further", "sd", "cor", "monotone", "hyper")

    @cached_property
    def listed(self) -> np.ndarray:
        """The positions of the parameters that tables show."""
        return np.union1d(self.overall, self.indices("effect"))

    @property
    def names(self) -> list[str]:
        """The names of the parameters that tables show."""
        return [self.labels[index] for index in self.listed]
