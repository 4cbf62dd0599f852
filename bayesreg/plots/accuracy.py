"""Plots of how far to trust a fit: the ELBO, and the leave-one-out diagnostics."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from bayesreg.base.errors import BayesRegError, check_fraction
from bayesreg.data.rows import Rows
from bayesreg.diagnostics import calibration
from bayesreg.numerics import psis
from bayesreg.numerics.thinning import thinned
from bayesreg.plots import canvas, selection
from bayesreg.plots.base import FitPlots
from bayesreg.plots.canvas import Style, percent, plain
from bayesreg.posterior.prediction.predictor import Predictor
from bayesreg.posterior.scores import evidence, loo

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PIT_ROWS = 2000
_K_ROWS = 5000
_NAMED_ROWS = 5


class AccuracyPlots(FitPlots):
    """The plots of an approximation's error, and of leave-one-out diagnostics."""

    def elbo(self, *, prob: float = 0.9) -> Figure:
        """Plot the history of the ELBO against the evidence, with Monte Carlo intervals.

        Parameters
        ----------
        prob : float
            The mass of the Monte Carlo intervals.

        Returns
        -------
        matplotlib.figure.Figure
        """
        z = special.ndtri((1 + check_fraction("prob", prob)) / 2)
        bound = evidence.elbo(self._posterior)
        figure, (ax,) = canvas.blank()
        last = len(bound.history) - 1
        entries: dict[str, Style] = {}
        style: Style
        if last:
            entries["objective, on fixed draws"] = style = {"color": "C0", "marker": "."}
            ax.plot(bound.history, label="history", **style)
        entries[f"ELBO {bound.value:.3f}"] = style = {"color": "C1", "marker": "o"}
        ax.errorbar(last, bound.value, z * bound.mcse, capsize=4, label="ELBO", zorder=3, **style)
        reading = "The evidence could not be estimated."
        if np.isfinite(bound.gap):
            value = bound.value + bound.gap
            error = z * np.sqrt(max(bound.gap_mcse**2 - bound.mcse**2, 0))
            entries[f"log evidence {value:.3f}"] = style = {"color": "black", "linestyle": "--"}
            ax.axhline(value, linewidth=1, label="evidence", **style)
            ax.axhspan(value - error, value + error, color="black", alpha=0.1, linewidth=0)
            reading = (
                f"The gap, {bound.gap:.3f} ± {z * bound.gap_mcse:.3f} nats, is KL(q || posterior)."
            )
        ax.use_sticky_edges = False
        ax.margins(y=0.1)
        if np.ptp(ax.dataLim.intervaly) < 1e-6:
            ax.set_ylim(bound.value - 1, bound.value + 1)
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        ax.ticklabel_format(axis="y", useOffset=False)
        ax.set(xlabel="iteration", ylabel="nats")
        canvas.legend(figure, entries)
        single = (
            f"The method {self._posterior.method!r} gave one value and no history."
            if not last
            else ""
        )
        return canvas.finish(
            figure, reading, f"Intervals are {percent(prob)} Monte Carlo errors.", single
        )

    def loo_pit(self, *, seed: int = 0) -> Figure:
        """Plot how far the leave-one-out PIT values of up to 2,000 rows are from uniform.

        Parameters
        ----------
        seed : int
            Seeds the sampling of rows, and the randomised PIT of a discrete response.

        Returns
        -------
        matplotlib.figure.Figure
        """
        rows, note = selection.sample_rows(self._spec.training, _PIT_ROWS, seed)
        if len(rows) < 3:
            raise BayesRegError(
                f"LOO-PIT needs at least 3 rows to test; the model has {len(rows)}."
            )
        values, failures = calibration.pit(self._posterior, rows, seed)
        failed = failures.sum()
        figure, (ax,) = canvas.through_arviz(
            "plot_ecdf_pit",
            {"loo_pit": {"y": values[None]}},
            group="loo_pit",
            envelope_prob=0.99,
            visuals={"title": False},
        )
        name = canvas.response_label(self._spec)
        ax.set(xlabel=f"LOO-PIT of {name}", ylabel="ECDF less the uniform one")
        # ArviZ's limits cut off a bad misfit, and leave no room for its p-value.
        reach = max(1.3 * np.abs(ax.dataLim.intervaly).max(), ax.get_ylim()[1])
        ax.set_ylim(-reach, reach)
        for text in ax.texts:
            text.set(transform=ax.transAxes, position=(0.02, 0.95))
        reading = (
            "A calibrated model stays near zero; p tests that, and orange dots mark where it fails."
        )
        unsure = f"Pareto k is too high for {failed:,} rows, whose values are unreliable."
        notes = self._spec.response.pit_caption, unsure if failed else "", note
        return canvas.finish(figure, reading, *notes)

    def pareto_k(self) -> Figure:
        """Plot each training row's Pareto k, naming the five largest.

        Beyond 5,000 rows, those whose log-likelihood varies most over the draws are shown.

        Returns
        -------
        matplotlib.figure.Figure
        """
        rows, screened = self._most_variable_rows()
        pointwise = loo.pointwise(self._posterior, rows)
        limit = psis.k_threshold(len(self._posterior.flat))
        infinite = ~np.isfinite(pointwise.k)
        k = np.where(infinite, 0.5 + pointwise.k[~infinite].max(initial=1), pointwise.k)
        figure, (ax,) = canvas.blank()
        ax.scatter(np.arange(len(k)), k, 12 if len(k) < 1500 else 4, "C0", label="k")
        ax.axhline(limit, color="C3", linestyle="--", linewidth=1)
        for at in np.argsort(-k)[:_NAMED_ROWS]:
            label = plain(rows.index[at], 24)
            ax.annotate(label, (at, k[at]), (3, 3), textcoords="offset points", fontsize="small")
        ax.set(xlabel="rows, in the table's order", ylabel="Pareto k")
        note = (
            f"LOO is unreliable for {pointwise.failed.sum():,} of {len(k):,} rows "
            f"(limit {limit:.2f}). The rows with the largest k carry their index labels."
        )
        top = "An infinite k is drawn at the top." if infinite.any() else ""
        return canvas.finish(figure, note, top, screened)

    def _most_variable_rows(self) -> tuple[Rows, str]:
        """The rows whose log-likelihood varies most over the draws, and a note of any left out.

        Only such rows can have a high Pareto k, so a long table's others need no smoothing.
        """
        if len(rows := self._spec.training) <= _K_ROWS:
            return rows, ""
        predictor = Predictor(self._spec, thinned(self._posterior.flat, 200))
        sd = np.concatenate([predictor.logpdf(b).std(axis=1) for b in predictor.blocks(rows)])
        note = (
            f"These are the {_K_ROWS:,} of {len(rows):,} rows whose log-likelihood varies most; "
            f"loo() has them all."
        )
        # NaN sorts last, so a row of infinite sd is kept.
        return rows.take(np.sort(np.argsort(sd, kind="stable")[-_K_ROWS:])), note
