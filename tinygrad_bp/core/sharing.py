"""In-place updates of Tensors that NumPy would have made views of one another.

Tensors share no memory that changes, so each view remembers its base. An update of a slice is
written back to the base, and the base's other slices are taken again. Whether a reshape is a view
depends on strides, which Tensors do not have. So whatever lies beyond one is spoiled, and using it
is an error.
"""

import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol

from .evaluator import EVALUATOR
from .modes import GRAD, SCOPE, setting

if TYPE_CHECKING:
    from .tensor import Tensor


class Part(Protocol):
    """Where a slice lies in its base."""

    def read(self, base: "Tensor") -> "Tensor": ...

    def write(self, base: "Tensor", value: "Tensor") -> "Tensor": ...

    def misses(self, other: Any, base: "Tensor") -> bool: ...


class Links:
    """A Tensor's base, if it is a view, and its own views, for as long as they live."""

    __slots__ = ("base", "had_grad", "part", "reference", "views")

    def __init__(self, base: "Tensor | None" = None, part: Part | None = None) -> None:
        self.base, self.part, self.had_grad = base, part, GRAD.get()
        self.reference: Any = None  # to this view, in its base's set
        self.views: set[weakref.ref[Tensor]] = set()


class Copying(str):
    """The name of a function whose result is a new array, whatever it does on the way."""


def view_of(base: "Tensor", view: "Tensor", part: Part | None = None) -> "Tensor":
    """Note that NumPy gives a view here. With no part, it only may."""
    if base._is_number:
        return view
    scope = SCOPE.get()
    while scope is not None:
        if type(scope.owner) is Copying:
            return view
        scope = scope.parent
    if base.links is None:
        base.links = Links()
    views = base.links.views
    view.node.is_array = True
    view.links = links = Links(base, part)
    links.reference = weakref.ref(view, views.discard)
    views.add(links.reference)
    return view


def base_of(tensor: "Tensor") -> "Tensor | None":
    return None if tensor.links is None else tensor.links.base


def root_of(tensor: "Tensor") -> "Tensor":
    while (base := base_of(tensor)) is not None:
        tensor = base
    return tensor


def views_of(tensor: "Tensor") -> list["Tensor"]:
    references = () if tensor.links is None else list(tensor.links.views)
    views = (view for reference in references if (view := reference()) is not None)
    return sorted(views, key=lambda view: view.node.time)  # so that every run records alike


def is_shared(tensor: "Tensor") -> bool:
    return tensor.links is not None and (tensor.links.base is not None or bool(tensor.links.views))


def unlink(view: "Tensor") -> None:
    """Make a view an array of its own."""
    links: Any = view.links
    if links is not None and links.base is not None:
        links.base.links.views.discard(links.reference)
        links.base = links.part = links.reference = None


def update(tensor: "Tensor", compute: Callable[["Tensor"], "Tensor"], part: Any = None) -> None:
    """Give a Tensor the value `compute(tensor)`, which differs at most within a part."""
    links: Any = tensor.links
    if links is not None and links.part is not None:
        own = links.part

        def with_new_part(base: "Tensor") -> "Tensor":
            old = own.read(base)
            return own.write(base, old._conform(compute(old), "value"))

        return update(links.base, with_new_part, own)
    result = compute(tensor)
    root = root_of(tensor)
    if root is not tensor and root._is_parameter and not result.requires_grad:
        raise TypeError(
            "a reshape or transpose of a parameter cannot be updated in place; index the "
            "parameter itself, or assign() it a whole new value"
        )
    EVALUATOR.get().note_update(root)
    tensor._take_result(result)
    if root is not tensor:
        unlink(tensor)
        _spoil(root)
    _refresh_views(tensor, part)


def _refresh_views(base: "Tensor", changed: Any = None) -> None:
    for view in views_of(base):
        links: Any = view.links
        if links.part is None:
            _spoil(view)
        elif changed is None or not links.part.misses(changed, base):
            with setting(GRAD, links.had_grad):
                fresh = links.part.read(base)
            view._stand_for(fresh)
            _refresh_views(view)


def _spoil(tensor: "Tensor") -> None:
    for member in list(_family(tensor)):
        unlink(member)
        EVALUATOR.get().spoil(member)


def _family(tensor: "Tensor") -> Iterator["Tensor"]:
    yield tensor
    for view in views_of(tensor):
        yield from _family(view)
