"""Every size that a caller can ask for is refused at once past its limit."""

import numpy as np
import pandas as pd
import pytest
import simulated

import bayesreg as br
from bayesreg.base import limits
from bayesreg.cli import main
from bayesreg.estimators import BayesianLinearRegression

DATA = simulated.table(n=60)
MODEL = br.linear("y ~ x", DATA)
NUMBERS = DATA[["x", "y", "z"]]


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit("exact")


@pytest.fixture(scope="module")
def latent():
    return br.latent(NUMBERS.assign(x2=DATA.x + DATA.z**2), n_latent=1).fit()


CALLS = {
    "draws": lambda n, fit, latent: MODEL.fit(draws=n),
    "exact draws": lambda n, fit, latent: MODEL.fit("exact", draws=n),
    "chains": lambda n, fit, latent: MODEL.fit("vi", chains=n),
    "tune": lambda n, fit, latent: MODEL.fit(tune=n),
    "check_draws": lambda n, fit, latent: MODEL.fit("laplace", check_draws=n),
    "max_iterations": lambda n, fit, latent: MODEL.fit("vi", max_iterations=n),
    "prior draws": lambda n, fit, latent: MODEL.prior_predictive(draws=n),
    "prior score": lambda n, fit, latent: MODEL.log_likelihood(draws=n),
    "prior plot": lambda n, fit, latent: MODEL.plot.prior_predictive(draws=n),
    "folds": lambda n, fit, latent: fit.kfold(n),
    "estimator": lambda n, fit, latent: BayesianLinearRegression(draws=n).fit(NUMBERS, DATA.o),
    "layer": lambda n, fit, latent: br.latent(NUMBERS, n_latent=1, hidden=n),
    "batch": lambda n, fit, latent: latent.model.fit(batch_size=n),
    "steps": lambda n, fit, latent: latent.model.fit(max_steps=n),
    "latent draws": lambda n, fit, latent: latent.elbo(draws=n),
    "latent rows": lambda n, fit, latent: latent.sample(n),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_size_past_its_limit(name, fit, latent):
    for size in (10**9 + 1, np.int64(2**62), 10**30, 10**5000):
        with pytest.raises(br.BayesRegError, match=r"the limit is [\d,]+\."):
            CALLS[name](size, fit, latent)


def test_chains_and_draws_are_limited_together():
    assert MODEL.fit("exact", chains=1000, draws=10).draws().shape == (10_000, 3)
    with pytest.raises(br.BayesRegError, match="chains is 1,001; the limit is 1,000"):
        MODEL.fit("exact", chains=1001, draws=10)
    with pytest.raises(br.BayesRegError, match="draws times chains is 1,000,000,000"):
        MODEL.fit(chains=1000, draws=10**6)


def test_what_memory_cannot_hold_is_refused(fit, latent, monkeypatch):
    assert 1e8 < limits.memory() < 1e15
    monkeypatch.setattr(limits, "memory", lambda: 1.5e6)
    names = ("draws", "check_draws", "prior draws", "batch", "latent draws", "latent rows")
    calls = [lambda name=name: CALLS[name](10**6, fit, latent) for name in names]
    calls += [
        fit.predict_draws,
        lambda: fit.to_arviz(log_likelihood=True),
        lambda: fit.to_arviz(posterior_predictive=True),
        lambda: MODEL.fit("laplace", resample=True),
        br.latent(NUMBERS, n_latent=1, hidden=(1000, 1000)).fit,
    ]
    for call in calls:
        with pytest.raises(br.BayesRegError, match="the limit is this machine's memory"):
            call()
    assert fit.predict_draws(DATA[:40]).shape == (4, 1000, 40)
    assert len(fit.predict()) == len(DATA)


@pytest.mark.parametrize(
    "sizes", [{"draws": 10**9}, {"chains": 10**6}, {"tune": 10**30}, {"draws": 10**8}]
)
def test_configs_and_flags_are_refused_before_the_table_is_read(sizes, tmp_path, capsys):
    ((key, value),) = sizes.items()
    config = tmp_path / "run.toml"
    config.write_text(f'data.path = "absent.csv"\nmodel.formula = "y ~ x"\nfit.{key} = {value}')
    for command in (["run", str(config)], ["fit", "absent.csv", "y ~ x", f"--{key}", str(value)]):
        assert main([*command, "--out", str(tmp_path / "out")]) == 1
        assert "the limit is" in capsys.readouterr().err


def test_the_limit_on_columns_counts_those_of_every_level():
    rows = np.arange(5010)
    data = pd.DataFrame({"y": rows // 7 % 50, "g": rows % 501, "x": np.sin(rows)})
    with pytest.raises(br.BayesRegError, match="501 for each of 50 .* 24,549; the limit is 5,000"):
        br.glm("y ~ C(g)", data, family="categorical")
    assert len(br.glm("y ~ x", data, family="categorical").parameters) == 98
