"""Plots of the draws of the parameters."""

from __future__ import annotations

from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import BayesRegError
from bayesreg.numerics import kde
from bayesreg.plots import canvas, selection
from bayesreg.plots.base import FitPlots, Names
from bayesreg.plots.canvas import Style, percent, plain
from bayesreg.plots.selection import Chosen
from bayesreg.posterior import points

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PAIRS = 6

_POINTS: dict[str, Style] = {
    "mle": {"label": "MLE", "color": "C2", "marker": "s"},
    "map": {"label": "MAP", "color": "C3", "marker": "^"},
    "mean": {"label": "mean", "color": "black", "marker": "o"},
    "median": {"label": "median", "color": "C1", "marker": "D"},
}


def _variables(theta: np.ndarray) -> dict[str, np.ndarray]:
    """Each parameter's draws under a neutral name, since ArviZ would trip over the user's."""
    return {f"p{k}": theta[..., k] for k in range(theta.shape[-1])}


def _panels(chosen: Chosen, plot: str = "", **options: Any) -> tuple[Figure, list[Axes]]:
    """A figure with a titled panel for each chosen parameter: empty, or from an ArviZ ``plot``."""
    count = len(chosen.names)
    columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 12 else 4
    size = max(canvas.WIDTH, 3.0 * columns), 0.9 + 1.7 * -(-count // columns)
    figure, axes = (
        canvas.through_arviz(plot, size=size, col_wrap=columns, **options)
        if plot
        else canvas.blank(size, count, columns)
    )
    for ax, label in zip(axes, chosen.names, strict=False):
        # With its height given, matplotlib does not search for it at every drawing.
        ax.set_title(plain(label, 36), y=1)
        ax.locator_params(axis="x", nbins=4)
    return figure, axes[:count]


class MarginalPlots(FitPlots):
    """The plots of the draws of the parameters."""

    def trace(self, parameters: Names = None) -> Figure:
        """Plot each chain's draws in order, with divergences marked; at most 40 parameters.

        Parameters
        ----------
        parameters : str or list of str, optional
            Parameters as in ``summary()``, whole terms such as ``"species"``, or whole group
            effects such as ``"Intercept|g"``. By default all but the group effects.

        Returns
        -------
        matplotlib.figure.Figure
        """
        chosen = selection.parameters(self._spec, parameters)
        figure, axes = _panels(chosen)
        diverged = np.nonzero(
            self._posterior.stats.get("diverging", np.zeros(self._posterior.shape))
        )[1]
        for ax, index in zip(axes, chosen.indices, strict=True):
            ax.plot(
                self._posterior.theta[..., index].T,
                linewidth=0.5,
                alpha=0.7,
                solid_joinstyle="bevel",
            )
            ax.locator_params(axis="y", nbins=4)
            if len(diverged):
                ax.vlines(diverged, 0, 0.06, "black", transform=ax.get_xaxis_transform())
        notes = self._divergence_note("Black ticks"), self._no_chains_note(), chosen.note
        return canvas.finish(figure, "Draws in order, a colour for each chain.", *notes)

    def rank(self, parameters: Names = None) -> Figure:
        """Plot how far each chain's ranks are from uniform; at most 40 parameters.

        Parameters
        ----------
        parameters : str or list of str, optional
            Parameters as in ``summary()``, whole terms such as ``"species"``, or whole group
            effects such as ``"Intercept|g"``. By default all but the group effects.

        Returns
        -------
        matplotlib.figure.Figure
        """
        chosen = selection.parameters(self._spec, parameters)
        if self._posterior.shape[0] < 2:
            raise BayesRegError(
                "A rank plot compares chains, and this fit has 1. Fit with chains=4."
            )
        figure, _ = _panels(
            chosen,
            "plot_rank",
            data=self._arviz_groups(chosen),
            visuals={"xlabel": False},
            thin=True,
            envelope_prob=0.99,
        )
        note = (
            "ECDF of each chain's fractional ranks, less the uniform one. Chains that mix stay "
            "near zero; p tests that, and black dots mark where it fails."
        )
        return canvas.finish(figure, note, self._no_chains_note(), chosen.note)

    def pair(self, parameters: Names = None) -> Figure:
        """Plot the draws of 2 to 6 parameters against each other, with divergences marked.

        Parameters
        ----------
        parameters : str or list of str, optional
            Parameters as in ``summary()``, whole terms such as ``"species"``, or whole group
            effects such as ``"Intercept|g"``. By default all but the group effects.

        Returns
        -------
        matplotlib.figure.Figure
        """
        chosen = selection.parameters(self._spec, parameters, _PAIRS)
        if (count := len(chosen.indices)) < 2:
            raise BayesRegError("A pair plot needs two or more parameters; got 1. Try forest().")
        dots = {"size": 4, "rasterized": True, "alpha": 0.2}
        figure, _ = canvas.through_arviz(
            "plot_pair",
            self._arviz_groups(chosen),
            (2 + 1.4 * count, 1.5 + 1.3 * count),
            marginal_kind="kde",
            visuals={"scatter": dots, "divergence": {"size": 12, "color": "C3"}},
        )
        grid = np.array(figure.axes).reshape(count, count)
        for k, name in enumerate(chosen.names):
            label = plain(name, 24)
            grid[-1, k].set_xlabel(label, fontsize="small")
            grid[-1, k].locator_params(axis="x", nbins=3)
            grid[k, 0].set_ylabel(label, fontsize="small")
            grid[k, k].set_yticks([])
            for ax in grid[k, k + 1 :]:
                ax.set_visible(False)
        return canvas.finish(figure, self._divergence_note("Red dots"), chosen.note)

    def energy(self) -> Figure:
        """Plot the energy of a NUTS fit against its transitions, and each chain's BFMI.

        Returns
        -------
        matplotlib.figure.Figure
        """
        if "energy" not in self._posterior.stats:
            raise BayesRegError(
                f"The energy plot checks NUTS, and this fit used "
                f"method={self._posterior.method!r}. See diagnostics() for the checks of this "
                f"method."
            )
        groups = {"sample_stats": deepcopy(self._posterior.stats)}
        figure, (chains, ax) = canvas.through_arviz(
            "plot_energy", groups, (canvas.WIDTH, 3.2), kind="kde", visuals={"legend": False}
        )
        chains.set_yticks(range(self._posterior.shape[0]))
        ax.set(title="", xlabel="energy, less its mean")
        canvas.legend(figure, {"marginal": {"color": "C0"}, "transition": {"color": "C1"}})
        return canvas.finish(
            figure,
            "Transitions much narrower than the marginal, or a BFMI below 0.3, mean slow "
            "exploration.",
        )

    def prior_posterior(self, parameters: Names = None, *, seed: int = 0) -> Figure:
        """Plot each marginal prior, which must be proper, with the posterior; at most 40.

        Parameters
        ----------
        parameters : str or list of str, optional
            Parameters as in ``summary()``, whole terms such as ``"species"``, or whole group
            effects such as ``"Intercept|g"``. By default all but the group effects.
        seed : int
            Seeds the draws from the prior.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from bayesreg.posterior import export

        chosen = selection.parameters(self._spec, parameters)
        # Many draws smooth the curve; a model with thousands of group effects has room for fewer.
        count = int(np.clip(2_000_000 // self._posterior.theta.shape[-1], 2000, 40_000))
        prior = export.prior_draws(self._spec, count, seed)[:, chosen.indices]
        # The far tail of a Cauchy prior would leave no room for anything else.
        prior = np.quantile(prior, np.linspace(0.005, 0.995, len(self._posterior.flat)), axis=0)
        groups = self._arviz_groups(chosen)
        groups["prior"] = _variables(prior.reshape(*self._posterior.shape, -1))
        figure, axes = _panels(
            chosen, "plot_prior_posterior", data=groups, kind="kde", color=["C1", "C0"]
        )
        figure.legends.clear()
        for ax in axes:
            for line in ax.lines:
                heights = np.asarray(line.get_ydata())
                line.set_ydata(heights / np.nanmax(heights))
            ax.set_ylim(0, 1.05)
        canvas.legend(figure, {"prior": {"color": "C1"}, "posterior": {"color": "C0"}})
        note = "Each density is scaled to the same height. The prior's central 99% is shown."
        return canvas.finish(figure, note, chosen.note)

    def point_estimates(self, parameters: Names = None, *, prob: float = 0.9) -> Figure:
        """Mark the MLE, MAP, mean and median on each marginal; at most 40 parameters.

        The caption gives the reason for an estimate that does not exist.

        Parameters
        ----------
        parameters : str or list of str, optional
            Parameters as in ``summary()``, whole terms such as ``"species"``, or whole group
            effects such as ``"Intercept|g"``. By default all but the group effects.
        prob : float
            The mass of the shaded, equal-tailed interval.

        Returns
        -------
        matplotlib.figure.Figure
        """
        chosen = selection.parameters(self._spec, parameters)
        figure, axes = _panels(chosen)
        band: Style = {"color": "C0", "alpha": 0.15}
        for ax, draws in zip(axes, self._posterior.flat.T[chosen.indices], strict=True):
            ax.plot(*kde.density(draws, kde.bandwidth(draws), reflect=True))
            ax.axvspan(*canvas.central_band(draws, prob), linewidth=0, label="interval", **band)
            ax.set_ylim(bottom=0)
            canvas.hide_y_axis(ax)
        entries = {f"{percent(prob)} interval": band}
        notes = []
        # Stems of different heights stay apart even where the estimates coincide.
        for height, (kind, style) in zip((0.8, 0.6, 0.4, 0.2), _POINTS.items(), strict=True):
            point = points.point(self._posterior, kind)
            if point.reason:
                notes.append(f"No {style['label']}: {plain(point.reason, 300)}.")
            for ax, value in zip(axes, point.theta[chosen.indices], strict=True):
                if np.isfinite(value):
                    ax.axvline(value, 0, height, markevery=[1], markersize=5, linewidth=1, **style)
                    entries[style["label"]] = style
        canvas.legend(figure, entries)
        return canvas.finish(figure, *notes, chosen.note)

    def _arviz_groups(self, chosen: Chosen) -> dict[str, Any]:
        """The chosen parameters' draws and the sampler's statistics, as ArviZ groups them."""
        return {
            "posterior": _variables(self._posterior.theta[..., chosen.indices]),
            "sample_stats": deepcopy(self._posterior.stats),
        }

    def _no_chains_note(self) -> str:
        """A caution that a plot of chains says nothing of a method without any, or else nothing."""
        if "diverging" in self._posterior.stats:
            return ""
        return (
            f"The method {self._posterior.method!r} runs no chains, so this says nothing of its "
            f"accuracy."
        )

    def _divergence_note(self, mark: str) -> str:
        """A sentence that says how many divergent draws the ``mark`` shows, if there are any."""
        count = int(np.sum(self._posterior.stats.get("diverging", 0)))
        return f"{mark} mark the {count:,} divergent draws." if count else ""
