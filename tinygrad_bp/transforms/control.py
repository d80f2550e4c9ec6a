"""scan, cond and while_loop, as in jax.lax. Eagerly they are plain `for`, `if` and `while`."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import Tensor, as_tensor
from ..core import primitives as ops
from ..core.evaluator import EVALUATOR
from ..core.modes import call_in_scope
from ..core.operands import NUMBERS
from ..core.tensor import passed_by_value
from ..core.trees import BRANCHES, matching_leaves, named_leaves
from ..graph import Var
from .batching import rows_of
from .block_calls import record_loop, record_when
from .bodies import Body, like, like_row, map_present, present, refill, trace_body

Tensors = list[Tensor]


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each x along the first axis. Return the carry and the ys.

        total, running = tb.scan(lambda total, x: (total + x, total + x), 0.0, np.arange(4.0))

    Each may be a tree, or None. The carry keeps its shapes and dtypes.
    """
    stacks = [as_tensor(x) for x in present(xs)]
    length = _length(stacks, length)
    carry = _Carry(init, "scan")

    def step(*args: Tensor) -> tuple[Tensors, Any]:
        count = len(carry.start)
        result = f(refill(init, args[:count]), refill(xs, args[count:]))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("scan needs a function that returns a pair: (carry, y)")
        return _aligned(result[0], init, "scan's carry"), map_present(as_tensor, result[1])

    if length and EVALUATOR.get().has_arrays:
        rows = list(zip(*map(rows_of, stacks), strict=True)) if stacks else [()] * length
        state, ys = carry.start, []
        turns = range(length)  # which owns their scopes, so that a diagram can draw them as one
        for row in reversed(rows) if reverse else rows:
            args = tuple(map(passed_by_value, [*state, *row]))  # f may update them in place
            state, y = call_in_scope(turns, step, args, {})
            carry.adopt_dtypes(state)
            ys.append(map_present(Tensor.copy, y))
        columns = zip(*(_aligned(y, ys[0], "scan's ys") for y in ys), strict=True)
        stacked = [_stacked(column, reverse) for column in columns]
        return refill(init, list(map(passed_by_value, state))), refill(ys[0], stacked)
    body = carry.trace(step, list(map(like_row, stacks)))
    state, outputs = record_loop(body, carry.start, stacks, length, bool(reverse))
    return refill(init, state), refill(body.result[1], outputs)


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """Run `value = body_fun(value)` for as long as `cond_fun(value)`, and return the last value."""
    carry = _Carry(init_val, "while_loop")

    def goes_on(state: Tensors) -> Tensor:
        value = refill(init_val, list(map(passed_by_value, state)))
        return _condition(cond_fun(value), "while_loop")

    def step(*state: Tensor) -> Tensors:
        return _aligned(body_fun(refill(init_val, state)), init_val, "while_loop's carry")

    if EVALUATOR.get().has_arrays:
        state = carry.start
        while goes_on(state):
            state = step(*map(passed_by_value, state))
            carry.adopt_dtypes(state)
        return refill(init_val, list(map(passed_by_value, state)))

    def step_and_test(*args: Tensor) -> tuple[Tensors, Tensor]:
        state = step(*args)
        return state, goes_on(state)

    body = carry.trace(step_and_test, [])
    first = goes_on(carry.start)
    state, flag = body.result
    body = body._replace(arguments=[Var((), first.dtype), *body.arguments], result=[flag, *state])
    return refill(init_val, record_loop(body, [first, *carry.start], [], None)[0][1:])


def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`. Both give the same shapes."""
    condition = _condition(pred, "cond")
    tensors = map_present(as_tensor, operands)

    def branch(function: Callable[..., Any]) -> Any:
        return function(*map_present(Tensor.copy, tensors))

    if EVALUATOR.get().has_arrays:
        result = map_present(as_tensor, branch(true_fun if condition else false_fun))
        return map_present(passed_by_value, result)
    first = trace_body(lambda: branch(true_fun), [], "cond")
    if_true = record_when(condition, first)
    second = trace_body(lambda: branch(false_fun), [], "cond")
    other = refill(second.result, record_when(~condition, second))
    if_false = _aligned(other, first.result, "cond's two results")
    for name, a, b in zip(_names(first.result, "result"), if_true, if_false, strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            raise TypeError(
                f"cond's branches must give the same shapes and dtypes, but {name} is "
                f"{_form(a)} from one and {_form(b)} from the other"
            )
    chosen = [ops.select(condition, a, b) for a, b in zip(if_true, if_false, strict=True)]
    return refill(first.result, chosen)


class _Carry:
    """A loop's first carry. A Python number there takes the dtype that the body gives it."""

    def __init__(self, init: Any, caller: str) -> None:
        self.start = [as_tensor(leaf) for leaf in present(init)]
        self._is_number = [type(leaf) in NUMBERS for leaf in present(init)]
        self._init, self._caller = init, caller

    def trace(self, step: Callable[..., tuple[Tensors, Any]], others: list) -> Body:
        while True:
            examples = [*map(like, self.start), *others]
            body = trace_body(step, examples, self._caller)
            self.adopt_dtypes(body.result[0])
            if all(x.dtype == e.dtype for x, e in zip(self.start, examples, strict=False)):
                return body

    def adopt_dtypes(self, state: list) -> None:
        """Raise if the carry has changed in any other way."""
        for i, (old, new) in enumerate(zip(self.start, state, strict=True)):
            if (old.shape, old.dtype) == (new.shape, new.dtype):
                continue
            is_wider = np.can_cast(old.dtype, new.dtype, "same_kind")
            if not (self._is_number[i] and old.shape == new.shape and is_wider):
                name = _names(self._init, "carry")[i]
                raise TypeError(
                    f"{self._caller}'s carry must keep its shape and dtype, but {name} goes in as "
                    f"{_form(old)} and comes out as {_form(new)}"
                )
            self.start[i] = old.astype(new.dtype)


def _stacked(ys: Sequence[Tensor], reverse: bool) -> Tensor:
    """In the last step's dtype, since the first may have met a Python number in the carry."""
    dtype = ys[-1].dtype
    rows = [y if y.dtype == dtype else y.astype(dtype) for y in ys]
    return as_tensor(np.stack(rows[::-1] if reverse else rows))


def _length(stacks: Tensors, length: int | None) -> int:
    if any(not stack.shape for stack in stacks):
        raise ValueError("scan runs along the first axis of each of xs, and a scalar has none")
    lengths = {len(stack) for stack in stacks}
    if length is not None:
        lengths.add(operator.index(length))
    if not lengths:
        raise ValueError("scan needs xs or a length")
    if len(lengths) > 1 or min(lengths) < 0:
        raise ValueError(f"scan needs one length of at least 0, not {sorted(lengths)}")
    return lengths.pop()


def _condition(value: Any, caller: str) -> Tensor:
    tensor = as_tensor(value)
    if tensor.shape:
        raise TypeError(f"{caller} needs one truth value, not an array of shape {tensor.shape}")
    return tensor if tensor.dtype == bool else tensor != 0


def _aligned(tree: Any, model: Any, what: str) -> Tensors:
    """The leaves of a tree that must nest as `model` does, with the same gaps."""
    try:
        given = matching_leaves(tree, model, what)
    except ValueError as error:
        raise TypeError(f"the structure may not change: {error}") from None
    for leaf, (name, expected) in zip(given, named_leaves(model, ""), strict=True):
        if (leaf is None) != (expected is None) or isinstance(leaf, BRANCHES):
            where = f" at {name}" if name else ""
            raise TypeError(f"the structure may not change, but it does in {what}{where}")
    return [as_tensor(leaf) for leaf in given if leaf is not None]


def _names(tree: Any, name: str) -> list[str]:
    return [path for path, leaf in named_leaves(tree, name) if leaf is not None]


def _form(value: Any) -> str:
    return f"{value.dtype} of shape {value.shape}"
