"""Deciding what a table's columns are for: the targets, the task, and the inputs worth using."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..read.table import Table
from ..text import as_text, counted, listed, quoted
from .screening import (
    MAX_CATEGORIES,
    determines,
    gap_code,
    is_text,
    originals,
    summands,
    unfit_inputs,
)

TASKS = ("classification", "regression")


@dataclass
class Dataset:
    """The rows that have their targets, and the columns in use, as float64 or Categorical."""

    frame: pd.DataFrame
    features: list[str]
    targets: list[str]
    task: str
    table: Table

    @cached_property
    def originals(self) -> np.ndarray:
        return originals(self.frame, self.features)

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
    roles = Counter([*targets, *named, *ignored])
    if twice := [name for name in table.names if roles[name] > 1]:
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
            inputs[name] = pd.Series(_read_input(table, name), name=name)[usable]
    if not named:
        left_out |= unfit_inputs(inputs, answers, None if table.has("2") else "1")
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name in left_out if left_out[name] == reason]
        table.note(f"Left out ({reason}): {listed(names)}.")
    for name in (name for name, reason in left_out.items() if reason.startswith("IDs")):
        if any(determines(inputs[name], answer, as_id=True) for _, answer in answers.items()):
            table.note(
                f"Rows with the same {quoted(name)} have nearly the same answer, so a shuffled "
                "score may flatter. To score new ones, move some to a --test file."
            )
    inputs = {name: column for name, column in inputs.items() if name not in left_out}
    if not inputs:
        reasons = "; ".join(f"{quoted(name)}: {why}" for name, why in list(left_out.items())[:8])
        raise ValueError(f"no input column is left ({reasons}); name some with --features")
    _review_inputs(table, inputs, answers)
    frame = pd.DataFrame(inputs | dict(answers.items())).set_axis(table.rows[usable])
    data = Dataset(frame, list(inputs), targets, task, table)
    if copies := len(data) - len(np.unique(data.originals)):
        table.note(
            f"Found {counted(copies, 'repeated row')}. "
            "No row is scored by a network that trained on its copy."
        )
    return data


def with_targets(table: Table, answers: pd.DataFrame) -> np.ndarray:
    """Which rows have all their targets."""
    usable = answers.notna().all(axis=1).to_numpy()
    if not usable.any():
        raise ValueError(f"{table.source} has no row with a value for the target {listed(answers)}")
    if dropped := int((~usable).sum()):
        table.note(f"Dropped {counted(dropped, 'row')} with no value for {listed(answers)}.")
    return usable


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


def _amounts(table: Table, name: str) -> np.ndarray:
    values = table.numbers(name)
    code = gap_code(values)
    if code is None:
        return values
    table.note(f"In {quoted(name)}, {as_text(code)} counts as a gap: it is far below the rest.")
    table.mark_missing({name: code})
    return table.numbers(name)


def _read_input(table: Table, name: str) -> Any:
    if table.kind(name) != "text":
        return table.days(name) if table.kind(name) == "date" else _amounts(table, name)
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
        values = _amounts(table, name)
        columns[name] = values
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
        table.note(f"In {quoted(name)}, these classes have one row each: {listed(rare)}.")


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
    if len(inputs) == 1:  # a lone input is meant to determine the target
        return
    for target, answer in answers.items():
        strong = [
            name
            for name, column in inputs.items()
            if determines(column, answer) or (gaps[name] and determines(column.isna(), answer))
        ]
        if strong:
            table.note(
                f"Check {listed(strong)}: alone, it nearly determines {quoted(target)}. "
                "If it is not known before the answer is, --ignore it."
            )
        elif parts := summands(inputs, answer):
            table.note(
                f"Check {listed(parts)}: {quoted(target)} is exactly their weighted sum. "
                "If they are not known before the answer is, --ignore them."
            )
