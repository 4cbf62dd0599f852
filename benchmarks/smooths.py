"""A linear model with three smooths, as the rows grow: building reads them, sampling does not."""

import numpy as np

from benchmarks import harness
from benchmarks.workloads import curves

_ROWS, _REPEATS = (5_000, 50_000, 500_000), 5


def measure():
    """The median seconds of building and of fitting, after a small table has loaded the code."""
    import bayesreg as br

    def once(data, seed):
        built, model = harness.timed(br.linear, "y ~ s(x0) + s(x1) + s(x2)", data)
        return built, harness.timed(model.fit, seed=seed, cores=2)[0]

    tables = [curves("gaussian", rows) for rows in (500, *_ROWS)]
    runs = [[once(data, seed) for seed in range(_REPEATS)] for data in tables]
    return np.median(runs[1:], axis=1).tolist()


def run(options):
    harness.heading("Three smooths", "Rows", "Build", "Fit", "Fit over the first")
    times = harness.isolated(measure)
    for rows, (built, fitted) in zip(_ROWS, times, strict=True):
        harness.row(f"{rows:,}", f"{built:.2g}", f"{fitted:.2g}", f"{fitted / times[0][1]:.2f}")
