"""Early stopping, as plain Tensor code, so that it compiles with the end of an epoch."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..core import Tensor
from ..nn import Module


class Buffer(NamedTuple):
    """A Module's attribute, to which a step may bind another Tensor."""

    module: Module
    name: str


def buffers_of(modules: Sequence[Module]) -> dict[Tensor, Buffer]:
    return {
        item: Buffer(module, name)
        for module in modules
        for name, item in vars(module).items()
        if type(item) is Tensor and name not in module._activations
    }


class EarlyStopping:
    """Keeps the best weights so far, and counts the epochs since."""

    def __init__(
        self, weights: Sequence[Tensor], buffers: Mapping[Tensor, Buffer], patience: int
    ) -> None:
        self._kept = [(weight, buffers.get(weight), weight.detach()) for weight in weights]
        self.patience = patience
        self.lowest, self.waited = Tensor(np.inf), Tensor(0)

    def _pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each weight, or the Tensor that has taken its place as a buffer, with its best value."""
        for weight, buffer, best in self._kept:
            now = weight if buffer is None else getattr(buffer.module, buffer.name, None)
            if isinstance(now, Tensor) and now.shape == best.shape and now.dtype == best.dtype:
                yield now, best
            else:
                yield weight, best

    def goes_on(self, loss: Tensor) -> Tensor:
        better = loss < self.lowest
        self.lowest.assign(np.where(better, loss, self.lowest))
        self.waited.assign(np.where(better, 0, self.waited + 1))
        for weight, best in self._pairs():
            best.assign(np.where(better, weight, best))
        return self.waited < self.patience

    def restore(self) -> None:
        for weight, best in self._pairs():
            weight.value = best.value
