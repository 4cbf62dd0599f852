"""`Model`: a regression before it is fitted."""

from __future__ import annotations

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
