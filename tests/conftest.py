"""Settings that spare every test some work."""

import gc

import pytest


@pytest.fixture(scope="module", autouse=True)
def skip_older_objects_in_collections():
    """Imports and caches outlive a file's tests, and each full collection would search them."""
    gc.collect()
    gc.freeze()
