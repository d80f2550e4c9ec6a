"""Rewriting a program so that its loops can be replayed, and its values seen.

Each loop gets a copy of its body as a function that shares its variables:

    def __body__():
        nonlocal w, error
        for __once__ in [0]:
            BODY
    with __audit__.loop(3, __body__) as __visit3__:
        for epoch in range(1000):
            if __visit3__.ends(): break
            if __visit3__.skips: continue
            BODY
"""

import ast
import copy
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple, TypeGuard

from ..auditing import naming
from .recorder import Recorder, Site
from .source import Location, Source

HOOK = "__audit__"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_REDUCTIONS = {"sum", "fsum", "nansum", "mean", "average", "norm"}
_SQUARES = {"square", "norm", "mean_squared_error"}
_LOGARITHMS = {"log", "log2", "log1p", "logaddexp", "logsumexp", "log_loss"}
_OUTLETS = {"print", "append", "format", "write"}


class Loop(NamedTuple):
    location: Location
    reads: list[str]  # the names that its body reads before it assigns them
    writes: list[str]
    targets: list[str]  # that the loop itself assigns

    def is_loop_variable(self, slot: str) -> bool:
        """Whether a slot lies in the loop's own variable, and so differs at each iteration."""
        return re.split(r"[.\[]", slot)[0] in self.targets


class Instrumenter:
    """Compiles each file of one program. `stated` is the loss that the user gave."""

    def __init__(self, recorder: Recorder, stated: str | None) -> None:
        self.recorder, self.stated = recorder, stated
        self.loops: list[Loop] = []
        self.names: set[str] = set()  # that functions mention, and so may be globals that they use
        self.loss_kinds: set[str] = set()  # the usual losses that it computes somewhere

    def compile(self, source: Source) -> CodeType:
        tree = ast.parse(source.text, str(source.path))
        compile(tree, str(source.path), "exec", dont_inherit=True)  # its own errors come first
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute):  # perhaps of a module
                self.names.add(node.attr)
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                self.names |= {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
        tree = _Loops(self, source).visit(_Values(self, source).visit(tree))
        return compile(ast.fix_missing_locations(tree), str(source.path), "exec", dont_inherit=True)


def _of_recorder(attribute: str) -> ast.expr:
    return ast.Attribute(ast.Name(HOOK, ast.Load()), attribute, ast.Load())


def _hook(method: str, site: int, *arguments: ast.expr) -> ast.expr:
    return ast.Call(_of_recorder(method), [ast.Constant(site), *arguments], [])


def _called(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "attr", None) or getattr(function, "id", "")


def _squares(node: ast.AST) -> bool:
    if _applies(node, ast.Pow):
        return getattr(node.right, "value", None) == 2
    if _applies(node, ast.Mult, ast.MatMult):
        factors = [node.left.right if isinstance(node.left, ast.BinOp) else node.left, node.left]
        return ast.unparse(node.right) in [ast.unparse(f).removesuffix(".T") for f in factors]
    if isinstance(node, ast.Call) and _called(node) in ("pow", "power"):
        return [getattr(arg, "value", None) for arg in node.args[1:]] == [2]
    return _called(node) in _SQUARES


def _squares_error(node: ast.AST) -> bool:
    """A square, but not that of a weight in a penalty."""
    names = [getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node)]
    is_difference = any(_applies(part, ast.Sub) for part in ast.walk(node))
    return _squares(node) and (is_difference or not any(map(naming.says_weight, names)))


def _measures(node: ast.AST) -> Iterator[ast.AST]:
    """The squares, logarithms and sizes in an expression, apart from slopes such as 1 - a**2."""
    if _applies(node, ast.Sub) and _squares(node.right):
        return
    if _squares(node) or _called(node) in (*_LOGARITHMS, "abs", "absolute", "fabs"):
        yield node
    for child in ast.iter_child_nodes(node):
        yield from _measures(child)


def _is_float(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is float


def _applies(node: ast.AST, *kinds: type) -> TypeGuard[ast.BinOp]:
    return isinstance(node, ast.BinOp) and isinstance(node.op, kinds)


def _is_update(node: ast.AST) -> bool:
    """Whether it is `w -= lr * g` or `w = w - lr * g`, alone or in a tuple."""
    if isinstance(node, ast.AugAssign):
        targets, values = [node.target], [ast.BinOp(node.target, node.op, node.value)]
    elif isinstance(node, ast.Assign):
        targets, values = (getattr(side, "elts", [side]) for side in (node.targets[0], node.value))
    else:
        return False
    return any(
        ast.unparse(value.left) == target and naming.says_update(target, ast.unparse(value.right))
        for target, value in zip(map(ast.unparse, targets), values, strict=False)
        if _applies(value, ast.Add, ast.Sub)
    )


class _Values(ast.NodeTransformer):
    """Makes a site of each assigned value, each difference and whatever looks like a loss."""

    def __init__(self, program: Instrumenter, source: Source) -> None:
        self.program, self.source = program, source
        self._function = self._label = ""  # what the code calls the value at hand

    def visit(self, node: Any) -> Any:
        if not _is_update(node):
            return super().visit(node)
        site, node = self._site("update", node), super().visit(node)
        node.value = ast.copy_location(_hook("update", site, node.value), node.value)
        return node

    def _site(self, kind: Any, node: Any, label: str = "") -> int:
        location = self.source.locate(node.lineno)
        site = Site(kind, location, ast.unparse(node), naming.says_error(label), label)
        return self.program.recorder.add(site)

    def _seen(self, value: ast.expr, label: str, always: bool = False) -> ast.expr:
        """The value, passed through the recorder if it may be a loss, or `always`."""
        measures, is_named = list(_measures(value)), naming.says_error(label)
        is_loss = bool(measures) or naming.says_loss(label)
        is_loss &= not (naming.says_slope(label) or isinstance(value, ast.Name))
        is_loss &= bool(measures) or not _applies(value, ast.Sub)  # `loss = y - out` is a residual
        if is_loss and is_named and any(map(_squares_error, measures)):
            self.program.loss_kinds.add("squared error")
        if any(_called(measure) in _LOGARITHMS for measure in measures):
            self.program.loss_kinds.add("cross-entropy" if is_loss and is_named else "unknown")
        site = self._site("loss" if is_loss else "value", value, label)
        outer, self._label = self._label, label
        # Visiting a reduction itself would make a second site of it.
        visit = self.generic_visit if _called(value) in _REDUCTIONS else self.visit
        inner: Any = visit(value)
        self._label = outer
        return ast.copy_location(_hook("see", site, inner), value) if is_loss or always else inner

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer, self._function = self._function, node.name
        self.generic_visit(node)
        self._function = outer
        # A default is computed only once, so a rate that has one is looked up at each call.
        arguments = zip(node.args.args[::-1], node.args.defaults[::-1], strict=False)
        for argument, default in arguments:
            if _is_float(default):
                site = self._site("number", default)
                value = _hook("number", site, ast.Name(argument.arg, ast.Load()))
                lookup = ast.Assign([ast.Name(argument.arg, ast.Store())], value)
                start = 0 if ast.get_docstring(node) is None else 1
                node.body.insert(start, ast.copy_location(lookup, node))
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        if node.value:
            node.value = self._seen(node.value, self._function)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        label, value = ast.unparse(node.targets[0]), node.value
        if _applies(value, ast.Add, ast.Sub) and ast.unparse(value.left) == label:
            # In `total = total + loss`, the term is what matters.
            value.right = self._seen(value.right, label.split("[")[0], always=True)
            return node
        seen = self._seen(value, label.split("[")[0], always=True)
        node.value = self._as_rate(value) if _is_float(value) and naming.says_rate(label) else seen
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        target, label = node.target, ast.unparse(node.target).split("[")[0]
        takes_one = isinstance(node.op, ast.Sub) and getattr(node.value, "value", None) == 1
        if takes_one and isinstance(target, ast.Subscript) and _is_plain(target.value):
            # `slices[key]` gives any key as a value, even one with colons.
            key = ast.Subscript(_of_recorder("slices"), target.slice, ast.Load())
            site = self._site("difference", node)
            target.slice = _hook("subtract_at", site, copy.deepcopy(target.value), key, node.value)
        else:
            node.value = self._seen(node.value, label, always=True)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        sides = node.left, node.right
        is_reciprocal = getattr(node.left, "value", None) == 1
        if isinstance(node.op, ast.Mult | ast.Div) and not is_reciprocal:
            node.left, node.right = (self._as_rate(self.visit(side)) for side in sides)
            return node
        if not isinstance(node.op, ast.Sub) or any(isinstance(s, ast.Constant) for s in sides):
            return self.generic_visit(node)
        site = self._site("difference", node)
        return ast.copy_location(_hook("minus", site, *map(self.visit, sides)), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = _called(node)
        if name in _REDUCTIONS and any(_measures(node)):
            return self._seen(node, self._label)
        if name == "subtract" and len(node.args) == 2 and not node.keywords:
            site = self._site("difference", node)
            node.args = [ast.Starred(_hook("sides", site, *map(self.visit, node.args)), ast.Load())]
            return node
        if name not in _OUTLETS or any(isinstance(arg, ast.Starred) for arg in node.args):
            self.generic_visit(node)
            node.args = [self._as_rate(arg) for arg in node.args]
            return node
        label = ast.unparse(node)
        node.func = self.visit(node.func)
        node.args = [self._seen(arg, label) for arg in node.args]
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        site = self._site("items", node.iter)
        self.generic_visit(node)
        node.iter = ast.copy_location(_hook("items", site, node.iter), node.iter)
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        """The loss may be computed only for a report, every so many iterations."""
        is_periodic = any(_applies(part, ast.Mod) for part in ast.walk(node.test))
        reports = any(_called(part) in _OUTLETS for part in ast.walk(node))
        self.generic_visit(node)
        if is_periodic and reports and not node.orelse:
            node.test = ast.BoolOp(ast.Or(), [_of_recorder("reports"), node.test])
        return node

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        node.value = self._as_rate(self.visit(node.value))
        return node

    def _as_rate(self, node: ast.expr) -> ast.expr:
        """A number that is written out as a factor or an argument may be the learning rate."""
        if isinstance(node, ast.UnaryOp):
            node.operand = self._as_rate(node.operand)
        elif _is_float(node):
            return ast.copy_location(_hook("number", self._site("number", node), node), node)
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        node.body = [self.visit(statement) for statement in node.body]  # a pattern takes no call
        return node


def _is_plain(node: ast.AST) -> bool:
    """Whether evaluating it twice does no harm."""
    return not any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(node))


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run in this scope, with each value before the name that it is assigned to."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Assign):
        children.reverse()
    for child in children:
        yield child
        if not isinstance(child, _SCOPES + _COMPREHENSIONS):
            yield from _in_scope(child)


def _assigned(node: ast.AST) -> list[str]:
    names = (n for n in _in_scope(node) if isinstance(n, ast.Name))
    return list(dict.fromkeys(n.id for n in names if not isinstance(n.ctx, ast.Load)))


def _read_first(body: ast.AST) -> list[str]:
    """The names that it reads before it assigns them."""
    is_read: dict[str, bool] = {}
    for node in [*_in_scope(body), *ast.walk(body)]:
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            is_read.setdefault(node.target.id, True)
        elif isinstance(node, ast.Name):
            is_read.setdefault(node.id, isinstance(node.ctx, ast.Load))
    return [name for name in is_read if is_read[name]]


class _Loops(ast.NodeTransformer):
    """Gives each loop a copy of its body, as this file's first lines show."""

    def __init__(self, program: Instrumenter, source: Source) -> None:
        self.program, self.source = program, source
        self._locals: list[str] | None = []  # None where no function could share the variables

    def _visit_scope(self, node: Any) -> ast.AST:
        outer, self._locals = self._locals, None
        if isinstance(node, ast.FunctionDef):
            arguments = [n.arg for n in _in_scope(node.args) if isinstance(n, ast.arg)]
            shared = {n for s in _in_scope(node) if isinstance(s, ast.Global) for n in s.names}
            names = dict.fromkeys(arguments + _assigned(node))
            self._locals = [name for name in names if name not in shared]
        self.generic_visit(node)
        self._locals = outer
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = _visit_scope

    def _visit_loop(self, node: ast.For | ast.While) -> Any:
        body = ast.Module(copy.deepcopy(node.body), [])
        self.generic_visit(node)
        if self._locals is None or any(map(_cannot_move, _in_scope(body))):
            return node
        writes = _assigned(body)
        targets = _assigned(ast.Expr(node.target)) if isinstance(node, ast.For) else []
        index, location = len(self.program.loops), self.source.locate(node.lineno)
        self.program.loops.append(Loop(location, _read_first(body), writes, targets))

        outside = [name for name in writes if name not in self._locals]
        scopes = {"nonlocal": self._locals, "global": outside}
        declarations = "; ".join(f"{k} {', '.join(names)}" for k, names in scopes.items() if names)
        template: Any = ast.parse(
            f"def __body__():\n {declarations}\n for __once__ in [0]: pass\n"
            f"with {HOOK}.loop({index}, __body__) as __visit{index}__: pass\n"
            f"if __visit{index}__.ends(): break\n"
            f"if __visit{index}__.skips: continue"
        )
        for part in ast.walk(template):
            ast.copy_location(part, node)
        function, watch, *checks = template.body
        statements = _WithoutDeclarations(self._locals).visit(body).body
        function.body[-1].body = self._with_stated_loss(statements, node)
        node.body[:0] = checks
        watch.body = [node]
        return [function, watch]

    visit_For = visit_While = _visit_loop

    def _with_stated_loss(self, body: list[ast.stmt], loop: ast.stmt) -> list[ast.stmt]:
        """Offer the user's loss before and after each statement."""
        stated = self.program.stated
        if stated is None:
            return body

        def offer() -> ast.stmt:
            location = self.source.locate(loop.lineno)
            site = self.program.recorder.add(Site("stated", location, stated))
            return ast.parse(f"{HOOK}.state({site}, lambda: ({stated}\n))").body[0]

        return [offer(), *(part for statement in body for part in (statement, offer()))]


def _cannot_move(node: ast.AST) -> bool:
    is_star = isinstance(node, ast.alias) and node.name == "*"
    return is_star or isinstance(node, ast.Yield | ast.YieldFrom | ast.Await)


class _WithoutDeclarations(ast.NodeTransformer):
    """Takes out what a function may not say of a variable that it has declared shared."""

    def __init__(self, variables: list[str]) -> None:
        self.variables = variables

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node) == "super()" and self.variables:  # which looks for the first argument
            node.args = [ast.Name(name, ast.Load()) for name in ("__class__", self.variables[0])]
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return ast.copy_location(plain, node)

    def _visit_declaration(self, node: ast.stmt) -> ast.AST:
        return ast.copy_location(ast.Pass(), node)

    def _visit_scope(self, node: ast.AST) -> ast.AST:
        return node

    visit_Global = visit_Nonlocal = _visit_declaration
    visit_FunctionDef = visit_ClassDef = _visit_scope
