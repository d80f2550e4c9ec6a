"""One real call of a function, with all that was seen of it."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core import Array, Tensor
from ..core.op import hollow
from ..graph import Var
from ..graph.call_tracer import CallTracer
from ..purity import Refusal
from ..purity.effects import Effects, tensors_in
from ..purity.places import Variable


class Recording:
    """Making one calls the function. Until `finish`, the Tensors that it made have no values.

    The `arguments` are Tensors that differ from call to call. Those that are `converted` were made
    for this call alone.
    """

    def __init__(
        self,
        function: Callable[[], Any],
        roots: Mapping[str, Any],
        arguments: Sequence[Tensor] = (),
        converted: Sequence[Tensor] = (),
        before_reading: Callable[[Tensor | None], None] = lambda _: None,
    ) -> None:
        self.began = time.perf_counter()
        self.tracer = tracer = CallTracer(before_reading)
        self.arguments, self.converted = list(arguments), set(converted)
        self.passed = set(arguments)
        self.required_grad = [x.requires_grad for x in arguments]  # before the call
        try:
            self.result = tracer.run(function, roots)
            self.snapshot = tracer.watch.snapshot
            self.effects = Effects(tracer.watch, self.is_fresh, self._was_used)
        except BaseException:
            self.finish()
            raise
        self.refusal = tracer.refusal or tracer.caught_error

    @property
    def can_repeat(self) -> bool:
        return self.refusal is None and self.effects.can_repeat

    @property
    def is_final(self) -> bool:
        """Whether the refusal will stand. A call that changed things may have been setting up."""
        return self.tracer.refusal is not None and self.effects.is_steady

    def finish(self) -> None:
        self.tracer.settle()
        self.tracer.forget()

    def supply(self, values: Mapping[Var, Array]) -> None:
        """Take values from machine code, so that `finish` need not compute them."""
        self.tracer.known.update(values)

    def postpone(self) -> None:
        """In place of `finish`, for a caller that will run the computation itself."""
        for tensor in self.tracer.symbolic_tensors():
            tensor.value = hollow(tensor.shape, tensor.dtype)
        self.tracer.forget()

    def abandon(self) -> None:
        """In place of `finish`, to leave the work of a pure call undone."""
        self.postpone()
        self.tracer.has_arrays = True

    def take_result(self) -> Any:
        """The result, which the tracer's cycles must not keep alive."""
        result, self.result = self.result, None
        return result

    def refuse(self, action: str, advice: str) -> None:
        self.refusal = self.tracer.refusal = Refusal(action, advice, self.tracer.watch.first_line())

    def is_fresh(self, tensor: Tensor) -> bool:
        return tensor in self.passed or self.tracer.has_made(tensor)

    def _was_used(self, tensor: Tensor) -> bool:
        return self.tracer.has_used(tensor) or tensor in self._handed_on

    @functools.cached_property
    def _handed_on(self) -> set[Tensor]:
        kept = [p.get() for p in self.snapshot.places if isinstance(p, Variable) and not p.holds()]
        return set(tensors_in([self.result, kept]))
