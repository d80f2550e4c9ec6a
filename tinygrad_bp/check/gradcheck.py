"""gradcheck: compare the derivatives of both modes with finite differences."""

import contextlib
import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..core import Shape, Tensor, as_tensor, enable_grad
from ..core.evaluator import EVALUATOR, Evaluator
from ..core.modes import setting
from ..core.tape import ancestors
from ..core.tensor import gradients, passed_by_value
from ..core.trees import leaves, named_leaves, rebuild, tree_map
from ..transforms import jvp, vjp
from .differences import Slope, measure, measure_carefully
from .outside import name_of, read_from_outside, standing_for

MOST_ELEMENTS = {1: 3000, 2: 100}  # that are checked one by one, at each order
MOST_KINKS = 8  # in one array, before the search for a wrong rule among them ends
STEP = 2.0**-12
PLAIN_GAP = 0.01  # of a slope; rounding excuses more only after a second look
LEAST_SLOPE = 1e-3  # that fails the check if rounding hides it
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
    """Check the derivatives of f(*inputs) up to `order`, 1 or 2, in float64 and in both modes.

    It checks the inputs, and every other Tensor that requires grad and that f reads, such as a
    model's parameters. An input may be a number, an array, a Tensor, or lists, tuples and dicts of
    them, and so may the result. Integers are passed as they are, unless nothing else is a float.
    """
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}")
    # Under an evaluator of its own, a jitted f runs eagerly, which shows each step's rounding.
    with enable_grad(), setting(EVALUATOR, Evaluator()):
        call = _Call(f, inputs)
        point, names = call.point(), call.names()
        check = _Check(call, point, names, order=1)
        failure, modes = check.failure(rtol), "backward and forward mode"
        try:
            failure = check.failure(rtol, forward=True) if failure is None else failure
        except TypeError as error:  # a custom rule may take only arrays
            modes = f"backward only, since forward mode raises {error!r:.100}"

        def second(*values: Tensor) -> list[Tensor]:
            # The seeds are inputs too, since a rule must be differentiable in the gradient it gets.
            pull_back = vjp(call, *values[: len(point)])[1]
            return list(pull_back(list(values[len(point) :])))

        if failure is None and order == 2:
            seeds = [_random(shape) if shape else np.ones(()) for shape in check.shapes]
            all_names = names + ["the seed of backward"] * len(seeds)
            failure = _Check(second, point + seeds, all_names, order=2).failure(rtol)
    if failure is not None:
        return failure
    count = sum(x.size for x in point)
    how = "at all" if count <= MOST_ELEMENTS[order] else "along random directions through all"
    what = f"{count} elements of {len(point)} {'array' if len(point) == 1 else 'arrays'}"
    return GradCheck(True, f"gradcheck passed to order {order} {how} {what}, in {modes}", order)


class _Call:
    """f as a function of all that is checked: its chosen inputs, then the Tensors from outside."""

    def __init__(self, f: Callable[..., Any], inputs: tuple) -> None:
        self.f, self.inputs = f, [np.array(x) if _is_numbers(x) else x for x in inputs]
        self.flat = leaves(self.inputs)
        self.chosen = _positions(self.flat, "f")
        integers = [] if self.chosen else _positions(self.flat, "iu")
        self.outside: list[Tensor] = []
        # Integers may be indices into a parameter. If they are not, f may need them as Tensors.
        with contextlib.suppress(*[Exception] if integers else []):
            self._look_outside()
        if integers and not self.outside:
            self.chosen = integers
            self._look_outside()
        if not self.chosen and not self.outside:
            raise TypeError("gradcheck needs an input of numbers, or a Tensor that requires grad")

    def _look_outside(self) -> None:
        point = self.point()
        self.read = read_from_outside(lambda: self._on_inputs([Tensor(x, True) for x in point]))
        self.outside = [tensor for tensor in self.read if tensor.requires_grad]

    def point(self) -> list[np.ndarray]:
        values = [*(self.flat[i] for i in self.chosen), *self.outside]
        return [np.array(_bare(x), np.float64) for x in values]

    def names(self) -> list[str]:
        pairs = [pair for i, x in enumerate(self.inputs) for pair in named_leaves(x, f"input {i}")]
        return [
            f"{path} ({x.name})" if isinstance(x, Tensor) and x.name else path
            for path, x in (pairs[i] for i in self.chosen)
        ] + [name_of(tensor, self.f, self.inputs) for tensor in self.outside]

    def _on_inputs(self, values: Sequence[Tensor]) -> list[Tensor]:
        # Copies, which unlike leaves may be updated in place.
        swapped = dict(zip(self.chosen, map(passed_by_value, values), strict=True))
        result = self.f(*rebuild(self.inputs, (swapped.get(i, x) for i, x in enumerate(self.flat))))
        return [passed_by_value(y) for y in leaves(tree_map(as_tensor, result))]

    def __call__(self, *values: Tensor) -> list[Tensor]:
        count = len(self.chosen)
        with standing_for(self.read, dict(zip(self.outside, values[count:], strict=True))):
            return self._on_inputs(values[:count])


class _Cause(enum.IntEnum):
    """Of a gap between two slopes. Only a wrong rule is sure to be a mistake."""

    ROUNDING = 1
    KINK = 2
    WRONG_RULE = 3


class _Mismatch(NamedTuple):
    """The greater is the worse."""

    cause: _Cause
    gap: float
    which: int  # of the inputs
    element: int


class _Check:
    """One function at one point. Its outputs are mixed with random weights into one number."""

    def __init__(
        self, function: Function, point: list[np.ndarray], names: list[str], order: int
    ) -> None:
        self.function, self.point, self.names, self.order = function, point, names, order
        self.inputs = [Tensor(x, requires_grad=True) for x in point]
        outputs = function(*self.inputs)
        self.shapes = [y.shape for y in outputs]
        self.output: Any = np.concatenate([y.astype(np.float64).ravel() for y in outputs])
        self.weights = _random(self.output.shape)
        self.weights[:1] = -abs(self.weights[:1])  # or a rule that drops the sign could pass
        self.value = self.evaluate(point)
        if not np.array_equal(self.evaluate(point), self.value, equal_nan=True):
            raise ValueError("f gives two results for one input; fix its seed, or call eval()")
        self.noise = self._rounding_noise(self.weights)
        self.gradients = self.analytic(self.weights)
        self.has_failed = False  # after which no second look is worth its cost

    def evaluate(self, point: list[np.ndarray]) -> np.ndarray:
        return _joined(self.function(*map(Tensor, point)))

    def analytic(self, weights: np.ndarray) -> list[np.ndarray]:
        found = gradients(self.output, weights, False)
        return [
            found[x.node].numpy() if x.node in found else np.zeros(x.shape) for x in self.inputs
        ]

    def _rounding_noise(self, weights: np.ndarray) -> float:
        """Each step's rounding error, carried to the output. It allows for float32 inside f."""
        values = {node: node.arrays[0] for node in ancestors(self.output.node) if node.arrays}
        values |= {x.node: x.value for x in self.inputs}
        found = gradients(self.output, weights, False, wanted=values)
        with np.errstate(all="ignore"):
            effects = [
                np.finfo(node.dtype).eps * np.ravel(found[node].value * value)
                for node, value in values.items()
                if node in found
            ]
        spread = np.concatenate([np.zeros(1), *effects])
        return 4 * float(np.linalg.norm(spread[np.isfinite(spread)]))

    def along(self, which: int, direction: np.ndarray, weights: np.ndarray, forward: bool) -> float:
        """The slope that one of the two modes gives along a direction in one input."""
        if not forward:
            gradient = self.gradients if weights is self.weights else self.analytic(weights)
            return float(gradient[which][direction != 0] @ direction[direction != 0])

        def of_one(x: Tensor) -> list[Tensor]:
            return self.function(
                *(x if i == which else Tensor(y) for i, y in enumerate(self.point))
            )

        return float(_joined(jvp(of_one, [self.point[which]], [direction])[1]) @ weights)

    def numeric(
        self, which: int, direction: np.ndarray, weights: np.ndarray, careful: bool
    ) -> Slope:
        def change(step: float) -> float:
            return self._changes(which, step * direction) @ weights

        at = float(np.abs(self.point[which][direction != 0]).max())
        noise = self.noise if weights is self.weights else self._rounding_noise(weights)
        if careful:
            return measure_carefully(change, at, noise)
        return measure(change, STEP * max(at, 1), noise)

    @np.errstate(all="ignore")
    def _changes(self, which: int, move: np.ndarray) -> np.ndarray:
        moved = list(self.point)
        moved[which] = np.asarray(moved[which] + move)
        return self.evaluate(moved) - self.value

    def _second_look(self, which: int, direction: np.ndarray, forward: bool) -> _Cause | None:
        """Measure at the best step, and without the rounding of outputs that do not move."""
        weights = self.weights * (self._changes(which, direction / 64) != 0)
        slope = self.numeric(which, direction, weights, careful=True)
        gap = abs(self.along(which, direction, weights, forward) - slope.value)
        if gap > 2 * slope.doubt + PLAIN_GAP * _per_element(slope, direction):
            return _Cause.WRONG_RULE
        # An output may stand still only because it is rounded, so here all of them count.
        gap = abs(self.along(which, direction, self.weights, forward) - slope.value)
        # Among many slopes some are shallow, and those may hide if the usual one does not.
        sizes = np.abs(self.gradients[which])
        sizes = np.maximum(sizes[direction != 0], min(np.median(sizes), 1))
        size = max(abs(slope.value), float(np.linalg.norm(sizes)))
        return _Cause.ROUNDING if gap > max(size / 10, LEAST_SLOPE) else None

    def _direction(self, which: int, elements: np.ndarray) -> np.ndarray:
        direction = np.zeros(self.point[which].shape)
        direction.flat[elements] = _random(elements.shape, seed=1) if len(elements) > 1 else 1
        return direction

    def _mismatches(
        self, which: int, elements: np.ndarray, rtol: float, forward: bool
    ) -> Iterator[_Mismatch]:
        """Check some elements together. If they disagree, halve them until one is left."""
        direction = self._direction(which, elements)
        analytic = self.along(which, direction, self.weights, forward)
        for careful in (False, True):
            slope = self.numeric(which, direction, self.weights, careful)
            gap, allowed = abs(analytic - slope.value), rtol * abs(slope.value) + slope.rounding
            is_allowed = np.isfinite(allowed) and gap <= allowed
            if is_allowed or (len(elements) > 1 and slope.is_sure_of(gap)):  # its halves will tell
                break
        cause: _Cause | None = None
        if not is_allowed and len(elements) == 1:
            cause = _Cause.KINK if slope.is_kink else _Cause.WRONG_RULE
        elif is_allowed:
            is_plain = gap > max(PLAIN_GAP, rtol) * _per_element(slope, direction)
            if is_plain and not self.has_failed:
                cause = self._second_look(which, direction, forward)
        if len(elements) > 1 and (not is_allowed or cause is _Cause.WRONG_RULE):
            for half in np.array_split(elements, 2):
                yield from self._mismatches(which, half, rtol, forward)
        if cause:  # even of several, since rounding may hide in each half what shows in both
            steepest = elements[np.abs(self.gradients[which].flat[elements]).argmax()]
            self.has_failed |= cause is _Cause.WRONG_RULE
            yield _Mismatch(cause, np.nan_to_num(gap, nan=np.inf), which, steepest)

    def failure(self, rtol: float, forward: bool = False) -> GradCheck | None:
        one_by_one = not forward and sum(x.size for x in self.point) <= MOST_ELEMENTS[self.order]
        mismatches: list[_Mismatch] = []
        for which, gradient in enumerate(self.gradients):
            groups = np.arange(gradient.size)[:, None] if one_by_one else _by_size(gradient)
            found = (m for group in groups for m in self._mismatches(which, group, rtol, forward))
            for count, mismatch in enumerate(found):
                mismatches.append(mismatch)
                if not one_by_one and (mismatch.cause is _Cause.WRONG_RULE or count > MOST_KINKS):
                    break
        return self._describe(max(mismatches), forward) if mismatches else None

    def _worst_output(self, which: int, direction: np.ndarray, forward: bool) -> int:
        """Halve the outputs, keeping the half that disagrees more, until one is left."""

        def gap(part: np.ndarray) -> float:
            weights = np.zeros_like(self.weights)
            weights[part] = self.weights[part]
            analytic = self.along(which, direction, weights, forward)
            slope = self.numeric(which, direction, weights, careful=False)
            if slope.value != analytic and not slope.is_sure_of(abs(analytic - slope.value)):
                slope = self.numeric(which, direction, weights, careful=True)
            return np.nan_to_num(abs(analytic - slope.value), nan=9e99)

        suspects = np.arange(self.value.size)
        while len(suspects) > 1:
            suspects = max(np.array_split(suspects, 2), key=gap)
        return int(suspects[0])

    def _describe(self, mismatch: _Mismatch, forward: bool) -> GradCheck:
        which, name = mismatch.which, self.names[mismatch.which]
        direction = self._direction(which, np.array([mismatch.element]))
        index = tuple(map(int, np.unravel_index(mismatch.element, direction.shape)))
        output = self._worst_output(which, direction, forward)
        weights = np.where(np.arange(self.value.size) == output, self.weights, 0)
        analytic = self.along(which, direction, weights, forward) / weights[output]
        slope = self.numeric(which, direction, weights / weights[output], careful=True)

        part, place = [(i, at) for i, s in enumerate(self.shapes) for at in np.ndindex(s)][output]
        what = f"the gradient of {self.names[part]}" if self.order == 2 else "the result"
        if self.order == 1 and len(self.shapes) > 1:
            what += f" [{part}]"
        if place:
            what += f" at {place}"
        # pytest cuts the middle out of what is longer than 240 characters.
        mode = "forward mode" if forward else "backward"
        numbers = f"{mode} gives {analytic:.10g} and finite differences give {slope.value:.10g}"
        reason = f"{numbers}, as the slope of {what}"
        is_kink = slope.is_kink and mismatch.cause is not _Cause.ROUNDING
        if mismatch.cause is _Cause.ROUNDING:
            reason = (
                "its slope cannot be checked, since rounding in f is larger than the change that a "
                "step makes. Check the parts of f by themselves"
            )
        elif is_kink:
            # Adding 0 turns -0.0 into 0.0.
            left, right = (round(slope.value + side * slope.jump, 6) + 0 for side in (-0.5, 0.5))
            reason = (
                f"it is at a kink or a jump, with slope {left:g} on its left and {right:g} on its "
                "right. Move it a little"
            )
        elif not np.isfinite(slope.value):
            reason = "the function is not finite on both sides of it"
        message = (
            f"gradcheck failed at order {self.order} for {name} at index {index}, where it is "
            f"{self.point[which][index]:.6g}: {reason}."
        )
        numbers_found = float(analytic), slope.value
        return GradCheck(False, message, self.order, name, index, *numbers_found, is_kink)


def _by_size(gradient: np.ndarray) -> list[np.ndarray]:
    """Groups of elements within a factor of 1000, so that no steep one hides a shallow one."""
    with np.errstate(divide="ignore"):
        levels = np.nan_to_num(np.floor(np.log10(np.abs(gradient.ravel(), dtype=float)) / 3))
    return [np.flatnonzero(levels == level) for level in np.unique(levels)[::-1]]


def _per_element(slope: Slope, direction: np.ndarray) -> float:
    """About what each element adds to the slope along a random direction."""
    return abs(slope.value) / np.sqrt(np.count_nonzero(direction))


def _joined(outputs: list[Tensor]) -> np.ndarray:
    return np.concatenate([y.numpy().ravel() for y in outputs], dtype=np.float64)


def _random(shape: Shape, seed: int = 0) -> np.ndarray:
    """Never near 0, which would hide an output, nor 1, which would hide a rule that ignores it."""
    rng = np.random.default_rng(seed)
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
