"""What differs on users' machines: their llvmlite, their file rights, and their symbols."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp.files import replacing

TRAIN = """
import numpy as np, tinygrad_bp as tb
model, x = tb.nn.Linear(2, 1, seed=0), np.eye(2)
history = tb.fit(model, x, loss=lambda y: (y**2).sum(), optimizer=tb.optim.SGD(model.parameters()))
print(history.backend, history.loss[-1] < history.loss[0])
"""


@pytest.mark.parametrize(
    ("binding", "cause"),
    [
        ("raise OSError('no libllvmlite')", "no libllvmlite"),
        ("import absent_module", "absent_module"),
        ("llvm_version_info = (15, 0, 7)", "older than 0.45"),
    ],
)
def test_an_unusable_llvmlite_leaves_numpy(tmp_path, binding, cause):
    (tmp_path / "llvmlite").mkdir()
    (tmp_path / "llvmlite/__init__.py").touch()
    (tmp_path / "llvmlite/binding.py").write_text(binding)
    code = f"import sys; sys.path[:0] = {[str(tmp_path), os.path.dirname(tb.__path__[0])]}\n{TRAIN}"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["numpy", "True"]
    assert cause in run.stderr


def test_a_saved_file_has_the_usual_rights_and_leaves_nothing_beside_it(tmp_path):
    (tmp_path / "plain").touch()
    tb.nn.save({"w": np.ones(2)}, tmp_path / "saved")
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1
    assert sorted(os.listdir(tmp_path)) == ["plain", "saved"]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / f"{'n' * 100}.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="cannot write"), replacing(path) as scratch:
        scratch.write_text("new")
        raise OSError("the disk is full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
