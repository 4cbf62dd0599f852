"""Monte Carlo errors against the spread of the same number over the seeds of the fit."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import simulated
from scipy import signal, stats

import bayesreg as br
from bayesreg.posterior import monte_carlo

FITS = {
    "nuts": {},
    "laplace": {"method": "laplace"},
    "resampled": {"method": "laplace", "resample": True},
    "vi": {"method": "vi"},
}


def models():
    data = simulated.table(n=120)
    shifts = np.random.default_rng(0).normal(0, 1, 12)[np.arange(120) % 12]
    grouped = data.assign(g=np.arange(120) % 12, y=data.y + shifts)
    return {
        "linear": br.linear("y ~ x + z", data, weights="w"),
        "logistic": br.logistic("y ~ x + z", simulated.table("bernoulli", n=300)),
        "groups": br.linear("y ~ x + (1 | g)", grouped),
    }


def measured(fit):
    """Each number, with its Monte Carlo error."""
    tables = {"effects": fit.effects("x")}
    if fit.model.link == "logit":
        tables["odds_ratios"] = fit.odds_ratios()
    found = {name: (t.loc["x", "mean"], t.attrs["mcse"]["x"]) for name, t in tables.items()}
    r2, groups = fit.r2(), "g" if fit.model.group_effects else None
    found |= {f"r2 {key}": (r2[key], r2.attrs["mcse"][key]) for key in r2.index}
    results = {"loo": fit.loo(refit=True), "kfold": fit.kfold(3, groups=groups)}
    return found | {name: (result.elpd, result.mcse) for name, result in results.items()}


def ratios(model, options, seeds, draws):
    """The sd over seeds, divided by the root mean square of the errors that were claimed."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", br.ConvergenceWarning)  # Few draws fail the check of ESS.
        runs = [measured(model.fit(**options, draws=draws, seed=seed)) for seed in range(seeds)]
    values, errors = np.array([list(run.values()) for run in runs]).T
    with np.errstate(all="ignore"):
        found = values.std(axis=1, ddof=1) / np.sqrt((errors**2).mean(axis=1))
    return pd.Series(found, list(runs[0]))[np.ptp(values, axis=1) + errors.max(axis=1) > 0]


def assert_calibrated(found, seeds):
    low, high = np.sqrt(stats.chi2.ppf([1e-4, 1 - 1e-4], seeds - 1) / (seeds - 1))
    assert found.between(low, high).all(), found


@pytest.mark.parametrize(
    ("name", "options"),
    [("linear", {"method": "exact"}), ("logistic", FITS["nuts"]), ("logistic", FITS["laplace"])],
)
def test_errors_match_the_spread_over_seeds(name, options):
    assert_calibrated(ratios(models()[name], options, 20, 100), 20)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method"),
    [("linear", "exact"), ("linear", "nuts"), *(("logistic", m) for m in FITS), ("groups", "nuts")],
)
def test_errors_match_the_spread_over_many_seeds(name, method):
    seeds = 25 if name == "groups" else 50
    found = ratios(models()[name], FITS.get(method, {"method": method}), seeds, 250)
    print(name, method, found.round(2).to_dict())
    assert_calibrated(found, seeds)


@pytest.mark.parametrize("size", [1e-20, 1, 1e200])
def test_autocorrelation_counts_in_any_units(size):
    noise = np.random.default_rng(0).normal(size=(4, 20_000))
    series = signal.lfilter([1], [1, -0.9], noise).ravel()
    # The mean of an AR(1) series has the error sd(noise) / (1 - phi) / sqrt(n).
    wanted = size * 10 / np.sqrt(series.size)
    assert monte_carlo.error(size * series, noise.shape) == pytest.approx(wanted, rel=0.1, abs=0)


def test_tables_carry_plain_errors(tmp_path):
    data = simulated.table()
    fits = {f: br.linear(f"y ~ {f}", data).fit("exact") for f in ("x", "x + z")}
    tables = {by: br.compare(fits, by=by) for by in ("loo", "kfold", "evidence")}
    tables |= {"test": br.compare(fits, by="test", data=data), "effects": fits["x + z"].effects()}
    for name, table in tables.items():
        errors = table.attrs["mcse"]
        assert list(json.loads(json.dumps(errors))) == list(table.index)
        assert all((error > 0) == (name in ("loo", "effects")) for error in errors.values())
        pd.concat([table, table]).to_parquet(tmp_path / "table.parquet")
    assert tables["loo"].attrs["mcse"] == {name: fit.loo().mcse for name, fit in fits.items()}
    assert f"{fits['x'].loo().mcse:.2g}" in repr(tables["loo"])
    assert f"Monte Carlo error of the elpd: {fits['x'].loo().mcse:.2g}" in repr(fits["x"].loo())
    assert fits["x"].kfold().mcse == 0
