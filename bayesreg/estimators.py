"""scikit-learn estimators, for pipelines and searches. They need the ``sklearn`` extra."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

import bayesreg as br
from bayesreg.base.errors import warn
from bayesreg.data.labels import as_name

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.pipeline import Pipeline
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "bayesreg.estimators needs scikit-learn; run: pip install 'bayesreg[sklearn]'"
    ) from error

__all__ = ["BayesianLinearRegression", "BayesianLogisticRegression", "log_likelihood_scorer"]


class _Regression(BaseEstimator):
    """What the two estimators share: fitting, the priors of constant columns, and scoring."""

    priors: Any
    fit_intercept: bool
    method: str
    draws: int
    chains: int
    options: Mapping[str, Any] | None
    random_state: Any

    def _build_model(self, table: pd.DataFrame, y: np.ndarray, weights: Any) -> br.Model:
        """Build the `Model` of these predictors, response and frequency weights."""
        raise NotImplementedError

    def _encode_response(self, y: np.ndarray) -> np.ndarray:
        """The response as the numbers that the model is fitted to."""
        return y

    def _named_table(self, x: np.ndarray) -> pd.DataFrame:
        """An array of predictors as a DataFrame, with the feature names or else x0, x1, ..."""
        names = getattr(self, "feature_names_in_", [f"x{k}" for k in range(x.shape[1])])
        return pd.DataFrame(x, columns=list(names), copy=False)

    def _checked_new_rows(self, x: Any) -> pd.DataFrame:
        """Check new predictors against those of the fit, and return them as a DataFrame."""
        check_is_fitted(self)
        return self._named_table(validate_data(self, x, reset=False, dtype=np.float64))

    def _priors(
        self, table: pd.DataFrame, weights: Any, scale: float, reserved: Collection[str] = ()
    ) -> Any:
        """The user's priors, plus a normal one for the coefficient of each constant column.

        Default priors are scaled by a column's sd, which is zero there. A fold of a search often
        has such a column, where a rare category is absent. ``scale`` is the response's sd, or 1 for
        a classifier. ``reserved`` are the family's parameters; a column named like one gets
        back-quotes.
        """
        if not isinstance(self.priors, Mapping | None) or {"*", "dist"} & set(self.priors or ()):
            return self.priors
        priors = dict(self.priors or {})
        named = {name for key in priors for name in (key if isinstance(key, tuple) else [key])}
        used = table if weights is None else table[weights != 0]
        size = used.abs().max()
        constant = used.max() - used.min() <= 1e-14 * size if self.fit_intercept else size == 0
        for name in constant.index[constant]:
            key = f"`{name}`" if name in ("", "*", "Intercept", *reserved) else as_name(name)
            if key not in named:
                priors[key] = br.Prior("Normal", mu=0, sigma=2.5 * scale / (size[name] or 1.0))
        return priors or None

    def _fit_posterior(self, x: np.ndarray, y: np.ndarray, sample_weight: Any) -> Self:
        """Build and fit the model, and set ``fit_``, ``coef_`` and ``intercept_``."""
        weights = None
        if sample_weight is not None:
            weights = np.asarray(sample_weight, dtype=float)
            if not weights.ndim:
                weights = np.full(len(y), weights)
            if weights.shape != y.shape:
                raise br.BayesRegError(
                    f"sample_weight has the shape {weights.shape}; expected {y.shape}, one per row."
                )
            if not weights.any():
                raise br.BayesRegError("Every sample weight is zero, so no rows are left.")
        if not isinstance(self.options, Mapping | None):
            raise br.BayesRegError(f"options must be a mapping or None; got {self.options!r}.")
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        options = {"draws": self.draws, "chains": self.chains, "seed": seed, "progress": False}
        model = self._build_model(self._named_table(x), y, weights)
        self._weighted = weights is not None
        self.fit_ = model.fit(self.method, **options | dict(self.options or {}))
        # Read off predictions, which are free of Monte Carlo error under the exact method.
        size = np.abs(x).max(axis=0)
        size[size == 0] = 1
        corners = self._named_table(np.vstack([np.zeros(len(size)), np.diag(size)]))
        link = self.fit_.predict(corners, kind="link")["mean"].to_numpy()
        link = link.reshape(len(corners), -1).T if model.levels else link
        self.intercept_: Any = link[:, 0] if model.levels else float(link[0])
        self.coef_ = (link[..., 1:] - link[..., :1]) / size
        return self

    def log_likelihood(self, X: Any, y: Any) -> br.Score:
        """Score held-out rows: the sum over rows of log E_posterior[p(y_m | x_m, w)].

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
            The predictors.
        y : array of shape (n_samples,)
            The response of those rows.

        Returns
        -------
        Score
        """
        check_is_fitted(self)
        x, y = validate_data(self, X, y, reset=False, dtype=np.float64)
        rows = self._named_table(x), self._encode_response(y)
        # A weighted fit asks for the weights of new rows, and here each counts once.
        return self.fit_.test_log_likelihood((*rows, 1) if self._weighted else rows)


@dataclass(kw_only=True, repr=False, eq=False)
class BayesianLinearRegression(RegressorMixin, _Regression):
    """Bayesian linear regression as a scikit-learn regressor.

    Parameters
    ----------
    priors : mapping or NormalInverseGamma, optional
        As for `bayesreg.linear`. Columns go by their names, or by x0, x1, ...
    sigma : float, optional
        The sd of the noise, if it is known.
    fit_intercept : bool
        Whether the model has an intercept.
    method : {"exact", "nuts", "laplace", "vi"}
        ``"exact"`` needs Gaussian or flat priors on the coefficients.
    draws, chains : int
        The fit has ``chains * draws`` draws.
    options : mapping, optional
        Other options of `Model.fit`, such as ``{"target_accept": 0.99}``.
    random_state : int, RandomState or None
        The source of the fit's seed. An integer makes the fit repeatable.

    Attributes
    ----------
    fit_ : Fit
        The posterior, with its summaries, checks and plots.
    coef_ : ndarray of shape (n_features,)
        The posterior mean of each slope.
    intercept_ : float
        The posterior mean of the intercept.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4]], [0.1, 0.9, 2.2, 2.8, 4.1]
    >>> BayesianLinearRegression().fit(X, y).predict([[2]]).round(1)
    array([2.])
    """

    priors: Any = None
    sigma: float | None = None
    fit_intercept: bool = True
    method: str = "exact"
    draws: int = 1000
    chains: int = 4
    options: Mapping[str, Any] | None = None
    random_state: Any = 0

    def _build_model(self, table: pd.DataFrame, y: np.ndarray, weights: Any) -> br.Model:
        """Build the linear model. If the columns fit y exactly, keep sigma from 0 by a prior."""
        counts = None if weights is None else np.abs(weights)
        mean = np.average(y, weights=counts)
        scale = np.sqrt(np.average((y - mean) ** 2, weights=counts)) or abs(mean) or 1.0
        priors = self._priors(table, weights, scale, reserved=["sigma"])
        options = {"sigma": self.sigma, "weights": weights, "intercept": self.fit_intercept}
        try:
            return br.linear(table, y, priors=priors, **options)
        except br.BayesRegError as refusal:
            if self.priors is not None or self.sigma is not None:
                raise
            # Only a noiseless response is cured by this prior; any other refusal stands.
            floor = br.Prior("InverseGamma", alpha=1, beta=0.1 * scale)
            try:
                model = br.linear(table, y, priors=(priors or {}) | {"sigma": floor}, **options)
            except br.BayesRegError:
                raise refusal from None
        warn(
            f"The columns fit y exactly, so sigma has the prior {floor!r} in place of the default, "
            f"and the predicted sds mean little. Look for a column that copies y, or set sigma=.",
            br.DataWarning,
        )
        return model

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Compute the posterior, and return this estimator.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
            The predictors.
        y : array of shape (n_samples,)
            The response.
        sample_weight : array of shape (n_samples,), optional
            How many times each row occurred, in whole numbers.
        """
        x, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        return self._fit_posterior(x, y.astype(float), sample_weight)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Give the predictive mean of each row.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
            The predictors.
        return_std : bool
            Also return the sd of a new observation, which includes the noise.
        """
        table = self._checked_new_rows(X)
        mean = table.to_numpy() @ self.coef_ + self.intercept_
        if not return_std:
            return mean
        return mean, self.fit_.predict(table, kind="response")["sd"].to_numpy(copy=True)


@dataclass(kw_only=True, repr=False, eq=False)
class BayesianLogisticRegression(ClassifierMixin, _Regression):
    """Bayesian logistic regression as a scikit-learn classifier.

    With more than two classes it is the categorical family, whose reference is the first class.

    Parameters
    ----------
    priors : mapping, optional
        As for `bayesreg.logistic`. Columns go by their names, or by x0, x1, ...
    link : {"logit", "probit", "cloglog"}
        More than two classes need the logit.
    fit_intercept : bool
        Whether the model has an intercept.
    method : {"laplace", "nuts", "vi"}
        The Laplace approximation checks itself, and warns where NUTS is needed.
    draws, chains : int
        The fit has ``chains * draws`` draws.
    options : mapping, optional
        Other options of `Model.fit`, such as ``{"resample": True}``.
    random_state : int, RandomState or None
        The source of the fit's seed. An integer makes the fit repeatable.

    Attributes
    ----------
    fit_ : Fit
        The posterior. Its response is each row's position in ``classes_``.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The posterior means of the slopes.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        Posterior means. Those of the first of several classes are zero.
    """

    priors: Any = None
    link: str = "logit"
    fit_intercept: bool = True
    method: str = "laplace"
    draws: int = 1000
    chains: int = 4
    options: Mapping[str, Any] | None = None
    random_state: Any = 0

    def __sklearn_tags__(self) -> Any:
        """Tell scikit-learn that more than two classes are supported only with the logit link."""
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.link == "logit"
        return tags

    def _build_model(self, table: pd.DataFrame, y: np.ndarray, weights: Any) -> br.Model:
        """Build a Bernoulli model, or a categorical one for more than two classes."""
        options = {"link": self.link, "weights": weights, "intercept": self.fit_intercept}
        family = "categorical" if len(self.classes_) > 2 else "bernoulli"
        return br.glm(table, y, family=family, priors=self._priors(table, weights, 1.0), **options)

    def _encode_response(self, y: np.ndarray) -> np.ndarray:
        """Each label's position in ``classes_``. An unknown label is an error."""
        if strange := set(y.tolist()) - set(self.classes_.tolist()):
            raise br.BayesRegError(
                f"y has the label {strange.pop()!r}, but the classes are {self.classes_.tolist()}."
            )
        return np.searchsorted(self.classes_, y).astype(float)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Compute the posterior, and return this estimator.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
            The predictors.
        y : array of shape (n_samples,)
            The class of each row.
        sample_weight : array of shape (n_samples,), optional
            How many times each row occurred, in whole numbers.
        """
        x, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        classes = np.unique(y)
        if len(classes) > 2 and self.link != "logit":
            raise br.BayesRegError(
                f"Only binary classification is supported with link={self.link!r}. y has "
                f"{len(classes)} classes; use link='logit'."
            )
        if len(classes) > 2 and np.shape(sample_weight) == y.shape and np.any(sample_weight):
            # A row of weight zero counts as absent, and so may a class.
            used = np.asarray(sample_weight) != 0
            x = x[used]
            y = y[used]
            sample_weight = np.asarray(sample_weight)[used]
            classes = np.unique(y)
        if len(classes) < 2:
            raise br.BayesRegError(f"y has one class, {classes.tolist()[0]!r}; expected two.")
        self.classes_ = classes
        self._fit_posterior(x, self._encode_response(y), sample_weight)
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give each class's probability, averaged over the posterior, as rows by ``classes_``.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
            The predictors.
        """
        table = self._checked_new_rows(X)
        p = self.fit_.predict(table, kind="response")["mean"].to_numpy()
        return (
            p.reshape(len(table), -1).copy()
            if len(self.classes_) > 2
            else np.column_stack([1 - p, p])
        )

    def predict(self, X: Any) -> np.ndarray:
        """Give the most probable class.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
            The predictors.
        """
        chosen = self.predict_proba(X).argmax(axis=1)
        return self.classes_[chosen]


def log_likelihood_scorer(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Give the mean test log-likelihood per row; pass this function as ``scoring=``.

    Parameters
    ----------
    estimator : estimator
        One of this module's, a ``Pipeline`` that ends in one, or a fitted search over either.
    X, y : array
        The held-out predictors and response.
    sample_weight : array, optional
        The weight of each row in the mean.

    Returns
    -------
    float
        Higher is better.
    """
    while not isinstance(estimator, _Regression):
        if isinstance(estimator, Pipeline):
            X = estimator[:-1].transform(X) if len(estimator) > 1 else X
            estimator = estimator[-1]
        elif hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        else:
            raise br.BayesRegError(
                f"log_likelihood_scorer got a {type(estimator).__name__}; expected an estimator "
                f"from bayesreg.estimators, or a Pipeline that ends in one."
            )
    return float(np.average(estimator.log_likelihood(X, y).pointwise, weights=sample_weight))
