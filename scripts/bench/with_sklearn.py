"""The workloads that scikit-learn's MLPs can express."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

from .workloads import Runner, Workload


def prepare(work: Workload, mode: str) -> Runner | None:
    if work.loss not in ("mse", "cross-entropy") or work.optimizer != "adam" or work.time_steps:
        return None
    if work.dtype == "float64":  # its Adam places epsilon differently, which shows in float64
        return None
    warnings.simplefilter("ignore", ConvergenceWarning)
    x, y = work.data()
    y = y.squeeze()
    model = (MLPRegressor if work.loss == "mse" else MLPClassifier)(
        hidden_layer_sizes=work.sizes[1:-1],
        activation=work.activation.replace("sigmoid", "logistic"),
        alpha=0,
        batch_size=work.batch,
        learning_rate_init=work.lr,
        shuffle=False,
        max_iter=1,
        n_iter_no_change=10**9,
        warm_start=True,
    ).fit(x, y)
    # A warm start keeps these weights, and begins Adam afresh.
    model.coefs_, model.intercepts_ = work.weights()[::2], work.weights()[1::2]

    def current() -> list[np.ndarray]:
        return [a for pair in zip(model.coefs_, model.intercepts_, strict=True) for a in pair]

    return lambda epochs: model.set_params(max_iter=epochs).fit(x, y), current
