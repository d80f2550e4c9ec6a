"""A predictor as an ONNX graph in float64, for any number of rows."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..model.predictor import Predictor
from ..prepare.encoding import Categorical, Numeric
from ..read.values import GAPS
from ..text import key
from .formulas import SPELLINGS, Call, Dense, Pick, Reduce, Step, Term
from .schema import outputs_by_target

_PRODUCER = "tinygrad-bp"
# Newer opsets lose float64 kernels in onnxruntime, or are refused by it.
_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 2}, 8
_DOUBLE, _INT, _BOOL = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.BOOL
_UNKNOWN, _GAP = -1, -2  # the codes of text that is no label
# What a row with no inputs gets, by the kind of the output's dtype.
_BLANKS = {"f": np.nan, "i": np.iinfo(np.int64).min, "O": ""}


class _Encoded(NamedTuple):
    """The names of what some columns give."""

    inputs: str  # of the network
    is_gap: str
    is_doubtful: str  # a gap, an unknown label, or a number outside the training range


class _OnnxGraph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def __call__(self, op: str, *args: Any, **attributes: Any) -> str:
        """Add a node, and return its result's name. Any argument but a name is a constant."""
        names = [arg if isinstance(arg, str) else self._constant(arg) for arg in args]
        result = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [result], result, **attributes))
        return result

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def input(self, name: str, kind: int, width: int) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows", width]))
        return name

    def output(self, name: str, value: str, kind: int, *width: int) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *width]))

    def count(self, *tests: str) -> str:
        """How many of each row's tests hold."""
        joined = self("Concat", *tests, axis=1)
        return self("ReduceSum", self("Cast", joined, to=_DOUBLE), [1], keepdims=0)


def render(predictor: Predictor, steps: Sequence[Step]) -> bytes:
    graph = _OnnxGraph()
    numeric = [column for column in predictor.inputs if isinstance(column, Numeric)]
    text = [column for column in predictor.inputs if isinstance(column, Categorical)]
    parts = [_scaled(graph, numeric, predictor)] if numeric else []
    if text:
        cells = graph.input("text", TensorProto.STRING, len(text))
        for k, column in enumerate(text):
            marks = predictor.missing.get(column.name, [])
            parts.append(_one_hot(graph, graph("Gather", cells, [k], axis=1), column, marks))
    x = graph("Concat", *(part.inputs for part in parts), axis=1)
    if numeric and text:  # back into the network's order
        places = {column.name: place for place, column in enumerate(predictor.inputs)}
        owners = [places[column.name] for column in numeric]
        owners += [places[column.name] for column in text for _ in column.labels]
        x = graph("Gather", x, np.argsort(owners, kind="stable"), axis=1)
    gaps = graph.count(*(part.is_gap for part in parts))
    is_blank = graph("Equal", gaps, float(len(predictor.inputs)))
    _answers(graph, _network(graph, steps, x), is_blank, predictor)
    doubts = graph.count(*(part.is_doubtful for part in parts))
    graph.output("warning", graph("Greater", doubts, 0.0), _BOOL)
    facts = {
        "numbers": [column.name for column in numeric],
        "text": [column.name for column in text],
        "dates": [column.name for column in numeric if column.date],
        "targets": [target.name for target in predictor.targets],
        "classes": {t.name: t.labels for t in predictor.targets if isinstance(t, Categorical)},
    }
    return _serialised(graph, facts)


def _serialised(graph: _OnnxGraph, facts: dict[str, Any]) -> bytes:
    model = helper.make_model(
        helper.make_graph(graph.nodes, "predictor", graph.inputs, graph.outputs, graph.constants),
        opset_imports=[
            helper.make_opsetid(domain, version)
            for domain, version in _OPSETS.items()
            if any(node.domain == domain for node in graph.nodes)
        ],
        ir_version=_IR_VERSION,
        producer_name=_PRODUCER,
    )
    helper.set_model_props(model, {name: json.dumps(fact) for name, fact in facts.items()})
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


def wrote(path: Path) -> bool:
    with path.open("rb") as file:
        return _PRODUCER.encode() in file.read(32)  # the producer's name follows the version


def _scaled(graph: _OnnxGraph, columns: Sequence[Numeric], predictor: Predictor) -> _Encoded:
    mean, scale, fill, low, high = np.array(
        [(c.mean, c.scale, c.fill, c.low, c.high) for c in columns], float
    ).T
    is_unbounded = np.isin([column.name for column in columns], [*predictor.trending_inputs])
    low[is_unbounded], high[is_unbounded] = -np.inf, np.inf
    values = graph.input("numbers", _DOUBLE, len(columns))
    gap = graph("Not", graph("Equal", values, values))
    marks = [predictor.gap_numbers(column) for column in columns]
    for k in range(max(map(len, marks))):
        row = [own[k] if k < len(own) else np.nan for own in marks]
        gap = graph("Or", gap, graph("Equal", values, row))
    outside = graph("Or", graph("Less", values, low), graph("Greater", values, high))
    filled = graph("Where", gap, fill, values)
    return _Encoded(graph("Div", graph("Sub", filled, mean), scale), gap, graph("Or", gap, outside))


def _one_hot(graph: _OnnxGraph, cells: str, column: Categorical, marks: list[str]) -> _Encoded:
    """`marks` are the column's own spellings of a gap."""
    labels = dict.fromkeys([*sorted(GAPS), *marks], _GAP)
    labels |= {label: code for code, label in enumerate(column.labels)}
    # ONNX cannot fold case without a system locale, so each label's usual spellings are listed.
    codes = {
        spelling: code
        for label, code in labels.items()
        for spelling in (label, key(label), label.lower(), label.upper(), label.title())
        if key(spelling) == key(label)
    }
    table = {"keys_strings": list(codes), "values_int64s": list(codes.values())}
    code = graph("LabelEncoder", cells, domain="ai.onnx.ml", default_int64=_UNKNOWN, **table)
    hot = graph("Equal", code, np.arange(len(column.labels), dtype=np.int64))
    is_gap = graph("Equal", code, _GAP)
    return _Encoded(graph("Cast", hot, to=_DOUBLE), is_gap, graph("Less", code, 0))


def _network(graph: _OnnxGraph, steps: Sequence[Step], x: str) -> str:
    values = {steps[0]: x}

    def value(term: Term) -> Any:
        if not isinstance(term, Call):
            return values[term] if isinstance(term, Step) else term
        op, args = SPELLINGS[term.name].onnx, [value(arg) for arg in term.args]
        if op == "Asinh":  # which onnxruntime has in float32 only
            (z,) = args
            root = graph("Sqrt", graph("Add", graph("Mul", z, z), 1.0))
            return graph("Mul", graph("Sign", z), graph("Log", graph("Add", graph("Abs", z), root)))
        if op == "Where":
            args[0] = graph("Cast", args[0], to=_BOOL)
        result = graph(op, *args)
        return graph("Cast", result, to=_DOUBLE) if op.startswith(("Less", "Greater")) else result

    for step in steps[1:]:
        match step.formula:
            case Dense(source, weight, bias):
                values[step] = graph("Gemm", values[source], weight, bias, transB=1)
            case Pick(elements):
                starts, width = {}, 0
                for source in dict.fromkeys(source for source, _ in elements):
                    starts[source], width = width, width + source.width
                joined = graph("Concat", *map(values.get, starts), axis=1)
                places = [starts[source] + place for source, place in elements]
                values[step] = graph("Gather", joined, places, axis=1)
            case Reduce("sum", source):
                values[step] = graph("ReduceSum", values[source], [1])
            case Reduce("max", source):
                values[step] = graph("ReduceMax", values[source], axes=[1])
            case Call() as call:
                values[step] = graph("Expand", value(call), [1, step.width])
    return values[steps[-1]]


def _answers(graph: _OnnxGraph, outputs: str, is_blank: str, predictor: Predictor) -> None:
    def answer(name: str, value: str, dtype: np.dtype) -> None:
        value = graph("Where", is_blank, np.array(_BLANKS[dtype.kind], dtype), value)
        graph.output(name, value, helper.np_dtype_to_tensor_dtype(dtype))

    for target, places in outputs_by_target(predictor):
        prediction = predictor.answer_name("prediction", target)
        if isinstance(target, Categorical):
            logits = graph("Gather", outputs, list(places), axis=1)
            labels = target.values
            label = graph("Gather", labels, graph("ArgMax", logits, axis=1, keepdims=0))
            answer(prediction, label, labels.dtype)
            shares = graph("Softmax", logits, axis=1)
            shares = graph("Where", graph("Unsqueeze", is_blank, [1]), np.nan, shares)
            name = predictor.answer_name("probabilities", target)
            graph.output(name, shares, _DOUBLE, len(places))
            continue
        scaled = graph("Gather", outputs, places[0], axis=1)
        amount = graph("Add", graph("Mul", scaled, float(target.scale)), float(target.mean))
        answer(prediction, amount, np.dtype(float))
        if predictor.bands:
            passed = graph("GreaterOrEqual", graph("Unsqueeze", amount, [1]), predictor.bands)
            grade = graph("Cast", graph("Add", graph.count(passed), 1.0), to=_INT)
            answer(predictor.answer_name("grade", target), grade, np.dtype(np.int64))
