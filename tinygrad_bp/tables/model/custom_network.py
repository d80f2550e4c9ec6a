"""A user's own architecture: a Python file that defines `build(inputs, outputs)`."""

import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ... import nn
from ...core import Tensor, no_grad


@dataclass(frozen=True)
class ModelFile:
    """Calling this runs the file, and gives the network that it builds."""

    path: Path

    def __call__(self, inputs: int, outputs: int, seed: int = 0) -> nn.Module:
        if not self.path.is_file():
            raise FileNotFoundError(f"there is no model file {self.path}")
        with self._running():
            build = runpy.run_path(str(self.path)).get("build")
        if not callable(build):
            raise ValueError(f"{self.path} defines no function build(inputs, outputs)")
        nn.manual_seed(seed)
        with self._running():
            model = build(inputs, outputs)
        if not isinstance(model, nn.Module):
            raise TypeError(f"build in {self.path} gave a {type(model).__name__}, not an nn.Module")
        if not model.parameters():
            raise ValueError(f"the network in {self.path} has no parameters to train")
        with self._running(), no_grad():
            shape = np.shape(model.eval()(Tensor(np.zeros((3, inputs)))))
        if shape != (3, outputs):
            raise ValueError(
                f"the network in {self.path} turns shape {(3, inputs)} into {shape}, "
                f"but this table needs {(3, outputs)}"
            )
        return model.train()

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Run the user's code, and report any fault in it as bad input, with its line."""
        folder = str(self.path.resolve().parent)
        sys.path.insert(0, folder)  # as Python does for a script, so it can import its neighbours
        try:
            yield
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {f.lineno}" for f in frames if f.filename == str(self.path)]
            where = f"{self.path}{lines[-1] if lines else ''}"
            raise ValueError(f"{where}: {type(error).__name__}: {error}") from error
        finally:
            sys.path.remove(folder)
