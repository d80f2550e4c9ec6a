"""Small networks that between them hold every layer. Each takes a dtype and gives three outputs."""

import numpy as np

from tinygrad_bp import nn


def dense(dtype):
    return nn.Sequential(
        nn.Linear(5, 7, dtype=dtype),
        nn.BatchNorm1d(7, momentum=None, dtype=dtype),
        *(activation() for activation in (nn.GELU, nn.SiLU, nn.ELU, nn.LeakyReLU, nn.Softplus)),
        nn.Dropout(0.3),
        nn.LayerNorm(7, dtype=dtype),
        lambda x: nn.softmax(x) + nn.log_softmax(x) * nn.logsumexp(x, 1, True) / 9,
        nn.Linear(7, 3, dtype=dtype),
    )


def images(dtype):
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, dtype=dtype),
        nn.BatchNorm2d(4, dtype=dtype),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.Conv2d(4, 2, 2, (2, 1), 1, (1, 2), 2, padding_mode="reflect", dtype=dtype),
        nn.Flatten(),
        nn.Linear(12, 3, dtype=dtype),
    )


class Cells(nn.Module):
    def __init__(self, dtype):
        self.lstm, self.gru = nn.LSTMCell(4, 5, dtype=dtype), nn.GRUCell(5, 3, dtype=dtype)

    def forward(self, x):
        state = hidden = None
        for time in range(x.shape[1]):
            state = self.lstm(x[:, time], state)
            hidden = self.gru(state[0], hidden)
        return hidden


class Attention(nn.Module):
    def __init__(self, dtype):
        self.embed = nn.Embedding(4, 3, padding_idx=0, dtype=dtype)

    def forward(self, tokens):
        x = self.embed(tokens)
        x = nn.scaled_dot_product_attention(x, x, x, is_causal=True, dropout_p=0.2)
        return nn.scaled_dot_product_attention(x, x, x, (tokens != 0)[:, None]).mean(1)


STACKS = {"dense": dense, "images": images, "cells": Cells, "attention": Attention}


def inputs_for(name, dtype=np.float64):
    rng = np.random.default_rng(0)
    if name == "attention":
        return rng.integers(4, size=(11, 5)) * (np.arange(11) > 0)[:, None]  # one is all padding
    shape = {"dense": (5,), "images": (2, 5, 4), "cells": (2, 4)}[name]
    return rng.normal(size=(11, *shape)).astype(dtype)
