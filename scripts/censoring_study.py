"""Measure how often the checks object to right models of censored rows.

python scripts/censoring_study.py RUNS
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from censored_tables import RIGHT, count_objections

if __name__ == "__main__":
    runs = int(sys.argv[1])
    for family, way, share, options in RIGHT:
        count = count_objections(family, way, share, options, runs)
        print(f"{count:3} of {runs}  {family}, {way}, {share:.0%} seen {options}", flush=True)
