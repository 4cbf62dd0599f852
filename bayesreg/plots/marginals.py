"""Plots of the draws of the parameters."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import BayesRegError
from bayesreg.inference.posterior import Posterior
from bayesreg.plots import canvas, selection
from bayesreg.plots.canvas import Style, percent, plain
from bayesreg.plots.selection import Chosen
from bayesreg.posterior import points

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANELS, _PAIRS = 40, 6
_SAMPLE = ("chain", "draw")
_POINTS: dict[str, Style] = {
    "mle": {"label": "MLE", "color": "C2", "marker": "s"},
    "map": {"label": "MAP", "color": "C3", "marker": "^"},
    "mean": {"label": "mean", "color": "black", "marker": "o"},
    "median": {"label": "median", "color": "C1", "marker": "D"},
}


def _as_datatree(posterior: Posterior, chosen: Chosen, **more: np.ndarray) -> xr.DataTree:
    """The chosen parameters' draws, the sampler's statistics and ``more`` groups, for ArviZ.

    Each parameter is a variable under a neutral name, since ArviZ would trip over the user's.
    """
    import xarray as xr

    def group(arrays: dict[str, np.ndarray]) -> xr.Dataset:
        """A dataset of arrays that are (chains, draws)."""
        chains, draws = next(iter(arrays.values())).shape
        coords = {"chain": np.arange(chains), "draw": np.arange(draws)}
        return xr.Dataset({name: (_SAMPLE, a.copy()) for name, a in arrays.items()}, coords)

    values = {"posterior": posterior.theta[..., chosen.indices]} | more
    groups = {
        name: group({f"p{k}": theta[..., k] for k in range(len(chosen.indices))})
        for name, theta in values.items()
    }
    if posterior.stats:
        groups["sample_stats"] = group(posterior.stats)
    return xr.DataTree.from_dict(groups)


def _grid(chosen: Chosen) -> tuple[tuple[float, float], int, int]:
    """The size, the number of panels and the columns of a figure with a panel per parameter."""
    count = len(chosen.names)
    columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 12 else 4
    return (max(canvas.WIDTH, 3.0 * columns), 0.9 + 1.7 * -(-count // columns)), count, columns


def _titled(axes: list[Axes], chosen: Chosen) -> list[Axes]:
    """Title a panel with each chosen parameter's name, and return those panels."""
    for ax, label in zip(axes, chosen.names, strict=False):
        # With its height given, matplotlib does not search for it at every drawing.
        ax.set_title(plain(label, 36), y=1)
        ax.locator_params(axis="x", nbins=4)
    return axes[: len(chosen.names)]


def _arviz_panels(
    name: str, tree: xr.DataTree, chosen: Chosen, **options: Any
) -> tuple[Figure, list[Axes]]:
    """Call the ArviZ plot ``name`` with a titled panel for each chosen parameter."""
    size, _, columns = _grid(chosen)
    figure, axes = canvas.through_arviz(name, tree, size, col_wrap=columns, **options)
    return figure, _titled(axes, chosen)


def _blank_panels(chosen: Chosen) -> tuple[Figure, list[Axes]]:
    """A figure with an empty, titled panel for each chosen parameter."""
    figure, axes = canvas.blank(*_grid(chosen))
    return figure, _titled(axes, chosen)


def _no_chains_note(posterior: Posterior) -> str:
    """A caution that a plot of chains says nothing of a method without any, or else nothing."""
    note = f"The method {posterior.method!r} runs no chains, so this says nothing of its accuracy."
    return "" if "diverging" in posterior.stats else note


def _divergence_note(posterior: Posterior, mark: str) -> str:
    """A sentence that says how many divergent draws the ``mark`` shows, if there are any."""
    count = int(np.sum(posterior.stats.get("diverging", 0)))
    return f"{mark} mark the {count:,} divergent draws." if count else ""


def trace(posterior: Posterior, parameters: Any) -> Figure:
    """Plot each chain's draws in order."""
    chosen = selection.parameters(posterior.spec, parameters, _PANELS)
    figure, axes = _blank_panels(chosen)
    diverged = np.nonzero(posterior.stats.get("diverging", np.zeros(posterior.shape)))[1]
    for ax, index in zip(axes, chosen.indices, strict=True):
        ax.plot(posterior.theta[..., index].T, linewidth=0.5, alpha=0.7, solid_joinstyle="bevel")
        ax.locator_params(axis="y", nbins=4)
        if len(diverged):
            ax.vlines(diverged, 0, 0.06, "black", transform=ax.get_xaxis_transform())
    notes = _divergence_note(posterior, "Black ticks"), _no_chains_note(posterior), chosen.note
    return canvas.finish(figure, "Draws in order, a colour for each chain.", *notes)


def rank(posterior: Posterior, parameters: Any) -> Figure:
    """Plot the ECDF of each chain's ranks among all the draws, less the uniform ECDF."""
    chosen = selection.parameters(posterior.spec, parameters, _PANELS)
    if posterior.shape[0] < 2:
        raise BayesRegError("A rank plot compares chains, and this fit has 1. Fit with chains=4.")
    tree = _as_datatree(posterior, chosen)
    options = {"visuals": {"xlabel": False}, "thin": True, "envelope_prob": 0.99}
    figure, _ = _arviz_panels("plot_rank", tree, chosen, **options)
    note = (
        "ECDF of each chain's fractional ranks, less the uniform one. Chains that mix stay near "
        "zero; p tests that, and black dots mark where it fails."
    )
    return canvas.finish(figure, note, _no_chains_note(posterior), chosen.note)


def pair(posterior: Posterior, parameters: Any) -> Figure:
    """Plot the draws of each two parameters against each other."""
    chosen = selection.parameters(posterior.spec, parameters, _PAIRS)
    if (count := len(chosen.indices)) < 2:
        raise BayesRegError("A pair plot needs two or more parameters; got 1. Try forest().")
    dots = {"size": 4, "rasterized": True, "alpha": 0.2}
    figure, _ = canvas.through_arviz(
        "plot_pair",
        _as_datatree(posterior, chosen),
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
    return canvas.finish(figure, _divergence_note(posterior, "Red dots"), chosen.note)


def energy(posterior: Posterior) -> Figure:
    """Plot the density of NUTS's energy against that of its changes, and each chain's BFMI."""
    if "energy" not in posterior.stats:
        raise BayesRegError(
            f"The energy plot checks NUTS, and this fit used method={posterior.method!r}. "
            f"See diagnostics() for the checks of this method."
        )
    tree = _as_datatree(posterior, selection.parameters(posterior.spec, None, 1))
    figure, (chains, ax) = canvas.through_arviz(
        "plot_energy", tree, (canvas.WIDTH, 3.2), kind="kde", visuals={"legend": False}
    )
    chains.set_yticks(range(posterior.shape[0]))
    ax.set(title="", xlabel="energy, less its mean")
    canvas.legend(figure, {"marginal": {"color": "C0"}, "transition": {"color": "C1"}})
    note = (
        "Transitions much narrower than the marginal, or a BFMI below 0.3, mean slow exploration."
    )
    return canvas.finish(figure, note)


def prior_posterior(posterior: Posterior, parameters: Any, seed: int) -> Figure:
    """Plot each parameter's prior density with its posterior density."""
    from bayesreg.posterior import export

    chosen = selection.parameters(posterior.spec, parameters, _PANELS)
    # Many draws smooth the curve; a model with thousands of group effects has room for fewer.
    count = int(np.clip(2_000_000 // posterior.theta.shape[-1], 2000, 40_000))
    prior = export.prior_draws(posterior.spec, count, seed)[:, chosen.indices]
    # The far tail of a Cauchy prior would leave no room for anything else.
    prior = np.quantile(prior, np.linspace(0.005, 0.995, len(posterior.flat)), axis=0)
    tree = _as_datatree(posterior, chosen, prior=prior.reshape(*posterior.shape, -1))
    figure, axes = _arviz_panels(
        "plot_prior_posterior", tree, chosen, kind="kde", color=["C1", "C0"]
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


def point_estimates(posterior: Posterior, parameters: Any, prob: float) -> Figure:
    """Plot each marginal posterior, and mark its interval, MLE, MAP, mean and median."""
    chosen = selection.parameters(posterior.spec, parameters, _PANELS)
    figure, axes = _blank_panels(chosen)
    band: Style = {"color": "C0", "alpha": 0.15}
    for ax, draws in zip(axes, posterior.flat.T[chosen.indices], strict=True):
        ax.plot(*canvas.density(draws)[:2])
        ax.axvspan(*canvas.central_band(draws, prob), linewidth=0, label="interval", **band)
        ax.set_ylim(bottom=0)
        canvas.hide_y_axis(ax)
    entries, notes = {f"{percent(prob)} interval": band}, []
    # Stems of different heights stay apart even where the estimates coincide.
    for height, (kind, style) in zip((0.8, 0.6, 0.4, 0.2), _POINTS.items(), strict=True):
        point = points.point(posterior, kind)
        if point.reason:
            notes.append(f"No {style['label']}: {plain(point.reason, 300)}.")
        for ax, value in zip(axes, point.theta[chosen.indices], strict=True):
            if np.isfinite(value):
                ax.axvline(value, 0, height, markevery=[1], markersize=5, linewidth=1, **style)
                entries[style["label"]] = style
    canvas.legend(figure, entries)
    return canvas.finish(figure, *notes, chosen.note)
