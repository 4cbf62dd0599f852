"""The forest plot of average effects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base.errors import check_known, listing
from bayesreg.data.labels import label_of
from bayesreg.model.spec import Spec
from bayesreg.plots import canvas, forest_layout
from bayesreg.plots.canvas import percent, plain
from bayesreg.plots.forest_layout import Fits, Table
from bayesreg.posterior.effects import marginal_effects as analysis
from bayesreg.posterior.intervals import Summariser
from bayesreg.posterior.prediction.tables import Question

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _effect_scale(spec: Spec, parameter: str | None) -> str:
    """The label of the scale of effects on the mean, or on an auxiliary ``parameter``."""
    if parameter is None:
        return canvas.response_label(spec, spec.response.mean_label)
    outcome = canvas.response_label(spec, "{outcome}")
    return f"{plain(parameter)} of {outcome} ({plain(spec.family.name)})"


def effects(fits: Fits, names: Any, prob: float, options: dict[str, Any]) -> Figure:
    """Draw a forest plot of the average marginal effects of the predictors ``names`` in each fit.

    ``options`` are keywords of ``Fit.effects``.
    """
    names = forest_layout.check_arguments(fits, names, prob)
    parameter = options.get("parameter")
    ratios = options.get("kind") == "ratio"
    options = dict(options)
    interval = options.pop("interval", "eti")
    summariser = Summariser.of(prob, interval, options.pop("rope", None), null=float(ratios))
    columns = {
        label: analysis.readers(each.spec, Question("mean", parameter).needs(each.spec))
        for label, each in fits.items()
    }
    anywhere = set[str]().union(*columns.values())
    if len(fits) > 1:
        check_known("predictor column", names, sorted(anywhere))
    tables: dict[Any, Table] = {label: {} for label in fits}
    new: dict[str, None] = {}
    estimands = dict[Any, str]()
    medians = False
    for label, posterior in fits.items():
        # A lone fit is asked for everything, so that it gives its own reason for a refusal.
        own = [name for name in names if len(fits) == 1 or name in columns[label]]
        if not own and (names or (anywhere and not columns[label])):
            continue
        answers = analysis.effects(posterior, own or None, **options)
        index = answers.index.to_frame()
        new = new | dict.fromkeys(answers.new_levels)
        table = answers.table(summariser)
        estimands[label] = answers.estimand
        medians |= "medians" in table.attrs
        summaries = table[["mean", "lower", "upper"]].to_numpy()
        rows = zip(index.itertuples(index=False), summaries, strict=True)
        spec = posterior.spec
        inner = spec.response.effect_index_names([*index.columns[1:]], spec.recipe.response.text)
        for (effect, *rest), ends in rows:
            where = dict(zip(inner, map(label_of, rest), strict=True))
            name = f"{effect} at {where.pop(effect)}" if effect in where else effect
            tables[label][effect, name, *(f"{k} = {v}" for k, v in where.items())] = ends
    axis, caution = forest_layout.common_scale(
        {k: _effect_scale(fits[k].spec, parameter) for k in fits if tables[k]}
    )
    unit = "compares x + 1 with x" if ratios else "is per unit"
    numeric = any(key[0] in anywhere for table in tables.values() for key in table)
    shown, cut = forest_layout.first_rows(
        forest_layout.all_rows(tables, []), forest_layout.room(tables)
    )
    shape = "highest-density " if interval == "hdi" else ""
    figure = forest_layout.side_by_side(
        tables,
        [(f"{'ratio' if ratios else 'effect'}: {axis}", list(shown))],
        ratios,
        f"Posterior means with {percent(prob)} {shape}intervals.",
        f"The effect of a numeric column {unit}." if numeric else "",
        *forest_layout.sentences(estimands),
        "Where few groups leave a row no stable mean, its dot is the median." if medians else "",
        caution,
        f"Some levels of {plain(listing(new))} are new to a fit." if new else "",
        "Dashed lines bound the region of practical equivalence." if summariser.rope else "",
        cut,
    )
    for end in set(summariser.rope or ()) - {-np.inf, np.inf}:
        figure.axes[0].axvline(end, color="C3", linestyle="--", linewidth=0.8, label="rope")
    return figure
