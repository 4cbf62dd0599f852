"""Run the benchmarks, and print their results as Markdown tables."""

import argparse
import platform
from importlib.metadata import version

from benchmarks import (
    first_answers,
    fits,
    growth,
    job,
    loops,
    one_row,
    reading,
    smooths,
    suggestions,
    terms,
)
from benchmarks.workloads import WORKLOADS


def _large_tables(options):
    from benchmarks import large_tables

    print("\n## Tables on Dask\n")
    large_tables.main([])


SUITES = {
    "first": first_answers.run,
    "fits": fits.run,
    "job": job.run,
    "growth": growth.run,
    "terms": terms.run,
    "smooths": smooths.run,
    "suggest": suggestions.run,
    "one-row": one_row.run,
    "reading": reading.run,
    "loops": loops.run,
    "dask": _large_tables,
}
# What docs/performance.md shows. The rest have their figures on other pages.
_USUAL_SUITES = [name for name in SUITES if name not in ("suggest", "reading", "dask")]
_USUAL_WORKLOADS = ["sleepstudy", "contraception", "grouseticks", "verbagg"]
_USUAL_WORKLOADS += ["logistic-50k", "groups-20k", "insteval", "kidiq", "wells", "poisson"]
_USUAL_WORKLOADS += ["ordinal", "categorical", "zero-inflated", "censored"]
_USUAL_WORKLOADS += ["smooths", "smooths-binary"]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=_USUAL_SUITES)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=_USUAL_WORKLOADS)
    parser.add_argument(
        "--limit", type=float, default=400, help="the most seconds for a peer; 0 runs none"
    )
    parser.add_argument("--against", help="a commit to time too, in fits, job and loops")
    options = parser.parse_args()
    names = ("bayesreg", "pymc", "nutpie", "bambi", "numpyro")
    print(platform.machine(), *(f"{name} {version(name)}" for name in names), sep=", ")
    for suite in options.suites:
        SUITES[suite](options)


if __name__ == "__main__":
    main()
