"""One random program, run eagerly, interpreted and natively, and against finite differences."""

from typing import Any

import numpy as np

import tinygrad_bp as tb

from .programs import Program
from .rig import targets, watched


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
    return not is_single and _slope_agrees(program, total, rng)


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
    return True
