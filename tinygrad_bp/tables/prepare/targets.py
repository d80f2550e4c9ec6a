"""The targets, and whether they are classes or amounts."""

import numpy as np
import pandas as pd

from ..text import as_text, counted, listed, quoted
from .screening import MAX_CATEGORIES, is_text, value_counts

TASKS = ("classification", "regression")


def choose_task(targets: dict[str, pd.Series], task: str | None, notes: list[str]) -> str:
    if task not in (None, *TASKS):
        raise ValueError(f"the task must be one of {listed(TASKS)}, not {task!r}")
    reasons = {name: _why_classes(column) for name, column in targets.items()}
    amounts = [name for name in targets if not reasons[name]]
    if task:
        why = "as asked"
    elif not amounts:
        first = next(iter(targets))
        task, why = "classification", f"since {quoted(first)} {reasons[first]}"
    elif any(map(is_text, targets.values())):
        raise ValueError(
            f"the targets mix classes ({listed(name for name in targets if reasons[name])}) and "
            f"amounts ({listed(amounts)}); train a model for each kind"
        )
    else:
        task, why = "regression", f"since {quoted(amounts[0])} holds amounts"
    notes.append(f"Task: {task} of {listed(targets)}, {why}.")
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
