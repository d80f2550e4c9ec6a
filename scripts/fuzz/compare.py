"""One random program, run eagerly, interpreted and natively, and against finite differences."""

from typing import Any

import numpy as np

import tinygrad_bp as tb

from .nests import Nests
from .programs import Program
from .rig import targets, watched
from .updates import check_updates

_USUAL_SIZE = 300  # of the values on the way to a result


@np.errstate(all="ignore")
def check(seed: int) -> bool:
    """Raise AssertionError on any disagreement. Return whether finite differences could judge."""
    program, rng = Program(seed), np.random.default_rng([seed, 1])
    weights = [rng.integers(1, 4, item.value.shape).astype(float) for item in program.outputs]

    def total(values: dict) -> Any:
        outputs = [values[id(item)] for item in program.outputs]
        return sum(
            np.sum(y * w) for y, w in zip(outputs, weights, strict=True) if y.dtype.kind == "f"
        )

    def step(inputs: list) -> list:
        values = program.run(inputs)
        if getattr(loss := total(values), "requires_grad", False):
            loss.backward()
        outputs = [values[id(item)].detach() for item in program.outputs]
        for x, new in [(values[id(x)], values[id(new)].detach()) for x, new in program.updates]:
            x.assign(new)
        return outputs

    def results(backend: str) -> list[tuple[np.ndarray, bool]]:
        inputs = [tb.Tensor(x.value, x.value.dtype.kind == "f") for x in program.inputs]
        outputs = tb.jit(step, backend=backend)(inputs)
        return [
            *((y.numpy(), item.exact) for y, item in zip(outputs, program.outputs, strict=True)),
            *((x.numpy(), True) for x in inputs),
            *((x.grad.numpy(), False) for x in inputs if x.grad is not None),
        ]

    expected, interpreted = results("eager"), results("numpy")
    with watched(
        program.pick([*targets().values()]), program.pick([1, 2, 3]), program.pick([False, True])
    ):
        native = results("native")
    scale = max(np.abs(a[np.isfinite(a)].astype(float)).max(initial=1) for a, _ in expected)
    is_single = any(item.value.dtype == np.float32 for item in program.items)
    for found in interpreted, native:
        for (actual, _), (wanted, exact) in zip(found, expected, strict=True):
            if exact:
                np.testing.assert_array_equal(actual, wanted, strict=True)
            else:
                # Rounding decides between 0 * inf and tiny * inf, so the two count as one.
                actual, wanted = (np.where(np.isfinite(a), a, np.nan) for a in (actual, wanted))
                tolerance = scale * (3e-4 if is_single else 1e-12)
                np.testing.assert_allclose(actual, wanted, 0, tolerance, strict=True)
    _check_vmap(program, rng, 3e-4 if is_single else 1e-12)
    _check_nest(rng, program.pick([*targets().values()]))
    check_updates(np.random.default_rng([seed, 2]))
    return not is_single and _slope_agrees(program, total, rng)


def _check_vmap(program: Program, rng: np.random.Generator, tolerance: float) -> None:
    """Beside a loop, with some inputs mapped. Each example shuffles the elements."""
    axes = [0 if i == 0 or rng.random() < 0.5 else None for i in range(len(program.inputs))]
    rng.shuffle(axes)
    arguments = [
        tb.Tensor(
            x.value if axis is None else [x.value, rng.permuted(x.value[None])[0]],
            dtype=x.value.dtype,
        )
        for x, axis in zip(program.inputs, axes, strict=True)
    ]

    def outputs(*inputs: Any) -> list:
        values = program.run(list(inputs))
        return [values[id(item)] for item in program.outputs]

    rows = [
        outputs(*(x if axis is None else x[i] for x, axis in zip(arguments, axes, strict=True)))
        for i in range(2)
    ]
    for stack, *looped in zip(tb.vmap(outputs, axes)(*arguments), *rows, strict=True):
        actual, wanted = (
            np.where(np.isfinite(a), a, np.nan)
            for a in (stack.numpy(), np.stack([y.numpy() for y in looped]))
        )
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=_USUAL_SIZE)
        np.testing.assert_allclose(actual, wanted, 0, scale * tolerance, strict=True)


def _check_nest(rng: np.random.Generator, target: Any) -> None:
    """Transforms within transforms, on each back end, beside plain loops and reverse mode."""
    nests = Nests(rng)
    nest = nests.draw(rng.choice([1, 2, 3], p=[0.3, 0.5, 0.2]))
    columns = nests.shape[1]
    point = [tb.Tensor(rng.uniform(-1, 1, shape)) for shape in (nests.shape, (columns, columns))]
    expected = nest.plain(*point).numpy()
    found = [tb.jit(nest.transformed, backend=backend)(*point) for backend in ("eager", "numpy")]
    with watched(target):
        found.append(tb.jit(nest.transformed, backend="native")(*point))
    for actual in found:
        np.testing.assert_allclose(actual.numpy(), expected, 0, 1e-9, equal_nan=False, strict=True)


def _slope_agrees(program: Program, total: Any, rng: np.random.Generator) -> bool:
    """Compare along a random line, at a point that is moved off the kinks."""
    start = [x.value for x in program.inputs]
    start = [x + rng.uniform(0.1, 0.4, x.shape) if x.dtype.kind == "f" else x for x in start]
    lines = [rng.normal(size=x.shape) for x in start]

    def along(t: Any) -> Any:
        points = zip(start, lines, strict=True)
        inputs = [x + t * line if x.dtype.kind == "f" else tb.Tensor(x) for x, line in points]
        return tb.Tensor(0.0) + total(program.run(inputs))

    middle, slope = (t.item() for t in tb.value_and_grad(along)(0.0))
    left, right = ((along(tb.Tensor(h)).item() - middle) / h for h in (-1e-6, 1e-6))
    noise = 1e-5 * (1 + abs(slope)) + 1e-8 * abs(middle)
    if not abs(left - right) < 10 * noise:  # not finite, or not smooth
        return False
    np.testing.assert_allclose(slope, (left + right) / 2, 0, noise)
    forward = tb.jvp(along, (0.0,), (1.0,))[1].item()
    np.testing.assert_allclose(forward, slope, 0, 1e-4 * noise)
    return True
