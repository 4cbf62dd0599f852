"""The functions that build a `Model`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bayesreg.api.model import Model
from bayesreg.base.progress import stage
from bayesreg.model import specify
from bayesreg.model.families.custom import Family


@stage("Building the model")
def glm(
    formula: Any,
    data: Any = None,
    *,
    family: str | Family = "gaussian",
    link: str | None = None,
    priors: Any = None,
    sigma: Any = None,
    event: Any = None,
    weights: Any = None,
    survey_weights: Any = None,
    clusters: Any = None,
    strata: Any = None,
    trials: Any = None,
    levels: Sequence[Any] | None = None,
    censored: Any = None,
    upper: Any = None,
    truncated: Sequence[Any] | None = None,
    missing: str = "raise",
    intercept: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Model:
    """Build a Bayesian generalised linear model.

    Parameters
    ----------
    formula : str or array
        A formula such as ``"y ~ x + s(z) + offset(log(days)) + (1 | g)"``; or X, an array or a
        table.
    data : table or array
        A pandas, polars, Arrow or Dask table; or y.
    family : str or Family
        For numbers: ``gaussian`` or ``studentt``. For positive ones and times: ``gamma``,
        ``lognormal`` or ``weibull``, and with zeros ``hurdle_gamma`` or ``hurdle_lognormal``. For
        shares: ``beta``. For events: ``bernoulli``, ``binomial`` or ``betabinomial``. For counts:
        ``poisson`` or ``negativebinomial``, each also after ``zeroinflated_`` or ``hurdle_``. For
        labels: ``ordinal`` or ``categorical``.
    link : str, optional
        For binary and ordinal data: ``logit`` (the default), ``probit`` or ``cloglog``.
    priors : mapping or NormalInverseGamma, optional
        Keys are parameters, terms, tuples of them, or ``"*"`` for the other slopes. A prior is
        applied exactly as written. The defaults are scaled to the data.
    sigma : float, str or array, optional
        The known sd of Gaussian noise.
    event : optional
        The label counted as 1, where that is not evident.
    weights, trials : str or array, optional
        Frequency weights; binomial trials.
    survey_weights, clusters, strata : str or array, optional
        A survey's design: sampling weights in any units, the clusters of its first stage, and the
        strata that those were drawn within. With any of them the spread of a fit is design-based,
        and it has no evidence or LOO.
    levels : list, optional
        The levels of an ordinal response from lowest to highest, which it needs unless it is whole
        numbers or an ordered categorical; or those of a categorical one, the reference first.
    censored : str or array, optional
        Booleans, where True means that the value is at least y; or the labels ``"none"``,
        ``"left"``, ``"right"`` and ``"interval"``. Numbers are refused.
    upper : str or array, optional
        The other end of each interval. The other rows may have gaps in it.
    truncated : (low, high), optional
        Inclusive bounds outside which a row would not be in the table: numbers, column names, or
        None for an open end.
    missing : {"raise", "drop"}
        What to do about a row that lacks a value which the model uses: raise an error, or drop the
        row with a warning.
    intercept : bool, optional
        For array input only; by default there is one.
    functions : mapping, optional
        Your own row-wise functions, by the names that the formula calls them.

    Returns
    -------
    Model

    Raises
    ------
    BayesRegError
        For bad input or an improper posterior, before any sampling.

    Examples
    --------
    >>> import bayesreg as br
    >>> model = br.glm("TVnews ~ age", br.datasets.load("anes96"), family="binomial", trials=7)
    >>> model.parameters
    ['Intercept', 'age']
    """
    options = dict(locals())
    return Model(specify.build(options.pop("formula"), options.pop("data"), **options))


def linear(
    formula: Any,
    data: Any = None,
    *,
    priors: Any = None,
    sigma: Any = None,
    weights: Any = None,
    survey_weights: Any = None,
    clusters: Any = None,
    strata: Any = None,
    censored: Any = None,
    upper: Any = None,
    truncated: Sequence[Any] | None = None,
    missing: str = "raise",
    intercept: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Model:
    """Build a Bayesian linear regression, y ~ Normal(X w, sigma).

    Parameters
    ----------
    formula : str or array
        A formula such as ``"y ~ x + s(z) + (1 | g)"``; or X, an array or a table.
    data : table or array
        A pandas, polars, Arrow or Dask table; or y.
    priors : mapping or NormalInverseGamma, optional
        Keys are parameters, terms, tuples of them, or ``"*"`` for the other slopes. A prior is
        applied exactly as written. The defaults are scaled to the data.
    sigma : float, str or array, optional
        The sd of the noise, if it is known: one number, or one for each row, as in a meta-analysis.
    weights : str or array, optional
        Frequency weights: how many times each row occurred.
    survey_weights, clusters, strata : str or array, optional
        A survey's sampling weights, first-stage clusters and strata, as in `glm`.
    censored, upper : str or array, optional
        Which values are only bounds, and the other end of each interval, as in `glm`.
    truncated : (low, high), optional
        Inclusive bounds outside which a row would not be in the table, as in `glm`.
    missing : {"raise", "drop"}
        What to do about a row that lacks a value which the model uses: raise an error, or drop the
        row with a warning.
    intercept : bool, optional
        For array input only; by default there is one.
    functions : mapping, optional
        Your own row-wise functions, by the names that the formula calls them.

    Returns
    -------
    Model

    Examples
    --------
    >>> import bayesreg as br
    >>> br.linear("age ~ educ", br.datasets.load("anes96")).parameters
    ['Intercept', 'educ', 'sigma']
    """
    return glm(**locals())


def logistic(
    formula: Any,
    data: Any = None,
    *,
    priors: Any = None,
    event: Any = None,
    link: str = "logit",
    weights: Any = None,
    survey_weights: Any = None,
    clusters: Any = None,
    strata: Any = None,
    trials: Any = None,
    missing: str = "raise",
    intercept: bool | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Model:
    """Build a Bayesian logistic regression, y ~ Bernoulli(logistic(X w)).

    Parameters
    ----------
    formula : str or array
        A formula such as ``"y ~ x + s(z) + (1 | g)"``; or X, an array or a table.
    data : table or array
        A pandas, polars, Arrow or Dask table; or y.
    priors : mapping, optional
        Keys are parameters, terms, tuples of them, or ``"*"`` for the other slopes. A prior is
        applied exactly as written. The defaults are scaled to the data.
    event : optional
        The label counted as 1, where that is not evident.
    link : {"logit", "probit", "cloglog"}
        The function of the probability that is linear in the predictors.
    weights : str or array, optional
        Frequency weights: how many times each row occurred.
    survey_weights, clusters, strata : str or array, optional
        A survey's sampling weights, first-stage clusters and strata, as in `glm`.
    trials : int, str or array, optional
        The number of trials in each row. The response then counts the events among them.
    missing : {"raise", "drop"}
        What to do about a row that lacks a value which the model uses: raise an error, or drop the
        row with a warning.
    intercept : bool, optional
        For array input only; by default there is one.
    functions : mapping, optional
        Your own row-wise functions, by the names that the formula calls them.

    Returns
    -------
    Model

    Examples
    --------
    >>> import bayesreg as br
    >>> br.logistic("vote ~ age", br.datasets.load("anes96")).parameters
    ['Intercept', 'age']
    """
    return glm(**locals(), family="bernoulli" if trials is None else "binomial")


@stage("Building the model")
def nonlinear(
    formula: str,
    data: Any = None,
    *,
    family: str | Family = "gaussian",
    link: str | None = None,
    links: Mapping[str, str] | None = None,
    priors: Any = None,
    start: Mapping[str, float] | None = None,
    sigma: Any = None,
    event: Any = None,
    weights: Any = None,
    survey_weights: Any = None,
    clusters: Any = None,
    strata: Any = None,
    trials: Any = None,
    levels: Sequence[Any] | None = None,
    censored: Any = None,
    upper: Any = None,
    truncated: Sequence[Any] | None = None,
    missing: str = "raise",
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Model:
    """Build a nonlinear regression, such as a dose-response, growth or decay curve.

    Parameters
    ----------
    formula : str
        As in ``"rate ~ Vm * conc / (K + conc); Vm ~ state + (1 | lab); K ~ 1"``. The first formula
        is arithmetic, and gives mu. Each name in it is a column, or a parameter with an ordinary
        formula of its own.
    data : table
        A pandas, polars or Arrow table.
    family : str or Family
        Any family of `glm` but ``categorical``.
    link : str, optional
        The curve is mu under this link. By default it is mu itself, whatever the family.
    links : mapping, optional
        A parameter's link, as in ``{"K": "log"}``: ``identity`` (the default), ``log`` or
        ``logit``. Its coefficients are on that scale.
    priors : mapping, optional
        Keys are coefficients, such as ``"K~Intercept"``. The defaults are wide, and centred on the
        least-squares curve.
    start : mapping, optional
        A rough value of some parameters, on their own scales. Many other starts are tried anyway;
        this one chooses among optima that fit equally well, such as a curve and its mirror image.
    sigma, event, weights, survey_weights, clusters, strata, trials, levels
        As in `glm`.
    censored, upper, truncated, missing, functions
        As in `glm`. Your own functions may be applied to columns, but not to parameters.

    Returns
    -------
    Model

    Raises
    ------
    BayesRegError
        For an unknown name, a parameter that is never used, or a curve that is not finite at any
        starting value.

    Examples
    --------
    >>> import bayesreg as br
    >>> data = br.datasets.load("penguins").dropna()
    >>> br.nonlinear("body_mass_g ~ a * flipper_length_mm ** b; a ~ 1; b ~ 1", data).parameters
    ['a~Intercept', 'b~Intercept', 'sigma']
    """
    arguments = dict(locals())
    from bayesreg.model import nonlinear as builder

    return Model(builder.build(**arguments))
