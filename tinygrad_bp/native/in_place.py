"""Computing results where they are due, and updating arrays where they lie."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from .kernels import Kernel, Map
from .views import Buffer, View


def is_alike(first: View, second: View) -> bool:
    """Whether two views lie in the same way in buffers that could be exchanged."""
    one, other = ((v.buffer.shape, v.buffer.lane, v.strides, v.start) for v in (first, second))
    return one == other


def renamed(view: View, names: dict[Buffer, Buffer]) -> View:
    return replace(view, buffer=names[view.buffer]) if view.buffer in names else view


def rename(kernels: Sequence[Kernel], names: dict[Buffer, Buffer]) -> None:
    for kernel in kernels if names else ():
        kernel.views = [renamed(view, names) for view in kernel.views]


def without_dead_copies(
    kernels: Sequence[Kernel],
    copies: Collection[int],
    results: Sequence[View],
    targets: Collection[Buffer],
) -> tuple[list[Kernel], list[View]]:
    """Drop each copy, of those with these ids, whose original nothing goes on to use."""
    last_use = {view.buffer: i for i, kernel in enumerate(kernels) for view in kernel.views}
    last_use |= {view.buffer: len(kernels) for view in results}
    writable = {*targets, *(view.buffer for kernel in kernels for view in kernel.outputs)}
    names: dict[Buffer, Buffer] = {}
    kept = []
    for i, kernel in enumerate(kernels):
        if id(kernel) in copies:
            new, old = kernel.views
            if old.buffer in writable and last_use[old.buffer] == i and is_alike(new, old):
                names[new.buffer] = names.get(old.buffer, old.buffer)
                continue
        kept.append(kernel)
    rename(kept, names)
    return kept, [renamed(view, names) for view in results]


def lifetimes(kernels: Sequence[Kernel]) -> tuple[dict[Buffer, int], dict[Buffer, int]]:
    """The kernel that first writes each buffer, and the last one after which it must be intact."""
    first_write: dict[Buffer, int] = {}
    last_read: dict[Buffer, int] = {}
    for i, kernel in enumerate(kernels):
        for view in kernel.outputs:
            first_write.setdefault(view.buffer, i)
            last_read[view.buffer] = i  # the buffer may be updated in place
        for view in kernel.inputs:
            # A map may overwrite an element that it has just read, and no other.
            is_in_step = (
                isinstance(kernel.work, Map)
                and view.strides == kernel.views[0].strides
                and view.buffer.shape == kernel.shape
            )
            last_read[view.buffer] = max(last_read.get(view.buffer, -1), i - 1 if is_in_step else i)
    return first_write, last_read
