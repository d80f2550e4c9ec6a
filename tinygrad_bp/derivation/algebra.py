"""Sums and products in a normal form, in which factors cancel and like terms combine."""

import itertools
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..core import Op, Shape
from ..core import primitives as ops
from ..graph.graph import frozen
from ..graph.var import Var, constant
from . import vocabulary

Number = Any  # a Fraction or a float
_MOST_TERMS = 16  # that a product of sums is multiplied out to


class Term(NamedTuple):
    """A number times whole powers of values, which broadcast. A bool among them is a mask."""

    scale: Number
    factors: dict[Var, int]
    dtype: np.dtype

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(*{factor.shape for factor in self.factors})

    @property
    def masks(self) -> list[Var]:
        return [factor for factor in self.factors if factor.dtype == bool]

    @property
    def lone(self) -> Var | None:
        """The factor, if there is just one and it has no power."""
        return next(iter(self.factors)) if list(self.factors.values()) == [1] else None

    def scaled(self, by: Number) -> "Term":
        scale = self.scale if by == 1 else number(self.scale * by)
        return Term(scale, self.factors if scale else {}, self.dtype)

    def only(self, factors: Iterable[Var]) -> "Term":
        """Some of the factors, with no scale."""
        return Term(Fraction(1), {factor: self.factors[factor] for factor in factors}, self.dtype)

    def without(self, factors: Any) -> "Term":
        return self._replace(factors={x: n for x, n in self.factors.items() if x not in factors})


def atom(var: Var, dtype: np.dtype | None = None) -> Term:
    return Term(Fraction(1), {var: 1}, var.dtype if dtype is None else dtype)


def scalar(value: Any, dtype: np.dtype) -> Term:
    return Term(number(value), {}, dtype)


def number(value: Any) -> Number:
    """Whole numbers and a half are exact, so that 2 / 12 is 1 / 6. Others lose only their noise."""
    if isinstance(value, Fraction):
        return value if max(abs(value.numerator), value.denominator) < 10**9 else float(value)
    short = float(f"{value:.12g}")
    value = short if math.isclose(short, value, rel_tol=4e-16) else float(value)
    is_whole = value.is_integer() and abs(value) < 1e9
    return Fraction(value) if is_whole or abs(value) == 0.5 else value


class Algebra:
    """It makes each value once, so two that are alike are the same Var.

    Code must be exact: there, a mask has to clear the NaN in any factor that it multiplies.
    """

    def __init__(self, is_exact: bool) -> None:
        self.is_exact = is_exact
        self.sums: dict[Var, list[Term]] = {}  # those that may be opened up
        self._sealed: set[Var] = set()
        self._made: dict[Any, Var] = {}

    def node(self, op: Op, args: Sequence[Var], shape: Shape, dtype: Any, /, **params: Any) -> Var:
        key = op, *args, shape, frozen(params)
        return self._made.setdefault(key, Var(shape, np.dtype(dtype), op, tuple(args), params))

    def pointwise(self, op: Op, args: Sequence[Var], dtype: Any, /, **params: Any) -> Var:
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
        return self.node(op, args, shape, dtype, **params)

    def literal(self, value: Any) -> Var:
        return self._made.setdefault((type(value), frozen(value), repr(value)), constant(value))

    def seal(self, var: Var) -> Term:
        """A value that has a line of its own, and so is not opened up again."""
        self._sealed.add(var)
        self.sums.pop(var, None)
        return atom(var)

    def prefer(self, lines: dict[Var, Var]) -> None:
        """From now on, whatever comes to one of these values gets its line."""
        self._made = {key: lines.get(var, var) for key, var in self._made.items()}

    def length(self, term: Term) -> int:
        """How many symbols it takes to write."""
        length = 0
        for factor in term.factors:
            length += sum(map(self.length, self.sums[factor])) if factor in self.sums else 1
        return max(1, length)

    def terms_of(self, term: Term) -> list[Term]:
        if (lone := term.lone) is None or lone not in self.sums:
            return [term]
        return [part.scaled(term.scale) for part in self.sums[lone]]

    # Products

    def multiply(self, first: Term, second: Term) -> Term:
        product = self._with_softmax_and_sigmoid(_product(first, second))
        # In p ⊙ (y / p + b), the p is better off inside.
        for inner in [x for x, power in product.factors.items() if x in self.sums and power == 1]:
            denominator = {x for part in self.sums[inner] for x, n in part.factors.items() if n < 0}
            moved = product.only(
                x for x, n in product.factors.items() if x in denominator and n > 0
            )
            if moved.factors:
                inside = self.add([_product(moved, part) for part in self.sums[inner]])
                other = _product(product.without({inner, *moved.factors}), inside)
                if self.length(other) <= self.length(product):
                    return other
        return product

    def power(self, term: Term, exponent: int) -> Term:
        if exponent < 0 and (term.masks or not term.scale):
            term = atom(self.build(term, is_typed=True))
        factors = {x: 1 if x.dtype == bool else n * exponent for x, n in term.factors.items()}
        return Term(number(term.scale**exponent), factors if exponent else {}, term.dtype)

    def _with_softmax_and_sigmoid(self, term: Term) -> Term:
        """Write exp(x) over its sum as a softmax, and over 1 + exp(x) as a sigmoid."""
        for denominator in [x for x, power in term.factors.items() if power < 0]:
            is_total = denominator.op is vocabulary.total and _broadcasts_back(denominator)
            exponential = denominator.args[0] if is_total else self.one_plus(atom(denominator))
            if exponential is None or exponential.op is not ops.exp:
                continue
            n = min(term.factors.get(exponential, 0), -term.factors.get(denominator, 0))
            if n <= 0:
                continue
            if is_total:
                axes = vocabulary.reduced_axes(denominator)
                ratio = self.softmax(self.split(exponential.args[0], axes)[0], axes)
            else:
                ratio = self.pointwise(ops.sigmoid, exponential.args, exponential.dtype)
            swap = Term(Fraction(1), {ratio: n, exponential: -n, denominator: n}, term.dtype)
            term = _product(swap, term) if is_total else _product(term, swap)
        return term

    def softmax(self, x: Var, axes: Shape) -> Var:
        axis = axes[0] if len(axes) == 1 else axes
        return self.node(vocabulary.softmax, [x], x.shape, np.result_type(x.dtype, 1.0), axis=axis)

    def one_plus(self, term: Term) -> Var | None:
        """x, if this is 1 + x."""
        parts = sorted(self.terms_of(term), key=lambda part: len(part.factors))
        fits = [part.scale for part in parts] == [1, 1] and not parts[0].factors
        return parts[1].lone if fits else None

    def split(self, x: Var, axes: Shape) -> tuple[Var, list[Term]]:
        """x less the shift that keeps exp from overflowing, and that shift's terms."""
        parts = self.sums.get(x, [])
        shift = [part for part in parts if not varies(part.shape, axes, len(x.shape))]
        rest = [part for part in parts if part not in shift]
        if shift and rest and (unshifted := self.build(self.add(rest))).shape == x.shape:
            return unshifted, shift
        return x, []

    # Sums

    def add(self, terms: Sequence[Term]) -> Term:
        """The shorter of the sum as it stands and the sum multiplied out."""
        dtype = terms[0].dtype
        opened = (self.terms_of(term) if abs(term.scale) == 1 else [term] for term in terms)
        flat = _collected(itertools.chain(*opened))
        expansions = list(map(self._expanded, flat))
        if None not in expansions:
            expanded = _collected(itertools.chain.from_iterable(expansions))  # type: ignore[arg-type]
            is_shorter = sum(map(self.length, expanded)) < self._factored_length(flat)
            if is_shorter and len(expanded) <= sum(len(self.terms_of(term)) for term in flat):
                flat = expanded
        if len(flat) < 2:
            return flat[0] if flat else scalar(0, dtype)
        common = self._common(flat)
        if common.factors or common.scale != 1:
            rest = [_quotient(part, common) for part in flat]
            return _product(common, self.add(rest))
        return self._sum(flat)

    def _factored_length(self, terms: list[Term]) -> int:
        common = self._common(terms) if len(terms) > 1 else None
        if common is None or not common.factors:
            return sum(map(self.length, terms))
        return self.length(common) + sum(self.length(_quotient(part, common)) for part in terms)

    def _expanded(self, term: Term) -> list[Term] | None:
        inner = [x for x, power in term.factors.items() if x in self.sums and power == 1]
        parts = [term.without(inner)]
        for factor in inner:
            pieces = list(map(self._expanded, self.sums[factor]))
            if None in pieces:
                return None
            parts = [_product(a, b) for a in parts for piece in pieces for b in piece]  # type: ignore[union-attr]
            if len(parts) > _MOST_TERMS:
                return None
        return parts

    def _common(self, terms: list[Term]) -> Term:
        first, factors = terms[0], {}
        has_one_mask = len({frozenset(term.masks) for term in terms}) == 1
        for factor in first.factors:
            powers = [term.factors.get(factor, 0) for term in terms]
            is_safe = has_one_mask or factor.dtype == bool or not self.is_exact
            if is_safe and (min(powers) > 0 or max(powers) < 0):
                factors[factor] = min(powers, key=abs)
        has_one_scale = len({abs(term.scale) for term in terms}) == 1
        scale = abs(first.scale) if has_one_scale else Fraction(1)
        return Term(-scale if all(t.scale < 0 for t in terms) else scale, factors, first.dtype)

    def _sum(self, terms: list[Term]) -> Term:
        for sign in 1, -1:
            if (known := self._made.get(_key(terms, sign))) is not None:
                return atom(known).scaled(sign)
        var = self._made[_key(terms, 1)] = self._build_sum(terms)
        if var not in self._sealed:
            self.sums[var] = terms
        return atom(var)

    # Back to ops

    def _build_sum(self, terms: list[Term]) -> Var:
        # Weight decay goes after the term from the data.
        terms = sorted(terms, key=_is_scaled_input)
        first = next(term for term in terms if term.scale > 0)
        result = self.build(first)
        for term in terms:
            if term is not first:
                op, sign = (ops.add, 1) if term.scale > 0 else (ops.subtract, -1)
                result = self.pointwise(op, [result, self.build(term.scaled(sign))], term.dtype)
        return result

    def build(self, term: Term, is_typed: bool = False) -> Var:
        """One Var. A lone number is Python's, which takes any dtype, unless it `is_typed`."""
        scale, dtype, masks = term.scale, term.dtype, term.masks
        if not term.factors:
            value = int(scale) if scale == int(scale) and abs(scale) < 1e9 else float(scale)
            return self.literal(dtype.type(value) if is_typed or dtype.kind == "b" else value)
        mask = self._joined(ops.bitwise_and, masks, np.dtype(bool))
        if mask is not None and dtype.kind == "b":
            return mask
        factors = {x: power for x, power in term.factors.items() if x not in masks}
        if mask is not None and not factors:
            factors, mask = {self.pointwise(ops.astype, [mask], dtype, dtype=dtype): 1}, None
        result = self._fraction(scale, factors, dtype)
        return result if mask is None else self.pointwise(vocabulary.masked, [mask, result], dtype)

    def _fraction(self, scale: Number, factors: dict[Var, int], dtype: np.dtype) -> Var:
        numerator: list[Var] = []
        denominator: list[Var] = []
        for factor, power in factors.items():
            parts = self.sums.get(factor, [])
            if power == 1 and scale < 0 and any(part.scale < 0 for part in parts):
                factor, scale = self._build_sum([part.scaled(-1) for part in parts]), -scale
            elif power == 1 and factor.op is vocabulary.total and _is_averaged(factor, scale):
                scale *= factor.args[0].size // factor.size
                factor = self.node(
                    vocabulary.mean, factor.args, factor.shape, dtype, **factor.params
                )
            if abs(power) > 1:
                factor = self.pointwise(ops.power, [factor, self.literal(abs(power))], dtype)
            (numerator if power > 0 else denominator).append(factor)
        top, bottom = abs(scale).as_integer_ratio() if type(scale) is Fraction else (abs(scale), 1)
        if top != 1 or not numerator:
            numerator.insert(0, self.literal(top))
        if bottom != 1:
            denominator.insert(0, self.literal(bottom))
        result: Any = self._joined(ops.multiply, numerator, dtype)
        if (divisor := self._joined(ops.multiply, denominator, dtype)) is not None:
            result = self.pointwise(ops.divide, [result, divisor], dtype)
        return self.pointwise(ops.negative, [result], dtype) if scale < 0 else result

    def _joined(self, op: Op, parts: list[Var], dtype: np.dtype) -> Var | None:
        result = None
        for part in parts:
            result = part if result is None else self.pointwise(op, [result, part], dtype)
        return result


def varies(shape: Shape, axes: Shape, rank: int) -> bool:
    """Whether a value of this shape, once broadcast to some rank, differs along any of the axes."""
    return any(n != 1 and axis in axes for axis, n in enumerate(shape, rank - len(shape)))


def _product(first: Term, second: Term) -> Term:
    factors = dict(first.factors)
    for factor, power in second.factors.items():
        factors[factor] = 1 if factor.dtype == bool else factors.get(factor, 0) + power
    factors = {factor: power for factor, power in factors.items() if power}
    is_contradiction = any(
        x.op is ops.invert and x.dtype == bool and x.args[0] in factors for x in factors
    )
    return Term(first.scale, factors, first.dtype).scaled(0 if is_contradiction else second.scale)


def _quotient(term: Term, common: Term) -> Term:
    powers = {x: power - common.factors.get(x, 0) for x, power in term.factors.items()}
    factors = {factor: power for factor, power in powers.items() if power}
    return Term(number(term.scale / common.scale), factors, term.dtype)


def _collected(terms: Iterable[Term]) -> list[Term]:
    like: dict[frozenset, Term] = {}
    for term in terms:
        key = frozenset(term.factors.items())
        if key in like:
            term = like[key]._replace(scale=number(like[key].scale + term.scale))
        like[key] = term
    return [term for term in like.values() if term.scale]


def _is_scaled_input(term: Term) -> bool:
    return term.lone is not None and term.lone.op is None and abs(term.scale) != 1


def _key(terms: list[Term], sign: int) -> frozenset:
    return frozenset((sign * t.scale, frozenset(t.factors.items()), t.dtype) for t in terms)


def _broadcasts_back(total: Var) -> bool:
    axes = vocabulary.reduced_axes(total)
    return "keepdims" in total.params or axes == tuple(range(len(axes)))


def _is_averaged(total: Var, scale: Number) -> bool:
    count = total.args[0].size // max(total.size, 1)
    return type(scale) is Fraction and count > 2 and scale.denominator in (count, 2 * count)
