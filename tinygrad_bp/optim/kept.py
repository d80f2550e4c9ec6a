"""Outside Tensors that are saved and loaded with an optimiser, such as a generator's state."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core import Tensor


class KeptTensors:
    """Tensors by name. A loaded value waits here until a Tensor claims it."""

    # With no __dict__ it is opaque to fit_many, so optimisers that keep different things stack.
    __slots__ = ("tensors", "unclaimed")

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.unclaimed: set[str] = set()

    def __getstate__(self) -> Any:  # pickle's oldest protocols take slots only if this is defined
        return super().__getstate__()

    def keep(self, name: str, tensor: Tensor) -> None:
        if not isinstance(name, str) or not isinstance(tensor, Tensor):
            raise TypeError("keep takes a name and a Tensor")
        if name in self.unclaimed:
            _require_fit(name, tensor, self.tensors[name])
            tensor.assign(self.tensors[name].numpy())
            self.unclaimed.remove(name)
        self.tensors[name] = tensor

    def values(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self.tensors.items()}

    def load(self, values: Mapping[str, Any]) -> None:
        """Take on all of these values and forget other names, or raise and change nothing."""
        loaded = {name: Tensor(value) for name, value in values.items()}
        known = loaded.keys() & self.tensors.keys()
        for name in known:
            _require_fit(name, self.tensors[name], loaded[name])
        for name in known:
            loaded[name] = self.tensors[name].assign(loaded[name])
        self.tensors, self.unclaimed = loaded, set(loaded)


def _require_fit(name: str, tensor: Tensor, loaded: Tensor) -> None:
    if (tensor.shape, tensor.dtype.kind) != (loaded.shape, loaded.dtype.kind):
        raise ValueError(
            f"the kept Tensor {name!r} is {tensor.dtype} of shape {tensor.shape}, but the state's "
            f"is {loaded.dtype} of shape {loaded.shape}"
        )
