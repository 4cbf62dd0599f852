"""Measure how often `Fit.checks` names a misfit, and how often a right model draws an objection.

    python scripts/misfit_study.py ROUNDS

Each round takes about a minute, and prints the counts so far; docs/checks.md has the totals.
"""

import sys
import warnings
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import bayesreg as br
from bayesreg.report import findings, verdict

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import misfits

RIGHT_PER_ROUND = 5
SHOWN = [misfit for misfit in misfits.MISFITS if misfit != "wave"]
# These fill the report's page and take most of its time, but no grade depends on them.
UNGRADED = ["ppc", "typicality", "log_evidence", "effects", "odds_ratios", "influence", "r2"]


def objects(variant: str, seed: int) -> bool:
    """Whether the report of a default fit, with 100 held-out rows, has a grade below good."""
    data = misfits.table(variant, seed=seed, n=400)
    fit = misfits.model(variant, data[:300]).fit(progress=False)
    with ExitStack() as stack:
        for name in UNGRADED:
            stack.enter_context(mock.patch.object(br.Fit, name, side_effect=br.BayesRegError("")))
        answers = verdict.of(findings.gather(fit, data[300:]))
    if bad := [str(answer) for answer in answers if answer.grade != "good"]:
        print(variant, seed, *bad, file=sys.stderr)
    return bool(bad)


def failures(variant: str, misfit: str | None, seed: int) -> list[str]:
    """The checks that fail on one table of 300 rows."""
    model = misfits.model(variant, misfits.table(variant, misfit, seed))
    return misfits.failed(misfits.fit(model, draws=200).checks())


def main(rounds: int) -> None:
    """Run the rounds."""
    warnings.simplefilter("ignore", br.BayesRegWarning)
    results: dict[tuple[str, str], list[bool]] = defaultdict(list)
    columns = ["checks object", "report objects", *SHOWN]
    for k in range(rounds):
        for variant in misfits.VARIANTS:
            for seed in range(k * RIGHT_PER_ROUND, (k + 1) * RIGHT_PER_ROUND):
                results[variant, "checks object"].append(bool(failures(variant, None, seed)))
            results[variant, "report objects"].append(objects(variant, k))
            for misfit in SHOWN:
                label, variants = misfits.MISFITS[misfit]
                if variant in variants:
                    results[variant, misfit].append(label in failures(variant, misfit, k))
        print(f"\nAfter {k + 1} rounds:\n| Family | {' | '.join(columns)} |")
        for name, pooled in [*((v, [v]) for v in misfits.VARIANTS), ("all", misfits.VARIANTS)]:
            cells = ([hit for v in pooled for hit in results[v, c]] for c in columns)
            shown = (f"{sum(cell)}/{len(cell)}" if cell else "" for cell in cells)
            print(f"| {name} | {' | '.join(shown)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
