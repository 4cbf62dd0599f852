"""Every kind of row source answers the same three calls."""

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import simulated
from dask_tables import count_passes, cut

import bayesreg as br
from bayesreg.errors import BayesRegError
from bayesreg.posterior.prediction import predictive_of

TABLE = simulated.table(n=200)
EDGES = (3, 3, 120)


def total(rows):
    return rows.counts @ rows.response


def doubled(rows):
    return pd.Series(2 * rows.response, rows.index)


def empty():
    return pd.Series(dtype=float)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("lazy", [True, False])
def test_reduce_map_and_sample_see_every_row(lazy, training):
    table = cut(TABLE, EDGES) if lazy else TABLE
    source = br.linear("y ~ x", table, weights="w")._spec.open(None if training else table)
    assert source.out_of_core == lazy == (source.rows is None)
    assert source.reduce("Adding", total, sum) == pytest.approx(TABLE.w @ TABLE.y)
    mapped = source.map(doubled, empty)
    np.testing.assert_array_equal(mapped.compute() if lazy else mapped, 2 * TABLE.y)
    assert list(source.sample("g").column("g")) == list(TABLE.g)


def test_opening_and_mapping_take_no_pass_and_reducing_takes_one():
    table, passes = count_passes(cut(TABLE, EDGES))
    source = br.linear("y ~ x", TABLE)._spec.open(table)
    source.map(doubled, empty)
    assert passes() == 0
    source.reduce("Adding", total, sum)
    assert passes() == 1


def test_rows_that_were_not_saved_refuse_every_call(tmp_path):
    br.linear("y ~ x", TABLE).fit("exact").save(tmp_path / "fit.nc", include_data=False)
    source = br.load(tmp_path / "fit.nc").model._spec.source
    for call in (
        lambda: source.reduce("Adding", total, sum),
        lambda: source.map(doubled, empty),
        source.sample,
        source.all_rows,
    ):
        with pytest.raises(BayesRegError, match="not saved"):
            call()


@pytest.mark.parametrize("parameter", [None, "sigma"], ids=["closed form", "draws"])
def test_a_predictive_travels_without_the_training_rows(parameter):
    fit = br.linear("y ~ x", simulated.table(n=50_000)).fit("exact", draws=25)
    assert len(cloudpickle.dumps(predictive_of(fit._posterior, 0, parameter))) < 100_000


@pytest.mark.filterwarnings("ignore:Dropped 1")
def test_an_outside_column_follows_the_kept_rows_under_a_repeated_index():
    table = TABLE.assign(x=TABLE.x.mask(TABLE.index == 4)).set_axis(np.arange(200) // 2)
    sample = br.linear("y ~ x", table, missing="drop")._spec.source.sample("g")
    assert list(sample.column("g")) == list(TABLE.g.drop(4))
