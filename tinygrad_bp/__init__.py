"""A small autograd engine on NumPy that trains small networks in native vector code."""

import importlib
from typing import Any

from . import functions
from .core import (
    Tensor,
    composite,
    detect_anomaly,
    enable_grad,
    no_grad,
    primitive,
)

__version__ = "0.2.0"

# Each of these loads its module on first use, which keeps `import tinygrad_bp` quick.
_LAZY = {
    **dict.fromkeys(["grad", "value_and_grad", "vjp", "jvp", "vmap"], "transforms"),
    **dict.fromkeys(["jacobian", "jacfwd", "jacrev", "hessian"], "transforms"),
    **dict.fromkeys(["scan", "cond", "while_loop"], "transforms"),
    "TraceError": "purity",
    "audit": "auditing.audit",
    "derive": "derivation.derive",
    "draw": "viz.draw",
    "composite_scores": "tables.prepare.weighting",
    "fit": "training.fit",
    "fit_many": "training.many",
    "gradcheck": "check.gradcheck",
    "jit": "staging.jit",
    "trace": "graph.tracing",
    "load_predictor": "tables.model.file_format",
    "read_table": "tables.read.table",
    "save_predictor": "tables.model.file_format",
    "train_table": "tables.model.run",
}


def __getattr__(name: str) -> Any:
    if name in ("nn", "optim", "random"):
        return importlib.import_module(f".{name}", __name__)
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f".{_LAZY[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY, "nn", "optim", "random"})
