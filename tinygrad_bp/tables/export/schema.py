"""What every export needs to know of a predictor's columns."""

import datetime

import numpy as np
import pandas as pd

from ..model.predictor import Predictor
from ..prepare.encoding import Categorical, Column, Numeric
from ..select.ensemble import class_blocks


def outputs_by_target(predictor: Predictor) -> list[tuple[Column, range]]:
    """Each target, with the places of its network outputs."""
    blocks = class_blocks([len(target.units) for target in predictor.targets])
    return [(t, range(b.start, b.stop)) for t, b in zip(predictor.targets, blocks, strict=True)]


def answer_name(predictor: Predictor, word: str, target: Column) -> str:
    return f"{word}_{target.name}" if len(predictor.targets) > 1 else word


def class_values(target: Categorical) -> np.ndarray:
    """The classes as `predict` gives them: numbers if the table had numbers, else text."""
    return pd.to_numeric(target.labels) if target.numeric else np.array(target.labels, object)


def as_typed(column: Numeric, value: float) -> float | datetime.datetime:
    """A value as a user writes it."""
    return datetime.datetime(1970, 1, 1) + datetime.timedelta(value) if column.date else value


def training_range(column: Numeric) -> str:
    form = "%Y-%m-%d" if column.date else ",.10g"
    return " to ".join(format(as_typed(column, end), form) for end in (column.low, column.high))
