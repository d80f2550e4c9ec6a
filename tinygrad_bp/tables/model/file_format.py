"""The saved model: one safetensors file, whose JSON metadata is data and never code."""

import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ... import nn
from ...files import replacing
from ..forecast.lags import Lags
from ..forecast.spacing import Spacing
from ..forecast.trend import Change, Detrended
from ..prepare.encoding import Categorical, Column, Numeric, units
from ..select.ensemble import Encoder, Ensemble, Features
from ..text import listed, quoted
from .custom_network import ModelFile
from .predictor import Predictor, class_counts

FORMAT = 2
MODEL = "model.safetensors"  # its name in a run's folder
_KEY = "tinygrad_bp"
_KINDS: dict[str, Any] = {"numeric": Numeric, "categorical": Categorical}
# A later release may add a key that changes predictions, so an unknown one must not be skipped.
_KEYS = {
    "format",
    "architecture",
    "inputs",
    "targets",
    "columns",
    "missing",
    "bands",
    "lags",
    "trend",
    "probe",
    "run",
}

State = dict[str, np.ndarray]


def save_predictor(
    predictor: Predictor, path: str | os.PathLike[str], run: dict[str, Any] | None = None
) -> None:
    """Write a predictor. `run` is a free record of how it was made."""
    network, forecast = predictor.network, {}
    if predictor.lags:
        forecast["lags"] = dataclasses.asdict(predictor.lags)
    if isinstance(network, Detrended):
        forecast["trend"] = {"inputs": _lists(network.inputs), "targets": _lists(network.targets)}
        network = network.network
    metadata = {
        "format": FORMAT,
        "architecture": _architecture(network),
        "inputs": [_described(column) for column in predictor.inputs],
        "targets": [_described(column) for column in predictor.targets],
        "columns": predictor.columns,
        "missing": predictor.missing,
        "bands": predictor.bands,
        **forecast,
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
        network = _build(metadata["architecture"], state, widths, class_counts(targets))
        probe = np.array(metadata["probe"], float).reshape(-1, widths[1])
        missing = {name: list(values) for name, values in metadata["missing"].items()}
        columns, bands = list(metadata["columns"]), [float(cut) for cut in metadata["bands"]]
        lags = _lags(metadata["lags"], inputs, targets) if "lags" in metadata else None
        changes = _changes(metadata["trend"], widths) if "trend" in metadata else None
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
    network = Detrended(network, *changes) if changes else network
    predictor = Predictor(network, inputs, targets, columns, missing, bands, lags)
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
    if version not in (1, FORMAT):
        raise ValueError(
            f"{path} has format {quoted(version)}, and this release reads formats 1 and {FORMAT}; "
            "use a newer release"
        )
    if version == 1:  # which format 2 only adds to, and whose unknown keys mean nothing
        return {key: value for key, value in metadata.items() if key in _KEYS} | {"format": FORMAT}
    if unknown := sorted(metadata.keys() - _KEYS):
        raise ValueError(f"{path} has {listed(unknown)}, which only a newer release reads")
    return metadata


def _architecture(network: nn.Module) -> dict[str, Any]:
    if _is_plain_mlp(network):
        return {"kind": "mlp", **_layers(network)}
    if type(network) is not Ensemble:
        return {"kind": "custom"}
    members = zip(network.members, network.reads, network.shares, strict=True)
    return {
        "kind": "ensemble",
        "encoders": {name: [f.curve for f in own] for name, own in network.encoders.items()},
        "members": [{"encoder": e, "share": share, **_layers(mlp)} for mlp, e, share in members],
    }


def _layers(mlp: Any) -> dict[str, Any]:
    sizes, dtype = [int(size) for size in mlp.sizes], mlp.parameters()[0].dtype.name
    return {"sizes": sizes, "activation": mlp.activation, "dtype": dtype}


def _is_plain_mlp(network: nn.Module) -> bool:
    """Whether sizes, activation and dtype say all that there is to say about a network."""
    if type(network) is not nn.MLP:
        return False
    plain = nn.MLP(network.sizes, network.activation, 0)
    same_layers = list(map(type, network)) == list(map(type, plain))
    return same_layers and _shapes(network.state_dict()) == _shapes(plain.state_dict())


def _shapes(state: State) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in state.items()}


def _build(
    architecture: dict[str, Any], state: State, widths: tuple[int, int], classes: list[int]
) -> nn.Module | None:
    """A network of the right shape for the state, or None if it is a custom one."""
    kind, (inputs, outputs) = architecture["kind"], widths
    if kind == "custom":
        return None
    if kind == "mlp":
        return _build_mlp(architecture, state, "", widths)
    if kind != "ensemble":
        raise ValueError("the architecture is of an unknown kind")
    encoders = {
        name: Encoder(
            _build_features(curve, state, f"encoders.{name}.{k}.", inputs)
            for k, curve in enumerate(curves)
        )
        for name, curves in architecture["encoders"].items()
    }
    members, reads, shares = [], [], []
    for k, member in enumerate(architecture["members"]):
        width = sum(len(features.source) for features in encoders[member["encoder"]])
        members.append(_build_mlp(member, state, f"members.{k}.", (width, outputs)))
        reads.append(member["encoder"])
        shares.append(float(member["share"]))
    if min(shares) <= 0 or not np.isclose(sum(shares), 1):
        raise ValueError("the members' shares are not positive parts of 1")
    return Ensemble(encoders, members, reads, shares, classes)


def _build_features(curve: str, state: State, prefix: str, inputs: int) -> Features:
    source, origin, width = (state[prefix + name] for name in ("source", "origin", "width"))
    is_alike = source.shape == origin.shape == width.shape == (len(source),)
    if not (is_alike and np.isin(source, range(inputs)).all() and (width > 0).all()):
        raise ValueError(f"the features {prefix[:-1]} are impossible")
    return Features(curve, source, origin, width)


def _build_mlp(
    layers: dict[str, Any], state: State, prefix: str, widths: tuple[int, int]
) -> nn.MLP:
    sizes, dtype = layers["sizes"], layers["dtype"]
    if dtype not in ("float32", "float64"):
        raise ValueError("the weights are of an unknown type")
    # Before anything is allocated, since the sizes could be any numbers at all.
    shapes = [state[f"{prefix}{2 * layer}.weight"].shape for layer in range(len(sizes) - 1)]
    if shapes != list(zip(sizes[1:], sizes, strict=False)) or (sizes[0], sizes[-1]) != widths:
        raise ValueError("the layer sizes do not fit the weights and the columns")
    return nn.MLP(sizes, layers["activation"], 0, dtype=dtype)


def _described(column: Column) -> dict[str, Any]:
    return {"kind": type(column).__name__.lower(), **dataclasses.asdict(column)}


def _column(kind: str, **fields: Any) -> Column:
    column = _KINDS[kind](**fields)
    if isinstance(column, Numeric):
        numbers = [column.mean, column.scale, column.fill, column.low, column.high]
        sound = np.isfinite(numbers).all() and column.scale > 0
        sound &= column.decimal in ("", "point", "comma")
        sound &= column.day_first in (None, True, False) and isinstance(column.unit, str)
    else:
        # The labels must be strings, with no repeats.
        sound = sorted(column.labels) == sorted(set(map(str, column.labels)))
        if column.numeric:
            sound &= bool(np.isfinite(np.array(column.labels, float)).all())
    if not (sound and isinstance(column.name, str)):
        raise ValueError(f"the encoding of {quoted(column.name)} is impossible")
    return column


def _lags(fields: dict[str, Any], inputs: list[Column], targets: list[Column]) -> Lags:
    spacing = Spacing(**fields["spacing"]) if fields.get("spacing") else None
    if spacing and not (spacing.step > 0 and re.fullmatch("(?=.*1)[01]{7}", spacing.weekdays)):
        raise ValueError("the spacing is impossible")
    lags = dataclasses.replace(Lags(**fields), spacing=spacing)
    sound = 1 <= lags.count <= len(inputs) and list(lags.inputs) == [c.name for c in inputs]
    if not (sound and {target.name for target in targets} <= set(lags.columns)):
        raise ValueError("the lags do not fit the columns")
    return lags


def _lists(change: Change) -> dict[str, list[float]]:
    return {name: array.tolist() for name, array in change._asdict().items()}


def _changes(trend: dict[str, Any], widths: tuple[int, int]) -> list[Change]:
    changes = []
    for side, width in zip(("inputs", "targets"), widths, strict=True):
        source, *numbers = np.reshape([trend[side][name] for name in Change._fields], (4, width))
        if not np.isin(source, range(widths[0])).all():
            raise ValueError("the trend is impossible")
        changes.append(Change(source.astype(int), *numbers))
    return changes


def _probe(predictor: Predictor) -> np.ndarray:
    """The outputs for four fixed rows, which show whether a network was rebuilt rightly."""
    width = len(predictor.input_labels)
    return predictor.outputs(np.sin(np.arange(1.0, 4 * width + 1)).reshape(4, width))
