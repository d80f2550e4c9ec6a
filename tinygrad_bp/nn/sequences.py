"""Layers for sequences: embeddings, recurrent cells and attention."""

import math
from typing import Any

import numpy as np

from ..core import Array, Tensor, as_tensor, composite
from ..core.primitives import check_index, gather, keep, select
from ..functions.common import floating
from .activations import softmax
from .dense import linear, uniform_parameter
from .module import Module, Parameter, require_positive
from .randomness import Seed, dropout, generator_for


class Embedding(Module):
    """A table with a row for each integer. Row `padding_idx` starts at 0 and gets no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        seed: Seed = None,
        dtype: Any = np.float64,
    ) -> None:
        require_positive(num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        weight = generator_for(seed).normal(size=(num_embeddings, embedding_dim))
        if padding_idx is not None:
            if not -num_embeddings <= padding_idx < num_embeddings:
                raise ValueError(f"padding_idx {padding_idx} is outside {num_embeddings} rows")
            padding_idx %= num_embeddings
            weight[padding_idx] = 0
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx
        self.weight = Parameter(weight, dtype=dtype)

    def forward(self, indices: Array) -> Tensor:
        indices = as_tensor(indices)
        if indices.dtype.kind not in "iu":
            raise TypeError(f"an Embedding takes integers, not {indices.dtype}; use astype(int)")
        indices = check_index(indices, low=0, high=self.num_embeddings, what="embedding index")
        rows = gather(self.weight, indices)
        if self.padding_idx is None:
            return rows
        return select((indices == self.padding_idx)[..., None], rows.detach(), rows)


class _Cell(Module):
    """One step of a recurrent network. The weights of its gates lie one above the other."""

    _gates: int

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        seed: Seed = None,
        dtype: Any = np.float64,
    ) -> None:
        require_positive(input_size=input_size, hidden_size=hidden_size)
        self.input_size, self.hidden_size = input_size, hidden_size
        rng, rows = generator_for(seed), self._gates * hidden_size
        self.weight_ih = uniform_parameter((rows, input_size), hidden_size, rng, dtype)
        self.weight_hh = uniform_parameter((rows, hidden_size), hidden_size, rng, dtype)
        self.bias_ih = uniform_parameter((rows,), hidden_size, rng, dtype) if bias else None
        self.bias_hh = uniform_parameter((rows,), hidden_size, rng, dtype) if bias else None

    def _state(self, x: Tensor, given: Array | None) -> Tensor:
        shape = (*x.shape[:-1], self.hidden_size)
        state = as_tensor(np.zeros(shape, self.weight_hh.dtype) if given is None else given)
        if x.ndim not in (1, 2) or x.shape[-1] != self.input_size or state.shape != shape:
            raise ValueError(
                f"this {type(self).__name__} takes one step of shape (rows, {self.input_size}) "
                f"and a state of (rows, {self.hidden_size}), not {x.shape} and {state.shape}"
            )
        return state

    def _split(self, gates: Tensor) -> list[Tensor]:
        size = self.hidden_size
        return [gates[..., i * size : (i + 1) * size] for i in range(self._gates)]


class GRUCell(_Cell):
    """Give the next hidden state from an input and the last one, which defaults to zeros."""

    _gates = 3

    def forward(self, x: Array, hx: Array | None = None) -> Tensor:
        hidden = self._state(as_tensor(x), hx)
        x_reset, x_update, x_new = self._split(linear(x, self.weight_ih, self.bias_ih))
        h_reset, h_update, h_new = self._split(linear(hidden, self.weight_hh, self.bias_hh))
        new = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
        return new + (x_update + h_update).sigmoid() * (hidden - new)


class LSTMCell(_Cell):
    """Give the next (hidden, cell) from an input and the last pair, which defaults to zeros."""

    _gates = 4

    def forward(self, x: Array, hx: tuple[Array, Array] | None = None) -> tuple[Tensor, Tensor]:
        if not isinstance(hx, tuple | list | None):
            raise TypeError("an LSTMCell's state is a pair: (hidden, cell)")
        hidden, cell = (self._state(as_tensor(x), part) for part in hx or (None, None))
        admit, forget, new, emit = self._split(
            linear(x, self.weight_ih, self.bias_ih) + linear(hidden, self.weight_hh, self.bias_hh)
        )
        cell = forget.sigmoid() * cell + admit.sigmoid() * new.tanh()
        return emit.sigmoid() * cell.tanh(), cell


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
    scores = query @ key.mT * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if is_causal:
        scores = select(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    if attn_mask is None:
        weights = softmax(scores)
    else:
        scores = _masked(scores, as_tensor(attn_mask))
        sees = scores.detach().max(-1, keepdims=True) != -np.inf
        weights = keep(sees, softmax(keep(sees, scores)))
    return dropout(weights, dropout_p) @ value


def _masked(scores: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype.kind not in "bf":
        raise TypeError(f"attn_mask holds bools to choose or floats to add, not {mask.dtype}")
    if np.broadcast_shapes(mask.shape, scores.shape) != scores.shape:
        raise ValueError(f"an attn_mask of shape {mask.shape} does not fit scores {scores.shape}")
    if mask.dtype == bool:
        return select(mask, scores, -np.inf)
    return scores + mask.astype(scores.dtype)
