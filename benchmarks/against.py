"""Seconds of a repeat fit, beside those of another commit of bayesreg."""

import io
import statistics
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks import harness
from benchmarks.contenders import CONTENDERS
from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parents[1]
_ROUNDS, _REPEATS, _PATIENCE = 2, 25, 8


def measure(source, name):
    """Seconds of each of several fits by the package in the folder `source`, once it is warm."""
    sys.path.insert(0, source)
    workload, fit = WORKLOADS[name], CONTENDERS["bayesreg"][0]
    data, runs = workload.make(), []
    fit(workload, data.sample(min(len(data), 5000), random_state=1), 99)
    assert Path(sys.modules["bayesreg"].__file__).is_relative_to(source)
    while len(runs) < _REPEATS and sum(runs) < _PATIENCE:
        runs.append(harness.timed(fit, workload, data, len(runs))[0])
    return runs


@contextmanager
def unpacked(commit):
    """A folder that holds the package as it was at a commit."""
    archive = subprocess.check_output(["git", "archive", commit, "bayesreg"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as other, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(other, filter="data")
        yield other


def run(options):
    harness.heading("Against another commit", "Workload", options.against, "Now", "Now / then")
    with unpacked(options.against) as other:
        for name in options.workloads:
            runs = {other: [], str(ROOT): []}
            # In turns, so that a change in the machine's load falls on both.
            for source in [*runs] * _ROUNDS:
                runs[source] += harness.isolated(measure, source, name)
            then, now = map(statistics.median, runs.values())
            harness.row(name, f"{then:.3g}", f"{now:.3g}", f"{now / then:.2f}")
