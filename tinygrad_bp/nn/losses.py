"""Losses. Each takes reduction="mean", "sum" or "none"."""

import numpy as np

from ..core import Array, Tensor, as_tensor, composite
from ..core.primitives import check_index, keep
from .activations import log_softmax, shifted, softplus


def reduce_loss(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def paired(output: Array, target: Array) -> tuple[Tensor, Tensor]:
    """Both as Tensors of one shape, since (n, 1) against (n,) would broadcast to (n, n)."""
    output, target = as_tensor(output), as_tensor(target)
    if output.shape != target.shape:
        raise ValueError(
            f"the output has shape {output.shape} but the target has {target.shape}; "
            "reshape one to match the other"
        )
    if target.dtype != output.dtype and output.dtype.kind == "f":
        target = target.astype(output.dtype)
    return output, target


@composite
def mse_loss(output: Array, target: Array, reduction: str = "mean") -> Tensor:
    output, target = paired(output, target)
    return reduce_loss((output - target) ** 2, reduction)


@composite
def binary_cross_entropy_with_logits(
    logits: Array, target: Array, reduction: str = "mean"
) -> Tensor:
    """The cross-entropy of sigmoid(logits) against targets between 0 and 1."""
    logits, target = paired(logits, target)
    return reduce_loss(softplus(logits) - logits * target, reduction)


@composite
def cross_entropy(logits: Array, labels: Array, reduction: str = "mean") -> Tensor:
    """The cross-entropy of softmax(logits), of shape (rows, classes, ...).

    `labels` holds class numbers from 0, of shape (rows, ...), or probabilities shaped as logits.
    """
    logits, labels = as_tensor(logits), as_tensor(labels)
    axis = min(1, logits.ndim - 1)
    if labels.shape == logits.shape and logits.shape[axis] > 1:
        logits, shares = paired(logits, labels)
        return reduce_loss(-(shares * log_softmax(logits, axis)).sum(axis), reduction)

    rows, rest = logits.shape[:axis], logits.shape[axis + 1 :]
    if labels.shape != rows + rest:
        raise ValueError(
            f"logits of shape {logits.shape} need labels of shape {rows + rest}, not {labels.shape}"
        )
    if labels.dtype.kind == "f":
        raise TypeError(f"class labels must be integers, not {labels.dtype}; use astype(int)")
    classes = logits.shape[axis]
    labels = check_index(labels, low=0, high=classes, what="label")
    chosen = labels.reshape(*rows, 1, *rest) == np.arange(classes).reshape(-1, *[1] * len(rest))
    logits = shifted(logits, axis)
    return reduce_loss(logits.exp().sum(axis).log() - keep(chosen, logits).sum(axis), reduction)
