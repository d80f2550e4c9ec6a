"""The saved model: one safetensors file, whose JSON metadata is data and never code."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ... import nn
from ...files import replacing
from ..prepare.encoding import Categorical, Column, Numeric, units
from ..text import quoted
from .custom_network import ModelFile
from .predictor import Predictor

FORMAT = 1
MODEL = "model.safetensors"  # its name in a run's folder
_KEY = "tinygrad_bp"
_KINDS: dict[str, Any] = {"numeric": Numeric, "categorical": Categorical}


def save_predictor(
    predictor: Predictor, path: str | os.PathLike[str], run: dict[str, Any] | None = None
) -> None:
    """Write a predictor. `run` is a free record of how it was made."""
    network = predictor.network
    architecture: dict[str, Any] = {"kind": "custom"}
    if _is_plain_mlp(network):
        assert isinstance(network, nn.MLP)
        architecture = {
            "kind": "mlp",
            "sizes": [int(size) for size in network.sizes],
            "activation": network.activation,
            "dtype": network.parameters()[0].dtype.name,
        }
    metadata = {
        "format": FORMAT,
        "architecture": architecture,
        "inputs": [_described(column) for column in predictor.inputs],
        "targets": [_described(column) for column in predictor.targets],
        "columns": predictor.columns,
        "missing": predictor.missing,
        "bands": predictor.bands,
        "probe": _probe(predictor).tolist(),
        "run": run or {},
    }
    # safetensors writes an array's memory as it lies, whatever its strides.
    tensors = {name: np.asarray(a, order="C") for name, a in network.state_dict().items()}
    data = safetensors.numpy.save(tensors, {_KEY: json.dumps(metadata, allow_nan=False)})
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def load_predictor(
    path: str | os.PathLike[str], model: str | os.PathLike[str] | None = None
) -> Predictor:
    """Read a saved predictor. A custom architecture needs the path of its `model` file again."""
    path = Path(path, MODEL) if Path(path).is_dir() else path
    metadata = read_metadata(path)
    try:
        state = safetensors.numpy.load_file(path)
        inputs, targets = ([_column(**c) for c in metadata[k]] for k in ("inputs", "targets"))
        widths = len(units(inputs)), len(units(targets))
        custom = metadata["architecture"]["kind"] == "custom"
        network = None if custom else _build_mlp(metadata["architecture"], state, widths)
        probe = np.array(metadata["probe"], float).reshape(-1, widths[1])
        missing = {name: list(values) for name, values in metadata["missing"].items()}
        columns, bands = list(metadata["columns"]), [float(cut) for cut in metadata["bands"]]
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ValueError(f"{path} is damaged ({type(error).__name__}: {error})") from error

    fault = f"{path} is damaged"
    if network is None:
        if model is None:
            raise ValueError(f"{path} holds a custom network; give its --model file again")
        network = ModelFile(Path(model))(*widths)
        fault = f"{model} does not build the network that {path} was trained with"
    try:
        network.load_state_dict(state)
    except ValueError as error:
        raise ValueError(f"{fault}: {error}") from error
    predictor = Predictor(network, inputs, targets, columns, missing, bands)
    outputs = _probe(predictor)
    if outputs.shape != probe.shape or not np.allclose(outputs, probe, rtol=1e-4, atol=1e-4):
        raise ValueError(f"{fault}: its outputs are not those that were recorded")
    return predictor


def read_metadata(path: str | os.PathLike[str]) -> dict[str, Any]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no saved model {path}")
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = json.loads((file.metadata() or {})[_KEY])
        version = metadata["format"]
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is cut short, or is not a saved model ({error})") from error
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is a safetensors file, but not a tinygrad-bp model") from error
    if version != FORMAT:
        raise ValueError(
            f"{path} has format {quoted(version)}, and this release reads format {FORMAT}; "
            "upgrade tinygrad-bp"
        )
    return metadata


def _is_plain_mlp(network: nn.Module) -> bool:
    """Whether sizes, activation and dtype say all that there is to say about a network."""
    if type(network) is not nn.MLP:
        return False
    plain = nn.MLP(network.sizes, network.activation, 0)
    same_layers = list(map(type, network)) == list(map(type, plain))
    return same_layers and _shapes(network.state_dict()) == _shapes(plain.state_dict())


def _shapes(state: dict[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in state.items()}


def _build_mlp(
    architecture: dict[str, Any], state: dict[str, np.ndarray], widths: tuple[int, int]
) -> nn.Module:
    sizes, dtype = architecture["sizes"], architecture["dtype"]
    if architecture["kind"] != "mlp" or dtype not in ("float32", "float64"):
        raise ValueError("the architecture is of an unknown kind")
    # Before anything is allocated, since the sizes could be any numbers at all.
    shapes = [state[f"{2 * layer}.weight"].shape for layer in range(len(sizes) - 1)]
    if shapes != list(zip(sizes[1:], sizes, strict=False)) or (sizes[0], sizes[-1]) != widths:
        raise ValueError("the layer sizes do not fit the weights and the columns")
    return nn.MLP(sizes, architecture["activation"], 0, dtype=dtype)


def _described(column: Column) -> dict[str, Any]:
    return {"kind": type(column).__name__.lower(), **dataclasses.asdict(column)}


def _column(kind: str, **fields: Any) -> Column:
    column = _KINDS[kind](**fields)
    if isinstance(column, Numeric):
        numbers = [column.mean, column.scale, column.fill, column.low, column.high]
        sound = np.isfinite(numbers).all() and column.scale > 0
    else:
        # The labels must be strings, with no repeats.
        sound = sorted(column.labels) == sorted(set(map(str, column.labels)))
    if not (sound and isinstance(column.name, str)):
        raise ValueError(f"the encoding of {quoted(column.name)} is impossible")
    return column


def _probe(predictor: Predictor) -> np.ndarray:
    """The outputs for four fixed rows, which show whether a network was rebuilt rightly."""
    width = len(predictor.input_labels)
    return predictor.outputs(np.sin(np.arange(1.0, 4 * width + 1)).reshape(4, width))
