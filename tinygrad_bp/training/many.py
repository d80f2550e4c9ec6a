"""fit_many: many models of one architecture, trained at once in the lanes of the vectors."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import Tensor, enable_grad
from ..core import primitives as ops
from ..optim.second_order import SecondOrder
from ..purity import TraceError
from ..purity.profiling import at_full_speed
from ..purity.refusal import warn_caller
from ..staging.loop import Report
from ..transforms.batching import Batched, apply_batched
from ..transforms.bodies import trace_body
from .batch_step import batch_stages
from .epochs import Plan
from .fit import Diverged, check_options, conclude, diverged, run_plan, warn_of
from .history import History
from .metrics import named_metrics
from .rows import checked_rows
from .stacking import Stacked
from .trainer import Trainer

_SPARE_MEMORY = 1 << 30  # bytes, for evaluating all the models at once


def fit_many(
    models: Sequence[Callable[..., Any]],
    x: Any,
    y: Any = None,
    *,
    loss: Callable[..., Any],
    optimizers: Sequence[Any],
    epochs: int = 100,
    batch_size: int | None = None,
    shuffle: bool = True,
    seed: int | None = 0,
    sample_weight: Any = None,
    validation: Any = None,
    metrics: Any = None,
    patience: int | None = None,
    schedulers: Sequence[Any] | None = None,
    callback: Callable[[History], Any] | None = None,
    progress: bool | None = None,
    backend: str = "auto",
) -> list[History]:
    """Train each model as `fit` would, with its own optimiser and scheduler, but all at once.

    A model that diverges is left as it was, and its history's `diagnoses` say so.
    """
    models, optimizers = list(models), list(optimizers)
    schedulers = [None] * len(models) if schedulers is None else list(schedulers)
    for name, others in ("optimizers", optimizers), ("schedulers", schedulers):
        if len(others) != len(models):
            raise ValueError(f"there are {len(models)} models, but {len(others)} {name}")
    plan = Plan(epochs, batch_size, shuffle, seed, progress, backend, callback)
    check_options(plan, loss, optimizers, patience)
    parameters = [id(p) for optimizer in optimizers for p in optimizer.params]
    if len(set(parameters)) < len(parameters):
        raise ValueError("each model needs parameters and an optimiser of its own")
    training, held_out = checked_rows(x, y, sample_weight, validation, shuffle, seed)
    named = named_metrics(metrics)
    members = [
        Trainer(model, loss, optimizer, named, training, held_out, patience, scheduler)
        for model, optimizer, scheduler in zip(models, optimizers, schedulers, strict=True)
    ]
    histories = _together(members, plan) if members else []
    if histories is None:
        histories = [_alone(trainer, plan) for trainer in members]
    for i, history in enumerate(histories):
        warn_of([f"model {i}: {diagnosis}" for diagnosis in history.diagnoses])
    return histories


def _alone(trainer: Trainer, plan: Plan) -> History:
    try:
        return run_plan(trainer, plan)
    except Diverged as error:
        backend = plan.backend.replace("auto", "native")
        return History(backend, diagnoses=[str(error)], diverged=True)


def _together(members: list[Trainer], plan: Plan) -> list[History] | None:
    """None if they have to be trained one by one. Nothing has changed then."""
    with contextlib.ExitStack() as modes, enable_grad():
        first = members[0]
        first.plan_evaluation(plan.batch_size, _SPARE_MEMORY // len(members), plan.backend)
        needs_python, first.in_batches = first.in_batches or plan.callback, None
        if not set(first.weights).isdisjoint(members[-1].optimizer.params):
            return None  # each reaches the others, as through a list of them all, or is alone
        for trainer in members:
            modes.enter_context(trainer.training_mode(plan.batch_size))
            trainer.optimizer.zero_grad()
            trainer.training, trainer.validation = first.training, first.validation
            trainer.evaluation.class_options = first.evaluation.class_options
        lanes = _Lanes(members)
        shuffles = {trainer.shuffle_state.value.tobytes() for trainer in members}
        if plan.backend == "eager" or isinstance(first.optimizer, SecondOrder) or needs_python:
            return None
        if len(shuffles) > 1:
            return None
        try:
            return lanes.run(plan)
        except TraceError as error:
            if plan.backend != "auto":
                raise
            warn_caller(f"training the models one by one, which is slower, because {error}")
            return None


class _Lanes:
    """One run, from stacking the models to handing back their weights and histories."""

    def __init__(self, members: list[Trainer]) -> None:
        self._members, self._stacked = members, Stacked(members)
        self._shuffle_state = members[0].shuffle_state.detach()
        self._losses: list[np.ndarray] = []
        self._reports: list[np.ndarray] = []

    def run(self, plan: Plan) -> list[History]:
        template, count = self._stacked.template, len(self._members)
        lockstep = _Lockstep(self._stacked, count)
        end_epoch = lockstep.end_epoch if template.has_epoch_end else None
        rows, shuffle = template.training, self._shuffle_state
        stages = batch_stages(lockstep.train, rows.count, plan.batch_size)
        try:
            backend = plan.run(stages, end_epoch, rows, shuffle, self._note).backend
        except KeyboardInterrupt:
            for i in range(count):
                self._hand_back(i)
            raise
        losses = np.concatenate(self._losses or [np.zeros((0, count))])
        # Each report begins with whether the model went on after that epoch.
        reports = np.concatenate(self._reports or [np.zeros((0, 1, count))])
        return [
            self._history(i, History(backend), losses[:, i], reports[:, :, i], plan)
            for i in range(count)
        ]

    def _hand_back(self, i: int) -> None:
        self._stacked.hand_back(i)
        self._members[i].shuffle_state.assign(self._shuffle_state)

    def _note(self, losses: np.ndarray, reports: np.ndarray, backend: str) -> bool:
        count = len(self._members)
        self._losses.append(losses[:, :count])
        self._reports.append(reports.reshape(len(reports), -1, count).copy())
        return True

    def _history(
        self, i: int, history: History, losses: np.ndarray, reports: np.ndarray, plan: Plan
    ) -> History:
        trainer = self._members[i]
        stops = np.flatnonzero(reports[:, 0] == 0)
        epochs = stops[0] + 1 if trainer.stopping and len(stops) else len(losses)
        failures = np.flatnonzero(~np.isfinite(losses[:epochs]))
        sound = failures[0] if len(failures) else epochs
        if sound:
            trainer.record(history, losses[:sound], reports[:sound, 1:])
        start = {p: p.value for p in trainer.optimizer.params}
        try:
            with trainer.undoing_failure():
                if len(failures):
                    raise diverged(f"the loss became {losses[sound]}", sound + 1, trainer.training)
                self._hand_back(i)
                conclude(trainer, history, start, plan.batch_size)
        except Diverged as error:
            history.diagnoses, history.diverged = [str(error)], True
        return history


class _Lockstep:
    """The template's steps, for all the models at once. trace_body watches them by itself."""

    def __init__(self, stacked: Stacked, count: int) -> None:
        self._template: Trainer = stacked.template
        self._stacks = {tensor: stack.tensor for tensor, stack in stacked.stacks.items()}
        self._is_active = Tensor(np.ones(count, bool))

    def train(self, *batch: Tensor) -> Report:
        train = self._template.batch_step.train
        _, loss = at_full_speed(self._in_lanes, lambda: train(*map(Tensor.detach, batch)))
        return Report(True, [loss])

    def end_epoch(self) -> Report:
        goes_on, *measurements = at_full_speed(self._in_lanes, self._template.end_epoch)
        self._is_active.assign(self._is_active & goes_on)
        return Report(self._is_active.any(), [self._is_active, *measurements])

    def _in_lanes(self, step: Callable[[], Report]) -> list[Tensor]:
        """Run the template's step for every model that is still training, and stack its report."""
        body, stacks = trace_body(step, [], "fit_many"), self._stacks
        if body.has_python_effects or not body.updates.keys() <= stacks.keys():
            raise TraceError(
                "a step keeps something in Python, such as an activation, or updates a Tensor that "
                "the models share, as nn.dropout does. Use nn.Dropout, and return what is needed."
            )
        inputs = [
            Batched(stacks[tensor], True) if tensor in stacks else Batched(tensor, False)
            for tensor in body.captured
        ]
        graph = body.graph([*body.results, *body.updates.values(), *body.checks])
        outputs = [y.stack(len(self._is_active)) for y in apply_batched(graph, inputs)]
        for tensor, value in zip(body.updates, outputs[len(body.results) :], strict=False):
            stack = stacks[tensor]
            if self._template.stopping is not None:
                is_active = self._is_active.reshape(-1, *[1] * tensor.ndim)
                value = ops.select(is_active, value, stack)
            stack.assign(value)
        return outputs[: len(body.results)]
