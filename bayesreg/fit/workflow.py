"""The part of `Fit` that validates and interprets a posterior."""

from __future__ import annotations

from typing import Any

from bayesreg.analysis import loo
from bayesreg.posterior import Posterior


class Workflow:
    """Methods of `Fit`; not a class to use by itself."""

    _posterior: Posterior

    def loo(self) -> Any:
        """Estimate the leave-one-out log score by Pareto-smoothed importance sampling."""
        return loo.loo(self._posterior)
