import numpy as np
import pytest

import tinygrad_bp as tb
from tests.viz.random_networks import random_loss
from tests.viz.svg import Picture
from tinygrad_bp import nn


def chain(length, step):
    h = x = tb.Tensor(0.5, requires_grad=True, name="x")
    for i in range(length):
        h = step(h, x, i)
    return h


def steps_in(picture):
    """How many ops the picture accounts for."""
    folded = [title for title in picture.titles("fold") if title.endswith("steps")]
    return len(picture.titles("op")) + sum(int(t.split()[0].replace(",", "")) for t in folded)


def test_a_long_chain_is_folded_and_every_op_counted():
    length = 5_000
    picture = Picture(tb.draw(chain(length, lambda h, x, i: h + x), roll=False))
    assert len(picture.nodes) == 10
    assert steps_in(picture) == length
    assert picture.node(f"{length - 8:,} × add")


def test_a_fold_counts_every_iteration_of_the_repeats_in_it():
    kinds = np.random.default_rng(0).choice([np.sin, np.cos, np.tanh], 3_000)
    kinds[:6] = kinds[-6:] = [np.exp, np.arctan, np.negative, np.abs, np.sqrt, np.log1p]
    assert steps_in(Picture(tb.draw(chain(3_000, lambda h, x, i: kinds[i](h))))) == 3_000


def test_long_arrows_fold_a_graph_that_has_few_nodes():
    assert Picture(tb.draw(chain(190, lambda h, x, i: h + x), roll=False)).titles("fold")
    assert not Picture(tb.draw(chain(190, lambda h, x, i: h.tanh()), roll=False)).titles("fold")


def test_folding_spares_named_steps():
    def step(h, x, i):
        h = h.tanh()
        h.name = "middle" if i == 500 else None
        return h

    picture = Picture(tb.draw(chain(1_000, step), roll=False))
    assert picture.between("496 steps", "middle") and picture.between("middle", "495 steps")


def test_a_wide_graph_is_folded():
    leaves = [tb.Tensor(1.0, requires_grad=True, name=f"w{i}") for i in range(2_000)]
    picture = Picture(tb.draw(np.stack(leaves).sum()))
    assert len(picture.titles("parameter")) == 24
    assert len(picture.between("1,976 parameters", "stack")) == 1


def test_modules_close_before_anything_is_folded():
    model = nn.Sequential(*[nn.MLP([2, 2, 2, 2], seed=0) for _ in range(20)])
    output = model(np.ones((1, 2)))
    assert len(Picture(tb.draw(output, roll=False)).titles("module")) == 60
    picture = Picture(tb.draw(output, max_nodes=30, roll=False))
    assert len(picture.titles("module")) == 20 and not picture.titles("fold")


def test_a_closed_module_that_runs_twice_takes_its_parameters_along():
    layer = nn.Linear(2, 2)
    twice = layer(layer(np.ones((1, 2)))).sum()
    picture = Picture(tb.draw(twice, depth=0))
    assert picture.texts.count("6 weights") == 2 and not picture.titles("parameter")
    penalised = Picture(tb.draw(twice + layer.weight.sum(), depth=0))
    assert penalised.titles("parameter") == ["weight"]


@pytest.mark.parametrize("seed", range(24))
def test_random_networks_stay_whole_within_their_limit(seed):
    most = [200, 30, 8][seed % 3]
    diagram = tb.draw(
        random_loss(seed), depth=[None, None, 1, 2][seed % 4], max_nodes=most, backward=seed > 15
    )
    picture = Picture(diagram)
    assert len(picture.nodes) <= most
    assert not picture.overlaps()
    assert len(picture.edges) == diagram.source.count(" -> ")
    reached = {picture.node("mse_loss").id}
    for _ in picture.nodes:
        reached.update(*(e for e in (x.id.split("->") for x in picture.edges) if reached & {*e}))
    assert len(reached) == len(picture.nodes)
