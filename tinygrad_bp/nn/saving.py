"""A state_dict as a safetensors file, which PyTorch can read and write too."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..core import as_tensor
from ..files import replacing


def save(state_dict: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write named arrays or Tensors. If that fails, any earlier file stays as it was."""
    import safetensors.numpy

    if not isinstance(state_dict, Mapping):
        raise TypeError(f"save takes model.state_dict(), not a {type(state_dict).__name__}")
    # `numpy` copies in C order; safetensors would scramble any other.
    arrays = {name: as_tensor(value).numpy() for name, value in state_dict.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays))


def load(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Read named arrays, for `Module.load_state_dict`."""
    import safetensors.numpy

    try:
        return safetensors.numpy.load(Path(path).read_bytes())
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not a whole safetensors file: {error}") from error
    except KeyError as error:
        raise ValueError(f"{path} holds {error} numbers, which NumPy lacks; use float32") from error
