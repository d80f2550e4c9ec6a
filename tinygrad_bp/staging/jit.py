"""jit: run a function of Tensors as machine code, with eager's result or a TraceError."""

import functools
import sys
import threading
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Op, Tensor, TraceError
from ..core.modes import DIFFERENTIATING, GRAD, TRACE, WATCHER
from ..core.tensor import Data, wrap
from ..core.trees import leaves, tree_map
from ..graph.graph import Cell
from ..native.runtime import NativeProgram
from .program import check_backend, compile_graphs
from .reach import Reach, is_plain, is_table
from .trace import GradSlot, record

_MOST_SIGNATURES = 64
_MOST_VARIANTS = 4  # of one signature, such as training and evaluation
_SUSPECT_TRACES = 20  # so many, in under twice as many calls, deserve a warning
# Marks a result that eager code could have differentiated, so that trying to is an error.
_RESULT = Op("jitted function's result", NotImplemented)


class _Step:
    """One trace of the function, for one signature and one state of the world."""

    def __init__(
        self, function: Callable[..., Any], call: tuple, inputs: list, backend: str
    ) -> None:
        self.native: NativeProgram | None = None
        self.inputs = list(map(_stand_in, inputs))
        self._take(inputs)
        stand_ins = dict(zip(map(id, inputs), self.inputs, strict=True))

        def run() -> Any:
            passed = tree_map(lambda leaf: stand_ins.get(id(leaf), leaf), call)
            before = leaves(passed)
            result = function(*passed[0], **passed[1])
            if list(map(id, leaves(passed))) != list(map(id, before)):
                raise TraceError(
                    "the function changes a list or dict that it was passed. Return the new "
                    "values, or update each Tensor with assign()."
                )
            return result

        roots = _roots(function, call, inputs)
        (self.recording,), self.guard = record([run], roots, keep_effects=True)
        self.guard.speed_up()
        self.graph = self.recording.graph
        # Outside Tensors that the function came by in a way that the guard cannot follow.
        known = set(map(id, [*self.inputs, *self.guard.reach.tensors]))
        self.unguarded = [
            (t, t.requires_grad) for t in self.recording.tensors if id(t) not in known
        ]
        grads = {id(node.grad) for node in self.recording.had_grad}
        if self.graph.writes.keys() - self.recording.tracked.keys() and any(
            id(tensor) in grads for tensor in [*inputs, *self.recording.tensors]
        ):
            raise TraceError("the function gets a gradient by two routes; use only `p.grad`")
        self.changed_inputs = [
            i
            for i, x in enumerate(self.inputs)
            if x in self.graph.writes
            or GradSlot(x.node) in self.graph.writes
            or x.node in self.recording.cleared
        ]
        if not all(isinstance(inputs[i], Tensor) for i in self.changed_inputs):
            raise TypeError("a compiled function cannot update a NumPy argument; pass a Tensor")
        self.native = compile_graphs([self.graph], backend)

    def _take(self, inputs: list) -> None:
        for stand_in, x in zip(self.inputs, inputs, strict=True):
            if isinstance(x, Tensor):
                stand_in.value, stand_in.node.grad = x.value, x.node.grad
            else:
                # The interpreter may return views of it. Native code reads it once, right away.
                stand_in.value = (
                    x[...] if self.native and type(x) is np.ndarray else Tensor(x).value
                )

    def accepts(self, inputs: list) -> bool:
        self._take(inputs)
        for node, had_grad in self.recording.had_grad.items():
            if (node.grad is not None) != had_grad:
                return False
        for tensor, flag in self.unguarded:
            if tensor.requires_grad != flag:
                return False
        return self.guard.holds()

    def run(self, inputs: list) -> Any:
        # Where native code meets a bad index, the interpreter says which.
        if self.native is None or not self.native.run_once():
            self.graph.interpret()
        for node in self.recording.cleared:
            node.grad = None
        for node in self.recording.tracked_grads:
            node.grad = _marked(wrap(GradSlot(node).value))
        for place in self.guard.overwritten:
            place.put(place.value)
        for i in self.changed_inputs:
            inputs[i].value, inputs[i].node.grad = self.inputs[i].value, self.inputs[i].node.grad
        result = self.recording.result
        return self._output(result) if type(result) is Cell else tree_map(self._output, result)

    def _output(self, leaf: Any) -> Any:
        if type(leaf) is not Cell:
            return leaf
        tensor = wrap(leaf.value)
        return _marked(tensor) if self.recording.tracked[leaf] else tensor


def _marked(tensor: Tensor) -> Tensor:
    tensor.node.op, tensor.node.params, tensor.node.requires_grad = _RESULT, {}, True
    return tensor


def _stand_in(argument: Any) -> Tensor:
    """A Tensor like this argument, which takes on each call's value."""
    if not isinstance(argument, Tensor):
        return Tensor(argument)
    tensor = wrap(argument.value).requires_grad_(argument.requires_grad)
    tensor.name = argument.name
    return tensor if argument.node.op is None else _marked(tensor)


def _roots(function: Callable[..., Any], call: tuple, inputs: list) -> tuple:
    """The function, and those of its arguments that are no inputs."""
    passed = set(map(id, inputs))
    return function, *(leaf for leaf in leaves(call) if id(leaf) not in passed)


class _NeedsEager(Exception):
    """An argument has a graph or an owner behind it, which compiled code would cut off."""


class Jitted:
    """A function that is traced at its first call with each signature, and compiled."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], backend: str) -> None:
        check_backend(backend)
        functools.update_wrapper(self, function, updated=())
        self.requested = backend
        self.backend: str | None = None  # what ran the latest call
        self._steps: dict[tuple, list[_Step]] = {}
        # Tensors that the function reaches by itself. As arguments, these cannot have stand-ins.
        self._reached: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._calls = self._traces = 0
        self._lock = threading.RLock()

    def __call__(self, *args: Any, **options: Any) -> Any:
        if TRACE.get() or DIFFERENTIATING.get() or WATCHER.get() or self.requested == "eager":
            return self._run_eagerly(args, options)
        with self._lock:
            signature: list = [GRAD.get()]
            positions: dict[int, int] = {}
            inputs: list = []
            try:
                self._describe(args, signature, inputs, positions)
                if options:
                    self._describe(options, signature, inputs, positions)
            except _NeedsEager:
                return self._run_eagerly(args, options)
            key = tuple(signature)
            for step in self._steps.get(key, ()):
                if step.accepts(inputs):
                    break
            else:
                call, function = (args, options), self.__wrapped__
                if self._reaches_any(inputs, Reach(_roots(function, call, inputs)).tensors):
                    return self(*args, **options)
                step = _Step(function, call, inputs, self.requested)
                if self._reaches_any(inputs, step.recording.tensors):
                    return self(*args, **options)
                self._remember(key, step)
            self._calls += 1
            self.backend = "numpy" if step.native is None else "native"
            return step.run(inputs)

    def _reaches_any(self, inputs: list, reached: list[Tensor]) -> bool:
        self._reached.update({id(tensor): tensor for tensor in reached})
        return any(id(x) in self._reached for x in inputs)

    def _run_eagerly(self, args: tuple, options: dict) -> Any:
        if TRACE.get() is None:
            self.backend = "eager"
        converted = {name: _with_tensors(value) for name, value in options.items()}
        return self.__wrapped__(*map(_with_tensors, args), **converted)

    def _describe(self, branch: Any, signature: list, inputs: list, positions: dict) -> None:
        """List what the program depends on in `signature`, and the arrays to pass in `inputs`."""
        is_dict = isinstance(branch, dict)
        signature.append((type(branch), *branch) if is_dict else (type(branch), len(branch)))
        for leaf in branch.values() if is_dict else branch:
            form: Any
            if isinstance(leaf, Tensor):
                node = leaf.node
                if (node.arrays is not None and GRAD.get()) or type(leaf) is Data:
                    raise _NeedsEager
                if id(leaf) in self._reached.data:  # type: ignore[attr-defined]
                    signature.append(node)
                    continue
                form = node.shape, node.dtype, node.requires_grad, node.op is None, node.name
            elif _is_array(leaf):
                is_bare = type(leaf) is np.ndarray or isinstance(leaf, np.floating)
                array = leaf if is_bare else Tensor(leaf)
                form = array.shape, array.dtype
            elif isinstance(leaf, list | tuple | dict):
                self._describe(leaf, signature, inputs, positions)
                continue
            else:
                signature.append((type(leaf), repr(leaf)) if is_plain(leaf) else id(leaf))
                continue
            position = positions.setdefault(id(leaf), len(inputs))
            signature.append((position, form))
            if position == len(inputs):
                inputs.append(leaf)

    def _remember(self, key: tuple, step: _Step) -> None:
        self._traces += 1
        if self._traces == _SUSPECT_TRACES and self._calls < 2 * _SUSPECT_TRACES:
            changes = (earlier.guard.first_change() for earlier in self._steps.get(key, ()))
            warnings.warn(
                "this jitted function is traced again at most calls, which is slow, because "
                f"{next(changes, None) or 'an argument'} keeps changing. Pass what changes as a "
                "Tensor or an array of one shape.",
                stacklevel=3,
            )
        self._steps[key] = [step, *self._steps.pop(key, [])][:_MOST_VARIANTS]
        if len(self._steps) > _MOST_SIGNATURES:
            del self._steps[next(iter(self._steps))]

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple | str:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name  # decorated, and so found by name as a plain function would be
        return Jitted, (self.__wrapped__, self.requested)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.floating) or is_table(leaf)


def _with_tensors(tree: Any) -> Any:
    if not any(map(_is_array, leaves(tree))):
        return tree
    return tree_map(lambda leaf: Tensor(leaf) if _is_array(leaf) else leaf, tree)


def jit(function: Callable[..., Any] | None = None, *, backend: str = "auto") -> Any:
    """Compile a function of Tensors, which may call backward() and optimizer.step().

        @tb.jit
        def step(x, y):
            optimizer.zero_grad()
            loss = nn.mse_loss(model(x), y)
            loss.backward()
            optimizer.step()
            return loss

    NumPy arguments arrive as Tensors. `backend` is "auto", "native", "numpy" or "eager".
    """
    return (
        functools.partial(jit, backend=backend) if function is None else Jitted(function, backend)
    )
