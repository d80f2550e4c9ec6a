"""pandas' DataFrames and Series as operands. Importing this does not import pandas."""

import datetime
import functools
import importlib
import numbers
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

import numpy as np

from .op import Recordable


def numbers_in(table: Any) -> np.ndarray:
    """The values of a DataFrame, Series or Index, with NaN for those that are missing."""
    array = np.asarray(table)
    if array.dtype.kind in "biuf":
        return array
    columns = table.items() if table.ndim == 2 else [(getattr(table, "name", None), table)]
    for name, column in columns:
        if contents := _other_than_numbers(column):
            label = f"this {type(table).__name__}" if name is None else f"the column {name!r}"
            raise TypeError(
                f"a Tensor holds real numbers, but {label} holds {contents}; leave it out, or "
                "convert it to numbers first"
            )
    return table.to_numpy(float, na_value=np.nan)


def _other_than_numbers(column: Any) -> str | None:
    import pandas as pd

    if column.dtype.kind in "biuf":
        return None
    if column.dtype.kind in "mM":  # even if all are missing
        return "durations" if column.dtype.kind == "m" else "dates"
    for kind in dict.fromkeys(map(type, column.dropna())):
        if issubclass(kind, str | bytes):
            return "text"
        if issubclass(kind, datetime.date | np.datetime64 | pd.Period):
            return "dates"
        if issubclass(kind, datetime.timedelta | np.timedelta64):
            return "durations"
        if issubclass(kind, complex | np.complexfloating):
            return "complex numbers"
        if not issubclass(kind, numbers.Number | np.bool_ | Recordable):
            return f"{kind.__name__} objects"
    return None


def take_over_products() -> None:
    """Make `frame @ t` give a Tensor, as `frame * t` does, whenever pandas is imported.

    Every operator of pandas but `@` gives way to `__pandas_priority__`. That one calls `dot`, which
    converts its operand to an array, so Python never tries the Tensor's `__rmatmul__`.
    """
    if sys.modules.get("pandas") is None:
        sys.meta_path.insert(0, _PandasFinder())
    else:
        _wrap_dot_methods(importlib.import_module("pandas"))


def _wrap_dot_methods(pandas: ModuleType) -> None:
    for kind in pandas.DataFrame, pandas.Series:
        kind.dot = _giving_way(kind.dot)


def _giving_way(dot: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @functools.wraps(dot)
    def product(self: Any, other: Any) -> Any:
        if isinstance(other, Recordable):
            return other.__rmatmul__(self)  # type: ignore[attr-defined]
        return dot(self, other)

    return product


class _PandasFinder:
    """It finds pandas as Python would, and wraps the methods once that has loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path, target) if name == "pandas" else None
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_and_wrap(module: ModuleType) -> None:
            load(module)
            _wrap_dot_methods(module)

        spec.loader.exec_module = load_and_wrap
        return spec
