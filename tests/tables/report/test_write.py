import numpy as np
import openpyxl
import pandas as pd
import pytest

from tinygrad_bp.tables.report.write import csv_texts, write_csv, write_workbook

TEXTS = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3", " =A1", "#N/A", "好瓜"]


def test_csv_guards_formulas_and_leaves_numbers():
    frame = pd.DataFrame({"=name": [*TEXTS, "-1.5", "-1,5", "-"], "x": [-1.0] * 9 + [np.nan]})
    assert next(csv_texts([frame])).splitlines() == [
        "'=name,x",
        *(f"'{text},-1.0" for text in TEXTS[:5]),
        "#N/A,-1.0",
        "好瓜,-1.0",
        "-1.5,-1.0",
        '"-1,5",-1.0',
        "-,",
    ]


def test_xlsx_keeps_text_as_text(tmp_path):
    frame = pd.DataFrame({"=name": [*TEXTS, "a\x00b"], "x": range(8)})
    write_workbook({"names": frame}, tmp_path / "t.xlsx")
    names, numbers = openpyxl.load_workbook(tmp_path / "t.xlsx").active.columns
    assert [cell.value for cell in names] == ["=name", *TEXTS, "a b"]
    assert {cell.data_type for cell in names} == {"s"}
    assert [cell.value for cell in numbers[1:]] == list(range(8))


def test_csv_beyond_ascii_is_marked_for_excel(tmp_path):
    write_csv([pd.DataFrame({"好瓜": ["是"]})], tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes() == "好瓜\n是\n".encode("utf-8-sig")


def test_an_unknown_suffix_writes_nothing(tmp_path):
    with pytest.raises(ValueError, match=r"end it in \.csv"):
        write_csv([pd.DataFrame({"x": [1]})], tmp_path / "t.doc")
    assert not list(tmp_path.iterdir())
