"""Turning a graph into a list of kernels, with chains of elementwise ops fused into one."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..core import Shape
from ..core import primitives as ops
from ..graph.graph import Graph, Holder, Var
from .elementwise import FORMS
from .views import View

_LONGEST_CHAIN = 48  # beyond this, registers run out and equal kernels become rare
_BLOCK_BYTES = 4096  # of each row of a long product, so that its blocks stay in the cache


class NoNativeForm(RuntimeError):
    """A step cannot become machine code here."""


@dataclass
class Kernel:
    """Loops over one shape, which all the views share. The first `outputs` of them are written.

    map       detail: the steps (op, operands, params), and the step that each output takes.
              Operands count the inputs and then the steps.
    sum, max  combine the product of the inputs along the axes that the output does not walk.
              With `detail`, a sum goes in blocks of that length, and adds each to its output.
    copy      moves one input, or zeros if it has none.
    gather    a copy whose first `detail` axes are not looped over, but picked by index inputs.
    scatter   a gather that adds to its output.
    fetch     copies the numbered rows, of `detail` bytes each, from the array at an address.
    """

    kind: Literal["map", "sum", "max", "copy", "gather", "scatter", "fetch"]
    views: list[View]
    detail: Any = None
    outputs: int = 1

    def __post_init__(self) -> None:
        self.picked = picked = self.detail if self.kind in ("gather", "scatter") else 0
        full = self.views[0].shape
        axes: list[int | None] = [i for i, n in enumerate(full) if n != 1 or i < picked]
        self.shape: Shape = tuple(n for i, n in enumerate(full) if n != 1 or i < picked)
        if self.shape != full:
            self.views = [view.arranged(axes, self.shape) for view in self.views]


class Schedule:
    """The kernels of one graph. `slots` has a view for each holder that it reads or writes."""

    def __init__(self, graph: Graph, slots: Mapping[Holder, View]) -> None:
        self.kernels: list[Kernel] = []
        self._views: dict[Var, View] = {var: slots[holder] for holder, var in graph.reads.items()}
        # Elementwise values that have no kernel yet, each with the whole chain that it is in.
        self._chains: dict[Var, list[Var]] = {}
        self._order = {var: i for i, var in enumerate(graph.nodes)}
        self._users: dict[Var, list[Var | None]] = defaultdict(list)
        for var in graph.nodes:
            for arg in var.args:
                self._users[arg].append(var)
        for var in graph.writes.values():
            self._users[var].append(None)
        # The gradients of an array's slices are added up in one buffer, a slice at a time.
        self._running_sums: set[Var] = set()
        for var in graph.nodes:
            if var.op is ops.add and self._can_add_in_place(*var.args):
                self._running_sums.add(var)
        added_slices = {var.args[1] for var in self._running_sums}
        for var in graph.nodes:
            if var not in added_slices:
                self._add(var)
        self._write([(slots[holder], self._view(var)) for holder, var in graph.writes.items()])

    def _can_add_in_place(self, total: Var, part: Var) -> bool:
        is_total = total.op is ops.unslice or total in self._running_sums
        unshared = len(self._users[total]) == 1 == len(self._users[part])
        return is_total and unshared and part.op is ops.unslice and part.shape == total.shape

    def _add(self, var: Var) -> None:
        op = var.op
        integer_power = op is ops.power and var.dtype.kind != "f"
        if var.dtype == np.float16 or integer_power:
            raise NoNativeForm(f"{op} has no native form for {var.dtype}")
        if var in self._running_sums:
            total, part = var.args
            self._views[var] = view = self._views[total]
            self._index("scatter", view.sliced(part.params["key"]), self._view(part.args[0]), ())
        elif op in FORMS or op is ops.check_index:
            self._fuse(var)
        else:
            self._views[var] = self._lower(var, *map(self._view, var.args))

    def _fuse(self, var: Var) -> None:
        for arg in var.args:
            if arg.shape != var.shape or len(self._chains.get(arg, ())) >= _LONGEST_CHAIN:
                self._view(arg)
        chains = {
            id(self._chains[arg]): self._chains[arg] for arg in var.args if arg in self._chains
        }
        merged = [*(member for chain in chains.values() for member in chain), var]
        self._chains.update(dict.fromkeys(merged, merged))

    def _view(self, var: Var) -> View:
        """Where a value is in memory. Asking for one in an open chain makes that chain a kernel."""
        if var in self._chains:
            chain = sorted(self._chains[var], key=self._order.__getitem__)
            inside = set(chain)
            inputs = list(dict.fromkeys(a for v in chain for a in v.args if a not in inside))
            outputs = [v for v in chain if not inside.issuperset(self._users[v])]
            number = {v: i for i, v in enumerate([*inputs, *chain])}
            steps = tuple(
                (v.op, tuple(number[a] for a in v.args), tuple(v.params.items())) for v in chain
            )
            self._views.update({v: View.fresh(v.shape, v.dtype) for v in outputs})
            views = [self._views[v].broadcast(var.shape) for v in [*outputs, *inputs]]
            detail = steps, tuple(number[v] for v in outputs)
            self.kernels.append(Kernel("map", views, detail, len(outputs)))
            for member in chain:
                del self._chains[member]
        return self._views[var]

    def _lower(self, var: Var, x: View, *others: View) -> View:
        op, params = var.op, var.params
        if op is ops.transpose:
            return x.arranged(params["axes"], var.shape)
        if op is ops.broadcast_to:
            return x.broadcast(var.shape)
        if op is ops.slice_:
            return x.sliced(params["key"])
        if op is ops.reshape and (view := x.reshaped(var.shape)):
            return view

        out = View.fresh(var.shape, var.dtype)
        if op in (ops.unslice, ops.scatter_add):
            self.kernels.append(Kernel("copy", [out]))
        if op is ops.unslice:
            self._copy(out.sliced(params["key"]), x)
        elif op is ops.reshape:
            out = out if out.reshaped(x.shape) else View.flat(var.shape, var.dtype)
            self._copy(out.as_shape(x.shape), x)
        elif op is ops.concatenate:
            edges, whole = params["edges"], (slice(None),) * params["axis"]
            for i, part in enumerate([x, *others]):
                self._copy(out.sliced((*whole, slice(edges[i], edges[i + 1]))), part)
        elif op in (ops.reduce_sum, ops.reduce_max):
            kept = tuple(1 if i in params["axis"] else n for i, n in enumerate(x.shape))
            kind: Any = "sum" if op is ops.reduce_sum else "max"
            self.kernels.append(Kernel(kind, [out.as_shape(kept).broadcast(x.shape), x]))
        elif op is ops.matmul:
            shape = (*var.shape, x.shape[-1])  # the last three are rows, columns and the sum
            a, b = (
                x.sliced((*_whole(x, -1), None)),
                others[0].sliced((*_whole(others[0], -2), None)),
            )
            b = b.arranged([*range(len(b.shape) - 2), -1, -2], b.shape)
            views = [out.sliced((*_whole(out, 0), None)), a, b]
            block = _BLOCK_BYTES // var.dtype.itemsize
            if blocked := shape[-1] > 2 * block:
                self.kernels.append(Kernel("copy", [out]))
            views = [view.broadcast(shape) for view in views]
            self.kernels.append(Kernel("sum", views, block if blocked else None))
        elif op is ops.gather:
            self._index("gather", x, out, others)
        elif op is ops.scatter_add:
            self._index("scatter", out, x, others)
        else:
            raise NoNativeForm(f"{op} has no native form")
        return out

    def _copy(self, target: View, source: View) -> View:
        if 0 not in target.shape:
            self.kernels.append(Kernel("copy", [target, source]))
        return target

    def _index(self, kind: Any, table: View, rows: View, indices: tuple[View, ...]) -> None:
        if 0 in rows.shape:
            return
        picked = len(indices)
        trailing = len(table.shape) - picked
        middle = len(rows.shape) - trailing
        shape = table.shape[:picked] + rows.shape
        table = table.arranged(
            [*range(picked), *[None] * middle, *range(picked, picked + trailing)], shape
        )
        spread = [index.sliced((*_whole(index, 0), *[None] * trailing)) for index in indices]
        moved = [rows, table] if kind == "gather" else [table, rows]
        self.kernels.append(Kernel(kind, [v.broadcast(shape) for v in moved + spread], picked))

    def _write(self, writes: list[tuple[View, View]]) -> None:
        """Put each result in its slot, but only once nothing needs the slot's old value."""
        slots = {slot.buffer for slot, _ in writes}
        # A result that is a view of some slot must be saved before any slot changes.
        writes = [
            (slot, self._copy(View.fresh(v.shape, v.buffer.dtype), v) if v.buffer in slots else v)
            for slot, v in writes
        ]
        first_write: dict[Any, int] = {}
        last_read: dict[Any, int] = {}
        for i, kernel in enumerate(self.kernels):
            for view in kernel.views[: kernel.outputs]:
                first_write.setdefault(view.buffer, i)
            for view in kernel.views[kernel.outputs :]:
                # A map may overwrite an element that it has just read, and no other.
                in_step = kernel.kind == "map" and view.walks == kernel.views[0].walks
                in_step = in_step and view.buffer.shape == kernel.shape
                last_read[view.buffer] = max(last_read.get(view.buffer, -1), i - in_step)
        renamed = {}
        for slot, view in writes:
            same_form = (view.buffer.shape, view.walks) == (slot.buffer.shape, slot.walks)
            free = first_write.get(view.buffer, -1) > last_read.get(slot.buffer, -1)
            if same_form and slot.buffer.lane is None and free and view.buffer not in renamed:
                renamed[view.buffer] = slot.buffer
            else:
                self._copy(slot, view)
        for kernel in self.kernels:
            kernel.views = [
                View(renamed[v.buffer], v.shape, v.walks, v.start) if v.buffer in renamed else v
                for v in kernel.views
            ]


def _whole(view: View, less: int) -> tuple[slice, ...]:
    """A key that takes all of a view's axes, but for the last `-less`."""
    return (slice(None),) * (len(view.shape) + less)
