"""What a loss or a metric says of itself as it runs, so that `fit` hears it through any wrapper."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, Tensor
from ..core.modes import setting


class Tally(NamedTuple):
    """Totals that add up over batches of rows, and from which a score follows."""

    total: Array
    count: Array = None  # that divides it, if it is a mean
    occurrences: Array = None  # if there is a total for each class: those that occur are averaged

    def score(self) -> Array:
        if self.count is None:
            return self.total
        share = self.total / (self.count + (self.count == 0))
        if self.occurrences is None:
            return share
        return share.sum() / np.maximum((self.occurrences > 0).sum(), 1)


class Declaration(NamedTuple):
    result: Tensor
    # Given a weight for each row, or None. It gives None if its terms are not one for each row.
    tally: Callable[[Tensor | None], Tally | None]
    takes_logits: bool


_HEARD: ContextVar[list[Declaration] | None] = ContextVar("declarations", default=None)


def declared(
    result: Tensor, tally: Callable[[Tensor | None], Tally | None], takes_logits: bool = False
) -> Tensor:
    if (heard := _HEARD.get()) is not None:
        heard.append(Declaration(result, tally, takes_logits))
    return result


def listening_to(function: Callable[..., Any], *args: Any) -> tuple[Any, list[Declaration]]:
    """A call's result, and what was declared during it."""
    heard: list[Declaration] = []
    with setting(_HEARD, heard):
        return function(*args), heard
