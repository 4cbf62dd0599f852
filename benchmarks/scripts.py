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


def run(options):
    columns = ("Workload", "Library", "Cold, s", "Warm, s", "Ours / theirs, cold", "warm")
    harness.heading("Whole scripts", *columns)
    for name in [name for name in ("kidiq", "wells") if name in options.workloads]:
        workload, ours = WORKLOADS[name], None
        data = workload.make()
        for library, script in _SCRIPTS.items():
            with tempfile.TemporaryDirectory() as folder:
                data.to_csv(path := Path(folder, "data.csv"), index=False)
                env = {"PYTENSOR_FLAGS": f"base_compiledir={folder}", "NUMBA_CACHE_DIR": folder}
                call = (_START + script, path, workload.formula(data), workload.family)
                cold, *later = (harness.timed(harness.python, *call, env=env)[0] for _ in range(4))
            times = (cold, statistics.median(later))
            ratios = (
                [f"{a / b:.2f}" for a, b in zip(ours, times, strict=True)] if ours else ["", ""]
            )
            harness.row(name, library, *(f"{seconds:.1f}" for seconds in times), *ratios)
            ours = ours or times
