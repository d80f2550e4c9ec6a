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
from .python_loops import Users, runs


def roll_up(steps: list[Step], apart: Container[Node] = ()) -> list[Step]:
    """Leaves that are `apart` are never stacked with those of other iterations."""
    while True:
        ops = [step for step in steps if not step.is_leaf]
        users: Users = {}
        for step in ops:
            for source in step.sources:
                users.setdefault(source, []).append(step)
        repeats = list(scans(ops)) or list(runs(ops, users, apart))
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
        iteration_of = {
            step: i for i, iteration in enumerate(iterations) for step in iteration.values()
        }
        body = fullest_of(iterations)
        spare |= iteration_of.keys() - body.values()
        outer = shared(step.within for step in iteration_of)
        frame = (*outer, Scope(range(len(iterations)), None, []))
        for place, model in body.items():
            column = [iteration[place] for iteration in iterations if place in iteration]
            whole = _as_one(column, model, frame)
            _wire_inside(whole, column, model, iteration_of)
            for row, is_own in _outside_sources(column, iteration_of):
                whole.sources += [s for s in row if is_own or s not in whole.sources]
                own = [
                    s
                    for s in row
                    if s.is_leaf and s not in replacement and s.results[0] not in apart
                ]
                if is_own and len(own) > 1:
                    replacement.update(dict.fromkeys(own, _as_one(own, own[-1], frame)))
            replacement.update(dict.fromkeys(column, whole))
            lags.update((step, lag) for lag, step in enumerate(reversed(column)) if lag)
        _place_leaves(iteration_of, users, replacement)
    for step in steps:
        if step not in replacement and not lags.keys().isdisjoint(step.sources):
            earlier = {node: lags[s] for s in step.sources if s in lags for node in s.results}
            replacement[step] = replace(step, lags=step.lags | earlier)
    in_order = [step for step in steps if step not in spare]
    return rewired(in_order, replacement, list(dict.fromkeys(replacement.values())))


def _wire_inside(
    whole: Step, column: list[Step], model: Step, iteration_of: dict[Step, int]
) -> None:
    """Give a rolled step its sources in its own iteration, and those in the iterations before."""

    def lag(step: Step, source: Step) -> int | None:
        return iteration_of[step] - iteration_of[source] if source in iteration_of else None

    whole.sources = [source for source in model.sources if lag(model, source) == 0]
    whole.carried = []
    for step in column:
        whole.carried += [*step.carried, *(source for source in step.sources if lag(step, source))]
    whole.lags = {node: n for s in model.sources if (n := lag(model, s)) for node in s.results}
    if len({tuple(step.lags.values()) for step in column}) == 1:  # those of a loop in this one
        whole.lags |= model.lags


def _place_leaves(
    iteration_of: dict[Step, int], users: Users, replacement: dict[Step, Step]
) -> None:
    """What only the repeat uses goes into its frame, unless it only starts it off."""
    for leaf in dict.fromkeys(s for step in iteration_of for s in step.sources if s.is_leaf):
        used_in = {iteration_of.get(user) for user in users[leaf]}
        if leaf in replacement or None in used_in:
            continue
        if len(used_in) > 1:
            replacement[leaf] = replace(
                leaf, within=shared(replacement[user].within for user in users[leaf])
            )
        elif used_in == {0} and leaf.kind == "input":
            replacement[leaf] = replace(leaf, title="start")


def _outside_sources(column: list[Step], inside: Container[Step]) -> list[tuple[list[Step], bool]]:
    """For each argument, what the iterations get from outside, and whether each gets its own."""
    uses = Counter(source for step in column for source in set(step.sources))
    rows: dict[tuple, dict[Step, None]] = {}
    for step in column:
        for position, source in enumerate(step.sources):
            if source not in inside:
                key = uses[source] < len(column), position, source.kind, source.results[0].shape
                rows.setdefault(key, {})[source] = None
    return [(list(row), key[0]) for key, row in rows.items()]


def _as_one(column: list[Step], model: Step, frame: Calls) -> Step:
    within = (*frame, *model.within[len(frame) - 1 :])
    whole = replace(model, within=within, iterations=shared(step.iterations for step in column))
    whole.copies = [original for step in column for original in step.originals]
    whole.name = span(step.name for step in whole.copies) or None
    whole.module_name = span(step.module_name for step in whole.copies)
    if model.op is not None and len({step.title for step in column}) > 1:
        operands = list(model.operands)
        for i in range(len(operands)):
            given = (step.operands[i] for step in column)
            if len({number(x) for x in given if not isinstance(x, Node)}) > 1:
                operands[i] = None  # a constant that changes from iteration to iteration
        whole.operands, whole.title = operands, title_of(model.op, operands)
    return whole
