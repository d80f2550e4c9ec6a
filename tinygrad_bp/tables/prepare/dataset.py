"""Deciding what a table's columns are for: targets, inputs, subjects and dates."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..read.columns import Format, as_days
from ..read.table import Table
from ..text import counted, key, listed, quoted
from . import screening
from .gap_codes import blank_gap_codes
from .groups import find_subject, group_rows
from .screening import MAX_CATEGORIES, is_nearly_empty, is_text
from .targets import as_classes, check_target, choose_targets, choose_task, with_targets


@dataclass
class Dataset:
    """The rows that have their targets, and the columns in use, as float64 or category."""

    frame: pd.DataFrame  # by row number in the file
    features: list[str]
    targets: list[str]
    task: str
    groups: np.ndarray  # rows with the same number belong together: copies, or one subject's
    dates: pd.Series | None  # numbers that rise with time, if a column gives them
    formats: dict[str, Format]
    source: str
    columns: list[str]  # all of the table's
    notes: list[str]

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def missing(self) -> dict[str, list[str]]:
        return {name: list(form.gaps) for name, form in self.formats.items() if form.gaps}

    @property
    def inputs(self) -> pd.DataFrame:
        return self.frame[self.features]

    def without(self, column: str) -> "Dataset":
        features = [name for name in self.features if name != column]
        formats = {name: form for name, form in self.formats.items() if name != column}
        return replace(self, frame=self.frame[list(formats)], features=features, formats=formats)

    def take(self, rows: np.ndarray) -> "Dataset":
        dates = None if self.dates is None else self.dates.iloc[rows]
        return replace(self, frame=self.frame.iloc[rows], groups=self.groups[rows], dates=dates)

    def time_order(self) -> np.ndarray:
        """The rows' places from the earliest to the latest: by date, else as in the file."""
        rows = np.arange(len(self))
        if self.dates is None:
            return rows
        dates = self.dates.ffill().bfill()
        if dates.is_monotonic_decreasing:  # then the rows of one day run backwards too
            return rows[::-1]
        return np.argsort(dates.to_numpy(), kind="stable")


def prepare(
    table: Table,
    target: str | Sequence[str] = (),
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    task: str | None = None,
    group: str | None = None,
) -> Dataset:
    """Choose the columns and the task. `group` is the subjects' column, or "none"."""
    named, ignored = table.find_all(features), table.find_all(ignore)
    subject = None if group is None or key(group) == "none" else table.find(group)
    targets = choose_targets(table, target, [*ignored, subject])
    left_out = dict.fromkeys(ignored, "as asked")
    if subject and not named and subject not in targets:
        left_out[subject] = "subjects"
    data, left_out = screened(table, targets, named, left_out, task)
    whole = table.frame if len(data) == len(table.frame) else table.frame.loc[data.frame.index]
    if group is None:
        others = whole.drop(columns=[*targets, *table.faults])
        subject = find_subject(others, data.inputs, data.frame[targets[0]], data.notes)
        if subject and not named:
            left_out[subject] = "subjects"
            data = data.without(subject)
    if not data.features:
        reasons = "; ".join(f"{quoted(name)}: {why}" for name, why in list(left_out.items())[:8])
        raise ValueError(
            f"{table.source} needs an input column beside {listed(targets)}"
            + (f" (left out {reasons})" if reasons else "")
            + "; name some with --features, or forecast with --lags N"
        )
    data.notes += notes_on_left_out(left_out)
    _review_inputs(data.inputs, data.frame[targets], data.notes)
    subjects = None if subject is None else whole[subject]
    return replace(data, groups=group_rows(data.frame, data.features, subjects, data.notes))


def screened(
    table: Table, targets: list[str], named: list[str], left_out: dict[str, str], task: str | None
) -> tuple[Dataset, dict[str, str]]:
    """The targets with the `named` inputs, or else all that are fit; and why others are left out.

    There may be no inputs, and each row stands alone.
    """
    notes, left_out = list(table.notes), dict(left_out)
    roles = Counter([*targets, *named, *left_out])
    if twice := [name for name in table.names if roles[name] > 1]:
        raise ValueError(f"{listed(twice)} can be only one of a target, a feature and left out")
    candidates = named or [name for name in table.names if not roles[name]]
    if not named:
        left_out |= {name: "dates" for name in candidates if table.kind(name) == "date"}
        unread = [name for name in candidates if name in table.faults and name not in left_out]
        left_out |= {n: "nearly empty" for n in unread if is_nearly_empty(table.frame[n])}

    columns = {name: _input(table, name) for name in candidates if name not in left_out}
    for name in targets:
        columns[name] = table.numbers(name) if task == "regression" else table.column(name)
    formats = blank_gap_codes(columns, table.formats, notes)
    task = choose_task({name: columns[name] for name in targets}, task, notes)
    if task == "classification":
        columns |= {name: as_classes(columns[name]) for name in targets}
    frame = pd.DataFrame(columns, copy=False)
    usable = with_targets(table.source, frame[targets], notes)
    frame, whole = (f if usable.all() else f[usable] for f in (frame, table.frame))
    for name in targets:
        check_target(name, frame[name], notes)

    inputs = {name: column for name, column in frame.items() if name not in targets}
    if not named:
        left_out |= screening.unfit_inputs(inputs, frame[targets], None if table.has("2") else "1")
    features = [name for name in inputs if name not in left_out]
    frame, groups = frame[[*features, *targets]], np.arange(len(frame))
    dates = screening.find_dates(whole.drop(columns=targets))
    if dates is None:
        dates = screening.find_written_years(whole.drop(columns=targets))
    formats = {name: formats[name] for name in frame}
    data = Dataset(
        frame, features, targets, task, groups, dates, formats, table.source, table.names, notes
    )
    return data, left_out


def notes_on_left_out(left_out: dict[str, str]) -> list[str]:
    """A note for each reason, with its columns."""
    return [
        f"Left out ({reason}): {listed(name for name in left_out if left_out[name] == reason)}."
        for reason in dict.fromkeys(left_out.values())
    ]


def _input(table: Table, name: str) -> pd.Series:
    column = table.column(name)
    if table.kind(name) == "date":
        return as_days(column)
    # Days and months padded to 01, 02, ... are the numbers that a spreadsheet would make of them.
    if is_text(column) and all(len(c) <= 2 and c.isdecimal() for c in column.cat.categories):
        return table.numbers(name)
    return column


def _review_inputs(inputs: pd.DataFrame, answers: pd.DataFrame, notes: list[str]) -> None:
    texts = inputs.select_dtypes("category")
    for name, count in texts.nunique().items():
        if count > MAX_CATEGORIES:
            raise ValueError(
                f"{quoted(name)} has {count:,} categories, and the limit is {MAX_CATEGORIES:,}"
            )
    notes.append(f"Inputs: {listed(inputs, 12)}.")
    if texts.shape[1]:
        notes.append(f"Categories, with one network input for each label: {listed(texts)}.")
    gaps = inputs.isna().sum()
    if gaps.any():
        notes.append(
            f"Filled {counted(gaps.sum(), 'gap')}, with the training median or with no label, in "
            f"{listed(gaps.index[gaps > 0])}."
        )
    if inputs.shape[1] == 1:  # a lone input is meant to determine the target
        return
    for target, answer in answers.items():
        if strong := [name for name in inputs if screening.determines(inputs[name], answer)]:
            notes.append(
                f"Check {listed(strong)}: alone, it nearly determines {quoted(target)}. "
                "If it is not known before the answer is, --ignore it."
            )
