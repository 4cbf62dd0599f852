"""The plots that need no fit, and what every group of a fit's plots builds on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesreg.base.errors import check_fraction
from bayesreg.base.limits import CURVES, check_size
from bayesreg.base.progress import stage
from bayesreg.data.rows import Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.model.spec import Spec
from bayesreg.numerics.thinning import thinned
from bayesreg.plots import canvas, selection
from bayesreg.posterior.prediction.predictor import Predictor
from bayesreg.posterior.prediction.tables import simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Names = str | Iterable[str] | None

OBSERVED: canvas.Style = {"color": "black"}
_PRIOR_ROWS = 2000


class Replicates(NamedTuple):
    """A sample of rows, and responses ``simulated`` for them from the fit: (draws, rows).

    Each row is in one of the ``groups``, which have ``names``. For the caption, ``description``
    says which rows were sampled from, and ``note`` says how, if some were left out.
    """

    rows: Rows
    simulated: np.ndarray
    groups: np.ndarray
    names: list[str]
    description: str
    note: str


def predictive_groups(simulated: np.ndarray, observed: np.ndarray | None) -> dict[str, Any]:
    """Simulated (draws, rows) and observed (rows,) responses, in the groups that ArviZ reads."""
    groups = {"posterior_predictive": {"y": simulated[None]}}
    return groups if observed is None else groups | {"observed_data": {"y": observed}}


class ModelPlots:
    """The plots that need no fit, reached as ``model.plot``.

    Each returns a matplotlib Figure that pyplot does not track. End a notebook cell with it, or
    call its ``savefig``.
    """

    def __init__(self, spec: Spec) -> None:
        """Keep the specification of the model whose plots these are."""
        self._spec = spec

    def __repr__(self) -> str:
        """List the plotting methods that can be called."""
        return f"Plots: {', '.join(name + '()' for name in dir(self) if name[0] != '_')}"

    @stage("Plotting")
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
            Seeds the simulations, and any sampling of rows.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from bayesreg.posterior import export

        spec = self._spec
        everything = spec.rows_of(data, response=False)
        rows, note = selection.sample_rows(everything, _PRIOR_ROWS, seed)
        theta = export.prior_draws(spec, check_size("draws", draws, 1, CURVES), seed)

        def draw(kind: str) -> np.ndarray:
            """Simulate each row's "mean" or "response" from the prior, censored like the data."""
            values = simulate(Predictor(spec, theta, seed), rows, kind)
            return values if rows.y is None else selection.as_recorded(spec, rows, values, seed)[0]

        values, observed, label, (low, high), ticks = spec.response.prior_view(draw, rows.y)
        margin = 0.03 * (high - low) or 1.0
        figure, (ax,) = canvas.through_arviz(
            "plot_ppc_dist",
            predictive_groups(np.clip(values, low - 2 * margin, high + 2 * margin), observed),
            kind="ecdf",
            num_samples=len(values),
            visuals={
                "title": False,
                "remove_axis": False,
                "predictive_dist": {"width": 0.8, "alpha": 0.4},
                "observed_dist": False if observed is None else {},
            },
        )
        name = canvas.response_label(spec, label)
        ax.set(xlabel=name, ylabel="share of rows at or below", xlim=(low - margin, high + margin))
        if ticks:
            canvas.name_levels(ax, ticks)
        entries = {f"{len(values):,} draws from the prior": {"color": "C0", "linewidth": 0.8}}
        canvas.legend(figure, entries | ({} if observed is None else {"observed": OBSERVED}))
        notes = selection.dask_note(spec, data, everything), note
        return canvas.finish(
            figure, "Each line is the distribution over the rows in one draw.", *notes
        )


class FitPlots(ModelPlots):
    """The base of each group of plots that `Plots` combines."""

    def __init__(self, posterior: Posterior) -> None:
        """Keep the posterior to plot, and its model's specification."""
        super().__init__(posterior.spec)
        self._posterior = posterior

    def _simulate(self, rows: Rows, kind: str, most: int, seed: int) -> np.ndarray:
        """Simulate each row's "mean" or "response" under at most ``most`` draws: (draws, rows)."""
        draws = thinned(self._posterior.flat, most)
        return simulate(Predictor(self._spec, draws, seed), rows, kind)

    def _fitted(self, rows: Rows, most: int, seed: int) -> np.ndarray:
        """Each row's mean, averaged over at most ``most`` draws; any levels are the last axis."""
        predictor = Predictor(self._spec, thinned(self._posterior.flat, most), seed)
        means = (
            predictor.simulate(block, "mean").mean(axis=-1) for block in predictor.blocks(rows)
        )
        return np.concatenate([each.T for each in means])

    def _replicate(
        self, data: Any, by: Any, prob: float, seed: int, most_rows: int, most_draws: int
    ) -> Replicates:
        """Check the arguments of a predictive check, sample its rows and simulate responses.

        At most ``most_rows`` rows and ``most_draws`` posterior draws are used. The result also
        holds each row's group under the column ``by``, and text for the caption.
        """
        check_fraction("prob", prob)
        sample = self._spec.open(data).sample(by)
        at, _, note = selection.sample_observations(sample.rows.counts, most_rows, seed)
        rows = replace(sample.rows.take(at), weights=None)
        (groups, names) = selection.groups(sample, by)
        simulated = self._simulate(rows, "response", most_draws, seed)
        description = selection.describe_rows(self._spec, data, sample.rows)
        return Replicates(rows, simulated, groups[at], names, description, note)
