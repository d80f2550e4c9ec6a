"""Sums of products: dot, its relatives and einsum, all by way of matmul."""

import itertools
import math
import string
from typing import Any

import numpy as np

from ..core import Array, Tensor, as_tensor, implements
from ..core.sharing import view_of
from .basics import axes_of, size, stack
from .common import cast
from .selection import diagonal
from .shapes import expand_dims, moveaxis


@implements(np.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = axes_of(a, left), axes_of(b, right)
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise ValueError(f"cannot sum axes {left} of {a.shape} with axes {right} of {b.shape}")
    count, length = len(left), size(a, left)
    a, b = moveaxis(a, left, range(-count, 0)), moveaxis(b, right, range(count))
    rows, columns = a.shape[: a.ndim - count], b.shape[count:]
    product = a.reshape(math.prod(rows), length) @ b.reshape(length, math.prod(columns))
    return product.reshape(rows + columns)


@implements(np.dot)
def dot(a: Array, b: Array) -> Tensor:
    if not np.ndim(a) or not np.ndim(b):
        return np.multiply(a, b)
    return np.matmul(a, b) if np.ndim(b) <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def inner(a: Array, b: Array) -> Tensor:
    return tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else np.multiply(a, b)


@implements(np.vdot)
def vdot(a: Array, b: Array) -> Tensor:
    return as_tensor(a).ravel() @ as_tensor(b).ravel()


@implements(np.outer)
def outer(a: Array, b: Array) -> Tensor:
    return as_tensor(a).ravel()[:, None] * as_tensor(b).ravel()


@implements(np.kron)
def kron(a: Array, b: Array) -> Tensor:
    ndim = max(np.ndim(a), np.ndim(b))
    a, b = (expand_dims(as_tensor(x), range(ndim - np.ndim(x))) for x in (a, b))
    blocks = expand_dims(a, range(1, 2 * ndim, 2)) * expand_dims(b, range(0, 2 * ndim, 2))
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@implements(np.cross)
def cross(a: Array, b: Array, *, axis: int = -1) -> Tensor:
    a, b = (moveaxis(as_tensor(x), axis, 0) for x in (a, b))
    if len(a) != 3 or len(b) != 3:
        raise ValueError(f"cross needs vectors of length 3, not {len(a)} and {len(b)}")
    return stack([a[i] * b[j] - a[j] * b[i] for i, j in [(1, 2), (2, 0), (0, 1)]], axis)


# einsum

# A Tensor, and one label for each of its axes.
Term = tuple[Tensor, str]


@implements(np.einsum, shares=True)
def einsum(*operands: Any, optimize: Any = False) -> Tensor:
    """`optimize` changes no result, and the cheapest pair is always contracted first."""
    subscripts, arrays = _subscripts(operands)
    tensors = [as_tensor(x) for x in arrays]
    # On one element each, NumPy checks the subscripts and tells the dtype.
    dtype = np.einsum(subscripts, *(np.ones((1,) * x.ndim, x.dtype) for x in tensors)).dtype
    inputs, output = _labels(subscripts.replace(" ", ""), tensors)
    terms = [_diagonals(cast(x, dtype), labels) for x, labels in zip(tensors, inputs, strict=True)]
    lengths = _lengths(terms)

    def needed_after(pair: tuple[int, int]) -> set[str]:
        rest = (labels for i, (_, labels) in enumerate(terms) if i not in pair)
        return set(terms[pair[0]][1] + terms[pair[1]][1]) & set(output).union(*rest)

    while len(terms) > 1:
        pairs = itertools.combinations(range(len(terms)), 2)
        i, j = min(pairs, key=lambda pair: math.prod(map(lengths.__getitem__, needed_after(pair))))
        needed = needed_after((i, j))
        terms[i] = _contract(terms[i], terms.pop(j), needed, lengths)
    result = _arrange(terms[0], output).astype(dtype)
    is_rearranged = len(tensors) == 1 and set(inputs[0]) == set(output) and output
    return view_of(tensors[0], result) if is_rearranged else result


def _subscripts(operands: tuple) -> tuple[str, tuple]:
    """Accept the form einsum(a, [0, 1], b, [1, 2], [0, 2]) as well as a string."""
    if isinstance(operands[0], str):
        return operands[0], operands[1:]

    def spell(axes: list) -> str:
        return "".join("..." if i is ... else sorted(string.ascii_letters)[i] for i in axes)

    output = f"->{spell(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(spell, operands[1::2])) + output, operands[:-1:2]


def _labels(subscripts: str, tensors: list[Tensor]) -> tuple[list[str], str]:
    """The labels of each input and of the output, with every ellipsis spelt out."""
    given, arrow, output = subscripts.partition("->")
    if not arrow:
        output = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    inputs = list(zip(given.split(","), tensors, strict=True))
    hidden = [x.ndim - len(labels.replace("...", "")) for labels, x in inputs]

    def spell(labels: str, count: int) -> str:
        return labels.replace("...", "".join(chr(ord("α") + i) for i in reversed(range(count))))

    spelt = [spell(labels, count) for (labels, _), count in zip(inputs, hidden, strict=True)]
    return spelt, spell(output, max(hidden))


def _diagonals(x: Tensor, labels: str) -> Term:
    """Take the diagonal wherever a label is repeated."""
    for label in labels:
        while labels.count(label) > 1:
            i = labels.index(label)
            j = labels.index(label, i + 1)
            if x.shape[i] != x.shape[j]:
                raise ValueError(f"einsum repeats {label!r} on unequal axes of shape {x.shape}")
            x, labels = diagonal(x, 0, i, j), labels.replace(label, "", 2) + label
    return x, labels


def _lengths(terms: list[Term]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for x, labels in terms:
        for label, length in zip(labels, x.shape, strict=True):
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            elif length not in (1, lengths[label]):
                raise ValueError(f"einsum has lengths {lengths[label]} and {length} for {label!r}")
    return lengths


def _arrange(term: Term, wanted: str) -> Tensor:
    """Put the wanted axes in that order, and sum over the others."""
    x, labels = term
    kept = [label for label in labels if label in wanted]
    if len(kept) < len(labels):
        x = x.sum([i for i, label in enumerate(labels) if label not in wanted])
    return x if "".join(kept) == wanted else x.transpose([kept.index(label) for label in wanted])


def _contract(first: Term, second: Term, needed: set[str], lengths: dict[str, int]) -> Term:
    # An axis of length 1 that is broadcast counts as absent.
    left, right = (
        [label for label, n in zip(labels, x.shape, strict=True) if n == lengths[label]]
        for x, labels in (first, second)
    )
    batch = "".join(c for c in left if c in right and c in needed)
    summed = "".join(c for c in left if c in right and c not in needed)
    rows = "".join(c for c in left if c not in right and c in needed)
    columns = "".join(c for c in right if c not in left and c in needed)

    def matrices(term: Term, *groups: str) -> Tensor:
        shape = [lengths[c] for c in batch] + [math.prod(lengths[c] for c in g) for g in groups]
        return _arrange(term, batch + "".join(groups)).reshape(shape)

    a, b = matrices(first, rows, summed), matrices(second, summed, columns)
    labels = batch + rows + columns
    return (a @ b if summed else a * b).reshape([lengths[c] for c in labels]), labels
