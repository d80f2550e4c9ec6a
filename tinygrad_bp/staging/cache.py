"""TraceCache: a place for traces, in an object whose other state is watched, copied and saved."""

from collections.abc import Hashable
from typing import Any


class TraceCache:
    """It holds one entry, which copies leave behind. The watch never looks inside the engine."""

    __slots__ = ("_entries",)

    def __init__(self) -> None:
        self._entries: dict[Hashable, Any] = {}

    def take(self, key: Hashable) -> Any:
        """The entry, or None. It is the caller's alone until it is put back."""
        return self._entries.pop(key, None)

    def put(self, key: Hashable, entry: Any) -> None:
        self._entries = {key: entry}

    def __reduce__(self) -> tuple:
        return TraceCache, ()
