"""What counts as an input, what it is called, and what is refused."""

import numpy as np
import pytest
from matplotlib.mathtext import MathTextParser
from scipy import special

import tinygrad_bp as tb
from tests.derivation.networks import EXACT_GELU, NETWORKS, Leaves
from tinygrad_bp import nn, optim

rng = np.random.default_rng(0)


def weight(name, *shape):
    return tb.Tensor(rng.normal(size=shape), True, name=name)


def run(derivation, inputs):
    exec(derivation.source, scope := {})
    return scope["gradients"](**inputs)


NAMES = ["lambda", "np", "leaves", "L", "δ1", "z1", "delta1", "_x", "x.y", "x_y", "", "权重"]
NAMES += ["__debug__", "ValueError", "a + b", '\'\n"""\x1b[2J', r"\input{x} $%_^~&#", "</script>"]


def test_any_name_stays_a_name():
    weights = {name: weight(name, 2, 2) for name in NAMES}
    h = tb.Tensor(np.eye(2), name="start")
    for w in weights.values():
        h = np.tanh(h @ w)
    derivation = tb.derive(loss := h.sum())
    loss.backward()
    gradients = run(derivation, derivation.values)[1]
    for name, w in weights.items():
        np.testing.assert_allclose(gradients[name], w.grad.numpy(), 0, 1e-14)
    left_sides = [line.text.partition(" = ")[0] for line in derivation.lines]
    assert len({*left_sides, *NAMES}) == len(left_sides) + len(NAMES)
    assert derivation.source.isascii() and "\x1b" not in str(derivation) + derivation.latex
    assert r"\input" not in derivation.latex and "</" not in derivation.latex
    for name in NAMES[-4:]:
        line = tb.derive((weights[name] ** 2).sum()).lines[-1]
        assert MathTextParser("path").parse(f"${line.latex}$").width > 0


def test_computed_values_keep_their_names():
    net = tb.Tensor(rng.random((3, 2)), name="x") @ weight("w_in", 2, 2)
    out = net.sigmoid()
    error = out.sum()
    net.name, out.name, error.name = "net", "out", "E"
    derivation = tb.derive(error)
    assert derivation.explain("w_in") == ["δ1 = out ⊙ (1 − out)", "∂E/∂w_in = xᵀ δ1"]
    assert "∂E/∂net" in str(derivation) and r"w_{\mathrm{in}}" in derivation.latex


def test_two_leaves_of_one_name_are_told_apart():
    derivation = tb.derive((weight("w", 2) * weight("w", 2) ** 2 * weight("w_2", 2)).sum())
    assert sorted(derivation.shapes) == ["w", "w_2", "w_3"]


@pytest.mark.parametrize("make", [lambda: np.ones(2), lambda: tb.Tensor([1.0, 2.0])])
def test_data_and_targets_that_happen_to_be_equal_stay_apart(make):
    x, y = make(), make()
    derivation = tb.derive(((x * weight("w", 2) - y) ** 2).sum())
    inputs = {"x": np.array([1.0, 2.0]), "y": np.array([3.0, 5.0]), "w": np.ones(2)}
    assert run(derivation, inputs)[1]["w"].tolist() == [-4, -12]


@pytest.mark.parametrize("make", [np.array, tb.Tensor])
def test_data_that_is_used_twice_is_one_input(make):
    x = make([1.0, 2.0])
    assert tb.derive(((x * weight("w", 2) - x) ** 2).sum()).shapes.keys() == {"x", "w"}


def test_a_model_names_parameters_that_are_used_outside_it():
    model = nn.Linear(2, 3, seed=0)
    assert tb.derive((model.weight**2).sum(), model=model).shapes == {"weight": (3, 2)}


@pytest.mark.parametrize("name", ["cross_entropy", "by_hand_huber", "decay", "one_hot"])
def test_it_is_the_same_after_backward(name):
    loss = NETWORKS[name](Leaves())
    before = tb.derive(loss)
    loss.backward()
    after = tb.derive(loss)
    assert (str(after), after.source) == (str(before), before.source)


def test_it_leaves_the_tape_and_the_gradients_alone():
    w = weight("w", 3)
    loss = (w**2).sum()
    with tb.no_grad():
        assert "dw = 2 * w" in tb.derive(loss).source
    assert w.grad is None
    loss.backward()
    assert w.grad.tolist() == (2 * w).tolist()


def test_a_dropout_mask_is_an_input():
    w = weight("w", 50)
    derivation = tb.derive(loss := nn.Dropout(0.5, seed=0)(w).sum())
    assert run(derivation, derivation.values)[0] == pytest.approx(loss.item())
    mask = np.arange(50) < 10
    assert run(derivation, {"w": w.numpy(), "mask": mask})[1]["w"].tolist() == (2 * mask).tolist()


def test_a_weight_that_was_once_computed_is_an_input_to_its_masks():
    w = (tb.Tensor([1.0, -1.0]) * 0.1).requires_grad_()
    derivation = tb.derive((w * (w > 0)).sum())
    assert run(derivation, {"w": np.array([-1.0, 1.0])})[1]["w"].tolist() == [0, 1]


def test_masks_follow_updates_in_place():
    x, w = tb.Tensor([1.0, 2.0, 3.0], name="x"), weight("w", 3)
    mask = x > 1
    mask &= x < 3
    z = w * x
    z[mask] = 0
    gradient = run(tb.derive(z.sum()), {"x": np.array([2.0, 4.0, 1.0]), "w": np.ones(3)})[1]["w"]
    assert gradient.tolist() == [0, 4, 1]


def test_a_long_run_of_masks_is_recomputed():
    w, h = weight("W", 2, 2), tb.Tensor(np.ones((1, 2)), name="h0")
    for _ in range(100):
        z = h @ w
        h = np.where(abs(z * 2) < 1, z, np.tanh(z))
    derivation = tb.derive(h.sum())
    assert derivation.shapes.keys() == {"W", "h0"}
    assert derivation._repr_latex_() is None  # it is too long to typeset


def under_no_grad(w):
    with tb.no_grad():
        return w * 2


def from_an_older_weight(w):
    old = w.detach() * 2
    w.assign(w + 1)
    return old


def from_too_far_back(w):
    for _ in range(40):
        w = np.sin(w)
    return w.detach()


@pytest.mark.parametrize("compute", [under_no_grad, from_an_older_weight, from_too_far_back])
def test_a_value_that_cannot_be_recomputed_must_be_passed(compute):
    w = weight("w", 3)
    target = compute(w)
    derivation = tb.derive(loss := ((w - target) ** 2).sum())
    assert "computed off the tape" in str(derivation)
    with pytest.raises(TypeError, match="missing"):
        run(derivation, {"w": w.numpy()})
    assert derivation.shapes.keys() == {"w", "c"}
    inputs = {"w": w.numpy(), "c": target.numpy() / (2 if compute is from_an_older_weight else 1)}
    assert run(derivation, inputs)[0] == pytest.approx(loss.item())


def test_a_state_from_an_earlier_step_is_an_input():
    w, h = weight("W", 2, 2), tb.Tensor(np.ones((1, 2)), name="h0")
    optimizer = optim.SGD([w], lr=0.1)
    h = np.tanh(h @ w)
    carried = h.detach()
    h.sum().backward()
    optimizer.step()
    assert tb.derive(np.tanh(carried @ w).sum()).shapes.keys() == {"W", "c"}


def by_backward(x, labels):
    copy = x.detach().requires_grad_()
    np.tanh(copy).sum().backward()
    return copy.grad


def by_assign(x, labels):
    return tb.Tensor(0.0).assign(x.std())


def by_data(x, labels):
    scale = tb.Tensor(1.0)
    scale.data = x.std()
    return scale


UNSEEN = {
    "grad": lambda x, labels: tb.grad(lambda x: (x**3).sum())(x),
    "scalar_grad": lambda x, labels: tb.grad(lambda s: s**3)(x.sum()),
    "jvp": lambda x, labels: tb.jvp(np.sin, (x,), (x,))[1],
    "jit": lambda x, labels: tb.jit(lambda x: 2 * x.sum())(x),
    "list": lambda x, labels: tb.Tensor([x.min(), x.mean(), x.max()]),
    "bare_list": lambda x, labels: np.maximum(x, [x.min(), x.mean(), x.max()]),
    "bincount": lambda x, labels: np.bincount(labels, minlength=3),
    "weighted_bincount": lambda x, labels: np.bincount(labels, x[:, 0], 3),
    "eye": lambda x, labels: np.eye(3)[labels],
    "joined": lambda x, labels: np.hstack([x[:, :1], np.eye(3)[labels][:, 1:]]),
    "picked": lambda x, labels: x[labels > 0].sum(),
    "within_a_function": lambda x, labels: np.where(x > x.numpy().mean(0), x, 0),
    **{f.__name__: f for f in (by_backward, by_assign, by_data)},
}


@pytest.mark.parametrize("name", UNSEEN)
def test_what_may_depend_on_an_input_is_never_frozen(name):
    def loss_of(x, labels):
        x, labels = tb.Tensor(x, name="x"), tb.Tensor(labels, name="labels")
        return np.sin(w * x * UNSEEN[name](x, labels)).sum()

    w, first = weight("w", 3), rng.normal(size=(5, 3))
    derivation = tb.derive(loss_of(first, [0, 1, 2, 1, 0]))
    with pytest.raises(TypeError, match="missing"):
        run(derivation, {"w": w.numpy(), "x": first, "labels": np.array([0, 1, 2, 1, 0])})


def sums(x):
    return np.sin(x[0] if isinstance(x, tuple) else x).sum()


def picked_by_label(x):
    return x[np.arange(300), tb.Tensor(rng.integers(3, size=300), name="labels")]


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (nn.LSTM(3, 40, seed=0), (2, 9, 3)),
        (nn.GRUCell(3, 40, seed=0), (9, 3)),
        (nn.MaxPool2d(3, 2, 1), (1, 1, 20, 20)),
        (nn.AvgPool2d(3, 1, 1, count_include_pad=False), (1, 1, 20, 20)),
        (lambda x: nn.scaled_dot_product_attention(x, x, x, is_causal=True), (20, 2)),
        (lambda x: nn.cross_entropy(x, tb.Tensor([0, 7], name="labels")), (2, 300)),
        (lambda x: np.sort(x, 1), (300, 3)),
        (lambda x: np.pad(x, 2, "reflect"), (300,)),
        (lambda x: np.delete(x, 1), (300,)),
        (tb.jacobian(lambda x: x * x.sum()), (20,)),
        (picked_by_label, (300, 3)),
    ],
)
def test_our_own_constants_are_no_inputs_even_after_backward(function, shape):
    loss = sums(function(x := weight("x", *shape)))
    values = tb.derive(loss).values
    loss.backward()
    derivation = tb.derive(loss)
    parameters = function.state_dict() if isinstance(function, nn.Module) else {}
    assert derivation.shapes.keys() - {"labels"} == {"x", *parameters}
    values.setdefault("labels", np.array([0, 7]))
    np.testing.assert_allclose(run(derivation, values)[1]["x"], x.grad.numpy(), 0, 1e-12)


def test_a_named_value_with_no_gradient_is_an_input():
    x = tb.Tensor(np.arange(3.0), name="raw") / 2
    x.name = "x"
    assert tb.derive((weight("w", 3) * x).sum()).shapes.keys() == {"w", "x"}


def test_a_mask_from_an_older_value_is_not_computed_from_the_newer():
    w = tb.Tensor([2.0, 0.5], True, name="w")
    is_kept = abs(w) > 1
    w.assign([0.5, 2.0])
    derivation = tb.derive((w * is_kept).sum())
    assert run(derivation, derivation.values)[1]["w"].tolist() == [1, 0]


def updated_midway():
    w = weight("w", 2)
    first = (w * w).sum()
    w.assign(w + 1)
    return first + (w * w).sum()


def too_long():
    h = weight("w")
    for _ in range(30_000):
        h = -h
    return h


mine = tb.primitive(np.sin, lambda g, out, x: g * np.cos(x), name="mine")


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: mine(weight("w", 2)).sum(), NotImplementedError, "'mine'"),
        (lambda: weight("w") * mine(tb.Tensor(1.0, name="x")), NotImplementedError, "'mine'"),
        (lambda: tb.jit(lambda w: (2 * w).sum())(weight("w", 2)), NotImplementedError, "tb.jit"),
        (lambda: weight("w", 2), ValueError, r"shape \(2,\)"),
        (lambda: tb.Tensor(1.0), ValueError, "requires_grad"),
        (lambda: nn.Linear(1, 1), TypeError, "Linear"),
        (updated_midway, ValueError, "w was updated"),
        (too_long, ValueError, "30,001 steps"),
    ],
)
def test_what_cannot_be_written_is_refused(make, error, message):
    subject = make()
    with pytest.raises(error, match=message):
        tb.derive(subject)


@pytest.mark.parametrize(
    ("make", "op"),
    [
        (lambda: EXACT_GELU(Leaves()), "ndtr"),
        (lambda: special.gammaln(weight("w") ** 2), "gammaln"),
        (lambda: np.linalg.det(weight("A", 2, 2)), "cofactors"),
    ],
)
def test_a_function_that_numpy_lacks_has_formulas_but_no_code(make, op):
    derivation = tb.derive(make())
    assert op in str(derivation)
    with pytest.raises(NotImplementedError, match=repr(op)):
        _ = derivation.source


def test_an_array_that_a_scan_uses_is_an_input():
    w, mixing = tb.Tensor(np.ones(3), requires_grad=True, name="w"), np.arange(9.0).reshape(3, 3)
    last, _ = tb.scan(lambda h, _: (np.tanh(h @ mixing), None), w, length=1)
    assert str(tb.derive(last.sum())) == str(tb.derive(np.tanh(w @ mixing).sum()))


def test_neither_of_two_arrays_of_one_shape_is_called_the_targets():
    y, p = np.array([1.0, 0, 0]), (rng.normal(size=(3, 2)) @ weight("w", 2)).sigmoid()
    derivation = tb.derive(-np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)))
    assert derivation.shapes.keys() == {"x", "w", "c1", "c2"}


@pytest.mark.parametrize("shape", [(2,), (2, 1)])
def test_a_sigmoid_is_recognised_with_its_sign_on_the_first_factor(shape):
    x, w = tb.Tensor(rng.normal(size=(3, 2)), name="x"), weight("w", *shape)
    loss = (1 / (1 + np.exp(-x @ w))).sum()
    derivation = tb.derive(loss)
    assert "σ(z1)" in str(derivation) and "exp" not in str(derivation)
    found = run(derivation, derivation.values)[1]["w"]
    loss.backward()
    np.testing.assert_allclose(found, w.grad.numpy(), rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.float32])  # Windows draws int32 labels
def test_targets_of_any_dtype_give_the_usual_delta(dtype):
    y, p = tb.Tensor([1, 0, 1], dtype=dtype, name="y"), weight("z", 3).sigmoid()
    p.name = "p"
    assert "∂L/∂z = p − y " in str(tb.derive(-np.sum(y * np.log(p) + (1 - y) * np.log(1 - p))))
