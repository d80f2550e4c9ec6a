"""Recurrent and attention layers: their seeds, their dropout, and how they transform."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tests.nn.stacks import STACKS, inputs_for
from tinygrad_bp import nn, optim

STEPS = np.random.default_rng(0).normal(size=(5, 3, 4))
WITH_DROPOUT = {
    "RNN": lambda seed: nn.RNN(4, 8, 2, dropout=0.5, seed=seed),
    "LSTM": lambda seed: nn.LSTM(4, 8, 2, dropout=0.5, seed=seed),
    "encoder": lambda seed: nn.TransformerEncoderLayer(4, 2, 8, 0.5, seed=seed),
}


@pytest.mark.parametrize("name", WITH_DROPOUT)
def test_a_seed_fixes_weights_and_masks(name):
    first, same, other = map(WITH_DROPOUT[name], [1, 1, 2])
    output = first(STEPS)[0].tolist()
    assert same(STEPS)[0].tolist() == output != other(STEPS)[0].tolist()
    assert first(STEPS)[0].tolist() != output
    assert first.eval()(STEPS)[0].tolist() == first(STEPS)[0].tolist()


def test_each_dropout_of_an_encoder_has_its_own_stream():
    modules = WITH_DROPOUT["encoder"](0).modules()
    masks = {tuple(m(np.ones(64)).tolist()) for m in modules if isinstance(m, nn.Dropout)}
    assert len(masks) == 4


def test_dropout_in_a_single_recurrent_layer_warns():
    with pytest.warns(UserWarning, match="num_layers=1"):
        nn.GRU(4, 3, dropout=0.5)


def test_a_query_that_sees_nothing_gets_weights_of_zero():
    x, hidden = STEPS[:, 0], np.ones(5, bool)
    output, weights = nn.MultiheadAttention(4, 2)(x, x, x, key_padding_mask=hidden)
    assert not output.numpy().any()
    assert not weights.numpy().any()


def test_a_first_state_takes_the_layers_dtype():
    gru = nn.GRU(4, 2, dtype=np.float32)
    output, hidden = gru(STEPS.astype(np.float32), np.ones((1, 3, 2)))
    assert output.dtype == hidden.dtype == np.float32
    assert gru(STEPS)[0].dtype == np.float64


def test_the_graph_does_not_grow_with_the_sequence():
    lstm = nn.LSTM(4, 3, 2, bidirectional=True)
    short, long = (tb.trace(lstm, np.ones((length, 2, 4))) for length in (5, 500))
    assert str(short).count("\n") == str(long).count("\n")


def test_a_jitted_layer_sees_a_replaced_weight():
    gru = nn.GRU(4, 3, seed=0)
    compiled = tb.jit(lambda x: gru(x)[0])
    for scale in range(3):
        gru.weight_hh_l0 = nn.Parameter(np.full((9, 3), scale / 3))
        for _ in range(3):
            np.testing.assert_allclose(compiled(STEPS).numpy(), gru(STEPS)[0].numpy(), rtol=1e-9)
    assert compiled.backend == "native"


@pytest.mark.parametrize("name", ["recurrent", "transformer"])
def test_gradients_for_each_example(name):
    nn.manual_seed(0)
    model, x = STACKS[name](np.float64).eval(), inputs_for(name)[:3]
    gradient = tb.grad(lambda weights, row: nn.functional_call(model, weights, row[None]).sum())
    mapped = tb.vmap(gradient, (None, 0))(model.state_dict(), x)
    for key, expected in gradient(model.state_dict(), x[1]).items():
        np.testing.assert_allclose(mapped[key][1].numpy(), expected.numpy(), rtol=1e-9, atol=1e-12)


READERS = {
    "GRU": lambda **options: nn.GRU(4, 4, seed=0, **options),
    "LSTM": lambda **options: nn.LSTM(4, 4, seed=0, **options),
    "encoder": lambda **options: nn.TransformerEncoderLayer(4, 2, 8, 0.0, seed=0, **options),
}
each_reader = pytest.mark.parametrize("reader", READERS.values(), ids=READERS)


def losses_of(layer, x=STEPS, swap=False, many=False, **options):
    def model(x):
        found = layer(x.swapaxes(0, 1) if swap else x)
        output = found[0] if isinstance(found, tuple) else found
        return output.swapaxes(0, 1) if swap else output

    optimizer = optim.SGD(layer.parameters(), 0.1)
    options = {"loss": nn.mse_loss, "epochs": 2, **options}
    if many:
        return tb.fit_many([model], x, x, optimizers=[optimizer], **options)[0].loss
    return tb.fit(model, x, x, optimizer=optimizer, **options).loss


@each_reader
@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"batch_size": 3, "many": True}])
def test_fit_refuses_to_read_its_rows_as_steps(reader, options):
    for layer, x in (reader(), STEPS), (reader(batch_first=True), STEPS[:, 0]):
        with pytest.raises(ValueError, match="rows as the steps of a sequence"):
            losses_of(layer, x, **options)
    reader()(STEPS)  # outside fit, the first axis is the length


@each_reader
def test_fit_takes_a_layer_whose_axes_are_in_no_doubt(reader):
    def losses(batch_size, swap, **options):
        return losses_of(reader(**options), swap=swap, batch_size=batch_size, backend="eager")

    assert losses(2, True) == pytest.approx(losses(2, False, batch_first=True))
    # With as many rows as steps, the shape cannot tell.
    assert losses(3, True, batch_first=False) == pytest.approx(losses(3, False, batch_first=True))
