"""Random nests of transforms, each beside the same function in plain Python and reverse mode.

Every function maps a state, of one shape, and a matrix of weights to a new state. All are smooth
and gentle, so that two right evaluations agree closely.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import tinygrad_bp as tb

Function = Callable[[Any, Any], Any]


class Nest(NamedTuple):
    transformed: Function
    plain: Function


def _alike(function: Function) -> Nest:
    return Nest(function, function)


class Nests:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.shape = int(rng.choice([1, 2, 3, 9])), int(rng.choice([1, 2, 3, 5]))
        self.used: set[str] = set()

    def draw(self, depth: int, is_pulled_back: bool = False) -> Nest:
        """Backward cannot pass through a traced while_loop, so none goes where it would have to."""
        if not depth:
            return self.leaf()
        makers = [self.vmap, self.jvp, self.scan, self.cond, self.grad]
        if not is_pulled_back:
            makers.append(self.while_loop)
        make = makers[self.rng.integers(len(makers))]
        self.used.add(make.__name__)
        return make(self.draw(depth - 1, is_pulled_back or make == self.grad))

    def leaf(self) -> Nest:
        rows = self.rng.integers(self.shape[0], size=self.shape[0])
        leaves: list[Function] = [
            lambda x, w: np.tanh(x @ w),
            lambda x, w: (x * w[0]).sigmoid() - x.mean(0),
            lambda x, w: np.tanh(x[rows] * x[::-1] + w.sum()),
            lambda x, w: np.where(x > 0, np.sqrt(x + 0.5 * np.sign(x)), x * w[:, -1]),
            lambda x, w: np.tanh(x @ x.T @ x) * w.max(),
        ]
        return _alike(leaves[self.rng.integers(len(leaves))])

    def vmap(self, inner: Nest) -> Nest:
        factors = self.rng.uniform(-1, 1, (self.rng.integers(1, 4), 1, 1))
        maps_state, maps_weights = [(True, False), (False, True), (True, True)][
            self.rng.integers(3)
        ]
        axis = int(self.rng.integers(3))

        def transformed(x: Any, w: Any) -> Any:
            xs = np.moveaxis(x * factors, 0, axis) if maps_state else x
            axes = axis if maps_state else None, 0 if maps_weights else None
            mapped = tb.vmap(inner.transformed, axes, -1)
            return mapped(xs, w * factors if maps_weights else w).mean(-1)

        def plain(x: Any, w: Any) -> Any:
            pairs = [(x * f if maps_state else x, w * f if maps_weights else w) for f in factors]
            return sum(inner.plain(*pair) for pair in pairs) / len(factors)

        return Nest(transformed, plain)

    def jvp(self, inner: Nest) -> Nest:
        def transformed(x: Any, w: Any) -> Any:
            value, slope = tb.jvp(inner.transformed, (x, w), (0.5 * x, w.T))
            return np.tanh(value + slope)

        def plain(x: Any, w: Any) -> Any:
            value, pull_back = tb.vjp(inner.plain, x, w)
            (slope,) = tb.vjp(pull_back, np.ones(self.shape))[1]((0.5 * x, w.T))
            return np.tanh(value + slope)

        return Nest(transformed, plain)

    def grad(self, inner: Nest) -> Nest:
        def using(function: Function) -> Function:
            def slopes(x: Any, w: Any) -> Any:
                of_x, of_w = tb.grad(lambda x, w: (function(x, w) ** 2).mean(), (0, 1))(x, w)
                return np.tanh(of_x + of_w[0] + x)

            return slopes

        return Nest(using(inner.transformed), using(inner.plain))

    def scan(self, inner: Nest) -> Nest:
        inputs = self.rng.uniform(-1, 1, (self.rng.integers(4), self.shape[1]))
        reverse, order = bool(self.rng.integers(2)), np.arange(1.0, len(inputs) + 1)

        def transformed(x: Any, w: Any) -> Any:
            def step(carry: dict, row: Any) -> tuple:
                new = inner.transformed(carry["now"] + row, w)
                return {"before": carry["now"], "now": new}, (new * carry["before"]).sum(0)

            last, ys = tb.scan(step, {"now": x, "before": -x}, inputs @ w, reverse=reverse)
            return np.tanh(last["now"] + order @ ys / 10)

        def plain(x: Any, w: Any) -> Any:
            now, before, total = x, -x, 0
            for i in range(len(inputs))[:: -1 if reverse else 1]:
                new = inner.plain(now + inputs[i] @ w, w)
                now, before, total = new, now, total + order[i] * (new * before).sum(0)
            return np.tanh(now + total / 10)

        return Nest(transformed, plain)

    def cond(self, inner: Nest) -> Nest:
        threshold = self.rng.uniform(-0.3, 0.3)

        def other(x: Any, w: Any) -> Any:  # NaN wherever it is not taken
            return x * np.sqrt(1 + np.sign(threshold - x[0, 0]) * (2 + w[0, 0] ** 2)) / 2

        return Nest(
            lambda x, w: tb.cond(x[0, 0] > threshold, inner.transformed, other, x, w),
            lambda x, w: inner.plain(x, w) if x[0, 0] > threshold else other(x, w),
        )

    def while_loop(self, inner: Nest) -> Nest:
        def goes_on(state: tuple) -> Any:
            return state[1] < 1

        def using(function: Function, w: Any) -> Callable[[tuple], tuple]:
            return lambda state: (function(state[0], w), state[1] + 0.4 + abs(state[0][0, 0]))

        def plain(x: Any, w: Any) -> Any:
            state = x, 1.5 * x[-1, -1]
            while goes_on(state):
                state = using(inner.plain, w)(state)
            return state[0]

        def transformed(x: Any, w: Any) -> Any:
            return tb.while_loop(goes_on, using(inner.transformed, w), (x, 1.5 * x[-1, -1]))[0]

        return Nest(transformed, plain)
