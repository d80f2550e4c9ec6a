"""Running a Module on one example, so that there is a tape to draw."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, Shape, Tensor, as_tensor, composite, enable_grad
from ..core.trees import leaves
from ..nn import Module, mse_loss


class Example(NamedTuple):
    x: Tensor
    outputs: list[Tensor]
    target: Tensor | None = None
    loss: Tensor | None = None


@composite
def half_squared_error(output: Tensor, target: Tensor) -> Tensor:
    return mse_loss(output, target, reduction="sum") / 2


def run_on_made_up(module: Module, shape: Shape | None = None, width: int | None = None) -> Example:
    """Without a shape the input is one row: of `width`, or as a parameter suggests."""
    sides = [n for p in module.parameters() if p.ndim <= 2 for n in p.shape[::-1]]
    # One narrower serves a network that adds a column of ones.
    widths = dict.fromkeys([width, *sides, *(n - 1 for n in sides)])
    shapes = [(1, n) for n in widths if n] if shape is None else [shape]
    # An Embedding takes only integers.
    guesses = [np.full(guess, fill) for fill in (0.5, 0) for guess in shapes]
    if shape is not None:
        return _first_to_run(module, guesses, f"the model fails on an input of shape {shape}")
    complaint = (
        f"found no input from which this {type(module).__name__} makes a Tensor; pass "
        "input_shape=, or run it yourself and draw the result, as in tb.draw(model(x)). It said"
    )
    return _first_to_run(module, guesses, complaint)


def run_on_row(
    module: Module, row: Array, target: Array, loss: Callable[..., Any] | None
) -> Example:
    """The user's own example, as a batch of one, and its loss if it has a target."""
    given = np.atleast_1d(as_tensor(row).numpy())
    batch = given if given.ndim > 1 and len(given) == 1 else given[None]
    guesses = [batch] if batch.dtype.kind == "f" else [batch.astype(float), batch]
    example = _first_to_run(module, guesses, f"the model fails on a row of shape {given.shape}")
    if target is None:
        return example
    output, wanted = example.outputs[0], as_tensor(target).numpy()
    if wanted.size == output.size:
        wanted = wanted.reshape(output.shape)
    elif loss is None:
        raise ValueError(
            f"the model has {output.size} outputs, but the target has {wanted.size} numbers; for a "
            "class number, pass loss=nn.cross_entropy"
        )
    elif wanted.shape[:1] != (1,):
        wanted = wanted[None]
    y = Tensor(wanted, name="target")
    with enable_grad():
        value = as_tensor((loss or half_squared_error)(output, y))
    if value.size != 1 or not value.requires_grad:
        raise ValueError("loss must give one number that depends on the model's output")
    value.name = value.name or "loss"
    return example._replace(target=y, loss=value)


def _first_to_run(module: Module, inputs: list[np.ndarray], complaint: str) -> Example:
    failure: Exception | None = None
    # A tracked input leaves every op on the tape, but a model that copies it refuses one.
    for array, tracked in itertools.product(inputs, (True, False)):
        x = Tensor(array, requires_grad=tracked and array.dtype.kind == "f", name="x")
        try:
            with _in_eval_mode(module), enable_grad(), np.errstate(all="ignore"):
                outputs = [leaf for leaf in leaves(module(x)) if isinstance(leaf, Tensor)]
        except Exception as error:  # the user's code may refuse a wrong guess in any way
            failure = failure or error
        else:
            if outputs:
                return Example(x, outputs)
    raise ValueError(f"{complaint}: {failure or 'it returns no Tensor'}") from failure


@contextmanager
def _in_eval_mode(module: Module) -> Iterator[None]:
    """In which a call changes none of its state."""
    modes = [(part, part.training) for part in module.modules()]
    try:
        module.eval()
        yield
    finally:
        for part, training in modes:
            part.training = training
