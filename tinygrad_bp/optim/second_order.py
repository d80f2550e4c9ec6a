"""Optimisers that use curvature. They try many weights in each step, so `fit` drives them.

Both lower loss + weight_decay / 2 * sum(weights ** 2), as SGD's weight decay does.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from ..core import Tensor
from .optimizers import Optimizer, _require


class Objective(Protocol):
    """The loss on all the rows, as a function of one vector of weights."""

    def loss(self, weights: np.ndarray) -> float: ...

    def loss_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]: ...

    def normal_equations(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Gauss-Newton matrix and the gradient."""


# Told of each new set of weights and its loss. It answers whether to go on.
Accept = Callable[[np.ndarray, float], bool]


class SecondOrder(Optimizer):
    """A subclass supplies `minimize`."""

    def __init__(
        self, params: Iterable[Tensor], *, weight_decay: float = 0.0, tolerance: float = 1e-10
    ) -> None:
        """Training ends when a step gains less than `tolerance`, as a share of what is left."""
        self.weight_decay = _require("weight_decay", weight_decay)
        self.tolerance = _require("tolerance", tolerance)
        super().__init__(params, lr=1.0)

    def step(self, closure: object = None) -> None:
        raise TypeError(f"{type(self).__name__} has no step(); pass it to tb.fit as optimizer=")

    def minimize(self, objective: Objective, weights: np.ndarray, accept: Accept) -> None:
        """Improve on the weights until they converge, or until `accept` says to stop."""
        raise NotImplementedError

    def _penalty(self, weights: np.ndarray) -> float:
        return self.weight_decay / 2 * float(weights @ weights)

    def _has_converged(self, before: float, after: float) -> bool:
        return before - after <= self.tolerance * abs(before)


class LevenbergMarquardt(SecondOrder):
    """Damped Gauss-Newton steps, for a sum of squared errors and up to a few thousand weights."""

    MOST_WEIGHTS = 4000  # a matrix of 128 MB, which takes about a second to solve

    def minimize(self, objective: Objective, weights: np.ndarray, accept: Accept) -> None:
        with _blas_threads(self, len(weights)):
            self._descend(objective, weights, accept)

    def _descend(self, objective: Objective, weights: np.ndarray, accept: Accept) -> None:
        cost = objective.loss(weights) + self._penalty(weights)
        damping = 0.0
        while True:
            matrix, gradient = objective.normal_equations(weights)
            gradient = gradient + self.weight_decay * weights
            if not gradient.any():
                return
            diagonal = matrix.diagonal() + self.weight_decay
            scale = diagonal.max()
            # The floor keeps the matrix regular where the weights are redundant.
            damping = max(damping or scale / 10, scale * 1e-14)
            growth = 2.0
            while True:
                np.fill_diagonal(matrix, diagonal + damping)
                step = np.linalg.solve(matrix, -gradient)
                trial = weights + step
                loss = objective.loss(trial)
                if (lower := loss + self._penalty(trial)) < cost:
                    break
                damping, growth = damping * growth, growth * 2
                if not damping < scale * 1e14:  # even the shortest step gains nothing
                    return
            # Nielsen's rule: the nearer the gain came to its forecast, the less damping is needed.
            quality = min((cost - lower) / (step @ (damping * step - gradient) / 2), 1.0)
            damping *= max(1 / 3, 1 - (2 * quality - 1) ** 3)
            if not accept(trial, loss) or self._has_converged(cost, lower):
                return
            weights, cost = trial, lower


class LBFGS(SecondOrder):
    """SciPy's limited-memory BFGS, for any smooth loss."""

    def minimize(self, objective: Objective, weights: np.ndarray, accept: Accept) -> None:
        from scipy.optimize import OptimizeResult, minimize

        cost = objective.loss(weights) + self._penalty(weights)

        def cost_and_gradient(trial: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = objective.loss_and_gradient(trial)
            if not np.isfinite(loss):
                # SciPy's line search would give up at a NaN, but it backs away from a rise.
                return cost + abs(cost) + 1, np.zeros_like(gradient)
            return loss + self._penalty(trial), gradient + self.weight_decay * trial

        def after_step(intermediate_result: OptimizeResult) -> None:  # SciPy goes by this name
            nonlocal cost
            trial, lower = intermediate_result.x.copy(), float(intermediate_result.fun)
            if not accept(trial, lower - self._penalty(trial)) or self._has_converged(cost, lower):
                raise StopIteration
            cost = lower

        # SciPy's own tests of convergence are absolute, and would end a small loss too soon.
        options = {"ftol": 0, "gtol": 0, "maxiter": np.inf, "maxfun": np.inf, "maxls": 50}
        with _blas_threads(self, len(weights)):
            minimize(
                cost_and_gradient,
                weights,
                jac=True,
                method="L-BFGS-B",
                callback=after_step,
                options=options,
            )


def _blas_threads(optimizer: SecondOrder, weights: int) -> Any:
    """A block in which BLAS keeps to one thread, unless the problem is large.

    On a busy machine, waiting for its threads made small problems nine times slower.
    """
    return _thread_pools(type(optimizer).__name__).limit(
        limits=1 if weights < 1000 else None, user_api="blas"
    )


@functools.cache
def _thread_pools(_kind: str) -> Any:
    """Finding them is slow, so it is done once for each optimiser: L-BFGS loads another BLAS."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
