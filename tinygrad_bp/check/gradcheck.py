"""gradcheck: compare the derivatives that backward gives with finite differences."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..core import Shape, Tensor, as_tensor, enable_grad
from ..core.tape import ancestors
from ..core.tensor import gradients, passed_by_value
from ..core.trees import leaves, named_leaves, rebuild, tree_map
from ..transforms import vjp
from .differences import Slope, measure, measure_carefully

Function = Callable[..., list[Tensor]]


@dataclass(frozen=True, repr=False)
class GradCheck:
    """The outcome of a check. After a failure, the other fields describe the worst element."""

    ok: bool
    message: str
    order: int
    input: str | None = None
    index: Shape | None = None
    analytic: float | None = None
    numeric: float | None = None
    kink: bool = False

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self.message


def gradcheck(f: Callable[..., Any], *inputs: Any, order: int = 1, rtol: float = 1e-7) -> GradCheck:
    """Check the derivatives of f(*inputs) up to `order`, 1 or 2, in float64.

    An input may be a number, an array, a Tensor, or lists, tuples and dicts of them, and so may
    the result. Integers, such as labels, are passed as they are, unless no input is a float.
    """
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}")
    given = [np.array(x) if _is_numbers(x) else x for x in inputs]
    flat = leaves(given)
    chosen = _positions(flat, "f") or _positions(flat, "iu")
    if not chosen:
        raise TypeError("gradcheck needs an input that is a number or an array of numbers")
    paths = [path for i, x in enumerate(given) for path, _ in named_leaves(x, f"input {i}")]
    names = [
        f"{paths[i]} ({flat[i].name})" if isinstance(flat[i], Tensor) and flat[i].name else paths[i]
        for i in chosen
    ]
    point = [np.array(_bare(flat[i]), np.float64) for i in chosen]

    def first(*values: Tensor) -> list[Tensor]:
        # Copies, which unlike leaves may be updated in place.
        swapped = dict(zip(chosen, map(passed_by_value, values), strict=True))
        result = f(*rebuild(given, (swapped.get(i, x) for i, x in enumerate(flat))))
        return leaves(tree_map(as_tensor, result))

    def second(*values: Tensor) -> list[Tensor]:
        # The seeds are inputs too, since a rule must be differentiable in the gradient it gets.
        pull_back = vjp(first, *values[: len(point)])[1]
        return list(pull_back(list(values[len(point) :])))

    with enable_grad():
        check = _Check(first, point)
        originals = {flat[i].node for i in chosen if isinstance(flat[i], Tensor)}
        if originals & set(ancestors(check.output.node)):
            raise ValueError("f reads an input from outside; make it use its own arguments")
        failure = check.failure(names, 1, rtol)
        if failure is None and order == 2:
            seeds = [_random(shape) if shape else np.ones(()) for shape in check.shapes]
            names += ["the seed of backward"] * len(seeds)
            failure = _Check(second, point + seeds).failure(names, 2, rtol)
    if failure is not None:
        return failure
    count = sum(x.size for x in point)
    return GradCheck(True, f"gradcheck passed to order {order} at all {count} elements", order)


class _Mismatch(NamedTuple):
    """The greater is the worse. Smoothness comes first, since a kink excuses any gap."""

    is_smooth: bool
    gap: float
    which: int  # of the inputs
    element: Shape


class _Check:
    """One function at one point. Its outputs are mixed with random weights into one number."""

    def __init__(self, function: Function, point: list[np.ndarray]) -> None:
        self.function, self.point = function, point
        self.inputs = [Tensor(x, requires_grad=True) for x in point]
        outputs = function(*self.inputs)
        self.shapes = [y.shape for y in outputs]
        self.output: Any = np.concatenate([y.astype(np.float64).ravel() for y in outputs])
        self.weights = _random(self.output.shape)
        self.value = self.evaluate(point)
        if not np.array_equal(self.evaluate(point), self.value, equal_nan=True):
            raise ValueError("f gives two results for one input; fix its seed, or call eval()")
        self.noise = self._rounding_noise()

    def evaluate(self, point: list[np.ndarray]) -> np.ndarray:
        outputs = self.function(*map(Tensor, point))
        return np.concatenate([y.numpy().ravel() for y in outputs], dtype=np.float64)

    def analytic(self, weights: np.ndarray) -> list[np.ndarray]:
        found = gradients(self.output, weights, False)
        return [found[x.node].value if x.node in found else np.zeros(x.shape) for x in self.inputs]

    def _rounding_noise(self) -> float:
        """Each step's rounding error, carried to the output. It allows for float32 inside f."""
        values = {node: node.arrays[0] for node in ancestors(self.output.node) if node.arrays}
        values |= {x.node: x.value for x in self.inputs}
        found = gradients(self.output, self.weights, False, wanted=values)
        with np.errstate(all="ignore"):
            effects = [
                np.finfo(node.dtype).eps * np.ravel(found[node].value * value)
                for node, value in values.items()
                if node in found
            ]
        spread = np.concatenate([np.zeros(1), *effects])
        return 4 * float(np.linalg.norm(spread[np.isfinite(spread)]))

    def change(self, which: int, index: Shape, step: float) -> np.ndarray:
        moved = list(self.point)
        moved[which] = moved[which].copy()
        moved[which][index] += step
        with np.errstate(all="ignore"):
            return self.evaluate(moved) - self.value

    def numeric(self, which: int, index: Shape, weights: np.ndarray, careful: bool) -> Slope:
        def change(step: float) -> float:
            return self.change(which, index, step) @ weights

        at = float(self.point[which][index])
        if careful:
            return measure_carefully(change, at, self.noise)
        return measure(change, 2.0**-12 * max(abs(at), 1), self.noise)

    def failure(self, names: list[str], order: int, rtol: float) -> GradCheck | None:
        mismatches = []
        for which, gradient in enumerate(self.analytic(self.weights)):
            for index in np.ndindex(gradient.shape):
                for careful in (False, True):
                    slope = self.numeric(which, index, self.weights, careful)
                    gap = abs(gradient[index] - slope.value)
                    allowed = rtol * abs(slope.value) + slope.rounding
                    if np.isfinite(allowed) and gap <= allowed:
                        break
                else:
                    gap = np.nan_to_num(gap, nan=np.inf)
                    mismatches.append(_Mismatch(not slope.is_kink, gap, which, index))
        if not mismatches:
            return None
        worst = max(mismatches)
        return self._describe(names, order, worst.which, worst.element)

    def _worst_output(self, which: int, index: Shape) -> int:
        """Halve the outputs, keeping the half that disagrees more, until one is left."""

        def gap(part: np.ndarray) -> float:
            weights = np.zeros_like(self.weights)
            weights[part] = self.weights[part]
            slope = self.numeric(which, index, weights, careful=True)
            return np.nan_to_num(abs(self.analytic(weights)[which][index] - slope.value), nan=9e99)

        suspects = np.arange(self.value.size)
        while len(suspects) > 1:
            suspects = max(np.array_split(suspects, 2), key=gap)
        return int(suspects[0])

    def _describe(self, names: list[str], order: int, which: int, index: Shape) -> GradCheck:
        output = self._worst_output(which, index)
        weights = np.where(np.arange(self.value.size) == output, self.weights, 0)
        analytic = float(self.analytic(weights)[which][index] / weights[output])
        slope = self.numeric(which, index, weights / weights[output], careful=True)

        part, place = [(i, at) for i, s in enumerate(self.shapes) for at in np.ndindex(s)][output]
        what = f"the gradient of {names[part]}" if order == 2 else "the result"
        if order == 1 and len(self.shapes) > 1:
            what += f" [{part}]"
        if place:
            what += f" at index {place}"
        message = (
            f"gradcheck failed at order {order} for {names[which]}, worst at index {index}, where "
            f"it is {self.point[which][index]:.10g}. For the slope of {what}, backward gives "
            f"{analytic:.10g} and finite differences give {slope.value:.10g}."
        )
        if slope.is_kink:
            # Adding 0 turns -0.0 into 0.0.
            left, right = (round(slope.value + side * slope.jump, 6) + 0 for side in (-0.5, 0.5))
            message += (
                f" This point is a kink or a jump, with slope {left:g} on its left and {right:g} "
                "on its right, so there is no derivative to check. Move the input a little."
            )
        elif not np.isfinite(slope.value):
            message += " The function is not finite on both sides of this point."
        return GradCheck(
            ok=False,
            message=message,
            order=order,
            input=names[which],
            index=index,
            analytic=analytic,
            numeric=slope.value,
            kink=slope.is_kink,
        )


def _random(shape: Shape) -> np.ndarray:
    """Never near 0, which would hide an output, nor 1, which would hide a rule that ignores it."""
    rng = np.random.default_rng(0)
    return rng.uniform(1.2, 2.4, shape) * rng.choice([-1, 1], shape)


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(x, Real) for x in leaves(value))


def _positions(values: list, kinds: str) -> list[int]:
    return [
        i
        for i, x in enumerate(values)
        if isinstance(x, Tensor | np.ndarray | Real) and np.asarray(_bare(x)).dtype.kind in kinds
    ]


def _bare(value: Any) -> Any:
    return value.numpy() if isinstance(value, Tensor) else value
