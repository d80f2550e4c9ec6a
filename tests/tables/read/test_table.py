import datetime
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_bp as tb
from tinygrad_bp.tables.read.columns import as_days
from tinygrad_bp.tables.read.table import load_table

HEADER = ["length cm", "mass", "count", "kind"]
ROWS = [[1.5 + k, 1200.25 + 300 * k, k % 4, ["oak", "red pine", "elm"][k % 3]] for k in range(12)]
CLEAN = pd.DataFrame(ROWS, columns=HEADER).astype({"count": float})
LINES = [",".join(map(str, row)) for row in [HEADER, *ROWS]]
TEXT = "\n".join(LINES) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        if isinstance(content, list):
            content = "\n".join(content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tb.read_table(tmp_path / name, **options)

    return read


def rendered(separator, cell=str):
    return [separator.join(map(cell, row)) for row in [HEADER, *ROWS]]


def workbook(merge=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    if merge:
        sheet.merge_cells(merge)
    book.save(data := io.BytesIO())
    return data.getvalue()


def grouped(point, group):
    marks = str.maketrans({".": point, ",": group})
    return lambda cell: f"{cell:,}".translate(marks) if isinstance(cell, float) else str(cell)


def in_quotes(cell):
    return f'"{cell}"' if " " in str(cell) else str(cell)


FORMS = {
    "plain": TEXT,
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.replace(",", "\t").encode("utf-16"),
    "utf-16 with no bom": TEXT.encode("utf-16-le"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "semicolons": rendered(";"),
    "tabs": rendered("\t"),
    "bars": rendered("|"),
    "spaces": rendered(" ", in_quotes),
    "aligned": rendered(" ", lambda cell: in_quotes(cell).rjust(12)),
    "spaces and tabs": [line.replace("  ", "\t", 1) for line in rendered("  ", in_quotes)],
    "uneven tabs": [
        line.replace("\t", "\t\t", len(line) % 2) for line in rendered("\t", in_quotes)
    ],
    "savetxt": "# " + "\n".join(rendered(" ", in_quotes)),
    "markdown": [f"| {line} |" for line in [rendered(" | ")[0], "--|--|--|--", *rendered("|")[1:]]],
    "line break in a cell": TEXT.replace("red pine", '"red\npine"'),
    "padding": rendered(" , "),
    "padded quotes": rendered(" , ", '"{}"'.format),
    "decimal commas": rendered(";", grouped(",", "")),
    "decimal commas with tabs": rendered("\t", grouped(",", "")),
    "german": rendered(";", grouped(",", ".")),
    "french": rendered(";", grouped(",", "\u202f")),
    "swiss": rendered(";", grouped(".", "'")),
    "thousands": rendered(",", lambda cell: f'"{grouped(".", ",")(cell)}"'),
    "title": ["Trees of the park", "", *LINES],
    "title with commas": ["Trees, shrubs, and others", *LINES],
    "details": ["Exported,2024-01-31", "Rows,12", "Author,Parks office", ",,,", *LINES],
    "sep line": ["sep=;", *rendered(";")],
    "comments": ["# one", "# two, three", *LINES, "# end"],
    "units": [LINES[0], "cm,kg,-,", *LINES[1:]],
    "dashes for units": [LINES[0], "-,-,-,-", *LINES[1:]],
    "column numbers": [LINES[0], "(1),(2),(3),(4)", *LINES[1:]],
    "types": [LINES[0], "DOUBLE,DOUBLE,INT,CAT", *LINES[1:]],
    "second header": [LINES[0], "长度,质量,数量,种类", *LINES[1:]],
    "groups": ["size,,other,", *LINES],
    "repeated groups": ["size,size,other,other", *LINES],
    "repeated header": ["Trees,,,", *LINES[:6], "", "Trees,,,", LINES[0].upper(), *LINES[6:]],
    "caption": [*LINES[:6], "Second plot,,,", *LINES[6:], "Source: the parks office"],
    "total": [*LINES, "Total,34203,18,"],
    "empty rows": [*LINES[:3], "", "  ", ",,,", *LINES[3:], *[",,,"] * 99],
    "empty columns": ["," + line.replace(",", ",,", 1) + "," for line in LINES],
    "separator after data only": [LINES[0], *(line + "," for line in LINES[1:])],
    "subtotals": [*LINES[:6], "Subtotal,9001,6,", *LINES[6:], "小计,25202,12,"],
    "total on top": [LINES[0], "84,34203,18,Total", *LINES[1:]],
    "statistics": [*LINES, "", "7,2850,1.5,Mean", "3.6,1082,1.2,Std. dev.", "12.5,4500,3,Max"],
    "bare column numbers": [LINES[0], "1,2,3,4", *LINES[1:]],
    "end-of-file mark": TEXT + "\x1a",
    "lines in quotes": [f'"{line}"' for line in LINES],
    "lines in column A": workbook(data=[[line] for line in rendered(";")]),
    "full-width commas": rendered("，"),
    "units in cells": [LINES[0], *(f"{a} cm,{b}kg,{c},{d}" for a, b, c, d in ROWS)],
    "cover sheet": workbook(about=[["version", 2], [2024, 5, 3]], data=[HEADER, *ROWS]),
    "label case": TEXT.replace("oak", " OAK ", 1).replace("elm", "ｅlm.", 1),
    "full-width digits": TEXT.replace("1.5,", "１．５,", 1),
    "control characters": TEXT.replace("oak", "oak\x00", 1),
    "workbook": workbook(data=[HEADER, *ROWS]),
    "numbers as text": workbook(data=[HEADER, *([str(cell) for cell in row] for row in ROWS)]),
    "offset": workbook(data=[[], ["Trees"], [], *([None, *row] for row in [HEADER, *ROWS])]),
    "later sheet": workbook(blank=[], notes=[["Read me"], ["by", "us"]], data=[HEADER, *ROWS]),
    "scratch sheet": workbook(scratch=[[k / 2, k] for k in range(20)], data=[HEADER, *ROWS]),
    "labelled scratch": workbook(sums=[[f"k{k}", k] for k in range(15)], data=[HEADER, *ROWS]),
    "margin note": workbook(data=[HEADER, [*ROWS[0], None, "check"], *ROWS[1:]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_saving_gives_the_clean_table(read, form):
    pd.testing.assert_frame_equal(read(FORMS[form]), CLEAN)


@pytest.mark.parametrize(
    ("encoding", "names", "label"),
    [("gbk", "密度,含糖率,好瓜", "是的"), ("cp1252", "Température,Größe,Qualité", "très bon")],
)
def test_legacy_encodings(read, encoding, names, label):
    frame = read("\n".join([names, *[f"1.5,2,{label}"] * 6]).encode(encoding))
    assert ",".join(frame) == names
    assert set(frame.iloc[:, 2]) == {label}


def test_labels_in_gbk_under_a_plain_header(read):
    lines = ["age,kind", *(f"{20 + k},{'男女'[k % 3 == 0]}" for k in range(30))]
    assert set(read("\n".join(lines).encode("gbk"))["kind"]) == {"男", "女"}


@pytest.mark.parametrize("labels", [("°C", "°F"), ("é", "è"), ("±", "½"), ("✓", "✗")])
def test_symbols_in_utf_8_are_not_taken_for_a_legacy_encoding(read, labels):
    assert list(read(["x,y", *(f"1.5,{label}" for label in labels * 2)])["y"]) == [*labels * 2]


def test_a_guess_at_a_legacy_encoding_shows_its_words(read):
    frame = read(("температура,погода\n" + "1.5,облачно\n2,ясно\n" * 9).encode("cp1251"))
    assert f"such as '{frame.columns[0]}'" in frame.attrs["notes"][0]
    assert "--encoding" in frame.attrs["notes"][0]
    assert "--encoding" not in read("温度,b\n1,2").attrs["notes"][0]


def test_gbk_that_is_also_valid_utf_8_shows_its_words(read):
    lines = ["age,kind", *(f"{20 + k},{'学小'[k % 2]}" for k in range(30))]
    note = read("\n".join(lines).encode("gbk")).attrs["notes"][0]
    assert "such as 'ѧ'" in note and "--encoding" in note


def test_a_given_encoding_is_used_and_reported(read):
    frame = read("рост,вес\n1,2\n3,4".encode("cp1251"), encoding="cp1251")
    assert list(frame) == ["рост", "вес"]
    assert "cp1251, comma-separated" in frame.attrs["notes"][0]


def test_text_beyond_ascii_far_into_a_file(read):
    frame = read("x,y\n" + "1.25,plain\n" * 25_000 + "2,好瓜\n")
    assert frame["y"].iloc[-1] == "好瓜"


@pytest.mark.parametrize(
    "lines",
    [
        LINES[1:],
        ["A title", *LINES[1:]],
        rendered("  ", in_quotes)[1:],
        rendered(" ", lambda cell: in_quotes(grouped(",", "")(cell)))[1:],
    ],
)
def test_no_header(read, lines):
    pd.testing.assert_frame_equal(read(lines, "t.txt"), CLEAN.set_axis(list("1234"), axis=1))


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("a,b\n1,2", "a b", 1),
        ("a\n1\n2", "a", 2),
        ("a b\n" + "1,5 2,5\n3,25 7,0\n" * 20, "a b", 40),
        ("甲\u3000乙\n1\u30002\n3\u30004", "甲 乙", 2),
        ("a,b,c\n1,x,y", "a b c", 1),
        ("1,2,3", "1 2 3", 1),
        ("1,2,3\n4,5,6\n7,8,9", "1 2 3", 3),
        ("0 0 0\n0 1 1\n1 0 1\n1 1 0", "1 2 3", 4),
        ("0,1,2\n.5,.1,.2\n.7,.3,.9\n.1,.2,.3", "0 1 2", 3),
        ("land,2019,2020\nPeru,1.5,2\nChad,3.5,4\nMali,5,6", "land 2019 2020", 3),
        ("id,400,402,404,y\n1,.1,.2,.3,5\n2,.2,.3,.1,6\n3,.5,.1,.2,7", "id 400 402 404 y", 3),
        ("sky,wind,play\nsun,low,yes\nrain,low,no\nsun,high,no", "sky wind play", 3),
        ("sun,low,yes\nrain,low,no\nsun,high,no\nrain,high,yes", "1 2 3", 4),
        ("name,town\nAl,Oslo\nBo,Rome", "name town", 2),
        ("a,b,c\nNA,NA,x\n1,2,y\n3,4,x", "a b c", 3),
        ("NA,2,x\n1,2,y\n3,4,x\n5,6,y", "1 2 3", 4),
        ("oak,1,,,,2\noak,1,2,3,4,5\nelm,2,3,4,5,6\nelm,1,1,1,1,1", "1 2 3 4 5 6", 4),
        ("Site,4,7,,,\na,b,c,d,e,f\noak,1,2,3,4,5\nelm,2,3,4,5,6", "a b c d e f", 2),
        ("a,b,c\n1,,\n1,2,3\n4,5,6", "a b c", 3),
        ("1,,\n1,2,3\n4,5,6\n7,8,8", "1 2 3", 4),
        (",a,b\n0,1.5,2\n1,2.5,3", "1 a b", 2),
        ('"a" "b"\n"1" 1.5 2\n"2" 2.5 3', "1 a b", 2),
        ("id,size,,y\n,w,h,\n1,2,3,4\n5,6,7,8", "id w h y", 2),
        ("a,a,b\n1,2,3\n4,5,6", "a a_(2) b", 2),
        ("x,,y,\nmin,max,min,max\n1,2,3,4\n5,6,7,8", "x_min x_max y_min y_max", 2),
        ("n,x,,y,,z\n,a,b,a,b,\n1,2,3,4,5,6\n7,8,8,1,2,3", "n x_a x_b y_a y_b z", 2),
        ("x,x,y,y\nmin,max,min,max\n1,2,3,4\n5,6,7,8", "x_min x_max y_min y_max", 2),
        ("x,,y,\n2019,2020,2019,2020\n1,2,3,4\n5,6,7,8", "x_2019 x_2020 y_2019 y_2020", 2),
        ("t,T,T,Q\ns,°C,°F,l/s\n1,2,3,4\n5,6,7,8", "t T_°C T_°F Q", 2),
        ("F,d,F,d\n[kN],[mm],[lbf],[in]\n1,2,3,4\n5,6,7,8", "F_[kN] d_[mm] F_[lbf] d_[in]", 2),
        ("time,,heat,flow\ns,m,°C,l/s\n1,2,3,4\n5,6,7,8", "time m heat flow", 2),
        ("x,,y,\na,b,a,b\nmg/L,g/L,kg/d,t/d\n1,2,3,4\n5,6,7,8", "x_a x_b y_a y_b", 2),
        ("box,box,box,box\nl,h,m,cost\n1,2,3,4\n5,6,7,8", "l h m cost", 2),
        ("w,h,k\n2000,2000,1900\n1,2,3\n4,5,6\n7,8,8", "w h k", 4),
        ("day,9:00,10:00,y\n2024-01-01,1,2,3\n2024-01-02,3,1,2", "day 9:00 10:00 y", 2),
        ("what,2000,2001,2002\npop,5,9000,3\ngdp,4000,2,2500\npop,7,8,9", "what 2000 2001 2002", 3),
    ],
)
def test_the_header_is_found(read, text, names, rows):
    frame = read(text)
    assert [name.replace(" ", "_") for name in frame] == names.split()
    assert len(frame) == rows


def test_the_header_can_be_given(read):
    assert list(read("5,3\n1,2\n3,4", header=1)) == ["5", "3"]
    assert len(read("a,b\nc,d\ne,f", header=0)) == 3


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1|NA|n/a|?|/|-|#DIV/0!|null|None|NaN|2", [1, *[np.nan] * 9, 2]),
        ("12%|7.5 %|-1%", [0.12, 0.075, -0.01]),
        ("$1,200.50|-$3|(4.00)|5 $", [1200.5, -3, -4, 5]),
        ("−1|+2|1e3|1,5E-1|.5|3504.", [-1, 2, 1000, 0.15, 0.5, 3504]),
        ("1.1987|1.2015|1.2043", [1.1987, 1.2015, 1.2043]),
        ("1.2|2.2|3.19", [1.2, 2.2, 3.19]),
        ("1,234|1,234,567|12", [1234, 1234567, 12]),
        ("1.234|1.234.567|12", [1234, 1234567, 12]),
        ("1,234|0,5|12", [1.234, 0.5, 12]),
        ("1.234|2.345|12", [1.234, 2.345, 12]),
        ("12 kg|7,5 KG|NA|0", [12, 7.5, np.nan, 0]),
        ("–3.5°C|4 ℃", [-3.5, 4]),
        ("USD 1,200.50|USD 3|4", [1200.5, 3, 4]),
        ("1.200 €|12.500 €", [1200, 12500]),
        ("50%|0.25|7%", [0.5, 0.25, 0.07]),
        ("'12|'7.5", [12, 7.5]),
        ("1st|2nd|3rd", ["1st", "2nd", "3rd"]),
        ("1级|2级|1级|2级", ["1级", "2级", "1级", "2级"]),
        ("007|012|120", ["007", "012", "120"]),
        ("2|3|5more|5more|5more", ["2", "3", "5more", "5more", "5more"]),
        ("None|mild|NA|mild", ["None", "mild", np.nan, "mild"]),
        ("+|-|+", ["+", "-", "+"]),
        ("EU|NA|AS", ["EU", "NA", "AS"]),
    ],
)
def test_cells(read, cells, expected):
    frame = read(["row;x", *(f"{k};{cell}" for k, cell in enumerate(cells.split("|")))])
    pd.testing.assert_series_equal(frame["x"], pd.Series(expected, name="x"), check_dtype=False)


def test_other_columns_or_an_option_settle_the_decimal_mark(read):
    assert list(read("a;b\n1,5;1.200\n2,5;950")["b"]) == [1200, 950]
    assert list(read("a;b\n1.5;1,200\n2.5;950")["b"]) == [1200, 950]
    assert list(read('a,b\n"1,5",25.461\n"2,5",28.972')["b"]) == [25.461, 28.972]
    assert read(["a;b", *(f"1,5;25.4{k}" for k in range(11, 50))])["b"][0] == 25411
    assert list(read("a;b\n1;1,200\n2;3,400", decimal="comma")["b"]) == [1.2, 3.4]


def test_codes_that_end_in_a_letter_are_text(read):
    models = [f"{k}20{'iid'[k % 3]}" for k in range(1, 20)]
    assert list(read(["x,model", *(f"1.5,{model}" for model in models)])["model"]) == models


def test_labels_that_only_look_like_totals_stay(read):
    assert len(read(["name,x,y", "Al,1,5", "Bo,2,7", "Max,4,1"])) == 3
    assert len(read(["firm,x,y", "Shell,1,5", "Total,2,7", "BP,4,1"])) == 3
    assert len(read(["sex,x,y", *["Male,1,2", "Female,2,3", "Total,3,4"] * 3])) == 9
    assert len(read(["grade,x,y", *["good,1,2", "average,2,3"] * 3])) == 6


def test_values_can_be_declared_missing(read):
    frame = read("a,b\n0.0,ND\n1,2\n3,4\n5,6", missing={"A": "0", "b": ["nd"]})
    assert frame.isna().sum().tolist() == [1, 1]


def test_a_value_can_be_missing_everywhere_or_kept(read):
    text = "a,b,c\n0,1,x\n1,0,NA\n2,3,x\n4,5,y"
    assert read(text, missing=0).isna().sum().tolist() == [1, 1, 1]
    assert read(text, missing=0, keep={"a": 0, "c": "NA"}).isna().sum().tolist() == [0, 1, 0]


def test_samples_in_columns_are_transposed(read):
    lines = [",".join(map(str, column)) for column in zip(HEADER, *ROWS, strict=True)]
    pd.testing.assert_frame_equal(read(["Trees", "", *lines], transpose=True), CLEAN)
    with pytest.raises(ValueError, match="rows 1 and 4 differ"):
        read([*lines[:3], lines[3].removesuffix(",elm")], transpose=True)


def test_rows_keep_their_places_across_blocks(read):
    lines = ["a,b", *(f"{k},{k % 7}" for k in range(900))]
    lines[600] += ",,"
    frame = read([*lines[:251], "", "A,B", *lines[251:]])
    assert frame.to_numpy().tolist() == [[k, k % 7] for k in range(900)]


def replaced(row, line):
    return [*LINES[: row - 1], line, *LINES[row:]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (replaced(5, "4.5,2,oak"), "row 5 has 3 fields.*column 'kind'"),
        (replaced(2, "4.5,2,oak"), "row 2 has 3 fields"),
        (replaced(5, "4,5,2100,3,oak"), "row 5 has 5 fields.*column 4"),
        (replaced(13, "12.5"), "row 13 has 1 field "),
        (replaced(5, "4.5,heavy,3,oak"), "row 5, column 'mass': 'heavy' is not a number"),
        (replaced(2, "about 1,2,3,oak"), "row 2, column 'length cm': 'about 1'"),
        (replaced(2, "about 1,2,3,oak")[1:], "row 1, column '1': 'about 1'"),
        (replaced(5, "4.5,1_000,3,oak"), "row 5, column 'mass': '1_000'"),
        (replaced(5, "4.5,1.2.3,3,oak"), "row 5, column 'mass'"),
        (replaced(5, "4.5,inf,3,oak"), "row 5, column 'mass'.*finite"),
        (replaced(5, '4.5,1,3,"oak'), "row 5 has a stray or unclosed quote"),
        ("a\n1,5\n7,5\n3,5", "row 2 has 2 fields where 1"),
        ("a;b\n1;1,200\n2;3,400", "row 2, column 'b'.*--decimal"),
        ("a;b\n1.5;1.200 €\n2.5;3.400 €", "row 2, column 'b'.*--decimal"),
        ("a;b\n1;1.200\n2;950", "row 2, column 'b'.*--decimal"),
        ("x,7,2\n1,5,3\n4,9,1\n2,6,4", "whether row 1 is a header.*--header 1"),
        (["a,b", *(f"{k},{k} kg" for k in range(20)), "1,2 lb"], "row 22.*'2 lb' is not.* in 'kg'"),
        (["a,b", *(f"{k},{k}k" for k in range(20)), "1,500"], "row 22.*'500' is not.* in 'k'"),
        ("a,b\n1,$5\n2,$6\n3,7 €\n4,$8", "row 4.*'7 €' is not a number in '\\$'"),
        (replaced(5, "4.5%,1,3,oak"), "row 5, column 'length cm': '4.5%'"),
        ("<table><tr><td>1</td></tr></table>", "HTML"),
        ('[{"a": 1, "b": 2}]', "JSON"),
        ("", "empty"),
        ("\n \n", "no filled cells"),
        (LINES[0], "no data rows"),
        (bytes(range(256)) * 9, "neither text nor a workbook"),
        (workbook(data=[HEADER, *ROWS])[:900], "damaged"),
        (workbook(data=[HEADER, *ROWS, [1, "=A2*2", 3, "oak"]]), "row 14, column B is a formula"),
        (workbook(data=[HEADER, *ROWS, [None, *ROWS[0]]]), "row 14 seems shifted"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_broken_or_ambiguous_file_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_bad_options_are_refused(read):
    with pytest.raises(ValueError, match="no encoding called 'klingon'"):
        read(TEXT, encoding="klingon")
    with pytest.raises(ValueError, match="line 2 is not utf-8"):
        read("a,b\né,1".encode("cp1252"), encoding="utf-8")
    with pytest.raises(ValueError, match="no sheet 'x'; it has 'data'"):
        read(workbook(data=[HEADER, *ROWS]), sheet="x")


def test_sheets_by_name_or_number(read):
    book = workbook(one=[HEADER, *ROWS], two=[HEADER, *ROWS[:3]])
    assert [len(read(book, sheet=sheet)) for sheet in (None, "TWO", 2)] == [12, 3, 3]


def test_an_error_names_the_sheet_and_the_others(read):
    with pytest.raises(ValueError, match=r"sheet 'one', not 'two'.*'heavy' is not a number"):
        read(workbook(one=[HEADER, *ROWS, [1, "heavy", 2, "oak"]], two=[HEADER]))


def test_clock_times_name_a_workbooks_columns(read):
    rows = [[datetime.date(2024, 2, k), k / 2, 7 - k] for k in range(1, 6)]
    frame = read(workbook(data=[["day", datetime.time(9), datetime.time(10)], *rows]))
    assert (list(frame), len(frame)) == (["day", "09:00:00", "10:00:00"], 5)


def test_merged_cells_and_dates_in_a_workbook(read):
    day = datetime.datetime(2024, 1, 31)
    rows = [["plot", "day", "x"], ["north", day, 1], [None, day, 2], ["south", day, 3]]
    frame = read(workbook(data=rows, merge="A2:A3"))
    assert list(frame["plot"]) == ["north", "north", "south"]
    assert set(frame["day"]) == {day}


def test_open_document_with_merged_cells(read):
    def cell(value, more=""):
        return f'<table:table-cell {more} office:value-type="float" office:value="{value}"/>'

    rows = [
        cell(1.5, 'table:number-columns-repeated="2"') + cell(2, 'table:number-rows-spanned="2"'),
        cell(3) + cell(4) + "<table:covered-table-cell/>",
    ]
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table")
    )
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        table = f'<table:table table:name="s">{table}</table:table>'
        archive.writestr("content.xml", f"<office:document {spaces}>{table}</office:document>")
    assert read(data.getvalue(), "t.ods").to_numpy().tolist() == [[1.5, 1.5, 2], [3, 4, 2]]


def test_dates_as_days(tmp_path):
    def days(*dates):
        (tmp_path / "t.csv").write_text("\n".join(["day,x", *(f"{d},1" for d in dates)]), "utf-8")
        return list(as_days(load_table(tmp_path / "t.csv").column("day")))

    assert days("1970-01-02", "1970年2月1日") == [1, 31]
    assert days("19700102T120000", "19700201T000000") == [1.5, 31]
    assert days("2 Jan 1970", "Feb 1 1970", "1970-01-03") == [1, 31, 2]
    assert days("Fri 2 Jan 1970", "19700103 12:00") == [1, 2.5]
    assert days("6:00", "18:00:00") == [0.25, 0.75]
    assert days("02/01/1970", "13/01/1970") == days("01/02/1970", "01/13/1970") == [1, 12]
    with pytest.raises(ValueError, match=r"row 2.*day first or month first"):
        days("02/01/1970", "03/01/1970")
    assert days("Feb-75", "Mar-75") == days("1975年2月", "1975/3") == [1857, 1885]
    assert days("12.1979", "01.1980") == days("12.1979", "1.198") == [3621, 3652]
    with pytest.raises(ValueError, match="could be year first"):
        days(*pd.date_range("2023-12-20", periods=20).strftime("%y/%m/%d"))


def test_limits(read, monkeypatch):
    with pytest.raises(ValueError, match="limit is 20,000"):
        read(["1," * 20_001] * 2)
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = 1
    book.save(data := io.BytesIO())
    with pytest.raises(ValueError, match=r"too large.*Cell limit"):
        read(data.getvalue())
    monkeypatch.setattr("tinygrad_bp.tables.read.saved.MAX_BYTES", 100)
    with pytest.raises(ValueError, match="bytes or more"):
        read(TEXT)


NUMBERS = st.floats(-1e7, 1e7).map(lambda x: round(x, 2) + 0.0)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.integers(2, 5).flatmap(
        lambda n: st.lists(st.lists(NUMBERS, min_size=n, max_size=n), min_size=1, max_size=8)
    ),
    st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", "|."]),
)
def test_numbers_survive_any_dialect(tmp_path_factory, rows, marks):
    separator, point = marks
    lines = [separator.join("abcde"[: len(rows[0])])]
    lines += [separator.join(str(x).replace(".", point) for x in row) for row in rows]
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_text("\n".join(lines))
    assert tb.read_table(path).to_numpy().tolist() == rows


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*',,,;\n\n\n "\t\0', "1", "2.5", "a", "NA", "2020-01-01"])))
def test_any_text_is_read_or_refused_by_name(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("".join(pieces))
    try:
        assert len(tb.read_table(path)) <= pieces.count("\n") + 1
    except ValueError as error:
        assert str(error).startswith("any.csv")
