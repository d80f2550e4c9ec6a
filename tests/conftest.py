"""Settings that spare every test some work."""

import gc
import os

import pytest

# On matrices this small, the other threads of BLAS only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="module", autouse=True)
def skip_older_objects_in_collections():
    """Imports and caches outlive a file's tests, and each full collection would search them."""
    gc.collect()
    gc.freeze()
