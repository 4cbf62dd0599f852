"""A column's origin and units do not change what the default priors say."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import bayesreg as br
from bayesreg.data.rows import MU
from bayesreg.model import plain


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 240
    g, h = rng.integers(0, 3, n), rng.integers(0, 2, n)
    x, z, w = rng.normal(g / 2, 1), rng.uniform(-1, 2, n), rng.normal(size=n)
    y = 1 + x * z + 0.5 * x**2 + g * x + rng.normal(size=n)
    labels = {"g": np.array(list("abc"))[g], "h": np.array(["no", "yes"])[h]}
    numbers = {"x": x, "z": z, "w": w, "y": y, "dummy": h, "level": pd.qcut(y, 3, labels=False)}
    return pd.DataFrame(labels | numbers)


def moved(table):
    return table.assign(x=2000 + 6 * table.x, z=table.z / 100 - 3, w=table.w + 50)


def prior_of_predictor(model, parameter=MU):
    """The prior mean and covariance of a formula's predictor in the first rows."""
    spec = model._spec
    indices, head = spec.layout.coefficients(parameter), spec.layout.head
    roots = [root for block in spec.blocks if (root := block.root(head))]
    matrix, target = np.vstack([r.matrix for r in roots]), np.hstack([r.target for r in roots])
    own, x = matrix[:, indices].any(axis=1), spec.training.fixed(parameter).x
    x = x - x.mean(axis=0) if spec.family.cuts else x
    factor = np.linalg.solve(matrix[own][:, indices].T, x[:12].T).T
    return np.column_stack([factor @ target[own], factor @ factor.T])


def assert_same_prior(first, second, parameter=MU):
    expected = prior_of_predictor(first, parameter)
    found = prior_of_predictor(second, parameter)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize(
    "terms",
    [
        "x * z",
        "g * x",
        "x * z * w",
        "g * h * x",
        "C(g, Sum) * x",
        "g / x",
        "g * h + g:h:x",
        "z:w + z + w + g + g:x",
        "0 + g + x",
        "0 + g + g:x",
        "0 + g * x",
        "x + I(x**2)",
        "x + I(x**2 / 100) + np.power(x, 3)",
        "x + z + I(x * z) + square(z)",
        "g * (x + I(x * x))",
        "poly(x, 2, raw=True) * z",
        "bs(x, df=4) * z",
    ],
)
def test_origin_and_units_leave_the_prior_alone(table, terms):
    assert_same_prior(*(br.linear(f"y ~ {terms}", data) for data in (table, moved(table))))


@pytest.mark.parametrize(
    ("formula", "family", "parameter"),
    [
        ("y ~ 1; sigma ~ x * z", "gaussian", "sigma"),
        ("y ~ 1; sigma ~ 0 + g + x", "gaussian", "sigma"),
        ("level ~ x * z + I(x**2)", "ordinal", MU),
        ("level ~ g / x", "ordinal", MU),
        ("level ~ g * x", "categorical", "mu[2]"),
        ("dummy ~ g * x", "bernoulli", MU),
    ],
)
def test_in_every_kind_of_formula(table, formula, family, parameter):
    models = (br.glm(formula, data, family=family) for data in (table, moved(table)))
    assert_same_prior(*models, parameter)


def test_the_prior_is_that_of_columns_centred_beforehand(table):
    data = moved(table)
    x, z = data.x - data.x.mean(), data.z - data.z.mean()
    by_hand = br.linear("y ~ x + z + xx + xz", data.assign(xx=x * x, xz=x * z))
    assert_same_prior(by_hand, br.linear("y ~ x * z + I(x**2)", data))


def test_two_values_give_one_prior_however_they_are_coded(table):
    labelled = br.linear("y ~ h * x", table)
    for shift in (0, 1):
        assert_same_prior(labelled, br.linear("y ~ h * x", table.assign(h=table.dummy + shift)))


def test_a_product_without_its_parts_is_left_as_written(table):
    data = moved(table)
    assert_same_prior(
        br.linear("y ~ xz", data.assign(xz=data.x * data.z)), br.linear("y ~ x:z", data)
    )


def test_a_stray_value_does_not_set_the_prior_of_a_product(table):
    data = moved(table)
    data.loc[100, "x"] = 1e9
    models = (br.logistic("dummy ~ x * z", rows) for rows in (data, data.drop(100)))
    with_it, without = (model._spec.scales.centring.spreads for model in models)
    np.testing.assert_allclose(with_it[1:], without[1:], rtol=0.02)


def test_the_evidence_does_not_depend_on_the_origin(table):
    fits = (br.linear("y ~ g * x * z", data).fit("exact") for data in (table, moved(table)))
    first, second = (fit.log_evidence().value for fit in fits)
    assert first == pytest.approx(second, abs=1e-5)


@pytest.mark.parametrize("method", ["exact", "laplace", "vi", "nuts"])
def test_a_product_with_an_uncentred_predictor_follows_the_data(penguins, method):
    formula = "body_mass_g ~ species * flipper_length_mm"
    peer = smf.ols(formula, penguins).fit()
    options = {"resample": True} if method == "laplace" else {}  # For sigma's skew.
    found = br.linear(formula, penguins).fit(method, **options).summary().loc[peer.params.index]
    assert (np.abs(found["mean"] - peer.params) < 0.1 * peer.bse).all()
    np.testing.assert_allclose(found["sd"], peer.bse, rtol=0.07)


def test_your_own_prior_applies_as_written(table):
    own = {"x": br.Prior("Normal", mu=1, sigma=0.5), "x:z": br.Prior("Laplace", mu=0, b=0.1)}
    data = moved(table)
    model = br.linear("y ~ x * z", data, priors=own)
    _, x, z, product, _ = plain.draw_prior(model._spec, 600, 0).T
    default = stats.norm(0, 2.5 * data.y.std() / data.z.std())
    for draws, law in [
        (x, stats.norm(1, 0.5)),
        (product, stats.laplace(0, 0.1)),
        (z + data.x.mean() * product, default),
    ]:
        assert stats.kstest(draws, law.cdf).pvalue > 1e-4


def test_default_draws_are_independent_at_the_means(table):
    data = moved(table)
    _, x, _, product, _ = plain.draw_prior(br.linear("y ~ x * z", data)._spec, 600, 0).T
    at_mean = x + data.z.mean() * product
    assert stats.kstest(at_mean, stats.norm(0, 2.5 * data.y.std() / data.x.std()).cdf).pvalue > 1e-4
    assert abs(np.corrcoef(at_mean, product)[0, 1]) < 0.16


def test_the_printout_and_the_penalty_show_where_a_prior_applies(table):
    model = br.linear("y ~ x * z + w", table)
    at_means = [name for name, text in dict(model.priors).items() if text.endswith("means")]
    assert at_means == ["Intercept", "x", "z"]
    assert model.ridge_penalty().dropna().index.tolist() == ["w"]
    assert br.linear("y ~ center(x) * center(z)", table).ridge_penalty().count() == 3


def test_dask_weights_and_saving_keep_the_prior(table, tmp_path):
    import dask.dataframe as dd

    formula, data = "y ~ g * x + I(x**2)", moved(table)
    twice = pd.concat([data, data[:50]], ignore_index=True)
    model = br.linear(formula, twice)
    model.fit("exact").save(tmp_path / "fit.nc", include_data=False)
    for other in (
        br.linear(formula, dd.from_pandas(twice, npartitions=3)),
        br.linear(formula, data.assign(times=1 + (data.index < 50)), weights="times"),
        br.load(tmp_path / "fit.nc").model.with_data(data[:100]),
    ):
        np.testing.assert_allclose(other._spec.root().matrix, model._spec.root().matrix, rtol=1e-8)


def fanned(groups, rows, origin):
    """Lines that fan out around the mean age."""
    rng, g = np.random.default_rng(2), np.repeat(np.arange(groups), rows)
    age = rng.normal(0, 5, len(g))
    y = rng.normal(0, 0.5, groups)[g] + rng.normal(0, 0.08, groups)[g] * age
    return pd.DataFrame(
        {"g": g, "age": age - age.mean() + origin, "y": y + rng.normal(size=len(g))}
    )


@pytest.mark.parametrize("groups", [20, 60])  # With 60 the effects are integrated out.
def test_varying_slopes_do_not_depend_on_the_origin(groups):
    fits = [br.linear("y ~ age + (age | g)", fanned(groups, 15, at)).fit() for at in (0, 2000)]
    centred, far = (fit.draws() for fit in fits)
    names = "sd(Intercept|g)", "sd(age|g)", "cor(Intercept,age|g)"
    intercepts, slopes, correlation = (far[name] for name in names)
    at_mean = (intercepts - 2000 * slopes) ** 2 + 4000 * intercepts * slopes * (1 + correlation)
    for draws, name in [(np.sqrt(at_mean), names[0]), (slopes, names[1]), (far["age"], "age")]:
        expected = centred[name]
        assert draws.mean() == pytest.approx(expected.mean(), abs=0.15 * expected.std())
        assert draws.std() == pytest.approx(expected.std(), rel=0.15)
    first, second = (fit.log_evidence() for fit in fits)
    assert abs(first.value - second.value) < 5 * np.hypot(first.mcse, second.mcse)
    first, second = (fit.sensitivity().loc["sd(age|g)", "prior"] for fit in fits)
    assert first == pytest.approx(second, abs=0.03)


def test_the_prior_of_varying_slopes_is_at_the_mean_unless_it_is_yours():
    data, own = fanned(20, 15, 45), br.Prior("HalfNormal", sigma=3)

    def draws(priors):
        spec = br.linear("y ~ (age | g)", data, priors=priors)._spec
        return pd.DataFrame(plain.draw_prior(spec, 600, 0), columns=spec.layout.labels)

    theta = draws({"sd(age|g)": own})
    factor = theta["sd(Intercept|g)"], 45 * theta["sd(age|g)"]
    variance = sum(f**2 for f in factor) + 2 * np.prod(factor, 0) * theta["cor(Intercept,age|g)"]
    for values, law in [
        (np.sqrt(variance.clip(0)), stats.expon(0, data.y.std())),
        (theta["sd(age|g)"], stats.halfnorm(0, 3)),
        (draws({"sd(Intercept|g)": own})["sd(Intercept|g)"], stats.halfnorm(0, 3)),
        (
            draws({"cor(g)": br.Prior("LKJCorr", eta=1)})["cor(Intercept,age|g)"],
            stats.uniform(-1, 2),
        ),
    ]:
        assert stats.kstest(values, law.cdf).pvalue > 1e-4


@pytest.mark.parametrize("terms", ["(age || g)", "(1 | g) + (0 + age | g)"])
def test_slopes_that_are_uncorrelated_far_from_the_data_are_named(terms):
    with pytest.warns(br.DataWarning, match=r"age = 0, which is 9 sds.*\(center\(age\) \|\| g\)"):
        br.linear(f"y ~ age + {terms}", fanned(20, 15, 45))
    br.linear("y ~ age + (center(age) || g)", fanned(20, 15, 45))


def test_correlations_that_would_round_to_one_are_refused():
    with pytest.raises(br.BayesRegError, match=r"round to 1.*center"):
        br.linear("y ~ age + (age | g)", fanned(20, 15, 1e8))


def test_a_smooth_by_a_factor_compares_the_levels_at_the_same_x():
    rng = np.random.default_rng(0)
    g = rng.integers(0, 2, 600)
    x = rng.normal(50 + 8 * g, 10)
    data = pd.DataFrame({"g": np.array(["a", "b"])[g], "x": x, "y": rng.normal(0.2 * (x - 50))})
    fit = br.linear("y ~ g + s(x, by=g)", data).fit()
    each = (fit.predict(data.assign(g=level), kind="link")["mean"].mean() for level in "ba")
    difference = np.subtract(*each)
    assert fit.draws()["g[T.b]"].mean() == pytest.approx(difference, abs=1e-8)
    assert difference == pytest.approx(-0.02, abs=0.1)  # mgcv's estimate, whose se is 0.09.
