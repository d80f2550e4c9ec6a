"""jit: machine code stands in for a function's later calls, if its first was seen to be pure."""

import contextlib
import functools
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ..core.evaluator import EAGER, EVALUATOR
from ..core.modes import GRAD
from ..native.runtime import Arena
from ..purity import Refusal, TraceError
from ..purity.effects import Strikes
from ..purity.guard import Guard
from ..purity.refusal import warn_caller
from .arguments import Call, NeedsEager, describe, require_alignment
from .backends import check_backend
from .budget import Budget
from .notice import noticing_delay
from .recording import Recording
from .replay import Replay, replay_of
from .step import Fault, Owner, Step

_MOST_SIGNATURES = 128
_MOST_VARIANTS = 8  # of one signature, such as training and evaluation
_MOST_REFUSED = 4  # after which nothing more is traced, unless the back end was named
_SLOW_GUARD = 1e6  # nanoseconds, from which checking the state may outweigh the work


class _Refused(NamedTuple):
    refusal: Refusal
    guard: Guard  # while it holds, another try would end in the same way


class Jitted:
    """A function that is traced at its first call with each signature, and compiled."""

    __wrapped__: Callable[..., Any]
    is_thrifty = True  # whether it keeps to a budget of traces

    def __init__(self, function: Callable[..., Any], backend: str) -> None:
        check_backend(backend)
        functools.update_wrapper(self, function, updated=())
        self._name = getattr(function, "__name__", type(function).__name__)
        self.requested = backend
        self.backend: str | None = None  # what ran the latest call
        self.has_warned = False
        self._refusals: dict[tuple, _Refused] = {}
        self._refusal_count = 0
        self._start_afresh()
        _ALL.add(weakref.ref(self, _ALL.discard))

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._steps: dict[tuple, list[Step]] = {}
        self._strikes: dict[tuple, Strikes] = {}
        self._arena, self._budget = Arena(), Budget()

    def __call__(self, *args: Any, **options: Any) -> Any:
        if self.requested == "eager" or EVALUATOR.get() is not EAGER:
            return self._run_eagerly(args, options)
        with self._lock:
            signature: list = [GRAD.get()]
            positions: dict[int, int] = {}
            inputs: list = []
            try:
                describe(args, signature, inputs, positions)
                if options:
                    describe(options, signature, inputs, positions)
                key = tuple(signature)
                for step in self._steps.get(key, ()):
                    if step.accepts(inputs, (args, options)):
                        self._budget.hits += 1
                        self.backend = step.backend
                        if self._strikes:
                            self._strikes.pop(key, None)
                        return step.run(inputs)
            except (NeedsEager, Fault):  # after a fault, Python raises the error or handles it
                key = None
            if key is None or not self._is_worth_tracing(key):
                return self._run_eagerly(args, options)
            with contextlib.suppress(Fault):
                return self._trace(key, Call(args, options), inputs)
            return self._run_eagerly(args, options)

    def _run_eagerly(self, args: tuple, options: dict) -> Any:
        if EVALUATOR.get().has_arrays:
            self.backend = "eager"
        call = Call(args, options)
        try:
            return self.__wrapped__(*call.args, **call.options)
        finally:
            call.write_back()
            call.write_arrays()

    def _is_worth_tracing(self, key: tuple) -> bool:
        if self.requested == "auto" and self._refusal_count >= _MOST_REFUSED:
            return False
        if (refused := self._refusals.get(key)) and refused.guard.holds():
            self._complain(refused.refusal)
            return False
        if not self.is_thrifty:
            return True
        is_allowed = self._budget.allows_trace(key)
        if self._budget.misses_most_calls and not self.has_warned:
            changes = (step.replay.guard.first_change() for step in self._steps.get(key, ()))
            change = next(changes, None)
            self._warn(
                "this jitted function finds no compiled code at most calls, which is slow, because "
                f"{'an argument' if change is None else change.label.path} keeps changing. Pass "
                "what changes as a Tensor or an array of one shape."
            )
        return is_allowed or self.requested != "auto"

    def _trace(self, key: tuple, call: Call, inputs: list) -> Any:
        self.backend = "eager"
        arguments = [call.tensors.get(id(x), x) for x in inputs]
        converted = list(call.tensors.values())
        run = functools.partial(self.__wrapped__, *call.args, **call.options)
        roots = {"": (self.__wrapped__, *call.roots)}
        try:
            recording = Recording(run, roots, arguments, converted)
        except BaseException:
            call.write_arrays()
            raise
        finally:
            call.write_back()
        try:
            require_alignment(inputs, recording.snapshot.tables)
            if call.has_changed_a_container():
                recording.refuse(
                    "changes a list or dict that it was passed",
                    "Return the new values, or update each Tensor with assign().",
                )
            if not recording.tracer.written.keys().isdisjoint(call.frames):
                recording.refuse(
                    "updates a pandas argument in place, which changes only its own copy",
                    "Write `x = x - y` in place of `x -= y`, or pass a Tensor.",
                )
            refusal = self._compile(key, recording, call)
        except BaseException as error:
            # A pure call that has touched no Python state can fail whole.
            is_traceless = recording.effects.is_steady and not recording.effects.stores
            if isinstance(error, Fault) or is_traceless:
                recording.abandon()
            raise
        finally:
            recording.finish()
        call.write_arrays(recording.snapshot.tables)
        if refusal is not None:
            # Another state may be pure, as when a flag for debugging is off again.
            guard = Guard(recording.effects.places if recording.is_final else ())
            self._refusals[key] = _Refused(refusal, guard)
            self._refusal_count += 1
            if len(self._refusals) > _MOST_SIGNATURES:
                del self._refusals[next(iter(self._refusals))]
            self._complain(refusal)
        return recording.take_result()

    def _compile(self, key: tuple, recording: Recording, call: Call) -> Refusal | None:
        """Keep a step for later calls, if one can stand in. Return a refusal to stop trying."""
        replay = replay_of(recording)
        if recording.is_final:
            return recording.refusal
        if recording.effects.is_steady and replay is not None:
            self._strikes.pop(key, None)
        else:
            strikes = self._strikes.setdefault(key, Strikes())
            if strikes.are_too_many_after(recording.effects, replay is not None):
                return recording.refusal or recording.effects.refusal()
        if len(self._strikes) > _MOST_SIGNATURES:
            self._strikes.clear()
        if replay is None:
            return None
        if self.requested == "auto" and (refusal := _if_guard_is_slow(recording, replay)):
            return refusal
        owner = Owner(self._name, self.requested, self._arena, jit)
        with noticing_delay(recording.began):
            step = Step(recording, replay, call.given, owner)
        step.finish(recording)
        self.backend = step.backend
        self._steps[key] = [step, *self._steps.pop(key, [])][:_MOST_VARIANTS]
        if len(self._steps) > _MOST_SIGNATURES:
            del self._steps[next(iter(self._steps))]
        return None

    def _complain(self, refusal: Refusal) -> None:
        if self.requested != "auto":
            raise TraceError(f"{self._name} cannot be compiled, because it {refusal}")
        if not self.has_warned:
            self._warn(f"{self._name} runs eagerly, which is much slower, because it {refusal}")

    def _warn(self, message: str) -> None:
        self.has_warned = True
        warn_caller(message)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple | str:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name  # decorated, and so found by name as a plain function would be
        return Jitted, (self.__wrapped__, self.requested)


def _if_guard_is_slow(recording: Recording, replay: Replay) -> Refusal | None:
    checking = sum(place.nanoseconds for place in replay.guard.places)
    eager = sum(2000 + var.size for var in replay.computation.graph.nodes)
    if checking < max(_SLOW_GUARD, eager):
        return None
    largest = max(replay.guard.places, key=lambda place: place.nanoseconds)
    return Refusal(
        f"reaches {largest.label.path}, which takes longer to check than the function to run",
        "Wrap a large array in a Tensor, or pass in what is needed of it.",
        recording.tracer.watch.line_changing(largest),
    )


# Not a WeakSet, whose callback is in Python and so could swallow Ctrl-C.
_ALL: set[weakref.ref[Jitted]] = set()


def _after_fork() -> None:
    """Another thread may have been in the middle of a call, and it is gone now."""
    for reference in list(_ALL):
        if (jitted := reference()) is None:
            continue
        if jitted._lock.acquire(blocking=False):
            jitted._lock.release()
        else:
            jitted._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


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
    if function is None:
        return functools.partial(jit, backend=backend)
    return Jitted(function, backend)
