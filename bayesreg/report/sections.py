"""The body of a report on one fit, a section at a time."""

from __future__ import annotations

import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import metadata
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesreg.diagnostics.statistics import BY_FITTED
from bayesreg.report import misfit, naming, pictures, scoring
from bayesreg.report.blocks import MOST_ROWS, Block, Pairs, Section, Table, Text, number, percent
from bayesreg.report.findings import RATIOS, Findings, Outcome

if TYPE_CHECKING:
    from bayesreg import Fit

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
    "pareto_k": "Pareto k",
    "importance_ess": "importance ESS",
    "min_design_effect": "smallest design effect on a coefficient's variance",
    "max_design_effect": "largest design effect on a coefficient's variance",
    "max_mean_shift": "largest shift of a mean, in sds",
}


def model(fit: Fit) -> Section:
    """The section on the model: its equation, its rows and the priors as really used."""
    priors = list(fit.model.priors.items())
    if (hidden := len(priors) - MOST_ROWS) > 0:
        priors[MOST_ROWS - 10 : -10] = [("...", f"{hidden:,} more, in model.priors")]
    blocks = [Pairs("", fit.model.description), Pairs("Priors", priors)]
    return Section("model", "Model and priors", "", blocks)


def bounds(prob: float) -> dict[str, str]:
    """Column headings for the ends of an interval of mass ``prob``, such as "5%" and "95%"."""
    return {"lower": percent((1 - prob) / 2), "upper": percent((1 + prob) / 2)}


def summary_table(
    summary: pd.DataFrame, prob: float, caption: str = "Parameters", most: int = MOST_ROWS
) -> Table:
    """Rows of ``fit.summary()``, without an R-hat for a method that has no chains."""
    names = {"mcse_mean": "MC error", "ess_bulk": "bulk ESS", "ess_tail": "tail ESS"}
    shown = summary.drop(columns="r_hat") if summary["r_hat"].isna().all() else summary
    names |= {"r_hat": "R-hat"} | bounds(prob)
    digits = {"ess_bulk": 0, "ess_tail": 0, "r_hat": 3}
    return Table.of(caption, shown, names=names, by="sd", digits=digits, most=most)


def _result_blocks(outcome: Outcome, name: str, show: Callable[[Any], Block]) -> list[Block]:
    """An analysis's result as ``show`` formats it, with its warnings, or why there is none."""
    if not outcome:
        return (
            [Text(f"{name}: not available. {outcome.reason}", "absent")] if outcome.reason else []
        )
    return [show(outcome.value), *(Text(note, "caution") for note in outcome.notes)]


def suggestions(findings: Findings) -> Section:
    """The better models that ``fit.suggest`` found, or why there are none."""
    outcome = findings.suggestions
    if not outcome:
        return Section("suggestions", "What to try", "", [Text(outcome.reason, "absent")])
    blocks: list[Block] = [
        Pairs(
            f"{rank}. {row.formula} ({row.family})",
            [
                ("gain", f"{row.elpd_diff:,.1f} nats of leave-one-out score (se {row.se:,.1f})"),
                ("reason", row.reason),
                ("call", row.call),
            ],
        )
        for rank, row in enumerate(outcome.value.itertuples(), 1)
    ]
    blocks += [Text(note, "caution") for note in outcome.notes]
    return Section("suggestions", "What to try", "", [Text(outcome.value.verdict), *blocks])


def _interval_meaning(findings: Findings) -> str:
    """A sentence on what the intervals mean, which differs for a survey."""
    share = percent(findings.prob)
    if findings.fit.model.design_based:
        return f"The intervals are design-based: {share} of such surveys would hold the truth."
    return f"Given the model, each value lies in its interval with probability {share}."


def effects(findings: Findings) -> Section:
    """The section on what the predictors do to the response: average effects, and ratios."""
    spec, prob, blocks = findings.spec, findings.prob, list[Block]()
    event = f" = {coding.event}" if (coding := spec.recipe.coding) else ""
    heading = spec.response.effects_heading.format(outcome=spec.recipe.response.text + event)
    outcomes = {heading: findings.effects}
    outcomes |= {caption: getattr(findings, name) for name, caption in RATIOS.items()}
    for caption, outcome in outcomes.items():
        shown = _result_blocks(
            outcome, caption, partial(Table.of, caption, names=bounds(prob), by="sd")
        )
        if outcome and "estimand" in outcome.value.attrs:
            shown.insert(1, Text(outcome.value.attrs["estimand"]))
        blocks += shown
    guide = (
        f"An average effect is the change in the expected response per unit of a predictor, or "
        f"between two levels; it is an association, and need not be a cause. "
        f"{_interval_meaning(findings)}"
    )
    hidden = " A smooth's average effect can hide a rise and a fall, so look at its curve."
    return Section("effects", "Effects", guide + hidden if findings.smooths else guide, blocks)


def estimates(findings: Findings) -> Section:
    """The section with tables of the parameters, the group effects and the smooths."""
    summary, effect, prob = findings.summary, findings.is_effect, findings.prob
    blocks: list[Block] = [summary_table(summary[~effect], prob)]
    if effect.any():
        blocks.append(summary_table(summary[effect], prob, "Group effects", most=30))
    names, digits = {"max_edf": "at most"}, {"edf": 1, "max_edf": 0, "k": 0}
    wiggliness = partial(Table.of, "Smooths", names=names, digits=digits)
    blocks += _result_blocks(findings.smooths, "Smooths", wiggliness)
    edf = " A smooth's edf counts its effective degrees of freedom, and is 1 for a straight line."
    guide = _interval_meaning(findings) + (edf if findings.smooths else "")
    return Section("estimates", "Estimates", guide, blocks)


def points(findings: Findings) -> Section:
    """Point estimates side by side, and how typical the MAP and the mean are."""
    blocks: list[Block] = []
    if findings.points:
        table = findings.points.value[~findings.is_effect]
        names = {"mle": "MLE", "map": "MAP"}
        shown = table.dropna(axis="columns", how="all")
        blocks.append(Table.of("Point estimates", shown, names=names, by="sd"))
        for kind, reason in findings.missing_points.items():
            blocks.append(Text(f"The {kind.upper()} does not exist: {reason}.", "absent"))
    else:
        blocks.append(Text(f"Point estimates: not available. {findings.points.reason}", "absent"))

    def show(table: pd.DataFrame) -> Table:
        """Format the table of ``fit.typicality``."""
        shown = table[table["above_median"].notna()].rename(index={"map": "MAP"})
        names = {"above_median": "here", "gaussian": "if Gaussian", "mcse": "MC error"}
        caption = "Log density above that of the median draw"
        return Table.of(caption, shown, names=names, digits=dict.fromkeys(names, 2))

    # Its only warning is that the MAP does not exist, which has been said.
    blocks += _result_blocks(replace(findings.typicality, notes=()), "Typicality", show)
    guide = (
        "The MAP is the peak of the posterior and the mean is its balance point; the MLE ignores "
        "the priors. Where they differ by much of an sd, no single point tells the story."
    )
    return Section("points", "MAP against mean", guide, blocks)


def _misfit(outcome: Outcome, rows: str) -> list[Block]:
    """Show a table of ``fit.checks`` on the named ``rows``, with its advice and remarks."""

    def show(table: pd.DataFrame) -> Table:
        """Format the size and p-value of each check, marking those that fail."""
        shown, names = table[["statistic", "p_value"]], {"statistic": "size", "p_value": "p"}
        digits = {"statistic": 2, "p_value": 4}
        return Table.of(f"{rows} rows", shown, names=names, digits=digits, marked=~table["ok"])

    blocks = _result_blocks(outcome, f"{rows} rows", show)
    if outcome:
        table = outcome.value
        lines = [*table["advice"][~table["ok"]].items(), *table.attrs["remarks"].items()]
        blocks[1:1] = [Pairs("", lines[:MOST_ROWS])] if lines else []
        blocks += [Text(note, "absent") for note in table.attrs["notes"]]
    return blocks


def _ppc_table(findings: Findings, table: pd.DataFrame, rows: str) -> Table:
    """Format a table of ``fit.ppc`` on the named ``rows``, marking any statistic that fails."""
    names, marked = bounds(findings.prob) | {"p_value": "p"}, misfit.failed(findings, table)
    words = {name: name.replace("_", " ") for name in BY_FITTED}
    shown = table.rename(index=words, level="statistic")
    caption = f"{rows} rows against simulations"
    return Table.of(caption, shown, names=names, digits={"p_value": 4}, marked=marked)


def checks(findings: Findings) -> Section:
    """The checks that the verdict rests on, then statistics of the data against simulations."""
    blocks = _misfit(findings.training_misfit, "Training")
    blocks += _misfit(findings.test_misfit, "Held-out")
    judged = (
        f"One fails if p is within {misfit.limit(findings):.2g} of 0 or 1."
        if findings.asked
        else "These are for reading; the verdict does not rest on them."
    )
    simulated = (
        f"Next, data sets are simulated from the fit, and p is the share whose statistic exceeds "
        f"the observed one. {judged}"
    )
    outcomes = {"Training": findings.training_checks, "Held-out": findings.test_checks}
    tables = [_ppc_table(findings, one.value, rows) for rows, one in outcomes.items() if one]
    blocks += [Text(simulated), *tables] if tables else []
    guide = (
        "A check fails, and is marked !, if its misfit is both beyond chance and large enough to "
        "matter. The likeliest cause comes first. The size of a bias, a bend or an "
        "interaction is in noise sds, and that of a spread or a dispersion is a ratio."
    )
    return Section("checks", "Predictive checks", guide if misfit.count(findings) else "", blocks)


def computation(fit: Fit) -> list[Block]:
    """The method, what its checks measured when fitting, and the problems that they found."""
    checked = fit.diagnostics()
    lines = [
        ("method", naming.method(fit)),
        ("checks", "all passed" if checked.ok else "not all passed"),
    ]
    for key, value in checked.values.items():
        text = number(int(value) if float(value).is_integer() else value)
        lines.append((_MEASURES.get(key, key.replace("_", " ")), text))
    return [Pairs("", lines), *(Text(problem, "caution") for problem in checked.problems)]


def _sensitivity(table: pd.DataFrame) -> Table:
    """Format the table of ``fit.sensitivity``, marking parameters that the priors move."""
    digits, marked = {"prior": 3, "likelihood": 3}, table["diagnosis"] != "ok"
    return Table.of("Sensitivity to the priors", table, digits=digits, marked=marked, most=20)


def _influence(table: pd.DataFrame) -> Table:
    """Format the table of ``fit.influence``, marking rows whose estimate is unreliable."""
    shown = table[["pareto_k", "observed", "expected", "parameter", "shift"]]
    return Table.of(
        "The most influential rows",
        shown if any(shown.index.names) or shown.index.nlevels > 1 else shown.rename_axis("row"),
        names={"pareto_k": "Pareto k", "parameter": "moves most"},
        digits={"pareto_k": 2, "shift": 2},
        marked=~table["reliable"],
    )


def diagnostics(findings: Findings) -> Section:
    """The section on the computation, and on how far priors and single rows move the fit."""
    blocks = computation(findings.fit)
    blocks += _result_blocks(findings.sensitivity, "Sensitivity to the priors", _sensitivity)
    blocks += _result_blocks(findings.influence, "The most influential rows", _influence)
    guide = (
        "Sensitivity is how far an estimate moves when the priors, or the likelihood, count a "
        "little more or less. A row's shift is how far it moves a parameter, in sds. Lines marked "
        "! deserve a look."
    )
    guide = guide if findings.sensitivity or findings.influence else ""
    return Section("diagnostics", "Diagnostics", guide, blocks)


def of(findings: Findings, plots: bool) -> list[Section]:
    """All sections on one fit, in order."""

    def illustrated(section: Section, draw: Callable[[Findings], list[Block]]) -> Section:
        """The section with its pictures at the end, if the report has pictures."""
        return replace(section, blocks=[*section.blocks, *draw(findings)]) if plots else section

    asked = findings.suggestions or findings.suggestions.reason
    return [
        *([suggestions(findings)] if asked else []),
        *([illustrated(effects(findings), pictures.effects)] if findings.predictors else []),
        model(findings.fit),
        illustrated(estimates(findings), pictures.estimates),
        illustrated(checks(findings), pictures.checks),
        scoring.section(findings),
        illustrated(points(findings), pictures.points),
        illustrated(diagnostics(findings), pictures.diagnostics),
    ]


def versions() -> dict[str, str]:
    """The versions of Python and of the libraries that compute."""
    return {"python": platform.python_version()} | {n: metadata.version(n) for n in _LIBRARIES}


def closing(fits: Mapping[str, Fit], provenance: Sequence[tuple[str, str]]) -> Section:
    """The last section: the data's source, the calls and the versions that repeat the work."""
    calls = [(name if len(fits) > 1 else "fit", naming.call(fit)) for name, fit in fits.items()]
    installed = ", ".join(f"{name} {version}" for name, version in versions().items())
    lines = [*provenance, *calls, ("report written with", installed)]
    return Section("versions", "Versions and seed", "", [Pairs("", lines)])
