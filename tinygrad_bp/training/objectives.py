"""A model's loss as a function of one vector of weights, for the second-order optimisers."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Shape, Tensor, as_tensor, no_grad
from ..core.tape import ancestors
from ..core.tensor import gradients
from ..core.trees import tree_map
from ..nn.declarations import declaration_of
from ..optim import LevenbergMarquardt
from ..purity import TraceError
from ..staging.jit import Jitted
from ..transforms import vmap
from .rows import Batch
from .trainer import Trainer

_JACOBIAN_BLOCK = 1 << 16  # entries of the Jacobian that are held at a time
_ROW_MULTIPLE = 32  # rows, so that tables of nearly one length share their code
_FAR_OUTPUT = 2.0**40  # so far from its target that rounding cannot hide the loss's curvature
_TRIAL_ROWS = 16  # rows, on which a model is tried
_ROW_WISE = (
    "Levenberg-Marquardt needs a model that gives one Tensor, with each row's output made from "
    "that row alone and with no random draws, so no BatchNorm or Dropout; use Adam"
)


def _flattened(parts: Sequence[Any]) -> Any:
    return np.concatenate([as_tensor(part).detach().astype(np.float64).ravel() for part in parts])


class Weights:
    """The parameters that a result depends on, laid end to end. Others must not even decay."""

    def __init__(self, params: Sequence[Tensor], result: Tensor) -> None:
        if not any(p.requires_grad for p in params):
            raise ValueError("all of the optimiser's parameters are frozen")
        used = set(ancestors(result.node))
        self.params = [p for p in params if p.requires_grad and p.node in used]
        if not self.params:
            raise ValueError("the loss depends on none of the optimiser's parameters")
        self._ends = np.cumsum([p.size for p in self.params]).tolist()
        self.size = self._ends[-1]

    def read(self) -> np.ndarray:
        return np.concatenate([np.ravel(p.value) for p in self.params], dtype=np.float64)

    def write(self, vector: np.ndarray) -> None:
        for p, start, end in zip(self.params, [0, *self._ends], self._ends, strict=False):
            p.value = vector[start:end].reshape(p.shape).astype(p.dtype)

    def gradient(self, output: Tensor, seed: Tensor | None = None) -> list[Any]:
        found = gradients(output, seed, create_graph=False)
        return [found.get(p.node, np.zeros(p.shape)) for p in self.params]


class AnyLoss:
    """The loss and its gradient, from one compiled pass over all the rows."""

    def __init__(self, trainer: Trainer, run: Jitted) -> None:
        def whole_loss() -> Tensor:
            return trainer.batch_step.batch_loss(trainer.training.whole())

        def both() -> Any:
            loss = whole_loss()
            return _flattened([loss, *weights.gradient(loss)])

        with np.errstate(all="ignore"):
            self.weights = weights = Weights(trainer.optimizer.params, whole_loss())
        self._run, self._both = run, both
        self.backend = ""
        # Each back end rounds in its own way, so go on until two calls in a row have used one.
        second, backend = np.nan, None
        while backend != self.backend:
            first, backend = second, self.backend
            second = self.loss(weights.read())
        if first != second and np.isfinite(first):
            raise ValueError(
                "L-BFGS needs the same loss each time for the same weights, which Dropout and "
                "other random draws prevent; remove them, or use Adam"
            )

    def loss(self, weights: np.ndarray) -> float:
        return self.loss_and_gradient(weights)[0]

    def loss_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        self.weights.write(weights)
        both = self._run(self._both).value
        loss, gradient = float(both[0]), both[1:].copy()
        self.backend = str(self._run.backend)
        if np.isfinite(loss):
            _require_finite(gradient)
        return loss, gradient


class _Quadratic(NamedTuple):
    """sum(scale * (output - target) ** 2) + floor, for an output of shape (rows, columns)."""

    scale: np.ndarray
    target: np.ndarray
    floor: float


class SumOfSquares:
    """A loss that is quadratic in the output, and its normal equations, in blocks of rows.

    If the loss declares its residuals, they take the place of the output, and the target is 0.
    """

    def __init__(self, trainer: Trainer, run: Jitted) -> None:
        rows = trainer.training
        few = rows.take(slice(_TRIAL_ROWS))
        self.weights = weights = Weights(trainer.optimizer.params, _outputs(trainer, few))
        if weights.size > LevenbergMarquardt.MAX_WEIGHTS:
            raise ValueError(
                f"Levenberg-Marquardt takes up to {LevenbergMarquardt.MAX_WEIGHTS:,} weights, "
                f"and this model has {weights.size:,}; use L-BFGS, Adam or a smaller model"
            )
        row = _one_row_output(trainer)
        # Every block has the same length, and so the same code. The last is filled up.
        count = math.ceil(rows.count / max(_JACOBIAN_BLOCK // weights.size, 256))
        length = math.ceil(rows.count / (count * _ROW_MULTIPLE)) * _ROW_MULTIPLE
        self._starts = range(0, rows.count, length)
        self._blocks = [rows.take(np.arange(i, i + length) % rows.count) for i in self._starts]
        self._seeds = [Tensor(one.reshape(row.shape)) for one in np.eye(row.size, dtype=row.dtype)]
        if declaration_of(trainer.loss, "residuals"):
            self._form = _from_residuals(trainer, row.size)
        else:
            self._form = _from_derivatives(trainer, (rows.count, *row.shape[1:]), weights)

        def predict(block: Batch) -> Tensor:
            with no_grad():
                return _outputs(trainer, tree_map(Tensor.detach, block)).reshape(length, -1)

        def output_and_gradient(example: Batch, seed: Tensor) -> Any:
            output = _outputs(trainer, tree_map(lambda part: part[None].copy(), example))
            return _flattened([(output * seed).sum(), *weights.gradient(output, seed)])

        def row_by_row(block: Batch, seed: Tensor) -> Any:
            examples = (tree_map(operator.itemgetter(i), block) for i in range(length))
            return np.stack([output_and_gradient(example, seed) for example in examples])

        self._run, self._predict, self._row_by_row = run, predict, row_by_row
        self._all_at_once: Callable[..., Any] | None = vmap(output_and_gradient, (0, None))
        self.backend = "eager"

    @np.errstate(all="ignore")  # a trial step may overflow, and is then turned down
    def loss(self, weights: np.ndarray) -> float:
        self.weights.write(weights)
        outputs = np.concatenate([self._run(self._predict, block).value for block in self._blocks])
        self.backend = str(self._run.backend)
        scale, target, floor = self._form
        return float((scale * (outputs[: len(target)] - target) ** 2).sum()) + floor

    def normal_equations(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.weights.write(weights)
        # With the errors as a first column, one product gives the gradient too.
        total = np.zeros((len(weights) + 1,) * 2)
        for column, seed in enumerate(self._seeds):
            for start, block in zip(self._starts, self._blocks, strict=True):
                chosen = slice(start, start + self._starts.step)
                targets = self._form.target[chosen, column]
                roots = np.sqrt(2 * self._form.scale[chosen, column])
                rows = self._outputs_and_jacobian(block, seed)[: len(targets)] * roots[:, None]
                rows[:, 0] -= targets * roots
                total += rows.T @ rows
        _require_finite(total)
        return total[1:, 1:], total[0, 1:]

    def _outputs_and_jacobian(self, block: Batch, seed: Tensor) -> np.ndarray:
        if self._all_at_once is not None:
            try:
                return self._run(self._all_at_once, block, seed).value
            except TraceError:  # the model is not pure, which its other calls warn of
                if self._run.requested not in ("auto", "eager"):
                    raise
                self._all_at_once = None
        return self._row_by_row(block, seed).value


def _outputs(trainer: Trainer, batch: Batch) -> Tensor:
    output = trainer.model(batch.x)
    if residuals := declaration_of(trainer.loss, "residuals"):
        output = residuals(output, *batch.y)
    if not isinstance(output, Tensor):
        raise ValueError(_ROW_WISE)
    return output


def _require_finite(gradient: np.ndarray) -> None:
    if not np.isfinite(gradient).all():
        raise FloatingPointError("a gradient stopped being finite")


def _one_row_output(trainer: Trainer) -> Tensor:
    """The output for the first row, provided that the other rows do not affect it."""
    count = min(_TRIAL_ROWS, trainer.training.count)
    together = _outputs(trainer, trainer.training.take(slice(count)))
    if together.shape[:1] != (count,):
        raise ValueError(_ROW_WISE)
    chosen = [0, count // 2, count - 1]
    try:
        rows = [_outputs(trainer, trainer.training.take([i])) for i in chosen]
    except ValueError as error:
        raise ValueError(_ROW_WISE) from error
    expected = together.value[chosen]
    alone = np.concatenate([row.value for row in rows])
    slack = np.finfo(together.dtype).eps ** 0.5 * abs(together.value).max()
    if alone.shape != expected.shape or (abs(alone - expected) > slack).any():
        raise ValueError(_ROW_WISE)
    return rows[0]


@np.errstate(all="ignore")
def _from_residuals(trainer: Trainer, per_row: int) -> _Quadratic:
    """The loss is a multiple of the sum of its squared residuals. A few rows tell which."""
    rows = trainer.training
    for chosen in slice(_TRIAL_ROWS), slice(None):
        trial = rows.take(chosen)._replace(weights=())
        with no_grad():
            squares = (_outputs(trainer, trial) ** 2).numpy()
            loss = trainer.batch_step.batch_loss(trial).item()
        if squares.any():  # or else their mean is their sum
            break
    row_weights = np.ones(rows.count) if not rows.source.weights else rows.source.weights[0].value
    if not np.isfinite(loss) or np.isclose(loss, squares.mean(), 1e-4, 0):
        scale = row_weights / (rows.count * per_row * rows.mean_weight)
    elif np.isclose(loss, squares.sum(), 1e-4, 0):
        scale = row_weights
    else:
        raise ValueError("the loss is neither the mean nor the sum of its squared `residuals`")
    flat = (rows.count, per_row)
    return _Quadratic(np.broadcast_to(scale[:, None], flat), np.broadcast_to(0.0, flat), 0.0)


@np.errstate(all="ignore")
def _from_derivatives(trainer: Trainer, shape: Shape, weights: Weights) -> _Quadratic:
    """Read the scales, targets and floor off the loss's slopes, then try them at other outputs."""
    batch = trainer.training.whole()

    def probe(output: np.ndarray) -> tuple[Tensor, np.ndarray]:
        leaf = Tensor(output, requires_grad=True)
        loss = trainer.batch_step.score(leaf, batch)
        found = gradients(loss, None, create_graph=False)
        return loss, found[leaf.node].value if leaf.node in found else np.zeros(shape)

    loss, at_zero = probe(np.zeros(shape))
    if not np.isfinite(loss.item()) and trainer.training.first_non_finite():
        raise FloatingPointError(f"the loss became {loss.item()}")
    if not {p.node for p in weights.params}.isdisjoint(ancestors(loss.node)):
        raise ValueError(
            "Levenberg-Marquardt needs a loss that sees the weights only through the model's "
            "output; give a penalty as weight_decay=, or use L-BFGS"
        )
    scale = (probe(np.full(shape, _FAR_OUTPUT))[1] - at_zero) / (2 * _FAR_OUTPUT)
    target = np.where(scale > 0, -at_zero / (2 * scale), 0)
    draws = np.random.default_rng(0).uniform(-1, 1, shape)
    errors = (draws + np.copysign(0.1, draws)) * (1 + abs(target))

    def is_quadratic_at(offset: np.ndarray) -> bool:
        return np.allclose(probe(target + offset)[1], 2 * scale * offset, rtol=1e-4, atol=0)

    is_convex = scale.min() >= 0 and scale.any()
    if not (is_convex and is_quadratic_at(1e-3 * errors) and is_quadratic_at(1e3 * errors)):
        raise ValueError(
            "Levenberg-Marquardt needs a loss that is a sum or mean of the squared errors of the "
            "model's output, such as nn.mse_loss, or one that declares its `residuals`; for any "
            "other loss, use L-BFGS or Adam"
        )
    rows = shape[0]
    return _Quadratic(scale.reshape(rows, -1), target.reshape(rows, -1), probe(target)[0].item())
