"""Losses in their tails, and on targets that cannot be right."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_bp as tb
from tinygrad_bp import nn

rng = np.random.default_rng(0)
LOGITS, SHARES, LABELS = rng.normal(size=(5, 3)), rng.random((5, 3)), np.array([2, 0, 1, 1, 2])


@pytest.mark.parametrize("options", [{}, {"pos_weight": 1.0}])
def test_binary_cross_entropy_keeps_both_tails(options):
    both = tb.value_and_grad(lambda z, y: nn.binary_cross_entropy_with_logits(z, y, **options))
    tail = np.exp(-40.0)
    assert_allclose([both(40.0, 1.0), both(-40.0, 0.0)], [[tail, -tail], [tail, tail]], 1e-12)
    assert tb.hessian(nn.binary_cross_entropy_with_logits)(0.0, 0.3).item() == pytest.approx(0.25)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("loss", "squash", "fused", "target", "options"),
    [
        (nn.binary_cross_entropy, nn.sigmoid, nn.binary_cross_entropy_with_logits, SHARES, {}),
        (nn.nll_loss, nn.log_softmax, nn.cross_entropy, LABELS, {"ignore_index": 0}),
    ],
)
def test_a_loss_after_its_activation_is_the_fused_one(
    loss, squash, fused, target, options, reduction
):
    def both(function):
        def total(z):
            return function(z, target, reduction, weight=[1, 2, 3], **options).sum()

        return tb.jit(tb.value_and_grad(total), backend="native")(LOGITS)

    pairs = zip(both(lambda z, *a, **k: loss(squash(z), *a, **k)), both(fused), strict=True)
    for found, expected in pairs:
        assert_allclose(found, expected, 1e-12, 1e-14)


def test_a_certain_answer_costs_at_most_100():
    value, slope = tb.value_and_grad(nn.binary_cross_entropy)(
        np.r_[0.0, 1, 0, 1], np.r_[0, 1, 1, 0]
    )
    assert value.item() == 50 and np.isfinite(slope.numpy()).all()


def test_a_batch_of_ignored_labels_counts_for_nothing():
    value, slope = tb.value_and_grad(nn.cross_entropy)(LOGITS, np.full(5, -100), ignore_index=-100)
    assert value.item() == 0 and not slope.numpy().any()


@pytest.mark.parametrize("backend", ["eager", "native"])
@pytest.mark.parametrize(
    ("loss", "right", "wrong", "message"),
    [
        (nn.binary_cross_entropy_with_logits, SHARES, SHARES + 1, "not 1 and 2"),
        (lambda z, y: nn.binary_cross_entropy(z.sigmoid(), y), SHARES, SHARES - 1, "a target"),
        (lambda z, p: nn.binary_cross_entropy(p, SHARES), SHARES, LOGITS, "an output"),
        (nn.cross_entropy, SHARES, 3 * SHARES, "class numbers as integers"),
        (nn.nll_loss, LABELS, LABELS + 1, "label 3"),
    ],
)
def test_targets_that_cannot_be_right_are_refused(loss, right, wrong, message, backend):
    compiled = tb.jit(loss, backend=backend)
    compiled(LOGITS, right)
    with pytest.raises(ValueError, match=message):
        compiled(LOGITS, wrong)


def test_a_vector_of_logits_is_one_row():
    with pytest.raises(ValueError, match="binary_cross_entropy_with_logits"):
        nn.cross_entropy(LOGITS[:, 0], LABELS)
