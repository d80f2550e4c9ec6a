"""Losses. Each takes reduction="mean", "sum" or "none"."""

from collections.abc import Callable

import numpy as np

from ..core import Array, Shape, Tensor, as_tensor, composite
from ..core.primitives import check_index, keep, require, select
from ..functions.common import cast, floating
from .activations import log_softmax, shifted
from .declarations import Totals, declares, with_totals


def reduce_loss(
    losses: Tensor, reduction: str, counts: Tensor | None = None, ignore_index: int | None = None
) -> Tensor:
    """A mean divides by the sum of the counts, if the terms do not all count alike."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")

    def totals(weights: Tensor | None) -> Totals | None:
        if reduction == "none" or (weights is not None and losses.shape[:1] != weights.shape):
            return None
        if weights is None:
            total = losses.sum()
            count = losses.size if counts is None else counts.sum()
        else:
            per_term = np.broadcast_to(weights.reshape(-1, *[1] * (losses.ndim - 1)), losses.shape)
            total = (losses * per_term).sum()
            count = (per_term if counts is None else per_term * counts).sum()
        return Totals(total, count if reduction == "mean" else None)

    if reduction == "none":
        result = losses
    elif reduction == "sum":
        result = losses.sum()
    elif counts is None:
        result = losses.mean()
    else:
        result = Totals(losses.sum(), counts.sum()).score()
    return with_totals(result, totals, ignore_index)


def paired(output: Array, target: Array) -> tuple[Tensor, Tensor]:
    """Both as Tensors of one shape, since (n, 1) against (n,) would broadcast to (n, n)."""
    output, target = floating(output), as_tensor(target)
    if output.shape != target.shape:
        raise ValueError(
            f"the output has shape {output.shape} but the target has {target.shape}; "
            "reshape one to match the other"
        )
    return output, cast(target, output.dtype)


def _errors(output: Array, target: Array) -> Tensor:
    output, target = paired(output, target)
    return output - target


@declares(takes_logits=False, residuals=_errors)
@composite
def mse_loss(output: Array, target: Array, reduction: str = "mean") -> Tensor:
    return reduce_loss(_errors(output, target) ** 2, reduction)


@declares(takes_logits=False)
@composite
def l1_loss(output: Array, target: Array, reduction: str = "mean") -> Tensor:
    return reduce_loss(abs(_errors(output, target)), reduction)


@declares(takes_logits=False)
@composite
def huber_loss(output: Array, target: Array, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error up to an error of delta, and a straight line from there on."""
    if not delta > 0:
        raise ValueError(f"delta must be positive, not {delta}")
    error = _errors(output, target)
    capped = select(error > delta, delta, select(error < -delta, -delta, error))
    return reduce_loss(capped * (error - 0.5 * capped), reduction)


@declares(takes_logits=True)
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
    _require_probabilities(target, "a target")
    positive = target if pos_weight is None else _weights(pos_weight, logits) * target
    # Each side has only small terms where the answer is right, so the tails keep their digits.
    is_positive = logits > 0
    magnitude = select(is_positive, logits, -logits)
    wrong = select(is_positive, 1 - target, positive)
    tail = np.log1p(np.exp(-magnitude))
    if pos_weight is not None:
        tail = (1 - target + positive) * tail
    losses = wrong * magnitude + tail
    weighted = losses if weight is None else losses * _weights(weight, logits)
    return reduce_loss(weighted, reduction)


@declares(takes_logits=False)
@composite
def binary_cross_entropy(
    probabilities: Array, target: Array, reduction: str = "mean", *, weight: Array | None = None
) -> Tensor:
    """Likewise for probabilities. As in PyTorch, each logarithm stops at -100."""
    probabilities, target = paired(probabilities, target)
    _require_probabilities(target, "a target")
    _require_probabilities(probabilities, "an output", "For logits, use the loss that takes them.")
    is_zero, is_one = probabilities == 0, probabilities == 1
    log_p = select(is_zero, -100, np.log(select(is_zero, 1, probabilities)))
    log_not_p = select(is_one, -100, np.log1p(-select(is_one, 0, probabilities)))
    losses = -target * np.maximum(log_p, -100) - (1 - target) * log_not_p
    weighted = losses if weight is None else losses * _weights(weight, probabilities)
    return reduce_loss(weighted, reduction)


def _require_probabilities(
    x: Tensor, what: str, advice: str = "Two classes are 0 and 1, not 1 and 2, or -1 and 1."
) -> None:
    require(~((x < 0) | (x > 1)), f"{what} lies outside the range 0 to 1. {advice}")


def _weights(weight: Array, logits: Tensor) -> Tensor:
    weight = as_tensor(weight)
    if np.broadcast_shapes(weight.shape, logits.shape) != logits.shape:
        raise ValueError(f"weights of shape {weight.shape} do not fit logits of {logits.shape}")
    return weight.astype(logits.dtype)


@declares(takes_logits=True)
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
    weighted = _class_weighting(weight, logits, axis)
    # A vector of integers beside one of logits was meant as labels, which _one_hot refuses.
    is_label_vector = axis == 0 and labels.dtype.kind != "f"
    soft = labels.shape == logits.shape and classes > 1 and not is_label_vector
    counts = None
    if soft:
        logits, targets = paired(logits, labels)
        _require_probabilities(targets, "a class's probability", "Pass class numbers as integers.")
        losses = -weighted(targets * log_softmax(logits, axis)).sum(axis)
    else:
        chosen = _one_hot(labels, logits.shape, axis, ignore_index)
        scores = shifted(logits, axis)
        losses = scores.exp().sum(axis).log() - keep(chosen, scores).sum(axis)
        if weight is not None or ignore_index is not None:
            counts = weighted(chosen.astype(losses.dtype)).sum(axis)
            losses = losses * counts
    if label_smoothing:
        uniform = -weighted(log_softmax(logits, axis)).mean(axis)
        losses = (1 - label_smoothing) * losses + label_smoothing * uniform
    if ignore_index is not None and not soft:
        losses = keep(labels != ignore_index, losses)
    return reduce_loss(losses, reduction, counts, ignore_index)


@declares(takes_logits=False)
@composite
def nll_loss(
    log_probabilities: Array,
    labels: Array,
    reduction: str = "mean",
    *,
    weight: Array | None = None,
    ignore_index: int | None = None,
) -> Tensor:
    """`cross_entropy` with class numbers, for what `log_softmax` has given."""
    scores, labels = floating(log_probabilities), as_tensor(labels)
    axis = min(1, scores.ndim - 1)
    chosen = _one_hot(labels, scores.shape, axis, ignore_index)
    counts = _class_weighting(weight, scores, axis)(chosen.astype(scores.dtype)).sum(axis)
    return reduce_loss(-keep(chosen, scores).sum(axis) * counts, reduction, counts, ignore_index)


def _class_weighting(weight: Array, logits: Tensor, axis: int) -> Callable[[Tensor], Tensor]:
    if weight is None:
        return lambda x: x
    classes = logits.shape[axis]
    if np.shape(weight) != (classes,):
        raise ValueError(f"{classes} classes need as many weights, not {np.shape(weight)}")
    factors = _weights(as_tensor(weight).reshape(classes, *[1] * (logits.ndim - axis - 1)), logits)
    return lambda x: x * factors


def _one_hot(labels: Tensor, shape: Shape, axis: int, ignore_index: int | None) -> Tensor:
    """Bools shaped as the logits, true at each label's class unless that label is ignored."""
    rows, classes, rest = shape[:axis], shape[axis], shape[axis + 1 :]
    if labels.shape != rows + rest:
        advice = "; for one logit in each row, use binary_cross_entropy_with_logits"
        raise ValueError(
            f"logits of shape {shape} need labels of shape {rows + rest}, not {labels.shape}"
            + (advice if len(shape) == 1 or classes == 1 else "")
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
