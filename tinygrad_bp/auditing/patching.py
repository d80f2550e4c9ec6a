"""Replacing an attribute for a while. `unittest.mock` does that too, but it imports asyncio."""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def patched(owner: Any, **replacements: Any) -> Iterator[None]:
    originals = {name: vars(owner)[name] for name in replacements}
    vars(owner).update(replacements)
    try:
        yield
    finally:
        vars(owner).update(originals)
