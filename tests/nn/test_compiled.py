"""Every layer and loss trains in native code just as it does eagerly."""

import numpy as np
import pytest

import tinygrad_bp as tb
from scripts.fuzz.rig import targets, watched
from tests.nn.stacks import STACKS, inputs_for
from tinygrad_bp import nn, optim

LABELS = np.arange(11) % 3


def every_loss(output, labels):
    target = labels[:, None] == np.arange(3)
    return (
        nn.cross_entropy(output, labels, weight=[1.0, 2, 3], ignore_index=1, label_smoothing=0.1)
        + nn.binary_cross_entropy_with_logits(output, target, pos_weight=2.0)
        + nn.huber_loss(output, target, delta=0.5)
        + nn.l1_loss(output, target)
    )


class ClippedSGD(optim.SGD):
    def step(self):
        nn.clip_grad_value_(self.params, 0.2)
        nn.clip_grad_norm_(self.params, 0.3)
        super().step()


def trained(name, backend):
    nn.manual_seed(0)
    model = STACKS[name](np.float64)
    optimizer = ClippedSGD(model.parameters(), 0.1)
    options = {"loss": every_loss, "optimizer": optimizer, "epochs": 4, "backend": backend}
    history = tb.fit(model, inputs_for(name), LABELS, **options)
    assert history.backend == backend
    # The next output shows that dropout's counter has moved on as far.
    return [history.loss, *model.state_dict().values(), model(inputs_for(name)).numpy()]


@pytest.mark.parametrize("name", STACKS)
def test_native_equals_eager(name):
    expected = trained(name, "eager")
    for cores in 1, 2:
        with watched(targets()["host"], cores):
            found = trained(name, "native")
        for native, eager in zip(found, expected, strict=True):
            np.testing.assert_allclose(native, eager, 1e-9, 1e-12, err_msg=f"on {cores} cores")


def test_a_jitted_dropout_draws_eagers_masks_and_heeds_eval():
    eager, layer, x = nn.Dropout(seed=3), nn.Dropout(seed=3), np.ones((9, 13), np.float32)
    compiled = tb.jit(lambda x: layer(x))
    for training in (True, True, False, True):
        layer.train(training)
        assert compiled(x).tolist() == eager.train(training)(x).tolist()
    assert compiled.backend == "native"
