"""Seconds of each step from a table to a report."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import baseline, first_answers, harness
from benchmarks.workloads import generated, large_groups

_ALL = ("fit", "predict", "test_log_likelihood", "ppc", "loo", "effects", "report")
# The family, the rows, the columns, the groups and the steps.
_JOBS = [
    ("gaussian", 50_000, 25, 0, _ALL),
    ("bernoulli", 50_000, 25, 0, _ALL),
    ("bernoulli", 50_000, 3, 2000, ("fit", "loo", "effects(by=)")),
    ("gaussian", 500, 5, 0, ("report",)),
    ("bernoulli", 500, 5, 0, ("report",)),
    ("bernoulli", 1_000_000, 20, 0, ("fit",)),
]
_REPEATS, _PATIENCE = 5, 20


def _once(br, family, data, steps, folder):
    def fitted():
        formula = "y ~ x0 + x1 + x2 + arm + (1 | g)" if "g" in data else "y ~ ."
        return br.glm(formula, data, family=family).fit(cores=2)

    times = []
    for step in steps:
        if step == "fit":
            seconds, fit = harness.timed(fitted)
        elif step == "report":  # Of a new fit, which has nothing left over from the other steps.
            seconds, _ = harness.timed(fitted().report, Path(folder, "report.html"))
        elif step == "effects(by=)":
            seconds, _ = harness.timed(fit.effects, "x0", by="arm")
        else:
            arguments = [data] * (step in ("predict", "test_log_likelihood"))
            seconds, _ = harness.timed(getattr(fit, step), *arguments)
        times.append(seconds)
    return times


def measure(source, family, rows, width, groups, steps):
    """The median of each step, after a smaller job has loaded the code."""
    br, runs = baseline.package(source), []
    if groups:
        small, data = large_groups(3000, 120), large_groups(rows, groups)
    else:
        small, data = generated(family, min(rows, 3000), 4, seed=1), generated(family, rows, width)
    with tempfile.TemporaryDirectory() as folder:
        _once(br, family, small, steps, folder)
        while len(runs) < _REPEATS and np.sum(runs) < _PATIENCE:
            runs.append(_once(br, family, data, steps, folder))
    return np.median(runs, axis=0).tolist()


def first_report():
    """Seconds of a process's first report, which also imports all that it needs."""
    import bayesreg as br

    with tempfile.TemporaryDirectory() as folder:
        return _once(br, "bernoulli", generated("bernoulli", 50_000, 25), ["report"], folder)[0]


def run(options):
    columns = ("Seconds", "Units", "Over the fit", *[options.against] * bool(options.against))
    harness.heading("The whole job", "Model", "Step", *columns)
    unit = first_answers.unit()
    with baseline.unpacked(options.against) as other:
        for job in _JOBS:
            family, rows, width, groups, steps = job
            name = f"{family}, {rows:,} x {width}" + f", {groups:,} groups" * bool(groups)
            sources = filter(None, [str(baseline.ROOT), other])
            times = np.transpose([harness.isolated(measure, source, *job) for source in sources])
            for step, (now, *then) in zip(steps, times, strict=True):
                share = f"{now / times[0, 0]:.2f}" if steps[0] == "fit" else ""
                cells = f"{now:.3g}", f"{now / unit:.2f}", share, *(f"{x:.3g}" for x in then)
                harness.row(name, step, *cells)
    seconds = np.median([harness.isolated(first_report) for _ in range(3)])
    harness.row(
        "bernoulli, 50,000 x 25", "a first report", f"{seconds:.3g}", f"{seconds / unit:.2f}", ""
    )
