"""Whether what a program's copies share for its size, as data, holds weights after all."""

import contextlib
import copy
from collections.abc import Iterable

import numpy as np

from . import naming
from .subject import Subject


def trains_a_data_set(subject: Subject, weights: Iterable[str]) -> bool:
    """Whether a step changes one so that the next step moves these slots differently."""
    data_sets = subject.layout.data_sets
    if not data_sets:
        return False
    # An array is safe, since copies cannot write to it. The items of a list are not.
    lists = {n: s.original for n, s in data_sets.items() if not isinstance(s.original, np.ndarray)}
    try:
        first = subject.stepped(subject.build({}, copy.deepcopy(lists)))
        one = dict(subject.contents(first))
        left = {name: slot.read(first) for name, slot in data_sets.items()}
        other = dict(subject.contents(subject.stepped(subject.build({}, left))))
        # Not exactly, since rows in another order round differently.
        return not all(np.allclose(one[n], other[n], 1e-12, 1e-14, equal_nan=True) for n in weights)
    except Exception:  # as when it writes to an array
        return True


def unnamed_data_sets(subject: Subject) -> list[str]:
    """The arrays that the loss reads, and that only their size marks as data."""
    names = []
    for name, slot in subject.layout.data_sets.items():
        if isinstance(slot.original, np.ndarray) and slot.original.dtype.kind == "f":
            blank = {name: np.broadcast_to(0.0, slot.original.shape)}
            with contextlib.suppress(Exception):
                is_read = subject.loss_of(subject.build({}, blank)) != subject.loss({})
                if is_read and not naming.says_data(name):
                    names.append(name)
    return names
