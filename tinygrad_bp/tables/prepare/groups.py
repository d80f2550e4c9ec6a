"""Finding the rows that belong together: those of one subject, and copies."""

import re
from enum import IntEnum

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..text import counted, key, quoted
from .screening import ID_NAME, TIME_NAME, are_years, as_numbers, is_text, is_whole, value_counts

_MOST_ROWS, _MOST_INPUTS = 20_000, 20  # that are compared between subjects
_SUBJECT_NAME = re.compile(
    r"id|(?:id[ _.-]?)?(?:subj(?:ect)?|participant|pa[tc]iente?|person|individual|volunteer"
    r"|respondent|speaker|user|customer|student|animal|rat|mouse|proband(?:en)?|sujeto?|пациент"
    r"|受试者|被试|被験者|患者|病人)[ _.-]?(?:idx?|no|nr|num|number|code|name|#|编?号)?"
)


class _Evidence(IntEnum):
    """How strongly a column seems to hold subjects."""

    NONE = 0
    SAME_ANSWER = 1  # as a category with a strong effect has too
    NUMBER_OF_ONE_CASE = 2
    NAME_OF_AN_ID = 3
    LABEL_OF_ONE_CASE = 4
    NAME_OF_A_SUBJECT = 5


def find_subject(
    candidates: pd.DataFrame, inputs: pd.DataFrame, answer: pd.Series, notes: list[str]
) -> str | None:
    """The column, if any, that tells which of many subjects each row was measured on."""
    columns = candidates.select_dtypes(["category", float]).items()
    recurring = {name: column for name, column in columns if _recurs(column)}
    if not recurring:
        return None
    numbers = inputs.iloc[:_MOST_ROWS].select_dtypes(float)
    ranks = numbers.loc[:, numbers.nunique() > 2].iloc[:, :_MOST_INPUTS].rank()
    answers = pd.Series(as_numbers(answer.iloc[:_MOST_ROWS])).rank()
    evidence = {name: _weigh(column, ranks, answers) for name, column in recurring.items()}
    best = max(evidence, key=lambda name: (evidence[name], recurring[name].nunique(), name))
    if evidence[best] == _Evidence.SAME_ANSWER:
        notes.append(
            f"Rows with the same {quoted(best)} have nearly the same {quoted(answer.name)}. "
            "If they are one subject's, the score flatters; give that column as --group."
        )
    return best if evidence[best] > _Evidence.SAME_ANSWER else None


def _recurs(column: pd.Series) -> bool:
    """Whether a column parts the rows into several groups, by labels or whole numbers."""
    if not (is_text(column) or is_whole(column)) or TIME_NAME.fullmatch(str(column.name)):
        return False
    sizes, filled = value_counts(column), column.count()
    several = 4 <= len(sizes) <= 0.75 * filled and sizes.iloc[0] <= len(column) / 3
    return bool(several and filled >= len(column) / 2)


def _weigh(column: pd.Series, inputs: pd.DataFrame, answers: pd.Series) -> _Evidence:
    name, values = str(column.name), value_counts(column).index
    # A few words under "subject" are school subjects.
    coded = len(values) > 20 or all(re.search(r"\d|^.$", str(value)) for value in values)
    if coded and _SUBJECT_NAME.fullmatch(key(name)):
        return _Evidence.NAME_OF_A_SUBJECT
    if len(values) < 8:
        return _Evidence.NONE

    codes = pd.factorize(column.iloc[:_MOST_ROWS], sort=True)[0]
    spreads = _spread_within(codes, inputs.drop(columns=name, errors="ignore"))
    same_answer = _spread_within(codes, answers.to_frame())[0] < 0.15
    same_inputs = len(values) >= 10 and _holds_for(spreads < 0.1, 0.6)
    same_case = same_answer and _holds_for(spreads < 0.35, 1 / 3)
    if is_text(column) or not are_years(column):
        # Unlike an amount's values, subjects' numbers mostly leave few out.
        is_label = is_text(column) or len(values) >= 0.6 * np.ptp(values)
        if is_label and (same_inputs or same_case):
            return _Evidence.LABEL_OF_ONE_CASE
        if len(values) > 20 and ID_NAME.search(name):
            return _Evidence.NAME_OF_AN_ID
        # Scattered numbers are codes all the same if the target does not follow their order.
        if same_case and abs(answers.corr(pd.Series(codes))) < 0.5:
            return _Evidence.NUMBER_OF_ONE_CASE
    return _Evidence.SAME_ANSWER if same_answer else _Evidence.NONE


def _holds_for(inputs: np.ndarray, share: float) -> bool:
    return bool(inputs.sum() >= max(2, share * len(inputs)))


def _spread_within(codes: np.ndarray, numbers: pd.DataFrame) -> np.ndarray:
    """Each column's variance among rows of one code, as a share of that from code to code."""
    # Shuffled, since a code's rows are alike merely for being neighbours in time.
    order = np.random.default_rng(0).permutation(np.flatnonzero(codes >= 0))
    order = order[np.argsort(codes[order], kind="stable")]
    same = np.diff(codes[order]) == 0
    steps = numbers.iloc[order].diff().iloc[1:] ** 2
    within, between = steps[same].mean(), steps[~same].mean()
    # An amount such as age can fix other columns too, but in small steps from value to value.
    return (within / between).where(between > 0.6 * numbers.var()).to_numpy()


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
    # Measurements do not agree by chance, so their rows are one case even if the targets differ.
    top = frame[inputs].iloc[:_MOST_ROWS].select_dtypes(float)
    measured = sum(not is_whole(column) and column.nunique() > 20 for _, column in top.items())
    compared = frame[inputs] if measured > 1 else frame
    groups, distinct = pd.factorize(pd.util.hash_pandas_object(compared, index=False))
    if not 10 <= len(distinct) < 0.99 * len(frame):
        return rows
    shares = (frame[name].value_counts(normalize=True, dropna=False) for name in inputs)
    chance = np.prod([share @ share for share in shares]) * len(frame) ** 2
    sizes = np.bincount(groups)
    equal_pairs = sizes @ (sizes - 1)
    return rows if equal_pairs < 10 * chance else groups
