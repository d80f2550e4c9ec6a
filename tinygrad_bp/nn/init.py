"""Initialisers. Each fills a Tensor and returns it; `generator` is a seed or a NumPy Generator."""

import math

import numpy as np

from ..core import Tensor
from .randomness import Seed, generator_for

_GAINS = {"linear": 1, "sigmoid": 1, "tanh": 5 / 3, "relu": 2**0.5, "selu": 3 / 4}
_GAINS |= {f"{kind}{rank}d": 1 for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights that makes up for an activation. `param` is leaky ReLU's slope."""
    gains = _GAINS | {"leaky_relu": math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))}
    if nonlinearity not in gains:
        raise ValueError(f"no gain is known for {nonlinearity!r}; use {', '.join(gains)}")
    return gains[nonlinearity]


def constant_(tensor: Tensor, val: float) -> Tensor:
    return tensor.assign(val)


def zeros_(tensor: Tensor) -> Tensor:
    return tensor.assign(0)


def ones_(tensor: Tensor) -> Tensor:
    return tensor.assign(1)


def eye_(tensor: Tensor) -> Tensor:
    if tensor.ndim != 2:
        raise ValueError(f"eye_ fills a matrix, not shape {tensor.shape}")
    return tensor.assign(np.eye(tensor.shape[0], tensor.shape[1]))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Seed = None) -> Tensor:
    return tensor.assign(generator_for(generator).uniform(a, b, tensor.shape))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Seed = None) -> Tensor:
    return tensor.assign(generator_for(generator).normal(mean, std, tensor.shape))


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Seed = None,
) -> Tensor:
    """A normal distribution confined to values from a to b."""
    from scipy.stats import truncnorm

    distribution = truncnorm((a - mean) / std, (b - mean) / std, mean, std)
    return tensor.assign(distribution.rvs(tensor.shape, generator_for(generator)))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Seed = None) -> Tensor:
    bound = gain * math.sqrt(6 / sum(_fans(tensor).values()))
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Seed = None) -> Tensor:
    return normal_(tensor, 0, gain * math.sqrt(2 / sum(_fans(tensor).values())), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Seed = None,
) -> Tensor:
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Seed = None,
) -> Tensor:
    return normal_(tensor, 0, _kaiming_deviation(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1.0, generator: Seed = None) -> Tensor:
    """Orthonormal rows or columns, whichever are fewer. Axes after the first count as one."""
    rows, columns = len(tensor), _fans(tensor)["fan_in"]
    tall = generator_for(generator).normal(size=(max(rows, columns), min(rows, columns)))
    q, r = np.linalg.qr(tall)
    q = q * np.sign(np.diag(r))  # QR's own choice of signs is not uniform
    return tensor.assign(gain * (q.T if rows < columns else q).reshape(tensor.shape))


def _fans(tensor: Tensor) -> dict[str, int]:
    if tensor.ndim < 2 or not tensor.size:
        raise ValueError(f"this initialiser needs shape (outputs, inputs, ...), not {tensor.shape}")
    return {"fan_in": tensor.size // tensor.shape[0], "fan_out": tensor.size // tensor.shape[1]}


def _kaiming_deviation(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(tensor)
    if mode not in fans:
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, slope) / math.sqrt(fans[mode])
