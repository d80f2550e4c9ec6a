"""Rolling up: the iterations of a repeat become one, in a frame with their count."""

import re
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import replace

from ...core.modes import Scope
from ...core.tape import Node
from ..step_graph import Calls, Step, rewired, shared
from ..step_text import number, title_of
from .iterations import Iterations, fullest_of, scans
from .python_loops import Users, python_loops


def roll_up(steps: list[Step], apart: Container[Node] = ()) -> list[Step]:
    """Leaves that are `apart` are never stacked with those of other iterations."""
    while True:
        ops = [step for step in steps if not step.is_leaf]
        users: Users = {}
        for step in ops:
            for source in step.sources:
                users.setdefault(source, []).append(step)
        repeats = list(scans(ops)) or list(python_loops(ops, users, apart))
        if not repeats:
            return steps
        steps = _rolled(steps, repeats, users, apart)


def span(names: Iterable[str | None]) -> str:
    """One name for many, such as `blocks.0…5.weight`, or `0,3…9` if the numbers skip."""
    distinct = list(dict.fromkeys(filter(None, names)))
    if len(distinct) < 2:
        return "".join(distinct)
    first, second, last = (re.split(r"(\d+)", distinct[i]) for i in (0, 1, -1))
    if not first[::2] == second[::2] == last[::2]:
        return f"{distinct[0]} … {distinct[-1]}"
    return "".join(map(_run_of_numbers, first, second, last))


def _run_of_numbers(first: str, second: str, last: str) -> str:
    if first == last:
        return first
    if abs(int(second) - int(first)) <= 1:
        return f"{first}…{last}"
    return f"{first},{last}" if second == last else f"{first},{second}…{last}"


def _rolled(
    steps: list[Step], repeats: list[Iterations], users: Users, apart: Container[Node]
) -> list[Step]:
    replacement: dict[Step, Step] = {}
    spare: set[Step] = set()  # an iteration that lacks some steps would put the others out of order
    lags: dict[Step, int] = {}  # how many iterations before its last a step ran
    for iterations in repeats:
        iteration_of = {step: i for i, each in enumerate(iterations) for step in each.values()}
        body = fullest_of(iterations)
        spare |= iteration_of.keys() - body.values()
        outer = shared(step.within for step in iteration_of)
        frame = (*outer, Scope(range(len(iterations)), None, []))
        for place, shown in body.items():
            twins = [iteration[place] for iteration in iterations if place in iteration]
            whole = _as_one(twins, shown, frame)
            _wire_inside(whole, twins, shown, iteration_of)
            for sources in _wire_outside(whole, twins, iteration_of):
                leaves = [s for s in sources if s.is_leaf and s.results[0] not in apart]
                leaves = [leaf for leaf in leaves if leaf not in replacement]
                if len(leaves) > 1:
                    replacement.update(dict.fromkeys(leaves, _as_one(leaves, leaves[-1], frame)))
            replacement.update(dict.fromkeys(twins, whole))
            lags.update((step, lag) for lag, step in enumerate(reversed(twins)) if lag)
        _place_leaves(iteration_of, users, replacement)
    for step in steps:
        if step not in replacement and not lags.keys().isdisjoint(step.sources):
            earlier = {node: lags[s] for s in step.sources if s in lags for node in s.results}
            replacement[step] = replace(step, lags=step.lags | earlier)
    in_order = [step for step in steps if step not in spare]
    return rewired(in_order, replacement, list(dict.fromkeys(replacement.values())))


def _wire_inside(
    whole: Step, twins: list[Step], shown: Step, iteration_of: dict[Step, int]
) -> None:
    """Give a rolled step its sources in its own iteration, and those in the iterations before."""

    def lag(step: Step, source: Step) -> int | None:
        return iteration_of[step] - iteration_of[source] if source in iteration_of else None

    whole.sources = [source for source in shown.sources if lag(shown, source) == 0]
    whole.carried = []
    for step in twins:
        whole.carried += [*step.carried, *(source for source in step.sources if lag(step, source))]
    whole.lags = {node: n for s in shown.sources if (n := lag(shown, s)) for node in s.results}
    if len({tuple(step.lags.values()) for step in twins}) == 1:  # those of a loop in this one
        whole.lags |= shown.lags


def _wire_outside(whole: Step, twins: list[Step], inside: Container[Step]) -> list[list[Step]]:
    """Give a rolled step its other sources. Return those of which each iteration has its own."""
    uses = Counter(source for step in twins for source in set(step.sources))
    arguments: dict[tuple, dict[Step, None]] = {}
    for step in twins:
        for position, source in enumerate(step.sources):
            if source not in inside:
                key = uses[source] < len(twins), position, source.kind, source.results[0].shape
                arguments.setdefault(key, {})[source] = None
    for (is_own, *_), sources in arguments.items():
        whole.sources += [source for source in sources if is_own or source not in whole.sources]
    return [list(sources) for (is_own, *_), sources in arguments.items() if is_own]


def _place_leaves(
    iteration_of: dict[Step, int], users: Users, replacement: dict[Step, Step]
) -> None:
    """What only the repeat uses goes into its frame, unless it only starts it off."""
    for leaf in dict.fromkeys(s for step in iteration_of for s in step.sources if s.is_leaf):
        used_in = {iteration_of.get(user) for user in users[leaf]}
        if leaf in replacement or None in used_in:
            continue
        if len(used_in) > 1:
            within = shared(replacement[user].within for user in users[leaf])
            replacement[leaf] = replace(leaf, within=within)
        elif used_in == {0} and leaf.kind == "input":
            replacement[leaf] = replace(leaf, title="start")


def _as_one(twins: list[Step], shown: Step, frame: Calls) -> Step:
    """One step for its twins in every iteration, with the look of the one that is `shown`."""
    within = (*frame, *shown.within[len(frame) - 1 :])
    whole = replace(shown, within=within, iterations=shared(step.iterations for step in twins))
    whole.copies = [original for step in twins for original in step.originals]
    whole.name = span(step.name for step in whole.copies) or None
    whole.module_name = span(step.module_name for step in whole.copies)
    if shown.op is not None and len({step.title for step in twins}) > 1:
        operands = list(shown.operands)
        for i in range(len(operands)):
            given = (step.operands[i] for step in twins)
            if len({number(x) for x in given if not isinstance(x, Node)}) > 1:
                operands[i] = None  # a constant that changes from iteration to iteration
        whole.operands, whole.title = operands, title_of(shown.op, operands)
    return whole
