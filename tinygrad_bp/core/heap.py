"""Keeping the memory of one step's tape for the next."""

import numpy as np

_BLOCK_BYTES = 31 << 20  # just under the most that counts


def keep_freed_memory() -> None:
    """Make and free one large array, which is never touched and so costs nothing.

    glibc hands freed memory back to the system, so each step would fault in every page of its tape
    again, at more cost than its arithmetic. But it keeps up to twice the largest block that has
    been freed: see M_MMAP_THRESHOLD in mallopt(3).
    """
    np.empty(_BLOCK_BYTES, np.uint8)
