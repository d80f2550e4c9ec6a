"""Running trials side by side, and yielding the scores of each batch as it finishes."""

import itertools
import logging
import pickle
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor

import joblib

from ..select.settings import Recipe
from ..text import counted
from .trials import Study, Trial, run_trials

Scored = Generator[dict[Trial, float], None, None]
Batches = Sequence[Sequence[Recipe]]
_CONNECT_SECONDS = 10


def on_cores(study: Study, batches: Batches, jobs: int | None) -> Scored:
    count = min(jobs or joblib.cpu_count(), len(batches))
    # One at a time, since finished trials would be lost with the last of joblib's own batch.
    parallel = joblib.Parallel(count, return_as="generator_unordered", batch_size=1)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"\d+ tasks ")  # joblib's, on being interrupted
            yield from parallel(joblib.delayed(run_trials)(study, batch) for batch in batches)
    except BrokenExecutor as error:
        raise ChildProcessError(
            "a worker process ended, perhaps for lack of memory; try fewer --jobs"
        ) from error


def on_cluster(study: Study, batches: Batches, address: str, tell: Callable[[str], None]) -> Scored:
    try:
        import distributed
    except ModuleNotFoundError as error:
        raise ValueError("--scheduler needs one more package: pip install distributed") from error
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    try:
        # Dask would log a traceback for each fault that is raised below.
        with distributed.utils.silence_logging_cmgr(logging.CRITICAL), client:
            threads = client.nthreads()
            workers = len(threads)
            waiting = "" if workers else " Waiting for one."
            tell(f"The cluster has {counted(workers, 'worker')}.{waiting}")
            # As a task, which the scheduler can run again. Scattered data, as joblib's Dask back
            # end would make of it, dies with the worker that holds it, and the search with that.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                shared = client.submit(pickle.loads, pickle.dumps(study), pure=False)
            # Left alone, Dask keeps a few tasks on the worker that has their data.
            seats = [address for address, count in threads.items() for _ in range(count)]
            hints = [{"workers": [seat], "allow_other_workers": True} for seat in seats]
            futures = [
                client.submit(run_trials, shared, batch, pure=False, **hint)
                for batch, hint in zip(batches, itertools.cycle(hints or [{}]))
            ]
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
    except (ValueError, MemoryError):
        raise
    except Exception as error:  # a lost scheduler, or whatever a worker's own set-up raises
        cause = str(error).partition("\n")[0]
        raise ConnectionError(f"the cluster failed ({type(error).__name__}: {cause})") from error
