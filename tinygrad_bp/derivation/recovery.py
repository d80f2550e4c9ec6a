"""The forward pass behind a loss, as a graph that starts from the user's own inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import nn
from ..core import Array, Op
from ..core import primitives as ops
from ..core.bundles import Compound, pick
from ..core.modes import Scope
from ..core.operands import NUMBERS
from ..core.origins import Origin
from ..core.tape import Node
from ..graph.printing import MOST_ELEMENTS, is_range
from ..graph.var import Var, constant, needed, stop_gradient

DRAWN, LOST = "random", "computed off the tape"


@dataclass
class Leaf:
    """An input of the forward pass."""

    value: Array = None  # if that is still known
    is_trained: bool = False
    remark: str = ""


class Recovery:
    """`steps` has the forward pass in the order in which it ran, and `leaves` its inputs."""

    def __init__(self, nodes: list[Node], name_of: Callable[[Node], str | None]) -> None:
        self._name_of = name_of
        self.leaves: dict[Var, Leaf] = {}
        self.varying: set[Var] = set()  # the values that a gradient passes through
        self._vars: dict[Any, Var] = {}  # by a node's time, an Origin, or a bare array's contents
        self._weights: dict[Node, Var] = {}
        calls = [node for node in nodes if node.op is not None]
        for node in calls:
            self._note_weights(node)
        for step in sorted([*calls, *_side_branches(nodes)], key=lambda step: step.time):
            if isinstance(step, Node):
                self._vars[step.time] = self._step(step)
            else:
                self._follow(step, None)
        self.loss = self._tracked(nodes[-1])
        used = set(needed([self.loss]))
        in_order = needed([self._tracked(node) for node in calls] + [self.loss])
        self.steps = [var for var in in_order if var in used]
        self.leaves = {var: self.leaves[var] for var in self.steps if var in self.leaves}

    def _note_weights(self, node: Node) -> None:
        for position, parent in enumerate(node.parents):
            if parent is None or parent.op is not None or parent in node.frozen or parent.is_spent:
                continue
            leaf = self.leaves[self._tracked(parent)]
            if node.arrays is not None and node.has_values:
                if leaf.value is not None and leaf.value is not node.arrays[position + 1]:
                    raise ValueError(
                        f"{self._name_of(parent) or 'a weight'} was updated between two of its "
                        "uses, so no one formula gives this loss; compute the loss again"
                    )
                leaf.value = node.arrays[position + 1]

    def _tracked(self, node: Node) -> Var:
        if node.op is not None:
            return self._vars[node.time]
        if origin := _differentiated_copy(node):
            return self._fixed(origin, None)
        if node not in self._weights:
            leaf = Leaf(is_trained=node.requires_grad and not node.is_spent)
            self._weights[node] = self._input(node, self._name_of(node), leaf)
        return self._weights[node]

    def _step(self, node: Node) -> Var:
        assert node.op is not None
        _require_formula(node.op)
        if node.origins is None and (node.frozen or None in node.parents):
            raise NotImplementedError(
                f"derive cannot write out {node.op}, which ran within tb.jit, or in an old loss "
                "whose constants backward() has let go; compute the loss again, eagerly"
            )
        origins = node.origins or [None] * len(node.parents)
        args = [
            self._tracked(parent) if origin is None else self._fixed(origin, node.scope)  # type: ignore[arg-type]
            for parent, origin in zip(node.parents, origins, strict=True)
        ]
        if node.op is ops.gather and len(args) == 3 and self._counts_rows(args[1]):
            args[1] = constant(self.leaves[args[1]].value)
        return self._call(node, args, self._name_of(node))

    def _counts_rows(self, var: Var) -> bool:
        """Whether this is the arange of `p[np.arange(n), labels]`."""
        value = self.leaves[var].value if var in self.leaves else None
        return var.name is None and value is not None and is_range(value)

    def _call(self, made: Node | Origin, args: list[Var], name: str | None) -> Var:
        first = args[0]
        if made.op is None or (made.op is ops.astype and made.dtype == first.dtype):
            if name is None or name == first.name:
                return first
            var = Var(first.shape, first.dtype, ops.astype, (first,), {"dtype": first.dtype})
        else:
            _require_formula(made.op)
            var = Var(made.shape, made.dtype, made.op, tuple(args), made.params)
        var.name = name
        has_gradient = made.op is None or bool(made.op.rules)
        if has_gradient and var.dtype.kind == "f" and not self.varying.isdisjoint(args):
            self.varying.add(var)
        return var

    def _input(self, form: Node | Origin, name: str | None, leaf: Leaf) -> Var:
        var = Var(form.shape, form.dtype, name=name)
        self.leaves[var] = leaf
        if leaf.is_trained:
            self.varying.add(var)
        return var

    # Values that have no gradient

    def _fixed(self, origin: Any, scope: Scope | None) -> Var:
        var = self._follow(origin, scope) or self._input(origin, None, Leaf(remark=LOST))
        return Var(var.shape, var.dtype, stop_gradient, (var,)) if var in self.varying else var

    def _follow(self, origin: Any, scope: Scope | None) -> Var | None:
        """None stands for a step of some other tape, or a weight, that is no longer known."""
        if type(origin) in NUMBERS:
            return constant(origin)
        key = origin if origin.time is None else origin.time
        if key not in self._vars:
            # How a weight got its first value is no part of the loss.
            is_given = not origin.args or _node_of(origin) in self._weights
            var = self._given(origin, scope) if is_given else self._computed(origin, scope)
            if var is None:
                return None
            self._vars[key] = var
        return self._vars[key]

    def _computed(self, origin: Origin, scope: Scope | None) -> Var | None:
        name, value = self._name(origin), origin.value
        if origin.op is ops.threefry:
            return self._input(origin, None, Leaf(value, remark=DRAWN))
        if name is not None and origin.time is None and not self._follows_from_others(origin):
            return self._input(origin, name, Leaf(value))
        args: list = [self._follow(arg, scope) for arg in origin.args]
        if None in args:
            is_step = origin.time is not None
            return None if is_step else self._input(origin, name, Leaf(remark=LOST))
        arrays = [arg for arg in args if arg.value is None]
        if arrays and all(self.leaves.get(arg, Leaf()).remark == DRAWN for arg in arrays):
            return self._input(origin, name, Leaf(value, remark=DRAWN))
        return self._call(origin, args, name)

    def _follows_from_others(self, origin: Origin) -> bool:
        """Whether a named value, such as a mask, comes from a weight or from another name."""
        if origin.name is None:  # a Module's buffer
            return False
        seen, stack = set(), [origin]
        while stack:
            for arg in stack.pop().args:
                if isinstance(arg, Origin) and arg not in seen:
                    is_tracked = arg.time is not None or _node_of(arg) in self._weights
                    if is_tracked or self._name(arg) not in (None, origin.name):
                        return True
                    seen.add(arg)
                    stack.append(arg)
        return False

    def _given(self, origin: Origin, scope: Scope | None) -> Var | None:
        name, value, node = self._name(origin), origin.value, _node_of(origin)
        if origin.time is not None:
            return None
        if node is not None and node in self._weights:
            weight, tensor = self._weights[node], node.tensor()
            now = self.leaves[weight].value
            now = getattr(tensor, "value", value) if now is None else now
            return weight if value is not None and value is now else None
        if name is not None:
            return self._input(origin, name, Leaf(value))
        if origin.is_lost or value is None:
            return self._input(origin, None, Leaf(remark=LOST if origin.is_lost else ""))
        is_ours = origin.node is None and _is_made_within(scope, origin)
        if not origin.shape or (is_ours and (value.size <= MOST_ELEMENTS or is_range(value))):
            return constant(value)
        # An array is copied each time that it is used.
        key = origin.shape, origin.dtype, value.tobytes()
        return self._vars.setdefault(key, self._input(origin, None, Leaf(value)))

    def _name(self, origin: Origin) -> str | None:
        node = _node_of(origin)
        name = origin.name if node is None else self._name_of(node)
        return None if name is None else str(name)


def _differentiated_copy(leaf: Node) -> Origin | None:
    """Where the argument of a tb.grad within the loss came from, if this is one."""
    return leaf.origin() if leaf.is_spent and leaf.origin else None


def _side_branches(nodes: list[Node]) -> list[Any]:
    """The steps that only a mask or a detached value has used, as far as they were copied."""
    on_tape = {node.time for node in nodes}
    stack = [origin for node in nodes for origin in node.origins or [_differentiated_copy(node)]]
    seen: dict[Origin, None] = {}
    while stack:
        origin = stack.pop()
        if isinstance(origin, Origin) and origin not in seen and origin.time not in on_tape:
            seen[origin] = None
            stack += origin.args
    return [origin for origin in seen if origin.time is not None and origin.args]


def _node_of(origin: Origin) -> Node | None:
    return origin.node and origin.node()


def _is_made_within(scope: Scope | None, array: Origin) -> bool:
    """Whether a function made the array for its own use, as attention does its causal mask."""
    while scope is not None and type(scope.owner) is range:  # a turn of a scan is no function
        scope = scope.parent
    if scope is None or array.shape in scope.operands:
        return False
    return not isinstance(scope.owner, nn.Module) or scope.owner.__module__.startswith(nn.__name__)


def _require_formula(op: Op) -> None:
    if op.infer is None or isinstance(op, Compound) or op is pick:
        raise NotImplementedError(
            f"derive cannot write out the op {op.name!r}. It needs a loss that was computed from "
            "NumPy's functions and our layers: not by tb.primitive, within tb.jit, or by a loop "
            "or a branch under tb.vmap."
        )
