"""Time the estimators beside scikit-learn's MLPs, with the same network, batch size and epochs.

    python -m scripts.estimator_speed

The fits alternate, after one of each to warm up. Both train in float32. Our time includes checking,
scaling and tracing.
"""

import time
import warnings
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import scale

from tinygrad_bp.estimators import BPClassifier, BPRegressor

ROUNDS = 5
# Hidden sizes, batch size and epochs. The first are scikit-learn's defaults.
SETTINGS = [((100,), 200, 200), ((100,), 200, 20), ((64, 64), 32, 30)]


def seconds(model: Any, x: np.ndarray, y: np.ndarray) -> float:
    time.sleep(0.3)  # for the threads of the fit before to stop spinning
    began = time.perf_counter()
    model.fit(x, y)
    elapsed = time.perf_counter() - began
    if model.n_iter_ != model.max_iter:
        raise RuntimeError(f"{model} ran {model.n_iter_} epochs")
    return elapsed


def compare(name: str, our_kind: type, their_kind: type, x: np.ndarray, y: np.ndarray) -> None:
    for hidden, batch_size, epochs in SETTINGS:
        shared = {"hidden_layer_sizes": hidden, "batch_size": batch_size, "max_iter": epochs}
        shared |= {"activation": "relu", "learning_rate_init": 1e-3, "alpha": 1e-4}
        pair = (
            our_kind(**shared, random_state=0),
            their_kind(**shared, random_state=0, n_iter_no_change=epochs),
        )
        first, *rest = ([seconds(model, x, y) for model in pair] for _ in range(1 + ROUNDS))
        ours, theirs = np.transpose(rest)
        ratios = theirs / ours
        cells = [name, "-".join(map(str, hidden)), str(batch_size), str(epochs)]
        cells += [f"{value:.3f}" for value in (first[0], np.median(ours), np.median(theirs))]
        cells.append(f"{np.median(ratios):.1f} ({ratios.min():.1f} to {ratios.max():.1f})")
        cells.append(", ".join(f"{model.score(x, y):.3f}" for model in pair))
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(
        "| Data | Hidden | Batch | Epochs | Our first fit, s | Ours, s | Theirs, s | Times faster "
        "| Training score: ours, theirs |\n" + "|---" * 9 + "|"
    )
    x, y = datasets.load_digits(return_X_y=True)
    compare("digits", BPClassifier, MLPClassifier, scale(x).astype(np.float32), y)
    x, y = datasets.make_friedman1(10_000, n_features=20, noise=1, random_state=0)
    compare(
        "10,000 x 20 (synthetic)",
        BPRegressor,
        MLPRegressor,
        *(scale(a).astype(np.float32) for a in (x, y)),
    )


if __name__ == "__main__":
    main()
