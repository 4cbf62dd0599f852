import bz2
import datetime
import gzip
import lzma
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from bayesreg import datasets
from bayesreg.base.errors import BayesRegError, DataWarning
from bayesreg.data.reading import delimited, read_table
from bayesreg.data.reading.decoding import decode

NAN = np.nan
CSV = "name,größe,count\nMüller,1234.5,1200\nZoë,-7.25,35\nNone,0.125,\nÅsa,3.0,7\n"
GERMAN = CSV.replace(",", ";").replace(".", ",")
CLEAN = pd.DataFrame(
    {
        "name": ["Müller", "Zoë", "None", "Åsa"],
        "größe": [1234.5, -7.25, 0.125, 3.0],
        "count": [1200, 35, NAN, 7],
    }
)
ROWS = [list(CLEAN), *CLEAN.astype(object).where(CLEAN.notna(), None).to_numpy().tolist()]


@pytest.fixture(params=["csv module", "Arrow"])
def read(tmp_path, request, monkeypatch):
    """Small files lie wholly in the head, so a short head sends their rows through Arrow too."""
    if request.param == "Arrow":
        monkeypatch.setattr(delimited, "_HEAD", 1)

    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


@pytest.fixture
def workbook(tmp_path):
    def workbook(edit=None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        if edit:
            edit(book)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


def same(table, **columns):
    assert_frame_equal(table, pd.DataFrame(columns), check_exact=True)


SAME_TABLE = {
    "plain": CSV,
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "decimal commas": GERMAN,
    "points between thousands": GERMAN.replace("1234", "1.234").replace("1200", "1.200"),
    "spaces between thousands": GERMAN.replace("1234", "1\u202f234").replace("1200", "1 200"),
    "commas between thousands": CSV.replace("1234.5", '"1,234.5"').replace("1200", '"1,200"'),
    "apostrophes": CSV.replace("1200", "1'200"),
    "signs and exponents": CSV.replace("-7.25", "\u2212725E-2").replace("35", "+35"),
    "BOM": CSV.encode("utf-8-sig"),
    "UTF-16": CSV.replace(",", "\t").encode("utf-16"),
    "UTF-32": CSV.encode("utf-32"),
    "loose accents": unicodedata.normalize("NFD", CSV),
    "CRLF": CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "no last line end": CSV.rstrip(),
    "spaces": CSV.replace(",", " ,\u00a0").replace("\n", " \n "),
    "quotes and spaces": '"' + CSV.rstrip("\n").replace(",", '" , "').replace("\n", '"\n"') + '"',
    "empty rows": "\n" + CSV.replace("\n", "\n  \n,,\n"),
    "empty last column": CSV.replace("\n", ",\n"),
    "empty first column": "," + CSV.replace("\n", "\n,"),
    "separator after data rows only": CSV.replace("\n", ",\n").replace(",\n", "\n", 1),
    "title": "Survey, spring wave\n\n" + CSV,
    "padded title": "Survey, spring wave;;\n;;\n" + GERMAN,
    "export details": "Exported:,2024-01-31\nRows:,4\n\n" + CSV,
    "group names": "who,measured,\n" + CSV,
    "Excel's hint": "sep=;\n" + GERMAN,
    "gzip": gzip.compress(CSV.encode(), mtime=0),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_way_of_saving_gives_the_same_table(read, form):
    assert_frame_equal(read(SAME_TABLE[form]), CLEAN, check_exact=True)


@pytest.mark.parametrize("name", datasets.names())
@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ",", "na_rep": "NA"}])
def test_real_data_comes_back_exactly(read, name, style):
    table = datasets.load(name)
    assert_frame_equal(read(table.to_csv(index=False, **style)), table, check_exact=True)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    values=st.lists(st.floats(allow_nan=False), min_size=1, max_size=8),
    style=st.sampled_from([(",", "."), (";", ","), ("\t", "."), (";", ".")]),
)
def test_floats_keep_every_bit(tmp_path_factory, values, style):
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    table = pd.DataFrame({"x": values, "half": 0.5})
    table.to_csv(path, sep=style[0], decimal=style[1], index=False)
    assert_frame_equal(read_table(path), table, check_exact=True)


def test_western_windows_text_is_read_with_a_notice(read):
    with pytest.warns(DataWarning, match="Windows-1252.*encoding='cp1252'"):
        assert_frame_equal(read(CSV.encode("cp1252")), CLEAN)
    assert_frame_equal(read(CSV.encode("cp1252"), encoding="cp1252"), CLEAN)


def test_another_code_page_gets_the_notice_that_names_the_one_assumed(read):
    content = "g,x\nМосква,1\n".encode("cp1251")
    with pytest.warns(DataWarning, match="Windows-1252.*'cp1251'"):
        read(content)
    same(read(content, encoding="cp1251"), g=["Москва"], x=[1])


SMALL = ["x\n1\n", "é\n1\n", "x\né\n", "m²;°C\n1;2\n", "%,€\n5,£5\n", '#\t"l’été"\r\n1\t½']


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_the_smallest_unicode_files_are_decoded_without_a_word(encoding):
    for text in [*SMALL, "g,x\nМосква,≥5\n", "名,x\n東京,1\n", "x,g\n" + "1,a\n" * 5000 + "2,ß\n"]:
        assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("text", [*SMALL[1:], "x,g\n" + "1,a\n" * 5000 + "2,ß\n"], ids=range(6))
@pytest.mark.parametrize("end", ["", "\n", "\0\0"])
def test_one_accent_is_enough_for_windows_text_of_any_length(text, end):
    with pytest.warns(DataWarning, match="Windows-1252"):
        assert decode((text + end).encode("cp1252")) == text + end


# Each case: the file, what the error says, the option that it names, and the table then read.
XY = {"x": [1, 2, 4], "y": [5, 6, 9]}
BODY = "1,5\n2,6\n4,9\n"
LABELLED = "g,x\na,1\nb,2\nc,4\n"
GX = {"g": ["a", "b", "c"], "x": [1, 2, 4]}
AMBIGUOUS = [
    ("x;y\n1,234;1\n", "'1,234'.*row 2", {"decimal": ","}, {"x": [1.234], "y": [1]}),
    ('x,y\n"1,234",1\n', "'1,234'", {"thousands": ","}, {"x": [1234], "y": [1]}),
    ("x;y\n1.234;1\n", "'1.234'", {"thousands": "."}, {"x": [1234], "y": [1]}),
    ("x;y\n1.234;1\n", "'1.234'", {"decimal": "."}, {"x": [1.234], "y": [1]}),
    ('x,y\n1.5,"1,2"\n', "mixes decimal marks", {"text": ["y"]}, {"x": [1.5], "y": ["1,2"]}),
    ("a,b;c\nd,e;f\n", "split the rows evenly", {"sep": ";"}, {"a,b": ["d,e"], "c": ["f"]}),
    (BODY, "Row 1 .* looks like data", {"header": None}, {"x0": XY["x"], "x1": XY["y"]}),
    ("NA,5\n2,6\n", "looks like data", {"header": None}, {"x0": [NAN, 2], "x1": [5, 6]}),
    ("g,2020\na,1\n", "looks like data", {"header": 1}, {"g": ["a"], "2020": [1]}),
    ("Made by,us\n\nx,y\n" + BODY, "Row 3 .* second header", {"header": 3}, XY),
    ("x,y\n<1,about 2\n" + BODY, "Row 2 .* units", {"skip_rows": [2]}, XY),
    ("g,x\ntext,kg\na,1\nb,2\nc,4\n", "Row 2 .* units", {"skip_rows": [2]}, GX),
    ("x,y\nx,y\n" + BODY, "Row 2 .* header again", {"skip_rows": [2]}, XY),
    ("x\nkg\n1\n", "Row 2 .* units", {"skip_rows": [2]}, {"x": [1]}),
    ("x,y\n1,5\nno,no\n", "Row 3", {"na_values": "no"}, {"x": [1, NAN], "y": [5, NAN]}),
    ("x,y\n1,5\nx,y\n2,6\n4,9\n", "Row 3 .* header again", {"skip_rows": [3]}, XY),
    (LABELLED + "Total,7\n", "Row 5 .* a total", {"skip_rows": [5]}, GX),
    (LABELLED + ",7\n", "Row 5 holds the sum", {"skip_rows": 5}, GX),
    (LABELLED + "Average,2.33\n", "Row 5 holds .* mean", {"skip_rows": 5}, GX),
    ("x,y\n" + BODY + "7,20\n", "Row 5 holds the sum", {"skip_rows": 5}, XY),
    (LABELLED + "Source: survey,\n", "Row 5 .* footnote", {"skip_rows": 5}, GX),
    (LABELLED + "\n3 rows\n", "Row 6 .* has 1 fields", {"skip_rows": 6}, GX),
    ("g,x\nTotal,1\n", "a total", {"check_rows": False}, {"g": ["Total"], "x": [1]}),
    ("x,y\n1,5\n2\n", "Row 3 .* has 1 fields", {"pad_rows": True}, {"x": [1, 2], "y": [5, NAN]}),
    ("x,y\n" + BODY + "3,5,\n", "Row 5 .* has 3 fields", {"skip_rows": 5}, XY),
    ("x,y,z,z\n1,5,0,1\n", "named 'z'", {"columns": ["y", "x"]}, {"y": [5], "x": [1]}),
    ("x,y,\n1,5,3\n", "no name", {"header": 1}, {"x": [1], "y": [5], "unnamed_3": [3]}),
    ("x,\n1,5\n", "looks like data", {"header": 1}, {"x": [1], "unnamed_2": [5]}),
    ('x,g\n1,"a\n2,b\n', "Row 2 .* not closed", {"quote": ""}, {"x": [1, 2], "g": ['"a', "b"]}),
    ('x,g\n1,"\n2,"\n', "join rows 2 to 3", {"quote": ""}, {"x": [1, 2], "g": ['"', '"']}),
    ("g\nEU\nNA\n", "Namibia", {"keep_values": {"g": ["NA"]}}, {"g": ["EU", "NA"]}),
    ("g\nEU\nNA\n", "Namibia", {"na_values": ["NA"]}, {"g": ["EU", NAN]}),
    ("g\n東京、\n".encode("shift_jis"), "neither", {"encoding": "shift_jis"}, {"g": ["東京、"]}),
    (f"x,y\n{BODY}".encode("utf-16-le"), "zero bytes", {"encoding": "utf-16-le"}, XY),
    (f"x,y\n{BODY}".encode("utf-16-be"), "zero bytes", {"encoding": "utf-16-be"}, XY),
]


@pytest.mark.parametrize(("content", "cause", "options", "expected"), AMBIGUOUS)
def test_an_ambiguous_file_names_the_option_that_settles_it(
    read, content, cause, options, expected
):
    with pytest.raises(BayesRegError, match=cause) as caught:
        read(content)
    assert all(f"{name}=" in str(caught.value) for name in options)
    same(read(content, **options), **expected)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n1,5\n2,25\n", {"x": [1.5, 2.25]}),
        ("x,y\n1.234,2.500\n", {"x": [1.234], "y": [2.5]}),
        ("x;y\n1,234;0,500\n", {"x": [1.234], "y": [0.5]}),
        ("a, g;b, mm\n1,5;2,5\n", {"a, g": [1.5], "b, mm": [2.5]}),
        ("x,tags\n1,a;b;c\n2,d;e;f\n", {"x": [1, 2], "tags": ["a;b;c", "d;e;f"]}),
        ('x,y\n"12,34,567",0.5\n', {"x": [1234567], "y": [0.5]}),
        ('"long\nname",g\n1,"a, ""b""\nc"\n', {"long name": [1], "g": ['a, "b"\nc']}),
        (",x\n0,1.5\n1,2.5\n", {"unnamed_1": [0, 1], "x": [1.5, 2.5]}),
        (",g,h\n0,a,b\n1,c,d\n", {"unnamed_1": [0, 1], "g": ["a", "c"], "h": ["b", "d"]}),
        ("id,x\n01,1\n1,2\n", {"id": ["01", "1"], "x": [1, 2]}),
        (f"id\n{10**20}\n{10**20 + 1}\n", {"id": [str(10**20), str(10**20 + 1)]}),
        (f"id\n{2**53 + 1}\nNA\n", {"id": pd.array([2**53 + 1, None])}),
        ("b,c\nTRUE,true\nFalse,\n", {"b": [True, False], "c": pd.array([True, None])}),
        (
            "a,b,c\n2024-01-31,1/31/2024,31.1.2024\n",
            dict.fromkeys("abc", pd.to_datetime(["2024-01-31"])),
        ),
        (",x,y\n0,,2\n1,3,4\n2,5,6\n", {"unnamed_1": [0, 1, 2], "x": [NAN, 3, 5], "y": [2, 4, 6]}),
        ("x,empty\n1,\n2,\n", {"x": [1, 2], "empty": [NAN, NAN]}),
        ("g,h\na,b\nc,d\n", {"g": ["a", "c"], "h": ["b", "d"]}),
        ("g,x\nNone,1\n", {"g": ["None"], "x": [1]}),
        (
            "g,h,k\nNone,Na,+\nMild,Cl,-\n",
            {"g": ["None", "Mild"], "h": ["Na", "Cl"], "k": list("+-")},
        ),
        (LABELLED + "Average,9\n", {"g": [*"abc", "Average"], "x": [1, 2, 4, 9]}),
        (LABELLED + "d,7\n", {"g": [*"abcd"], "x": [1, 2, 4, 7]}),
        (LABELLED + "d,\n", {"g": [*"abcd"], "x": [1, 2, 4, NAN]}),
    ],
)
def test_what_has_one_sensible_reading_is_read_without_a_word(read, content, expected):
    same(read(content), **expected)


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "NaN", "NULL", "null", "#N/A", ".", "-", "?"])
def test_the_usual_spellings_of_a_gap(read, gap):
    same(read(f"x,g\n{gap},a\n1.5,{gap}\n"), x=[NAN, 1.5], g=["a", NAN])


@pytest.mark.parametrize(
    ("content", "notice", "options", "expected"),
    [
        ("g\nmale\nNA\n", "Read 'NA'", {"na_values": "NA"}, {"g": ["male", NAN]}),
        ("g\nmale\n?\n", "Kept '\\?'", {"keep_values": "?"}, {"g": ["male", "?"]}),
        ("x\n1\n2\nabout 3\n", "'about 3'.*row 4", {"text": "x"}, {"x": ["1", "2", "about 3"]}),
        ("d\n1/2/2024\n", "no single reading", {"text": "d"}, {"d": ["1/2/2024"]}),
        ("1,2\nx,y,z\n3,4,5\n", "Took row 2", {"header": 2}, {"x": [3], "y": [4], "z": [5]}),
        ("x\n1 kg\n2 kg\n", "'1 kg'", {"text": "x"}, {"x": ["1 kg", "2 kg"]}),
        ("x\n1\n#DIV/0!\n", "spreadsheet errors", {"na_values": "#DIV/0!"}, {"x": [1, NAN]}),
        ("x\ty\n1.234\t1\n", "thousands mark", {"decimal": "."}, {"x": [1.234], "y": [1]}),
        ("Title\ng,h\na,b\n", "Took row 2", {"header": 2}, {"g": ["a"], "h": ["b"]}),
        ("x,y\nkg,cm\n" + BODY, "row 2 .* units", {"skip_rows": [2]}, XY),
        ("x,y\n1/s,kg m^-2\n" + BODY, "row 2 .* units", {"skip_rows": [2]}, XY),
        ("g,x\n,-\na,1\nb,2\nc,4\n", "row 2 .* units", {"skip_rows": [2]}, GX),
        ("g,x\n[-],[m2]\na,1\nb,2\nc,4\n", "row 2 .* units", {"skip_rows": [2]}, GX),
        ("x\n1\n\n2\n", "empty rows, first row 3", {"skip_rows": 3}, {"x": [1, 2]}),
    ],
)
def test_a_likely_reading_comes_with_a_notice_until_confirmed(
    read, content, notice, options, expected
):
    with pytest.warns(DataWarning, match=notice):
        same(read(content), **expected)
    same(read(content, **options), **expected)


@pytest.mark.parametrize(("sep", "mark"), [" .", " ,", "\t.", ",.", ";,"])
@pytest.mark.parametrize("names", [[1, 2, 4], ["Fiat 128", "Valiant", "Volvo"]])
@pytest.mark.parametrize("keep", [["g", "x", "n"], ["x", "g"], ["x"]])
def test_the_row_names_of_write_table_become_a_column(read, sep, mark, names, keep):
    fields = {"g": ['"a b"', '"c, d"', '"e"'], "x": [f"1{mark}5", "NA", "-2"], "n": ["7", "8", "9"]}
    values = {"g": ["a b", "c, d", "e"], "x": [1.5, NAN, -2], "n": [7, 8, 9]}
    rows = [[f'"{name}"', *(fields[key][k] for key in keep)] for k, name in enumerate(names)]
    content = "".join(sep.join(row) + "\n" for row in [[f'"{key}"' for key in keep], *rows])
    same(read(content), unnamed_1=names, **{key: values[key] for key in keep})


def test_the_first_row_of_write_table_is_never_taken_for_the_header(read):
    table = read('"dose" "x"\n"1" "low" 5\n"2" "10" 6\n"3" "20" 9\n', text="dose")
    same(table, unnamed_1=[1, 2, 3], dose=["low", "10", "20"], x=[5, 6, 9])


def test_write_table_without_row_names_or_numbers(read):
    same(read('"x" "y"\n1 5\n2 6\n4 9\n'), **XY)
    labels = {"g": ["a", "a"], "h": ["b", "c"]}
    same(read('"g" "h"\n"1" "a" "b"\n"2" "a" "c"\n'), unnamed_1=[1, 2], **labels)


@pytest.mark.parametrize("sep", " \t,")
def test_row_names_without_quotes_come_with_a_notice(read, sep):
    content = "x y\na 1.5 5\nb 2.5 6\n".replace(" ", sep)
    expected = {"unnamed_1": ["a", "b"], "x": [1.5, 2.5], "y": [5, 6]}
    with pytest.warns(DataWarning, match="one field short.*row 2.*text="):
        same(read(content), **expected)
    same(read(content, text="unnamed_1"), **expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,5,2\n2,5,3\n", "has 3 fields"),  # decimal commas
        ('"x","y"\n"a",1,2\n"a",3,4\n', "has 3 fields"),  # row names never repeat
        ('"x","y"\n"a",1,2\n"b",3\n', "has 3 fields"),
    ],
)
def test_a_short_header_is_refused_where_it_need_not_mean_row_names(read, content, message):
    with pytest.raises(BayesRegError, match=message):
        read(content)


def test_quoted_numbers_are_not_from_r_so_a_short_header_gets_a_notice(read):
    with pytest.warns(DataWarning, match="one field short"):
        read('"x","y"\n"0.5","1.5","2"\n"0.7","2.5","3"\n')


def test_a_row_of_dashes_under_the_header_is_units_unless_told_otherwise(read):
    content = "a,b,c,x,y\n,,,-,-\np,q,r,1.5,2\n"
    with pytest.warns(DataWarning, match="Left out row 2 .* units"):
        same(read(content), a=["p"], b=["q"], c=["r"], x=[1.5], y=[2])
    assert len(read(content, check_rows=False)) == len(read(content, na_values="-")) == 2


@pytest.mark.parametrize("row", ["a,-,-", ",-,3", ",NA,NA", ",?,-"])
def test_a_first_row_with_a_value_or_a_gap_is_no_row_of_units(read, row):
    assert len(read(f"g,x,y\n{row}\nb,1,2\n")) == 2


def test_a_word_that_comes_again_is_no_unit(read):
    with pytest.raises(BayesRegError, match="Row 2 .* na_values="):
        read("x,y\nND,ND\n1,2\nND,3\n4,5\n")


@pytest.mark.parametrize("sep", ";\t|")
@pytest.mark.parametrize("title", ["", "Ernte, 2024\n"])
@pytest.mark.parametrize("names", ["g h x", "x g h", "g x h", "g x", "g h x z", "who h x"])
def test_a_decimal_comma_is_no_separator(read, sep, title, names):
    k = np.arange(250)
    table = pd.DataFrame({"g": np.resize([*"xyz"], 250), "h": "a", "x": k + 0.5, "z": k / 4})
    table = table.assign(who="Roe, J")[names.split()]
    found = read(title + table.to_csv(sep=sep, decimal=",", index=False))
    assert_frame_equal(found, table)


ALIGNED = {
    "one space": "g x\na 1\nb 2\nc 4\n",
    "padded": "  g     x\n  a     1  \n\n  b     2\n  c     4\n",
    "tabs and spaces": "g  x\na\t1\nb \t2\nc\t\t4\n",
    "a long title": "Table of some counts, by group\n\ng x\na 1\nb 2\nc 4\n",
    "no-break spaces": "g  x\na  1\nb  2\nc  4\n".replace(" ", "\xa0"),
    "CRLF": "g   x\r\na   1\r\nb   2\r\nc   4\r\n",
}


@pytest.mark.parametrize("form", ALIGNED)
def test_columns_lined_up_by_spaces(read, form):
    same(read(ALIGNED[form]), **GX)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('x  who\n1  "Roe, J"\n2  "Doe,  K"\n', {"x": [1, 2], "who": ["Roe, J", "Doe,  K"]}),
        ('who x\n"Roe, J" 1\n"Doe, K" 2\n', {"who": ["Roe, J", "Doe, K"], "x": [1, 2]}),
        ('x "a, b"\n1 "c, d"\n2 "e, f"\n', {"x": [1, 2], "a, b": ["c, d", "e, f"]}),
        ("x    y\n1,5  2\n2,5  3\n", {"x": [1.5, 2.5], "y": [2, 3]}),
        ("city      n\nNew York  1\nOslo      2\n", {"city": ["New York", "Oslo"], "n": [1, 2]}),
        ("g   h\na   b\ncc  d\n", {"g": ["a", "cc"], "h": ["b", "d"]}),
        # Spaces that divide nothing.
        ("city name\nNew York\nSan Juan\n", {"city name": ["New York", "San Juan"]}),
        ("plot id,x\nplot 1,5\nplot 2,6\n", {"plot id": ["plot 1", "plot 2"], "x": [5, 6]}),
        ("g, x\na, 1\nb, 2\nc, 4\n", GX),
        ("g | x\na | 1\nb | 2\nc | 4\n", GX),
        ("x\ty\tz\n1\t\t3\n\t5\t6\n", {"x": [1, NAN], "y": [NAN, 5], "z": [3, 6]}),
    ],
)
def test_spaces_divide_columns_only_where_nothing_else_does(read, content, expected):
    same(read(content), **expected)


def test_an_empty_cell_between_spaces_is_refused(read):
    with pytest.raises(BayesRegError, match="Row 3 .* write NA for an empty cell"):
        read("x  y  z\n1  2  3\n4     6\n7  8  9\n")
    with pytest.raises(BayesRegError, match="write NA for an empty cell"):
        read("x  y  z\n1  2  3\n4     6\n7\n8\n1  2  3  4\n")


@pytest.mark.parametrize(
    "cells",
    [
        ["06/16/2014 01:54:00 PM", "06/01/2014 12:00:00 AM"],
        ["6/16/2014 1:54pm", "6/1/2014"],
        ["16/06/2014 13:54", "01/06/2014 0:00"],
        ["16.06.2014, 13:54:00", "01.06.2014"],
        ["2014/06/16 13:54:00.000", "2014/06/01 00:00"],
        ["2014-06-16 1:54 PM", "2014-06-01 12:00 AM"],
        ["June 16, 2014 1:54 PM", "June 1, 2014"],
    ],
)
def test_dates_with_a_time_of_day(read, cells):
    content = "x;at\n1;{}\n2;\n3;{}\n".format(*cells)
    same(
        read(content),
        x=[1, 2, 3],
        at=pd.to_datetime(["2014-06-16 13:54", None, "2014-06-01 00:00"]),
    )


@pytest.mark.parametrize("cell", ["06/01/2014 1:54 PM", "06/16/14 1:54 PM", "6/16/2014 1:54 EST"])
def test_a_time_of_day_settles_no_doubt_about_the_date(read, cell):
    with pytest.warns(DataWarning, match="no single reading"):
        same(read(f"at\n{cell}\n"), at=[cell])


def test_counts_with_a_top_band_are_labels_without_a_word(read):
    same(read("x,n\n1,0\n2,1\n3,2\n4,3+\n"), x=[1, 2, 3, 4], n=["0", "1", "2", "3+"])


def test_a_point_for_a_gap_raises_no_doubt_about_the_decimal_mark(read):
    same(read("x;y\n1;2\n.;3\n"), x=[1, NAN], y=[2, 3])


def test_the_thousands_mark_does_not_move_the_header(read):
    with pytest.warns(DataWarning, match="read as text"):
        table = read(',x\n0,"1,000.5"\n1,2.5\n', thousands="")
    same(table, unnamed_1=[0, 1], x=["1,000.5", "2.5"])


def test_a_long_file_is_read_exactly_and_checked_to_its_end(read):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=1000), "g": rng.choice(["a, b", 'c "d"'], 1000)})
    content = table.to_csv(index=False)
    assert_frame_equal(read("note\n" * 300 + content, header=301), table, check_exact=True)
    for end, message in [('1,"a"b', "not closed"), ('1,"a', "not closed"), (",Total", "a total")]:
        with pytest.raises(BayesRegError, match=f"Row 1003 .*{message}"):
            read(f"{content}\n{end}\n")


def test_one_huge_row_is_refused_before_the_others_are_filled_to_its_length(read):
    with pytest.raises(BayesRegError, match="fields that rows lack"):
        read("x,y\n" + "1,2\n" * 1000 + "," * 100_000)


def test_na_values_add_to_the_usual_ones_by_column(read):
    content = "x;y\n-999,0;-999\nNA;2\n1,5;3\n"
    same(read(content, na_values={"x": [-999]}), x=[NAN, NAN, 1.5], y=[-999, 2, 3])


def test_numbers_overrides_leading_zeros(read):
    same(read("month\n08\n12\n", numbers=["month"]), month=[8, 12])


def test_rows_keep_their_numbers_past_line_breaks_and_batches(read):
    content = 'x,g\n0,"a\nb"\n' + "".join(f"{k},c\n" for k in range(1, 1500))
    same(read(content), x=range(1500), g=["a\nb"] + ["c"] * 1499)
    with pytest.raises(BayesRegError, match="Row 1503 .* 3 fields"):
        read(content + "1,2,3\n")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "file is empty"),
        ("\n,,\n", {}, "Every row is empty"),
        ("x,y\n", {}, "no rows of data"),
        ("x,y\n1,5,2,5\n2,5,3,5\n", {}, "has 4 fields"),
        ("x;y\n1.5;1\n2,5;1\n", {}, "mixes decimal marks"),
        ('[{"x": 1}]', {}, "JSON"),
        ("<html><table>", {}, "HTML"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", {}, "old .xls"),
        (bytes(range(128)), {}, "zero bytes"),
        (gzip.compress(CSV.encode(), mtime=0)[:-9], {}, "damaged"),
        (b"PK\x03\x04 cut short", {}, "damaged workbook"),
        (b"PAR1 cut short", {}, "not whole Parquet"),
        (CSV, {"name": "table.xlsx"}, "not of that format"),
        (CSV, {"encoding": "ascii"}, "not ascii text"),
        (CSV, {"encoding": "klingon"}, "Unknown encoding"),
        (CSV, {"header": 0}, "counted from 1"),
        ("\n" + CSV, {"header": 1}, "that row is empty"),
        (CSV, {"header": 99}, "Every row is empty|no rows"),
        (CSV, {"skip_rows": 99}, "past the end"),
        (CSV, {"sep": ";;"}, "one character"),
        (CSV, {"sheet": "a"}, "sheet= does not apply"),
        (CSV, {"decimal": ",", "thousands": ","}, "must differ"),
        (CSV, {"columns": ["cuont"]}, "Did you mean 'count'"),
        (CSV, {"na_values": {"nope": "x"}}, "column in na_values="),
        (CSV, {"numbers": "name"}, "'Müller' .* is not a plain number"),
        (CSV, {"numbers": "name", "text": "name"}, "both"),
    ],
)
def test_bad_files_and_options_are_refused(read, content, options, message):
    with pytest.raises(BayesRegError, match=message):
        read(content, **options)


def test_a_bad_path_is_refused(tmp_path):
    with pytest.raises(BayesRegError, match="absent.csv: No such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(BayesRegError, match="folder is empty"):
        read_table(tmp_path)
    with pytest.raises(BayesRegError, match="path of a file; got DataFrame"):
        read_table(CLEAN)


@pytest.mark.parametrize(
    "sheets",
    [
        {"data": ROWS},
        {"data": [["Survey"], [], *([None, *row] for row in ROWS)]},
        {"data": [line.split(";") for line in GERMAN.splitlines()]},
        {"notes": [["About"], ["Collected in spring"]], "empty": [], "data": ROWS},
    ],
)
def test_a_workbook_gives_the_same_table(workbook, sheets):
    assert_frame_equal(read_table(workbook(**sheets)), CLEAN, check_exact=True)


def test_worksheet_cells_keep_their_types(workbook):
    day = datetime.datetime(2024, 1, 31)
    rows = [["id", "x", "day", "ok"], ["007", 1.234, day, True], ["010", "2,5", day, False]]
    table = read_table(workbook(data=rows))
    same(table, id=["007", "010"], x=[1.234, 2.5], day=[day, day], ok=[True, False])


def test_the_codes_of_control_characters_in_a_workbook_are_undone(workbook):
    labels = ["a_x000D_", "a", "b_x000D_\nc", "b\nc", "no_x2020_code"]
    path = workbook(data=[["g_x000D_\nh", "x"], *zip(labels, range(5), strict=True)])
    same(read_table(path), **{"g h": ["a", "a", "b\nc", "b\nc", labels[-1]], "x": range(5)})


def test_several_tables_need_a_sheet(workbook):
    path = workbook(old=[["a", "b"], [1, 2]], new=ROWS)
    with pytest.raises(BayesRegError, match="'old', 'new' all hold data.*sheet="):
        read_table(path)
    with pytest.raises(BayesRegError, match="Did you mean 'new'"):
        read_table(path, sheet="New")
    assert_frame_equal(read_table(path, sheet="new"), CLEAN)
    hidden = workbook(lambda b: setattr(b["old"], "sheet_state", "hidden"), new=ROWS, old=ROWS[:2])
    assert_frame_equal(read_table(hidden), CLEAN)


def test_a_merged_label_belongs_to_every_row(workbook):
    rows = [["g", "x"], ["a", 1], [None, 2], ["b", 5]]
    path = workbook(lambda book: book["data"].merge_cells("A2:A3"), data=rows)
    same(read_table(path), g=["a", "a", "b"], x=[1, 2, 5])


def test_a_formula_is_read_by_its_value_and_refused_without_one(workbook, tmp_path):
    path = workbook(data=[["x", "y"], [2, "=A2*2"]])
    with pytest.raises(BayesRegError, match="B2 holds a formula that was never calculated"):
        read_table(path)
    calculated = tmp_path / "calculated.xlsx"
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(calculated, "w") as target:
        for name in source.namelist():
            part = source.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            target.writestr(name, part.replace(b"<v></v>", b"<v>4</v>"))
    same(read_table(calculated), x=[2], y=[4])


def test_rows_of_a_sheet_are_numbered_as_the_spreadsheet_shows_them(workbook):
    path = workbook(data=[["Survey"], [], *ROWS, ["Total", 1230.375, 1242]])
    with pytest.raises(BayesRegError, match=r"skip_rows=\[8\]"):
        read_table(path)
    assert_frame_equal(read_table(path, header=3, skip_rows=[8]), CLEAN)


def test_parquet_keeps_its_types_and_a_named_index(tmp_path):
    path = tmp_path / "table.parquet"
    table = CLEAN.assign(g=pd.Categorical(["NA", "EU", "NA", "EU"], ["NA", "EU"]))
    table.set_index("name").to_parquet(path)
    assert_frame_equal(read_table(path), table)
    assert_frame_equal(read_table(path, columns=["g", "name"]), table[["g", "name"]])
    with pytest.raises(BayesRegError, match="decimal= does not apply to Parquet"):
        read_table(path, decimal=",")


def test_a_partitioned_parquet_folder(tmp_path):
    table = pd.DataFrame({"x": [0.5, 1.5, 2.5], "year": [2020, 2020, 2021]})
    table.to_parquet(tmp_path, partition_cols=["year"])
    (tmp_path / "_SUCCESS").touch()
    assert_frame_equal(read_table(tmp_path), table, check_dtype=False)


def test_parquet_parts_are_widened_or_refused_never_cut_to_the_first(tmp_path):
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"x": [2.5]}).to_parquet(tmp_path / "b.parquet")
    same(read_table(tmp_path), x=[1, 2.5])
    pd.DataFrame({"x": [3], "y": [1]}).to_parquet(tmp_path / "c.parquet")
    with pytest.raises(BayesRegError, match="differ in the columns 'y'"):
        read_table(tmp_path)
