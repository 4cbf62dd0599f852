"""The forest plots of one fit: its parameters, its effects and its group effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import BayesRegError, check_choice
from bayesreg.plots import canvas, intervals, selection
from bayesreg.plots.base import FitPlots, Names
from bayesreg.plots.canvas import percent, plain
from bayesreg.plots.forest_of_effects import effects
from bayesreg.plots.forest_of_parameters import coefficients, link_note
from bayesreg.plots.intervals import Series, mean_and_interval
from bayesreg.posterior.effects.comparisons import Pairs
from bayesreg.posterior.effects.estimand import Groups
from bayesreg.posterior.intervals import Rope

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NAMED_LEVELS = 50
_GROUP_PANELS = 6


class ForestPlots(FitPlots):
    """The forest plots of one fit."""

    def forest(
        self,
        parameters: Names = None,
        *,
        prob: float = 0.9,
        standardized: bool = False,
        sort: bool = False,
    ) -> Figure:
        """Plot the posterior means and intervals of the slopes, or of any parameters; at most 60.

        Parameters
        ----------
        parameters : str or list of str, optional
            Parameters as in ``summary()``, whole terms such as ``"species"``, or whole group
            effects such as ``"Intercept|g"``, which all go on one axis. By default the slopes,
            without intercepts, cutpoints or scales. Each formula then has its own axis, and so do
            slopes if their units would leave three or more as dots at zero.
        prob : float
            The mass of the equal-tailed interval.
        standardized : bool
            Rescale the slopes as ``summary(standardized=True)`` does, so that their sizes can be
            compared whatever their columns' units.
        sort : bool
            Put the terms with the largest absolute means first.

        Returns
        -------
        matplotlib.figure.Figure
        """
        if parameters is not None:
            valid = selection.positions_by_name(self._spec)
            parameters = selection.known_names("parameters", "parameter", parameters, valid)
        return coefficients({None: self._posterior}, parameters, prob, standardized, sort)

    def group_effects(self, group: str | None = None, *, prob: float = 0.9) -> Figure:
        """Plot every level's effect in order of size; up to 50 levels are named.

        Parameters
        ----------
        group : str, optional
            One grouping factor, as in the formula; by default all.
        prob : float
            The mass of the equal-tailed interval.

        Returns
        -------
        matplotlib.figure.Figure
        """
        spec = self._spec
        if not spec.recipe.groups:
            raise BayesRegError(
                "This model has no group effects. Add a term such as (1 | g), or use forest()."
            )
        if group is not None:
            check_choice("group", group, dict.fromkeys(term.name for term in spec.recipe.groups))
        every = [
            (term, block.first + k * len(term.levels), f"{name}|{term.name}")
            for block, term in zip(spec.group_priors, spec.recipe.groups, strict=True)
            for k, name in enumerate(term.design.names)
            if group in (None, term.name)
        ]
        shown = every[:_GROUP_PANELS]
        columns = len(shown) if len(shown) <= 3 else (len(shown) + 1) // 2
        lines = max(len(t.levels) if len(t.levels) <= _NAMED_LEVELS else 20 for t, _, _ in shown)
        size = (max(canvas.WIDTH, 3.5 * columns), -(-len(shown) // columns) * (1.3 + 0.17 * lines))
        figure, axes = canvas.blank(size, len(shown), columns)
        orders: dict[str, np.ndarray] = {}
        for ax, (term, start, name) in zip(axes, shown, strict=True):
            count = len(term.levels)
            side = plain(term.name)
            ends = mean_and_interval(self._posterior.flat[:, start : start + count], prob)
            order = np.argsort(ends[:, 0], kind="stable")
            if count <= _NAMED_LEVELS:  # The panels of one group then share an order.
                order = orders.setdefault(term.name, order)
                names = [plain(term.levels[k], 30) for k in order]
                style = {}
            else:
                names = []
                style = {"linewidth": 0.4, "markersize": 1, "markeredgecolor": "black"}
                side = f"{count:,} levels of {side}, in order"
            intervals.draw(ax, names, range(count), [Series(ends[order], range(count), style)])
            ax.invert_yaxis()  # The largest is at the top.
            ax.set(xlabel=plain(name), ylabel=side)
        note = f"Departures from the overall coefficient: means with {percent(prob)} intervals."
        cut = (
            f"Showing {len(shown)} of {len(every)} effects; choose others with group= or forest()."
        )
        return canvas.finish(
            figure, note, plain(link_note(spec), 300), cut if len(every) > len(shown) else ""
        )

    def effects(
        self,
        name: Names = None,
        *,
        prob: float = 0.9,
        data: Any = None,
        values: Sequence[Any] | None = None,
        parameter: str | None = None,
        by: Any = None,
        weights: Any = None,
        kind: str = "difference",
        groups: Groups = None,
        seed: int = 0,
        pairs: Pairs = "baseline",
        rope: Rope = None,
        interval: str = "eti",
    ) -> Figure:
        """Plot up to 60 rows of ``fit.effects``, with their estimand in the caption.

        Parameters
        ----------
        name : str or list of str, optional
            The columns whose effects to plot; by default all.
        prob : float
            The mass of the interval.
        data, values, parameter, by, weights, groups, seed, pairs, interval
            As in `Fit.effects`.
        kind : {"difference", "ratio"}
            As in `Fit.effects`. Ratios get a log axis.
        rope : (float, float) or float, optional
            A region of practical equivalence, whose ends are drawn as dashed lines.

        Returns
        -------
        matplotlib.figure.Figure
        """
        options = {"data": data, "values": values, "parameter": parameter, "by": by}
        options |= {"weights": weights, "kind": kind, "groups": groups, "seed": seed}
        options |= {"pairs": pairs, "rope": rope, "interval": interval}
        return effects({None: self._posterior}, name, prob, options)
