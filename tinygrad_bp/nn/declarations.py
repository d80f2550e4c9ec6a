"""What a loss or a metric tells `fit` of itself, even from inside a function that wraps it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..core import Array, Tensor
from ..core.modes import setting

F = TypeVar("F", bound=Callable[..., Any])


def declares(**attributes: Any) -> Callable[[F], F]:
    """Set attributes of a loss, such as `takes_logits`."""

    def decorate(loss: F) -> F:
        vars(loss).update(attributes)
        return loss

    return decorate


def declaration_of(loss: Any, name: str) -> Any:
    """One of those attributes, which functools.partial does not hide, or None."""
    return getattr(loss, name, getattr(getattr(loss, "func", None), name, None))


class Totals(NamedTuple):
    """Sums that add up over batches of rows, and from which a score follows."""

    total: Array
    count: Array = None  # that divides it, if it is a mean
    occurrences: Array = None  # if there is a total for each class: those that occur are averaged

    def score(self) -> Array:
        if self.count is None:
            return self.total
        mean = self.total / (self.count + (self.count == 0))  # the mean of nothing is 0
        if self.occurrences is None:
            return mean
        return mean.sum() / np.maximum((self.occurrences > 0).sum(), 1)


# It takes a weight for each row, or None. It gives None if the terms do not go by rows.
WeightedTotals = Callable[[Tensor | None], Totals | None]


class Reduction(NamedTuple):
    """How a built-in loss or metric came to its result."""

    result: Tensor
    totals: WeightedTotals
    ignore_index: int | None  # the label that counts for nothing


_COLLECTED: ContextVar[list[Reduction] | None] = ContextVar("reductions", default=None)


def with_totals(result: Tensor, totals: WeightedTotals, ignore_index: int | None = None) -> Tensor:
    """Return the result, and record its reduction if `call_and_collect` is running."""
    if (reductions := _COLLECTED.get()) is not None:
        reductions.append(Reduction(result, totals, ignore_index))
    return result


def call_and_collect(function: Callable[..., Any], *args: Any) -> tuple[Any, list[Reduction]]:
    """A call's result, and the reductions that were recorded during it."""
    reductions: list[Reduction] = []
    with setting(_COLLECTED, reductions):
        return function(*args), reductions
