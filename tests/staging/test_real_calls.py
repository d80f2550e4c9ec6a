"""Every run of the user's Python is a real call, and only pure ones are ever stood in for."""

import argparse
import collections
import contextlib
import cProfile
import dataclasses
import datetime
import enum
import functools
import gc
import itertools
import logging
import math
import os
import pathlib
import queue
import random
import sys
import threading
import time
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special

import tinygrad_bp as tb
from tinygrad_bp import nn, optim

X = np.array([1.0, -2.0])
LOCK = threading.Lock()


class World:
    """Python state of many kinds. Each method is an impure function of it."""

    def __init__(self):
        self.count, self.log, self.table, self.array = 0, [], {"n": 0}, np.zeros(1)
        self.state, self.rates = tb.Tensor(0.0), [*range(20)]
        self.rng, self.items = np.random.default_rng(0), itertools.count()
        self.python_rng, self.queue = random.Random(0), queue.SimpleQueue()
        self.window, self.draws = collections.deque(maxlen=9), (n for n in range(20))

    def seen(self):
        return repr([self.count, self.log, self.table, self.array, self.state, self.window])

    def branch(self, x):
        return x if x.sum() > 0 else -x

    def mask(self, x):
        return x[x > 0]

    def counter(self, x):
        self.count += 1
        return x * (self.count > 4)

    def item_counter(self, x):
        self.table["n"] += 1
        return x

    def append(self, x):
        self.log.append(x * 2)
        return x

    def deque_append(self, x):
        self.window.append(len(self.window))
        return x

    def pop(self, x):
        return x * self.rates.pop()

    def array_write(self, x):
        self.array[0] += 1
        return x

    def rebind(self, x):
        self.state = self.state + x.sum()
        return self.state

    def numpy_draw(self, x):
        return x + self.rng.normal()

    def python_draw(self, x):
        return x + self.python_rng.random()

    def next_item(self, x):
        return x * next(self.items)

    def loop_over(self, x):
        for n in self.draws:
            return x * n

    def show(self, x):
        print("step")
        return x

    def put(self, x):
        self.queue.put(1)
        return x * self.queue.qsize()

    def locked(self, x):
        with LOCK:
            return x * 2

    def other_thread(self, x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(np.tanh, x * 2).result()

    def new_array(self, x):
        return np.ones(2)

    def raising_numpy(self, x):
        with contextlib.suppress(FloatingPointError), np.errstate(all="raise"):
            return np.log(x)
        return x


# What the message says, and a part of the line that it quotes.
IMPURE = {
    "branch": ("reads a Tensor's value", "x.sum() > 0"),
    "mask": ("reads a Tensor's value", "x[x > 0]"),
    "counter": ("changes count", "self.count += 1"),
    "item_counter": (r"changes table\['n'\]", 'self.table["n"] += 1'),
    "append": ("items of log", "self.log.append"),
    "deque_append": ("items of window", "self.window.append"),
    "pop": ("items of rates", "self.rates.pop()"),
    "array_write": ("writes to the array", "self.array[0] += 1"),
    "rebind": ("assign", "self.state = self.state"),
    "numpy_draw": (r"tb\.random", "self.rng.normal()"),
    "python_draw": (r"tb\.random", "self.python_rng.random()"),
    "next_item": ("iterator items", "next(self.items)"),
    "loop_over": ("iterator draws", "in self.draws"),
    "show": ("prints", 'print("step")'),
    "put": ("cannot be watched", "self.queue.put"),
    "locked": ("calls lock", "with LOCK"),
    "other_thread": ("runs eagerly|cannot be compiled", ""),
    "new_array": ("returns a new ndarray", "def new_array"),
    "raising_numpy": ("raise its errors", "np.errstate"),
}


@pytest.mark.parametrize("name", IMPURE)
def test_an_impure_function_runs_eagerly_with_one_warning(name, capsys):
    def outcome(backend):
        world = World()
        f = tb.jit(getattr(world, name), backend=backend)
        results = [f(X * (i - 3)).tolist() for i in range(8)]
        return repr(results), world.seen(), capsys.readouterr().out, f.backend

    expected, (message, line) = outcome("eager"), IMPURE[name]
    with pytest.warns(UserWarning, match=message) as caught:
        assert outcome("auto") == expected
    (warning,) = caught
    assert warning.filename == __file__
    assert line in str(warning.message).partition(f"{__file__}, line")[2]


@pytest.mark.parametrize("name", IMPURE)
def test_native_refuses_it(name):
    f = tb.jit(getattr(World(), name), backend="native")
    with pytest.raises(tb.TraceError, match=IMPURE[name][0]):
        for _ in range(3):
            f(X)


@pytest.mark.parametrize(
    "read",
    [
        time.time,
        datetime.datetime.now,
        os.getpid,
        functools.partial(time.monotonic),
        lambda: np.datetime64("now"),
        lambda: pd.Timestamp.now(),
        lambda: pathlib.Path(__file__).read_bytes(),
        lambda: np.fromfile(__file__, np.uint8, 1),
        lambda: np.random.default_rng().random(),
        lambda: np.random.rand(),
        lambda: random.random(),
        lambda: nn.Linear(1, 1),
    ],
)
def test_the_outside_world_is_never_frozen(read):
    with pytest.raises(tb.TraceError):
        f = tb.jit(lambda x: (read(), x)[1], backend="native")
        for _ in range(3):
            f(X)


def changeable():
    @dataclasses.dataclass(slots=True)
    class Slotted:
        k: float = 1.0

    class Base:
        k = 1.0

    class Derived(Base):
        pass

    module, slotted, derived = types.ModuleType("wave"), Slotted(), Derived()
    exec("k = 1.0\ndef scale(): return k", vars(module))
    late, local, args = types.ModuleType("config"), threading.local(), argparse.Namespace(k1=1.0)
    local.k, sparse, frame = 1.0, scipy.sparse.csr_array(np.eye(2)), pd.DataFrame({"a": X})
    long, buffer, reference = [1.0] * 5000, bytearray(1), weakref.ref(derived)
    record = np.zeros(1, [("k", float)])[0]

    def matched():
        match slotted:
            case Slotted(value):
                return value

    table, index, polynomial = functools.cache(lambda: np.ones(2)), 1, np.poly1d([1.0])
    named, twins = tb.Tensor(1.0, name="a"), [types.SimpleNamespace(u=1) for _ in range(2)]
    series = pd.Series(X, name="a")
    return [
        (lambda: len(named.name), lambda: setattr(named, "name", "long")),
        (lambda: len(series.name), lambda: setattr(series, "name", "long")),
        (lambda: frame.attrs.get("k", 1.0), lambda: frame.attrs.update(k=5.0)),
        (lambda: twins[0] == twins[1], lambda: setattr(twins[0], "u", 2)),
        (lambda: slotted.k, lambda: setattr(slotted, "k", 5.0)),
        (matched, lambda: setattr(slotted, "k", 6.0)),
        (lambda: len("{0.k}".format(slotted)), lambda: setattr(slotted, "k", 70.0)),  # noqa: UP030, UP032
        (lambda: record["k"], lambda: record.__setitem__("k", 5.0)),
        (lambda: derived.k, lambda: setattr(Derived, "k", 5.0)),
        (lambda: reference().k, lambda: setattr(derived, "k", 7.0)),
        (module.scale, lambda: setattr(module, "k", 5.0)),
        (lambda: getattr(late, "k", 1.0), lambda: setattr(late, "k", 5.0)),
        (lambda: getattr(args, f"k{index}"), lambda: setattr(args, "k1", 5.0)),
        (lambda: local.k, lambda: setattr(local, "k", 5.0)),
        (lambda: sparse.toarray()[0], lambda: sparse.__setitem__((0, 0), 5.0)),
        (lambda: frame["a"].to_numpy(), lambda: frame.__setitem__("a", 5.0)),
        (lambda: sum(long), lambda: long.__setitem__(4000, 5.0)),
        (lambda: len(str(long[0])), lambda: long.__setitem__(0, 1)),
        (lambda: buffer[0], lambda: buffer.__setitem__(0, 5)),
        (lambda: table(), lambda: table().fill(5.0)),
        (lambda: polynomial(1.0), lambda: polynomial.coeffs.fill(5.0)),
        (lambda: len(os.getenv("BP_TEST_SCALE", "")), lambda: os.environ.update(BP_TEST_SCALE="x")),
    ]


@pytest.mark.filterwarnings("ignore:.*runs eagerly")
@pytest.mark.parametrize(("read", "change"), changeable())
def test_no_state_goes_stale(read, change, monkeypatch):
    monkeypatch.setenv("BP_TEST_SCALE", "")
    f = tb.jit(lambda x: x * read())
    before = [f(X).tolist() for _ in range(8)][-1]
    change()
    assert f(X).tolist() == (X * read()).tolist() != before


class Colour(enum.Enum):
    RED = 2.0


@dataclasses.dataclass(frozen=True)
class Settings:
    scale: float = 2.0
    colour: Colour = Colour.RED


class Ordinary(nn.Module):
    """Each of its habits is harmless."""

    def __init__(self):
        self.first, self.last = nn.Linear(2, 3, seed=0), nn.Linear(3, 1, seed=1)
        self.settings, self.history = Settings(), []
        self.hidden, self.table, self.kept = None, None, collections.OrderedDict()
        self.step, self.lock = 0, threading.Lock()

    def forward(self, x):
        self.batch_size = len(x)
        if self.table is None:
            self.table = scipy.special.erf(np.random.default_rng(0).normal(size=3))
        if getattr(self, "is_verbose", False):
            print(x, file=sys.stderr)
        LOGGER.debug("forward")
        self.hidden = np.tanh(self.first(x + positions(2)) * self.table)
        self.kept["halves"] = [self.hidden[:, :1], self.hidden[:, 1:]]
        scale = math.sqrt(self.settings.scale * self.settings.colour.value)
        return self.last(self.hidden).reshape(self.batch_size, 1) * scale


LOGGER = logging.getLogger("quiet")
LOGGER.setLevel(logging.WARNING)
FREQUENCIES = tb.Tensor([1.0, 0.1])


@functools.lru_cache
def positions(count):
    return np.sin(np.arange(count) * FREQUENCIES)


ROWS = np.random.default_rng(0).normal(size=(11, 2))


def assert_alike(a, b):
    for first, second in zip(a, b, strict=True):
        np.testing.assert_allclose(first.numpy(), second.numpy(), atol=1e-12)


def state_of(model):
    return [*model.parameters(), model.hidden, *model.kept["halves"], tb.Tensor(model.batch_size)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", ["auto", "native", "numpy"])
def test_an_ordinary_step_compiles(backend):
    def trained(backend):
        positions.cache_clear()
        model = Ordinary()
        optimizer = optim.SGD(model.parameters(), 0.1)

        @tb.jit(backend=backend)
        def step(x):
            model.train()
            optimizer.zero_grad()
            loss = (model(x) ** 2).mean()
            loss.backward()
            optimizer.step()
            return loss

        for i in range(12):
            model.history.append(step(ROWS[: 4 + i % 2]))
            assert model.training
            model.eval().step += 1
        return step.backend, [*state_of(model), *model.history]

    used, state = trained(backend)
    assert used == backend.replace("auto", "native")
    assert_alike(state, trained("eager")[1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batch_size", [None, 4])
@pytest.mark.parametrize("validation", [None, (ROWS[:5], ROWS[:5, :1])])
def test_fit_compiles_it_too(batch_size, validation):
    def trained(backend):
        positions.cache_clear()
        model = Ordinary()
        history = tb.fit(
            model,
            ROWS,
            ROWS[:, :1],
            loss=lambda output, y: nn.mse_loss(output, y) + abs(model.hidden).mean(),
            optimizer=optim.SGD(model.parameters(), 0.1),
            epochs=12,
            batch_size=batch_size,
            validation=validation,
            backend=backend,
        )
        return history.backend, [
            *state_of(model),
            tb.Tensor(history.loss + history.validation_loss),
        ]

    used, state = trained("auto")
    assert used == "native"
    assert_alike(state, trained("eager")[1])


@pytest.mark.parametrize("place", ["loss", "metric"])
@pytest.mark.parametrize("name", ["counter", "append", "numpy_draw", "branch", "show"])
@pytest.mark.parametrize("make", [lambda p: optim.Adam(p, 0.1), optim.LBFGS], ids=["adam", "lbfgs"])
def test_fit_keeps_every_effect(place, name, make, capsys):
    def outcome(backend):
        model, world = nn.MLP([2, 3, 1], seed=0), World()
        is_adam = isinstance(optimizer := make(model.parameters()), optim.Adam)

        def noted(output, y):
            getattr(world, name)(output.sum().detach())
            return nn.mse_loss(output, y)

        options = {"loss": noted} if place == "loss" else {"loss": nn.mse_loss, "metrics": noted}
        options |= {"epochs": 5, "batch_size": 4 if is_adam else None, "backend": backend}
        history = tb.fit(model, ROWS, ROWS[:, :1], optimizer=optimizer, **options)
        # L-BFGS compiles what is pure even so, which rounds in another way.
        exact = (history.loss, history.metrics, world.seen(), history.backend) if is_adam else ()
        return exact, len(world.log), world.rng.random(), capsys.readouterr().out

    with pytest.warns(UserWarning, match="eagerly") as caught:
        assert outcome("auto") == outcome("eager")
    assert sum("eagerly" in str(warning.message) for warning in caught) == 1


def test_an_except_takes_the_branch_that_eager_code_would():
    def lookup(x, i):
        try:
            return x[i]
        except IndexError:
            return x[0] * 0

    def is_positive_definite(a):
        try:
            np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return False
        return True

    for order in [0, 9, 1], [9, 0, 1]:
        f = tb.jit(lookup)
        assert [f(X, np.array(i)).item() for i in order] == [X[i] if i < 2 else 0 for i in order]
        assert f.backend == "native"
    g = tb.jit(is_positive_definite, backend="numpy")
    assert [g(sign * np.eye(2)) for sign in (1, -1, 1)] == [True, False, True]


def test_an_error_leaves_what_came_before_it():
    count, log = tb.Tensor(0), []

    @tb.jit
    def f(x, i):
        count.assign(count + 1)
        x[i]
        count.assign(count + 10)

    for i, total in (9, 1), (0, 12), (9, 13):
        with pytest.raises(IndexError) if i else contextlib.nullcontext():
            f(X, np.array(i))
        assert count.item() == total
    with pytest.raises(IndexError):
        tb.jit(lambda x, i: (log.append(x * 2), x[i], log.append(None)))(X, np.array(9))
    assert [entry.tolist() for entry in log] == [[2, -4]]


@pytest.mark.parametrize("backend", ["native", "numpy", "eager"])
def test_a_fault_late_in_fit_is_eagers_error(backend):
    model, factors = nn.MLP([2, 3, 1], seed=0), tb.Tensor(np.ones(140))
    optimizer = optim.SGD(model.parameters(), 0.1)
    scheduler = optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: factors[epoch])
    options = {"optimizer": optimizer, "scheduler": scheduler, "epochs": 150, "backend": backend}
    with pytest.raises(IndexError, match="index 140 is out of bounds"):
        tb.fit(model, ROWS, ROWS[:, :1], loss=nn.mse_loss, **options)


def test_fit_goes_on_when_the_fault_is_caught():
    def losses(backend):
        model, factors = nn.MLP([2, 3, 1], seed=0), tb.Tensor(np.ones(40))

        def factor(epoch):
            try:
                return factors[epoch]
            except IndexError:
                return 0.1

        optimizer = optim.SGD(model.parameters(), 0.1)
        scheduler = optim.lr_scheduler.LambdaLR(optimizer, factor)
        options = {"optimizer": optimizer, "scheduler": scheduler, "epochs": 50, "backend": backend}
        return tb.fit(model, ROWS, ROWS[:, :1], loss=nn.mse_loss, batch_size=4, **options).loss

    with pytest.warns(UserWarning, match="catches an error"):
        np.testing.assert_allclose(losses("auto"), losses("eager"), atol=1e-12)


def test_another_threads_writes_are_neither_undone_nor_repeated():
    box, done = types.SimpleNamespace(flag=False), []

    def interfere(x):
        if not done:
            done.append(threading.Thread(target=setattr, args=(box, "flag", True)))
            done[0].start(), done[0].join()
        return x

    meanwhile = tb.primitive(interfere, lambda g, out, x: g)
    f = tb.jit(lambda x: meanwhile(x) * box.flag, backend="numpy")
    f(X)
    assert box.flag
    box.flag = False
    assert (f(X).tolist(), box.flag) == ([0, 0], False)


def test_a_custom_op_runs_once_for_each_call():
    calls = []
    noted = tb.primitive(
        lambda x: (calls.append(1), x)[1], lambda g, out, x: scipy.special.expit(g)
    )
    f = tb.jit(tb.grad(lambda x: noted(x).sum()), backend="numpy")
    assert [f(X).tolist() for _ in range(3)] == [[scipy.special.expit(1)] * 2] * 3
    assert len(calls) == 3


@pytest.mark.filterwarnings("ignore:.*runs eagerly")
def test_a_changed_argument_reaches_the_caller():
    @tb.jit
    def halve(params, log):
        params["w"] = params["w"] / 2
        log.append(len(log))

    params, log = {"w": np.array(8.0), "other": X}, []
    for _ in range(3):
        halve(params, log)
    assert (params["w"].item(), log) == (1, [0, 1, 2]) and params["other"] is X


def test_a_result_that_keeps_its_items_as_attributes_too():
    class Result(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    f = tb.jit(lambda given: Result(y=given.x * 2), backend="native")
    assert [f(Result(x=X * i)).y.tolist() for i in range(3)] == [[0, 0], [2, -4], [4, -8]]


def test_a_returned_gradient_is_the_gradient_itself():
    w = tb.Tensor(3.0, requires_grad=True)
    f = tb.jit(lambda: ((w * w).backward(), w.grad)[1])
    assert all(f() is w.grad for _ in range(4))


def test_a_custom_op_is_not_run_again_by_a_backward_outside():
    draws, w = iter(range(1, 9)), tb.Tensor(1.0, requires_grad=True)
    noisy = tb.primitive(lambda x: x * next(draws), lambda g, out, x: g * out / x)
    f = tb.jit(lambda: noisy(w), backend="numpy")
    for draw in 1, 2, 3:
        w.grad = None
        f().backward()
        assert w.grad.item() == draw


@pytest.mark.parametrize("flags", [[0, 1, 0], [1, 1, 0]])
def test_a_spell_of_debugging_is_no_bar_to_compiling(flags):
    box = types.SimpleNamespace()
    f = tb.jit(lambda x: x * x.sum().item() if box.debug else x + 1)
    with pytest.warns(UserWarning, match="reads a Tensor"):
        for box.debug in flags:
            f(X)
            assert f.backend == ("eager" if box.debug else "native")


def test_profilers_keep_working():
    def traced(x):
        return x + 1

    names = set()
    hook = lambda frame, event, arg: names.add(frame.f_code.co_name)  # noqa: E731
    sys.setprofile(hook)
    try:
        tb.jit(traced, backend="native")(X)
        assert sys.getprofile() is hook and "traced" in names
    finally:
        sys.setprofile(None)
    with cProfile.Profile() as profile:
        tb.jit(traced, backend="native")(X)
        gc.isenabled()
    assert any("isenabled" in str(entry.code) for entry in profile.getstats())


def test_a_function_that_meets_new_shapes_at_most_calls_stops_compiling():
    f, used = tb.jit(lambda x: x + 1), []
    with pytest.warns(UserWarning, match="an argument keeps changing"):
        for rows in range(1, 30):
            f(np.ones(rows))
            used.append(f.backend)
    assert used == ["native"] * 8 + ["eager"] * 21
    for _ in range(100):
        f(np.ones(29))
    assert f.backend == "native"


def test_a_long_list_is_cheap_to_watch_and_a_huge_array_is_not_worth_it():
    long, huge = list(range(100_000)), np.ones(2_000_000)
    with warnings.catch_warnings(action="error"):
        assert tb.jit(lambda x: x * len(long))(X).tolist() == [1e5, -2e5]
    with pytest.warns(UserWarning, match="reaches huge.*Wrap a large array"):
        tb.jit(lambda x: x * len(huge))(X)


def test_shapes_share_one_copy_of_the_weights():
    model = nn.MLP([300, 300], seed=0)
    f = tb.jit(model)
    for rows in 1, 2, 1:
        np.testing.assert_allclose(
            f(np.ones((rows, 300))).numpy(), model(np.ones((rows, 300))).numpy()
        )
    assert len({id(step._program.arena) for (step,) in f._steps.values()}) == 1


def test_pandas_labels_that_disagree_are_refused():
    a, b = pd.Series([1.0, 2.0], index=[0, 1]), pd.Series([2.0, 1.0], index=[1, 0])
    f = tb.jit(lambda a, b: (a - b).sum())
    assert f(a, a + 1).item() == -2
    for call in lambda: f(a, b), lambda: tb.jit(lambda a: a - b)(a):
        with pytest.raises(ValueError, match="Align them"):
            call()
