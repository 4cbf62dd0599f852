"""A trained latent model: encode, score, reconstruct, sample, plot and save."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.base import limits, streams
from bayesreg.base.display import Card, Facts
from bayesreg.base.errors import check_count, check_flag
from bayesreg.base.progress import stage
from bayesreg.base.results import Diagnostics
from bayesreg.latents import checks, columns, objective, scores, storage
from bayesreg.latents.autoencoder import Autoencoder
from bayesreg.latents.plots import LatentPlots
from bayesreg.latents.spec import Spec
from bayesreg.latents.training import HISTORY

if TYPE_CHECKING:
    from bayesreg.latents.model import LatentModel

_OPTIMISTIC = "Scored on the training rows, so it is optimistic; use held-out rows to compare."


@dataclass(frozen=True, repr=False, eq=False)
class LatentFit(Card):
    """A trained encoder and decoder, from `LatentModel.fit` or `bayesreg.load`.

    The decoder's weights are point estimates; the uncertainty reported is that of each row's
    latents. A row's results never depend on the other rows passed with it. Where ``data`` is
    optional, the default is the training table.

    Attributes
    ----------
    model : LatentModel
        The model that was fitted.
    """

    model: LatentModel
    _learned: storage.Learned

    @property
    def _spec(self) -> Spec:
        """The model's columns and the sizes of its networks."""
        return self.model._spec

    @property
    def _net(self) -> Autoencoder:
        """The trained encoder and decoder."""
        return Autoencoder(self._spec, self._learned.weights)

    def _rows(self, data: Any) -> tuple[np.ndarray, pd.Index]:
        """The values and the index of ``data``, or of the training rows if it is None."""
        rows = self.model._training_rows() if data is None else columns.replay(self._spec, data)
        return rows.values, rows.index.copy()

    @stage("Scoring the rows")
    def _score(self, scorer: Any, data: Any, draws: int, seed: int) -> Any:
        """Check the options, and score ``data`` or the training rows by ``scorer``."""
        draws = limits.check_draws(draws)
        limits.check_memory(
            draws * self._net.widest // 2, f"{draws:,} draws for each row", "Ask for fewer."
        )
        with np.errstate(over="ignore", invalid="ignore"):
            score = scorer(self._net, *self._rows(data), draws, check_count("seed", seed, 0))
        return replace(score, note=_OPTIMISTIC) if data is None else score

    @stage("Encoding the rows")
    def encode(self, data: Any = None, *, sd: bool = True) -> pd.DataFrame:
        """Return the mean and sd of q(z | x) for each row.

        Parameters
        ----------
        data : table or array, optional
            Rows with the model's columns; by default the training rows.
        sd : bool
            False leaves the sds out, so that the table can be the ``X`` of a regression.

        Returns
        -------
        pandas.DataFrame
            Means ``z1, z2, ...``, then ``z1_sd, z2_sd, ...``, under the index of ``data``.
        """
        values, index = self._rows(data)
        mean, log_sd = self._net.encode(values)
        names = self._spec.latents
        table = pd.DataFrame(
            np.hstack([mean, np.exp(log_sd)]), index, names + [f"{name}_sd" for name in names]
        )
        return table if check_flag("sd", sd) else table[names]

    def test_elbo(self, test: Any, *, draws: int = 512, seed: int = 0) -> scores.ElboScore:
        """Score rows by the ELBO, E_q[log p(x | z)] - KL(q(z | x) || p(z)).

        Parameters
        ----------
        test : table or array
            Held-out rows, with the model's columns.
        draws : int
            Draws of z per row for the first term. The linear-Gaussian decoder needs none.
        seed : int
            The seed of the random numbers. Equal seeds give equal results.

        Returns
        -------
        Score
            In the user's units, with ``.reconstruction``, ``.kl`` and the rows' ``.terms``.
        """
        return self._score(scores.elbo, test, draws, seed)

    def elbo(self, *, draws: int = 512, seed: int = 0) -> scores.ElboScore:
        """Return `test_elbo` of the training rows, which is optimistic.

        Parameters
        ----------
        draws, seed : int
            As in `test_elbo`.
        """
        return self._score(scores.elbo, None, draws, seed)

    def test_log_likelihood(
        self, test: Any, *, draws: int = 256, seed: int = 0
    ) -> scores.LikelihoodScore:
        """Score rows by log p(x), with z integrated out.

        It is exact for the linear-Gaussian decoder. Otherwise it is the importance-weighted
        bound E[log mean_s p(x, z_s) / q(z_s | x)], which rises from the ELBO at one sample
        towards log p(x).

        Parameters
        ----------
        test : table or array
            Held-out rows, with the model's columns.
        draws : int
            Importance samples per row.
        seed : int
            The seed of the random numbers. Equal seeds give equal results.

        Returns
        -------
        Score
            In the user's units. ``.exact`` and ``.method`` say which it is, and ``.slack``
            whether more samples would raise it.
        """
        return self._score(scores.log_likelihood, test, draws, seed)

    def log_likelihood(self, *, draws: int = 256, seed: int = 0) -> scores.LikelihoodScore:
        """Return `test_log_likelihood` of the training rows, which is optimistic.

        Parameters
        ----------
        draws, seed : int
            As in `test_log_likelihood`.
        """
        return self._score(scores.log_likelihood, None, draws, seed)

    @stage("Reconstructing the rows")
    def reconstruct(self, data: Any = None, *, seed: int = 0) -> pd.DataFrame:
        """Return each row without its noise: E[x | z] averaged over q(z | x).

        Gaussian columns are in the user's units; Bernoulli columns give the event's probability.

        Parameters
        ----------
        data : table or array, optional
            Rows with the model's columns; by default the training rows.
        seed : int
            The seed of the draws of z.
        """
        values, index = self._rows(data)
        expected = self._net.reconstruct(values, check_count("seed", seed, 0))
        return pd.DataFrame(expected, index, list(self._spec.columns))

    @stage("Simulating rows")
    def sample(self, n: int, *, seed: int = 0) -> pd.DataFrame:
        """Simulate ``n`` new rows, noise included, in the training table's units and labels.

        Parameters
        ----------
        n : int
            The number of rows.
        seed : int
            The seed of the random numbers. Equal seeds give equal results.
        """
        net = self._net
        spec = self._spec
        learned = np.concatenate([w.ravel()[:2] for _, w in sorted(net.weights.items())])
        own = streams.simulation_seed(check_count("seed", seed, 0), np.resize(learned, (8, 8)))
        rng = np.random.default_rng(own)
        n = limits.check_draws(n, name="n")
        limits.check_memory(3 * n * net.widest, f"{n:,} simulated rows", "Ask for fewer.")
        z = rng.standard_normal((n, spec.n_latent))
        drawn = spec.likelihood.simulate(rng, net.parameters(z))
        return columns.as_table(spec, spec.to_user(drawn))

    @stage("Computing the loadings")
    def loadings(self, *, standardized: bool = False) -> pd.DataFrame:
        """Return the change in each column per sd of each latent.

        With hidden layers, this is the decoder's slope averaged over the prior of z.

        Parameters
        ----------
        standardized : bool
            Gaussian loadings are in the column's units, or with True in its sds. Bernoulli
            loadings are in logits either way.

        Returns
        -------
        pandas.DataFrame
            A row per column of the data, a column per latent.
        """
        spec = self._spec
        slopes = self._net.linear_part()[1]
        units = (
            spec.scale if not check_flag("standardized", standardized) and spec.continuous else 1.0
        )
        return pd.DataFrame((slopes * units).T, pd.Index(spec.columns, name="column"), spec.latents)

    @stage("Summarising")
    def summary(self) -> pd.DataFrame:
        """Return each column's ``intercept``, its `loadings` and, if Gaussian, its ``sigma``."""
        spec = self._spec
        table = self.loadings()
        table.insert(0, "intercept", spec.to_user(self._net.linear_part()[0]))
        if spec.continuous:
            table["sigma"] = self._net.sigma * spec.scale
        return table

    def dimensions(self) -> pd.DataFrame:
        """Say what each latent dimension is worth, on the training rows.

        Returns
        -------
        pandas.DataFrame
            A row per latent. ``kl``: its part of the KL term, per row. ``gain``: the ELBO per
            row that is lost without it. ``chance_gain``: what it could gain by fitting noise.
            ``reliability``: the share of its variance that a row reveals. ``used``: whether
            ``gain`` beats ``chance_gain`` and ``kl`` reaches 0.01.
        """
        values = self._learned.dimensions
        index = pd.Index(self._spec.latents, name="latent")
        table = pd.DataFrame(values, index, list(checks.DIMENSIONS), copy=True)
        return table.assign(used=~checks.unused(values))

    def history(self) -> pd.DataFrame:
        """Return the course of training, indexed by step.

        ``elbo``, ``reconstruction`` and ``kl`` are per training row; ``validation_elbo`` is
        there if rows were held out; ``step_size`` is the optimiser's. The fit is the best round.
        """
        table = pd.DataFrame(self._learned.history, columns=list(HISTORY), copy=True)
        return table.astype({"step": int}).set_index("step").dropna(axis=1, how="all")

    def diagnostics(self) -> Diagnostics:
        """Return the checks made at the end of training: ``.ok``, ``.problems``, ``.values``."""
        return Diagnostics(self._learned.problems, None, dict(self._learned.measured))

    @stage("Building the PyMC model")
    def to_pymc(self, data: Any = None) -> Any:
        """Return the fitted generative model of some rows, as a ``pymc.Model``.

        Its one free variable is ``z``, with dims (obs, latent); ``x`` is observed. ``pm.sample``
        on it draws from the posterior that `encode` approximates.

        Parameters
        ----------
        data : table or array, optional
            Rows with the model's columns; by default the training rows.
        """
        return objective.to_pymc(self._net, self._rows(data)[0])

    @property
    @stage("Plotting")
    def plot(self) -> LatentPlots:
        """One-call plots, such as `fit.plot.latents`."""
        return LatentPlots(self)

    @stage("Saving the fit")
    def save(self, path: str | os.PathLike[str], *, include_data: bool = True) -> None:
        """Write one netCDF file, which `bayesreg.load` reads.

        Parameters
        ----------
        path : str or path
            The file to write.
        include_data : bool
            False leaves the training rows out. The loaded fit then works only on rows passed
            to it.
        """
        rows = self.model._rows if check_flag("include_data", include_data) else None
        storage.write(path, self._spec, rows, self._learned)

    def _card(self) -> Facts:
        """The model's printout, followed by how training went and any failed checks."""
        learned = self._learned
        history = self.history()
        best = history.loc[history.get("validation_elbo", history["elbo"]).idxmax()]
        state = "converged after" if learned.converged else "not converged after"
        kept = f"step {best.name:,}" if best.name else "the start"
        terms = f"reconstruction {best['reconstruction']:.3f} - KL {best['kl']:.3f}"
        rows = [
            ("training", f"{state} {history.index[-1]:,} steps; kept {kept}"),
            ("ELBO per row", f"{best['elbo']:.3f} = {terms}"),
        ]
        if held_out := learned.options["validation_rows"]:
            rows.append(("validation", f"ELBO {best['validation_elbo']:.3f} on {held_out:,} rows"))
        problems = [("problem", text) for text in learned.problems] or [
            ("diagnostics", "all passed")
        ]
        title, facts = self.model._card()
        return f"{title}, fitted", facts + rows + problems
