"""Graphs made ready to run, on whichever back end can take them."""

import warnings
from collections.abc import Sequence

from ..graph.graph import Graph
from ..native.executable import Feed
from ..native.runtime import NativeProgram
from ..native.schedule import NoNativeForm

BACKENDS = ("auto", "native", "numpy", "eager")


def check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}")


def compile_graphs(
    graphs: Sequence[Graph], backend: str, feeds: Sequence[Feed] = ()
) -> NativeProgram | None:
    """Machine code for the graphs, or None if they are to be interpreted."""
    if backend == "numpy":
        return None
    try:
        return NativeProgram(graphs, feeds)
    except NoNativeForm as reason:
        if backend == "native":
            raise
        warnings.warn(f"{reason}, so this step runs on NumPy, which is slower", stacklevel=4)
        return None
