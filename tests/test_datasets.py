from importlib import resources

import pandas as pd
import pytest
import statsmodels.datasets

from bayesreg import datasets
from bayesreg.base.errors import BayesRegError


def test_anes96_equals_its_source():
    table = datasets.load("anes96")
    source = statsmodels.datasets.anes96.load_pandas().data
    pd.testing.assert_frame_equal(table.astype(float), source, rtol=1e-15)
    assert (table.drop(columns="logpopul").dtypes == "int64").all()


def test_penguins_keeps_its_published_counts_and_gaps():
    table = datasets.load("penguins")
    assert table.isna().sum().to_dict() == {
        "species": 0,
        "island": 0,
        "bill_length_mm": 2,
        "bill_depth_mm": 2,
        "flipper_length_mm": 2,
        "body_mass_g": 2,
        "sex": 11,
        "year": 0,
    }
    assert table.species.value_counts().to_dict() == {"Adelie": 152, "Gentoo": 124, "Chinstrap": 68}
    assert table.body_mass_g.mean() == pytest.approx(4201.754, abs=5e-4)


def test_smoking_keeps_its_arms_and_its_censoring():
    table = datasets.load("smoking")
    assert table.shape == (125, 14)
    assert table.notna().all(axis=None)
    assert table.grp.value_counts().to_dict() == {"patchOnly": 64, "combination": 61}
    assert table.ttr[table.relapse == 0].tolist() == [182] * 36
    assert (table.ttr == 0).sum() == 12


def test_every_bundled_file_is_listed_and_credited():
    folder = resources.files(datasets)
    files = sorted(file.name for file in folder.iterdir() if file.name.endswith(".csv"))
    assert files == [f"{name}.csv" for name in datasets.names()]
    sections = folder.joinpath("CREDITS.md").read_text("utf-8").split("\n## ")[1:]
    credited = [s.split()[0] for s in sections if "Credit:" in s and "Licence:" in s]
    assert sorted(credited) == files


def test_changing_a_loaded_table_leaves_the_next_one_alone():
    first = datasets.load("anes96")
    first.loc[0, "age"] = -1
    assert datasets.load("anes96").loc[0, "age"] == 36


@pytest.mark.parametrize("name", ["penguin", "../py", None, 3, ["penguins"]])
def test_an_unknown_name_lists_the_known_ones(name):
    with pytest.raises(BayesRegError, match="Expected one of: 'anes96', 'penguins', 'smoking'"):
        datasets.load(name)
