"""The ops that backward ran, as one would write them: no ones, no idle reshapes, no repeats."""

import math
from collections.abc import Mapping

import numpy as np

from ..core import Shape
from ..core import primitives as ops
from ..graph.var import Var, stop_gradient
from . import vocabulary
from .algebra import Term, atom, scalar, varies
from .definitions import one_hot_axis
from .rearranging import Rearranger, Rules, reduced_shape

_LONGEST = 12  # symbols, beyond which a value is not opened up again
_LONGEST_SHARED, _LONGEST_SHARED_QUOTIENT = 2, 5  # a divisor may yet cancel
_HUGE = 1e20  # a scale that could leave float32's range if it met another
_KNOWN_BY_OP = (vocabulary.softmax, ops.relu)
_OPPOSITES = {ops.less: ops.greater_equal, ops.greater: ops.less_equal, ops.equal: ops.not_equal}
_OPPOSITES |= {opposite: test for test, opposite in _OPPOSITES.items()}


class Tidier(Rearranger):
    """`data` has the inputs that a formula may rely on, and `assumed` says where one does."""

    def __init__(self, is_exact: bool, data: Mapping[Var, np.ndarray]) -> None:
        super().__init__(is_exact)
        self.assumed: dict[Var, Shape] = {}  # inputs that sum to 1 along these axes
        self._data = data
        self._lines: dict[Var, Var] = {}  # for backward to use, where it computes the same again
        self._rules |= {
            **dict.fromkeys([stop_gradient, ops.broadcast_to], self._unchanged),
            **dict.fromkeys([ops.bitwise_and, ops.bitwise_or, ops.invert], self._logic),
            ops.astype: self._astype,
            ops.check_index: self._check_index,
            ops.matmul: self._matmul,
            ops.reduce_max: self._reduce_max,
            ops.equal: self._one_hot,
            ops.greater: self._greater,
        }
        self._float_rules: Rules = self._rules | {
            **dict.fromkeys([ops.add, ops.subtract], self._add),
            **dict.fromkeys([ops.multiply, ops.divide, ops.negative], self._multiply),
            **dict.fromkeys([ops.where, ops.select, ops.keep], self._choose),
            **dict.fromkeys([ops.log, ops.log1p], self._log),
            ops.power: self._power,
            ops.sigmoid: self._sigmoid,
            ops.reduce_sum: self._reduce_sum,
        }

    def tidy(self, var: Var, is_shared: bool, is_forward: bool) -> None:
        """Take one Var, after its arguments."""
        if not is_forward and self._lines:
            self.prefer(self._lines)
            self._lines = {}
        if var.op is None:
            self.terms[var] = self._leaf(var)
            return
        rules = self._float_rules if var.dtype.kind == "f" else self._rules
        term = rules[var.op](var) if var.op in rules else None
        self.terms[var] = term = term or self._without_rule(var)
        has_divisor = min(term.factors.values(), default=0) < 0
        longest_shared = _LONGEST_SHARED_QUOTIENT if has_divisor else _LONGEST_SHARED
        # In another order, the factors of the forward pass could overflow where they did not.
        may_overflow = self.is_exact and is_forward and (has_divisor or len(term.factors) > 1)
        if may_overflow or (term.scale and not 1 / _HUGE < abs(term.scale) < _HUGE):
            self.terms[var] = self.seal(self.build(term, is_typed=True))
        elif self.length(term) > (longest_shared if is_shared else _LONGEST):
            self.terms[var] = self.seal(self.build(term))

    def give_own_line(self, var: Var, is_forward: bool) -> None:
        """Give a value a line that no other shares, since only its own uses are in its gradient."""
        if var.op is None:
            return
        x = self.whole(var)
        is_known_by_op = x.op in _KNOWN_BY_OP and x not in self._sealed
        if is_forward and is_known_by_op:
            line = Var(x.shape, x.dtype, x.op, x.args, x.params)
        else:
            line = vocabulary.line_for(x)
        self.terms[var] = self.seal(line)
        if is_forward:
            self._lines.setdefault(x, line)

    def _leaf(self, var: Var) -> Term:
        if var.value is None:
            return atom(var)
        if not var.shape and var.dtype.kind in "fb" and np.isfinite(var.value):
            scale = float(var.value) if var.dtype != np.float32 else float(str(var.value))
            if not scale or 1 / _HUGE < abs(scale) < _HUGE:
                return scalar(scale, var.dtype)
        if var.shape and var.dtype.kind in "fb":
            for fill in (0, 1):
                if (var.value == fill).all():
                    return scalar(fill, var.dtype)
        return atom(self.literal(var.value))

    def _without_rule(self, var: Var) -> Term:
        op = var.op
        assert op is not None
        if op.kind != "elementwise":
            args = [self.whole(arg) for arg in var.args]
            return atom(self.node(op, args, var.shape, var.dtype, **var.params))
        args = [x if x.is_number else self.build(self.terms[x], is_typed=True) for x in var.args]
        args = [self.literal(arg.value) if arg.is_number else arg for arg in args]
        if all(arg.value is not None and not arg.shape for arg in args):
            value = np.asarray(op.forward(*(arg.value for arg in args), **var.params))[()]
            return self._leaf(self.literal(value))
        return atom(self.pointwise(op, args, var.dtype, **var.params))

    def _unchanged(self, var: Var) -> Term:
        return self.terms[var.args[0]]

    # Arithmetic

    def _cast(self, var: Var, dtype: np.dtype) -> Term:
        term = self.terms[var]
        if term.dtype == dtype or term.dtype == bool or not term.factors:
            return term._replace(dtype=dtype)
        x = self.build(term)
        # So that the 1 − y of targets of another dtype can cancel against y. Unsigned ones wrap.
        is_complement = x.op is ops.subtract and x.dtype.kind in "if" and x.args[0].is_number
        if is_complement and not self.is_exact and x not in self._sealed:
            y = self.pointwise(ops.astype, x.args[1:], dtype, dtype=dtype)
            return self.add([scalar(x.args[0].value, dtype), atom(y).scaled(-1)])
        if x.value is not None and not x.shape:
            return self._leaf(self.literal(dtype.type(x.value)))
        return atom(self.pointwise(ops.astype, [x], dtype, dtype=dtype))

    def _operands(self, var: Var) -> list[Term]:
        return [self._cast(arg, var.dtype) for arg in var.args]

    def _astype(self, var: Var) -> Term | None:
        is_plain = var.dtype.kind == "f" or var.dtype == var.args[0].dtype
        return self._cast(var.args[0], var.dtype) if is_plain else None

    def _add(self, var: Var) -> Term:
        first, second = self._operands(var)
        total = self.add([first, second.scaled(1 if var.op is ops.add else -1)])
        return self._log_softmax(total) or self._concatenated_slices(total) or total

    def _multiply(self, var: Var) -> Term:
        terms = self._operands(var)
        if var.op is ops.negative:
            return terms[0].scaled(-1)
        return self.multiply(terms[0], self.power(terms[1], -1 if var.op is ops.divide else 1))

    def _power(self, var: Var) -> Term | None:
        base, exponent = self._operands(var)
        is_whole = not exponent.factors and exponent.scale in range(-8, 9)
        return self.power(base, int(exponent.scale)) if is_whole else None

    def _sigmoid(self, var: Var) -> Term:
        """Its code negates its argument, which therefore must be a float."""
        x = self.build(self._cast(var.args[0], var.dtype), is_typed=True)
        return atom(self.pointwise(ops.sigmoid, [x], var.dtype))

    def _log(self, var: Var) -> Term | None:
        (x,) = self._operands(var)
        if var.op is ops.log1p:
            x = self.add([scalar(1, var.dtype), x])
        if (exponential := self.one_plus(x)) is not None and exponential.op is ops.exp:
            return atom(self.pointwise(vocabulary.softplus, exponential.args, var.dtype))
        total = x.lone if x.scale == 1 else None
        if total is not None and total.op is vocabulary.total and total.args[0].op is ops.exp:
            return self._logsumexp(total)
        return None

    def _logsumexp(self, total: Var) -> Term:
        axes, exponential = vocabulary.reduced_axes(total), total.args[0]
        x, shift = self.split(exponential.args[0], axes)
        options = {"axis": total.params.get("axis"), "keepdims": "keepdims" in total.params}
        result = self.node(vocabulary.logsumexp, [x], total.shape, total.dtype, **options)
        kept = reduced_shape(exponential.shape, axes, keepdims=True)
        return self.add([atom(result), *(self._in_shape(t, kept, total.shape) for t in shift)])

    def _log_softmax(self, term: Term) -> Term | None:
        """x − logsumexp(x) reads better as log p, though code would lose a tiny p by it."""
        parts = self.terms_of(term)
        last = parts[-1].lone
        if self.is_exact or last is None or last.op is not vocabulary.logsumexp:
            return None
        (x,), scale = last.args, parts[-1].scale
        rest = self.add([*parts[:-1], *self.terms_of(atom(x).scaled(scale))])
        if rest.scale or not last.params["keepdims"]:
            return None
        probabilities = self.softmax(x, vocabulary.reduced_axes(last))
        return atom(self.pointwise(ops.log, [probabilities], x.dtype)).scaled(-scale)

    # Masks

    def _choose(self, var: Var) -> Term | None:
        if var.args[0].dtype != bool:
            return None
        mask, yes = self.terms[var.args[0]], self._cast(var.args[1], var.dtype)
        no = scalar(0, var.dtype) if var.op is ops.keep else self._cast(var.args[2], var.dtype)
        if not mask.factors:
            return yes if mask.scale else no
        if not yes.scale:
            mask, yes, no = self._negated(mask), no, yes
        if not no.scale:
            return self.multiply(yes, mask._replace(dtype=var.dtype))
        common = yes.only(yes.factors if yes.factors == no.factors else ())
        is_typed = var.dtype != np.float64
        branches = [self.build(x.without(common.factors), is_typed) for x in (yes, no)]
        if all(branch.is_number for branch in branches):  # whole numbers would make integers
            branches = [self.literal(float(branch.value)) for branch in branches]
        choice = self.pointwise(ops.select, [self.build(mask), *branches], var.dtype)
        return self.multiply(common, atom(choice))

    def _negated(self, mask: Term) -> Term:
        if not mask.factors:
            return mask._replace(scale=1 - mask.scale)
        x = self.build(mask)
        if x.op is ops.invert:
            return atom(x.args[0])
        if x.op in _OPPOSITES and not self.is_exact:  # which differs only for NaN
            return atom(self.pointwise(_OPPOSITES[x.op], x.args, bool))
        return atom(self.pointwise(ops.invert, [x], bool))

    def _logic(self, var: Var) -> Term | None:
        if any(arg.dtype != bool for arg in var.args):
            return None
        first, last = self.terms[var.args[0]], self.terms[var.args[-1]]
        if var.op is ops.invert:
            return self._negated(first)
        if var.op is ops.bitwise_and:
            return self.multiply(first, last)
        for one, other in (first, last), (last, first):
            if not one.scale or one == other:
                return other
            if not one.factors or self._negated(one) == other:
                return scalar(1, var.dtype)
        return None

    def _greater(self, var: Var) -> Term | None:
        """relu(z) > 0 is z > 0."""
        x, bound = self.terms[var.args[0]], var.args[1]
        is_zero = bound.is_number and bound.value == 0
        if x.scale != 1 or x.lone is None or x.lone.op is not ops.relu or not is_zero:
            return None
        return atom(self.pointwise(ops.greater, [x.lone.args[0], self.literal(0)], bool))

    def _check_index(self, var: Var) -> Term:
        """Code keeps the check, since a label that is no class would match none and go unseen."""
        if not self.is_exact:
            return self._unchanged(var)
        low, high, what = (var.params[key] for key in ("low", "high", "what"))
        options = {"low": low, "high": high, "message": f"{what} is outside {low} to {high - 1}"}
        x = self.whole(var.args[0])
        x = x.args[0] if x.op is ops.reshape else x
        checked = self.node(vocabulary.checked, [x], x.shape, x.dtype, **options)
        return atom(self._reshaped(checked, var.shape))

    def _one_hot(self, var: Var) -> Term | None:
        if (axis := one_hot_axis(var)) is None:
            return None
        labels = self._reshaped(self.whole(var.args[0]), reduced_shape(var.shape, (axis,)))
        args = [labels, self.whole(var.args[1])]
        return atom(self.node(vocabulary.one_hot, args, var.shape, bool, axis=axis))

    # Matrix products

    def _matmul(self, var: Var) -> Term | None:
        if any(arg.dtype.kind != "f" for arg in var.args):
            return None
        (left, a), (right, b) = map(self._unscaled, var.args)
        if any(x.size == 1 and x.op in (ops.reshape, ops.broadcast_to) for x in (a, b)):
            return self.multiply(*self._operands(var))
        return atom(self._product_of(a, b, var.shape, var.dtype)).scaled(left * right)

    # Reductions

    def _reduce_sum(self, var: Var) -> Term:
        (x,), axes, keepdims = var.args, var.params["axis"], var.params["keepdims"]
        term, rank = self.terms[x], len(x.shape)
        # What does not vary along the axes goes outside, if it still lines up there.
        after = rank if keepdims else rank - max(axes, default=-1) - 1
        inner = term.only(
            factor
            for factor in term.factors
            if varies(factor.shape, axes, rank) or len(factor.shape) > after
        )
        if self.is_exact and inner.masks:
            inner = term.only(term.factors)
        offset = rank - len(inner.shape)
        repeats = math.prod(x.shape[i] for i in axes if not varies(inner.shape, (i,), rank))
        own_axes = tuple(sorted(axis - offset for axis in axes if axis >= offset))
        total = self._total(inner, own_axes, keepdims)
        return self.multiply(term.without(inner.factors).scaled(repeats), total)

    def _total(self, term: Term, axes: Shape, keepdims: bool) -> Term:
        shape, x = reduced_shape(term.shape, axes, keepdims), term.lone
        if not varies(term.shape, axes, len(term.shape)):
            return self._in_shape(term, term.shape, shape)
        if x is not None and self._sums_to_one(x, axes):
            return scalar(1, term.dtype)
        if x is not None and x.op is vocabulary.total and not shape and x not in self._sealed:
            return atom(self.node(vocabulary.total, x.args, (), term.dtype))
        return atom(self._reduction(vocabulary.total, self.build(term), axes, keepdims))

    def _sums_to_one(self, x: Var, axes: Shape) -> bool:
        if x.op is vocabulary.one_hot:
            return vocabulary.reduced_axes(x) == axes
        leaf = x.args[0] if x.op is ops.astype and x.dtype.kind == "f" else x
        if leaf in self._data and len(axes) == 1 and leaf not in self.assumed:
            sums = self._data[leaf].sum(axes)
            if np.allclose(sums, 1, rtol=0, atol=8 * np.finfo(np.result_type(sums, 1.0)).eps):
                self.assumed[leaf] = axes
        return self.assumed.get(leaf) == axes

    def _reduce_max(self, var: Var) -> Term:
        axes = tuple(sorted(var.params["axis"]))
        x = self.whole(var.args[0])
        return atom(self._reduction(vocabulary.largest, x, axes, var.params["keepdims"]))
