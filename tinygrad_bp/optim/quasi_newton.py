"""Limited-memory BFGS on one vector of weights.

These are algorithms 7.4 and 7.5 of Nocedal and Wright's "Numerical Optimization", with the first
step and the rules for stopping that PyTorch's options describe.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .line_search import Trial, WolfeSearch

LossAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]

_LEAST_CURVATURE = 1e-10  # a pair with less would make the estimate nearly singular


# With no __dict__ it is opaque to fit_many, so optimisers with different pasts stack.
@dataclass(slots=True)
class Memory:
    """What earlier steps showed of the curvature. Its fields are rebound and never written to."""

    pairs: tuple[tuple[np.ndarray, np.ndarray], ...] = ()  # a step, and its change of gradient
    last: tuple[np.ndarray, np.ndarray] | None = None  # a step, and the gradient before it

    def add_pair(self, gradient: np.ndarray, history_size: int) -> None:
        """Note the gradient that the last step has led to."""
        if self.last is not None:
            step, before = self.last
            change = gradient - before
            if step @ change > _LEAST_CURVATURE:
                self.pairs = (*self.pairs, (step, change))[-history_size:]

    def direction(self, gradient: np.ndarray) -> np.ndarray:
        """The estimate of Newton's step, by the two-loop recursion."""
        direction, alphas = -gradient, []
        for step, change in reversed(self.pairs):
            alphas.append(step @ direction / (step @ change))
            direction -= alphas[-1] * change
        if self.pairs:
            step, change = self.pairs[-1]
            direction *= step @ change / (change @ change)
        for step, change in self.pairs:
            direction += (alphas.pop() - change @ direction / (step @ change)) * step
        return direction


def lbfgs_steps(
    function: LossAndGradient, weights: np.ndarray, memory: Memory, options: Mapping[str, Any]
) -> np.ndarray:
    """The weights after as many steps as the options of LBFGS allow."""
    loss, gradient = function(weights)
    spare_calls, tolerance = options["max_eval"] - 1, options["tolerance_change"]
    for steps_left in reversed(range(options["max_iter"])):
        if np.abs(gradient).max() <= options["tolerance_grad"]:
            break
        length = options["lr"]
        if memory.last is None:  # nothing is known yet of the problem's scale
            length *= min(1.0, 1 / float(np.abs(gradient).sum()))
        memory.add_pair(gradient, options["history_size"])
        direction = memory.direction(gradient)
        memory.last = length * direction, gradient
        start = Trial(0.0, loss, float(gradient @ direction), gradient)
        if start.slope > -tolerance:
            break
        evaluate = _along(function, weights, direction)
        if options["line_search_fn"] is not None:
            search = WolfeSearch(evaluate, start, spare_calls)
            end = search.run(length, float(np.abs(direction).max()))
            spare_calls -= search.retries
        elif steps_left:
            end = evaluate(length)
        else:  # the next call begins by measuring there
            return weights + length * direction
        spare_calls -= 1
        step = end.length * direction
        memory.last = step, gradient
        weights, loss, gradient = weights + step, end.loss, end.gradient
        has_stalled = np.abs(step).max() <= tolerance or abs(loss - start.loss) < tolerance
        if has_stalled or spare_calls <= 0:
            break
    return weights


def _along(
    function: LossAndGradient, weights: np.ndarray, direction: np.ndarray
) -> Callable[[float], Trial]:
    def evaluate(length: float) -> Trial:
        loss, gradient = function(weights + length * direction)
        return Trial(length, loss, float(gradient @ direction), gradient)

    return evaluate
