"""Write the files that hold a release: its public names, and small fits with their numbers.

Run it once per release, with that release's own code on the path:

    python scripts/release_fixtures.py tests/files/released/NAME
"""

import json
import sys
import warnings
from pathlib import Path

import bayesreg as br

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import released


def main(folder: Path) -> None:
    """Fit, save and measure each case. An existing folder is never written again."""
    folder.mkdir(parents=True)
    (folder / "surface.json").write_text(json.dumps(released.surface(), indent=1) + "\n")
    train, new = released.tables()
    new.to_json(folder / "new.json", double_precision=15)
    expected = {}
    for name, (formula, building, fitting) in released.cases().items():
        fitting = {"draws": 20, "chains": 2} | fitting
        include_data = fitting.pop("include_data", True)
        fit = br.glm(formula, train, **building).fit(**fitting)
        fit.save(folder / f"{name}.nc", include_data=include_data)
        expected[name] = released.numbers(released.load(folder, name), released.new_rows(folder))
    lines = (f"{json.dumps(name)}: {json.dumps(numbers)}" for name, numbers in expected.items())
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", br.BayesRegWarning)
    main(Path(sys.argv[1]))
