"""Matrix products and convolutions as one kernel: a sum over views that overlap, with no copies."""

from ..core.correlation import rank_of, space_of, spread
from ..graph import Var
from .kernels import Kernel, Reduce
from .views import Stride, View, scaled


def product_kernel(var: Var, out: View, a: View, b: View) -> Kernel:
    """The loops are over (*stack, rows, *places, columns, inner, *taps)."""
    rank, spreads = rank_of(var.params), var.op is spread
    taps, places = space_of(a, rank), space_of(b if spreads else out, rank)
    stack = out.shape[: -rank - 2]
    shape = (*stack, out.shape[-rank - 2], *places, out.shape[-1], a.shape[-1], *taps)
    still = (None,) * rank

    def looped(view: View, rows: int, columns: int, by_place: tuple, by_tap: tuple) -> View:
        """`rows` and `columns` say which of the three matrix loops runs along the view's own."""
        *leading, row = view.broadcast((*stack, *view.shape[-rank - 2 :])).strides[: -rank - 1]
        matrix: list[Stride | None] = [None] * 3
        matrix[rows], matrix[columns] = row, view.strides[-1]
        strides = (*leading, matrix[0], *by_place, *matrix[1:], *by_tap)
        return View(view.buffer, shape, strides, view.start)

    def plain(view: View) -> tuple:
        return view.strides[-rank - 1 : -1]

    def sliding(view: View) -> list[tuple]:
        steps = var.params.get("stride", ()), var.params.get("dilation", ())
        return [tuple(map(scaled, plain(view), step)) for step in steps]

    views = [
        looped(out, 0, 1, *(sliding(out) if spreads else [plain(out), still])),
        looped(a, 0, 2, still, plain(a)),
        looped(b, 2, 1, *([plain(b), still] if spreads else sliding(b))),
    ]
    return Kernel(Reduce("sum", adds=spreads), views)
