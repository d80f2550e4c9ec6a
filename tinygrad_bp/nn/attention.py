"""Attention, as a function and as a layer with several heads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Array, Shape, Tensor, as_tensor, composite
from ..core.primitives import keep, select
from ..functions.common import floating
from . import init
from .activations import softmax
from .dense import Linear, linear
from .module import Parameter, require_positive
from .randomness import Dropout, Seed, dropout, generator_for, refuse_in_eval_mode
from .sequences import SequenceLayer


@composite
def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Tensor:
    """softmax(query @ key.mT * scale) @ value, for shapes (..., L, E), (..., S, E), (..., S, V).

    A mask of bools says which keys each query may see, and a mask of floats is added to the
    scores. A query that may see no key gives zeros.
    """
    query, key, value = floating(query), as_tensor(key), as_tensor(value)
    shapes = query.shape, key.shape, value.shape
    if (
        min(map(len, shapes)) < 2
        or shapes[0][-1] != shapes[1][-1]
        or shapes[1][-2] != shapes[2][-2]
    ):
        raise ValueError(f"attention takes (..., L, E), (..., S, E) and (..., S, V), not {shapes}")
    if dropout_p:
        refuse_in_eval_mode(
            f"scaled_dot_product_attention with dropout_p={dropout_p}",
            "Pass `p if self.training else 0.0`, or leave that Module in training mode.",
        )
    masks = [] if attn_mask is None else [_as_mask("attn_mask", attn_mask)]
    weights = _attention_weights(query, key, masks, is_causal, scale)
    return dropout(weights, dropout_p, training=True) @ value


def _attention_weights(
    query: Tensor, key: Tensor, masks: Sequence[Tensor], is_causal: bool, scale: float | None = None
) -> Tensor:
    scores = query @ key.mT * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if is_causal:
        scores = select(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    if not masks:
        return softmax(scores)
    for mask in masks:
        scores = _masked(scores, mask)
    sees_a_key = scores.detach().max(-1, keepdims=True) != -np.inf
    return keep(sees_a_key, softmax(keep(sees_a_key, scores)))


def _as_mask(name: str, mask: Array) -> Tensor:
    mask = as_tensor(mask)
    if mask.dtype.kind not in "bf":
        raise TypeError(f"{name} holds bools to choose or floats to add, not {mask.dtype}")
    return mask


def _masked(scores: Tensor, mask: Tensor) -> Tensor:
    if np.broadcast_shapes(mask.shape, scores.shape) != scores.shape:
        raise ValueError(f"an attn_mask of shape {mask.shape} does not fit scores {scores.shape}")
    if mask.dtype == bool:
        return select(mask, scores, -np.inf)
    return scores + mask.astype(scores.dtype)


class MultiheadAttention(SequenceLayer):
    """Give (output, weights) for a query (L, rows, E), key (S, rows, kdim), value (S, rows, vdim).

    For one sequence, leave out the rows. `key_padding_mask` is (rows, S), and `attn_mask` is (L, S)
    or (rows * num_heads, L, S). Floats in either are added to the scores. True hides a key, which
    is the opposite of its meaning in `scaled_dot_product_attention`.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool | None = None,
        *,
        seed: Seed = None,
        dtype: Any = np.float64,
    ) -> None:
        if add_bias_kv or add_zero_attn:
            name = "add_bias_kv" if add_bias_kv else "add_zero_attn"
            raise ValueError(f"MultiheadAttention does not support {name}=True")
        kdim = embed_dim if kdim is None else kdim
        vdim = embed_dim if vdim is None else vdim
        require_positive(embed_dim=embed_dim, num_heads=num_heads, kdim=kdim, vdim=vdim)
        if embed_dim % num_heads:
            raise ValueError(f"{num_heads} heads cannot share {embed_dim} features equally")
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim, vdim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.batch_first = batch_first
        rng = generator_for(seed)

        def glorot(*shape: int) -> Tensor:
            return init.xavier_uniform_(Parameter(np.zeros(shape, dtype)), generator=rng)

        is_packed = kdim == vdim == embed_dim
        self.in_proj_weight = glorot(3 * embed_dim, embed_dim) if is_packed else None
        if not is_packed:
            self.q_proj_weight = glorot(embed_dim, embed_dim)
            self.k_proj_weight = glorot(embed_dim, kdim)
            self.v_proj_weight = glorot(embed_dim, vdim)
        self.in_proj_bias = Parameter(np.zeros(3 * embed_dim, dtype)) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, seed=rng, dtype=dtype)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)
        self.dropout = Dropout(dropout, seed=rng)

    def forward(
        self,
        query: Array,
        key: Array,
        value: Array,
        key_padding_mask: Array | None = None,
        need_weights: bool = True,
        attn_mask: Array | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        inputs = [as_tensor(x) for x in (query, key, value)]
        self._check_inputs(*inputs)
        query, key, value = map(self._heads, inputs, self._weights(), self._biases())
        masks = self._masks((*query.shape[:-1], key.shape[-2]), attn_mask, key_padding_mask)
        weights = self.dropout(_attention_weights(query, key, masks, is_causal))
        attended = np.moveaxis(weights @ value, -2, self._length_axis(inputs[0]))
        output = self.out_proj(attended.reshape(inputs[0].shape))
        if not need_weights:
            return output, None
        return output, weights.mean(-3) if average_attn_weights else weights

    def _weights(self) -> Sequence[Array]:
        if self.in_proj_weight is None:
            return [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        return np.split(self.in_proj_weight, 3)

    def _biases(self) -> Sequence[Array | None]:
        return [None] * 3 if self.in_proj_bias is None else np.split(self.in_proj_bias, 3)

    def _heads(self, x: Tensor, weight: Array, bias: Array | None) -> Array:
        """The projection of an input, as (rows, heads, length, head_dim)."""
        heads = linear(x, weight, bias).reshape(*x.shape[:-1], self.num_heads, self.head_dim)
        return np.moveaxis(heads, self._length_axis(x), -2)

    def _masks(
        self, scores: Shape, attn_mask: Array | None, key_padding_mask: Array | None
    ) -> list[Tensor]:
        """The masks as `_attention_weights` takes them, for scores of this shape."""
        *rows, heads, queries, keys = scores
        masks = []
        if attn_mask is not None:
            shapes = [(queries, keys), (math.prod(rows) * heads, queries, keys)]
            mask = _hiding_mask("attn_mask", attn_mask, shapes)
            masks.append(mask if mask.ndim == 2 else mask.reshape(scores))
        if key_padding_mask is not None:
            mask = _hiding_mask("key_padding_mask", key_padding_mask, [(*rows, keys)])
            masks.append(mask.reshape(*rows, 1, 1, keys))
        return masks

    def _check_inputs(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        shapes = query.shape, key.shape, value.shape
        widths = self.embed_dim, self.kdim, self.vdim
        rows_axis = 1 - self._length_axis(query)
        if (
            {len(shape) for shape in shapes} not in ({2}, {3})
            or tuple(shape[-1] for shape in shapes) != widths
            or key.shape[:-1] != value.shape[:-1]
            or (query.ndim == 3 and query.shape[rows_axis] != key.shape[rows_axis])
        ):
            raise ValueError(
                "this MultiheadAttention takes a query, key and value of shape "
                f"({self._leading_axes()}, width), with widths {widths}, the same rows, and a "
                f"value for each key, not {shapes}"
            )
        self._check_length(key, "key")


def _hiding_mask(name: str, mask: Array, shapes: list[Shape]) -> Tensor:
    """Check a mask in which True hides a key, and give one in which True shows it."""
    mask = _as_mask(name, mask)
    if mask.shape not in shapes:
        raise ValueError(
            f"{name} must have shape {' or '.join(map(str, shapes))}, not {mask.shape}"
        )
    return ~mask if mask.dtype == bool else mask
