"""The records of the file format change only with its version, and are validated."""

import json
from pathlib import Path

import msgspec
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.storage import container, schema

FOLDER = Path(__file__).parents[1] / "files" / f"format-{schema.FORMAT_VERSION}"
KINDS = {"regression": schema.Regression, "latent": schema.Latent}
DATA = pd.DataFrame({"y": [1, 3, 2, 5, 4, 7], "x": range(6), "g": list("ababab"), "w": 2})


def json_schema():
    """The JSON Schema of each kind of file, without the names and docstrings of the records."""
    kinds, records = msgspec.json.schema_components(KINDS.values(), ref_template="{name}")

    def inline(node):
        if isinstance(node, list):
            return [inline(item) for item in node]
        if not isinstance(node, dict):
            return node
        record = records.get(node.get("$ref"), {})
        kept = {k: v for k, v in record.items() if k not in ("title", "description")}
        merged = kept | {k: v for k, v in node.items() if k != "$ref"}
        return {k: sorted(v) if k == "required" else inline(v) for k, v in merged.items()}

    return json.loads(json.dumps(dict(zip(KINDS, map(inline, kinds), strict=True))))


def test_the_records_change_only_with_the_format_version():
    assert json_schema() == json.loads((FOLDER / "schema.json").read_text()), (
        "The file format changed. Raise schema.FORMAT_VERSION, add a step to migrations.py, and "
        "record the new version with `python tests/storage/test_schema.py`."
    )


@pytest.fixture(scope="module")
def fit():
    return br.linear("y ~ x + g", DATA).fit("exact", draws=10)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.update(censored="c"), "unknown field `censored`"),
        (lambda model: model.pop("offsets"), "missing required field `offsets`"),
        (lambda model: model.update(offsets="xz"), r"got `str`.*\$.model.offsets"),
        (lambda model: model["scales"].update(spread=None), r"\$.model.scales.spread"),
        (lambda model: model["design"]["factors"][1].update(levels=[1]), r"factors\[1\].levels"),
    ],
)
def test_a_key_that_does_not_fit_is_named(fit, change, message, tmp_path):
    fit.save(path := tmp_path / "fit.nc")
    tree, about = container.read(path)
    change(about["model"])
    container.write(path, tree, "regression", about)
    with pytest.raises(br.BayesRegError, match=f"is damaged.*{message}"):
        br.load(path)


def test_text_of_any_type_is_saved(tmp_path):
    class Text(str):
        pass

    model = br.linear(Text("y ~ x"), DATA, weights=Text("w"))
    model.fit("exact", draws=10).save(tmp_path / "fit.nc")
    assert br.load(tmp_path / "fit.nc").model.formula == "y ~ x"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / "schema.json").open("x") as file:  # A recorded version is never written again.
        print(json.dumps(json_schema(), indent=1, sort_keys=True), file=file)
