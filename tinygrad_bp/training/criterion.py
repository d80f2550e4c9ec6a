"""The user's loss on a batch, with any sample weights, and the totals behind it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core import Tensor, as_tensor
from ..core.primitives import require, select
from ..core.trees import tree_map
from ..nn.declarations import Totals, call_and_collect
from ..transforms import vmap
from .rows import Batch


class Score(NamedTuple):
    value: Tensor
    totals: Callable[[], Totals | None]  # None if it is not known to add up over batches


def score_of(
    function: Callable[..., Any], name: str, output: Any, batch: Batch, mean_weight: float = 1.0
) -> Score:
    """`mean_weight` is that of all the rows, so that a batch of light ones counts for less."""
    result, reductions = call_and_collect(function, output, *batch.y)
    totals = next((r.totals for r in reductions if r.result is result), lambda weights: None)
    if not batch.weights:
        return Score(_scalar(result, name), functools.partial(totals, None))

    result = as_tensor(result)
    weights = batch.weights[0].astype(np.promote_types(result.dtype, np.float32))
    weighted = totals(weights)
    if weighted is not None:
        is_sum = weighted.count is None
        value = weighted.score() if is_sum else weighted.score() * weights.mean() / mean_weight
    elif result.shape[:1] == weights.shape:
        value = (result.reshape(len(result), -1).mean(1) * weights).mean() / mean_weight
    else:
        value = _row_by_row(function, output, batch, _scalar(result, name), weights, mean_weight)
    return Score(value, lambda: weighted)


def _row_by_row(
    loss: Callable[..., Any], output: Any, batch: Batch, whole: Tensor, weights: Tensor, mean: float
) -> Tensor:
    """Weigh a loss that says nothing of itself, by giving it one row at a time."""

    def of_one_row(*args: Any) -> Tensor:
        return _scalar(loss(*tree_map(lambda row: row[None], args)), "the loss")

    if len(weights) == 1:  # whose mean is its sum, so only the row twice over tells them apart
        twice = loss(*tree_map(lambda row: np.concatenate([row, row]), (output, *batch.y)))
        is_mean = abs(twice - whole) < abs(twice - 2 * whole)
        return whole * weights[0] / select(is_mean, mean, 1.0)
    terms = vmap(of_one_row)(output, *batch.y)
    slack = 1e-3 * abs(terms.detach()).mean()
    is_mean, is_sum = (~(abs(total - whole) > slack) for total in (terms.mean(), terms.sum()))
    require(
        is_mean | is_sum,
        "sample_weight needs a loss that is the mean or the sum of the rows' own losses. Have it "
        "return one number for each row, or pass the weights as a part of y and apply them there.",
    )
    total = (terms * weights).sum()
    return select(is_mean, total / (len(terms) * mean), total)


def _scalar(value: Any, name: str) -> Tensor:
    tensor = as_tensor(value)
    if tensor.size != 1:
        raise ValueError(f"{name} must be one number, not an array of shape {tensor.shape}")
    return tensor.reshape(()) if tensor.shape else tensor
