"""Run the benchmarks, and print their results as Markdown tables."""

import argparse
import platform
from importlib.metadata import version

from benchmarks import fits, growth, job, loops, one_row, reading, scripts
from benchmarks.workloads import WORKLOADS


def _large_tables(options):
    from benchmarks import large_tables

    print("\n## Tables on Dask\n")
    large_tables.main([])


SUITES = {
    "fits": fits.run,
    "job": job.run,
    "growth": growth.run,
    "one-row": one_row.run,
    "scripts": scripts.run,
    "reading": reading.run,
    "loops": loops.run,
    "dask": _large_tables,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument(
        "--limit", type=float, default=90, help="seconds after which a peer is stopped; 0 runs none"
    )
    parser.add_argument("--against", default="4ea22c2", help="the baseline commit")
    options = parser.parse_args()
    names = ("bayesreg", "pymc", "nutpie", "bambi", "numpyro")
    print(platform.machine(), *(f"{name} {version(name)}" for name in names), sep=", ")
    for suite in options.suites:
        SUITES[suite](options)


if __name__ == "__main__":
    main()
