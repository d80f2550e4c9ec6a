"""Metrics against scikit-learn's, and the forms that `fit(metrics=)` takes."""

import functools

import numpy as np
import pytest
from sklearn import metrics as reference

from tinygrad_bp import Tensor
from tinygrad_bp.training import metrics
from tinygrad_bp.training.metrics import accuracy, band_accuracy, grade, named_metrics, parse_cuts


def expected(name, labels, predicted, classes):
    average = {"average": "binary" if classes == 2 else "macro", "zero_division": 0}
    options = {} if name == "accuracy" else average
    return pytest.approx(getattr(reference, f"{name}_score")(labels, predicted, **options))


@pytest.mark.parametrize("name", ["accuracy", "precision", "recall"])
@pytest.mark.parametrize(("rows", "classes"), [(40, 2), (40, 3), (5, 9), (3, 3)])
def test_classes_agree_with_scikit_learn(name, rows, classes):
    rng = np.random.default_rng(rows)
    output, labels = rng.integers(0, 3, (rows, classes)) / 2, rng.integers(0, classes, rows)
    for target in (labels, labels[:, None], labels * 1.0, np.eye(classes)[labels]):
        found = metrics.METRICS[name](output, target).item()
        assert found == expected(name, labels, output.argmax(1), classes)


def test_a_label_that_is_nearly_whole_is_rounded():
    assert accuracy(np.eye(3), [0, 0.9999999, 1.9999999]).item() == 1


def test_a_score_on_a_cut_belongs_to_the_grade_above():
    scores = [0, 0.199, 0.2, 0.4, 0.6, 0.699, 0.7, 1]
    for form in (scores, Tensor(scores), Tensor(scores, dtype="f4")):
        assert grade(form).tolist() == [1, 1, 2, 3, 4, 4, 5, 5]


def test_band_accuracy():
    output, target = np.array([[0.1], [0.45], [0.65], [0.9]]), np.array([0.15, 0.55, 0.75, 0.7])
    assert band_accuracy(output, target).item() == 0.75
    assert band_accuracy(output, target, cuts=[0.5, 0.8]).item() == 0.5


def test_nan_is_never_right():
    assert band_accuracy([np.nan], [0.0]).item() == 0
    assert accuracy([np.nan], [0]).item() == 0
    assert accuracy([[np.nan, np.nan]], [0]).item() == 0


def test_named_metrics_takes_names_functions_and_dicts():
    bands = functools.partial(band_accuracy, cuts=[0.5])
    assert named_metrics(None) == {}
    assert named_metrics("accuracy") == {"accuracy": accuracy}
    assert named_metrics(["accuracy", bands]) == {"accuracy": accuracy, "band_accuracy": bands}
    assert named_metrics({"hits": "accuracy", "b": bands}) == {"hits": accuracy, "b": bands}


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: named_metrics(["acuracy"]), "unknown metric"),
        (lambda: named_metrics([lambda o, t: 0, lambda o, t: 1]), "two metrics"),
        (lambda: accuracy(np.zeros((4, 3)), np.zeros(5)), "shape"),
        (lambda: accuracy(np.zeros((2, 3)), [1, 3]), "label 3"),
        (lambda: accuracy(np.zeros((2, 3)), [1, 1.5]), "whole numbers"),
        (lambda: accuracy(np.zeros((2, 3)), np.ones((2, 3))), "multilabel=True"),
        (lambda: parse_cuts("0.4,0.2"), "rising"),
        (lambda: parse_cuts("low,high"), "rising"),
        (lambda: parse_cuts("0.1,nan"), "rising"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize("name", ["accuracy", "precision", "recall"])
def test_a_single_output_refuses_labels_past_one(name):
    with pytest.raises(ValueError, match="label 2 is outside"):
        named_metrics([name])[name](np.ones(4), np.array([1, 2, 1, 2]))
