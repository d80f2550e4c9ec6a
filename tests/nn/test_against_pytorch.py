"""Every activation, loss and layer against PyTorch, in value and gradient."""

import itertools

import numpy as np
import pytest

from tests.nn.oracle import assert_close, compare, compare_state, normal, torch, twins
from tinygrad_bp import nn

F = torch.nn.functional
POINTS = np.r_[3 * normal(20), 0, -1e-20, 1e-20, -19.9, 19.9, 20.1, -800, 800]
IMAGES = normal(2, 4, 7, 6)
SIGNALS = normal(2, 4, 9)
VOLUMES = normal(2, 4, 5, 3, 6)
STEPS = normal(5, 2, 4)
LABELS = np.array([2, 0, 3, 3, 1])
REDUCTIONS = ["mean", "sum", "none"]


def case(name, *args, inputs, **options):
    return pytest.param(name, args, options, inputs, id=f"{name}{args}{options or ''}")


LAYERS = [
    *(
        case(name, inputs=[POINTS])
        for name in ["Identity", "Sigmoid", "Tanh", "ReLU", "LeakyReLU", "ELU", "SiLU", "Softplus"]
    ),
    case("LeakyReLU", 0.3, inputs=[POINTS]),
    case("ELU", 0.7, inputs=[POINTS]),
    case("GELU", "tanh", inputs=[POINTS]),
    case("GELU", "none", inputs=[POINTS]),
    case("Softplus", 2.5, 4, inputs=[POINTS]),
    case("Softmax", 0, inputs=[300 * normal(3, 4)]),
    case("LogSoftmax", dim=1, inputs=[normal(3, 4, 2)]),
    case("Linear", 4, 3, inputs=[normal(5, 4)]),
    case("Linear", 4, 3, inputs=[normal(4)]),
    case("Linear", 4, 3, False, inputs=[normal(2, 5, 4)]),
    case("Flatten", inputs=[IMAGES]),
    case("Flatten", 0, -2, inputs=[IMAGES]),
    case("Dropout", 0.0, inputs=[IMAGES]),
    case("Dropout", 1.0, inputs=[IMAGES]),
    case("LayerNorm", 6, inputs=[IMAGES + 100]),
    case("LayerNorm", (7, 6), 0.1, bias=False, inputs=[IMAGES]),
    case("LayerNorm", 4, elementwise_affine=False, inputs=[normal(4)]),
    case("BatchNorm1d", 4, inputs=[normal(5, 4) + 100]),
    case("BatchNorm1d", 4, 0.1, 0.3, False, inputs=[normal(1, 4, 3)]),
    case("BatchNorm1d", 4, momentum=None, inputs=[normal(5, 4, 3)]),
    case("BatchNorm1d", 4, track_running_stats=False, inputs=[normal(5, 4)]),
    case("BatchNorm2d", 4, inputs=[IMAGES]),
    case("GroupNorm", 2, 4, inputs=[IMAGES + 100]),
    case("GroupNorm", 4, 4, 0.1, False, inputs=[SIGNALS]),
    case("GroupNorm", 1, 4, bias=False, inputs=[normal(5, 4)]),
    case("RMSNorm", 6, inputs=[IMAGES]),
    case("RMSNorm", 6, inputs=[IMAGES * 1e-8]),  # where the default eps matters
    case("RMSNorm", (7, 6), 0.1, False, inputs=[IMAGES]),
    case("Embedding", 5, 3, inputs=[LABELS]),
    case("Embedding", 5, 3, inputs=[np.array(2)]),
    case("Embedding", 5, 3, -2, inputs=[np.stack([LABELS, LABELS[::-1]])]),
    case("Conv2d", 4, 3, 3, inputs=[IMAGES]),
    case("Conv2d", 4, 3, 1, bias=False, padding="valid", inputs=[IMAGES[0]]),
    case("Conv2d", 4, 3, (7, 6), inputs=[IMAGES]),
    case("Conv2d", 4, 6, (3, 2), (2, 3), (1, 2), (2, 1), 2, inputs=[IMAGES]),
    case("Conv2d", 4, 8, 3, groups=4, padding=1, inputs=[IMAGES]),
    case("Conv2d", 4, 3, 3, inputs=[IMAGES[:0]]),
    *(
        case("Conv2d", 4, 3, (2, 4), 1, "same", (3, 1), padding_mode=mode, inputs=[IMAGES])
        for mode in ["zeros", "reflect", "replicate", "circular"]
    ),
    case("Conv1d", 4, 6, 3, 2, 2, 2, 2, inputs=[SIGNALS]),
    case("Conv1d", 4, 3, 4, padding="same", padding_mode="circular", inputs=[SIGNALS[0]]),
    case("Conv3d", 4, 6, (3, 2, 1), (1, 2, 3), (0, 1, 2), groups=2, inputs=[VOLUMES]),
    case("ConvTranspose1d", 4, 3, 4, 2, 1, inputs=[SIGNALS]),
    case("ConvTranspose2d", 4, 3, 3, inputs=[IMAGES]),
    case("ConvTranspose2d", 4, 3, 2, 3, bias=False, inputs=[IMAGES[0]]),
    case("ConvTranspose2d", 4, 6, (3, 2), (2, 3), (1, 0), (1, 2), 2, True, (1, 2), inputs=[IMAGES]),
    case("ConvTranspose2d", 4, 3, 3, inputs=[IMAGES[:0]]),
    case("ConvTranspose3d", 4, 4, (1, 2, 3), 2, (0, 1, 1), 1, 4, inputs=[VOLUMES]),
    case("AvgPool1d", 3, 2, 1, inputs=[SIGNALS]),
    case("AvgPool2d", 2, inputs=[IMAGES]),
    case("AvgPool2d", (3, 2), (1, 2), (1, 0), divisor_override=5, inputs=[IMAGES[0]]),
    case("AvgPool3d", (2, 3, 2), 2, 1, True, False, inputs=[VOLUMES]),
    case("AdaptiveAvgPool1d", 4, inputs=[SIGNALS]),
    case("AdaptiveAvgPool2d", 1, inputs=[IMAGES]),
    case("AdaptiveAvgPool2d", 3, inputs=[IMAGES]),
    case("AdaptiveAvgPool2d", (None, 13), inputs=[IMAGES[0]]),
    case("AdaptiveAvgPool3d", (2, None, 4), inputs=[VOLUMES]),
    case("MaxPool1d", 3, 2, 1, inputs=[SIGNALS]),
    case("MaxPool3d", 2, (1, 2, 3), 1, ceil_mode=True, inputs=[VOLUMES]),
    case("MaxPool2d", 2, inputs=[IMAGES]),
    case("MaxPool2d", (3, 2), (1, 2), (1, 0), (2, 1), inputs=[IMAGES[0] - 9]),
    case("MaxPool2d", 3, 2, 1, inputs=[IMAGES.round()]),  # with many ties
    case("GRUCell", 4, 3, inputs=[normal(5, 4), normal(5, 3)]),
    case("GRUCell", 4, 3, False, inputs=[normal(4)]),
    case("LSTMCell", 4, 3, inputs=[normal(5, 4)]),
    case("LSTMCell", 4, 3, False, inputs=[normal(4)]),
    case("RNNCell", 4, 3, inputs=[normal(5, 4), normal(5, 3)]),
    case("RNNCell", 4, 3, False, "relu", inputs=[normal(4)]),
    case("RNN", 4, 3, 2, "relu", False, True, 0.0, True, inputs=[STEPS, normal(4, 5, 3)]),
    case("GRU", 4, 3, 3, True, True, 1.0, True, inputs=[STEPS]),  # dropout, with a known mask
    case("LSTM", 4, 3, 2, True, False, 1.0, True, 2, inputs=[STEPS]),
    case("MultiheadAttention", 4, 2, inputs=[normal(3, 2, 4), STEPS, -STEPS]),
    case("MultiheadAttention", 4, 2, 1.0, inputs=[STEPS] * 3),
    case("TransformerEncoderLayer", 4, 2, 7, 0.0, inputs=[STEPS]),
    case("TransformerEncoderLayer", 4, 2, 7, 1.0, inputs=[STEPS]),
    case("TransformerEncoderLayer", 4, 1, 7, 0.0, "gelu", 0.1, True, True, False, inputs=[STEPS]),
]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("name", "args", "options", "inputs"), LAYERS)
def test_layer(name, args, options, inputs):
    ours, theirs = twins(name, *args, **options)
    for scale, training in [(1, True), (2, True), (1, False)]:
        arrays = [a * scale if a.dtype.kind == "f" else a for a in inputs]
        compare(ours.train(training), theirs.train(training), *arrays)
        compare_state(ours, theirs)


def test_every_layer_has_a_case():
    layers = {n for n, c in vars(nn).items() if isinstance(c, type) and issubclass(c, nn.Module)}
    containers = {"Module", "ModuleList", "ModuleDict", "Sequential", "MLP"}
    assert layers - {c.values[0] for c in LAYERS} == containers


@pytest.mark.filterwarnings("error")
def test_pytorchs_weights_warn_of_a_gelu_that_names_no_form():
    def network(library, *form):
        return library.Sequential(library.Linear(4, 6), library.GELU(*form))

    theirs = network(torch.nn).double()
    with pytest.warns(UserWarning, match=r'GELU\("none"\)'):
        network(nn).load_state_dict(theirs.state_dict())
    network(nn).load_state_dict(network(nn).state_dict())
    ours = network(nn, "none")
    ours.load_state_dict(theirs.state_dict())
    compare(ours, theirs, normal(5, 4))


@pytest.mark.parametrize(
    ("name", "options"),
    [("normalize", {}), ("logsigmoid", {}), ("layer_norm", {"normalized_shape": (4,)})],
)
def test_what_replaces_a_missing_function_gives_its_values(name, options):
    with pytest.raises(AttributeError, match="In place of PyTorch's") as refusal:
        getattr(nn, name)
    formula = str(refusal.value).partition(", use ")[2].removesuffix(".")
    names = {"np": np, "nn": nn, "shape": 4, "weight": 1, "bias": 0}
    compare(
        lambda x: eval(formula, names | {"x": x}),
        lambda x: getattr(F, name)(x, **options),
        normal(5, 4),
    )


@pytest.mark.filterwarnings("ignore:these weights are PyTorch's")
@pytest.mark.parametrize("activation", nn.activations.ACTIVATIONS)
def test_mlp(activation):
    ours = nn.MLP([4, 6, 3], activation)
    middle = getattr(torch.nn, type(ours[1]).__name__)(*["tanh"] * (activation == "gelu"))
    theirs = torch.nn.Sequential(torch.nn.Linear(4, 6), middle, torch.nn.Linear(6, 3)).double()
    ours.load_state_dict(theirs.state_dict())
    compare(ours, theirs, normal(5, 4))
    compare_state(ours, theirs)


def test_lstm_through_time():
    def unrolled(cell):
        def run(steps, *state):
            for step in steps:
                state = cell(step, state)
            return state

        return run

    ours, theirs = twins("LSTMCell", 4, 3)
    compare(unrolled(ours), unrolled(theirs), normal(6, 5, 4), normal(5, 3), normal(5, 3, seed=1))
    compare_state(ours, theirs)


def test_max_pool_at_every_edge():
    for size, kernel, stride, padding, dilation, ceil_mode in itertools.product(
        [3, 6, 7], [1, 2, 3], [1, 2, 3], [0, 1], [1, 2], [False, True]
    ):
        if 2 * padding <= kernel and dilation * (kernel - 1) < size:
            layers = twins("MaxPool2d", kernel, stride, padding, dilation, ceil_mode=ceil_mode)
            compare(*layers, normal(1, 1, size, 8))


def test_avg_pool_at_every_edge():
    for size, kernel, stride, padding, ceil_mode, counts_padding in itertools.product(
        [3, 6, 7], [1, 2, 3], [1, 2, 3], [0, 1], [False, True], [False, True]
    ):
        if 2 * padding <= kernel:
            layers = twins("AvgPool2d", kernel, stride, padding, ceil_mode, counts_padding)
            compare(*layers, normal(1, 1, size, 8))


def test_adaptive_pool_at_every_size():
    for size, count in itertools.product(range(1, 9), repeat=2):
        compare(*twins("AdaptiveAvgPool2d", (count, 2)), normal(1, 2, size, 3))


def test_transposed_convolution_at_every_edge():
    for kernel, stride, padding, extra, dilation in itertools.product(
        [1, 2, 3], [1, 2, 3], [0, 1, 2], [0, 1, 2], [1, 2]
    ):
        if extra < max(stride, dilation):
            layers = twins(
                "ConvTranspose2d", 4, 2, kernel, stride, padding, extra, 1, True, dilation
            )
            compare(*layers, IMAGES)
            compare_state(*layers)


@pytest.mark.parametrize("size", [(13, 11), (14, 11), (2, 3, 14, 12)])
def test_transposed_convolution_to_a_given_size(size):
    compare(*twins("ConvTranspose2d", 4, 3, 3, 2, 1, 1), IMAGES, output_size=size)


def test_max_pool_passes_nan_on():
    compare(*twins("MaxPool2d", 2), np.where(IMAGES > 1, np.nan, IMAGES))


def test_dropout_is_pytorchs_under_the_same_mask():
    kept = nn.Dropout(0.3, seed=0)(np.ones(IMAGES.shape)).numpy() > 0
    factors = F.dropout(torch.ones(1000, dtype=torch.float64), 0.3).max() * torch.tensor(kept)
    compare(nn.Dropout(0.3, seed=0), lambda x: x * factors, IMAGES)


@pytest.mark.parametrize(("dim", "keepdim"), [(0, False), (-1, True), ((0, 2), False)])
def test_logsumexp(dim, keepdim):
    x = 500 * normal(3, 4, 2)
    x[0, 0, 0] = -np.inf
    compare(nn.logsumexp, torch.logsumexp, x, dim=dim, keepdim=keepdim)


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_logsumexp_of_infinities():
    x = np.array([[-np.inf, -np.inf], [np.inf, 0], [np.inf, -np.inf]])
    assert_close(nn.logsumexp(x, 1), torch.logsumexp(torch.tensor(x), 1))


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(
    ("name", "options"),
    [("mse_loss", {}), ("l1_loss", {}), ("huber_loss", {}), ("huber_loss", {"delta": 2.5})],
)
def test_regression_loss(name, options, reduction):
    target = normal(len(POINTS) + 2).round()
    output = target + np.r_[POINTS, -1, 1]
    compare(getattr(nn, name), getattr(F, name), output, target, reduction=reduction, **options)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("weights", [[], ["weight"], ["pos_weight"], ["weight", "pos_weight"]])
def test_binary_cross_entropy(weights, reduction):
    logits = POINTS.reshape(-1, 2)
    target = np.clip(normal(*logits.shape) + 0.5, 0, 1)
    options = {name: abs(normal(2, seed=len(name))) for name in weights}
    functions = nn.binary_cross_entropy_with_logits, F.binary_cross_entropy_with_logits
    compare(*functions, logits, target, reduction=reduction, **options)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("weight", [None, np.array([0.5, 1, 2, 3])])
def test_cross_entropy(weight, smoothing, reduction):
    options = {"weight": weight, "label_smoothing": smoothing, "reduction": reduction}
    shares = nn.softmax(normal(5, 4, seed=1)).numpy()
    for logits, labels, more in [
        (normal(5, 4), LABELS, {}),
        (400 * normal(5, 4), LABELS, {}),
        (normal(4), np.array(2), {}),
        (normal(2, 4, 5), np.stack([LABELS, LABELS[::-1]]), {}),
        (normal(5, 4), shares, {}),
        (normal(5, 4), LABELS, {"ignore_index": 3}),
        (normal(5, 4), np.where(LABELS == 3, -100, LABELS), {"ignore_index": -100}),
    ]:
        compare(nn.cross_entropy, F.cross_entropy, logits, labels, **options, **more)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("weight", [None, np.array([0.5, 1, 2, 3])])
def test_losses_after_an_activation(weight, reduction):
    options = {"weight": weight, "reduction": reduction}
    shares = nn.softmax(normal(5, 4, seed=1)).numpy()
    compare(nn.binary_cross_entropy, F.binary_cross_entropy, shares, shares[::-1].copy(), **options)
    compare(nn.nll_loss, F.nll_loss, np.log(shares), LABELS, ignore_index=3, **options)


SEES = normal(3, 5) > 0
SEES[1] = False  # a query that sees no key


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": 0.3},
        {"is_causal": True},
        {"attn_mask": SEES},
        {"attn_mask": np.where(SEES, normal(2, 1, 3, 5), -np.inf)},
    ],
)
def test_attention(options):
    arrays = normal(2, 6, 3, 4), normal(2, 6, 5, 4), normal(2, 6, 5, 7)
    compare(nn.scaled_dot_product_attention, F.scaled_dot_product_attention, *arrays, **options)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *(("clip_grad_norm_", (0.5, order)) for order in (1, 2, 3.5, "inf")),
        ("clip_grad_norm_", (100,)),
        ("clip_grad_value_", (0.5,)),
    ],
)
def test_clipping(name, args):
    ours, theirs = twins("Linear", 4, 3)
    compare(ours, theirs, normal(5, 4))
    norm = getattr(nn.utils, name)(iter(ours.parameters()), *args)
    expected = getattr(torch.nn.utils, name)(theirs.parameters(), *args)
    compare_state(ours, theirs)
    if expected is not None:
        assert_close(norm, expected)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *((name, ()) for name in ("zeros_", "ones_", "uniform_", "normal_", "orthogonal_")),
        ("constant_", (0.3,)),
        ("trunc_normal_", (1, 2, 0, 3)),
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (0.5,)),
        ("kaiming_normal_", (0, "fan_out", "tanh")),
    ],
)
def test_initialisers_draw_from_the_same_distributions(name, args):
    nn.manual_seed(0)
    torch.manual_seed(0)
    shape = (100, 50, 2, 3)
    ours = getattr(nn.init, name)(nn.Parameter(np.full(shape, 7.0)), *args).numpy()
    theirs = getattr(torch.nn.init, name)(torch.empty(shape, dtype=torch.float64), *args).numpy()
    levels = np.linspace(0.05, 0.95, 7)
    gaps = np.quantile(ours, levels) - np.quantile(theirs, levels)
    assert abs(gaps).max() <= 0.06 * theirs.std()  # 3.5 standard errors of the outer quantiles


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Linear", (400, 900)),
        ("Conv2d", (8, 900, 3)),
        ("GRUCell", (9, 300)),
        ("LSTMCell", (9, 300)),
    ],
)
def test_layers_start_within_the_same_bounds(name, args):
    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(*args).state_dict()
    for key, array in getattr(nn, name)(*args, seed=0).state_dict().items():
        assert abs(array).max() == pytest.approx(theirs[key].abs().max().item(), rel=0.01)


@pytest.mark.parametrize(
    ("name", "args", "options"),
    [
        ("Conv1d", (8, 900, 3), {}),
        ("ConvTranspose2d", (8, 900, 3), {"groups": 2}),
        ("RNN", (9, 600), {}),
        ("GRU", (9, 200, 2), {"bidirectional": True}),
        ("LSTM", (9, 200, 2), {"proj_size": 20}),
        ("MultiheadAttention", (60, 2), {"kdim": 30}),
        ("TransformerEncoderLayer", (600, 2, 700), {}),
        ("GroupNorm", (2, 4), {}),
        ("RMSNorm", (4,), {}),
    ],
)
def test_layers_start_from_pytorchs_distribution_and_load_its_state(name, args, options):
    nn.manual_seed(0)
    torch.manual_seed(0)
    ours = getattr(nn, name)(*args, **options)
    theirs = getattr(torch.nn, name)(*args, **options).double().state_dict()
    for key, array in ours.state_dict().items():
        expected = theirs[key].numpy()
        assert abs(array).max() == pytest.approx(abs(expected).max(), rel=0.01)
        assert array.std() == pytest.approx(expected.std(), rel=0.1)  # 4 standard errors at least
    ours.load_state_dict(theirs)
    for key, array in ours.state_dict().items():
        assert_close(array, theirs[key])


def test_tied_weights_and_files_pass_between_the_libraries(tmp_path):
    def build(library):
        class Net(library.Module):
            def __init__(self):
                super().__init__()
                shared = library.Linear(3, 3)
                self.body = library.Sequential(shared, library.BatchNorm1d(3), shared)
                self.head = library.Linear(3, 3, bias=False)
                self.head.weight = shared.weight
                self.gain = shared.bias

            def forward(self, x):
                return self.head(self.body(x)) * self.gain

        return Net()

    from safetensors.torch import load_file, save_file

    ours, theirs, path = build(nn), build(torch.nn).double(), tmp_path / "net.safetensors"
    nn.save(ours.state_dict(), path)
    theirs.load_state_dict(load_file(path))
    compare(ours, theirs, normal(5, 3))
    compare_state(ours, theirs)
    assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))

    save_file({name: t.clone() for name, t in theirs.state_dict().items()}, path)
    fresh = build(nn)
    fresh.load_state_dict(nn.load(path))
    compare(fresh.eval(), theirs.eval(), normal(5, 3))

    save_file({"weight": torch.ones(2, dtype=torch.bfloat16)}, path)
    with pytest.raises(ValueError, match="float32"):
        nn.load(path)
