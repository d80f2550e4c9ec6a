"""Threads, forks, signals, failing disks and long use."""

import functools
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn, optim
from tinygrad_bp.native import runtime

ROOT = Path(__file__).parents[1]
X = np.random.default_rng(0).normal(size=(60, 4))
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or resource limits")


def trained(hidden, seed=0):
    model = nn.MLP([4, hidden, 1], seed=seed)
    optimizer = optim.Adam(model.parameters())
    tb.fit(model, X, X[:, :1], loss=nn.mse_loss, optimizer=optimizer, epochs=300, batch_size=20)
    return model.state_dict()


def test_threads_train_different_models():
    jobs = [(hidden, seed) for hidden in (3, 5, 200) for seed in range(3)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda job: trained(*job), jobs))
    np.testing.assert_equal(together, [trained(*job) for job in jobs])


def test_threads_share_one_jitted_function():
    calls = tb.Tensor(0)

    @tb.jit
    def doubled(x):
        calls.assign(calls + 1)
        return x * 2

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: doubled(np.full(1 + i % 3, i)).tolist(), range(2000))
    assert list(results) == [[2 * i] * (1 + i % 3) for i in range(2000)]
    assert calls.item() == 2000


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_runs_old_programs_and_compiles_new_ones():
    before = trained(200)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        in_child = pool.map_async(trained, [200, 7]).get(timeout=120)
    np.testing.assert_equal(in_child, [before, trained(7)])


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_waits_for_no_thread_that_it_leaves_behind():
    entered, released = threading.Event(), threading.Event()
    parent = os.getpid()

    def pause(x):
        if os.getpid() == parent:
            entered.set()
            released.wait()
        return x

    paused = tb.primitive(pause, lambda g, out, x: g)
    f = tb.jit(paused, backend="numpy")
    threads = [threading.Thread(target=f, args=(X,)), threading.Thread(target=trained, args=(11,))]
    for thread in threads:
        thread.start()
    entered.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: (f(X), trained(12)))
    child.start()
    released.set()
    child.join(120)
    child.kill()
    for thread in threads:
        thread.join()
    assert child.exitcode == 0


INTERRUPTED = """
import os, random, signal, sys
import numpy as np, tinygrad_bp as tb
from tinygrad_bp import nn, optim
from tinygrad_bp.native import thread_pool

thread_pool._WORTH_STARTING = 0
x, net = np.ones((512, 32)), nn.MLP([32, 256, 256, 1], "tanh", 0)
optimizer = optim.Adam(net.parameters())

def step(x):
    optimizer.zero_grad()
    net(x).sum().backward()
    optimizer.step()

endless = tb.jit(lambda x: tb.while_loop(lambda x: x > 0, lambda x: x + 1, x), backend="native")
steady, lengths = tb.jit(step), iter(range(1, 10**9))
steady(x), endless(np.float64(0))
threads = len(os.listdir("/proc/self/task"))
random.seed(0)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for work, longest, count in [
    (lambda: steady(x), 0.004, 100),
    (lambda: tb.jit(step)(x[: next(lengths)]), 0.1, 20),  # while tracing or compiling
    (lambda: endless(np.float64(1)), 0.01, 3),
]:
    for _ in range(count):
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, longest))
            while True:
                work()
        except KeyboardInterrupt:
            pass
        assert sys.getprofile() is None and isinstance((tb.Tensor(x) + 1).value, np.ndarray)
while len(os.listdir("/proc/self/task")) > threads:
    os.sched_yield()
steady(x)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_ctrl_c_at_any_moment_leaves_nothing_behind():
    command = [sys.executable, "-c", INTERRUPTED]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert (run.returncode, run.stderr) == (0, "")


@posix_only
@pytest.mark.parametrize("backend", ["native", "numpy", "eager"])
def test_ctrl_c_leaves_a_completed_step(backend):
    # Each step takes exactly 1 from each weight, so a half-done step would leave them unequal.
    weights = [nn.Parameter(np.zeros(n)) for n in (3, 50, 7)]
    options = {
        "loss": lambda total: total,
        "optimizer": optim.SGD(weights, 1.0),
        "backend": backend,
    }

    def interrupt_once_training():
        while signal.getsignal(signal.SIGINT) is signal.default_int_handler and not done.wait(0.01):
            pass
        if not done.wait(0.2):
            os.kill(os.getpid(), signal.SIGINT)

    done, thread = threading.Event(), threading.Thread(target=interrupt_once_training)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            tb.fit(lambda x: sum(w.sum() for w in weights), X, epochs=10**9, **options)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        done.set()
        thread.join()
        signal.signal(signal.SIGINT, previous)
    (value,) = set(np.concatenate([w.numpy() for w in weights]))
    assert value < 0 and value % 1 == 0


SAVES = {
    "weights": "nn.save(nn.MLP([90, 90, 1], seed=0).state_dict(), path)",
    "predictor": "tb.save_predictor(tb.load_predictor('tests/tables/format-1.safetensors'), path)",
}


@posix_only
@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("killed", [True, False], ids=["killed", "disk full"])
def test_a_save_that_stops_halfway_leaves_the_old_file(save, killed, tmp_path):
    # Past the file size limit a write fails, or the system kills the process if we let it.
    code = f"""
import resource, signal, sys, tinygrad_bp as tb
from tinygrad_bp import nn
path = sys.argv[1]
signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {killed} else signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
{SAVES[save]}
"""
    path = tmp_path / "model.safetensors"
    path.write_bytes(b"the old model")
    command = [sys.executable, "-B", "-c", code, path]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert path.read_bytes() == b"the old model"
    if killed:
        assert run.returncode == -signal.SIGXFSZ
    else:
        assert f"OSError: cannot write {path}" in run.stderr
        assert list(tmp_path.iterdir()) == [path]


def test_fits_and_programs_leave_nothing_behind(monkeypatch):
    models, programs = weakref.WeakSet(), weakref.WeakSet()

    def compile_and_note(*args):
        programs.add(program := runtime.Executable(*args))
        return program

    monkeypatch.setattr(runtime, "compiled", functools.lru_cache(2)(compile_and_note))
    for hidden in range(2, 8):
        models.add(model := nn.MLP([4, hidden, 4], seed=0))
        tb.fit(model, X, X, loss=nn.mse_loss, optimizer=optim.SGD(model.parameters()), epochs=1)
    del model
    gc.collect()
    assert (len(models), len(programs)) == (0, 2)


def test_an_over_large_step_is_refused():
    row = np.ones(2**19)
    with pytest.raises(MemoryError, match="GiB of memory; use a smaller"):
        tb.jit(lambda x: (x[:, None, None] * x[:, None] * x[:999]).sum())(row)
