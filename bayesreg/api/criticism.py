"""The part of `Fit` that looks for misfit, and tries its remedies."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pandas as pd

from bayesreg.api.suggestions import Suggestions
from bayesreg.base.progress import stage
from bayesreg.inference.posterior import Posterior


class Criticism:
    """Methods of `Fit`; not a class to use by itself."""

    _posterior: Posterior

    @stage("Computing residuals")
    def residuals(self, data: Any = None, seed: int = 0) -> pd.Series:
        """Give each row's quantile residual, which is N(0, 1) if the model is right.

        It is the normal score of the response in its predictive distribution. A training row is
        left out of its own prediction; of a weighted row, one unit is.

        Parameters
        ----------
        data : table or (X, y), optional
            Held-out rows, each judged independently of the others; by default the training rows.
            Of a Dask table, a random 10,000 rows are used, and a warning says so.
        seed : int
            Breaks the ties of a discrete response, and draws the effects of new groups.

        Returns
        -------
        pandas.Series
            Under the table's own index.
        """
        from bayesreg.diagnostics import residuals

        return residuals.residuals(self._posterior, data, seed)

    @stage("Checking the model")
    def checks(self, data: Any = None, order: Any = None, seed: int = 0) -> pd.DataFrame:
        """Look for bends, interactions, ignored dependence, uneven spread and a wrong shape.

        A check fails if its misfit is both beyond chance, allowing for the number of checks, and
        large enough to matter. A right model fails any of them at most about 4% of the time.
        Clustering is sought by every column of the table that could label groups.

        Parameters
        ----------
        data : table or (X, y), optional
            Held-out rows; by default the training rows. Of a large table, 5,000 to 50,000 are
            sampled; of a Dask table 10,000, and a warning says so. A loaded fit holds only the
            model's columns, so pass it the table to search the others for clusters.
        order : str or array, optional
            A column of times, which need not be in the model. By default serial correlation is
            sought in the order of the rows, unless they are sorted by the response.
        seed : int
            The seed of the random numbers. Equal seeds give equal results.

        Returns
        -------
        pandas.DataFrame
            A row for each check, such as ``"bend: x"``, ``"interaction: x:z"``, ``"spread: z"``,
            ``"clusters: id"`` or ``"serial"``. Failed ones come first, led by the likeliest cause.
            ``statistic`` is the size of the misfit, ``p_value`` is of this check alone, and
            ``advice`` says what to try unless the check is ``ok``. ``attrs["remarks"]`` says why
            a check with a small p-value passes, and ``attrs["notes"]`` what was left out.
            Clustering has a row only where it is found; ``attrs["clusters"]`` lists all that
            was sought. ``attrs["failed"]`` gives the ``kind`` of each failed row, and the column
            that it is ``about``.

        Examples
        --------
        >>> import bayesreg as br
        >>> data = br.datasets.load("penguins").dropna()
        >>> table = br.linear("body_mass_g ~ flipper_length_mm", data).fit("exact").checks()
        >>> table.index[0], bool(table.ok.iloc[0])
        ('bend: flipper_length_mm', False)
        """
        from bayesreg.diagnostics import misfit

        return misfit.checks(self._posterior, data, order, seed)

    def suggest(
        self, *, max_fits: int = 12, seed: int = 0, progress: bool | None = None
    ) -> Suggestions:
        """Fit the remedies of the failed `checks`, and list those that clearly predict better.

        Each remedy is tried alone. The best model is then checked in turn, and added to for as
        long as that clearly helps. All are scored by LOO on this fit's observations. A model
        chosen on the data looks better than it is, so confirm it on held-out rows.

        Parameters
        ----------
        max_fits : int
            The most fits to make. None is made if no check fails.
        seed : int
            Of the checks and the fits.
        progress : bool, optional
            By default, terminals and notebooks show the stage of a call that takes over a second.

        Returns
        -------
        Suggestions
            A DataFrame, best first, and empty if nothing is clearly better. It has each model's
            ``formula`` and ``family``, its gain ``elpd_diff`` with the paired ``se``, the
            ``reason`` for it with any caution, and a ``call`` that fits it, given ``br`` and your
            table as ``data``. ``.fits`` maps each row's label to its `Fit`, and ``.verdict`` sums
            up. In ``attrs``, ``"failed"`` lists this fit's failed checks, ``"tried"`` every model
            and why it was left out, and ``"mcse"`` the Monte Carlo error of each gain.

        Raises
        ------
        BayesRegError
            If the training rows are on Dask, or were not saved, or are a survey's.

        Examples
        --------
        >>> import bayesreg as br
        >>> data = br.datasets.load("penguins").dropna()
        >>> fit = br.linear("bill_depth_mm ~ 0 + body_mass_g", data).fit("exact")
        >>> fit.suggest(max_fits=1).formula[0]
        'bill_depth_mm ~ body_mass_g'
        """
        from bayesreg.diagnostics import suggestions

        with stage("Checking the model", progress=progress):
            table, posteriors, data = suggestions.suggest(self._posterior, max_fits, seed)
        fit: Any = self  # Its class and its model's are defined in modules that import this one.
        fits = (
            replace(fit, _posterior=each, _model=replace(fit.model, _spec=each.spec))
            for each in posteriors
        )
        return Suggestions._of(table, dict(enumerate(fits)), data)
