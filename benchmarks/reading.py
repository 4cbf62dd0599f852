"""How long `read_table` takes, against `pandas.read_csv` on the same file in the same run."""

import csv
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness

_ROWS, _COLUMNS, _REPEATS = 200_000, 10, 7


def _files():
    """Each file's title, its table, and the options that write it and that pandas needs."""
    rng = np.random.default_rng(0)
    floats = pd.DataFrame(rng.normal(size=(_ROWS, _COLUMNS))).add_prefix("x")
    mixed = floats.round(3).assign(
        x0=np.arange(_ROWS),
        x1=rng.poisson(4, _ROWS),
        x2=rng.choice(["control", "low dose", "high dose"], _ROWS),
        x3=rng.choice(["yes", "no"], _ROWS),
        x4=floats["x4"].round(2).mask(rng.random(_ROWS) < 0.05),
    )
    yield "17-digit floats", floats, {}, {}
    yield "4-decimal floats", floats.round(4), {}, {}
    yield "Whole numbers", (1000 * floats).astype(int), {}, {}
    yield "Numbers, labels and gaps", mixed, {"na_rep": "NA"}, {}
    yield "The same, with quotes", mixed, {"quoting": csv.QUOTE_NONNUMERIC}, {}
    yield "The same, with CRLF", mixed, {"lineterminator": "\r\n"}, {}
    german = {"sep": ";", "decimal": ","}
    yield "The same, with decimal commas", mixed, german, german


def run(_options=None):
    """Print the best of several alternating runs of each reader."""
    import bayesreg as br

    title = f"Reading a CSV file of {_ROWS:,} rows by {_COLUMNS} columns"
    harness.heading(title, "File", "MB", "pandas, s", "read_table, s", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, table, writing, reading in _files():
            table.to_csv(path, index=False, **writing)
            times = [
                (
                    harness.timed(pd.read_csv, path, **reading)[0],
                    harness.timed(br.read_table, path)[0],
                )
                for _ in range(_REPEATS)
            ]
            theirs, ours = np.min(times, axis=0)
            size = f"{path.stat().st_size / 1e6:.0f}"
            harness.row(name, size, f"{theirs:.2f}", f"{ours:.2f}", f"{ours / theirs:.1f}")


if __name__ == "__main__":
    run()
