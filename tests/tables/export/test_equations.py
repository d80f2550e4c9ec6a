"""The Markdown, read as a user reads it, gives what `predict` gives."""

import itertools
import math

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from tests.tables.export.cases import (
    AWKWARD,
    CASES,
    INPUTS,
    PRICE,
    ROWS,
    assert_same,
    case,
    days,
    mlp,
    predictor_of,
)
from tinygrad_bp.tables.export import export_predictor
from tinygrad_bp.tables.prepare.encoding import Categorical


def parsed(predictor, folder):
    export_predictor(predictor, path := folder / "model.md")
    return (
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(path.read_text("utf-8"))
    )


def table_rows(tokens):
    """Each table row that defines a symbol, as the texts of its cells."""
    rows = []
    for before, token in itertools.pairwise(tokens):
        if token.type == "tr_open":
            rows.append([])
        elif before.type == "td_open":
            rows[-1].append("".join(child.content for child in token.children))
    return list(filter(None, rows))


def worked_out(tokens, row):
    values = dict(vars(math))
    for symbol, column, *rest in table_rows(tokens):
        if symbol[0] == "x":
            values[symbol] = str(row[column]).lower() == rest[0].lower()
        elif symbol[0] == "u":
            value = row[column.removesuffix(", in days since 1970-01-01")]
            fill, *marks = map(float, rest[1].split(", also in place of "))
            values[symbol] = fill if pd.isna(value) or value in marks else value
    exec("".join(token.content for token in tokens if token.type == "fence"), values)
    return [values[symbol] for symbol, *rest in table_rows(tokens) if len(rest) == 1]


@pytest.mark.parametrize("name", CASES)
def test_the_equations_reproduce_predict(name, tmp_path):
    predictor = case(name)
    rows = ROWS[predictor.predict(ROWS)["warning"] != "no inputs"]
    tokens, expected = parsed(predictor, tmp_path), predictor.predict(rows).drop(columns="warning")
    assert any("gap in every column has no prediction" in token.content for token in tokens)
    if predictor.task == "classification":
        expected = expected.filter(like="probability")
    rows = rows.assign(day=days(rows["day"])).to_dict("records")
    assert_same([worked_out(tokens, row) for row in rows], expected.astype(float))


def test_a_sum_of_thousands_of_terms_still_runs(tmp_path):
    column = Categorical("code", [f"c{k}" for k in range(4000)])
    predictor = predictor_of(mlp(), [PRICE], [column])
    expected = predictor.predict(pd.DataFrame({"code": ["c3999"]}))["prediction"]
    assert_same(worked_out(parsed(predictor, tmp_path), {"code": "c3999"}), expected)


def test_users_text_stays_text(tmp_path):
    tokens = parsed(predictor_of(mlp(2), [Categorical("# <i>_t_</i>", AWKWARD)]), tmp_path)
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} == {"text", "code_inline"}
    spans = {child.content for child in inline if child.type == "code_inline"}
    assert spans >= {*AWKWARD, "# <i>_t_</i>", INPUTS[0].name, INPUTS[1].name}
