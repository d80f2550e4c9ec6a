"""The working: which values get a line of their own, in what order, and under what names."""

import re
from collections import Counter
from collections.abc import Mapping

from ..core import primitives as ops
from ..graph.printing import template_of
from ..graph.var import Var, needed
from . import vocabulary as words
from .passes import Landmarks, Passes
from .recovery import Recovery
from .symbols import Names, Symbol, partial, symbol

_WIDEST = 16  # symbols in one line
_ACTIVATIONS = (ops.sigmoid, ops.tanh, ops.relu, words.softplus)
_STEMS = {words.softmax: "p", words.one_hot: "t"}
_FREE = (*words.TRANSPOSES, ops.astype, ops.negative)  # which add no width to speak of
_VIEWS = (ops.broadcast_to, ops.reshape, ops.transpose, ops.slice_, *words.TRANSPOSES)
_CHEAP = (*_FREE, *_VIEWS, ops.add, ops.subtract, ops.power, ops.invert, ops.absolute)


class Working:
    """`forward` and `backward` list the lines, and `symbols` names them and the inputs."""

    def __init__(
        self,
        recovery: Recovery,
        marks: Landmarks,
        shown: Mapping[Var, str],
        names: Names,
        is_exact: bool,
    ) -> None:
        self._passes = passes = Passes(recovery, marks, is_exact)
        self._names, self._is_exact = Names(names.taken), is_exact
        self.inputs, self.assumed = passes.inputs, passes.assumed
        self.symbols = {var: symbol(shown[leaf]) for leaf, var in passes.inputs.items()}
        self.deltas: dict[Var, Symbol] = {}  # each with the derivative that it stands for

        self.loss = words.line_for(passes.values[recovery.loss])
        loss_name = shown.get(recovery.loss) if recovery.loss.op else None
        self.symbols[self.loss] = symbol(loss_name or self._names.unique("L"))
        weights = [var for var, leaf in recovery.leaves.items() if leaf.is_trained]
        self.gradients = {weight: words.line_for(passes.gradients[weight]) for weight in weights}
        for weight, gradient in self.gradients.items():
            self.symbols[gradient] = self._partial(passes.inputs[weight])
        self._all = needed([self.loss, *reversed(self.gradients.values())])
        self._uses = Counter(arg for var in self._all for arg in var.args)

        for var in marks.named:
            if var is not recovery.loss:
                self._call(passes.values[var], shown[var])
        self._name_layers(marks)
        for var in [*marks.named, *marks.layer_inputs]:
            slope, value = passes.gradients.get(var), passes.values[var]
            if slope and self._is_free(slope) and self._uses[slope] > 1 and value in self.symbols:
                self.symbols[slope] = self._partial(value)
        self._put_in_order(recovery, self._other_lines())
        self._name_constants()
        for gradient in self.gradients.values():
            if gradient.args[0] in self.symbols or gradient.args[0].op in _VIEWS:
                gradient.op = words.copy  # so that each result is an array of its own

    def _is_free(self, var: Var) -> bool:
        return var.op is not None and var in self._uses and var not in self.symbols

    def _call(self, var: Var, name: str) -> None:
        if self._is_free(var):
            self.symbols[var] = symbol(name)

    def _partial(self, value: Var) -> Symbol:
        return partial(self.symbols[self.loss], self.symbols[value])

    def _name_layers(self, marks: Landmarks) -> None:
        values = self._passes.values
        layers: dict[Var, str] = {}  # the number of each sum
        for var in marks.sums:
            z, delta = values[var], self._passes.gradients.get(var)
            if z in layers or z.op is None or z not in self._uses:
                continue
            own = re.fullmatch(r"z_?(\d+)", var.name or "")
            layers[z] = own[1] if own else str(len(layers) + 1)
            if self._is_free(z):
                self._call(z, self._names.unique(f"z{layers[z]}"))
            if delta is not None and self._is_free(delta):
                self._call(delta, self._names.unique(f"δ{layers[z]}"))
                self.deltas[delta] = self._partial(z)
        for op, stem in _STEMS.items():
            found = [var for var in self._all if var.op is op and self._is_free(var)]
            for var in found:
                self._call(var, self._names.next(stem, len(found) == 1))
        shared = [var for var in self._all if var.op in _ACTIVATIONS and self._uses[var] > 1]
        fed = dict.fromkeys(values[var] for var in marks.layer_inputs)
        for var in filter(self._is_free, [*fed, *shared]):
            sources = self._named_sources(var)
            layer = layers.get(sources[0]) if len(sources) == 1 else None
            if layer is not None and f"a{layer}" not in self._names.taken:
                self._call(var, self._names.unique(f"a{layer}"))
            elif var in fed:
                self._call(var, self._names.next("h"))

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
            widths[var] = width + (var.op not in _FREE and len(var.args) < 2)
            is_cheap = widths[var] <= 2 and (var.op in _CHEAP or var.dtype == bool)
            if "\n" in source or (self._uses[var] > 1 and not is_cheap):
                lines.add(var)
        return set(filter(self._is_free, lines))

    def _put_in_order(self, recovery: Recovery, unnamed: set[Var]) -> None:
        earlier = set(needed([self.loss]))
        values = [self._passes.values.get(var) for var in recovery.steps]
        shares = [var for var in self._all if var.op in _STEMS]
        forward = needed([*(var for var in values if var in earlier), *shares, self.loss])
        # Each gradient comes as soon as its deltas are known.
        turns = {var: turn for turn, var in enumerate(needed(list(self.deltas)[::-1]))}
        for gradient in self.gradients.values():
            parts = (arg for var in needed([gradient], turns) for arg in var.args)
            turns[gradient] = max(turns.get(part, 0) for part in parts)
        ends = sorted([*self.deltas, *self.gradients.values()], key=turns.__getitem__)
        backward = needed(ends, set(forward))
        for stem, part in ("u", forward), ("v", backward):
            for var in filter(unnamed.__contains__, part):
                self._call(var, self._names.next(stem))
        self.forward, self.backward = (
            [var for var in part if var.op and var in self.symbols] for part in (forward, backward)
        )

    def _name_constants(self) -> None:
        shown = (arg for var in self._all if var.op is not words.one_hot for arg in var.args)
        for var in dict.fromkeys(shown):
            if var.value is not None and var.shape:
                self.symbols[var] = symbol(self._names.next("c"))
