"""After the fit: peak memory on many rows, and the time to predict one."""

import statistics

from benchmarks import harness
from benchmarks.workloads import WORKLOADS, generated

_CALLS = ("predict", "test_log_likelihood", "ppc", "loo")
_RUN = 20


def peaks(family):
    """Seconds of each call in turn, and the process's peak memory so far."""
    import bayesreg as br

    data = generated(family, 200_000, 20)
    x, y = data.drop(columns="y"), data["y"]
    fit = br.glm(x, y, family=family).fit("nuts" if family == "gaussian" else "laplace")
    arguments = {"predict": [x], "test_log_likelihood": [(x, y)]}
    return [
        (harness.timed(getattr(fit, name), *arguments.get(name, []))[0], harness.peak_gigabytes())
        for name in _CALLS
    ]


def _repeat(call):
    for _ in range(_RUN):
        call()


def one_row(name):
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
    harness.heading("One row predicted", "Table", "bayesreg, ms", "Bambi, ms", "Ours / theirs")
    for name in ("kidiq", "penguins"):
        ours, theirs = harness.isolated(one_row, name)
        harness.row(name, f"{ours * 1e3:.2f}", f"{theirs * 1e3:.1f}", f"{ours / theirs:.3f}")
    harness.heading("200,000 rows by 4,000 draws: seconds, and peak GB so far", "Family", *_CALLS)
    for family in ("gaussian", "bernoulli"):
        found = harness.isolated(peaks, family)
        harness.row(family, *(f"{seconds:.0f} s, {peak:.2f} GB" for seconds, peak in found))
