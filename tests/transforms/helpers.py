"""What the tests of the transforms share."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tests.functions.calls import TRACEABLE, Call
from tests.op_cases import CASES
from tinygrad_bp.core.trees import leaves


def native(f):
    """Call f until machine code has stood in for it. For functions that keep no state."""
    compiled = tb.jit(f, backend="native")

    def call(*args):
        compiled(*args)
        result = compiled(*args)
        assert compiled.backend == "native"
        return result

    return call


each_way = pytest.mark.parametrize("wrap", [lambda f: f, native], ids=["eager", "native"])


def array(value):
    return value.numpy() if isinstance(value, tb.Tensor) else np.asarray(value)


def assert_same(found, expected):
    """Trees of equal shapes and dtypes, and of values equal up to rounding."""
    for a, b in zip(leaves(found), leaves(expected), strict=True):
        if a is None or b is None:
            assert a is b
        elif array(b).dtype.kind == "f":
            np.testing.assert_allclose(array(a), array(b), 1e-10, 1e-12, False, strict=True)
        else:
            np.testing.assert_array_equal(array(a), array(b), strict=True)


def _names():
    rng = np.random.default_rng(0)
    shapes = {"x": (2, 4), "y": (4,), "z": (2, 4), "s": (), "m": (2, 3, 4), "v": (4,), "w": (2,)}
    shapes |= {"t": (2, 4, 3), "a": (2, 4, 4), "b": (2, 4, 2), "c": (4,)}
    names = {
        name: np.array(rng.uniform(0.3, 2.8, shape) * rng.choice([-1, 1], shape))
        for name, shape in shapes.items()
    }
    names["a"] = names["a"] / 8 + 3 * np.eye(4)
    return names | {"axis": -1, "axes": 0, "i": 2, "j": -3, "k": 1, "n": 2, "keep": False}


def _of_case(case):
    def function(*arrays):
        supply = iter(arrays)
        args = [next(supply) if isinstance(arg, np.ndarray) else arg for arg in case.args]
        return case.op(*args, **case.params)

    arrays = [arg for arg in case.args if isinstance(arg, np.ndarray)]
    return pytest.param(function, arrays, id=str(case))


def _of_call(expression):
    call = Call(expression, _names())
    return pytest.param(call, list(call.arrays.values()), id=expression)


each_function = pytest.mark.parametrize(
    ("function", "arrays"), [*map(_of_case, CASES), *map(_of_call, TRACEABLE)]
)
