"""An expression in matrix notation, as plain text and as LaTeX."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Op
from ..core import primitives as ops
from ..functions.linalg import DET_SIGN, LOG_DET
from ..graph.printing import ATOM, POWER, PRODUCT, SIGN, SUM, TEST, key_text
from ..graph.var import Var
from . import vocabulary
from .symbols import SUPERSCRIPTS, Symbol, upright


class Formula(NamedTuple):
    text: str
    latex: str
    binding: int = ATOM

    def within(self, binding: int) -> "Formula":
        if self.binding >= binding:
            return self
        return Formula(f"({self.text})", rf"\left({self.latex}\right)")


class _Form(NamedTuple):
    """How an op is written, with a field for each argument."""

    text: str
    latex: str
    binding: int = ATOM
    needs: Sequence[int] = (TEST,)  # how tightly each argument must bind to go without brackets

    def filled(self, *parts: Formula) -> Formula:
        args = [part.within(need) for part, need in zip(parts, self.needs, strict=True)]
        text = self.text.format(*(arg.text for arg in args))
        return Formula(text, self.latex.format(*(arg.latex for arg in args)), self.binding)


_MATRIX_PRODUCT = SIGN  # it binds more tightly than ⊙, and less than a power
_RAISED = str.maketrans("0123456789", SUPERSCRIPTS)
_TESTS = {
    ops.less: ("<", "<"),
    ops.less_equal: ("≤", r"\leq"),
    ops.equal: ("=", "="),
    ops.not_equal: ("≠", r"\neq"),
    ops.greater: (">", ">"),
    ops.greater_equal: ("≥", r"\geq"),
}
_FORMS: dict[Op | None, _Form] = {
    ops.add: _Form("{} + {}", "{} + {}", SUM, [SUM, SUM]),
    ops.subtract: _Form("{} − {}", "{} - {}", SUM, [SUM, PRODUCT]),
    ops.negative: _Form("−{}", "-{}", SUM, [PRODUCT]),
    ops.matmul: _Form("{} {}", r"{} \, {}", _MATRIX_PRODUCT, [_MATRIX_PRODUCT, POWER]),
    **dict.fromkeys(vocabulary.TRANSPOSES, _Form("{}ᵀ", r"{}^\top", POWER, [ATOM])),
    vocabulary.outer: _Form("{} {}ᵀ", r"{} \, {}^\top", _MATRIX_PRODUCT, [POWER, ATOM]),
    ops.absolute: _Form("|{}|", r"\left|{}\right|"),
    ops.sqrt: _Form("√({})", r"\sqrt{{{}}}", POWER),
    ops.sigmoid: _Form("σ({})", r"\sigma\left({}\right)"),
    LOG_DET: _Form("log(|det({})|)", r"\log\left|\det\left({}\right)\right|"),
    DET_SIGN: _Form("sign(det({}))", r"\mathrm{{sign}}\left(\det\left({}\right)\right)"),
    ops.log1p: _Form("log(1 + {})", r"\log\left(1 + {}\right)", ATOM, [PRODUCT]),
    ops.expm1: _Form("exp({}) − 1", r"\exp\left({}\right) - 1", SUM),
    **{
        op: _Form(f"[{{}} {text} {{}}]", rf"\left[{{}} {latex} {{}}\right]", ATOM, [SUM, SUM])
        for op, (text, latex) in _TESTS.items()
    },
}
_LOGIC: dict[Op | None, _Form] = {
    ops.invert: _Form("1 − {}", "1 - {}", SUM, [PRODUCT]),
    ops.bitwise_and: _Form("{} ⊙ {}", r"{} \odot {}", PRODUCT, [PRODUCT, PRODUCT]),
    ops.bitwise_or: _Form("{} ∨ {}", r"{} \vee {}", TEST, [PRODUCT, PRODUCT]),
}
_DOT = _Form("{}ᵀ {}", r"{}^\top {}", _MATRIX_PRODUCT, [ATOM, POWER])
_SCALED = _Form("{} {}", r"{} \, {}", PRODUCT, [PRODUCT, _MATRIX_PRODUCT])
_INDEXED = _Form("{}[{}]", "{}[{}]", ATOM, [ATOM, TEST])
# What formulas call the primitives whose own names would tell a reader little.
TITLES = {ops.select: "where", ops.unslice: "place", ops.broadcast_to: "broadcast"}
TITLES |= {ops.set_slice: "replace", ops.scatter: "replace"}
_TITLES = TITLES | {ops.maximum: "max", ops.minimum: "min"}
_UNSHOWN = ("edges", "dtype")


def option_texts(params: dict) -> list[str]:
    """An op's settings, as they follow its arguments in a call."""
    texts = []
    for name, value in params.items():
        if name in _UNSHOWN or value is None or value is False:
            continue
        if name == "key":
            texts.append(f"[{key_text(value)}]")
        elif value is True:
            texts.append(name)
        elif name in ("shape", "axes"):
            texts.append(str(value))
        elif name == "axis" and np.size(value) == 1:
            texts.append(f"axis={np.ravel(value)[0]}")
        else:
            texts.append(f"{name}={value}")
    return texts


def _listed(parts: list[Formula]) -> Formula:
    return Formula(", ".join(x.text for x in parts), r",\, ".join(x.latex for x in parts))


def _plain(text: str) -> Formula:
    return Formula(text, upright(text))


def _number(value: Any) -> Formula:
    value = np.asarray(value).item()
    digits = f"{value:.6g}" if isinstance(value, float) else str(int(value))
    mantissa, _, exponent = digits.partition("e")
    binding = SUM if value < 0 else ATOM
    if exponent:
        latex = rf"{mantissa} \cdot 10^{{{int(exponent)}}}".removeprefix(r"1 \cdot ")
        return Formula(re.sub("^-", "−", digits), latex, min(binding, _MATRIX_PRODUCT))
    text = digits.replace("-", "−").replace("inf", "∞")
    return Formula(text, digits.replace("inf", r"\infty").replace("nan", upright("nan")), binding)


class Notation:
    def __init__(self, symbols: Mapping[Var, Symbol]) -> None:
        self._symbols = symbols
        self._special: dict[Op | None, Callable[[Var], Formula]] = {
            **dict.fromkeys([vocabulary.same, vocabulary.copy], lambda var: self._of(var.args[0])),
            **dict.fromkeys([ops.multiply, ops.keep, vocabulary.masked], self._product),
            **dict.fromkeys([ops.slice_, ops.gather], self._indexed),
            ops.divide: self._quotient,
            ops.power: self._power,
            vocabulary.total: self._total,
            ops.astype: self._converted,
            ops.broadcast_to: self._broadcast,
        }

    def written_out(self, var: Var) -> Formula:
        """The right side of a value's own line."""
        if var.op in self._special:
            return self._special[var.op](var)
        form = _FORMS.get(var.op) or (_LOGIC.get(var.op) if var.dtype == bool else None)
        if var.op is ops.matmul and not var.shape:
            form = _DOT
        return self._call(var) if form is None else form.filled(*map(self._of, var.args))

    def _of(self, var: Var) -> Formula:
        if var not in self._symbols:
            return _number(var.value) if var.op is None else self.written_out(var)
        text, latex, _ = self._symbols[var]
        return Formula(text, latex, PRODUCT if text.startswith("∂") else ATOM)

    def _is_open(self, var: Var, *kinds: Op) -> bool:
        return var.op in kinds and var not in self._symbols

    def _product(self, var: Var) -> Formula:
        left, right = var.args
        if var.op is not ops.multiply and left.op is not vocabulary.one_hot:
            left, right = right, left
        first, second = self._of(left), self._of(right)
        if left.value is not None and not left.shape:
            return _SCALED.filled(first, second)
        text, latex = ("⊙", r"\odot") if left.shape and right.shape else ("·", r"\cdot")
        is_chain = self._is_open(left, ops.multiply, vocabulary.masked)
        needs = [PRODUCT if is_chain else POWER, POWER]
        form = _Form(f"{{}} {text} {{}}", f"{{}} {latex} {{}}", PRODUCT, needs)
        return form.filled(first, second)

    def _quotient(self, var: Var) -> Formula:
        above, below = map(self._of, var.args)
        text = f"{above.within(PRODUCT).text} / {below.within(POWER).text}"
        latex = rf"\frac{{{above.latex}}}{{{below.latex}}}"
        numerator, divisor = var.args
        if divisor.is_number and not numerator.is_number:  # the numbers go in front, as a fraction
            if self._is_open(numerator, ops.multiply) and numerator.args[0].is_number:
                top, rest = map(self._of, numerator.args)
                latex = rf"\frac{{{top.latex}}}{{{below.latex}}} \, {rest.within(PRODUCT).latex}"
            elif not above.latex[0].isdigit():
                latex = rf"\frac{{1}}{{{below.latex}}} \, {above.within(PRODUCT).latex}"
        return Formula(text, latex, PRODUCT)

    def _power(self, var: Var) -> Formula:
        base, exponent = self._of(var.args[0]).within(ATOM), self._of(var.args[1])
        is_whole = exponent.text.isascii() and exponent.text.isdigit()
        raised = exponent.text.translate(_RAISED) if is_whole else f"^{exponent.within(ATOM).text}"
        return Formula(base.text + raised, f"{base.latex}^{{{exponent.latex}}}", POWER)

    def _total(self, var: Var) -> Formula:
        inner = self._of(var.args[0])
        text = _listed([inner, *self._options(var)]).text
        axes = ",".join(map(str, vocabulary.reduced_axes(var)))
        sign = rf"\sum_{{\mathrm{{axis}}\,{axes}}}" if "axis" in var.params else r"\sum"
        return Formula(f"Σ({text})", rf"{sign}\left({inner.latex}\right)", POWER)

    def _converted(self, var: Var) -> Formula:
        inner = self._of(var.args[0])
        if var.dtype == bool:
            return _FORMS[ops.not_equal].filled(inner, _number(0))
        return inner if var.dtype.kind == "f" else self._applied(var.dtype.name, [inner])

    def _broadcast(self, var: Var) -> Formula:
        (x,) = var.args
        if x.value is None or x.shape or x.value not in (0, 1):
            return self._call(var)
        return self._applied("ones" if x.value else "zeros", [_plain(str(var.shape))])

    def _indexed(self, var: Var) -> Formula:
        table, *indices = map(self._of, var.args)
        key = _listed(indices) if indices else _plain(key_text(var.params["key"]))
        return _INDEXED.filled(table, key)

    def _call(self, var: Var) -> Formula:
        assert var.op is not None
        args = var.args[:1] if var.op is vocabulary.one_hot else var.args
        title = _TITLES.get(var.op, var.op.name)
        return self._applied(title, [*map(self._of, args), *self._options(var)])

    def _options(self, var: Var) -> list[Formula]:
        is_over_classes = var.op in (vocabulary.softmax, vocabulary.one_hot)
        if is_over_classes and var.params["axis"] == len(var.shape) - 1:
            return []
        return list(map(_plain, option_texts(var.params)))

    def _applied(self, title: str, args: list[Formula]) -> Formula:
        inside = _listed(args)
        return Formula(f"{title}({inside.text})", rf"{upright(title)}\left({inside.latex}\right)")
