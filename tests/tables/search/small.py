"""A small search on a synthetic table."""

import numpy as np
import pandas as pd

from tinygrad_bp.tables.search import Grid, search_table

# Its 60 searched rows make equal folds, which share their machine code.
GRID = Grid(hidden=[(4,)], activation=["tanh"], lr=[1e-4, 0.05, 3e-3], weight_decay=[0], epochs=30)
TRIALS = 18


def table():
    rng = np.random.default_rng(0)
    x, kind = rng.normal(size=75), rng.choice(["a", "b"], 75)
    y = np.sin(x) + (kind == "a") + rng.normal(0, 0.1, 75)
    return pd.DataFrame({"x": x, "kind": kind, "y": y})


def search(frame=None, **options):
    options = {"grid": GRID, "cv": 3} | ({} if "scheduler" in options else {"jobs": 1}) | options
    return search_table(table() if frame is None else frame, **options)
