"""Gradient descent and its relatives, by PyTorch's formulas.

All that changes between steps is a Tensor made in the constructor, so a step can be compiled.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core import Array, Tensor
from ..core.evaluator import EVALUATOR
from ..core.tensor import load, store
from .kept import KeptTensors

# Far below any gradient that matters, yet far above the subnormal numbers, which are slow.
_NEGLIGIBLE = {x.dtype: x for x in (np.array(2.0**-60, np.float32), np.array(2.0**-500))}


class Optimizer:
    """The loop over parameters. A subclass supplies `initial_state` and `update`."""

    def __init__(self, params: Iterable[Tensor], lr: float) -> None:
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            raise TypeError("an optimiser takes a list of Tensors, such as model.parameters()")
        given = list(params)
        if not given:
            raise ValueError("the optimiser got no parameters")
        for p in given:
            if not isinstance(p, Tensor) or p.node.op is not None or p.dtype.kind != "f":
                raise TypeError(
                    "an optimiser takes leaf Tensors of floats. In place of parameter groups, "
                    "use one optimiser for each."
                )
        self.params = list({id(p): p for p in given}.values())
        self.state = [[Tensor(array) for array in self.initial_state(p)] for p in self.params]
        self._lr = Tensor(0.0)
        self.lr = lr
        self._kept = KeptTensors()

    @property
    def lr(self) -> Any:
        """The learning rate: a float, or a Tensor inside a compiled step."""
        return self._lr.item() if EVALUATOR.get().has_arrays else self._lr.detach()

    @lr.setter
    def lr(self, lr: float | Tensor) -> None:
        if not isinstance(lr, Tensor):
            _require("lr", lr)
        self._lr.assign(lr)

    def initial_state(self, parameter: Tensor) -> list[np.ndarray]:
        return []

    def update(self, value: Array, grad: Array, lr: Array, *state: Array) -> tuple[Array, ...]:
        """Return the parameter's new value, followed by its new state."""
        raise NotImplementedError

    def step(self) -> None:
        """Update each parameter that has a gradient."""
        lr = self.lr
        tensors: list[Tensor] = []
        values: list[Array] = []
        for parameter, state in zip(self.params, self.state, strict=True):
            if (grad := parameter.grad) is not None:
                value, grad, *arrays = load([parameter, grad, *state])
                tensors += parameter, *state
                values += self.update(value, grad, lr, *arrays)
        store(tensors, values)

    def zero_grad(self) -> None:
        for parameter in self.params:
            parameter.grad = None

    def keep(self, name: str, tensor: Tensor) -> None:
        """Make an outside Tensor part of the state, in place of any other of that name.

        The first Tensor to be kept under a name after a load takes on the loaded value.
        """
        self._kept.keep(name, tensor)

    def kept(self, name: str) -> Tensor | None:
        """The Tensor that was kept or loaded under this name."""
        return self._kept.tensors.get(name)


class SGD(Optimizer):
    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        self.momentum = _require("momentum", momentum)
        self.weight_decay = _require("weight_decay", weight_decay)
        self.nesterov = nesterov
        super().__init__(params, lr)

    def initial_state(self, parameter: Tensor) -> list[np.ndarray]:
        return [np.zeros_like(parameter.value)]

    def update(self, value: Array, grad: Array, lr: Array, *state: Array) -> tuple[Array, ...]:
        (velocity,) = state
        if _is_on(self.weight_decay):
            grad = grad + self.weight_decay * value
        if _is_on(self.momentum):
            velocity = _flushed(self.momentum * velocity + grad)
            grad = grad + self.momentum * velocity if self.nesterov else velocity
        return value - lr * grad, velocity


class Adam(Optimizer):
    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        self.betas = tuple(_require("each beta", beta, below=1) for beta in betas)
        self.eps = _require("eps", eps)
        self.weight_decay = _require("weight_decay", weight_decay)
        super().__init__(params, lr)

    def initial_state(self, parameter: Tensor) -> list[np.ndarray]:
        zeros = np.zeros_like(parameter.value)
        return [zeros, zeros, np.zeros(()), np.zeros(())]

    def decay(self, value: Array, grad: Array, lr: Array) -> tuple[Array, Array]:
        return value, grad + self.weight_decay * value

    def update(self, value: Array, grad: Array, lr: Array, *state: Array) -> tuple[Array, ...]:
        mean, square, mean_weight, square_weight = state
        first, second = self.betas
        if _is_on(self.weight_decay):
            value, grad = self.decay(value, grad, lr)
        keep, add, keep_square, add_square, floor = _factors(first, second, grad.dtype)
        mean = _flushed(keep * mean + add * grad)
        square = keep_square * square
        square += add_square * grad * grad + floor
        # The same averages of a constant 1 are the bias corrections, 1 - beta**steps.
        mean_weight = first * mean_weight + (1 - first)
        square_weight = second * square_weight + (1 - second)
        root = square_weight**0.5
        rate = (lr * root / mean_weight).astype(value.dtype)
        eps = (self.eps * root).astype(value.dtype)
        spread, change = np.sqrt(square), rate * mean
        spread += eps
        change /= spread
        return value - change, mean, square, mean_weight, square_weight


class AdamW(Adam):
    """Adam, with weight decay applied to the weights and not to their gradients."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def decay(self, value: Array, grad: Array, lr: Array) -> tuple[Array, Array]:
        return value * (1 - lr * self.weight_decay), grad


@functools.lru_cache(16)
def _factors(first: float, second: float, dtype: np.dtype) -> list[np.ndarray]:
    """Adam's constants as arrays, with which NumPy computes sooner than with Python's floats."""
    numbers = first, 1 - first, second, 1 - second, _NEGLIGIBLE[dtype] ** 2
    return [np.array(number, dtype) for number in numbers]


def _is_on(setting: Array) -> bool:
    """Under fit_many, a setting that differs between the optimisers is a Tensor."""
    return isinstance(setting, Tensor) or setting != 0


def _flushed(moment: Array) -> Array:
    """Round away, in place, what is left of a long-decayed moment before it turns subnormal."""
    negligible = _NEGLIGIBLE[moment.dtype]
    moment += negligible
    moment -= negligible
    return moment


def _require(name: str, value: float, below: float = np.inf) -> float:
    if not 0 <= value < below:
        raise ValueError(f"{name} must be at least 0 and below {below}, not {value}")
    return float(value)
