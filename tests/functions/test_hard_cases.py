"""Expressions that other engines get wrong, with their right values and gradients."""

import json
from pathlib import Path

import numpy as np
import pytest

import tinygrad_bp as tb

CASES = json.loads(Path(__file__).with_name("gradients.json").read_text())


@pytest.mark.filterwarnings("ignore:invalid value encountered in log")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_value_and_gradients(case):
    inputs = {name: tb.Tensor(data, requires_grad=True) for name, data in case["inputs"].items()}
    value = eval(case["expr"], {"np": np, **inputs})
    value.backward()
    np.testing.assert_allclose(value.item(), case["value"], rtol=1e-12, atol=1e-14)
    for name, expected in case["grads"].items():
        found = inputs[name].grad.numpy()
        np.testing.assert_allclose(found, np.array(expected), rtol=1e-12, atol=1e-14, strict=True)
