"""Finding the repeats that Python's own loops leave: runs of equal steps or blocks."""

import itertools
from collections import Counter
from collections.abc import Container, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from ...core import Shape
from ...core.tape import Node
from ..step_graph import Step, shared
from .iterations import Iterations, are_fed_alike, position_of, primitives_of, signature_of

Users = dict[Step, list[Step]]

_FEWEST_ITERATIONS = 3
_FEWEST_PARALLEL = 5  # that do not feed each other, so that query, key and value keep their names
_LONGEST_BODY = 200
_MOST_TRIES = 4  # of different bodies on one stretch of steps


def python_loops(ops: list[Step], users: Users, apart: Container[Node]) -> Iterator[Iterations]:
    """Repeats that do not overlap, the longest first."""
    tries, is_taken = np.zeros(len(ops), int), np.zeros(len(ops), bool)

    def free_iterations(start: int, end: int, period: int) -> Iterator[list[Step]]:
        while start + period <= end and not is_taken[start : start + period].any():
            yield ops[start : start + period]
            start += period

    for start, end, period in sorted(_periodic(ops), key=lambda run: run[0] - run[1]):
        if is_taken[start:end].all() or tries[start:end].min() >= _MOST_TRIES:
            continue
        tries[start:end] += 1
        start += _first_boundary(ops[start:end], period)
        while start < end:
            stop = start + period * _count_alike(free_iterations(start, end, period), apart)
            iterations = [ops[first : first + period] for first in range(start, stop, period)]
            found = [dict(enumerate(iteration)) for iteration in iterations]
            if found and _are_used_alike(iterations, users) and are_fed_alike(found):
                before = ops[max(start - period, 0) : start]
                opening = _partial_first_iteration(before, iterations[0], iterations[1])
                if opening and not is_taken[start - len(opening) : start].any():
                    found, start = [opening, *found], start - len(opening)
                is_taken[start:stop] = True
                yield found
            start = max(stop, start + period)


def _are_used_alike(iterations: list[list[Step]], users: Users) -> bool:
    """Or else an arrow could not say which iteration it means, as with Runge-Kutta's stages."""
    inside = set(itertools.chain(*iterations))
    exits = [
        [
            {signature_of(user) for user in users.get(step, ()) if user not in inside}
            for step in iteration
        ]
        for iteration in iterations[:-1]
    ]
    return all(each == exits[0] for each in exits)


def _partial_first_iteration(
    before: list[Step], first: list[Step], second: list[Step]
) -> dict[int, Step]:
    """One before the first whole iteration. Its work on the starting state went unrecorded."""
    idle = set(first)
    for step in second:
        if all(source in idle or source.kind == "input" for source in step.sources):
            idle.add(step)
    places = [place for place, step in enumerate(second) if step not in idle]
    if not 0 < len(places) < len(first) or len(places) > len(before):
        return {}
    opening = dict(zip(places, before[-len(places) :], strict=True))
    later = {step: first[place] for place, step in opening.items()}
    next_of = later | dict(zip(first, second, strict=True))

    def moves_on(step: Step, among: Container[Step], after: Container[Step]) -> bool:
        moved = [(position, next_of.get(s, s)) for position, s in _wires(step, among)]
        return moved == _wires(next_of[step], after)

    def computed_outside(step: Step) -> int:
        return sum(not source.is_leaf and source not in next_of for source in step.sources)

    def is_alike(step: Step, twin: Step) -> bool:
        does_no_more = Counter(primitives_of(step)) <= Counter(primitives_of(twin))
        is_same_op = signature_of(step) == signature_of(twin) and does_no_more
        return is_same_op and computed_outside(step) == computed_outside(twin)

    matched = set(later.values())
    is_wired = all(moves_on(step, later, matched) for step in [*later, *first])
    return opening if is_wired and all(map(is_alike, later, later.values())) else {}


def _wires(step: Step, among: Container[Step]) -> list[tuple[int | None, Step]]:
    """Its weights and its sources among some steps, each with its position."""
    sources = (s for s in step.sources if s in among or s.kind == "parameter")
    return [(position_of(source, step), source) for source in sources]


def _periodic(ops: list[Step]) -> Iterator[tuple[int, int, int]]:
    """The start, end and period of each stretch whose signatures recur."""
    codes: dict[Hashable, int] = {}
    forms = np.array([codes.setdefault(signature_of(step), len(codes)) for step in ops])
    for period in range(1, min(len(ops) // _FEWEST_ITERATIONS, _LONGEST_BODY) + 1):
        recurs = np.concatenate([[False], forms[period:] == forms[:-period], [False]])
        edges = np.flatnonzero(recurs[1:] != recurs[:-1]).reshape(-1, 2)
        is_long = edges[:, 1] - edges[:, 0] >= (_FEWEST_ITERATIONS - 1) * period
        for start, end in edges[is_long].tolist():
            yield start, end + period, period


def _first_boundary(ops: list[Step], period: int) -> int:
    """Where an iteration begins: between Modules, where least is carried, after an activation."""

    def cost(start: int) -> tuple:
        earlier, iteration = ops[start : start + period], ops[start + period : start + 2 * period]
        carried = set(earlier).intersection(source for step in iteration for source in step.sources)
        depth = len(shared([earlier[-1].within, iteration[0].within]))
        iterations, left_over = divmod(len(ops) - start, period)
        is_ragged = start > 0 and left_over > 0
        return depth, len(carried), -iterations, is_ragged, len(iteration[-1].sources), left_over

    return min(range(period), key=cost)


class _Wire(NamedTuple):
    """Where a source is from, in terms that do not change from iteration to iteration."""

    via: str  # "loop", "shared", or the kind of a source of which each iteration has its own
    which: Hashable  # its place in the loop's body, the shared step, or its shape
    lag: int = 0  # in iterations


class _Wiring(NamedTuple):
    """What must be the same for a step in every iteration but the first."""

    wires: list[_Wire]
    constants: list[int]  # their positions among a primitive's arguments
    weights: list[Shape]  # inside a closed Module
    work: list[tuple]


def _count_alike(iterations: Iterator[list[Step]], apart: Container[Node]) -> int:
    """How many iterations from the first on are wired alike, or 0 if too few to roll up."""
    firsts = list(itertools.islice(iterations, _FEWEST_ITERATIONS))
    if len(firsts) < _FEWEST_ITERATIONS:
        return 0
    common = [set(a.sources) & set(b.sources) for a, b in zip(firsts[1], firsts[2], strict=True)]
    seen: dict[Step, tuple[int, int]] = {}  # the iteration and the place of each step so far
    taken: set[tuple[int, Step]] = set()

    def wire(iteration: int, place: int, source: Step) -> _Wire:
        if source in seen:
            its_iteration, its_place = seen[source]
            return _Wire("loop", its_place, iteration - its_iteration)
        if source in common[place] or source.results[0] in apart or (place, source) in taken:
            return _Wire("shared", source)
        return _Wire(source.kind, source.results[-1].shape)

    def wiring(iteration: int, place: int, step: Step) -> _Wiring:
        wires = [wire(iteration, place, source) for source in step.sources]
        constants = [i for i, operand in enumerate(step.operands) if not isinstance(operand, Node)]
        weights = [part.results[0].shape for part in step.parts if part.kind == "parameter"]
        seen[step] = iteration, place
        taken.update((place, source) for source in step.sources)
        return _Wiring(wires, constants, weights, primitives_of(step))

    wirings = (
        [wiring(iteration, place, step) for place, step in enumerate(steps)]
        for iteration, steps in enumerate(itertools.chain(firsts, iterations))
    )
    opening, usual = next(wirings), next(wirings)
    if not all(map(_opens, firsts[0], opening, usual)):
        return 0
    count = 2 + sum(1 for _ in itertools.takewhile(usual.__eq__, wirings))
    carries = any(wire.lag == 1 for step in usual for wire in step.wires)
    return count if count >= (_FEWEST_ITERATIONS if carries else _FEWEST_PARALLEL) else 0


def _opens(step: Step, first: _Wiring, usual: _Wiring) -> bool:
    """The first iteration is given what the others carry, and its work on that may be missing."""
    if first.weights != usual.weights or Counter(first.work) - Counter(usual.work):
        return False
    if step.kind == "op" and len(first.wires) == len(usual.wires):
        pairs = zip(first.wires, usual.wires, strict=True)
        is_in_order = all(a == b or (b.lag == 1 and a.via != "loop") for a, b in pairs)
        return is_in_order and first.constants == usual.constants
    missing = Counter(usual.wires) - Counter(first.wires)
    extra = Counter(first.wires) - Counter(usual.wires)
    are_starts = (wire.via == "input" or (missing and wire.via != "loop") for wire in extra)
    return all(wire.lag == 1 for wire in missing) and all(are_starts)
