"""An expression in matrix notation, as plain text and as LaTeX."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..core import Op
from ..core import primitives as ops
from ..functions.linalg import DET_SIGN, LOG_DET
from ..graph.printing import ATOM, POWER, PRODUCT, SIGN, SUM, TEST, key_text
from ..graph.var import Var
from . import vocabulary
from .symbols import SUPERSCRIPTS, Symbol, upright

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
# The text, the LaTeX, how tightly the result binds, and how tightly each argument must.
_FORMS: dict[Op | None, tuple] = {
    ops.add: ("{} + {}", "{} + {}", SUM, SUM, SUM),
    ops.subtract: ("{} − {}", "{} - {}", SUM, SUM, PRODUCT),
    ops.negative: ("−{}", "-{}", SUM, PRODUCT),
    ops.matmul: ("{} {}", r"{} \, {}", _MATRIX_PRODUCT, _MATRIX_PRODUCT, POWER),
    **dict.fromkeys(vocabulary.TRANSPOSES, ("{}ᵀ", r"{}^\top", POWER, ATOM)),
    vocabulary.outer: ("{} {}ᵀ", r"{} \, {}^\top", _MATRIX_PRODUCT, POWER, ATOM),
    ops.absolute: ("|{}|", r"\left|{}\right|", ATOM, TEST),
    ops.sqrt: ("√({})", r"\sqrt{{{}}}", POWER, TEST),
    ops.sigmoid: ("σ({})", r"\sigma\left({}\right)", ATOM, TEST),
    LOG_DET: ("log(|det({})|)", r"\log\left|\det\left({}\right)\right|", ATOM, TEST),
    DET_SIGN: ("sign(det({}))", r"\mathrm{{sign}}\left(\det\left({}\right)\right)", ATOM, TEST),
    ops.log1p: ("log(1 + {})", r"\log\left(1 + {}\right)", ATOM, PRODUCT),
    ops.expm1: ("exp({}) − 1", r"\exp\left({}\right) - 1", SUM, TEST),
    **{
        op: (f"[{{}} {text} {{}}]", rf"\left[{{}} {latex} {{}}\right]", ATOM, SUM, SUM)
        for op, (text, latex) in _TESTS.items()
    },
}
_LOGIC: dict[Op | None, tuple] = {
    ops.invert: ("1 − {}", "1 - {}", SUM, PRODUCT),
    ops.bitwise_and: ("{} ⊙ {}", r"{} \odot {}", PRODUCT, PRODUCT, PRODUCT),
    ops.bitwise_or: ("{} ∨ {}", r"{} \vee {}", TEST, PRODUCT, PRODUCT),
}
_DOT = ("{}ᵀ {}", r"{}^\top {}", _MATRIX_PRODUCT, ATOM, POWER)
_TITLES = {ops.select: "where", ops.maximum: "max", ops.minimum: "min", ops.unslice: "place"}
_TITLES |= {ops.broadcast_to: "broadcast", ops.set_slice: "replace", ops.scatter: "replace"}
_UNSHOWN = ("edges", "dtype")


class Formula(NamedTuple):
    text: str
    latex: str
    binding: int = ATOM

    def within(self, binding: int) -> "Formula":
        if self.binding >= binding:
            return self
        return Formula(f"({self.text})", rf"\left({self.latex}\right)")


def _filled(form: tuple, *parts: Formula) -> Formula:
    text, latex, binding, *needs = form
    args = [part.within(need) for part, need in zip(parts, needs, strict=True)]
    return Formula(
        text.format(*(arg.text for arg in args)),
        latex.format(*(arg.latex for arg in args)),
        binding,
    )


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
        return self._call(var) if form is None else _filled(form, *map(self._of, var.args))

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
            latex = r"{} \, {}"
            return _filled(("{} {}", latex, PRODUCT, PRODUCT, _MATRIX_PRODUCT), first, second)
        text, latex = ("⊙", r"\odot") if left.shape and right.shape else ("·", r"\cdot")
        is_chain = self._is_open(left, ops.multiply, vocabulary.masked)
        form = f"{{}} {text} {{}}", f"{{}} {latex} {{}}", PRODUCT, PRODUCT if is_chain else POWER
        return _filled((*form, POWER), first, second)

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
            return _filled(_FORMS[ops.not_equal], inner, _number(0))
        return inner if var.dtype.kind == "f" else self._applied(var.dtype.name, [inner])

    def _broadcast(self, var: Var) -> Formula:
        (x,) = var.args
        if x.value is None or x.shape or x.value not in (0, 1):
            return self._call(var)
        return self._applied("ones" if x.value else "zeros", [_plain(str(var.shape))])

    def _indexed(self, var: Var) -> Formula:
        table, *indices = map(self._of, var.args)
        key = _listed(indices) if indices else _plain(key_text(var.params["key"]))
        return _filled(("{}[{}]", "{}[{}]", ATOM, ATOM, TEST), table, key)

    def _call(self, var: Var) -> Formula:
        assert var.op is not None
        args = var.args[:1] if var.op is vocabulary.one_hot else var.args
        title = _TITLES.get(var.op, var.op.name)
        return self._applied(title, [*map(self._of, args), *self._options(var)])

    def _options(self, var: Var) -> list[Formula]:
        options = []
        for name, value in var.params.items():
            is_usual = (
                var.op in (vocabulary.softmax, vocabulary.one_hot) and value == len(var.shape) - 1
            )
            if name in _UNSHOWN or value is None or value is False or is_usual:
                continue
            if name == "key":
                options.append(f"[{key_text(value)}]")
            elif value is True:
                options.append(name)
            elif name in ("shape", "axes"):
                options.append(str(value))
            else:
                options.append(f"{name}={value}")
        return list(map(_plain, options))

    def _applied(self, title: str, args: list[Formula]) -> Formula:
        inside = _listed(args)
        return Formula(f"{title}({inside.text})", rf"{upright(title)}\left({inside.latex}\right)")
