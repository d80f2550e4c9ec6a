"""A traced step as a graph of primitives, and the NumPy interpreter that runs one."""

import math
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core import Array, Op, Shape, TraceError

# Anything with an array in `.value`: a Tensor, a gradient's slot, a Cell, or a constant Var.
Holder = Any


class Cell:
    """The holder of one of a step's results."""

    value: Array = None


@dataclass(eq=False, slots=True)
class Var:
    """One value in a graph. With no op it is an input, or a constant if it has a `value`."""

    shape: Shape
    dtype: np.dtype
    op: Op | None = None
    args: tuple["Var", ...] = ()
    params: dict = field(default_factory=dict)
    value: Array = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Graph:
    """A step reads some holders, computes, and only then writes some."""

    def __init__(self, reads: Mapping[Holder, Var], writes: Mapping[Holder, Var]) -> None:
        self.writes = {
            holder: var for holder, var in writes.items() if reads.get(holder) is not var
        }
        everything = needed(self.writes.values())
        holders = {var: holder for holder, var in reads.items()}
        self.reads = {holders.get(var, var): var for var in everything if var.op is None}
        self.nodes = [var for var in everything if var.op is not None]

    def fingerprint(self, identify: Callable[[Holder], Hashable]) -> tuple:
        """Equal for two graphs that do the same thing to holders that `identify` finds alike."""
        number = {var: i for i, var in enumerate([*self.reads.values(), *self.nodes])}
        return (
            *((identify(holder), var.shape, var.dtype) for holder, var in self.reads.items()),
            *((var.op, repr(var.params), *map(number.get, var.args)) for var in self.nodes),
            *((identify(holder), number[var]) for holder, var in self.writes.items()),
        )

    @np.errstate(all="ignore")
    def interpret(self) -> None:
        """Run the step with NumPy. If it raises, no holder has changed."""
        values = {var: holder.value for holder, var in self.reads.items()}
        evaluate(self.nodes, values)
        for holder, var in self.writes.items():
            holder.value = np.asarray(values[var])


def evaluate(nodes: Iterable[Var], values: dict[Var, Array]) -> None:
    """Add the value of each node, in turn, to those that are known."""
    for var in nodes:
        if var.op is None:
            values[var] = var.value
            continue
        values[var] = value = var.op.forward(*[values[arg] for arg in var.args], **var.params)
        if value.shape != var.shape:
            raise TraceError(f"the shape of {var.op}'s result depends on its input's values")


def needed(results: Iterable[Var], known: Container[Var] = ()) -> list[Var]:
    """All that the results depend on and is not known, each value after its arguments."""
    done: dict[Var, None] = {}
    stack = [var for var in results if var not in known][::-1]
    while stack:
        missing = [arg for arg in stack[-1].args if arg not in done and arg not in known]
        if missing:
            stack += missing[::-1]
        else:
            done.setdefault(stack.pop())
    return list(done)
