"""A search on a real Dask cluster, started as the manual shows, with every listener on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tinygrad_bp
from tests.tables.search.small import TRIALS, search
from tinygrad_bp.tables.search import workers as backends

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A client, and the two workers' processes by name."""
    folder = tmp_path_factory.mktemp("cluster")
    file, processes = folder / "scheduler.json", {}
    env = os.environ | {"PYTHONPATH": str(Path(tinygrad_bp.__file__).parents[1])}
    # Or the scheduler spends half a minute asking the stopped worker for a result.
    env["DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"] = "5s"

    def start(name, *words):
        command = [sys.executable, "-m", "dask", *words, *LOOPBACK, "--scheduler-file", file]
        processes[name] = subprocess.Popen(command, cwd=folder, env=env)

    try:
        start("scheduler", "scheduler", "--port", "0")
        # Without a nanny, a worker is the process that was started, and stays stopped.
        for name, threads in ("first", "1"), ("second", "2"):
            start(name, "worker", "--no-nanny", "--name", name, "--nthreads", threads)
        while not (file.exists() and file.read_text().endswith("}")):
            assert processes["scheduler"].poll() is None
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        with distributed.Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            client.run(lambda: __import__("tinygrad_bp.tables.search") and None)  # an even start
            yield client, processes
    finally:
        for process in processes.values():
            process.kill()
            process.wait()


def worker_names(client):
    return {address: w["name"] for address, w in client.scheduler_info()["workers"].items()}


def test_the_cluster_gives_the_local_ranking_also_when_a_worker_stops(cluster):
    client, processes = cluster
    for process in processes.values():
        # In a virtual environment on Windows, python.exe only starts the real interpreter.
        parent = psutil.Process(process.pid)
        sockets = [s for each in [parent, *parent.children()] for s in each.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    local, address, names = search(), client.scheduler.address, worker_names(client)

    assert search(scheduler=address).ranking == local.ranking
    executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(executed) == 2
    assert min(executed.values()) >= 1

    stopped = []

    def stop_a_busy_worker(done, _total):
        if done == 1:
            busy = max(client.processing().items(), key=lambda item: len(item[1]))
            processes[names[busy[0]]].kill()
            stopped.extend(busy[1])

    # Many more trials, so that some are still running when the first results are in.
    longer = search(scheduler=address, seeds=8, progress=stop_a_busy_worker)
    assert stopped
    assert len(client.nthreads()) == 1
    assert longer.trials == 4 * TRIALS
    assert longer.ranking == search(seeds=8).ranking


def test_an_address_without_a_scheduler(monkeypatch):
    monkeypatch.setattr(backends, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="cannot reach a Dask scheduler"):
            search(scheduler=f"127.0.0.1:{deaf.getsockname()[1]}")
