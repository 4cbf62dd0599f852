"""A fit in format version 1 keeps the meaning that its formula had, under a title that says so."""

from pathlib import Path

import numpy as np
import pytest
import released
import simulated
from numpy.testing import assert_allclose, assert_array_equal

import bayesreg as br
from bayesreg.storage import container

FOLDER = Path(__file__).parents[1] / "files" / "released" / "4ea22c2"


@pytest.mark.parametrize(("name", "title"), [("minus-on-the-left", "y ~ x"), ("in", "y ~ a + a:x")])
def test_the_title_is_the_model_that_was_fitted(name, title, tmp_path):
    fit, train = released.load(FOLDER, name), released.tables()[0]
    fit.save(tmp_path / "again.nc")
    for each in (fit, br.load(tmp_path / "again.nc")):
        assert each.model.formula == title
        assert repr(each).splitlines()[0].endswith(title)
    again, meant = fit.model.with_data(train), br.linear(title, train)
    assert again.parameters == meant.parameters
    assert_array_equal(simulated.design(again), simulated.design(meant))


def test_folds_are_refitted_with_the_old_response():
    old = released.load(FOLDER, "minus-on-the-left")
    meant = br.linear("y ~ x", released.tables()[0]).fit(old.method, **old.options)
    assert_allclose(old.kfold(3).elpd, meant.kfold(3).elpd, rtol=1e-6)


def test_old_splines_keep_their_basis_on_other_rows():
    with pytest.warns(br.DataWarning, match="collinear"):
        model = released.load(FOLDER, "cr-and-cc").model.with_data(released.tables()[0][:40])
    assert_allclose(simulated.design(model)[:, 1:].reshape(40, 2, 4).sum(axis=2), 1)


@pytest.mark.parametrize(
    ("typed", "change", "title"),
    [
        ("y:y ~ x + offset(o)", {}, "y ~ x + offset(o)"),
        ("y ~ x + offset(o) + offset(o)", {"offsets": ["o", "o"]}, "y ~ x + offset(2 * (o))"),
        ("y ~ x*x + offset( o )", {}, "y ~ x*x + offset( o )"),
    ],
)
def test_text_that_is_read_otherwise_today_still_loads(typed, change, title, tmp_path):
    data, path = simulated.table(n=40), tmp_path / "fit.nc"
    br.linear("y ~ x + offset(o)", data).fit("exact", draws=10).save(path, include_data=False)
    tree, about = container.read(path)
    about["model"] |= {"formula": typed, **change}
    container.write(path, tree, "regression", about | {"format_version": 1})
    model = br.load(path).model
    assert model.formula == title
    offset = model.with_data(data)._spec.rows.offset
    assert_array_equal(offset, np.multiply(data.o, len(about["model"]["offsets"])))
