import io
import json
import re
import shlex
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner

from tinygrad_bp import __version__
from tinygrad_bp.cli import main
from tinygrad_bp.cli.options import for_shells

IRIS = Path(__file__).parents[2] / "data" / "iris.csv"
QUICK = "--hidden 4 --activation tanh --trainer adam --epochs 3"


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(IRIS, "iris.csv")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    result = CliRunner().invoke(main, ["train", str(IRIS), "--out", str(folder)])
    assert result.exit_code == 0, result.output
    return shlex.quote(str(folder)), result.stdout


def run(line, code=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


def test_iris_with_no_options(trained):
    lines = trained[1].splitlines()
    assert "backend: native" in lines
    assert float(next(line for line in lines if line.startswith("held out")).split()[4]) >= 0.9
    assert any(line.split()[:3] == ["species", "precision", "recall"] for line in lines)


def test_predict_keeps_the_cells_and_matches_by_name(trained):
    Path("new.csv").write_text(
        "id;Petal Width;petal length;sepal width;sepal length;prediction\n"
        "007;0,20;1,4;3,5;5,1;=1+1\n008;2,2;60;3;6,5;NA\n"
    )
    result = run(f"predict {trained[0]} new.csv")
    rows = pd.read_csv(io.StringIO(result.stdout), dtype=str, keep_default_na=False)
    assert list(rows.iloc[0, :7]) == ["007", "0,20", "1,4", "3,5", "5,1", "'=1+1", "setosa"]
    assert list(rows["warning"]) == ["", "petal length: outside the training range"]
    assert "Flagged 1 row" in result.stderr

    run(f"predict {trained[0]} new.csv --out new.xlsx")
    row = openpyxl.load_workbook("new.xlsx").active[2]
    assert [cell.value for cell in row[:7]] == ["007", 0.2, 1.4, 3.5, 5.1, "=1+1", "setosa"]
    assert row[5].data_type == "s"
    assert "overwrite" in run(f"predict {trained[0]} new.csv --out ./new.csv", 2).stderr


def test_json_and_a_report_in_which_text_stays_text():
    x = np.random.default_rng(0).random((60, 3))
    names = ["<script>alert(1)</script>", "cost_$_per_$ [kg]", "\x1b[2J最终得分"]
    pd.DataFrame(x, columns=names).to_csv("t.csv", index=False)
    result = run(f"train t.csv {QUICK} --cv 2 --bands 0.3,0.6 --missing '{names[1]}=0' --json")
    summary = json.loads(result.stdout)
    assert (summary["task"], summary["rows"], summary["features"]) == ("regression", 60, names[:2])
    assert {"r2", "band_accuracy"} <= summary["test"].keys() & summary["cv"].keys()
    assert "\x1b" not in result.output

    page = Page(summary["report"])
    assert "svg" in page.tags and "script" not in page.tags
    assert all(link.startswith("#") for link in page.links)
    assert {*names[:2], "Band accuracy", "[2J最终得分: residuals"} <= set(page.texts)
    command = next(text for text in page.texts if text.startswith("tinygrad-bp train"))
    assert json.loads(run(command.removeprefix("tinygrad-bp") + " --json").stdout) == summary


def test_the_report_comes_with_its_predictions_and_figures():
    iris = pd.read_csv(IRIS).replace({"setosa": "=<b>$a$"})
    iris.to_csv("iris.csv", index=False)
    summary = json.loads(run(f"train iris.csv {QUICK} --json").stdout)
    held = pd.read_csv("runs/iris/held-out.csv")
    assert list(held["actual"].str.lstrip("'")) == list(iris["species"][held["row"] - 2])
    assert "'=<b>$a$" in set(held["actual"])
    assert (held["actual"] == held["prediction"]).mean() == summary["test"]["accuracy"]

    page, figures = Page(summary["report"]), Path("runs/iris/report-figures")
    assert "b" not in page.tags
    epochs = re.search(r"for (\d) epoch", summary["network"])[1]
    texts = {
        path.stem: set(ElementTree.parse(path).getroot().itertext()) for path in figures.iterdir()
    }
    assert set(texts) == {"loss", "accuracy", "by-sample", "confusion", "importance", "network"}
    assert f"best epoch: {epochs}" in texts["loss"] and "=<b>$a$" in texts["by-sample"]
    assert any(f"lowest at epoch {epochs}." in text for text in page.texts)
    run(f"train iris.csv {QUICK} --target 1 --out runs/iris --force")
    assert not (figures / "confusion.svg").exists()


def test_the_command_is_quoted_for_every_shell():
    words = ["a", "--hidden", "4,2", "my/it's 1.csv", "R&D (%)", "-9.9", "得分"]
    (line,) = for_shells(words).values()
    assert line == """a --hidden "4,2" "my/it's 1.csv" "R&D (%)" "-9.9" 得分"""
    lines = for_shells(["a", "it's $5", "%x%"])
    assert shlex.split(lines["bash"]) == ["a", "it's $5", "%x%"]
    assert lines["cmd.exe"] == """a "it's $5" ^%"x"^%"""
    assert lines["PowerShell"] == "a 'it''s $5' '%x%'"


def test_another_run_is_never_overwritten_unasked():
    run(f"train iris.csv {QUICK}")
    first = Path("runs/iris/model.safetensors").read_bytes()
    assert "iris-2" in run(f"train iris.csv {QUICK} --seed 1").stdout
    Path("iris.csv").write_text(IRIS.read_text().replace("5.1", "5.2"))
    assert "--force" in run(f"train iris.csv {QUICK} --out runs/iris", 2).stderr
    assert Path("runs/iris/model.safetensors").read_bytes() == first
    run(f"train iris.csv {QUICK} --out runs/iris --force")
    assert Path("runs/iris/model.safetensors").read_bytes() != first


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train nowhere.csv", "nowhere.csv"),
        ("train iris.csv --target colour", "no column 'colour'"),
        ("train iris.csv --missing colour=0", "no column 'colour'"),
        ("train iris.csv --cv 1", "--cv"),
        ("train iris.csv --test-size 1", "between 0 and 1"),
        ("train iris.csv --test nowhere.csv", "nowhere.csv"),
        ("train iris.csv --hidden 0", "positive"),
        ("train iris.csv --activation swirl", "swirl"),
        ("train iris.csv --trainer luck", "luck"),
        ("train iris.csv --bands 2,1", "rising"),
        ("train iris.csv --model nowhere.py", "nowhere.py"),
        ("train iris.csv --out iris.csv/run", "not a folder"),
        ("train iris.csv --target 'sepal width' --trainer adam --lr 1e200", "loss"),
        ("predict iris.csv iris.csv", "not a saved model"),
        ("predict nowhere iris.csv", "no saved model"),
    ],
)
def test_bad_input_gives_one_message_and_no_files(line, message):
    (error,) = run(line, 2).stderr.splitlines()
    assert error.startswith("Error: ") and message in error
    assert [path.name for path in Path().iterdir()] == ["iris.csv"]


def test_version_is_that_of_the_code_that_runs():
    assert run("--version").stdout == f"tinygrad-bp, version {__version__}\n"


def test_cross_validation_is_announced():
    assert "each of 2 folds" in run("train iris.csv --hidden 2 --epochs 1 --cv 2").stdout
