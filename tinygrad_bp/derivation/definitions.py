"""Functions that are computed in a guarded way, and the plain definitions that books give them.

Only forward passes are written here. Backward's rules then run on the definition.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .. import nn
from ..core import Shape, Tensor, as_tensor
from ..core import primitives as ops
from ..functions.common import kinked_power, safe_scale
from ..graph.printing import is_range
from ..graph.tracing import trace
from ..graph.var import Var, needed, stop_gradient
from ..nn.activations import log1p_exp

# A pattern is a number, a name that stands for any value, or an op followed by patterns.
Pattern = Any
_EXP_OF_MINUS = (ops.exp, (ops.negative, "x"))
_SIGMOIDS = [
    (ops.divide, 1, (ops.add, 1, _EXP_OF_MINUS)),
    (ops.divide, 1, (ops.add, _EXP_OF_MINUS, 1)),
]
_SQUARED_LENGTH = (ops.select, (ops.equal, "x", 0), "squares", (ops.multiply, "x", "x"))
_SHIFTED = (ops.subtract, "x", (ops.reduce_max, "x"))
_SOFTMAX = (ops.divide, (ops.exp, _SHIFTED), (ops.reduce_sum, (ops.exp, _SHIFTED)))
_LOG_SOFTMAX = (ops.subtract, _SHIFTED, (ops.log, (ops.reduce_sum, (ops.exp, _SHIFTED))))
_CROSS_ENTROPY = (
    ops.subtract,
    (ops.log, (ops.reduce_sum, (ops.exp, "x"))),
    (ops.reduce_sum, (ops.keep, "t", "x")),
)


def _softplus(x: Tensor) -> Tensor:
    return (1 + x.exp()).log()


def _huber(x: Tensor, t: Tensor) -> Tensor:
    error = x - t
    return ops.select(abs(error) <= 1, error**2 / 2, abs(error) - 0.5)


@functools.cache
def _table(is_exact: bool) -> list[tuple[Pattern, Callable[..., Tensor]]]:
    def each(loss: Callable[..., Tensor]) -> Pattern:
        return _pattern_of(lambda x, t: loss(x, t, reduction="none"))

    table: list = [(pattern, lambda x: x.sigmoid()) for pattern in _SIGMOIDS]
    table += [
        (_pattern_of(lambda x, t: log1p_exp(x)), _softplus),
        (each(nn.binary_cross_entropy_with_logits), lambda x, t: _softplus(x) - t * x),
    ]
    # These differ from what is computed only at a pole, or where they would overflow.
    unguarded = [
        (each(nn.binary_cross_entropy), lambda x, t: -t * x.log() - (1 - t) * (1 - x).log()),
        (each(nn.huber_loss), _huber),
        (_pattern_of(lambda x, t: nn.softplus(x)), _softplus),
        (_pattern_of(lambda x, t: nn.elu(x)), lambda x: ops.select(x > 0, x, x.exp() - 1)),
        (_pattern_of(lambda x, t: np.logaddexp(x, t)), lambda x, t: (x.exp() + t.exp()).log()),
        (_pattern_of(lambda x, t: kinked_power(x, 0.5)), lambda x: x.sqrt()),
        (_pattern_of(lambda x, t: safe_scale(x)), lambda x: as_tensor(np.ones(x.shape))),
        (_SQUARED_LENGTH, lambda x, squares: x**2),
    ]
    return table if is_exact else table + unguarded


def load_definitions() -> None:
    """Trace the patterns, which must not happen within another trace."""
    _table(True)
    _table(False)


def defined(var: Var, values: Mapping[Var, Any], is_exact: bool) -> Tensor | None:
    """The value by its plain definition, if it has one."""
    for pattern, definition in _table(is_exact):
        if (found := _match(pattern, var)) and all(x.dtype == var.dtype for x in found.values()):
            return definition(**{name: values[part] for name, part in found.items()})
    for pattern, function in (_SOFTMAX, nn.softmax), (_LOG_SOFTMAX, nn.log_softmax):
        if (found := _match(pattern, var)) and (axis := _shared_axis(var, found["x"])):
            return function(values[found["x"]], axis)  # type: ignore[arg-type]
    if (found := _match(_CROSS_ENTROPY, var)) and (axis := _class_axis(var, found["t"])):
        x = values[found["x"]]
        logs = x - x.exp().sum(axis, keepdims=True).log()
        return -ops.keep(values[found["t"]], logs).sum(axis)
    return None if is_exact else _picked_by_label(var, values)


def one_hot_axis(var: Var) -> int | None:
    """The axis of the classes, if this compares checked labels with each class's number."""
    if var.op is not ops.equal or var.args[0].op is not ops.check_index:
        return None
    labels, classes = var.args
    if classes.value is None or not classes.shape or not is_range(classes.value):
        return None
    axis = len(var.shape) - len(classes.shape)
    return axis if labels.shape[axis] == 1 and labels.params["high"] == classes.size else None


def _shared_axis(var: Var, x: Var) -> Shape | None:
    """That of a softmax whose maximum was not detached. It has no effect, and so no gradient."""
    first, *others = (part.params for part in needed([var], {x}) if "axis" in part.params)
    lines_up = first["keepdims"] or first["axis"] == tuple(range(len(first["axis"])))
    return first["axis"] if lines_up and all(other == first for other in others) else None


def _class_axis(loss: Var, chosen: Var) -> tuple[int] | None:
    axis = one_hot_axis(chosen)
    sums = loss.args[0].args[0], loss.args[1]
    fits = all(total.params == {"axis": (axis,), "keepdims": False} for total in sums)
    return (axis,) if axis is not None and fits else None


def _picked_by_label(var: Var, values: Mapping[Var, Any]) -> Tensor | None:
    """`p[np.arange(n), labels]`, or its logarithm, as a sum under a one-hot mask."""
    is_log = var.op is ops.log
    picked = var.args[0] if is_log else var
    if picked.op is not ops.gather or len(picked.args) != 3:
        return None
    table, rows, labels = picked.args
    is_by_row = len(table.shape) == 2 and rows.shape == labels.shape == table.shape[:1]
    if not (is_by_row and rows.value is not None and is_range(rows.value)):
        return None
    classes = table.shape[1]
    column = ops.check_index(values[labels].reshape(-1, 1), low=0, high=classes, what="label")
    scores = values[table].log() if is_log else values[table]
    return ops.keep(column == np.arange(classes), scores).sum(1)


def _pattern_of(function: Callable[[Any, Any], Any]) -> Pattern:
    """The pattern of an elementwise function of x and t, from what it really does."""

    def pattern(var: Var) -> Pattern:
        if var.op is None:
            return var.name or np.asarray(var.value).item()
        if var.op is ops.astype or var.op is stop_gradient:
            return pattern(var.args[0])
        return (var.op, *map(pattern, var.args))

    return pattern(trace(function, np.full(2, 0.5), np.full(2, 0.5)).outputs[0])


def _match(pattern: Pattern, var: Var) -> dict[str, Var] | None:
    found: dict[str, Var] = {}
    for name, part in _parts(pattern, var):
        if name is None or found.setdefault(name, part) is not part:
            return None
    return found


def _parts(pattern: Pattern, var: Var) -> Iterator[tuple[str | None, Var]]:
    """What each name stands for. A name of None marks a place that does not fit."""
    if isinstance(pattern, str):
        yield pattern, var
    elif isinstance(pattern, tuple) and var.op is pattern[0]:
        for part, arg in zip(pattern[1:], var.args, strict=True):
            yield from _parts(part, arg)
    elif isinstance(pattern, tuple) or var.shape or var.value is None or var.value != pattern:
        yield None, var
