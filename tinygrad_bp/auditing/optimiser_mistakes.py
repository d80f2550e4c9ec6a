"""Mistakes in the formula of an optimiser that is given the right gradient.

Only what is wrong in every usual optimiser is named, so a formula that passes may still be wrong.
"""

import contextlib

import numpy as np

from .probe import Probe
from .subject import NO_RATE, Subject, Values, retention, same


def optimiser_mistakes(subject: Subject, probes: list[Probe]) -> dict[str, str]:
    """What is wrong with the optimiser, for each weight that it affects."""
    found: dict[str, str] = {}
    with contextlib.suppress(Exception):  # the step may refuse the state that we give it
        for state in subject.optimiser_state:
            if reason := _wrong_decay(subject, state, probes):
                found |= dict.fromkeys(_weights_moved_by(subject, state, probes[0]), reason)
        if subject.divisors:
            reason = (
                "Its gradient is right, but the optimiser moves it least where that gradient is "
                "largest. Divide by the square root of the running sum of squares."
            )
            found |= dict.fromkeys(_inversely_scaled(subject, probes[0]), reason)
    return found


def _wrong_decay(subject: Subject, state: str, probes: list[Probe]) -> str | None:
    """A step should multiply the state that it finds by a constant from 0 to 1."""
    decay, again = (_decay(subject, state, probe.point) for probe in probes[:2])
    is_constant = abs(decay - again) < 1e-6
    if not is_constant or -1e-3 < decay < 1 + 1e-3:
        return None
    effect = "changes its sign" if decay < 0 else "grows"
    return (
        f"Its gradient is right, but each step multiplies the optimiser's state by {decay:.4g}, so "
        f"that it {effect}. That factor should lie between 0 and 1."
    )


def _decay(subject: Subject, state: str, point: Values) -> float:
    raised = _raised(subject, state, point)
    before, after = (subject.outcome(start, NO_RATE)[state] for start in (point, raised))
    return retention(raised[state] - subject.value(state, point), after - before)


def _weights_moved_by(subject: Subject, state: str, probe: Probe) -> list[str]:
    before = subject.outcome(probe.point)
    after = subject.outcome(_raised(subject, state, probe.point))
    return [name for name in probe.point if not same(after[name], before[name])]


def _raised(subject: Subject, state: str, point: Values) -> Values:
    """The point with a larger state, even if that is 0 or huge."""
    return point | {state: np.asarray(2 * subject.value(state, point) + 1)}


def _inversely_scaled(subject: Subject, probe: Probe) -> list[str]:
    """From an empty state, Adam and its kin move no element further than the steepest one."""
    empty = {name: np.zeros_like(subject.own[name]) for name in subject.divisors}
    after = subject.outcome(probe.point | empty)
    names = []
    for name, value in probe.point.items():
        distances = np.abs(after[name].ravel() - value.ravel())
        steepest = np.abs(probe.full[name]).argmax()
        if distances[steepest] < distances.max() / 2:
            names.append(name)
    return names
