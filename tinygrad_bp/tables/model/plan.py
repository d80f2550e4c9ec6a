"""What a run will train and be scored on: its tables, each read once, and the rows held out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

from ..forecast.lags import Lags
from ..forecast.series import choose_columns, lagged
from ..prepare import splits
from ..prepare.dataset import Dataset, prepare
from ..prepare.encoding import fit_columns
from ..prepare.new_rows import read_rows
from ..prepare.screening import find_dates
from ..prepare.targets import with_targets
from ..read.saved import open_table
from ..read.table import load_table
from ..text import counted, quoted


@dataclass
class Plan:
    data: Dataset
    train: np.ndarray  # places in `data`
    test: pd.DataFrame | None
    notes: list[str]
    test_size: float
    seed: int
    shuffled: bool = False  # the held-out rows were drawn at random
    in_order: bool = True  # they are the latest
    lags: Lags | None = None  # then `data` is in time order
    dates: pd.Series | None = None  # of a forecast's scored rows, if a column gives them

    def folds(self, count: int | None) -> list[splits.Split]:
        """With no `count`, there are folds only if no rows are held out.

        A forecast's are blocks of the later half, each after its training rows.
        """
        if count is None and self.test is not None:
            return []
        later = len(self.data) // 2
        if count is None:
            count = min(5, later if self.lags else len(np.unique(self.data.groups)))
        if self.lags is None:
            return splits.folds(self.data, count, self.seed)
        if not 2 <= count <= later:
            raise ValueError(f"--cv must be from 2 to {later:,}, half of the rows, not {count}")
        splitter = TimeSeriesSplit(count, test_size=later // count)
        return [splits.Split(*split) for split in splitter.split(self.data.frame)]


def plan_run(
    table: Any,
    target: str | Sequence[str] = (),
    *,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    task: str | None = None,
    group: str | None = None,
    test: Any = None,
    test_sheet: str | int | None = None,
    test_size: float = 0.2,
    in_order: bool = False,
    lags: int | None = None,
    known: Sequence[str] = (),
    seed: int = 0,
    reading: Mapping[str, Any] | None = None,
) -> Plan:
    reading = dict(reading or {})
    if test_sheet is not None and test is None:
        test = table
    if in_order and (test is not None or test_size == 0):
        raise ValueError("--in-order holds rows out; leave out --test, or --test-size 0")
    test_reading = reading if test_sheet is None else reading | {"sheet": test_sheet}
    if lags is not None:
        tables = [open_table(table, **reading)]
        tables += [] if test is None else [open_table(test, **test_reading)]
        data, built = choose_columns(tables[0], lags, target, features, ignore, known, task, group)
        return _plan_forecast(lagged(data, built, tables), built, test_size, seed)
    if known:
        raise ValueError("--known is for forecasts; give --lags too")
    source = load_table(table, **reading)
    if in_order and group is None and find_dates(source.frame) is not None:
        group = "none"  # the latest dates are asked for, whoever they are of
    data = prepare(source, target, features, ignore, task, group)
    notes, train, held = list(data.notes), np.arange(len(data)), None
    if test is not None:
        held, which = _test_table(data, test, test_reading, notes)
    elif in_order:
        train, rows = splits.last_rows(data, test_size)
        held = data.frame.iloc[rows]
        which = "at the end" if data.dates is None else f"with the latest {quoted(data.dates.name)}"
        if data.dates is None:
            unread = [fault for name, fault in source.faults.items() if source.kind(name) == "date"]
            notes += [f"Took the file's order for that of time: {fault}." for fault in unread[:1]]
    elif test_size != 0:
        train, rows = splits.holdout(data, test_size, seed)
        held, which = data.frame.iloc[rows], "at random"
    rest = "none" if held is None else f"{len(held):,} {which}"
    notes.append(f"Trained on {counted(len(train), 'row')}, and held out {rest}.")
    shuffled = test is None and not in_order
    return Plan(data, train, held, notes, test_size, seed, shuffled, in_order)


def _plan_forecast(tables: list[Dataset], lags: Lags, test_size: float, seed: int) -> Plan:
    data, *tests = tables
    train = np.arange(len(data))
    if not tests and test_size != 0:
        train, rows = splits.last_rows(data, test_size)
        tests = [data.take(rows)]
    held, dates = (tests[0].frame, tests[0].dates) if tests else (None, data.dates)
    dates = dates if lags.time else None  # and not the rows' numbers
    rest = "none" if held is None else f"the {len(held):,} after them"
    notes = [*data.notes, f"Trained on {counted(len(train), 'row')}, and held out {rest}."]
    return Plan(data, train, held, notes, test_size, seed, lags=lags, dates=dates)


def _test_table(
    data: Dataset, source: Any, reading: Mapping[str, Any], notes: list[str]
) -> tuple[pd.DataFrame, str]:
    saved = open_table(source, **reading)
    inputs, targets = fit_columns(data, np.arange(len(data)))
    test = read_rows(saved, [*inputs, *targets], [data.columns], data.missing)
    notes += saved.notes
    test = test[with_targets(saved.source, test[data.targets], notes)]
    known, new = (pd.util.hash_pandas_object(f, index=False) for f in (data.frame, test))
    if shared := int(new.isin(known).sum()):
        notes.append(
            f"{shared:,} of the {len(new):,} test rows equal a training row, and may flatter."
        )
    return test, f"of {saved.source}"
