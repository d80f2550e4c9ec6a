"""The data of a run: inputs, targets and weights, with their rows along the first axis."""

import copy
import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core import Tensor
from ..core.operands import require_supported
from ..core.tensor import wrap
from ..core.trees import children, leaves, named_leaves, rebuild, tree_map, with_children
from ..purity.trust import is_table

_SCAN_BLOCK = 1 << 16  # elements at a time, since the data may be larger than memory


class Batch(NamedTuple):
    x: Any  # a Tensor, or tuples and dicts of them
    y: tuple = ()  # the targets, likewise, if there are any
    weights: tuple = ()  # one for each row, if there are any


@dataclass
class Rows:
    """The rows of `source` with these numbers, or all of them."""

    source: Batch
    numbers: Tensor | None = None

    def __post_init__(self) -> None:
        self.count = len(leaves(self.source)[0] if self.numbers is None else self.numbers)
        self.mean_weight = 1.0
        for weights in self.source.weights:
            self.mean_weight = float(weights.value[self.positions(slice(None))].mean())
            if not self.mean_weight:
                raise ValueError("all the sample weights of the training or validation rows are 0")

    @property
    def arrays(self) -> list[np.ndarray]:
        return [tensor.value for tensor in leaves(self.source)]

    def positions(self, chosen: Any) -> Any:
        return chosen if self.numbers is None else self.numbers.value[chosen]

    def take(self, chosen: Any) -> Batch:
        """A copy of some rows."""
        positions = self.positions(chosen)
        parts = [array[positions] for array in self.arrays]
        return self.batch([wrap(np.require(part, requirements="O")) for part in parts])

    def batch(self, tensors: Sequence[Tensor]) -> Batch:
        return rebuild(self.source, tensors)

    def with_source(self, source: Batch) -> "Rows":
        """As many rows, of the same mean weight, in other Tensors."""
        twin = copy.copy(self)
        twin.source, twin.numbers = source, None
        return twin

    def in_memory(self) -> "Rows":
        """The same rows, copied into memory to be used all at once."""
        return Rows(self.take(slice(None)))

    def whole(self) -> Batch:
        """Of rows that are `in_memory`. A model may update these in place."""
        return tree_map(Tensor.detach, self.source)

    def first_non_finite(self) -> str | None:
        """The first row that holds a NaN or an infinity, as in `x[21]`."""
        named = [*named_leaves(self.source.x, "x")]
        named += (leaf for y in self.source.y for leaf in named_leaves(y, "y"))
        for name, tensor in named:
            for positions, block in self.blocks(tensor.value):
                if (found := np.argwhere(~np.isfinite(block))).size:
                    return f"{name}[{positions[found[0, 0]]}]"
        return None

    def blocks(self, array: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """These rows of one of the arrays, a few at a time, with their positions in it."""
        size = max(1, _SCAN_BLOCK * len(array) // array.size)
        for start in range(0, self.count, size):
            positions = self.positions(np.arange(start, min(start + size, self.count)))
            yield positions, array[positions]


def checked_rows(
    x: Any, y: Any, sample_weight: Any, validation: Any, shuffle: bool, seed: Any
) -> tuple[Rows, Rows | None]:
    """The training rows and any validation rows. Arrays are not copied."""
    given = Batch(x, () if y is None else (y,), () if sample_weight is None else (sample_weight,))
    training = _checked(given, "training")
    if validation is None:
        return training, None
    if isinstance(validation, numbers.Real):
        return _split(training, float(validation), shuffle, seed)
    held_out = _checked(_like(_validation_parts(validation, given), given), "validation")
    if given.weights and not held_out.source.weights:  # the loss may count on being weighed
        ones = wrap(np.broadcast_to(np.float32(1), held_out.count))
        held_out = Rows(held_out.source._replace(weights=(ones,)))
    pairs = zip(named_leaves(training.source.x, "x"), leaves(held_out.source.x), strict=True)
    for (name, first), second in pairs:
        if first.ndim != second.ndim:
            raise ValueError(
                f"{name} has shape {first.shape} for training, but {second.shape} for validation"
            )
    return training, held_out


def _split(rows: Rows, share: float, shuffle: bool, seed: Any) -> tuple[Rows, Rows]:
    """The same at every call, so that a later run never trains on what an earlier one held out."""
    count = round(share * rows.count) if 0 < share < 1 else 0
    if not 0 < count < rows.count:
        raise ValueError(
            f"validation={share} must be a share between 0 and 1 that leaves some of the "
            f"{rows.count} rows on each side"
        )
    is_held = np.arange(rows.count) >= rows.count - count
    if shuffle:
        np.random.default_rng(seed if isinstance(seed, int | np.integer) else 0).shuffle(is_held)
    kept, held = (Rows(rows.source, wrap(np.flatnonzero(side))) for side in (~is_held, is_held))
    return kept, held


def _validation_parts(validation: Any, training: Batch) -> Batch:
    if not training.y:
        is_wrapped = _is_group(validation) and not _is_group(training.x) and len(validation) == 1
        return Batch(next(iter(validation)) if is_wrapped else validation)
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise ValueError("validation must be a share of the rows, (x, y) or (x, y, sample_weight)")
    x, y, *weights = validation
    return Batch(x, (y,), tuple(weights))


def _like(validation: Batch, training: Batch) -> Batch:
    """With its parts, and the columns of its tables, in the order of the training data's."""

    def aligned(given: Any, template: Any, name: str) -> Any:
        if not (_is_group(given) or _is_group(template)):
            return _with_columns_of(given, template, name)
        wanted, keys = _keys(template), _keys(given)
        if set(keys) != set(wanted):
            first, second = (f"the parts {k}" if k else "one array" for k in (wanted, keys))
            raise ValueError(f"the training {name} is {first}, but the validation one is {second}")
        parts = [aligned(given[key], template[key], f"{name}[{key!r}]") for key in wanted]
        return with_children(template, parts)

    targets = [aligned(*pair, "y") for pair in zip(validation.y, training.y, strict=True)]
    return Batch(aligned(validation.x, training.x, "x"), tuple(targets), validation.weights)


def _keys(data: Any) -> list:
    return [key for key, _ in children(data)] if _is_group(data) else []


def _with_columns_of(table: Any, template: Any, name: str) -> Any:
    columns, wanted = (list(getattr(x, "columns", ())) for x in (table, template))
    is_named = all(any(isinstance(label, str) for label in labels) for labels in (columns, wanted))
    if columns == wanted or not (is_named or set(columns) == set(wanted)):
        return table
    if set(columns) != set(wanted) or len(set(wanted)) != len(wanted):
        raise ValueError(
            f"the training {name} has the columns {wanted}, but the validation one has {columns}"
        )
    return table[wanted]


def _is_group(data: Any) -> bool:
    """Whether this is several arrays. A list, or a tuple of plain numbers, is the rows of one."""
    if isinstance(data, tuple):
        return any(_is_group(part) or is_table(part) or isinstance(part, Tensor) for part in data)
    return isinstance(data, dict)


def _checked(given: Batch, purpose: str) -> Rows:
    lengths: dict[str, int] = {}

    def converted(data: Any, name: str) -> Any:
        if _is_group(data):
            parts = [converted(part, f"{name}[{key!r}]") for key, part in children(data)]
            return with_children(data, parts)
        tensor = _as_tensor(data, name, purpose)
        lengths[name] = len(tensor) if tensor.shape and tensor.size else 0
        return tensor

    source = Batch(
        converted(given.x, "x"),
        tuple(converted(y, "y") for y in given.y),
        tuple(converted(weights, "sample_weight") for weights in given.weights),
    )
    if not any(lengths.values()):
        raise ValueError(f"the {purpose} data has no rows")
    first, count = next(iter(lengths.items()))
    for name, length in lengths.items():
        if length != count:
            raise ValueError(f"the {purpose} {first} has {count} rows, but its {name} has {length}")
    for weights in source.weights:
        if np.ndim(weights) != 1 or not 0 <= weights.value.min() <= weights.value.max() < np.inf:
            raise ValueError("sample_weight must be one finite number of at least 0 for each row")
    return Rows(source)


def _as_tensor(data: Any, name: str, purpose: str) -> Tensor:
    if isinstance(data, Tensor):
        return wrap(data.value)
    try:
        if type(data) not in (np.ndarray, np.memmap):
            return Tensor(data)
        require_supported(data.dtype)
        return wrap(np.asarray(data))
    except TypeError as error:
        if name.startswith("y") and any(isinstance(cell, str) for cell in np.ravel(data)[:99]):
            raise TypeError(
                f"the {purpose} {name} holds text. Pass class numbers from 0, as "
                "`classes, y = np.unique(labels, return_inverse=True)` gives them."
            ) from error
        raise
