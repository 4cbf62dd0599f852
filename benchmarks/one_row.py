"""The time to predict one row, beside Bambi's."""

import statistics

from benchmarks import harness
from benchmarks.workloads import WORKLOADS

_RUN = 20


def _repeat(call):
    for _ in range(_RUN):
        call()


def measure(name):
    """Seconds to predict the mean of one row, by bayesreg and by Bambi."""
    import bambi as bmb

    import bayesreg as br

    if name == "penguins":  # It has a factor, which takes longer to read than numbers do.
        data = br.datasets.load(name).dropna()
        formula = "body_mass_g ~ flipper_length_mm + species"
    else:
        data = WORKLOADS[name].make()
        formula = WORKLOADS[name].formula(data)
    fit, model = br.linear(formula, data).fit(), bmb.Model(formula, data)
    tree, row = model.fit(chains=4, cores=2, inference_method="nutpie"), data[:1]
    calls = (lambda: fit.predict(row), lambda: model.predict(tree, data=row, inplace=False))
    # They take turns, so a busy spell slows both alike.
    rounds = [[harness.timed(_repeat, call)[0] / _RUN for call in calls] for _ in range(15)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def run(options):
    harness.heading("One row predicted", "Table", "bayesreg, ms", "Bambi, ms", "Theirs / ours")
    for name in ("kidiq", "penguins"):
        ours, theirs = harness.isolated(measure, name)
        harness.row(name, f"{ours * 1e3:.2f}", f"{theirs * 1e3:.1f}", f"{theirs / ours:.1f}")
