"""Make data/scores.xlsx: synthetic indicators, with their composite scores and grades."""

from pathlib import Path

import numpy as np
import pandas as pd

from tinygrad_bp.tables.prepare.weighting import composite_scores
from tinygrad_bp.tables.report.write import write_workbook

PATH = Path(__file__).parents[1] / "data" / "scores.xlsx"
NOTE = "Synthetic data: uniform random numbers from scripts/make_scores.py. It describes nobody."


def score_sheet() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    result = composite_scores(rng.random((200, 5)))
    while np.bincount(result.grades, minlength=6)[1:].min() < 3:  # the lowest grade is rare
        result = composite_scores(rng.random((200, 5)))
    sheet = pd.DataFrame(result.normalised, columns=list("ABCDE"))
    return sheet.assign(最终得分=result.scores, 评级分=result.grades)


if __name__ == "__main__":
    write_workbook(
        {"synthetic scores": score_sheet(), "about": pd.DataFrame({"note": [NOTE]})}, PATH
    )
