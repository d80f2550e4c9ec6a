"""The equations: which values get a line of their own, in what order, and under what names."""

import re
from collections import Counter

from ..core import primitives as ops
from ..graph.printing import template_of
from ..graph.var import Var, needed
from . import vocabulary
from .backprop import Backprop
from .forward_pass import ForwardPass
from .layer_values import LayerValues
from .leaf_names import LeafNames
from .symbols import Names, Symbol, partial, symbol

_WIDEST = 16  # symbols in one line
_ACTIVATIONS = (ops.sigmoid, ops.tanh, ops.relu, vocabulary.softplus)
_STEMS = {vocabulary.softmax: "p", vocabulary.one_hot: "t"}
_FREE = (*vocabulary.TRANSPOSES, ops.astype, ops.negative)  # which add no width to speak of
_VIEWS = (ops.broadcast_to, ops.reshape, ops.transpose, ops.slice_, *vocabulary.TRANSPOSES)
_CHEAP = (*_FREE, *_VIEWS, ops.add, ops.subtract, ops.power, ops.invert, ops.absolute)


class Equations:
    """`forward` and `backward` list the lines, and `symbols` names them and the inputs."""

    def __init__(self, forward_pass: ForwardPass, names: LeafNames, is_exact: bool) -> None:
        layer_values, shown = LayerValues(forward_pass), names.shown
        self._backprop = backprop = Backprop(forward_pass, layer_values, is_exact)
        self._names, self._is_exact = Names(names.taken), is_exact
        self.inputs, self.assumed = backprop.inputs, backprop.assumed
        self.symbols = {var: symbol(shown[leaf]) for leaf, var in self.inputs.items()}
        self.deltas: dict[Var, Symbol] = {}  # each with the derivative that it stands for

        self.loss = vocabulary.line_for(backprop.values[forward_pass.loss])
        loss_name = shown.get(forward_pass.loss) if forward_pass.loss.op else None
        self.symbols[self.loss] = symbol(loss_name or self._names.unique("L"))
        self.gradients = {}
        for weight in forward_pass.weights:
            self.gradients[weight] = line = vocabulary.line_for(backprop.gradients[weight])
            self.symbols[line] = self._partial(self.inputs[weight])
        self._all = needed([self.loss, *reversed(self.gradients.values())])
        self._uses = Counter(arg for var in self._all for arg in var.args)

        for var in layer_values.named:
            if var is not forward_pass.loss:
                self._give_name(backprop.values[var], shown[var])
        self._name_layers(layer_values)
        self._name_shared_gradients([*layer_values.named, *layer_values.layer_inputs])
        self._put_in_order(forward_pass, self._other_lines())
        self._name_constants()
        for gradient in self.gradients.values():
            if gradient.args[0] in self.symbols or gradient.args[0].op in _VIEWS:
                gradient.op = vocabulary.copy  # so that each result is an array of its own

    def _needs_name(self, var: Var) -> bool:
        return var.op is not None and var in self._uses and var not in self.symbols

    def _give_name(self, var: Var, name: str) -> None:
        if self._needs_name(var):
            self.symbols[var] = symbol(name)

    def _partial(self, value: Var) -> Symbol:
        return partial(self.symbols[self.loss], self.symbols[value])

    def _name_layers(self, layer_values: LayerValues) -> None:
        values = self._backprop.values
        layers: dict[Var, str] = {}  # the number of each sum
        for var in layer_values.sums:
            z, delta = values[var], self._backprop.gradients.get(var)
            if z in layers or z.op is None or z not in self._uses:
                continue
            own = re.fullmatch(r"z_?(\d+)", var.name or "")
            layers[z] = own[1] if own else str(len(layers) + 1)
            if self._needs_name(z):
                self._give_name(z, self._names.unique(f"z{layers[z]}"))
            if delta is not None and self._needs_name(delta):
                self._give_name(delta, self._names.unique(f"δ{layers[z]}"))
                self.deltas[delta] = self._partial(z)
        for op, stem in _STEMS.items():
            found = [var for var in self._all if var.op is op and self._needs_name(var)]
            for var in found:
                self._give_name(var, self._names.next(stem, len(found) == 1))
        shared = [var for var in self._all if var.op in _ACTIVATIONS and self._uses[var] > 1]
        fed = dict.fromkeys(values[var] for var in layer_values.layer_inputs)
        for var in filter(self._needs_name, [*fed, *shared]):
            sources = self._named_sources(var)
            layer = layers.get(sources[0]) if len(sources) == 1 else None
            if layer is not None and f"a{layer}" not in self._names.taken:
                self._give_name(var, self._names.unique(f"a{layer}"))
            elif var in fed:
                self._give_name(var, self._names.next("h"))

    def _name_shared_gradients(self, places: list[Var]) -> None:
        for var in filter(self._backprop.gradients.__contains__, places):
            value, gradient = self._backprop.values[var], self._backprop.gradients[var]
            if self._needs_name(gradient) and self._uses[gradient] > 1 and value in self.symbols:
                self.symbols[gradient] = self._partial(value)

    def _named_sources(self, var: Var) -> list[Var]:
        """The nearest named values that a value is computed from, other than inputs."""
        parts = needed([var], self.symbols)
        sources = dict.fromkeys(arg for part in parts for arg in part.args if arg in self.symbols)
        return [source for source in sources if source.op is not None]

    def _other_lines(self) -> set[Var]:
        """What is used twice or would make too long a line, and what code cannot nest."""
        widths: dict[Var, int] = {}
        lines = set(self.symbols)
        for var in self._all:
            source = (template_of(var) or "") if self._is_exact else ""
            lines.update(arg for i, arg in enumerate(var.args) if source.count(f"{{{i}}}") > 1)
            args = sorted(var.args, key=widths.__getitem__)
            while args and sum(1 if arg in lines else widths[arg] for arg in var.args) > _WIDEST:
                if widths[widest := args.pop()] > 2:
                    lines.add(widest)
            width = sum(1 if arg in lines else widths[arg] for arg in var.args)
            has_own_symbol = var.op not in _FREE and len(var.args) < 2
            widths[var] = width + 1 if has_own_symbol else width
            is_cheap = widths[var] <= 2 and (var.op in _CHEAP or var.dtype == bool)
            if "\n" in source or (self._uses[var] > 1 and not is_cheap):
                lines.add(var)
        return set(filter(self._needs_name, lines))

    def _put_in_order(self, forward_pass: ForwardPass, unnamed: set[Var]) -> None:
        earlier = set(needed([self.loss]))
        values = [self._backprop.values.get(var) for var in forward_pass.steps]
        softmaxes = [var for var in self._all if var.op in _STEMS]
        forward = needed([*(var for var in values if var in earlier), *softmaxes, self.loss])
        # Each gradient comes as soon as its deltas are known.
        positions = {var: position for position, var in enumerate(needed(list(self.deltas)[::-1]))}
        for gradient in self.gradients.values():
            parts = (arg for var in needed([gradient], positions) for arg in var.args)
            positions[gradient] = max(positions.get(part, 0) for part in parts)
        ends = sorted([*self.deltas, *self.gradients.values()], key=positions.__getitem__)
        backward = needed(ends, set(forward))
        for stem, part in ("u", forward), ("v", backward):
            for var in filter(unnamed.__contains__, part):
                self._give_name(var, self._names.next(stem))
        self.forward = [var for var in forward if var.op and var in self.symbols]
        self.backward = [var for var in backward if var.op and var in self.symbols]

    def _name_constants(self) -> None:
        shown = (arg for var in self._all if var.op is not vocabulary.one_hot for arg in var.args)
        for var in dict.fromkeys(shown):
            if var.value is not None and var.shape:
                self.symbols[var] = symbol(self._names.next("c"))
