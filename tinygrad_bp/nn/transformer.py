"""The block that a Transformer's encoder repeats."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Array, Tensor, as_tensor
from .activations import gelu, relu
from .attention import MultiheadAttention
from .dense import Linear
from .module import Module, require_positive
from .normalization import LayerNorm
from .randomness import Dropout, Seed, generator_for

Activation = Callable[[Tensor], Tensor]


def _exact_gelu(x: Tensor) -> Tensor:
    """The form that PyTorch means by "gelu", and that its weights were trained with."""
    return gelu(x, "none")


_ACTIVATIONS: dict[str, Activation] = {"relu": relu, "gelu": _exact_gelu}


class TransformerEncoderLayer(Module):
    """Self-attention and then a network of two layers, each added to its own input.

    It keeps the shape (length, rows, d_model), and takes masks as MultiheadAttention does. A
    LayerNorm follows each sum or, with `norm_first`, opens each branch.
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool | None = None,
        norm_first: bool = False,
        bias: bool = True,
        *,
        seed: Seed = None,
        dtype: Any = np.float64,
    ) -> None:
        require_positive(d_model=d_model, nhead=nhead, dim_feedforward=dim_feedforward)
        if not callable(activation) and activation not in _ACTIVATIONS:
            raise ValueError(f"activation is 'relu', 'gelu' or a function, not {activation!r}")
        rng = generator_for(seed)
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first, seed=rng, dtype=dtype
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias, seed=rng, dtype=dtype)
        self.dropout = Dropout(dropout, seed=rng)
        self.linear2 = Linear(dim_feedforward, d_model, bias, seed=rng, dtype=dtype)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.dropout1 = Dropout(dropout, seed=rng)
        self.dropout2 = Dropout(dropout, seed=rng)
        self.activation = activation if callable(activation) else _ACTIVATIONS[activation]
        self.norm_first = norm_first

    def forward(
        self,
        src: Array,
        src_mask: Array | None = None,
        src_key_padding_mask: Array | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            attended, _ = self.self_attn(
                x,
                x,
                x,
                key_padding_mask=src_key_padding_mask,
                need_weights=False,
                attn_mask=src_mask,
                is_causal=is_causal,
            )
            return self.dropout1(attended)

        x = as_tensor(src)
        if self.norm_first:
            x = x + attend(self.norm1(x))
            return x + self._feed_forward(self.norm2(x))
        x = self.norm1(x + attend(x))
        return self.norm2(x + self._feed_forward(x))

    def _feed_forward(self, x: Tensor) -> Tensor:
        hidden = self.dropout(self.activation(self.linear1(x)))
        return self.dropout2(self.linear2(hidden))
