"""`tinygrad-bp score`, as a user runs it."""

from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from scripts.make_scores import PATH
from tinygrad_bp.cli import main

OFFICES = "id,name,rent,area,distance,quality\n1,=A,3,100,10,7\n2,B,2.5,80,8,5\n3,C,1.8,50,20,11\n"
OFFICES += "4,D,2.2,70,12,9\n"


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("offices.csv").write_text(OFFICES)


def score(*arguments):
    return CliRunner().invoke(main, ["score", *map(str, arguments)])


def test_scores_grades_and_weights_go_to_a_new_workbook():
    result = score("offices.csv", "--cost", "rent,distance", "--bands", "0.5,0.55")
    assert result.exit_code == 0 and "0.2645" in result.stdout, result.output
    book = pd.read_excel("offices-scored.xlsx", sheet_name=None, engine="openpyxl")
    assert book["scores"]["score"].round(4).tolist() == [0.5337, 0.4877, 0.5159, 0.5993]
    assert book["scores"]["grade"].tolist() == [2, 1, 2, 3]
    assert book["scores"]["name"].tolist() == ["=A", "B", "C", "D"]
    assert book["weights"]["indicator"].tolist() == ["rent", "area", "distance", "quality"]
    assert Path("offices.csv").read_text() == OFFICES
    assert "exists already" in score("offices.csv").stderr


def test_an_earlier_score_is_no_indicator():
    assert score(PATH, "--out", "again.csv").exit_code == 0
    again = pd.read_csv("again.csv")
    assert again["score"].to_numpy() == pytest.approx(again["最终得分"].to_numpy(), abs=1e-11)


def test_raw_scores_get_no_grades_unless_there_are_cuts():
    assert score("offices.csv", "--raw", "--out", "raw.csv").exit_code == 0
    assert pd.read_csv("raw.csv").columns[-1] == "score"


@pytest.mark.parametrize(
    ("text", "arguments", "words"),
    [
        (OFFICES.replace("2.5", ""), [], "row 3, column 'rent'"),
        (OFFICES, ["--cost", "price"], "no column 'price'"),
        (OFFICES, ["--cost", "rent", "--ignore", "rent"], "--cost names 'rent'"),
        (OFFICES, ["--features", "name"], "not a number"),
        (OFFICES, ["--bands", "0.7,0.2"], "rising"),
        (OFFICES, ["--out", "offices.csv"], "overwrite"),
    ],
)
def test_bad_input_gets_one_message(text, arguments, words):
    Path("offices.csv").write_text(text)
    result = score("offices.csv", *arguments)
    assert result.exit_code == 2 and words in result.stderr, result.output
    assert [path.name for path in Path().iterdir()] == ["offices.csv"]
