"""`Fit`: a thin facade over the analyses."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesreg.api.criticism import Criticism
from bayesreg.api.questions import Questions
from bayesreg.api.workflow import Workflow
from bayesreg.base.display import Card
from bayesreg.base.errors import BayesRegError
from bayesreg.base.progress import stage
from bayesreg.base.results import Diagnostics, Elbo, Estimate, Score
from bayesreg.diagnostics import predictive_checks
from bayesreg.inference.posterior import Posterior
from bayesreg.model import describe, surveys
from bayesreg.posterior import estimates, points, printout
from bayesreg.posterior.intervals import Rope, Summariser
from bayesreg.posterior.prediction import survival, tables
from bayesreg.posterior.scores import evidence, log_scores

if TYPE_CHECKING:
    import xarray as xr

    from bayesreg.api.model import Model
    from bayesreg.plots import Plots


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Card, Questions, Workflow, Criticism):
    """An immutable posterior, from ``model.fit`` by any method, or from `load`."""

    _posterior: Posterior
    _model: Model

    def _card(self) -> tuple[str, list[tuple[str, str]]]:
        """The title, and the lines about the method and its checks, that a printed fit shows."""
        posterior = self._posterior
        problems = self.diagnostics().problems
        lines = [("method", f"{self.method}, {len(posterior.flat):,} draws, seed {posterior.seed}")]
        lines += surveys.describe(posterior.spec)
        lines += [("problem", text) for text in problems] or [("diagnostics", "all passed")]
        return describe.title(posterior.spec), lines

    @stage("Summarising")
    def __repr__(self) -> str:
        table, note = printout.of(self._posterior)
        return f"{Card.__repr__(self)}\n{table.to_string()}\n({note})"

    @stage("Summarising")
    def _repr_html_(self) -> str:
        """The fit as a notebook shows it."""
        table, note = printout.of(self._posterior)
        return f"{Card._repr_html_(self)}{table.to_html()}<p>{note}</p>"

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return self._model

    @property
    def method(self) -> str:
        """The method that gave the draws."""
        return self._posterior.method

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that repeat this fit, as in ``model.fit(fit.method, **fit.options)``."""
        return dict(self._posterior.options)

    @property
    @stage("Gathering the draws")
    def idata(self) -> xr.DataTree:
        """The draws as a tree for PyMC and ArviZ; a fresh copy each time, and yours to change.

        Beside the parameters it holds the free variables of ``model.to_pymc()`` that they are
        computed from, which PyMC's functions need.
        """
        from bayesreg.storage import trees

        return trees.for_pymc(self._posterior)

    @property
    @stage("Plotting")
    def plot(self) -> Plots:
        """One-call plots, such as ``fit.plot.ppc()``."""
        from bayesreg.plots import Plots

        return Plots(self._posterior)

    @stage("Gathering the draws")
    def to_arviz(
        self,
        *,
        flat: bool = False,
        log_likelihood: bool = False,
        log_prior: bool = False,
        posterior_predictive: bool = False,
        prior: bool = False,
        seed: int = 0,
    ) -> xr.DataTree:
        """Return the parameters' draws for ArviZ, with heavy groups or under your own names.

        Each parameter appears once. To call PyMC's functions, pass `idata` instead.

        Parameters
        ----------
        flat : bool
            Give each row of `summary` a variable of that name, and the response its own name, with
            " over " for "/". A name that clashes, such as ``draw``, gains "_" and a warning.
        log_likelihood, posterior_predictive : bool
            Each is a whole rows-by-draws array. Weighted rows are written out as repeats. A
            survey's stand once each, and it has no ``log_likelihood``.
        log_prior : bool
            Of the parameters as reported, with no Jacobian.
        prior : bool
            Adds ``prior`` and ``prior_predictive``.
        seed : int
            Of the simulations.

        Returns
        -------
        xarray.DataTree
        """
        from bayesreg.posterior import export

        return export.to_arviz(
            self._posterior,
            flat=flat,
            log_likelihood=log_likelihood,
            log_prior=log_prior,
            posterior_predictive=posterior_predictive,
            prior=prior,
            seed=seed,
        )

    def draws(self) -> pd.DataFrame:
        """Return the draws: a row per draw, chain after chain, and a column per parameter."""
        return estimates.draws(self._posterior)

    @stage("Summarising")
    def summary(
        self,
        *,
        prob: float = 0.9,
        interval: str = "eti",
        rope: Rope = None,
        groups: bool = True,
        standardized: bool = False,
    ) -> pd.DataFrame:
        """Summarise each parameter.

        Parameters
        ----------
        prob : float
            The mass of the interval.
        interval : {"eti", "hdi"}
            The equal-tailed interval, or the highest-density one, which is the shortest.
        rope : (float, float) or 0, optional
            A region of practical equivalence. It adds the posterior probabilities of being below,
            inside and above it. ``rope=0`` gives the probability of each sign.
        groups : bool
            False leaves out the effects of the groups' levels, and keeps their sds.
        standardized : bool
            Give the parameters as they would be if each numeric predictor were a z-score, and in a
            linear model the response too. Factors are not rescaled. ``attrs["estimand"]`` says
            what was done. The scales of smooths and of shrinkage priors are left out.

        Returns
        -------
        pandas.DataFrame
            mean, sd, lower, upper, mcse_mean, ess_bulk, ess_tail and r_hat, which is NaN for a
            method without chains. ``rope`` adds p_below, p_rope and p_above.
        """
        summariser = Summariser.of(prob, interval, rope)
        return estimates.summary(self._posterior, summariser, groups, standardized)

    @stage("Summarising the smooths")
    def smooths(self) -> pd.DataFrame:
        """Say how wiggly each smooth is.

        Returns
        -------
        pandas.DataFrame
            A row for each curve or surface. ``edf`` is its effective degrees of freedom, which is 1
            for a straight line. ``max_edf`` is the most that its basis of size ``k`` allows.

        Examples
        --------
        >>> import bayesreg as br
        >>> data = br.datasets.load("penguins").dropna()
        >>> list(br.linear("body_mass_g ~ s(bill_depth_mm)", data).fit().smooths().index)
        ['s(bill_depth_mm)']
        """
        from bayesreg.posterior import smooths

        return smooths.table(self._posterior)

    def diagnostics(self) -> Diagnostics:
        """Return the checks made when fitting: ``.ok``, ``.problems`` and ``.pareto_k``."""
        return self._posterior.diagnostics.in_words()

    @stage("Finding the MAP and the MLE")
    def point_estimates(self) -> pd.DataFrame:
        """Set the MLE, the MAP and the posterior mean, median and sd side by side.

        The MAP is the mode over the parameters as reported, with no Jacobian. The MLE of sigma
        divides by n.

        Returns
        -------
        pandas.DataFrame
            An estimate that does not exist is NaN; a warning and ``attrs["notes"]`` say why.
        """
        return estimates.point_estimates(self._posterior)

    @stage("Finding the MAP")
    def typicality(self) -> pd.DataFrame:
        """Show whether the MAP or the mean misleads.

        Returns
        -------
        pandas.DataFrame
            For ``map`` and ``mean``: ``above_median``, its log density less that of the median
            draw; ``gaussian``, what a Gaussian posterior would give, about D / 2; the ``mcse`` of
            the median; and a ``verdict`` in words.
        """
        return estimates.typicality(self._posterior)

    @stage("Predicting")
    def predict(
        self,
        new: Any = None,
        *,
        kind: str = "mean",
        prob: float = 0.9,
        seed: int = 0,
        groups: bool = True,
        parameter: str | None = None,
    ) -> pd.DataFrame:
        """Predict each row, independently of the other rows passed with it.

        Parameters
        ----------
        new : table or array, optional
            By default the training rows.
        kind : {"mean", "median", "link", "response"}
            The mean or probability, the median, the linear predictor, or a new observation. All
            are of the uncensored response, within any truncation.
        prob : float
            The mass of the equal-tailed interval.
        seed : int
            Of the random numbers that all rows share.
        groups : bool
            False leaves group effects out. Otherwise a new level is a draw of a new group.
        parameter : str, optional
            Predict ``"mu"``, the first formula's parameter, or a further one such as ``"sigma"``,
            and not the mean. With ``kind="link"`` it is given before its inverse link.

        Returns
        -------
        pandas.DataFrame
            mean, sd, lower and upper, under the index of ``new``. An ordinal or categorical model
            gives each level's probability, under the index (row, category). For a Dask table it is
            a lazy Dask DataFrame.
        """
        question = tables.Question(kind, parameter, groups)
        return tables.predict(self._posterior, new, question, prob, seed)

    @stage("Predicting")
    def predict_draws(
        self,
        new: Any = None,
        *,
        kind: str = "response",
        seed: int = 0,
        groups: bool = True,
        parameter: str | None = None,
    ) -> xr.DataArray:
        """Simulate each row under every draw.

        By default the draws are new observations; with ``parameter``, they are of that parameter.

        Parameters
        ----------
        new, kind, seed, groups, parameter
            As in `predict`, except that ``kind`` is ``"response"`` by default.

        Returns
        -------
        xarray.DataArray
            Over (chain, draw, obs). New observations of categories are their labels, and their
            probabilities have the last dimension ``category``.
        """
        kind = "mean" if parameter is not None and kind == "response" else kind
        question = tables.Question(kind, parameter, groups)
        return tables.predict_draws(self._posterior, new, question, seed)

    @stage("Predicting survival")
    def survival(
        self,
        new: Any = None,
        times: Any = None,
        *,
        prob: float = 0.9,
        seed: int = 0,
        groups: bool = True,
    ) -> pd.DataFrame:
        """Give P(y > t) for each row and time, within any truncation.

        Parameters
        ----------
        new : table or array, optional
            By default the training rows. It needs no response and no censoring.
        times : list of float
            In the units of the response.
        prob, seed, groups
            As in `predict`.

        Returns
        -------
        pandas.DataFrame
            mean, sd, lower and upper, under the index (row, time).
        """
        return survival.survival(self._posterior, new, times, prob, seed, groups)

    @stage("Simulating from the fit")
    def ppc(
        self,
        statistics: Any = None,
        *,
        data: Any = None,
        by: Any = None,
        prob: float = 0.9,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Compare statistics of the response with those of data simulated from the fit.

        Parameters
        ----------
        statistics : list or mapping, optional
            Names such as ``"sd"`` or ``"zeros"``, or functions from a vector to a number. The
            default suits the family: for categories it is ``"shares"``, and a function gets their
            positions. Replicates of censored data are censored alike.
        data : table or (X, y), optional
            Held-out rows; by default the training rows. Of a Dask table, a random 10,000 rows
            are used, and a warning says so.
        by : str or array, optional
            Check each level of this column by itself.
        prob : float
            The mass of the replicates' interval.
        seed : int
            Of the simulations.

        Returns
        -------
        pandas.DataFrame
            observed, lower, upper and p_value: the share of replicates above the observed value,
            with ties counted half. A value near 0 or 1 marks a misfit.
        """
        return predictive_checks.ppc(self._posterior, statistics, data, by, prob, seed)

    @stage("Scoring the test rows")
    def test_log_likelihood(
        self, test: Any, *, using: str = "posterior", clusters: Any = None
    ) -> Score:
        """Score held-out rows: the sum over m of log E_posterior[p(y_m | x_m, w)].

        Parameters
        ----------
        test : table or (X, y)
            A Dask table is scored in one pass, and its ``.pointwise`` is a lazy Dask Series.
        using : {"posterior", "map", "mean", "median", "mle"}
            Average over the posterior, or plug one point in.
        clusters : str or array, optional
            A column of ``test``, or a label for each row, that marks rows which are not
            independent. It changes only ``se``, which allows for the model's own group terms and
            survey design in any case.

        Returns
        -------
        Score
        """
        if test is None:
            raise BayesRegError("test is None; pass held-out rows, or use log_likelihood().")
        return log_scores.score(self._posterior, test, using, clusters)

    @stage("Scoring the training rows")
    def log_likelihood(self, *, using: str = "posterior") -> Score:
        """Score the training rows as `test_log_likelihood` would, which is optimistic.

        Parameters
        ----------
        using : {"posterior", "map", "mean", "median", "mle"}
            Average over the posterior, or plug one point in.

        Returns
        -------
        Score
        """
        return log_scores.score(self._posterior, None, using)

    @stage("Estimating the evidence")
    def log_evidence(self) -> Estimate:
        """Estimate log p(y), the log marginal likelihood.

        It is exact for a conjugate linear model. Otherwise it comes from bridge sampling (NUTS)
        or importance sampling (Laplace, VI); where those weights are poor, from a new NUTS run.

        Returns
        -------
        Estimate

        Raises
        ------
        BayesRegError
            Under an improper prior, or where no estimate is reliable.
        """
        return evidence.log_evidence(self._posterior)

    @stage("Estimating the ELBO")
    def elbo(self) -> Elbo:
        """Return the ELBO of an approximation, with both terms and its gap to the evidence."""
        return evidence.elbo(self._posterior)

    @stage("Writing the report")
    def report(
        self,
        path: str | os.PathLike[str],
        *,
        test: Any = None,
        title: str | None = None,
        prob: float = 0.9,
        suggest: bool = False,
    ) -> Path:
        """Write one self-contained HTML page that opens with a verdict.

        Parameters
        ----------
        path : path
            The file to write, in a folder that exists. It is replaced once the page is complete.
        test : table or (X, y), optional
            Held-out rows to check and score.
        title : str, optional
            The heading; by default the kind of model and its formula.
        prob : float
            The mass of every interval and band. Whether a check passes does not depend on it.
        suggest : bool
            Also run `suggest`, and show the better models that it finds.

        Returns
        -------
        pathlib.Path
            The file that was written.
        """
        from bayesreg import report

        return report.write(self, path, test=test, title=title, prob=prob, suggest=suggest)

    @stage("Saving the fit")
    def save(self, path: str | os.PathLike[str], *, include_data: bool = True) -> None:
        """Write the fit to one netCDF file, atomically; `load` and ArviZ open it.

        Parameters
        ----------
        path : path
            The file to write, such as ``"fit.nc"``.
        include_data : bool
            False leaves the training rows out. Prediction and scoring still work.
        """
        from bayesreg.storage import regression

        posterior = self._posterior
        if posterior.spec.source.moments is not None and (
            not include_data or posterior.spec.rows is None
        ):
            # These cannot be recomputed without the rows.
            modes = {kind: points.point(posterior, kind) for kind in ("map", "mle")}
            posterior = replace(posterior, points=modes)
            if not posterior.spec.hierarchical and posterior.diagnostics.computed:
                with suppress(BayesRegError):
                    posterior = replace(posterior, evidence=evidence.log_evidence(posterior))
        regression.save(posterior, path, include_data)
