"""Losses. Each takes reduction="mean", "sum" or "none"."""

import numpy as np

from ..core import Array, Shape, Tensor, as_tensor, composite
from ..core.primitives import check_index, keep, select
from ..functions.common import cast, floating
from .activations import log1p_exp, log_softmax, shifted


def reduce_loss(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def paired(output: Array, target: Array) -> tuple[Tensor, Tensor]:
    """Both as Tensors of one shape, since (n, 1) against (n,) would broadcast to (n, n)."""
    output, target = floating(output), as_tensor(target)
    if output.shape != target.shape:
        raise ValueError(
            f"the output has shape {output.shape} but the target has {target.shape}; "
            "reshape one to match the other"
        )
    return output, cast(target, output.dtype)


@composite
def mse_loss(output: Array, target: Array, reduction: str = "mean") -> Tensor:
    output, target = paired(output, target)
    return reduce_loss((output - target) ** 2, reduction)


@composite
def l1_loss(output: Array, target: Array, reduction: str = "mean") -> Tensor:
    output, target = paired(output, target)
    return reduce_loss(abs(output - target), reduction)


@composite
def huber_loss(output: Array, target: Array, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error up to an error of delta, and a straight line from there on."""
    if not delta > 0:
        raise ValueError(f"delta must be positive, not {delta}")
    output, target = paired(output, target)
    error = output - target
    capped = select(error > delta, delta, select(error < -delta, -delta, error))
    return reduce_loss(capped * (error - 0.5 * capped), reduction)


@composite
def binary_cross_entropy_with_logits(
    logits: Array,
    target: Array,
    reduction: str = "mean",
    *,
    weight: Array | None = None,
    pos_weight: Array | None = None,
) -> Tensor:
    """The cross-entropy of sigmoid(logits) against targets between 0 and 1.

    `weight` scales each element's loss, and `pos_weight` only its part for the positive class.
    """
    logits, target = paired(logits, target)
    if pos_weight is None:
        losses = log1p_exp(logits) - logits * target
    else:
        positive = _weights(pos_weight, logits) * target
        losses = (1 - target) * logits + (1 - target + positive) * log1p_exp(-logits)
    return reduce_loss(losses if weight is None else losses * _weights(weight, logits), reduction)


def _weights(weight: Array, logits: Tensor) -> Tensor:
    weight = as_tensor(weight)
    if np.broadcast_shapes(weight.shape, logits.shape) != logits.shape:
        raise ValueError(f"weights of shape {weight.shape} do not fit logits of {logits.shape}")
    return weight.astype(logits.dtype)


@composite
def cross_entropy(
    logits: Array,
    labels: Array,
    reduction: str = "mean",
    *,
    weight: Array | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy of softmax(logits), of shape (rows, classes, ...).

    `labels` holds class numbers from 0, of shape (rows, ...), or probabilities shaped as logits.
    `weight` has one number for each class. Labels equal to `ignore_index` count for nothing.
    """
    logits, labels = floating(logits), as_tensor(labels)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing lies between 0 and 1, not at {label_smoothing}")
    axis = min(1, logits.ndim - 1)
    classes = logits.shape[axis]
    per_class = (classes, *[1] * (logits.ndim - axis - 1))
    if weight is not None:
        if np.shape(weight) != (classes,):
            raise ValueError(f"{classes} classes need as many weights, not {np.shape(weight)}")
        weight = _weights(as_tensor(weight).reshape(per_class), logits)

    def weighted(x: Tensor) -> Tensor:
        return x if weight is None else x * weight

    soft = labels.shape == logits.shape and classes > 1
    if soft:
        logits, shares = paired(logits, labels)
        losses = -weighted(shares * log_softmax(logits, axis)).sum(axis)
    else:
        chosen = _one_hot(labels, logits.shape, axis, ignore_index)
        odds = shifted(logits, axis)
        losses = odds.exp().sum(axis).log() - keep(chosen, odds).sum(axis)
    plain = soft or (weight is None and ignore_index is None)
    if not plain:
        counts = weighted(chosen.astype(losses.dtype)).sum(axis)
        losses = losses * counts
    if label_smoothing:
        uniform = -weighted(log_softmax(logits, axis)).mean(axis)
        losses = (1 - label_smoothing) * losses + label_smoothing * uniform
    if ignore_index is not None and not soft:
        losses = keep(labels != ignore_index, losses)
    if reduction == "mean" and not plain:
        return losses.sum() / counts.sum()
    return reduce_loss(losses, reduction)


def _one_hot(labels: Tensor, shape: Shape, axis: int, ignore_index: int | None) -> Tensor:
    """Bools shaped as the logits, true at each label's class unless that label is ignored."""
    rows, classes, rest = shape[:axis], shape[axis], shape[axis + 1 :]
    if labels.shape != rows + rest:
        raise ValueError(
            f"logits of shape {shape} need labels of shape {rows + rest}, not {labels.shape}"
        )
    if labels.dtype.kind == "f":
        raise TypeError(f"class labels must be integers, not {labels.dtype}; use astype(int)")
    labels = labels.reshape(*rows, 1, *rest)
    wanted = None if ignore_index is None else labels != ignore_index
    labels = check_index(
        labels if wanted is None else labels * wanted, low=0, high=classes, what="label"
    )
    chosen = labels == np.arange(classes).reshape(-1, *[1] * len(rest))
    return chosen if wanted is None else chosen & wanted
