"""Whole scripts, from ``python`` to a printed summary, in units of a statsmodels script's time."""

import os
import statistics
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness
from benchmarks.workloads import WORKLOADS, generated

_READ = "import pandas as pd; data = pd.read_csv({path!r})\n"
_UNIT = "import statsmodels.formula.api as smf; print(smf.ols({formula!r}, data).fit().summary())"
_OURS = """
import warnings, bayesreg as br
with warnings.catch_warnings(record=True) as caught:
    fit = br.glm({formula!r}, data, family={family!r}, {more}).fit(cores=2)
print(fit.summary(), all(each.category is not br.ConvergenceWarning for each in caught))
"""
_BAMBI = """
import arviz as az, bambi as bmb
model = bmb.Model({formula!r}, data, family={family!r})
print(az.summary(model.fit(chains=4, cores=2, inference_method="nutpie")))
"""
EVERYDAY = ("kidiq", "wells", "poisson", "varying", "sleepstudy", "contraception")
EVERYDAY += ("grouseticks", "smooths")
# Models that differ from those in their terms' counts, widths and levels.
_FURTHER = [
    ("gaussian", "y ~ x0 * x1 + (x0 + x1 + x2 | g) + (1 | h)"),
    ("gaussian", "y ~ s(x0) + s(x1, by=h) + (1 | g)"),
    ("bernoulli", "y ~ s(x0) + x1 + (x1 || g) + (1 | g:h)"),
    ("bernoulli", "y ~ h + (1 | g)"),
    ("poisson", "y ~ x0 * h + (x1 | g)"),
]
_CENSORED = ("gaussian", "studentt", "poisson", "negativebinomial", "gamma", "lognormal")
_CENSORED += ("weibull", "beta")


def _script(template, data, home, **fields):
    """Wall seconds of a script that reads the table, with caches in ``home``; and its output."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := str(Path(folder, "data.csv")), index=False)
        code = (_READ + template).format(path=path, **{"more": ""} | fields)
        env = {"BAYESREG_CACHE_HOME": home, "NUMBA_CACHE_DIR": home}
        env["PYTENSOR_FLAGS"] = f"base_compiledir={home}"
        return harness.timed(harness.python, code, env=env)


def _unit_once():
    workload = WORKLOADS["kidiq"]
    return _script(_UNIT, data := workload.make(), "", formula=workload.formula(data))[0]


@cache
def unit():
    """Seconds of a script that imports statsmodels, fits by least squares and prints."""
    return statistics.median(_unit_once() for _ in range(7))


def _of_workload(template, name, home):
    workload = WORKLOADS[name]
    data = workload.make()
    return _script(template, data, home, formula=workload.formula(data), family=workload.family)[0]


def further():
    """Seconds of further fits in a process that has fitted the eight, and what they compiled."""
    import bayesreg as br

    for workload in map(WORKLOADS.get, EVERYDAY):
        br.glm(workload.formula(data := workload.make()), data, family=workload.family).fit()
    folder, times = Path(os.environ["BAYESREG_CACHE_HOME"], "bayesreg"), []
    before, rng = set(folder.iterdir()), np.random.default_rng(0)
    for family, formula in _FURTHER:
        data = generated(family, 600, 3, rho=0.3)
        data = data.assign(g=rng.integers(0, 30, 600), h=rng.choice(list("abcd"), 600))
        times.append(harness.timed(br.glm(formula, data, family=family).fit)[0])
    return max(times), len(set(folder.iterdir()) - before) + ("numba" in sys.modules)


def _everyday(options):
    columns = ("First run, s", "Again, s", "First run, units", "Again, units")
    harness.heading("Eight everyday scripts, from one cache that starts empty", "Model", *columns)
    with tempfile.TemporaryDirectory() as home:
        # They take turns with the unit, so that a busy spell slows both alike.
        rounds = [
            [(_of_workload(_OURS, name, home), _unit_once()) for name in EVERYDAY] for _ in range(2)
        ]
    seconds, units = np.moveaxis(rounds, -1, 0)
    lines = [*zip(EVERYDAY, seconds.T, strict=True), ("mean of the eight", seconds.mean(axis=1))]
    for name, times in lines:
        harness.row(name, *(f"{x:.2f}" for x in (*times, *times / np.median(units))))
    for name in ("kidiq", "sleepstudy") if options.limit else ():
        with tempfile.TemporaryDirectory() as home:
            times = np.array([_of_workload(_BAMBI, name, home) for _ in range(2)])
        harness.row(
            f"{name}, by Bambi with nutpie", *(f"{x:.2f}" for x in (*times, *times / unit()))
        )
    with tempfile.TemporaryDirectory() as home:
        slowest, compiled = harness.isolated(further, env={"BAYESREG_CACHE_HOME": home})
    print(f"\nFurther models compiled {compiled} entries, and the slowest took {slowest:.2f} s.")


def _first_fits():
    """Yield each model's name, table, formula, family and further arguments."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import simulated

    from bayesreg.model.families import REGISTRY

    for family in REGISTRY:
        data, options = simulated.table(family, n=500), simulated.options(family)
        more = ", ".join(f"{k}={v!r}" for k, v in options.items() if k == "trials")
        yield family, data, "y ~ x + z", family, more
        if family in _CENSORED:
            data = simulated.censor(data, discrete=family in ("poisson", "negativebinomial"))
            yield f"{family}, censored", data, "y ~ x + z", family, "censored='c', upper='up'"
    rng = np.random.default_rng(0)
    data = pd.DataFrame(x := rng.normal(size=(1000, 2)), columns=["x0", "x1"])
    chosen = (x @ rng.normal(0, 0.5, (2, 50)) + rng.gumbel(size=(1000, 50))).argmax(axis=1)
    data["y"] = np.char.add("c", chosen.astype(str))
    yield "categorical, 50 levels, 1,000 rows", data, "y ~ x0 + x1", "categorical", ""
    data = pd.DataFrame(x := rng.normal(size=(100, 2000))).add_prefix("x")
    data = data.assign(y=x[:, :5] @ [3, -2.5, 2, -1.5, 1] + rng.normal(size=100))
    more = "priors={'*': br.Horseshoe(expected_nonzero=5)}"
    yield "horseshoe, 100 x 2,000", data, "y ~ .", "gaussian", more


def run(options):
    print(f"\nThe unit, a statsmodels script, takes {unit():.2f} s.")
    _everyday(options)
    harness.heading(
        "First fits, each from an empty cache", "Model", "Seconds", "Units", "Converged"
    )
    for name, data, formula, family, more in _first_fits():
        with tempfile.TemporaryDirectory() as home:
            seconds, out = _script(_OURS, data, home, formula=formula, family=family, more=more)
        harness.row(name, f"{seconds:.2f}", f"{seconds / unit():.1f}", out.split()[-1])
