"""ParamGroup: parameters that share a rate and other options."""

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from ..core import Tensor
from ..core.evaluator import EVALUATOR
from .options import checked_label, checked_option


class ParamGroup(MutableMapping[str, Any]):
    """It acts as a dict, but holds "lr" in a Tensor, which a compiled step reads afresh."""

    def __init__(self, params: Sequence[Tensor], defaults: Mapping[str, Any]) -> None:
        self.params = tuple(params)
        self.rate = Tensor(0.0)
        self.options = {name: None for name in defaults if name != "lr"}
        self.labels: dict[str, Any] = {}  # the entries that `update` does not take
        self.update(defaults)

    @property
    def lr(self) -> Any:
        """A float, or a Tensor inside a compiled step."""
        return float(self.rate.value) if EVALUATOR.get().has_arrays else self.rate.detach()

    def __getitem__(self, name: str) -> Any:
        if name == "params":
            return self.params
        if name == "lr":
            return self.lr
        return self.options[name] if name in self.options else self.labels[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "params":
            raise TypeError("a group's parameters are fixed; add others with add_param_group")
        if name == "lr":
            self.rate.assign(value if isinstance(value, Tensor) else checked_option(name, value))
        elif name in self.options:
            self.options[name] = checked_option(name, value)
        else:
            self.labels[name] = checked_label(name, value)

    def __delitem__(self, name: str) -> None:
        if name in ("params", "lr", *self.options):
            raise TypeError(f"a parameter group cannot do without {name!r}")
        del self.labels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(["params", "lr", *self.options, *self.labels])

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return repr(dict(self))
