"""A comparison for tests that make tens of thousands of them."""

import numpy as np


def assert_allclose(found, expected, rtol, atol):
    """NumPy's, with strict=True. It is slow, so it gets only what is not plainly close."""
    is_alike = found.shape == expected.shape and found.dtype == expected.dtype
    if not (is_alike and np.isclose(found, expected, rtol, atol).all()):
        np.testing.assert_allclose(found, expected, rtol, atol, strict=True)
