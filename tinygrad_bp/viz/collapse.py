"""Making a graph small enough to read: rolling repeats up, closing Modules, folding long runs."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from ..core.modes import Scope, scopes_of
from ..core.tape import Node
from .joining import join_trees
from .outline import Outline, Step, called, is_repeat, shared
from .repeats import roll_up
from .rewiring import substitute

_DEEPEST = 6  # the first depth to try when the whole graph is too large
_FEWEST = 3  # a picture of fewer closed Modules says less than a deeper one with its middle folded
_ON_A_SLIDE = 12  # steps
_LONG_LOOP = 4  # iterations; a shorter one is often a detail, and no reason to close Modules
# The time for a layout grows quickly with the rows that arrows cross on their way.
_MOST_CROSSED_PER_STEP = 8


def collapse(
    outline: Outline, depth: int | None, most: int, rolls: bool, keep: Sequence[Node] = ()
) -> list[Step]:
    """At most `most` steps. Folding spares as many leaves of `keep` as it can, the first first."""

    def opened_to(level: float) -> list[Step]:
        steps = close_modules(outline, lambda call, at: at < level)
        return roll_up(steps, set(keep)) if rolls else steps

    steps = opened_to(math.inf if depth is None else depth)
    calls_at = _calls_by_level(outline) if depth is None else {}
    if rolls and _has_long_loop(steps):
        steps = _joined_if_long(steps, most)
        for level in calls_at:
            if len(steps) > _ON_A_SLIDE and _has_long_loop(fewer := opened_to(level)):
                steps = min(steps, _joined_if_long(fewer, most), key=len)
    levels = [level for level, count in calls_at.items() if count >= _FEWEST]
    for level in levels:
        if not _fits(steps, most) and (calls_at[level] <= most or level == levels[-1]):
            steps = opened_to(level)
    return within_limit(steps, most, keep)


def _calls_by_level(outline: Outline) -> dict[int, int]:
    """How many Module calls there are at each level, from the innermost out."""
    places = {step.within[: _DEEPEST + 1] for step in outline.steps}
    levels = {call: level for calls in places for level, call in enumerate(calls)}
    return dict(sorted(Counter(levels.values()).items(), reverse=True))


def within_limit(steps: list[Step], most: int, keep: Sequence[Node] = ()) -> list[Step]:
    return steps if _fits(steps, most) else _fold(steps, most, keep)


def _fits(steps: list[Step], most: int) -> bool:
    return len(steps) <= most and _rows_crossed(steps) <= most * _MOST_CROSSED_PER_STEP


def _has_long_loop(steps: list[Step]) -> bool:
    iterations = (len(step.copies) if step.carried else step.hidden_iterations for step in steps)
    return max(iterations) >= _LONG_LOOP


def _joined_if_long(steps: list[Step], most: int) -> list[Step]:
    """Steps that are to be folded are not joined, since a fold counts them."""
    return join_trees(steps) if len(steps) > _ON_A_SLIDE and _fits(steps, most) else steps


def _rows_crossed(steps: list[Step]) -> int:
    """The length of all arrows, if each step stands just before its earliest user."""
    rows = dict.fromkeys(steps, 0)
    for step in reversed(steps):
        for source in step.sources:
            rows[source] = max(rows[source], rows[step] + 1)
    return sum(rows[source] - rows[step] for step in steps for source in step.sources)


def close_modules(outline: Outline, is_open: Callable[[Scope, int], bool]) -> list[Step]:
    """One step for each call that is not open at its depth, with its parameters included."""
    outermost = {
        within: next((call for at, call in enumerate(within) if not is_open(call, at)), None)
        for within in {step.within for step in outline.steps}
    }
    if not any(outermost.values()):
        return outline.steps
    groups: dict[Scope, list[Step]] = {}
    users: dict[Step, dict[Scope | None, None]] = {}
    for step in outline.steps:
        call = outermost[step.within]
        if call is not None:
            groups.setdefault(call, []).append(step)
        for source in step.sources:
            if source.kind == "parameter" and outermost[source.within] is None:
                users.setdefault(source, {})[call] = None
    # A Module that runs several times takes its parameters into each call.
    for parameter, calls in users.items():
        if None not in calls and len({id(call.owner) for call in calls if call}) == 1:
            for call in filter(None, calls):
                groups[call].insert(0, parameter)

    merged = []
    for call, parts in groups.items():
        last, work = parts[-1], [part for part in parts if not part.is_leaf]
        depth = last.within.index(call)
        whole = Step("module", called(call), [], [], last.within[:depth], last.name)
        whole.module_name = outline.module_name(last.within[: depth + 1])
        whole.call, whole.parts = call, tuple(parts)
        whole.iterations = tuple(filter(is_repeat, scopes_of(call)))
        whole.hidden_iterations = last.hidden_iterations if len(work) == 1 else 0
        merged.append(whole)
    return substitute(outline.steps, merged)


def _fold(steps: list[Step], most: int, keep: Sequence[Node]) -> list[Step]:
    """Keep the first steps, the last, and some that have names. Fold the runs between them."""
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
