"""Stata, SPSS, SAS and R files. tests/files/statistical/write.R shows what each one holds."""

import gzip
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import bayesreg as br
from bayesreg import BayesRegError, DataWarning, read_table
from bayesreg.base import limits
from bayesreg.cli import main

FILES = Path(__file__).parents[1] / "files" / "statistical"
CATALOG = FILES / "formats.sas7bcat"
NAN = np.nan
LABELLED = ["survey.dta", "survey-12.dta", "survey.sav", "survey.zsav"]
LABELLED += ["survey.rds", "survey-ascii.rds", "survey.rda"]
SAS = ["survey.sas7bdat.gz", "survey.xpt"]


def levels(values, *order):
    return pd.Categorical(values, order, ordered=True)


DAYS = ["2020-02-29", "1959-12-31", "NaT", "1600-01-01", "2024-01-01", "2024-01-02"]
SURVEY = pd.DataFrame(
    {
        "wage": [10.5, 12.25, NAN, 9, 30, 0],
        "vote": levels(["Yes", "No", "Yes", "No", "Yes", None], "Yes", "No"),
        "view": levels(
            ["Agree", "Neutral", "Disagree", "Agree", None, "Neutral"],
            *("Disagree", "Neutral", "Agree"),
        ),
        "town": ["Zürich", "Oslo", None, "Oslo", "Bern", "Bern"],
        "day": np.array(DAYS, "M8[us]"),
        "time": np.datetime64("2021-03-04T05:06:07", "us")
        + np.array([0, 500, "NaT", 3_600_000, 86_400_000, 1000], "m8[ms]"),
    }
)
CODES = {"vote": [1, 2, 1, 2, 1, NAN], "view": [10, 2, 1, 10, NAN, 2]}


def survey(name, **options):
    frame = read_table(FILES / name, **options)
    if ".rd" in name:  # Only R records a time zone.
        frame["time"] = frame["time"].dt.tz_convert("UTC").dt.tz_localize(None)
    return frame


@pytest.mark.parametrize("name", LABELLED)
def test_every_format_gives_the_table_that_r_wrote(name):
    frame = survey(name)
    assert_frame_equal(frame, SURVEY, check_exact=True)
    assert frame.attrs == {"labels": {"wage": "Löhne <per hour>", "vote": "Voted"}}
    assert_frame_equal(survey(name, value_labels=False), SURVEY.assign(**CODES))
    assert_frame_equal(survey(name, numbers="view"), SURVEY.assign(view=CODES["view"]))


@pytest.mark.parametrize("name", SAS)
def test_sas_takes_its_value_labels_from_a_catalog(name):
    assert_frame_equal(survey(name), SURVEY.assign(**CODES), check_exact=True)
    assert survey(name).attrs["labels"]["wage"] == "Löhne <per hour>"
    assert_frame_equal(survey(name, catalog=CATALOG), SURVEY.assign(vote=CODES["vote"]))
    with pytest.warns(DataWarning, match="No column .* 'AGREE'"):
        survey(name, catalog=CATALOG, columns=["wage"])
    with pytest.raises(BayesRegError, match="catalog=.*expected a .sas7bcat"):
        survey(name, catalog=FILES / "survey.sav")


@pytest.mark.parametrize("name", [*LABELLED[::2], *SAS])
def test_options_choose_columns_and_missing_values(name):
    missing = {"wage": [0], "town": "Bern", "day": "1600-01-01"}
    frame = read_table(FILES / name, columns=["town", "wage", "day"], na_values=missing)
    expected = SURVEY[["town", "wage", "day"]]
    assert_frame_equal(frame, expected.mask(expected.isin([0, "Bern", SURVEY["day"][3]])))
    assert list(frame.attrs["labels"]) == ["wage"]
    assert read_table(FILES / name, text="wage")["wage"].tolist()[3:] == ["9", "30", "0"]
    with pytest.raises(BayesRegError, match="columns= 'wages'. Did you mean 'wage'"):
        read_table(FILES / name, columns=["wages"])
    with pytest.raises(BayesRegError, match="'town' is in numbers=, but holds the text 'Zürich'"):
        read_table(FILES / name, numbers="town")


def test_missing_values_are_named_by_code_or_label_and_can_be_kept():
    for spelling in (10, "Agree"):
        view = read_table(FILES / "survey.dta", na_values={"view": spelling})["view"]
        assert list(view.cat.categories) == ["Disagree", "Neutral"]
        assert view.isna().sum() == 3
    for name in ("survey.sav", "survey.rds"):
        frame = read_table(FILES / name, keep_values={"view": "Refused", "wage": -7})
        assert list(frame["view"].cat.categories) == ["Disagree", "Neutral", "Agree", "Refused"]
        assert frame["wage"][2] == -7


@pytest.mark.parametrize("name", ["awkward.dta", "awkward.sav"])
def test_partly_labelled_columns_stay_numbers_and_shared_labels_stay_apart(name):
    with pytest.warns(DataWarning, match=r"'age' \(99 = 'Refused'\); 'scale' \(1 = 'Left', 7"):
        frame = read_table(FILES / name)
    assert frame[["age", "scale", "income"]].T.to_numpy().tolist() == [
        [23, 45, 99, 67],
        [1, 4, 7, 2],
        [1, 2, 3, 4],
    ]
    assert frame["job"].tolist() == ["Other (8)", "Nurse", "Other (9)", "Nurse"]
    settled = read_table(FILES / name, na_values={"age": [99]}, text=["scale"])
    assert_series_equal(settled["age"], pd.Series([23, 45, NAN, 67], name="age"))
    assert list(settled["scale"].cat.categories) == ["Left", "2", "4", "Right"]
    assert "labelled_codes" not in read_table(FILES / name, numbers=["age", "scale"]).attrs

    with pytest.warns(DataWarning, match=r"label: 'age' \(99 = 'Refused'\). Read the file with"):
        br.linear("income ~ age", frame)
    assert br.linear("income ~ age", frame[frame["age"] < 99], sigma=1).n_rows == 3
    assert br.linear("income ~ 1 + (1 | age)", frame, sigma=1).n_rows == 4


def test_spss_labels_text_and_holds_durations():
    frame = read_table(FILES / "awkward.sav", columns=["sex", "spell"])
    expected = {
        "sex": levels(["Man", "Woman", None, "x"], "Woman", "Man", "x"),
        "spell": np.array([30, 90_000, "NaT", 0], "m8[s]").astype("m8[us]"),
    }
    assert_frame_equal(frame, pd.DataFrame(expected))


def test_spss_portable(tmp_path):
    frame = pd.DataFrame({"X": [1.5, NAN], "G": ["a", "b"]})
    pyreadstat.write_por(frame, tmp_path / "a.por")
    assert_frame_equal(read_table(tmp_path / "a.por"), frame)


@pytest.mark.parametrize("version", [114, 117, 118, 119])
def test_statas_small_types_are_widened_and_its_periods_are_numbers(version, tmp_path):
    months = pd.to_datetime(["1960-03-01", "2000-01-01"])
    stored = {"small": np.int8([100, 3]), "single": np.float32([0.1, 99.9])}
    stored |= {"month": months, "quarter": months, "year": months, "day": months}
    periods = {"month": "tm", "quarter": "tq", "year": "ty", "day": "td"}
    path = tmp_path / "a.dta"
    pd.DataFrame(stored).to_stata(path, write_index=False, convert_dates=periods, version=version)
    frame = read_table(path, na_values=[99.9], numbers="day")
    assert (frame["small"] ** 2).tolist() == [10_000, 9]
    assert_series_equal(frame["single"], pd.Series([float(np.float32(0.1)), NAN], name="single"))
    assert frame[list(periods)].T.to_numpy().tolist() == [
        [2, 480],
        [0, 160],
        [1960, 2000],
        [60, 14_610],
    ]


def test_a_number_that_is_no_date_is_refused(tmp_path):
    frame = pd.DataFrame({"d": [0, 99_999_999]})
    pyreadstat.write_dta(frame, path := tmp_path / "a.dta", variable_format={"d": "%tdCCYY"})
    with pytest.raises(BayesRegError, match="'d' is formatted as dates.*1e\\+08 is out of range"):
        read_table(path)
    assert read_table(path, na_values=99_999_999)["d"][0] == pd.Timestamp("1960-01-01")


@pytest.mark.parametrize("name", ["survey-12.dta", "survey.xpt", "survey.sav"])
def test_text_in_a_code_page(name, tmp_path):
    content = (FILES / name).read_bytes()
    content = content.replace("Zü".encode(), "Łód".encode("cp1250")).replace("ö".encode(), b"oe")
    (path := tmp_path / name).write_bytes(content)
    assert read_table(path, encoding="cp1250")["town"][0] == "Łódrich"
    if name.endswith(".sav"):
        with pytest.raises(BayesRegError, match="not in the encoding that it states"):
            read_table(path)
    else:
        with pytest.warns(DataWarning, match="read as Windows-1252"):
            assert read_table(path)["town"][0] == "£ódrich"


def test_the_types_of_r():
    with pytest.warns(DataWarning, match="Left out the column 'nested'"):
        frame = read_table(FILES / "types.rds")
    expected = {
        "count": [1, NAN, 3],
        "rank": [1, 2, 3],
        "flag": pd.array([True, None, False]),
        "word": ["NA", None, ""],
        "latin": "é",
        "digits": ["7", None, "100"],
        "arm": pd.Categorical(["placebo", None, "drug"], ["placebo", "drug", "unused"]),
        "size": levels(["small", "large", "small"], "small", "large"),
        "dose": pd.Categorical(["20", "5", "20"], ["5", "20"]),
        "asked": pd.Categorical(["a", "<NA>", "a"], ["a", "<NA>"]),
        "local": pd.Timestamp("2021-07-01 12:00", tz="Europe/Oslo").as_unit("us"),
        "wait": [1.0, 2, 3],
        "id": pd.array([2**53 + 1, None, 5]),
        "z": [-1.0, 0, 1],
        "m.a": [1, 2, 3],
        "m.b": [4, 5, 6],
    }
    assert_frame_equal(frame, pd.DataFrame(expected, ["Ann", "Bo", "Cy"]), check_exact=True)
    assert read_table(FILES / "types.rds", columns="dose", numbers="dose")["dose"].sum() == 45
    arm = read_table(FILES / "types.rds", columns="arm", na_values="drug")["arm"]
    assert list(arm.cat.categories) == ["placebo", "unused"]
    with pytest.raises(BayesRegError, match="'nested' holds lists"):
        read_table(FILES / "types.rds", columns="nested")


def test_numbers_that_r_has_yet_to_convert_to_text_are_spelt_as_r_would():
    frame = read_table(FILES / "deferred.rds").astype(object).fillna("absent")
    assert frame.to_dict("list") == {
        "whole": ["100000", "-2000000", "7", "absent", "0", "1", "2"],
        "level": ["100000", "-2000000", "7", "absent", "0", "1", "2"],
        "real": ["1e+05", "0.333333333333333", "1e-04", "absent", "NaN", "-Inf", "0.3"],
        "id": [str(1234567890123451 + k) for k in range(7)],
    }


def test_a_workspace_names_its_tables_and_runs_no_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = FILES / "workspace.RData"
    with pytest.raises(BayesRegError, match=r"tables 'first', 'second', 'several\$a'.*sheet="):
        read_table(path)
    assert read_table(path, sheet="second").to_dict("list") == {"y": [3, 4]}
    assert read_table(path, sheet="several$a").to_dict("list") == {"x": [1, 2]}
    with pytest.raises(BayesRegError, match="sheet= 'fun'"):
        read_table(path, sheet="fun")
    with pytest.raises(
        BayesRegError, match="cannot parse, as many fitted models.*save just the table"
    ):
        read_table(FILES / "promise.rda")
    with pytest.raises(BayesRegError, match="no data frame, only objects such as 'lm'"):
        read_table(FILES / "model.rds")
    assert list(tmp_path.iterdir()) == []


def test_a_transport_file_names_its_members(tmp_path):
    first, second = ((FILES / name).read_bytes() for name in ("other.xpt", "survey.xpt"))
    (path := tmp_path / "both.xpt").write_bytes(first + second[240:])
    with pytest.raises(BayesRegError, match="tables 'OTHER', 'SURVEY'.*sheet='OTHER'"):
        read_table(path)
    assert read_table(path, sheet="OTHER").to_dict("list") == {"x": [1, 2, 3]}
    assert_frame_equal(read_table(path, sheet="SURVEY"), SURVEY.assign(**CODES))


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("survey.dta", {"sep": ";"}),
        ("survey.dta", {"encoding": "cp1252"}),
        ("survey.dta", {"keep_values": "NA"}),
        ("survey.sav", {"sheet": "a"}),
        ("survey.sav", {"catalog": CATALOG}),
        ("survey.rds", {"sheet": "a"}),
        ("survey.xpt", {"header": None}),
        ("write.R", {"value_labels": False}),
    ],
)
def test_an_option_that_does_not_apply_is_named(name, option):
    with pytest.raises(BayesRegError, match=f"{next(iter(option))}= does not apply"):
        read_table(FILES / name, **option)


@pytest.mark.parametrize("name", [*LABELLED[:-1], *SAS])
def test_a_file_that_is_cut_short_is_refused(name, tmp_path):
    content = (FILES / name).read_bytes()
    content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    for size in (100, len(content) // 2, len(content) - 80, len(content) - 20):
        (path := tmp_path / "cut").write_bytes(content[:size])
        with pytest.raises(BayesRegError, match="cut short"):
            read_table(path)


def test_the_content_decides_the_format(tmp_path):
    assert_frame_equal(read_table(shutil.copy(FILES / "survey.sav", tmp_path / "a.dta")), SURVEY)
    (tmp_path / "b.SAV").write_text("x,y\n1,2\n")
    with pytest.raises(BayesRegError, match="ends in .sav, but its content is not"):
        read_table(tmp_path / "b.SAV")
    with pytest.raises(BayesRegError, match="a SAS catalog .pass it as catalog="):
        read_table(CATALOG)


def test_what_unpacks_beyond_the_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 1e6)
    (tmp_path / "a.rds").write_bytes(gzip.compress(bytes(10**6)))
    with pytest.raises(BayesRegError, match="Unpacking .* the limit is this machine's memory"):
        read_table(tmp_path / "a.rds")
    content = gzip.decompress((FILES / "types.rds").read_bytes())
    short, long = (np.array([n, 1, 1], ">f8").tobytes() for n in (3, 2e9))
    (tmp_path / "b.rds").write_bytes(content.replace(short, long))
    with pytest.raises(BayesRegError, match="sequence of 2,000,000,000 numbers"):
        read_table(tmp_path / "b.rds")


def test_only_stata_needs_no_extra(monkeypatch):
    for library in ("pyreadstat", "rdata"):
        monkeypatch.setitem(sys.modules, library, None)
    assert_frame_equal(survey("survey.dta"), SURVEY)
    for name in ("survey.sav", "survey.rds", *SAS):
        with pytest.raises(BayesRegError, match=r'pip install ".\[files\]"'):
            survey(name)


def test_labelled_columns_in_a_model():
    frame = read_table(FILES / "survey.sav")
    # Yes has the lower code, and is the event all the same.
    voters = br.logistic("vote ~ 1", frame.dropna(subset="vote"))
    assert voters._spec.training.response.tolist() == [1, 0, 1, 0, 1]
    assert voters._spec.column_labels == {"vote": "Voted"}
    frame = frame.dropna(subset="view")
    assert br.glm("view ~ 1", frame, family="ordinal").levels == ["Disagree", "Neutral", "Agree"]
    model = br.linear("x ~ view", frame.assign(x=[1, 2, 4, 8, 3]))
    assert model.parameters[1:3] == ["view[T.Neutral]", "view[T.Agree]"]
    with pytest.raises(BayesRegError, match=r"read it with numbers=\['view'\]"):
        br.linear("view ~ 1", frame)


def labelled_file(path, columns, labels):
    pyreadstat.write_sav(pd.DataFrame(columns), path, variable_value_labels=labels)
    return path


def test_an_indicator_with_one_label_is_a_number_and_negative_codes_are_suspected(tmp_path):
    labels = {"union": {1: "Member"}, "age": {-9: "Refused", 80: "80 or older"}}
    path = labelled_file(tmp_path / "a.sav", {"union": [0, 1, 1], "age": [-9, 30, 80]}, labels)
    assert read_table(path, columns="union")["union"].tolist() == [0, 1, 1]
    with pytest.warns(DataWarning, match=r"na_values=\{'age': \[-9\]\}"):
        read_table(path)


@pytest.mark.parametrize("pair", [("1. Yes", "2. No"), ("Ja", "Nein"), ("Voted", "Didn't vote")])
def test_an_event_that_reads_as_a_no_is_pointed_out(pair, tmp_path):
    labels = {"y": dict(enumerate(pair, 1)), "z": dict(enumerate(pair[::-1]))}
    frame = read_table(labelled_file(tmp_path / "a.sav", {"y": [1, 1, 2], "z": [1, 1, 0]}, labels))
    with pytest.warns(DataWarning, match=f"reads as a no. Pass event='{pair[0]}'"):
        assert br.logistic("y ~ 1", frame)._spec.training.response.tolist() == [0, 0, 1]
    for model in (br.logistic("y ~ 1", frame, event=pair[0]), br.logistic("z ~ 1", frame)):
        assert model._spec.training.response.tolist() == [1, 1, 0]


def test_no_answer_on_an_ordinal_scale_is_pointed_out(tmp_path):
    scale = {-9: "-9. Refused", 1: "Low", 2: "Medium", 3: "High", 8: "Don't know"}
    path = labelled_file(tmp_path / "a.sav", {"y": list(scale) * 5}, {"y": scale})
    with pytest.warns(DataWarning, match="ranks '-9. Refused', .Don't know. on its scale"):
        br.glm("y ~ 1", read_table(path), family="ordinal")
    confirmed = br.glm("y ~ 1", read_table(path), family="ordinal", levels=list(scale.values()))
    assert len(confirmed.levels) == 5
    answers = read_table(path, na_values=[-9, 8]).dropna()
    assert br.glm("y ~ 1", answers, family="ordinal").levels == ["Low", "Medium", "High"]


def test_configs_and_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "study").mkdir()
    for file in ("survey.xpt", CATALOG.name):
        shutil.copy(FILES / file, folder)
    (folder / "run.toml").write_text(
        '[data]\npath = "survey.xpt"\ncatalog = "formats.sas7bcat"\n'
        '[model]\nformula = "wage ~ view"\nmissing = "drop"\n'
        '[fit]\nmethod = "exact"\ndraws = 100\n[output]\nplots = false\n'
    )
    assert main(["run", "study/run.toml", "--out", "o"]) == 0
    summary = json.loads(Path("o/metrics.json").read_text())["models"]["fit"]["summary"]
    assert "view[T.Agree]" in summary
    assert br.load("o/fit.nc").model._spec.column_labels == {"wage": "Löhne <per hour>"}
    capsys.readouterr()

    br.linear("z ~ rank", read_table(FILES / "types.rds", columns=["z", "rank"]), sigma=1).fit(
        "exact", draws=100
    ).save("named.nc")
    reading = ["--columns", "rank", "--no-value-labels"]
    assert main(["predict", "named.nc", str(FILES / "types.rds"), *reading]) == 0
    assert capsys.readouterr().out.splitlines()[1].startswith("Ann,1,")
    assert main(["predict", "named.nc", str(FILES / "types.rds"), "--out", "new.dta"]) == 1
    assert "Cannot write a .dta file" in capsys.readouterr().err
