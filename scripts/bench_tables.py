"""Time `train` and `predict` on synthetic CSV files of 100,000 and 1,000,000 rows. Unix only."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from .usage import peak_megabytes


def write_synthetic(path: Path, rows: int) -> None:
    """Twenty columns: 18 of numbers, one of labels, and a noisy target that is not linear."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 18))
    frame = pd.DataFrame(x).add_prefix("x").assign(group=rng.choice(list("abcd"), rows))
    signal = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + (frame["group"] == "a")
    frame.assign(y=signal + 0.1 * rng.normal(size=rows)).round(4).to_csv(path, index=False)


def measure(*words: object) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "tinygrad_bp.cli", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{words[0]} failed")
    megabytes = peak_megabytes(usage)
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{words[0]}: {wall:.1f} s, {cpu:.1f} s of CPU, {megabytes:,.0f} MB at the peak"


def main() -> None:
    for rows in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as name:
            folder, table = Path(name), Path(name, "table.csv")
            write_synthetic(table, rows)
            print(f"{rows:,} rows", measure("train", table, "--out", folder), flush=True)
            print(f"{rows:,} rows", measure("predict", folder, table, "--out", folder / "out.csv"))


if __name__ == "__main__":
    main()
