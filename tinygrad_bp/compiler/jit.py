"""jit: run a function of Tensors as machine code, with eager's result or a TraceError."""

import functools
import operator
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Op, Tensor
from ..core.modes import DIFFERENTIATING, GRAD, TRACE, WATCHER
from ..core.tensor import wrap
from ..core.trees import leaves, tree_map
from .graph import Cell
from .native.runtime import NativeProgram
from .program import check_backend, compile_graphs
from .reach import is_plain
from .trace import GradSlot, record

_MOST_SIGNATURES = 64
_MOST_VARIANTS = 4  # of one signature, such as training and evaluation
_REQUIRES_GRAD = operator.attrgetter("node.requires_grad")
# Marks a result that eager code could have differentiated, so that trying to is an error.
_RESULT = Op("jitted function's result", NotImplemented)


class _Step:
    """One trace of the function, for one signature and one state of the world."""

    def __init__(self, jitted: "Jitted", call: tuple, inputs: list) -> None:
        self.native: NativeProgram | None = None
        # Stand-ins for the arguments, which take on each call's values.
        self.inputs = [
            wrap(x.value).requires_grad_(x.requires_grad) if isinstance(x, Tensor) else Tensor(x)
            for x in inputs
        ]
        self._take(inputs)
        stand_ins = dict(zip(map(id, inputs), self.inputs, strict=True))
        function = jitted.__wrapped__
        others = [leaf for leaf in leaves(call) if id(leaf) not in stand_ins]

        def run() -> Any:
            args, options = tree_map(lambda leaf: stand_ins.get(id(leaf), leaf), call)
            return function(*args, **options)

        self.recording, self.guard = record(run, (function, *others), keep_effects=True)
        self.graph = self.recording.graph
        self.outside = [t for t in self.recording.tensors if id(t) not in map(id, self.inputs)]
        self.flags = list(map(_REQUIRES_GRAD, self.outside))
        self.changed_inputs = [
            i
            for i, x in enumerate(self.inputs)
            if x in self.graph.writes
            or GradSlot(x.node) in self.graph.writes
            or x.node in self.recording.cleared
        ]
        if not all(isinstance(inputs[i], Tensor) for i in self.changed_inputs):
            raise TypeError("a compiled function cannot update a NumPy argument; pass a Tensor")
        self.native = compile_graphs([self.graph], jitted.requested)

    def _take(self, inputs: list) -> None:
        for stand_in, x in zip(self.inputs, inputs, strict=True):
            if isinstance(x, Tensor):
                stand_in.value, stand_in.node.grad = x.value, x.node.grad
            else:
                # The interpreter may return views of it. Native code reads it once, right away.
                stand_in.value = x[...] if self.native else np.array(x)

    def accepts(self, inputs: list) -> bool:
        self._take(inputs)
        for node, had_grad in self.recording.had_grad.items():
            if (node.grad is not None) != had_grad:
                return False
        return list(map(_REQUIRES_GRAD, self.outside)) == self.flags and self.guard.holds()

    def run(self, inputs: list) -> Any:
        # Where native code meets a bad index, the interpreter says which.
        if self.native is None or not self.native.run_once():
            self.graph.interpret()
        for node in self.recording.cleared:
            node.grad = None
        for i in self.changed_inputs:
            inputs[i].value, inputs[i].node.grad = self.inputs[i].value, self.inputs[i].node.grad
        result = self.recording.result
        return self._output(result) if type(result) is Cell else tree_map(self._output, result)

    def _output(self, leaf: Any) -> Any:
        if type(leaf) is not Cell:
            return leaf
        tensor = wrap(leaf.value)
        if self.recording.tracked[leaf]:
            tensor.node.op, tensor.node.params, tensor.node.requires_grad = _RESULT, {}, True
        return tensor


class _NeedsEager(Exception):
    """An argument has a graph behind it, which compiled code would cut."""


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
        self._lock = threading.RLock()

    def __call__(self, *args: Any, **options: Any) -> Any:
        if TRACE.get() or DIFFERENTIATING.get() or WATCHER.get() or self.requested == "eager":
            return self._run_eagerly(args, options)
        with self._lock:
            signature: list = [GRAD.get()]
            inputs: list = []
            try:
                self._describe(args, signature, inputs)
                if options:
                    self._describe(options, signature, inputs)
            except _NeedsEager:
                return self._run_eagerly(args, options)
            key = tuple(signature)
            for step in self._steps.get(key, ()):
                if step.accepts(inputs):
                    break
            else:
                step = _Step(self, (args, options), inputs)
                self._reached.update({id(tensor): tensor for tensor in step.outside})
                if any(id(x) in self._reached for x in inputs):
                    return self(*args, **options)
                self._remember(key, step)
            self.backend = "numpy" if step.native is None else "native"
            return step.run(inputs)

    def _run_eagerly(self, args: tuple, options: dict) -> Any:
        if TRACE.get() is None:
            self.backend = "eager"
        args, options = tree_map(
            lambda leaf: Tensor(leaf) if _is_array(leaf) else leaf, (args, options)
        )
        return self.__wrapped__(*args, **options)

    def _describe(self, branch: Any, signature: list, inputs: list) -> None:
        """List what the program depends on in `signature`, and the arrays to pass in `inputs`."""
        signature += (
            (type(branch), *branch) if isinstance(branch, dict) else (type(branch), len(branch))
        )
        for leaf in branch.values() if isinstance(branch, dict) else branch:
            if isinstance(leaf, Tensor):
                node = leaf.node
                if node.op is not None and GRAD.get():
                    raise _NeedsEager
                if id(leaf) in self._reached.data:  # type: ignore[attr-defined]
                    signature.append(node)
                    continue
                kind = node.requires_grad
            elif _is_array(leaf):
                kind = None
            elif isinstance(leaf, list | tuple | dict):
                self._describe(leaf, signature, inputs)
                continue
            else:
                signature.append((type(leaf), repr(leaf)) if is_plain(leaf) else id(leaf))
                continue
            for position, earlier in enumerate(inputs):
                if earlier is leaf:
                    signature.append((position,))
                    break
            else:
                signature.append((leaf.shape, leaf.dtype, kind))
                inputs.append(leaf)

    def _remember(self, key: tuple, step: _Step) -> None:
        self._steps[key] = [step, *self._steps.pop(key, [])][:_MOST_VARIANTS]
        if len(self._steps) > _MOST_SIGNATURES:
            del self._steps[next(iter(self._steps))]

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple:
        return Jitted, (self.__wrapped__, self.requested)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.floating)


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
