"""Pictures of a latent fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.base.errors import BayesRegError, check_choice, check_fraction, printable
from bayesreg.base.progress import stage
from bayesreg.data import table
from bayesreg.data.labels import label_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from bayesreg.latents.fit import LatentFit

_MOST_INTERVALS = 300
_MOST_LEVELS = 20
_MOST_NAMES = 64


def _figure(n_panels: int, size: tuple[float, float], **options: Any) -> tuple[Figure, list[Axes]]:
    """A figure that pyplot tracks, with a row of ``n_panels`` panels."""
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(
        1, n_panels, figsize=size, layout="constrained", squeeze=False, **options
    )
    for ax in axes[0]:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, list(axes[0])


def _plain(text: Any) -> str:
    """Keep a user's text from being read as mathtext."""
    return printable(str(text)).replace("$", r"\$")


@stage("Plotting").methods
class LatentPlots:
    """The plots of a `LatentFit`, reached as ``fit.plot``. Each returns a matplotlib Figure."""

    def __init__(self, fit: LatentFit) -> None:
        """Keep the trained latent model whose plots these are."""
        self._fit = fit

    def _names(self) -> dict[str, str]:
        """The axis label of each latent, which says if the fit does not use it."""
        used = self._fit.dimensions()["used"]
        return {name: name if ok else f"{name} (unused)" for name, ok in used.items()}

    def history(self) -> Figure:
        """Plot the ELBO and its two terms against the training step."""
        history = self._fit.history()
        figure, axes = _figure(3, (10, 3), sharex=True)
        titles = {
            "elbo": "ELBO = reconstruction − KL",
            "reconstruction": "reconstruction",
            "kl": "KL",
        }
        kept = history.get("validation_elbo", history["elbo"]).idxmax()
        for ax, (name, title) in zip(axes, titles.items(), strict=True):
            ax.plot(history[name], marker=".", label="training rows")
            ax.axvline(kept, color="0.5", linestyle=":", label="weights kept")
            ax.set(title=title, xlabel="step")
            ax.ticklabel_format(axis="y", useOffset=False)
        if "validation_elbo" in history:
            axes[0].plot(history["validation_elbo"], marker=".", label="validation rows")
        axes[0].set_ylabel("nats per row")
        axes[0].legend(frameon=False)
        return figure

    def latents(
        self,
        data: Any = None,
        *,
        x: str = "z1",
        y: str | None = None,
        color: Any = None,
        prob: float = 0.9,
    ) -> Figure:
        """Scatter the rows' latent means, with intervals from q(z | x).

        Parameters
        ----------
        data : table or array, optional
            The training rows by default.
        x, y : str
            The latents to show; ``y`` is by default the first other one. A model with one latent
            is plotted against the rows' rank.
        color : str or array, optional
            A column of ``data``, or a label or a number for each row.
        prob : float
            The intervals' probability. At most 300 rows, evenly spread, get intervals.
        """
        names = self._names()
        scores = self._fit.encode(data)
        width = special.ndtri(0.5 + check_fraction("prob", prob) / 2)
        check_choice("latent", x, names)
        y = next((name for name in names if name != x), None) if y is None else y
        if y is not None:
            check_choice("latent", y, names)
        colors = self._colors(data, color, scores)
        across = scores[x].to_numpy()
        up = (scores[y] if y else scores[x].rank(method="first")).to_numpy()
        some = slice(None, None, -(-len(scores) // _MOST_INTERVALS))
        figure, (ax,) = _figure(1, (6.4, 5))
        ax.errorbar(
            across[some],
            up[some],
            xerr=width * scores[f"{x}_sd"].to_numpy()[some],
            yerr=width * scores[f"{y}_sd"].to_numpy()[some] if y else None,
            fmt="none",
            ecolor="0.85",
            elinewidth=0.6,
            zorder=0,
        )
        _scatter(figure, ax, across, up, colors)
        ax.set(xlabel=names[x], ylabel=names[y] if y else "rows, in order")
        ax.set_title(f"Latent means with {100 * prob:g}% intervals")
        return figure

    def _colors(self, data: Any, color: Any, scores: pd.DataFrame) -> pd.Series | None:
        """The value by which to colour each row, from a column's name or an array; None without."""
        if color is None:
            return None
        if not isinstance(color, str):
            column = table.as_column(color, "color", scores)
            name = color.name if isinstance(getattr(color, "name", None), str) else ""
            frame = column.to_frame(name)
            color = name
        elif data is None:
            raise BayesRegError(
                f"color={color!r} names a column, so pass the table that holds it: "
                f"fit.plot.latents(table, color={color!r})."
            )
        else:
            frame = table.as_frame(data)
        colors = table.select(frame, [color])[color]
        if table.is_labels(colors) and colors.nunique() > _MOST_LEVELS:
            raise BayesRegError(
                f"color has {colors.nunique():,} labels; expected numbers or at most "
                f"{_MOST_LEVELS} labels. Merge the rare ones."
            )
        return colors

    def loadings(self, *, standardized: bool = True) -> Figure:
        """Plot `LatentFit.loadings` as bars, a panel for each latent.

        Parameters
        ----------
        standardized : bool
            Draw Gaussian loadings in each column's sds, so that the bars can be compared. False
            draws them in the columns' own units.
        """
        loadings = self._fit.loadings(standardized=standardized)
        names = self._names()
        ticks = np.arange(0, len(loadings), -(-len(loadings) // _MOST_NAMES))
        size = (min(2 + 2.2 * len(names), 16), 1.5 + 0.19 * len(ticks))
        figure, axes = _figure(len(names), size, sharex=True, sharey=True)
        for ax, (name, title) in zip(axes, names.items(), strict=True):
            values = loadings[name].to_numpy()
            ax.barh(np.arange(len(values)), values, color=np.where(values < 0, "C1", "C0"))
            ax.axvline(0, color="0.3", linewidth=0.8)
            ax.set_title(title)
        axes[0].set_yticks(ticks, loadings.index[ticks].map(_plain))
        axes[0].set_ylim(len(loadings) - 0.4, -0.6)
        units = "column sds" if standardized else "the column's units"
        units = units if self._fit._spec.continuous else "logits"
        figure.supxlabel(f"loading, in {units}", fontsize="medium")
        return figure


def _scatter(
    figure: Figure, ax: Axes, across: np.ndarray, up: np.ndarray, colors: pd.Series | None
) -> None:
    """Draw a dot for each row, with a legend for a few ``colors`` or a colour bar for numbers."""
    style: dict[str, Any] = {"s": 14, "linewidths": 0, "rasterized": len(across) > 5000}
    if colors is None:
        ax.scatter(across, up, **style)
        return
    title = _plain(colors.name)
    codes, levels = pd.factorize(colors, sort=True)
    if table.is_labels(colors) or (len(levels) <= 10 and all(v.is_integer() for v in levels)):
        handles = [
            ax.scatter(across[codes == k], up[codes == k], c=f"C{k}", marker="o^"[k // 10], **style)
            for k in range(len(levels))
        ]
        labels = [_plain(label_of(level)) for level in levels]
        figure.legend(handles, labels, title=title, loc="outside right upper", frameon=False)
    else:
        figure.colorbar(ax.scatter(across, up, c=colors.to_numpy(), **style), ax=ax, label=title)
    if (codes < 0).any():
        ax.scatter(across[codes < 0], up[codes < 0], c="0.6", **style)
