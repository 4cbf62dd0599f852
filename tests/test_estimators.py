"""The scikit-learn estimators: its own checks, its tools, and its answers where they coincide."""

import subprocess
import sys

import numpy as np
import pytest
import simulated
from scipy import stats
from sklearn import linear_model, metrics
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bayesreg as br
from bayesreg.estimators import (
    BayesianLinearRegression,
    BayesianLogisticRegression,
    log_likelihood_scorer,
)


def xy(family="gaussian", **options):
    data = simulated.table(family, **options)
    return data[["x", "z"]], data.y


# Its tiny, separated and noiseless tables rightly draw warnings.
@pytest.mark.filterwarnings(
    "ignore:The Laplace approximation",
    "ignore:The columns fit y exactly",
    "ignore:The data do not determine every coefficient",
    "ignore:The MLE does not exist, because the outcomes are separated",
)
@pytest.mark.parametrize("kind", [BayesianLinearRegression, BayesianLogisticRegression])
def test_check_estimator_passes_at_the_defaults(kind):
    results = check_estimator(kind(), on_skip=None)
    skipped = {result["check_name"] for result in results if result["status"] != "passed"}
    # scikit-learn runs that one only if SCIPY_ARRAY_API was set before SciPy was imported.
    assert skipped <= {"check_array_api_input"}
    assert len(results) > 50


def test_known_noise_is_ridge_with_its_predictive_sd():
    (x, y), new = xy(n=20), xy(seed=1)[0]
    priors = {"*": br.Prior("Normal", mu=0, sigma=0.4)}
    found = BayesianLinearRegression(priors=priors, sigma=0.8, fit_intercept=False).fit(x, y)
    ridge = linear_model.Ridge(alpha=4, fit_intercept=False).fit(x, y)
    mean, sd = found.predict(new, return_std=True)
    cov = np.linalg.inv(x.values.T @ x.values / 0.64 + np.eye(2) / 0.16)
    np.testing.assert_allclose(found.coef_, ridge.coef_)
    np.testing.assert_allclose(mean, ridge.predict(new))
    np.testing.assert_allclose(sd**2, 0.64 + (new.values @ cov * new.values).sum(axis=1))
    score = stats.norm.logpdf(1.0, mean, sd).mean()
    assert log_likelihood_scorer(found, new, np.ones(len(new))) == pytest.approx(score)


def test_the_fit_is_that_of_the_formula():
    data = simulated.table()
    found = BayesianLinearRegression().fit(data[["x", "z"]], data.y, sample_weight=data.w)
    fit = br.linear("y ~ x + z", data, weights="w").fit("exact")
    assert list(found.fit_.summary().index) == ["Intercept", "x", "z", "sigma"]
    assert found.fit_.log_evidence().value == pytest.approx(fit.log_evidence().value)
    np.testing.assert_allclose(found.predict(data[["x", "z"]]), fit.predict()["mean"])


def test_several_classes_near_the_multinomial_mle():
    x, y = xy("categorical", n=3000)
    labels = np.array(["owl", "cat", "dog", "ant"])[y.astype(int)]
    found = BayesianLogisticRegression().fit(x, labels)
    theirs = linear_model.LogisticRegression(alpha=0, tol=1e-8).fit(x, labels)
    assert list(found.classes_) == list(theirs.classes_)
    # scikit-learn's slopes sum to zero over the classes, and ours start from the first class.
    slack = 0.15 * found.fit_.summary()["sd"].max()
    np.testing.assert_allclose(found.coef_, theirs.coef_ - theirs.coef_[0], atol=slack)
    np.testing.assert_allclose(found.predict_proba(x), theirs.predict_proba(x), atol=0.01)
    assert (found.predict(x) == found.classes_[found.predict_proba(x).argmax(axis=1)]).all()
    loss = metrics.log_loss(labels, found.predict_proba(x))
    assert log_likelihood_scorer(found, x, labels) == pytest.approx(-loss)


def test_the_classifier_nears_maximum_likelihood_with_any_labels():
    x, y = xy("bernoulli", n=3000)
    labels = np.where(y, "cat", "dog")
    found = BayesianLogisticRegression().fit(x, labels)
    theirs = linear_model.LogisticRegression(alpha=0, tol=1e-8).fit(x, labels)
    sd = found.fit_.summary()["sd"].to_numpy()
    assert list(found.classes_) == ["cat", "dog"]
    assert (np.abs(found.coef_ - theirs.coef_) < 0.1 * sd[1:]).all()
    assert abs(found.intercept_ - theirs.intercept_) < 0.1 * sd[0]
    loss = metrics.log_loss(labels, found.predict_proba(x))
    assert log_likelihood_scorer(found, x, labels) == pytest.approx(-loss)
    with pytest.raises(br.BayesRegError, match="label 'bird'"):
        found.log_likelihood(x[:1], ["bird"])


def test_a_search_over_priors_in_a_pipeline_on_two_processes():
    x, y = xy()
    priors = [{"*": br.Prior("Normal", mu=0, sigma=sd)} for sd in (0.001, 1)]
    pipeline = make_pipeline(StandardScaler(), BayesianLinearRegression())
    grid = {"bayesianlinearregression__priors": priors}
    search = GridSearchCV(pipeline, grid, scoring=log_likelihood_scorer, cv=3, n_jobs=2).fit(x, y)
    assert search.best_index_ == 1
    alone = cross_val_score(
        search.best_estimator_, x, y, scoring=log_likelihood_scorer, cv=KFold(3)
    )
    assert search.best_score_ == pytest.approx(alone.mean())
    assert log_likelihood_scorer(search, x, y) == search.score(x, y)
    assert search.best_estimator_.predict(x, return_std=True)[1].min() > 0.7


@pytest.mark.slow
def test_the_classifier_on_two_processes():
    x, y = xy("bernoulli", n=600)
    pipeline = make_pipeline(StandardScaler(), BayesianLogisticRegression())
    ours = cross_val_score(pipeline, x, y, scoring=log_likelihood_scorer, cv=2, n_jobs=2)
    np.testing.assert_allclose(ours, cross_val_score(pipeline, x, y, scoring="neg_log_loss", cv=2))


def test_a_constant_column_does_not_stop_a_fold():
    x, y = xy()
    with pytest.warns(br.DataWarning, match="'rare'"):
        found = BayesianLinearRegression().fit(x.assign(rare=0.0), y)
    np.testing.assert_allclose(
        found.coef_, [*BayesianLinearRegression().fit(x, y).coef_, 0], atol=1e-9
    )
    sd = found.predict(x[:2].assign(rare=[0, 1]), return_std=True)[1]
    assert sd[1] > 2 * sd[0]


def test_a_noiseless_response_is_fitted_with_a_warning():
    x, _ = xy()
    with pytest.warns(br.DataWarning, match="fit y exactly"):
        found = BayesianLinearRegression().fit(x, 1 + 2 * x.x)
    np.testing.assert_allclose([found.intercept_, *found.coef_], [1, 2, 0], atol=1e-6)


def test_options_reach_the_fit():
    x, y = xy("bernoulli")
    options = {"link": "probit", "method": "nuts", "chains": 2, "random_state": 3}
    fit = BayesianLogisticRegression(**options, options={"target_accept": 0.9}).fit(x, y).fit_
    assert (fit.method, fit.model.link) == ("nuts", "probit")
    assert fit.options == {"target_accept": 0.9, "draws": 1000, "chains": 2, "seed": 3}


def test_bad_input_is_explained():
    x, y = xy()
    with pytest.raises(br.BayesRegError, match="whole number"):
        BayesianLinearRegression().fit(x, y, sample_weight=np.full(150, 0.5))
    with pytest.raises(br.BayesRegError, match="needs a conjugate"):
        BayesianLinearRegression(priors={"*": br.Horseshoe(expected_nonzero=1)}).fit(x, y)
    with pytest.raises(br.BayesRegError, match="use link='logit'"):
        BayesianLogisticRegression(link="probit").fit(x, np.arange(150) % 3)
    with pytest.raises(br.BayesRegError, match="got a Ridge"):
        log_likelihood_scorer(linear_model.Ridge().fit(x, y), x, y)


def test_a_missing_scikit_learn_is_explained():
    code = "import sys; sys.modules['sklearn'] = None; import bayesreg.estimators"
    found = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    )
    assert "pip install 'bayesreg[sklearn]'" in found.stderr.splitlines()[-1]
