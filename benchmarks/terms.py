"""How the cost of smooths by level, and of `Fit.suggest`, grows with a model's size."""

import numpy as np

from benchmarks import harness
from benchmarks.workloads import generated


def _by_level(family, levels, rows):
    import bayesreg as br

    data, rng = generated("gaussian", rows, 1), np.random.default_rng(1)
    g = np.arange(rows) % levels
    eta = np.sin(1.5 * data["x0"] + rng.uniform(0, 6, levels)[g])
    y = rng.normal(eta) if family == "gaussian" else 1 * (eta + rng.logistic(size=rows) > 0)
    data = data.assign(g=np.char.add("g", g.astype(str)), y=y)
    return lambda: br.glm("y ~ g + s(x0, by=g)", data, family=family).fit(cores=2)


def _suggestions(family, width):
    """The model misses a curve and a product."""
    import bayesreg as br

    data, rng = generated("gaussian", 3000, width, rho=0), np.random.default_rng(1)
    eta = data["y"] / 2 + 0.4 * (data["x0"] ** 2 - 1) + 0.6 * data["x1"] * data["x2"]
    y = rng.normal(eta) if family == "gaussian" else 1 * (eta + rng.logistic(size=3000) > 0)
    return br.glm("y ~ .", data.assign(y=y), family=family).fit(cores=2).suggest


# Each makes a call from a family and a size.
_CASES = {
    "s(x, by=g), levels in 3,000 rows": lambda family, size: _by_level(family, size, 3000),
    "s(x, by=g), levels of 100 rows": lambda family, size: _by_level(family, size, 100 * size),
    "suggest(), predictors in 3,000 rows": _suggestions,
}


def measure(case, family):
    """The median seconds at the sizes 5 and 50, after a smaller model has loaded the code."""
    _CASES[case](family, 3)()
    runs = ([harness.timed(_CASES[case](family, n))[0] for _ in range(3)] for n in (5, 50))
    return [float(np.median(times)) for times in runs]


def run(options):
    harness.heading("Ten times the terms", "What grows", "Family", "5, s", "50, s", "Ratio")
    for case in _CASES:
        for family in ("gaussian", "bernoulli"):
            few, many = harness.isolated(measure, case, family)
            harness.row(case, family, f"{few:.2g}", f"{many:.3g}", f"{many / few:.1f}")
