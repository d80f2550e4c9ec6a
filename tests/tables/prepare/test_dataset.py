import numpy as np
import pandas as pd
import pytest

from tinygrad_bp.tables.prepare.dataset import prepare
from tinygrad_bp.tables.prepare.encoding import encode, fit_column
from tinygrad_bp.tables.read.columns import Format
from tinygrad_bp.tables.read.table import load_table

RNG = np.random.default_rng(0)
N = 120
A, B = RNG.normal(size=(2, N))
Y = A + B + 0.3 * RNG.normal(size=N)
KIND = np.where(Y > 0, "up", "down")


def prepared(y=Y, options=None, **columns):
    return prepare(load_table({"a": A, "b": B, **columns, "y": y}), **(options or {}))


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (["x", "y", "z"], "classification"),
        ([2.5, 7], "classification"),
        ([0, 1, 2], "classification"),
        (range(1, 21), "classification"),
        (range(1, 22), "regression"),
        ([3, 4, 5, 6], "regression"),
        ([0, 1, 3], "regression"),
    ],
)
def test_the_task_follows_from_the_target(values, task):
    data = prepared(np.resize(list(values), N))
    assert data.task == task
    assert any(note.startswith(f"Task: {task}") for note in data.notes)


@pytest.mark.parametrize(
    ("column", "y", "reason"),
    [
        (np.arange(N) + 1000, Y, "IDs"),
        (RNG.permutation(N), Y, "IDs"),
        ([f"P{k}" for k in range(N)], Y, "IDs or names"),
        ([f"{k:03}" for k in range(N)], Y, "IDs or names"),
        ([0.1] * N, Y, "constant"),
        ([None] * N, Y, "empty"),
        (np.where(np.arange(N) < 3, A, np.nan), Y, "nearly empty"),
        (pd.date_range("2024-01-01", periods=N).strftime("%Y%m%dT%H%M%S"), Y, "dates"),
        (pd.date_range("2024-01-01", periods=N), Y, "dates"),
        (pd.date_range("2024-01-01", periods=N).strftime("%d %b %Y"), Y, "dates"),
        ([f"The sample was spoiled on try {k}" if k < 9 else "" for k in range(N)], Y, "free text"),
        (Y * 1.8 + 32, Y, "the target recoded"),
        (np.digitize(Y, [-1, 0, 1]), Y, "the target recoded"),
        (KIND, Y, "the target recoded"),
        ((KIND == "up") * 7, KIND, "the target recoded"),
    ],
)
def test_unfit_inputs_are_left_out_unless_named(column, y, reason):
    data = prepared(y, c=column)
    assert data.features == ["a", "b"]
    assert f"Left out ({reason}): 'c'." in data.notes
    assert prepared(y, {"features": ["A,c"]}, c=column).features == ["a", "c"]


def test_real_inputs_are_kept():
    flag = RNG.integers(2, size=N)
    columns = {
        "flag": flag,
        "month": [f"{k % 12:02}" for k in range(N)],
        "price": RNG.choice(10**6, N, replace=False),
        "acid": RNG.integers(90, size=N),
        "year": np.arange(N) + 1900,
        "tick": np.where(A > 1, "x", ""),
    }
    assert prepared(Y + 50 * flag, **columns).features == ["a", "b", *columns]
    assert prepare(load_table({"x": range(N), "y": range(0, 2 * N, 2)})).features == ["x"]


def test_an_input_that_nearly_determines_the_target_is_pointed_out():
    data = prepared(c=Y**3 + 0.001 * A)
    assert "c" in data.features
    assert [note[:10] for note in data.notes if "determines" in note] == ["Check 'c':"]


def test_rows_without_a_target_are_dropped_and_counted():
    data = prepared(np.where(np.arange(N) < 7, np.nan, Y))
    assert len(data) == N - 7
    assert "Dropped 7 rows with no value for 'y'." in data.notes


def test_a_broken_column_can_be_ignored():
    column = ["oops", *A[1:]]
    with pytest.raises(ValueError, match="row 1, column 'c'"):
        prepared(c=column)
    assert prepared(Y, {"ignore": ["c"]}, c=column).features == ["a", "b"]


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y, {"target": "z"}, "no column 'z'; it has 'a', 'b', 'y'"),
        (Y, {"features": ["a,y"]}, "'y' can be only one of"),
        (Y, {"ignore": ["a", "b"]}, "needs an input column"),
        (Y, {"task": "classification"}, "120 classes"),
        (KIND, {"task": "regression"}, "row 1, column 'y'.*not a number"),
        (KIND, {"target": ["a", "y"]}, "mix classes"),
        ([1] * N, {}, "one value only"),
        ([None] * N, {"target": "y"}, "no row with a value"),
        ([1, 2, *[None] * (N - 2)], {}, "nearly empty; name the --target"),
    ],
)
def test_impossible_choices_are_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        prepared(y, options)


def test_too_many_categories_are_refused():
    table = load_table({"c": [f"k{k}" for k in range(1001)], "y": np.arange(1001.0)})
    with pytest.raises(ValueError, match="1,001 categories"):
        prepare(table, features=["c"])


def test_the_encoding_comes_from_the_rows_that_it_is_given():
    frame = pd.DataFrame({"x": [1, 3, np.nan, 100], "c": pd.Categorical(["p", "q", None, "new"])})
    columns = [
        fit_column(frame["x"][:2], Format("number")),
        fit_column(frame["c"][:2], Format("text")),
    ]
    assert encode(columns, frame).tolist() == [[-1, 1, 0], [1, 0, 1], [0, 0, 0], [98, 0, 0]]


def test_a_saved_index_is_an_id_in_any_order():
    index = RNG.permutation(5000)[:N]
    for name in ("1", "Unnamed: 0"):
        assert prepared(**{name: index}).features == ["a", "b"]


def test_nines_far_below_the_rest_are_gaps():
    first = np.arange(N) == 0
    data = prepared(coded=np.where(first, -999, A**2), wide=np.where(first, -999, A * B * 50 - 600))
    assert data.frame.isna().sum().to_dict() == {"a": 0, "b": 0, "coded": 1, "wide": 0, "y": 0}
    assert data.missing == {"coded": ["-999"]}


def test_dates_and_ids_written_as_numbers_are_left_out():
    order = np.random.default_rng(1).permutation(N)
    data = prepared(
        day=20200101 + order % 28 + order // 28 * 100,
        timestamp=1.6e9 + order * 3600,
        CustomerCode=order * 37 + 1000,
        date=45000 + order * 3,
        people=1.6e9 + order**2,
    )
    assert data.features == ["a", "b", "people"]


def coded(column, code, rows=10):
    return np.where(np.arange(N) < rows, code, column)


@pytest.mark.parametrize(
    ("column", "gaps"),
    [
        (coded(A * 8 + 15, -200), 10),
        (coded(A * B, 9999.9, rows=1), 1),
        (coded(np.arange(N) % 5, 99), 10),
        (coded(A * B, 32767), 10),
        (coded(A * B, -200, rows=1), 0),  # an outlier
        (coded(200 + 1000 * A**2, -99, rows=1), 0),  # a loss among profits
        (coded(A * B + 500, 0), 0),
        (coded(np.repeat(A[:12], 10), 5123.4), 0),  # one large subject
        (coded(A * B, 3276.7), 10),
        (coded(np.exp(5 + A), -200), 10),  # a long tail does not hide it
        (coded(np.arange(N) * 3 % 360, 999), 10),
        (coded(np.arange(N) % 5 + 1, -9), 10),
        (coded(coded(A * 8 + 40, 998, rows=14), 999), 14),
        (coded(coded(coded(A * 8 + 40, -77, rows=18), -88, rows=14), -99), 18),
        (coded(coded(A * B, 9999, rows=14), -999), 14),
        (coded(np.resize([4, 25, 37], N), -80), 0),  # the freezer
        (np.minimum(np.exp(5 + A), 500), 0),  # the top of a meter's range
        (coded(np.arange(N) % 4, 100), 0),  # the highest dose
        (coded(np.arange(N) % 30, -1), 0),  # a frost
    ],
)
def test_a_value_that_recurs_far_from_the_rest_is_a_gap(column, gaps):
    assert prepared(c=column).frame["c"].isna().sum() == gaps


def test_a_code_that_one_column_shows_holds_in_the_others():
    data = prepared(coded(Y, -200), wide=coded(1000 * A**2, -200, rows=20))
    assert (len(data), data.frame["wide"].isna().sum()) == (N - 10, 10)
    assert data.missing == {"wide": ["-200"], "y": ["-200"]}


def test_a_code_can_be_kept():
    table = load_table({"a": A, "y": coded(Y, -99)}, keep="-99.0")
    assert prepare(table).frame["y"].min() == -99


def test_columns_by_list_number_and_range():
    columns = {"c-d": A * B, "e": A**2, "f": B**2}
    assert prepared(options={"features": ["1-3"]}, **columns).features == ["a", "b", "c-d"]
    assert prepared(options={"features": ["c-d,1,e-f"]}, **columns).features == [
        "c-d",
        "a",
        "e",
        "f",
    ]
    assert prepared(options={"target": "f,y", "ignore": "2-4"}, **columns).features == ["a"]
    for wrong in ("0", "2-9", "3-1", "a-"):
        with pytest.raises(ValueError, match=f"no column '{wrong}'"):
            prepared(options={"features": wrong}, **columns)


def test_samples_in_columns_are_refused_and_a_wide_table_is_not():
    cells = 1 + np.random.default_rng(0).random((6, 12))
    names = pd.DataFrame({"name": ["flow", "COD", "TN", "TP", "pH", "energy"]})
    days = names.join(pd.DataFrame(cells).add_prefix("day"))
    towns = names.join(pd.DataFrame(cells * 10.0 ** np.c_[:6], columns=list("abcdefghijkl")))
    for frame, target in (days, ()), (days, "energy"), (towns, ()):
        with pytest.raises(ValueError, match="--transpose"):
            prepare(load_table(frame), target)
    assert prepare(load_table(days), "day11").targets == ["day11"]
    assert prepare(load_table(days.rename(columns={"day11": "fat"}))).targets == ["fat"]


@pytest.mark.parametrize(
    "names",
    [
        pd.date_range("2020-01-01", periods=12, freq="MS").strftime("%b %Y"),
        [f"{arm}{k}" for arm in ("control", "treated") for k in range(6)],
        [f"S{k}" for k in range(5)],
    ],
)
def test_samples_in_columns_are_refused_after_a_row_number(names):
    cells = (1 + np.random.default_rng(0).random((6, len(names)))) * 3.0 ** np.c_[:6]
    rows = pd.DataFrame({"no": range(6), "name": list("uvwxyz")})
    with pytest.raises(ValueError, match=r"rows for 'u'.*--transpose"):
        prepare(load_table(rows.join(pd.DataFrame(cells, columns=names))))


def test_zeros_far_from_the_rest_are_pointed_out():
    assert any("--missing COLUMN=0" in note for note in prepared(c=coded(A * B + 500, 0)).notes)


@pytest.mark.parametrize("cells", [["check"], ["mean", 1.5, 2.5, "sd", 3.1]])
def test_scribbles_beside_the_table_are_left_out(cells):
    assert "Left out (nearly empty): 'c'." in prepared(c=cells + [""] * (N - len(cells))).notes


def test_a_count_of_periods_is_no_id():
    data = prepared(day=np.arange(N), yearID=np.arange(N) % 40 + 1980)
    assert data.features == ["a", "b", "day", "yearID"]


def test_the_inputs_of_copied_rows_are_not_the_target_recoded():
    data = prepare(load_table(pd.concat([pd.DataFrame({"a": A, "b": B, "y": Y})[:15]] * 4)))
    assert data.features == ["a", "b"] and len(set(data.groups)) == 15
