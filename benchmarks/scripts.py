"""A whole script in a new process: import, read, fit and summarise."""

import statistics
import tempfile
from pathlib import Path

from benchmarks import harness
from benchmarks.workloads import WORKLOADS

_START = (
    "import sys, pandas as pd; path, formula, family = sys.argv[1:]; data = pd.read_csv(path)\n"
)
_SCRIPTS = {
    "bayesreg": """
import bayesreg as br
print(br.glm(formula, data, family=family).fit(cores=2).summary())
""",
    "Bambi": """
import arviz as az, bambi as bmb
print(az.summary(bmb.Model(formula, data, family=family).fit(chains=4, cores=2)))
""",
    "Bambi, nutpie": """
import arviz as az, bambi as bmb
model = bmb.Model(formula, data, family=family)
print(az.summary(model.fit(chains=4, cores=2, inference_method="nutpie")))
""",
}


_WARM_RUNS = 3


def measure(workload, folder):
    """Each library's cold and warm seconds. They take turns, so a busy spell slows all alike."""
    data, times = workload.make(), {library: [] for library in _SCRIPTS}
    data.to_csv(path := Path(folder, "data.csv"), index=False)
    for _ in range(1 + _WARM_RUNS):
        for k, (library, script) in enumerate(_SCRIPTS.items()):
            cache = str(Path(folder, f"cache{k}"))
            env = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
            call = (_START + script, path, workload.formula(data), workload.family)
            times[library].append(harness.timed(harness.python, *call, env=env)[0])
    return {library: (cold, statistics.median(later)) for library, (cold, *later) in times.items()}


def run(options):
    columns = ("Workload", "Library", "Cold, s", "Warm, s", "Ours / theirs, cold", "warm")
    harness.heading("Whole scripts", *columns)
    for name in [name for name in ("kidiq", "wells") if name in options.workloads]:
        with tempfile.TemporaryDirectory() as folder:
            found = measure(WORKLOADS[name], folder)
        for library, times in found.items():
            pairs = zip(found["bayesreg"], times, strict=True)
            ratios = [f"{a / b:.2f}" if library != "bayesreg" else "" for a, b in pairs]
            harness.row(name, library, *(f"{seconds:.1f}" for seconds in times), *ratios)
