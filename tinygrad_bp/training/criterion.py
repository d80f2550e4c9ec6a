"""A loss or a metric on a batch, with any sample weights, and the totals behind it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, Tensor, as_tensor
from ..core.primitives import require, select
from ..core.trees import tree_map
from ..nn.declarations import Totals, call_and_collect
from ..purity import TraceError
from ..transforms import vmap
from .rows import Batch

_CANNOT_WEIGH = (
    "sample_weight needs {} to be the mean or the sum of its values on single rows. Have it return "
    "one number for each row, or pass the weights as a part of y and apply them there. A metric "
    "may also take them itself, as a parameter named sample_weight."
)


class Score(NamedTuple):
    value: Tensor
    totals: Callable[[], Totals | None]  # None if it is not known to add up over batches


def score_of(
    function: Callable[..., Any], name: str, output: Any, batch: Batch, mean_weight: float | None
) -> Score:
    """`mean_weight` is that of all the rows, so that a batch of light ones counts for less.

    It is None if the batch is all the rows.
    """
    result, reductions = call_and_collect(function, output, *batch.y)
    totals = next((r.totals for r in reductions if r.result is result), lambda weights: None)
    if not batch.weights:
        return Score(_scalar(result, name), functools.partial(totals, None))

    result = as_tensor(result)
    weights = batch.weights[0].astype(np.promote_types(result.dtype, np.float32))
    if (weighted := totals(weights)) is not None:
        value = weighted.score()
        if weighted.count is not None and mean_weight is not None:
            value = value * weights.mean() / mean_weight
        return Score(value, lambda: weighted)
    mean = weights.mean() if mean_weight is None else mean_weight
    if result.shape[:1] == weights.shape:
        value = (result.reshape(len(result), -1).mean(1) * weights).mean() / mean
    else:
        value = _row_by_row(function, name, (output, *batch.y), result, weights, mean)
    return Score(value, lambda: None)


def _row_by_row(
    function: Callable[..., Any],
    name: str,
    args: tuple,
    result: Tensor,
    weights: Tensor,
    mean_weight: Array,
) -> Tensor:
    """Weigh a function that says nothing of itself, by giving it one row at a time."""

    def of_one_row(*row: Any) -> Tensor:
        return _scalar(function(*tree_map(lambda part: part[None], row)), name)

    whole = _scalar(result, name)
    if len(weights) == 1:  # whose mean is its sum, so only the row twice over tells them apart
        twice = function(*tree_map(lambda row: np.concatenate([row, row]), args))
        is_mean = abs(twice - whole) < abs(twice - 2 * whole)
        return whole * weights[0] / select(is_mean, mean_weight, 1.0)
    try:
        terms = vmap(of_one_row)(*args)
    except TraceError as error:
        raise ValueError(_CANNOT_WEIGH.format(name)) from error
    slack = 1e-3 * abs(terms.detach()).mean()
    is_mean, is_sum = (~(abs(total - whole) > slack) for total in (terms.mean(), terms.sum()))
    require(is_mean | is_sum, _CANNOT_WEIGH.format(name))
    total = (terms * weights).sum()
    return select(is_mean, total / (len(terms) * mean_weight), total)


def _scalar(value: Any, name: str) -> Tensor:
    tensor = as_tensor(value)
    if tensor.size != 1:
        raise ValueError(f"{name} must be one number, not an array of shape {tensor.shape}")
    return tensor.reshape(()) if tensor.shape else tensor
