"""Linear and logistic regression on Parquet tables that outgrow the workers' memory.

Each time is set beside that of one plain pass, which reads the same table and sums its columns.

    python -m benchmarks.large_tables [--rows 2000000 6000000 20000000] [--folder DIR]
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import bayesreg as br
from benchmarks.harness import peak_gigabytes

ROWS = (2_000_000, 6_000_000, 20_000_000)
FILE_ROWS = 250_000
# With a response, each model reads 20 columns.
SLOPES = pd.Series(np.linspace(-0.5, 0.5, 19), [f"x{k}" for k in range(19)])
INTERCEPT = -0.5
WORKERS, WORKER_MEMORY = 2, "1GB"
MOST_LINEAR, MOST_LOGISTIC, MOST_PASSES, MOST_CLIENT_MB = 3, 15, 8, 1000


class Result(NamedTuple):
    """Seconds and passes at one size; ``worst_z`` is the largest error in posterior sds."""

    rows: int
    plain: float
    linear: float
    linear_passes: float
    logistic: float
    logistic_passes: float
    pareto_k: float
    worst_z: float


def write(path: Path, number: int, rows: int) -> None:
    rng = np.random.default_rng(number)
    table = pd.DataFrame(rng.standard_normal((rows, len(SLOPES))), columns=SLOPES.index)
    eta = INTERCEPT + table @ SLOPES
    table["amount"] = eta + rng.standard_normal(rows)
    table["event"] = (rng.random(rows) < special.expit(eta)).astype(float)
    table.to_parquet(partial := path.with_suffix(".partial"), index=False)
    partial.rename(path)


def files(client, folder: Path, rows: int) -> list[str]:
    """The files of a table of ``rows`` rows. Smaller tables share those of larger ones."""
    sizes = [min(FILE_ROWS, rows - start) for start in range(0, rows, FILE_ROWS)]
    paths = [folder / f"part-{k:04}-{size}.parquet" for k, size in enumerate(sizes)]
    jobs = [(p, k, sizes[k]) for k, p in enumerate(paths) if not p.exists()]
    client.gather([client.submit(write, *job, pure=False) for job in jobs])
    return list(map(str, paths))


def timed(client, call, partitions: int):
    """The result, its seconds, and how often the workers read the whole table for it."""
    from dask.utils import key_split
    from distributed import get_task_stream

    with get_task_stream(client) as tasks:
        start = time.perf_counter()
        found = call()
        seconds = time.perf_counter() - start
    reads = sum("read" in key_split(task["key"]) for task in tasks.data)
    if not reads:
        raise RuntimeError("No task read Parquet; Dask may have renamed those tasks.")
    return found, seconds, reads / partitions


def measure(client, paths: list[str], rows: int, repeats: int) -> Result:
    import dask.dataframe as dd

    def table(response: str):
        return dd.read_parquet(paths, columns=[*SLOPES.index, response], split_row_groups=False)

    # Each call starts from the file names, so it includes learning the design.
    calls = {
        "plain": lambda: table("amount").sum().compute(),
        "linear": lambda: br.linear("amount ~ .", table("amount")).fit("exact", progress=False),
        "logistic": lambda: br.logistic("event ~ .", table("event")).fit("laplace", progress=False),
    }
    runs = [{k: timed(client, c, len(paths)) for k, c in calls.items()} for _ in range(repeats)]
    seconds = {name: float(np.median([run[name][1] for run in runs])) for name in calls}
    (linear, _, linear_passes), (logistic, _, passes) = runs[0]["linear"], runs[0]["logistic"]
    truth = pd.concat([pd.Series({"Intercept": INTERCEPT}), SLOPES])
    draws = [fit.draws()[truth.index] for fit in (linear, logistic)]
    return Result(
        rows,
        seconds["plain"],
        seconds["linear"],
        linear_passes,
        seconds["logistic"],
        passes,
        logistic.diagnostics().pareto_k,
        max(((d.mean() - truth) / d.std()).abs().max() for d in draws),
    )


def show(results: list[Result], client_peak: float, worker_peak: float) -> None:
    print(
        "| Rows | Plain pass | Linear | Ratio | Passes | Logistic | Ratio | Passes "
        "| Seconds per million rows (linear, logistic) | Pareto k | Largest error in sds |"
    )
    print("|" + " ---: |" * 11)
    for r in results:
        rates = f"{r.linear / r.rows * 1e6:.2f}, {r.logistic / r.rows * 1e6:.2f}"
        print(
            f"| {r.rows:,} | {r.plain:.2f} s "
            f"| {r.linear:.2f} s | {r.linear / r.plain:.1f} | {r.linear_passes:.2f} "
            f"| {r.logistic:.2f} s | {r.logistic / r.plain:.1f} | {r.logistic_passes:.2f} "
            f"| {rates} | {r.pareto_k:.2f} | {r.worst_z:.1f} |"
        )
    last = results[-1]
    print(f"\nAt {last.rows:,} rows, on {WORKERS} workers capped at {WORKER_MEMORY} each:")
    for label, found, most in (
        ("linear time over a plain pass", last.linear / last.plain, MOST_LINEAR),
        ("logistic time over a plain pass", last.logistic / last.plain, MOST_LOGISTIC),
        ("logistic passes", last.logistic_passes, MOST_PASSES),
        ("the client's peak memory in MB", client_peak, MOST_CLIENT_MB),
    ):
        print(f"- {label}: {found:.1f} (at most {most}: {'met' if found <= most else 'MISSED'})")
    print(f"- a worker's peak memory in MB: {worker_peak:.1f}")


def main(argv: list[str] | None = None) -> int:
    from distributed import Client, LocalCluster

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=ROWS)
    parser.add_argument("--folder", type=Path, help="keep the Parquet files here, and reuse them")
    parser.add_argument("--repeats", type=int, default=3, help="the median time is shown")
    options = parser.parse_args(argv)
    if min(options.rows) < 1000 or options.repeats < 1:
        parser.error("--rows must be at least 1000, and --repeats at least 1")
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=WORKER_MEMORY,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Else its status page takes 8787.
    )
    place = nullcontext(options.folder) if options.folder else tempfile.TemporaryDirectory()
    with place as name, cluster, Client(cluster) as client:
        (folder := Path(name).resolve()).mkdir(parents=True, exist_ok=True)
        tables = {rows: files(client, folder, rows) for rows in sorted(options.rows)}
        # Imports and compiled code are loaded once per process, so they are left out of the times.
        first = min(tables)
        measure(client, tables[first][: 2 * WORKERS], first, 1)
        results = [measure(client, paths, rows, options.repeats) for rows, paths in tables.items()]
        workers = max(client.run(peak_gigabytes).values())
    show(results, 1000 * peak_gigabytes(), 1000 * workers)
    return 0


if __name__ == "__main__":
    sys.exit(main())
