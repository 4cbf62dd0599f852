"""Plots of the draws of the parameters."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import BayesRegError, check_choice, check_fraction
from bayesreg.inference.posterior import Posterior
from bayesreg.plots import canvas, selection
from bayesreg.plots.canvas import Style, percent, plain
from bayesreg.plots.selection import Chosen
from bayesreg.posterior import estimates, points

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANELS, _PAIRS, _LINES, _NAMED_LEVELS, _EFFECTS = 40, 6, 60, 50, 6
_SAMPLE = ("chain", "draw")
_POINTS: dict[str, Style] = {
    "mle": {"label": "MLE", "color": "C2", "marker": "s"},
    "map": {"label": "MAP", "color": "C3", "marker": "^"},
    "mean": {"label": "mean", "color": "black", "marker": "o"},
    "median": {"label": "median", "color": "C1", "marker": "D"},
}


def _tree(posterior: Posterior, chosen: Chosen, **more: np.ndarray) -> xr.DataTree:
    """One variable per parameter, under a neutral name: ArviZ would trip over the user's."""
    import xarray as xr

    def group(arrays: dict[str, np.ndarray]) -> xr.Dataset:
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
    """The size, rows and columns of a figure with a panel for each parameter."""
    count = len(chosen.names)
    columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 12 else 4
    rows = -(-count // columns)
    return (max(canvas.WIDTH, 3.0 * columns), 0.9 + 1.7 * rows), rows, columns


def _titled(axes: list[Axes], chosen: Chosen) -> list[Axes]:
    for ax, label in zip(axes, chosen.names, strict=False):
        # With its height given, matplotlib does not search for it at every drawing.
        ax.set_title(plain(label.replace(r"\$", "$"), 36), y=1)
        ax.locator_params(axis="x", nbins=4)
    return axes[: len(chosen.names)]


def _panels(
    name: str, tree: xr.DataTree, chosen: Chosen, **options: Any
) -> tuple[Figure, list[Axes]]:
    size, _, columns = _grid(chosen)
    figure, axes = canvas.through_arviz(name, tree, size, col_wrap=columns, **options)
    return figure, _titled(axes, chosen)


def _blank_panels(chosen: Chosen) -> tuple[Figure, list[Axes]]:
    figure, axes = canvas.blank(*_grid(chosen))
    for ax in axes[len(chosen.names) :]:
        ax.remove()
    return figure, _titled(axes, chosen)


def _independent(posterior: Posterior) -> str:
    note = f"The method {posterior.method!r} runs no chains, so this says nothing of its accuracy."
    return "" if "diverging" in posterior.stats else note


def _divergences(posterior: Posterior, mark: str) -> str:
    count = int(np.sum(posterior.stats.get("diverging", 0)))
    return f"{mark} mark the {count:,} divergent draws." if count else ""


def trace(posterior: Posterior, parameters: Any) -> Figure:
    """Each chain's draws in order."""
    chosen = selection.parameters(posterior.spec, parameters, _PANELS)
    figure, axes = _blank_panels(chosen)
    diverged = np.nonzero(posterior.stats.get("diverging", np.zeros(posterior.shape)))[1]
    for ax, index in zip(axes, chosen.indices, strict=True):
        ax.plot(posterior.theta[..., index].T, linewidth=0.5, alpha=0.7, solid_joinstyle="bevel")
        ax.locator_params(axis="y", nbins=4)
        if len(diverged):
            ax.vlines(diverged, 0, 0.06, "black", transform=ax.get_xaxis_transform())
    notes = _divergences(posterior, "Black ticks"), _independent(posterior), chosen.note
    return canvas.finish(figure, "Draws in order, a colour for each chain.", *notes)


def rank(posterior: Posterior, parameters: Any) -> Figure:
    """Each chain's ranks among all the draws, as a difference from the uniform ECDF."""
    chosen = selection.parameters(posterior.spec, parameters, _PANELS)
    if posterior.shape[0] < 2:
        raise BayesRegError("A rank plot compares chains, and this fit has 1. Fit with chains=4.")
    tree = _tree(posterior, chosen)
    options = {"visuals": {"xlabel": False}, "thin": True, "envelope_prob": 0.99}
    figure, _ = _panels("plot_rank", tree, chosen, **options)
    note = (
        "ECDF of each chain's fractional ranks, less the uniform one. Chains that mix stay near "
        "zero; p tests that, and black dots mark where it fails."
    )
    return canvas.finish(figure, note, _independent(posterior), chosen.note)


def forest(posterior: Posterior, parameters: Any, prob: float) -> Figure:
    """Means and intervals on one axis, with their numbers beside them."""
    chosen = selection.parameters(posterior.spec, parameters, _LINES)
    summary = estimates.interval(posterior.flat[:, chosen.indices], prob)
    size = canvas.WIDTH + 0.07 * max(map(len, chosen.names)), 0.8 + 0.28 * len(chosen.indices)
    figure, (ax,) = canvas.blank(size)
    heights = np.arange(len(chosen.indices))[::-1]
    ax.hlines(heights, summary["lower"], summary["upper"], linewidth=2)
    ax.plot(summary["mean"], heights, "o", markerfacecolor="white")
    ax.set_yticks(heights, chosen.names)
    ax.set_ylim(-0.6, len(heights) - 0.4)
    ax.tick_params(axis="y", length=0)
    ax.axvline(0, color="0.7", linewidth=0.8, zorder=0)
    for y, *numbers in zip(heights, *(summary[k] for k in ("mean", "lower", "upper")), strict=True):
        text = "{:.4g}  [{:.4g}, {:.4g}]".format(*numbers)
        ax.text(1.01, y, text, transform=ax.get_yaxis_transform(), va="center", size="small")
    return canvas.finish(figure, f"Posterior means with {percent(prob)} intervals.", chosen.note)


def pair(posterior: Posterior, parameters: Any) -> Figure:
    """The draws of each two parameters against each other."""
    chosen = selection.parameters(posterior.spec, parameters, _PAIRS)
    if (count := len(chosen.indices)) < 2:
        raise BayesRegError("A pair plot needs two or more parameters; got 1. Try forest().")
    dots = {"size": 4, "rasterized": True}
    figure, _ = canvas.through_arviz(
        "plot_pair",
        _tree(posterior, chosen),
        (2 + 1.4 * count, 1.5 + 1.3 * count),
        marginal_kind="kde",
        visuals={"scatter": dots | {"alpha": 0.2}, "divergence": {"size": 12, "color": "C3"}},
    )
    grid = np.array(figure.axes).reshape(count, count)
    for k, name in enumerate(chosen.names):
        label = plain(name.replace(r"\$", "$"), 24)
        grid[-1, k].set_xlabel(label, fontsize="small")
        grid[-1, k].locator_params(axis="x", nbins=3)
        grid[k, 0].set_ylabel(label, fontsize="small")
        grid[k, k].set_yticks([])
        for ax in grid[k, k + 1 :]:
            ax.set_visible(False)
    return canvas.finish(figure, _divergences(posterior, "Red dots"), chosen.note)


def energy(posterior: Posterior) -> Figure:
    """The marginal energy against its steps, and each chain's BFMI."""
    if "energy" not in posterior.stats:
        raise BayesRegError(
            f"The energy plot checks NUTS, and this fit used method={posterior.method!r}. "
            f"See diagnostics() for the checks of this method."
        )
    tree = _tree(posterior, selection.parameters(posterior.spec, None, 1))
    figure, (chains, ax) = canvas.through_arviz(
        "plot_energy", tree, (canvas.WIDTH, 3.2), kind="kde", visuals={"legend": False}
    )
    chains.set_yticks(range(posterior.shape[0]))
    ax.set(title="", xlabel="energy, less its mean")
    canvas.key(figure, {"marginal": {"color": "C0"}, "transition": {"color": "C1"}})
    note = (
        "Transitions much narrower than the marginal, or a BFMI below 0.3, mean slow exploration."
    )
    return canvas.finish(figure, note)


def prior_posterior(posterior: Posterior, parameters: Any, seed: int) -> Figure:
    """Each marginal before and after the data."""
    from bayesreg.posterior import export

    chosen = selection.parameters(posterior.spec, parameters, _PANELS)
    # Many draws smooth the curve; a model with thousands of group effects has room for fewer.
    count = int(np.clip(2_000_000 // posterior.theta.shape[-1], 2000, 40_000))
    prior = export.prior_draws(posterior.spec, count, seed)[:, chosen.indices]
    # The far tail of a Cauchy prior would leave no room for anything else.
    prior = np.quantile(prior, np.linspace(0.005, 0.995, len(posterior.flat)), axis=0)
    tree = _tree(posterior, chosen, prior=prior.reshape(*posterior.shape, -1))
    figure, axes = _panels("plot_prior_posterior", tree, chosen, kind="kde", color=["C1", "C0"])
    figure.legends.clear()
    for ax in axes:
        for line in ax.lines:
            heights = np.asarray(line.get_ydata())
            line.set_ydata(heights / np.nanmax(heights))
        ax.set_ylim(0, 1.05)
    canvas.key(figure, {"prior": {"color": "C1"}, "posterior": {"color": "C0"}})
    note = "Each density is scaled to the same height. The prior's central 99% is shown."
    return canvas.finish(figure, note, chosen.note)


def point_estimates(posterior: Posterior, parameters: Any, prob: float) -> Figure:
    """The MLE, MAP, mean and median on each marginal."""
    chosen = selection.parameters(posterior.spec, parameters, _PANELS)
    ends = estimates.interval(posterior.flat[:, chosen.indices], prob)
    figure, axes = _blank_panels(chosen)
    for ax, index in zip(axes, chosen.indices, strict=True):
        ax.plot(*canvas.density(posterior.flat[:, index])[:2])
        ax.set_yticks([])
        ax.spines["left"].set_visible(False)
    band: Style = {"color": "C0", "alpha": 0.15}
    entries, notes = {f"{percent(prob)} interval": band}, []
    for ax, lower, upper in zip(axes, ends["lower"], ends["upper"], strict=True):
        ax.axvspan(lower, upper, linewidth=0, label="interval", **band)
        ax.set_ylim(bottom=0)
    # Stems of different heights stay apart even where the estimates coincide.
    for height, (kind, style) in zip((0.8, 0.6, 0.4, 0.2), _POINTS.items(), strict=True):
        point = points.point(posterior, kind)
        if point.reason:
            notes.append(f"No {style['label']}: {plain(point.reason, 300)}.")
        for ax, value in zip(axes, point.theta[chosen.indices], strict=True):
            if np.isfinite(value):
                ax.axvline(value, 0, height, markevery=[1], markersize=5, linewidth=1, **style)
                entries[style["label"]] = style
    canvas.key(figure, entries)
    return canvas.finish(figure, *notes, chosen.note)


def group_effects(posterior: Posterior, group: str | None, prob: float) -> Figure:
    """Each level's effect, in order of size, with a panel for each effect."""
    spec, prob = posterior.spec, check_fraction("prob", prob)
    if not spec.recipe.groups:
        raise BayesRegError(
            "This model has no group effects. Add a term such as (1 | g), or use forest()."
        )
    if group is not None:
        check_choice("group", group, dict.fromkeys(term.name for term in spec.recipe.groups))
    effects = [
        (term, block.first + k * len(term.levels), f"{name}|{term.name}")
        for block, term in zip(spec.group_priors, spec.recipe.groups, strict=True)
        for k, name in enumerate(term.design.names)
        if group in (None, term.name)
    ]
    shown = effects[:_EFFECTS]
    columns = len(shown) if len(shown) <= 3 else (len(shown) + 1) // 2
    rows = -(-len(shown) // columns)
    lines = max(len(t.levels) if len(t.levels) <= _NAMED_LEVELS else 20 for t, _, _ in shown)
    size = (max(canvas.WIDTH, 3.5 * columns), rows * (1.3 + 0.17 * lines))
    figure, axes = canvas.blank(size, rows, columns)
    orders: dict[str, np.ndarray] = {}
    for ax, (term, start, name) in zip(axes, shown, strict=False):
        count = len(term.levels)
        summary = estimates.interval(posterior.flat[:, start : start + count], prob)
        order = np.argsort(summary["mean"], kind="stable")
        if named := count <= _NAMED_LEVELS:
            order = orders.setdefault(term.name, order)
            ax.set_yticks(range(count), [plain(term.levels[k], 30) for k in order])
        ends = summary["lower"][order], summary["upper"][order]
        ax.hlines(range(count), *ends, color="C0", linewidth=1.5 if named else 0.4, alpha=0.7)
        ax.plot(summary["mean"][order], range(count), "o", color="black", ms=4 if named else 1)
        ax.axvline(0, color="0.7", linewidth=0.8, zorder=0)
        ax.locator_params(axis="x", nbins=4)
        side = plain(term.name) if named else f"{count:,} levels of {plain(term.name)}, in order"
        ax.set(xlabel=plain(name), ylabel=side, ylim=(-0.6 - count / 50, count * 1.02 - 0.4))
    for ax in axes[len(shown) :]:
        ax.remove()
    note = f"Departures from the overall coefficient: means with {percent(prob)} intervals."
    cut = f"Showing {len(shown)} of {len(effects)} effects; choose others with group= or forest()."
    return canvas.finish(figure, note, cut * (len(effects) > len(shown)))
