"""The command's outcome on synthetic tables that have the faults of real ones."""

import io
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from tinygrad_bp.cli import main

QUICK = "--hidden 4 --activation tanh --trainer lbfgs --weight-decay 0.001 --epochs 40"


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The page has tests of its own, and takes most of a run's time.
    monkeypatch.setattr("tinygrad_bp.tables.report.run_folder.report", lambda *_: ("", []))


def run(line, code=0, **runner):
    result = CliRunner(**runner).invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def train(frame, options=QUICK):
    if frame is not None:
        frame.to_csv("t.csv", index=False)
    return json.loads(run(f"train t.csv {options} --out model --force --json").stdout)


def predict(text):
    Path("new.csv").write_text(text, "utf-8")
    return pd.read_csv(io.StringIO(run("predict model new.csv").stdout))


def linear(rows, noise=0.3, seed=0):
    a, b, error = np.random.default_rng(seed).normal(size=(3, rows))
    return pd.DataFrame({"a": a, "b": b, "y": 10 + 2 * a - b + noise * error}).round(4)


def test_a_gap_code_is_a_gap_in_training_and_in_prediction():
    frame = linear(150)
    frame.loc[:19, "y"] = frame.loc[20:24, "b"] = -200
    summary = train(frame)
    assert summary["rows"] == 130 and summary["test"]["r2"] > 0.85
    rows = predict("a,b\n0.5,-200\n0.5,\n")
    assert rows["prediction"].nunique() == 1 and set(rows["warning"]) == {"b: missing"}
    assert train(frame, f"{QUICK} --keep y=-200")["rows"] == 150
    assert train(frame.replace(-200, 10), f"{QUICK} --missing 10")["rows"] == 130


def test_noise_that_is_repeated_for_each_subject_scores_nothing():
    rng = np.random.default_rng(0)
    who = rng.permutation(np.repeat(np.arange(30), 5))
    cells = rng.normal(size=(30, 5))[who] + 0.03 * rng.normal(size=(150, 5))
    frame = pd.DataFrame(cells, columns=list("abcdy"))
    frame.insert(0, "subject", who)
    options = f"{QUICK} --hidden 12 --epochs 200 --test-size 0 --cv 3"
    assert train(frame, options)["cv"]["r2"] < 0.2
    assert train(frame, f"{options} --group none")["cv"]["r2"] > 0.7


def test_copies_do_not_flatter_the_choice_of_a_network():
    once = linear(50, noise=2).join(linear(50, seed=2).add_suffix("2"))[["a", "b", "a2", "b2", "y"]]
    linear(300, noise=2, seed=1).assign(a2=0, b2=1).to_csv("fresh.csv", index=False)
    summary = train(pd.concat([once] * 3), "--test fresh.csv")
    assert summary["test"]["r2"] > summary["baseline"]["test"]["r2"] - 0.1


def test_a_year_carries_its_trend_forward():
    years = np.arange(1995, 2021)
    frame = pd.DataFrame({"年份": years, "rain": linear(26)["b"]})
    frame["crop"] = 100 + 8 * (years - 1995) + 3 * linear(26)["a"]
    assert train(frame, "")["test"]["r2"] > 0.97
    future = predict("年份,rain\n2021,0\n2030,0\n")["prediction"]
    assert list(future) == pytest.approx([308, 380], rel=0.05)


def test_few_rows_are_scored_together():
    frame = linear(16)
    x = np.c_[np.ones(16), frame[["a", "b"]]]
    summary = train(frame, f"{QUICK} --cv 16 --test-size 0")
    assert summary["test_rows"] == 0 and "test" not in summary
    assert "Trained on 16 rows, and held out none." in summary["notes"]
    # Ridge regression with each row left out in turn.
    errors = []
    for row in range(16):
        rest, y = np.delete(x, row, axis=0), frame["y"].drop(row)
        penalty = np.diag(rest.var(axis=0))
        errors.append(
            x[row] @ np.linalg.solve(rest.T @ rest + penalty, rest.T @ y) - frame["y"][row]
        )
    scores = summary["baseline"]["cv"]
    assert scores["r2"] == pytest.approx(1 - np.mean(np.square(errors)) / frame["y"].var(ddof=0))
    assert scores["mape"] == pytest.approx(np.mean(np.abs(errors / frame["y"])))
    assert summary["baseline"]["train"]["r2"] > scores["r2"]


def test_mape_is_not_given_for_a_target_that_crosses_zero():
    linear(40).eval("y = y - 10").to_csv("t.csv", index=False)
    assert "MAPE" not in run(f"train t.csv {QUICK}").stdout


def test_a_rare_class_that_is_missed_is_pointed_out_and_balance_finds_it():
    frame = linear(1000, noise=3)
    frame["y"] = np.where(frame["y"] > frame["y"].quantile(0.95), "fault", "ok")
    plain, balanced = train(frame), train(frame, f"{QUICK} --balance")
    assert any("'fault'" in note and "--balance" in note for note in plain["notes"])
    assert plain["test"]["auc"] > 0.7 and plain["test"]["balanced_accuracy"] < 0.6
    assert balanced["test"]["balanced_accuracy"] > 0.7


def test_the_order_of_columns_changes_nothing():
    frame = linear(60).assign(c=linear(60, seed=1)["a"])
    first, second = (train(frame[list(order)]) for order in ("abcy", "cbay"))
    assert first["test"] == pytest.approx(second["test"])


@pytest.mark.parametrize(("options", "flow"), [("", 11035), ("--decimal point", 11.035)])
def test_the_model_remembers_a_decimal_mark(options, flow):
    rows = (f"{k % 7},5;{k + 2}.{k * 37 + 101};{k},25" for k in range(24))
    Path("t.csv").write_text("\n".join(["heat;flow;cod", *rows]))
    train(None, f"{QUICK} --features heat,flow {options}")
    expected = predict(f"heat,flow\n3,{flow:.4f}\n")["prediction"][0]
    for text in ("heat;flow\n3,0;11.035\n3,0;950\n", "heat;flow\n3;11.035\n"):
        assert predict(text)["prediction"][0] == pytest.approx(expected)
    run("predict model new.csv --out new.xlsx")
    assert pd.read_excel("new.xlsx", engine="openpyxl")["flow"][0] == flow


def test_a_new_table_is_read_by_the_training_sizes_and_order_of_dates():
    days = pd.date_range("2024-01-01", periods=60).strftime("%d/%m/%Y")
    frame = linear(60).assign(a=days, b=np.arange(60) ** 2 + 5000)
    train(frame, f"{QUICK} --features a,b")
    plain = predict("a,b\n2024-02-01,5200\n")["prediction"][0]
    assert predict("a,b\n01/02/2024,5.200\n")["prediction"][0] == plain


@pytest.mark.parametrize(
    ("trained", "same", "others"),
    [
        ("{} kg", ["12 KG", "12"], ["12 lb", "12%", "$12"]),
        ("${}", ["12 $", "12"], ["12 €"]),
        ("{}%", ["12 %", "0.12"], ["12", "12 kg"]),
        ("{}", ["12", "12 kg"], ["12%"]),
        ("{}e-2", ["12%", "0.12"], []),
    ],
)
def test_new_cells_must_be_in_the_training_unit(trained, same, others):
    amounts = np.arange(40) * 7 % 23 + 5.5
    train(linear(40).assign(a=list(map(trained.format, amounts)), y=amounts + linear(40)["b"]))
    for cell in same:
        assert predict(f"a,b\n{cell},0\n")["prediction"][0] == pytest.approx(12, abs=0.5)
    for cell in others:
        Path("new.csv").write_text(f"a,b\n{cell},0\n", "utf-8")
        assert f"row 2, column 'a': '{cell}' is " in run("predict model new.csv", 2).stderr


@pytest.mark.parametrize("options", ["--target y --bands 10", "--target kind"])
def test_a_row_with_no_inputs_gets_no_prediction(options):
    frame = linear(40).assign(kind=lambda frame: (frame["y"] > 10) * 1)
    train(frame, f"{QUICK} --features a,b {options}")
    rows = predict("month,a,b\nMay,1,0\nJune,,\nJuly,1,\n")
    assert rows.iloc[:, 3:-1].isna().mean(axis=1).tolist() == [0, 1, 0]
    assert rows["warning"][1] == "no inputs"


def test_a_test_set_on_another_sheet():
    with pd.ExcelWriter("t.xlsx", engine="openpyxl") as book:
        linear(40).to_excel(book, sheet_name="train", index=False)
        linear(25, seed=1).to_excel(book, sheet_name="test", index=False)
    summary = json.loads(run(f"train t.xlsx --test-sheet test {QUICK} --json").stdout)
    assert (summary["rows"], summary["test_rows"]) == (40, 25) and summary["test"]["r2"] > 0.9


def test_a_gbk_console_gets_plain_characters():
    linear(40).to_csv("t.csv", index=False)
    assert " R2 " in run(f"train t.csv {QUICK}", charset="gbk").stdout
