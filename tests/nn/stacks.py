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
        p = 0.2 if self.training else 0.0
        x = nn.scaled_dot_product_attention(x, x, x, is_causal=True, dropout_p=p)
        return nn.scaled_dot_product_attention(x, x, x, (tokens != 0)[:, None]).mean(1)


def upsampling(dtype):
    return nn.Sequential(
        nn.ConvTranspose2d(2, 4, 3, 2, 1, (0, 1), groups=2, dtype=dtype),
        nn.GroupNorm(2, 4, dtype=dtype),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        nn.AdaptiveAvgPool2d((3, 1)),
        nn.Flatten(2),
        nn.Conv1d(4, 3, 3, dtype=dtype),
        nn.Flatten(),
        nn.RMSNorm(3, dtype=dtype),
    )


def volumes(dtype):
    return nn.Sequential(
        nn.Conv3d(2, 2, (1, 2, 2), padding=(0, 1, 0), dtype=dtype),
        nn.MaxPool3d((1, 2, 1)),
        nn.ConvTranspose3d(2, 3, (2, 1, 2), dtype=dtype),
        nn.AvgPool3d(2, 1),
        nn.AdaptiveAvgPool3d((2, 1, 2)),
        nn.Flatten(2),
        nn.ConvTranspose1d(3, 3, 2, 2, dtype=dtype),
        nn.MaxPool1d(2),
        nn.AvgPool1d(2),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
    )


class Recurrent(nn.Module):
    def __init__(self, dtype):
        options = {"batch_first": True, "dtype": dtype}
        self.lstm = nn.LSTM(4, 5, 2, dropout=0.3, bidirectional=True, proj_size=2, **options)
        self.gru = nn.GRU(4, 3, **options)
        self.rnn = nn.RNN(3, 3, **options)
        self.cell = nn.RNNCell(5, 3, dtype=dtype)

    def forward(self, x):
        x, (_, cell) = self.lstm(x)
        x, hidden = self.gru(x)
        _, hidden = self.rnn(x, hidden)
        return self.cell(cell[-1], hidden[0])


class Transformer(nn.Module):
    def __init__(self, dtype):
        self.encoder = nn.TransformerEncoderLayer(
            4, 2, 6, 0.2, "gelu", batch_first=True, dtype=dtype
        )
        self.attention = nn.MultiheadAttention(3, 3, 0.2, kdim=4, vdim=4, dtype=dtype)

    def forward(self, x):
        x = self.encoder(x, src_key_padding_mask=x[..., 0] > 0.5, is_causal=True).swapaxes(0, 1)
        output, weights = self.attention(x[:1, :, :3], x, x, attn_mask=np.array([[0, -1.0, 1]]))
        return output[0] + weights[:, 0]


STACKS = {
    "dense": dense,
    "images": images,
    "upsampling": upsampling,
    "volumes": volumes,
    "cells": Cells,
    "recurrent": Recurrent,
    "attention": Attention,
    "transformer": Transformer,
}
SHAPES = {
    "dense": (5,),
    "images": (2, 5, 4),
    "upsampling": (2, 5, 4),
    "volumes": (2, 3, 4, 3),
    "cells": (2, 4),
    "recurrent": (3, 4),
    "transformer": (3, 4),
}


def inputs_for(name, dtype=np.float64):
    rng = np.random.default_rng(0)
    if name == "attention":
        return rng.integers(4, size=(11, 5)) * (np.arange(11) > 0)[:, None]  # one is all padding
    return rng.normal(size=(11, *SHAPES[name])).astype(dtype)
