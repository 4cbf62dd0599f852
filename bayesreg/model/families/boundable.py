"""What a family supplies so that its response can be censored, truncated or given extra zeros."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesreg.model.families.base import BaseFamily, Values


class Boundable(BaseFamily):
    """A family with a formula for `log_tail` that keeps its digits however far out y is.

    For the mean of a truncated response, it also defines `stein_kernel` or `tail_deviation`.
    """

    boundable = True

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        raise NotImplementedError

    def cdf(self, y: Any, values: Values) -> np.ndarray:
        return np.exp(self.log_beyond(y, values, False))

    def sf(self, y: Any, values: Values) -> np.ndarray:
        return np.exp(self.log_beyond(y, values, True))

    def symbolic_tail(self, kind: Any, arguments: Values, y: np.ndarray, upper: bool) -> Any:
        """`log_tail` in PyTensor, from the PyMC class and arguments that `distribution` gave."""
        import pymc as pm

        return (pm.logccdf if upper else pm.logcdf)(kind.dist(**arguments), y)

    def stein_kernel(self, y: Any, values: Values) -> Any:
        """Stein's kernel: E[(Y - E[Y]) 1(Y > y)] divided by the density at y."""
        raise NotImplementedError

    def tail_deviation(self, y: Any, values: Values, log_unit: Any) -> np.ndarray:
        """E[(Y - E[Y]) 1(Y > y)] / exp(``log_unit``), from which a truncated mean follows."""
        excess = self.stein_kernel(y, values) * np.exp(self.logpdf(y, values) - log_unit)
        return excess if self.discrete else np.where(y > self.support(values)[0], excess, 0.0)

    def simulate_positive(self, rng: np.random.Generator, values: Values) -> np.ndarray | None:
        """Random counts, given that they are not zero; None if there is no direct way."""
        return None
