"""How a fit's time grows with the rows, and how near the logistic gradient is to its limit."""

import statistics

import numpy as np

from benchmarks import harness
from benchmarks.workloads import generated

_ROWS = (10_000, 100_000, 1_000_000)


def fit_times(family, method):
    """Seconds to build and to fit, at each size."""
    import bayesreg as br

    found = []
    for rows in (1000, *_ROWS):
        data = generated(family, rows, 20)
        building, model = harness.timed(br.glm, data.drop(columns="y"), data["y"], family=family)
        repeats = range(5 if family == "gaussian" else 1)
        found.append(
            (building, statistics.median(harness.timed(model.fit, method)[0] for _ in repeats))
        )
    return found[1:]


def gradient_times():
    """Seconds for one gradient, and for the quickest plain read of the same matrix."""
    import bayesreg as br
    from bayesreg.inference.engine import tuned

    data = generated("bernoulli", 50_000, 25)
    spec = br.logistic(data.drop(columns="y"), data["y"])._spec
    kernel, theta, flat = tuned.kernel(spec), np.full(26, 0.1), spec.training.x.ravel().copy()
    calls = (lambda: kernel(theta), flat.sum, lambda: flat @ flat)
    times = [statistics.median(harness.timed(call)[0] for _ in range(500)) for call in calls]
    return times[0], min(times[1:]), flat.nbytes


def run(options):
    harness.heading("Seconds to build + fit, 20 columns", "Model", *(f"{n:,} rows" for n in _ROWS))
    for family, method in (("gaussian", "nuts"), ("bernoulli", "laplace"), ("bernoulli", "nuts")):
        found = harness.isolated(fit_times, family, method)
        harness.row(f"{family}, {method}", *(f"{build:.2f} + {fit:.2f}" for build, fit in found))
    harness.heading("Logistic gradient, 50,000 x 25", "Gradient", "Plain read", "Ratio")
    gradient, read, size = harness.isolated(gradient_times, env={"OPENBLAS_NUM_THREADS": "1"})
    cells = (f"{t * 1e6:.0f} µs, {size / t / 1e9:.0f} GB/s" for t in (gradient, read))
    harness.row(*cells, f"{gradient / read:.2f}")
