"""Fit one simulated table, ask it every question, and tally the answers by feature and pair."""

import warnings
import zlib
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import stats

import bayesreg as br
from bayesreg.model.families import get
from instrument.designs import designs
from instrument.features import compose

COVERAGE, FALSE_ALARMS, WIDTH = 0.85, 0.06, 1.5
_RATIOS = ("odds_ratios", "rate_ratios", "time_ratios", "hazard_ratios")
_PREDICTED = 12
_SLOPES = ("x", "t", "u", "x:t", "mo(dose)")

truth_of = cache(compose)


def _sd(values, counts):
    return np.sqrt(np.cov(values, aweights=counts, ddof=0))


def _summary(fit, truth, table):
    summary, true = fit.summary(), truth.coefficients(table)
    for name, value in true.items():
        yield f"summary: {name}", summary.loc[[name]], value
    if "x" in true:
        counts = truth.counts(table)
        at_means = true["x"] + true.get("x:t", 0) * np.average(table.t, weights=counts)
        factor = _sd(table.x, counts)
        if truth.family in ("gaussian", "studentt") and "censored" not in truth.options:
            factor /= 1 if "truncated" in truth.options else _sd(table.y, counts)
        found = fit.summary(standardized=True).loc[["x"]]
        yield "decisions: standardized x", found, at_means * factor
    for call in _RATIOS:
        try:
            ratios = getattr(fit, call)()
        except br.BayesRegError:
            continue  # It has no meaning in this model.
        power = -true["alpha"] if call == "hazard_ratios" else 1
        # Beside a product, a main effect is at zero, where its exponential can overflow.
        names = [name for name in ratios.index if name in true and abs(true[name]) < 100]
        yield f"ratios: {call}", ratios.loc[names], [np.exp(power * true[k]) for k in names]


def _averages(fit, truth, table, effects):
    true = truth.targets(table)
    for name, answer in {
        "effects: x": fit.effects("x"),
        "effects: t": fit.effects("t"),
        "ratios: of means": fit.effects("t", kind="ratio"),
        "decisions: own contrast": fit.effects("x", pairs={"own": truth.contrast}),
        "decisions: hdi": fit.effects("t", interval="hdi"),
        "decisions: means of best": fit.best("t"),
        "average: all": fit.average(),
        "average: by t": fit.average(by="t"),
    }.items():
        yield name, answer, true[name]
    cells = table.head(40)
    yield "average: of given rows", fit.average(cells), truth.average(cells, effects)
    if "g" in effects and "g:h" not in effects and "survey_weights" not in truth.options:
        own = [truth.average(part, {"g": effects["g"]}) for _, part in table.groupby("g")]
        yield "average: by group", fit.average(by="g"), own


def _predictions(fit, truth, table, effects, rng):
    rows = table.sample(_PREDICTED, random_state=rng)
    yield "predict: mean", fit.predict(rows), truth.mean(rows, effects)
    if "levels" not in truth.response.kinds:
        new = truth.quantile(rng.random(len(rows)), rows, effects)
        yield "predict: response", fit.predict(rows, kind="response"), new
    if truth.groups:
        unseen = rows.assign(**{g.column: rows[g.column] + 1000 for g in truth.groups})
        yield "predict: new groups", fit.predict(unseen), truth.mean(rows, truth.draw_effects(rng))


def run(design, replicate, **fit_options):
    """One table's record: for each quantity, the share covered and the mean squared miss.

    A miss is the truth's distance from the middle of the interval, in half-widths.
    """
    truth = truth_of(*design)
    rng = np.random.default_rng([zlib.crc32(str(design).encode()), replicate])
    table, effects = truth.simulate(rng)
    record = {"design": str(design), "replicate": replicate, "covered": {}, "miss": {}}
    # A fit that warned counts like any other: a warning does not excuse a wrong interval.
    with warnings.catch_warnings(action="ignore"):
        try:
            build = partial(br.nonlinear, link=get(design.family).link) if truth.curve else br.glm
            model = build(truth.formula, table, family=design.family, **truth.options)
            fit = model.fit(seed=replicate, **fit_options)
        except br.BayesRegError as error:
            return record | {"refused": str(error)}
        checks = fit.checks()
        for name, answer, true in (
            *_summary(fit, truth, table),
            *_averages(fit, truth, table, effects),
            *_predictions(fit, truth, table, effects, rng),
        ):
            low, high, true = answer["lower"].to_numpy(), answer["upper"].to_numpy(), np.ravel(true)
            assert low.shape == true.shape, name
            if len(true):
                record["covered"][name] = float(np.mean((low <= true) & (true <= high)))
                record["miss"][name] = float(np.mean(((2 * true - low - high) / (high - low)) ** 2))
    return record | {"objections": list(checks.index[~checks.ok]), "ok": fit.diagnostics().ok}


def _by_cell(rows):
    """Repeat each row for every feature and pair of its design."""
    cells = {str(design): design.cells for design in designs()}
    return rows.assign(cell=rows.design.map(cells)).explode("cell")


def _quantities(records):
    rows = pd.DataFrame(
        (r["design"], r["replicate"], name, covered, r["miss"][name])
        for r in records
        for name, covered in r["covered"].items()
    )
    rows.columns = ["design", "replicate", "quantity", "covered", "miss"]
    return rows.assign(call=rows.quantity.str.partition(":")[0])


def coverage(records, by="call"):
    """A row for each cell and each ``"call"`` or ``"quantity"``, the least covered first.

    The tables are the independent units. ``p`` is the chance of covering as little if the
    coverage were `COVERAGE`; it takes a table as one trial, which errs on the large side.
    """
    tables = _quantities(records).groupby(["design", "replicate", by]).covered.mean().reset_index()
    found = _by_cell(tables).groupby(["cell", by]).covered.agg(covered="mean", se="sem", n="size")
    found["p"] = stats.binom.cdf(np.round(found.covered * found.n), found.n, COVERAGE)
    return found.sort_values(["covered", "p"])


def widths(records):
    """Each interval's width over the one that its errors call for, the widest first.

    Left out are scales, whose intervals are lopsided, and new responses, which may be discrete.
    """
    rows = _quantities(records)
    slopes = rows.quantity.str.replace(r"^summary: (\d~)?", "", regex=True).isin(_SLOPES)
    rows = rows[slopes | rows.call.isin(["effects", "average"]) | rows.quantity.eq("predict: mean")]
    found = _by_cell(rows).groupby(["cell", "quantity"]).miss.agg(miss="mean", n="size")
    found["width"] = 1 / (stats.norm.ppf(0.95) * np.sqrt(found.pop("miss")))
    found["p"] = stats.chi2.cdf(found.n * (WIDTH / found.width) ** 2, found.n)
    return found.sort_values("width", ascending=False)


def false_alarms(records):
    """The share of each cell's fits that `checks` objects to, the largest first."""
    fitted = [(r["design"], bool(r["objections"])) for r in records if "refused" not in r]
    rows = _by_cell(pd.DataFrame(fitted, columns=["design", "objected"]))
    found = rows.groupby("cell").objected.agg(objected="mean", n="size")
    found["p"] = stats.binom.sf(np.round(found.objected * found.n) - 1, found.n, FALSE_ALARMS)
    return found.sort_values(["objected", "n"], ascending=False)


def beyond_chance(table, level=0.05):
    """The cells that miss their target, with the false discovery rate held at ``level``."""
    return table[stats.false_discovery_control(table.p) < level]
