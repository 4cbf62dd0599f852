"""Effective draws per second of a repeat fit: the smallest bulk ESS over the whole call's time."""

import numpy as np

from benchmarks import baseline, harness
from benchmarks.contenders import CONTENDERS, peers, why_no_rstanarm
from benchmarks.workloads import WORKLOADS

_REPEATS, _PATIENCE = 5, 10
# ArviZ reports no larger ESS for 4,000 draws, which bounds the rate of a fit that was stopped.
_MOST_ESS = 4000 * np.log10(4000)
# A peer is stopped once that bound puts it this many times behind.
_ENOUGH = 50


def measure(contender, name, limit=None, source=None):
    """Fit other rows first, so that imports and compilation are paid; then repeat while quick."""
    import arviz as az

    if source:
        baseline.package(source)
    workload, fit = WORKLOADS[name], CONTENDERS[contender][0]
    data = workload.make()
    other = data.sample(min(len(data), 5000), replace=True, random_state=1)
    if workload.groups:
        other = other.assign(
            **{g: (np.arange(len(other)) % 60).astype(str) for g in workload.groups}
        )
    fit(workload, other.reset_index(drop=True), 99, brief=True)
    runs = []
    while len(runs) < _REPEATS and sum(seconds for _, seconds, _ in runs) < _PATIENCE:
        with harness.stopping_after(limit):
            seconds, posterior = harness.timed(fit, workload, data, len(runs))
        seconds = getattr(posterior, "seconds", seconds)
        peak = harness.peak_gigabytes()
        ess = min(float(values.min()) for values in az.ess(posterior()).data_vars.values())
        runs.append((ess / seconds, seconds, peak))
    return sorted(runs)[(len(runs) - 1) // 2]


def _show(name, library, found, ours, limit=None):
    if found is None:
        most = _MOST_ESS / limit
        cells = f"over {limit:g}", f"under {most:,.0f}", "", f"over {ours / most:.1f}"
    else:
        rate, seconds, peak = found
        memory = "" if library == "rstanarm" else f"{peak:.2f}"
        cells = f"{seconds:.3g}", f"{rate:,.1f}", memory, f"{ours / rate:.1f}"
    harness.row(name, library, *cells)


def run(options):
    if missing := why_no_rstanarm():
        print(f"\nrstanarm is skipped: {missing}.")
    columns = ("Workload", "Library", "Seconds", "ESS per second", "Peak GB", "Ours / theirs")
    harness.heading("Repeat fits", *columns)
    with baseline.unpacked(options.against) as other:
        for name in options.workloads:
            found = harness.isolated(measure, "bayesreg", name)
            _show(name, "bayesreg", found, ours := found[0])
            if other:
                found = harness.isolated(measure, "bayesreg", name, None, other)
                _show(name, options.against, found, ours)
            limit = options.limit
            if not WORKLOADS[name].finish:
                limit = min(limit, round(_ENOUGH * _MOST_ESS / ours))
            for peer in peers(WORKLOADS[name]) if options.limit else ():
                if not (missing and peer == "rstanarm"):
                    env = CONTENDERS[peer][1]
                    found = harness.isolated(measure, peer, name, limit, env=env)
                    _show(name, peer, found, ours, limit)
