"""Closing Modules: a call becomes one box, with its parameters inside."""

from collections.abc import Callable

from ...core.modes import Scope, scopes_of
from ..from_tape import TapeSteps, called
from ..step_graph import Step, is_repeat, substitute


def close_modules(tape: TapeSteps, is_open: Callable[[Scope, int], bool]) -> list[Step]:
    """`is_open` is asked about each call, and the number of calls round it."""
    outermost = {
        within: next((call for at, call in enumerate(within) if not is_open(call, at)), None)
        for within in {step.within for step in tape.steps}
    }
    if not any(outermost.values()):
        return tape.steps
    groups: dict[Scope, list[Step]] = {}
    users: dict[Step, dict[Scope | None, None]] = {}
    for step in tape.steps:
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
        whole = Step("module", called(call), [], [], last.within[:depth])
        whole.module_name = tape.module_name(last.within[: depth + 1])
        whole.call, whole.parts = call, tuple(parts)
        whole.iterations = tuple(filter(is_repeat, scopes_of(call)))
        whole.hidden_iterations = last.hidden_iterations if len(work) == 1 else 0
        merged.append(whole)
    steps = substitute(tape.steps, merged)  # which finds the results of each
    for whole in merged:
        whole.name = tape.name_of(whole.results)
    return steps
