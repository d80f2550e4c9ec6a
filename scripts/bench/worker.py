"""One engine on one workload, in a process of its own. It answers each request with a JSON line."""

import dataclasses
import importlib
import json
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

from ..usage import peak_megabytes
from .workloads import OTHERS, WORKLOADS

_CHECKED_STEPS = 10
_FIRST_EPOCHS = 3  # by which `fit` has always compiled


def seconds(function: Callable[..., Any], *args: Any) -> float:
    began = time.perf_counter()
    function(*args)
    return time.perf_counter() - began


def best(function: Callable[[], Any]) -> float:
    """The microseconds that a call takes, once any compiling is done."""
    function()
    count = max(1, int(0.05 / seconds(function)))
    return 1e6 * min(timeit.repeat(function, number=count, repeat=5)) / count


def main(engine: str, mode: str, name: str, request: str) -> None:
    prepare = importlib.import_module(f".with_{engine}", __package__).prepare
    work = (WORKLOADS | OTHERS)[name]
    if request == "check":
        # Few steps, since float32 training amplifies rounding until runs part ways.
        work = dataclasses.replace(work, rows=min(work.rows, _CHECKED_STEPS * work.batch))
    runner = prepare(work, mode)
    if runner is None:
        print("null")
        return
    run, weights = runner
    if request == "check":
        run(_CHECKED_STEPS // work.steps)
        print(json.dumps([x for weight in weights() for x in weight.ravel().tolist()]))
    elif request == "time":
        first, second = (seconds(run, _FIRST_EPOCHS) for _ in range(2))
        print(json.dumps(first - second), flush=True)
        for line in sys.stdin:
            print(json.dumps(seconds(run, int(line))), flush=True)
        print(peak_megabytes())
    else:
        run(int(request))


if __name__ == "__main__":
    main(*sys.argv[1:])
