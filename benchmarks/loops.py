"""One gradient of each family: now, without the hand-written loops, and under another commit."""

import time
from functools import partial

import numpy as np

from benchmarks import baseline, harness
from benchmarks.workloads import generated

_ROWS, _WIDTH = 5000, 10
_CASES = {
    "bernoulli, logit": ("bernoulli", {}),
    "bernoulli, probit": ("bernoulli", {"link": "probit"}),
    "bernoulli, cloglog": ("bernoulli", {"link": "cloglog"}),
    "binomial": ("binomial", {"trials": 200}),
    "poisson": ("poisson", {}),
    "negativebinomial": ("negativebinomial", {}),
    "gamma": ("gamma", {}),
    "studentt": ("studentt", {}),
    "gaussian": ("gaussian", {}),
    "gaussian, groups": ("gaussian", {"more": " + (1 | g)"}),
    "Family: Weibull": ("own", {}),
}


def _spec(family, more="", **options):
    import bayesreg as br

    data = generated("bernoulli" if family == "bernoulli" else "negativebinomial", _ROWS, _WIDTH)
    formula = "y ~ " + " + ".join(data.columns[:-1]) + more
    data = data.assign(g=np.arange(_ROWS) % 100, y=data.y + 0.5 * (family in ("gamma", "own")))
    if family == "own":
        arguments, priors = lambda mu, k: {"alpha": k, "beta": mu}, {"k": br.Prior("HalfFlat")}
        family = br.Family("own", dist="Weibull", arguments=arguments, link="log", priors=priors)
    return br.glm(formula, data, family=family, **options)._spec


def _microseconds(call):
    start = time.process_time()
    for _ in range(20):
        call()
    return (time.process_time() - start) / 20 * 1e6


def measure(source, derived=False):
    """Microseconds for each case, by the package in the folder `source`."""
    baseline.package(source)
    from bayesreg.accelerate import tuned
    from bayesreg.accelerate.kernels import packing

    if derived:
        packing.by_hand = lambda *_: None
        tuned.kernel = lambda spec: packing.over_rows(spec.family, spec.layout, spec.training)
    calls = []
    for family, options in _CASES.values():
        spec = _spec(family, **options)
        theta = np.where(np.arange(len(spec.layout.labels)) <= _WIDTH, 0.1, 1.5)
        calls.append(partial(tuned.kernel(spec), theta))
    # The least CPU time, over rounds: others on the machine disturb that least.
    return np.min([[*map(_microseconds, calls)] for _ in range(200)], axis=0).tolist()


def run(options):
    columns = ("Family", "Now", "All derived", *[options.against] * bool(options.against))
    harness.heading(f"Microseconds for a gradient, {_ROWS:,} x {_WIDTH}", *columns)
    with baseline.unpacked(options.against) as other:
        runs = [(str(baseline.ROOT),), (str(baseline.ROOT), True), *[(other,)] * bool(other)]
        times = [harness.isolated(measure, *arguments) for arguments in runs]
    for name, each in zip(_CASES, np.transpose(times), strict=True):
        harness.row(name, *(f"{microseconds:.1f}" for microseconds in each))
