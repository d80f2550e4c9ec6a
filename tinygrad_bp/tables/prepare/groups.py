"""Finding the rows that belong together: those of one subject, and copies."""

import re

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..text import counted, key, quoted
from .screening import ID_NAME, are_years, is_text

_MOST_ROWS, _MOST_INPUTS = 20_000, 20  # that are compared between subjects
_SUBJECT_NAME = re.compile(
    r"id|(?:subj(?:ect)?|participant|patient|person|individual|volunteer|respondent|speaker"
    r"|user|customer|student|animal|rat|mouse|受试者|被试|患者|病人)"
    r"[ _.-]?(?:id|no|nr|num|number|code|name|#|编?号)?"
)


def find_subject(candidates: pd.DataFrame, inputs: pd.DataFrame) -> str | None:
    """The column, if any, that tells which of many subjects each row was measured on."""
    numbers = inputs.iloc[:_MOST_ROWS].select_dtypes(float)
    numbers = numbers.loc[:, numbers.nunique() > 2].iloc[:, :_MOST_INPUTS]
    found = []
    for name, column in candidates.select_dtypes(["category", float]).items():
        if not is_text(column) and (np.any(column.dropna() % 1) or are_years(column)):
            continue
        sizes = column.value_counts().loc[lambda sizes: sizes > 0]
        recurs = 5 <= len(sizes) <= 0.75 * sizes.sum() and sizes.iloc[0] <= len(column) / 3
        if not recurs or sizes.sum() < len(column) / 2:
            continue
        # A few words under "subject" are school subjects.
        coded = len(sizes) > 20 or all(re.search(r"\d|^.$", str(label)) for label in sizes.index)
        if coded and _SUBJECT_NAME.fullmatch(key(name)):
            return name
        is_id = len(sizes) > 20 and ID_NAME.search(name)
        # Unlike an amount's values, subjects' numbers leave few out.
        is_label = len(sizes) >= 10 and (is_text(column) or len(sizes) >= 0.6 * np.ptp(sizes.index))
        if is_id or (is_label and _fixes(column, numbers.loc[:, numbers.columns != name])):
            found.append(name)
    return found[0] if found else None


def _fixes(column: pd.Series, numbers: pd.DataFrame) -> bool:
    """Whether rows with the same value in a column are near copies in most of these inputs."""
    codes = pd.factorize(column.iloc[:_MOST_ROWS], sort=True)[0]
    # Shuffled, since a value's rows are alike merely for being neighbours in time.
    order = np.random.default_rng(0).permutation(np.flatnonzero(codes >= 0))
    order = order[np.argsort(codes[order], kind="stable")]
    same = np.diff(codes[order]) == 0
    if numbers.shape[1] < 2 or same.all() or not same.any():
        return False
    x = numbers.to_numpy()[order]
    steps = pd.DataFrame(np.diff(x, axis=0) ** 2)
    within, between = steps[same].mean(), steps[~same].median()
    # An amount such as age can fix other inputs too, but in small steps from value to value.
    fixed = (within < 0.2 * between) & (between > 0.15 * pd.DataFrame(x).var())
    return bool(fixed.mean() >= 0.6)


def group_rows(
    frame: pd.DataFrame, inputs: list[str], subjects: pd.Series | None, notes: list[str]
) -> np.ndarray:
    """A number for each row, which rows that belong together share."""
    groups = _copies(frame, inputs)
    if copies := len(frame) - groups.max() - 1:
        notes.append(
            f"Found {counted(copies, 'repeated row')}. "
            "No row is scored by a network that trained on its copy."
        )
    if subjects is None:
        return groups
    codes, names = pd.factorize(subjects)
    notes.append(
        f"Rows with the same {quoted(subjects.name)} stay on one side of every split of this "
        f"table; it has {counted(len(names), 'such group')}. --group COL or none changes that."
    )
    size = len(frame)
    codes = np.where(codes < 0, size + groups, codes)  # a row with no subject stands alone
    links = coo_array((np.ones(size), (groups, size + codes)), shape=(3 * size, 3 * size))
    joined = pd.factorize(connected_components(links, directed=False)[1][groups])[0]
    # Equal rows that would join most of the subjects are equal by chance.
    return joined if joined.max() + 1 >= len(names) / 2 else codes


def _copies(frame: pd.DataFrame, inputs: list[str]) -> np.ndarray:
    """Where the inputs have few values, rows are equal by chance, and count as separate cases."""
    rows = np.arange(len(frame))
    groups, distinct = pd.factorize(pd.util.hash_pandas_object(frame, index=False))
    if not 20 <= len(distinct) < 0.99 * len(frame):
        return rows
    shares = (frame[name].value_counts(normalize=True, dropna=False) for name in inputs)
    chance = np.prod([share @ share for share in shares]) * len(frame) ** 2
    sizes = np.bincount(groups)
    equal_pairs = sizes @ (sizes - 1)
    return rows if equal_pairs < 10 * chance else groups
