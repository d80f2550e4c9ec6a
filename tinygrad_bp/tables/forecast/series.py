"""A table as one series in time order, and its rows with their lags as inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..prepare.dataset import Dataset, notes_on_left_out, screened
from ..prepare.encoding import MAX_ENCODED, Column, fit_columns
from ..prepare.groups import find_subject
from ..prepare.new_rows import read_rows
from ..prepare.screening import TIME_NAME, is_id
from ..prepare.targets import choose_targets
from ..read.saved import Saved
from ..read.table import Table, load_table
from ..text import as_text, counted, key, listed, quoted
from . import timeline
from .lags import Lags
from .spacing import find_spacing, spread

MAX_LAGS = 1_000
_FEWEST_ROWS = 5


def read_series(
    saved: Saved,
    columns: Sequence[Column],
    lags: Lags,
    order: list[str],
    gaps: Mapping[str, list[str]],
) -> tuple[pd.DataFrame, pd.Series]:
    """Some columns in time order, by row number in the file, and the rows' times."""
    frame = read_rows(saved, columns, [order], gaps)
    times = timeline.read_times(saved, lags.time, lags.spacing)
    frame = timeline.in_time_order(frame, times, saved.source)
    return frame, times[frame.index]


def choose_columns(
    saved: Saved,
    count: int,
    target: str | Sequence[str],
    features: Sequence[str],
    ignore: Sequence[str],
    known: Sequence[str],
    task: str | None,
    group: str | None,
) -> tuple[Dataset, Lags]:
    """The table's columns as they are, and what to build from them."""
    if not isinstance(count, int | np.integer) or not 1 <= count <= MAX_LAGS:
        raise ValueError(f"--lags must be a whole number from 1 to {MAX_LAGS:,}, not {count}")
    table = load_table(saved)
    known, ignored = table.find_all(known), table.find_all(ignore)
    named = [*table.find_all(features), *known]
    targets = choose_targets(table, target, ignored)
    if task == "classification" or any(table.kind(name) == "text" for name in targets):
        raise ValueError(f"--lags forecasts amounts, and {listed(targets)} holds classes")
    # The target's own past is always an input, so it may be named as one, and even as the only one.
    wanted = [name for name in dict.fromkeys(named) if features and name not in targets]
    left_out = dict.fromkeys(ignored, "as asked")
    data, left_out = screened(table, targets, wanted, left_out, "regression")
    data.notes += notes_on_left_out(left_out)

    free = [name for name in table.names if name not in [*targets, *ignored]]
    time = timeline.time_columns(table, free)
    # Screening keeps a lone ID, which a forecast can do without.
    ids = [name for name in data.features if name not in named and is_id(name, data.frame[name])]
    others = [] if features and not wanted else [n for n in data.features if n not in time + ids]
    if unused := [name for name in known if name not in others]:
        raise ValueError(f"--known names {listed(unused)}, but the inputs are {listed(others)}")
    if all(timeline.is_row_number(table.frame[name]) for name in time):
        _refuse_newest_first(table, data.dates, free)
        if group is None:  # with times, several series would repeat them
            group = _stacked(table.frame[[name for name in free if name not in table.faults]])
    if group is not None and key(group) != "none":
        raise ValueError(
            f"--lags follows one series, and {quoted(group)} parts the rows into several. Give "
            "each a table or a column of its own, or give --group none if they are one"
        )
    spacing = find_spacing(timeline.read_times(saved, time, None)) if time else None
    return data, Lags(int(count), [*targets, *others], known, time, spacing)


def _refuse_newest_first(table: Table, years: pd.Series | None, free: list[str]) -> None:
    """Labels such as 2024-W05 give no times, but their years show which way the table runs."""
    if years is None or years.name not in free or table.kind(str(years.name)) != "text":
        return
    if years.is_monotonic_decreasing:
        raise ValueError(
            f"{quoted(years.name)} has the newest row first, and cannot be read as dates; write "
            "it as 2024-01-31, or put the oldest row first"
        )


def _stacked(frame: pd.DataFrame) -> str | None:
    """A column that names subjects, or whose labels each have one long block of rows."""
    # Numbers in blocks may be settings, unless a count of time starts again beside them.
    has_clock = any(TIME_NAME.fullmatch(key(name)) for name in frame)
    for name, column in (frame if has_clock else frame.select_dtypes("category")).items():
        blocks = np.count_nonzero(np.diff(pd.factorize(column.dropna())[0])) + 1
        if 1 < blocks == column.nunique() <= column.count() / _FEWEST_ROWS:
            return str(name)
    return find_subject(frame, frame, answer=pd.Series(np.nan, frame.index), notes=[])


def lagged(data: Dataset, lags: Lags, tables: Sequence[Saved]) -> list[Dataset]:
    """For each table, the rows that have targets and a past, with their lags as inputs."""
    frames, times = _in_sequence(data, lags, tables)
    places = lags.places(pd.concat(times), tables[-1].source)
    series = spread(pd.concat(frames), places)
    series = series.astype(dict.fromkeys(frames[0].select_dtypes("category"), "category"))
    names = lags.inputs
    if len(series) * len(names) > MAX_ENCODED:
        raise ValueError(f"the lags would pass the limit of {MAX_ENCODED:,} numbers; give fewer")
    if taken := [name for name in lags.columns if names.get(name, (name,))[0] != name]:
        raise ValueError(f"{listed(taken)} is also the name of a lag; --ignore it, or rename it")
    begun = series[series[data.targets].ffill().notna().all(axis=1)]
    rows = lags.of(begun).join(begun[data.targets])
    parts = [
        rows.reindex(own).set_axis(frame.index).dropna(subset=data.targets)
        for frame, own in zip(frames, np.split(places, [len(frames[0])]), strict=False)
    ]
    if len(parts[0]) < _FEWEST_ROWS or parts[-1].empty:
        raise ValueError(
            f"--lags {lags.count} leaves {counted(len(parts[0]), 'row')} of {data.source} to learn "
            f"from, and it takes {_FEWEST_ROWS}; give fewer lags, or more rows"
        )
    formats = data.formats | {name: data.formats[column] for name, (column, _) in names.items()}
    notes = [*data.notes, _order_note(lags, times[0]), *notes_on_skipped(places)]
    notes += _input_notes(lags, series)
    data = replace(data, features=list(names), formats=formats, notes=notes)
    return [
        replace(data, frame=part, groups=np.arange(len(part)), dates=own[part.index])
        for part, own in zip(parts, times, strict=True)
    ]


def _in_sequence(
    data: Dataset, lags: Lags, tables: Sequence[Saved]
) -> tuple[list[pd.DataFrame], list[pd.Series]]:
    """Each table's rows and their times. A second table must go on from the first."""
    inputs, targets = fit_columns(data, np.arange(len(data)))
    columns = [column for column in [*targets, *inputs] if column.name in lags.columns]
    frames: list[pd.DataFrame] = []
    times: list[pd.Series] = []
    for saved in tables:
        frame, own = read_series(saved, columns, lags, data.columns, data.missing)
        answered = own[frame[data.targets].notna().any(axis=1)]
        # Blank rows at a table's end are yet to come, and no part of the next table's past.
        is_past = own <= answered.max()
        if lags.time and times:
            if not answered.min() > times[-1].max():
                raise ValueError(f"with --lags, {saved.source} must begin after {data.source} ends")
            is_past &= own > times[-1].max()
        frames.append(frame[is_past])
        times.append(own[is_past])
    return frames, times


def _order_note(lags: Lags, times: pd.Series) -> str:
    if not lags.time:
        return "Found no dates, so took the file's first row to be the earliest."
    first, last = map(as_text, times.iloc[[0, -1]])
    note = f"In order of {listed(lags.time)}, from {first} to {last}."
    return note if lags.spacing else f"{note} The rows are unevenly spaced, and a lag counts rows."


def notes_on_skipped(places: np.ndarray) -> list[str]:
    skipped = (np.diff(places) - 1).sum()
    return [f"The times skip {counted(skipped, 'step')}, read as gaps."] if skipped else []


def _input_notes(lags: Lags, series: pd.DataFrame) -> list[str]:
    own = f", and the row's own {listed(lags.known)}" if lags.known else ""
    notes = [f"Inputs: {listed(lags.columns, 12)} in the {counted(lags.count, 'row')} before{own}."]
    if (gaps := series.isna().sum()).any():
        notes.append(
            f"As inputs, {counted(gaps.sum(), 'gap')} in {listed(gaps.index[gaps > 0])} took the "
            "value before."
        )
    return notes
