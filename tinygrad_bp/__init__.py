"""A small autograd engine on NumPy that trains small networks in native vector code."""

import importlib
from typing import Any

from . import functions
from .core import (
    Tensor,
    TraceError,
    composite,
    detect_anomaly,
    enable_grad,
    no_grad,
    primitive,
)
from .transforms import grad, hessian, jacobian, jvp, value_and_grad, vjp

# Each of these loads its module on first use, which keeps `import tinygrad_bp` quick.
_LAZY = {
    "audit": "auditing.audit",
    "draw": "viz.draw",
    "composite_scores": "tables.prepare.weighting",
    "fit": "training.fit",
    "gradcheck": "check.gradcheck",
    "jit": "staging.jit",
    "load_predictor": "tables.model.file_format",
    "read_table": "tables.read.table",
    "save_predictor": "tables.model.file_format",
    "train_table": "tables.model.run",
}


def __getattr__(name: str) -> Any:
    if name in ("nn", "optim"):
        return importlib.import_module(f".{name}", __name__)
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_LAZY[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY, "nn", "optim"})
