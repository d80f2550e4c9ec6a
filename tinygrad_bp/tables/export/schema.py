"""What every export needs to know of a predictor's columns."""

import datetime

from ..model.predictor import Predictor
from ..prepare.encoding import Column, Numeric
from ..select.ensemble import class_blocks


def outputs_by_target(predictor: Predictor) -> list[tuple[Column, range]]:
    """Each target, with the places of its network outputs."""
    blocks = class_blocks([len(target.units) for target in predictor.targets])
    return [(t, range(b.start, b.stop)) for t, b in zip(predictor.targets, blocks, strict=True)]


def as_typed(column: Numeric, value: float) -> float | datetime.datetime:
    """A value as a user writes it."""
    return datetime.datetime(1970, 1, 1) + datetime.timedelta(value) if column.date else value


def training_range(column: Numeric) -> str:
    form = "%Y-%m-%d" if column.date else ",.10g"
    return " to ".join(format(as_typed(column, end), form) for end in (column.low, column.high))
