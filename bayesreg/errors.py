"""The error and the warnings that bayesreg raises."""

from bayesreg.base.errors import (
    ApproximationWarning,
    BayesRegError,
    BayesRegWarning,
    ConvergenceWarning,
    DataWarning,
    EstimateWarning,
    PerformanceWarning,
    PriorWarning,
)

__all__ = [
    "ApproximationWarning",
    "BayesRegError",
    "BayesRegWarning",
    "ConvergenceWarning",
    "DataWarning",
    "EstimateWarning",
    "PerformanceWarning",
    "PriorWarning",
]

# Tracebacks and pickles then show the public path.
for _name in __all__:
    globals()[_name].__module__ = __name__
