"""The forward pass behind a loss, as a graph that starts from the user's own inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..core import Array, Op
from ..core import primitives as ops
from ..core.bundles import Compound, pick
from ..core.operands import NUMBERS
from ..core.origins import UNKNOWN, Origin, Step, token_of
from ..core.tape import Node
from ..graph.graph import frozen
from ..graph.printing import is_range
from ..graph.var import Var, constant, needed, stop_gradient

DRAWN, LOST = "random", "computed off the tape"


@dataclass
class Leaf:
    """An input of the forward pass."""

    value: Array = None  # if that is still known
    is_trained: bool = False
    remark: str = ""


class ForwardPass:
    """`steps` has the forward pass in the order in which it ran, and `leaves` its inputs.

    What was computed twice is there once, so that its gradient takes in both uses.
    """

    def __init__(self, nodes: list[Node], name_of: Callable[[Node], str | None]) -> None:
        self._name_of = name_of
        self.leaves: dict[Var, Leaf] = {}
        self.varying: set[Var] = set()  # the values that a gradient passes through
        self._vars: dict[Any, Var] = {}  # by a node's time, an Origin, or what they consist of
        self._leaf_vars: dict[Node, Var] = {}  # for the leaves of the tape
        calls = [node for node in nodes if node.op is not None]
        for node in calls:
            self._note_weights(node)
        for node in calls:
            self._vars[node.time] = self._replayed(node)
        self.loss = self._tracked(nodes[-1])
        used = set(needed([self.loss]))
        in_order = needed([self._tracked(node) for node in calls] + [self.loss])
        self.steps = [var for var in in_order if var in used]
        self.leaves = {var: self.leaves[var] for var in self.steps if var in self.leaves}
        self.weights = [var for var, leaf in self.leaves.items() if leaf.is_trained]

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
        if node.is_spent and node.origin not in (None, UNKNOWN):  # the argument of a tb.grad
            return self._fixed(node.origin)
        if node not in self._leaf_vars:
            leaf = Leaf(is_trained=node.requires_grad and not node.is_spent)
            self._leaf_vars[node] = self._input(node, self._name_of(node), leaf)
        return self._leaf_vars[node]

    def _replayed(self, node: Node) -> Var:
        assert node.op is not None
        _require_formula(node.op)
        if not node.fixed and (node.frozen or None in node.parents):
            raise NotImplementedError(
                f"derive cannot write out {node.op}, which ran within tb.jit, or in an old loss "
                "whose constants backward() has let go; compute the loss again, eagerly"
            )
        fixed, args = iter(node.fixed), []
        for parent in node.parents:
            is_fixed = parent is None or parent in node.frozen
            args.append(self._fixed(next(fixed)) if is_fixed else self._tracked(parent))  # type: ignore[arg-type]
        return self._call(node, node.op, node.params, args, self._name_of(node))

    def _call(
        self, made: Node | Origin | Step, op: Op | None, params: dict, args: list, name: str | None
    ) -> Var:
        first = args[0]
        if op is None or (op is ops.astype and made.dtype == first.dtype):
            if name is None or name == first.name:
                return first
            op, params = ops.astype, {"dtype": first.dtype}
        _require_formula(op)
        # `-x @ w` is `(-x) @ w`, and a sigmoid of it is recognised only with the sign outermost.
        is_negated = first.op is ops.negative and first.name is None and first.dtype.kind == "f"
        if is_negated and op in (ops.matmul, ops.reshape, ops.slice_):
            unsigned = self._call(made, op, params, [first.args[0], *args[1:]], None)
            op, params, args = ops.negative, {}, [unsigned]
        if op is ops.gather and len(args) == 3 and self._counts_rows(args[1]):
            args[1] = self._constant(self.leaves[args[1]].value)
        var = Var(made.shape, made.dtype, op, tuple(args), params, name=name)
        var = self._vars.setdefault((op, *args, frozen(params), name), var)
        if op.rules and var.dtype.kind == "f" and not self.varying.isdisjoint(args):
            self.varying.add(var)
        return var

    def _counts_rows(self, var: Var) -> bool:
        """Whether this is the arange of `p[np.arange(n), labels]`."""
        leaf = self.leaves.get(var, Leaf())
        is_plain = var.name is None and not leaf.remark
        return is_plain and leaf.value is not None and is_range(leaf.value)

    def _constant(self, value: Array) -> Var:
        return self._vars.setdefault((type(value), frozen(value), repr(value)), constant(value))

    def _input(self, form: Node | Origin, name: str | None, leaf: Leaf) -> Var:
        var = Var(form.shape, form.dtype, name=name)
        self.leaves[var] = leaf
        if leaf.is_trained:
            self.varying.add(var)
        return var

    # Values that have no gradient

    def _fixed(self, origin: Any) -> Var:
        var = self._follow(origin)
        if var is None and origin.is_constant:
            raise ValueError(
                f"derive needs a constant of shape {origin.shape} that one of our functions made "
                "and backward has freed; call derive before backward"
            )
        var = var or self._once(origin, None, Leaf(origin.value, remark=LOST))
        if var not in self.varying:
            return var
        stopped = Var(var.shape, var.dtype, stop_gradient, (var,))
        return self._vars.setdefault((stop_gradient, var), stopped)

    def _follow(self, source: Any) -> Var | None:
        """None stands for a step of some other tape, a weight or a constant that is now unknown."""
        if source is None:
            return None
        if type(source) in NUMBERS:
            return self._constant(source)
        key = source.time if isinstance(source, Step) else source
        if key not in self._vars:
            if isinstance(source, Step):
                var = self._off_tape(source)
            elif _node_of(source) in self._leaf_vars:
                var = self._weight(source)
            elif (name := self._name(source)) is not None:
                var = self._once(source, name, Leaf(source.value))
            else:
                var = self._computed(source) if source.call else self._given(source)
            if var is None:
                return None
            self._vars[key] = var
        return self._vars[key]

    def _off_tape(self, step: Step) -> Var | None:
        """A step that only a mask or a detached value has used."""
        if step.call is None:
            return None
        op, params, sources = step.call
        args = list(map(self._follow, sources))
        return None if None in args else self._call(step, op, params, args, None)

    def _weight(self, origin: Origin) -> Var | None:
        """The weight, unless this is one of its other values."""
        node: Any = _node_of(origin)
        weight = self._leaf_vars[node]
        now = self.leaves[weight].value
        if now is None:
            now = getattr(node.tensor(), "value", None)
        return weight if origin.token is token_of(now) else None

    def _computed(self, origin: Origin) -> Var:
        assert origin.call is not None
        op, params, sources = origin.call
        value = origin.value
        if op is ops.threefry:
            return self._input(origin, None, Leaf(value, remark=DRAWN))
        args: list = list(map(self._follow, sources))
        if None in args:
            return self._once(origin, None, Leaf(value, remark=LOST))
        arrays = [arg for arg in args if arg.value is None]
        if arrays and all(self.leaves.get(arg, Leaf()).remark == DRAWN for arg in arrays):
            return self._input(origin, None, Leaf(value, remark=DRAWN))
        return self._call(origin, op, params, args, None)

    def _given(self, origin: Origin) -> Var | None:
        value = origin.value
        if origin.is_lost:
            return self._once(origin, None, Leaf(value, remark=LOST))
        if origin.is_constant:
            return None if value is None else self._constant(value)
        # An array is copied at each use, so only its numbers tell that two uses are of one array.
        # That is no evidence for arrays of ones or zeros, and is not needed for a live Tensor.
        node = _node_of(origin)
        is_held = node is not None and node.tensor() is not None
        if value is None or is_held or (value == value.flat[:1]).all():
            return self._once(origin, None, Leaf(value))
        return self._vars.setdefault(frozen(value), self._input(origin, None, Leaf(value)))

    def _once(self, origin: Origin, name: str | None, leaf: Leaf) -> Var:
        """One input for one value of a Tensor, however many origins it has had."""
        key = id(origin.node), id(origin.token)
        return self._vars.setdefault(key, self._input(origin, name, leaf))

    def _name(self, origin: Origin) -> str | None:
        node = _node_of(origin)
        name = origin.name if node is None else self._name_of(node)
        return None if name is None else str(name)


def _node_of(origin: Origin) -> Node | None:
    return None if origin.node is None else origin.node()


def _require_formula(op: Op) -> None:
    if op.infer is None or isinstance(op, Compound) or op is pick:
        raise NotImplementedError(
            f"derive cannot write out the op {op.name!r}. It needs a loss that was computed from "
            "NumPy's functions and our layers: not by tb.primitive, within tb.jit, or by a loop "
            "or a branch under tb.vmap."
        )
