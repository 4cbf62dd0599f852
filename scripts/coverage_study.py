"""How often the 90% intervals hold the truth, and the checks object to a right model.

Each table's record is appended to a file, so a study can be stopped, extended or run in parts:

    python scripts/coverage_study.py out/coverage.jsonl --tables 100
"""

import argparse
import json
import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from instrument import study
from instrument.designs import designs


def read(path: Path) -> list[dict]:
    """The records so far."""
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def report(records: list[dict]) -> None:
    """Print the worst cells of each kind, and those that miss their target beyond chance."""
    refused = sorted({record["design"] for record in records if "refused" in record})
    print(f"{len(records):,} tables. Designs with a refusal:", *refused or ["none"], sep="\n  ")
    for title, table in {
        "Coverage of each call": study.coverage(records),
        "Coverage of each quantity": study.coverage(records, "quantity"),
        "Width": study.widths(records),
        "False alarms": study.false_alarms(records),
    }.items():
        missed = study.beyond_chance(table)
        print(f"\n{title}: the worst 10 of {len(table):,} cells", table[:10].to_string(), sep="\n")
        print(f"{len(missed)} miss the target beyond chance")
        if len(missed):
            print(missed[:10].to_string())


def main() -> None:
    """Run the tables that the file lacks, and report on all that it has."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path)
    parser.add_argument("--tables", type=int, default=100, help="for each design")
    parser.add_argument("--only", default="", help="a pattern that a design's name must have")
    parser.add_argument("--part", default="1/1", help="such as 2/4, for one of four processes")
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--chains", type=int, default=4)
    args = parser.parse_args()
    part, parts = map(int, args.part.split("/"))
    chosen = [design for design in designs() if re.search(args.only, str(design))]
    done = {(record["design"], record["replicate"]) for record in read(args.records)}
    args.records.parent.mkdir(parents=True, exist_ok=True)
    for replicate in range(args.tables):
        for design in chosen[part - 1 :: parts]:
            if (str(design), replicate) not in done:
                record = study.run(design, replicate, draws=args.draws, chains=args.chains)
                with args.records.open("a") as file:
                    file.write(json.dumps(record) + "\n")
    report(read(args.records))


if __name__ == "__main__":
    main()
