"""The values that an optimiser's options may have, wherever they are set."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

# PyTorch acts on these when they are set, so to take one for a mere label would mislead.
_UNSUPPORTED = ("amsgrad", "dampening", "decoupled_weight_decay", "differentiable", "maximize")


def checked_option(name: str, value: Any) -> Any:
    """The value in its usual type, if it is sound."""
    return _CHECKS[name](name, value) if name in _CHECKS else value


def checked_label(name: str, value: Any) -> Any:
    """The value of a group's entry that is no option of its optimiser."""
    if name in _UNSUPPORTED and value:
        raise ValueError(f"the option {name!r} is not supported; leave it out")
    return value


def _number(name: str, value: float, below: float = math.inf) -> float:
    if not 0 <= value < below:
        raise ValueError(f"{name} must be at least 0 and below {below}, not {value}")
    return float(value)


def _count(name: str, value: int) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")
    return int(value)


def _betas(name: str, value: Any) -> tuple[float, ...]:
    if np.shape(value) != (2,):
        raise ValueError(f"{name} must be two numbers, not {value!r}")
    return tuple(_number("each beta", beta, below=1) for beta in value)


def _line_search(name: str, value: str | None) -> str | None:
    if value not in (None, "strong_wolfe"):
        raise ValueError(f"{name} must be None or 'strong_wolfe', not {value!r}")
    return value


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(["lr", "momentum", "weight_decay", "eps", "alpha"], _number),
    **dict.fromkeys(["tolerance", "tolerance_grad", "tolerance_change"], _number),
    **dict.fromkeys(["max_iter", "max_eval", "history_size"], _count),
    "betas": _betas,
    "line_search_fn": _line_search,
}
