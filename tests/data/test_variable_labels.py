"""Variable labels follow the columns from a table into a model and its file."""

import pickle

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.data.variable_labels import with_labels
from bayesreg.diagnostics.suggestions.calls import Origin

LABELS = {"y": "Wage <per hour>", "x": "Años", "g": "Region", "w": "Count", "spare": "Unused"}


def table(labels=LABELS):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, 60)
    frame = pd.DataFrame({"y": 2 * x + rng.normal(size=60) / 9, "x": x, "g": list("abcdef") * 10})
    frame = frame.assign(w=2, spare=1.0)
    frame.attrs["labels"] = labels
    return frame


def of(*names):
    return {name: LABELS[name] for name in names}


def test_a_model_keeps_the_labels_of_the_columns_that_it_uses():
    rows = br.split(table().dropna().iloc[1:].assign(z=0).query("x > 1"))[0]
    assert br.linear("y ~ log(x)", rows)._spec.column_labels == of("y", "x")
    model = br.linear("y ~ s(x, k=4) + (1 | g)", rows, weights="w")
    assert model._spec.column_labels == of("y", "x", "g", "w")
    assert br.linear("y ~ 1; sigma ~ x", rows)._spec.column_labels == of("y", "x")
    assert br.linear(rows[["x"]], rows["y"])._spec.column_labels == of("y", "x")
    assert br.nonlinear("y ~ a * x; a ~ 1", rows)._spec.column_labels == of("y", "x")
    rows.loc[rows.index[0], "x"] = np.nan
    with pytest.warns(br.DataWarning, match="Dropped 1"):
        assert br.linear("y ~ x", rows, missing="drop")._spec.column_labels == of("y", "x")


def test_other_rows_keep_the_labels_unless_they_bring_their_own():
    model = br.linear("y ~ x", table())
    assert model.with_data(table({}))._spec.column_labels == of("y", "x")
    relabelled = model.with_data(table({"x": "Years", "g": "Unused"}))
    assert relabelled._spec.column_labels == of("y") | {"x": "Years"}


@pytest.mark.parametrize("labels", [["y", "x"], "x", None, {"x": 3, "y": " "}])
def test_attrs_of_another_meaning_are_passed_over(labels):
    assert br.linear("y ~ x", table(labels))._spec.column_labels == {}


@pytest.mark.parametrize("include_data", [True, False])
def test_labels_are_saved_and_change_no_draw(include_data, tmp_path):
    fit, bare = (br.linear("y ~ x", table(each)).fit("exact", draws=50) for each in (LABELS, {}))
    pd.testing.assert_frame_equal(fit.summary(), bare.summary(), check_exact=True)
    fit.save(tmp_path / "fit.nc", include_data=include_data)
    spec = br.load(tmp_path / "fit.nc").model._spec
    assert spec.column_labels == of("y", "x")
    if include_data:
        assert Origin(spec).table.attrs["labels"] == of("y", "x")


def test_a_labelled_table_is_copied_and_pickled_as_a_plain_one():
    frame = with_labels(table(), LABELS)
    frame.copy().attrs["labels"]["x"] = "Changed"
    assert frame.attrs["labels"] == LABELS
    assert b"bayesreg" not in pickle.dumps(frame)
