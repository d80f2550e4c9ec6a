"""The Tensors that a function reads from outside, such as a model's parameters, and their names."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..core import Array, Tensor
from ..core.evaluator import EVALUATOR, Evaluator
from ..core.modes import setting
from ..core.tape import CLOCK, ancestors
from ..core.trees import named_leaves
from ..nn import Module


class _Reader(Evaluator):
    """Sees even a Tensor whose gradient is cut off, which the tape would not show."""

    def __init__(self) -> None:
        self.began = next(CLOCK)
        self.values: dict[Tensor, Array] = {}

    def reveal(self, tensor: Tensor) -> Array:
        if tensor.node.time < self.began:
            self.values.setdefault(tensor, tensor.value)
        return tensor.value

    read = reveal


def read_from_outside(call: Callable[[], list[Tensor]]) -> list[Tensor]:
    """The Tensors that a call reads and did not make. Any that it changes are put back."""
    with setting(EVALUATOR, reader := _Reader()):
        outputs = call()
    for tensor, value in reader.values.items():
        tensor.value = value
    # A transform inside the call reads through an evaluator of its own.
    nodes = ancestors(*(y.node for y in outputs), since=reader.began)
    on_tape = [node.tensor() for node in nodes if node.time < reader.began]
    found = {tensor for tensor in [*reader.values, *on_tape] if tensor is not None}
    return sorted(found, key=lambda tensor: tensor.node.time)


@contextlib.contextmanager
def standing_for(tensors: Sequence[Tensor], stand_ins: dict[Tensor, Tensor]) -> Iterator[None]:
    """Let some of the Tensors be others for a while, and then put them all back as they were."""
    saved = [(tensor, tensor.value, tensor.node) for tensor in tensors]
    try:
        for tensor, other in stand_ins.items():
            tensor.value, tensor.node = other.value, other.node
        yield
    finally:
        for tensor, value, node in saved:
            tensor.value, tensor.node = value, node


def name_of(tensor: Tensor, f: Any, inputs: Sequence) -> str:
    holders = [*((f"input {i}", x) for i, x in enumerate(inputs)), *_holders(f)]
    for path, item in (pair for name, holder in holders for pair in named_leaves(holder, name)):
        members = item.named_tensors() if isinstance(item, Module) else {"": item}
        for name, member in members.items():
            if member is tensor:
                return ".".join(filter(None, [path, name]))
    return tensor.name or f"the Tensor of shape {tensor.shape} that f reads"


def _holders(f: Any, depth: int = 3) -> Iterator[tuple[str, Any]]:
    """What a function can reach by name, also through the functions that it calls."""
    if isinstance(f, functools.partial):
        yield from [("args", f.args), *f.keywords.items(), *_holders(f.func, depth)]
    elif inspect.isfunction(function := inspect.unwrap(f)):
        with contextlib.suppress(ValueError):  # a variable that is not yet assigned
            variables = inspect.getclosurevars(function)
            named = {**variables.nonlocals, **variables.globals}
            yield from named.items()
            for inner in filter(callable, named.values() if depth else ()):
                yield from _holders(inner, depth - 1)
    else:
        owner = getattr(f, "__self__", function)
        yield from [("", owner), *getattr(owner, "__dict__", {}).items()]
