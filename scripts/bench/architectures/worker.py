"""One engine on one workload: it prints its first call's time, its weights, and then timings."""

import importlib
import json
import sys

import numpy as np

from ..worker import seconds
from .workloads import WORKLOADS

_FIRST_STEPS = 3  # by which `fit` has always compiled
_CHECKED_STEPS = 6


def main(engine: str, mode: str, name: str) -> None:
    prepare = importlib.import_module(f".with_{engine}", __package__).prepare
    run, weights = prepare(WORKLOADS[name], mode)
    print(seconds(run, _FIRST_STEPS), flush=True)
    run(_CHECKED_STEPS - _FIRST_STEPS)
    print(json.dumps(np.concatenate(weights(), axis=None).tolist()), flush=True)
    for line in sys.stdin:
        if mode == "eager":
            print(seconds(run, int(line)), flush=True)
        else:  # every `fit` traces again, which would weigh on a turn this short
            long, short = (seconds(run, _FIRST_STEPS + more) for more in (int(line), 0))
            print(long - short, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
