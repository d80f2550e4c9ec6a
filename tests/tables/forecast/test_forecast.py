"""Forecasts of synthetic series."""

import io
import json
import shlex

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.numpy
from click.testing import CliRunner

import tinygrad_bp as tb
from tinygrad_bp.cli import main
from tinygrad_bp.tables.model.file_format import read_metadata
from tinygrad_bp.tables.model.plan import plan_run

T = np.arange(60)
NOISE = np.random.default_rng(0).normal(size=60)
MONTHS = pd.date_range("2015-01-01", periods=60, freq="MS")
SALES = pd.DataFrame({"month": MONTHS, "sales": 100 + 5 * T + NOISE})
LINEAR = {"hidden": (), "trainer": "lm", "weight_decay": 1e-9}


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def sales():
    return tb.train_table(SALES, lags=3, **LINEAR)


def run(line, code=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_the_commands_follow_a_trend_from_a_table_with_the_newest_row_first():
    to_come = pd.DataFrame({"month": pd.to_datetime(["2020-01-01", "2020-02-01"])})
    pd.concat([SALES, to_come])[::-1].to_csv("t.csv", index=False)
    summary = json.loads(run("train t.csv --lags 3 --json").stdout)
    assert summary["features"] == ["sales_lag1", "sales_lag2", "sales_lag3"]
    steps = SALES["sales"].diff()[-12:]
    assert summary["same_as_before"]["test"]["mae"] == pytest.approx(steps.abs().mean())
    assert summary["test"]["mae"] < 1.5
    held = pd.read_csv("runs/t/held-out.csv", parse_dates=["month"])
    assert list(held["month"]) == list(MONTHS[-12:])

    ahead = pd.read_csv(io.StringIO(run("predict runs/t t.csv --steps 24").stdout))
    assert list(ahead["month"][[0, 2, 23]]) == ["2020-01-01", "2020-03-01", "2021-12-01"]
    np.testing.assert_allclose(ahead["prediction"], 100 + 5 * np.arange(60, 84), atol=5)
    assert ahead["warning"].isna().all()
    rows = pd.read_csv(io.StringIO(run("predict runs/t t.csv").stdout))
    np.testing.assert_allclose(rows["prediction"][[1, 0]], ahead["prediction"][:2])
    np.testing.assert_allclose(rows["prediction"][13:1:-1], held["prediction"])
    assert list(rows["warning"].dropna()) == ["too few earlier rows"] * 3
    run("predict runs/t t.csv --steps 3 --out ahead.xlsx")
    assert pd.read_excel("ahead.xlsx", engine="openpyxl")["month"][2] == pd.Timestamp("2020-03-01")


@pytest.mark.parametrize(
    "curve", [lambda t: 1.05**t, lambda t: t**2.0, lambda t: np.sin(2.0 * t), lambda t: 7 - 2.0 * t]
)
def test_a_curve_goes_on(curve):
    table = pd.DataFrame({"y": curve(T)})
    ahead = tb.train_table(table, lags=3, **LINEAR).predictor.predict(table, steps=20)
    np.testing.assert_allclose(ahead["prediction"], curve(np.arange(60, 80)), 1e-3, 1e-3)


def written(form, freq="MS"):
    return {"when": pd.date_range("2015-01-01", periods=60, freq=freq).strftime(form)}


@pytest.mark.parametrize(
    ("times", "following"),
    [
        (written("%d/%m/%Y"), "2020-01-01"),
        (written("%m/%d/%Y"), "2020-01-01"),
        (written("%b-%y"), "2020-01-01"),
        (written("%m.%Y"), "2020-01-01"),
        (written("%Y%m"), "2020-01-01"),
        (written("%Y-%m-15"), "2020-01-15"),
        (written("%Y-%m-%d", "ME"), "2020-01-31"),
        (written("%Y%m%d", "B"), "2015-03-26"),
        ({"when": [f"{2000 + t // 4}Q{t % 4 + 1}" for t in T]}, "2015-01-01"),
        ({"month": (MONTHS - pd.Timestamp("1899-12-30")).days}, "2020-01-01"),
        ({"year": 1950 + T}, "2010"),
        ({"time": 1950 + T / 4}, "1965"),
        ({"year": MONTHS.year, "month": MONTHS.strftime("%b")}, "2020-01-01"),
        ({"year": 2000 + T // 4, "quarter": T % 4 + 1}, "2015-01-01"),
        (written("%Y-%m-%d", "h") | {"hour": T % 24}, "2015-01-03 12:00:00"),
        (written("%Y-%m-%d", "h") | {"hour": [f"{t % 24:02}" for t in T]}, "2015-01-03 12:00:00"),
        ({"Jahr": MONTHS.year, "Monat": MONTHS.month}, "2020-01-01"),
        ({"when": pd.Timestamp("2015") + pd.to_timedelta(T**2, unit="D")}, ""),
    ],
)
def test_times_order_the_rows_and_go_on(times, following):
    pd.DataFrame(times | {"y": 3.0 * T})[::-1].to_csv("t.csv", index=False)
    predictor = tb.train_table("t.csv", lags=3, **LINEAR).predictor
    tb.save_predictor(predictor, "m.safetensors")
    step, time, value, _ = (
        run("predict m.safetensors t.csv --steps 1").stdout.split("\n")[1].split(",")
    )
    assert (step, time, float(value)) == ("1", following, pytest.approx(180))


def test_held_out_rows_change_nothing_that_is_saved(sales):
    other = SALES.assign(sales=SALES["sales"].mask(T >= 48, 90 * NOISE))
    tb.save_predictor(sales.predictor, "a")
    tb.save_predictor(tb.train_table(other, lags=3, **LINEAR).predictor, "b")
    assert read_metadata("a") == read_metadata("b")


def test_a_rows_own_values_are_inputs_only_if_known():
    table = pd.DataFrame({"x": NOISE, "y": 2 * NOISE + np.roll(NOISE, 1)})
    assert plan_run(table, lags=1).data.features == ["y_lag1", "x_lag1"]
    assert plan_run(table, lags=1, features=["y"]).data.features == ["y_lag1"]
    predictor = tb.train_table(table, lags=1, known=["x"], **LINEAR).predictor
    assert predictor.input_labels == ["y_lag1", "x", "x_lag1"]
    ahead = predictor.predict(pd.concat([table, pd.DataFrame({"x": [0.5]})]), steps=2)
    np.testing.assert_allclose(ahead["prediction"], [1 + NOISE[-1], 1.5], atol=1e-4)
    assert list(ahead["warning"]) == ["", "x: taken as before"]


def test_several_targets_feed_each_other_and_keep_what_is_known():
    table = pd.DataFrame({"a": np.sin(2.0 * T), "b": np.cos(2.0 * T)})
    predictor = tb.train_table(table, "a,b", lags=1, **LINEAR).predictor
    table.loc[60, "a"] = 0.5
    ahead = predictor.predict(table, steps=2)
    expected = [np.sin(120), 0.5 * np.cos(2) + np.cos(120) * np.sin(2)]
    np.testing.assert_allclose(ahead["prediction_a"], expected, atol=1e-4)


def test_a_gap_keeps_its_place_and_takes_the_value_before():
    rows = plan_run(pd.DataFrame({"y": np.where(T == 10, np.nan, T)}), lags=2).data.frame
    assert rows.loc[10:13].to_numpy().tolist() == [[8, 7, 9], [9, 9, 11], [11, 9, 12]]


@pytest.mark.parametrize(
    "times",
    [
        *(pd.date_range("2015", periods=62, freq=f) for f in ("MS", "QE", "W", "D", "B", "10min")),
        pd.date_range("2015", periods=62, freq="MS").strftime("%d/%m/%Y"),
        pd.bdate_range("2015", periods=62, freq="C", weekmask="1111110"),
        np.arange(1950, 2012),
    ],
)
def test_a_time_with_no_row_is_a_gap(times):
    whole = pd.DataFrame({"time": times[:60], "y": np.sin(2.0 * T)})
    absent = np.isin(T, [10, 30, 31, 57])
    tables = whole[~absent], whole.assign(y=whole["y"].mask(absent))
    short, blank = (tb.train_table(table, lags=3, **LINEAR) for table in tables)
    np.testing.assert_array_equal(short.data.frame, blank.data.frame)
    assert "The times skip 4 steps, read as gaps." in short.notes

    rows = [short.predictor.predict(table) for table in tables]
    pd.testing.assert_frame_equal(rows[0], rows[1][~absent])
    ahead = [short.predictor.predict(table, steps=2) for table in tables]
    pd.testing.assert_frame_equal(*ahead)
    assert list(ahead[0]["warning"]) == ["y: taken as before", ""]
    coming = pd.to_datetime(times[60:], dayfirst=True) if times.dtype.kind == "O" else times[60:]
    assert list(ahead[0]["time"]) == list(coming)


def test_times_that_are_skipped_before_a_row_to_come_are_forecast(sales):
    table = pd.concat([SALES[-3:], pd.DataFrame({"month": [pd.Timestamp("2020-04-01")]})])
    ahead = sales.predictor.predict(SALES, steps=5)
    assert sales.predictor.predict(table)["prediction"].iloc[-1] == ahead["prediction"][3]
    pd.testing.assert_frame_equal(sales.predictor.predict(table, steps=5), ahead)


def test_a_gap_before_a_test_table_keeps_its_place():
    plan = plan_run(SALES[:56], lags=3, test=SALES[57:])
    assert list(plan.test.iloc[0]) == list(SALES["sales"][[55, 55, 54, 57]])


def test_a_table_with_another_spacing_is_refused(sales):
    daily = SALES.assign(month=pd.date_range("2015", periods=60))
    with pytest.raises(ValueError, match=r"row 2, .*'2015-01-02' does not keep .* 30\.4 days"):
        sales.predictor.predict(daily, steps=1)


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y"])
def test_the_spacing_of_training_tells_day_from_month(sales, form):
    year = SALES.assign(month=MONTHS.strftime(form))[-12:]
    assert sales.predictor.predict(year, steps=1)["month"][0] == pd.Timestamp("2020-01-01")
    with pytest.raises(ValueError, match="day first or month first"):
        plan_run(year, lags=1)  # twelve months, or twelve days


def test_pauses_such_as_nights_are_no_gaps():
    hours = pd.date_range("2015", periods=60, freq="bh")
    plan = plan_run(SALES.assign(month=hours), lags=1)
    assert list(plan.data.frame["sales_lag1"]) == list(SALES["sales"][:-1])
    assert any("a lag counts rows" in note for note in plan.notes)


def test_folds_and_a_test_table_come_after_their_training_rows():
    for train, test in plan_run(SALES, lags=3).folds(4):
        assert list(train) == list(range(test.min())) and len(test) == 7
    scored = tb.train_table(SALES[::-1], lags=3, test_size=0, cv=2, **LINEAR).held_out()
    assert list(scored["month"]) == list(MONTHS[-28:])
    plan = plan_run(SALES[:58], lags=3, test=SALES[58:])
    assert list(plan.test["sales_lag1"]) == list(SALES["sales"][57:59])
    assert plan.data.frame["sales"].max() == SALES["sales"][57]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (pd.concat([SALES, SALES]), {}, "'2015-01-01' is repeated"),
        (
            pd.DataFrame({"shop": np.repeat(["a", "b"], 30), "no": T, "y": NOISE}),
            {},
            "'shop' parts",
        ),
        (pd.DataFrame({"shop": T // 30, "week": T % 30, "y": NOISE}), {}, "'shop' parts"),
        (SALES.assign(month=MONTHS.where(T != 7)), {}, "row 8, column 'month'"),
        (SALES.assign(sales=["up", "down"] * 30), {}, "forecasts amounts"),
        (SALES, {"lags": 58}, "leaves 2 rows"),
        (SALES, {"lags": 0}, "from 1"),
        (SALES, {"test": SALES[50:]}, "must begin after"),
        (SALES, {"known": ["sales"]}, "--known"),
        (SALES, {"lags": None, "known": ["month"]}, "give --lags"),
    ],
)
def test_what_is_not_one_series_is_refused(table, options, message):
    with pytest.raises(ValueError, match=message):
        plan_run(table, **{"lags": 3} | options)


def test_going_on_needs_enough_rows_and_a_forecast(sales):
    whole, last = (sales.predictor.predict(rows, steps=2) for rows in (SALES, SALES[-3:]))
    pd.testing.assert_frame_equal(whole, last)
    with pytest.raises(ValueError, match="last 3 rows"):
        sales.predictor.predict(SALES[-2:], steps=1)
    with pytest.raises(ValueError, match="give --steps"):
        sales.predictor.predict(SALES[-3:])
    plain = tb.train_table(SALES.assign(month=NOISE), **LINEAR).predictor
    with pytest.raises(ValueError, match="trained with --lags"):
        plain.predict(SALES, steps=1)


def test_the_file_means_what_the_docs_say_and_exports(sales):
    tb.save_predictor(sales.predictor, "m")
    saved, state = read_metadata("m"), safetensors.numpy.load_file("m")
    assert saved["lags"].pop("spacing") == {"step": pytest.approx(30.4, 0.01), "weekdays": "1" * 7}
    assert saved["lags"] == {"count": 3, "columns": ["sales"], "known": [], "time": ["month"]}
    last = SALES["sales"].to_numpy()[:-4:-1]
    x = np.array([(v - c["mean"]) / c["scale"] for v, c in zip(last, saved["inputs"], strict=True)])
    before, after = saved["trend"]["inputs"], saved["trend"]["targets"]
    origins = [x[side["source"]] * side["weight"] + side["mean"] for side in (before, after)]
    output = (x - origins[0]) / before["scale"] @ state["0.weight"].T + state["0.bias"]
    (target,) = saved["targets"]
    expected = (output * after["scale"] + origins[1]) * target["scale"] + target["mean"]
    np.testing.assert_allclose(tb.load_predictor("m").predict(SALES, 1)["prediction"], expected)

    run("export m --out m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    (given,) = session.get_inputs()
    row = last[None].astype(float if "double" in given.type else np.float32)
    prediction, warning = session.run(None, {given.name: row})
    np.testing.assert_allclose(prediction.ravel(), expected, 1e-5)
    assert last[0] > saved["inputs"][0]["high"] and not warning.any()  # as a trend is meant to


@pytest.mark.parametrize("known", [[], ["weekday"]])
def test_the_weekdays_to_come_follow_from_their_dates(known):
    days = pd.date_range("2024-01-01", periods=74)
    load = 100 - 40.0 * (days.day_of_week >= 5) + np.resize(NOISE, 74)
    whole = pd.DataFrame({"date": days, "weekday": days.day_name(), "load": load})
    past, given = whole[:60], whole.assign(load=whole["load"][:60])
    predictor = tb.train_table(past, lags=2, known=known, **LINEAR).predictor
    ahead = predictor.predict(past, steps=14)
    np.testing.assert_allclose(ahead["prediction"], predictor.predict(given)["prediction"][60:])
    np.testing.assert_allclose(ahead["prediction"], load[60:], atol=5)
    assert not ahead["warning"].str.contains("taken as before").any()


def test_a_column_that_only_changes_with_the_month_keeps_its_last_value():
    days = pd.date_range("2024-01-01", periods=60)
    table = pd.DataFrame({"date": days, "price": 1.5 * days.month, "load": NOISE})
    ahead = tb.train_table(table, lags=2, **LINEAR).predictor.predict(table[:50], steps=3)
    assert ahead["warning"][1].startswith("price: taken as before")
