"""Telling a loop that works out updates and never applies them from one that only predicts."""

import contextlib

import numpy as np

from ..auditing import naming
from ..core.trees import leaves
from .outcome import Outcome
from .source import Location
from .training_loop import Rate, Replay, Snapshot

_REASON = (
    "It never changes, although the loop works out an update of its shape. Store the new value "
    "where the forward pass reads it, and check that the learning rate is not 0."
)


def unapplied_updates(location: Location, replay: Replay) -> Outcome | None:
    """The fault of a loop whose weights are, at the program's end, still what they were."""
    with contextlib.suppress(Exception):  # then it is no training loop that we can replay
        numbers = replay.snapshot.numbers
        weights = [n for n in numbers if naming.says_weight(n) and numbers[n].dtype.kind == "f"]
        is_still = replay.snapshot.changed_by(Snapshot(replay.variables)).isdisjoint(weights)
        if weights and is_still and _works_out_updates(replay, weights):
            words = f"The loop at {location} never changes {', '.join(weights)}.\n\n{_REASON}"
            outcome = Outcome("fault", words, first_fault=weights[0])
            outcome.verdicts = dict.fromkeys(weights, "zero")
            outcome.reasons = dict.fromkeys(weights, _REASON)
            return outcome.at(location)
    return None


def _works_out_updates(replay: Replay, weights: list[str]) -> bool:
    """Whether it has an error and a rate, and computes an array of each weight's shape."""
    sites, subject = replay.recorder.sites, replay.subject(Rate())
    points = ({name: subject.draw(name) for name in weights} for _ in range(2))
    one, other = map(replay.record_all, points)
    words = (word for site in one for word in naming.words_of(sites[site].text))
    shapes = {
        np.shape(first)
        for site in one.keys() & other.keys()
        for first, second in zip(leaves(one[site]), leaves(other[site]), strict=False)
        if not np.array_equal(first, second)
    }
    has_error = any(sites[site].kind in ("loss", "difference") for site in one)
    has_rate = any(map(naming.says_rate, words))
    return has_error and has_rate and {subject.own[n].shape for n in weights} <= shapes
