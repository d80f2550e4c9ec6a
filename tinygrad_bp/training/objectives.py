"""A model's loss as a function of one vector of weights, for the second-order optimisers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import Shape, Tensor, as_tensor, no_grad
from ..core.tape import ancestors
from ..core.tensor import gradients, wrap
from ..optim import LevenbergMarquardt
from ..purity import TraceError
from ..staging.jit import Jitted
from ..transforms import vmap
from .steps import Steps

_BLOCK = 1 << 16  # entries of the Jacobian that are held at a time
_ROUNDED = 32  # rows, so that tables of nearly one length share their code
_FAR = 2.0**40  # an output so far from its target that rounding cannot hide the loss's curvature


def compiled_caller(backend: str) -> Jitted:
    """One jitted function for all of a run's work, so that it warns at most once."""

    def training(function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)

    jitted = Jitted(training, backend)
    jitted.is_thrifty = False  # its few signatures are each called at every step
    return jitted


def _joined(parts: Sequence[Any]) -> Any:
    return np.concatenate([as_tensor(part).detach().astype(np.float64).ravel() for part in parts])


class Weights:
    """The parameters that are not frozen, laid end to end."""

    def __init__(self, params: Sequence[Tensor]) -> None:
        self.params = [p for p in params if p.requires_grad]
        if not self.params:
            raise ValueError("all of the optimiser's parameters are frozen")
        self._ends = np.cumsum([p.size for p in self.params]).tolist()
        self.size = self._ends[-1]

    def read(self) -> np.ndarray:
        return np.concatenate([np.ravel(p.value) for p in self.params], dtype=np.float64)

    def write(self, vector: np.ndarray) -> None:
        for p, start, end in zip(self.params, [0, *self._ends], self._ends, strict=False):
            p.value = vector[start:end].reshape(p.shape).astype(p.dtype)

    def slopes(self, output: Tensor, seed: Tensor | None = None) -> list[Any]:
        found = gradients(output, seed, create_graph=False)
        if not any(p.node in found for p in self.params):
            raise ValueError("the loss depends on none of the optimiser's parameters")
        return [found.get(p.node, np.zeros(p.shape)) for p in self.params]


class AnyLoss:
    """The loss and its gradient, from one compiled pass over all the rows."""

    def __init__(self, steps: Steps, weights: Weights, run: Jitted) -> None:
        def both() -> Any:
            loss = steps.batch_loss()
            return _joined([loss, *weights.slopes(loss)])

        self._weights, self._run, self._both = weights, run, both
        self.backend = ""
        second, backend = np.nan, None
        while backend != self.backend:  # each back end rounds in its own way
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
        self._weights.write(weights)
        both = self._run(self._both).value
        loss, gradient = float(both[0]), both[1:].copy()
        self.backend = str(self._run.backend)
        if np.isfinite(loss):
            _require_finite(gradient)
        return loss, gradient


class SumOfSquares:
    """A loss of the form sum(scale * (output - target) ** 2) + floor, in blocks of rows."""

    def __init__(self, steps: Steps, weights: Weights, run: Jitted) -> None:
        if weights.size > LevenbergMarquardt.MOST_WEIGHTS:
            raise ValueError(
                f"Levenberg-Marquardt takes up to {LevenbergMarquardt.MOST_WEIGHTS:,} weights, "
                f"and this model has {weights.size:,}; use L-BFGS, Adam or a smaller model"
            )
        x = steps.training[0]
        row = _one_row_output(steps.model, x)
        self._weights = weights
        shape = (len(x), *row.shape[1:])
        self._scale, self._target, self._floor = _as_squares(steps, shape, weights)
        # Every block has the same length, and so the same code. The last is filled up.
        count = -(-len(x) // max(_BLOCK // weights.size, 256))
        length = -(-len(x) // (count * _ROUNDED)) * _ROUNDED
        self._starts = range(0, len(x), length)
        self._blocks = [wrap(_block_of(x.value, start, length)) for start in self._starts]
        self._seeds = [Tensor(one.reshape(row.shape)) for one in np.eye(row.size, dtype=row.dtype)]

        def predict(block: Tensor) -> Tensor:
            with no_grad():
                return steps.model(block.detach()).reshape(len(block), -1)

        def output_and_slopes(example: Tensor, seed: Tensor) -> Any:
            output = steps.model(example[None])
            return _joined([(output * seed).sum(), *weights.slopes(output, seed)])

        def row_by_row(block: Tensor, seed: Tensor) -> Any:
            return np.stack([output_and_slopes(example, seed) for example in block])

        self._run, self._predict, self._row_by_row = run, predict, row_by_row
        self._all_at_once: Callable[..., Any] | None = vmap(output_and_slopes, (0, None))
        self.backend = "eager"

    @np.errstate(all="ignore")  # a trial step may overflow, and is then turned down
    def loss(self, weights: np.ndarray) -> float:
        self._weights.write(weights)
        outputs = np.concatenate([self._run(self._predict, block).value for block in self._blocks])
        self.backend = str(self._run.backend)
        errors = outputs[: len(self._target)] - self._target
        return float((self._scale * errors**2).sum()) + self._floor

    def normal_equations(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._weights.write(weights)
        # With the errors as a first column, one product gives the gradient too.
        total = np.zeros((len(weights) + 1,) * 2)
        for column, seed in enumerate(self._seeds):
            for start, block in zip(self._starts, self._blocks, strict=True):
                chosen = slice(start, start + len(block))
                targets, scales = self._target[chosen, column], self._scale[chosen, column]
                roots = np.sqrt(2 * scales)
                rows = self._outputs_and_slopes(block, seed)[: len(targets)] * roots[:, None]
                rows[:, 0] -= targets * roots
                total += rows.T @ rows
        _require_finite(total)
        return total[1:, 1:], total[0, 1:]

    def _outputs_and_slopes(self, block: Tensor, seed: Tensor) -> np.ndarray:
        if self._all_at_once is not None:
            try:
                return self._run(self._all_at_once, block, seed).value
            except TraceError:  # the model is not pure, which its other calls warn of
                if self._run.requested not in ("auto", "eager"):
                    raise
                self._all_at_once = None
        return self._row_by_row(block, seed).value


def _block_of(x: np.ndarray, start: int, length: int) -> np.ndarray:
    block = x[start : start + length]
    return block if len(block) == length else x[np.arange(start, start + length) % len(x)]


def _require_finite(slopes: np.ndarray) -> None:
    if not np.isfinite(slopes).all():
        raise FloatingPointError("a gradient stopped being finite")


def _one_row_output(model: Callable[..., Any], x: Tensor) -> Tensor:
    """The model's output for the first row, provided that the other rows do not affect it."""
    need = (
        "Levenberg-Marquardt needs a model that gives one Tensor, with each row's output made "
        "from that row alone and with no random draws, so no BatchNorm or Dropout; use Adam"
    )
    few = wrap(x.value[:16])
    together = model(few)
    if not isinstance(together, Tensor) or together.shape[:1] != few.shape[:1]:
        raise ValueError(need)
    chosen = [0, len(few) // 2, len(few) - 1]
    try:
        rows = [model(few[i : i + 1]) for i in chosen]
    except ValueError as error:
        raise ValueError(need) from error
    expected = together.value[chosen]
    alone = np.concatenate([row.value for row in rows])
    slack = np.finfo(together.dtype).eps ** 0.5 * abs(together.value).max()
    if alone.shape != expected.shape or (abs(alone - expected) > slack).any():
        raise ValueError(need)
    return rows[0]


@np.errstate(all="ignore")
def _as_squares(
    steps: Steps, shape: Shape, weights: Weights
) -> tuple[np.ndarray, np.ndarray, float]:
    """Read the scales, targets and floor off the loss's slopes, then try them at other outputs."""
    y = steps.training[1:]

    def probe(output: np.ndarray) -> tuple[Tensor, np.ndarray]:
        leaf = Tensor(output, requires_grad=True)
        loss = steps.score(leaf, *y)
        found = gradients(loss, None, create_graph=False)
        return loss, found[leaf.node].value if leaf.node in found else np.zeros(shape)

    loss, at_zero = probe(np.zeros(shape))
    if not np.isfinite(loss.item()) and not all(np.isfinite(t.value).all() for t in y):
        raise FloatingPointError(f"the loss became {loss.item()}")
    if not {p.node for p in weights.params}.isdisjoint(ancestors(loss.node)):
        raise ValueError(
            "Levenberg-Marquardt needs a loss that sees the weights only through the model's "
            "output; give a penalty as weight_decay=, or use L-BFGS"
        )
    scale = (probe(np.full(shape, _FAR))[1] - at_zero) / (2 * _FAR)
    target = np.where(scale > 0, -at_zero / (2 * scale), 0)
    draws = np.random.default_rng(0).uniform(-1, 1, shape)
    errors = (draws + np.copysign(0.1, draws)) * (1 + abs(target))
    if not (scale.min() >= 0 and scale.any()) or not all(
        np.allclose(probe(target + size * errors)[1], 2 * scale * size * errors, 1e-4, 0)
        for size in (1e-3, 1e3)
    ):
        raise ValueError(
            "Levenberg-Marquardt needs a loss that is a sum or mean of the squared errors of the "
            "model's output, such as nn.mse_loss; for any other loss, use L-BFGS or Adam"
        )
    rows = shape[0]
    return scale.reshape(rows, -1), target.reshape(rows, -1), probe(target)[0].item()
