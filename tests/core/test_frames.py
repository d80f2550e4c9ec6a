"""DataFrames and Series as operands."""

import datetime
import decimal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn, optim

FRAME = pd.DataFrame({"a": [1.0, 2.0, 3.0], "b": [4, 5, 6]}, index=[5, 3, 1])
DAYS = pd.date_range("2020", periods=2)


def fit(table):
    model = nn.Linear(2, 1)
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    tb.fit(model, table, np.ones((2, 1)), loss=nn.mse_loss, optimizer=optimizer, epochs=1)


@pytest.mark.parametrize("product", [lambda a, b: a @ b, lambda a, b: a.dot(b), np.dot, np.matmul])
@pytest.mark.parametrize("table", [FRAME, FRAME["a"]], ids=["frame", "series"])
def test_products_have_values_and_gradients(product, table):
    array, w = table.to_numpy(), np.arange(1.0, table.shape[-1] + 1)
    both = tb.value_and_grad(lambda w: product(table, w).sum())
    compiled = tb.jit(both, backend="numpy")
    for value, gradient in both(w), compiled(w), compiled(w):
        assert value.item() == np.sum(array @ w)
        assert gradient.tolist() == np.atleast_2d(array).sum(0).tolist()


def test_products_without_tensors_are_still_pandas_own():
    product = FRAME @ pd.Series({"b": 1.0, "a": 0.0})
    assert product.to_dict() == {5: 4, 3: 5, 1: 6}


@pytest.mark.parametrize("modules", ["pandas, tinygrad_bp", "tinygrad_bp, pandas"])
def test_either_may_be_imported_first(modules):
    code = f"import {modules}; (pandas.Series([2.0]) @ tinygrad_bp.Tensor([3.0], True)).backward()"
    subprocess.run([sys.executable, "-c", code], cwd=Path(tb.__file__).parents[1], check=True)


@pytest.mark.parametrize(
    ("column", "contents"),
    [
        (DAYS, "dates"),
        (DAYS.tz_localize("UTC"), "dates"),
        (DAYS.to_period("D"), "dates"),
        (pd.Categorical(DAYS), "dates"),
        (pd.to_datetime([None, None]), "dates"),
        ([1.0, datetime.date(2020, 1, 1)], "dates"),
        (DAYS - DAYS[0], "durations"),
        (["1.5", "2"], "text"),
        (pd.Categorical(["x", "y"]), "text"),
        ([1.0, "2"], "text"),
        ([1j, 2], "complex numbers"),
        (pd.interval_range(0, 2), "Interval objects"),
    ],
)
@pytest.mark.parametrize(
    "enter",
    [
        tb.Tensor,
        lambda table: tb.Tensor(table, dtype=float),
        lambda table: table * tb.Tensor(1.0),
        lambda table: table @ tb.Tensor([1.0, 2.0]),
        tb.grad(np.sum),
        tb.jit(np.sum),
        tb.vmap(np.sum),
        fit,
    ],
)
def test_a_column_that_is_not_numbers_is_named(column, contents, enter):
    frame = pd.DataFrame({"a": [1.0, 2.0], "odd": column})
    for table in frame, frame[["odd"]], frame["odd"]:
        with pytest.raises(TypeError, match=f"the column 'odd' holds {contents};"):
            enter(table)


def test_numbers_of_every_kind_are_taken():
    columns = {
        "nullable": pd.array([1, None], "Int64"),
        "flags": [True, False],
        "categories": pd.Categorical([3, 4]),
        "objects": [decimal.Decimal("0.5"), None],
    }
    for requires_grad in False, True:
        found = tb.Tensor(pd.DataFrame(columns), requires_grad).numpy()
        np.testing.assert_array_equal(found, [[1, 1, 3, 0.5], [np.nan, 0, 4, np.nan]])
