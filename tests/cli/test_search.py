"""`tinygrad-bp search`, from a table to a ranking and a saved winner."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from tinygrad_bp.cli import main

SEARCH = "search iris.csv --hidden 4 --activation tanh --weight-decay 0 --epochs 20 --cv 2"
QUICK = f"{SEARCH} --lr 0.0001,0.05 --lr 0.001 --jobs 1"


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).parents[2] / "data" / "iris.csv", tmp_path)
    monkeypatch.chdir(tmp_path)


def run(line, code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_a_search_ranks_saves_and_resumes():
    first = run(QUICK)
    assert "12/12" in first.stderr
    winner = next(line for line in first.stdout.splitlines() if line.startswith("1 "))
    assert winner.split()[:5] == ["1", "4", "tanh", "adam", "0.05"]
    assert "held out (30)" in first.stdout

    again = json.loads(run(f"{QUICK} --json").stdout)
    assert (again["trials"], again["reused"]) == (12, 12)
    assert again["test"]["accuracy"] > 0.85
    saved = pd.read_csv("runs/iris-search/ranking.csv")
    assert saved["accuracy"].tolist() == pytest.approx([r["accuracy"] for r in again["ranking"]])
    assert saved["accuracy"].is_monotonic_decreasing
    assert "prediction" in run("predict runs/iris-search iris.csv").stdout

    wider = f"{QUICK} --seeds 3 --out runs/iris-search --json"
    assert "--force" in run(wider, 2).stderr
    assert json.loads(run(f"{wider} --force").stdout)["reused"] == 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--activation tan", "unknown activation 'tan'"),
        ("--hidden 0", "hidden sizes must be positive"),
        ("--lr 0.1,0", "learning rate must be above 0"),
        ("--lr fast", "not a list such as"),
        ("--weight-decay nan", "weight decay must be 0 or more"),
        ("--trainer lm --lr 0.1", "takes no learning rate"),
        ("--trainer auto", "named trainers"),
        ("--cv 1", "--cv must be from 2"),
        ("--seeds 1000000000", "the limit is 100,000"),
        ("--jobs 2 --scheduler 127.0.0.1:0", "leave it out with --scheduler"),
        ("--scheduler 127.0.0.1:0", "pip install distributed"),
        ("--test ranking.csv", "has no column"),
        ("--out .", "ranking.csv is in the way"),
    ],
)
def test_bad_options_are_refused_before_any_trial(options, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    Path("ranking.csv").write_text("team,points\nRed,3\nBlue,1\n")
    assert message in run(f"{SEARCH} {options}", 2).stderr
    assert not list(Path().rglob("*.json"))
