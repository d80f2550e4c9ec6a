"""Making a graph small enough to read: closing Modules, then folding long runs of steps."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ..core.modes import Scope
from ..core.tape import Node
from .outline import Outline, Step, called, shared

_DEEPEST = 6  # the first depth to try when the whole graph is too large
_FEWEST = 3  # a picture of fewer closed Modules says less than a deeper one with its middle folded
# The time for a layout grows quickly with the rows that arrows cross on their way.
_MOST_CROSSED_PER_STEP = 8


def collapse(
    outline: Outline, depth: int | None, most: int, keep: Sequence[Step] = ()
) -> list[Step]:
    """At most `most` steps. Folding spares as many leaves of `keep` as it can, the first first."""

    def fits(steps: list[Step]) -> bool:
        return len(steps) <= most and _rows_crossed(steps) <= most * _MOST_CROSSED_PER_STEP

    steps = outline.steps if depth is None else _close_modules(outline, depth)
    if depth is None and not fits(steps):
        places = {step.within for step in steps}
        closed = {
            level: len({calls[level] for calls in places if len(calls) > level})
            for level in range(_DEEPEST, -1, -1)
        }
        levels = [level for level, count in closed.items() if count >= _FEWEST]
        for level in levels:
            if closed[level] <= most or level == levels[-1]:
                steps = _close_modules(outline, level)
                if fits(steps):
                    break
    return steps if fits(steps) else _fold(steps, most, [step.results[0] for step in keep])


def _rows_crossed(steps: list[Step]) -> int:
    """The length of all arrows, if each step stands just before its earliest user."""
    rows = dict.fromkeys(steps, 0)
    for step in reversed(steps):
        for source in step.sources:
            rows[source] = max(rows[source], rows[step] + 1)
    return sum(rows[source] - rows[step] for step in steps for source in step.sources)


def _close_modules(outline: Outline, depth: int) -> list[Step]:
    """One step for each Module call that lies `depth` Modules deep, its parameters included."""
    groups: dict[Scope, list[Step]] = {}
    users: dict[Step, dict[Scope | None, None]] = {}
    for step in outline.steps:
        call = step.within[depth] if len(step.within) > depth else None
        if call is not None:
            groups.setdefault(call, []).append(step)
        for source in step.sources:
            if source.kind == "parameter" and len(source.within) <= depth:
                users.setdefault(source, {})[call] = None
    # A Module that runs several times takes its parameters into each call.
    for parameter, calls in users.items():
        if None not in calls and len({id(call.owner) for call in calls if call}) == 1:
            for call in filter(None, calls):
                groups[call].insert(0, parameter)

    merged = []
    for call, parts in groups.items():
        within, name = parts[-1].within[:depth], outline.module_name(parts[-1].within[: depth + 1])
        whole = Step(
            "module",
            called(call),
            results=[],
            sources=[],
            within=within,
            name=parts[-1].name,
            module_name=name,
            parts=tuple(parts),
        )
        merged.append(whole)
    return substitute(outline.steps, merged)


def _fold(steps: list[Step], most: int, keep: list[Node]) -> list[Step]:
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
    folded = substitute(steps, folds)
    for step in folded:
        if len(step.sources) > 3:  # such as a stack of everything in a fold
            step.sources = list(dict.fromkeys(step.sources))
    return folded


def substitute(steps: list[Step], merged: list[Step]) -> list[Step]:
    """A copy of the graph, with each merged step in place of its parts."""
    home = {part: whole for whole in merged for part in whole.parts}
    copies = {step: replace(step) for step in steps if step not in home}
    home |= copies
    outputs: dict[Step, dict] = {whole: {} for whole in merged}

    def link(source: Step) -> Step:
        if home[source] in outputs:
            outputs[home[source]].update(dict.fromkeys(source.results))
        return home[source]

    for copy in copies.values():
        copy.sources = [link(source) for source in copy.sources]
    for whole in merged:
        inside = set(whole.parts)
        outside = (link(s) for part in whole.parts for s in part.sources if s not in inside)
        whole.sources = list(dict.fromkeys(outside))
    for whole in merged:
        whole.results = list(outputs[whole]) or whole.parts[-1].results
    # Each stands where its last part stood, which is after its sources once the leaves lead.
    order = list(dict.fromkeys(home[step] for step in reversed(steps)))[::-1]
    return sorted(order, key=lambda step: bool(step.sources))
