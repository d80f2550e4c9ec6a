"""Modules, layers and losses. All are compositions, with no derivative code."""

from .activations import (
    Identity,
    ReLU,
    Sigmoid,
    Tanh,
    log_softmax,
    relu,
    sigmoid,
    softmax,
    softplus,
    tanh,
)
from .dense import MLP, Linear, Sequential
from .losses import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from .module import Module, Parameter
