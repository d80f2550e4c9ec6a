"""A jitted function gives eager's result."""

import copy
import pickle
import queue
import types

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn, optim
from tinygrad_bp.staging.notice import noticing_delay

X = np.random.default_rng(0).normal(size=(7, 3))
LABELS = np.arange(7) % 2
SCALE = 2.0


@pytest.fixture(params=["native", "numpy"])
def jit(request):
    return tb.jit(backend=request.param)


def trainer(wrap, zero_grad=True):
    model = nn.MLP([3, 5, 2], "tanh", 0)
    optimizer = optim.Adam(model.parameters(), 0.1)

    def step(x, y):
        if zero_grad:
            optimizer.zero_grad()
        loss = nn.cross_entropy(model(x) * (1 if model.training else 2), y)
        loss.backward()
        optimizer.step()
        return loss

    return types.SimpleNamespace(model=model, optimizer=optimizer, step=wrap(step))


def assert_same_training(jit, between=lambda run, i: None, zero_grad=True):
    eager, compiled = trainer(lambda f: f, zero_grad), trainer(jit, zero_grad)
    for i in range(6):
        losses = [run.step(X, LABELS).item() for run in (eager, compiled)]
        assert losses[0] == pytest.approx(losses[1], abs=1e-12)
        for a, b in zip(eager.model.parameters(), compiled.model.parameters(), strict=True):
            np.testing.assert_allclose(a.numpy(), b.numpy(), atol=1e-11)
            assert (a.grad is None) == (b.grad is None)
            if a.grad is not None:
                np.testing.assert_allclose(a.grad.numpy(), b.grad.numpy(), atol=1e-11)
        between(eager, i)
        between(compiled, i)


@pytest.mark.parametrize(
    "change",
    [
        lambda run, i: setattr(run.optimizer, "lr", 0.01 * i),
        lambda run, i: setattr(run.optimizer, "weight_decay", 0.1 * i),
        lambda run, i: run.model.train(i % 2 == 1),
        lambda run, i: run.model[0].requires_grad_(i % 3 == 2),
        lambda run, i: run.model.load_state_dict(nn.MLP([3, 5, 2], seed=i).state_dict()),
        lambda run, i: run.model.layers.__setitem__(1, nn.ReLU() if i % 2 else nn.Sigmoid()),
    ],
)
def test_changes_between_calls_take_effect(jit, change):
    assert_same_training(jit, change)


def test_gradients_accumulate_without_zero_grad(jit):
    assert_same_training(jit, zero_grad=False)
    assert_same_training(jit, lambda run, i: i % 2 and run.optimizer.zero_grad(), zero_grad=False)


def test_outside_values_are_reread(jit, monkeypatch):
    class Settings:
        shared = 1.0

        def __init__(self):
            self.options = {"list": [1.0]}

        @property
        def total(self):
            return self.options["list"][0] * self.shared

    number, tensor, array, settings = 1.0, tb.Tensor(1.0), np.ones(2), Settings()

    def helper(x):
        return x * SCALE

    def f(x):
        return helper(x) * number * tensor * array * array.sum() * settings.total

    def check():
        assert compiled(x).tolist() == f(x).tolist()

    compiled, x = jit(f), tb.Tensor([1.0, 2.0])
    check()
    number = 3.0
    check()
    tensor.assign(5.0)
    check()
    tensor = tb.Tensor(7.0)
    check()
    array[0] = 11
    check()
    settings.options["list"][0] = 13.0
    check()
    Settings.shared = 17.0
    check()
    settings.shared = 19.0
    check()
    monkeypatch.setitem(globals(), "SCALE", 23.0)
    check()


def test_python_numbers_as_arguments(jit):
    f, x = jit(lambda x, n: x * n), tb.Tensor([1, 2])
    for n in (2, 3, 4, 2, 2.0, True, 0.0, -0.0):
        assert repr(f(x, n)) == repr(x * n)


def test_results_are_fresh(jit):
    f, buffer, results = jit(lambda x: (x + 1, x[0])), np.zeros(2), []
    for i in range(4):
        buffer[:] = i
        results.append(f(buffer))
    assert [(a.tolist(), b.item()) for a, b in results] == [([i + 1] * 2, i) for i in range(4)]


def test_large_results_stay_as_they_are_though_they_are_not_copied():
    f = tb.jit(lambda a, b: a[:, None] * b, backend="native")
    ones = np.ones(400)
    kept = [f(ones * i, ones)[::2, 1] for i in range(6)]
    dropped = [f(ones * i, ones).sum().item() for i in range(3)]
    assert [set(part.tolist()) for part in kept] == [{i} for i in range(6)]
    assert dropped == [0, 400**2, 2 * 400**2]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_compile_says_so_on_a_terminal(is_terminal, monkeypatch):
    said = queue.SimpleQueue()
    stream = types.SimpleNamespace(isatty=lambda: is_terminal, write=said.put, flush=lambda: None)
    monkeypatch.setattr("sys.stderr", stream)
    with noticing_delay(began=-np.inf):
        assert "tb.scan" in said.get(timeout=60) if is_terminal else said.empty()


def test_shapes_and_aliases(jit):
    f = jit(lambda a, b: a - 2 * b)
    x, a, b = tb.Tensor([1.0]), tb.Tensor([5.0]), tb.Tensor([1.0, 2.0])
    assert [f(x, x).tolist(), f(a, x).tolist(), f(a, b).tolist()] == [[-1], [3], [3, 1]]


def test_an_argument_that_the_function_also_reaches(jit):
    state, other = tb.Tensor(1.0), tb.Tensor(10.0)

    @jit
    def f(x):
        state.assign(state + 1)
        return x * 1

    assert [f(x).item() for x in (other, state, other, state)] == [10, 3, 10, 5]


def test_a_list_is_told_from_its_copy(jit):
    known = [0, 1]
    copied = list(known)
    for first, second in (known, copied), (copied, known):
        reaches = jit(lambda x, axes: x * (2 if axes is known else 3))
        factors = [reaches(X, axes).numpy()[0, 0] / X[0, 0] for axes in [first, second] * 2]
        assert factors == pytest.approx([2 if axes is known else 3 for axes in [first, second] * 2])

    arrays = [X]
    twins = jit(lambda a, b: a[0].sum() * 0 + (a is b))
    assert [twins(arrays, other).item() for other in [arrays, [X], arrays, [X]]] == [1, 0, 1, 0]


def test_batches_of_a_list_that_the_function_reaches_share_their_code():
    batches = [(X + i, LABELS) for i in range(30)]
    f = tb.jit(lambda batch: batch[0] / len(batches))
    for batch in batches:
        f(batch)
        assert f.backend == "native"


def test_state_is_written_after_it_is_read(jit):
    a, b, m = tb.Tensor([1.0, 2.0]), tb.Tensor([3.0, 4.0]), tb.Tensor(np.arange(4.0).reshape(2, 2))

    @jit
    def shuffle():
        old = a.detach()
        a.assign(b[::-1] + 1)
        b.assign(old)
        m.assign(m.T + m[0])

    shuffle()
    shuffle()
    assert (a.tolist(), b.tolist(), m.tolist()) == ([3, 2], [5, 4], [[0, 4], [3, 7]])


def test_arguments_get_updates_and_gradients(jit):
    @jit
    def descend(params):
        (params["w"] ** 2).sum().backward()
        params["w"].data -= 0.25 * params["w"].grad

    for start in (4.0, 8.0):
        w = tb.Tensor([start], requires_grad=True)
        descend({"w": w})
        assert (w.tolist(), w.grad.tolist()) == ([start / 2], [2 * start])


@pytest.mark.parametrize("label", [2, -1])
def test_a_bad_label_changes_nothing(jit, label):
    run, reference = trainer(jit), trainer(jit)
    run.step(X, LABELS)
    before = run.model.state_dict()
    with pytest.raises(ValueError, match=f"label {label} is outside"):
        run.step(X, np.full(7, label))
    np.testing.assert_equal(run.model.state_dict(), before)
    reference.step(X, LABELS)
    assert run.step(X, LABELS).item() == reference.step(X, LABELS).item()


def test_a_bad_index_is_an_error(jit):
    f = jit(lambda x, i: x[i])
    assert f(X, np.array([-7, 6])).tolist() == X[[0, 6]].tolist()
    with pytest.raises(IndexError, match="out of bounds"):
        f(X, np.array([0, 10**12]))


def test_the_graph_is_never_cut_silently(jit):
    w = tb.Tensor(3.0, requires_grad=True)
    square = jit(lambda x: x * x)
    for _ in range(2):
        w.grad = None
        assert tb.grad(square)(3.0).item() == 6
        (square(w * 1) + square(w) + w).backward()
        assert w.grad.item() == 13
        with pytest.raises(TypeError, match="cut a Tensor off"):
            np.asarray(square(w))
    outside = w * 2
    with pytest.raises(tb.TraceError, match="computed outside"):
        jit(lambda: (outside * 2).backward())()
    assert w.grad.item() == 17


def test_backward_from_outside_goes_through_machine_code(jit):
    def gradients(wrap):
        layers = nn.Linear(3, 5, seed=0), nn.Dropout(seed=0), nn.BatchNorm1d(5), nn.Tanh()
        model, x = nn.Sequential(*layers, nn.Linear(5, 2, seed=0)), X.copy()
        forward = wrap(model)
        for _ in range(3):
            loss = nn.cross_entropy(forward(x), LABELS)
            x += 1  # which backward must not see
            loss.backward()
        return np.concatenate([p.grad.numpy().ravel() for p in model.parameters()])

    np.testing.assert_allclose(gradients(jit), gradients(lambda f: f), atol=1e-12)


@pytest.mark.parametrize(
    "transform",
    [
        tb.jacrev,
        tb.jacfwd,
        tb.hessian,
        lambda f: tb.grad(lambda x: tb.grad(lambda x: f(x).sum())(x).prod()),
        lambda f: tb.grad(lambda x: np.where(x > 0, f(x - 0.5), 0)[1:].sum()),
    ],
)
@np.errstate(invalid="ignore")
def test_transforms_pass_through_a_jitted_function(jit, transform):
    def f(x):
        return np.sqrt(x + 1) * x[2]

    x, compiled = np.array([0.0, -0.9, 1.0, 2.0, 3.0]), jit(f)
    for _ in range(2):
        actual, expected = transform(compiled)(x).numpy(), transform(f)(x).numpy()
        np.testing.assert_allclose(actual, expected, atol=1e-12, equal_nan=False)
    assert compiled.backend != "eager"


def test_a_prediction_after_an_update_has_eagers_gradient(jit):
    w = tb.Tensor(3.0, requires_grad=True)
    f = jit(lambda: w.assign(w.detach() + 1) ** 2)
    for slope in 8, 10:
        w.grad = None
        f().backward()
        assert w.grad.item() == slope


def test_a_gradient_that_the_tape_would_miss_is_refused():
    w = tb.Tensor(3.0, requires_grad=True)
    hidden, _ = tb.jit(lambda: (h := w * 2, h * h))()
    with pytest.raises(RuntimeError, match="also used inside"):
        hidden.retain_grad()


def test_a_result_that_is_an_argument_is_that_argument(jit):
    f, a, b = jit(lambda x: x), tb.Tensor(1.0), tb.Tensor(2.0)
    assert f(a) is a and f(b) is b


def test_a_dtype_with_no_native_form_runs_on_numpy():
    f = tb.jit(lambda x: np.exp(x).astype(float))
    with pytest.warns(UserWarning, match="has no native form for float16"):
        assert f(np.zeros(1, np.int8)).item() == 1
    assert f.backend == "numpy"


def test_methods_can_be_jitted():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @tb.jit
        def apply(self, x):
            return x * self.factor

    assert [Scaler(factor).apply(np.ones(1)).item() for factor in (2, 3, 4)] == [2, 3, 4]


@pytest.mark.parametrize("make", [optim.SGD, optim.AdamW])
def test_a_float32_scalar_that_is_argument_and_parameter(jit, make):
    def losses(wrap):
        w = tb.Tensor(np.float32(1.5), requires_grad=True)
        optimizer = make([w], 0.1)

        @wrap
        def step(w):
            optimizer.zero_grad()
            (w * w).backward()
            optimizer.step()

        return np.array([step(w) or w.numpy() for _ in range(3)])

    np.testing.assert_allclose(losses(jit), losses(lambda f: f), rtol=1e-6, strict=True)


def test_code_that_python_calls_by_itself_is_watched():
    settings = {"scale": 2.0}

    class Scaled:
        def __init__(self):
            self.scale = settings["scale"]

        def __matmul__(self, x):
            return self.apply(x)

        def apply(self, x):
            return x * self.scale

    f, x = tb.jit(lambda x: Scaled() @ x), tb.Tensor(1.0)
    assert f(x).item() == 2
    settings["scale"] = 3.0
    assert f(x).item() == 3
    Scaled.apply = lambda self, x: -x
    assert f(x).item() == -1


def test_a_replaced_layer_is_seen_through_parameters():
    model = nn.Module()
    model.head = nn.Parameter([1.0])
    total = tb.jit(lambda: sum(p.sum() for p in model.parameters()))
    assert total().item() == 1
    model.head = nn.Parameter([5.0])
    assert total().item() == 5


@pytest.mark.filterwarnings("error")
def test_ordinary_loops_are_not_traced_again(monkeypatch):
    run = trainer(lambda f: f)
    train = tb.jit(lambda x, y: (run.model.train(), run.step(x, y))[1])
    predict = tb.jit(lambda x: run.model.eval()(x))
    for step in range(50):
        monkeypatch.setitem(globals(), "step", step)  # a global that shares a method's name
        train(X, LABELS)
        assert run.model.training
        predict(X)
        assert not run.model.training


def test_tracing_at_each_call_gets_a_warning():
    rate = 0
    f = tb.jit(lambda x: x * rate, backend="numpy")
    with pytest.warns(UserWarning, match="because rate keeps changing"):
        for rate in range(25):
            assert f(np.ones(1)).item() == rate


def test_results_fed_back_in_stay_compiled():
    w = tb.Tensor(2.0, requires_grad=True)
    f = tb.jit(lambda x: x * w)
    assert (f(f(f(np.ones(1)))).item(), f.backend) == (8, "native")


def test_a_gradient_that_is_held_and_changed_is_refused():
    w = tb.Tensor([1.0], requires_grad=True)
    w.grad = [4.0]
    with pytest.raises(tb.TraceError, match="two routes"):
        tb.jit(lambda grad: (grad.assign(grad / 2), w.grad * 1), backend="native")(w.grad)


@tb.jit
def doubled(x):
    return x * 2


def test_jitted_functions_and_what_they_keep_can_be_copied():
    kept = nn.Module()

    @tb.jit(backend="native")
    def f(x):
        kept.activation = x * 2

    for i in range(3):
        f(np.float64(i))
        assert copy.deepcopy(kept).activation.item() == 2 * i
    assert pickle.loads(pickle.dumps(doubled)) is doubled
