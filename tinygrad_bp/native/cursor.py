"""A position in a kernel's nest of loops, which knows where each operand's element is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .allocator import Spec
from .llvm_ir import Function, Index, Value


class Address(NamedTuple):
    pointer: str
    offset: int  # in bytes


@dataclass(frozen=True)
class Cursor:
    code: Function
    spec: Spec
    addresses: tuple[Address, ...]  # of each operand

    def moved(self, axis: int | None, count: Index, step: int = 1) -> "Cursor":
        """Go count * step elements along an axis."""
        if axis is None:
            return self
        addresses = []
        for (pointer, offset), strides in zip(self.addresses, self.spec.strides, strict=True):
            distance = strides[axis] * step
            if isinstance(count, int):
                offset += count * distance
            elif distance:
                pointer = self.code.offset(pointer, count * distance)
            addresses.append(Address(pointer, offset))
        return replace(self, addresses=tuple(addresses))

    def each(
        self, axes: Sequence[int], body: Callable[..., Any], carried: Sequence[Value] = ()
    ) -> Sequence[Value]:
        """Loop over whole axes, calling `carried = body(cursor, *carried)` at each position."""
        if not axes:
            return body(self, *carried) or ()

        def inner(i: Index, *values: Value) -> Sequence[Value]:
            return self.moved(axes[0], i).each(axes[1:], body, values)

        return self.code.repeat(self.spec.shape[axes[0]], inner, carried)

    def tiles(
        self, axis: int | None, size: int, body: Callable[..., Any], carried: Sequence[Value] = ()
    ) -> Sequence[Value]:
        """Loop along an axis in tiles, calling `carried = body(cursor, length, *carried)`."""
        whole, rest = divmod(self.length(axis), size)
        carried = self.code.repeat(
            whole, lambda i, *values: body(self.moved(axis, i, size), size, *values), carried
        )
        if not rest:
            return carried
        return body(self.moved(axis, whole, size), rest, *carried) or ()

    def length(self, axis: int | None) -> int:
        return 1 if axis is None else self.spec.shape[axis]

    def moves(self, operand: int, axis: int | None) -> bool:
        return axis is not None and self.spec.strides[operand][axis] != 0

    def unit_axis(self, operand: int) -> int | None:
        strides, size = self.spec.strides[operand], self.spec.dtypes[operand].itemsize
        return strides.index(size) if size in strides else None

    def load(self, operand: int, axis: int | None = None, width: int = 1) -> Value:
        """A vector along an axis, on which the operand is adjacent or broadcast."""
        pointer, dtype = self.code.offset(*self.addresses[operand]), self.spec.dtypes[operand]
        count = width if self.moves(operand, axis) else 1
        return self.code.load(pointer, dtype, count).splat(width)

    def store(self, operand: int, value: Value, count: int) -> None:
        """Store the first `count` lanes, and the rest too if they would land in padding."""
        if count < value.width and not self.spec.padded:
            value = value.shuffle(range(count))
        self.code.store(self.code.offset(*self.addresses[operand]), value)


def outermost_first(spec: Spec, axes: Sequence[int | None], operand: int = 0) -> list[int]:
    """The axes other than these, in the order that runs through an operand's memory in turn."""
    others = (axis for axis in range(len(spec.shape)) if axis not in axes)
    return sorted(others, key=lambda axis: -abs(spec.strides[operand][axis]))
