"""What `Fit.suggest` costs, in fits and LOOs of the costliest model that it tries."""

import sys
from pathlib import Path

import numpy as np

from benchmarks import harness

_ROWS, _REPEATS = (300, 5_000), 3
# Each is a variant and a misfit of tests/misfits.py, and the method of the first fit.
_CASES = [
    ("gaussian", "interaction", "exact"),
    ("gaussian", "interaction", "nuts"),
    ("gaussian", "bend", "nuts"),
    ("gaussian", "fan", "nuts"),
    ("logit", "bend", "nuts"),
    ("poisson", "zeros", "nuts"),
    ("gaussian", "several", "nuts"),
]


def measure(variant, misfit, method, rows):
    """The models tried, and the median seconds of suggest() and of its costliest fit and LOO."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import misfits

    import bayesreg as br

    data = misfits.table(variant, misfit, n=rows)
    if misfit == "several":
        x, z, noise = data.x, data.z, np.random.default_rng(0).standard_t(3, rows)
        data["y"] = 30 + 0.6 * x**2 + x * z + 2 * (data.g == "b") * z + np.exp(0.5 * z) * noise
    model = misfits.model(variant, data)
    tried = model.fit(method).suggest().attrs["tried"]  # This loads the code.
    calls = [row["call"] for row in tried if row["call"]]

    def alone(call):
        return harness.timed(lambda: eval(call, {"br": br, "data": data}).loo())[0]

    # A new fit each time, since a fit keeps its LOO.
    whole = np.median([harness.timed(model.fit(method).suggest)[0] for _ in range(_REPEATS)])
    each = [np.median([alone(call) for _ in range(_REPEATS)]) for call in calls]
    return len(calls), float(whole), float(max(each, default=np.nan))


def run(options):
    columns = ("Model", "Rows", "Tried", "suggest()", "Costliest fit and LOO", "Ratio")
    harness.heading("Suggestions", *columns)
    for rows in _ROWS:
        for case in _CASES:
            tried, whole, one = harness.isolated(measure, *case, rows)
            times = (f"{whole:.2g}", f"{one:.2g}", f"{whole / one:.1f}")
            harness.row(", ".join(case), f"{rows:,}", tried, *times)
