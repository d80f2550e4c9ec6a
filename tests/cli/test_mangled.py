"""Damaged tables and models give success, or exit code 2 and one plain message."""

import io
import json
import os
import random
import re
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import safetensors.numpy
from click.testing import CliRunner

from tinygrad_bp.cli import main

IRIS = Path(__file__).parents[2] / "data" / "iris.csv"
ROUNDS = int(os.environ.get("MANGLINGS", "15"))  # for each test; raise it for a long run
QUICK = "--hidden 2 --activation tanh --trainer adam --epochs 1 --weight-decay 0"
PIECES = [*',;\n\r\t"\0 -.%é好', "", "NA", "1e308", "1e-320", "9" * 30, "=A1", "\x1b[2J", "12 kg"]
VALUES = [None, True, -1, 0, 1.5, 1e308, 10**400, "", "x", [], [[]], [0], ["a", 1], {}, {"a": 1}]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    CliRunner().invoke(main, ["train", str(IRIS), *QUICK.split(), "--out", str(folder)])
    return folder / "model.safetensors"


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch, saved):
    monkeypatch.chdir(tmp_path)
    shutil.copy(saved, "model")
    frame = pd.read_csv(IRIS)[::5]
    frame.to_csv("t.csv", index=False)
    frame.to_excel("t.xlsx", index=False, engine="openpyxl")


def mangle_bytes(data, rng):
    for _ in range(rng.choice([1, 1, 2, 8])):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 0, 1, 1, 4, 40, len(data)])
        piece = rng.choice([rng.choice(PIECES).encode(), rng.randbytes(1), data[start:end] * 2])
        data = data[:start] + piece + data[end:]
    return data


def mangle_cells(data, rng):
    rows = [line.split(",") for line in data.decode().splitlines()]
    column = rng.randrange(len(rows[0]))
    pieces = rng.sample(PIECES, 2)
    for row in rng.sample(rows, rng.choice([1, 3, len(rows) - 2, len(rows)])):
        row[column] = rng.choice(["", row[column]]) + rng.choice(pieces)
    return "\n".join(map(",".join, rows[: rng.choice([2, 6, None, None])])).encode()


def mangle_part(data, rng):
    """A sound archive with one damaged part, which gets past the checksums."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out := io.BytesIO(), "w") as new:
        chosen = rng.choice([*old.namelist(), *["xl/worksheets/sheet1.xml"] * 9])
        for name in old.namelist():
            part = old.read(name)
            if name == chosen and rng.random() < 0.5:
                part = mangle_bytes(part, rng)
            elif name == chosen:
                found = rng.choice(list(re.finditer(rb'(?<==")[^"]*|(?<=<v>)[^<]*', part)))
                value = rng.choice(["", "0", "-1", "A0", "ZZZ9", "A99999999", "9" * 12, "s", "d"])
                part = part[: found.start()] + value.encode() + part[found.end() :]
            new.writestr(name, part)
    return out.getvalue()


def mangle_metadata(data, rng):
    with safetensors.safe_open("model", "np") as file:
        metadata = node = json.loads(file.metadata()["tinygrad_bp"])
    while True:
        place = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (node[place] and isinstance(node[place], dict | list) and rng.random() < 0.7):
            break
        node = node[place]
    node[place] = rng.choice(VALUES)
    if rng.random() < 0.2:
        del node[place]
    return safetensors.numpy.save(
        safetensors.numpy.load(data), {"tinygrad_bp": json.dumps(metadata)}
    )


@pytest.mark.parametrize(
    ("source", "mangle", "command"),
    [
        ("t.csv", mangle_bytes, f"train mangled {QUICK} --force"),
        ("t.csv", mangle_cells, f"train mangled {QUICK} --force"),
        ("t.csv", mangle_bytes, "predict model mangled"),
        ("t.csv", mangle_cells, "predict model mangled --out out.xlsx"),
        ("t.xlsx", mangle_bytes, "predict model mangled"),
        ("t.xlsx", mangle_part, "predict model mangled"),
        ("model", mangle_bytes, "predict mangled t.csv"),
        ("model", mangle_metadata, "predict mangled t.csv"),
    ],
)
def test_mangled_files(source, mangle, command, capfd):
    codes, faults = Counter(), {}
    for seed in range(ROUNDS // 5 if "train" in command else ROUNDS):
        Path("mangled").write_bytes(mangle(Path(source).read_bytes(), random.Random(seed)))
        result = CliRunner().invoke(main, command.split())
        codes[result.exit_code] += 1
        # Only our own messages say which file or column is at fault.
        refusal = re.fullmatch(r"Error: .*(mangled|'.+'|rows|column).*\n", result.stderr)
        plain = result.exit_code == 0 or (result.exit_code == 2 and refusal)
        if not plain or "encountered in" in result.output or "\x1b" in result.stderr:
            faults[seed] = f"{result.exception!r} {result.stderr}"
    assert not faults, faults
    assert not capfd.readouterr().err
    print(source, mangle.__name__, command.split()[0], "exit codes:", dict(codes))


@pytest.mark.parametrize(
    ("hidden", "what"),
    [("1000000,1000000", "weights"), ("1000000", "units"), (",".join(["2"] * 101), "layers")],
    ids=["weights", "units", "layers"],
)
def test_an_over_large_network_is_refused_before_it_is_built(hidden, what):
    result = CliRunner().invoke(main, ["train", "t.csv", "--hidden", hidden])
    assert result.exit_code == 2
    assert re.fullmatch(f"Error: the network would have .* {what}.*--hidden\n", result.stderr)
    assert not Path("runs").exists()
