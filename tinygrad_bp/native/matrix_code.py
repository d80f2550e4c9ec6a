"""The code of small solves, inverses, determinants and Cholesky factors, by Gaussian elimination.

It takes only the easy cases. A matrix with a doubtful pivot goes to LAPACK, which may raise.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from ..core import Op
from ..functions import linalg
from ..graph import Var
from . import vector_math
from .callback import emit_forward
from .cursor import Cursor
from .kernels import Forward
from .layout import vector_width
from .llvm_ir import BOOL, INDEX, Index, Value

DOUBLE = np.dtype(np.float64)  # in which NumPy's linear algebra works, whatever it is given
_MOST_ROWS, _MOST_ELEMENTS = 64, 10_000  # beyond which LAPACK is as quick
_MOST_LANES = 8
_DOUBTFUL = 1e-12  # a pivot of this size, relative to its column, may be rounding alone


def workspace_size(var: Var) -> int:
    """The doubles that an op needs here, or 0 if it is not done here."""
    if var.op not in _RESULTS or not all(arg.size for arg in var.args):
        return 0
    partly_broadcast = {math.prod(arg.shape[:-2]) for arg in var.args} - {1, _count(var)}
    rows = var.args[0].shape[-1]
    size = (rows + 1) * (rows + _right_sides(var) + 3 * _MOST_LANES)
    return 0 if partly_broadcast or rows > _MOST_ROWS or size > _MOST_ELEMENTS else size


def _count(var: Var) -> int:
    return math.prod(np.broadcast_shapes(*(arg.shape[:-2] for arg in var.args)))


def _right_sides(var: Var) -> int:
    return var.shape[-1] if var.op in (linalg.SOLVE, linalg.INV, linalg.COFACTORS) else 0


def emit_matrix_op(start: Cursor, work: Forward, vector_bytes: int) -> None:
    def one_matrix(index: Index, is_sound: Value) -> list[Value]:
        system = _System(start, work.var, index, vector_bytes // DOUBLE.itemsize)
        is_sound &= system.eliminate()
        _RESULTS[work.var.op](system)
        return [is_sound]

    code = start.code
    (is_sound,) = code.repeat(_count(work.var), one_matrix, [code.constant(True, BOOL)])
    with code.when((~is_sound).name):
        emit_forward(start, work)


class _System:
    """One matrix of the stack in the workspace, with its right-hand sides beside it.

    Both parts are padded to whole vectors. A last row holds the size of each column.
    """

    def __init__(self, start: Cursor, var: Var, index: Index, lanes: int) -> None:
        self._code, self._start, self._var, self._index = start.code, start, var, index
        self._rows, self._sides = var.args[0].shape[-1], _right_sides(var)
        self._width = width = vector_width(self._rows, lanes)
        self._right = -(-self._rows // width) * width
        self._length = self._right + -(-self._sides // width) * width
        # An odd number of vectors, or a column's elements would compete for a few cache sets.
        self._pitch = (self._length // width | 1) * width
        self._is_symmetric = var.op is linalg.CHOLESKY
        self._fill()

    # Memory

    def _get(self, row: Index, column: Index, width: int = 1) -> Value:
        return self._code.load(self._address(row, column), DOUBLE, width)

    def _put(self, row: Index, column: Index, value: Value) -> None:
        self._code.store(self._address(row, column), value)

    def _address(self, row: Index, column: Index) -> str:
        workspace = self._start.addresses[1].pointer
        return self._code.offset(workspace, (row * self._pitch + column) * DOUBLE.itemsize)

    def _read(self, argument: int, position: Index, width: int = 1) -> Value:
        form, pointer = self._var.args[argument], self._start.addresses[2 + argument].pointer
        if math.prod(form.shape[:-2]) > 1:
            position += self._index * math.prod(form.shape[-2:])
        pointer = self._code.offset(pointer, position * form.dtype.itemsize)
        return self._code.load(pointer, form.dtype, width).astype(DOUBLE)

    def _write(self, position: Index, value: Value) -> None:
        form, pointer = self._var, self._start.addresses[0].pointer
        position += self._index * (form.size // _count(form))
        pointer = self._code.offset(pointer, position * form.dtype.itemsize)
        self._code.store(pointer, value.astype(form.dtype))

    def _number(self, number: float, width: int = 1) -> Value:
        return self._code.constant(number, DOUBLE, width)

    # Loops

    def _each_element(self, columns: int | None, body: Callable[[Index, Index], None]) -> None:
        """With no count of columns, those of the lower triangle."""

        def one_row(i: Index) -> None:
            self._code.count(0, i + 1 if columns is None else columns, functools.partial(body, i))

        self._code.count(0, self._rows, one_row)

    def _each_vector(self, column: Index, body: Callable[[Index], None]) -> None:
        """From the end of a row, back to the vector that holds a column."""
        count = self._length // self._width - (column >> (self._width.bit_length() - 1))
        self._code.count(0, count, lambda i: body(self._length - (i + 1) * self._width))

    def _over_pivots(self, first: float, step: Callable[[Value, Value], Value]) -> Value:
        def one_pivot(k: Index, total: Value) -> list[Value]:
            return [step(total, self._get(k, k))]

        return self._code.count(0, self._rows, one_pivot, [self._number(first)])[0]

    # Elimination

    def _fill(self) -> None:
        n, sides = self._rows, self._sides

        def clear_row(i: Index) -> None:
            self._each_vector(0, lambda j: self._put(i, j, self._number(0, self._width)))

        def copy(i: Index, j: Index, width: int = 1) -> None:
            value = self._read(0, i * n + j, width)
            self._put(i, j, value)
            if self._is_symmetric:
                self._put(j, i, value)
            size, largest = value.intrinsic("fabs"), self._get(n, j, width)
            self._put(n, j, (size > largest).select(size, largest))

        def copy_row(i: Index) -> None:
            vectors = n // self._width
            self._code.count(0, vectors, lambda j: copy(i, j * self._width, self._width))
            self._code.count(vectors * self._width, n, functools.partial(copy, i))

        def copy_side(i: Index, j: Index) -> None:
            self._put(i, self._right + j, self._read(1, i * sides + j))

        self._code.count(0, n + 1, clear_row)
        if self._is_symmetric:
            self._each_element(None, copy)
        else:
            self._code.count(0, n, copy_row)
        if self._var.op is linalg.SOLVE:
            self._each_element(sides, copy_side)
        else:
            self._code.count(0, sides, lambda i: self._put(i, self._right + i, self._number(1)))

    def eliminate(self) -> Value:
        """Make the matrix upper triangular, and say whether every pivot was sound."""

        def one_column(k: Index, is_sound: Value) -> list[Value]:
            if not self._is_symmetric:
                self._bring_up_pivot(k)
            pivot = self._get(k, k)
            self._clear_column(k, (k + 1, self._rows), k, self._number(1) / pivot)
            size = pivot if self._is_symmetric else pivot.intrinsic("fabs")
            return [is_sound & (size > self._get(self._rows, k) * _DOUBTFUL) & (size < math.inf)]

        return self._code.count(0, self._rows, one_column, [self._code.constant(True, BOOL)])[0]

    def _bring_up_pivot(self, k: Index) -> None:
        def compare(i: Index, best: Value, largest: Value) -> list[Value]:
            size = self._get(i, k).intrinsic("fabs")
            is_larger = size > largest
            return [is_larger.select(i, best), is_larger.select(size, largest)]

        def swap(column: Index) -> None:
            upper, lower = (self._get(row, column, self._width) for row in (k, best))
            self._put(k, column, lower)
            self._put(best, column, -upper)  # the minus keeps the determinant

        first = [self._code.constant(0, INDEX) + k, self._get(k, k).intrinsic("fabs")]
        best, _ = self._code.count(k + 1, self._rows, compare, first)
        with self._code.when((best != k).name):
            self._each_vector(k, swap)

    def _clear_column(
        self, k: Index, rows: tuple[Index, Index], start: Index, scale: Value
    ) -> None:
        """Take row k from some rows, from a column on, times `scale` and their own element k."""
        scales = (-scale).splat(self._width)

        def one_vector(column: Index) -> None:
            term = self._get(k, column, self._width)

            def one_row(i: Index) -> None:
                factor = self._get(i, k).splat(self._width) * scales
                self._put(i, column, factor.fma(term, self._get(i, column, self._width)))

            self._code.count(*rows, one_row)

        self._each_vector(start, one_vector)  # which comes to column k last

    def _substitute(self) -> None:
        """Turn the right-hand sides into the solutions, from the last row up."""

        def one_row(step: Index) -> None:
            k = self._rows - 1 - step
            pivot = self._get(k, k).splat(self._width)
            self._each_vector(
                self._right, lambda j: self._put(k, j, self._get(k, j, self._width) / pivot)
            )
            self._clear_column(k, (0, k), self._right, self._number(1))

        self._code.count(0, self._rows, one_row)

    # What each op makes of the triangle

    def write_solution(self) -> None:
        self._substitute()
        self._each_element(
            self._sides,
            lambda i, j: self._write(i * self._sides + j, self._get(i, self._right + j)),
        )

    def write_cofactors(self) -> None:
        self._substitute()
        determinant = self._determinant()
        self._each_element(
            self._rows,
            lambda i, j: self._write(
                j * self._rows + i, determinant * self._get(i, self._right + j)
            ),
        )

    def write_determinant(self) -> None:
        self._write(0, self._determinant())

    def write_sign(self) -> None:
        self._write(0, self._sign())

    def write_log_determinant(self) -> None:
        self._write(0, self._log_determinant())

    def write_cholesky_factor(self) -> None:
        def one_column(j: Index) -> None:
            root = self._get(j, j).intrinsic("sqrt")
            n = self._rows
            self._code.count(0, j, lambda i: self._write(i * n + j, self._number(0)))
            self._code.count(j, n, lambda i: self._write(i * n + j, self._get(j, i) / root))

        self._code.count(0, self._rows, one_column)

    def _determinant(self) -> Value:
        """By logarithms, as in NumPy, so that no partial product overflows."""
        return self._sign() * vector_math.exp(self._log_determinant())

    def _sign(self) -> Value:
        return self._over_pivots(1, lambda sign, pivot: (pivot < 0).select(-sign, sign))

    def _log_determinant(self) -> Value:
        return self._over_pivots(
            0, lambda total, pivot: total + vector_math.log(pivot.intrinsic("fabs"))
        )


_RESULTS: dict[Op | None, Callable[[_System], None]] = {
    linalg.SOLVE: _System.write_solution,
    linalg.INV: _System.write_solution,
    linalg.COFACTORS: _System.write_cofactors,
    linalg.DET: _System.write_determinant,
    linalg.DET_SIGN: _System.write_sign,
    linalg.LOG_DET: _System.write_log_determinant,
    linalg.CHOLESKY: _System.write_cholesky_factor,
}
