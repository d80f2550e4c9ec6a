"""What PyTorch cannot vouch for: randomness, dtypes, higher derivatives and refusals."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tests.nn.stacks import STACKS, inputs_for
from tinygrad_bp import nn, optim


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("p", [0.01, 0.5, 0.9])
def test_dropout_masks_are_fair_and_independent(p):
    nn.manual_seed(0)
    first, second, ones = nn.Dropout(p), nn.Dropout(p), np.ones((300, 256))
    draws = [first(ones), first(ones), second(ones), nn.dropout(ones, p), nn.dropout(ones, p)]
    masks = [draw.numpy() == 0 for draw in draws]
    error = 4 / np.sqrt(ones.size)
    assert all(abs(mask.mean() - p) < error * np.sqrt(p * (1 - p)) for mask in masks)
    masks += [np.roll(masks[0], 1, axis) for axis in (0, 1)]
    correlations = np.corrcoef([mask.ravel() for mask in masks])
    assert abs(correlations - np.eye(len(masks))).max() < error
    assert first(tb.Tensor(1.0)).shape == ()
    assert (first.eval()(ones) == 1).all()


@pytest.mark.parametrize("wrap", [lambda f: f, tb.jit])
def test_the_dropout_function_is_not_left_on_by_accident(wrap):
    def dropping(**options):
        model = nn.Sequential(lambda x: nn.dropout(x, 1.0, **options))
        return model, wrap(lambda: model(np.ones(2)))

    model, call = dropping()
    assert [call().tolist() for _ in range(4)] == [[0, 0]] * 4
    model.eval()
    with pytest.raises(ValueError, match=r"training=self\.training"):
        call()
    for training in True, False:
        model, call = dropping(training=training)
        model.eval()
        assert call().tolist() == [not training] * 2


def test_attention_does_not_go_on_dropping_in_eval_mode():
    model = nn.Sequential(lambda x: nn.scaled_dot_product_attention(x, x, x, dropout_p=1.0))
    assert model(np.ones((1, 2))).tolist() == [[0, 0]]
    with pytest.raises(ValueError, match=r"p if self\.training else 0\.0"):
        model.eval()(np.ones((1, 2)))


def test_manual_seed_repeats_weights_and_masks():
    def draw(seed):
        nn.manual_seed(seed)
        return nn.dropout(nn.Sequential(nn.Linear(2, 40), nn.Dropout())(np.ones(2))).tolist()

    assert draw(1) == draw(1) != draw(2)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 3)])
def test_orthogonal(shape):
    matrix = nn.init.orthogonal_(nn.Parameter(np.zeros(shape)), 2, 0).numpy().reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svdvals(matrix), 2)


def test_eye():
    assert nn.init.eye_(nn.Parameter(np.ones((1, 2)))).tolist() == [[1, 0]]


@pytest.mark.parametrize("name", STACKS)
def test_float32_stays_float32(name):
    model = STACKS[name](np.float32)
    output = model(inputs_for(name, np.float32))
    output.sum().backward()
    assert output.dtype == nn.clip_grad_norm_(model.parameters(), 0.1).dtype == np.float32
    assert not any(array.dtype == np.float64 for array in model.state_dict().values())


@pytest.mark.parametrize("name", [name for name in STACKS if name != "attention"])
def test_second_derivatives(name):
    nn.manual_seed(0)
    stack = STACKS[name](np.float64).eval().requires_grad_(False)
    assert tb.gradcheck(stack, inputs_for(name)[:2], order=2).ok


@pytest.mark.parametrize(
    "function",
    [
        *(activation() for activation in nn.activations.ACTIVATIONS.values()),
        nn.softmax,
        nn.logsumexp,
        lambda x: nn.mse_loss(x, x.T),
        lambda x: nn.binary_cross_entropy_with_logits(x, x > 2),
        lambda x: nn.cross_entropy(x, [0, 1]),
        lambda x: nn.scaled_dot_product_attention(x, x, x),
    ],
)
def test_small_integers_do_not_wrap_round(function):
    pixels = np.uint8([[1, 3], [200, 17]])
    assert function(pixels).tolist() == function(pixels.astype(float)).tolist()


def test_axis_is_another_name_for_dim():
    x = np.arange(6.0).reshape(2, 3)
    for function in (nn.softmax, nn.log_softmax, nn.logsumexp):
        assert function(x, axis=0).tolist() == function(x, dim=0).tolist()


def test_clipping_survives_squares_that_overflow_float32():
    weight = nn.Parameter(np.zeros(2, np.float32))
    weight.grad = np.float32([3e30, 4e30])
    assert nn.clip_grad_norm_([weight, weight], 1).item() == pytest.approx(5e30)
    assert weight.grad.tolist() == pytest.approx([0.6, 0.8])


def sgd():
    return optim.SGD([nn.Parameter(1.0)])


def attend(**masks):
    return nn.MultiheadAttention(4, 2)(*np.ones((3, 5, 2, 4)), **masks)


ones = np.ones
REFUSALS = {
    "out_features must be positive": lambda: nn.Linear(2, 0),
    "between 0 and 1, not at 50": lambda: nn.Dropout(50),
    "'tanh' or 'none', not 'erf'": lambda: nn.GELU("erf")(ones(2)),
    r"over last axes of \(1,\)": lambda: nn.LayerNorm(1)(ones((2, 3))),
    "second of length 1": lambda: nn.BatchNorm1d(1)(ones((2, 3))),
    r"call eval\(\) first": lambda: nn.BatchNorm1d(3)(ones((1, 3))),
    "index -1 is outside": lambda: nn.Embedding(3, 2)([0, -1]),
    "index 3 is outside": lambda: nn.Embedding(3, 2)([3]),
    "takes integers, not bool": lambda: nn.Embedding(2, 2)([True, False]),
    "3 input channels got 8": lambda: nn.Conv2d(3, 4, 3)(ones((2, 8, 8, 3))),
    "does not fit in a padded input": lambda: nn.Conv2d(1, 1, 3)(ones((1, 1, 2, 5))),
    "'same' at stride 1": lambda: nn.Conv2d(1, 1, 3, 2, "same"),
    "must divide": lambda: nn.Conv2d(3, 4, 3, groups=2),
    "stride takes an integer of at least 1": lambda: nn.MaxPool2d(2, 0),
    "more than half": lambda: nn.MaxPool2d(2, padding=2),
    r"kernel_size .* each of \(length\)": lambda: nn.Conv1d(1, 1, (3, 3)),
    r"takes \(rows, channels, length\)": lambda: nn.Conv1d(1, 1, 1)(ones((1, 1, 2, 2))),
    "padding takes an integer .* not 'same'": lambda: nn.ConvTranspose2d(1, 1, 3, padding="same"),
    "no padding_mode='reflect'": lambda: nn.ConvTranspose2d(1, 1, 3, padding_mode="reflect"),
    "output_padding 2 must be less": lambda: nn.ConvTranspose2d(1, 1, 3, 2, output_padding=2),
    "leaves nothing": lambda: nn.ConvTranspose2d(1, 1, 2, padding=1)(ones((1, 1, 1))),
    "2 input channels got 1": lambda: nn.ConvTranspose2d(2, 1, 2)(ones((1, 1, 1))),
    r"from \(5,\) to \(6,\)": lambda: nn.ConvTranspose1d(1, 1, 3, 2)(ones((1, 2)), [7]),
    "return_indices": lambda: nn.MaxPool1d(2, return_indices=True),
    "divisor_override must be": lambda: nn.AvgPool2d(2, divisor_override=0),
    "output_size takes an integer": lambda: nn.AdaptiveAvgPool2d((2, 0)),
    r"not \(1, 0, 2\)": lambda: nn.AdaptiveAvgPool2d(1)(ones((1, 0, 2))),
    "num_groups=3 must divide": lambda: nn.GroupNorm(3, 4),
    r"GroupNorm takes \(rows, 4, ...\)": lambda: nn.GroupNorm(2, 4)(ones((4, 2))),
    "RMSNorm over last axes": lambda: nn.RMSNorm(1)(ones((2, 3))),
    "'relu', not 'gelu'": lambda: nn.RNN(2, 3, nonlinearity="gelu"),
    "a probability, not True": lambda: nn.GRU(2, 3, 2, True, True, True),
    "at least one key": lambda: nn.MultiheadAttention(1, 1)(ones((3, 1)), *ones((2, 0, 1))),
    "proj_size must lie": lambda: nn.LSTM(2, 3, proj_size=3),
    "argument 'proj_size'": lambda: nn.GRU(2, 3, proj_size=1),
    "argument 'device'": lambda: nn.LSTM(2, 3, device="cpu"),
    "between 0 and 1, not at -1": lambda: nn.GRU(2, 3, 2, dropout=-1),
    r"takes \(rows, length, 2\)": lambda: nn.GRU(2, 3, batch_first=True)(ones((4, 2, 5))),
    "at least one step": lambda: nn.GRU(2, 3, batch_first=True)(ones((4, 0, 2))),
    r"hidden state must have shape \(1, 3\)": lambda: nn.GRU(2, 3)(ones((4, 2)), ones(3)),
    "cell state must have": lambda: nn.LSTM(2, 3)(ones((4, 2)), (ones((1, 3)), ones(3))),
    "LSTM's state is a pair": lambda: nn.LSTM(2, 3)(ones((4, 2)), ones((2, 1, 3))),
    "3 heads cannot share 4": lambda: nn.MultiheadAttention(4, 3),
    "add_bias_kv": lambda: nn.MultiheadAttention(4, 2, add_bias_kv=True),
    "add_zero_attn": lambda: nn.MultiheadAttention(4, 2, add_zero_attn=True),
    r"widths \(4, 4, 4\)": lambda: nn.MultiheadAttention(4, 2)(*ones((3, 5, 2))),
    "the same rows": lambda: nn.MultiheadAttention(1, 1)(ones((3, 2, 1)), *ones((2, 3, 1, 1))),
    r"key_padding_mask must have shape \(2, 5\)": lambda: attend(key_padding_mask=ones((5, 2))),
    "key_padding_mask holds bools": lambda: attend(key_padding_mask=ones((2, 5), int)),
    r"\(5, 5\) or \(4, 5, 5\)": lambda: attend(attn_mask=ones((2, 5, 5))),
    "or a function, not 'silu'": lambda: nn.TransformerEncoderLayer(4, 2, activation="silu"),
    r"not \(5, 2\) and \(1, 3\)": lambda: nn.GRUCell(2, 3)(ones((5, 2)), ones((1, 3))),
    "takes one step": lambda: nn.GRUCell(2, 3)(ones((7, 5, 2))),
    "state is a pair": lambda: nn.LSTMCell(2, 3)(ones(2), ones((2, 3))),
    "bools to choose": lambda: nn.scaled_dot_product_attention(*ones((3, 2, 2)), ones(2, int)),
    "does not fit scores": lambda: nn.scaled_dot_product_attention(*ones((4, 1, 2))),
    "reshape one": lambda: nn.huber_loss(ones((4, 1)), ones(4)),
    "label -100 is outside": lambda: nn.cross_entropy(ones((1, 2)), [-100]),
    "label 2 is outside": lambda: nn.cross_entropy(ones((1, 2)), [2], ignore_index=-1),
    "as many weights": lambda: nn.cross_entropy(ones((1, 2)), [0], weight=[1.0]),
    "do not fit logits": lambda: nn.binary_cross_entropy_with_logits(
        *ones((2, 4, 1)), weight=ones(4)
    ),
    "needs shape": lambda: nn.init.xavier_uniform_(nn.Parameter(ones(3))),
    "max_norm": lambda: nn.clip_grad_norm_([], -1),
    "takes model.state_dict": lambda: nn.save(nn.ReLU(), "unwritten"),
    "step_size must be": lambda: optim.lr_scheduler.StepLR(sgd(), 0),
    "one milestone fewer": lambda: optim.lr_scheduler.SequentialLR(sgd(), [], [3]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSALS[message]()


@pytest.mark.parametrize("name", STACKS)
def test_each_layer_with_weights_is_drawn(name):
    model = STACKS[name](np.float64)
    source = tb.draw(model(inputs_for(name))).source
    assert [key for key, _ in model.named_parameters() if key not in source] == []
