"""A table of vectors, looked up by integers."""

from typing import Any

import numpy as np

from ..core import Array, Tensor, as_tensor
from ..core.primitives import check_index, gather, select
from .module import Module, Parameter, require_positive
from .randomness import Seed, generator_for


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
