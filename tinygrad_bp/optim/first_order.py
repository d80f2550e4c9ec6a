"""Gradient descent and its relatives, by PyTorch's formulas."""

import functools

import numpy as np

from ..core import Array, Tensor
from .optimizer import Optimizer, Params

# Far below any gradient that matters, yet far above the subnormal numbers, which are slow.
_NEGLIGIBLE = {
    np.dtype(np.float32): np.array(2.0**-60, np.float32),
    np.dtype(np.float64): np.array(2.0**-500),
}


class SGD(Optimizer):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(
            params, lr, momentum=momentum, weight_decay=weight_decay, nesterov=nesterov
        )

    def initial_state(self, parameter: Tensor) -> list[np.ndarray]:
        return [np.zeros_like(parameter.value)]

    def update(
        self,
        value: Array,
        grad: Array,
        lr: Array,
        velocity: Array,
        *,
        momentum: Array,
        weight_decay: Array,
        nesterov: bool,
    ) -> tuple[Array, ...]:
        if _is_on(weight_decay):
            grad = grad + weight_decay * value
        if _is_on(momentum):
            velocity = _flushed(momentum * velocity + grad)
            grad = grad + momentum * velocity if nesterov else velocity
        return value - lr * grad, velocity


class Adam(Optimizer):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def initial_state(self, parameter: Tensor) -> list[np.ndarray]:
        zeros = np.zeros_like(parameter.value)
        return [zeros, zeros, np.zeros(()), np.zeros(())]

    def decay(
        self, value: Array, grad: Array, lr: Array, weight_decay: Array
    ) -> tuple[Array, Array]:
        return value, grad + weight_decay * value

    def update(
        self,
        value: Array,
        grad: Array,
        lr: Array,
        mean: Array,
        square: Array,
        correction1: Array,
        correction2: Array,
        *,
        betas: tuple[float, float],
        eps: Array,
        weight_decay: Array,
    ) -> tuple[Array, ...]:
        beta1, beta2 = betas
        if _is_on(weight_decay):
            value, grad = self.decay(value, grad, lr, weight_decay)
        decay1, gain1, decay2, gain2, floor = _factors(beta1, beta2, grad.dtype)
        mean = _flushed(decay1 * mean + gain1 * grad)
        square = decay2 * square
        square += gain2 * grad * grad + floor
        # The same averages of a constant 1 are the bias corrections, 1 - beta**steps.
        correction1 = beta1 * correction1 + (1 - beta1)
        correction2 = beta2 * correction2 + (1 - beta2)
        root = correction2**0.5
        rate = (lr * root / correction1).astype(value.dtype)
        eps = (eps * root).astype(value.dtype)
        # In place, which spares an eager step two arrays.
        denominator, change = np.sqrt(square), rate * mean
        denominator += eps
        change /= denominator
        return value - change, mean, square, correction1, correction2


class AdamW(Adam):
    """Adam, with weight decay applied to the weights and not to their gradients."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def decay(
        self, value: Array, grad: Array, lr: Array, weight_decay: Array
    ) -> tuple[Array, Array]:
        return value * (1 - lr * weight_decay), grad


class RMSprop(Optimizer):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
        )

    def initial_state(self, parameter: Tensor) -> list[np.ndarray]:
        return [np.zeros_like(parameter.value)] * 3

    def update(
        self,
        value: Array,
        grad: Array,
        lr: Array,
        square: Array,
        mean: Array,
        velocity: Array,
        *,
        alpha: Array,
        eps: Array,
        weight_decay: Array,
        momentum: Array,
        centered: bool,
    ) -> tuple[Array, ...]:
        if _is_on(weight_decay):
            grad = grad + weight_decay * value
        square = alpha * square + (1 - alpha) * grad * grad + _NEGLIGIBLE[grad.dtype] ** 2
        variance = square
        if centered:
            mean = _flushed(mean + (1 - alpha) * (grad - mean))
            # Under a steady gradient, rounding can take the difference below 0.
            variance = np.maximum(square - mean * mean, 0)
        change = grad / (np.sqrt(variance) + eps)
        if _is_on(momentum):
            change = velocity = _flushed(momentum * velocity + change)
        return value - lr * change, square, mean, velocity


@functools.lru_cache(16)
def _factors(beta1: float, beta2: float, dtype: np.dtype) -> list[np.ndarray]:
    """Adam's constants as arrays, with which NumPy computes sooner than with Python's floats."""
    numbers = beta1, 1 - beta1, beta2, 1 - beta2, _NEGLIGIBLE[dtype] ** 2
    return [np.array(number, dtype) for number in numbers]


def _is_on(setting: Array) -> bool:
    """Under fit_many, a setting that differs between the optimisers is a Tensor."""
    return not isinstance(setting, float) or setting != 0


def _flushed(moment: Array) -> Array:
    """Round away, in place, what is left of a long-decayed moment before it turns subnormal."""
    negligible = _NEGLIGIBLE[moment.dtype]
    moment += negligible
    moment -= negligible
    return moment
