"""The names of the inputs: the user's, or x, y, W and b for those that have none."""

import re
from collections import Counter
from typing import NamedTuple

from ..core import primitives as ops
from ..graph.var import Var, needed
from .forward_pass import DRAWN, ForwardPass
from .symbols import Names

_SHORT = {"weight": "W", "bias": "b"}
_PATH = re.compile(r"[^\W\d]\w*(\.\w+|\[\d+\]|\['\w+'\])+")


class LeafNames(NamedTuple):
    keys: dict[Var, str]  # as arguments of the generated function
    shown: dict[Var, str]  # in formulas
    taken: set[str]


def name_leaves(forward: ForwardPass) -> LeafNames:
    names, keys = Names(), {}
    given = [var for var in forward.steps if var.name is not None]
    # A leaf keeps its name if it can, and no name is taken by another's suffix.
    given.sort(key=lambda var: var not in forward.leaves)
    firsts = {var.name: var for var in reversed(given)}
    for var in sorted(given, key=lambda var: firsts[var.name] is not var):
        keys[var] = names.unique(str(var.name))
    stems = _stems(forward)
    counts = Counter(stems.values())
    keys |= {var: names.next(stem, counts[stem] == 1) for var, stem in stems.items()}

    # `0.weight` gives only a layer's place in a list, and reads badly in a product.
    shown = dict(keys)
    layers: dict[str, int] = {}
    for var in forward.leaves:
        if place := re.fullmatch(r"(\d[\w.]*)\.(\w+)", keys[var]):
            layer, word = layers.setdefault(place[1], len(layers) + 1), place[2]
            is_gain = word == "weight" and len(var.shape) == 1
            shown[var] = names.unique(f"{'γ' if is_gain else _SHORT.get(word, word)}{layer}")
        elif "[" in keys[var] and _PATH.fullmatch(keys[var]):
            shown[var] = names.unique(_without_path(keys[var]))
    return LeafNames(keys, shown, names.taken)


def _without_path(name: str) -> str:
    """`W1` for `params['W1']`, and `w0` for `net.w[0]` or `layers[0].w`."""
    last_word = re.findall(r"[^\W\d]\w*", name)[-1]
    return last_word + "_".join(re.findall(r"\[(\d+)\]", name))


def _stems(forward: ForwardPass) -> dict[Var, str]:
    products = [var for var in forward.steps if var.op is ops.matmul]
    fed = set(needed(products))
    added = {arg for var in forward.steps if var.op is ops.add for arg in var.args}
    data = [var for var, leaf in forward.leaves.items() if var in fed and not leaf.is_trained]
    has_named_data = any(var.name and "." not in var.name for var in data)  # unlike a buffer
    stems = {}
    for var, leaf in forward.leaves.items():
        if var.name is not None:
            continue
        if leaf.is_trained and var in added:
            stems[var] = "b"
        elif leaf.is_trained:
            stems[var] = "W" if len(var.shape) > 1 else "w"
        elif var.dtype == bool:
            stems[var] = "mask"
        elif leaf.remark:
            stems[var] = "noise" if leaf.remark == DRAWN else "c"
        else:
            stems[var] = "x" if var in fed and not has_named_data else "c"
    others = [var for var, stem in stems.items() if stem == "c" and not forward.leaves[var].remark]
    if others and not products and "x" not in {var.name for var in forward.leaves}:
        stems[others.pop(0)] = "x"
    # Of two arrays of one shape, as y and 1 - y are, either could be the targets.
    if others and others[-1] not in fed and [v.shape for v in others].count(others[-1].shape) == 1:
        stems[others[-1]] = "y"
    return stems
