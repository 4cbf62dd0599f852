"""Measure how often `Fit.suggest` puts a planted remedy first, and leaves a right model alone.

    python scripts/suggest_study.py ROUNDS [FIRST_SEED]

Each round prints the tables of docs/suggest.md as they then stand, and its misses on stderr.
"""

import sys
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import bayesreg as br

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import misfits

RIGHT_PER_ROUND = 2
PLAIN, BEND, PRODUCT = "y ~ x + z + g", "y ~ s(x) + z + g", "y ~ x + z + g + x:z"
# A misfit of tests/misfits.py in a variant; and the formula and any new family that mend it.
SINGLE = [
    *(("bend", v, BEND, None) for v in ("gaussian", "logit", "poisson", "gamma", "ordinal")),
    ("wave", "gaussian", BEND, None),
    *(("interaction", v, PRODUCT, None) for v in ("gaussian", "logit", "negativebinomial")),
    ("interaction", "censored weibull", PRODUCT, None),
    ("fan", "gaussian", f"{PLAIN}; sigma ~ z", None),
    ("fan", "gamma", f"{PLAIN}; alpha ~ z", None),
    ("spread by level", "gaussian", f"{PLAIN}; sigma ~ g", None),
    ("tails", "gaussian", PLAIN, "studentt"),
    ("dispersion", "poisson", PLAIN, "negativebinomial"),
    ("dispersion", "binomial", PLAIN, "betabinomial"),
    ("zeros", "poisson", PLAIN, "zeroinflated_poisson"),
    ("zeros", "negativebinomial", PLAIN, "zeroinflated_negativebinomial"),
    ("groups", "gaussian", f"{PLAIN} + (1 | id)", None),
]


def others(seed: int) -> list[tuple[str, pd.Series, str, str, str]]:
    """Further misfits: each one's name, response, fitted family, and right formula and family."""
    data, rng = misfits.table(seed=seed), np.random.default_rng([seed, 1])
    x, z, n = data.x, data.z, len(data)
    eta, bend = 1 + 0.5 * x - 0.3 * z + 0.3 * (data.g == "b"), 0.4 * (x**2 - 1)
    fan, gross = np.exp(0.4 * z), np.arange(n) % 100 == 50

    def counts(eta: pd.Series) -> np.ndarray:
        return rng.poisson(np.exp(eta + 0.6) * rng.gamma(2, 1 / 2, n))

    def normal() -> np.ndarray:
        return rng.normal(size=n)

    heavy = rng.standard_t(3, n) / np.sqrt(3)
    shares = special.softmax(np.column_stack([0 * x, 1.5 * x, -0.3 * z]), axis=1)
    levels = (rng.random(n)[:, None] > shares.cumsum(axis=1)).sum(axis=1)
    g, p, nb = "gaussian", "poisson", "negativebinomial"
    return [
        (
            "three outliers",
            eta + normal() + 12 * gross * rng.choice([-1, 1], n),
            g,
            PLAIN,
            "studentt",
        ),
        ("three outliers", rng.poisson(np.exp(eta)) + 60 * gross, p, PLAIN, nb),
        ("log scale", np.exp(eta + 0.6 * normal()), g, PLAIN, "lognormal"),
        ("odds that are not proportional", levels, "ordinal", PLAIN, "categorical"),
        ("two misfits", eta + bend + 0.56 * x * z + normal(), g, f"{BEND} + x:z", g),
        ("two misfits", eta + bend + fan * normal(), g, f"{BEND}; sigma ~ z", g),
        ("two misfits", eta + bend + heavy, g, BEND, "studentt"),
        ("two misfits", counts(eta + 0.4 * x * z), p, PRODUCT, nb),
        ("two misfits", counts(eta + 0.5) * (rng.random(n) > 0.3), p, PLAIN, f"zeroinflated_{nb}"),
    ]


def terms(formula: str) -> set[tuple[str, str]]:
    """Each term with its parameter, whatever their order or a smooth's k."""
    parts = (part.split(" ~ ") for part in formula.replace("z:x", "x:z").split("; "))
    return {
        (left, t.split(",")[0].rstrip(")")) for left, right in parts for t in right.split(" + ")
    }


def judge(model: br.Model, formula: str, family: str, case: str) -> tuple[bool, bool]:
    """Whether the first row is just the planted model, and whether it at least contains that."""
    table = model.fit().suggest()
    first = terms(table.formula[0]) if len(table) and table.family[0] == family else set()
    if first != terms(formula):
        tried = (list(row.values())[:-1] for row in table.attrs["tried"])
        print(case, table.attrs["failed"], *tried, sep="\n    ", file=sys.stderr)
    return first == terms(formula), first >= terms(formula)


def main(rounds: int, start: int = 0) -> None:
    """Run the rounds."""
    warnings.simplefilter("ignore", br.BayesRegWarning)
    planted: dict[str, list[tuple[bool, bool]]] = defaultdict(list)
    right: list[tuple[bool, bool]] = []
    for seed in range(start, start + rounds):
        for misfit, variant, formula, family in SINGLE:
            model = misfits.model(variant, misfits.table(variant, misfit, seed))
            case = f"{misfit}, {variant}, seed {seed}"
            planted[misfit].append(judge(model, formula, family or model.family, case))
        for misfit, y, fitted, formula, family in others(seed):
            model = br.glm(PLAIN, misfits.table(seed=seed).assign(y=y), family=fitted)
            planted[misfit].append(judge(model, formula, family, f"{formula}, {family}, {seed}"))
        for variant in misfits.VARIANTS:
            for k in range(seed * RIGHT_PER_ROUND, (seed + 1) * RIGHT_PER_ROUND):
                table = misfits.model(variant, misfits.table(variant, seed=k)).fit().suggest()
                right.append((table.empty, not table.attrs["failed"]))
                if not table.empty:
                    print(f"right, {variant}, seed {k}", table, sep="\n", file=sys.stderr)
        print(f"\nAfter {seed + 1 - start} rounds:\n| Misfit | First | First, with more |")
        every = [run for runs in planted.values() for run in runs]
        for misfit, runs in [*planted.items(), ("all", every)]:
            exactly, within = np.sum(runs, axis=0)
            print(f"| {misfit} | {exactly}/{len(runs)} | {within - exactly} |")
        empty, passed = np.sum(right, axis=0)
        print(f"Right models: {empty}/{len(right)} empty; {passed} passed the checks.", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
