"""What the Tensors and Modules on a tape are called, in diagrams and formulas alike."""

from collections.abc import Iterable

from ..core.modes import scopes_of
from ..core.tape import Node
from .module import Module


class TapeNames:
    """`model` names the parameters that were used outside a call to it."""

    def __init__(self, nodes: Iterable[Node], model: Module | None) -> None:
        self.modules: dict[int, str] = {}  # by their ids
        self.tensors: dict[Node, str] = {}
        # Outer Modules come first, so that each part gets its full name.
        scopes = dict.fromkeys(node.scope for node in nodes)
        owners = [call.owner for scope in scopes for call in scopes_of(scope)]
        for module in [model, *owners]:
            if isinstance(module, Module) and id(module) not in self.modules:
                for name, part in module.named_modules():
                    self.modules.setdefault(id(part), name)
                for name, tensor in module.named_tensors().items():
                    self.tensors.setdefault(tensor.node, name)

    def of(self, node: Node) -> str | None:
        return self.tensors.get(node) if node.name is None else str(node.name)
