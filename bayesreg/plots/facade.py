"""`Plots` and `ModelPlots`: the documented entry to each plot."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.plots import (
    accuracy,
    curves,
    forests,
    level_probabilities,
    marginals,
    meta,
    predictive,
    residuals,
    smooths,
    survival,
)
from bayesreg.posterior.effects.estimand import Groups

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Names = str | Iterable[str] | None


class ModelPlots:
    """The plots that need no fit, reached as ``model.plot``.

    Each returns a matplotlib Figure that pyplot does not track. End a notebook cell with it, or
    call its ``savefig``.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec

    def __repr__(self) -> str:
        return f"Plots: {', '.join(name + '()' for name in dir(self) if name[0] != '_')}"

    def prior_predictive(self, data: Any = None, *, draws: int = 50, seed: int = 0) -> Figure:
        """Plot the distribution of the response in data sets simulated from the prior.

        A binary model shows its probabilities, and a log link a log scale.

        Parameters
        ----------
        data : table, optional
            The rows to simulate for. By default the training rows, whose response is drawn too.
        draws : int
            The number of data sets, a line each.
        seed : int
        """
        return predictive.prior_predictive(self._spec, data, draws, seed)


class Plots(ModelPlots):
    """The plots of a fit, reached as ``fit.plot``.

    Each returns a matplotlib Figure that pyplot does not track. End a notebook cell with it, or
    call its ``savefig``. A caption says what a plot leaves out.

    ``parameters`` takes names as in ``summary()``, whole terms such as ``"species"``, or whole
    group effects such as ``"Intercept|g"``; by default all but the group effects. ``prob`` is the
    mass of an equal-tailed interval.

    Examples
    --------
    >>> import bayesreg as br
    >>> fit = br.linear("age ~ educ", br.datasets.load("anes96")).fit("exact")
    >>> fit.plot.predictions("educ").axes[0].get_ylabel()
    'age'
    """

    def __init__(self, posterior: Posterior) -> None:
        super().__init__(posterior.spec)
        self._posterior = posterior

    def trace(self, parameters: Names = None) -> Figure:
        """Plot each chain's draws in order, with divergences marked; at most 40 parameters."""
        return marginals.trace(self._posterior, parameters)

    def rank(self, parameters: Names = None) -> Figure:
        """Plot how far each chain's ranks are from uniform; at most 40 parameters."""
        return marginals.rank(self._posterior, parameters)

    def forest(self, parameters: Names = None, *, prob: float = 0.9) -> Figure:
        """Plot posterior means and intervals on one axis; at most 60 parameters."""
        return forests.parameters(self._posterior, parameters, prob)

    def effects(
        self,
        name: Names = None,
        *,
        prob: float = 0.9,
        data: Any = None,
        values: Sequence[Any] | None = None,
        parameter: str | None = None,
        by: Any = None,
        weights: Any = None,
        kind: str = "difference",
        groups: Groups = None,
        seed: int = 0,
    ) -> Figure:
        """Plot up to 60 rows of ``fit.effects``, with its arguments; ratios get a log axis."""
        options = {"data": data, "values": values, "parameter": parameter, "by": by}
        options |= {"weights": weights, "kind": kind, "groups": groups, "seed": seed}
        return forests.effects({None: self._posterior}, name, prob, options)

    def pair(self, parameters: Names = None) -> Figure:
        """Plot the draws of 2 to 6 parameters against each other, with divergences marked."""
        return marginals.pair(self._posterior, parameters)

    def energy(self) -> Figure:
        """Plot the energy of a NUTS fit against its transitions, and each chain's BFMI."""
        return marginals.energy(self._posterior)

    def prior_posterior(self, parameters: Names = None, *, seed: int = 0) -> Figure:
        """Plot each marginal prior, which must be proper, with the posterior; at most 40."""
        return marginals.prior_posterior(self._posterior, parameters, seed)

    def point_estimates(self, parameters: Names = None, *, prob: float = 0.9) -> Figure:
        """Mark the MLE, MAP, mean and median on each marginal; at most 40 parameters.

        The caption gives the reason for an estimate that does not exist.
        """
        return marginals.point_estimates(self._posterior, parameters, prob)

    def group_effects(self, group: str | None = None, *, prob: float = 0.9) -> Figure:
        """Plot every level's effect in order of size; up to 50 levels are named.

        Parameters
        ----------
        group : str, optional
            One grouping factor, as in the formula; by default all.
        prob : float
        """
        return forests.group_effects(self._posterior, group, prob)

    def meta_analysis(
        self, *, labels: Any = None, prob: float = 0.9, exp: bool = False, sort: bool = False
    ) -> Figure:
        """Plot each study, the pooled effect and the prediction interval of a model with sigma=.

        The model has an intercept for each study, nested ones, or none for a common effect.
        Moderators with up to 6 combinations of values give a pooled effect for each.

        Parameters
        ----------
        labels : str or array, optional
            A column, which need not be in the model. By default the group's levels, or without a
            group term the table's index.
        prob : float
            The mass of every interval; journals usually print 0.95.
        exp : bool
            Show log ratios as ratios, on a log axis.
        sort : bool
            Order the studies by their estimates, and not as in the table.
        """
        return meta.meta_analysis(self._posterior, labels, prob, exp, sort)

    def smooths(self, terms: Names = None, *, prob: float = 0.9) -> Figure:
        """Plot what each smooth and monotone term adds to its predictor; at most 24 panels.

        A curve has its band and a rug of the training rows, and a surface has contours.

        Parameters
        ----------
        terms : str or list of str, optional
            Names as in ``fit.smooths()``, or whole terms such as ``"s(x):g"`` and ``"mo(z)"``.
        prob : float
            The mass of the pointwise band.
        """
        return smooths.smooths(self._posterior, terms, prob)

    def ppc(self, data: Any = None, *, prob: float = 0.9, seed: int = 0) -> Figure:
        """Plot the response against data simulated from the fit, as suits the family.

        A continuous response gets densities, or if censored `survival` curves. Counts get a
        `rootogram`, categories their `shares`, and binary labels their share in bins of predicted
        probability.

        Parameters
        ----------
        data : table or (X, y), optional
            Held-out rows; by default the training rows. At most 10,000 are sampled.
        prob : float
            The share of the simulations that the band holds at each point.
        seed : int
        """
        return predictive.ppc(self._posterior, data, prob, seed)

    def residuals(self, x: Any = None, *, data: Any = None, seed: int = 0) -> Figure:
        """Plot the quantile residuals of ``fit.residuals``, with their running mean and sd.

        Parameters
        ----------
        x : str or array, optional
            A column of numbers, labels or dates, which need not be in the model. By default the
            fitted mean, without group effects.
        data : table or (X, y), optional
            Held-out rows; by default the training rows. At most 3,000 are sampled.
        seed : int
        """
        return residuals.residuals(self._posterior, x, data, seed)

    def rootogram(self, data: Any = None, *, prob: float = 0.9, seed: int = 0) -> Figure:
        """Plot how often each count occurs, observed and simulated; arguments as for `ppc`."""
        return predictive.rootogram(self._posterior, data, prob, seed)

    def shares(
        self, by: Any = None, *, data: Any = None, prob: float = 0.9, seed: int = 0
    ) -> Figure:
        """Plot each level's share of an ordinal or categorical response, observed and simulated.

        Parameters
        ----------
        by : str or array, optional
            A column, which need not be in the model, with a panel for each of up to 10 levels. A
            number with more than 6 values is cut into thirds.
        data, prob, seed
            As for `ppc`.
        """
        return level_probabilities.shares(self._posterior, by, data, prob, seed)

    def survival(
        self, by: Any = None, *, data: Any = None, prob: float = 0.9, seed: int = 0
    ) -> Figure:
        """Plot Kaplan-Meier curves against those of data simulated from the fit and censored alike.

        With left or interval censoring the curves are Turnbull's. At most 5,000 rows are sampled.

        Parameters
        ----------
        by : str or array, optional
            A column with a curve for each level, as for `shares`.
        data, prob, seed
            As for `ppc`.
        """
        return survival.survival(self._posterior, by, data, prob, seed)

    def calibration(self, data: Any = None, *, prob: float = 0.9, seed: int = 0) -> Figure:
        """Plot the observed share of events against their predicted probability.

        The curve is an isotonic regression, so it needs no bins.

        Parameters
        ----------
        data : table or (X, y), optional
            Held-out rows; by default the training rows, which is optimistic. At most 5,000
            outcomes are sampled.
        prob : float
            The mass of the pointwise band in which a calibrated model's curve would lie.
        seed : int
        """
        return predictive.calibration(self._posterior, data, prob, seed)

    def predictions(
        self,
        x: str,
        *,
        by: str | None = None,
        panels: str | None = None,
        data: Any = None,
        groups: Literal["population", False] = "population",
        prob: float = 0.9,
        seed: int = 0,
    ) -> Figure:
        """Plot the mean and new observations along one predictor, over the data.

        The other predictors are held at their median or commonest value, as the caption says.

        Parameters
        ----------
        x : str
            A column that the formula uses, numeric or a factor.
        by : str, optional
            Another, with a line for each of up to 10 levels, or beyond that a panel. A number with
            more than 5 values gets lines at its 10th, 50th and 90th percentiles.
        panels : str, optional
            A predictor, a grouping column, or a nested group such as ``"a:b"``. Each of its first
            36 levels gets a panel with its own curve, group effects included, over its own rows.
        data : table or (X, y), optional
            The rows to draw and to take those values from; by default the training rows.
        groups : {"population", False}
            For the group terms that ``x``, ``by`` and ``panels`` do not name: average the mean over
            the distribution of their effects, or set those to zero, as for a typical group.
        prob : float
        seed : int
        """
        return curves.predictions(self._posterior, x, by, panels, data, groups, prob, seed)

    def elbo(self, *, prob: float = 0.9) -> Figure:
        """Plot the history of the ELBO against the evidence, with Monte Carlo intervals."""
        return accuracy.elbo(self._posterior, prob)

    def loo_pit(self, *, seed: int = 0) -> Figure:
        """Plot how far the leave-one-out PIT values of up to 2,000 rows are from uniform."""
        return accuracy.loo_pit(self._posterior, seed)

    def pareto_k(self) -> Figure:
        """Plot each training row's Pareto k, naming the five largest.

        Beyond 5,000 rows, those whose log-likelihood varies most over the draws are shown.
        """
        return accuracy.pareto_k(self._posterior)
