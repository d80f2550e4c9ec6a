"""Metrics: functions of (output, target), composed of Tensor operations so that they compile.

For classes, the output has one column per class, and the target holds class numbers or is one-hot.
A single output column tells two classes apart by a threshold.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, Tensor, as_tensor
from ..core.anomaly import expecting_anomalies
from ..core.primitives import check_index, require, select
from ..nn.declarations import Totals, with_totals
from ..nn.losses import paired

Metric = Callable[..., Any]
CUTS = (0.2, 0.4, 0.6, 0.7)


def parse_cuts(cuts: str | Iterable[float]) -> tuple[float, ...]:
    """Cuts between grades, from numbers or from text such as "0.2,0.4,0.6,0.7"."""
    parts = cuts.replace("，", ",").split(",") if isinstance(cuts, str) else cuts
    with contextlib.suppress(ValueError):
        values = tuple(map(float, parts))
        if values and np.isfinite(values).all() and (np.diff(values) > 0).all():
            return values
    raise ValueError(f"cuts must be rising numbers, such as 0.2,0.4,0.6,0.7, not {cuts!r}")


def grade(scores: Array, cuts: Sequence[float] = CUTS) -> Array:
    """Grades from 1, for an array or a Tensor. A score on a cut belongs to the grade above."""
    scores = scores if isinstance(scores, Tensor) else np.asarray(scores)
    return sum((scores >= cut for cut in parse_cuts(cuts)), start=1)


def band_accuracy(output: Array, target: Array, cuts: Sequence[float] = CUTS) -> Tensor:
    """The share of predicted scores that get the same grade as the true score."""
    output, target = as_tensor(output), as_tensor(target)
    if output.shape[1:] == (1,) and target.ndim == 1:
        output = output[:, 0]
    output, target = paired(output, target)
    # NaN fails every comparison, and would pass for the lowest grade.
    hits = ((grade(output, cuts) == grade(target, cuts)) & (output == output)).ravel()
    return _share(output, hits, np.ones_like(hits))


def accuracy(output: Array, target: Array, threshold: Array = None, **options: Any) -> Tensor:
    """The share of rows whose class is right, or whose labels all are.

    The threshold is for a single output, or for several labels. It is 0.5, or 0 for targets of -1
    and 1. Pass 0 for logits; `fit` does so by itself, and likewise passes `multilabel=True` and the
    loss's `ignore_index`.
    """
    predicted, actual, _ = _classes(output, target, threshold, **options)
    hits, counted = predicted == actual, actual >= 0
    if hits.ndim == 2:  # a column for each label
        hits, counted = hits.all(1), counted.all(1)
    return _share(output, hits & counted, counted)


def precision(output: Array, target: Array, threshold: Array = None, **options: Any) -> Tensor:
    """The share of a class's predictions that are right: class 1 of two, or the mean of more."""
    predicted, actual, count = _classes(output, target, threshold, **options)
    return _share_confirmed(output, predicted, actual, count)


def recall(output: Array, target: Array, threshold: Array = None, **options: Any) -> Tensor:
    """The share of a class's rows that are found: class 1 of two, or the mean of more."""
    predicted, actual, count = _classes(output, target, threshold, **options)
    return _share_confirmed(output, actual, predicted, count)


CLASS_METRICS = (accuracy, precision, recall)
METRICS: dict[str, Metric] = {f.__name__: f for f in (accuracy, band_accuracy, precision, recall)}


def named_metrics(spec: Any) -> dict[str, Metric]:
    """Resolve `fit(metrics=)`: a name, a function, a list of either, or a dict of them by label."""
    if spec is None or isinstance(spec, str) or callable(spec):
        spec = [] if spec is None else [spec]
    pairs = spec.items() if isinstance(spec, Mapping) else [(_label(item), item) for item in spec]
    named: dict[str, Metric] = {}
    for label, item in pairs:
        if isinstance(item, str) and item not in METRICS:
            raise ValueError(f"unknown metric {item!r}; use {', '.join(METRICS)} or a function")
        metric = METRICS[item] if isinstance(item, str) else item
        if not callable(metric):
            raise TypeError(f"a metric is a name or a function of (output, target), not {item!r}")
        if label in named:
            raise ValueError(f"two metrics are called {label!r}; label them in a dict")
        named[label] = metric
    return named


def _label(item: Any) -> str:
    function = getattr(item, "func", item)  # a partial goes by the name of its function
    return item if isinstance(item, str) else getattr(function, "__name__", type(item).__name__)


class Labels(NamedTuple):
    """What only all the targets together can tell."""

    are_signed: bool = False  # -1 and 1
    are_multilabel: bool = False  # for each row, in place of one class


def labels_of(blocks: Iterable[np.ndarray]) -> Labels:
    are_signed = are_multilabel = False
    for block in blocks:
        are_signed |= bool(block.min() < 0)
        if block.ndim == 2 and block.shape[1] > 1 and np.isin(block, (-1, 0, 1)).all():
            are_multilabel |= bool(((block > 0).sum(1) != 1).any())
    return Labels(are_signed, are_multilabel)


@np.errstate(all="ignore")
def seems_to_take_logits(loss: Callable[..., Any], output: Tensor, target: Tensor) -> bool:
    """For a loss that does not say: only one on logits prefers -2 to 0 when the target is 0."""
    zero, none = np.zeros_like(output), np.zeros_like(target)
    try:
        with expecting_anomalies():
            return bool(np.sum(loss(zero - 2, none)) < np.sum(loss(zero, none)))
    except ValueError:  # it wants probabilities
        return False


def _classes(
    output: Array,
    target: Array,
    threshold: Array,
    multilabel: bool = False,
    ignore_index: int | None = None,
) -> tuple[Tensor, Tensor, int]:
    """The predicted and actual class numbers, or -1 if ignored, and how many classes there are."""
    output, target = as_tensor(output), as_tensor(target)
    count = output.shape[1] if output.ndim > 1 else 1
    one_hot = count > 1 and target.shape == output.shape
    if multilabel and not one_hot:
        raise ValueError(f"labels of shape {target.shape} do not fit an output of {output.shape}")
    if not one_hot and (target.size * count != output.size or len(target) != len(output)):
        raise ValueError(
            f"an output of shape {output.shape} needs one class per row or a one-hot target, "
            f"not shape {target.shape}"
        )
    target = target.astype(np.float64)
    if count == 1 or multilabel:
        if not multilabel:
            output, target = output.ravel(), target.ravel()
        cut = select(target.min() < 0, 0.0, 0.5) if threshold is None else threshold
        # Labels such as 1 and 2 would all pass for class 1.
        labels = np.rint(target).astype(np.int64)
        labels = check_index(labels, low=-1, high=2, what="a single output's label")
        return select(output == output, (output > cut) * 1.0, 2.0), (labels > 0) * 1.0, 2
    if one_hot:
        require((target == 1).sum(1) < 2, "a row has several labels; pass multilabel=True")
        return _largest(output), _largest(target), count
    labels = np.rint(target.ravel())
    require(abs(labels - target.ravel()) < 1e-3, "class labels must be whole numbers")
    kept = np.True_ if ignore_index is None else labels != ignore_index
    labels = check_index((labels * kept).astype(np.int64), low=0, high=count, what="label")
    return select(kept, _largest(output), -1.0), select(kept, labels * 1.0, -1.0), count


def _largest(scores: Tensor) -> Tensor:
    """The first column that holds each row's maximum. A row with NaN gets no class."""
    count = scores.shape[1]
    columns = np.arange(float(count)).reshape(-1, *[1] * (scores.ndim - 2))
    return select(scores == scores.max(1, keepdims=True), columns, float(count)).min(1).ravel()


def _share_confirmed(output: Array, claims: Tensor, checks: Tensor, count: int) -> Tensor:
    """As in scikit-learn, a class with no claims scores 0, and one that never occurs is skipped."""
    if claims.ndim == 2:  # a column for each label
        claimed, checked = claims == 1, checks == 1
    else:
        classes = np.arange(1.0 if count == 2 else 0.0, count)
        claimed, checked = claims[:, None] == classes, checks[:, None] == classes
    return _share(output, claimed & checked, claimed, claimed | checked)


def _share(output: Array, *flags: Array) -> Tensor:
    """The score of Totals that count these flags. Each row of the output has a run of them."""

    def totals(weights: Tensor | None) -> Any:
        if weights is None:
            return Totals(*(flag.sum(0) for flag in flags))
        if weights.shape != np.shape(output)[:1]:
            return None
        repeated = weights.repeat(len(flags[0]) // len(weights))
        return Totals(*((flag.T * repeated).sum(-1) for flag in flags))

    return with_totals(totals(None).score(), totals)
