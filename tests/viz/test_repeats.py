import graphlib
import itertools

import numpy as np
import pytest

import tinygrad_bp as tb
from models import attention, ode, recurrent
from tests.viz.random_networks import random_loss
from tests.viz.svg import Picture
from tinygrad_bp import nn
from tinygrad_bp.core.tape import Node
from tinygrad_bp.viz.from_tape import TapeSteps
from tinygrad_bp.viz.shrink.rolling import roll_up, span
from tinygrad_bp.viz.step_text import seen_by, symbols_for, terms_for

XS = np.random.default_rng(0).normal(size=(40, 5, 3))
START = np.zeros((5, 8))


def weight(name, *shape):
    return tb.Tensor(np.full(shape, 0.05), requires_grad=True, name=name)


U, W, B, V, J = (
    weight("U", 3, 8),
    weight("W", 8, 8),
    weight("b", 8),
    weight("V", 8, 2),
    weight("J", 11, 8),
)
STEPS = {
    "plain": lambda h, x: np.tanh(x @ U + h @ W + B),
    # In these two, the first iteration's work on the start is not on the tape.
    "leaky": lambda h, x: 0.9 * h + np.tanh(x @ U + h @ W + B),
    "joined": lambda h, x: np.tanh(np.concatenate([x, h], axis=1) @ J + B),
    "RNNCell": lambda h, x, cell=nn.RNNCell(3, 8, seed=0): cell(x, h),  # noqa: B008
    "GRUCell": lambda h, x, cell=nn.GRUCell(3, 8, seed=0): cell(x, h),  # noqa: B008
}


def looped(step, xs=XS):
    h = START
    for x in xs:
        h = step(h, x)
    return h


def scanned(step, xs=XS):
    return tb.scan(lambda h, x: (step(h, x), None), START, xs)[0]


def loss_of(h):
    return ((h @ V - np.ones((5, 2))) ** 2).mean()


def loops(picture):
    return [edge for edge in picture.edges if "loop" in edge.classes]


def counts(picture):
    return [text for text in picture.texts if text[0] == "×" and text[1].isdigit()]


@pytest.mark.parametrize("run", [looped, scanned])
@pytest.mark.parametrize("name", STEPS)
def test_an_rnn_of_40_steps_takes_at_most_12_boxes(name, run):
    picture = Picture(tb.draw(loss_of(run(STEPS[name]))))
    assert len(picture.nodes) <= 12 and not picture.overlaps()
    assert counts(picture) == ["×40"] and loops(picture)
    weights = picture.titles("parameter")
    assert len(weights) == len(set(weights)) > 2


@pytest.mark.parametrize("depth", [None, 1])
@pytest.mark.parametrize("is_tracked", [False, True])
def test_an_rnn_of_linear_layers(depth, is_tracked):
    class Net(nn.Module):
        def __init__(self):
            self.read, self.keep = nn.Linear(3, 8), nn.Linear(8, 8)

        def forward(self, xs):
            rows = (xs[t] for t in range(len(xs)))
            return looped(lambda h, x: (self.read(x) + self.keep(h)).tanh(), rows)

    picture = Picture(tb.draw(Net()(tb.Tensor(XS, is_tracked)), depth=depth))
    assert counts(picture) == ["×40"] and len(picture.nodes) <= 12
    if depth:
        assert picture.node("keep").texts == ["keep", "Linear", "(5, 8)", "72 weights"]


def test_the_body_reads_as_its_formula():
    picture = Picture(tb.draw(loss_of(looped(STEPS["plain"]))))
    assert picture.node("h").texts == ["h", "tanh(x1 @ U + h[t−1] @ W + b)", "(5, 8)"]
    assert picture.node("W").texts == ["W", "(8, 8)", "shared"]
    assert picture.node("x1").texts == ["x1", "(5, 3)", "one per iteration"]
    assert picture.between("start", "h") and picture.between("h", "h") == loops(picture)


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_recurrent_layer_shows_its_loop(layer):
    model = layer(3, 8, num_layers=2)
    pictures = [Picture(tb.draw(s)) for s in (loss_of(model(XS)[0][-1]), tb.trace(layer(3, 8), XS))]
    assert len(pictures[0].nodes) <= 12
    for picture in pictures:
        assert [edge.texts for edge in loops(picture)] == [["×40"]]


@pytest.mark.parametrize("length", [2, 9, 37])
def test_a_scan_over_rows_that_need_gradients(length):
    xs = tb.Tensor(XS[:length], requires_grad=True, name="xs")
    picture = Picture(tb.draw(scanned(STEPS["leaky"], xs).sum()))
    assert counts(picture) == [f"×{length}"] and " ".join(picture.texts).count("rows_of") == 1


def test_the_gallerys_scans():
    assert counts(Picture(tb.draw(recurrent.Recurrent(3, 1)(XS)))) == ["×5"]
    assert counts(Picture(tb.draw(ode.Populations(ode.RATES)(ode.START)))) == ["×200"]


@pytest.mark.parametrize(
    "block", [lambda: attention.Block(16, 2), lambda: nn.TransformerEncoderLayer(16, 2, 32)]
)
def test_six_transformer_blocks_fit_a_slide(block):
    model = nn.Sequential(nn.Embedding(10, 16), *(block() for _ in range(6)), nn.Linear(16, 10))
    diagram = tb.draw(model(np.zeros((4, 8), int)).sum())
    picture = Picture(diagram)
    assert counts(picture) == ["×6"] and picture.node("1…6").texts[-1] == "2,224 weights each"
    assert picture.width <= 960 and picture.height <= 540  # a 16:9 slide, in points


def test_a_block_can_be_opened():
    model = nn.Sequential(*(attention.Block(16, 2) for _ in range(6)))
    picture = Picture(tb.draw(model(np.ones((4, 8, 16))), depth=9))
    assert picture.node("0…5.merge.weight").texts[-1] == "one per iteration"


def test_a_loop_in_a_loop():
    h = weight("x", 9)
    for _ in range(7):
        for _ in range(4):
            h = h.tanh()
        h = h.exp().sin()
    picture = Picture(tb.draw(h))
    frames = {frame.texts[0]: frame for frame in picture.frames}
    assert frames.keys() == {"×7", "×4"} and frames["×7"].holds(frames["×4"])


def test_the_backward_picture_tells_the_first_iteration_from_the_last():
    states = []

    def step(h, x):
        states.append(STEPS["plain"](h, x))
        states[-1].retain_grad()
        return states[-1]

    loss = loss_of(looped(step))
    picture = Picture(tb.draw(loss, backward=True))
    loss.backward()
    first, last = (np.abs(states[i].grad.numpy()).max() for i in (0, -1))
    assert f"first {first:.2g}, last {last:.2g}" in picture.node("h").texts


def test_what_differs_is_not_rolled():
    x = np.ones((9, 4))
    kinds = [nn.Tanh, nn.ReLU, nn.Sigmoid, nn.GELU]
    model = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), kind()) for kind in kinds))
    assert not counts(Picture(tb.draw(model(x), depth=1)))
    assert not counts(Picture(tb.draw(nn.MLP([4, 5, 6, 7, 8, 9])(x))))
    q, k, v = (x @ weight(name, 4, 4) for name in "qkv")
    assert Picture(tb.draw(np.stack([q, k, v]))).titles("parameter") == ["q", "k", "v"]


C = weight("c", 6, 6)
# Each takes the state and the number of the iteration, of which there are 7.
UNEQUAL = {
    "an axis": (lambda h, i: nn.softmax(h, axis=int(i == 6)), ["×6"]),
    "a primitive's axis": (lambda h, i: np.cumsum(h, axis=int(i == 0)), ["×6"]),
    "the first iteration's order": (lambda h, i: C - h if i == 0 else h - C, ["×6"]),
    "a constant's side": (lambda h, i: 2 - h if i > 3 else h - 2, ["×4", "×3"]),
}


@pytest.mark.parametrize("what", UNEQUAL)
def test_iterations_that_differ_in(what):
    step, expected = UNEQUAL[what]
    h = weight("x", 6, 6)
    for i in range(7):
        h = step(h, i)
    assert counts(Picture(tb.draw(h))) == expected


@pytest.mark.parametrize(
    "step",
    [
        lambda h, i: nn.softmax(h, axis=int(i == 6)),
        lambda h, i: h.sin() - C if i else C - h.sin(),
        lambda h, i, other=weight("d", 6, 6): h * (C if i < 4 else other),  # noqa: B008
    ],
)
def test_a_scan_whose_iterations_differ(step):
    iteration = iter(range(7))
    h, _ = tb.scan(lambda h, _: (step(h, next(iteration)), None), weight("x", 6, 6), length=7)
    assert "×7" not in counts(Picture(tb.draw(h)))


def test_closed_blocks_whose_layers_come_in_another_order():
    blocks = [nn.TransformerEncoderLayer(8, 2, 8, norm_first=i > 2) for i in range(7)]
    assert counts(Picture(tb.draw(nn.Sequential(*blocks)(weight("x", 2, 4, 8))))) == ["×3", "×4"]


def test_a_weight_that_two_iterations_take_is_not_one_for_each():
    points, total = [weight(f"p{i}", 9) for i in range(9)], 0
    for p, q in itertools.pairwise(points):
        total = total + ((q - p) ** 2).sum()
    assert "one per iteration" not in Picture(tb.draw(total)).texts


def test_a_formula_says_which_iteration_and_which_slice():
    xs, h, change = weight("xs", 5, 9, 3), weight("h0", 5, 8), weight("c")
    for t in range(8):
        before, h = h, np.tanh((xs[:, t + 1] - xs[:, t]) @ U + h @ W)
        change = change + (h - before).sum()
    texts = Picture(tb.draw(change * h.sum())).texts
    assert "tanh((xs[:, t+1] − xs[:, t]) @ U + h1[t−1] @ W)" in texts
    assert "h2[t−1] + sum(h1 − h1[t−1])" in texts


def test_what_follows_a_scan_says_which_iteration_it_takes():
    def step(state, x):
        return (STEPS["plain"](state[0], x), state[0]), None

    (last, before), _ = tb.scan(step, (START, START), XS)
    assert "(h − h[t−1]) @ V" in " ".join(Picture(tb.draw(loss_of(last - before))).texts)


@pytest.mark.parametrize("is_second", [False, True])
def test_a_rolled_step_keeps_its_hollow_arrowhead(is_second):
    h = weight("x", 6, 6)
    for _ in range(5):
        h = h - C if is_second else C - h
    picture = Picture(tb.draw(h))
    heads = [picture.between(name, "subtract")[0].element.find("{*}polygon") for name in "cx"]
    assert [head.get("fill") == "none" for head in heads] == [is_second, not is_second]


def test_a_constant_that_changes_is_not_shown_as_one_number():
    h = weight("x", 9)
    for factor in range(2, 9):
        h = (h * factor) ** 2
    assert Picture(tb.draw(h)).titles("op") == ["multiply(·, const)", "power(·, 2)"]


def test_roll_decides():
    long, short = looped(STEPS["plain"], XS[:4]), weight("x").exp().exp().exp()
    assert counts(Picture(tb.draw(long))) and not counts(Picture(tb.draw(long, roll=False)))
    assert counts(Picture(tb.draw(short, roll=True))) and not counts(Picture(tb.draw(short)))


def test_a_chain_of_thousands_of_steps():
    h = x = weight("x")
    for _ in range(5_000):
        h = h + x
    picture = Picture(tb.draw(h))
    assert len(picture.nodes) == 2 and counts(picture) == ["×5,000"]


@pytest.mark.parametrize(
    ("names", "one"),
    [
        (["a.0.w", "a.1.w", "a.11.w"], "a.0…11.w"),
        (["h", None, "h"], "h"),
        ("qkv", "q … v"),
        ("0369", "0,3…9"),
    ],
)
def test_one_name_for_many(names, one):
    assert span(names) == one


def random_loop(rng, values, levels):
    """Random steps, some in loops and scans, on shared weights and on those of each iteration."""

    def move(kind, back, shared):
        h, other = values[-1], values[-min(back, len(values))]
        choices = [np.tanh, other.__mul__, shared.__add__, np.ones(9).__sub__, layer]
        values.append(tb.core.as_tensor([*choices, weight(None, 9).__mul__][kind](h)))

    layer = nn.Linear(9, 9, seed=0)
    for _ in range(rng.integers(1, 4)):
        body = [(rng.integers(6), rng.integers(1, 5), weight(None, 9)) for _ in range(3)]
        body, seed, iterations = body[: rng.integers(1, 4)], rng.integers(99), rng.integers(1, 7)

        def iteration(h, _, body=body, seed=seed):
            values.append(h)
            for plan in body:
                move(*plan)
            if levels and seed % 2:
                random_loop(np.random.default_rng(seed), values, levels - 1)
            return values[-1], values[-2]

        if rng.random() < 0.3:
            values.append(tb.scan(iteration, values[-1], length=iterations)[1].sum(0) + values[-1])
        else:
            for _ in range(iterations):
                iteration(values[-1], None)
    return values[-1]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # long products overflow
@pytest.mark.parametrize("seed", [*range(60), 490])
def test_rolling_up_loses_no_step_or_arrow_and_invents_none(seed):
    start = [tb.Tensor(np.ones(9), requires_grad=seed % 2)]
    root = random_loop(np.random.default_rng(seed), start, 1) if seed % 6 else random_loss(seed)
    steps = TapeSteps([root.node]).steps
    rolled = roll_up(steps)
    nodes = [iteration.results[0] for step in rolled for iteration in step.originals]
    assert sorted(map(id, nodes)) == sorted(id(step.results[0]) for step in steps)
    home = {iteration.results[0]: step for step in rolled for iteration in step.originals}
    true = {(home[s.results[0]], home[step.results[0]]) for step in steps for s in step.sources}
    assert {(s, step) for step in rolled for s in (*step.sources, *step.carried)} == true
    graphlib.TopologicalSorter({step: step.sources for step in rolled}).prepare()
    terms = terms_for(symbols_for(rolled))
    for step in rolled:
        assert len({iteration.results[-1].shape for iteration in step.originals}) == 1
        if step.kind == "op":  # two values never go by one name in a formula
            given = {x for x in step.operands if isinstance(x, Node)}
            seen = seen_by(step, terms)
            assert len({seen[node] for node in given}) == len(given) or len(given) > 3
    assert not Picture(tb.draw(root, max_nodes=40)).overlaps()
