"""What a loss or a metric says of itself: in attributes, and as it runs, through any wrapper."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..core import Array, Tensor
from ..core.modes import setting

F = TypeVar("F", bound=Callable[..., Any])


def declares(**attributes: Any) -> Callable[[F], F]:
    def decorate(loss: F) -> F:
        vars(loss).update(attributes)
        return loss

    return decorate


def declaration_of(loss: Any, name: str) -> Any:
    """One of those attributes, which functools.partial does not hide, or None."""
    return getattr(loss, name, getattr(getattr(loss, "func", None), name, None))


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
    ignore_index: int | None  # the label that counts for nothing


_HEARD: ContextVar[list[Declaration] | None] = ContextVar("declarations", default=None)


def declared(
    result: Tensor, tally: Callable[[Tensor | None], Tally | None], ignore_index: int | None = None
) -> Tensor:
    if (heard := _HEARD.get()) is not None:
        heard.append(Declaration(result, tally, ignore_index))
    return result


def listening_to(function: Callable[..., Any], *args: Any) -> tuple[Any, list[Declaration]]:
    """A call's result, and what was declared during it."""
    heard: list[Declaration] = []
    with setting(_HEARD, heard):
        return function(*args), heard
