"""What a family supplies so that its response can be censored, truncated or given extra zeros."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesreg.model.families import tails
from bayesreg.model.families.base import BaseFamily, Values


class Boundable(BaseFamily):
    """A family with a formula for `log_tail` that keeps its digits however far out y is.

    For the mean of a truncated response, it also defines `stein_kernel` or `tail_deviation`.
    """

    boundable = True  # a subclass may decline all the same

    def log_tail(self, y: Any, values: Values, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y); each subclass gives the formula."""
        raise NotImplementedError

    def cdf(self, y: Any, values: Values) -> np.ndarray:
        """The distribution function P(Y <= y), as the exponential of the log lower tail."""
        return np.exp(self.log_beyond(y, values, False))

    def sf(self, y: Any, values: Values) -> np.ndarray:
        """The survival function P(Y > y), as the exponential of the log upper tail."""
        return np.exp(self.log_beyond(y, values, True))

    def log_mass(self, first: Any, last: Any, values: Values, sides: Any = None) -> Any:
        """Log P(``first`` < Y <= ``last``).

        It can be traced if ``sides``, a pair of booleans, says which ends lie inside the support;
        the others are then taken as open.
        """
        tail = self.log_beyond if sides is None else self.log_tail
        if sides is None:
            sides = np.isfinite(first).any(), np.isfinite(last).any()
        if not any(sides):
            return 0.0
        if not all(sides):
            return tail(first, values, True) if sides[0] else tail(last, values, False)
        below, above = ((tail(first, values, s), tail(last, values, s)) for s in (False, True))
        with np.errstate(invalid="ignore"):
            mass = tails.between(below, above)
        return mass if tail == self.log_tail else np.where(np.isnan(mass), -np.inf, mass)

    def symbolic_tail(self, kind: Any, arguments: Values, y: np.ndarray, upper: bool) -> Any:
        """Log P(Y > y) if ``upper``, else log P(Y <= y), as a PyTensor graph.

        ``kind`` is the PyMC distribution's class, and ``arguments`` are its keyword arguments.
        """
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


class EtaPlusNoise(Boundable):
    """A family in which y, or its log, is eta plus a noise that does not depend on eta.

    So the quantiles of all rows follow from one of the noise, unless a ``costly_shape`` varies.
    """

    costly_shape = ""  # a parameter for each of whose values the noise must be inverted afresh

    def quantile(self, u: np.ndarray, values: Values) -> np.ndarray | None:
        """Quantiles of y at the probabilities ``u``, one for each posterior draw.

        None if a shape parameter varies by row, since each row would then need its own inversion.
        """
        if np.ndim(values.get(self.costly_shape, 0)) > 1:
            return None
        return self.invert(np.log(u), np.log1p(-u), values)


def is_boundable(family: BaseFamily) -> bool:
    """Whether the family's response can be censored or truncated."""
    return isinstance(family, Boundable) and family.boundable
