"""Optimisers that use curvature. They try many weights in each step, so they are given the loss.

Both lower loss + weight_decay / 2 * sum(weights ** 2), as SGD's weight decay does.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ..core import as_tensor, enable_grad
from .optimizer import Optimizer, Params
from .quasi_newton import Memory, lbfgs_steps
from .state_checks import require_entries, require_kind


class Objective(Protocol):
    """The loss on all the rows, as a function of one vector of weights."""

    def loss(self, weights: np.ndarray) -> float: ...

    def loss_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]: ...

    def normal_equations(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Gauss-Newton matrix and the gradient."""


# Told of each new set of weights and its loss. It answers whether to go on.
Accept = Callable[[np.ndarray, float], bool]


class SecondOrder(Optimizer):
    """A subclass supplies `minimize`, and has the options `weight_decay` and `tolerance`.

    Training ends when a step gains less than `tolerance`, as a share of what is left.
    """

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        if self.param_groups:
            raise ValueError(f"{type(self).__name__} moves all its weights as one, in one group")
        super().add_param_group(param_group)

    def step(self, closure: Any = None) -> Any:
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

    MAX_WEIGHTS = 4000  # a matrix of 128 MB, which takes about a second to solve

    def __init__(
        self, params: Params, *, weight_decay: float = 0.0, tolerance: float = 1e-10
    ) -> None:
        super().__init__(params, 1.0, weight_decay=weight_decay, tolerance=tolerance)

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
            forecast = step @ (damping * step - gradient) / 2
            gain_ratio = min((cost - lower) / forecast, 1.0)
            damping *= max(1 / 3, 1 - (2 * gain_ratio - 1) ** 3)
            if not accept(trial, loss) or self._has_converged(cost, lower):
                return
            weights, cost = trial, lower


class LBFGS(SecondOrder):
    """Limited-memory BFGS, for any smooth loss.

    `step` takes PyTorch's options. `fit` runs SciPy's method, which takes only the last two.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        *,
        weight_decay: float = 0.0,
        tolerance: float = 1e-10,
    ) -> None:
        super().__init__(
            params,
            lr,
            max_iter=max_iter,
            max_eval=max_iter * 5 // 4 if max_eval is None else max_eval,
            tolerance_grad=tolerance_grad,
            tolerance_change=tolerance_change,
            history_size=history_size,
            line_search_fn=line_search_fn,
            weight_decay=weight_decay,
            tolerance=tolerance,
        )
        self._memory = Memory()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take up to max_iter steps, and return the loss from before them.

        The closure clears the gradients, computes the loss, calls backward and returns the loss.
        """
        if closure is None:
            raise TypeError("LBFGS.step needs a closure that computes the loss and calls backward")
        losses: list[Any] = []

        def cost_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            self._write(weights)
            with enable_grad():
                loss = closure()
            if loss is None:
                raise TypeError("the closure must return the loss")
            if not losses:
                losses.append(loss)
            gradient = _joined(
                [np.zeros(p.shape) if p.grad is None else p.grad for p in self.params]
            )
            # As in SGD, a parameter with no gradient does not decay.
            decaying = weights * _joined(
                [np.full(p.shape, p.grad is not None) for p in self.params]
            )
            cost = as_tensor(loss).item() + self._penalty(decaying)
            return cost, gradient + self.weight_decay * decaying

        # It works on a copy, so that after an error the weights and the memory still agree.
        weights, memory = _joined(self.params), copy.copy(self._memory)
        try:
            weights = lbfgs_steps(cost_and_gradient, weights, memory, self.param_groups[0])
            self._memory = memory
        finally:
            self._write(weights)
        return losses[0]

    def _write(self, weights: np.ndarray) -> None:
        ends = np.cumsum([p.size for p in self.params])
        for parameter, part in zip(self.params, np.split(weights, ends[:-1]), strict=True):
            parameter.assign(part.reshape(parameter.shape))

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "memory": dataclasses.asdict(self._memory)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        require_kind(self, state_dict)
        require_entries(state_dict, ["memory"])
        memory = Memory(**copy.deepcopy(state_dict["memory"]))
        super().load_state_dict(state_dict)
        self._memory = memory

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
        self._memory = Memory()  # what `step` had learned was of other weights


def _joined(arrays: Sequence[Any]) -> np.ndarray:
    return np.concatenate([as_tensor(array).numpy().ravel() for array in arrays], dtype=float)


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
