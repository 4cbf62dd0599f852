"""`compare` refuses, or warns of, scores that are not of the same observations."""

import numpy as np
import pytest
import simulated

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.errors.ApproximationWarning")


def quick(formula, data, **options):
    return br.glm(formula, data, **options).fit("laplace", draws=50)


@pytest.fixture(scope="module")
def data():
    return simulated.table("binomial").assign(more=lambda d: d.t + 3)


@pytest.fixture(scope="module")
def labels():
    found = simulated.table("bernoulli").sort_values("y").reset_index(drop=True)
    return found.assign(label=np.where(found.y, "case", "control"))


@pytest.mark.parametrize("by", ["loo", "kfold", "test", "evidence"])
def test_other_trials(data, by):
    fits = {"counts": quick("y ~ x", data, family="poisson")}
    fits |= {t: quick("y ~ x", data, family="binomial", trials=t) for t in ("t", "more")}
    with pytest.raises(br.BayesRegError, match="'t' and 'more' have different numbers of trials"):
        br.compare(fits, by=by, data=data if by == "test" else None)


def test_a_label_is_one_trial(labels):
    fits = {"labels": quick("y ~ x", labels, family="bernoulli")}
    one, two = (quick("y ~ x", labels, family="binomial", trials=n) for n in (1, 2))
    assert br.compare(fits | {"one": one})["elpd_diff"].abs().max() < 1e-4
    with pytest.raises(br.BayesRegError, match="trials"):
        br.compare(fits | {"two": two})


def test_rows_that_differ_under_the_same_sorted_labels(labels):
    def against(other):
        tables = {"a": labels, "b": other.reset_index(drop=True)}
        return br.compare({k: quick("y ~ x", t, family="bernoulli") for k, t in tables.items()})

    with pytest.raises(br.BayesRegError, match="different orders"):
        against(labels.sort_values(["y", "z"]))
    with pytest.warns(br.DataWarning, match="different values of 'x'"):
        against(labels.assign(x=labels.z))
    assert len(against(labels.assign(x=np.exp(-labels.x)))) == 2


def test_a_probability_against_a_density_on_some_rows():
    data = simulated.table("gamma").assign(y=lambda d: d.y * (d.t > 2))
    hurdle = br.Family(
        "hurdle",
        dist="HurdleGamma",
        arguments=lambda mu: {"psi": 0.75, "alpha": 3, "beta": 3 / mu},
        link="log",
    )
    fits = {"plain": quick("y ~ x", data), "hurdle": quick("y ~ x", data, family=hurdle)}
    with pytest.raises(br.BayesRegError, match="rows where the response is 0.0"):
        br.compare(fits)


def test_what_is_known_without_the_rows(labels, tmp_path):
    def bare(rows, event):
        fit = quick("label ~ x", rows, family="bernoulli", event=event)
        fit.save(tmp_path / "fit.nc", include_data=False)
        return br.load(tmp_path / "fit.nc")

    base = bare(labels, "case")
    with pytest.raises(br.BayesRegError, match="different labels as 1"):
        br.compare({"a": base, "b": bare(labels, "control")}, by="evidence")
    with pytest.raises(br.BayesRegError, match="150 and 149 rows"):
        br.compare({"a": base, "b": bare(labels[1:], "case")}, by="evidence")
