"""The targets, and whether they are classes or amounts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..read.table import Table
from ..text import as_text, counted, key, listed, quoted
from .screening import (
    MAX_CATEGORIES,
    has_samples_in_columns,
    is_nearly_empty,
    is_text,
    row_names,
    value_counts,
)

TASKS = ("classification", "regression")


def choose_targets(
    table: Table, asked: str | Sequence[str], taken: Sequence[str | None]
) -> list[str]:
    """Those asked for, or else the last column that is not `taken`."""
    _refuse_transposed(table, [asked] if isinstance(asked, str) else asked)
    free = [name for name in table.names if name not in taken]
    if not table.named:  # stray cells beside a table with no header
        free = [name for name in free if not is_nearly_empty(table.frame[name])]
    targets = table.find_all(asked) or free[-1:]
    for name in targets:
        if not asked and is_nearly_empty(table.frame[name]):
            raise ValueError(f"the last column, {quoted(name)}, is nearly empty; name the --target")
        if table.kind(name) == "date":
            raise ValueError(f"the target {quoted(name)} holds dates; choose another with --target")
    return targets


def _refuse_transposed(table: Table, asked: Sequence[str]) -> None:
    """A target that names a column shows that the user has the table the right way round."""
    names = row_names(table.frame)
    if names is None or not has_samples_in_columns(table.frame, names):
        return
    rows = set(map(key, names))
    if not asked or any(key(word) in rows and not table.has(word) for word in asked):
        raise ValueError(
            f"{table.source} seems to have a sample in each column, and rows for {listed(names, 4)}"
            "; give --transpose if so, or else name a --target column"
        )


def choose_task(targets: dict[str, pd.Series], task: str | None, notes: list[str]) -> str:
    if task not in (None, *TASKS):
        raise ValueError(f"the task must be one of {listed(TASKS)}, not {task!r}")
    reasons = {name: _why_classes(column) for name, column in targets.items()}
    amounts = [name for name in targets if not reasons[name]]
    if task:
        why = ""
    elif not amounts:
        first = next(iter(targets))
        task, why = "classification", f", since {quoted(first)} {reasons[first]}"
    elif any(map(is_text, targets.values())):
        raise ValueError(
            f"the targets mix classes ({listed(name for name in targets if reasons[name])}) and "
            f"amounts ({listed(amounts)}); train a model for each kind"
        )
    else:
        task, why = "regression", f", since {quoted(amounts[0])} holds amounts"
    notes.append(f"Task: {task} of {listed(targets)}{why}.")
    return task


def _why_classes(column: pd.Series) -> str | None:
    if is_text(column):
        return "is text"
    distinct = np.unique(column.dropna())
    if len(distinct) == 2:
        return "has two values"
    if 2 < len(distinct) <= 20 and distinct[0] in (0, 1) and np.all(np.diff(distinct) == 1):
        return f"counts from {distinct[0]:g} to {distinct[-1]:g}"
    return None


def as_classes(column: pd.Series) -> pd.Series:
    """Numbers as labels."""
    if is_text(column):
        return column
    return column.astype("category").cat.rename_categories(lambda value: as_text(float(value)))


def with_targets(source: str, answers: pd.DataFrame, notes: list[str]) -> np.ndarray:
    """Which rows have all their targets."""
    usable = answers.notna().all(axis=1).to_numpy()
    if not usable.any():
        raise ValueError(f"{source} has no row with a value for the target {listed(answers)}")
    if dropped := int((~usable).sum()):
        notes.append(f"Dropped {counted(dropped, 'row')} with no value for {listed(answers)}.")
    return usable


def check_target(name: str, column: pd.Series, notes: list[str]) -> None:
    counts = value_counts(column)
    if len(counts) < 2:
        raise ValueError(
            f"the target {quoted(name)} has one value only, {listed(counts.index)}; "
            "choose another with --target"
        )
    if not is_text(column):
        return
    if len(counts) > MAX_CATEGORIES or len(counts) > max(10, len(column) // 2):
        raise ValueError(
            f"the target {quoted(name)} has {len(counts):,} classes in {len(column):,} rows; the "
            f"limit is {MAX_CATEGORIES:,}, and half the rows. Check --target and --task"
        )
    rare = counts.index[counts == 1]
    if len(rare):
        notes.append(f"In {quoted(name)}, these classes have one row each: {listed(rare)}.")
