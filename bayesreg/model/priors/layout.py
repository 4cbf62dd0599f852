"""Where each parameter sits in the vector ``theta``, and what it is called."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Variable(NamedTuple):
    """One variable of the posterior group; a scalar has no ``dim``."""

    name: str
    start: int
    labels: tuple[str, ...]
    role: str
    dim: tuple[str, tuple[str, ...]] | None = None

    @property
    def slots(self) -> np.ndarray:
        """Its positions in ``theta``."""
        return np.arange(self.start, self.start + len(self.labels))


def safe(name: str) -> str:
    """A variable name that PyMC and netCDF accept; a slash would start a group."""
    return name.replace("/", "\N{DIVISION SLASH}").replace("::", ":\N{RATIO}")


@dataclass(frozen=True, eq=False)
class Layout:
    """The variables in order: coef, family, sd, cor, effect, then hyper and local roles.

    Local scales, one per slope, are in ``idata`` but not in tables.
    """

    variables: tuple[Variable, ...]
    effect_starts: tuple[int, ...]

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The name of every slot."""
        return tuple(label for variable in self.variables for label in variable.labels)

    @property
    def width(self) -> int:
        """The number of coefficients, which come first."""
        return len(self.variables[0].labels)

    def slots(self, *roles: str) -> np.ndarray:
        """The positions of all parameters with one of ``roles``."""
        found = [variable.slots for variable in self.variables if variable.role in roles]
        return np.concatenate([np.zeros(0, dtype=np.int64), *found])

    @cached_property
    def listed(self) -> np.ndarray:
        """The positions of the parameters that tables show."""
        return self.slots("coef", "family", "sd", "cor", "effect", "hyper")

    @property
    def names(self) -> list[str]:
        """The names of the parameters that tables show."""
        return [self.labels[slot] for slot in self.listed]

    def aux(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        """The family's parameters, from one ``theta`` or from draws by ``theta``."""
        return {v.name: theta[..., v.start] for v in self.variables if v.role == "family"}
