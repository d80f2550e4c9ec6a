"""How a Module finds, names, saves and restores what it holds."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn


class Net(nn.Module):
    def __init__(self):
        self.blocks = [nn.Linear(2, 3, bias=False), {"drop": nn.Dropout()}]
        self._norm = nn.BatchNorm1d(3, affine=False)
        self._scratch = [tb.Tensor(0.0)]
        self.scale = tb.Tensor(2.0)
        self.gain = nn.Parameter(1.0)


def assert_same(first, second):
    assert list(first) == list(second)
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], strict=True)


def test_only_a_buffers_own_underscore_hides_it():
    averages = ["_norm.running_mean", "_norm.running_var", "_norm.num_batches_tracked"]
    assert list(Net().state_dict()) == ["gain", "scale", "blocks.0.weight", *averages]


def test_a_tied_weight_is_saved_twice_and_trained_once():
    layer = nn.Linear(2, 2, bias=False)
    model = nn.Sequential(layer, np.tanh, layer)
    assert list(model.state_dict()) == ["0.weight", "2.weight"]
    assert len(model.parameters()) == len(model.named_tensors()) == 1


def test_a_reference_to_the_parent_is_not_followed():
    net = Net()
    keys = list(net.state_dict())
    net.blocks[0].parent = net
    assert list(net.eval().state_dict()) == keys
    assert "blocks" in repr(net)


def test_train_reaches_all_modules_and_respects_their_own_train():
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            return super().train(False)

    model = nn.Sequential(Net(), Frozen(nn.Dropout()))
    assert not any(module.training for module in model.eval().modules())
    assert [m.training for m in model.train().modules()] == [True] * 5 + [False] * 2


def test_apply_visits_inner_modules_first():
    seen = []
    nn.Sequential(nn.Sequential(nn.ReLU()), nn.Tanh()).apply(lambda m: seen.append(type(m)))
    assert seen == [nn.ReLU, nn.Sequential, nn.Tanh, nn.Sequential]


def test_repr_shows_the_layers():
    assert repr(nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.Dropout(0.1))).eval()) == (
        "Sequential(\n  (0): Linear(in_features=2, out_features=3)\n"
        "  (1): Sequential(\n    (0): Dropout(p=0.1)\n  )\n)"
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [({"extra": 1.0}, "unknown .'extra'"), ({"_norm.running_var": np.ones(4)}, "running_var")],
)
def test_a_refused_state_changes_nothing(change, message):
    net = Net()
    before = net.state_dict()
    with pytest.raises(ValueError, match=message):
        net.load_state_dict(Net().state_dict() | change)
    assert_same(net.state_dict(), before)


def test_a_partial_state_loads_when_not_strict():
    layer = nn.Linear(1, 1)
    keys = layer.load_state_dict({"bias": np.float16([3]), "extra": 0}, strict=False)
    assert keys == (["weight"], ["extra"])
    assert (layer.bias.item(), layer.bias.dtype) == (3, np.float64)


def test_a_file_keeps_every_bit_of_any_layout(tmp_path):
    net, path = Net(), tmp_path / "模型.safetensors"
    net._norm(np.arange(6.0).reshape(2, 3))
    nn.save(net.state_dict(), path)
    fresh = Net()
    fresh.load_state_dict(nn.load(path))
    assert_same(fresh.state_dict(), net.state_dict())

    strided = {"a": np.arange(12, dtype=np.float32).reshape(3, 4).T[::2]}
    nn.save(strided, path)
    assert_same(nn.load(path), strided)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "net.safetensors"
    nn.save({"a": 1.0}, path)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        nn.save({"a": 2.0}, path)
    assert nn.load(path) == {"a": 1.0}
    assert list(tmp_path.iterdir()) == [path]


def test_a_damaged_file_is_named(tmp_path):
    path = tmp_path / "net.safetensors"
    nn.save(Net().state_dict(), path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"net\.safetensors is not a whole"):
        nn.load(path)


def test_slow_imports_happen_only_when_needed():
    code = "import sys, tinygrad_bp; assert not {'safetensors', 'numpy.random'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_copy_is_separate_and_a_pickle_draws_the_same_masks():
    model = nn.Sequential(nn.Linear(2, 50), nn.Dropout())
    twin, x = copy.deepcopy(model), np.ones((3, 2))
    assert (pickle.loads(pickle.dumps(model))(x) == model(x)).all()
    nn.init.zeros_(twin[0].weight)
    assert (model[0].weight != 0).all()


def test_containers_name_their_modules_as_pytorch_does():
    class Net(nn.Module):
        def __init__(self):
            self.blocks = nn.ModuleList(nn.Linear(2, 2, False) for _ in range(2))
            self.heads = nn.ModuleDict({"a": nn.Linear(2, 1, False)})

        def forward(self, x):
            for block in self.blocks[:2]:
                x = block(x)
            return self.heads["a"](x) + self.heads.a(x)

    net = Net()
    net.blocks.append(nn.Linear(1, 1, False))
    names = ["blocks.0", "blocks.1", "blocks.2", "heads.a"]
    assert list(net.state_dict()) == [f"{name}.weight" for name in names]
    compiled, x = tb.jit(net, backend="native"), np.ones((1, 2))
    for _ in range(2):
        np.testing.assert_allclose(compiled(x).numpy(), net(x).numpy())
        net.heads["a"], net.blocks[0] = nn.Linear(2, 1), nn.Linear(2, 2)
    assert len({net.heads, nn.ModuleDict(net.heads), copy.deepcopy(net).heads}) == 3
    with pytest.raises(TypeError, match="holds Modules"):
        net.blocks.append(np.tanh)


def test_float_and_double_cast_a_model_in_place():
    net = nn.Sequential(nn.Linear(2, 2, seed=0), nn.BatchNorm1d(2))
    weight, x = net[0].weight, np.float32([[1, 2], [3, 5]])
    compiled = tb.jit(net, backend="native")
    for cast, dtype in (net.double, np.float64), (net.float, np.float32), (net.double, np.float64):
        assert cast() is net and net[0].weight is weight
        for _ in range(2):
            (output := compiled(x)).sum().backward()
        assert output.dtype == weight.grad.dtype == net[1].running_mean.dtype == dtype
    assert net[1].num_batches_tracked.dtype == np.int64


def test_a_kept_activation_is_no_buffer():
    class Net(nn.Linear):
        def __init__(self):
            super().__init__(2, 1)
            self.mean, self.last = tb.Tensor(0.0), None

        def forward(self, x):
            self.last = super().forward(x)
            self.both, self.mean = [self.last, self.last.detach()], self.last.detach().mean()
            return self.last

    net = Net()
    with tb.no_grad():
        net(np.ones((5, 2)))
    assert list(net.state_dict()) == ["weight", "bias", "mean"]
    net.last = tb.Tensor(1.0)
    assert "last" in net.state_dict()


def test_a_parameter_that_would_not_stay_tied_is_refused():
    weight = nn.Linear(2, 3).weight
    for part in weight, weight.T, weight.data.T, weight[0]:
        with pytest.raises(TypeError, match="not tied"):
            nn.Parameter(part)
    assert nn.Parameter(weight.T.copy()).shape == (2, 3)


def test_copies_of_a_block_draw_their_own_masks():
    def kept():
        block = nn.Sequential(nn.Dropout(0.5, seed=0))
        blocks = [block, copy.deepcopy(block), copy.deepcopy(block)]
        return nn.Sequential(*blocks, copy.deepcopy(blocks[1]))(np.ones(20_000)).numpy() != 0

    assert kept().mean() == pytest.approx(1 / 16, 0.1) and (kept() == kept()).all()


def test_an_mlp_follows_the_shared_seed():
    def twins(seed):
        nn.manual_seed(seed)
        return [nn.MLP([2, 2])[0].weight.tolist() for _ in range(2)]

    assert twins(1) == twins(1) != twins(2) and twins(1)[0] != twins(1)[1]


def test_an_optimiser_refuses_a_model_that_was_cast():
    layer = nn.Linear(2, 1)
    optimizer = tb.optim.SGD(layer.parameters(), momentum=0.9)
    layer.float()(np.ones(2)).backward()
    with pytest.raises(TypeError, match="cast after"):
        optimizer.step()


def test_pytorchs_other_methods_say_what_to_write_and_leave_their_names_free():
    model = nn.Linear(2, 2)
    with pytest.raises(AttributeError, match=r"register_buffer.*tb\.Tensor"):
        model.register_buffer("mask", np.ones(2))
    assert "children" not in dir(model)
    model.children = nn.ModuleDict({"to": nn.Linear(2, 2, bias=False)})
    assert "children" in dir(model)
    assert model.state_dict()["children.to.weight"].tolist() == model.children.to.weight.tolist()
