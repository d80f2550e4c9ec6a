"""The options of the recurrent and attention layers, crossed with each other, against PyTorch."""

import itertools

import numpy as np
import pytest

from tests.nn.oracle import compare, compare_state, normal, twins

# The shape of a sequence before its features, and whether its rows come first.
LAYOUTS = [((5, 2), False), ((2, 5), True), ((5,), False), ((5,), True)]


def with_flat_state(lstm):
    return lambda x, *state: lstm(x, state or None)


@pytest.mark.parametrize(("axes", "batch_first"), LAYOUTS)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RNN", {}),
        ("RNN", {"nonlinearity": "relu"}),
        ("GRU", {}),
        ("LSTM", {}),
        ("LSTM", {"proj_size": 2}),
    ],
)
def test_recurrent(name, options, axes, batch_first):
    rows = (2,) if len(axes) == 2 else ()
    sizes = [options.get("proj_size", 3), 3] if name == "LSTM" else [3]
    for depth, directions, bias in itertools.product([1, 3], [1, 2], [True, False]):
        more = {"bias": bias, "batch_first": batch_first, "bidirectional": directions == 2}
        layers = twins(name, 4, 3, depth, **options, **more)
        calls = [*map(with_flat_state, layers)] if name == "LSTM" else layers
        state = [normal(depth * directions, *rows, n, seed=i) for i, n in enumerate(sizes)]
        compare(*calls, normal(*axes, 4))
        compare(*calls, normal(*axes, 4), *state)
        compare_state(*layers)


def masks_of_both_kinds(*shape):
    hidden = normal(*shape) > 0.3
    hidden[..., 0] = False  # PyTorch gives NaN for a query that sees nothing
    return [hidden, np.where(hidden, -np.inf, normal(*shape, seed=1))]


@pytest.mark.filterwarnings("ignore:Support for mismatched")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("axes", "batch_first"), LAYOUTS)
@pytest.mark.parametrize("options", [{}, {"bias": False}, {"kdim": 2, "vdim": 7}, {"vdim": 7}])
def test_multihead_attention(options, axes, batch_first):
    layers = twins("MultiheadAttention", 6, 3, batch_first=batch_first, **options)
    rows = (2,) if len(axes) == 2 else ()
    query = normal(*(4 if n == 5 else n for n in axes), 6)
    key = normal(*axes, options.get("kdim", 6))
    value = normal(*axes, options.get("vdim", 6), seed=1)
    for attn_mask, padding, weights in itertools.product(
        [None, *masks_of_both_kinds(4, 5), *masks_of_both_kinds(6 if rows else 3, 4, 5)],
        [None, *masks_of_both_kinds(*rows, 5)],
        [{}, {"need_weights": False}, {"average_attn_weights": False}],
    ):
        compare(
            *layers, query, key, value, attn_mask=attn_mask, key_padding_mask=padding, **weights
        )
    compare_state(*layers)


@pytest.mark.parametrize("need_weights", [True, False])
def test_is_causal_needs_no_mask(need_weights):
    ours, theirs = twins("MultiheadAttention", 6, 3)
    options = {"attn_mask": ~np.tri(5, dtype=bool), "is_causal": True, "need_weights": need_weights}
    inputs = normal(3, 5, 2, 6)
    compare(ours, theirs, *inputs, **options)
    compare(lambda *x, attn_mask, **rest: ours(*x, **rest), theirs, *inputs, **options)


def test_a_float_mask_can_be_learnt():
    ours, theirs = twins("MultiheadAttention", 6, 3)

    def biased(layer):
        return lambda x, mask: layer(x, x, x, attn_mask=mask)

    compare(biased(ours), biased(theirs), normal(5, 2, 6), normal(5, 5))


def test_a_row_of_nothing_but_padding():
    padding = np.array([[True] * 5, [False] * 5])
    layers = twins("MultiheadAttention", 6, 3)
    compare(*layers, *normal(3, 5, 2, 6), key_padding_mask=padding, need_weights=False)
    compare_state(*layers)


@pytest.mark.filterwarnings("ignore:Support for mismatched")
@pytest.mark.parametrize(("axes", "batch_first"), LAYOUTS)
@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("activation", ["relu", "gelu", lambda x: x.tanh()])
def test_transformer_encoder_layer(activation, norm_first, axes, batch_first):
    layers = twins(
        "TransformerEncoderLayer", 6, 3, 7, 0.0, activation, 1e-5, batch_first, norm_first
    )
    x, rows = normal(*axes, 6), (2,) if len(axes) == 2 else ()
    for mask, padding in itertools.product(
        [None, *masks_of_both_kinds(5, 5)], [None, *masks_of_both_kinds(*rows, 5)]
    ):
        compare(*layers, x, src_mask=mask, src_key_padding_mask=padding)
    compare(*layers, x, src_mask=~np.tri(5, dtype=bool), is_causal=True)
    compare_state(*layers)
