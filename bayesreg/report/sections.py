"""The body of a report on one fit, a section at a time."""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib import metadata
from typing import TYPE_CHECKING

import pandas as pd

from bayesreg.diagnostics.statistics import BY_FITTED
from bayesreg.model.spec import Spec
from bayesreg.plots.forest_of_parameters import link_note
from bayesreg.report import misfit, naming, pictures, scoring
from bayesreg.report.blocks import (
    MOST_ROWS,
    Block,
    Pairs,
    Section,
    Table,
    Text,
    cautions,
    number,
    percent,
)
from bayesreg.report.findings import POINTS, RATIOS, Findings, Outcome
from bayesreg.report.prose import Code, Prose, with_code

if TYPE_CHECKING:
    from bayesreg import Fit

type Blocks = Callable[[Findings], Iterator[Block]]

_LIBRARIES = ("bayesreg", "pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy", "pandas")
_MEASURES = {
    "max_r_hat": "largest R-hat",
    "min_ess_bulk": "smallest bulk ESS",
    "min_ess_tail": "smallest tail ESS",
    "max_tree_depth_hits": "draws at the maximum tree depth",
    "min_bfmi": "smallest BFMI",
    "compression_error": "largest error from the cubic, in Monte Carlo errors",
    "sd_log_ratio": "sd of the cubic's log ratios",
    "checked_draws": "draws checked on every row",
    "exact_rows": "rows kept exact",
    "integrated_effects": "group effects integrated out, then drawn",
    "integrated_slopes": "slopes partly integrated out, then drawn",
    "pareto_k": "Pareto k",
    "importance_ess": "importance ESS",
    "min_design_effect": "smallest design effect on a coefficient's variance",
    "max_design_effect": "largest design effect on a coefficient's variance",
    "max_mean_shift": "largest shift of a mean, in sds",
}


# The heading of each column of a fit's tables, and the decimals of those that have a fixed number.
_HEADINGS = {
    "mcse_mean": "MC error",
    "mcse": "MC error",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
    "r_hat": "R-hat",
    "max_edf": "at most",
    "mle": "MLE",
    "map": "MAP",
    "above_median": "here",
    "gaussian": "if Gaussian",
    "statistic": "size",
    "p_value": "p",
    "pareto_k": "Pareto k",
    "parameter": "moves most",
}
_DIGITS = {
    "ess_bulk": 0,
    "ess_tail": 0,
    "r_hat": 3,
    "edf": 1,
    "max_edf": 0,
    "k": 0,
    "above_median": 2,
    "gaussian": 2,
    "mcse": 2,
    "statistic": 2,
    "p_value": 4,
    "prior": 3,
    "likelihood": 3,
    "pareto_k": 2,
    "shift": 2,
}
_table = partial(Table.of, names=_HEADINGS, digits=_DIGITS)


def _prior(text: str) -> Prose:
    """A prior's description, in which a call that names the distribution comes before any words."""
    call, bracket, words = text.rpartition(")")
    return Prose(Code(call + bracket), words)


def model(fit: Fit) -> Section:
    """The section on the model: its equation, its rows and the priors as really used."""
    priors = [(k, _prior(prior)) for k, prior in fit.model.priors.items()]
    if (hidden := len(priors) - MOST_ROWS) > 0:
        priors[MOST_ROWS - 10 : -10] = [("...", Prose(f"{hidden:,} more, in model.priors"))]
    # The family's equation is followed by that of each linear predictor.
    equations = 2 + len(fit.model._spec.recipe.auxiliary)
    facts = [
        (label, Code(text) if line < equations else text)
        for line, (label, text) in enumerate(fit.model.description)
    ]
    blocks = [Pairs("", facts), Pairs("Priors", priors)]
    return Section("model", "Model and priors", "", blocks)


def _with_bounds(frame: pd.DataFrame, prob: float) -> pd.DataFrame:
    """Rename a table's "lower" and "upper" columns by their quantiles, such as "5%" and "95%"."""
    return frame.rename(
        columns={"lower": percent((1 - prob) / 2), "upper": percent((1 + prob) / 2)}
    )


def summary_table(
    summary: pd.DataFrame, prob: float, caption: str = "Parameters", most: int = MOST_ROWS
) -> Table:
    """Format ``fit.summary()`` as a report's table, without R-hat if the method has no chains."""
    shown = summary.drop(columns="r_hat") if summary["r_hat"].isna().all() else summary
    return _table(caption, _with_bounds(shown, prob), by="sd", most=most)


def _remarks(outcome: Outcome, name: str) -> list[Text]:
    """Paragraphs for a report: why the analysis ``name`` has no result, or else its warnings."""
    if outcome.reason:
        return [Text(f"{name}: not available. {outcome.reason}", "absent")]
    return cautions(outcome.notes)


def _suggestions(outcome: Outcome) -> Iterator[Block]:
    """The better models that ``fit.suggest`` found, or why there are none."""
    if not outcome:
        yield Text(outcome.reason, "absent")
        return
    yield Text(outcome.value.verdict)
    for rank, row in enumerate(outcome.value.itertuples(), 1):
        gain = f"{row.elpd_diff:,.1f} nats of leave-one-out score (se {row.se:,.1f})"
        lines = [("gain", gain), ("reason", row.reason), ("call", Code(row.call))]
        yield Pairs(Prose(f"{rank}. ", Code(row.formula), f" ({row.family})"), lines)
    yield from cautions(outcome.notes)


def _with_categories_named(table: pd.DataFrame, spec: Spec) -> pd.DataFrame:
    """Label effects on a level of the response "y = level", which a contrast's levels are not."""
    if table.index.nlevels == 1:
        return table
    return table.rename(lambda level: f"{spec.recipe.response.text} = {level}", level=-1)


def _effects(findings: Findings) -> Iterator[Block]:
    """What the predictors do to the response: average effects, and ratios."""
    recipe = findings.spec.recipe
    event = f" = {recipe.coding.event}" if recipe.coding else ""
    heading = findings.spec.response.effects_heading.format(outcome=recipe.response.text + event)
    for name, caption in ({"effects": heading} | RATIOS).items():
        if outcome := getattr(findings, name):
            table = _with_categories_named(outcome.value, findings.spec)
            yield _table(caption, _with_bounds(table, findings.prob), by="sd")
            if "estimand" in outcome.value.attrs:
                yield Text(outcome.value.attrs["estimand"])
            if left_out := outcome.value.attrs.get("left_out"):
                yield Text(left_out, "absent")
        yield from _remarks(outcome, caption)


def _estimates(findings: Findings) -> Iterator[Block]:
    """Tables of the parameters, the group effects and the smooths."""
    yield summary_table(findings.overall, findings.prob)
    if note := link_note(findings.spec):
        yield Text(note)
    if len(effects := findings.summary.drop(findings.overall.index)):
        yield summary_table(effects, findings.prob, "Group effects", most=30)
    if findings.smooths:
        yield _table("Smooths", findings.smooths.value)
    yield from _remarks(findings.smooths, "Smooths")


def _points(findings: Findings) -> Iterator[Block]:
    """Yield the report's tables of point estimates, and of how typical of the draws they are.

    The second compares the log posterior density at each estimate with the median draw's.
    """
    if findings.points:
        table = findings.points.value.loc[findings.overall.index]
        yield _table("Point estimates", table.dropna(axis="columns", how="all"), by="sd")
        for kind, reason in findings.missing_points.items():
            yield Text(f"The {kind.upper()} does not exist: {reason}.", "absent")
    else:
        yield from _remarks(findings.points, "Point estimates")
    # Its only warning is that the MAP does not exist, which has been said.
    if findings.typicality:
        table = findings.typicality.value.dropna(subset="above_median").rename(index=POINTS)
        yield _table("Log density above that of the median draw", table)
    else:
        yield from _remarks(findings.typicality, "Typicality")


def _misfit(outcome: Outcome, caption: str) -> Iterator[Block]:
    """Yield a report's table of goodness-of-fit checks, then the advice for those that failed.

    ``outcome`` holds the result of ``fit.checks``, or the reason why there is none.
    """
    if not outcome:
        yield from _remarks(outcome, caption)
        return
    table = outcome.value
    yield _table(caption, table[["statistic", "p_value"]], marked=~table["ok"])
    lines = [
        (label, with_code(advice, table.attrs["formulas"][label]))
        for label, advice in table["advice"][~table["ok"]].items()
    ]
    lines += [(label, Prose(remark)) for label, remark in table.attrs["remarks"].items()]
    if lines:
        yield Pairs("", lines[:MOST_ROWS])
    yield from cautions(outcome.notes)
    for note in table.attrs["notes"]:
        yield Text(note, "absent")


def _checks(findings: Findings) -> Iterator[Block]:
    """The checks that the verdict rests on, then statistics of the data against simulations."""
    yield from _misfit(findings.training_misfit, "Training rows")
    yield from _misfit(findings.test_misfit, "Held-out rows")
    judged = (
        f"One fails if p is within {misfit.limit(findings):.2g} of 0 or 1."
        if findings.asked
        else "These are for reading; the verdict does not rest on them."
    )
    if tables := misfit.simulations(findings):
        yield Text(
            f"Next, data sets are simulated from the fit, and p is the share whose statistic "
            f"exceeds the observed one. {judged}"
        )
    words = {name: name.replace("_", " ") for name in BY_FITTED}
    for rows, table in tables.items():
        shown = _with_bounds(table, findings.prob).rename(index=words, level="statistic")
        caption = f"{rows.capitalize()} rows against simulations"
        yield _table(caption, shown, marked=misfit.failed(findings, table))


def computation(fit: Fit) -> list[Block]:
    """A report's lines on the fitting method, its diagnostics such as R-hat, and any failures."""
    checked = fit.diagnostics()
    lines = [
        ("method", naming.method(fit)),
        ("checks", "all passed" if checked.ok else "not all passed"),
    ]
    for key, value in checked.values.items():
        text = number(int(value) if float(value).is_integer() else value)
        lines.append((_MEASURES.get(key, key.replace("_", " ")), text))
    return [Pairs("", lines), *cautions(checked.problems)]


def _diagnostics(findings: Findings) -> Iterator[Block]:
    """Yield the report's tables of convergence checks, prior sensitivity and influential rows."""
    yield from computation(findings.fit)
    caption = "Sensitivity to the priors"
    if (table := findings.sensitivity.value) is not None:
        yield _table(caption, table, marked=table["diagnosis"] != "ok", most=20)
    yield from _remarks(findings.sensitivity, caption)
    caption = "The most influential rows"
    if (table := findings.influence.value) is not None:
        shown = table[["pareto_k", "observed", "expected", "parameter", "shift"]]
        if shown.index.nlevels == 1 and not shown.index.name:
            shown = shown.rename_axis("row")
        yield _table(caption, shown, marked=~table["reliable"])
    yield from _remarks(findings.influence, caption)


def of(findings: Findings, plots: bool) -> Iterator[Section]:
    """All sections on one fit, in order, each with a guide to reading it."""

    def blocks(tables: Blocks, illustrations: Blocks) -> list[Block]:
        """A section's tables and text, then its pictures if the report has pictures."""
        return [*tables(findings), *(illustrations(findings) if plots else ())]

    if findings.suggestions or findings.suggestions.reason:
        yield Section("suggestions", "What to try", "", list(_suggestions(findings.suggestions)))

    share = percent(findings.prob)
    meaning = (
        f"The intervals are design-based: {share} of such surveys would hold the truth."
        if findings.fit.model.design_based
        else f"Given the model, each value lies in its interval with probability {share}."
    )
    guide = (
        f"An average effect is the change in the expected response per unit of a predictor, or "
        f"between two levels; it is an association, and need not be a cause. {meaning}"
    )
    if findings.ranked:
        guide += (
            " The average effects and the plots start with the predictors that move the expected "
            "response most, whatever their units."
        )
    if findings.smooths:
        guide += " A smooth's average effect can hide a rise and a fall, so look at its curve."
        meaning += (
            " A smooth's edf counts its effective degrees of freedom, and is 1 for a straight line."
        )
    if findings.predictors:
        yield Section("effects", "Effects", guide, blocks(_effects, pictures.effects))
    yield model(findings.fit)
    yield Section("estimates", "Estimates", meaning, blocks(_estimates, pictures.estimates))

    guide = (
        "A check fails, and is marked !, if its misfit is both beyond chance and large enough to "
        "matter. The likeliest cause comes first. The size of a bias, a bend or an "
        "interaction is in noise sds, and that of a spread or a dispersion is a ratio."
        if misfit.count(findings)
        else ""
    )
    yield Section("checks", "Predictive checks", guide, blocks(_checks, pictures.checks))
    yield scoring.section(findings)

    guide = (
        "The MAP is the peak of the posterior and the mean is its balance point; the MLE ignores "
        "the priors. Where they differ by much of an sd, no single point tells the story."
    )
    yield Section("points", "MAP against mean", guide, blocks(_points, pictures.points))

    guide = (
        "Sensitivity is how far an estimate moves when the priors, or the likelihood, count a "
        "little more or less. A row's shift is how far it moves a parameter, in sds. Lines marked "
        "! deserve a look."
        if findings.sensitivity or findings.influence
        else ""
    )
    yield Section("diagnostics", "Diagnostics", guide, blocks(_diagnostics, pictures.diagnostics))


def versions() -> dict[str, str]:
    """The versions of Python and of the libraries that compute."""
    return {"python": platform.python_version()} | {n: metadata.version(n) for n in _LIBRARIES}


def closing(findings: Mapping[str, Findings], provenance: Sequence[tuple[str, str]]) -> Section:
    """The last section: the data's source, the calls and the versions that repeat the work."""
    lines = list(provenance)
    for name, one in findings.items():
        options = "".join(f", {key}={value!r}" for key, value in one.fit.options.items())
        lines.append(
            (name if len(findings) > 1 else "fit", Code(f"model.fit({one.fit.method!r}{options})"))
        )
    installed = ", ".join(f"{name} {version}" for name, version in versions().items())
    lines.append(("report written with", installed))
    return Section("versions", "Versions and seed", "", [Pairs("", lines)])
