"""`Model`, and the functions that build one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg import inference
from bayesreg.api.fit import Fit
from bayesreg.base.display import Card
from bayesreg.base.errors import BayesRegError
from bayesreg.base.progress import stage
from bayesreg.base.results import Score
from bayesreg.diagnostics import after_fit
from bayesreg.inference.plan import Plan
from bayesreg.inference.survey import design_based
from bayesreg.model import describe, specify
from bayesreg.model.families.custom import Family
from bayesreg.model.spec import Spec

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

    from bayesreg.plots import ModelPlots


@dataclass(frozen=True, repr=False, eq=False)
class Model(Card):
    """An immutable regression model with its training rows, from `linear`, `logistic` or `glm`.

    Print it to see its equation and the priors as really used.
    """

    _spec: Spec

    def _card(self) -> tuple[str, list[tuple[str, str]]]:
        """The title, equation and priors that a printed model shows."""
        return describe.title(self._spec), describe.card(self._spec)

    @property
    def formula(self) -> str:
        """The formula; for array input, one that lists the columns."""
        return self._spec.recipe.formula

    @property
    def family(self) -> str:
        """The name of the family."""
        return self._spec.family.name

    @property
    def parameters(self) -> list[str]:
        """The parameter names, in the order of every table."""
        return self._spec.layout.names

    @property
    def link(self) -> str:
        """The name of the link function."""
        return self._spec.link

    @property
    def levels(self) -> list[Any] | None:
        """The levels of an ordinal or categorical response, in order; otherwise None."""
        categories = self._spec.recipe.categories
        return categories.values.tolist() if categories else None

    @property
    def groups(self) -> list[str]:
        """The columns that define the levels of group terms."""
        return list(dict.fromkeys(name for group in self._spec.recipe.groups for name in group.by))

    @property
    def group_effects(self) -> list[str]:
        """Those of `parameters` that belong to one level of a group term."""
        layout = self._spec.layout
        return [layout.labels[index] for index in layout.indices("effect")]

    @property
    def n_rows(self) -> int | None:
        """The number of training rows; None for a fit that was saved without them."""
        moments = self._spec.source.moments
        return None if moments is None else int(moments.rows)

    @property
    def in_memory(self) -> bool:
        """Whether the training rows are at hand, and neither on Dask nor left out of a file."""
        return self._spec.rows is not None

    @property
    def design_based(self) -> bool:
        """Whether it has a survey's design, which then sets the spread of its fits."""
        return self._spec.recipe.survey is not None

    @property
    def description(self) -> list[tuple[str, str]]:
        """The (label, text) lines that a printed model shows above its priors."""
        return describe.facts(self._spec)

    @property
    def predictors(self) -> list[str]:
        """The columns of the table that the right-hand side of the formula uses."""
        return list(self._spec.recipe.kinds)

    @property
    def columns(self) -> list[str]:
        """All the columns of the table that the model uses, those of the response first."""
        recipe = self._spec.recipe
        extras = [e.column for e in (recipe.weights, recipe.known) if e and not e.from_array]
        names = [*recipe.response_columns, *recipe.kinds, *filter(None, extras)]
        roles = (*recipe.observation.columns, *recipe.sampled_by)
        names += [name for name in roles if not name.startswith("(")]
        return list(dict.fromkeys(names))

    @property
    def priors(self) -> dict[str, str]:
        """The priors as really used, in words."""
        return dict(describe.priors(self._spec))

    @property
    @stage("Plotting")
    def plot(self) -> ModelPlots:
        """Plots that need no fit, such as ``model.plot.prior_predictive()``."""
        from bayesreg.plots import ModelPlots

        return ModelPlots(self._spec)

    @stage("Building the PyMC model")
    def to_pymc(self) -> pm.Model:
        """Build the plain PyMC model, which defines the posterior that every method targets.

        For a survey that is the weighted pseudo-posterior, before its spread is adjusted. PyMC's
        own functions take it with a fit's ``idata``, as in
        ``pm.sample_posterior_predictive(fit.idata, model=fit.model.to_pymc())``.

        Returns
        -------
        pymc.Model
            A new model with ``coef`` over the dim ``term`` and the observed ``y``.
        """
        from bayesreg.model import plain

        return plain.build(self._spec)

    @stage("Planning the fit")
    def plan(self, method: str = "nuts", *, accelerate: bool = True, **options: Any) -> Plan:
        """Say which accelerators a fit will use, and why not the rest.

        Parameters
        ----------
        method, accelerate, **options
            As in `fit`.

        Returns
        -------
        Plan
            Print it, or read its ``accelerators`` and ``declined``.

        Examples
        --------
        >>> import bayesreg as br
        >>> br.linear("age ~ educ", br.datasets.load("anes96")).plan().accelerators
        ['tuned coordinates', 'compiled likelihood', 'sufficient statistics']
        """
        return inference.planned(self._spec.with_acceleration(accelerate), method, options)

    def fit(
        self,
        method: str = "nuts",
        *,
        draws: int = 1000,
        chains: int = 4,
        seed: int = 0,
        progress: bool | None = None,
        accelerate: bool = True,
        **options: Any,
    ) -> Fit:
        """Compute the posterior, check it, and warn of any failed check.

        Parameters
        ----------
        method : {"nuts", "exact", "laplace", "vi"}
            ``"nuts"`` samples the posterior, and suits every model. ``"exact"`` is the closed form
            of a linear model with Gaussian priors. ``"laplace"`` and ``"vi"`` are Gaussian
            approximations, which check themselves.
        draws, chains : int
            Every method gives ``chains * draws`` draws.
        seed : int
            Equal seeds give equal results.
        progress : bool, optional
            By default, terminals and notebooks show the stage of a call that takes over a second.
        accelerate : bool
            False fits `to_pymc` as it stands, and uses no accelerator in anything that is asked of
            the fit. The answer is the same, and takes longer; see `plan`.
        **options
            For ``"nuts"``: ``tune``, ``target_accept``, ``cores``, and ``sampler`` (``"pymc"``,
            ``"nutpie"`` or ``"numpyro"``) to run ``pm.sample`` on the plain model. With
            ``compress=False`` no cubic stands in for the rows, and no group effects are
            integrated out. For ``"vi"``:
            ``approximation`` (``"fullrank"`` or ``"meanfield"``) and ``max_iterations``. For
            ``"laplace"`` and ``"vi"``: ``resample=True`` corrects the draws by their importance
            weights. For ``"laplace"``: ``check_draws``, how many draws are weighed; on a Dask
            table that is 500 by default.

        Returns
        -------
        Fit
        """
        options |= {"draws": draws, "chains": chains, "seed": seed}
        spec = self._spec.with_acceleration(accelerate)
        with stage("Fitting", progress=progress):
            if self.design_based:
                return Fit(design_based.fit(spec, method, after_fit.announce, **options), self)
            posterior = after_fit.announce(inference.run(spec, method, **options))
        return Fit(posterior, Model(posterior.spec))

    @stage("Simulating from the prior")
    def prior_predictive(
        self, data: Any = None, *, draws: int = 1000, seed: int = 0
    ) -> xr.DataTree:
        """Draw parameters from the prior, and responses given them.

        Parameters
        ----------
        data : table, optional
            The rows to simulate for; by default the training rows.
        draws, seed : int
            How many data sets to simulate, and the seed of their random numbers.

        Returns
        -------
        xarray.DataTree
            The groups ``prior`` and ``prior_predictive``.
        """
        from bayesreg.posterior import export

        return export.prior_predictive(self._spec, data, draws, seed)

    @stage("Scoring under the prior")
    def log_likelihood(self, *, draws: int = 4000, seed: int = 0) -> Score:
        """Score the training rows under the prior; see `test_log_likelihood`.

        Parameters
        ----------
        draws, seed : int
            As in `test_log_likelihood`.

        Returns
        -------
        Score
        """
        from bayesreg.posterior.scores import prior_scores

        return prior_scores.score(self._spec, None, draws, seed)

    @stage("Scoring under the prior")
    def test_log_likelihood(self, test: Any, *, draws: int = 4000, seed: int = 0) -> Score:
        """Score rows under the prior: the sum over rows of log E_prior[p(y_m | x_m, w)].

        Each row is scored alone, so this is not the evidence.

        Parameters
        ----------
        test : table or (X, y)
            Held-out rows, with the response.
        draws, seed : int
            Used only where there is no closed form or one-dimensional quadrature.

        Returns
        -------
        Score
        """
        from bayesreg.posterior.scores import prior_scores

        if test is None:
            raise BayesRegError("test is None; pass rows, or use log_likelihood().")
        return prior_scores.score(self._spec, test, draws, seed)

    def ridge_penalty(self) -> pd.Series:
        """Give lambda = 1 / (2 s) for each coefficient whose prior is Normal(0, variance s).

        The MAP maximises log-likelihood - sum(lambda * w^2). On a sum of squares, as in
        scikit-learn's ``Ridge``, that is alpha = 2 lambda sigma^2.

        Returns
        -------
        pandas.Series
            NaN where the prior is not an independent zero-mean Gaussian of fixed variance.
        """
        spec = self._spec
        width = len(spec.layout.indices("coef"))
        names = spec.layout.labels[:width]
        penalties = np.full(width, np.nan)
        for block in spec.blocks:
            # A block that reaches past the coefficients scales with sigma.
            if block.indices.max() < width and (root := block.root(width)):
                used = root.matrix != 0
                alone = (used.sum(axis=1) == 1) & (root.target == 0)
                for row, index in zip(*np.nonzero(used & (used.sum(axis=0) == 1)), strict=True):
                    if alone[row]:
                        penalties[index] = root.matrix[row, index] ** 2 / 2
        return pd.Series(penalties, pd.Index(names, name="parameter"), name="lambda")

    @stage("Building the model")
    def with_data(self, data: Any, *, missing: str = "raise") -> Model:
        """Put the same model on other rows.

        The priors, factor levels and transform state stay as they are, so the parameters keep
        their meaning. Only the levels of group terms are learned again.

        Parameters
        ----------
        data : table or (X, y)
            The new rows, with every column that the model uses.
        missing : {"raise", "drop"}
            What to do about a row that lacks a value which the model uses: raise an error, or drop
            the row with a warning.

        Returns
        -------
        Model
        """
        return Model(specify.with_data(self._spec, data, missing))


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
