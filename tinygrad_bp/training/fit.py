"""fit: the whole training loop, compiled."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..optim.second_order import LevenbergMarquardt, SecondOrder
from ..staging.loop import Report
from .batch_step import kept_stages
from .diagnosis import TrainingWarning, diagnose
from .epochs import Plan
from .evaluation import compiled_caller
from .history import History
from .metrics import named_metrics
from .objectives import AnyLoss, SumOfSquares
from .pacing import Pacer
from .rows import Rows, checked_rows
from .trainer import Trainer

# Evaluation takes as many rows at once as fit in so many bytes, or else a batch.
_SPARE_MEMORY = 1 << 22
_NOT_FINITE = "holds a NaN or an infinity; fill or drop such rows."


class Diverged(FloatingPointError, ValueError):
    """The loss or the weights stopped being finite."""


def fit(
    model: Callable[..., Any],
    x: Any,
    y: Any = None,
    *,
    loss: Callable[..., Any],
    optimizer: Any,
    epochs: int = 100,
    batch_size: int | None = None,
    shuffle: bool = True,
    seed: int | None = 0,
    sample_weight: Any = None,
    validation: Any = None,
    metrics: Any = None,
    patience: int | None = None,
    scheduler: Any = None,
    callback: Callable[[History], Any] | None = None,
    progress: bool | None = None,
    backend: str = "auto",
) -> History:
    """Train `model` to lower `loss(model(x), y)`, or `loss(model(x))` if there is no y.

    x, y        arrays, or tuples and dicts of them, which the model and the loss get as such.
    batch_size  rows for each update; None means all of them.
    validation  (x, y) of held-out rows, or the share to hold out, measured after each epoch.
    metrics     names or functions of (output, y), in a list or dict, measured after each epoch.
    patience    stop after this many epochs with no new lowest validation loss (training loss, if
                there is no validation), and end on the best weights.
    scheduler   its step() runs after each epoch.
    callback    gets the history after each epoch, and may return True to stop.
    progress    whether to show a bar on stderr; by default, on a terminal or in a notebook.

    If training fails, the model and optimiser are as they were. Ctrl-C keeps the steps so far.
    """
    plan = Plan(epochs, batch_size, shuffle, seed, progress, backend, callback)
    check_options(plan, loss, [optimizer], patience)
    training, held_out = checked_rows(x, y, sample_weight, validation, shuffle, seed)
    named = named_metrics(metrics)
    trainer = Trainer(model, loss, optimizer, named, training, held_out, patience, scheduler)
    history = run_plan(trainer, plan)
    warn_of(history.diagnoses)
    return history


def check_options(plan: Plan, loss: Any, optimizers: Sequence[Any], patience: int | None) -> None:
    if not callable(loss):
        raise TypeError(
            f"loss must be a function, such as nn.mse_loss or nn.cross_entropy, not {loss!r}"
        )
    for optimizer in optimizers:
        if not hasattr(optimizer, "params"):
            raise TypeError(
                "optimizer must be one that has the parameters, such as "
                f"optim.Adam(model.parameters(), lr=0.01), not {optimizer!r}"
            )
    if not (plan.callback is None or callable(plan.callback)):
        raise TypeError(f"callback must be a function of the history, not {plan.callback!r}")
    require_count("epochs", plan.epochs, least=0)
    for name, count in ("batch_size", plan.batch_size), ("patience", patience):
        if count is not None:
            require_count(name, count, least=1)


def warn_of(diagnoses: Sequence[str]) -> None:
    for diagnosis in diagnoses:
        warnings.warn(diagnosis, TrainingWarning, stacklevel=3)


def run_plan(trainer: Trainer, plan: Plan) -> History:
    """`fit`, for arguments that are known to be sound. It leaves its diagnoses in the history."""
    optimizer = trainer.optimizer
    start = {p: p.value for p in optimizer.params}
    with trainer.training_mode(plan.batch_size), trainer.undoing_failure():
        optimizer.zero_grad()
        train = _minimize if isinstance(optimizer, SecondOrder) else _train
        history = train(trainer, plan)
        conclude(trainer, history, start, plan.batch_size)
    return history


def conclude(trainer: Trainer, history: History, start: dict, batch_size: int | None) -> None:
    """End on the best weights, and say why the run learned nothing, if so."""
    stopping = trainer.stopping
    if stopping is not None and np.isfinite(stopping.lowest.item()):
        stopping.restore()
        history.best_epoch = len(history.loss) - 1 - stopping.waited.item()
    if not all(np.isfinite(p.value).all() for p in trainer.optimizer.params):
        raise diverged("a weight stopped being finite", len(history.loss), trainer.training)
    history.diagnoses = diagnose(trainer, history.loss, start, batch_size)
    if trainer.validation and history.loss and not np.isfinite(history.validation_loss).any():
        row = trainer.validation.first_non_finite()
        cause = (
            f"The validation {row} {_NOT_FINITE}" if row else "tb.detect_anomaly() finds the op."
        )
        if trainer.depends_on_loss:
            raise Diverged(f"the validation loss is never finite, so training was undone. {cause}")
        history.diagnoses.append(f"the validation loss is never finite. {cause}")


def _train(trainer: Trainer, plan: Plan) -> History:
    """Train by gradient descent, a batch at a time."""
    trainer.plan_evaluation(plan.batch_size, _SPARE_MEMORY, plan.backend)
    history = History(plan.backend)

    def note(losses: np.ndarray, measured: np.ndarray, backend: str) -> bool:
        history.backend, goes_on = backend, True
        if trainer.in_batches:
            goes_on, measurements = trainer.end_epoch().as_tensors()
            measured = measurements.numpy()[None]
        trainer.record(history, losses[:, 0], measured)
        return _call_back(trainer, plan, history) and bool(goes_on)

    with kept_stages(trainer.batch_step, plan.batch_size) as stages:
        outcome = plan.run(
            stages,
            trainer.end_epoch if trainer.has_epoch_end and not trainer.in_batches else None,
            trainer.training,
            trainer.shuffle_state,
            note,
            pauses=bool(trainer.in_batches or plan.callback),
        )
    if outcome.failed_epoch is not None:
        what = f"the loss became {outcome.failed_loss}"
        raise diverged(what, outcome.failed_epoch, trainer.training)
    history.backend = outcome.backend
    return history


def _call_back(trainer: Trainer, plan: Plan, history: History) -> bool:
    """Whether to go on."""
    if plan.callback is None:
        return True
    with trainer.reach.evaluating():
        answer = plan.callback(history)
    trainer.optimizer.zero_grad()  # a parameter that it has been given may have gathered gradients
    is_truth_value = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool_
    return not (is_truth_value and answer)


def _minimize(trainer: Trainer, plan: Plan) -> History:
    """Train with a second-order optimiser."""
    if trainer.scheduler is not None or (plan.batch_size or np.inf) < trainer.training.count:
        raise ValueError(
            f"{type(trainer.optimizer).__name__} sizes its own steps, from all the rows at once; "
            "leave out batch_size and scheduler"
        )
    trainer.plan_evaluation(None, _SPARE_MEMORY, plan.backend)
    history = History(plan.backend)
    try:
        _follow_optimizer(trainer, plan, history)
    except FloatingPointError as error:
        raise diverged(str(error), len(history.loss) + 1, trainer.training) from error
    return history


def _follow_optimizer(trainer: Trainer, plan: Plan, history: History) -> None:
    """Each step that it accepts is an epoch."""
    run = compiled_caller(plan.backend)
    takes_squares = isinstance(trainer.optimizer, LevenbergMarquardt)
    objective = SumOfSquares(trainer, run) if takes_squares else AnyLoss(trainer, run)
    weights = objective.weights
    accepted = weights.read()
    if not np.isfinite(loss := objective.loss(accepted)):
        raise FloatingPointError(f"the loss became {loss}")

    def end_epoch() -> Report:
        return trainer.end_epoch().as_tensors()

    def accept(better: np.ndarray, lower: float) -> bool:
        nonlocal accepted, loss
        accepted = better
        weights.write(accepted)
        report = run(end_epoch) if trainer.has_epoch_end else Report(True, [])
        history.backend = objective.backend
        trainer.record(history, np.array([loss]), np.asarray(report.measurements)[None])
        loss = lower
        pacer.advance(1, [lower])
        written = [p.value for p in weights.params]
        goes_on = _call_back(trainer, plan, history) and bool(report.goes_on)
        if any(p.value is not value for p, value in zip(weights.params, written, strict=True)):
            raise ValueError("a callback cannot change the weights of a second-order optimiser")
        return goes_on and len(history.loss) < plan.epochs

    try:
        with Pacer(plan.epochs, 1, plan.progress) as pacer:
            if plan.epochs:
                trainer.optimizer.minimize(objective, accepted, accept)
                if not history.loss:  # it began at a minimum, and one epoch says so
                    accept(accepted, loss)
    finally:
        weights.write(accepted)  # and not a trial that was turned down
    history.backend = objective.backend


def require_count(name: str, count: Any, least: int) -> None:
    if not isinstance(count, int | np.integer) or count < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {count!r}")


def diverged(what: str, epoch: int, rows: Rows) -> Diverged:
    cause = "Lower the learning rate or scale the inputs; tb.detect_anomaly() finds the op."
    if row := rows.first_non_finite():
        cause = f"{row} {_NOT_FINITE}"
    return Diverged(f"{what} in epoch {epoch}, so training was undone. {cause}")
