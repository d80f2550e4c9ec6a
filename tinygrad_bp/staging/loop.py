"""Running epochs of steps, each on its own rows of data, without returning to Python.

Each kind of step is traced when its turn comes, as a real call. If it proves pure, its numbers can
wait. So a whole epoch is surveyed first, and then compiled and run as one.
"""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..core import Tensor, as_tensor
from ..core.evaluator import EAGER, EVALUATOR
from ..core.sharing import is_shared
from ..core.tensor import wrap
from ..core.trees import tree_map
from ..native.runtime import Arena, Log, Program, StepFailed
from ..purity import Refusal, TraceError
from ..purity.effects import Strikes, tensors_in
from ..purity.refusal import warn_caller
from .backends import Box, Computation, GradCell, Ports, check_backend, native_program
from .notice import noticing_delay
from .recording import Recording
from .replay import Replay, replay_of

_MOST_TRACES = 8  # of one stage


class Report(NamedTuple):
    goes_on: Any
    measurements: Any  # numbers, or a vector of them

    def as_tensors(self) -> "Report":
        """A bool and a vector of float64."""
        numbers = [as_tensor(x).detach().astype(np.float64).ravel() for x in self.measurements]
        vector = np.concatenate(numbers) if numbers else Tensor(np.zeros(1))
        return Report(as_tensor(self.goes_on).astype(bool), vector)


@dataclass(eq=False)
class Stage:
    """One kind of step. `function` gets `rows` rows of each data array, or nothing if that is 0."""

    function: Callable[..., Report]
    rows: int = 0
    repeats: int = 1  # in each epoch
    variants: "list[_Variant]" = field(default_factory=list, init=False)
    strikes: Strikes = field(default_factory=Strikes, init=False)
    traces: int = field(default=0, init=False)
    batch: list[Tensor] = field(default_factory=list, init=False)
    report: tuple[Box, Box] = field(default_factory=lambda: (Box(), Box()), init=False)

    def renew(self) -> None:
        """Allow new traces, as other code has run since the last."""
        self.traces = 0
        del self.variants[:-_MOST_TRACES]

    def take(self, data: Sequence[np.ndarray], rows: np.ndarray) -> None:
        arrays = [array[rows[: self.rows]] for array in data] if self.rows else []
        self.batch = self.batch or list(map(wrap, arrays))
        for tensor, array in zip(self.batch, arrays, strict=True):
            tensor.value = array

    def call(self) -> Report:
        # A model may update its input in place.
        return self.function(*map(Tensor.detach, self.batch)).as_tensors()


@dataclass(eq=False)
class _Variant:
    """A stage, as it goes from one state of Python."""

    stage: Stage
    replay: Replay
    computation: Computation
    is_steady: bool  # it leaves that state as it found it

    def holds(self) -> bool:
        replay = self.replay
        has_views = any(map(is_shared, replay.updated))  # which only eager code would update
        return replay.holds() and _keeps_gradients(replay) and not has_views

    def repeat_effects(self) -> None:
        tensors = [*self.replay.stand_ins, *self.replay.made]
        for variable, make in self.replay.stores:
            variable.put(make(tensors))

    def hand_over(self) -> None:
        """Later steps write to the Tensors that were kept, so leave Python copies of them."""
        outputs = dict(zip(self.replay.made, self.replay.outputs, strict=True))

        def separate(item: Any) -> Any:
            return outputs[item].make() if isinstance(item, Tensor) and item in outputs else item

        for variable, _ in self.replay.stores:
            if not outputs.keys().isdisjoint(tensors_in(variable.get())):
                variable.put(tree_map(separate, variable.get()))


class Loop:
    """Stages that share their state. Native code has its own copy of that, until `close`."""

    def __init__(self, stages: Sequence[Stage], data: Sequence[np.ndarray], backend: str) -> None:
        check_backend(backend)
        self.backend = "eager"  # what ran the latest step
        self._requested = backend
        self._is_eager = backend == "eager" or EVALUATOR.get() is not EAGER
        # Native code copies whole rows, and may step over what lies between them.
        self._data = [x if x[:1].flags.c_contiguous else np.ascontiguousarray(x) for x in data]
        self._stages = stages
        for stage in stages:  # which an earlier loop may have run
            stage.renew()
            stage.strikes = Strikes()
        self._epoch = [stage for stage in stages for _ in range(stage.repeats)]
        self._position = 0  # in the epoch, of the next step to run
        # The variant that each of the epoch's steps takes, as far as that has been surveyed.
        self._schedule: list[_Variant | None] = []
        self._last_schedule: list[_Variant | None] = []
        self._is_periodic = False
        self._is_in_doubt = False  # that Python's state ever settles
        self._compiled: list[Computation] = []
        self._program: Program | None = None
        self._plan = np.zeros(0, np.int64)  # the schedule, as numbers of routines
        # Of the run that is under way: the rows yet to be used, and the steps that Python has run.
        self._rows = np.zeros(0, np.int64)
        self._reports: list[Report] = []
        self._error: Exception | None = None

    def run(self, steps: int, rows: np.ndarray) -> Log:
        """Run about so many steps, and never past one that says to stop.

        They use up `rows` in turn, which must last to the end of an epoch.
        """
        self._rows, self._reports = rows, []
        if not self._is_eager and not self._is_periodic:
            if self._position == 0:
                self._last_schedule, self._schedule = self._schedule, []
            if self._position == len(self._schedule):
                self._survey()
            steps = min(steps, len(self._schedule) - self._position)
        if not self._reports:
            if self._is_eager:
                self._in_python(steps, lambda: self._call(self._epoch[self._position]))
            elif self._program is None or self._is_in_doubt:
                self._in_python(steps, self._interpret_or_recover)
            elif (log := self._run_natively(steps)) is not None:
                return log
        return _log_of(self._reports)

    def close(self) -> None:
        """Bring Tensors and Python up to date with the steps that have run."""
        if self._program is not None:
            self._program.sync()
        if not self._is_eager:
            for variant in self._schedule[: self._position]:
                if variant is not None and variant.replay.stores:
                    variant.repeat_effects()
        for stage in self._stages:
            for variant in stage.variants:
                variant.hand_over()

    def pause(self) -> None:
        """Let other code run between two epochs. It may change anything."""
        self.close()
        self._is_periodic, self._schedule = False, []
        for stage in self._stages:
            stage.renew()

    # Surveying

    def _survey(self) -> None:
        """Find what the rest of the epoch does, unless a step on the way has to run at once."""
        self._is_in_doubt, began = False, time.perf_counter()
        while (index := len(self._schedule)) < len(self._epoch):
            stage = self._epoch[index]
            variant = next((variant for variant in stage.variants if variant.holds()), None)
            is_new = variant is None
            if variant is None and (variant := self._trace(stage)) is None:
                return
            variant.repeat_effects()
            end = self._epoch.index(stage) + stage.repeats
            self._schedule += [variant] * (end - index if variant.is_steady else 1)
            if is_new and not variant.is_steady and len(self._schedule) == end:
                self._is_in_doubt = True
        self._is_periodic = self._schedule == self._last_schedule and all(self._schedule)
        variants = [variant for variant in dict.fromkeys(self._schedule) if variant is not None]
        if {variant.stage for variant in variants} != set(self._epoch):
            self._is_in_doubt = True
        if not self._is_in_doubt:
            self._compile(variants, began)

    def _trace(self, stage: Stage) -> _Variant | None:
        """Call a stage. If its numbers cannot wait, run all the steps up to it and return None."""
        if self._program is not None:
            self._program.sync()
        waiting = self._epoch[self._position : len(self._schedule)]
        if any(isinstance(cell, GradCell) for cell in self._waiting_targets()):
            self._catch_up(None)  # or the call would be handed gradients that are out of date
            waiting = []
        stage.take(self._data, self._rows[sum(earlier.rows for earlier in waiting) :])
        batch = [tensor.value for tensor in stage.batch]

        def catch_up(tensor: Tensor | None) -> None:
            self._catch_up(tensor)
            for cell, array in zip(stage.batch, batch, strict=True):
                cell.value = array

        recording = Recording(stage.call, {"": stage.function}, stage.batch, stage.batch, catch_up)
        try:
            variant, refusal = self._variant_of(stage, recording)
            is_waiting = variant is not None and not recording.tracer.has_custom_ops
            if is_waiting and not self._has_stopped():
                recording.postpone()
                return variant
        except BaseException:
            recording.finish()
            raise
        recording.finish()
        if self._error is not None:
            raise self._error
        if not self._has_stopped():
            self._schedule.append(variant)
            self._note(stage, Report(*(part.value for part in recording.result)))
            self.backend = "eager" if variant is None else "numpy"
        if refusal is not None:
            self._give_up(refusal)
        return None

    def _variant_of(
        self, stage: Stage, recording: Recording
    ) -> tuple[_Variant | None, Refusal | None]:
        """The variant that can stand in for a call, or else any reason to give up."""
        replay, effects = replay_of(recording, in_place=True), recording.effects
        stage.traces += 1
        if recording.is_final:
            return None, recording.refusal
        if replay is not None and not _keeps_gradients(replay):
            recording.refuse("leaves gradients for other steps", "Zero them in the same step.")
            replay = None
        is_settled = replay is not None and effects.is_steady
        if stage.traces > _MOST_TRACES or (
            not is_settled and stage.strikes.are_too_many_after(effects, replay is not None)
        ):
            return None, recording.refusal or effects.refusal()
        if replay is None or effects.changes_tensors:
            return None, None
        replay.cut_results()
        traced = replay.computation
        # The first two outputs are the report.
        computation = Computation(
            traced.graph, traced.sources, [*stage.report, *traced.targets[2:]]
        )
        twins = (v.computation for v in stage.variants if v.computation.is_like(computation))
        stage.variants.append(_Variant(stage, replay, next(twins, computation), effects.is_steady))
        return stage.variants[-1], None

    def _waiting_targets(self) -> set:
        waiting = dict.fromkeys(self._schedule[self._position :])
        return {cell for variant in waiting if variant for cell in variant.computation.targets}

    def _catch_up(self, tensor: Tensor | None) -> None:
        """Run the steps that are waiting, if they would change this Tensor."""
        if self._has_stopped() or (tensor is not None and tensor not in self._waiting_targets()):
            return
        try:
            waiting = len(self._schedule) - self._position
            self._in_python(waiting, lambda: self._interpret(exactly=True))
        except Exception as error:  # it is no business of the call that is under way
            self._error = error

    def _has_stopped(self) -> bool:
        return self._error is not None or not all(report.goes_on for report in self._reports[-1:])

    def _give_up(self, refusal: Refusal) -> None:
        self._is_eager, self._program = True, None
        if self._requested != "auto":
            raise TraceError(f"training cannot be compiled, because a step {refusal}")
        warn_caller(f"training eagerly, which is much slower, because a step {refusal}")

    def _compile(self, variants: list[_Variant], began: float) -> None:
        if not all(variant.computation in self._compiled for variant in variants):
            if self._program is not None:
                self._program.sync()
            # The first is the one that the cores are shared out for.
            variants.sort(key=self._schedule.count, reverse=True)
            stages = {variant.computation: variant.stage for variant in variants}
            ports = [Ports(stage.rows, stage.batch, *stage.report) for stage in stages.values()]
            with noticing_delay(began):
                optimised = [computation.optimised for computation in stages]
                self._program = native_program(optimised, self._requested, Arena(), ports)
            self._compiled = list(stages)
        numbers = {computation: i for i, computation in enumerate(self._compiled)}
        self._plan = np.array([numbers[v.computation] if v else 0 for v in self._schedule])

    # Running

    def _run_natively(self, steps: int) -> Log | None:
        assert self._program is not None
        self.backend = "native"
        epochs = -(-(self._position + steps) // len(self._plan))
        plan = np.tile(self._plan, epochs)[self._position :][:steps]
        try:
            log = self._program.run(plan, self._rows, self._data)
        except StepFailed as failure:
            log, completed = None, failure.completed
        # Outside the handler, so that the user's own error does not seem to come of ours.
        if log is None and completed:  # those steps are lost, so run them again
            return self._run_natively(completed)
        if log is None:
            self._in_python(1, self._recover)
            return None
        if any(computation.optimised.can_raise for computation in self._compiled):
            self._program.sync()  # which is where it would go back to
        self._position = (self._position + len(log.measurements)) % len(self._epoch)
        return log

    def _in_python(self, steps: int, run_one: Callable[[], Report]) -> None:
        if self._program is not None:
            self._program.sync()
        for _ in range(steps):
            stage, was_eager = self._epoch[self._position], self._is_eager
            stage.take(self._data, self._rows)
            self._note(stage, run_one())
            if not self._reports[-1].goes_on or self._is_eager != was_eager:
                break

    def _note(self, stage: Stage, report: Report) -> None:
        self._reports.append(report)
        self._rows = self._rows[stage.rows :]
        self._position = (self._position + 1) % len(self._epoch)

    def _call(self, stage: Stage) -> Report:
        self.backend = "eager"
        return Report(*(part.value for part in stage.call()))

    def _interpret(self, exactly: bool) -> Report:
        """`exactly` what eager code would compute is due while the run may yet go on eagerly."""
        variant = self._schedule[self._position]
        assert variant is not None
        (variant.computation if exactly else variant.computation.optimised).interpret()
        return Report(*(cell.value for cell in variant.stage.report))

    def _interpret_or_recover(self) -> Report:
        self.backend = "numpy"
        with contextlib.suppress(Exception):  # which leaves every cell as it was
            return self._interpret(exactly=self._is_in_doubt)
        return self._recover()

    def _recover(self) -> Report:
        """Run in Python a step that has failed, for the user's own error or `except` to follow."""
        self.close()
        stage = self._epoch[self._position]
        report = self._call(stage)
        advice = "Test the values with np.where instead."
        line = stage.variants[0].replay.first_line
        self._give_up(Refusal("catches an error that depends on a Tensor's value", advice, line))
        return report


def _keeps_gradients(replay: Replay) -> bool:
    """Whether just those leaves will have gradients that have them now."""
    return all((node.grad is not None) == has_grad for node, has_grad in replay.has_grad.items())


def _log_of(reports: Sequence[Report]) -> Log:
    measurements = np.zeros((len(reports), max(len(report.measurements) for report in reports)))
    for row, report in zip(measurements, reports, strict=True):
        row[: len(report.measurements)] = report.measurements
    return Log(measurements, bool(reports[-1].goes_on))
