"""What a process has used, for the scripts that measure memory. Windows has no such record."""

import resource
import sys


def peak_megabytes(usage: resource.struct_rusage | None = None) -> float:
    """The most memory that this process has held, or the one that `usage` describes."""
    peak = (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6
