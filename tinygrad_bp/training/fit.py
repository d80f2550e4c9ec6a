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
from ..staging.loop import Report
from .diagnosis import TrainingWarning, diagnose
from .epochs import Epochs
from .history import History
from .metrics import named_metrics
from .objectives import AnyLoss, SumOfSquares, Weights, compiled_caller
from .pacing import Pacer
from .steps import Steps, mode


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
    training, held_out = checked_data(x, y, validation, epochs, batch_size, patience)
    named = named_metrics(metrics, loss)
    steps = Steps(model, loss, optimizer, named, training, held_out, patience, scheduler)
    history = run_steps(steps, Epochs(epochs, batch_size, shuffle, seed, progress, backend))
    warn_of(history.diagnoses)
    return history


def checked_data(
    x: Any, y: Any, validation: Any, epochs: int, batch_size: int | None, patience: int | None
) -> tuple[list[Tensor], list[Tensor]]:
    """The training and the validation rows, if they and the counts are sound."""
    training = _rows([x] if y is None else [x, y], "training")
    if validation is not None and y is not None and len(validation) != 2:
        raise ValueError("validation must be a pair (x, y)")
    held_out = []
    if validation is not None:
        held_out = _rows([validation] if y is None else validation, "validation")
    require_count("epochs", epochs, least=0)
    for name, count in ("batch_size", batch_size), ("patience", patience):
        if count is not None:
            require_count(name, count, least=1)
    return training, held_out


def warn_of(diagnoses: Sequence[str]) -> None:
    for diagnosis in diagnoses:
        warnings.warn(diagnosis, TrainingWarning, stacklevel=3)


def run_steps(steps: Steps, plan: Epochs) -> History:
    """`fit`, for arguments that are known to be sound. It leaves its diagnoses in the history."""
    optimizer = steps.optimizer
    start = [p.value for p in optimizer.params]
    with enable_grad(), mode(steps.model, training=True), undoing_failure(steps):
        optimizer.zero_grad()
        if not isinstance(optimizer, SecondOrder):
            history = _train(steps, plan)
        elif steps.scheduler is None and (plan.batch_size or np.inf) >= len(steps.training[0]):
            history = _minimize(steps, plan.count, plan.progress, plan.backend)
        else:
            raise ValueError(
                f"{type(optimizer).__name__} sizes its own steps, from all the rows at once; "
                "leave out batch_size and scheduler"
            )
        conclude(steps, history, start, plan.batch_size)
    return history


def conclude(steps: Steps, history: History, start: list, batch_size: int | None) -> None:
    """End on the best weights, and say why the run learned nothing, if so."""
    stopping = steps.stopping
    if stopping is not None and np.isfinite(stopping.lowest.item()):
        stopping.restore()
        history.best_epoch = len(history.loss) - 1 - stopping.waited.item()
    if not all(np.isfinite(p.value).all() for p in steps.optimizer.params):
        raise diverged("a weight stopped being finite", len(history.loss), steps.training)
    history.diagnoses = diagnose(steps, history.loss, start, batch_size)


def _train(steps: Steps, plan: Epochs) -> History:
    history = History(plan.backend)
    outcome = plan.run(
        steps.train,
        steps.end_epoch if steps.has_epoch_end else None,
        [tensor.value for tensor in steps.training],
        lambda losses, measured: steps.note(history, losses[:, 0], measured),
    )
    if outcome.failed_epoch is not None:
        what = f"the loss became {outcome.failed_loss}"
        raise diverged(what, outcome.failed_epoch, steps.training)
    history.backend = outcome.backend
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
        raise diverged(str(error), len(losses) + 1, steps.training) from error
    finally:
        weights.write(accepted)  # and not a trial that was turned down
    history = History(objective.backend)
    if losses:
        steps.note(history, np.array(losses), np.array(measured))
    return history


@contextmanager
def undoing_failure(steps: Steps) -> Iterator[None]:
    owners = [steps.weights, steps.optimizer, steps.scheduler]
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


def diverged(what: str, epoch: int, data: Sequence[Tensor]) -> Diverged:
    cause = "Lower the learning rate or scale the inputs; tb.detect_anomaly() finds the op."
    for name, tensor in zip("xy", data, strict=False):
        if (gaps := np.argwhere(~np.isfinite(tensor.value))).size:
            cause = f"{name}[{gaps[0, 0]}] holds a NaN or an infinity; fill or drop such rows."
    return Diverged(f"{what} in epoch {epoch}, so training was undone. {cause}")
