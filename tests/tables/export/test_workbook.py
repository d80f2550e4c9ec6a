"""LibreOffice, recalculating the workbook with new inputs typed in, gives what `predict` gives."""

import shutil
import subprocess

import openpyxl
import pandas as pd
import pytest

from tests.tables.export.cases import AWKWARD, CASES, ROWS, assert_same, case
from tinygrad_bp.nn.activations import ACTIVATIONS
from tinygrad_bp.tables.export import export_predictor

SOFFICE = shutil.which("soffice")
# A plain row for each network, one that saturates each activation, and every row for one network.
TRIED = {name: [2, 4] if name in ACTIVATIONS else [2] for name in CASES}
TRIED["bands"] = list(range(len(ROWS)))
TRIED["two classes"] += [len(ROWS) - 1]
TYPED = {"stray word": "heavy", "gap word": " N/A ", "digits as text": "3000"}


def type_into(source, path, values):
    book = openpyxl.load_workbook(source)
    for name, cell in book["Predict"].iter_rows(min_row=2, max_col=2):
        if name.value in values:
            value = None if pd.isna(values[name.value]) else values[name.value]
            cell.value = pd.Timestamp(value) if name.value == "day" and value else value
            cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type
    book.save(path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds each case with each of its rows typed in, recalculated in one run of LibreOffice."""
    if not SOFFICE:
        pytest.skip("LibreOffice is not installed")
    folder = tmp_path_factory.mktemp("workbooks")
    for name, places in TRIED.items():
        export_predictor(case(name), source := folder / f"{name}.xlsx")
        for place in places:
            type_into(source, folder / f"{name}-{place}.xlsx", dict(ROWS.iloc[place]))
    for name, text in TYPED.items():
        type_into(folder / "classes.xlsx", folder / f"typed-{name}.xlsx", {"=weight [kg]": text})
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    command = [SOFFICE, profile, "--headless", "--convert-to", "xlsx", "--outdir", folder / "done"]
    subprocess.run([*command, *folder.glob("*-*.xlsx")], check=True, capture_output=True)
    return folder / "done"


def shown(path):
    """The form's answers, and its warnings as `predict` words them."""
    rows = list(openpyxl.load_workbook(path, data_only=True)["Predict"].values)[1:]
    warnings = "; ".join(f"{row[0]}: {row[3]}" for row in rows if row[3])
    if all(row[3] == "missing" for row in rows if row[0]):
        warnings = "no inputs"
    return [row[6] for row in rows if row[5]], warnings


@pytest.mark.parametrize("name", CASES)
def test_libreoffice_reproduces_predict(name, folder):
    expected = case(name).predict(ROWS)
    for place in TRIED[name]:
        answers, warnings = shown(folder / f"{name}-{place}.xlsx")
        for answer, (_, column) in zip([*answers, warnings], expected.items(), strict=True):
            assert_same([answer], column[place : place + 1])


def test_text_in_a_numbers_cell_gives_no_prediction_unless_it_marks_a_gap(folder):
    for name in ("stray word", "digits as text"):
        answers, warnings = shown(folder / f"typed-{name}.xlsx")
        assert warnings == "=weight [kg]: not a number"
        assert all(answer.startswith("#") for answer in answers)
    answers, warnings = shown(folder / "typed-gap word.xlsx")
    assert warnings == "=weight [kg]: missing"
    assert sum(answers[1:]) == pytest.approx(1)


def test_a_workbook_that_a_user_has_saved_is_not_overwritten(folder):
    with pytest.raises(FileExistsError, match="--force"):
        export_predictor(case("linear"), folder / "linear-2.xlsx")


def test_users_text_stays_text(tmp_path):
    export_predictor(case("classes"), path := tmp_path / "model.xlsx")
    cells = [cell for sheet in openpyxl.load_workbook(path) for row in sheet for cell in row]
    texts = {cell.value for cell in cells if cell.data_type == "s"}
    assert texts >= {*AWKWARD, "=weight [kg]", "=species", "=cmd|' /c'!A0"}
    formulas = " ".join(cell.value for cell in cells if cell.data_type == "f")
    assert not any(word in formulas for word in ("1+1", "weight", "species", "cmd", "好瓜"))
