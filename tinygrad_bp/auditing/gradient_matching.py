"""Matching what `gradients` returns, in any container, to the weights."""

import contextlib
import copy
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import naming
from .slots import Layout
from .subject import Subject, Values

# As in dW, grad_W, dJdW, dL_dW, nabla_w and W_grad.
_AFFIXES = [r"^(grad(ient)?s?|nabla|delta|d)_?", r"^d_?[A-Za-z]+?[_/]?d_?", r"_?grad(ient)?s?\b"]


def match_gradients(subject: Subject, weights: list[str], point: Values) -> Callable[[Any], Values]:
    """A function that gives the gradients by slot: by name if it can, or else by shape."""
    returned = subject.returned(point)
    found = _flattened(returned)
    if not found:
        raise TypeError(f"`gradients` must return arrays or numbers, not {returned!r:.40}")
    keys = {name: key for key in found for name in _named(subject, key, weights)}
    unmatched = [key for key in found if key not in keys.values()]
    lacking = [name for name in weights if name not in keys]

    trained = [name for name in lacking if not naming.says_data(name)]
    sizes = [subject.own[name].size for name in trained]
    given = [found[key].size for key in unmatched]
    is_flat = len(given) != len(sizes) and (len(given) == 1 or set(given) == {1})
    if is_flat and not keys and sum(given) == sum(sizes):
        return lambda returned: _cut_up(subject, _flattened(returned), trained)

    spare = [name for name in subject.arrays if naming.says_weight(name) and name not in weights]
    options = [
        (name, key)
        for name in [*sorted(lacking, key=naming.says_data), *spare]
        for key in unmatched
        if found[key].squeeze().shape == subject.own[name].squeeze().shape
    ]
    has_tie = any(len(set(side)) < len(options) for side in zip(*options, strict=True))
    if has_tie:
        options.sort(key=lambda option: not _is_gradient_of(subject, option[0], option[1], weights))
    options += [(name, key) for name in trained for key in unmatched if _may_be(found[key], key)]
    for name, key in options:
        if name not in keys and key not in keys.values():
            keys[name] = key

    unknown = [key for key in found if key not in keys.values() and found[key].size > 1]
    if unknown and any(name not in keys for name in trained):
        raise ValueError(
            f"`gradients` returned {unknown}, which name no weight; the weights are {weights}"
        )

    def by_slot(returned: Any) -> Values:
        found = _flattened(returned)
        return {name: found[key] for name, key in keys.items() if key in found}

    return by_slot


def _flattened(returned: Any) -> Values:
    """The arrays and numbers in any container, by the way to each."""
    returned = list(returned) if isinstance(returned, Iterator) else returned
    found = {}
    for slot in Layout([copy.deepcopy(_as_lists(returned))]).slots.values():
        for name in slot.names:
            key = re.sub(r"^\[0\](?:\['([^']*)'\]|\.)?", r"\1", name)
            found[key] = np.array(slot.original, np.float64)
    return found


def _as_lists(item: Any) -> Any:
    """A layout takes no number from a tuple, where it could not be replaced."""
    if not isinstance(item, tuple):
        return item
    parts = [np.array(part) if np.isscalar(part) else _as_lists(part) for part in item]
    return dict(zip(item._fields, parts, strict=True)) if hasattr(item, "_fields") else parts


def _named(subject: Subject, key: str, weights: list[str]) -> list[str]:
    """The slots that a key names. One that the loss reads is better than a cache of that name."""
    last = re.search(r"[^\W\d]\w*(\W+\d+)*\W*$", key)
    if last is None:
        return [key] if key in subject.own else []
    forms = [key, last[0], *(re.sub(affix, "", last[0]) for affix in _AFFIXES)]
    matches = [subject.layout.named(form) for form in forms]
    for names in matches:
        if len(used := [name for name in names if name in weights]) == 1:
            return used
    unused = (names for names in matches if len(names) == 1 and naming.says_weight(names[0]))
    return next(unused, [])


def _may_be(gradient: np.ndarray, key: str) -> bool:
    """Whether it can only be a gradient of the wrong shape: it has no name, and is not the loss."""
    return gradient.size > 1 and not re.search(r"[^\W\d]", key)


def _cut_up(subject: Subject, found: Values, names: list[str]) -> Values:
    """The gradients, from all their numbers in a row."""
    vector = np.hstack([value.ravel() for value in found.values()])
    ends = np.cumsum([subject.own[name].size for name in names])
    parts = zip(names, np.split(vector, ends[:-1]), strict=True)
    return {name: part.reshape(subject.own[name].shape) for name, part in parts}


def _is_gradient_of(subject: Subject, name: str, key: str, weights: list[str]) -> bool:
    """Whether it lies along the weight's gradient, which settles a tie between equal shapes."""
    claimed, true = [], []
    with contextlib.suppress(Exception):
        for _ in range(3):
            point = {n: subject.draw(n) for n in [*weights, name] if not naming.says_data(n)}
            nudged = subject.nudged(point, [name], 1e-6)
            nudge = nudged[name] - subject.value(name, point)
            claimed.append(_flattened(subject.returned(point))[key].ravel() @ nudge.ravel())
            true.append(subject.loss(nudged) - subject.loss(point))
        cosine = np.dot(claimed, true) / (np.linalg.norm(claimed) * np.linalg.norm(true))
        return bool(cosine**2 > 0.99999)
    return False
