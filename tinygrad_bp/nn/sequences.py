"""What recurrent and attention layers share: which axis of an input is its length."""

from contextvars import ContextVar

from ..core import Tensor
from .module import Module

BATCH_ROWS: ContextVar[int | None] = ContextVar("batch_rows", default=None)  # while `fit` runs


class SequenceLayer(Module):
    """It takes (length, rows, ...), with `batch_first` (rows, length, ...), or one sequence."""

    batch_first: bool | None  # None acts as False, but the user may not have thought about it

    def _length_axis(self, x: Tensor) -> int:
        return 1 if self.batch_first and x.ndim == 3 else 0

    def _leading_axes(self) -> str:
        return "rows, length" if self.batch_first else "length, rows"

    def _check_length(self, x: Tensor, element: str) -> None:
        name, axis = type(self).__name__, self._length_axis(x)
        if x.shape[axis] == 0:
            raise ValueError(f"this {name} needs at least one {element}, but got shape {x.shape}")
        if axis == 0 and len(x) == BATCH_ROWS.get() and self.batch_first is not False:
            raise ValueError(
                f"this {name} got shape {x.shape}, and would read fit's batch of {len(x)} rows as "
                "the steps of a sequence. Give it batch_first=True and (rows, length, features), "
                "or batch_first=False if that first axis is the length."
            )
