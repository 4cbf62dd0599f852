"""Effective draws per second of a repeat fit: the smallest bulk ESS over the whole call's time."""

import numpy as np

from benchmarks import harness
from benchmarks.contenders import CONTENDERS, peers
from benchmarks.workloads import WORKLOADS

_REPEATS, _PATIENCE = 5, 45
# ArviZ reports no larger ESS for 4,000 draws, which bounds the rate of a fit that was stopped.
_MOST_ESS = 4000 * np.log10(4000)


def measure(contender, name, limit=None):
    """Fit other rows first, so that imports and compilation are paid; then repeat while quick."""
    import arviz as az

    workload, fit = WORKLOADS[name], CONTENDERS[contender][0]
    data = workload.make()
    other = data.sample(min(len(data), 5000), replace=True, random_state=1)
    if workload.groups:
        other = other.assign(
            **{g: (np.arange(len(other)) % 20).astype(str) for g in workload.groups}
        )
    fit(workload, other.reset_index(drop=True), 99, brief=True)
    runs = []
    while len(runs) < _REPEATS and sum(seconds for _, seconds, _ in runs) < _PATIENCE:
        with harness.stopping_after(limit):
            seconds, posterior = harness.timed(fit, workload, data, len(runs))
        peak = harness.peak_gigabytes()
        ess = min(float(values.min()) for values in az.ess(posterior()).data_vars.values())
        runs.append((ess / seconds, seconds, peak))
    return sorted(runs)[(len(runs) - 1) // 2]


def run(options):
    columns = ("Workload", "Library", "Seconds", "ESS per second", "Peak GB", "Ours / theirs")
    harness.heading("Repeat fits", *columns)
    for name in options.workloads:
        ours, seconds, peak = harness.isolated(measure, "bayesreg", name)
        harness.row(name, "bayesreg", f"{seconds:.3g}", f"{ours:,.0f}", f"{peak:.2f}", "")
        limit = round(max(options.limit, 3 * seconds))
        for peer in peers(WORKLOADS[name]):
            found = harness.isolated(measure, peer, name, limit, env=CONTENDERS[peer][1])
            if found is None:
                most = _MOST_ESS / limit
                cells = f"over {limit}", f"under {most:,.0f}", "", f"over {ours / most:.1f}"
            else:
                rate, seconds, peak = found
                cells = f"{seconds:.3g}", f"{rate:,.1f}", f"{peak:.2f}", f"{ours / rate:.1f}"
            harness.row(name, peer, *cells)
