"""How each kind of response is shown in plots and reports.

Nothing here draws. A kind names the plots and tables that suit it, and gives their labels, scales
and captions. In a label, ``{y}`` stands for the response's name, and ``{outcome}`` for that name
with the label that counts as an event, if there is one, as in ``vote = 1``.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesreg.model.responses.base import Kind

PLOT_REFUSALS = {
    "rootogram": "A rootogram is for counts, and the family is {!r}. Use plot.ppc().",
    "shares": "Shares are for the ordinal and categorical families, not for {}. Use plot.ppc().",
    "survival": (
        "A survival curve is of a response of numbers, and the {} family has labels. Use "
        "plot.ppc()."
    ),
    "calibration": (
        "Calibration is for binary and binomial models without censoring, and the family is {!r}. "
        "Use plot.loo_pit() or plot.ppc()."
    ),
}
_MOST_DISTINCT_COLOURS = 10


class DensityView(NamedTuple):
    """Observed (rows,) and simulated (draws, rows) responses, on the scale of a density plot.

    A simulated value of -inf is left out. ``bounded`` densities end abruptly at their extremes.
    """

    observed: np.ndarray
    simulated: np.ndarray
    label: str
    bounded: bool
    note: str = ""


class PriorView(NamedTuple):
    """Values simulated from the prior (draws, rows), and any observed ones, on a plot's scale.

    ``limits`` are those of the axis, and ``ticks`` are names for the values 0, 1, 2 and so on.
    """

    simulated: np.ndarray
    observed: np.ndarray | None
    label: str
    limits: tuple[float, float]
    ticks: tuple[str, ...] = ()


class Number(Kind):
    """A real number."""

    # Of the plots that only some kinds have, those that this kind has.
    special_plots: tuple[str, ...] = ("survival",)
    # Plots that close a report's checks, each with its caption.
    closing_plots: tuple[tuple[str, str], ...] = ()
    # How predictions are drawn over the data: as "values", "events" or "levels".
    curve_style = "values"
    mean_label = "mean {outcome}"
    fitted_label = "fitted mean"
    effects_heading = "Average effects on {outcome}"
    # What a table calls exp(coefficient) under the log link.
    ratio_name = "Ratio of means"
    # Sentences for the captions of the residual plot and of the LOO-PIT plot.
    residual_caption = pit_caption = ""

    def noise_in_words(self) -> str:
        """What a table calls the noise parameter: "sd" if it is that of y, and else "scale"."""
        return "sd" if self.family.untruncated.normal else "scale"

    def parameter_label(self, name: str) -> str:
        """A parameter's name, with its meaning if it is the sd of y about its mean."""
        residual = name == self.family.noise and self.family.untruncated.normal
        return f"Residual sd ({name})" if residual else name

    def report_tables(self) -> set[str]:
        """The names of the optional tables in a report: R2, and odds or rate ratios by the link."""
        return {"r2", *{"logit": ["odds_ratios"], "log": ["rate_ratios"]}.get(self.family.link, [])}

    def coefficient_label(self, escape: Callable[[str], str]) -> str:
        """A template for the axis label of a coefficient plot: the outcome, with any link.

        ``escape`` makes the name of a level safe to put in the template.
        """
        return "{outcome}" if self.family.additive else "{outcome} ({link} link)"

    def effect_index_names(self, names: list[Any], y: str) -> list[Any]:
        """The index ``names`` of a table of effects, as a plot shows them: here, unchanged."""
        return names

    def level_colours(self, gradient: Callable[[np.ndarray], Any]) -> list[Any]:
        """A colour for each level; ``gradient`` gives colours from dark, at 0, to light, at 1."""
        count = len(self.family.levels)
        if self.family.ordered or count > _MOST_DISTINCT_COLOURS:
            return list(gradient(np.linspace(0, 0.9, count)))
        return [f"C{k}" for k in range(count)]

    def fitted_positions(self, means: np.ndarray) -> np.ndarray:
        """The x coordinates of a plot of residuals against fitted values: the ``means``."""
        return means

    def fitted_scale(self, positions: np.ndarray) -> str:
        """The scale of an axis of fitted means: "log" for widely ranging ones under a log link."""
        wide = self.family.multiplicative and 0 < 20 * positions.min() < positions.max()
        return "log" if wide else "linear"

    def density_view(self, y: np.ndarray, simulated: np.ndarray, prob: float) -> DensityView:
        """Put responses on the scale of a density plot, which for a hurdle is the log of y > 0.

        A density cannot show the zeros, so the note gives their observed share, and the central
        interval of mass ``prob`` of their simulated share.
        """
        truncated = self.family.truncated
        if not self.family.untruncated.positive:
            from_zero = 0 <= y.min() < 0.05 * np.ptp(y) and simulated.min() >= 0
            return DensityView(y, simulated, "{y}", bool(from_zero or truncated))
        low, high = np.quantile((simulated == 0).mean(axis=1), [(1 - prob) / 2, (1 + prob) / 2])
        note = (
            f"Zeros are left out: they are {(y == 0).mean():.1%} of the rows, and {low:.1%} to "
            f"{high:.1%} in {100 * prob:g}% of the simulations."
        )
        with np.errstate(divide="ignore"):
            logs = np.log10(y[y > 0]), np.log10(simulated)
        return DensityView(*logs, "log10({y})", truncated, note)

    def prior_view(self, simulate: Callable[[str], np.ndarray], y: np.ndarray | None) -> PriorView:
        """Simulate what a prior predictive plot shows, and choose its scale and limits.

        ``simulate`` takes "mean" or "response", and returns (draws, rows). ``y`` is observed.
        """
        values = simulate("response")
        label = "{y}"
        reach = np.inf
        if self.family.multiplicative and values.min() >= 0:
            # Under a vague prior these span many orders of magnitude.
            zeros = self.family.atoms(np.zeros(1))[0] or (y is not None and not y.all())
            shift, label = (1, "log10(1 + {y})") if zeros else (np.finfo(float).tiny, "log10({y})")
            values = np.log10(np.nan_to_num(values) + shift)
            reach = 6
            y = None if y is None else np.log10(y + shift)
        low, high = np.quantile(values, [0.005, 0.995])
        if y is not None:
            low = np.clip(low, y.min() - reach, y.min())
            high = np.clip(high, y.max(), y.max() + reach)
        return PriorView(values, y, label, (low, high), self.family.levels)

    def study_weight_caption(self) -> str:
        """What the forest plot of a meta-analysis adds about the weights of the studies."""
        return "" if self.family.normal else "Heavy tails give an outlying study less weight."

    def missing_mle_caution(self, sentence: str, missing: np.ndarray) -> list[str]:
        """``[sentence]``, a caution, if no parameter has a maximum likelihood estimate; else [].

        ``missing`` marks the parameters that lack one. It is no concern if only an auxiliary
        parameter does, as nu does when the noise is normal.
        """
        return [sentence] if missing.all() else []

    def unquestioned_priors(self, defaults: list[str]) -> list[str]:
        """Of the auxiliary parameters with default priors, those whose sensitivity is no concern.

        Data seldom pin down a shape such as nu, and the fit warns if its default prior matters. The
        noise is excused only along with a shape: Student's sigma moves whenever nu does.
        """
        return [] if defaults == [self.family.noise] or self.family.free_parameters else defaults
