"""A state_dict, or a checkpoint of several, as a safetensors file.

Named arrays make a plain file, which PyTorch can read and write too. Anything nested has its arrays
under dotted names, and the rest as JSON in the file's metadata.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..core import as_tensor
from ..files import replacing

_OUTLINE = "tinygrad_bp.outline"  # the metadata's key


def save(state_dict: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write arrays, Tensors, numbers, text and None, in any nest of dicts, lists and tuples.

    If that fails, any earlier file stays as it was.
    """
    import safetensors.numpy

    if not isinstance(state_dict, Mapping):
        raise TypeError(f"save takes model.state_dict(), not a {type(state_dict).__name__}")
    arrays: dict[str, np.ndarray] = {}
    if all(isinstance(name, str) and _is_numbers(value) for name, value in state_dict.items()):
        arrays, metadata = {name: _array(value) for name, value in state_dict.items()}, None
    else:
        metadata = {_OUTLINE: json.dumps(_encode(state_dict, (), arrays))}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, metadata))


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read what `save` wrote, with arrays in place of Tensors, for `load_state_dict`."""
    import safetensors.numpy

    contents = Path(path).read_bytes()
    try:
        arrays = safetensors.numpy.load(contents)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not a whole safetensors file: {error}") from error
    except KeyError as error:
        raise ValueError(f"{path} holds {error} numbers, which NumPy lacks; use float32") from error
    metadata = _metadata(contents)
    if _OUTLINE not in metadata:
        return arrays
    try:
        return _decode(json.loads(metadata[_OUTLINE]), arrays)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged checkpoint: {error!r}") from error


def _is_numbers(value: Any) -> bool:
    """Whether it is an array, or would make one."""
    if isinstance(value, list | tuple):
        return all(map(_is_numbers, value)) and len(set(map(np.shape, value))) <= 1
    return isinstance(value, int | float) or hasattr(value, "__array__")


def _array(value: Any) -> np.ndarray:
    return as_tensor(value).numpy()  # a copy in C order; safetensors would scramble any other


def _encode(value: Any, path: tuple, arrays: dict[str, np.ndarray]) -> Any:
    """A value as JSON can hold it. Its arrays move to `arrays`, and leave their names behind."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):  # as pairs, since JSON's keys can only be text
        pairs = [
            [_encode(key, path, arrays), _encode(item, (*path, key), arrays)]
            for key, item in value.items()
        ]
        return {"dict": pairs}
    if isinstance(value, list | tuple):
        items = [_encode(item, (*path, i), arrays) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    name = ".".join(map(str, path))
    if not _is_numbers(value):
        advice = "; pass its state_dict()" if hasattr(value, "state_dict") else ""
        raise TypeError(f"cannot save {name}, which is a {type(value).__name__}{advice}")
    while name in arrays:  # keys may have dots of their own
        name += "'"
    arrays[name] = _array(value)
    return {"array": name}


def _decode(outline: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The inverse of `_encode`."""
    if isinstance(outline, list):
        return [_decode(item, arrays) for item in outline]
    if not isinstance(outline, dict):
        return outline
    if "dict" in outline:
        return dict(_decode(outline["dict"], arrays))
    if "tuple" in outline:
        return tuple(_decode(outline["tuple"], arrays))
    return arrays[outline["array"]]


def _metadata(contents: bytes) -> dict[str, str]:
    """From the header, which is JSON that follows its own length."""
    length = int.from_bytes(contents[:8], "little")
    return json.loads(contents[8 : 8 + length]).get("__metadata__") or {}
