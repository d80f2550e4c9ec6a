"""What an op does with its arguments first: copy the caller's arrays, and match scalars' dtypes."""

from typing import Any

import numpy as np

from . import primitives as ops
from .alternatives import NO_COMPLEX, NO_SPARSE
from .frames import numbers_in
from .op import Recordable

NUMBERS = (float, int, bool)
SUPPORTED = "fd?bhilqBHILQ"  # dtypes, by their characters
_COMMON = {np.ndarray, np.float64, np.float32, np.int64, list, *NUMBERS}


def copy_in(data: Any, dtype: Any = None) -> np.ndarray:
    """Copy the caller's data, which they may go on to change."""
    array = np.array(data if type(data) in _COMMON else _unwrapped(data), dtype)
    require_supported(array.dtype)
    return array


def _unwrapped(data: Any) -> Any:
    """Other packages' arrays are told by their names, since those are slow to import."""
    kind = type(data)
    if kind.__name__ == "MaskedArray":
        raise TypeError("a Tensor cannot hold a masked array; fill its gaps first")
    if kind.__module__.startswith("scipy.sparse"):
        raise TypeError(f"a Tensor cannot hold a {kind.__name__}. {NO_SPARSE}")
    return numbers_in(data) if hasattr(kind, "__pandas_priority__") else data


def require_supported(dtype: np.dtype) -> None:
    if dtype.char not in SUPPORTED:
        advice = f". {NO_COMPLEX}" if dtype.kind == "c" else ""
        raise TypeError(f"a Tensor holds float32, float64, integers or bools, not {dtype}{advice}")
    if not dtype.isnative:
        raise TypeError(
            f"a Tensor holds numbers in this machine's byte order, not {dtype}; "
            f"convert them with astype(np.{dtype.name})"
        )


def match_scalars(args: tuple, arrays: list) -> tuple | None:
    """Give scalars the dtype of their float partner, so that `x / mask.sum()` stays float32.

    Arrays outrank scalar Tensors, which outrank NumPy's scalars. None means nothing to change.
    """
    if len({array.dtype for array in arrays if type(array) not in NUMBERS}) == 1:
        return None
    floats = [
        (bool(array.shape), isinstance(arg, Recordable) or bool(array.shape), array.dtype)
        for arg, array in zip(args, arrays, strict=True)
        if type(array) not in NUMBERS and array.dtype.kind == "f"
    ]
    if not floats:
        return None
    dtype = max(floats)[2]
    matched, changed = list(args), False
    for i, array in enumerate(arrays):
        if type(array) not in NUMBERS and not array.shape and array.dtype not in (dtype, bool):
            matched[i], changed = ops.astype(args[i], dtype=dtype), True
    return tuple(matched) if changed else None
