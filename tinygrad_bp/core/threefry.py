"""Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011): random bits from a count."""

from typing import Any

import numpy as np

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def threefry(key: Any, counter: Any) -> Any:
    """From two uint64 values to one. It takes whatever has `astype` and the bit operators."""
    k0, k1 = _halves(key)
    keys = k0, k1, k0 ^ k1 ^ _PARITY
    x0, x1 = _halves(counter)
    x0, x1 = x0 + k0, x1 + k1
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            x0 += x1
            carried = x1 >> (32 - rotation)
            x1 <<= rotation
            x1 |= carried
            x1 ^= x0
        x0 += keys[group % 3]
        x1 += keys[(group + 1) % 3] + group
    return x1.astype(np.uint64) << 32 | x0.astype(np.uint64)


def _halves(word: Any) -> tuple[Any, Any]:
    return word.astype(np.uint32), (word >> 32).astype(np.uint32)
