"""The part of `Fit` that validates a posterior."""

from __future__ import annotations

from typing import Any

import pandas as pd

from bayesreg.base.progress import stage
from bayesreg.diagnostics import calibration, influence, sensitivity
from bayesreg.inference.posterior import Posterior
from bayesreg.posterior.scores import kfold, loo, metrics, r_squared


class Workflow:
    """Methods of `Fit`; not a class to use by itself."""

    _posterior: Posterior

    def loo(self, *, refit: bool = False, progress: bool | None = None) -> Any:
        """Estimate the leave-one-out log score by Pareto-smoothed importance sampling.

        One unit of a weighted row is left out. An approximation is corrected for. A group effect
        that only the row has, as in a meta-analysis, is integrated out and not counted in ``p``.

        Parameters
        ----------
        refit : bool
            Fit again without each row whose Pareto k is too high, by this fit's method and
            options. Those rows then have k = 0, unless their scores are still noisy;
            ``influence_pareto_k`` keeps the first values.
        progress : bool, optional
            By default, terminals and notebooks show the stage of a call that takes over a second.

        Returns
        -------
        arviz_stats.ELPDDataLOO
            With ``elpd``, ``se``, ``p``, the Monte Carlo error ``mcse`` of ``elpd``, and for one
            unit of each row ``elpd_i`` and ``pareto_k``. ``units`` says what ``se`` takes as
            independent, and ``df`` is its degrees of freedom. ``arviz.compare`` knows no weights:
            for weighted rows, pass it the result's ``as_repeats()``.
        """
        with stage("Scoring by leave-one-out", progress=progress):
            return loo.loo(self._posterior, refit)

    def kfold(
        self, k: int = 10, *, groups: Any = None, seed: int = 0, progress: bool | None = None
    ) -> Any:
        """Cross-validate the log score: fit again without each of ``k`` folds, and score it.

        Priors, factor levels and transforms stay as they were learned from all rows. A group that
        a refit has not seen is scored as a new group, and an unseen factor level by its prior.

        Parameters
        ----------
        k : int
            The number of folds, each of which costs one fit.
        groups : str or array, optional
            A column of the training table, or a label for each row. Each group is held out whole,
            and ``se`` is then clustered by group. Otherwise a weighted row's units are dealt out
            one by one.
        seed : int
            Of the folds. Fits of the same rows get the same folds.
        progress : bool, optional
            By default, terminals and notebooks show the stage of a call that takes over a second.

        Returns
        -------
        arviz_stats.ELPDDataLOOKFold
            With ``elpd``, ``se``, ``p`` and ``elpd_i``, whose coordinate ``fold`` is there unless
            a weighted row was split. ``mcse`` is the Monte Carlo error of ``elpd`` on these folds.
            ``units``, ``df`` and ``as_repeats()`` are as in `loo`.
        """
        with stage("Cross-validating", progress=progress):
            return kfold.kfold(self._posterior, k, groups, seed)

    @stage("Computing R2")
    def r2(self, *, prob: float = 0.9, data: Any = None) -> pd.Series:
        """Summarise the Bayesian R2, var(fit) / (var(fit) + var(noise)), over the draws.

        The noise variance is the family's own, averaged over rows. For Student-t and your own
        families it is that of the residuals, and with ``data`` the mean squared error on those
        rows. What an offset or a row's truncation accounts for is left out of both. Group effects
        count as fit, except that those of single rows, and all of a meta-analysis, count as noise.
        A binomial's R2 is of the proportions, and a censored model's of the uncensored response.
        Categories have none, nor has a meta-analysis without moderators.

        Parameters
        ----------
        prob : float
            The mass of the equal-tailed interval.
        data : table or (X, y), optional
            Held-out rows; by default the training rows. They are taken as a sample, so the
            interval includes how the R2 would vary in other such rows.

        Returns
        -------
        pandas.Series
            mean, sd, lower and upper. ``attrs["mcse"]`` has the Monte Carlo error of each, and
            ``attrs["estimand"]`` says what variance they are a share of.
        """
        return r_squared.r2(self._posterior, data, prob)

    @stage("Measuring the predictions")
    def metrics(
        self, test: Any, *, prob: float = 0.9, seed: int = 0, clusters: Any = None
    ) -> pd.Series:
        """Measure the predictions for held-out rows, each counted by its weight.

        Parameters
        ----------
        test : table or (X, y)
            Held-out rows, with the response.
        prob : float
            The mass of the predictive interval whose ``coverage`` is counted.
        seed : int
            Of the random numbers that all rows share.
        clusters : str or array, optional
            As in `test_log_likelihood`.

        Returns
        -------
        pandas.Series
            rmse, mae, crps and coverage; for binary labels log_loss, brier, auc and accuracy; for
            a binomial both, the last four per trial. Categories get log_loss, brier and accuracy,
            and if ordered the ranked probability score rps. A censored model gets Harrell's
            concordance. ``attrs["se"]`` has their standard errors, ``attrs["df"]`` the degrees of
            freedom of those, and ``attrs["units"]`` what they take as independent.
        """
        return metrics.metrics(self._posterior, test, prob, seed, clusters)

    @stage("Measuring sensitivity to the prior")
    def sensitivity(self, *, threshold: float = 0.05) -> pd.DataFrame:
        """Measure how each parameter moves when the prior or the likelihood is raised to a power.

        In a hierarchy only the top-level priors are scaled, those of correlations among them. Group
        effects are not listed.

        Parameters
        ----------
        threshold : float
            The sensitivity from which a parameter counts as moved.

        Returns
        -------
        pandas.DataFrame
            ``prior`` and ``likelihood``, as from ``arviz.psense``, and a ``diagnosis``: ``"ok"``,
            ``"prior-data conflict"`` or ``"strong prior, weak likelihood"``.
        """
        return sensitivity.sensitivity(self._posterior, threshold)

    @stage("Checking calibration")
    def loo_pit(self, *, seed: int = 0) -> pd.Series:
        """Give P(Y_i <= y_i | the other rows), which is uniform for a calibrated model.

        Ties are broken at random, so that this holds for counts and labels too.

        Parameters
        ----------
        seed : int
            The seed of the random numbers that break ties.

        Returns
        -------
        pandas.Series
            Under the index of the training table.
        """
        return calibration.loo_pit(self._posterior, seed)

    @stage("Measuring influence")
    def influence(self, *, n: int | None = 10) -> pd.DataFrame:
        """List the ``n`` training rows that move the posterior most; None lists all.

        Rows whose Pareto k is too high come first. The rest follow by ``p_loo``, the log score
        that a row gains from being in the fit.

        Parameters
        ----------
        n : int or None
            How many rows to list; None lists all.

        Returns
        -------
        pandas.DataFrame
            Under the table's own index: pareto_k, p_loo and elpd_loo; the ``observed`` response
            and the one ``expected`` without the row; the ``parameter`` that the row moves most,
            and that ``shift`` in posterior sds. Where k is too high, ``reliable`` is False and the
            row's influence is understated. ``attrs["largest"]`` gives each parameter's largest
            shift, as (position in this table, shift).
        """
        return influence.influence(self._posterior, n)
