"""Kaplan-Meier curves of the data, against those of data simulated from the fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.model.families import BaseFamily
from bayesreg.plots import canvas
from bayesreg.plots.base import OBSERVED, FitPlots
from bayesreg.plots.canvas import Style, percent, plain
from bayesreg.posterior.censoring.product_limit import Curve, kaplan_meier, turnbull
from bayesreg.posterior.censoring.simulate_censoring import (
    CensoringScheme,
    RecordedResponses,
    truncation,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS, _REPLICATES, _GRID, _TICKS = 5000, 200, 200, 300

type Bounds = tuple[np.ndarray, np.ndarray]


def _survival_curve(
    family: BaseFamily, record: RecordedResponses, bounds: Bounds, right_only: bool
) -> Curve:
    """Estimate the survival curve of responses that are truncated to ``bounds``.

    It is Kaplan and Meier's if all censoring is on the right, and otherwise Turnbull's.
    """
    if right_only:
        # A count that is at least y is known to have outlasted only y - 1.
        exact = record.least == record.most
        return kaplan_meier(record.y - (family.discrete & ~exact), exact, bounds[0])
    return turnbull(*record.ends(family), *bounds)


class SurvivalPlots(FitPlots):
    """The predictive check of a censored response."""

    def survival(
        self, by: Any = None, *, data: Any = None, prob: float = 0.9, seed: int = 0
    ) -> Figure:
        """Plot Kaplan-Meier curves against those of data simulated from the fit and censored alike.

        With left or interval censoring the curves are Turnbull's.

        Parameters
        ----------
        by : str or array, optional
            A column, which need not be in the model, with a curve for each of up to 10 levels. A
            number with more than 6 values is cut into thirds.
        data : table or (X, y), optional
            Held-out rows; by default the training rows. At most 5,000 are sampled.
        prob : float
            The share of the simulations that the band holds at each point.
        seed : int
            Seeds the simulations, and any sampling of rows.

        Returns
        -------
        matplotlib.figure.Figure
        """
        family = self._spec.family
        response = self._spec.response
        response.require_plot("survival")
        rows, replicates, groups, names, description, sampled = self._replicate(
            data, by, prob, seed, _ROWS, _REPLICATES
        )
        observed = RecordedResponses.of(rows)
        (entry, latest) = truncation(family, rows)
        rng = np.random.default_rng([seed, 10])
        right_only = bool(((observed.least == observed.most) | np.isinf(observed.most)).all())
        right_only = right_only and len(np.unique(latest)) == 1
        figure, (ax,) = canvas.blank((canvas.WIDTH, 4.4))
        ends = np.append(observed.y, observed.most[np.isfinite(observed.most)])
        start = 0.0 if 0 <= ends.min() < 0.25 * ends.max() else ends.min() - 0.02 * np.ptp(ends)
        emptied = ""
        for k in np.unique(groups):
            own = groups == k
            colour = f"C{k}"
            record = RecordedResponses._make(v[own] for v in observed)
            bounds = (entry[own], latest[own])
            last = np.where(np.isinf(record.most), record.y, record.most).max()
            grid = np.linspace(start, last, _GRID)
            if len(np.unique(record.y)) < _GRID:
                grid = np.union1d(grid, record.y)
            others = CensoringScheme(family, rows.take(own), rng).record(replicates[:, own])
            heights = [
                _survival_curve(family, RecordedResponses(*r), bounds, right_only).at(grid)
                for r in zip(*others, strict=True)
            ]
            low, high = canvas.central_band(heights, prob)
            ax.fill_between(
                grid, low, high, step="post", color=colour, alpha=0.2, lw=0, label="interval"
            )
            middle = np.median(heights, axis=0)
            ax.step(grid, middle, "--", where="post", color=colour, linewidth=1, label="simulated")
            curve = _survival_curve(family, record, bounds, right_only)
            if (curve.at(entry[own]) < 1e-9).any():
                emptied = "A curve ends at 0 early, since all its rows at risk then had the event."
            steps = np.concatenate([[start], curve.times[curve.times <= last], [last]])
            colour = "black" if by is None else colour
            ax.step(steps, curve.at(steps), where="post", color=colour, label="observed")
            if len(ticks := np.unique(record.y[np.isinf(record.most)])) <= _TICKS:
                ax.plot(ticks, curve.at(ticks), "|", color=colour, markersize=6, label="censored")
        name = plain(self._spec.recipe.response.text, 40)
        ax.set(xlabel=name, ylabel=f"share with {name} above this", ylim=(0, 1.02))
        if by is None:
            dashes: Style = {"color": "C0", "ls": "--", "lw": 1}
            entries = {"observed": OBSERVED, "simulated": dashes}
            canvas.simulation_legend(figure, entries, prob, {"color": "C0", "alpha": 0.2})
        else:
            entries = {label: {"color": f"C{k}"} for k, label in enumerate(names)}
            canvas.legend(figure, entries, plain(by) if isinstance(by, str) else None)
        return canvas.finish(
            figure,
            f"{'Kaplan-Meier' if right_only else 'Turnbull'} curves of",
            description,
            f"Dashes and bands are the median and {percent(prob)} of the curves of",
            response.recording.simulated_curves_caption,
            emptied,
            sampled,
        )
