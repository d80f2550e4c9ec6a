"""What a call did to Python state, and whether that can be done again without it.

A call that meets the same state makes the same changes. So setting a flag or keeping an activation
is easily repeated, whereas a counter never meets the same state twice.
"""

from collections.abc import Callable, Hashable
from typing import Any

from ..core import Tensor
from ..core.trees import BRANCHES, children, leaves, structure
from .places import ABSENT, Entry, Namer, Namespace, Place, Table, Variable
from .refusal import Refusal
from .trust import is_plain
from .watch import Watch


class _Overwritten(Place):
    """A variable whose Tensors the call replaced unseen, so that any others would do as well."""

    def __init__(self, variable: Variable) -> None:
        self._variable, self.label = variable, variable.label
        self._then = _outline(variable.then)

    def holds(self) -> bool:
        return _outline(self._variable.get()) == self._then

    def quick_test(self, name: Namer) -> str:
        if self._then is Tensor:
            return f"isinstance({name(self._variable.get)}(), {name(Tensor)})"
        return super().quick_test(name)


class Effects:
    """`is_fresh` tells the Tensors that the call made or was passed, and `was_used` any it read."""

    def __init__(
        self, watch: Watch, is_fresh: Callable[[Tensor], bool], was_used: Callable[[Tensor], bool]
    ) -> None:
        self._watch, self._is_fresh, self._was_used = watch, is_fresh, was_used
        self.places: list[Place] = []  # which must be as they were, for the call to go the same way
        self.stores: list[Variable] = []  # the changes that can be repeated
        self.changes: list[Place] = []  # those that leave the next call another state
        self.can_repeat = not watch.has_imported
        for place in watch.snapshot.places:
            if isinstance(place, Namespace) and (additions := place.additions()):
                self.places.append(place)
                for entry in additions:
                    self._note(entry)
            else:
                self._note(place)

    @property
    def is_steady(self) -> bool:
        return not self.changes and not self._watch.has_imported

    @property
    def changes_tensors(self) -> bool:
        """Whether it keeps Tensors where there were none, or another number of them."""
        variables = (place for place in self.changes if isinstance(place, Variable))
        return any(tensors_in([variable.then, variable.get()]) for variable in variables)

    def identity(self) -> Hashable:
        """Equal for calls that changed the same flags from the same values."""
        variables = [place for place in self.changes if isinstance(place, Variable)]
        return tuple((variable.label, _outline(variable.then)) for variable in variables)

    def refusal(self) -> Refusal:
        """What to say once the changes have proved to go on and on."""
        if not self.changes:
            action = "meets another state of Python at each call, or imports a module"
            return Refusal(action, "Pass what changes as an argument.", self._watch.first_line())
        # Flags may well be innocent.
        place = min(self.changes, key=lambda place: type(getattr(place, "then", 0)) is bool)
        path, line = place.label.path, self._watch.line_changing(place)
        if isinstance(place, Table):
            advice = "Keep it in a Tensor, and update that with assign()."
            return Refusal(f"writes to the array {path}", advice, line)
        if not isinstance(place, Variable):
            advice = "Return what is to be kept, and pass in what is to be used."
            return Refusal(f"adds or removes items of {path} at each call", advice, line)
        if tensors_in(place.then):
            advice = "Update a Tensor in place, as in state.assign(new_value)."
            return Refusal(f"replaces the state in {path} at each call", advice, line)
        advice = "Do that outside, or keep the value in a Tensor."
        return Refusal(f"changes {path} at each call", advice, line)

    def _note(self, place: Place) -> None:
        if place.holds():
            self.places.append(place)
            return
        if isinstance(place, Variable) and self._is_store(place):
            self.stores.append(place)
            if tensors_in(place.then):
                place = _Overwritten(place)
        else:
            self.can_repeat = False
        self.places.append(place)
        if not place.holds():
            self.changes.append(place._variable if isinstance(place, _Overwritten) else place)

    def _is_store(self, variable: Variable) -> bool:
        value = variable.get()
        is_read_only = isinstance(variable, Entry) and not isinstance(variable.owner, dict | list)
        if is_read_only or any(map(self._was_used, tensors_in(variable.then))):
            return False
        if is_plain(value):  # unless some code assigns to it, another thread did
            return variable.key in self._watch.snapshot.stored or variable.key == "requires_grad"
        return bool(tensors_in(value)) and self._is_new(value)

    def _is_new(self, value: Any) -> bool:
        if isinstance(value, Tensor):
            return self._is_fresh(value)
        if isinstance(value, BRANCHES) and not self._watch.snapshot.has(value):
            return all(self._is_new(child) for _, child in children(value))
        return is_plain(value)


def tensors_in(value: Any) -> list[Tensor]:
    try:
        return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]
    except RecursionError:  # it holds itself
        return []


def _outline(value: Any) -> Hashable:
    def describe(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return Tensor
        return (type(leaf), repr(leaf)) if is_plain(leaf) or leaf is ABSENT else id(leaf)

    return structure(value, describe)


class Strikes:
    """Counts the calls in a row that have left a state which was never met before."""

    MOST = 2  # a first call may fill a cache, and a second may set a flag

    def __init__(self) -> None:
        self._count = 0
        self._seen: set[Hashable] = set()

    def are_too_many_after(self, effects: Effects, can_repeat: bool) -> bool:
        identity = effects.identity() if can_repeat else None
        if identity is None or identity not in self._seen:
            self._seen.add(identity)
            self._count += 1
        return self._count > self.MOST
