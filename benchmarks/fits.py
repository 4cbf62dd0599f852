"""Effective draws per second of a repeat fit: the smallest bulk ESS over the whole call's time."""

import numpy as np

from benchmarks import harness
from benchmarks.contenders import CONTENDERS, peers
from benchmarks.workloads import WORKLOADS

_REPEATS, _PATIENCE = 5, 10


def measure(contender, name):
    """Fit other rows first, so that imports and compilation are paid; then repeat while quick."""
    import arviz as az

    workload, fit = WORKLOADS[name], CONTENDERS[contender][0]
    data = workload.make()
    other = data.sample(min(len(data), 5000), replace=True, random_state=1)
    if workload.groups:
        other = other.assign(
            **{g: (np.arange(len(other)) % 20).astype(str) for g in workload.groups}
        )
    fit(workload, other.reset_index(drop=True), 99)
    runs = []
    while len(runs) < _REPEATS and sum(seconds for _, seconds, _ in runs) < _PATIENCE:
        seconds, posterior = harness.timed(fit, workload, data, len(runs))
        peak = harness.peak_gigabytes()
        ess = min(float(values.min()) for values in az.ess(posterior()).data_vars.values())
        runs.append((ess / seconds, seconds, peak))
    return sorted(runs)[(len(runs) - 1) // 2]


def run(options):
    columns = ("Workload", "Library", "Seconds", "ESS per second", "Peak GB", "Ours / theirs")
    harness.heading("Repeat fits", *columns)
    for name in options.workloads:
        ours = None
        for contender in ["bayesreg", *peers(WORKLOADS[name])]:
            limit = ours and options.limit
            found = harness.isolated(
                measure, contender, name, env=CONTENDERS[contender][1], limit=limit
            )
            if found is None:
                harness.row(name, contender, f"stopped after {limit:g}", "", "", "")
                continue
            rate, seconds, peak = found
            ratio, ours = f"{ours / rate:.1f}" if ours else "", ours or rate
            harness.row(name, contender, f"{seconds:.3g}", f"{rate:,.1f}", f"{peak:.2f}", ratio)
