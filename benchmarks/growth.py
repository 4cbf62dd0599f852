"""Each step's time and peak memory, at one size of table and at ten times that."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.workloads import generated, small_groups


def _with_factor(levels):
    data = generated("bernoulli", 10_000, 3)
    return data.assign(g=np.char.add("g", (np.arange(len(data)) % levels).astype(str)))


# What grows: its first size, the family, the formula and the table.
_AXES = {
    "rows": (20_000, "bernoulli", "y ~ .", lambda n: generated("bernoulli", n, 20)),
    "columns": (20, "bernoulli", "y ~ .", lambda n: generated("bernoulli", 10_000, n)),
    "factor levels": (20, "bernoulli", "y ~ .", _with_factor),
    "linear columns": (200, "gaussian", "y ~ .", lambda n: generated("gaussian", 10_000, n)),
    "group levels": (2000, "gaussian", "y ~ x0 + (1 | g)", small_groups),
}


def _steps(axis, size, folder):
    import bayesreg as br

    _, family, formula, make = _AXES[axis]
    data, found = make(size), {}

    def step(name, function, *arguments, **options):
        with harness.watching_memory() as peak:
            seconds, result = harness.timed(function, *arguments, **options)
        found[name] = seconds, peak[0]
        return result

    model = step("build", br.glm, formula, data, family=family)
    fit = step("fit", model.fit, "exact" if axis == "linear columns" else "nuts")
    step("save", fit.save, path := Path(folder, f"{size}.nc"))
    fit = step("load", br.load, path)
    step("summary", fit.summary)
    for name in ("predict", "test_log_likelihood"):
        step(name, getattr(fit, name), data)
    for name in ("ppc", "loo", "effects", "checks"):
        step(name, getattr(fit, name))
    step("report", fit.report, Path(folder, "report.html"))
    return found


def measure(axis):
    """At both sizes, after a smaller table has loaded the code."""
    size = _AXES[axis][0]
    with tempfile.TemporaryDirectory() as folder:
        return [_steps(axis, n, folder) for n in (size // 4, size, 10 * size)][1:]


def run(options):
    columns = ("Seconds", "At 10 times", "Ratio", "Peak GB", "At 10 times")
    harness.heading("Ten times the size", "What grows", "Step", *columns)
    for axis, (size, *_) in _AXES.items():
        small, large = harness.isolated(measure, axis)
        for name in small:
            (first, low), (second, high) = small[name], large[name]
            times = f"{first:.2g}", f"{second:.3g}", f"{second / first:.1f}"
            harness.row(f"{axis}, from {size:,}", name, *times, f"{low:.2f}", f"{high:.2f}")
