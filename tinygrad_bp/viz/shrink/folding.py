"""Folding: the last resort for a large graph, in which runs of steps become one box each."""

import math
from collections.abc import Sequence

from ...core.tape import Node
from ..step_graph import Step, shared, substitute

# The time for a layout grows quickly with the rows that arrows cross on their way.
_MOST_CROSSED_PER_STEP = 8


def is_within(steps: list[Step], most: int) -> bool:
    return len(steps) <= most and _rows_crossed(steps) <= most * _MOST_CROSSED_PER_STEP


def _rows_crossed(steps: list[Step]) -> int:
    """The length of all arrows, if each step stands just before its earliest user."""
    rows = dict.fromkeys(steps, 0)
    for step in reversed(steps):
        for source in step.sources:
            rows[source] = max(rows[source], rows[step] + 1)
    return sum(rows[source] - rows[step] for step in steps for source in step.sources)


def fold(steps: list[Step], most: int, keep: Sequence[Node]) -> list[Step]:
    """Keep the first steps, the last, and some that have names. Fold the runs between them.

    The leaves of `keep` are spared in their order, for as long as there is room.
    """
    ops = [step for step in steps if not step.is_leaf]
    share = min(most // 8, 8)
    ends = min(share, 4)
    named = [step for step in ops if step.results[-1].name is not None]
    spread = named[:: math.ceil(len(named) / share)] if named else []
    kept = {*ops[:ends], *ops[-ends:], *spread}
    # A fold is a run of steps in the order they ran, so no arrow can lead back into one.
    runs: list[list[Step]] = [[]]
    for step in ops:
        if step in kept:
            runs.append([])
        else:
            runs[-1].append(step)
    runs = [run for run in runs if run]

    leaves = {step.results[0]: step for step in steps if step.is_leaf}
    in_view = (s for step in ops if step in kept for s in step.sources if s.is_leaf)
    others = list(dict.fromkeys(leaves.values() if len(leaves) <= share else in_view))
    spared = dict.fromkeys([*(leaves[n] for n in keep if n in leaves), *others[: 3 * share]])
    room = most - len(kept) - len(runs) - 1  # each run takes a step, and so do the other leaves
    kept.update(list(spared)[:room])
    rest = [leaf for leaf in leaves.values() if leaf not in kept]

    folds = [
        Step("fold", "", [], [], shared(step.within for step in run), parts=tuple(run))
        for run in [rest, *runs]
        if len(run) > 1
    ]
    return substitute(steps, folds)
