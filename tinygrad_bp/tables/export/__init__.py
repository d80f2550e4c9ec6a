"""A predictor in forms that run without this package: ONNX, a workbook, or equations."""

import importlib
import os
from pathlib import Path

from ...files import replacing, suffix_of
from ..model.predictor import Predictor
from .translation import network_steps

# Each suffix's module, which is loaded only if it is needed.
_WRITERS = {".onnx": "onnx_file", ".xlsx": "workbook", ".md": "equations"}


def export_predictor(
    predictor: Predictor, path: str | os.PathLike[str], force: bool = False
) -> None:
    """Write a predictor, with its whole encoding, in the format that the suffix names.

    Without `force`, only an earlier ONNX export is overwritten. A workbook may well be the table,
    and equations may have been edited.
    """
    path = Path(path)
    name = _WRITERS[suffix_of(path, list(_WRITERS))]
    try:
        writer = importlib.import_module(f".{name}", __name__)
    except ModuleNotFoundError as error:
        if error.name != "onnx":
            raise
        raise ValueError("ONNX export needs one more package: pip install onnx") from error
    if not force and path.is_file() and not (name == "onnx_file" and writer.wrote(path)):
        raise FileExistsError(
            f"{path} exists; choose another --out, or give --force to overwrite it"
        )
    content = writer.render(predictor, network_steps(predictor))
    with replacing(path) as scratch:
        scratch.write_bytes(content)
