"""Seconds of each step from a table to a report, beside those of the baseline commit."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import baseline, harness
from benchmarks.workloads import generated

_ALL = ("fit", "predict", "test_log_likelihood", "ppc", "loo", "effects", "report")
_JOBS = [
    ("gaussian", 50_000, 25, _ALL),
    ("bernoulli", 50_000, 25, _ALL),
    ("gaussian", 500, 5, ("report",)),
    ("bernoulli", 500, 5, ("report",)),
    ("bernoulli", 1_000_000, 20, ("fit",)),
]
_REPEATS, _PATIENCE = 5, 25
# The baseline's fit of a million rows is stopped at this multiple of ours.
_ENOUGH = 55


def _once(br, family, data, steps, folder):
    def fitted():
        return br.glm("y ~ .", data, family=family).fit(cores=2)

    times = []
    for step in steps:
        if step == "fit":
            seconds, fit = harness.timed(fitted)
        elif step == "report":  # Of a new fit, which has nothing left over from the other steps.
            seconds, _ = harness.timed(fitted().report, Path(folder, "report.html"))
        else:
            arguments = [data] * (step in ("predict", "test_log_likelihood"))
            seconds, _ = harness.timed(getattr(fit, step), *arguments)
        times.append(seconds)
    return times


def measure(source, family, rows, width, steps, limit=None):
    """The median of each step, after a smaller job has loaded the code."""
    br, data, runs = baseline.package(source), generated(family, rows, width), []
    with tempfile.TemporaryDirectory() as folder:
        _once(br, family, generated(family, min(rows, 3000), 4, seed=1), steps, folder)
        while len(runs) < _REPEATS and np.sum(runs) < _PATIENCE:
            with harness.stopping_after(limit):
                runs.append(_once(br, family, data, steps, folder))
    return np.median(runs, axis=0).tolist()


def run(options):
    harness.heading("The whole job", "Model", "Step", options.against, "Now", "Then / now")
    with baseline.unpacked(options.against) as other:
        for job in _JOBS:
            family, rows, width, steps = job
            name = f"{family}, {rows:,} x {width}"
            ours = harness.isolated(measure, str(baseline.ROOT), *job)
            limit = _ENOUGH * ours[0] if steps == ("fit",) else None
            if (theirs := harness.isolated(measure, other, *job, limit)) is None:
                harness.row(name, "fit", f"over {limit:.0f}", f"{ours[0]:.3g}", f"over {_ENOUGH}")
                continue
            lines = [*zip(steps, theirs, ours, strict=True), ("all", sum(theirs), sum(ours))]
            for step, then, now in lines if len(steps) > 1 else lines[:1]:
                harness.row(name, step, f"{then:.3g}", f"{now:.3g}", f"{then / now:.1f}")
