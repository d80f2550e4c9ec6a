"""Score the estimators' defaults beside scikit-learn's models, on the data sets that it ships.

    python -m scripts.defaults

Each score is the mean over the same 5 shuffled folds: accuracy for classes, and otherwise R².
"""

import time
import warnings
from typing import Any

from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tinygrad_bp.estimators import BPClassifier, BPRegressor

CLASSIFICATION = {
    "iris": datasets.load_iris(return_X_y=True),
    "wine": datasets.load_wine(return_X_y=True),
    "breast cancer": datasets.load_breast_cancer(return_X_y=True),
    "digits": datasets.load_digits(return_X_y=True),
    "moons (synthetic)": datasets.make_moons(500, noise=0.25, random_state=0),
}
REGRESSION = {
    "diabetes": datasets.load_diabetes(return_X_y=True),
    "Friedman 1 (synthetic)": datasets.make_friedman1(600, noise=1, random_state=0),
    "Friedman 2 (synthetic)": datasets.make_friedman2(600, noise=50, random_state=0),
    "Friedman 3 (synthetic)": datasets.make_friedman3(600, noise=0.05, random_state=0),
}


def scaled(model: Any) -> Any:
    return make_pipeline(StandardScaler(), model)


def compare(tables: dict[str, Any], ours: Any, *peers: Any) -> None:
    folds = KFold(5, shuffle=True, random_state=0)
    for name, (x, y) in tables.items():
        began = time.perf_counter()
        scores = [cross_val_score(ours, x, y, cv=folds, error_score="raise").mean()]
        seconds = (time.perf_counter() - began) / folds.n_splits
        scores += [cross_val_score(scaled(peer), x, y, cv=folds).mean() for peer in peers]
        cells = [name, f"{len(x):,}", *(f"{score:.3f}" for score in scores), f"{seconds:.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| Data | Rows | Ours | MLP | Linear | Our seconds per fit |\n" + "|---" * 6 + "|")
    mlp = MLPClassifier(random_state=0)
    compare(CLASSIFICATION, BPClassifier(random_state=0), mlp, LogisticRegression(max_iter=1000))
    mlp = TransformedTargetRegressor(MLPRegressor(random_state=0), transformer=StandardScaler())
    compare(REGRESSION, BPRegressor(random_state=0), mlp, Ridge())


if __name__ == "__main__":
    main()
