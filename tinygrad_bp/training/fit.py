"""fit: the whole training loop, compiled."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..core import Tensor, enable_grad
from ..core.tensor import wrap
from ..core.trees import leaves
from ..optim.second_order import LevenbergMarquardt, SecondOrder
from ..staging.loop import Loop, Report, Stage
from .diagnosis import TrainingWarning, diagnose
from .history import History
from .metrics import named_metrics
from .objectives import AnyLoss, SumOfSquares, Weights, compiled_caller
from .pacing import Pacer
from .steps import Steps, mode

# Shuffles and logs are made for about this many rows at a time, which bounds their memory.
_BLOCK = 1 << 15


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
    validation: Any = None,
    metrics: Any = None,
    patience: int | None = None,
    scheduler: Any = None,
    progress: bool | None = None,
    backend: str = "auto",
) -> History:
    """Train `model` to lower `loss(model(x), y)`, or `loss(model(x))` if there is no y.

    batch_size  rows for each update; None means all of them.
    validation  (x, y) of held-out rows, measured after each epoch.
    metrics     names or functions of (output, y), in a list or dict, measured after each epoch.
    patience    stop after this many epochs with no new lowest validation loss (training loss, if
                there is no validation), and end on the best weights.
    scheduler   its step() runs after each epoch.
    progress    whether to show a bar on stderr; by default, only on a terminal.

    If training fails, the model and optimiser are as they were. Ctrl-C keeps the steps so far.
    """
    training = _rows([x] if y is None else [x, y], "training")
    if validation is not None and y is not None and len(validation) != 2:
        raise ValueError("validation must be a pair (x, y)")
    held_out = (
        [] if validation is None else _rows([validation] if y is None else validation, "validation")
    )
    require_count("epochs", epochs, least=0)
    for name, count in ("batch_size", batch_size), ("patience", patience):
        if count is not None:
            require_count(name, count, least=1)

    named = named_metrics(metrics, loss)
    steps = Steps(model, loss, optimizer, named, training, held_out, patience, scheduler)
    history = run_steps(steps, epochs, batch_size, shuffle, seed, progress, backend)
    warn_of(history.diagnoses)
    return history


def warn_of(diagnoses: Sequence[str]) -> None:
    for diagnosis in diagnoses:
        warnings.warn(diagnosis, TrainingWarning, stacklevel=3)


def run_steps(
    steps: Steps,
    epochs: int,
    batch_size: int | None = None,
    shuffle: bool = True,
    seed: int | None = 0,
    progress: bool | None = None,
    backend: str = "auto",
) -> History:
    """`fit`, for arguments that are known to be sound. It leaves its diagnoses in the history."""
    optimizer, stopping = steps.optimizer, steps.stopping
    start = [p.value for p in optimizer.params]
    with (
        enable_grad(),
        mode(steps.model, training=True),
        _undoing_failure([steps.weights, optimizer, steps.scheduler]),
    ):
        optimizer.zero_grad()
        if not isinstance(optimizer, SecondOrder):
            history = _train(steps, epochs, batch_size, shuffle, seed, progress, backend)
        elif steps.scheduler is None and (batch_size or np.inf) >= len(steps.training[0]):
            history = _minimize(steps, epochs, progress, backend)
        else:
            raise ValueError(
                f"{type(optimizer).__name__} sizes its own steps, from all the rows at once; "
                "leave out batch_size and scheduler"
            )
        if stopping is not None and np.isfinite(stopping.lowest.item()):
            stopping.restore()
            history.best_epoch = len(history.loss) - 1 - stopping.waited.item()
        if not all(np.isfinite(p.value).all() for p in optimizer.params):
            raise _diverged("a weight stopped being finite", len(history.loss), steps.training)
    history.diagnoses = diagnose(steps, history.loss, start, batch_size)
    return history


def _train(
    steps: Steps,
    epochs: int,
    batch_size: int | None,
    shuffle: bool,
    seed: int | None,
    progress: bool | None,
    backend: str,
) -> History:
    count = len(steps.training[0])
    if batch_size is None or batch_size >= count:
        stages = [Stage(steps.train)]
    else:
        stages = [Stage(steps.train, batch_size, repeats=count // batch_size)]
        if count % batch_size:
            stages.append(Stage(steps.train, count % batch_size))
    batches = sum(stage.repeats for stage in stages)
    if steps.has_epoch_end:
        stages.append(Stage(steps.end_epoch))
    rows_per_step = np.repeat([stage.rows for stage in stages], [stage.repeats for stage in stages])
    epoch = len(rows_per_step)

    loop = Loop(stages, [t.value for t in steps.training], backend)
    history = History(loop.backend)
    rng = np.random.default_rng(seed)
    order = np.arange(rows_per_step.sum())
    block = min(max(1, _BLOCK // max(len(order), epoch)), max(epochs, 1))
    rows = np.tile(order, (block, 1))
    rows_used = np.append(0, np.tile(rows_per_step, block).cumsum())
    is_batch = np.tile(np.arange(epoch) < batches, block)
    with Pacer(epochs, epoch, progress) as pacer:
        pacer.callback(loop.close)
        for first in range(0, epochs, block):
            length = min(block, epochs - first)
            shuffled = rng.permuted(rows[:length], axis=1) if shuffle else rows
            log, goes_on = pacer.run(loop, shuffled.ravel(), rows_used, is_batch[: length * epoch])
            if not goes_on and is_batch[len(log) - 1]:
                number = first + (len(log) - 1) // epoch + 1
                raise _diverged(f"the loss became {log[-1, 0]}", number, steps.training)
            by_epoch = log.reshape(-1, epoch, log.shape[1])
            _note(history, steps, by_epoch[:, :batches, 0].mean(axis=1), by_epoch[:, -1])
            if not goes_on:
                break
    history.backend = loop.backend
    return history


def _minimize(steps: Steps, epochs: int, progress: bool | None, backend: str) -> History:
    """Let a second-order optimiser lead. Each step that it accepts is an epoch."""
    weights = Weights(steps.optimizer.params)
    form = SumOfSquares if isinstance(steps.optimizer, LevenbergMarquardt) else AnyLoss
    run = compiled_caller(backend)
    accepted, loss = weights.read(), np.nan
    losses: list[float] = []
    measured: list[np.ndarray] = []

    def end_epoch() -> Report:
        return steps.end_epoch().as_tensors()

    def accept(better: np.ndarray, lower: float) -> bool:
        nonlocal accepted, loss
        accepted = better
        weights.write(accepted)
        report = run(end_epoch) if steps.has_epoch_end else Report(True, [])
        losses.append(loss)
        measured.append(np.asarray(report.measurements))
        loss = lower
        pacer.advance(1, [lower])
        return bool(report.goes_on) and len(losses) < epochs

    try:
        objective = form(steps, weights, run)
        if not np.isfinite(loss := objective.loss(accepted)):
            raise FloatingPointError(f"the loss became {loss}")
        with Pacer(epochs, 1, progress) as pacer:
            if epochs:
                steps.optimizer.minimize(objective, accepted, accept)
                if not losses:  # it began at a minimum, and one epoch says so
                    accept(accepted, loss)
    except FloatingPointError as error:
        raise _diverged(str(error), len(losses) + 1, steps.training) from error
    finally:
        weights.write(accepted)  # and not a trial that was turned down
    history = History(objective.backend)
    if losses:
        _note(history, steps, np.array(losses), np.array(measured))
    return history


def _note(history: History, steps: Steps, losses: np.ndarray, measured: np.ndarray) -> None:
    """Add some epochs to the history. `measured` has a row from the end of each."""
    history.loss += losses.tolist()
    series = [history.metrics.setdefault(name, []) for name in steps.metrics]
    if steps.validation:
        series.append(history.validation_loss)
        series += [history.validation_metrics.setdefault(name, []) for name in steps.metrics]
    for column, values in enumerate(series):
        values += measured[:, column].tolist()


@contextmanager
def _undoing_failure(owners: list) -> Iterator[None]:
    members = leaves([getattr(owner, "__dict__", owner) for owner in owners])
    before = [(tensor, tensor.value) for tensor in members if isinstance(tensor, Tensor)]
    try:
        yield
    except Exception:
        for tensor, value in before:
            tensor.value, tensor.grad = value, None
        raise


def _rows(arrays: Sequence[Any], purpose: str) -> list[Tensor]:
    tensors = [wrap(a.value) if isinstance(a, Tensor) else Tensor(a) for a in arrays]
    lengths = [len(tensor) if tensor.shape else 0 for tensor in tensors]
    if min(lengths) != max(lengths):
        raise ValueError(f"the {purpose} x has {lengths[0]} rows, but its y has {lengths[1]}")
    if not all(tensor.size for tensor in tensors) or not lengths[0]:
        raise ValueError(f"the {purpose} data has no rows")
    return tensors


def require_count(name: str, count: Any, least: int) -> None:
    if not isinstance(count, int | np.integer) or count < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {count!r}")


def _diverged(what: str, epoch: int, data: Sequence[Tensor]) -> Diverged:
    cause = "Lower the learning rate or scale the inputs; tb.detect_anomaly() finds the op."
    for name, tensor in zip("xy", data, strict=False):
        if (gaps := np.argwhere(~np.isfinite(tensor.value))).size:
            cause = f"{name}[{gaps[0, 0]}] holds a NaN or an infinity; fill or drop such rows."
    return Diverged(f"{what} in epoch {epoch}, so training was undone. {cause}")
