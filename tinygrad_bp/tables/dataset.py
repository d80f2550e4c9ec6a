"""Deciding what a table's columns are for: the targets, the task, and the inputs worth using."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .read import Table
from .text import as_text, counted, listed, quoted

MAX_CATEGORIES = 1_000
TASKS = ("classification", "regression")
_ID_NAME = re.compile(r"(?:\b|_)(?:id|ID|Id)$|[a-z]I[dD]$|(?:编|序|学|工)号$")
_SERIAL_NAME = re.compile(r"(?:\b|_)(?:no|nr|number|index|code|row)\.?$|^#$", re.IGNORECASE)


@dataclass
class Dataset:
    """The rows that have their targets, and the columns in use, as float64 or Categorical."""

    frame: pd.DataFrame
    features: list[str]
    targets: list[str]
    task: str
    table: Table

    def __len__(self) -> int:
        return len(self.frame)


def prepare(
    table: Table,
    target: str | Sequence[str] = (),
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    task: str | None = None,
) -> Dataset:
    """Choose the columns and the task. Each decision goes into `table.notes`."""
    ignored = find_all(table, ignore)
    others = [name for name in table.names if name not in ignored]
    asked = [target] if isinstance(target, str) else target
    targets = list(dict.fromkeys(map(table.find, asked))) or others[-1:]
    named = find_all(table, features)
    if twice := [n for n in table.names if (n in targets) + (n in named) + (n in ignored) > 1]:
        raise ValueError(f"{listed(twice)} can be only one of a target, a feature and ignored")
    candidates = named or [name for name in others if name not in targets]
    if not candidates:
        raise ValueError(f"{table.source} needs an input column beside {listed(targets or others)}")

    task, answers = _read_targets(table, targets, task)
    usable = with_targets(table, answers)
    answers = answers[usable]
    for name in targets:
        _check_target(table, name, answers[name])
    inputs, left_out = {}, dict.fromkeys(ignored, "as asked")
    for name in candidates:
        if table.kind(name) == "date" and not named:
            left_out[name] = "dates"
        else:
            inputs[name] = pd.Series(_read_input(table, name))[usable]
    if not named:
        left_out |= _unfit_inputs(inputs, answers)
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name in left_out if left_out[name] == reason]
        table.note(f"Left out ({reason}): {listed(names)}.")
    inputs = {name: column for name, column in inputs.items() if name not in left_out}
    if not inputs:
        reasons = "; ".join(f"{quoted(name)}: {why}" for name, why in list(left_out.items())[:8])
        raise ValueError(f"no input column is left ({reasons}); name some with --features")
    _review_inputs(table, inputs, answers)
    frame = pd.DataFrame(inputs | dict(answers.items())).set_axis(table.cells.index[usable])
    return Dataset(frame, list(inputs), targets, task, table)


def with_targets(table: Table, answers: pd.DataFrame) -> np.ndarray:
    """Which rows have all their targets."""
    usable = answers.notna().all(axis=1).to_numpy()
    if not usable.any():
        raise ValueError(f"{table.source} has no row with a value for {listed(answers)}")
    if dropped := int((~usable).sum()):
        table.note(f"Dropped {counted(dropped, 'row')} with no value for {listed(answers)}.")
    return usable


def is_text(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def as_classes(values: np.ndarray) -> pd.Categorical:
    """Numbers as labels."""
    classes = pd.Categorical(values)
    return classes.rename_categories([as_text(float(value)) for value in classes.categories])


def find_all(table: Table, names: Sequence[str]) -> list[str]:
    """Each entry is one column's whole name, or else several names with commas between."""
    found: list[str] = []
    for entry in [names] if isinstance(names, str) else names:
        found += map(table.find, [entry] if table.has(entry) else entry.split(","))
    return list(dict.fromkeys(found))


def _read_input(table: Table, name: str) -> Any:
    if table.kind(name) != "text":
        return table.days(name) if table.kind(name) == "date" else table.numbers(name)
    labels = table.labels(name)
    # Days and months padded to 01, 02, ... are the numbers that a spreadsheet would make of them.
    padded = all(len(label) <= 2 and label.isdecimal() for label in labels.categories)
    return table.numbers(name) if padded else labels


def _read_targets(table: Table, names: list[str], task: str | None) -> tuple[str, pd.DataFrame]:
    if task not in (None, *TASKS):
        raise ValueError(f"the task must be one of {listed(TASKS)}, not {task!r}")
    columns: dict[str, Any] = {}
    reasons = {}
    for name in names:
        if table.kind(name) == "date":
            raise ValueError(f"the target {quoted(name)} holds dates; choose another with --target")
        if table.kind(name) == "text" and task != "regression":
            columns[name], reasons[name] = table.labels(name), "is text"
            continue
        columns[name] = values = table.numbers(name)
        distinct = np.unique(values[~np.isnan(values)])
        if len(distinct) == 2:
            reasons[name] = "has two values"
        elif 2 < len(distinct) <= 20 and distinct[0] in (0, 1) and np.all(np.diff(distinct) == 1):
            reasons[name] = f"counts from {distinct[0]:g} to {distinct[-1]:g}"

    amounts = [name for name in names if name not in reasons]
    if task:
        why = "as asked"
    elif not amounts:
        task, why = "classification", f"since {quoted(names[0])} {reasons[names[0]]}"
    elif "is text" in reasons.values():
        raise ValueError(
            f"the targets mix classes ({listed(reasons)}) and amounts ({listed(amounts)}); "
            "train a model for each kind"
        )
    else:
        task, why = "regression", f"since {quoted(amounts[0])} holds amounts"
    table.note(f"Task: {task} of {listed(names)}, {why}.")
    if task == "classification":
        columns = {
            name: as_classes(column) if isinstance(column, np.ndarray) else column
            for name, column in columns.items()
        }
    return task, pd.DataFrame(columns)


def _check_target(table: Table, name: str, column: pd.Series) -> None:
    counts = column.value_counts().loc[lambda counts: counts > 0]
    if len(counts) < 2:
        raise ValueError(f"the target {quoted(name)} has one value only, {listed(counts.index)}")
    if not is_text(column):
        return
    if len(counts) > MAX_CATEGORIES or len(counts) > max(10, len(column) // 2):
        raise ValueError(
            f"the target {quoted(name)} has {len(counts):,} classes in {len(column):,} rows; the "
            f"limit is {MAX_CATEGORIES:,}, and half the rows. Check --target and --task"
        )
    if len(rare := counts.index[counts == 1]):
        table.note(f"In {quoted(name)}, these classes have one row each: {listed(rare)}.")


def _unfit_inputs(inputs: dict[str, pd.Series], answers: pd.DataFrame) -> dict[str, str]:
    """The inputs that a network should not learn from, each with the reason."""
    unfit = {}
    for name, column in inputs.items():
        if reason := _uninformative(column):
            unfit[name] = reason
    # A lone input is wanted even if it counts rows or tracks the target, as x does in y = 2x.
    numeric = [name for name in inputs if name not in unfit]
    for name in numeric if len(numeric) > 1 else []:
        if not is_text(inputs[name]) and is_id(name, inputs[name].to_numpy()):
            unfit[name] = "IDs"
        elif any(_is_recoded(inputs[name], answer) for _, answer in answers.items()):
            unfit[name] = "the target recoded"
    return unfit


def _uninformative(column: pd.Series) -> str | None:
    filled = column.count()
    if not filled:
        return "empty"
    if not is_text(column):
        return "constant" if column.min() == column.max() else None
    counts = column.value_counts().loc[lambda counts: counts > 0]
    if len(counts) == 1 and filled == len(column):
        return "constant"
    sentences = np.mean([len(text.encode()) > 24 for text in counts.index[:1000]]) >= 0.5
    if sentences and len(counts) > 2 and (filled < len(column) / 2 or (counts == 1).mean() > 0.3):
        return "free text"
    if len(counts) > max(4, 0.7 * filled) or len(counts) > max(20, 0.3 * filled):
        return "IDs or names"
    return f"over {MAX_CATEGORIES:,} categories" if len(counts) > MAX_CATEGORIES else None


def is_id(name: str, values: np.ndarray) -> bool:
    values = values[~np.isnan(values)]
    if np.any(values % 1):
        return False
    distinct = len(pd.unique(values))
    unique = distinct > 0.95 * len(values)
    if _ID_NAME.search(name):
        return unique or distinct > 20
    if unique and _SERIAL_NAME.search(name):
        return True
    counting = np.mean(np.abs(np.diff(values)) == 1) > 0.8 and (unique or distinct > 60)
    dense = distinct == len(values) > 20 and np.ptp(values) < 1.2 * len(values)
    return bool(len(values) >= 8 and (counting or dense))


def _as_numbers(column: pd.Series) -> np.ndarray:
    return (column.cat.codes.where(column.notna()) if is_text(column) else column).to_numpy(float)


def _sample(column: pd.Series, answer: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Up to 5,000 rows where the input is filled, in random order."""
    rows = np.random.default_rng(0).choice(len(column), min(len(column), 5000), replace=False)
    x, y = _as_numbers(column.iloc[rows]), _as_numbers(answer.iloc[rows])
    return x[~np.isnan(x)], y[~np.isnan(x)]


def _is_recoded(column: pd.Series, answer: pd.Series) -> bool:
    """Whether an input is the target under other names, in other units, or cut into bands."""
    x, y = _sample(column, answer)
    levels, values = len(np.unique(x)), len(np.unique(y))
    if len(x) < 10 or min(levels, values) < 2:
        return False
    if not is_text(column) and not is_text(answer) and abs(np.corrcoef(x, y)[0, 1]) > 0.999999:
        return True
    if len(np.unique(x + 1j * y)) != values or levels * 4 > len(x):
        return False
    if levels == values or is_text(answer):
        return levels == values
    # Bands meet end to end, whereas the groups of a strong cause overlap or lie apart.
    order = np.argsort(y)
    edges = np.diff(x[order]) != 0
    steps = np.diff(np.unique(y))
    close = np.diff(y[order])[edges].mean() <= 8 * np.median(steps)
    return bool(len(x) >= 30 and edges.sum() == levels - 1 and close)


def _determines(column: pd.Series, answer: pd.Series) -> bool:
    """Whether rows that are neighbours in this input nearly always agree on the target."""
    x, y = _sample(column, answer)
    if len(x) < 30:
        return False
    steps = np.diff(y[np.argsort(x, kind="stable")])
    if is_text(answer):
        shares = np.unique(y, return_counts=True)[1] / len(y)
        return bool(np.mean(steps != 0) < 0.06 * (1 - shares @ shares))
    return bool(np.mean(steps**2) < 0.03 * 2 * y.var())


def _review_inputs(table: Table, inputs: dict[str, pd.Series], answers: pd.DataFrame) -> None:
    texts = [name for name, column in inputs.items() if is_text(column)]
    for name in texts:
        if (count := inputs[name].nunique()) > MAX_CATEGORIES:
            raise ValueError(
                f"{quoted(name)} has {count:,} categories, and the limit is {MAX_CATEGORIES:,}"
            )
    table.note(f"Inputs: {listed(inputs, 12)}.")
    if texts:
        table.note(f"Categories, with one network input for each label: {listed(texts)}.")
    gaps = {name: int(column.isna().sum()) for name, column in inputs.items()}
    if gappy := [name for name in gaps if gaps[name]]:
        table.note(
            f"Filled {counted(sum(gaps.values()), 'gap')}, with the training median or with no "
            f"label, in {listed(gappy)}."
        )
    for target, answer in answers.items() if len(inputs) > 1 else []:
        if strong := [name for name, column in inputs.items() if _determines(column, answer)]:
            table.note(
                f"Check {listed(strong)}: alone, it nearly determines {quoted(target)}. "
                "If it is not known before the answer is, --ignore it."
            )
