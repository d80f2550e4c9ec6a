"""Which values some outputs depend on, down to the parts of loops and branches."""

from collections.abc import Collection

from ..core.bundles import pick
from .blocks import loop, when
from .graph import Graph
from .var import Var, assigned


def live_values(graph: Graph, outputs: Collection[int]) -> dict[Var, set[int]]:
    """Each value that these outputs need. A bundle comes with the parts of it that they need."""
    live: dict[Var, set[int]] = {graph.outputs[index]: set() for index in outputs}
    for var in reversed(graph.nodes):
        if var not in live:
            continue
        args = var.args
        if var.op is pick:
            live.setdefault(args[0], set()).add(var.params["index"])
        elif var.op is assigned:  # the other is only where its gradient goes
            args = args[:1]
        elif var.op is loop:
            live[var], used = _live_in_loop(var, live[var])
            args = tuple(args[position] for position in used)
        elif var.op is when:
            used = _live_inputs(var.params["body"], live[var])
            args = (args[0], *(args[1 + position] for position in used))
        for arg in args:
            live.setdefault(arg, set())
    return live


def _live_inputs(graph: Graph, outputs: Collection[int]) -> set[int]:
    live = live_values(graph, outputs)
    return {position for position, var in enumerate(graph.inputs) if var in live}


def _live_in_loop(call: Var, results: set[int]) -> tuple[set[int], set[int]]:
    """The body's outputs and inputs. A part of the carry that is read has to be computed too."""
    fixed, carried = call.params["fixed"], call.params["carried"]
    outputs = results if call.params["length"] is not None else results | {0}
    while True:
        inputs = _live_inputs(call.params["body"], outputs)
        carry = {position - fixed for position in inputs} & set(range(carried))
        if carry <= outputs:
            return outputs, inputs | {fixed + index for index in outputs if index < carried}
        outputs = outputs | carry
