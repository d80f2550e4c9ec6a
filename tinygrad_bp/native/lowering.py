"""Turning a graph into a list of kernels, with chains of elementwise ops fused into one."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..core import primitives as ops
from ..core.bundles import pick
from ..core.operands import SUPPORTED
from ..graph import Graph, Var
from ..graph.blocks import loop, loop_parts, when
from .contractions import product_kernel
from .in_place import is_alike, lifetimes, rename, without_dead_copies
from .kernels import (
    Begin,
    Copy,
    End,
    ForEach,
    Forward,
    If,
    IndexedCopy,
    Instruction,
    Kernel,
    Map,
    NoNativeForm,
    Reduce,
    While,
    marker,
)
from .llvm_ir import INDEX
from .matrix_code import DOUBLE, workspace_size
from .op_code import FORMS
from .updates import Update, find_accumulations, find_updates
from .views import Buffer, View

_LONGEST_CHAIN = 48  # beyond this, registers run out and equal kernels become rare
_USUAL_STEPS = 20  # of a loop whose length is not known


def lower(graph: Graph, sources: Sequence[View], targets: Sequence[View]) -> list[Kernel]:
    """Kernels that read the inputs from some views, and leave the outputs in others."""
    lowering = _Lowering(graph, sources)
    lowering.write(graph.outputs, targets)
    return lowering.kernels


class _Lowering:
    def __init__(self, graph: Graph, sources: Sequence[View], carry: range = range(0)) -> None:
        """`carry` has the positions of those inputs that a loop replaces with the first outputs."""
        self.kernels: list[Kernel] = []
        self._bundles: dict[Var, list[View]] = {}
        self._views = dict(zip(graph.inputs, sources, strict=True))
        # Elementwise values that have no kernel yet, each with the whole chain that it is in.
        self._chains: dict[Var, list[Var]] = {}
        self._order = {var: i for i, var in enumerate(graph.nodes)}
        self._users: dict[Var, list[Var | None]] = defaultdict(list)
        for var in graph.nodes:
            for arg in var.args:
                self._users[arg].append(var)
        for var in graph.outputs:
            self._users[var].append(None)
        self._updates, absorbed = find_updates(graph.nodes, self._users)
        self._accumulations = find_accumulations(graph, carry, self._users)
        absorbed.update(self._accumulations.values())
        self._updated = {update.old for update in self._updates.values()}
        self._reads = {
            old: [user for user in self._users[old] if user and user.op in (ops.slice_, ops.gather)]
            for old in self._updated
        }
        self._spare_copies: set[int] = set()  # the ids of kernels that copy what is then updated
        for var in graph.nodes:
            if var not in absorbed and var not in self._views:
                self._add(var)

    def _add(self, var: Var) -> None:
        op = var.op
        if var.dtype.char not in SUPPORTED:
            raise NoNativeForm(f"{op} has no native form for {var.dtype}")
        if var in self._updates:
            self._views[var] = self._update(self._updates[var])
        elif var in self._accumulations:
            self._views[var] = self._accumulate(var, self._accumulations[var])
        elif op is pick:
            self._views[var] = self._bundles[var.args[0]][var.params["index"]]
        elif op is loop:
            self._bundles[var] = self._loop(list(map(self._view, var.args)), **var.params)
        elif op is when:
            self._bundles[var] = self._branch(*map(self._view, var.args), **var.params)
        elif op is ops.power and var.dtype.kind != "f":
            self._views[var] = self._forward(var)
        elif op in FORMS or op is ops.check_index:
            self._fuse(var)
        elif op in ops.PRIMITIVES:
            self._views[var] = self._lower(var, *map(self._view, var.args))
        else:
            self._views[var] = self._forward(var)

    def _update(self, update: Update) -> View:
        """Write to a copy. If the old value proves to be dead, that becomes the array itself."""
        for user in self._reads.pop(update.old, ()):  # they are taken while there is time
            is_ready = all(arg in self._views or arg in self._chains for arg in user.args)
            if is_ready and user not in self._views:
                self._add(user)
        part, indices = self._view(update.part), list(map(self._view, update.indices))
        table = new = self._copied(self._view(update.old))
        self._spare_copies.add(id(self.kernels[-1]))
        for step in update.path:
            table = _moved(table, step)
        self._copy_indexed(table.sliced(update.key), part, indices, scatters=True, adds=update.adds)
        return new

    def _accumulate(self, var: Var, term: Var) -> View:
        """Add a sum to the carry where it lies."""
        (total,) = (self._view(arg) for arg in var.args if arg is not term)
        kernel = _reduction(term, total, *map(self._view, term.args))
        assert isinstance(kernel.work, Reduce)
        kernel.work = replace(kernel.work, adds=True, accumulates=True)
        self.kernels.append(kernel)
        return total

    def _forward(self, var: Var) -> View:
        args = [self._in_c_order(self._view(arg)) for arg in var.args]
        inputs = [Var(arg.shape, arg.dtype) for arg in var.args]
        call = Graph(inputs, [Var(var.shape, var.dtype, var.op, tuple(inputs), var.params)])
        out, workspace = View.flat(var.shape, var.dtype), View.flat((workspace_size(var),), DOUBLE)
        self.kernels.append(marker(Forward(call), (v.buffer for v in [out, workspace, *args])))
        return out

    def _in_c_order(self, view: View) -> View:
        flat = View.flat(view.shape, view.buffer.dtype)
        return view if is_alike(view, flat) else self._copy(flat, view)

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
            instructions = tuple(
                Instruction(v.op, tuple(number[a] for a in v.args), tuple(v.params.items()))
                for v in chain
                if v.op is not None
            )
            self._views.update({v: View.fresh(v.shape, v.dtype) for v in outputs})
            views = [self._views[v].broadcast(var.shape) for v in [*outputs, *inputs]]
            self.kernels.append(Kernel(Map(instructions, tuple(number[v] for v in outputs)), views))
            for member in chain:
                del self._chains[member]
        return self._views[var]

    def _lower(self, var: Var, x: View, *others: View) -> View:
        op, params = var.op, var.params
        if op is ops.broadcast_to:
            return x.broadcast(var.shape)
        if op is ops.slice_ and var.args[0] in self._updated and 4 * var.size <= var.args[0].size:
            return self._copied(_moved(x, var))  # a view would keep the old value alive
        if op in (ops.slice_, ops.transpose):
            return _moved(x, var)
        if op is ops.reshape and (view := x.reshaped(var.shape)):
            return view

        out = View.fresh(var.shape, var.dtype)
        if op in (ops.unslice, ops.scatter_add):
            self.kernels.append(Kernel(Copy(), [out]))
        if op is ops.unslice:
            self._copy(out.sliced(params["key"]), x)
        elif op is ops.reshape:
            out = out if out.reshaped(x.shape) else View.flat(var.shape, var.dtype)
            self._copy(out.as_shape(x.shape), x)
        elif op is ops.concatenate:
            out = self._as_it_is_reshaped(var) or out
            edges, whole = params["edges"], (slice(None),) * params["axis"]
            for i, part in enumerate([x, *others]):
                self._copy(out.sliced((*whole, slice(edges[i], edges[i + 1]))), part)
        elif op in (ops.reduce_sum, ops.reduce_max) or var.is_product:
            kernel = _reduction(var, out, x, *others)
            if isinstance(kernel.work, Reduce) and kernel.work.adds:
                self.kernels.append(Kernel(Copy(), [out]))
            self.kernels.append(kernel)
        elif op is ops.gather:
            self._copy_indexed(x, out, others, scatters=False)
        else:
            self._copy_indexed(out, x, others, scatters=True)
        return out

    def _as_it_is_reshaped(self, var: Var) -> View | None:
        """New memory for a value, which lies so that its only use, a reshape, needs no copy."""
        user, *others = self._users[var]
        if others or user is None or user.op is not ops.reshape:
            return None
        return View.fresh(user.shape, var.dtype).reshaped(var.shape)

    def _loop(
        self,
        args: list[View],
        body: Graph,
        fixed: int,
        carried: int,
        length: int | None,
        reverse: bool,
    ) -> list[View]:
        constants, start, stacks = loop_parts(args, fixed, carried)
        carry = list(map(self._copied, start))
        counter = View.fresh((), INDEX)
        rows = [View.fresh(stack.shape[1:], stack.buffer.dtype) for stack in stacks]
        ys = {y: View.fresh((length or 0, *y.shape), y.dtype) for y in body.outputs[carried:]}

        outer, self.kernels = self.kernels, []
        for stack, row in zip(stacks, rows, strict=True):
            self._copy_indexed(stack, row, [counter], scatters=False)
        fetches, self.kernels = self.kernels, outer
        step = _Lowering(body, [*constants, *carry, *rows], range(fixed, fixed + carried))
        for y, stack in ys.items():
            step._copy_indexed(stack, step._view(y), [counter], scatters=True, adds=False)
            if y.op is None and y.size:  # the old carry is put first, so it can be updated in place
                step.kernels.insert(0, step.kernels.pop())
        step.write(body.outputs[:carried], carry)

        kernels = fetches + step.kernels
        if length is None:
            size = sum((20 + math.prod(kernel.shape)) * kernel.repeats for kernel in kernels)
            self._block(While(1 + size), carry[:1], kernels, carry, _USUAL_STEPS)
        else:
            self._block(
                ForEach(length, reverse, len(ys)), [counter, *ys.values()], kernels, carry, length
            )
        return [*carry, *(ys[y] for y in body.outputs[carried:])]

    def _branch(self, condition: View, *inputs: View, body: Graph) -> list[View]:
        results = [View.fresh(var.shape, var.dtype) for var in body.outputs]
        self.kernels += [Kernel(Copy(), [view]) for view in results if 0 not in view.shape]
        flag = self._copied(condition)
        self._block(If(), [flag], lower(body, inputs, results), results, 1)
        return results

    def _block(
        self, work: Begin, operands: list[View], body: list[Kernel], results: list[View], runs: int
    ) -> None:
        written = {view.buffer for kernel in body for view in kernel.outputs}
        read = [view for kernel in body for view in kernel.inputs if view.buffer not in written]
        lasting = dict.fromkeys(view.buffer for view in [*operands, *results, *read])
        for kernel in body:
            kernel.repeats *= runs
        self.kernels += [
            marker(work, (view.buffer for view in operands)),
            *body,
            marker(End(), lasting),
        ]

    def _copy(self, target: View, source: View) -> View:
        if 0 not in target.shape:
            self.kernels.append(Kernel(Copy(), [target, source]))
        return target

    def _copied(self, source: View) -> View:
        return self._copy(View.fresh(source.shape, source.buffer.dtype), source)

    def _copy_indexed(
        self, table: View, rows: View, indices: Sequence[View], scatters: bool, adds: bool = True
    ) -> None:
        if 0 in rows.shape:
            return
        picked = len(indices)
        trailing = len(table.shape) - picked
        middle = len(rows.shape) - trailing
        shape = table.shape[:picked] + rows.shape
        table = table.arranged(
            [*range(picked), *[None] * middle, *range(picked, picked + trailing)], shape
        )
        spread = [index.as_shape((*index.shape, *[1] * trailing)) for index in indices]
        moved = [table, rows] if scatters else [rows, table]
        views = [view.broadcast(shape) for view in moved + spread]
        self.kernels.append(Kernel(IndexedCopy(picked, adds=scatters and adds), views))

    def write(self, outputs: Sequence[Var], targets: Sequence[View]) -> None:
        """Put each output in its target, but only once nothing needs the target's old value."""
        results = list(map(self._view, outputs))
        buffers = {target.buffer for target in targets}
        self.kernels, results = without_dead_copies(
            self.kernels, self._spare_copies, results, buffers
        )
        # What lies in another's target must be saved before any target changes.
        pending = [
            (target, self._copied(view) if view.buffer in buffers else view)
            for target, view in zip(targets, results, strict=True)
            if view != target
        ]
        first_write, last_read = lifetimes(self.kernels)
        # Where it can, a result is computed right in its target.
        names: dict[Buffer, Buffer] = {}
        for target, view in pending:
            is_free = first_write.get(view.buffer, -1) > last_read.get(target.buffer, -1)
            if is_free and is_alike(view, target) and view.buffer not in names:
                names[view.buffer] = target.buffer
            else:
                self._copy(target, view)
        rename(self.kernels, names)


def _reduction(var: Var, out: View, x: View, *others: View) -> Kernel:
    if var.is_product:
        return product_kernel(var, out, x, *others)
    kept = tuple(1 if i in var.params["axis"] else n for i, n in enumerate(x.shape))
    work = Reduce("sum" if var.op is ops.reduce_sum else "max")
    return Kernel(work, [out.as_shape(kept).broadcast(x.shape), x])


def _moved(view: View, var: Var) -> View:
    """The slice or the transpose that a value is."""
    if var.op is ops.slice_:
        return view.sliced(var.params["key"])
    return view.arranged(var.params["axes"], var.shape)
