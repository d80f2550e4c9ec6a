"""What the two ops that hold a graph mean. transforms/ has their rules.

loop  takes fixed values, a carry and stacks. Its body goes from the fixed values, the carry and a
      row of each stack to the next carry and to results that are stacked. With no length, it goes
      on for as long as the first of the carry is true.
when  takes a condition and its body's inputs. It gives the body's results, or else zeros.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ..core import Array
from ..core.bundles import Bundle, Compound

if TYPE_CHECKING:
    from .graph import Graph

T = TypeVar("T")


def loop_parts(args: Sequence[T], fixed: int, carried: int) -> tuple[list[T], list[T], list[T]]:
    items = list(args)
    return items[:fixed], items[fixed : fixed + carried], items[fixed + carried :]


def _run_loop(
    *args: Array, body: "Graph", fixed: int, carried: int, length: int | None, reverse: bool
) -> Bundle:
    constants, carry, xs = loop_parts(args, fixed, carried)
    if length is None:
        while carry[0]:
            carry = body.run([*constants, *carry])
        return Bundle(carry)
    ys = [np.empty((length, *var.shape), var.dtype) for var in body.outputs[carried:]]
    for i in reversed(range(length)) if reverse else range(length):
        outputs = body.run([*constants, *carry, *(x[i] for x in xs)])
        carry = outputs[:carried]
        for stack, y in zip(ys, outputs[carried:], strict=True):
            stack[i] = y
    return Bundle([*carry, *ys])


def _run_when(condition: Array, *inputs: Array, body: "Graph") -> Bundle:
    if condition:
        return Bundle(body.run(inputs))
    return Bundle(np.zeros(var.shape, var.dtype) for var in body.outputs)


loop = Compound("loop", _run_loop)
when = Compound("when", _run_when)
