"""What makes the iterations of a repeat alike, and finding those of a scan."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterator

from ...core.modes import Scope
from ...core.tape import Node
from ..step_graph import Step, is_repeat

# Each iteration's steps, by their places in the body. A scan's first and last iterations may lack
# some, since the tape has only what leads from a weight to the result.
Iterations = list[dict[int, Step]]


def signature_of(step: Step) -> tuple:
    """What is the same for a step in every iteration, even the first."""
    frames = tuple(call.owner if is_repeat(call) else type(call.owner) for call in step.within)
    return step.kind, step.op or step.title, step.results[-1].shape, frames


def primitives_of(step: Step) -> list[tuple]:
    """Its primitives, with settings such as an axis."""
    return [(node.op, _settings(node) if node.params else "") for node in step.primitives()]


def _settings(node: Node) -> str:
    """A slice's key is left out, since it may move from iteration to iteration."""
    values = (value for name, value in node.params.items() if name != "key")
    return repr([value for value in values if isinstance(value, int | str | tuple)])


def position_of(source: Step, step: Step) -> int | None:
    """Among a primitive's arguments. A function's may shift, as it gets no state at first."""
    positions = (i for i, operand in enumerate(step.operands) if operand is source.results[-1])
    return next(positions, None) if step.op else None


def fullest_of(iterations: Iterations) -> dict[int, Step]:
    """The iteration that is drawn for all."""
    return max(reversed(iterations), key=len)


def are_fed_alike(iterations: Iterations) -> bool:
    """Whether each source from outside serves either all the iterations or just one."""
    inside = {step for iteration in iterations for step in iteration.values()}
    users: dict[Step, list[tuple[int, int]]] = defaultdict(list)  # the iteration and place of each
    for i, iteration in enumerate(iterations):
        for place, step in iteration.items():
            for source in set(step.sources) - inside:
                users[source].append((i, place))
    later_iterations = Counter(place for iteration in iterations[1:] for place in iteration)
    for uses in users.values():
        if len({i for i, _ in uses}) > 1:
            later_uses = Counter(place for i, place in uses if i > 0)
            if any(count < later_iterations[place] for place, count in later_uses.items()):
                return False
    return True


def scans(ops: list[Step]) -> Iterator[Iterations]:
    """The outermost scans whose iterations all take the same path."""
    by_scan: dict[int, dict[Scope, list[Step]]] = {}
    for step in ops:
        if step.iterations:
            iteration = step.iterations[0]
            by_scan.setdefault(id(iteration.owner), {}).setdefault(iteration, []).append(step)
    for scan in by_scan.values():
        forms = [tuple(map(signature_of, steps)) for steps in scan.values()]
        body = max(forms, key=len)
        places = {form: _places(form, body) for form in set(forms)}
        if len(forms) > 1 and all(len(places[form]) == len(form) for form in places):
            pairs = zip(forms, scan.values(), strict=True)
            iterations = [dict(zip(places[form], steps, strict=True)) for form, steps in pairs]
            fullest = _insides(fullest_of(iterations))
            do_no_more = all(_insides(iteration) <= fullest for iteration in iterations)
            if do_no_more and are_fed_alike(iterations):
                yield iterations


def _insides(iteration: dict[int, Step]) -> set[tuple]:
    """What each step does, and which of its arguments come from the same iteration."""
    places = {step: place for place, step in iteration.items()}
    facts: set[tuple] = set()
    for step, place in places.items():
        facts.update(("does", place, work) for work in primitives_of(step))
        for source in filter(places.__contains__, step.sources):
            facts.add(("takes", place, position_of(source, step), places[source]))
    return facts


def _places(forms: tuple, body: tuple) -> list[int]:
    blocks = difflib.SequenceMatcher(None, forms, body, autojunk=False).get_matching_blocks()
    return [block.b + i for block in blocks for i in range(block.size)]
