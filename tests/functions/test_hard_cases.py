"""Expressions that other engines get wrong, with their right values and gradients."""

import json
from pathlib import Path

import numpy as np
import pytest

import tinygrad_bp as tb

CASES = json.loads(Path(__file__).with_name("gradients.json").read_text())


def by_backward(function, arrays):
    inputs = {name: tb.Tensor(x, requires_grad=True) for name, x in arrays.items()}
    value = function(inputs)
    value.backward()
    return value, {name: x.grad for name, x in inputs.items()}


def compiled(function, arrays):
    return tb.jit(tb.value_and_grad(function))(arrays)


@pytest.mark.filterwarnings("ignore:invalid value encountered in log", "ignore:.*native")
@pytest.mark.parametrize("differentiate", [by_backward, compiled])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_value_and_gradients(case, differentiate):
    def function(inputs):
        return eval(case["expr"], {"np": np, **inputs})

    arrays = {name: np.array(data) for name, data in case["inputs"].items()}
    if differentiate is compiled and case["name"] == "index_boolean_mask":
        with pytest.warns(UserWarning, match=r"eagerly.*x\[mask\]"):
            value, gradients = compiled(function, arrays)
    else:
        value, gradients = differentiate(function, arrays)
    np.testing.assert_allclose(value.item(), case["value"], rtol=1e-12, atol=1e-14)
    for name, expected in case["grads"].items():
        found = gradients[name].numpy()
        np.testing.assert_allclose(found, np.array(expected), rtol=1e-12, atol=1e-14, strict=True)
