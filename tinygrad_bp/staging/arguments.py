"""A jitted function's arguments: which are inputs, and which are part of the program."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import Tensor, as_tensor
from ..core.evaluator import Spoiled
from ..core.tensor import Data, wrap
from ..core.trees import BRANCHES, children, leaves, structure, with_children
from ..purity.trust import is_plain, is_table


class NeedsEager(Exception):
    """An argument has an owner behind it, which compiled code would cut off."""


def describe(branch: Any, signature: list, inputs: list, positions: dict[int, int]) -> None:
    """List what the program depends on in `signature`, and the arrays to pass in `inputs`."""
    kind, is_dict = type(branch), isinstance(branch, dict)
    if is_dict:
        signature.append((kind, *branch, *map(type, branch)))
    else:
        signature.append((kind, len(branch)))
    if kind not in BRANCHES and _has_attributes(branch):
        signature.append(id(branch))
    for leaf in branch.values() if is_dict else branch:
        form: Any
        if isinstance(leaf, Tensor):
            node = leaf.node
            if type(leaf) is Data:
                raise NeedsEager
            form = (
                type(leaf),
                node.shape or leaf._is_number,
                node.dtype,
                node.requires_grad,
                node.op is None,
                node.name,
            )
        elif type(leaf) is np.ndarray or isinstance(leaf, np.floating):
            form = leaf.shape, leaf.dtype, type(leaf)
        elif isinstance(leaf, BRANCHES):
            describe(leaf, signature, inputs, positions)
            continue
        elif is_table(leaf):
            tensor = Tensor(leaf)
            form = tensor.shape, tensor.dtype, type(leaf)
            require_alignment([leaf], inputs)
        else:
            signature.append((type(leaf), repr(leaf)) if _is_literal(leaf) else id(leaf))
            continue
        position = positions.setdefault(id(leaf), len(inputs))
        signature.append((position, form))
        if position == len(inputs):
            inputs.append(leaf)


def identities(arguments: Any, is_reached: Callable[[Any], bool]) -> list[int]:
    """All that `is` can tell of the containers here: which are one, or are also reached."""
    numbers: dict[int, int] = {}

    def within(branch: Any) -> list[int]:
        own = id(branch) if is_reached(branch) else numbers.setdefault(id(branch), len(numbers))
        inner = (child for _, child in children(branch) if isinstance(child, BRANCHES))
        return [own, *itertools.chain.from_iterable(map(within, inner))]

    return within(arguments)


def require_alignment(arguments: Sequence[Any], others: Sequence[Any]) -> None:
    """pandas pairs elements by their labels, and Tensors by position. The two must agree."""
    axes = (itertools.chain(*(getattr(x, "axes", ()) for x in xs)) for xs in (arguments, others))
    for first, second in itertools.product(*axes):
        if len(first) == len(second) and not first.equals(second) and first.isin(second).any():
            raise ValueError(
                "a jitted function pairs the elements of pandas objects by position, but these "
                f"have their labels in different places: {first[:3].tolist()}... and "
                f"{second[:3].tolist()}... Align them first, or pass x.to_numpy()."
            )


def require_separate(updated: np.ndarray, others: Sequence[Any]) -> None:
    """The function has worked on a copy of each array, so the others would miss the update."""
    if any(isinstance(x, np.ndarray) and np.shares_memory(updated, x) for x in others):
        raise ValueError(
            "a jitted function updates in place a NumPy argument that overlaps another array that "
            "it uses. Pass a copy, or slices of a Tensor."
        )


class Call:
    """One call's arguments, with Tensors in place of the arrays."""

    def __init__(self, args: tuple, options: dict) -> None:
        self.given = args, options
        self.tensors: dict[int, Tensor] = {}  # by the id of the array
        self.roots: list[Any] = []  # the arguments that are watched, as outside values are
        self._originals: dict[int, Any] = {}  # by the id of what takes each one's place
        self._copies: dict[int, Any] = {}  # of the containers that hold arrays, by their ids
        self.args, self.options = self._converted(args), self._converted(options)
        self._starts = {
            tensor: tensor.value
            for tensor in self.tensors.values()
            if isinstance(self._originals[id(tensor)], np.ndarray)
        }
        self._leaves = leaves((self.args, self.options))  # kept, so that their ids are too
        self._before = self._outline()

    @property
    def frames(self) -> list[Tensor]:
        """The Tensors that stand for anything but NumPy's arrays, which cannot take updates."""
        return [tensor for tensor in self.tensors.values() if tensor not in self._starts]

    def has_changed_a_container(self) -> bool:
        return self._outline() != self._before

    def write_back(self) -> None:
        """What the function did to a copied list or dict, it does to the caller's own."""
        mutable = [copy for copy in self._copies.values() if not isinstance(copy, tuple)]
        if not mutable or not self.has_changed_a_container():
            return
        for copy in mutable:
            original = self._originals[id(copy)]
            items = {key: self._originals.get(id(item), item) for key, item in children(copy)}
            original.clear()
            if isinstance(original, dict):
                original.update(items)
            else:
                original.extend(items.values())

    def write_arrays(self, reached: Sequence[Any] = ()) -> None:
        """What the function did to the Tensor for a NumPy array, it does to that array."""
        for tensor, start in self._starts.items():
            latest = wrap(tensor.value.earlier) if type(tensor.value) is Spoiled else tensor
            if latest.value is not start:
                array = self._originals[id(tensor)]
                others = [self._originals[id(t)] for t in self._starts if t is not tensor]
                require_separate(array, [*others, *reached])
                array[...] = latest

    def _outline(self) -> Any:
        return structure((self.args, self.options), id)

    def _converted(self, item: Any) -> Any:
        if isinstance(item, np.floating) or is_table(item):
            if id(item) not in self.tensors:
                self.tensors[id(item)] = Tensor(item) if is_table(item) else as_tensor(item)
            self._originals[id(self.tensors[id(item)])] = item
            return self.tensors[id(item)]
        if not isinstance(item, BRANCHES):
            self.roots.append(
                type(item) if isinstance(item, Tensor) and not _has_attributes(item) else item
            )
            return item
        if id(item) in self._copies:
            return self._copies[id(item)]
        self.roots.append(item if _has_attributes(item) else type(item))
        old = [child for _, child in children(item)]
        new = list(map(self._converted, old))
        if all(map(operator.is_, old, new)):
            return item
        copy = self._copies[id(item)] = with_children(item, new)
        self._originals[id(copy)] = item
        return copy


def _is_literal(leaf: Any) -> bool:
    """Whether its text says all there is to it."""
    if type(leaf) is slice:
        return all(map(is_plain, (leaf.start, leaf.stop, leaf.step)))
    return type(leaf) is range or (is_plain(leaf) and not _has_attributes(leaf))


def _has_attributes(branch: Any) -> bool:
    attributes = getattr(branch, "__dict__", None)
    return bool(attributes) and attributes is not branch
