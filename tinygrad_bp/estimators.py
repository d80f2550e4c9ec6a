"""BPClassifier and BPRegressor: the networks of `tables.select`, for scikit-learn."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .tables.select.choose import train_network
from .tables.select.ensemble import outputs_of
from .tables.select.settings import Recipe


class _Estimator(BaseEstimator):
    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] | None = None,
        activation: str | None = None,
        *,
        solver: str = "auto",
        alpha: float | None = None,
        batch_size: int | str = "auto",
        learning_rate_init: float | None = None,
        max_iter: int | None = None,
        early_stopping: bool | str = "auto",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.random_state = random_state
        self.verbose = verbose

    def _train(self, x: np.ndarray, y: np.ndarray, classes: list[int], groups: Any) -> None:
        recipe, scaler = self._recipe(len(x), bool(classes)), _scaler(x)
        if groups is not None:
            check_consistent_length(x, groups)
            groups = np.unique(column_or_1d(groups), return_inverse=True)[1]
        trained = train_network(
            scaler.transform(x), y, classes, recipe, progress=self.verbose, groups=groups
        )
        self.scaler_, self.model_, self.description_ = scaler, trained.model, trained.description
        self.loss_curve_, self.n_iter_ = trained.history.loss, len(trained.history.loss)

    def _recipe(self, rows: int, has_classes: bool) -> Recipe:
        """The parameters in the selector's terms."""
        hidden: Any = self.hidden_layer_sizes
        batch_size: Any = None if self.batch_size == "auto" else self.batch_size
        if self.early_stopping not in ("auto", True, False):
            raise ValueError(
                f"early_stopping is 'auto', True or False, not {self.early_stopping!r}"
            )
        if self.early_stopping == "auto":
            validate = hidden is None or self.max_iter is None
        else:
            validate = bool(self.early_stopping)
        recipe = Recipe(
            hidden=None if hidden is None else tuple(np.ravel(hidden).tolist()),
            activation="sigmoid" if self.activation == "logistic" else self.activation,
            trainer=self.solver,
            epochs=self.max_iter,
            lr=self.learning_rate_init,
            batch_size=batch_size,
            weight_decay=self.alpha,
            validate=validate,
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
        )
        if not recipe.weight_decay:
            return recipe
        # scikit-learn divides alpha by a batch's rows, and halves its squared error.
        decay = recipe.weight_decay / min(recipe.batch_size or rows, rows)
        return replace(recipe, weight_decay=decay if has_classes else 2 * decay)

    def _outputs(self, x: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        x = validate_data(self, x, reset=False, dtype=np.float64)
        return outputs_of(self.model_, self.scaler_.transform(x))


class BPClassifier(ClassifierMixin, _Estimator):
    """A dense network that scales its own inputs, and chooses from the data what is left unset.

    The parameters are those of scikit-learn's MLPClassifier, with these differences:
    solver          may also be "auto", or "lm" for Levenberg-Marquardt.
    early_stopping  whether validation rows choose among candidates and end their training. "auto"
                    is true unless both hidden_layer_sizes and max_iter are given.
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Rows of one group stay in one validation fold. With no `groups`, copies do."""
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        classes, numbers = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"a classifier needs two classes or more, but y has one class: {y[0]}")
        self._train(X, numbers[:, None], [len(classes)], groups)
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        numbers = self._outputs(X).argmax(axis=1)
        return self.classes_[numbers]

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return log_softmax(self._outputs(X), axis=1)

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(X))


class BPRegressor(RegressorMixin, _Estimator):
    """As BPClassifier, for one or several numeric targets, which it scales too."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        columns = np.asarray(y, np.float64).reshape(len(y), -1)
        scaler = _scaler(columns)
        self._train(X, scaler.transform(columns), [], groups)
        self.target_scaler_ = scaler
        return self

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        y = self.target_scaler_.inverse_transform(outputs)
        return y[:, 0] if y.shape[1] == 1 else y

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _scaler(columns: np.ndarray) -> StandardScaler:
    # It must give arrays even where the user has configured transformers to give DataFrames.
    return StandardScaler().set_output(transform="default").fit(columns)
