"""functional_call, alone and under each transform."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as tb
from tinygrad_bp import nn

pytestmark = pytest.mark.filterwarnings("error")
X = np.random.default_rng(0).normal(size=(5, 3))
each_way = pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: tb.jit(f, backend="native")], ids=["eager", "native"]
)


def net(seed=0):
    return nn.MLP([3, 4, 2], "tanh", seed=seed)


class Tied(nn.Module):
    def __init__(self):
        self.weight = nn.Parameter(2.0)
        self.parts = {"pair": (self.weight, nn.Parameter(3.0))}
        self.closure = lambda x: x * self.weight

    def forward(self, x, *, module=0.0):
        return self.closure(x) * self.parts["pair"][0] * self.parts["pair"][1] + module


@each_way
def test_it_equals_a_module_with_those_weights(wrap):
    model = net()
    before = model.named_tensors()
    call = wrap(lambda weights, x: nn.functional_call(model, weights, x))
    for seed in 1, 2, 3:
        assert_allclose(call(net(seed).state_dict(), X).numpy(), net(seed)(X).numpy(), 1e-12)
    assert all(tensor is before[name] for name, tensor in model.named_tensors().items())
    assert_array_equal(model(X).numpy(), net()(X).numpy())


@each_way
def test_a_stacked_ensemble(wrap):
    members = [net(seed) for seed in range(3)]
    states = [member.state_dict() for member in members]
    stacked = {name: np.stack([state[name] for state in states]) for name in states[0]}
    call = wrap(tb.vmap(lambda weights: nn.functional_call(members[0], weights, X)))
    for _ in range(3):
        assert_allclose(call(stacked).numpy(), [member(X).numpy() for member in members], 1e-12)


@each_way
def test_per_example_gradients(wrap):
    model = net()
    gradient = tb.grad(lambda weights, x: (nn.functional_call(model, weights, x) ** 2).sum())
    call = wrap(lambda x: tb.vmap(gradient, (None, 0))(dict(model.named_parameters()), x))
    for _ in range(2):
        found = call(X)
        for i, row in enumerate(X):
            model.zero_grad()
            (model(row) ** 2).sum().backward()
            for name, parameter in model.named_parameters():
                assert_allclose(found[name].numpy()[i], parameter.grad.numpy(), 1e-12)
        model.load_state_dict(net(1).state_dict())


def test_backward_reaches_the_given_tensors_and_the_parameters_left_in_place():
    model, bias = nn.Linear(3, 2), tb.Tensor(np.zeros(2), requires_grad=True)
    nn.functional_call(model, {"bias": bias}, X).sum().backward()
    assert bias.grad.tolist() == [5, 5]
    assert model.bias.grad is None
    assert_allclose(model.weight.grad.numpy(), [X.sum(0)] * 2)


@each_way
@pytest.mark.parametrize("name", ["weight", "parts.pair.0"])
def test_one_name_replaces_a_tied_weight_everywhere(name, wrap):
    model = Tied()
    call = wrap(tb.value_and_grad(lambda w: nn.functional_call(model, {name: w}, 1.0, module=1.0)))
    for _ in range(2):
        assert [y.item() for y in call(np.array(5.0))] == [76, 30]
    assert nn.functional_call(model, model.state_dict(), 1.0).item() == 12


@each_way
def test_forward_finds_the_given_weights_among_its_parameters(wrap):
    class Penalty(nn.Linear):
        def forward(self):
            return sum((parameter**2).sum() for parameter in self.parameters())

    model = Penalty(1, 2)
    call = wrap(tb.grad(lambda bias: nn.functional_call(model, {"bias": bias})))
    for _ in range(2):
        assert call(np.array([1.0, 2.0])).tolist() == [2, 4]


@each_way
def test_a_given_buffer_is_updated_in_place_of_the_modules(wrap):
    model, mean = nn.BatchNorm1d(3, momentum=0.5), tb.Tensor(np.zeros(3))
    call = wrap(lambda x: nn.functional_call(model, {"running_mean": mean}, x))
    for _ in range(3):
        call(X)
    assert_allclose(mean.numpy(), 0.875 * X.mean(0))
    assert model.running_mean.tolist() == [0, 0, 0]


def test_an_error_in_forward_leaves_the_module_as_it_was():
    model = net()
    weight = model[0].weight
    with pytest.raises(ValueError, match="3 inputs"):
        nn.functional_call(model, net(1).state_dict(), X.T)
    assert model[0].weight is weight


@pytest.mark.parametrize(
    ("tensors", "error", "words"),
    [
        ({"wieght": 1.0}, ValueError, r"no parameter or buffer 'wieght'.*\['weight'"),
        ({"weight": np.ones((2, 2))}, ValueError, r"weight has shape \(\), but was given \(2, 2\)"),
        ({"weight": np.ones(4)}, ValueError, "use tb.vmap"),
        ({"weight": 1.0, "parts.pair.0": 2.0}, ValueError, "weight and parts.pair.0 are tied"),
        ({"weight": None}, TypeError, "weight is None"),
        ([("weight", 1.0)], TypeError, "needs a dict"),
    ],
)
def test_mistakes_are_named(tensors, error, words):
    with pytest.raises(error, match=words):
        nn.functional_call(Tied(), tensors, 1.0)
